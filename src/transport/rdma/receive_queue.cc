#include "transport/rdma/receive_queue.h"

#include <arpa/inet.h>

#include <algorithm>
#include <array>

namespace rocketnet::internal {

ReceiveQueue::ReceiveQueue(CompletionQueue& shared, QueuePair& pair, CompletionQueue::MemberId id)
    : shared_(shared),
      pool_(shared.pools_of(id).slots()),
      pair_(pair),
      request_id_(std::uint64_t{id} << 32 | kReceiveTag) {
  for (std::uint32_t i = 0; i < slots_; ++i) unposted_.push_back(pool_.take());
}

/// Intel's library gives sends and writes the same opcode. A SEND of ours has no immediate, so the
/// flag tells them apart.
void ReceiveQueue::record(const ibv_wc& completion) {
  arrivals_.push({.is_write = (completion.wc_flags & IBV_WC_WITH_IMM) != 0,
                  .imm = ntohl(completion.imm_data),
                  .bytes = completion.byte_len});
}

ReceiveQueue::Arrival ReceiveQueue::take(Bytes& data) {
  const Arrival arrival = arrivals_.pop();
  unposted_.push_back(posted_.pop());
  data = {unposted_.back().data, std::min<std::size_t>(arrival.bytes, kSlotBytes)};
  ++taken_;
  return arrival;
}

Result<void> ReceiveQueue::post() {
  if (unposted_.empty()) return {};
  if (!std::exchange(first_post_, false)) {
    resize();
    owed_ += static_cast<std::uint32_t>(unposted_.size());
  }
  std::array<ibv_sge, kMaxSlots> parts;         // NOLINT(*-member-init): filled as far as used.
  std::array<ibv_recv_wr, kMaxSlots> requests;  // NOLINT(*-member-init)
  const std::size_t count = unposted_.size();
  for (std::size_t i = 0; i < count; ++i) {
    const Buffer slot = unposted_[i];
    parts[i] = {reinterpret_cast<std::uintptr_t>(slot.data), kSlotBytes, slot.key};
    requests[i] = {request_id_, i + 1 < count ? &requests[i + 1] : nullptr, &parts[i], 1};
    posted_.push(slot);
  }
  unposted_.clear();
  return count == 0 ? Result<void>() : pair_.post_receives(requests[0]);
}

/// A posted slot cannot be taken back, so the number shrinks only as slots are used.
void ReceiveQueue::resize() {
  const bool wants_more =
      std::exchange(in_demand_, false) || 2 * (owed_ + unposted_.size()) >= slots_;
  if (wants_more) set_busy(true);
  const std::uint32_t share =
      busy_ ? std::min(kOwnSlots + kSharedSlots / shared_.busy_receivers, kMaxSlots) : kOwnSlots;
  for (; slots_ > share && !unposted_.empty(); --slots_) {
    pool_.put_back(unposted_.back());
    pool_.end_borrowing();
    unposted_.pop_back();
  }
  if (!wants_more) return;
  for (const std::uint32_t goal = std::min(2 * slots_, share); slots_ < goal && pool_.borrow();) {
    unposted_.push_back(pool_.take());
    ++slots_;
  }
}

void ReceiveQueue::set_busy(bool busy) {
  busy_since_tick_ = busy;
  if (busy == std::exchange(busy_, busy)) return;
  if (busy) {
    ++shared_.busy_receivers;
  } else {
    --shared_.busy_receivers;
  }
}

void ReceiveQueue::tick() {
  if (!std::exchange(busy_since_tick_, false)) set_busy(false);
}

void ReceiveQueue::release() {
  set_busy(false);
  while (!posted_.empty()) pool_.put_back(posted_.pop());
  for (const Buffer slot : std::exchange(unposted_, {})) pool_.put_back(slot);
  pool_.end_borrowing(slots_ - kOwnSlots);
}

}  // namespace rocketnet::internal
