#include "rbmq/log/compaction.h"

#include <xxhash.h>

#include <algorithm>

#include "rbmq/records/record_reader.h"

namespace rbmq::internal::log {
namespace {

/// The latest offset of each key, which it knows by a seeded hash of 96 bits.
class KeyMap {
 public:
  KeyMap(std::uint64_t keys, std::size_t max_bytes, std::uint64_t seed)
      : slots_(std::min<std::uint64_t>(keys + keys / 2 + 4, max_bytes / sizeof(Slot))),
        seed_(seed) {}

  /// False if it is full. The offsets must rise.
  [[nodiscard]] bool put(Bytes key, Offset offset) {
    if (used_ == 0) origin_ = offset - 1;
    if (offset <= origin_) return true;
    if (offset - origin_ > UINT32_MAX) return false;
    const Slot wanted = slot_for(key, static_cast<std::uint32_t>(offset - origin_));
    Slot& slot = slots_[find(wanted)];
    if (slot.distance == 0 && used_ >= slots_.size() * 3 / 4) return false;
    if (slot.distance == 0) ++used_;
    slot = wanted;
    return true;
  }

  [[nodiscard]] bool has_later(Bytes key, Offset offset) const {
    const Slot& slot = slots_[find(slot_for(key, 0))];
    return slot.distance != 0 && origin_ + slot.distance > offset;
  }

 private:
  struct Slot {
    std::uint64_t low = 0;
    std::uint32_t high = 0;
    std::uint32_t distance = 0;  ///< From `origin_`. It is 0 in a free slot.
  };

  [[nodiscard]] Slot slot_for(Bytes key, std::uint32_t distance) const {
    const XXH128_hash_t hash = XXH3_128bits_withSeed(key.data(), key.size(), seed_);
    return {hash.low64, static_cast<std::uint32_t>(hash.high64), distance};
  }

  [[nodiscard]] std::size_t find(const Slot& wanted) const {
    for (std::size_t i = wanted.low % slots_.size();; i = i + 1 == slots_.size() ? 0 : i + 1) {
      const Slot& slot = slots_[i];
      if (slot.distance == 0 || (slot.low == wanted.low && slot.high == wanted.high)) return i;
    }
  }

  std::vector<Slot> slots_;
  std::uint64_t seed_;
  std::size_t used_ = 0;
  Offset origin_ = 0;
};

class Compactor {
 public:
  Compactor(const Medium& medium, const CompactionPlan& plan)
      : medium_(medium),
        plan_(plan),
        dirty_from_(std::max(plan.cleaned, plan.start)),
        end_(plan.groups.back().sources.back().end.offset),
        keys_(std::max<Offset>(end_ - dirty_from_, 0), medium.sizes.key_map_bytes, plan.seed) {}

  Result<Compacted> step() {
    if (next_group_ == 0) map_all_keys();
    if (goes_on()) rewrite(plan_.groups[next_group_++]);
    result_.is_last = next_group_ == plan_.groups.size() ||
                      plan_.groups[next_group_].output->id.base >= result_.cleaned;
    if (plan_.is_cancelled) return fail(Errc::kAborted, "the log has changed");
    return status_.map([this] {
      return Compacted{std::exchange(result_.segment, {}), result_.flaw, result_.is_last,
                       result_.cleaned, result_.has_new_tombstones};
    });
  }

 private:
  [[nodiscard]] bool goes_on() const { return status_ && !result_.flaw && !plan_.is_cancelled; }

  void walk(const SegmentView& source, Offset from,
            const std::function<bool(const BatchHeader&, Bytes)>& visit) {
    if (!goes_on() || source.end.offset <= from) return;
    auto reader = SegmentReader::open(medium_, source);
    if (!reader) {
      status_ = fail(reader.error());
      return;
    }
    const auto visitor = [&](const Place&, const BatchHeader& header, Bytes batch) {
      return header.end_offset() <= from || (visit(header, batch) && goes_on());
    };
    result_.flaw = reader->walk(reader->block_of(from), from, visitor).flaw;
  }

  void map_all_keys() {
    result_.cleaned = end_;
    for (const CompactionPlan::Group& group : plan_.groups) {
      for (const SegmentView& source : group.sources) {
        if (result_.cleaned == end_)
          walk(source, dirty_from_, std::bind_front(&Compactor::map_keys, this));
      }
    }
  }

  bool map_keys(const BatchHeader& header, Bytes batch) {
    if (!records_.open(header, batch)) return true;
    for (StoredRecord record; records_.next(record);) {
      if (!record.key || record.offset < dirty_from_) continue;
      if (!keys_.put(*record.key, record.offset)) {
        result_.cleaned = record.offset;
        return false;
      }
      result_.has_new_tombstones |= !record.value;
    }
    return true;
  }

