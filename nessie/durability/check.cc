#include "durability/check.h"

#include <algorithm>
#include <deque>

#include "durability/journal_builder.h"
#include "durability/lineage.h"
#include "durability/node_folder.h"
#include "durability/progress.h"
#include "durability/table_salvage.h"
#include "rocketnet/log.h"

namespace nessie {
namespace internal {
namespace {

class FolderChecker {
 public:
  using Names = std::vector<std::string>;

  FolderChecker(storage::FileSystem& file_system, storage::Folder root,
                std::vector<std::string> names)
      : file_system_(file_system), root_(std::move(root)), names_(std::move(names)) {}

  Result<DataDirReport> run(const std::string& salvage_into) {
    Result<void> done;
    if (has(kIdentityFile) || std::ranges::any_of(names_, count_in_shard_folder_name)) {
      done = check_node(salvage_into);
    } else if (std::ranges::none_of(names_, is_name_of_etcd_node)) {
      done = fail(Errc::kInvalidArgument,
                  rocketnet::quote(root_.path()) + " is no node's --data-dir; check the path");
    } else if (salvage_into.empty()) {
      done = check_etcd_node();
    } else {
      done = fail(Errc::kInvalidArgument,
                  "a node with --etcd cannot start from salvaged records; start it with an empty "
                  "folder, and it is refilled from the others as far as the schemes allow");
    }
    return done.map([this] { return std::move(report_); });
  }

 private:
  [[nodiscard]] bool has(std::string_view name) const {
    return std::ranges::find(names_, name) != names_.end();
  }

  /// Succeeds if `error` is damage, which is then in the report.
  Result<void> note(const Error& error) {
    constexpr std::size_t kMaxListed = 1000;
    if (error.code() != Errc::kLost) return fail(error);
    if (++report_.flaws <= kMaxListed) report_.damage.emplace_back(error.message());
    return {};
  }
  Result<void> note_missing(std::string_view name) {
    return note({Errc::kLost, rocketnet::quote(root_.path_of(name)) + " is missing"});
  }

  Result<void> check_journal(const storage::Folder& folder, storage::Content content,
                             storage::ReplayHandlers handlers) {
    handlers.on_damage = [this](const Error& error) { std::ignore = note(error); };
    const Result<storage::JournalState> state = storage::replay(folder, content, handlers);
    if (!state) return fail(state.error());
    report_.bytes += state->snapshot_bytes + state->log_bytes;
    if (state->torn) report_.unfinished.push_back(storage::describe_tear(folder, *state));
    return {};
  }

  /// If the file does not say, only the number of shards can be told, from the folders' names.
  Result<NodeIdentity> identify() {
    Result<NodeIdentity> identity = NodeIdentity();
    if (has(kIdentityFile)) identity = read_identity(root_);
    if (has(kIdentityFile) && identity) return identity;
    const Result<void> noted = identity ? note_missing(kIdentityFile) : note(identity.error());
    const auto name = std::ranges::find_if(names_, count_in_shard_folder_name);
    return noted.map([&] {
      return NodeIdentity{.shards = name != names_.end() ? count_in_shard_folder_name(*name) : 0};
    });
  }

  Result<void> open_target(const std::string& path) {
    const auto occupied = [&] {
      return fail(Errc::kInvalidArgument,
                  rocketnet::quote(path) + " is not empty; salvage into a new folder");
    };
    // It is looked at before it is locked too, since it may be the very folder that is checked.
    if (file_system_.is_folder(path) && !file_system_.list(path).value_or(Names()).empty()) {
      return occupied();
    }
    Result<storage::Folder> folder = storage::Folder::create(file_system_, path);
    if (!folder) return fail(folder.error());
    const Result<Names> names = folder->list();
    if (!names) return fail(names.error());
    if (!names->empty()) return occupied();
    target_ = std::move(*folder);
    return {};
  }

  Result<void> check_node(const std::string& salvage_into) {
    const Result<NodeIdentity> identity = identify();
    if (!identity) return fail(identity.error());
    Result<void> done = salvage_into.empty() ? Result<void>() : open_target(salvage_into);
    ReadingProgress progress("checking " + rocketnet::quote(root_.path()), identity->shards);
    for (unsigned shard = 0; done && shard < identity->shards; ++shard) {
      done = check_shard(shard_folder_name(shard, identity->shards), progress, shard);
    }
    if (!done || !target_) return done;
    if (report_.flaws > 0 && identity->nodes == 1) done = rebuild_tables(*identity);
    for (JournalBuilder& builder : builders_) {
      if (done) done = builder.finish();
    }
    // A node refuses the new folder until it has this file.
    return done ? write_identity(*target_, *identity) : done;
  }

