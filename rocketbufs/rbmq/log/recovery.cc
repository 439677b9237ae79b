#include "rbmq/log/recovery.h"

#include <algorithm>

#include "rbmq/log/log_recovery.h"
#include "rbmq/log/spare_room.h"
#include "rocketnet/log.h"

namespace rbmq::internal::log {
namespace {

class StoreRecovery {
 public:
  StoreRecovery(const Medium& medium, ProducerRegistry& producers, const RecoveryOptions& options)
      : medium_(medium),
        files_(medium.files),
        folder_(medium.files.folder()),
        producers_(producers),
        options_(options) {}

  Result<RecoveredStore> run() {
    // Mending may need the room.
    const Result<void> done = folder_.remove(SpareRoom::kFileName)
                                  .and_then([this] { return list_files(); })
                                  .and_then([this] { return read_journal(); })
                                  .and_then([this] { return recover_logs(); })
                                  .and_then([this] { return remove_leftovers(); })
                                  .and_then([this] { return open_journal(); });
    files_.close_all();
    return done.map([this] { return std::move(store_); });
  }

 private:
  /// Null if a later generation is known.
  Evidence* evidence_of(const LogId& id, Serial serial) {
    store_.last_serial = std::max({store_.last_serial, id.generation, serial});
    const auto [found, is_new] = logs_.try_emplace(id.key());
    Evidence& evidence = found->second;
    if (is_new || id.generation > evidence.id.generation) evidence = {id, !is_new};
    if (id.generation == evidence.id.generation) return &evidence;
    evidence.has_earlier_generation = true;
    return nullptr;
  }

  Result<void> list_files() {
    Result<std::vector<std::string>> names = folder_.list();
    if (!names) return fail(names.error());
    names_ = std::move(*names);
    for (const std::string& name : names_) {
      has_failed_ |= name == kFailureFile;
      const std::optional<FileName> parsed = FileName::parse(name);
      Evidence* const evidence = parsed ? evidence_of(parsed->id.log, parsed->id.serial) : nullptr;
      if (evidence == nullptr) continue;
      if (parsed->kind == FileName::Kind::kStart)
        evidence->marker = std::max(evidence->marker.value_or(0), parsed->id.base);
      if (parsed->kind == FileName::Kind::kSegment)
        evidence->files[parsed->id.serial] = {std::make_shared<SegmentFile>(parsed->id, true),
                                              true};
    }
    return {};
  }

  Result<void> read_journal() {
    // This also makes the names durable that the last process has left in doubt.
    const Result<storage::Folder> folder = folder_.make_child(kJournalFolder);
    const auto listed = folder.and_then(storage::list_journal);
    if (!listed) return fail(listed.error());
    for (const std::string& name : listed->temporaries) std::ignore = folder->remove(name);
    if (listed->segments.empty() && listed->snapshots.empty() && logs_.empty()) return {};
    const auto note_damage = [this](const Error& error) {
      if (!std::exchange(rebuilds_, true)) {
        rocketnet::log(rocketnet::LogLevel::kError,
                       std::string(error.message()) +
                           "; every segment is read instead, and the latest records may be lost");
      }
    };
    const auto state = storage::replay(
        *folder, kJournalContent,
        {.on_payload = [this](Bytes frame) { return apply(frame); }, .on_damage = note_damage});
    if (!state) return fail(state.error());
    const Result<void> padded =
        rebuilds_ ? Result<void>() : Journal::check_padding(*folder, *state);
    if (!padded && padded.error().code() != Errc::kLost) return padded;
    if (!padded) note_damage(padded.error());
    if (!rebuilds_) journal_ = *state;
    return {};
  }

  Result<void> apply(Bytes frame) {
    using rocketnet::internal::take_into;
    const auto nonsense = [] { return fail(Errc::kLost, "a record makes no sense"); };
    for (RecordHead head; !frame.empty();) {
      if (!take_into(frame, head) || head.bytes > frame.size()) return nonsense();
      Bytes body = std::exchange(frame, frame.subspan(head.bytes)).first(head.bytes);
      MarkRecord mark;
      if (head.kind == RecordKind::kRun && take_into(body, last_run_)) continue;
      if (head.kind == RecordKind::kImage && apply_image(body)) continue;
      if (head.kind != RecordKind::kMark || !take_into(body, mark) || mark.segment.base < 0 ||
          mark.end.offset <= mark.segment.base || mark.end.offset > INT64_MAX / 2 ||
          mark.end.position < body.size() || mark.end.position > UINT32_MAX) {
        return nonsense();
      }
      if (Result<void> applied = apply_mark(mark, body); !applied) return applied;
    }
    return {};
  }

  bool apply_image(Bytes bytes) {
    std::unique_ptr<LogState> image = LogState::decode(bytes, producers_);
    if (!image) return false;
    if (Evidence* const evidence = evidence_of(image->id, image->image_serial))
      evidence->image = std::move(image);
    return true;
  }

