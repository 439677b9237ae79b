// How an accepted link keeps within its listener's `BufferBudget`.

#include "core/link.h"

namespace rocketnet::internal {

void Link::reserve_for_frame() {
  BufferBudget& budget = *admission_.budget;
  if (reserved_frame_ == reader_.gathered_frames()) return;
  if (reserved_frame_) {
    if (budget.frames_wait() || budget.tight()) reader_.shrink();
    release_frame();
    // A transport may finish the input in hand after a pause, and with it the frame.
    if (paused_) resume_reading();
  }
  if (reader_.awaited_bytes() <= BufferBudget::kSmallBytes) return;
  reserved_frame_ = reader_.gathered_frames();
  reserved_for_ = {};
  // The buffer that an earlier frame left is kept, and counts if it is the larger.
  reserved_bytes_ = std::max(reader_.awaited_bytes(), reader_.allocated_bytes() / 2);
  if (budget.reserve(*this, reserved_bytes_)) return;
  reader_.shrink();
  paused_ = true;
  on_paused();
}

void Link::release_frame() {
  if (!std::exchange(reserved_frame_, std::nullopt)) return;
  if (paused_) {
    admission_.budget->cancel(*this);
  } else {
    admission_.budget->release(reserved_bytes_);
  }
}

void Link::resume_reading() {
  paused_ = false;
  on_paused();
  heat();
}

void Link::update_charge() {
  const std::size_t held =
      held_.allocated_bytes() + queue_memory() + (reserved_frame_ ? 0 : reader_.allocated_bytes());
  const std::size_t charge = held - std::min(held, BufferBudget::kAllowanceBytes);
  if (charge != charged_) admission_.budget->charge(*this, charged_ = charge);
}

void Link::enforce_budget() {
  update_charge();
  if (charged_ == 0) return;
  const auto budget = admission_.budget;  // This link may leave it.
  if (budget->tight() && held_.empty() && backlog_bytes() == 0) shrink_buffers();
  budget->enforce();
}

void Link::shrink_buffers() {
  held_.shrink();
  if (!reserved_frame_) reader_.shrink();
  shrink_queue();
  update_charge();
}

bool Link::must_wait_for_memory(std::span<const Op> batch, std::size_t backlog) {
  for (const Op& op : batch) {
    backlog += sizeof(FrameHeader) + (op.kind == OpKind::kSend ? op.bytes + op.suffix.size() : 0);
  }
  if (backlog <= BufferBudget::kSmallBytes) return false;
  admission_.budget->await_room(*this);
  return true;
}

void Link::retry_posts() {
  short_of_memory_ = false;
  mark_dirty();
}

/// Holding memory is no fault until someone else is waiting for it.
void Link::check_buffers() {
  BufferBudget& budget = *admission_.budget;
  if (budget.tight() && charged_ > 0) shrink_buffers();
  update_charge();
  const bool moved = std::exchange(completed_at_tick_, completed_) != completed_;
  const bool drained = std::exchange(backlog_at_tick_, backlog_bytes()) > backlog_bytes();
  blocked_for_ = charged_ == 0 || moved || drained ? Duration() : blocked_for_ + kTick;
  if (reserved_frame_ && !paused_) reserved_for_ += kTick;
  const Duration limit = std::max(setup_.network.stall_after, kTick);
  if ((reserved_frame_ && reserved_for_ > limit && budget.frames_wait()) ||
      (blocked_for_ > limit && budget.posts_wait())) {
    budget.evict(*this);
  }
}

void Link::leave_budget() {
  if (!admission_.budget) return;
  release_frame();
  std::exchange(admission_.budget, nullptr)->forget(*this);
}

void Link::drop(const Error& why) {
  abort(why);
  admission_.slot.reset();
  reader_ = {};
  held_ = {};
}

}  // namespace rocketnet::internal