  Result<void> rebuild_tables(const NodeIdentity& identity) {
    const auto add = [&](const KeyRecord& record) {
      return builders_[shard_of_key(bytes_of(record.key), identity.store_id, identity.shards)].add(
          record);
    };
    return tables_.rebuild(add).map([](const Names& names) {
      for (const std::string& name : names) {
        rocketnet::log(rocketnet::LogLevel::kWarning,
                       "a table's record was damaged; its intact keys are in the table " +
                           rocketnet::quote(name));
      }
    });
  }

  Result<void> check_shard(const std::string& name, ReadingProgress& progress, unsigned shard) {
    if (target_) {
      const Result<storage::Folder> copy = target_->make_child(name);
      if (!copy) return fail(copy.error());
      builders_.emplace_back(*copy, entropy());
    }
    const auto take_one = [&](const KeyRecord& record) {
      ++report_.records;
      if (!target_) return Result<void>();
      tables_.note(record);
      return builders_.back().add(record);
    };
    Result<void> done;
    if (has(name)) {
      const storage::Folder folder = root_.child(name);
      done = check_journal(
          folder, kRecordContent,
          {.on_payload = [&](Bytes payload) { return for_each_record(payload, take_one); },
           .on_progress = progress.handler(shard)});
      const Result<Lineage> lineage = read_lineage(folder);
      if (done && !lineage) done = note(lineage.error());
    } else {
      done = note_missing(name);
    }
    return done;
  }

  /// What the first of `names` that has an intact header says of its payloads.
  static storage::Content content_of(const storage::Folder& folder,
                                     const std::vector<std::string>& names) {
    storage::FileHeader header;
    for (const std::string& name : names) {
      const auto file = folder.open_file(name, storage::OpenMode::kRead);
      if (file && (*file)->read(0, storage_of(header)) &&
          storage::parse_file_header(encode(header), header.kind, header.content, name)) {
        break;
      }
    }
    return header.content;
  }

  /// The folders of the journals that a node with etcd would read. Others are half made or half
  /// removed.
  Result<Names> list_generations() {
    const std::string file(kGenerationListFile);
    if (!has(file)) return note_missing(file).map([] { return Names(); });
    const Result<std::string> list = root_.read_document(file, content_of(root_, {file}));
    if (!list) return note(list.error()).map([] { return Names(); });
    Names folders;
    for (Bytes rest = bytes_of(*list); const auto generation = take<std::uint64_t>(rest);) {
      folders.push_back(std::string(kGenerationFolderPrefix) + std::to_string(*generation));
    }
    return folders;
  }

  /// Checks the checksums, without looking into the payloads.
  Result<void> check_etcd_node() {
    const Result<Names> folders = list_generations();
    if (!folders) return fail(folders.error());
    ReadingProgress progress("checking " + rocketnet::quote(root_.path()), folders->size());
    Result<void> done;
    for (std::size_t i = 0; done && i < folders->size(); ++i) {
      const storage::Folder folder = root_.child((*folders)[i]);
      const auto check = [&](const Names& files) {
        return check_journal(folder, content_of(folder, files),
                             {.on_payload = [](Bytes) { return Result<void>(); },
                              .on_progress = progress.handler(i)});
      };
      done = has((*folders)[i]) ? folder.list().and_then(check) : note_missing((*folders)[i]);
    }
    return done;
  }

  storage::FileSystem& file_system_;
  const storage::Folder root_;
  const Names names_;
  std::optional<storage::Folder> target_;
  std::deque<JournalBuilder> builders_;  ///< By shard, in `target_`.
  TableSalvage tables_;
  DataDirReport report_;
};

}  // namespace

Result<DataDirReport> check_folder(storage::FileSystem& file_system, const std::string& path,
                                   const CheckOptions& options) {
  if (!file_system.is_folder(path)) {
    return fail(Errc::kInvalidArgument,
                rocketnet::quote(path) + " is not a folder; check the path");
  }
  const Result<storage::Folder> root = storage::Folder::open(file_system, path);
  if (!root) return fail(root.error());
  return root->list().and_then([&](std::vector<std::string> names) {
    return FolderChecker(file_system, *root, std::move(names)).run(options.salvage_into);
  });
}

}  // namespace internal

Result<DataDirReport> check_data_dir(const std::string& path, const CheckOptions& options) {
  return internal::check_folder(rocketnet::storage::local_file_system(), path, options);
}

}  // namespace nessie
