#include "nessie/client.h"

#include <exception>

#include "client/dump.h"
#include "client/engine_pool.h"
#include "client/scheme_requests.h"
#include "client/session_driver.h"
#include "client/store_requests.h"
#include "client/table_scan.h"
#include "client/transaction_runner.h"

namespace nessie {
namespace {

using internal::Engine;
using internal::SessionDriver;
using internal::TransactionRunner;
using internal::used_after_fork;

/// A session that is made in a child of `fork` has no driver.
bool inherited(const std::unique_ptr<SessionDriver>& driver) {
  return driver == nullptr || driver->engine().context().fork.in_child();
}

/// Runs the task that `start` makes from a cluster, on one of the client's engines.
template <class Start>
auto await_task(internal::EnginePool& engines, Start start) {
  using Answer = decltype(engines.take()->await(start(engines.take()->cluster())));
  if (engines.inherited()) return Answer(rocketnet::fail(used_after_fork()));
  const auto engine = engines.take();
  return engine->await(start(engine->cluster()));
}

Result<void> amend(internal::EnginePool& engines, internal::ConfigChange change, Scheme scheme) {
  return await_task(
      engines, [&](internal::Cluster& cluster) { return amend_schemes(cluster, change, scheme); });
}

Result<Version> version_of(const Result<Outcome>& result) {
  if (!result) return rocketnet::fail(result.error());
  return result->version;
}

}  // namespace

Expiry expires_in(std::chrono::milliseconds time_to_live) {
  const Expiry now =
      std::chrono::floor<std::chrono::milliseconds>(std::chrono::system_clock::now());
  return time_to_live < kNever - now ? now + time_to_live : kNever;
}

Session::Session(std::unique_ptr<SessionDriver> driver) : driver_(std::move(driver)) {}
Session::Session(Session&& other) noexcept = default;

Session& Session::operator=(Session&& other) noexcept {
  const Session old(std::exchange(driver_, std::move(other.driver_)));
  return *this;
}

Session::~Session() {
  if (driver_ && inherited(driver_)) rocketnet::internal::never_destroy(std::move(driver_));
}

Result<void> Session::check_room(const Transaction* transaction) const {
  if (inherited(driver_)) return rocketnet::fail(used_after_fork());
  Engine& engine = driver_->engine();
  if (engine.closing()) return rocketnet::fail(Errc::kClosed, "the session has been closed");
  if (engine.open() == Engine::kMaxOpen) {
    return rocketnet::fail(Errc::kWouldBlock, "1,024 operations are open; poll until some end");
  }
  engine.refresh_time();
  if (transaction == nullptr) return {};
  if (transaction->runner_->busy()) return rocketnet::fail(internal::transaction_busy());
  if (transaction->runner_->state().belongs_to(engine.context())) return {};
  return rocketnet::fail(internal::transaction_of_other_store());
}

Result<void> Session::start(Operation& operation, std::function<void(Operation&)> done) {
  if (Result<void> room = check_room(nullptr); !room) return room;
  driver_->engine().start(operation, std::move(done));
  driver_->note_work();
  return {};
}

Transaction Session::begin() {
  Transaction transaction(std::make_unique<TransactionRunner>());
  if (!inherited(driver_)) transaction.runner_->open(driver_->engine().context(), nullptr);
  return transaction;
}

Result<void> Session::start(Transaction& transaction, std::span<Operation> batch,
                            std::function<void()> done) {
  if (Result<void> room = check_room(&transaction); !room) return room;
  transaction.runner_->start_batch(driver_->engine(), batch, std::move(done));
  driver_->note_work();
  return {};
}

Result<void> Session::commit(Transaction& transaction, std::function<void(Result<void>)> done) {
  if (Result<void> room = check_room(&transaction); !room) return room;
  transaction.runner_->start_commit(driver_->engine(), std::move(done));
  driver_->note_work();
  return {};
}

Cursor Session::range(std::string_view table, const KeyRange& keys, const RangeOptions& options) {
  return Cursor(internal::TableScan::make(nullptr, table, keys, options));
}

Result<void> Session::start(Cursor& cursor, std::function<void(Cursor::Page)> done) {
  if (Result<void> room = check_room(nullptr); !room) return room;
  Result<void> started = cursor.scan_->start(driver_->engine(), std::move(done));
  driver_->note_work();
  return started;
}

std::size_t Session::poll(Duration timeout) {
  return inherited(driver_) ? 0 : driver_->poll(timeout);
}

std::size_t Session::open() const { return inherited(driver_) ? 0 : driver_->engine().open(); }

void Session::close() {
  if (inherited(driver_)) return;
  driver_->engine().start_closing();
  driver_->note_work();
}

bool Session::closed() const { return inherited(driver_) || driver_->engine().closed(); }

Result<Client> Client::connect(std::string_view addresses, const ClientOptions& options) {
  auto engines = internal::EnginePool::connect(addresses, options);
  if (!engines) return rocketnet::fail(engines.error());
  return Client(std::move(*engines));
}

Client::Client(std::unique_ptr<internal::EnginePool> engines) : engines_(std::move(engines)) {}
Client::Client(Client&& other) noexcept = default;

Client& Client::operator=(Client&& other) noexcept {
  const Client old(std::exchange(engines_, std::move(other.engines_)));
  return *this;
}

Client::~Client() {
  if (engines_ && engines_->inherited()) rocketnet::internal::never_destroy(std::move(engines_));
}

void Client::run(std::span<Operation> batch) { engines_->run(batch); }

Result<Outcome> Client::run(Operation operation) {
  run({&operation, 1});
  return std::move(operation.result);
}

Result<std::string> Client::get(std::string_view key) {
  std::string value;
  return run(Operation::get(key, value)).map([&](const Outcome&) { return std::move(value); });
}

Result<Outcome> Client::get(std::string_view key, MutableBytes into) {
  return run(Operation::get(key, into));
}

Result<Version> Client::put(std::string_view key, std::string_view value, Expiry expiry) {
  return version_of(run(Operation::put(key, value, expiry)));
}

Result<Version> Client::put_if_absent(std::string_view key, std::string_view value, Expiry expiry) {
  return version_of(run(Operation::put(key, value, expiry).if_absent()));
}

Result<Version> Client::put_if_version(std::string_view key, std::string_view value,
                                       Version expected, Expiry expiry) {
  return version_of(run(Operation::put(key, value, expiry).if_version(expected)));
}

Result<void> Client::erase(std::string_view key) {
  return run(Operation::erase(key)).map([](const Outcome&) {});
}

Result<std::int64_t> Client::increment(std::string_view key, std::int64_t delta, Expiry expiry) {
  return run(Operation::increment(key, delta, expiry)).map([](const Outcome& sum) {
    return sum.number;
  });
}

Result<void> Client::move(std::string_view key, Scheme scheme) {
  return run(Operation::move(key, scheme)).map([](const Outcome&) {});
}

Transaction Client::begin() {
  Transaction transaction(std::make_unique<TransactionRunner>());
  transaction.runner_->open(*engines_);
  return transaction;
}

Result<void> Client::retry(const std::function<bool(Transaction&)>& body) {
  // Each thread keeps the memory of its last transaction for its next.
  thread_local std::unique_ptr<TransactionRunner> spare;
  Transaction transaction(spare ? std::move(spare) : std::make_unique<TransactionRunner>());
  transaction.runner_->open(*engines_);
  Result<void> ended;
  std::exception_ptr thrown;
  do {
    bool wanted = false;
    thrown = nullptr;
    try {
      wanted = body(transaction);
    } catch (...) {
      thrown = std::current_exception();
      if (!thrown) throw;  // The thread is being cancelled.
    }
    if (!wanted) transaction.discard_writes();
    ended = transaction.commit();
  } while (!ended && ended.error().code() == Errc::kAborted);
  spare = std::move(transaction.runner_);
  if (ended && thrown) std::rethrow_exception(thrown);
  return ended;
}

Result<void> Client::create_scheme(Scheme scheme) {
  return amend(*engines_, internal::ConfigChange::kCreate, scheme);
}

Result<void> Client::drop_scheme(Scheme scheme) {
  return await_task(*engines_, [&](internal::Cluster& cluster) {
    return internal::drop_scheme(cluster, scheme);
  });
}

Result<void> Client::set_default_scheme(Scheme scheme) {
  return amend(*engines_, internal::ConfigChange::kSetDefault, scheme);
}

Result<void> Client::accept_loss() {
  Result<void> accepted = engines_->shard_map().fixed()
                              ? await_task(*engines_, internal::accept_losses)
                              : amend(*engines_, internal::ConfigChange::kAcceptLoss, {});
  if (!accepted) return accepted;
  return await_task(*engines_,
                    [](internal::Cluster& cluster) { return repair_tables(cluster, true); });
}

Result<std::vector<SchemeStatus>> Client::schemes() {
  if (engines_->shard_map().fixed()) return rocketnet::fail(internal::no_schemes());
  const std::vector<NodeStatus> nodes = status();
  std::vector<SchemeStatus> sums = sum_schemes(nodes);
  if (sums.empty()) return rocketnet::fail(nodes.front().statistics.error());
  return sums;
}

Result<ScanPage> Client::scan(std::uint64_t cursor, std::size_t slots) {
  return await_task(*engines_,
                    [&](internal::Cluster& cluster) { return scan_index(cluster, cursor, slots); });
}

Result<DumpProgress> Client::dump(const DumpOptions& options) {
  if (engines_->inherited()) return rocketnet::fail(used_after_fork());
  // Connections of its own, since the nodes' records for the dump end with them.
  return rocketnet::internal::catch_errors([&] {
    rocketnet::Worker worker(engines_->options().worker);
    const std::unique_ptr<Engine> engine = engines_->make_engine(worker);
    const Result<DumpProgress> dumped = dump_store(*this, *engine, options);
    engine->close();
    return rocketnet::must(dumped);
  });
}

Result<DumpProgress> Client::restore(const RestoreOptions& options) {
  return internal::restore_store(*this, *engines_, options);
}

Session Client::session(rocketnet::Worker& worker) {
  if (engines_->inherited()) return Session(nullptr);
  return Session(std::make_unique<SessionDriver>(engines_->make_engine(worker)));
}

std::vector<NodeStatus> Client::status() {
  if (engines_->inherited()) return {{{}, rocketnet::fail(used_after_fork())}};
  const auto engine = engines_->take();
  if (!engine->context().has_fixed_map()) return engine->await(ask_for_reports(engine->cluster()));
  return engine->await(internal::ask_for_status(engine->cluster()));
}

Result<void> Client::ping() { return await_task(*engines_, internal::ping_homes); }

const std::string& Client::store_name() const { return engines_->shard_map().store_name; }

ClientStatistics Client::statistics() {
  return engines_->inherited() ? ClientStatistics() : engines_->statistics();
}

}  // namespace nessie
