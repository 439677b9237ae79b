// A connection's bytes: reading, sending, back-pressure and closing.

#include "resp/peer.h"

#include <fmt/core.h>

#include <array>

namespace rocketnet::resp {
namespace {

/// Commands wait while this much of their replies is unsent.
constexpr std::size_t kPileBytes = 256 * kKiB;
constexpr std::size_t kStrangerPileBytes = 4 * kKiB;
constexpr std::size_t kMaxPartsPerSend = 256;

}  // namespace

Peer::Peer(Hub& hub, std::uint64_t id, internal::Fd socket, std::string name)
    : hub_(hub),
      id_(id),
      name_(std::move(name)),
      stream_(std::in_place, std::move(socket), hub.tls() ? hub.tls()->get() : nullptr),
      watch_(std::in_place, hub.worker(), stream_->descriptor(),
             [this](Readiness ready) { on_ready(ready); }),
      output_(hub.budget().shared),
      profile_{.trusted = hub.port().secret.empty()},
      born_(hub.recently()),
      stranger_since_(born_),
      heard_at_(born_),
      sent_at_(born_),
      handler_(hub.service().make_handler(*this)) {}

// Input

void Peer::on_ready(Readiness ready) {
  enlist();
  if (ready.writable) socket_full_ = false;
  if (!ready.readable && !stream_->wants_room()) return;
  if (can_receive()) return receive();
  deaf_ = true;
}

bool Peer::can_receive() const {
  // Open and held commands borrow from the input, which a read may move.
  if (phase_ != Phase::kOpen || input_ended_ || open_ > 0 || held_ || awaits_input_ || delayed_) {
    return false;
  }
  // Many clients write a whole pipeline before they read, so refusing it would be a deadlock.
  return hungry_ ||
         (profile_.trusted && socket_full_ && input_.size() < hub_.options().backlog_bytes);
}

void Peer::receive() {
  const std::span<char> room = room_to_receive();
  if (room.empty()) return;
  const ssize_t got = stream_->read(room);
  if (got == 0) return end_input();
  if (got < 0) {
    if (internal::would_block(errno)) return;
    if (const auto failure = stream_->failure()) hub_.log().refused(name_, *failure);
    return close();
  }
  input_.commit(static_cast<std::size_t>(got));
  hub_.tallies().received_bytes.add(static_cast<std::size_t>(got));
  heard_at_ = hub_.recently();
  moved_bytes_ += static_cast<std::size_t>(got);
  hungry_ = false;
  run();
  account();
}

void Peer::delay() {
  if (!delay_) {
    delay_.emplace(hub_.worker(), [this] {
      delayed_ = false;
      enlist();
    });
  }
  delayed_ = true;
  delay_->start(internal::GuessLimiter::kDelay);
}

void Peer::end_input() {
  input_ended_ = true;
  enlist();
}

// Output

Writer Peer::reply() {
  if (muted_ || phase_ != Phase::kOpen) [[unlikely]] {
    hub_.nowhere().consume(hub_.nowhere().size());
    return {hub_.nowhere(), profile_.protocol};
  }
  enlist();
  return {output_.own(), profile_.protocol};
}

void Peer::reply_bulk(std::string_view bytes, std::shared_ptr<const void> owner) {
  if (muted_ || phase_ != Phase::kOpen) return;
  Writer writer = reply().bulk_header(bytes.size());
  output_.borrow(bytes, owner, false);
  writer.raw("\r\n");
  hub_.budget().largest_reply = std::max(hub_.budget().largest_reply, bytes.size());
  account();
}

void Peer::push(std::string_view encoded, const std::shared_ptr<const void>& owner) {
  if (phase_ != Phase::kOpen) return;
  output_.borrow(encoded, owner, true);
  pushed_bytes_ += encoded.size();
  if (!socket_full_) return enlist();
  // Nothing holds pushes back, so there is no time to see who is only slow.
  account();
  if (hub_.budget().output_is_overrun()) hub_.shed_output(false);
}

void Peer::await_drain(std::size_t bytes) {
  drain_mark_ = bytes;
  enlist();
}

bool Peer::replies_pile_up() const {
  const std::size_t replies = output_.size() - pushed_bytes_;
  if (!profile_.trusted) return replies >= kStrangerPileBytes;
  const bool keeps_input = input_.size() < hub_.options().backlog_bytes && !awaits_input_;
  return replies >= kPileBytes && (keeps_input || backlogged());
}

void Peer::send() {
  std::array<iovec, kMaxPartsPerSend> storage;  // NOLINT(*-member-init): filled as far as used.
  while (output_.size() > 0 && !socket_full_) {
    const std::span<const iovec> parts = output_.gather(storage);
    const ssize_t sent = stream_->write(parts);
    if (sent < 0 && !internal::would_block(errno)) return close();
    const auto count = static_cast<std::size_t>(std::max<ssize_t>(sent, 0));
    std::size_t offered = 0;
    for (const iovec& part : parts) offered += part.iov_len;
    socket_full_ = count < offered;
    output_.consume(count);
    hub_.tallies().sent_bytes.add(count);
    sent_at_ = hub_.recently();
    moved_bytes_ += count;
  }
  pushed_bytes_ = std::min(pushed_bytes_, output_.size());
}

// The end of the turn

void Peer::enlist() {
  if (!std::exchange(enlisted_, true)) hub_.enlist(*this);
}

bool Peer::settle() {
  // It still counts as enlisted, so that what it does here does not earn it another turn.
  run_this_turn_ = 0;
  if (std::exchange(resumed_, false)) paused_ = false;
  if (phase_ != Phase::kClosed && !delayed_) send();
  if (drain_mark_ && output_.size() <= *drain_mark_ && handler_) {
    drain_mark_.reset();
    handler_->on_drained();
  }
  if (!hungry_) run();
  if (stream_ && stream_->holds_input() && can_receive()) receive();
  if (input_ended_ && hungry_ && open_ == 0 && !delayed_ && phase_ == Phase::kOpen) leave();
  if (phase_ != Phase::kOpen && handler_ && !told_of_close_) {
    told_of_close_ = true;
    handler_->on_close();
  }
  if (phase_ != Phase::kOpen && open_ == 0) handler_.reset();
  if (phase_ == Phase::kLeaving && output_.size() == 0) close();

  if (phase_ == Phase::kClosed) {
    watch_.reset();
    stream_.reset();
    account();  // It may have been given the overdraft since it closed.
    enlisted_ = false;
    return open_ > 0;
  }
  watch_socket();
  if (trim_due_ && hungry_ && open_ == 0) trim();
  give_back_memory();
  if (pushed_bytes_ > 0 && socket_full_ && hub_.budget().output_is_overrun())
    hub_.shed_output(false);
  enlisted_ = false;
  if (has_work()) enlist();
  return true;
}

bool Peer::has_work() const {
  return resumed_ || run_this_turn_ > 0 || phase_ == Phase::kClosed ||
         (output_.size() > 0 && !socket_full_ && !delayed_) ||
         (drain_mark_ && output_.size() <= *drain_mark_ && handler_) ||
         (stream_->holds_input() && can_receive());
}

// A command is usually over before more input comes, so the watch stays until some does.
void Peer::watch_socket() {
  if (can_receive()) deaf_ = false;
  watch_->want({.readable = !deaf_, .writable = socket_full_ || stream_->wants_room()});
}

void Peer::trim() {
  trim_due_ = false;
  long_replies_ = false;
  if (input_.size() == 0) input_.shrink();
  output_.trim();
  parser_.trim();
  stream_->trim();
  account();
}

void Peer::tick() {
  if (phase_ == Phase::kClosed) return;
  const ServerOptions& options = hub_.options();
  const Clock::time_point now = hub_.recently();
  if (!stream_->established() && now - born_ > options.network.hello_timeout) {
    return drop("it did not finish the TLS handshake in time");
  }
  if (!profile_.trusted && now - stranger_since_ > options.stuck_for) {
    return drop("it did not give the password in time");
  }
  const bool stuck = phase_ == Phase::kLeaving || input_ended_ || (deaf_ && backlogged());
  if (stuck && socket_full_ && now - sent_at_ > options.stuck_for) {
    return drop(
        fmt::format("it does not read its replies, of which {} wait; send shorter pipelines",
                    format_size(output_.size())));
  }
  trim_due_ = true;
  if (hungry_ && open_ == 0) trim();
}

// Closing

void Peer::leave() {
  if (phase_ == Phase::kOpen) phase_ = Phase::kLeaving;
  enlist();
}

void Peer::close() {
  phase_ = Phase::kClosed;
  output_.consume(output_.size());
  output_.trim();
  pushed_bytes_ = 0;
  account();
  hub_.note_unproved(id_, false);
  enlist();
}

void Peer::drop(std::string_view why) {
  if (phase_ == Phase::kClosed) return;
  hub_.log().warn(fmt::format("dropped the Redis client {}: {}", name_, why));
  close();
}

std::string Peer::describe() const {
  const auto seconds_since = [now = Clock::now()](Clock::time_point then) {
    return std::chrono::duration_cast<std::chrono::seconds>(now - then).count();
  };
  return fmt::format(
      "id={} addr={} laddr={} name={} age={} idle={} flags={} db=0 sub={} psub={} qbuf={} omem={} "
      "cmd={} user=default resp={} lib-name={} lib-ver={}\n",
      id_, name_, hub_.port().host_and_port(), profile_.name, seconds_since(born_),
      seconds_since(heard_at_), profile_.channels + profile_.patterns > 0 ? 'P' : 'N',
      profile_.channels, profile_.patterns, input_.size(), output_.size(),
      last_command_ != nullptr ? last_command_->spec.name : "NULL",
      static_cast<int>(profile_.protocol), profile_.library, profile_.library_version);
}

}  // namespace rocketnet::resp
