#include "core/source.h"

#include <algorithm>

#include "base/sync.h"
#include "core/messages.h"

namespace rocketbufs::internal {
namespace {

/// Bounds both the list of sizes and the time for which the writer is locked out.
constexpr std::size_t kMaxBatchDeliveries = 4096;

StreamPosition earlier(StreamPosition a, StreamPosition b) { return a.seq <= b.seq ? a : b; }

}  // namespace

// Writing

SharedRing Source::swap_ring(SharedRing ring, bool overwrite) {
  std::vector<std::uint64_t> ends(ring ? deliveries_in(ring->bytes) : 0);
  std::unique_lock lock(lock_);
  ends_.swap(ends);
  overwrite_.store(overwrite, std::memory_order_relaxed);
  ring_.swap(ring);
  const Readers told = is_input_ ? readers_ : Readers();  // They count the memory that awaits them.
  lock.unlock();
  for (const auto& reader : told) reader->schedule();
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

void Source::publish(StreamPosition mark) {
  std::unique_lock lock(lock_);
  published_ = mark;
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

/// Unlocks first: scheduling may wake a thread that comes straight for the lock.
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

// Looking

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
  StreamPosition tail = awaits_reader ? undealt_ : published_;
  for (const auto& reader : readers_) {
    if (reader->batches_out_ > 0) {
      tail = earlier(tail, reader->held_);
    } else if (broadcast) {
      tail = earlier(tail, reader->next_);
    }
  }
  // A stalled reader must not hold back the reports, and so the producer, of what is overwritten.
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
    if (keep && !keeping_) undealt_ = published_;
    keeping_ = keep;
  }
  notify_writer();
}

void Source::add_reader(const std::shared_ptr<Reader>& reader, const void* group) {
  {
    const std::lock_guard lock(lock_);
    reader->group_ = group;
    reader->next_ = std::exchange(keeping_, keeping_ && resumes_) ? undealt_ : published_;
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

void Source::stop_reader(Reader& reader) {
  std::unique_lock lock(lock_);
  reader.stop_seq_ = std::min(reader.stop_seq_, published_.seq);
  wake_readers(lock);
}

bool Source::is_jammed() const {
  const std::lock_guard lock(lock_);
  return std::ranges::any_of(readers_, &Reader::is_jammed);
}

void Source::remove_reader(Reader& reader) {
  std::unique_lock lock(lock_);
  const auto place = std::ranges::find(readers_, &reader, &std::shared_ptr<Reader>::get);
  if (place == readers_.end()) return;
  if (static_cast<std::size_t>(place - readers_.begin()) < whose_turn_) --whose_turn_;
  readers_.erase(place);
  deserted_ = true;
  if (whose_turn_ == readers_.size()) whose_turn_ = 0;
  wake_readers(lock);  // It may be among the sleepers, or have had the turn.
  notify_writer();
}

bool Source::hasten_readers() {
  std::unique_lock lock(lock_);
  // It takes other callbacks to bring a peer back.
  if (readers_.empty() && resumes_ && deserted_) return false;
  const Readers readers = readers_;
  lock.unlock();
  if (readers.empty() && Loop::current() != nullptr) Loop::current()->admit_callers();
  const auto stuck = std::ranges::count_if(readers, [](const auto& one) { return !one->hasten(); });
  // Any one reader can make room under first-available.
  const auto tolerated = policy_ == Policy::kFirstAvailable ? std::ssize(readers) - 1 : 0;
  return stuck == 0 || stuck <= tolerated;
}

// Reading

/// Moves `next` past what has been overwritten, and returns how many deliveries that was.
std::uint64_t Source::catch_up(StreamPosition& next, bool replaying) const {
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

StreamPosition Source::gather(StreamPosition begin, std::uint64_t stop_seq, const Room& room,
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

Source::Offer Source::take(Reader& reader, const Room& room, std::vector<std::uint32_t>& sizes) {
  std::unique_lock lock(lock_);
  StreamPosition& next = policy_ == Policy::kBroadcast ? reader.next_ : undealt_;
  Offer offer{.kind = Offer::Kind::kNothingYet};
  if (overwrites()) offer.missed = catch_up(next, reader.replaying_);
  if (next.seq >= reader.stop_seq_) {
    offer.kind = Offer::Kind::kFinished;
    return offer;
  }
  const bool in_turn = policy_ != Policy::kRoundRobin || readers_[whose_turn_].get() == &reader;
  if (next.seq >= published_.seq || !in_turn) {
    // If it is still marked, it is either on the list or about to be scheduled.
    if (!reader.asleep_.exchange(true)) {
      reader.next_sleeper_ =
          std::exchange(sleepers_, std::static_pointer_cast<Reader>(reader.shared_from_this()));
    }
    return offer;
  }

  offer.is_last_stretch = reader.stop_seq_ <= published_.seq && policy_ == Policy::kBroadcast;
  offer.next_bytes = end_of(next.seq) - next.byte;
  const StreamPosition end = gather(next, std::min(published_.seq, reader.stop_seq_), room, sizes);
  if (end.seq == next.seq) {
    offer.kind = Offer::Kind::kNoRoom;
    return offer;
  }
  offer.kind = Offer::Kind::kBatch;
  reader.replaying_ = false;
  offer.batch = {ring_, next, end};
  if (reader.batches_out_++ == 0) reader.held_ = next;
  next = end;
  if (resumes_ && end.seq > undealt_.seq) undealt_ = end;
  if (policy_ == Policy::kRoundRobin) {
    whose_turn_ = (whose_turn_ + 1) % readers_.size();
    wake_readers(lock);
  }
  return offer;
}

void Source::release(Reader& reader, StreamPosition end) {
  {
    const std::lock_guard lock(lock_);
    --reader.batches_out_;
    reader.held_ = end;
  }
  notify_writer();
}

}  // namespace rocketbufs::internal
