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

bool KeyLocks::lock(std::size_t number, std::function<void()> on_locked) {
  Stripe& stripe = stripes_[number];
  if (!std::exchange(stripe.busy, true)) return true;
  stripe.waiting.push(std::move(on_locked));
  return false;
}

void KeyLocks::unlock(std::size_t number) {
  Stripe& stripe = stripes_[number];
  stripe.busy = !stripe.waiting.empty();
  if (stripe.busy) stripe.waiting.pop()();
}

Backend::Backend(Client& client, rocketnet::Worker& worker)
    : client_(client), worker_(worker), session_(client.session(worker)) {
  background_.start();
}

template <class Start>
void Backend::in_turn(Start start) {
  if (abandoned_) return;
  if (!waiting_.empty() || session_->open() == kMaxOpen) return waiting_.push(std::move(start));
  ROCKET_CHECK(start());
}

void Backend::defer_operations(std::span<const std::size_t> locks) {
  for (const std::size_t lock : locks) deferred_.try_emplace(lock);
}

void Backend::resume_operations(std::span<const std::size_t> locks) {
  for (const std::size_t lock : locks) {
    const auto kept = deferred_.extract(lock);
    if (kept.empty()) continue;
    for (auto& [operation, done] : kept.mapped()) start(*operation, std::move(done));
  }
}

void Backend::start(Operation& operation, Callback done) {
  if (!deferred_.empty()) [[unlikely]] {
    const auto kept = deferred_.find(KeyLocks::number_of(operation.key));
    if (kept != deferred_.end()) return kept->second.push_back({&operation, std::move(done)});
  }
  in_turn([this, &operation, done = std::move(done)]() mutable {
    return session_->start(operation, std::move(done));
  });
}

void Backend::start(Transaction& transaction, std::span<Operation> batch,
                    std::function<void()> done) {
  in_turn([this, &transaction, batch, done = std::move(done)]() mutable {
    return session_->start(transaction, batch, std::move(done));
  });
}

void Backend::commit(Transaction& transaction, std::function<void(Result<void>)> done) {
  in_turn([this, &transaction, done = std::move(done)]() mutable {
    return session_->commit(transaction, std::move(done));
  });
}

Transaction Backend::take_transaction() {
  if (spare_transactions_.empty()) return session_->begin();
  Transaction transaction = std::move(spare_transactions_.back());
  spare_transactions_.pop_back();
  return transaction;
}

void Backend::recycle(Transaction transaction) {
  constexpr std::size_t kMaxSpares = 64;
  if (spare_transactions_.size() < kMaxSpares) {
    spare_transactions_.push_back(std::move(transaction));
  }
}

void Backend::poll(Duration timeout) {
  while (!waiting_.empty() && session_->open() < kMaxOpen) ROCKET_CHECK(waiting_.pop()());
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
