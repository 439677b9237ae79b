#include "server/stream_connection.h"

#include <fmt/core.h>

#include <array>

#include "security/credential.h"

namespace rocketnet::internal {
namespace {

/// Requests wait while this much of their replies is unsent.
constexpr std::size_t kMaxUnsentReplyBytes = 256 * kKiB;
constexpr std::size_t kMaxUnauthenticatedReplyBytes = 4 * kKiB;
constexpr std::size_t kMaxPartsPerSend = 256;

}  // namespace

StreamConnection::StreamConnection(StreamServer& server, std::uint64_t id, Fd socket,
                                   std::string peer)
    : server_(server),
      id_(id),
      peer_(std::move(peer)),
      rights_(server.port().secret.empty() ? Rights::root() : Rights()),
      socket_(std::in_place, std::move(socket), server.listener_->tls()),
      watch_(std::in_place, server.worker_, socket_->descriptor(),
             [this](Readiness ready) { on_ready(ready); }),
      output_(budget().shared),
      authenticated_(server.port().secret.empty()),
      input_charge_(budget().input, StreamBudget::kAllowanceBytes),
      output_charge_(budget().output, StreamBudget::kAllowanceBytes),
      accepted_at_(server.coarse_now_),
      unauthenticated_since_(accepted_at_),
      received_at_(accepted_at_),
      sent_at_(accepted_at_) {}

// Input

void StreamConnection::on_ready(Readiness ready) {
  schedule_flush();
  if (ready.writable) socket_full_ = false;
  if (!ready.readable && !socket_->wants_room()) return;
  if (can_receive()) return receive();
  input_blocked_ = true;
}

bool StreamConnection::can_receive() const {
  // Open and held requests borrow from the input, which a read may move.
  if (!is_open() || input_ended_ || open_requests_ > 0 || holds_request_ || awaits_input_budget_ ||
      delayed_) {
    return false;
  }
  // Many clients write a whole pipeline before they read, so refusing it would be a deadlock.
  return needs_input_ ||
         (authenticated_ && socket_full_ && input_.size() < server_.options_.backlog_bytes);
}

void StreamConnection::receive() {
  const std::span<char> room = room_to_receive();
  if (room.empty()) return;
  const ssize_t got = socket_->read(room);
  if (got == 0) return end_input();
  if (got < 0) {
    if (would_block(errno)) return;
    if (const auto failure = socket_->failure()) server_.listener_->log().refused(peer_, *failure);
    return close();
  }
  const auto count = static_cast<std::size_t>(got);
  input_.commit(count);
  server_.counters_.received_bytes.add(count);
  received_at_ = server_.coarse_now_;
  moved_bytes_ += count;
  needs_input_ = false;
  run_requests();
  update_charges();
}

void StreamConnection::end_input() {
  input_ended_ = true;
  schedule_flush();
}

void StreamConnection::resume() {
  resumed_ = true;
  schedule_flush();
}

void StreamConnection::finish() {
  --open_requests_;
  --budget().open_requests;
  paused_ = false;
  schedule_flush();
  run_requests();
}

// Authentication

Result<void> StreamConnection::authenticate(std::string_view password,
                                            std::optional<std::string_view> user) {
  const auto keys = server_.port().secret.keys();
  StreamListener& listener = *server_.listener_;
  Result<Rights> proven = keys->empty() ? Rights::root() : keys->check_password(password);
  if (proven && user && *user != Keyring::kDefaultUser &&
      (proven->is_root() || (*user != proven->name() && *user != user_of(password)))) {
    proven = fail(Errc::kDenied, "wrong user: give the credential's name, or no user");
  }
  if (!proven) {
    server_.counters_.wrong_passwords.add();
    listener.guesses().note_failure(peer_, proven.error());
    delay();
    return fail(proven.error());
  }
  if (!keys->empty() && listener.guesses().suspects(peer_)) delay();
  Result<void> admitted = check_admission(*keys, *proven, server_.options_.enforces_rights);
  const bool changes = authenticated_ && (proven->name() != rights_.name() ||
                                          proven->terms().grants != rights_.terms().grants);
  if (admitted && changes && !leave_identity()) {
    admitted =
        fail(Errc::kDenied, "this connection is in use under another password; open a new one");
  }
  if (!admitted) {
    listener.log().refused(peer_, admitted.error());
    return admitted;
  }
  rights_ = std::move(*proven);
  if (!std::exchange(authenticated_, true)) listener.forget_unauthenticated(id_);
  server_.watch_expiry(rights_);
  return {};
}

void StreamConnection::check_standing(const Keyring& keys) {
  if (const auto standing = keys.check_standing(rights_); !standing) {
    drop(standing.error().message());
  } else {
    server_.watch_expiry(rights_);
  }
}

void StreamConnection::reset_authentication() {
  if (server_.port().secret.empty() || !std::exchange(authenticated_, false)) return;
  rights_ = {};
  unauthenticated_since_ = server_.coarse_now_;
  if (phase_ != Phase::kClosed) server_.listener_->note_unauthenticated(id_, server_);
}

void StreamConnection::delay() {
  if (!delay_) {
    delay_.emplace(server_.worker_, [this] {
      delayed_ = false;
      schedule_flush();
    });
  }
  delayed_ = true;
  delay_->start(GuessLimiter::kDelay);
}

// Output

void StreamConnection::reply_borrowed(std::string_view bytes,
                                      const std::shared_ptr<const void>& owner, FilePlace file) {
  // A shorter run is not worth system calls of its own.
  constexpr std::size_t kMinFileRunBytes = 64 * kKiB;
  const bool from_file = bytes.size() >= kMinFileRunBytes && socket_->is_plain();
  output_.borrow(bytes, owner, false, from_file ? file : FilePlace());
  expect_reply(bytes.size());
  update_charges();
}

void StreamConnection::push(std::string_view encoded, const std::shared_ptr<const void>& owner) {
  if (!is_open()) return;
  output_.borrow(encoded, owner, true);
  pushed_bytes_ += encoded.size();
  if (!socket_full_) return schedule_flush();
  // Nothing holds pushes back, so there is no time to see who is only slow.
  update_charges();
  if (budget().output_is_overrun()) server_.shed_output(false);
}

void StreamConnection::await_drain(std::size_t bytes) {
  drain_mark_ = bytes;
  schedule_flush();
}

bool StreamConnection::replies_pile_up() const {
  const std::size_t replies = output_.size() - pushed_bytes_;
  if (!authenticated_) return replies >= kMaxUnauthenticatedReplyBytes;
  const bool keeps_input = input_.size() < server_.options_.backlog_bytes && !awaits_input_budget_;
  return replies >= kMaxUnsentReplyBytes && (keeps_input || backlogged());
}

void StreamConnection::send() {
  std::array<iovec, kMaxPartsPerSend> storage;  // NOLINT(*-member-init): filled as far as used.
  while (output_.size() > 0 && !socket_full_) {
    const std::span<const iovec> parts = output_.gather(storage);
    std::size_t offered = 0;
    for (const iovec& part : parts) offered += part.iov_len;
    const ssize_t sent =
        output_.has_file_runs()
            ? socket_->write_plain(parts, output_.first_place(), offered < output_.size())
            : socket_->write(parts);
    if (sent < 0 && !would_block(errno)) return close();
    const auto count = static_cast<std::size_t>(std::max<ssize_t>(sent, 0));
    socket_full_ = count < offered;
    output_.consume(count);
    server_.counters_.sent_bytes.add(count);
    sent_at_ = server_.coarse_now_;
    moved_bytes_ += count;
  }
  pushed_bytes_ = std::min(pushed_bytes_, output_.size());
}

// After each poll

bool StreamConnection::flush() {
  // It still counts as scheduled, so that what it does here does not earn it another flush.
  requests_this_turn_ = 0;
  if (std::exchange(resumed_, false)) paused_ = false;
  if (owes_replies_) run_requests();
  if (phase_ != Phase::kClosed && !delayed_) send();
  if (drain_mark_ && output_.size() <= *drain_mark_) {
    drain_mark_.reset();
    on_drained();
  }
  if (!needs_input_) run_requests();
  if (socket_ && socket_->holds_input() && can_receive()) receive();
  if (input_ended_ && awaits_request() && !delayed_ && !owes_replies_) close_after_output();
  if (!is_open()) on_closing();
  // An early close would tell a guesser as much as an early answer.
  if (phase_ == Phase::kClosing && output_.size() == 0 && !delayed_) close();

  if (phase_ == Phase::kClosed) {
    watch_.reset();
    socket_.reset();
    update_charges();  // It may have been given the overdraft since it closed.
    flush_scheduled_ = false;
    return open_requests_ > 0;
  }
  watch_socket();
  if (trim_due_ && awaits_request()) trim();
  release_memory();
  if (pushed_bytes_ > 0 && socket_full_ && budget().output_is_overrun()) server_.shed_output(false);
  flush_scheduled_ = false;
  if (has_work()) schedule_flush();
  return true;
}

bool StreamConnection::has_work() const {
  return resumed_ || requests_this_turn_ > 0 || phase_ == Phase::kClosed ||
         (output_.size() > 0 && !socket_full_ && !delayed_) ||
         (drain_mark_ && output_.size() <= *drain_mark_) ||
         (socket_->holds_input() && can_receive());
}

// A request is usually over before more input comes, so the watch stays until some does.
void StreamConnection::watch_socket() {
  if (can_receive()) input_blocked_ = false;
  watch_->want({.readable = !input_blocked_, .writable = socket_full_ || socket_->wants_room()});
}

void StreamConnection::trim() {
  trim_due_ = false;
  long_replies_ = false;
  if (input_.size() == 0) input_.shrink();
  trim_protocol();
  trim_output();
}

void StreamConnection::tick() {
  if (phase_ == Phase::kClosed) return;
  const StreamOptions& options = server_.options_;
  const Clock::time_point now = server_.coarse_now_;
  if (!socket_->established() && now - accepted_at_ > options.network.hello_timeout) {
    return drop("it did not finish the TLS handshake in time");
  }
  if (!authenticated_ && now - unauthenticated_since_ > options.stuck_for) {
    return drop("it did not give the password in time");
  }
  const bool stuck = phase_ == Phase::kClosing || input_ended_ || (input_blocked_ && backlogged());
  if (stuck && socket_full_ && now - sent_at_ > options.stuck_for) {
    return drop(
        fmt::format("it does not read its replies, of which {} wait; send shorter pipelines",
                    format_size(output_.size())));
  }
  trim_due_ = true;
  if (awaits_request()) trim();
}

// Closing

void StreamConnection::note_protocol_error() {
  server_.counters_.protocol_errors.add();
  close_after_output();
}

void StreamConnection::note_protocol_error(std::string_view why) {
  log_drop(why);
  note_protocol_error();
}

void StreamConnection::close_after_output() {
  if (is_open()) phase_ = Phase::kClosing;
  schedule_flush();
}

void StreamConnection::close() {
  phase_ = Phase::kClosed;
  output_.consume(output_.size());
  pushed_bytes_ = 0;
  trim_output();
  if (!authenticated_) server_.listener_->forget_unauthenticated(id_);
  schedule_flush();
}

void StreamConnection::drop(std::string_view why) {
  if (phase_ == Phase::kClosed) return;
  log_drop(why);
  close();
}

void StreamConnection::log_drop(std::string_view why) {
  server_.listener_->log().warn(
      fmt::format("dropped the {} client {}{}: {}", server_.protocol_.name, peer_,
                  rights_.name().empty() ? "" : " (" + rights_.name() + ")", why));
}

}  // namespace rocketnet::internal
