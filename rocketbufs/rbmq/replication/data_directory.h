#pragma once

#include "rbmq/replication/cluster_state.h"
#include "storage/folder.h"

namespace rbmq::internal::replication {

/// A broker's locked folder, and the file in it that says whose it is. Its calls block.
class DataDirectory {
 public:
  /// Makes the folder if it is missing. `random` becomes the id of a new one.
  /// Errors: kInvalidArgument (it is a cluster's, and the broker is `alone`, or the reverse), and
  /// those of `Folder::create` and `Folder::read_document`.
  [[nodiscard]] static Result<DataDirectory> open(rocketnet::storage::FileSystem& file_system,
                                                  const std::string& path, bool alone,
                                                  std::uint64_t random);

  [[nodiscard]] const rocketnet::storage::Folder& folder() const { return folder_; }
  [[nodiscard]] std::uint64_t id() const { return id_; }
  /// Empty until it has joined one.
  [[nodiscard]] const std::string& cluster() const { return cluster_; }

  /// The id that it has in `state`, or kNoBroker if it has yet to be given one.
  /// Errors: kNotFound, kLost (it has had one, and `state` does not know it).
  [[nodiscard]] Result<BrokerId> find_in(const ClusterState& state) const;
  /// Records, durably, whose it is. No record may be stored before this.
  [[nodiscard]] Result<void> bind(const std::string& cluster, BrokerId broker);

 private:
  DataDirectory(rocketnet::storage::Folder folder, bool alone)
      : folder_(std::move(folder)), alone_(alone) {}

  [[nodiscard]] Result<void> load();
  [[nodiscard]] Result<void> create(std::uint64_t random);
  [[nodiscard]] Result<void> store() const;

  rocketnet::storage::Folder folder_;
  bool alone_;
  std::uint64_t id_ = 0;
  std::string cluster_;
  BrokerId broker_ = kNoBroker;
};

inline constexpr std::string_view kLogsFolder = "logs";
inline constexpr std::string_view kMetadataFolder = "metadata";

}  // namespace rbmq::internal::replication