  void rewrite(const CompactionPlan::Group& group) {
    const storage::Folder& folder = medium_.files.folder();
    const std::string name = group.output->name();
    auto file = folder.create_temporary(name);
    if (!file) {
      status_ = fail(file.error());
      return;
    }
    file_ = std::move(*file);
    const Place begin{.offset = group.output->id.base};
    output_ = {group.output, begin, begin, -1, group.appended_at, group.appended_at, true};
    kept_whole_ = 0;
    group_end_ = group.sources.back().end.offset;
    for (const SegmentView& source : group.sources)
      walk(source, plan_.start, std::bind_front(&Compactor::filter, this));
    if (group.sources.size() == 1 && kept_whole_ == group.sources.front().end.position) {
      unwritten_.consume(unwritten_.size());
    } else {
      publish();
    }
    file_.reset();
    folder.discard_temporary(name);
  }

  void publish() {
    flush();
    if (goes_on()) status_ = file_->sync();
    if (goes_on()) status_ = medium_.files.publish(*output_.file);
    if (goes_on() && output_.index && output_.index->size() >= kMinFiledIndexEntries) {
      status_ = medium_.files.write_index(*output_.file, *std::exchange(output_.index, {}));
      output_.has_index_file = true;
    }
    result_.segment = std::move(output_);
  }

  [[nodiscard]] bool keeps(const StoredRecord& record) const {
    if (!record.key || record.offset >= result_.cleaned) return true;
    if (!record.value && record.offset < plan_.tombstones_expired_before) return false;
    return !keys_.has_later(*record.key, record.offset);
  }

  /// Adds what is left of a batch to the output. One that cannot be read stays as it is.
  bool filter(const BatchHeader& header, Bytes batch) {
    if (header.base_offset >= result_.cleaned || !records_.open(header, batch))
      return keep_whole(header, batch);
    BatchHeader left = header;
    left.record_count = 0;
    left.max_time = -1;
    kept_.consume(kept_.size());
    for (StoredRecord record; records_.next(record);) {
      if (!keeps(record)) continue;
      kept_.append(records_.encoded());
      ++left.record_count;
      left.max_time = std::max<Millis>(left.max_time, record.time->time_since_epoch().count());
    }
    // A segment ends with a batch, so that a reader or a follower gets to its end.
    if (left.record_count == 0 && records_.is_complete() && header.end_offset() < group_end_ &&
        !std::ranges::binary_search(plan_.pinned, header.base_offset)) {
      return true;
    }
    if (left.record_count == header.record_count || !records_.is_complete())
      return keep_whole(header, batch);
    if ((header.attributes & BatchHeader::kLogAppendTime) != 0) left.max_time = header.max_time;
    if (left.record_count == 0)
      left.attributes &= static_cast<std::uint16_t>(~BatchHeader::kCompressionBits);
    rebuilt_.consume(rebuilt_.size());
    rebuilt_.append(batch.first(kBatchHeaderBytes));
    if (left.compression() == Compression::kNone) {
      rebuilt_.append(kept_.bytes());
    } else {
      compress(left.compression(), kept_.bytes(), rebuilt_);
    }
    left.bytes = rebuilt_.size();
    if (left.bytes > kMaxBatchBytes) return keep_whole(header, batch);
    seal_batch({const_cast<std::byte*>(rebuilt_.bytes().data()), left.bytes}, left);
    return emit(left, rebuilt_.bytes());
  }

  bool keep_whole(const BatchHeader& header, Bytes batch) {
    kept_whole_ += batch.size();
    return emit(header, batch);
  }

  bool emit(const BatchHeader& header, Bytes batch) {
    output_.add(header, medium_.sizes.block_bytes);
    unwritten_.append(batch);
    if (unwritten_.size() >= medium_.sizes.chunk_bytes / 2) flush();
    return true;
  }

  void flush() {
    if (goes_on()) status_ = file_->write(output_.written.position, unwritten_.bytes());
    output_.written = output_.end;
    unwritten_.consume(unwritten_.size());
  }

  const Medium& medium_;
  const CompactionPlan& plan_;
  const Offset dirty_from_;
  const Offset end_;
  KeyMap keys_;
  RecordReader records_;
  Compacted result_;
  Result<void> status_;
  std::size_t next_group_ = 0;

  std::unique_ptr<storage::File> file_;
  Segment output_;
  Offset group_end_ = 0;
  std::uint64_t kept_whole_ = 0;  ///< The bytes of the batches that are as they were.
  ByteQueue kept_;
  ByteQueue rebuilt_;
  ByteQueue unwritten_;
};

}  // namespace

CompactionStep make_compaction(const Medium& medium, std::shared_ptr<const CompactionPlan> plan) {
  return
      [&medium, plan = std::move(plan), compactor = std::make_shared<std::optional<Compactor>>()] {
        if (!*compactor) compactor->emplace(medium, *plan);
        return (*compactor)->step();
      };
}

}  // namespace rbmq::internal::log