  Result<void> apply_mark(const MarkRecord& mark, Bytes bytes) {
    store_.needs_checkpoint = true;
    Evidence* const evidence = evidence_of(mark.segment.log, mark.segment.serial);
    if (evidence == nullptr) return {};
    evidence->committed = std::max(evidence->committed, mark.committed);
    Evidence::File& found = evidence->files[mark.segment.serial];
    if (!found.file) found.file = std::make_shared<SegmentFile>(mark.segment, true);
    found.mark = mark.end;
    if (bytes.empty() || !found.exists) return {};
    const auto file = files_.open(*found.file);
    if (!file) return fail(file.error());
    if (!found.size) {
      const Result<std::uint64_t> size = (*file)->size();
      if (!size) return fail(size.error());
      found.size = *size;
    }
    const std::uint64_t position = mark.end.position - bytes.size();
    found.has_hole |= *found.size < position;
    found.size = std::max(*found.size, mark.end.position);
    return (*file)->write(position, bytes);
  }

  Result<void> recover_logs() {
    const std::uint64_t boot_id = folder_.file_system().boot_id();
    const bool kernel_has_all = boot_id != 0 && boot_id == last_run_.boot_id;
    const bool deferred = last_run_.defers_syncs != 0;
    store_.run = {
        boot_id, options_.defers_syncs,
        rebuilds_ || last_run_.has_lost != 0 || (deferred && (!kernel_has_all || has_failed_))};
    const LogRecoveryRules rules{options_.now, rebuilds_ || (deferred && kernel_has_all),
                                 rebuilds_};
    for (auto& [key, evidence] : logs_) {
      if (rebuilds_) {
        evidence.image.reset();
        for (auto& [serial, found] : evidence.files) found.mark.reset();
      }
      Result<RecoveredLog> log = recover_log(medium_, producers_, evidence, rules);
      if (!log) return fail(log.error());
      if (Result<void> kept = keep(evidence, std::move(*log)); !kept) return kept;
    }
    producers_.sort();
    producers_.expire(options_.now);
    return {};
  }

  Result<void> keep(Evidence& evidence, RecoveredLog log) {
    // The files that show this generation may be about to go, and the journal may hold the earlier.
    if (evidence.has_earlier_generation && !log.marker) {
      log.marker = FileName::start_marker(evidence.id, 0);
      if (Result<void> made = files_.make_empty_file(log.marker->text()); !made) return made;
    }
    if (log.marker) needed_.insert(log.marker->text());
    if (log.marker && log.marker->id.base == 0) store_.retired_markers.push_back(*log.marker);
    for (const Segment& segment : log.state->segments) {
      needed_.insert(segment.file->name());
      if (segment.has_index_file) needed_.insert(segment.file->index_name());
      if (evidence.files[segment.file->id.serial].size) store_.unsynced.push_back(segment.file);
    }
    // Everything in a log counts as safe from the start, which here must mean synced.
    for (Extent& extent : log.unmarked) {
      if (options_.defers_syncs && !rebuilds_) break;
      const std::uint64_t from = std::exchange(extent.inherited_from, {}).value_or(0);
      Result<void> done;
      if (!rebuilds_) done = files_.rewrite(*extent.file, from, extent.end.position);
      if (done) done = files_.sync({extent.file});
      if (!done) return done;
    }
    store_.needs_checkpoint |= log.needs_image;
    if (log.state->end > 0 || log.state->damage) store_.logs.push_back(std::move(log));
    return {};
  }

  /// A leftover must be gone for good before a new segment takes its place in the log.
  Result<void> remove_leftovers() {
    std::erase_if(names_, [this](const std::string& name) {
      return needed_.contains(name) ||
             !(name.ends_with(storage::kTemporarySuffix) || FileName::parse(name));
    });
    Result<void> done = files_.sync_folder();
    for (const std::string& name : names_) {
      if (done) done = folder_.remove(name);
    }
    return done && !names_.empty() ? files_.sync_folder() : done;
  }

  Result<void> open_journal() {
    Checkpoint checkpoint{.run = store_.run};
    for (const RecoveredLog& log : store_.logs) {
      if (rebuilds_) checkpoint.images.push_back(log.state->encode(++store_.last_serial));
    }
    auto journal = journal_ ? Journal::open(files_, *journal_, medium_.sizes)
                            : Journal::create(files_, options_.new_journal_id,
                                              rebuilds_ ? &checkpoint : nullptr, medium_.sizes);
    if (!journal) return fail(journal.error());
    store_.journal = std::move(*journal);
    return {};
  }

  const Medium& medium_;
  SegmentFiles& files_;
  const storage::Folder& folder_;
  ProducerRegistry& producers_;
  const RecoveryOptions& options_;
  std::vector<std::string> names_;
  std::set<std::string> needed_;
  std::map<PartitionKey, Evidence> logs_;
  std::optional<storage::JournalState> journal_;
  RunRecord last_run_;
  bool has_failed_ = false;
  bool rebuilds_ = false;
  RecoveredStore store_;
};

}  // namespace

Result<RecoveredStore> recover_store(const Medium& medium, ProducerRegistry& producers,
                                     const RecoveryOptions& options) {
  return StoreRecovery(medium, producers, options).run();
}

}  // namespace rbmq::internal::log
