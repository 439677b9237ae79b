#include "rbmq/log/log_state.h"

#include <algorithm>

namespace rbmq::internal::log {
namespace {

using rocketnet::internal::take_into;

/// Segments, epochs, cleanings and producers follow it, in that order.
struct ImageHead {
  LogId id{};
  Serial serial = 0;
  Offset start = 0;
  Offset end = 0;
  Offset committed = 0;
  Offset cleaned = 0;
  Offset damage = -1;
  std::uint32_t segments = 0;
  std::uint32_t epochs = 0;
  std::uint32_t cleanings = 0;
  std::uint32_t producers = 0;
};

/// The entries of its index follow it.
struct ImageSegment {
  Offset base = 0;
  Serial serial = 0;
  Place end{};
  Millis first_time = -1;
  Millis opened_at = 0;
  Millis appended_at = 0;
  std::uint16_t is_sealed = 0;
  std::uint16_t has_index_file = 0;
  std::uint32_t entries = 0;
};
static_assert(sizeof(ImageHead) == 88 && sizeof(ImageSegment) == 80);

template <class T>
void put_all(std::string& image, const std::vector<T>& items) {
  static_assert(rocketnet::internal::WireStruct<T>);
  image.append(rocketnet::text_of(std::as_bytes(std::span(items))));
}

template <class T>
bool take_all(Bytes& image, std::size_t count, std::vector<T>& items) {
  if (count > image.size() / sizeof(T)) return false;
  items.resize(count);
  return std::ranges::all_of(items, [&](T& item) { return take_into(image, item); });
}

template <class T>
std::uint32_t count_of(const std::vector<T>& items) {
  return static_cast<std::uint32_t>(items.size());
}

/// Whether sums of a few such numbers cannot overflow.
bool is_moderate(std::int64_t number) { return number >= 0 && number <= INT64_MAX / 2; }

bool take_segment(Bytes& image, LogState& state) {
  ImageSegment stored;
  Index index;
  if (!take_into(image, stored) || !take_all(image, stored.entries, index)) return false;
  Place last{.offset = stored.base};
  index.push_back(stored.end);
  for (const Place& place : index) {
    if (place.offset <= last.offset || place.position < last.position) return false;
    last = place;
  }
  index.pop_back();
  const bool follows = state.segments.empty() ? stored.base >= 0 && stored.base <= state.start
                                              : stored.base == state.segments.back().end.offset;
  if (!follows || !is_moderate(static_cast<std::int64_t>(stored.end.position)) ||
      !is_moderate(stored.opened_at) || !is_moderate(stored.appended_at)) {
    return false;
  }
  state.segments.push_back(
      {std::make_shared<SegmentFile>(SegmentId{state.id, stored.base, stored.serial}, true),
       stored.end, stored.end, stored.first_time, stored.opened_at, stored.appended_at,
       stored.is_sealed != 0 || stored.has_index_file != 0, stored.has_index_file != 0,
       index.empty() ? nullptr : std::make_shared<Index>(std::move(index))});
  return true;
}

bool is_plausible(const Producer& producer) {
  return producer.count <= producer.batches.size() &&
         std::ranges::all_of(producer.batches, [](const Producer::Batch& batch) {
           return is_moderate(batch.base_offset);
         });
}

}  // namespace

Index& Segment::edit_index() {
  // Jobs are made and destroyed on the worker's thread, so the count is exact.
  if (!index || index.use_count() > 1) index = std::make_shared<Index>(index ? *index : Index());
  return *index;
}

void Segment::add(const BatchHeader& batch, std::size_t block_bytes) {
  const std::uint64_t indexed = index && !index->empty() ? index->back().position : 0;
  if (end.position >= indexed + block_bytes) edit_index().push_back(end);
  if (end.position == 0) first_time = batch.max_time;
  end = end.after(batch);
}

std::int64_t epoch_at(const std::vector<EpochStart>& epochs, Offset offset) {
  const auto next = std::ranges::upper_bound(epochs, offset, {}, &EpochStart::offset);
  return next == epochs.begin() ? -1 : std::prev(next)->epoch;
}

std::vector<Segment>::iterator LogState::segment_at(Offset offset) {
  return std::ranges::partition_point(
      segments, [&](const Segment& segment) { return segment.end.offset <= offset; });
}

Segment* LogState::find(const SegmentFile& file) {
  const auto found = segment_at(file.id.base);
  return found != segments.end() && found->file.get() == &file ? &*found : nullptr;
}

SegmentView LogState::view_of(const Segment& segment) const {
  SegmentView view{segment.file, segment.written, segment.index};
  if (!view.index)
    view.index = segment.has_index_file ? segment.cached_index.lock() : std::make_shared<Index>();
  auto first = std::ranges::upper_bound(epochs, segment.base(), {}, &EpochStart::offset);
  if (first != epochs.begin()) --first;
  for (; first != epochs.end() && first->offset < segment.end.offset; ++first)
    view.epochs.push_back(*first);
  return view;
}

Segment& LogState::add_segment(SegmentFilePtr file, Millis now) {
  if (!segments.empty()) segments.back().is_sealed = true;
  const Place begin{.offset = file->id.base};
  segments.push_back({std::move(file), begin, begin, -1, now, now});
  return segments.back();
}

void LogState::note(const BatchHeader& batch, Millis now, std::size_t block_bytes) {
  Segment& segment = segments.back();
  segment.add(batch, block_bytes);
  segment.appended_at = now;
  end = segment.end.offset;
  if (epochs.empty() || batch.leader_epoch != last_epoch()) {
    while (!epochs.empty() && epochs.back().offset >= batch.base_offset) epochs.pop_back();
    epochs.push_back({batch.leader_epoch, batch.base_offset});
  }
  producers.note(batch, now);
}

std::vector<SegmentFilePtr> LogState::raise_start(Offset offset) {
  start = std::max(start, offset);
  end = std::max(end, start);
  committed = std::max(committed, start);
  const auto kept = segment_at(start);
  std::vector<SegmentFilePtr> dropped;
  for (auto segment = segments.begin(); segment != kept; ++segment)
    dropped.push_back(segment->file);
  segments.erase(segments.begin(), kept);
  // The epoch of the batch before the first that is kept stays too, as `last_epoch` may need it.
  const Offset first = segments.empty() ? start : segments.front().base();
  const auto next = std::ranges::lower_bound(epochs, first, {}, &EpochStart::offset);
  if (next != epochs.begin()) epochs.erase(epochs.begin(), std::prev(next));
  std::erase_if(cleanings, [this](const Cleaning& cleaning) { return cleaning.offset <= start; });
  if (damage && damage->offset < start) damage.reset();
  return dropped;
}

std::vector<SegmentFilePtr> LogState::cut(std::vector<Segment>::iterator segment,
                                          const Place& place) {
  end = std::max(place.offset, start);
  if (place.offset > std::max(segment->base(), start)) {
    segment->end = segment->written = place;
    if (segment->index) {
      std::erase_if(segment->edit_index(),
                    [&](const Place& entry) { return entry.offset >= place.offset; });
    }
    ++segment;
  }
  std::vector<SegmentFilePtr> dropped;
  for (auto later = segment; later != segments.end(); ++later) dropped.push_back(later->file);
  segments.erase(segment, segments.end());
  // Readers may still be sending the bytes after the cut, and the journal may write them again.
  if (!segments.empty()) segments.back().is_sealed = true;
  while (!epochs.empty() && epochs.back().offset >= end) epochs.pop_back();
  producers.truncate(end);
  committed = std::min(committed, end);
  cleaned = std::min(cleaned, end);
  for (Cleaning& cleaning : cleanings) cleaning.offset = std::min(cleaning.offset, end);
  return dropped;
}

std::string LogState::encode(Serial serial) const {
  const std::vector<Producer> known = producers.all();
  const ImageHead head{id,
                       serial,
                       start,
                       end,
                       committed,
                       cleaned,
                       damage ? damage->offset : -1,
                       count_of(segments),
                       count_of(epochs),
                       count_of(cleanings),
                       count_of(known)};
  std::string image(rocketnet::text_of(rocketnet::internal::encode(head)));
  for (const Segment& segment : segments) {
    const ImageSegment stored{
        segment.base(),     segment.file->id.serial, segment.end,
        segment.first_time, segment.opened_at,       segment.appended_at,
        segment.is_sealed,  segment.has_index_file,  segment.index ? count_of(*segment.index) : 0};
    image.append(rocketnet::text_of(rocketnet::internal::encode(stored)));
    if (segment.index) put_all(image, *segment.index);
  }
  put_all(image, epochs);
  put_all(image, cleanings);
  put_all(image, known);
  return image;
}

std::unique_ptr<LogState> LogState::decode(Bytes image, ProducerRegistry& registry) {
  ImageHead head;
  if (!take_into(image, head) || !is_moderate(head.start) || !is_moderate(head.end)) return nullptr;
  auto state = std::make_unique<LogState>(head.id, registry);
  state->image_serial = head.serial;
  state->start = head.start;
  state->end = head.end;
  state->committed = head.committed;
  state->cleaned = std::clamp<Offset>(head.cleaned, 0, head.end);
  if (head.damage >= 0) state->damage = {head.damage, {}};
  for (std::uint32_t i = 0; i < head.segments; ++i) {
    if (!take_segment(image, *state)) return nullptr;
  }
  std::vector<Producer> known;
  const bool is_sound =
      take_all(image, head.epochs, state->epochs) &&
      take_all(image, head.cleanings, state->cleanings) && take_all(image, head.producers, known) &&
      image.empty() && head.start <= head.end &&
      head.end == (state->segments.empty() ? head.start : state->segments.back().end.offset) &&
      std::ranges::is_sorted(state->epochs, {}, &EpochStart::offset) &&
      std::ranges::all_of(state->cleanings, is_moderate, &Cleaning::time) &&
      std::ranges::all_of(known, is_plausible);
  if (!is_sound) return nullptr;
  for (const Producer& producer : known) state->producers.restore(producer);
  return state;
}

}  // namespace rbmq::internal::log
