#include "core/link.h"

#include <fmt/core.h>

#include "base/codec.h"

namespace rocketnet::internal {
namespace {

constexpr std::size_t kMaxHeldBytes = 4 * kMiB;
constexpr std::size_t kMaxHead = sizeof(FrameHeader) + sizeof(AtomicBody);
static_assert(kMaxBacklogBytes <= kMaxSendBytes, "a message that fits the backlog is not checked");

Result<void> check(const Op& op, bool has_atomics) {
  switch (op.kind) {
    case OpKind::kSend:
      if (op.bytes + op.suffix.size() <= kMaxSendBytes) return {};
      return fail(Errc::kTooLarge, "a message is limited to 1 MiB; write more into a region");
    case OpKind::kCompareSwap:
    case OpKind::kFetchAdd:
      if (!has_atomics) {
        return fail(Errc::kUnsupported,
                    "the RDMA card at one end has no atomics; run rocketnet doctor, or use tcp://");
      }
      if (op.remote.offset % sizeof(std::uint64_t) == 0) return {};
      return fail(Errc::kInvalidArgument, "an atomic's offset must be a multiple of 8");
    default:
      if (op.bytes <= kMaxTransferBytes) return {};
      return fail(Errc::kTooLarge, "one read or write is limited to 1 GiB; split it");
  }
}

[[gnu::always_inline]] inline void count(const Op& op, Counters& counters) {
  switch (op.kind) {
    case OpKind::kRead:
      ++counters.reads;
      counters.bytes_read += op.bytes;
      break;
    case OpKind::kSend:
      ++counters.sends;
      counters.bytes_sent += op.bytes + op.suffix.size();
      break;
    case OpKind::kCompareSwap:
    case OpKind::kFetchAdd:
      ++counters.atomics;
      break;
    default:
      ++counters.writes;
      counters.bytes_written += op.bytes;
  }
}

/// The error for the exception that is being handled.
Error describe_exception() {
  try {
    throw;
  } catch (const std::exception& thrown) {
    return {Errc::kAborted, fmt::format("a handler threw: {}", thrown.what())};
  } catch (...) {
    return {Errc::kAborted, "a handler threw"};
  }
}

}  // namespace

template <class Event>
[[gnu::always_inline]] inline void Link::notify(Event event) {
  try {
    event();
  } catch (...) {
    abort(describe_exception());
  }
}

Result<Ticket> Link::post(std::span<const Op> batch) {
  reactor().check_thread();
  // The commonest post, with none of the loops and errors that make the general one slow.
  if (batch.size() != 1 || batch[0].kind != OpKind::kSend) return post_any(batch);
  const std::size_t bytes = batch[0].bytes + batch[0].suffix.size();
  if (bytes + sizeof(FrameHeader) > known_room_ || in_forked_child() ||
      posted_ - completed_ >= kMaxOutstanding) {
    return post_any(batch);
  }
  known_room_ -= bytes + sizeof(FrameHeader);
  ++counters_.sends;
  counters_.bytes_sent += bytes;
  ++counters_.batches;
  enqueue(batch, ++posted_);
  return posted_;
}

[[gnu::noinline]] Result<Ticket> Link::post_any(std::span<const Op> batch) {
  if (in_forked_child()) [[unlikely]] {
    return fail(inherited_error());
  }
  if (error_) [[unlikely]] {
    return fail(*error_);
  }
  if (batch.size() > kMaxOutstanding) [[unlikely]] {
    return fail(Errc::kTooLarge, "a batch is limited to 4,096 operations; split it");
  }
  std::size_t backlog = backlog_bytes();
  if (posted_ - completed_ + batch.size() > kMaxOutstanding || backlog >= kMaxBacklogBytes)
      [[unlikely]] {
    refused_ = true;
    known_room_ = 0;
    return fail(Errc::kWouldBlock, "the connection's queue is full; poll, then retry");
  }
  for (const Op& op : batch) {
    if (auto valid = check(op, has_atomics_); !valid) [[unlikely]] {
      return fail(valid.error());
    }
  }
  if (admission_.budget && admission_.budget->tight() && must_wait_for_memory(batch, backlog))
      [[unlikely]] {
    refused_ = short_of_memory_ = true;
    known_room_ = 0;
    return fail(Errc::kWouldBlock, "the listener's memory for buffers is short; poll, then retry");
  }
  for (const Op& op : batch) {
    count(op, counters_);
    backlog += kMaxHead + op.bytes + op.suffix.size();
  }
  // Posts that a budget must hear of take this path.
  const std::size_t unchecked = admission_.budget ? BufferBudget::kSmallBytes : kMaxBacklogBytes;
  known_room_ = unchecked - std::min(unchecked, backlog);
  ++counters_.batches;
  const Ticket first = posted_ + 1;
  posted_ += batch.size();
  enqueue(batch, first);
  if (known_room_ == 0 && admission_.budget) update_charge();
  mark_dirty();
  return posted_;
}

void Link::flush() {
  reactor().check_thread();
  if (established_ && !ended() && !in_forked_child()) transmit();
}

Result<RemoteRegion> Link::expose(const std::shared_ptr<Memory>& memory, Access access) {
  reactor().check_thread();
  if (in_forked_child()) return fail(inherited_error());
  if (error_) return fail(*error_);
  if (!memory) return fail(empty_region_error());
  if (memory->options().read_only_to_peers && !allows(Access::kRead, access)) {
    return fail(Errc::kInvalidArgument,
                "the region is read-only to peers; expose it with Access::kRead");
  }
  access = usable_access(*memory, access);
  return grant(memory, access).map([&](std::uint32_t key) {
    return RemoteRegion{key, access, memory->mapping()->shape().bytes};
  });
}

Access Link::usable_access(const Memory& memory, Access access) const {
  if (has_atomics_ && memory.options().atomic_domain == atomic_domain()) return access;
  return access & (Access::kRead | Access::kWrite);
}

std::shared_ptr<PinState> Link::pin(const std::shared_ptr<Memory>& memory, Access access,
                                    std::function<void()> on_ready) {
  reactor().check_thread();
  if (in_forked_child() || ended() || !memory) return nullptr;
  const auto state = std::make_shared<PinState>(PinState{.on_ready = std::move(on_ready)});
  start_pin(memory, usable_access(*memory, access), state);
  return state;
}

void Link::report_pin(PinState& state) {
  const auto on_ready = std::exchange(state.on_ready, nullptr);
  if (on_ready && !ended()) notify(on_ready);
}

void Link::revoke(std::uint32_t key) {
  reactor().check_thread();
  if (!ended() && !in_forked_child()) withdraw(key);
}

void Link::join_dirty() {
  if (finished_ || !handshake_) return;
  dirty_ = true;
  reactor().add_dirty(*this);
}

void Link::heat() {
  if (hot_ || ended()) return;
  hot_ = true;
  reactor().add_hot(*this);
}

bool Link::cool() {
  hot_ = !ended() && !paused_ && !arm();
  return !hot_;
}

// Events

void Link::set_handler(ConnectionHandler* handler) {
  reactor().check_thread();
  if (in_forked_child()) return;
  handler_ = handler;
  if (finished_ && end_is_due_ && !reactor().is_shut_down()) {  // It ended with nobody to tell.
    finished_ = false;
    reactor().adopt(shared_from_this());
  }
  mark_dirty();
}

Bytes Link::receive(Bytes stream) {
  heard_ = true;
  const auto rest = reader_.read(stream, [this](const FrameHeader& header, Bytes body) {
    if (header.type == FrameType::kMessage && open_) {
      deliver_message(body);
    } else if (header.type == FrameType::kControl) {
      on_control(body);
    } else if (!on_frame(header, body)) {
      return false;
    }
    return !ended();
  });
  if (!rest) abort(rest.error());
  // Most input is whole frames, which leave nothing behind to account for.
  if (admission_.budget && (reader_.allocated_bytes() > 0 || !held_.empty())) {
    reserve_for_frame();
    enforce_budget();
  }
  return ended() ? Bytes{} : *rest;
}

bool Link::on_frame(const FrameHeader& /*header*/, Bytes /*body*/) { return reject_frame(); }

bool Link::reject_frame() {
  abort(Error(Errc::kProtocol, "a frame was malformed or out of place"));
  return false;
}

inline void Link::deliver_message(Bytes message) {
  ++counters_.notifications;
  if (handler_ == nullptr || !held_.empty()) [[unlikely]] {
    return hold_event(FrameType::kMessage, message);
  }
  notify([&] { handler_->on_message(message); });
}

void Link::deliver_write(std::uint32_t imm, std::size_t bytes) {
  heard_ = true;
  ++counters_.notifications;
  if (!open_) [[unlikely]] {
    reject_frame();
  } else if (handler_ == nullptr || !held_.empty()) [[unlikely]] {
    hold_event(FrameType::kNotice, encode(NoticeBody{imm, static_cast<std::uint32_t>(bytes)}));
  } else {
    notify([&] { handler_->on_write(imm, bytes); });
  }
}

void Link::hold_event(FrameType type, Bytes body) {
  if (held_.size() > kMaxHeldBytes) {
    return abort(Error(Errc::kLimit, "4 MiB of messages arrived for a connection with no handler"));
  }
  append_frame(held_, type, body);
  mark_dirty();
}

std::size_t Link::replay_held() {
  std::size_t count = 0;
  for (; !held_.empty() && handler_ != nullptr; ++count) {
    Bytes rest = held_.bytes();
    const auto header = take<FrameHeader>(rest).value();
    Bytes body = rest.first(header.body_bytes);
    held_.consume(sizeof header + body.size());
    bool returned = false;
    notify([&] {
      if (header.type == FrameType::kMessage) {
        handler_->on_message(body);
      } else {
        const auto notice = take<NoticeBody>(body).value();
        handler_->on_write(notice.imm, notice.bytes);
      }
      returned = true;
    });
    if (!returned) held_ = {};  // As in `receive`, a handler that threw is given no more.
  }
  return count;
}

std::size_t Link::flush_and_notify() {
  flush();
  dirty_ = false;
  known_room_ = 0;
  std::size_t events = held_.empty() ? 0 : replay_held();
  if (admission_.budget && open_) enforce_budget();
  if (completed_ > reported_ || (refused_ && !short_of_memory_ && !ended() &&
                                 posted_ == completed_ && backlog_bytes() < kMaxBacklogBytes)) {
    reported_ = completed_;
    refused_ = refused_ && !ended() && (short_of_memory_ || backlog_bytes() >= kMaxBacklogBytes);
    ++events;
    if (handler_ != nullptr) notify([&] { handler_->on_completed(reported_); });
  }
  if (stalled_ != stall_reported_ && handler_ != nullptr && !ended()) {
    stall_reported_ = stalled_;
    ++events;
    notify([&] { handler_->on_stalled(stalled_); });
  }
  // If a handler has just made it dirty again, the reactor still points here.
  return ended() && !dirty_ ? events + report_end() : events;
}

std::size_t Link::report_end() {
  finished_ = true;
  admission_.slot.reset();
  reader_ = {};
  const Error why = error_.value();
  if (on_open_) {
    notify([&] { std::exchange(on_open_, nullptr)(fail(why)); });
  } else if (end_is_due_ && handler_ != nullptr) {
    end_is_due_ = false;
    notify([&] { handler_->on_closed(why); });
  }
  return 1;
}

// Opening

void Link::begin(Role role, std::string tag, OnOpen on_open) {
  role_ = role;
  handshake_.emplace(role, setup_.secret.keys(), std::move(tag));
  on_open_ = std::move(on_open);
  reactor().adopt(shared_from_this());
  if (established_ && !ended()) established();
  mark_dirty();
}

void Link::established() {
  established_ = true;
  if (handshake_) handshake_->bind_to(std::exchange(binding_, {}));
  if (handshake_ && role_ == Role::kCaller) enqueue_control(handshake_->hello(), {});
  mark_dirty();
}

void Link::on_control(Bytes body) {
  const auto kind = take<Control>(body);
  if (!kind) {
    reject_frame();
  } else if (*kind == Control::kGoodbye) {
    const auto code = take<std::uint8_t>(body).value_or(0);
    on_goodbye(decode_error(code, body).within("the peer says"));
  } else if (!open_) {
    advance_handshake(*kind, body);
  } else if (*kind == Control::kPing && backlog_bytes() < kMaxBacklogBytes) {
    enqueue_control(encode(Control::kPong), {});
    mark_dirty();
  } else if (*kind == Control::kPong) {
    stalled_ = false;
    mark_dirty();
  }
}

void Link::advance_handshake(Control kind, Bytes body) {
  if (held_answer_ && held_answer_->running()) {
    return abort(Error(Errc::kProtocol, "the peer did not wait for the answer to its proof"));
  }
  const bool was_trusted = trusted();
  auto answer = handshake_.value().advance(kind, body);
  const bool newly_trusted = trusted() && !was_trusted;
  if (kind != Control::kProof) return answer_handshake(answer, newly_trusted);
  answer_proof(answer.map([](const auto&) {}),
               [this, answer, newly_trusted] { answer_handshake(answer, newly_trusted); });
}

void Link::answer_proof(const Result<void>& proof, std::function<void()> answer) {
  if (!must_delay_answer(proof)) return answer();
  held_answer_ = std::make_unique<Timer>(reactor().loop(), std::move(answer));
  held_answer_->start(GuessLimiter::kDelay);
}

bool Link::must_delay_answer(const Result<void>& proof) {
  if (!admission_.guesses || setup_.secret.empty()) return false;
  if (proof) return admission_.guesses->suspects(peer_);
  if (proof.error().code() != Errc::kDenied) return false;
  admission_.guesses->note_failure(peer_, proof.error());
  end_unreported();  // That would only log the failure again.
  return true;
}

void Link::answer_handshake(const Result<Handshake::Message>& answer, bool newly_trusted) {
  if (!answer) return abort(answer.error());
  if (newly_trusted && role_ == Role::kListener) {
    if (const auto admitted = admit_caller(); !admitted) return abort(admitted.error());
  }
  if (!answer->empty()) enqueue_control(*answer, {});
  mark_dirty();
  if (newly_trusted) {
    reader_.trust();
    on_trusted();
  }
  if (!handshake_.value().finished() || ended()) return;
  flush();  // The caller may not poll again for a long time, and the listener is waiting.
  open_ = true;
  notify([&] { std::exchange(on_open_, nullptr)(Connection(shared_from_this())); });
}

Result<void> Link::admit_caller() {
  const Rights& rights = peer_rights();
  auto admitted = check_admission(*setup_.secret.keys(), rights, admission_.enforces_rights);
  if (!admitted) return admitted;
  if (!rights.is_root()) peer_ += fmt::format(" ({})", rights.name());
  if (!admission_.take_slot) return {};
  return admission_.take_slot().map(
      [this](std::shared_ptr<void> slot) { admission_.slot = std::move(slot); });
}

// Liveness and ending

void Link::check_standing() {
  const auto standing = setup_.secret.keys()->check_standing(peer_rights());
  if (standing) return;
  if (admission_.log) {
    admission_.log->warn(fmt::format("dropped {}: {}", peer_, standing.error().message()));
  }
  abort(standing.error());
}

void Link::tick() {
  if (is_open() && !peer_rights().is_root()) check_standing();
  if (ended()) return;
  age_ += kTick;
  if (open_) {
    check_silence();
  } else if (age_ > setup_.network.hello_timeout) {
    return abort(Error(Errc::kTimeout, established_
                                           ? "the hello was not finished in time; the peer is "
                                             "stopped, overloaded or not a RocketNet endpoint"
                                           : "no answer in time; check the address and firewalls"));
  }
  if (established_) on_tick();
  if (open_ && admission_.budget) check_buffers();
}

void Link::check_silence() {
  if (std::exchange(heard_, false) || paused_) {
    silent_ = {};
    probed_ = false;
    if (std::exchange(stalled_, false)) mark_dirty();
    return;
  }
  silent_ += kTick;
  reader_.trim();
  held_.trim();
  if (probed_) {
    stalled_ = silent_ >= setup_.network.stall_after;
  } else if (silent_ >= setup_.network.stall_after / 2) {
    probed_ = true;
    if (backlog_bytes() < kMaxBacklogBytes) enqueue_control(encode(Control::kPing), {});
  } else {
    return;
  }
  mark_dirty();
}

void Link::abort(const Error& why) {
  if (ended()) return;
  if (established_) {
    const std::array head{static_cast<std::byte>(Control::kGoodbye),
                          static_cast<std::byte>(why.code())};
    enqueue_control(head, bytes_of(why.message().substr(0, kMaxControlBytes - head.size())));
    transmit_last();
  }
  lose(why);
}

void Link::lose(const Error& why) {
  if (ended()) return;
  error_ = why;
  known_room_ = 0;
  end_is_due_ = open_;
  held_answer_.reset();
  leave_budget();
  shut();
  mark_dirty();
}

Error Link::hang_up_error() const {
  if (open_) return {Errc::kPeerLost, "the peer died or dropped the connection"};
  return {Errc::kPeerLost, "the peer hung up before finishing its hello"};
}

void Link::close(const Error& why) {
  if (in_forked_child()) return close_in_child();
  reactor().check_thread();
  handler_ = nullptr;
  abort(why);
  end_is_due_ = false;
}

void Link::abandon() {
  close(Error(Errc::kClosed, "the connection was closed"));
  finished_ = true;
  on_open_ = nullptr;
  admission_.slot.reset();
}

}  // namespace rocketnet::internal
