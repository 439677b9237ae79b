#include "core/source.h"

#include <algorithm>

#include "base/sync.h"
#include "core/messages.h"

namespace rocketbufs::internal {
namespace {

/// The limit on a batch, which bounds both its list of sizes and how long the writer is locked out.
constexpr std::size_t kMaxBatchDeliveries = 4096;

StreamPosition earlier(StreamPosition a, StreamPosition b) { return a.seq <= b.seq ? a : b; }

}  // namespace

// Writing

SharedRing Source::swap_ring(SharedRing ring, bool overwrite) {
  std::vector<std::uint64_t> ends(ring ? deliveries_in(ring->bytes) : 0);
  std::unique_lock lock(lock_);
  ROCKET_CHECK(published_.seq == head_.seq);
  ends_.swap(ends);
  overwrite_.store(overwrite, std::memory_order_relaxed);
  ring_.swap(ring);
  // They track the ring memory that they pin.
  const Readers notified = is_input_ ? readers_ : Readers();
  lock.unlock();
  for (const auto& reader : notified) reader->schedule();
  return ring;
}

void Source::claim(std::uint64_t position) {
  {
    const std::lock_guard lock(lock_);
    claimed_ = std::max(claimed_, position);
  }
  std::atomic_thread_fence(std::memory_order_release);
}

inline void Source::push_ends(std::size_t size, std::size_t count) {
  ROCKET_DCHECK(ring_ && count <= ends_.size() && size * count <= ring_->bytes);
  const std::size_t mask = ends_.size() - 1;
  if (overwrites() && head_.seq + count > floor_.seq + ends_.size()) {
    floor_.seq = head_.seq + count - ends_.size();
    floor_.byte = end_of(floor_.seq - 1);
  }
  StreamPosition head = head_;
  for (std::size_t i = 0; i < count; ++i) ends_[head.seq++ & mask] = head.byte += size;
  head_ = head;
}

void Source::append(std::size_t size, std::size_t count) {
  const std::lock_guard lock(lock_);
  push_ends(size, count);
}

void Source::skip(StreamPosition lost) {
  const std::lock_guard lock(lock_);
  floor_ = head_ = {head_.seq + lost.seq, head_.byte + lost.byte};
}

void Source::publish(StreamPosition position) {
  std::unique_lock lock(lock_);
  ROCKET_DCHECK(published_.seq <= position.seq && position.seq <= head_.seq);
  published_ = position;
  if (sleepers_) wake_readers(lock);
}

void Source::append_and_publish(std::size_t size) {
  std::unique_lock lock(lock_);
  push_ends(size, 1);
  published_ = head_;
  if (sleepers_) wake_readers(lock);
}

void Source::close() {
  std::unique_lock lock(lock_);
  closed_ = true;
  keeping_ = false;
  for (const auto& reader : readers_)
    reader->stop_seq_ = std::min(reader->stop_seq_, published_.seq);
  wake_readers(lock);
}

/// Schedules the sleepers. It unlocks first, since a woken thread would at once want the lock.
void Source::wake_readers(std::unique_lock<SpinLock>& lock) {
  auto sleeper = std::exchange(sleepers_, nullptr);
  lock.unlock();
  while (sleeper) {
    auto next = std::move(sleeper->next_sleeper_);
    sleeper->asleep_.store(false, std::memory_order_release);
    sleeper->schedule();
    sleeper = std::move(next);
  }
}

void Source::notify_writer() const {
  if (const auto writer = writer_.lock()) writer->schedule();
}

// Queries

std::size_t Source::ring_bytes() const {
  const std::lock_guard lock(lock_);
  return ring_ ? ring_->bytes : 0;
}

StreamPosition Source::published() const {
  const std::lock_guard lock(lock_);
  return published_;
}

StreamPosition Source::tail() const {
  const std::lock_guard lock(lock_);
  const bool broadcast = policy_ == Policy::kBroadcast;
  const bool awaits_reader = broadcast ? keeping_ : !(closed_ && readers_.empty());
  StreamPosition tail = awaits_reader ? next_unassigned_ : published_;
  for (const auto& reader : readers_) {
    if (reader->batches_out_ > 0) {
      tail = earlier(tail, reader->held_);
    } else if (broadcast) {
      tail = earlier(tail, reader->next_);
    }
  }
  // A stalled reader must not hold back the delivery callbacks, and so the producer, for lost data.
  return overwrites() && tail.seq < floor_.seq ? earlier(floor_, published_) : tail;
}

std::uint64_t Source::claimed() const {
  if (!ring_->claim) return claimed_;
  return rocketnet::internal::word_at(ring_->claim.data()).load(std::memory_order_acquire);
}

bool Source::is_intact(std::uint64_t position) const {
  if (!overwrites()) return true;
  std::atomic_thread_fence(std::memory_order_acquire);
  const std::lock_guard lock(lock_);
  return claimed() <= position + ring_->bytes;
}

buf_segment Source::view(bid_t bid, std::uint64_t position) const {
  const std::lock_guard lock(lock_);
  if (!ring_ || position > head_.byte) return make_segment(bid, position, {});
  if (overwrites()) {
    const std::uint64_t claim = claimed();
    StreamPosition oldest = floor_;
    while (oldest.seq < head_.seq && oldest.byte + ring_->bytes < claim) oldest = after(oldest);
    position = std::max(position, oldest.byte);
  }
  if (ring_->mirrored || position == head_.byte) {
    // A peer that breaks the rules of overwrite mode could make the span longer than the ring.
    const std::size_t bytes = std::min<std::uint64_t>(head_.byte - position, ring_->bytes);
    return make_segment(bid, position, {ring_->at(position), bytes});
  }
  StreamPosition begin = published_;
  while (end_of(begin.seq) <= position) begin = after(begin);
  return make_segment(
      bid, position,
      {ring_->at(begin.byte) + (position - begin.byte), end_of(begin.seq) - position});
}

// Membership

void Source::keep_for_first_reader(bool keep) {
  {
    const std::lock_guard lock(lock_);
    if (keep && !keeping_) next_unassigned_ = published_;
    keeping_ = keep;
  }
  notify_writer();
}

void Source::add_reader(const std::shared_ptr<SourceReader>& reader, const void* group) {
  {
    const std::lock_guard lock(lock_);
    reader->group_ = group;
    reader->next_ = std::exchange(keeping_, keeping_ && resumes_) ? next_unassigned_ : published_;
    reader->replaying_ = replays_;  // An input may not know its mode yet.
    if (replays_ && overwrites()) reader->next_ = {};
    if (closed_) reader->stop_seq_ = published_.seq;
    readers_.push_back(reader);
  }
  reader->schedule();
}

void Source::stop_readers(const void* group) {
  std::unique_lock lock(lock_);
  for (const auto& reader : readers_) {
    if (reader->group_ == group) reader->stop_seq_ = std::min(reader->stop_seq_, published_.seq);
  }
  wake_readers(lock);
}

void Source::stop_reader(SourceReader& reader) {
  std::unique_lock lock(lock_);
  reader.stop_seq_ = std::min(reader.stop_seq_, published_.seq);
  wake_readers(lock);
}

bool Source::is_backlogged() const {
  const std::lock_guard lock(lock_);
  return std::ranges::any_of(readers_, &SourceReader::is_backlogged);
}

void Source::remove_reader(SourceReader& reader) {
  std::unique_lock lock(lock_);
  const auto place = std::ranges::find(readers_, &reader, &std::shared_ptr<SourceReader>::get);
  if (place == readers_.end()) return;
  if (static_cast<std::size_t>(place - readers_.begin()) < round_robin_index_) --round_robin_index_;
  readers_.erase(place);
  reader_has_left_ = true;
  if (round_robin_index_ == readers_.size()) round_robin_index_ = 0;
  wake_readers(lock);  // It may be among the sleepers, or be next in the round robin.
  notify_writer();
}

bool Source::try_unblock_readers() {
  std::unique_lock lock(lock_);
  // A lost peer reconnects only through other callbacks, which cannot run during this one.
  if (readers_.empty() && resumes_ && reader_has_left_) return false;
  const Readers readers = readers_;
  lock.unlock();
  if (readers.empty() && WorkerLoop::current() != nullptr) WorkerLoop::current()->run_accept_jobs();
  const auto stuck =
      std::ranges::count_if(readers, [](const auto& one) { return !one->try_unblock(); });
  // Any one reader can make room under first-available.
  const auto tolerated = policy_ == Policy::kFirstAvailable ? std::ssize(readers) - 1 : 0;
  return stuck == 0 || stuck <= tolerated;
}

// Reading

/// Moves `next` past what has been overwritten, and returns how many deliveries that was.
std::uint64_t Source::skip_overwritten(StreamPosition& next, bool replaying) const {
  const std::uint64_t from = next.seq;
  if (next.seq < floor_.seq) next = floor_;
  const std::uint64_t claim = claimed();
  const auto pass_over = [&](std::uint64_t stop_seq, std::size_t margin) {
    while (next.seq < stop_seq && next.byte + margin < claim) next = after(next);
  };
  pass_over(published_.seq, ring_->bytes);
  // A reader that resumed at the oldest byte would be overtaken again before it had sent it.
  if (next.seq > from && published_.seq > 0 && !replaying) {
    pass_over(published_.seq - 1, ring_->bytes / 2);
  }
  return next.seq - from;
}

StreamPosition Source::gather_batch(StreamPosition begin, std::uint64_t stop_seq,
                                    const BatchLimits& room,
                                    std::vector<std::uint32_t>& sizes) const {
  const std::size_t most = policy_ == Policy::kBroadcast ? kMaxBatchDeliveries : 1;
  stop_seq = std::min(stop_seq, begin.seq + std::min(most, room.deliveries));
  const std::uint64_t limit = begin.byte + room.bytes;
  const std::size_t unbroken = ring_->bytes - (ring_->mirrored ? 0 : begin.byte % ring_->bytes);
  const std::uint64_t enough = begin.byte + std::min(room.enough_bytes, unbroken);

  StreamPosition end = begin;
  std::uint32_t run_size = 0;
  std::uint32_t run_length = 0;
  for (; end.seq < stop_seq && end.byte < enough && end_of(end.seq) <= limit; ++end.seq) {
    const auto size = static_cast<std::uint32_t>(end_of(end.seq) - end.byte);
    if (size != run_size && run_length > 0)
      append_sizes(sizes, run_size, std::exchange(run_length, 0));
    run_size = size;
    ++run_length;
    end.byte += size;
  }
  if (run_length > 0) append_sizes(sizes, run_size, run_length);
  return end;
}

Source::TakeResult Source::take(SourceReader& reader, const BatchLimits& room,
                                std::vector<std::uint32_t>& sizes) {
  std::unique_lock lock(lock_);
  StreamPosition& next = policy_ == Policy::kBroadcast ? reader.next_ : next_unassigned_;
  TakeResult result{.kind = TakeResult::Kind::kNothingYet};
  if (overwrites()) result.missed = skip_overwritten(next, reader.replaying_);
  if (next.seq >= reader.stop_seq_) {
    result.kind = TakeResult::Kind::kFinished;
    return result;
  }
  const bool in_turn =
      policy_ != Policy::kRoundRobin || readers_[round_robin_index_].get() == &reader;
  if (next.seq >= published_.seq || !in_turn) {
    // If it is still marked asleep, it is either on the list or about to be scheduled.
    if (!reader.asleep_.exchange(true)) {
      reader.next_sleeper_ = std::exchange(
          sleepers_, std::static_pointer_cast<SourceReader>(reader.shared_from_this()));
    }
    return result;
  }

  result.is_ending = reader.stop_seq_ <= published_.seq && policy_ == Policy::kBroadcast;
  result.next_bytes = end_of(next.seq) - next.byte;
  const StreamPosition end =
      gather_batch(next, std::min(published_.seq, reader.stop_seq_), room, sizes);
  if (end.seq == next.seq) {
    result.kind = TakeResult::Kind::kNoRoom;
    return result;
  }
  result.kind = TakeResult::Kind::kBatch;
  reader.replaying_ = false;
  result.batch = {ring_, next, end};
  ROCKET_DCHECK(next.seq < end.seq && end.seq <= published_.seq);
  if (reader.batches_out_++ == 0) reader.held_ = next;
  next = end;
  if (resumes_ && end.seq > next_unassigned_.seq) next_unassigned_ = end;
  if (policy_ == Policy::kRoundRobin) {
    round_robin_index_ = (round_robin_index_ + 1) % readers_.size();
    wake_readers(lock);
  }
  return result;
}

void Source::release(SourceReader& reader, StreamPosition end) {
  {
    const std::lock_guard lock(lock_);
    ROCKET_DCHECK(reader.batches_out_ > 0 && reader.held_.seq < end.seq);
    --reader.batches_out_;
    reader.held_ = end;
  }
  notify_writer();
}

}  // namespace rocketbufs::internal
