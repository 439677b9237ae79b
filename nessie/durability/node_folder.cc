#include "durability/node_folder.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <set>

#include "durability/journal_builder.h"
#include "durability/lineage.h"
#include "durability/progress.h"
#include "format/reserved_key.h"
#include "format/shard_map.h"
#include "nessie/node.h"
#include "rocketnet/log.h"
#include "storage/journal.h"

namespace nessie::internal {
namespace {

using rocketnet::quote;
using storage::Folder;

/// The store's name follows.
struct IdentityHead {
  std::uint64_t store_id;
  std::uint32_t nodes;
  std::uint32_t number;
  std::uint32_t shards;
  std::uint32_t unused;
};

Result<void> check_owner(const Folder& folder, const NodeIdentity& found,
                         const NodeIdentity& ours) {
  const std::string path = quote(folder.path());
  if (found.nodes == 0) return {};
  if (found.store_name != ours.store_name || found.store_id != ours.store_id) {
    return fail(Errc::kInvalidArgument,
                fmt::format("{} holds the store {}, not {}; check --data-dir and --store", path,
                            quote(found.store_name), quote(ours.store_name)));
  }
  if (found.nodes != ours.nodes) {
    return fail(
        Errc::kInvalidArgument,
        fmt::format("{} is from a store of {} {}, not of {}; keep the number of --peers, or "
                    "move the keys to a new store with `nessie dump` and `nessie restore`",
                    path, found.nodes, found.nodes == 1 ? "node" : "nodes", ours.nodes));
  }
  if (found.number != ours.number) {
    return fail(Errc::kInvalidArgument,
                fmt::format("{} belongs to number {} of --peers, and this node is number {}; check "
                            "--data-dir and the order of --peers",
                            path, found.number + 1, ours.number + 1));
  }
  return {};
}

/// Removes the shards' folders that an unfinished or a finished change of their number has left.
Result<void> remove_shards_unless(const Folder& folder, unsigned shards) {
  const Result<std::vector<std::string>> names = folder.list();
  if (!names) return fail(names.error());
  for (unsigned shard = 0; shard < shards; ++shard) {
    const std::string name = shard_folder_name(shard, shards);
    if (std::ranges::find(*names, name) != names->end()) continue;
    return fail(Errc::kLost, quote(folder.path_of(name)) + " is missing");
  }
  for (const std::string& name : *names) {
    const unsigned count = count_in_shard_folder_name(name);
    if (count == 0 || count == shards) continue;
    if (Result<void> removed = folder.remove_child(name); !removed) return removed;
  }
  return {};
}

Result<void> create_shards(const Folder& folder, unsigned shards, Random& random) {
  for (unsigned shard = 0; shard < shards; ++shard) {
    Result<void> made =
        folder.make_child(shard_folder_name(shard, shards)).and_then([&](const Folder& child) {
          return storage::Journal::create(child, kRecordContent, random.next());
        });
    if (!made) return made;
  }
  return {};
}

/// Of the whole store.
std::uint64_t shard_of(const KeyRecord& record, const NodeIdentity& identity, unsigned shards) {
  return shard_of_key(bytes_of(record.key), identity.store_id,
                      std::uint64_t{identity.nodes} * shards);
}

/// For a folder that does not say whose it is.
Result<void> check_placement(const Folder& folder, unsigned shards, const NodeIdentity& identity) {
  for (unsigned shard = 0; shard < shards; ++shard) {
    const auto check = [&](const KeyRecord& record) -> Result<void> {
      if (is_reserved(record.key) ||
          shard_of(record, identity, shards) == identity.number * shards + shard) {
        return {};
      }
      return fail(Errc::kInvalidArgument,
                  quote(folder.path()) +
                      " holds keys that are not this node's; give it the --store "
                      "and the --peers that its node had");
    };
    const Result<storage::JournalState> read =
        storage::replay(folder.child(shard_folder_name(shard, shards)), kRecordContent,
                        {[&](Bytes bytes) { return for_each_record(bytes, check); }});
    if (!read) return fail(read.error());
  }
  return {};
}

/// The runs of the old shards mean nothing to a new one, and peers may still remember them.
Result<void> forgive_earlier_runs(const Folder& old_shard, const Folder& new_shard) {
  return read_lineage(old_shard).and_then([&](const Lineage& old) {
    if (old.runs.empty() && old.horizon_ms == 0) return Result<void>();
    Lineage lineage;
    lineage.horizon_ms = wall_clock_ms();
    return new_shard.write_document(kLineageFile, kLineageContent, encode_lineage(lineage));
  });
}

/// Copies every record to the shard that its key has under `identity`. No key changes its node.
Result<void> divide_anew(const Folder& folder, unsigned old_shards, const NodeIdentity& identity,
                         Random& random) {
  const std::string action = fmt::format("dividing the keys of {} among {} shards instead of {}",
                                         quote(folder.path()), identity.shards, old_shards);
  rocketnet::log(rocketnet::LogLevel::kInfo, action);
  std::vector<std::unique_ptr<JournalBuilder>> builders;
  for (unsigned shard = 0; shard < identity.shards; ++shard) {
    const Result<Folder> child = folder.make_child(shard_folder_name(shard, identity.shards));
    if (!child) return fail(child.error());
    Result<void> forgiven =
        forgive_earlier_runs(folder.child(shard_folder_name(0, old_shards)), *child);
    if (!forgiven) return forgiven;
    builders.push_back(std::make_unique<JournalBuilder>(*child, random.next()));
  }
  ReadingProgress progress(action, old_shards);
  for (unsigned shard = 0; shard < old_shards; ++shard) {
    std::set<std::string> open_transactions;
    const auto route = [&](const KeyRecord& record) -> Result<void> {
      if (is_reserved(record.key)) {
        open_transactions.emplace(record.key);
        if (record.erased) open_transactions.erase(std::string(record.key));
        return {};
      }
      return builders[shard_of(record, identity, identity.shards) % identity.shards]->add(record);
    };
    const Result<storage::JournalState> read =
        storage::replay(folder.child(shard_folder_name(shard, old_shards)), kRecordContent,
                        {.on_payload = [&](Bytes bytes) { return for_each_record(bytes, route); },
                         .on_progress = progress.handler(shard)});
    if (!read) return fail(read.error());
    // Their records name shards by number.
    if (!open_transactions.empty()) {
      return fail(Errc::kInvalidArgument,
                  quote(folder.path()) +
                      " holds unfinished transactions; run the store for a few seconds without "
                      "clients, with its earlier --threads and --memory, and then change them");
    }
  }
  for (const auto& builder : builders) {
    if (Result<void> finished = builder->finish(); !finished) return finished;
  }
  return {};
}

/// What the folder says of itself. One that has no keys has no shards.
Result<NodeIdentity> identify(const Folder& folder) {
  const Result<std::vector<std::string>> names = folder.list();
  if (!names) return fail(names.error());
  if (std::ranges::any_of(*names, is_name_of_etcd_node)) {
    return fail(Errc::kInvalidArgument,
                quote(folder.path()) + " is from a node with --etcd; give that, or another folder");
  }
  if (std::ranges::find(*names, kIdentityFile) != names->end()) {
    // The last start may have died before the file's name was durable.
    return folder.sync().and_then([&] { return read_identity(folder); });
  }
  if (std::ranges::any_of(*names, count_in_shard_folder_name)) {
    return fail(Errc::kLost, quote(folder.path_of(kIdentityFile)) + " is missing");
  }
  // This comes first, so that shards without it are never taken for those of an unfinished start.
  return write_identity(folder, {}).map([] { return NodeIdentity(); });
}

}  // namespace

std::string encode_identity(const NodeIdentity& identity) {
  const IdentityHead head{identity.store_id, identity.nodes, identity.number, identity.shards, 0};
  return std::string(text_of(encode(head))) + identity.store_name;
}

std::optional<NodeIdentity> decode_identity(Bytes bytes) {
  const auto head = take<IdentityHead>(bytes);
  if (!head || bytes.size() > kMaxStoreNameBytes || head->nodes > kMaxNodes ||
      head->number >= std::max(head->nodes, 1U) || head->shards > kMaxNodes) {
    return std::nullopt;
  }
  return NodeIdentity{std::string(text_of(bytes)), head->store_id, head->nodes, head->number,
                      head->shards};
}

Result<NodeIdentity> read_identity(const Folder& folder) {
  const Result<std::string> text = folder.read_document(kIdentityFile, kIdentityContent);
  if (!text) return fail(text.error());
  if (std::optional<NodeIdentity> identity = decode_identity(bytes_of(*text))) return *identity;
  return fail(storage::damaged(quote(folder.path_of(kIdentityFile)), sizeof(storage::FileHeader),
                               "it describes no node"));
}

Result<void> write_identity(const Folder& folder, const NodeIdentity& identity) {
  return folder.write_document(kIdentityFile, kIdentityContent, encode_identity(identity));
}

std::string shard_folder_name(unsigned shard, unsigned shards) {
  return fmt::format("shard-{}-of-{}", shard + 1, shards);
}

unsigned count_in_shard_folder_name(std::string_view name) {
  const std::string_view digits = name.substr(name.rfind('-') + 1);
  unsigned shards = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), shards);
  for (unsigned shard = 0; shard < shards && shards <= kMaxNodes; ++shard) {
    if (shard_folder_name(shard, shards) == name) return shards;
  }
  return 0;
}

