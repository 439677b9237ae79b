#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "protocol/record.h"
#include "storage/folder.h"

// The data directory of a node without etcd. Its file `node` says whose it is, and how many shards
// it has. Each shard has a journal of records, in a folder of its own.

namespace nessie::internal {

inline constexpr std::string_view kIdentityFile = "node";
inline constexpr storage::Content kIdentityContent{{'N', 'O', 'D', 'E'}, 1};
/// What a node with etcd has instead.
inline constexpr std::string_view kGenerationListFile = "cluster";
inline constexpr std::string_view kGenerationFolderPrefix = "generation-";

/// What decides which keys a folder holds. No address is part of it, so a node may move.
struct NodeIdentity {
  std::string store_name{};
  std::uint64_t store_id = 0;
  std::uint32_t nodes = 0;  ///< 0 in a salvaged folder whose owner is not known.
  std::uint32_t number = 0;
  std::uint32_t shards = 0;  ///< Of this node. 0 while the folder is being made.

  friend bool operator==(const NodeIdentity&, const NodeIdentity&) = default;
};

[[nodiscard]] std::string encode_identity(const NodeIdentity& identity);
[[nodiscard]] std::optional<NodeIdentity> decode_identity(Bytes bytes);
/// Errors: those of `Folder::read_document`.
[[nodiscard]] Result<NodeIdentity> read_identity(const storage::Folder& folder);
[[nodiscard]] Result<void> write_identity(const storage::Folder& folder,
                                          const NodeIdentity& identity);

[[nodiscard]] std::string shard_folder_name(unsigned shard, unsigned shards);
/// How many shards there are with the one that `name` is the folder of, or 0 if it is none's.
[[nodiscard]] unsigned count_in_shard_folder_name(std::string_view name);
/// Whether a node with etcd has a file or folder of this name.
[[nodiscard]] bool is_name_of_etcd_node(std::string_view name);

/// A node's hold on its data directory.
struct NodeFolder {
  storage::Folder root;
  std::vector<storage::Folder> shards{};
  bool is_new = false;  ///< No node has served from it.
};

/// Locks the folder, and makes it if it has no keys. If it has another number of shards, it divides
/// the keys anew, which takes room for a copy of them. It blocks.
/// Errors: kInvalidArgument (it is another node's), and as `Node::start` says.
[[nodiscard]] Result<NodeFolder> open_node_folder(storage::FileSystem& file_system,
                                                  const std::string& path,
                                                  const NodeIdentity& identity, std::uint64_t seed);

}  // namespace nessie::internal
