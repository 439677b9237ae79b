#include "rbmq/client.h"

#include "base/check.h"
#include "rbmq/topic_names.h"
#include "rocketnet/log.h"

namespace rbmq::internal {
namespace {

using rocketnet::Clock;

/// Whether a connection ended through a failure of the broker or the network, rather than a refusal
/// that would only be repeated. A credential that has run out may have been renewed since, and if
/// not, the next call is denied, which is final.
bool is_outage(const Error& why) {
  switch (why.code()) {
    case Errc::kAborted:
    case Errc::kInvalidArgument:
    case Errc::kNoMemory:
    case Errc::kProtocol:
    case Errc::kTooLarge:
      return false;
    default:
      return true;
  }
}

Error cannot_wait() {
  return {Errc::kDeadlock,
          "a callback cannot wait for the broker's answer on its own runtime; make this call from "
          "another thread"};
}

}  // namespace

Client::Client(Runtime runtime, std::string_view address, std::string_view tag,
               const ClientOptions& options)
    : runtime_(std::move(runtime)),
      address_(address),
      tag_(tag),
      options_(options),
      reconnects_(options.reconnect_for > Duration::zero()) {
  retry_timer_.emplace(runtime_, [this] { on_retry_timer(); });
  timer_.emplace(runtime_, [this] { on_timer(); });
  dialer_.emplace(runtime_, [this](auto connection) { on_dialed(std::move(connection)); });
}

Result<void> Client::connect() {
  auto connection = rocketbufs::Connection::open(address_, runtime_, tag_);
  if (!connection) return fail(connection.error());
  Lock lock(mutex_);
  connection_ = *connection;
  (void)attach();
  auto waited = wait(
      lock, [this] { return up_since_ != Clock::time_point(); },
      runtime_.options().network.hello_timeout);
  if (waited || is_lost() || waited.error().code() != Errc::kTimeout) return waited;
  return fail(Errc::kProtocol,
              connection->peer() + " does not answer as a broker; check the address");
}

void Client::stop() {
  (std::lock_guard(mutex_), state_ = State::kStopped);
  *alive_ = false;
  timer_.reset();
  retry_timer_.reset();
  dialer_.reset();
}

bool Client::run_callbacks(Lock& lock, const PendingCallbacks& callbacks) {
  const auto alive = alive_;
  lock.unlock();
  for (const auto& callback : callbacks) {
    if (*alive) callback();
  }
  return *alive;
}

void Client::set_broker_lost_cb(std::function<void(const Error&)> callback) {
  if (origin.in_child()) return callback ? callback(error().value()) : void();
  Lock lock(mutex_);
  if (!is_lost()) return on_broker_lost_.swap(callback);
  lock.unlock();
  if (callback) callback(*lost_);
}

// Requests

Result<void> Client::send_control(const ControlMessage& message) {
  if (!connection_) return fail(Errc::kPeerLost, "the connection to the broker has ended");
  if (backlog_.empty()) {
    const auto sent = try_send(message);
    if (!sent) return fail(sent.error());
    if (*sent) return {};
  }
  // The limit exceeds what a member can have to acknowledge, since the broker waits for those.
  constexpr std::size_t kMaxBacklog = 1U << 23;
  if (backlog_.size() == kMaxBacklog) {
    const Error why(Errc::kTimeout, "the broker has stopped reading this client's requests");
    connection_->close(why);
    return fail(why);
  }
  backlog_.push(message);
  schedule_retry();
  return {};
}

/// Sends one message, or returns false if it must wait.
Result<bool> Client::try_send(const ControlMessage& message) {
  const bool is_request = message.request_id != 0;
  if (is_request && unanswered_ >= kMaxOpenRequests) return false;
  const auto sent = send(to_bytes(message));
  if (sent) {
    unanswered_ += is_request ? 1 : 0;
    return true;
  }
  if (sent.error().code() == Errc::kWouldBlock) return false;
  // A lost message would leave the two ends in different states.
  connection_->close(sent.error());
  return fail(sent.error());
}

void Client::send_backlog() {
  while (!backlog_.empty() && try_send(backlog_.front()).value_or(false)) backlog_.pop();
  backlog_.empty() ? (void)(backlog_ = {}) : schedule_retry();
}

void Client::flush_backlog(Lock& lock) {
  if (backlog_.empty() || runtime_.in_callback()) return;
  (void)wait(
      lock, [this] { return backlog_.empty(); }, runtime_.options().linger);
}

void Client::schedule_retry() {
  constexpr Duration kRetryPause = std::chrono::milliseconds(10);
  if (!is_stopped() && !std::exchange(retry_is_due_, true)) retry_timer_->start(kRetryPause);
}

void Client::on_retry_timer() {
  const std::lock_guard lock(mutex_);
  retry_is_due_ = false;
  if (is_stopped()) return;
  send_backlog();
  for (const auto& persistent : std::exchange(to_retry_, {})) {
    if (persistent_requests_.contains(persistent)) send_persistent(persistent);
  }
}

std::uint32_t Client::call_async(ControlMessage request, ReplyHandler on_reply) {
  request.request_id = open_calls_.add(std::move(on_reply));
  (void)send_control(request);  // If that fails, `on_lost` follows.
  return request.request_id;
}

Result<void> Client::wait(Lock& lock, const std::function<bool()>& done, Duration timeout) {
  ROCKET_DCHECK(lock.owns_lock());
  lock.unlock();
  const auto waited =
      runtime_.wait_until([&] { return is_lost() || (std::lock_guard(mutex_), done()); }, timeout);
  lock.lock();
  if (done()) return {};
  if (is_lost()) return fail(*lost_);
  if (waited) return {};
  if (waited.error().code() == Errc::kDeadlock) return fail(cannot_wait());
  return fail(outage_ ? Error(Errc::kTimeout, std::string(outage_->message())) : waited.error());
}

Result<std::optional<ControlMessage>> Client::round_trip(Lock& lock, const ControlMessage& request,
                                                         Duration timeout) {
  // The handler shares this until it has run or been dropped. After a timeout the call stays open,
  // so that a late reply cannot be taken for another call's.
  const auto reply = std::make_shared<std::optional<ControlMessage>>();
  const auto id = call_async(
      request, [reply](const ControlMessage& message, PendingCallbacks&) { *reply = message; });
  const auto waited = wait(
      lock, [&] { return reply.use_count() == 1; }, timeout);
  if (!waited && request.opcode == Opcode::kAwaitSubscribers)
    (void)send_control({.opcode = Opcode::kCancel, .value = id});
  return waited.map([&] { return *reply; });
}

Result<ControlMessage> Client::call(const ControlMessage& request, Duration timeout) {
  if (runtime_.in_callback()) return fail(cannot_wait());
  const auto deadline = rocketnet::deadline_after(timeout);
  for (Lock lock(mutex_);;) {
    const auto up = wait(
        lock, [this] { return is_up(); }, deadline - Clock::now());
    if (!up) return fail(up.error());
    if (!is_up()) continue;
    const auto replied = round_trip(lock, request, deadline - Clock::now());
    if (!replied) return fail(replied.error());
    if (const auto& reply = *replied)
      return reply->opcode == Opcode::kDone ? Result<ControlMessage>(*reply) : fail(reply->error());
  }
}

Result<bool> Client::is_stored(std::string_view topic) {
  if (origin.in_child()) return fail_inherited();
  if (!is_topic(topic)) return false;
  return call({.opcode = Opcode::kSync, .text = std::string(topic)},
              runtime_.options().block_timeout)
      .map([](const ControlMessage& reply) { return reply.bid == 1; });
}

void Client::sync(Lock& lock) {
  if (!connection_ || runtime_.in_callback()) return;
  (void)round_trip(lock, {Opcode::kSync}, runtime_.options().block_timeout);
}

void Client::on_message(rocketbufs::control_msg encoded) {
  const auto message = parse_control_message(encoded.bytes());
  PendingCallbacks callbacks;
  Lock lock(mutex_);
  if (state_ == State::kStopped) return;
  if (!message)
    return connection_->close(
        Error(Errc::kProtocol, "the broker sent a malformed control message"));
  if ((message->opcode == Opcode::kDone || message->opcode == Opcode::kRefused) &&
      unanswered_ > 0) {
    --unanswered_;
    send_backlog();
  }
  if (message->opcode == Opcode::kWelcome) {
    broker_id_ = std::uint64_t{message->bid} << 32 | message->value;
    if (state_ != State::kAwaitingWelcome) return;
    state_ = State::kUp;
    up_since_ = Clock::now();
  } else if (message->opcode == Opcode::kPeerLost) {
    if (auto name = name_of(message->bid); name && on_peer_lost_) {
      callbacks.emplace_back(std::bind(on_peer_lost_, *name, message->error()));
    }
  } else if (const auto handler = open_calls_.remove(message->request_id)) {
    (*handler)(*message, callbacks);
  } else {
    on_other(*message);
  }
  run_callbacks(lock, callbacks);
}

// Persistent requests

Result<void> Client::establish(Lock& lock, const std::shared_ptr<PersistentRequest>& persistent) {
  if (is_lost()) return fail(*lost_);
  if (persistent->awaited && runtime_.in_callback()) return fail(cannot_wait());
  persistent_requests_.insert(persistent);
  if (state_ == State::kUp || state_ == State::kRestoring) send_persistent(persistent);
  if (!persistent->awaited) return {};
  const auto waited = wait(
      lock, [&] { return persistent->outcome.has_value(); }, runtime_.options().block_timeout);
  persistent->awaited = false;
  return waited ? *persistent->outcome : waited;
}

void Client::send_persistent(const std::shared_ptr<PersistentRequest>& persistent) {
  call_async(persistent->request,
             [this, persistent](const ControlMessage& reply, PendingCallbacks& callbacks) {
               if (reply.opcode == Opcode::kDone) {
                 persistent->in_force = true;
                 persistent->refused_since.reset();
                 last_grant_ = Clock::now();
                 return on_granted(persistent, reply, callbacks);
               }
               if (should_retry(*persistent, reply)) {
                 to_retry_.push_back(persistent);
                 schedule_retry();
               } else if (persistent->awaited) {
                 persistent->outcome = fail(reply.error());
               } else if (persistent_requests_.contains(persistent)) {
                 stop_reconnecting();
                 connection_->close(reply.error());
               }
             });
}

/// Whether to repeat a refused request, while the broker asks publishers to free topics. A waiting
/// caller is told soon. With no caller, a refusal ends the connection, so retries last longer.
bool Client::should_retry(PersistentRequest& persistent, const ControlMessage& refusal) {
  constexpr Duration kCallersTimeout = std::chrono::seconds(1);
  if (refusal.bid != 1) return false;
  const auto now = Clock::now();
  if (!persistent.refused_since) persistent.refused_since = now;
  const Duration timeout = runtime_.options().block_timeout;
  if (persistent.awaited)
    return now - *persistent.refused_since < std::min(kCallersTimeout, timeout / 2);
  return now - std::max(*persistent.refused_since, last_grant_) < timeout;
}

void Client::on_granted(const std::shared_ptr<PersistentRequest>& persistent,
                        const ControlMessage& /*reply*/, PendingCallbacks& /*callbacks*/) {
  persistent->outcome.emplace();
}

/// Repeats a batch of persistent requests. Batches keep requests and replies within the window.
void Client::restore_some() {
  constexpr std::size_t kBatch = 512;
  const bool was_last = to_restore_.empty();
  for (std::size_t i = 0; i < kBatch && !to_restore_.empty(); ++i) {
    if (persistent_requests_.contains(to_restore_.back())) send_persistent(to_restore_.back());
    to_restore_.pop_back();
  }
  // One more round trip after the last batch covers the requests that its replies cause.
  call_async({Opcode::kSync}, [this, was_last](const ControlMessage&, PendingCallbacks& callbacks) {
    if (!was_last) return restore_some();
    state_ = State::kUp;
    up_since_ = Clock::now();
    outage_.reset();
    if (on_outage_) callbacks.emplace_back(std::bind(on_outage_, std::nullopt));
  });
}

// Outages

bool Client::is_final(const Error& why) const {
  return state_ == State::kAwaitingWelcome || !reconnects_ || !is_outage(why) ||
         (why.code() == Errc::kLimit && asked_to_be_disconnected()) ||
         (outage_ && Clock::now() >= give_up_at_);
}

void Client::on_lost(const Error& why) {
  PendingCallbacks callbacks;
  Lock lock(mutex_);
  open_calls_ = {};
  to_retry_.clear();
  backlog_ = {};
  unanswered_ = 0;
  if (state_ == State::kStopped) return;
  const Error loss = why.within("lost the broker at " + connection_->peer());
  connection_.reset();
  for (const auto& persistent : persistent_requests_) persistent->in_force = false;
  on_disconnected();
  if (is_final(why)) {
    give_up(loss, callbacks);
    run_callbacks(lock, callbacks);
    return;
  }
  if (!outage_) {
    outage_ = loss;
    give_up_at_ = rocketnet::deadline_after(options_.reconnect_for);
    // The backoff keeps growing if the broker keeps failing at once.
    if (Clock::now() - up_since_ > Backoff::kMax) backoff_ = {};
    if (on_outage_) callbacks.emplace_back(std::bind(on_outage_, outage_));
    if (!on_outage_)
      rocketnet::log(rocketnet::LogLevel::kWarning, loss.within("reconnecting").message());
  }
  // Reconnection starts after the callbacks, so that the next connection's callbacks follow them.
  state_ = State::kReportingOutage;
  const auto alive = alive_;
  const auto resume = [this] {
    const std::lock_guard again(mutex_);
    if (state_ == State::kReportingOutage) back_off();
  };
  try {
    if (run_callbacks(lock, callbacks)) resume();
  } catch (...) {
    if (*alive) resume();
    throw;
  }
}

void Client::back_off() {
  state_ = State::kBackingOff;
  wake_after(std::min(backoff_.next(), std::max(give_up_at_ - Clock::now(), Backoff::kFirst)));
}

void Client::wake_after(Duration delay) {
  wake_at_ = Clock::now() + delay;
  timer_->start(delay);
}

void Client::on_timer() {
  const std::lock_guard lock(mutex_);
  if (state_ != State::kBackingOff && state_ != State::kDelayingRestore) return;
  if (const auto now = Clock::now(); now < wake_at_) return timer_->start(wake_at_ - now);
  if (state_ == State::kBackingOff) {
    state_ = State::kDialing;
    return dialer_->dial(address_, tag_);
  }
  state_ = State::kRestoring;
  to_restore_.assign(persistent_requests_.begin(), persistent_requests_.end());
  restore_some();
}

void Client::on_dialed(Result<rocketbufs::Connection> connection) {
  std::shared_ptr<void> previous;
  PendingCallbacks callbacks;
  Lock lock(mutex_);
  if (state_ == State::kStopped) return;
  if (!connection && Clock::now() >= give_up_at_) {
    give_up({outage_->code(), std::string(outage_->message()) + "; it did not come back in time"},
            callbacks);
  } else if (connection) {
    connection_ = *connection;
    previous = attach();
    state_ = State::kDelayingRestore;
    wake_after(restore_delay(backoff_));
  } else if (const Errc code = connection.error().code();
             code == Errc::kDenied || code == Errc::kProtocol) {
    give_up(connection.error().within("cannot reconnect to the broker"), callbacks);
  } else {
    back_off();
  }
  run_callbacks(lock, callbacks);
}

void Client::give_up_now(Lock& lock, const Error& why) {
  PendingCallbacks callbacks;
  if (connection_) connection_->close();
  give_up(why, callbacks);
  run_callbacks(lock, callbacks);
}

void Client::give_up(const Error& why, PendingCallbacks& callbacks) {
  state_ = State::kStopped;
  lost_ = why;
  is_lost_.store(true, std::memory_order_release);
  on_given_up(callbacks);
  if (on_broker_lost_)
    callbacks.emplace_back(std::bind(std::exchange(on_broker_lost_, nullptr), why));
}

}  // namespace rbmq::internal
