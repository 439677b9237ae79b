#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>

#include "client/context.h"
#include "replication/member/role_image.h"

namespace nessie::internal {

/// The data directory of a node with etcd. It has a journal for the node's role, and during a
/// resize another for its role in the next generation. It belongs to the node's thread.
class DataDirectory {
 public:
  /// Locks the folder and replays its journals. It blocks. `worker` must outlive it.
  /// Errors: as `Node::start`'s for a data directory.
  [[nodiscard]] static Result<std::unique_ptr<DataDirectory>> open(rocketnet::Worker& worker,
                                                                   const NodeOptions& options,
                                                                   const TestHooks& hooks);

  /// The roles of the journals that have not been taken.
  [[nodiscard]] std::vector<DiskClaim> claims() const;

  /// Opens the journal of the record's generation, or makes it, and begins that term in it and in
  /// `image`, which gets what the journal held. It blocks. Errors: those of `FileSystem`.
  [[nodiscard]] Result<std::unique_ptr<NodeJournal>> take(const RoleRecord& record,
                                                          RoleImage& image);
  /// Removes the journals of other generations, which must be closed, in the background.
  void keep_only(const std::set<std::uint64_t>& generations);

 private:
  struct Replayed {
    rocketnet::storage::JournalState state;
    RoleImage image;
  };

  DataDirectory(rocketnet::Worker& worker, rocketnet::storage::Folder folder,
                const rocketnet::storage::JournalOptions& options)
      : worker_(worker), folder_(std::move(folder)), options_(options) {}

  [[nodiscard]] Result<void> load();
  [[nodiscard]] Result<void> replay(std::uint64_t generation);
  [[nodiscard]] Result<void> create(std::uint64_t generation);
  void remove_without_room(std::uint64_t generation);
  [[nodiscard]] Result<void> write_list(std::set<std::uint64_t> generations);

  rocketnet::Worker& worker_;
  const rocketnet::storage::Folder folder_;
  const rocketnet::storage::JournalOptions options_;
  /// As the folder's list has them. Any other journal is half made or half removed.
  std::set<std::uint64_t> generations_;
  std::map<std::uint64_t, Replayed> replayed_;
  rocketnet::storage::IoThread remover_{worker_, "nessie-remove"};
};

}  // namespace nessie::internal