bool is_name_of_etcd_node(std::string_view name) {
  return name == kGenerationListFile || name.starts_with(kGenerationFolderPrefix);
}

Result<NodeFolder> open_node_folder(storage::FileSystem& file_system, const std::string& path,
                                    const NodeIdentity& identity, std::uint64_t seed) {
  const Result<Folder> root = Folder::create(file_system, path);
  if (!root) return fail(root.error());
  const Result<NodeIdentity> found = identify(*root);
  if (!found) return fail(found.error());
  Result<void> ready = check_owner(*root, *found, identity);
  if (ready) ready = remove_shards_unless(*root, found->shards);
  if (ready && found->nodes == 0) ready = check_placement(*root, found->shards, identity);
  if (ready && found->shards != identity.shards) {
    Random random(seed);
    ready = found->shards == 0 ? create_shards(*root, identity.shards, random)
                               : divide_anew(*root, found->shards, identity, random);
    if (!ready) std::ignore = remove_shards_unless(*root, found->shards);
  }
  // This one step makes the new shards the folder's.
  if (ready && *found != identity) {
    ready = write_identity(*root, identity).and_then([&] {
      return remove_shards_unless(*root, identity.shards);
    });
  }
  if (!ready) return fail(ready.error());

  NodeFolder folder{.root = *root, .is_new = found->shards == 0};
  for (unsigned shard = 0; shard < identity.shards; ++shard) {
    folder.shards.push_back(root->child(shard_folder_name(shard, identity.shards)));
  }
  return folder;
}

}  // namespace nessie::internal
