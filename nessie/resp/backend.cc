#include "resp/backend.h"

namespace nessie::internal::redis {

std::shared_ptr<const std::string> Backend::share(std::string value) {
  struct SharedValue {
    SharedValue(Backend& owner, std::string text) : backend(owner), value(std::move(text)) {}
    SharedValue(const SharedValue&) = delete;
    ~SharedValue() { backend.values.recycle(std::move(value)); }
    Backend& backend;
    std::string value;
  };
  const auto shared = std::make_shared<SharedValue>(*this, std::move(value));
  return {shared, &shared->value};
}

bool KeyLocks::lock(std::string_view key, std::function<void()> on_locked) {
  Stripe& stripe = stripe_of(key);
  if (!std::exchange(stripe.busy, true)) return true;
  stripe.waiting.push(std::move(on_locked));
  return false;
}

void KeyLocks::unlock(std::string_view key) {
  Stripe& stripe = stripe_of(key);
  stripe.busy = !stripe.waiting.empty();
  if (stripe.busy) stripe.waiting.pop()();
}

Backend::Backend(Client& client, rocketnet::Worker& worker)
    : client_(client), worker_(worker), session_(client.session(worker)) {
  background_.start();
}

void Backend::start(Operation& operation, Callback done) {
  if (abandoned_) return;
  if (!waiting_.empty() || session_->open() == kMaxOpen) {
    return waiting_.push({&operation, std::move(done)});
  }
  ROCKET_CHECK(session_->start(operation, std::move(done)));
}

void Backend::poll(Duration timeout) {
  while (!waiting_.empty() && session_->open() < kMaxOpen) {
    auto [operation, done] = waiting_.pop();
    ROCKET_CHECK(session_->start(*operation, std::move(done)));
  }
  session_->poll(timeout);
}

void Backend::run_in_background(std::function<void()> work, std::function<void()> done) {
  // The connection waits for `done`, so an exception from `work` must not just be logged.
  background_.post([this, work = std::move(work), done = std::move(done)]() noexcept {
    work();
    const auto report = [this, done] {
      if (!abandoned_) done();
    };
    while (!abandoned_ && !worker_.submit(report)) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  });
}

void Backend::abandon() {
  abandoned_ = true;
  background_.stop();
  session_.reset();
}

const std::vector<NodeStatus>& Backend::statuses(Time since) {
  if (query_began_ < since) {
    query_began_ = Clock::now();
    statuses_ = client_.status();
    query_ended_ = Clock::now();
  }
  return statuses_;
}

// A node counts its keys one by one, and some clients ask for INFO on every connection.
const std::vector<NodeStatus>& Backend::recent_statuses(Time since) {
  constexpr Duration kSlow = std::chrono::milliseconds(250);
  const Duration took = query_ended_ - query_began_;
  return took > kSlow && since < query_ended_ + 10 * took ? statuses_ : statuses(since);
}

}  // namespace nessie::internal::redis
