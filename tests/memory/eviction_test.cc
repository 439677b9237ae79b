// What a cache keeps, though its node sees none of the reads.

#include <cmath>
#include <list>
#include <random>
#include <unordered_map>

#include "memory/measured_node.h"

namespace nessie::test {
namespace {

class Eviction : public PolicyTest {};

TEST_P(Eviction, KeysThatAreOnlyReadOutlastAScanOfFiveTimesTheMemory) {
  constexpr std::uint64_t kHot = 300;
  for (const auto& [scheme, mode] :
       {std::pair("shm", Mode::kClient), std::pair("tcp", Mode::kServer)}) {
    MeasuredNode node(GetParam(), {.memory_bytes = 4 * kMiB, .evict = true, .scheme = scheme});
    Client writer = node.connect(mode);
    // Every span has some of the hot keys, and the writer is not the reader.
    ASSERT_EQ(put_keys(writer, 0, 5 * kHot, 1900), 5 * kHot);
    for (int round = 0; round < 8; ++round) {
      Client reader = node.connect(mode);
      ASSERT_EQ(count_keys(reader, 0, 5 * kHot, 5), kHot);
    }
    ASSERT_EQ(put_keys(writer, 10'000, 20'000, 1900), 20'000);
    EXPECT_GE(count_keys(writer, 0, 5 * kHot, 5), kHot * 98 / 100) << scheme;
    EXPECT_LT(count_keys(writer, 1, 5 * kHot, 5), kHot / 2) << scheme;
    EXPECT_GT(totals(writer).used_bytes, 4 * kMiB * 85 / 100) << scheme;
  }
}

TEST_P(Eviction, MemoryPassesToTheKeysAndSizesThatAreUsedNow) {
  MeasuredNode node(GetParam(), {.memory_bytes = 4 * kMiB, .evict = true});
  Client client = node.connect();
  std::uint64_t first = 0;
  for (const std::size_t bytes : {4000, 100'000, 9000}) {
    const std::uint64_t end = first + 2'800'000 / bytes;
    // The last size's keys were used as often as the counters can tell, and are used no more.
    std::uint64_t hits = 0;
    for (int round = 0; round < 200 && (round < 16 || hits < end - first); ++round) {
      hits = 0;
      for (std::uint64_t key = first; key < end; ++key) {
        const bool hit = client.get(numbered_key(key)).has_value();
        hits += hit ? 1 : 0;
        if (!hit) must(client.put(numbered_key(key), std::string(bytes, 'v')));
      }
    }
    EXPECT_EQ(hits, end - first) << bytes;
    first = end;
  }
}

/// The share of the second half of `trace`, scans apart, that a perfect LRU cache would hit.
double lru_hit_ratio(const std::vector<std::uint64_t>& trace, std::uint64_t keys,
                     std::size_t capacity) {
  std::list<std::uint64_t> order;
  std::unordered_map<std::uint64_t, std::list<std::uint64_t>::iterator> places;
  double hits = 0;
  double counted = 0;
  for (std::size_t i = 0; i < trace.size(); ++i) {
    const auto [place, missed] = places.try_emplace(trace[i]);
    if (!missed) order.erase(place->second);
    place->second = order.insert(order.begin(), trace[i]);
    if (order.size() > capacity) {
      places.erase(order.back());
      order.pop_back();
    }
    if (i < trace.size() / 2 || trace[i] >= keys) continue;
    ++counted;
    hits += missed ? 0 : 1;
  }
  return hits / counted;
}

TEST_P(Eviction, BeatsLruAtZipfWithRoomForATenth) {
  if (scaled(0, 1) == 1) GTEST_SKIP() << "it needs many requests, and runs in the release build";
  constexpr std::uint64_t kKeys = 40'000;
  constexpr std::size_t kBatch = 32;
  std::vector<double> weights(kKeys);
  for (std::size_t rank = 0; rank < kKeys; ++rank) weights[rank] = std::pow(rank + 1, -0.99);
  std::discrete_distribution<std::uint64_t> zipf(weights.begin(), weights.end());
  std::mt19937_64 random(1);  // NOLINT(cert-*): the same trace each time.
  const std::string value(950, 'v');

  for (const bool scans : {false, true}) {
    std::vector<std::uint64_t> trace(8 * kKeys);
    for (std::size_t i = 0; i < trace.size(); ++i) {
      trace[i] = scans && i >= trace.size() / 2 && i % 2 == 0 ? kKeys + i : zipf(random);
    }
    MeasuredNode node(GetParam(), {.memory_bytes = 4 * kMiB, .evict = true});
    Client client = node.connect();
    std::array<std::string, kBatch> keys;
    std::array<std::string, kBatch> found;
    std::vector<Operation> gets;
    std::vector<Operation> puts;
    double hits = 0;
    double counted = 0;
    for (std::size_t first = 0; first < trace.size(); first += kBatch, gets.clear(), puts.clear()) {
      for (std::size_t i = 0; i < kBatch; ++i) {
        keys.at(i) = numbered_key(trace[first + i]);
        gets.push_back(Operation::get(keys.at(i), found.at(i)));
      }
      client.run(gets);
      for (std::size_t i = 0; i < kBatch; ++i) {
        if (!gets[i].result) puts.push_back(Operation::put(keys.at(i), value));
        if (first < trace.size() / 2 || trace[first + i] >= kKeys) continue;
        ++counted;
        hits += gets[i].result ? 1 : 0;
      }
      client.run(puts);
      for (const Operation& put : puts) ASSERT_OK(put.result);
    }
    const double lru = lru_hit_ratio(trace, kKeys, kKeys / 10);
    fmt::print("{:.4f} with {} keys; LRU {:.4f}\n", hits / counted, totals(client).keys, lru);
    EXPECT_GT(hits / counted, lru + (scans ? 0.15 : 0.05));
  }
}

NESSIE_TEST_BOTH_POLICIES(Eviction);

}  // namespace
}  // namespace nessie::test
