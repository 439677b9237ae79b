#include "client/engine_pool.h"

#include <algorithm>
#include <new>

#include "client/discovery.h"

namespace nessie::internal {
namespace {

using std::chrono::milliseconds;

/// How often an unused engine frees retired entries and returns the leases that nodes ask for.
constexpr Duration kTickerInterval = milliseconds(40);
/// A client without leases polls only to answer liveness probes.
constexpr Duration kIdlePollInterval = milliseconds(500);
/// How long a new client waits for a node other than the one it was given.
constexpr Duration kFirstWait = milliseconds(1000);
constexpr Duration kGrowthWait = milliseconds(500);
constexpr Duration kGrowAgainAfter = milliseconds(5000);

thread_local std::size_t last_engine = 0;

Task<> connect_nodes(Cluster& cluster, Duration wait) {
  Context& context = cluster.context();
  WaitGroup group(context.scheduler, context.scheduler.now() + wait);
  for (unsigned node = 0; node < context.nodes(); ++node) cluster.dial(node);
  for (unsigned node = 0; node < context.nodes(); ++node) co_await cluster.reach(group, node);
}

}  // namespace

struct EnginePool::PooledEngine {
  explicit PooledEngine(const EnginePool& engines)
      : worker(engines.options_.worker), engine(engines.make_engine(worker)) {}

  std::mutex mutex;
  rocketnet::Worker worker;
  std::unique_ptr<Engine> engine;
  std::uint64_t operations_at_last_tick = 0;
  /// Whether it could reach each node at its last tick.
  std::array<std::atomic<bool>, kMaxNodes> reachable{};

  void note_reachable() {
    for (unsigned node = 0; node < engine->context().nodes(); ++node) {
      reachable[node] = engine->cluster().link(node) != nullptr;
    }
  }

  [[nodiscard]] bool is_idle() const {
    return std::ranges::all_of(std::span(reachable).first(engine->context().nodes()),
                               std::identity()) &&
           engine->cluster().holds_nothing() && !engine->cluster().has_pending_work();
  }

