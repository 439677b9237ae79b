#include "transport/shm/shm_link.h"

#include <fmt/core.h>

namespace rocketnet::internal {
namespace {

using Pipes = std::array<PipeMemory, 2>;

/// Frames gather until a flush or this many bytes. The reader then never shares a cache line with
/// a writer that is still filling it.
constexpr std::size_t kGatherBytes = 8 * kKiB;
/// Larger regions fault in as they are used, which keeps exposing one quick.
constexpr std::size_t kMaxPopulatedBytes = 64 * kMiB;
/// By here the processor has seen that a copy is sequential, and fetches ahead by itself.
constexpr std::size_t kPrefetchBytes = 512;

[[gnu::always_inline]] inline void prefetch(const std::byte* at, std::size_t bytes) {
  if (at == nullptr || bytes == 0) return;
  for (std::size_t i = 0; i < bytes; i += kCacheLine) __builtin_prefetch(at + i);
  __builtin_prefetch(at + bytes - 1);
}

bool needs_writing(Access access) {
  return (access & (Access::kWrite | Access::kAtomic)) != Access::kNone;
}

std::size_t pipes_bytes() { return round_up(sizeof(Pipes), page_bytes()); }

}  // namespace

ShmLink::ShmLink(LinkSetup setup, std::string peer, Fd socket)
    : Link(std::move(setup), std::move(peer)), socket_(std::move(socket)) {
  watch_.emplace(reactor().loop(), socket_.get(), [this](Readiness ready) {
    if (ready.readable) read_side_channel();
    if (ready.writable) mark_dirty();
  });
}

// Operations

void ShmLink::enqueue(std::span<const Op> batch, Ticket first) {
  // A lone message is the commonest post. It completes only when `transmit` has sent it, so that
  // is the time to see whether the peer is there.
  if (batch.size() != 1 || batch[0].kind != OpKind::kSend) {
    return perform_all(batch, first);
  }
  performed_ = first;
  append_frame(outgoing_, FrameType::kMessage, {batch[0].local, batch[0].bytes}, batch[0].suffix);
  if (outgoing_.size() >= kGatherBytes && !blocked_) transmit();
}

[[gnu::noinline]] void ShmLink::perform_all(std::span<const Op> batch, Ticket first) {
  if (batch.size() > 1) {  // Overlap the batch's cache misses, as a NIC would.
    for (const Op& op : batch) {
      if (op.kind == OpKind::kSend || op.kind == OpKind::kFence) continue;
      const std::size_t bytes = std::min(op.bytes, kPrefetchBytes);
      prefetch(imported_.resolve(op.remote, bytes, Access::kNone), bytes);
    }
  }
  Ticket done = first - 1;
  for (const Op& op : batch) {
    if (!perform(op)) [[unlikely]] {
      if (outgoing_.empty() && peer_present()) complete_through(done);
      return abort(imported_.refusal(op.remote, op.bytes, access_needed(op.kind)));
    }
    ++done;
  }
  if (!peer_present()) [[unlikely]] {
    return heat();  // `poll` ends the link, once it has delivered the peer's last frames.
  }
  performed_ = done;
  if (outgoing_.empty()) {
    complete_through(done);
  } else if (outgoing_.size() >= kGatherBytes && !blocked_) {
    transmit();
  }
}

[[gnu::always_inline]] inline bool ShmLink::perform(const Op& op) {
  if (op.kind == OpKind::kSend) {
    append_frame(outgoing_, FrameType::kMessage, {op.local, op.bytes}, op.suffix);
    return true;
  }
  if (op.bytes > 0) {
    std::byte* at = imported_.resolve(op.remote, op.bytes, access_needed(op.kind));
    if (at == nullptr) [[unlikely]] {
      at = resolve_slowly(op);
      if (at == nullptr) return false;
    }
    if (op.kind == OpKind::kRead) {
      ordering_.before_read();
      copy_shared(op.local, at, op.bytes);
      Ordering::after_read();
    } else if (op.kind == OpKind::kWrite || op.kind == OpKind::kWriteWithImm) {
      copy_shared(at, op.local, op.bytes);
      ordering_.after_write();
    } else {
      put_bytes(op.local, encode(ordering_.atomic(op.kind, at, op.operand, op.desired)));
    }
  }
  if (op.kind == OpKind::kWriteWithImm) {
    append_frame(outgoing_, FrameType::kNotice,
                 encode(NoticeBody{op.imm, static_cast<std::uint32_t>(op.bytes)}));
  }
  return true;
}

/// A key can arrive through the pipe before we have looked at the socket that brought its region.
std::byte* ShmLink::resolve_slowly(const Op& op) {
  read_side_channel();
  return imported_.resolve(op.remote, op.bytes, access_needed(op.kind));
}

[[gnu::always_inline]] inline bool ShmLink::peer_present() const {
  return !hung_up_ && !reader_.writer_closed() && (!peer_liveness_ || peer_liveness_->alive());
}

Bytes ShmLink::mapped(const RemoteRegion& region) {
  const std::byte* const at = imported_.resolve(region.at(0), region.bytes, Access::kRead);
  if (at == nullptr) return {};
  if (!peer_present()) {
    heat();
    return {};
  }
  ordering_.before_read();
  return {at, region.bytes};
}

// Frames

void ShmLink::enqueue_control(Bytes head, Bytes tail) {
  append_frame(outgoing_, FrameType::kControl, head, tail);
}

void ShmLink::transmit() {
  if (!grants_.empty() && !send_grants()) return;
  if (outgoing_.empty()) return;
  const bool present = peer_present();  // Read first: the peer may leave as soon as it has these.
  const std::size_t written = writer_.write(outgoing_.bytes());
  outgoing_.consume(written);
  if (written > 0) {
    count_doorbell();
    if (writer_.claim_wakeup()) wake_peer();
    mark_dirty();  // There may be room again for a post that was refused.
  }
  blocked_ = !outgoing_.empty();
  if (!blocked_ && present) complete_through(performed_);
  // An answer is likely, and a hot link spares the peer a system call to announce it.
  if (written > 0 || blocked_) heat();
}

void ShmLink::transmit_last() {
  writer_.release_reserve();
  transmit();
}

std::size_t ShmLink::poll() {
  if (ended() || paused()) return 0;
  constexpr std::size_t kChunksPerTurn = 16;
  const bool present = peer_present();  // Read first: all that the peer sent is then in the pipe.
  std::size_t chunks = 0;
  if (reader_.ready()) {
    reader_.disarm();
    do {
      const auto chunk = reader_.read(reactor().scratch());
      if (chunk) {
        receive(*chunk);
      } else {
        abort(chunk.error());
      }
      if (ended()) return 1;
      if (reader_.release()) wake_peer();
    } while (++chunks < kChunksPerTurn && !paused() && reader_.ready());
  } else if (!present) {
    // The goodbye is missing only if the pipe was full.
    if (reader_.writer_closed()) lose(Error(Errc::kPeerLost, "the peer closed with data unsent"));
    lose_peer();
    return 1;
  }
  if (blocked_) transmit();
  return chunks;
}

bool ShmLink::on_frame(const FrameHeader& header, Bytes body) {
  if (header.type == FrameType::kNotice) {
    const auto notice = take<NoticeBody>(body);
    if (!notice) return reject_frame();
    deliver_write(notice->imm, notice->bytes);
    return true;
  }
  const auto key = take<std::uint32_t>(body);
  if (header.type != FrameType::kRevoke || !key) return reject_frame();
  read_side_channel();  // The grant may not have been read yet.
  imported_.remove(*key);
  return true;
}

bool ShmLink::arm() {
  return reader_.arm() && peer_present() && (!blocked_ || !grants_.empty() || writer_.arm());
}

/// If the socket is full, the peer has enough messages to wake it.
void ShmLink::wake_peer() { (void)send_side_message(socket_, {.kind = SideMessageKind::kWake}); }

void ShmLink::on_tick() {
  // A child that the peer forked keeps the socket open after the peer's death.
  if (!peer_present()) heat();
  if (!grants_.empty()) mark_dirty();
  if (idle()) outgoing_.trim();
}

// Regions

Result<std::uint32_t> ShmLink::grant(const std::shared_ptr<Memory>& memory, Access access) {
  // A grant that has to wait holds no descriptor, so this only finds out whether one can be had.
  if (!needs_writing(access)) {
    if (const auto file = reopen_read_only(memory->file()); !file) return fail(file.error());
  }
  return exposed_.add(memory->mapping(), access).map([&](std::uint32_t key) {
    const Mapping::Shape& shape = memory->mapping()->shape();
    const std::uint32_t flags =
        (shape.mirrored ? kGrantMirrored : 0) | (memory->options().reserve ? kGrantReserved : 0);
    grants_.push(
        {{SideMessageKind::kGrant, kWireVersion, flags, {key, access, shape.bytes}}, memory});
    send_grants();
    return key;
  });
}

bool ShmLink::send_grants() {
  int cause = 0;
  while (cause == 0 && !grants_.empty()) {
    cause = send_grant(grants_.front());
    if (cause == 0) grants_.pop();
  }
  // Any other failure is a peer that has gone, or too many descriptors in flight: the tick retries.
  if (!hung_up_) watch_->want({.readable = true, .writable = would_block(cause)});
  return cause == 0;
}

int ShmLink::send_grant(const Grant& grant) {
  const auto send = [&](int file) {
    return send_side_message(socket_, grant.side_message, {&file, 1});
  };
  if (needs_writing(grant.side_message.region.access)) return send(grant.memory->file().get());
  const auto read_only = reopen_read_only(grant.memory->file());
  return read_only ? send(read_only->get()) : EMFILE;
}

void ShmLink::withdraw(std::uint32_t key) {
  exposed_.remove(key);
  append_frame(outgoing_, FrameType::kRevoke, encode(key));
  mark_dirty();
}

// The socket

void ShmLink::read_side_channel() {
  // More than the socket can hold, so that every message sent before this call is read.
  constexpr int kMessagesPerTurn = 4096;
  for (int i = 0; i < kMessagesPerTurn && !hung_up_ && !ended(); ++i) {
    const auto received = receive_side_message(socket_);
    if (received && !*received) break;
    const auto accepted = received ? accept_side_message(**received) : fail(received.error());
    if (accepted) continue;
    if (accepted.error().code() != Errc::kPeerLost) return abort(accepted.error());
    hung_up_ = true;
    watch_->want({});
  }
  if (pipes_.data() != nullptr) {
    heat();
  } else if (hung_up_) {
    lose_peer();
  }
}

Result<void> ShmLink::accept_side_message(const ReceivedSideMessage& received) {
  const SideMessage& side_message = received.side_message;
  if (side_message.kind == SideMessageKind::kWake) return {};
  if (side_message.kind == SideMessageKind::kOpen && !peer_liveness_) return accept_open(received);
  if (side_message.kind == SideMessageKind::kDenied) {
    return fail(Errc::kDenied,
                "the listener belongs to another user; run as that user, or give both ends a "
                "--shm-group that both belong to");
  }
  // A grant can overtake the end of the handshake, which comes through the pipe, but not the proof.
  if (side_message.kind != SideMessageKind::kGrant || !trusted()) {
    return fail(Errc::kProtocol, "the peer sent bytes that are not RocketNet's; check the address");
  }
  const Access access = side_message.region.access;
  const Mapping::Shape shape{side_message.region.bytes, (side_message.flags & kGrantMirrored) != 0,
                             needs_writing(access)};
  return Mapping::create(received.files[0], shape).map([&](Mapping mapping) {
    if ((side_message.flags & kGrantReserved) == 0) {
      mapping.leave_out_of_core_dumps();
    } else if (shape.bytes <= kMaxPopulatedBytes) {
      mapping.populate();
    }
    imported_.put(side_message.region.key, std::make_shared<const Mapping>(std::move(mapping)),
                  access);
  });
}

Result<void> ShmLink::accept_open(const ReceivedSideMessage& received) {
  const bool listening = pipes_.data() == nullptr;
  // Answer before judging, so that a caller of another version learns ours.
  if (auto sent = listening ? send_open(nullptr) : Result<void>(); !sent) return sent;
  if (received.side_message.version != kWireVersion) {
    return fail(
        Errc::kProtocol,
        fmt::format("the peer speaks wire version {} and this end {}; upgrade the older side",
                    received.side_message.version, kWireVersion));
  }
  auto liveness = ProcessLiveness::watch(received.files[0]);
  if (!liveness) return fail(liveness.error());
  peer_liveness_ = std::move(*liveness);
  if (auto mapped = listening ? map_pipes(received.files[1], Role::kListener) : Result<void>();
      !mapped) {
    return mapped;
  }
  established();
  return {};
}

Result<void> ShmLink::offer_pipes() {
  return create_memory_file("rocket-pipes", pipes_bytes()).and_then([this](const Fd& file) {
    return map_pipes(file, Role::kCaller).and_then([&] { return send_open(&file); });
  });
}

Result<void> ShmLink::send_open(const Fd* pipes) {
  return ProcessLiveness::own().and_then([&](const Fd* liveness) -> Result<void> {
    const std::array files{liveness->get(), pipes != nullptr ? pipes->get() : -1};
    const int cause =
        send_side_message(socket_, {.kind = SideMessageKind::kOpen, .version = kWireVersion},
                          std::span(files).first(pipes != nullptr ? 2 : 1));
    // A peer that has hung up may have left its reason in the socket.
    if (cause == 0 || cause == EPIPE || cause == ECONNRESET) return {};
    return fail(system_error("cannot pass shared memory to the peer", cause));
  });
}

Result<void> ShmLink::map_pipes(const Fd& file, Role role) {
  return Mapping::create(file, {.bytes = pipes_bytes()}).map([&](Mapping mapping) {
    pipes_ = std::move(mapping);
    auto& pipes = *reinterpret_cast<Pipes*>(pipes_.data());
    writer_ = PipeWriter(pipes[role == Role::kCaller ? 0 : 1]);
    reader_ = PipeReader(pipes[role == Role::kCaller ? 1 : 0]);
  });
}

void ShmLink::shut() {
  if (pipes_.data() != nullptr) writer_.close();
  watch_.reset();
  socket_.reset();
  pipes_ = {};
  peer_liveness_.reset();
  hung_up_ = true;
  outgoing_ = {};
  grants_ = {};
  exposed_ = {};
  imported_ = {};
}

}  // namespace rocketnet::internal
