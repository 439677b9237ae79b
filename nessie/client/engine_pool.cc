#include "client/engine_pool.h"

#include <algorithm>
#include <new>
#include <system_error>

#include "client/discovery.h"

namespace nessie::internal {
namespace {

using std::chrono::milliseconds;

/// How soon a client that nobody is calling recycles its garbage and returns wanted leases.
constexpr Duration kJanitorEvery = milliseconds(40);
/// One that holds nothing has only its nodes' probes to answer.
constexpr Duration kDozeFor = milliseconds(500);
/// How long a new client waits for a node other than the one it was given.
constexpr Duration kFirstWait = milliseconds(1000);
constexpr Duration kGrowthWait = milliseconds(500);
constexpr Duration kGrowAgainAfter = milliseconds(5000);

thread_local std::size_t last_lane = 0;

Task<> meet_nodes(Cluster& cluster, Duration wait) {
  Context& context = cluster.context();
  WaitGroup fiber(context.scheduler, context.scheduler.now() + wait);
  for (unsigned node = 0; node < context.nodes(); ++node) cluster.dial(node);
  for (unsigned node = 0; node < context.nodes(); ++node) co_await cluster.reach(fiber, node);
}

}  // namespace

struct EnginePool::Lane {
  explicit Lane(const EnginePool& engines)
      : worker(engines.options_.worker), engine(engines.make_engine(worker)) {}

  std::mutex mutex;
  rocketnet::Worker worker;
  std::unique_ptr<Engine> engine;
  std::uint64_t operations_at_last_tick = 0;
  /// Whether it could reach each node when it was last tended.
  std::array<std::atomic<bool>, kMaxNodes> reachable{};

  void note_reachable() {
    for (unsigned node = 0; node < engine->context().nodes(); ++node) {
      reachable[node] = engine->cluster().link(node) != nullptr;
    }
  }

  [[nodiscard]] bool has_no_chores() const {
    return std::ranges::all_of(std::span(reachable).first(engine->context().nodes()),
                               std::identity()) &&
           engine->cluster().holds_nothing() && !engine->cluster().restless();
  }

