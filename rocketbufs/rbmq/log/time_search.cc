#include "rbmq/log/time_search.h"

#include "rbmq/records/record_reader.h"

namespace rbmq::internal::log {
namespace {

class TimeSearch {
 public:
  TimeSearch(const Medium& medium, Offset start, Offset limit)
      : medium_(medium), start_(start), limit_(limit) {}

  Result<TimeSearchResult> run(const std::vector<SegmentView>& segments, Millis time) {
    if (time == PartitionLog::kMaxTime) {
      time = -1;
      for (const SegmentView& segment : segments) {
        if (Result<void> read = raise_to_latest(segment, time); !read) return fail(read.error());
        if (result_.flaw) return result_;
      }
    }
    for (const SegmentView& segment : segments) {
      if (result_.found || result_.flaw) break;
      if (Result<void> read = find_first(segment, time); !read) return fail(read.error());
    }
    return result_;
  }

 private:
  Result<void> raise_to_latest(const SegmentView& segment, Millis& latest) {
    const bool has_all_before = segment.file->id.base >= start_;
    if (has_all_before && segment.end.offset <= limit_)
      latest = std::max(latest, segment.end.max_time);
    if (segment.end.max_time <= latest) return {};
    return SegmentReader::open(medium_, segment).map([&](SegmentReader reader) {
      const Place from = reader.block_of(has_all_before ? limit_ : start_);
      if (has_all_before) latest = std::max(latest, from.max_time);
      visit_records(reader, from, latest, [&](const TimedOffset& record) {
        latest = std::max(latest, record.time);
        return true;
      });
    });
  }

  Result<void> find_first(const SegmentView& segment, const Millis& time) {
    if (segment.end.max_time < time) return {};
    return SegmentReader::open(medium_, segment).map([&](SegmentReader reader) {
      const Place from = reader.last_block(
          [&](const Place& place) { return place.offset <= start_ || place.max_time < time; });
      visit_records(reader, from, time, [&](const TimedOffset& record) {
        result_.found = record;
        return false;
      });
    });
  }

  /// Visits those whose time is not before `least`, for as long as `visit` returns true.
  void visit_records(SegmentReader& reader, const Place& from, const Millis& least,
                     const std::function<bool(const TimedOffset&)>& visit) {
    const auto stop = reader.walk(from, start_, [&](const Place&, const auto& header, Bytes batch) {
      if (header.base_offset >= limit_) return false;
      if (header.max_time < least || !records_.open(header, batch)) return true;
      for (StoredRecord record; records_.next(record) && record.offset < limit_;) {
        const Millis time = record.time->time_since_epoch().count();
        if (record.offset >= start_ && time >= least &&
            !visit({record.offset, time, header.leader_epoch})) {
          return false;
        }
      }
      return true;
    });
    if (stop.flaw && stop.flaw->from.offset < limit_) result_.flaw = stop.flaw;
  }

  const Medium& medium_;
  const Offset start_;
  const Offset limit_;
  RecordReader records_;
  TimeSearchResult result_;
};

}  // namespace

Result<TimeSearchResult> search_time(const Medium& medium, const std::vector<SegmentView>& segments,
                                     Millis time, Offset start, Offset limit) {
  return TimeSearch(medium, start, limit).run(segments, time);
}

}  // namespace rbmq::internal::log
