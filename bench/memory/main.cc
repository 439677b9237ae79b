// How a store grows, and what a cache keeps.

#include <atomic>
#include <future>
#include <numeric>
#include <thread>

#include "common/measure.h"
#include "memory/key_store.h"
#include "nessie/workload.h"

namespace rocket::bench {
namespace {

constexpr std::size_t kBatch = 32;

struct Plan {
  std::string address;
  std::uint64_t keys = 1'000'000;
  std::uint64_t value_bytes = 256;
  std::uint64_t requests = 10'000'000;
  bool scan = false;

  rocketnet::Settings settings() {
    using rocketnet::into;
    return {
        {"keys", "N", "How many keys there are (default 1000000)",
         into(keys, rocketnet::parse_count)},
        {"size", "SIZE", "Of each value (default 256)", into(value_bytes, rocketnet::parse_size)}};
  }
};

/// Puts the keys from 0 up to `end`, and keeps `loaded` up to date.
void load(KeyStore& store, std::uint64_t end, std::string_view value,
          std::atomic<std::uint64_t>& loaded) {
  std::vector<std::uint64_t> batch;
  for (std::uint64_t first = 0; first < end; first += kBatch) {
    batch.resize(std::min<std::uint64_t>(kBatch, end - first));
    std::iota(batch.begin(), batch.end(), first);
    store.put(batch, value);
    loaded.store(first + batch.size(), std::memory_order_release);
  }
}

/// Gets keys that have been loaded until told to stop, and returns the longest that one took.
Duration probe(const std::stop_token& stop, KeyStore& store, std::string_view value,
               const std::atomic<std::uint64_t>& loaded) {
  // It leaves the cores to the others, and still meets any pause that is long enough to matter.
  constexpr std::chrono::microseconds kBetweenGets{200};
  std::vector<std::size_t> absent;
  Duration longest{};
  for (std::uint64_t turn = 0; !stop.stop_requested(); ++turn) {
    std::this_thread::sleep_for(kBetweenGets);
    const std::uint64_t count = loaded.load(std::memory_order_acquire);
    const std::uint64_t key = scatter(turn) % std::max<std::uint64_t>(count, 1);
    const auto begun = Clock::now();
    store.get({&key, 1}, value, absent);
    if (turn > 0) longest = std::max(longest, Clock::now() - begun);  // The first connects.
    if (count > 0 && !absent.empty()) give_up("a key that was put is absent");
  }
  return longest;
}

void grow(const Plan& plan) {
  const std::string value(plan.value_bytes, 'v');
  const auto writer = KeyStore::connect(plan.address);
  const auto reader = KeyStore::connect(plan.address);
  std::atomic<std::uint64_t> loaded = 0;
  std::packaged_task<Duration(std::stop_token)> probing(
      [&](const std::stop_token& stop) { return probe(stop, *reader, value, loaded); });
  std::future<Duration> longest = probing.get_future();
  std::jthread prober(std::move(probing));

  const auto begun = Clock::now();
  load(*writer, plan.keys, value, loaded);
  const std::chrono::duration<double> taken = Clock::now() - begun;
  prober.request_stop();
  const std::chrono::duration<double, std::milli> pause = longest.get();
  if (writer->count_keys() != plan.keys)
    give_up("the store does not have every key; was it empty?");
  report({{"puts_per_s", static_cast<double>(plan.keys) / taken.count()},
          {"longest_get_ms", pause.count()}});
}

// The first half of the requests warms the cache. With a scan, every other request of the second
// half is for a key that is never wanted again, and does not count.
void hits(const Plan& plan) {
  const std::string value(plan.value_bytes, 'v');
  const auto store = KeyStore::connect(plan.address);
  if (plan.address.starts_with("redis://")) {
    std::atomic<std::uint64_t> loaded = 0;
    load(*store, plan.keys / 10, value, loaded);
    store->limit_to_present_size();
  }
  std::vector<double> weights(plan.keys);
  for (std::size_t rank = 0; rank < weights.size(); ++rank)
    weights[rank] = std::pow(rank + 1, -0.99);
  std::discrete_distribution<std::uint64_t> zipf(weights.begin(), weights.end());
  std::mt19937_64 random(1);  // Every store gets the same requests.

  std::vector<std::uint64_t> batch(kBatch);
  std::vector<std::uint64_t> missed;
  std::vector<std::size_t> absent;
  std::uint64_t next_scanned = plan.keys;
  double counted = 0;
  double misses = 0;
  for (std::uint64_t done = 0; done < plan.requests; done += kBatch) {
    const bool warm = done >= plan.requests / 2;
    for (std::size_t i = 0; i < kBatch; ++i) {
      batch[i] = warm && plan.scan && i % 2 == 0 ? next_scanned++ : zipf(random);
      counted += warm && batch[i] < plan.keys ? 1 : 0;
    }
    store->get(batch, value, absent);
    missed.clear();
    for (const std::size_t i : absent) {
      missed.push_back(batch[i]);
      misses += warm && batch[i] < plan.keys ? 1 : 0;
    }
    store->put(missed, value);
  }
  if (counted == 0) give_up("give more --requests");
  report({{"hit_percent", 100 * (1 - misses / counted)},
          {"stored_percent",
           100.0 * static_cast<double>(store->count_keys()) / static_cast<double>(plan.keys)}});
}

}  // namespace
}  // namespace rocket::bench

int main(int argc, char** argv) {
  namespace bench = rocket::bench;
  bench::Plan plan;
  rocketnet::Settings of_hits = plan.settings();
  of_hits.push_back({"requests", "N",
                     "How many gets, of which half warm the cache (default 10000000)",
                     rocketnet::into(plan.requests, rocketnet::parse_count)});
  of_hits.push_back({"scan", "", "Pass a scan through the cache once it is warm",
                     rocketnet::into(plan.scan, rocketnet::parse_switch)});
  return rocket::cli::run(
      {"memory",
       "Measure how Nessie or a Redis grows, and what it evicts",
       {bench::command("memory", "grow", "Fill an empty store, and time gets meanwhile",
                       "shm://demo", plan.address, plan.settings(), [&] { bench::grow(plan); }),
        bench::command("memory", "hits", "Get keys at Zipf 0.99, and put those that are absent",
                       "redis://127.0.0.1:6379", plan.address, of_hits,
                       [&] { bench::hits(plan); })}},
      argc, argv);
}
