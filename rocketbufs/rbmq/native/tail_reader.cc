#include "rbmq/native/tail_reader.h"

#include <array>

namespace rbmq::internal::native {
namespace {

using rocketnet::Op;

// Waking a reader costs the broker a system call. So where a ring has many, they look at it by the
// clock for as long as it keeps growing, and the broker's cost does not depend on their number.
constexpr std::uint64_t kMostReadersToWake = 8;
constexpr Duration kPollDelayPerReader = std::chrono::microseconds(50);
constexpr Duration kLongestPollDelay = std::chrono::milliseconds(5);
constexpr Duration kPollingTime = std::chrono::seconds(1);
/// A broker may be stopped between a commit and its notification.
constexpr Duration kLongestSleep = std::chrono::milliseconds(250);

MutableBytes landing(std::uint64_t& word) { return std::as_writable_bytes(std::span(&word, 1)); }

}  // namespace

TailReader::TailReader(Worker& worker, MessageLink& link, Owner& owner)
    : worker_(worker), link_(link), owner_(owner), next_read_(worker, [this] { read(); }) {}

bool TailReader::start(const Head& head, Bytes payload) {
  const auto region = rocketnet::internal::take<rocketnet::RemoteRegion>(payload);
  if (!region || region->bytes <= kTailRingAt || region->bytes > kMaxTailBytes) return false;
  Tail& tail = tails_[head.partition];
  tail = {head.partition, head.attempt, *region, static_cast<std::uint64_t>(head.value)};
  set_idle(tail);
  read();
  return true;
}

void TailReader::send(Message type, const Head& head, const Subscription& subscription) {
  if (steps_.empty())
    return send_message(link_, type, head, rocketnet::internal::encode(subscription));
  steps_.push_back(
      {.kind = Step::Kind::kRequest, .head = head, .request = type, .subscription = subscription});
}

TailReader::Tail* TailReader::find(const Head& head) {
  const auto found = tails_.find(head.partition);
  return found == tails_.end() || found->second.attempt != head.attempt ? nullptr : &found->second;
}

void TailReader::read() {
  is_behind_ = false;
  if (idle_.empty()) return;
  std::swap(idle_, being_read_);
  for (const std::uint32_t partition : being_read_) {
    const auto found = tails_.find(partition);
    if (found == tails_.end() || !std::exchange(found->second.is_listed, false)) continue;
    Tail& tail = found->second;
    if (tail.is_reading) continue;
    Step& step = add_step(Step::Kind::kWord, tail);
    post(tail, std::array{Op::read(landing(step.word), tail.region.at(kTailWordAt))});
  }
  being_read_.clear();
  on_completed();
}

void TailReader::on_wake(const Head& head) {
  Tail* const tail = find(head);
  if (tail == nullptr) return;
  tail->awaits_wake = false;
  if (tail->is_reading) return;
  advance(*tail, TailWord::unpack(static_cast<std::uint64_t>(head.value)));
  on_completed();
}

TailReader::Step& TailReader::add_step(Step::Kind kind, const Tail& tail) {
  steps_.push_back({.kind = kind, .head = {tail.partition, tail.attempt}});
  return steps_.back();
}

/// Posts the reads of the newest step.
void TailReader::post(Tail& tail, std::span<const Op> reads) {
  if (const auto ticket = link_.connection().post(reads)) {
    tail.is_reading = true;
    steps_.back().ticket = *ticket;
    reading_bytes_ += steps_.back().bytes;
    return;
  }
  steps_.pop_back();
  set_idle(tail);
  read_after(kLongestPollDelay);
}

void TailReader::on_completed() {
  while (!steps_.empty() && steps_.front().ticket <= link_.connection().completed()) {
    Step step = std::move(steps_.front());
    steps_.pop_front();
    reading_bytes_ -= step.bytes;
    finish(std::move(step));
  }
}

void TailReader::finish(Step step) {
  if (step.kind == Step::Kind::kRequest) {
    return send_message(link_, step.request, step.head,
                        rocketnet::internal::encode(step.subscription));
  }
  Tail* tail = find(step.head);
  if (tail == nullptr) return;
  if (step.kind == Step::Kind::kBatches) {
    // Reads that are in flight together take effect in any order, so the floor's has had to wait.
    Step& next = add_step(Step::Kind::kFloor, *tail);
    next.block = std::move(step.block);
    next.bytes = step.bytes;
    return post(*tail, std::array{Op::read(landing(next.floor), tail->region.at(kTailFloorAt)),
                                  Op::read(landing(next.word), tail->region.at(kTailWordAt))});
  }
  if (step.kind == Step::Kind::kFloor) {
    if (step.floor > tail->position) return owner_.on_overrun(tail->partition);
    tail->position += step.bytes;
    tail->has_grown = true;
    owner_.on_batches(tail->partition, std::move(step.block), step.bytes);
    tail = find(step.head);
  }
  if (tail != nullptr) advance(*tail, TailWord::unpack(step.word));
}

/// It copies all that is there, which ends with a whole batch.
void TailReader::advance(Tail& tail, TailWord word) {
  const std::uint64_t capacity = tail.region.bytes - kTailRingAt;
  if (word.end <= tail.position) return on_caught_up(tail, word.readers);
  const std::uint64_t bytes = word.end - tail.position;
  if (bytes > capacity) return owner_.on_overrun(tail.partition);
  if (!owner_.wants_more(reading_bytes_)) {
    is_behind_ = true;
    return set_idle(tail);
  }
  Step& step = add_step(Step::Kind::kBatches, tail);
  step.block = owner_.take_block(bytes);
  step.bytes = bytes;
  const MutableBytes into = step.block.bytes().first(bytes);
  const std::uint64_t at = tail.position % capacity;
  const std::size_t before_wrap = std::min(bytes, capacity - at);
  const std::array reads{Op::read(into.first(before_wrap), tail.region.at(kTailRingAt + at)),
                         Op::read(into.subspan(before_wrap), tail.region.at(kTailRingAt))};
  post(tail, std::span(reads).first(before_wrap == bytes ? 1 : 2));
}

void TailReader::on_caught_up(Tail& tail, std::uint64_t readers) {
  set_idle(tail);
  if (!owner_.is_waiting()) return;
  if (readers > kMostReadersToWake) {
    const Time now = worker_.now();
    if (std::exchange(tail.has_grown, false)) tail.polls_until = now + kPollingTime;
    if (now < tail.polls_until) {
      return read_after(
          std::min(static_cast<std::int64_t>(readers) * kPollDelayPerReader, kLongestPollDelay));
    }
  }
  read_after(kLongestSleep);
  if (std::exchange(tail.awaits_wake, true)) return;
  send_message(link_, Message::kWait,
               {tail.partition, tail.attempt, 0, static_cast<std::int64_t>(tail.position)});
}

void TailReader::set_idle(Tail& tail) {
  tail.is_reading = false;
  if (!std::exchange(tail.is_listed, true)) idle_.push_back(tail.partition);
}

void TailReader::read_after(Duration delay) {
  if (next_read_.running() && read_delay_ <= delay) return;
  read_delay_ = delay;
  next_read_.start(delay);
}

}  // namespace rbmq::internal::native
