#include "rbmq/client.h"

#include <random>

#include "rocketnet/log.h"

namespace rbmq::internal {
namespace {

using rocketnet::Clock;

/// Whether the end of a connection is the broker's or the network's doing, and not a refusal that
/// would only be repeated.
bool is_outage(const Error& why) {
  switch (why.code()) {
    case Errc::kAborted:
    case Errc::kDenied:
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

Duration Backoff::next() {
  std::random_device device;
  const auto most = std::exchange(ceiling_, std::min(2 * ceiling_, kMax)).count();
  return Duration(std::uniform_int_distribution(most / 2, most)(device));
}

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
  (std::lock_guard(mutex_), state_ = State::kOver);
  *alive_ = false;
  timer_.reset();
  retry_timer_.reset();
  dialer_.reset();
}

bool Client::make(Lock& lock, const Calls& calls) {
  const auto alive = alive_;
  lock.unlock();
  for (const auto& call : calls) {
    if (*alive) call();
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

// Questions

Result<void> Client::tell(const ControlMessage& note) {
  if (!connection_) return fail(Errc::kPeerLost, "the connection to the broker has ended");
  if (backlog_.empty()) {
    const auto sent = try_send(note);
    if (!sent) return fail(sent.error());
    if (*sent) return {};
  }
  // Above what a member can owe: the broker deals no more until it has heard.
  constexpr std::size_t kMaxBacklog = 1U << 23;
  if (backlog_.size() == kMaxBacklog) {
    const Error why(Errc::kTimeout, "the broker has stopped reading this client's requests");
    connection_->close(why);
    return fail(why);
  }
  backlog_.push(note);
  schedule_retry();
  return {};
}

/// False if the note must wait.
Result<bool> Client::try_send(const ControlMessage& note) {
  const bool is_question = note.request != 0;
  if (is_question && unanswered_ >= kMaxOpenQuestions) return false;
  const auto sent = send(to_bytes(note));
  if (sent) {
    unanswered_ += is_question ? 1 : 0;
    return true;
  }
  if (sent.error().code() == Errc::kWouldBlock) return false;
  // A note that went missing would leave the two ends at odds.
  connection_->close(sent.error());
  return fail(sent.error());
}

void Client::send_backlog() {
  while (!backlog_.empty() && try_send(backlog_.front()).value_or(false)) backlog_.pop();
  backlog_.empty() ? (void)(backlog_ = {}) : schedule_retry();
}

void Client::flush_notes(Lock& lock) {
  if (backlog_.empty() || runtime_.in_callback()) return;
  (void)wait(
      lock, [this] { return backlog_.empty(); }, runtime_.options().linger);
}

void Client::schedule_retry() {
  constexpr Duration kRetryPause = std::chrono::milliseconds(10);
  if (!is_over() && !std::exchange(retry_is_due_, true)) retry_timer_->start(kRetryPause);
}

void Client::on_retry_timer() {
  const std::lock_guard lock(mutex_);
  retry_is_due_ = false;
  if (is_over()) return;
  send_backlog();
  for (const auto& standing : std::exchange(to_retry_, {})) {
    if (standing_.contains(standing)) request(standing);
  }
}

std::uint32_t Client::ask_then(ControlMessage question, OnAnswer on_answer) {
  question.request = ++last_request_ == 0 ? ++last_request_ : last_request_;
  questions_[question.request] = std::move(on_answer);
  (void)tell(question);  // If that fails, `on_lost` follows.
  return question.request;
}

Result<void> Client::wait(Lock& lock, const std::function<bool()>& done, Duration timeout) {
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

Result<ControlMessage> Client::ask(const ControlMessage& question, Duration timeout) {
  if (runtime_.in_callback()) return fail(cannot_wait());
  const auto deadline = rocketnet::deadline_after(timeout);
  std::optional<ControlMessage> answer;
  Lock lock(mutex_);
  while (!answer) {
    const auto up = wait(
        lock, [this] { return state_ == State::kUp; }, deadline - Clock::now());
    if (!up) return fail(up.error());
    if (state_ != State::kUp) continue;
    const auto request =
        ask_then(question, [&](const ControlMessage& note, Calls&) { answer = note; });
    const auto waited = wait(
        lock, [&] { return !questions_.contains(request); }, deadline - Clock::now());
    if (waited) continue;
    questions_.erase(request);
    if (question.verb == Verb::kAwait) (void)tell({.verb = Verb::kCancel, .value = request});
    return fail(waited.error());
  }
  return answer->verb == Verb::kDone ? Result<ControlMessage>(*answer) : fail(answer->error());
}

void Client::sync(Lock& lock) {
  if (!connection_ || runtime_.in_callback()) return;
  const auto request = ask_then({Verb::kSync}, [](const ControlMessage&, Calls&) {});
  (void)wait(
      lock, [&] { return !questions_.contains(request); }, runtime_.options().block_timeout);
}

void Client::on_message(rocketbufs::control_msg message) {
  const auto note = parse_note(message.bytes());
  Calls calls;
  Lock lock(mutex_);
  if (state_ == State::kOver) return;
  if (!note) return connection_->close(Error(Errc::kProtocol, "the broker sent a malformed note"));
  if ((note->verb == Verb::kDone || note->verb == Verb::kRefused) && unanswered_ > 0) {
    --unanswered_;
    send_backlog();
  }
  if (note->verb == Verb::kWelcome) {
    broker_id_ = std::uint64_t{note->bid} << 32 | note->value;
    if (state_ != State::kGreeting) return;
    state_ = State::kUp;
    up_since_ = Clock::now();
  } else if (note->verb == Verb::kPeerLost) {
    if (auto name = name_of(note->bid); name && on_peer_lost_) {
      calls.emplace_back(std::bind(on_peer_lost_, *name, note->error()));
    }
  } else if (const auto asked = questions_.extract(note->request)) {
    asked.mapped()(*note, calls);
  } else {
    on_other(*note);
  }
  make(lock, calls);
}

// Standing requests

Result<void> Client::establish(Lock& lock, const std::shared_ptr<PersistentRequest>& standing) {
  if (is_lost()) return fail(*lost_);
  if (standing->awaited && runtime_.in_callback()) return fail(cannot_wait());
  standing_.insert(standing);
  if (state_ == State::kUp || state_ == State::kRestoring) request(standing);
  if (!standing->awaited) return {};
  const auto waited = wait(
      lock, [&] { return standing->outcome.has_value(); }, runtime_.options().block_timeout);
  standing->awaited = false;
  return waited ? *standing->outcome : waited;
}

void Client::request(const std::shared_ptr<PersistentRequest>& standing) {
  ask_then(standing->request, [this, standing](const ControlMessage& answer, Calls& calls) {
    if (answer.verb == Verb::kDone) {
      standing->in_force = true;
      standing->refused_since.reset();
      last_grant_ = Clock::now();
      return on_granted(standing, answer, calls);
    }
    if (should_retry(*standing, answer)) {
      to_retry_.push_back(standing);
      schedule_retry();
    } else if (standing->awaited) {
      standing->outcome = fail(answer.error());
    } else if (standing_.contains(standing)) {
      stop_reconnecting();
      connection_->close(answer.error());
    }
  });
}

/// A broker that has no room asks its publishers to make some. A caller that waits is soon told if
/// they do not. With none to tell, a refusal ends the connection, so that is put off for longer.
bool Client::should_retry(PersistentRequest& standing, const ControlMessage& refusal) {
  constexpr Duration kCallersTimeout = std::chrono::seconds(1);
  if (refusal.bid != 1) return false;
  const auto now = Clock::now();
  if (!standing.refused_since) standing.refused_since = now;
  const Duration timeout = runtime_.options().block_timeout;
  if (standing.awaited)
    return now - *standing.refused_since < std::min(kCallersTimeout, timeout / 2);
  return now - std::max(*standing.refused_since, last_grant_) < timeout;
}

void Client::on_granted(const std::shared_ptr<PersistentRequest>& standing,
                        const ControlMessage& /*answer*/, Calls& /*calls*/) {
  standing->outcome.emplace();
}

/// In batches, so that neither the requests nor the answers overrun the window for notes.
void Client::restore_some() {
  constexpr std::size_t kBatch = 512;
  const bool was_last = to_restore_.empty();
  for (std::size_t i = 0; i < kBatch && !to_restore_.empty(); ++i) {
    if (standing_.contains(to_restore_.back())) request(to_restore_.back());
    to_restore_.pop_back();
  }
  // One more round after the last batch covers what its answers set off.
  ask_then({Verb::kSync}, [this, was_last](const ControlMessage&, Calls& calls) {
    if (!was_last) return restore_some();
    state_ = State::kUp;
    up_since_ = Clock::now();
    outage_.reset();
    if (on_outage_) calls.emplace_back(std::bind(on_outage_, std::nullopt));
  });
}

// Outages

bool Client::is_final(const Error& why) const {
  return state_ == State::kGreeting || !reconnects_ || !is_outage(why) ||
         (why.code() == Errc::kLimit && asked_to_be_disconnected()) ||
         (outage_ && Clock::now() >= give_up_at_);
}

void Client::on_lost(const Error& why) {
  Calls calls;
  Lock lock(mutex_);
  questions_.clear();
  to_retry_.clear();
  backlog_ = {};
  unanswered_ = 0;
  if (state_ == State::kOver) return;
  const Error loss = why.within("lost the broker at " + connection_->peer());
  connection_.reset();
  for (const auto& standing : standing_) standing->in_force = false;
  on_disconnected();
  if (is_final(why)) {
    give_up(loss, calls);
    make(lock, calls);
    return;
  }
  if (!outage_) {
    outage_ = loss;
    give_up_at_ = rocketnet::deadline_after(options_.reconnect_for);
    // A broker that keeps falling over at once is not hurried.
    if (Clock::now() - up_since_ > Backoff::kMax) backoff_ = {};
    if (on_outage_) calls.emplace_back(std::bind(on_outage_, outage_));
    if (!on_outage_)
      rocketnet::log(rocketnet::LogLevel::kWarning, loss.within("reconnecting").message());
  }
  // Only afterwards, so that the next connection's callbacks follow this one's.
  state_ = State::kTelling;
  const auto alive = alive_;
  const auto resume = [this] {
    const std::lock_guard again(mutex_);
    if (state_ == State::kTelling) pause();
  };
  try {
    if (make(lock, calls)) resume();
  } catch (...) {
    if (*alive) resume();
    throw;
  }
}

void Client::pause() {
  state_ = State::kPausing;
  wake_after(std::min(backoff_.next(), std::max(give_up_at_ - Clock::now(), Backoff::kFirst)));
}

void Client::wake_after(Duration delay) {
  wake_at_ = Clock::now() + delay;
  timer_->start(delay);
}

void Client::on_timer() {
  const std::lock_guard lock(mutex_);
  if (state_ != State::kPausing && state_ != State::kSettling) return;
  if (const auto now = Clock::now(); now < wake_at_) return timer_->start(wake_at_ - now);
  if (state_ == State::kPausing) {
    state_ = State::kDialing;
    return dialer_->dial(address_, tag_);
  }
  state_ = State::kRestoring;
  to_restore_.assign(standing_.begin(), standing_.end());
  restore_some();
}

void Client::on_dialed(Result<rocketbufs::Connection> connection) {
  std::shared_ptr<void> former;
  Calls calls;
  Lock lock(mutex_);
  if (state_ == State::kOver) return;
  if (!connection && Clock::now() >= give_up_at_) {
    give_up({outage_->code(), std::string(outage_->message()) + "; it did not come back in time"},
            calls);
  } else if (connection) {
    connection_ = *connection;
    former = attach();
    state_ = State::kSettling;
    wake_after(settling_time(backoff_));
  } else if (const Errc code = connection.error().code();
             code == Errc::kDenied || code == Errc::kProtocol) {
    give_up(connection.error().within("cannot reconnect to the broker"), calls);
  } else {
    pause();
  }
  make(lock, calls);
}

void Client::give_up_now(Lock& lock, const Error& why) {
  Calls calls;
  if (connection_) connection_->close();
  give_up(why, calls);
  make(lock, calls);
}

void Client::give_up(const Error& why, Calls& calls) {
  state_ = State::kOver;
  lost_ = why;
  is_lost_.store(true, std::memory_order_release);
  on_given_up(calls);
  if (on_broker_lost_) calls.emplace_back(std::bind(std::exchange(on_broker_lost_, nullptr), why));
}

}  // namespace rbmq::internal
