#include "rbmq/log/log_recovery.h"

#include <fmt/core.h>

#include <algorithm>

#include "rbmq/log/segment_scanner.h"
#include "rocketnet/log.h"

namespace rbmq::internal::log {
namespace {

class LogRecovery {
 public:
  LogRecovery(const Medium& medium, Evidence& evidence, const LogRecoveryRules& rules,
              std::unique_ptr<LogState> state)
      : medium_(medium), evidence_(evidence), rules_(rules), state_(*state) {
    log_.state = std::move(state);
    start_ = std::max(state_.start, evidence.marker.value_or(0));
    if (evidence.marker) log_.marker = FileName::start_marker(evidence.id, *evidence.marker);
  }

  Result<RecoveredLog> run() {
    Result<void> done = check_known_segments();
    if (done) done = read_later_segments();
    if (!done) return fail(done.error());
    const std::optional<PartitionLog::Damage> earlier = std::exchange(state_.damage, {});
    std::ignore = state_.raise_start(start_);
    state_.committed =
        std::clamp(std::max(state_.committed, evidence_.committed), start_, state_.end);
    if (earlier && earlier->offset >= start_) look_again_at(earlier->offset);
    if (done = find_damage(); !done) return fail(done.error());
    std::erase_if(log_.unmarked,
                  [this](const Extent& extent) { return state_.find(*extent.file) == nullptr; });
    log_.needs_image |= !log_.unmarked.empty() || earlier || state_.damage;
    return std::move(log_);
  }

 private:
  /// Null if it is missing.
  Result<std::shared_ptr<storage::File>> open(const Evidence::File& found) {
    if (!found.exists) return nullptr;
    return medium_.files.open(*found.file);
  }

  Result<void> check_known_segments() {
    for (Segment& segment : state_.segments) {
      Evidence::File& found = evidence_.files[segment.file->id.serial];
      if (found.file && found.file->id.base == segment.base()) segment.file = found.file;
      if (found.file != segment.file) found = {segment.file};
      const auto file = open(found);
      if (!file) return fail(file.error());
      const Result<std::uint64_t> size = *file ? (*file)->size() : Result<std::uint64_t>(0);
      if (!size) return fail(size.error());
      if (found.has_hole || *size < segment.end.position) suspect(segment);
      if (!segment.is_sealed || *size <= segment.end.position) continue;
      // The replay has brought back what a truncation had removed, or that was not finished.
      if (Result<void> cut = medium_.files.shorten(*segment.file, segment.end.position); !cut)
        return cut;
    }
    return {};
  }

  Result<void> read_later_segments() {
    std::vector<const Evidence::File*> later;
    for (const auto& [serial, found] : evidence_.files) {
      if (serial > state_.image_serial && (found.exists || found.mark)) later.push_back(&found);
    }
    // Two files with one base are a segment and what compaction has made of it. The later is in
    // force only if an image says so, or if there is no image to say.
    if (rules_.rebuilds) std::ranges::reverse(later);
    std::ranges::stable_sort(later, {}, [](const auto* found) { return found->file->id.base; });
    if (!state_.segments.empty() && !state_.segments.back().is_sealed) {
      const Evidence::File& last = evidence_.files[state_.segments.back().file->id.serial];
      if (Result<void> read = read_tail(last, INT64_MAX, false); !read) return read;
    }
    for (auto next = later.begin(); next != later.end();) {
      const Evidence::File& found = **next++;
      if (!joins(found)) continue;
      // A truncation may leave the bytes behind, and the next segment begins within them.
      const auto successor = std::find_if(next, later.end(), [&](const Evidence::File* other) {
        return other->file->id.serial > found.file->id.serial;
      });
      const bool is_cut = rules_.rebuilds && successor != later.end();
      state_.add_segment(found.file, rules_.now);
      Result<void> read =
          read_tail(found, is_cut ? (*successor)->file->id.base : INT64_MAX, is_cut);
      if (!read) return read;
    }
    return {};
  }

  /// Whether the file goes on where the log ends. If it must, the log is made to end there.
  bool joins(const Evidence::File& found) {
    const Offset base = found.file->id.base;
    if (state_.segments.empty() && base <= start_) return true;
    if (base <= state_.end) return base == state_.end;
    if (base <= start_) {
      std::ignore = state_.raise_start(base);
      return true;
    }
    if (!found.mark && !rules_.rebuilds) return false;
    if (state_.segments.empty()) {
      const SegmentId lost{state_.id, std::max(state_.end, start_), 0};
      state_.add_segment(std::make_shared<SegmentFile>(lost, true), rules_.now);
    }
    Place end = state_.segments.back().end;
    end.offset = base;
    end.position += kBatchHeaderBytes;
    skip_to(end);
    return true;
  }

