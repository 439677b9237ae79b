#include "rbmq/conversation.h"

namespace rbmq::internal {

Conversation::Conversation(Runtime runtime, rocketbufs::Connection connection, Send send,
                           Namer namer)
    : runtime_(std::move(runtime)),
      connection_(std::move(connection)),
      send_(std::move(send)),
      namer_(std::move(namer)) {}

Result<void> Conversation::await_welcome() const {
  const auto waited = runtime_.wait_until([this] { return welcomed_ || is_lost(); },
                                          runtime_.options().network.hello_timeout);
  if (welcomed_) return {};
  if (is_lost()) return fail(*lost_);
  if (waited.error().code() != Errc::kTimeout) return waited;
  return fail(Errc::kProtocol,
              connection_.peer() + " does not answer as a broker; check the address");
}

Result<void> Conversation::tell(const Note& note) const {
  return send_(to_bytes(note)).map_error([this](const Error& why) { return explain(why); });
}

Result<Note> Conversation::ask(Note question, Duration timeout) {
  if (runtime_.in_callback()) {
    return fail(Errc::kDeadlock,
                "a callback cannot wait for the broker's answer on its own runtime; make this "
                "call from another thread");
  }
  std::unique_lock lock(mutex_);
  question.request = ++last_request_ == 0 ? ++last_request_ : last_request_;
  const std::optional<Note>& answer = answers_[question.request];
  lock.unlock();
  const auto answered = [&] { return (std::lock_guard(mutex_), answer.has_value()) || is_lost(); };
  auto waited = tell(question);
  // If the connection has ended, the answer is its last callback.
  if (waited || connection_.error()) waited = runtime_.wait_until(answered, timeout);
  lock.lock();
  const auto note = std::move(answers_.extract(question.request).mapped());
  lock.unlock();

  if (note) return note->verb == Verb::kDone ? Result<Note>(*note) : fail(note->error());
  if (question.verb == Verb::kAwait) (void)tell({.verb = Verb::kCancel, .value = question.request});
  return fail(waited ? *lost_ : waited.error());
}

void Conversation::on_message(rocketbufs::control_msg message) {
  const auto note = parse_note(message.bytes());
  if (!note) return connection_.close(Error(Errc::kProtocol, "the broker sent a malformed note"));
  if (note->verb == Verb::kWelcome) welcomed_ = true;
  if (note->verb == Verb::kRefused && note->request == 0) connection_.close(note->error());
  if (note->verb == Verb::kPeerLost) {
    const auto callback = (std::lock_guard(mutex_), on_peer_lost_);
    const auto topic = namer_(note->bid);
    if (callback && topic) callback(*topic, note->error());
    return;
  }
  const std::lock_guard lock(mutex_);
  if (const auto asked = answers_.find(note->request); asked != answers_.end())
    asked->second = note;
}

Error Conversation::explain(const Error& why) const {
  return connection_.error() ? why.within("lost the broker at " + connection_.peer()) : why;
}

void Conversation::on_lost(const Error& why) {
  std::unique_lock lock(mutex_);
  lost_ = explain(why);
  is_lost_.store(true, std::memory_order_release);
  const auto callback = std::exchange(on_broker_lost_, nullptr);
  lock.unlock();
  if (callback) callback(Error(*lost_));
}

void Conversation::set_peer_lost_cb(PeerLostCallback callback) {
  const std::lock_guard lock(mutex_);
  on_peer_lost_.swap(callback);
}

void Conversation::set_broker_lost_cb(std::function<void(const Error&)> callback) {
  std::unique_lock lock(mutex_);
  if (!is_lost()) return on_broker_lost_.swap(callback);
  lock.unlock();
  if (callback) callback(*lost_);
}

}  // namespace rbmq::internal
