#include "nessie/ordered_run.h"

#include <future>
#include <numeric>
#include <optional>
#include <thread>

#include "common/metronome.h"
#include "nessie/ordered_stores.h"

namespace rocket::bench {
namespace {

constexpr Duration kShareWindow = std::chrono::milliseconds(10);

double mean_of_second_half(std::span<const double> shares) {
  const auto half = shares.subspan(shares.size() / 2);
  return std::accumulate(half.begin(), half.end(), 0.0) / static_cast<double>(half.size());
}

/// How long the shares took to come within a tenth of where they settled.
double settling_ms(std::span<const double> shares) {
  const double settled = mean_of_second_half(shares);
  const auto near =
      std::ranges::find_if(shares, [&](double share) { return std::abs(share - settled) <= 0.1; });
  return std::chrono::duration<double, std::milli>((near - shares.begin()) * kShareWindow).count();
}

class TableRun {
 public:
  explicit TableRun(const Plan& plan)
      : plan_(plan),
        store_(connect_to_table(plan)),
        data_(plan.keys),
        popularity_(plan.keys, plan.skew) {}

  Figures measure() {
    Figures figures;
    if (plan_.load) figures.emplace_back("loaded_per_s", load());
    announce_ready(plan_.address);
    const nessie::ClientStatistics before = statistics();
    std::vector<std::future<Part>> threads = start(plan_.threads, plan_.timing);
    const std::uint64_t in_spike = plan_.spike_threads > 0 ? make_spike(figures) : 0;
    Part total;
    for (std::future<Part>& thread : threads) {
      const Part part = thread.get();
      total.rate += part.rate;
      total.operations += part.operations;
      total.latencies.merge(part.latencies);
    }
    for (auto& figure : total.latencies.figures()) figures.push_back(std::move(figure));
    figures.emplace_back("operations_per_s", total.rate);
    if (!store_.nessie) return figures;
    const auto each = [&, after = statistics()](const char* name, auto counter) {
      figures.emplace_back(name, static_cast<double>(after.*counter - before.*counter) /
                                     static_cast<double>(total.operations + in_spike));
    };
    each("requests_each", &nessie::ClientStatistics::requests);
    each("network_operations_each", &nessie::ClientStatistics::network_operations);
    each("network_batches_each", &nessie::ClientStatistics::network_batches);
    return figures;
  }

 private:
  /// What one thread did.
  struct Part {
    double rate = 0;
    std::uint64_t operations = 0;  ///< The warm-up's too.
    Latencies latencies;
  };

  [[nodiscard]] nessie::ClientStatistics statistics() const {
    return store_.nessie ? store_.nessie->statistics() : nessie::ClientStatistics();
  }

  /// Returns the entries that it put each second.
  double load() {
    constexpr std::size_t kAtOnce = 65536;
    std::vector<std::uint32_t> ranks(plan_.keys);
    std::iota(ranks.begin(), ranks.end(), 0);
    if (plan_.shuffle) std::ranges::shuffle(ranks, std::mt19937_64());
    const auto driver = store_.open();
    const auto began = Clock::now();
    std::vector<OrderedEntry> entries;
    for (const std::uint32_t rank : ranks) {
      const std::uint64_t position = data_.position(rank);
      entries.push_back({OrderedKey(position), data_.value(position)});
      if (entries.size() < kAtOnce && rank != ranks.back()) continue;
      driver->load(entries, !plan_.shuffle);
      entries.clear();
    }
    driver->finish_loading();
    return static_cast<double>(plan_.keys) /
           std::chrono::duration<double>(Clock::now() - began).count();
  }

  std::vector<std::future<Part>> start(std::size_t count, const Timing& timing) {
    std::vector<std::future<Part>> threads;
    for (std::size_t i = 0; i < count; ++i) {
      threads.push_back(std::async(std::launch::async, [this, timing] { return work(timing); }));
    }
    return threads;
  }

