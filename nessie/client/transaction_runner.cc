// A transaction's calls, and how each becomes a step in an engine.

#include "client/transaction_runner.h"

#include "client/transaction_scan.h"

namespace nessie::internal {

void TransactionRunner::open(Context& context, EnginePool* engines) {
  reset();
  state_.open(context);
  engines_ = engines;
  options = {.timeout = context.options.timeout};
}

void TransactionRunner::open(EnginePool& engines) {
  if (!engines.inherited()) return open(engines.take()->context(), &engines);
  reset();
  engines_ = &engines;
}

void TransactionRunner::reset() {
  state_.clear();
  conflicts_ = 0;
  wants_snapshot_ = false;
}

bool TransactionRunner::can_block() {
  if (engines_ == nullptr) {
    state_.fail_with({Errc::kInvalidArgument,
                      "a session's transaction cannot wait; read with Session::start, and end "
                      "with Session::commit"});
    return false;
  }
  if (engines_->inherited()) state_.fail_with(used_after_fork());
  return !engines_->inherited();
}

void TransactionRunner::await_step(Engine& engine) {
  while (busy()) engine.poll(Duration::max());
}

void TransactionRunner::run_batch(std::span<Operation> batch) {
  if (busy()) {
    for (Operation& operation : batch) operation.result = fail(transaction_busy());
    return;
  }
  for (const Operation& operation : batch) state_.plan(operation);
  if (state_.must_read() && can_block()) {
    const auto engine = engines_->take();
    start_batch(*engine, {}, {});
    await_step(*engine);
  }
  for (Operation& operation : batch) state_.apply(operation);
}

Result<Outcome> TransactionRunner::run_one(Operation operation) {
  run_batch({&operation, 1});
  return std::move(operation.result);
}

void TransactionRunner::put(const Operation& operation) {
  dropped_write_ = dropped_write_ || busy();
  (void)run_one(operation);
}

void TransactionRunner::erase(std::string_view key, std::optional<std::string_view> table) {
  dropped_write_ = dropped_write_ || busy();
  if (!busy()) state_.erase_unread(key, table);
}

void TransactionRunner::run_scan(TransactionScan& scan, std::size_t wanted) {
  if (!can_block()) return;
  const auto engine = engines_->take();
  start_scan(*engine, scan, wanted, {});
  await_step(*engine);
}

Result<void> TransactionRunner::commit() {
  if (busy()) return fail(transaction_busy());
  if (!can_block()) {
    const Error why = *state_.failure();
    reset();
    return fail(why);
  }
  const auto engine = engines_->take();
  start_commit(*engine, {});
  await_step(*engine);
  return verdict_;
}

void TransactionRunner::start_batch(Engine& engine, std::span<Operation> batch,
                                    std::function<void()> done) {
  for (const Operation& operation : batch) state_.plan(operation);
  phase_ = Phase::kReading;
  batch_ = batch;
  on_read_ = std::move(done);
  engine.start(*this);
}

void TransactionRunner::start_scan(Engine& engine, TransactionScan& scan, std::size_t wanted,
                                   std::function<void()> done) {
  phase_ = Phase::kScanning;
  scan_ = &scan;
  scan_entries_ = wanted;
  on_read_ = std::move(done);
  engine.start(*this);
}

void TransactionRunner::start_commit(Engine& engine, std::function<void(Result<void>)> done) {
  phase_ = Phase::kCommitting;
  on_commit_ = std::move(done);
  engine.start(*this);
}

void TransactionRunner::list_keys(std::vector<KeyUse>& uses) {
  const std::span<TransactionKey> keys = state_.keys();
  if (phase_ == Phase::kReading) {
    for (const std::uint32_t position : state_.queue()) uses.push_back({keys[position].hash});
  } else if (phase_ == Phase::kCommitting) {
    for (const TransactionKey& key : keys) uses.push_back({key.hash, state_.writes(key)});
  }
}

Task<> TransactionRunner::run(Engine& engine, OperationRunner& runner) {
  if (phase_ == Phase::kReading) {
    co_await fetch(engine, runner);
    for (Operation& operation : batch_) state_.apply(operation);
  } else if (phase_ == Phase::kScanning) {
    co_await scan_->gather(engine.context(), runner.tables(), scan_entries_);
  } else if (phase_ == Phase::kCommitting) {
    co_await run_commit(engine, runner);
  } else {
    WaitGroup group(engine.context().scheduler, give_up_at_);
    const Duration pause = std::exchange(pause_, {});
    co_await group.sleep(pause);
  }
}

void TransactionRunner::finish(Engine& engine) {
  // The pause is a step of its own, so that the session's other operations on the keys go on.
  if (pause_ > Duration::zero()) {
    phase_ = Phase::kBackingOff;
    return engine.start(*this);
  }
  if (std::exchange(dropped_write_, false)) state_.fail_with(transaction_busy());
  // A callback may destroy the transaction.
  const Phase ended = std::exchange(phase_, Phase::kIdle);
  if (ended == Phase::kReading || ended == Phase::kScanning) {
    if (on_read_) std::exchange(on_read_, {})();
  } else if (on_commit_) {
    std::exchange(on_commit_, {})(verdict_);
  }
}

}  // namespace nessie::internal

namespace nessie {

Transaction::Transaction(std::unique_ptr<internal::TransactionRunner> runner)
    : runner_(std::move(runner)) {}
Transaction::Transaction(Transaction&& other) noexcept = default;
Transaction& Transaction::operator=(Transaction&& other) noexcept = default;
Transaction::~Transaction() = default;

void Transaction::run(std::span<Operation> batch) { runner_->run_batch(batch); }

Result<Outcome> Transaction::run(Operation operation) {
  return runner_->run_one(std::move(operation));
}

Result<std::string> Transaction::get(std::string_view key) {
  std::string value;
  return run(Operation::get(key, value)).map([&](const Outcome&) { return std::move(value); });
}

Result<std::int64_t> Transaction::increment(std::string_view key, std::int64_t delta,
                                            Expiry expiry) {
  return run(Operation::increment(key, delta, expiry)).map([](const Outcome& sum) {
    return sum.number;
  });
}

void Transaction::put(std::string_view key, std::string_view value, Expiry expiry) {
  runner_->put(Operation::put(key, value, expiry));
}

void Transaction::erase(std::string_view key) { runner_->erase(key, std::nullopt); }

Result<void> Transaction::commit() { return runner_->commit(); }

void Transaction::discard_writes() { runner_->state().discard_writes(); }

Result<Outcome> TransactionTable::run(Operation operation) const {
  operation.table = name_;
  return runner_->run_one(std::move(operation));
}

Result<std::string> TransactionTable::get(std::string_view key) const {
  std::string value;
  return run(Operation::get(key, value)).map([&](const Outcome&) { return std::move(value); });
}

Result<std::int64_t> TransactionTable::increment(std::string_view key, std::int64_t delta,
                                                 Expiry expiry) const {
  return run(Operation::increment(key, delta, expiry)).map([](const Outcome& sum) {
    return sum.number;
  });
}

void TransactionTable::put(std::string_view key, std::string_view value, Expiry expiry) const {
  runner_->put(Operation::put(key, value, expiry).in_table(name_));
}

void TransactionTable::erase(std::string_view key) const { runner_->erase(key, name_); }

Cursor TransactionTable::range(const KeyRange& keys, const RangeOptions& options) const {
  return Cursor(std::make_unique<internal::TransactionScan>(*runner_, name_, keys, options));
}

}  // namespace nessie