  [[nodiscard]] bool reaches_as_far_as(const Lane& other) const {
    return std::ranges::equal(reachable, other.reachable,
                              [](bool ours, bool theirs) { return ours || !theirs; });
  }
};

Result<std::unique_ptr<EnginePool>> EnginePool::connect(std::string_view addresses,
                                                        const ClientOptions& options) {
  if (options.timeout <= Duration::zero())
    return fail(Errc::kInvalidArgument, "the timeout must be above 0");
  try {
    return std::make_unique<EnginePool>(rocketnet::must(discover(addresses, options)), options);
  } catch (const rocketnet::Exception& exception) {
    return fail(exception.error());
  } catch (const std::system_error& exception) {
    return fail(cannot_start_thread(exception));
  } catch (const std::bad_alloc&) {
    return fail(Errc::kNoMemory, "cannot allocate memory for the client");
  }
}

EnginePool::EnginePool(std::shared_ptr<ShardMapCache> shard_map_cache, const ClientOptions& options)
    : shard_map_cache_(std::move(shard_map_cache)),
      options_(options),
      cache_(options.cache_bytes > 0 ? std::make_shared<Cache>(options.cache_bytes) : nullptr) {
  engines_[0] =
      make_lane(shard_map().shards == 1 ? std::min<Duration>(options.timeout, std::chrono::hours(1))
                                        : std::min(options.timeout, kFirstWait));
  for (unsigned node = 0; node < shard_map().shards; ++node) {
    const std::optional<Error>& failure = engines_[0]->engine->cluster().failure(node);
    if (failure && (failure->code() == Errc::kProtocol || failure->code() == Errc::kDenied)) {
      throw rocketnet::Exception(*failure);
    }
  }
  count_ = 1;
  // A simulation has only one thread.
  if (options.worker.environment == nullptr)
    janitor_ = std::thread([this] { tick_idle_engines(); });
}

EnginePool::~EnginePool() {
  {
    const std::lock_guard lock(stop_mutex_);
    stopping_ = true;
  }
  stop_signal_.notify_one();
  if (janitor_.joinable()) janitor_.join();
  for (std::size_t i = 0; i < count_; ++i) engines_[i]->engine->leave();
}

std::unique_ptr<Engine> EnginePool::make_engine(rocketnet::Worker& worker) const {
  return std::make_unique<Engine>(worker, shard_map_cache_, options_, cache_);
}

std::unique_ptr<EnginePool::Lane> EnginePool::make_lane(Duration wait) const {
  auto lane = std::make_unique<Lane>(*this);
  lane->engine->await(meet_nodes(lane->engine->cluster(), wait));
  lane->note_reachable();
  return lane;
}

EnginePool::Turn EnginePool::take() {
  for (int sweep = 0; sweep < 2; ++sweep) {
    const std::size_t count = count_.load(std::memory_order_acquire);
    for (std::size_t i = 0; i < count; ++i, ++last_lane) {
      if (last_lane >= count) last_lane = 0;
      Lane& lane = *engines_[last_lane];
      std::unique_lock lock(lane.mutex, std::try_to_lock);
      if (lock) return turn_on(lane, std::move(lock));
    }
    if (sweep == 0 && !ticking_.load()) grow();
  }
  Lane& lane = *engines_[last_lane % count_];
  return turn_on(lane, std::unique_lock(lane.mutex));
}

EnginePool::Turn EnginePool::turn_on(Lane& lane, std::unique_lock<std::mutex> lock) {
  if (dozing_.load(std::memory_order_relaxed)) [[unlikely]] {
    lane.engine->idle();  // A node may have said meanwhile that it is closing.
    const std::lock_guard stop(stop_mutex_);
    dozing_ = false;
    stop_signal_.notify_one();
  }
  return {std::move(lock), *lane.engine};
}

void EnginePool::grow() {
  const std::unique_lock lock(growth_mutex_, std::try_to_lock);
  const std::size_t count = count_;
  if (!lock || count == kMaxEngines || Clock::now() < grow_after_) return;
  std::unique_ptr<Lane> lane;
  try {
    lane = make_lane(kGrowthWait);
  } catch (const std::exception&) {
    lane =
        nullptr;  // Out of descriptors or memory: the threads can share the lanes that there are.
  }
  // A stopped node serves the connections that it has, but takes no new ones.
  if (!lane || !lane->reaches_as_far_as(*engines_[0])) {
    grow_after_ = Clock::now() + kGrowAgainAfter;
    return;
  }
  engines_[count] = std::move(lane);
  last_lane = count;
  count_.store(count + 1, std::memory_order_release);
}

void EnginePool::tick_idle_engines() {
  std::unique_lock stop(stop_mutex_);
  for (bool at_rest = false; !stopping_;) {
    const bool dozed = dozing_;
    stop_signal_.wait_for(stop, dozed ? kDozeFor : kJanitorEvery,
                          [&] { return stopping_ || dozing_ != dozed; });
    // Said before the lanes are looked at, so that whoever takes one afterwards sees it.
    dozing_ = at_rest;
    at_rest = tick_once();
    if (!at_rest) dozing_ = false;
  }
}

bool EnginePool::tick_once() {
  bool at_rest = true;
  ticking_ = true;
  for (std::size_t i = 0; i < count_; ++i) {
    Lane& lane = *engines_[i];
    const std::unique_lock lock(lane.mutex, std::try_to_lock);
    if (!lock) {
      at_rest = false;
      continue;
    }
    const std::uint64_t operations = lane.engine->context().statistics.operations;
    lane.note_reachable();
    const bool unused = std::exchange(lane.operations_at_last_tick, operations) == operations;
    if (unused) lane.engine->idle();
    at_rest = at_rest && unused && lane.has_no_chores();
  }
  ticking_ = false;
  return at_rest;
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
