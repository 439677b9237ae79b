#include "transport/stream/stream_link.h"

#include <sys/uio.h>

#include <array>

namespace rocketnet::internal {
namespace {

/// Up to here a payload travels inside its frame: a copy is cheaper than another vector.
constexpr std::size_t kInlineBytes = 1024;
/// From here on, lending a payload's pages costs less than copying them.
constexpr std::size_t kLendBytes = 64 * kKiB;
/// The most that an honest peer can have us hold: its every operation a small read.
constexpr std::size_t kMaxAnswerBytes = kMaxOutstanding * (kInlineBytes + 4 * sizeof(FrameHeader));

}  // namespace

// Sending

void StreamLink::enqueue(std::span<const Op> batch, Ticket first) {
  Ticket ticket = first;
  for (const Op& op : batch) {
    const MutableBytes local(op.local, op.bytes);
    switch (op.kind) {
      case OpKind::kSend:
        append_frame(out_.frames(), FrameType::kMessage, local, op.suffix);
        break;
      case OpKind::kWrite:
      case OpKind::kWriteWithImm:
        enqueue_write(op, ticket);
        break;
      case OpKind::kRead:
        append_frame(out_.frames(), FrameType::kRead,
                     encode(TransferBody{op.remote.offset, op.bytes, op.remote.key, 0}));
        pending_.push({ticket, true, local});
        break;
      case OpKind::kCompareSwap:
      case OpKind::kFetchAdd:
        append_frame(
            out_.frames(),
            op.kind == OpKind::kFetchAdd ? FrameType::kFetchAdd : FrameType::kCompareSwap,
            encode(AtomicBody{op.remote.offset, op.operand, op.desired, op.remote.key, 0}));
        pending_.push({ticket, true, local});
        break;
      case OpKind::kFence:
        append_frame(out_.frames(), FrameType::kFence, {});
        pending_.push({ticket, false, {}});
        break;
    }
    ++ticket;
  }
  out_.mark(ticket - 1);
  own_backlog_ = out_.copied_bytes();
}

void StreamLink::enqueue_write(const Op& op, Ticket ticket) {
  const Bytes payload(op.local, op.bytes);
  const bool in_frame = op.bytes <= kInlineBytes;
  const bool lent = should_lend(payload);
  const bool confirm = op.confirm || lent;  // Only the peer knows when lent pages are free.
  const auto flags =
      static_cast<std::uint8_t>((confirm ? kFlagConfirm : 0) | (lent ? kFlagLent : 0) |
                                (op.kind == OpKind::kWriteWithImm ? kFlagImmediate : 0));
  append_frame(out_.frames(), FrameType::kWrite,
               encode(TransferBody{op.remote.offset, op.bytes, op.remote.key, op.imm}),
               in_frame ? payload : Bytes{}, flags);
  if (lent) {
    out_.lend_payload(payload, nullptr);
    last_lent_ = ticket;
  } else if (!in_frame) {
    out_.add_payload(payload, nullptr);
  }
  if (confirm) pending_.push({ticket, false, {}});
}

bool StreamLink::should_lend(Bytes payload) {
  return payload.size() >= kLendBytes && can_lend(payload, out_);
}

void StreamLink::enqueue_control(Bytes head, Bytes tail) {
  append_acks();  // So that a goodbye does not fail what had succeeded.
  append_frame(out_.frames(), FrameType::kControl, head, tail);
}

void StreamLink::transmit() {
  if (pipe_full_) return;
  append_acks();
  int cause = 0;
  while (cause == 0 && !out_.empty()) {
    cause = write_pipe(out_);
    count_doorbell();
  }
  if (cause != 0) {
    // A broken pipe is reported by the reading side, after the peer's last frames.
    pipe_full_ = true;
    if (would_block(cause)) watch_pipe(true);
  }
  update_completed();
}

void StreamLink::update_completed() {
  const Ticket written = std::min(out_.written_ticket(), std::max(departed_, answered_));
  complete_through(pending_.empty() ? written : std::min(written, pending_.front().ticket - 1));
}

// Receiving

std::size_t StreamLink::read_some() {
  constexpr std::size_t kReadsPerTurn = 8;
  for (std::size_t reads = 0; reads < kReadsPerTurn; ++reads) {
    if (!takes_input()) return reads;
    const Read read = read_once();
    if (read != Read::kPerhapsNotAll) return read == Read::kAll ? reads + 1 : reads;
  }
  return kReadsPerTurn;
}

StreamLink::Read StreamLink::read_once() {
  // Whatever follows a header into the scratch buffer is copied twice, so amid bulk transfers
  // read little beyond the payload in hand.
  constexpr std::size_t kBulkLookAhead = 2 * kKiB;
  const MutableBytes direct = direct_.rest;
  MutableBytes scratch = reactor().scratch();
  if (direct.size() >= scratch.size() || (bulk_ && direct.empty())) {
    scratch = scratch.first(kBulkLookAhead);
  }
  const std::array<iovec, 2> vectors{
      {{direct.data(), direct.size()}, {scratch.data(), scratch.size()}}};
  const ssize_t got = read_pipe(vectors);
  if (got <= 0) {
    note_failed_read(got);
    return Read::kNothing;
  }
  const auto total = static_cast<std::size_t>(got);
  const std::size_t placed = std::min(total, direct.size());
  bulk_ = placed > 0;
  if (placed > 0) advance_direct(placed);
  consume_input(scratch.first(total - placed));
  return !ended() && total == direct.size() + scratch.size() ? Read::kPerhapsNotAll : Read::kAll;
}

void StreamLink::note_failed_read(ssize_t got) {
  if (got < 0 && would_block(errno)) return;
  if (got == 0 || errno == ECONNRESET) {
    lose_peer();
  } else if (tls_ && tls_->failure()) {
    lose(*tls_->failure());
  } else {
    lose(Error(Errc::kPeerLost, std::string(system_error("the connection broke").message())));
  }
}

void StreamLink::consume_input(Bytes stream) {
  while (!stream.empty() && !ended()) {
    if (direct_.rest.empty()) {
      stream = receive(stream);
      continue;
    }
    const std::size_t count = std::min(stream.size(), direct_.rest.size());
    put_bytes(direct_.rest.data(), stream.first(count));
    stream = stream.subspan(count);
    advance_direct(count);
  }
}

void StreamLink::advance_direct(std::size_t bytes) {
  mark_heard();
  direct_.rest = direct_.rest.subspan(bytes);
  // One that was lent waits for its seal.
  if (direct_.rest.empty() && (direct_.flags & kFlagLent) == 0) finish_direct();
}

void StreamLink::finish_direct() {
  const DirectPayload whole = std::exchange(direct_, {});
  if (whole.is_write) return finish_write(whole.flags, whole.write);
  answered_ = pending_.pop().ticket;
  update_completed();
}

bool StreamLink::on_frame(const FrameHeader& header, Bytes body) {
  if ((direct_.flags & kFlagLent) != 0 && header.type != FrameType::kSeal) return reject_frame();
  switch (header.type) {
    case FrameType::kWrite:
      return serve_write(header.flags, body);
    case FrameType::kSeal:
      return on_seal(header.flags);
    case FrameType::kRead:
      return serve_read(body);
    case FrameType::kCompareSwap:
      return serve_atomic(OpKind::kCompareSwap, body);
    case FrameType::kFetchAdd:
      return serve_atomic(OpKind::kFetchAdd, body);
    case FrameType::kFence:
      finish_write(kFlagConfirm, {});
      return true;
    case FrameType::kData:
      return on_data(header.flags, body);
    case FrameType::kAck:
      return on_ack(body);
    default:
      return reject_frame();
  }
}

bool StreamLink::on_data(std::uint8_t flags, Bytes body) {
  if (pending_.empty() || !pending_.front().wants_data) return reject_frame();
  const MutableBytes into = pending_.front().into;
  if (body.empty() && !into.empty()) {
    direct_ = {.rest = into, .flags = flags};
    return false;
  }
  if (body.size() != into.size()) return reject_frame();
  put_bytes(into.data(), body);
  answered_ = pending_.pop().ticket;
  update_completed();
  return true;
}

bool StreamLink::on_ack(Bytes body) {
  const auto count = take<std::uint32_t>(body);
  if (!count) return reject_frame();
  for (std::uint32_t i = 0; i < *count; ++i) {
    if (pending_.empty() || pending_.front().wants_data) return reject_frame();
    answered_ = pending_.pop().ticket;
  }
  update_completed();
  return true;
}

// The peer's one-sided operations

std::byte* StreamLink::resolve(RemoteAddress at, std::size_t bytes, Access wanted) {
  std::byte* const place = exposed_.resolve(at, bytes, wanted);
  if (place == nullptr) abort(exposed_.refusal(at, bytes, wanted));
  return place;
}

bool StreamLink::serve_write(std::uint8_t flags, Bytes body) {
  const auto write = take<TransferBody>(body);
  if (!write || write->bytes > kMaxTransferBytes ||
      (!body.empty() && body.size() != write->bytes)) {
    return reject_frame();
  }
  if (write->bytes > 0) {
    std::byte* const place = resolve({write->key, write->offset}, write->bytes, Access::kWrite);
    if (place == nullptr) return false;
    if (body.empty()) {
      direct_ = {{place, write->bytes}, true, flags, *write};
      return false;
    }
    copy_shared(place, body.data(), body.size());
  }
  finish_write(flags, *write);
  return true;
}

bool StreamLink::on_seal(std::uint8_t flags) {
  if ((direct_.flags & kFlagLent) == 0) return reject_frame();
  // Either sign could be missed alone: a kernel short of memory may have copied the seal early,
  // and a reset takes a moment to arrive.
  if ((flags & kFlagLent) == 0 || lender_may_have_left()) {
    lose(Error(Errc::kPeerLost, "the peer died or closed in the middle of a transfer"));
    return false;
  }
  finish_direct();
  return true;
}

void StreamLink::finish_write(std::uint8_t flags, const TransferBody& write) {
  ordering_.after_write();
  if ((flags & kFlagConfirm) != 0) {
    ++acks_owed_;
    mark_dirty();
  }
  if ((flags & kFlagImmediate) != 0) deliver_write(write.imm, write.bytes);
}

bool StreamLink::serve_read(Bytes body) {
  const auto read = take<TransferBody>(body);
  if (!read || read->bytes > kMaxTransferBytes) return reject_frame();
  std::byte* place = nullptr;
  if (read->bytes > 0) {
    place = resolve({read->key, read->offset}, read->bytes, Access::kRead);
    if (place == nullptr) return false;
  }
  if (!begin_answer()) return false;
  ordering_.before_read();
  if (read->bytes <= kInlineBytes) {
    const FrameHeader header{.type = FrameType::kData,
                             .body_bytes = static_cast<std::uint32_t>(read->bytes)};
    std::byte* const at = out_.frames().extend(sizeof header + read->bytes);
    copy_shared(put_bytes(at, encode(header)), place, read->bytes);
    Ordering::after_read();
  } else if (should_lend({place, read->bytes})) {
    append_frame(out_.frames(), FrameType::kData, {}, {}, kFlagLent);
    out_.lend_payload({place, read->bytes}, exposed_.owner(read->key));
    lent_answers_ = true;
  } else {
    append_frame(out_.frames(), FrameType::kData, {});
    out_.add_payload({place, read->bytes}, exposed_.owner(read->key));
  }
  return true;
}

bool StreamLink::serve_atomic(OpKind kind, Bytes body) {
  const auto atomic = take<AtomicBody>(body);
  if (!atomic) return reject_frame();
  std::byte* const place =
      resolve({atomic->key, atomic->offset}, sizeof(std::uint64_t), Access::kAtomic);
  if (place == nullptr || !begin_answer()) return false;
  append_frame(out_.frames(), FrameType::kData,
               encode(ordering_.atomic(kind, place, atomic->operand, atomic->desired)));
  return true;
}

bool StreamLink::begin_answer() {
  if (out_.pieces() > 3 * kMaxOutstanding + 1 ||
      out_.copied_bytes() > kMaxAnswerBytes + own_backlog_) {
    abort(Error(Errc::kProtocol, "the peer keeps asking for data that it does not read"));
    return false;
  }
  append_acks();
  mark_dirty();
  return true;
}

void StreamLink::append_acks() {
  if (acks_owed_ == 0) return;
  append_frame(out_.frames(), FrameType::kAck, encode(std::exchange(acks_owed_, 0U)));
}

// Regions, upkeep and closing

Result<std::uint32_t> StreamLink::grant(const std::shared_ptr<Memory>& memory, Access access) {
  return exposed_.add(memory->mapping(), access);
}

void StreamLink::withdraw(std::uint32_t key) {
  exposed_.remove(key);
  if (direct_.is_write && !direct_.rest.empty() && direct_.write.key == key) {
    abort(Error(Errc::kRemoteAccess, "a region was revoked in the middle of a write to it"));
  }
}

void StreamLink::on_tick() {
  if (!idle()) return;
  if (!has_lent_pages()) out_.trim();
  if (tls_) tls_->trim();
}

std::size_t StreamLink::queue_memory() const {
  return out_.allocated_bytes() + (tls_ ? tls_->allocated_bytes() : 0);
}

void StreamLink::shrink_queue() {
  out_.shrink();
  if (tls_) tls_->trim();
}

void StreamLink::shut() {
  out_ = {};
  close_pipe();
  tls_.reset();
  exposed_ = {};
  direct_ = {};
}

}  // namespace rocketnet::internal
