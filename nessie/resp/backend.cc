#include "resp/backend.h"

namespace nessie::internal::front {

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
  struct Loan {
    Loan(ValuePool& lender, std::string lent) : pool(lender), value(std::move(lent)) {}
    Loan(const Loan&) = delete;
    ~Loan() { pool.give(std::move(value)); }
    ValuePool& pool;
    std::string value;
  };
  const auto loan = std::make_shared<Loan>(*this, std::move(value));
  return {loan, &loan->value};
}

bool KeyQueues::enter(std::string_view key, std::function<void()> on_turn) {
  Line& line = line_of(key);
  if (!std::exchange(line.busy, true)) return true;
  line.waiting.push(std::move(on_turn));
  return false;
}

void KeyQueues::leave(std::string_view key) {
  Line& line = line_of(key);
  line.busy = !line.waiting.empty();
  if (line.busy) line.waiting.pop()();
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

void Backend::run_aside(std::function<void()> work, std::function<void()> done) {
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

const std::vector<NodeStatus>& Backend::census(Time since) {
  if (census_begun_ < since) {
    census_begun_ = Clock::now();
    census_ = client_.status();
    census_ended_ = Clock::now();
  }
  return census_;
}

// A node counts its keys one by one, and some clients ask for INFO on every connection.
const std::vector<NodeStatus>& Backend::quick_census(Time since) {
  constexpr Duration kSlow = std::chrono::milliseconds(250);
  const Duration took = census_ended_ - census_begun_;
  return took > kSlow && since < census_ended_ + 10 * took ? census_ : census(since);
}

}  // namespace nessie::internal::front
