#include "resp/backend.h"

namespace nessie::internal::redis {

std::string ValuePool::take() {
  if (spare_.empty()) return {};
  std::string value = std::move(spare_.back());
  spare_.pop_back();
  spare_bytes_ -= value.capacity();
  return value;
}

void ValuePool::give(std::string value) {
  constexpr std::size_t kMaxSpareBytes = 16 * kMiB;
  const bool has_storage = value.capacity() > std::string().capacity();
  if (!has_storage || spare_bytes_ + value.capacity() > kMaxSpareBytes) return;
  spare_bytes_ += value.capacity();
  spare_.push_back(std::move(value));
}

std::shared_ptr<const std::string> ValuePool::share(std::string value) {
  struct SharedValue {
    SharedValue(ValuePool& owner, std::string text) : pool(owner), value(std::move(text)) {}
    SharedValue(const SharedValue&) = delete;
    ~SharedValue() { pool.give(std::move(value)); }
    ValuePool& pool;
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
  try {
    aside_ = std::thread([this] { run_errands(); });
  } catch (const std::system_error& exception) {
    throw rocketnet::Exception(cannot_start_thread(exception));
  }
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
  const std::lock_guard lock(mutex_);
  errands_.push_back({std::move(work), std::move(done)});
  news_.notify_one();
}

void Backend::run_errands() {
  std::unique_lock lock(mutex_);
  for (;;) {
    news_.wait(lock, [this] { return abandoned_ || !errands_.empty(); });
    if (abandoned_) return;
    const RunOptions errand = std::move(errands_.front());
    errands_.pop_front();
    lock.unlock();
    errand.work();
    const auto report = [this, done = errand.done] {
      if (!abandoned_) done();
    };
    lock.lock();
    while (!abandoned_ && !worker_.submit(report))
      news_.wait_for(lock, std::chrono::milliseconds(1));
  }
}

void Backend::abandon() {
  if (abandoned_) return;
  {
    const std::lock_guard lock(mutex_);
    abandoned_ = true;
  }
  news_.notify_one();
  aside_.join();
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