  /// Adds the file's further batches to the last segment, as far as they end by `limit`.
  Result<void> read_tail(const Evidence::File& found, Offset limit, bool keeps_rest) {
    const auto file = open(found);
    if (!file) return fail(file.error());
    SegmentScanner scanner(file->get(), UINT64_MAX);
    Segment& segment = state_.segments.back();
    const Place known = found.mark && found.mark->position > segment.end.position &&
                                found.mark->offset > segment.end.offset
                            ? *found.mark
                            : segment.end;
    while (segment.end.position < known.position && segment.end.offset < known.offset) {
      if (!take_batch_before(scanner, known, false))
        skip_to(scanner.resume(segment.end, known).value_or(known));
    }
    if (segment.end.position != known.position || segment.end.offset != known.offset) {
      skip_to(known);
    }
    segment.end.max_time = std::max(segment.end.max_time, known.max_time);
    const Place last{limit, UINT64_MAX};
    while (segment.end.offset < limit) {
      if (take_batch_before(scanner, last, rules_.trusts_tails)) continue;
      const auto next = rules_.rebuilds ? scanner.resume(segment.end, last) : std::nullopt;
      if (!next) break;
      skip_to(*next);
    }
    segment.written = segment.end;
    const std::uint64_t end = segment.end.position;
    if (end > known.position)
      log_.unmarked.push_back({found.file, {}, {}, segment.end, known.position});
    if (segment.end.offset == segment.base()) {
      state_.segments.pop_back();
      return {};
    }
    if (scanner.size() <= end || keeps_rest) return {};
    rocketnet::log(rocketnet::LogLevel::kWarning,
                   fmt::format("{} ends with an unfinished write at offset {}, which is cut off",
                               medium_.files.describe(*found.file), end));
    return medium_.files.shorten(*found.file, end);
  }

  bool take_batch_before(SegmentScanner& scanner, const Place& limit, bool may_jump) {
    const Place& end = state_.segments.back().end;
    const auto batch = scanner.batch_at(end.position);
    if (!batch || batch->end_offset() > limit.offset ||
        end.position + batch->bytes > limit.position)
      return false;
    const bool goes_on = batch->base_offset == end.offset &&
                         batch->leader_epoch == epoch_at(state_.epochs, batch->base_offset);
    if (!goes_on && (!may_jump || batch->base_offset < end.offset ||
                     batch->leader_epoch < state_.last_epoch() || is_lone_jump(scanner, *batch))) {
      return false;
    }
    state_.note(*batch, rules_.now, medium_.sizes.block_bytes);
    return true;
  }

  /// Whether the next batch contradicts this one's offset or epoch.
  bool is_lone_jump(SegmentScanner& scanner, const BatchHeader& batch) const {
    const auto next = scanner.batch_at(state_.segments.back().end.position + batch.bytes);
    return next &&
           (next->base_offset < batch.end_offset() || next->leader_epoch < batch.leader_epoch);
  }

  /// Makes what lies between the last segment's end and `place` a damaged block of its own.
  void skip_to(const Place& place) {
    Segment& segment = state_.segments.back();
    Index& index = segment.edit_index();
    if (segment.end.offset < place.offset &&
        segment.end.offset > (index.empty() ? segment.base() : index.back().offset)) {
      index.push_back(segment.end);
    }
    segment.end = segment.written = place;
    segment.is_sealed = true;
    state_.end = place.offset;
    suspect(segment);
  }

  void suspect(const Segment& segment) {
    suspects_.insert(segment.file->id.serial);
    log_.needs_image = true;
  }

  void look_again_at(Offset offset) {
    if (const auto segment = state_.segment_at(offset); segment != state_.segments.end()) {
      suspects_.insert(segment->file->id.serial);
    } else {
      state_.damage = {state_.end, "a truncation has met damage, and removed more than it should"};
    }
  }

  Result<void> find_damage() {
    for (Segment& segment : state_.segments) {
      if (!suspects_.contains(segment.file->id.serial)) continue;
      segment.is_sealed = true;
      if (state_.damage && state_.damage->offset < segment.base()) continue;
      auto reader = SegmentReader::open(medium_, state_.view_of(segment));
      if (!reader) return fail(reader.error());
      const auto stop = reader->walk(reader->block_of(start_), start_,
                                     [](const Place&, const BatchHeader&, Bytes) { return true; });
      if (stop.flaw) state_.damage = {std::max(stop.flaw->from.offset, start_), stop.flaw->message};
    }
    if (state_.damage) rocketnet::log(rocketnet::LogLevel::kError, state_.damage->message);
    return {};
  }

  const Medium& medium_;
  Evidence& evidence_;
  const LogRecoveryRules& rules_;
  LogState& state_;
  RecoveredLog log_;
  Offset start_ = 0;
  std::set<Serial> suspects_;
};

}  // namespace

Result<RecoveredLog> recover_log(const Medium& medium, ProducerRegistry& producers,
                                 Evidence& evidence, const LogRecoveryRules& rules) {
  std::unique_ptr<LogState> state = std::move(evidence.image);
  if (!state) state = std::make_unique<LogState>(evidence.id, producers);
  return LogRecovery(medium, evidence, rules, std::move(state)).run();
}

}  // namespace rbmq::internal::log
