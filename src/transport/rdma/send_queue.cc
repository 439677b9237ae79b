#include "transport/rdma/send_queue.h"

#include <arpa/inet.h>

#include <algorithm>

namespace rocketnet::internal {
namespace {

/// Kept for sends that only return credit, of which two can be unanswered. Without them, two ends
/// that had both run out could never tell each other of their free slots.
constexpr std::uint32_t kReservedCredits = 4;
static_assert(kReservedCredits < kOwnSlots / 2, "a blocked peer must find its credits due");

/// Below this, copying costs less than looking for a region that the path has not used lately.
constexpr std::size_t kMinBytesToLookUp = 1 * kKiB;
/// The card starts on this much while the rest is being copied.
constexpr std::size_t kCopiedBytesPerDoorbell = 4 * kChunkBytes;
/// A request is signalled after this many bytes, so that room comes free while later requests are
/// still in flight. Each counts for at least 1 KiB, which makes that a quarter of the queue.
constexpr std::size_t kWeightPerSignal = 64 * kKiB;
constexpr std::size_t kMinWeight = kWeightPerSignal / (kMaxRequests / 4);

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

bool is_inbound(OpKind kind) { return kind == OpKind::kRead || is_atomic(kind); }

ibv_sge part_at(const std::byte* data, std::size_t bytes, std::uint32_t key) {
  return {reinterpret_cast<std::uintptr_t>(data), static_cast<std::uint32_t>(bytes), key};
}

}  // namespace

RdmaSendQueue::RdmaSendQueue(CompletionQueue& shared, QueuePair& pair, CompletionQueue::MemberId id,
                             ReceiveQueue& receives)
    : shared_(shared),
      pair_(pair),
      receives_(receives),
      id_prefix_(std::uint64_t{id} << 32),
      staging_(shared.pools_of(id).chunks()),
      reserve_(kReservedCredits) {}

// Building requests

bool RdmaSendQueue::has_room() const {
  return !failure_ &&
         (posted_.size() < kOwnRequests ||
          (posted_.size() < kMaxRequests && shared_.borrowed_requests < kSharedRequests));
}

Buffer RdmaSendQueue::stage(std::size_t bytes) {
  return staging_.allocate(bytes, retired_ + posted_.size() + 1);
}

RdmaSendQueue::Progress RdmaSendQueue::add_frames(Work& work, ByteQueue& stream) {
  Work piece = work;
  piece.op.bytes = std::min(work.op.bytes, kFrameBytesPerSend);
  piece.completes = work.completes && piece.op.bytes == work.op.bytes;
  if (credits_ <= reserve_ || !add_send({}, stream.bytes().first(piece.op.bytes), {piece})) {
    return Progress::kBlocked;
  }
  stream.consume(piece.op.bytes);
  work.op.bytes -= piece.op.bytes;
  return work.op.bytes == 0 ? Progress::kDone : Progress::kPartial;
}

std::size_t RdmaSendQueue::add_stream(Bytes bytes) {
  std::size_t added = 0;
  while (added < bytes.size() && credits_ > reserve_) {
    const Bytes piece = bytes.subspan(added, std::min(bytes.size() - added, kFrameBytesPerSend));
    if (!add_send({}, piece, {})) break;
    added += piece.size();
  }
  return added;
}

bool RdmaSendQueue::complete_with_last(Ticket ticket) {
  if (posted_.empty()) return false;
  posted_.back().work.ticket = ticket;
  return true;
}

bool RdmaSendQueue::add_notice(SendHeader header) {
  return credits_ > 0 && add_send(header, {}, {.purpose = Request::Purpose::kUpkeep});
}

bool RdmaSendQueue::add_send(SendHeader header, Bytes frames, Request request) {
  const std::size_t bytes = sizeof header + frames.size();
  const Buffer staged = has_room() ? stage(bytes) : Buffer{};
  if (staged.data == nullptr) return false;
  header.credits = receives_.take_credits();
  header.wants_credits = credits_ == kReservedCredits + 1 ? 1 : 0;
  request.staged = put_bytes(staged.data, encode(header));
  put_bytes(request.staged, frames);
  request.notifies = true;
  copied_since_doorbell_ += bytes;
  append(IBV_WR_SEND, std::move(request), part_at(staged.data, bytes, staged.key));
  return true;
}

RdmaSendQueue::Progress RdmaSendQueue::add_transfer(Work& work, Target target,
                                                    std::size_t max_bytes) {
  const auto step = [](bool added) { return added ? Progress::kPartial : Progress::kBlocked; };
  if (!has_room()) return Progress::kBlocked;
  Op& op = work.op;
  if (is_atomic(op.kind) && !byte_order_probed_) {
    const Op probe{.kind = OpKind::kFetchAdd, .bytes = sizeof kProbeValue};
    byte_order_probed_ = add_piece({{probe}, Request::Purpose::kByteOrderProbe}, {probe_key_});
    return step(byte_order_probed_);
  }

  Request request{work};
  Op& piece = request.work.op;
  if (!is_atomic(op.kind) && op.bytes > pair_.max_inline_bytes()) {
    request.region = find_region({op.local, op.bytes});
  }
  piece.bytes =
      std::min({op.bytes, max_bytes, request.region ? pair_.max_message_bytes() : kChunkBytes});
  // A striped transfer ends only when its pieces have completed on every path.
  const bool last = piece.bytes == op.bytes && !work.striped;
  request.work.completes = work.completes && last;
  request.work.striped = request.work.prefix_sent = false;
  if (op.kind == OpKind::kWriteWithImm && !last) piece.kind = OpKind::kWrite;
  request.notifies = piece.kind == OpKind::kWriteWithImm;
  if (request.notifies && credits_ <= reserve_) return Progress::kBlocked;
  if (request.notifies && work.bytes_before > 0 && !work.prefix_sent) {
    work.prefix_sent =
        add_notice({.kind = SendHeader::Kind::kWritePrefix, .value = work.bytes_before});
    return step(work.prefix_sent);
  }

  const std::size_t bytes = piece.bytes;
  if (!add_piece(std::move(request), target)) return Progress::kBlocked;
  needs_flush_ = needs_flush_ || (bytes > 0 && !is_inbound(op.kind));
  op.local += bytes;
  op.remote.offset += bytes;
  op.bytes -= bytes;
  work.bytes_before += static_cast<std::uint32_t>(bytes);
  return last ? Progress::kDone : Progress::kPartial;
}

bool RdmaSendQueue::add_piece(Request request, Target target) {
  const Op op = request.work.op;
  ibv_sge part = part_at(op.local, op.bytes, request.region ? request.region->mr->lkey : 0);
  if (!request.region && op.bytes > (is_inbound(op.kind) ? 0 : pair_.max_inline_bytes())) {
    const Buffer staged = stage(op.bytes);
    if (staged.data == nullptr) return false;
    part = part_at(staged.data, op.bytes, staged.key);
    request.staged = staged.data;
    if (!is_inbound(op.kind)) {
      put_bytes(staged.data, {op.local, op.bytes});
      copied_since_doorbell_ += op.bytes;
    }
  }
  ibv_send_wr& added = append(opcode_of(op.kind), std::move(request), part);
  added.imm_data = htonl(op.imm);
  const std::uint64_t address = target.base + op.remote.offset;
  if (is_atomic(op.kind)) {
    added.wr.atomic = {address, op.operand, op.desired, target.key};
  } else {
    added.wr.rdma = {address, target.key};
  }
  return true;
}

bool RdmaSendQueue::add_flush() {
  const Op read{.kind = OpKind::kRead, .bytes = sizeof kProbeValue};
  if (needs_flush_ && has_room()) {
    needs_flush_ = !add_piece({{read}, Request::Purpose::kFlush}, {probe_key_});
  }
  return !needs_flush_;
}

void RdmaSendQueue::add_due_credits() {
  if (receives_.credits_are_due()) std::ignore = add_notice({});
}

void RdmaSendQueue::add_liveness_probe() {
  if (has_room()) append(IBV_WR_RDMA_WRITE, {.purpose = Request::Purpose::kUpkeep}, {});
}

ibv_send_wr& RdmaSendQueue::append(ibv_wr_opcode opcode, Request request, ibv_sge part) {
  if (copied_since_doorbell_ > kCopiedBytesPerDoorbell ||
      (part.length == 0 && pair_.device().quirks().empty_request_must_begin_chain)) {
    ring_doorbell();
  }
  const bool inbound = is_inbound(request.work.op.kind);
  if (request.notifies) --credits_;
  load_ += request.load();
  if (posted_.size() >= kOwnRequests) ++shared_.borrowed_requests;
  posted_.push(std::move(request));

  ibv_send_wr* const previous = shared_.chain.empty() ? nullptr : &shared_.chain.back();
  ibv_send_wr& added = shared_.chain.emplace_back();
  if (previous != nullptr) previous->next = &added;
  added.wr_id = id_prefix_ | (retired_ + posted_.size()) % kReceiveTag;
  added.opcode = opcode;
  added.sg_list = &shared_.chain_parts.emplace_back(part);
  added.num_sge = part.length > 0 ? 1 : 0;
  if (!inbound && part.length > 0 && part.length <= pair_.max_inline_bytes()) {
    added.send_flags = IBV_SEND_INLINE;
  }
  weight_since_signal_ += std::max<std::size_t>(part.length, kMinWeight);
  if (weight_since_signal_ >= kWeightPerSignal) {
    added.send_flags |= IBV_SEND_SIGNALED;
    weight_since_signal_ = 0;
  }
  return added;
}

SharedRegistration RdmaSendQueue::find_region(Bytes bytes) {
  for (const auto& entry : recent_regions_) {
    // A live registration keeps its pages mapped, so its addresses cannot have been reused.
    if (auto region = entry.lock(); region && region->holds(bytes)) return region;
  }
  if (bytes.size() < kMinBytesToLookUp) return nullptr;
  auto region = find_local_registration(pair_.domain(), bytes, shared_.relaxed_ordering());
  if (region) recent_regions_[next_recent_++ % recent_regions_.size()] = region;
  return region;
}

// Posting

void RdmaSendQueue::post() {
  add_due_credits();
  ring_doorbell();
}

void RdmaSendQueue::ring_doorbell() {
  copied_since_doorbell_ = 0;
  if (shared_.chain.empty()) return;
  weight_since_signal_ = 0;
  shared_.chain.back().send_flags |= IBV_SEND_SIGNALED;
  if (!failure_) {
    if (const auto posted = pair_.post_sends(shared_.chain.front()); !posted) {
      failure_ = posted.error();
    }
  }
  shared_.chain.clear();
  shared_.chain_parts.clear();
  shared_.heat();
  ++doorbells_;
}

bool RdmaSendQueue::add_credits(std::uint32_t count) {
  if (count > kMaxSlots - credits_) return false;
  credits_ += count;
  return true;
}

// Completions

void RdmaSendQueue::record_success(std::uint32_t number) {
  succeeded_ += (number - succeeded_) % kReceiveTag;
}

Ticket RdmaSendQueue::retire() {
  if (retired_ == succeeded_) return 0;
  Ticket completed = 0;
  for (; retired_ < succeeded_; ++retired_) {
    const Request request = posted_.pop();
    if (posted_.size() >= kOwnRequests) --shared_.borrowed_requests;
    if (request.notifies) ++notifications_retired_;
    if (request.staged != nullptr && is_inbound(request.work.op.kind)) copy_result(request);
    load_ -= request.load();
    if (request.work.completes) completed = std::max(completed, request.work.ticket);
  }
  staging_.free_through(retired_);
  return completed;
}

void RdmaSendQueue::copy_result(const Request& request) {
  const Op& op = request.work.op;
  Bytes result(request.staged, op.bytes);
  if (!is_atomic(op.kind)) {
    if (request.purpose == Request::Purpose::kWork) put_bytes(op.local, result);
    return;
  }
  // Some cards return the word big-endian.
  const auto word = take<std::uint64_t>(result).value();
  if (request.purpose == Request::Purpose::kByteOrderProbe) {
    swap_atomics_ = word == __builtin_bswap64(kProbeValue);
  } else {
    put_bytes(op.local, encode(swap_atomics_ ? __builtin_bswap64(word) : word));
  }
}

/// The peer's card took requests in order. So all up to its last notification took effect, and none
/// after the next notification did. Those in between may have.
std::optional<RdmaSendQueue::Unfinished> RdmaSendQueue::unfinished(std::uint32_t received) {
  Unfinished rest;
  std::uint32_t delivered = received - notifications_retired_;
  bool may_have_effect = true;
  std::optional<Ticket> doubtful_write;
  for (std::size_t i = 0; i < posted_.size(); ++i) {
    const Request& request = posted_[i];
    const bool took_effect = delivered > 0;
    const bool in_doubt = !took_effect && may_have_effect;
    if (request.notifies && took_effect) --delivered;
    if (request.notifies && !took_effect) may_have_effect = false;
    if (request.purpose != Request::Purpose::kWork) continue;

    Work work = request.work;
    if (is_atomic(work.op.kind)) return std::nullopt;  // Its result is lost.
    const bool writes = work.op.kind == OpKind::kWrite || work.op.kind == OpKind::kWriteWithImm;
    if (took_effect && work.op.kind != OpKind::kRead) {
      work.op = Op::fence();
    } else if (work.op.kind == OpKind::kSend) {
      rest.frames.append({request.staged, work.op.bytes});
    } else if (writes && in_doubt && work.op.bytes > 0) {
      // A transfer may be seen in part, and so may be repeated, unless it is a word. To repeat two
      // could show the first after the second.
      if (doubtful_write.value_or(work.ticket) != work.ticket ||
          work.bytes_before + work.op.bytes <= sizeof(std::uint64_t)) {
        return std::nullopt;
      }
      doubtful_write = work.ticket;
    }
    rest.work.push_back(work);
  }
  if (delivered > 0) return std::nullopt;  // The peer has lost some that its card had acknowledged.
  return rest;
}

void RdmaSendQueue::release() {
  if (posted_.size() > kOwnRequests) shared_.borrowed_requests -= posted_.size() - kOwnRequests;
  posted_ = {};
  staging_.release();
}

}  // namespace rocketnet::internal