  [[nodiscard]] bool reaches_as_far_as(const PooledEngine& other) const {
    return std::ranges::equal(reachable, other.reachable,
                              [](bool ours, bool theirs) { return ours || !theirs; });
  }
};

Result<std::unique_ptr<EnginePool>> EnginePool::connect(std::string_view addresses,
                                                        const ClientOptions& options) {
  if (options.timeout <= Duration::zero())
    return fail(Errc::kInvalidArgument, "the timeout must be above 0");
  try {
    return rocketnet::internal::catch_errors([&] {
      return std::make_unique<EnginePool>(rocketnet::must(discover(addresses, options)), options);
    });
  } catch (const std::bad_alloc&) {
    return fail(Errc::kNoMemory, "cannot allocate memory for the client");
  }
}

EnginePool::EnginePool(std::shared_ptr<ShardMapCache> shard_map_cache, const ClientOptions& options)
    : shard_map_cache_(std::move(shard_map_cache)),
      options_(options),
      cache_(options.cache_bytes > 0 ? std::make_shared<Cache>(options.cache_bytes) : nullptr) {
  engines_[0] = make_pooled(shard_map().data_nodes() == 1
                                ? std::min<Duration>(options.timeout, std::chrono::hours(1))
                                : std::min(options.timeout, kFirstWait));
  for (unsigned node = 0; node < shard_map().shards; ++node) {
    const std::optional<Error>& failure = engines_[0]->engine->cluster().failure(node);
    if (failure && (failure->code() == Errc::kProtocol || failure->code() == Errc::kDenied)) {
      throw rocketnet::Exception(*failure);
    }
  }
  count_ = 1;
  // A simulation has only one thread.
  if (options.worker.environment == nullptr) ticker_ = std::thread([this] { tick_idle_engines(); });
}

EnginePool::~EnginePool() {
  {
    const std::lock_guard lock(stop_mutex_);
    stopping_ = true;
  }
  stop_signal_.notify_one();
  if (ticker_.joinable()) ticker_.join();
  for (std::size_t i = 0; i < count_; ++i) engines_[i]->engine->close();
}

std::unique_ptr<Engine> EnginePool::make_engine(rocketnet::Worker& worker) const {
  return std::make_unique<Engine>(worker, shard_map_cache_, options_, cache_);
}

std::unique_ptr<EnginePool::PooledEngine> EnginePool::make_pooled(Duration wait) const {
  auto pooled = std::make_unique<PooledEngine>(*this);
  pooled->engine->await(connect_nodes(pooled->engine->cluster(), wait));
  pooled->note_reachable();
  return pooled;
}

void EnginePool::run(std::span<Operation> batch) {
  // More at once would not share round trips any better, and would outlast the grace period.
  constexpr std::size_t kMaxAtOnce = 256;
  if (inherited()) [[unlikely]] {
    for (Operation& operation : batch) operation.result = fail(used_after_fork());
    return;
  }
  const Handle engine = take();
  for (Operation& operation : batch) {
    while (engine->open() == kMaxAtOnce) engine->poll(Duration::max());
    engine->start(operation);
  }
  while (engine->open() > 0) engine->poll(Duration::max());
}

EnginePool::Handle EnginePool::take() {
  for (int pass = 0; pass < 2; ++pass) {
    const std::size_t count = count_.load(std::memory_order_acquire);
    for (std::size_t i = 0; i < count; ++i, ++last_engine) {
      if (last_engine >= count) last_engine = 0;
      PooledEngine& pooled = *engines_[last_engine];
      std::unique_lock lock(pooled.mutex, std::try_to_lock);
      if (lock) return make_handle(pooled, std::move(lock));
    }
    if (pass == 0 && !ticking_.load()) grow();
  }
  PooledEngine& pooled = *engines_[last_engine % count_];
  return make_handle(pooled, std::unique_lock(pooled.mutex));
}

EnginePool::Handle EnginePool::make_handle(PooledEngine& pooled,
                                           std::unique_lock<std::mutex> lock) {
  if (ticker_idle_.load(std::memory_order_relaxed)) [[unlikely]] {
    pooled.engine->idle();  // A node may have said meanwhile that it is closing.
    const std::lock_guard stop(stop_mutex_);
    ticker_idle_ = false;
    stop_signal_.notify_one();
  }
  return {std::move(lock), *pooled.engine};
}

void EnginePool::grow() {
  const std::unique_lock lock(growth_mutex_, std::try_to_lock);
  const std::size_t count = count_;
  if (!lock || count == kMaxEngines || Clock::now() < grow_after_) return;
  std::unique_ptr<PooledEngine> pooled;
  try {
    pooled = make_pooled(kGrowthWait);
  } catch (const std::exception&) {
    pooled = nullptr;  // Out of descriptors or memory: threads share the existing engines.
  }
  // A stopped node serves the connections that it has, but takes no new ones.
  if (!pooled || !pooled->reaches_as_far_as(*engines_[0])) {
    grow_after_ = Clock::now() + kGrowAgainAfter;
    return;
  }
  engines_[count] = std::move(pooled);
  last_engine = count;
  count_.store(count + 1, std::memory_order_release);
}

void EnginePool::tick_idle_engines() {
  std::unique_lock stop(stop_mutex_);
  for (bool all_idle = false; !stopping_;) {
    const bool was_idle = ticker_idle_;
    stop_signal_.wait_for(stop, was_idle ? kIdlePollInterval : kTickerInterval,
                          [&] { return stopping_ || ticker_idle_ != was_idle; });
    // This is set before the engines are looked at, so that whoever takes one afterwards sees it.
    ticker_idle_ = all_idle;
    all_idle = tick_once();
    if (!all_idle) ticker_idle_ = false;
  }
}

bool EnginePool::tick_once() {
  bool all_idle = true;
  ticking_ = true;
  for (std::size_t i = 0; i < count_; ++i) {
    PooledEngine& pooled = *engines_[i];
    const std::unique_lock lock(pooled.mutex, std::try_to_lock);
    if (!lock) {
      all_idle = false;
      continue;
    }
    const std::uint64_t operations = pooled.engine->context().statistics.operations;
    pooled.note_reachable();
    const bool unused = std::exchange(pooled.operations_at_last_tick, operations) == operations;
    if (unused) pooled.engine->idle();
    all_idle = all_idle && unused && pooled.is_idle();
  }
  ticking_ = false;
  return all_idle;
}

ClientStatistics EnginePool::statistics() {
  using S = ClientStatistics;
  S total;
  for (std::size_t i = 0; i < count_; ++i) {
    const std::lock_guard lock(engines_[i]->mutex);
    const S part = engines_[i]->engine->statistics();
    for (const auto count : {&S::operations, &S::requests, &S::retries, &S::cache_hits,
                             &S::late_reads, &S::migrations, &S::repairs, &S::network_batches,
                             &S::network_operations, &S::network_atomics, &S::network_bytes}) {
      total.*count += part.*count;
    }
  }
  return total;
}

}  // namespace nessie::internal
