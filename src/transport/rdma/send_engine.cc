#include "transport/rdma/send_engine.h"

#include <arpa/inet.h>

#include <algorithm>

namespace rocketnet::internal {
namespace {

/// Kept for sends that only return credit, of which two can be unanswered. Without them, two ends
/// that had both run out could never tell each other of their free receives.
constexpr std::uint32_t kReservedCredits = 4;
/// Memory outside any region is copied through the staging ring up to here, and pinned above.
constexpr std::size_t kMaxStagedBytes = 16 * kKiB;
constexpr std::size_t kRequestsPerDoorbell = 64;

bool is_atomic(const Op& op) {
  return op.kind == OpKind::kCompareSwap || op.kind == OpKind::kFetchAdd;
}

ibv_wr_opcode opcode_of(OpKind kind) {
  switch (kind) {
    case OpKind::kRead:
      return IBV_WR_RDMA_READ;
    case OpKind::kWriteWithImm:
      return IBV_WR_RDMA_WRITE_WITH_IMM;
    case OpKind::kCompareSwap:
      return IBV_WR_ATOMIC_CMP_AND_SWP;
    case OpKind::kFetchAdd:
      return IBV_WR_ATOMIC_FETCH_AND_ADD;
    default:
      return IBV_WR_RDMA_WRITE;  // A fence is a write of nothing.
  }
}

}  // namespace

SendEngine::SendEngine(QueuePair& pair) : pair_(pair) {
  // Requests point into both, so neither may move.
  requests_.reserve(kRequestsPerDoorbell);
  parts_.reserve(kRequestsPerDoorbell);
}

void SendEngine::add(const Op& op, Ticket ticket) {
  if (op.kind == OpKind::kSend) {
    return add_frame(FrameType::kMessage, {op.local, op.bytes}, op.suffix, ticket);
  }
  if (is_atomic(op) && probe_key_ != 0) {
    Op probe = op;  // Its result is never copied out.
    probe.kind = OpKind::kFetchAdd;
    probe.remote = {std::exchange(probe_key_, 0), 0};
    probe.operand = 0;
    waiting_.push({probe, 0, true});
  }
  Op rest = op;
  while (rest.bytes > pair_.max_message_bytes()) {
    Op piece = rest;
    piece.bytes = pair_.max_message_bytes();
    if (piece.kind == OpKind::kWriteWithImm) piece.kind = OpKind::kWrite;
    waiting_.push({piece});
    rest.local += piece.bytes;
    rest.remote.offset += piece.bytes;
    rest.bytes -= piece.bytes;
  }
  if (op.kind == OpKind::kWriteWithImm && rest.bytes < op.bytes) {
    add_frame(FrameType::kWritePrefix, encode(static_cast<std::uint32_t>(op.bytes - rest.bytes)));
  }
  waiting_.push({rest, ticket});
}

void SendEngine::add_frame(FrameType type, Bytes head, Bytes tail, Ticket ticket) {
  const std::size_t bytes = append_frame(stream_, type, head, tail);
  // Small frames share a send, and so a credit.
  if (waiting_.empty() || waiting_.back().op.kind != OpKind::kSend ||
      waiting_.back().op.bytes + bytes > kSlotBytes) {
    waiting_.push({Op::send({})});
  }
  waiting_.back().op.bytes += bytes;
  waiting_.back().ticket = std::max(waiting_.back().ticket, ticket);
}

Result<bool> SendEngine::post() {
  requests_.clear();
  parts_.clear();
  const std::uint32_t reserve = closing_ ? 0 : kReservedCredits;
  const auto has_room = [this] {
    return posted_.size() < kSendDepth && requests_.size() < kRequestsPerDoorbell;
  };
  if (std::exchange(liveness_due_, false) && has_room()) open_request(IBV_WR_RDMA_WRITE, {});
  while (!waiting_.empty() && has_room()) {
    Work& work = waiting_.front();
    const bool sending = work.op.kind == OpKind::kSend;
    if ((sending || work.op.kind == OpKind::kWriteWithImm) && credits_ <= reserve) break;
    const Result<bool> built = sending ? build_send(work) : build_transfer(work);
    if (!built) return built;
    if (!*built) break;
    if (!sending || work.op.bytes == 0) waiting_.pop();
  }
  if (credits_owed_ >= kReceiveSlots / 2 && credits_ > 0 && has_room()) {
    open_request(IBV_WR_SEND_WITH_IMM, {});
  }
  if (requests_.empty()) return false;
  requests_.back().send_flags |= IBV_SEND_SIGNALED;
  return pair_.post_sends(requests_.front()).map([] { return true; });
}

ibv_send_wr& SendEngine::open_request(ibv_wr_opcode opcode, PostedRequest posted) {
  posted.staged_until = staged_;
  posted_.push(std::move(posted));
  ibv_send_wr* const previous = requests_.empty() ? nullptr : &requests_.back();
  ibv_send_wr& request = requests_.emplace_back();
  if (previous != nullptr) previous->next = &request;
  request.wr_id = retired_ + posted_.size();
  request.opcode = opcode;
  request.sg_list = &parts_.emplace_back();
  if (opcode == IBV_WR_SEND_WITH_IMM) request.imm_data = htonl(std::exchange(credits_owed_, 0));
  if (opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM) --credits_;
  return request;
}

bool SendEngine::build_send(Work& work) {
  const std::size_t bytes = std::min(work.op.bytes, kSlotBytes);
  std::byte* const staged = stage(bytes);
  if (staged == nullptr) return false;
  put_bytes(staged, stream_.bytes().first(bytes));
  stream_.consume(bytes);
  work.op.bytes -= bytes;

  ibv_send_wr& request =
      open_request(IBV_WR_SEND_WITH_IMM, {.ticket = work.op.bytes == 0 ? work.ticket : 0});
  request.num_sge = 1;
  *request.sg_list = pair_.buffers().sge({staged, bytes});
  if (bytes <= pair_.max_inline_bytes()) {
    request.send_flags = IBV_SEND_INLINE;
    request.sg_list->addr = reinterpret_cast<std::uintptr_t>(staged);
  }
  return true;
}

Result<bool> SendEngine::build_transfer(const Work& work) {
  const Op& op = work.op;
  const MutableBytes local(op.local, op.bytes);
  const bool inbound = op.kind == OpKind::kRead || is_atomic(op);
  const bool inlined = !inbound && op.bytes <= pair_.max_inline_bytes();
  PostedRequest posted{
      .ticket = work.ticket, .is_atomic = is_atomic(op), .is_probe = work.is_probe};
  ibv_sge part{reinterpret_cast<std::uintptr_t>(op.local), static_cast<std::uint32_t>(op.bytes), 0};

  if (!inlined && op.bytes > 0) {
    if (!posted.is_atomic) posted.memory = cached(local);
    if (!posted.memory && op.bytes > kMaxStagedBytes) {
      auto covered = pair_.device().register_local(local, inbound);
      if (!covered) return fail(covered.error());
      posted.memory = std::move(*covered);
      if (posted.memory->pages) recent_[next_recent_++ % recent_.size()] = posted.memory;
    }
    if (posted.memory) {
      part = posted.memory->sge(local);
    } else {
      std::byte* const staged = stage(op.bytes);
      if (staged == nullptr) return false;
      part = pair_.buffers().sge({staged, op.bytes});
      posted.staged = staged;
      posted.copy_to = inbound ? local : MutableBytes{};
      if (!inbound) put_bytes(staged, local);
    }
  }

  ibv_send_wr& request = open_request(opcode_of(op.kind), std::move(posted));
  *request.sg_list = part;
  request.num_sge = op.bytes > 0 ? 1 : 0;
  request.send_flags = inlined && op.bytes > 0 ? IBV_SEND_INLINE : 0;
  request.imm_data = htonl(op.imm);
  if (is_atomic(op)) {
    request.wr.atomic = {op.remote.offset, op.operand, op.desired, op.remote.key};
  } else {
    request.wr.rdma = {op.remote.offset, op.remote.key};
  }
  return true;
}

std::byte* SendEngine::stage(std::size_t bytes) {
  bytes = round_up(bytes, kCacheLine);
  const bool wraps = staged_ % kStagingBytes + bytes > kStagingBytes;
  const std::uint64_t start = wraps ? round_up(staged_, kStagingBytes) : staged_;
  if (start + bytes - unstaged_ > kStagingBytes) return nullptr;
  staged_ = start + bytes;
  return pair_.staging().data() + start % kStagingBytes;
}

SharedRegistration SendEngine::cached(Bytes bytes) const {
  for (const auto& entry : recent_) {
    // A live registration keeps its pages mapped, so its addresses cannot have been reused.
    if (auto registration = entry.lock(); registration && registration->holds(bytes)) {
      return registration;
    }
  }
  return nullptr;
}

void SendEngine::retire(std::uint64_t id) {
  for (; retired_ < id && !posted_.empty(); ++retired_) {
    const PostedRequest posted = posted_.pop();
    Bytes result(posted.staged, posted.copy_to.size());
    if (posted.is_atomic) {
      // Some devices return the word big-endian.
      const auto word = take<std::uint64_t>(result).value();
      if (posted.is_probe) {
        swap_atomics_ = word == __builtin_bswap64(kProbeValue);
      } else {
        put_bytes(posted.copy_to.data(), encode(swap_atomics_ ? __builtin_bswap64(word) : word));
      }
    } else {
      put_bytes(posted.copy_to.data(), result);
    }
    unstaged_ = posted.staged_until;
    completed_ = std::max(completed_, posted.ticket);
  }
}

bool SendEngine::add_credits(std::uint32_t count) {
  if (count > kReceiveSlots - credits_) return false;
  credits_ += count;
  return true;
}

}  // namespace rocketnet::internal