  /// The share of the operations that went to the node, in each window until `end`.
  std::vector<double> watch_shares(Clock::time_point end) const {
    std::vector<double> shares;
    nessie::ClientStatistics last = statistics();
    for (auto due = Clock::now() + kShareWindow; shares.empty() || due <= end;
         due += kShareWindow) {
      std::this_thread::sleep_until(due);
      const nessie::ClientStatistics before = std::exchange(last, statistics());
      const auto operations = static_cast<double>(last.operations - before.operations);
      // A window without operations tells nothing new.
      shares.push_back(operations > 0
                           ? static_cast<double>(last.requests - before.requests) / operations
                       : shares.empty() ? 0
                                        : shares.back());
    }
    return shares;
  }

  /// Adds the figures of how the selector follows it, and returns how many operations it made.
  std::uint64_t make_spike(Figures& figures) {
    const Duration third = plan_.timing.duration / 3;
    const auto begins = Clock::now() + plan_.timing.warm_up + third;
    const std::vector<double> before = watch_shares(begins);
    std::vector<std::future<Part>> threads = start(plan_.spike_threads, {Duration(), third});
    const std::vector<double> during = watch_shares(begins + third);
    const std::vector<double> after = watch_shares(begins + 2 * third);
    figures.insert(figures.end(),
                   {{"node_share_before", mean_of_second_half(before)},
                    {"node_share_in_spike", mean_of_second_half(during)},
                    {"adapts_ms", std::max(settling_ms(during), settling_ms(after))}});
    std::uint64_t operations = 0;
    for (std::future<Part>& thread : threads) operations += thread.get().operations;
    return operations;
  }

  Part work(const Timing& timing) {
    constexpr std::uint64_t kTimeEvery = 16;
    const auto driver = store_.open();
    Part part;
    Pacer pacer(timing);
    std::uint64_t turn = scatter(std::random_device()());
    std::uint64_t measured = 0;
    std::optional<Metronome> metronome;
    if (plan_.rate > 0) {
      metronome.emplace(static_cast<double>(plan_.rate) / static_cast<double>(plan_.threads),
                        Metronome::Gaps::kPoisson);
    }
    for (Phase phase = pacer.step(); phase != Phase::kOver; phase = pacer.step()) {
      if (metronome) metronome->await_step();
      const bool timed = phase == Phase::kMeasured && measured++ % kTimeEvery == 0;
      const auto begun = timed ? Clock::now() : Clock::time_point();
      operate(*driver, ++turn);
      if (timed) part.latencies.record(Clock::now() - begun);
      ++part.operations;
    }
    part.rate = pacer.rate();
    return part;
  }

  void operate(OrderedDriver& driver, std::uint64_t turn) const {
    const std::uint64_t dice = scatter(~turn);
    // As in YCSB, the popular keys are scattered over the table.
    const std::uint64_t drawn = popularity_.key(turn);
    const std::uint64_t rank = plan_.skew > 0 ? scatter(drawn) % plan_.keys : drawn;
    const std::uint64_t position = data_.position(rank);
    if (dice % 100 < plan_.scan_percent) {
      const std::size_t length =
          plan_.ycsb_e ? 1 + (dice >> 32) % plan_.scan_length : plan_.scan_length;
      const OrderedKey bound(data_.position(std::min(rank + length, plan_.keys)));
      ScanCheck check(data_, rank);
      driver.scan(OrderedKey(position).text(), bound.text(), length, check);
      check.finish(length);
    } else if (dice / 100 % 100 < plan_.get_percent) {
      if (driver.get(OrderedKey(position).text()) != data_.value(position)) {
        give_up("a key has a wrong value; was the table loaded with as many --keys?");
      }
    } else {
      const std::uint64_t target =
          plan_.ycsb_e ? data_.position_after(scatter(turn) % plan_.keys, dice) : position;
      driver.put(OrderedKey(target).text(), data_.value(target));
    }
  }

  const Plan& plan_;
  const OrderedStore store_;
  const OrderedData data_;
  const Popularity popularity_;
};

}  // namespace

Figures measure_table(const Plan& plan) { return TableRun(plan).measure(); }

}  // namespace rocket::bench
