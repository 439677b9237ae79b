#include "transport/rdma/send_engine.h"

#include <algorithm>

namespace rocketnet::internal {
namespace {

/// Striping costs a round trip in which nothing else moves, so a shorter transfer gains nothing.
constexpr std::size_t kMinStripedBytes = 256 * kKiB;
constexpr std::size_t kStripeBytes = 128 * kKiB;
/// A path takes its next stripe as earlier ones complete, so a faster card carries more of them.
constexpr std::size_t kMaxStripedLoad = 4 * kStripeBytes;

}  // namespace

void SendEngine::add(const Op& op, Ticket ticket) {
  if (op.kind == OpKind::kSend) {
    return add_frame(FrameType::kMessage, {op.local, op.bytes}, op.suffix, ticket);
  }
  waiting_.push({op, ticket});
}

void SendEngine::add_frame(FrameType type, Bytes head, Bytes tail, Ticket ticket) {
  const std::size_t bytes = append_frame(stream_, type, head, tail);
  // Small frames share a send, and so a credit.
  if (waiting_.empty() || waiting_.back().op.kind != OpKind::kSend || !waiting_.back().completes ||
      waiting_.back().op.bytes + bytes > kFrameBytesPerSend) {
    waiting_.push({Op::send({})});
  }
  waiting_.back().op.bytes += bytes;
  waiting_.back().ticket = std::max(waiting_.back().ticket, ticket);
}

Result<void> SendEngine::post() {
  if (!notices_.empty()) post_notices();
  if (!waiting_.empty()) return_credits();
  Result<void> outcome;
  waits_for_grant_ = false;
  while (!suspended_ && !waiting_.empty()) {
    // The peer's other cards are other atomic domains.
    if (main_ != 0 && is_atomic(waiting_.front().op.kind)) {
      outcome = fail(Errc::kPeerLost, "the card that performed this connection's atomics failed");
      break;
    }
    const Progress progress = advance(waiting_.front());
    if (progress == Progress::kBlocked) break;
    if (progress == Progress::kDone) waiting_.pop();
  }
  // Paths on one card build their chains in the same place, so the one that has begun goes first.
  paths_[main_]->post();
  for (unsigned path = 0; path < kMaxCards; ++path) {
    if (path != main_ && paths_[path] != nullptr) paths_[path]->post();
  }
  return outcome;
}

/// Operations take all the room that there is, so behind a backlog of them credits would never go.
void SendEngine::return_credits() {
  for (unsigned path = 0; path < kMaxCards; ++path) {
    if (path != main_ && paths_[path] != nullptr) paths_[path]->post();
  }
  if (waiting_.front().op.kind != OpKind::kSend) paths_[main_]->add_due_credits();
}

void SendEngine::post_notices() {
  for (RdmaSendQueue* const path : paths_) {
    if (path == nullptr) continue;
    while (!notices_.empty() && path->add_notice(notices_.back())) notices_.pop_back();
    path->post();
  }
}

SendEngine::Progress SendEngine::advance(Work& work) {
  RdmaSendQueue& main = *paths_[main_];
  if (work.op.kind == OpKind::kSend) return main.add_frames(work, stream_);
  if (!work.striped && should_stripe(work.op)) {
    if (!main.add_flush() || operations_in_flight()) return Progress::kBlocked;
    work.striped = true;
    work.prefix_sent = false;
  }
  if (work.striped) return advance_stripes(work);
  const auto target = work.op.bytes == 0 ? Target{} : keys_.find(work.op.remote.key, main_);
  waits_for_grant_ = !target;
  return target ? main.add_transfer(work, *target, work.op.bytes) : Progress::kBlocked;
}

bool SendEngine::should_stripe(const Op& op) const {
  if (op.bytes < kMinStripedBytes) return false;
  unsigned usable = 0;
  for (unsigned path = 0; path < kMaxCards; ++path) {
    if (paths_[path] != nullptr && keys_.find(op.remote.key, path)) ++usable;
  }
  return usable > 1;
}

bool SendEngine::operations_in_flight() const {
  return std::ranges::any_of(
      paths_, [](const RdmaSendQueue* path) { return path != nullptr && path->load() > 0; });
}

SendEngine::Progress SendEngine::advance_stripes(Work& work) {
  paths_[main_]->post();
  if (work.op.bytes == 0) {
    for (RdmaSendQueue* const path : paths_) {
      if (path == nullptr) continue;
      const bool flushing = path->add_flush();
      path->post();
      if (!flushing) return Progress::kBlocked;
    }
    if (operations_in_flight()) return Progress::kBlocked;
    work.striped = false;
    if (work.op.kind == OpKind::kWriteWithImm) return Progress::kPartial;  // The immediate is left.
    if (work.completes) completed_ = work.ticket;
    return Progress::kDone;
  }
  Progress progress = Progress::kBlocked;
  waits_for_grant_ = true;
  for (unsigned number = 0; number < kMaxCards && work.op.bytes > 0; ++number) {
    RdmaSendQueue* const path = paths_[number];
    const auto target = path == nullptr ? std::nullopt : keys_.find(work.op.remote.key, number);
    if (!target) continue;
    waits_for_grant_ = false;
    const std::size_t goal = work.op.bytes - std::min(work.op.bytes, kStripeBytes);
    while (work.op.bytes > goal && path->load() < kMaxStripedLoad &&
           path->add_transfer(work, *target, work.op.bytes - goal) != Progress::kBlocked) {
      progress = Progress::kPartial;
    }
    path->post();
  }
  return progress;
}

void SendEngine::suspend_path(unsigned path) {
  paths_.at(path) = nullptr;
  suspended_ = true;
  while (paths_.at(main_) == nullptr) main_ = (main_ + 1) % kMaxCards;
}

void SendEngine::resume(RdmaSendQueue::Unfinished unfinished) {
  suspended_ = false;
  unfinished.frames.append(stream_.bytes());
  stream_ = std::move(unfinished.frames);
  if (!waiting_.empty()) {
    Work& front = waiting_.front();
    front.prefix_sent = false;
    // Stripes that the failed card had acknowledged may never have reached memory.
    if (front.striped && front.op.kind != OpKind::kRead) {
      front.op.local -= front.bytes_before;
      front.op.remote.offset -= front.bytes_before;
      front.op.bytes += std::exchange(front.bytes_before, 0);
      unfinished.work.clear();
    }
  }
  Queue<Work> later = std::exchange(waiting_, {});
  for (const Work& work : unfinished.work) waiting_.push(work);
  while (!later.empty()) waiting_.push(later.pop());
}

}  // namespace rocketnet::internal
