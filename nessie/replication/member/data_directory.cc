#include "replication/member/data_directory.h"

#include <algorithm>

#include "rocketnet/log.h"

namespace nessie::internal {
namespace {

namespace storage = rocketnet::storage;

constexpr std::string_view kGenerationList = "cluster";
constexpr storage::Content kGenerationListContent{{'N', 'G', 'E', 'N'}, 1};
constexpr std::string_view kGenerationPrefix = "generation-";

/// An empty file, which says that the journal is given up though the list still has it.
std::string removal_mark(std::uint64_t generation) {
  return "removed-" + std::to_string(generation);
}

std::string generation_folder(std::uint64_t generation) {
  return std::string(kGenerationPrefix) + std::to_string(generation);
}

}  // namespace

Result<std::unique_ptr<DataDirectory>> DataDirectory::open(rocketnet::Worker& worker,
                                                           const NodeOptions& options,
                                                           const TestHooks& hooks) {
  // Disks that each lost another second could not be told from old ones, nor parities be trusted.
  if (options.sync != SyncMode::kAlways) {
    return fail(Errc::kInvalidArgument,
                "with --etcd every write is synced before it is acknowledged; leave --sync out");
  }
  Result<storage::Folder> folder = storage::Folder::create(
      hooks.file_system != nullptr ? *hooks.file_system : storage::local_file_system(),
      options.data_dir);
  if (!folder) return fail(folder.error());
  storage::JournalOptions journal{.content = kRoleContent,
                                  .snapshot_interval = options.snapshot_interval};
  if (hooks.tune_journal) hooks.tune_journal(journal);
  return rocketnet::internal::catch_errors([&] {
    std::unique_ptr<DataDirectory> self(new DataDirectory(worker, std::move(*folder), journal));
    rocketnet::must(self->load());
    return self;
  });
}

Result<void> DataDirectory::load() {
  const Result<std::vector<std::string>> names = folder_.list();
  if (!names) return fail(names.error());
  if (std::ranges::count(*names, "node") != 0) {
    return fail(Errc::kInvalidArgument,
                rocketnet::quote(folder_.path()) +
                    " belongs to a store without etcd; dump that store, and restore it into one "
                    "whose nodes have new folders");
  }
  const auto is_journal = [](const std::string& name) {
    return name.starts_with(kGenerationPrefix);
  };
  if (std::ranges::count(*names, kGenerationList) == 0 &&
      std::ranges::none_of(*names, is_journal)) {
    return write_list({});
  }
  const Result<std::string> list = folder_.read_document(kGenerationList, kGenerationListContent);
  if (!list) return fail(list.error());
  std::set<std::string> listed;
  for (Bytes rest = bytes_of(*list); const auto generation = internal::take<std::uint64_t>(rest);) {
    generations_.insert(*generation);
    if (std::ranges::count(*names, removal_mark(*generation)) != 0) continue;
    listed.insert(generation_folder(*generation));
    if (auto replayed = replay(*generation); !replayed) return replayed;
  }
  for (const std::string& name : *names) {
    if (!is_journal(name) || listed.contains(name)) continue;
    if (auto removed = folder_.remove_child(name); !removed) return removed;
  }
  return {};
}

Result<void> DataDirectory::replay(std::uint64_t generation) {
  RoleImage image;
  Time report_at = worker_.now() + std::chrono::seconds(1);
  const auto report = [&](std::uint64_t read, std::uint64_t total) {
    if (worker_.now() < report_at) return;
    report_at += std::chrono::seconds(1);
    rocketnet::log(rocketnet::LogLevel::kInfo, "loading: " + rocketnet::format_size(read) + " of " +
                                                   rocketnet::format_size(total));
  };
  const Result<storage::JournalState> state =
      storage::replay(folder_.child(generation_folder(generation)), kRoleContent,
                      {.on_payload = [&image](Bytes payload) { return image.replay(payload); },
                       .on_progress = report});
  if (!state) {
    return fail(state.error().within(
        "cannot load the data directory; with an empty one, the node gets its protected keys from "
        "the others"));
  }
  replayed_.insert_or_assign(generation, Replayed{*state, std::move(image)});
  return {};
}

Result<void> DataDirectory::create(std::uint64_t generation) {
  const std::string name = generation_folder(generation);
  if (folder_.child(name).list()) {  // An earlier try has failed.
    if (auto removed = folder_.remove_child(name); !removed) return removed;
  }
  std::set<std::uint64_t> with_it = generations_;
  with_it.insert(generation);
  return folder_.make_child(name)
      .and_then([this](const storage::Folder& child) {
        return storage::Journal::create(child, kRoleContent, worker_.random_seed());
      })
      .and_then([&] { return write_list(std::move(with_it)); });
}

Result<void> DataDirectory::write_list(std::set<std::uint64_t> generations) {
  std::string text;
  for (const std::uint64_t generation : generations) text.append(text_of(encode(generation)));
  return folder_.write_document(kGenerationList, kGenerationListContent, text).map([&] {
    generations_ = std::move(generations);
  });
}

std::vector<DiskClaim> DataDirectory::claims() const {
  std::vector<DiskClaim> claims;
  for (const auto& [generation, replayed] : replayed_) {
    if (const std::optional<RoleRecord>& role = replayed.image.role()) {
      claims.push_back({role->store, role->generation, role->term, role->role});
    }
  }
  return claims;
}

Result<std::unique_ptr<NodeJournal>> DataDirectory::take(const RoleRecord& record,
                                                         RoleImage& image) {
  const std::uint64_t generation = record.generation;
  Result<void> ready = generations_.contains(generation) ? Result<void>() : create(generation);
  if (ready && !replayed_.contains(generation)) ready = replay(generation);
  if (!ready) return fail(ready.error());
  Replayed& replayed = replayed_.at(generation);
  auto journal = NodeJournal::open(worker_, folder_.child(generation_folder(generation)),
                                   replayed.state, options_, replayed.image.sequence(), record);
  if (journal) {
    image = std::move(replayed.image);
    ROCKET_CHECK(image.begin_term(record));
  }
  replayed_.erase(generation);
  return journal;
}

void DataDirectory::keep_only(const std::set<std::uint64_t>& generations) {
  if (remover_.busy() && !remover_.collect()) return;
  std::set<std::uint64_t> kept;
  std::vector<std::uint64_t> doomed;
  for (const std::uint64_t generation : generations_) {
    if (generations.contains(generation)) {
      kept.insert(generation);
    } else {
      replayed_.erase(generation);
      doomed.push_back(generation);
    }
  }
  if (doomed.empty()) return;
  if (!write_list(std::move(kept))) return remove_without_room(doomed.front());
  // What cannot be removed now is removed at the next start.
  remover_.start([folder = folder_, doomed] {
    for (const std::uint64_t generation : doomed) {
      std::ignore = folder.remove_child(generation_folder(generation));
      std::ignore = folder.remove(removal_mark(generation));
    }
  });
}

// The journal may be what fills the disk. A later call writes the list.
void DataDirectory::remove_without_room(std::uint64_t generation) {
  remover_.start([folder = folder_, generation] {
    if (folder.open_file(removal_mark(generation), storage::OpenMode::kCreate) && folder.sync()) {
      std::ignore = folder.remove_child(generation_folder(generation));
    }
  });
}

}  // namespace nessie::internal
