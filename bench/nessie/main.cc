// nessie-bench: YCSB-style mixes against Nessie and its peers.

#include <future>
#include <optional>
#include <thread>

#include "cli/cli.h"
#include "common/metronome.h"
#include "nessie/ordered_run.h"
#include "nessie/plan.h"
#include "nessie/stores.h"
#include "nessie/workload.h"

namespace rocket::bench {
namespace {

using namespace rocketnet;

/// One thread's requests, with the memory for their keys and answers.
struct Batch {
  Batch(std::size_t count, const Plan& plan)
      : requests(count),
        keys(count, std::string(plan.key_bytes, '.')),
        room(must(Region::create(count * plan.value_bytes))) {
    for (std::size_t i = 0; i < count; ++i) {
      requests[i].room = room.bytes().subspan(i * plan.value_bytes, plan.value_bytes);
    }
  }

  void set(std::size_t i, std::uint64_t key, bool get, std::string_view value) {
    requests[i] = {key, spell(key, keys[i]), get, value, requests[i].room};
  }

  std::vector<Request> requests;
  std::vector<std::string> keys;
  Region room;
};

/// Of the timed batches that began with one verb.
struct Mean {
  Duration total{};
  std::uint64_t count = 0;

  void add(const Mean& other) {
    total += other.total;
    count += other.count;
  }

  void append_to(Figures& figures, const char* name) const {
    const double micros = std::chrono::duration<double, std::micro>(total).count();
    if (count > 0) figures.emplace_back(name, micros / static_cast<double>(count));
  }
};

struct Tally {
  double rate = 0;
  std::uint64_t operations = 0;  ///< The warm-up's too.
  Latencies latencies;
  Mean gets;
  Mean puts;

  void record(bool get, Duration latency) {
    latencies.record(latency);
    (get ? gets : puts).add({latency, 1});
  }
};

class Run {
 public:
  explicit Run(const Plan& plan)
      : plan_(plan),
        store_(connect(plan.address, plan.options, plan.keys, plan.value_bytes, plan.replicas)),
        popularity_(plan.keys, plan.skew),
        values_(plan.value_bytes, !plan.heap) {}

  Figures measure() {
    if (plan_.load) load();
    if (plan_.hosts > 1) meet_other_hosts();
    announce_ready(plan_.address);
    const auto before = statistics();
    std::vector<std::future<Tally>> threads;
    for (std::size_t i = 0; i < plan_.threads; ++i) {
      threads.push_back(std::async(std::launch::async, [this] { return work(); }));
    }
    Tally total;
    for (std::future<Tally>& thread : threads) {
      const Tally part = thread.get();
      total.rate += part.rate;
      total.operations += part.operations;
      total.latencies.merge(part.latencies);
      total.gets.add(part.gets);
      total.puts.add(part.puts);
    }
    const auto operations = static_cast<double>(total.operations);
    Figures figures = total.latencies.figures();
    figures.insert(figures.end(),
                   {{"p999_us", total.latencies.quantile_us(0.999)},
                    {"operations_per_s", total.rate},
                    {"bytes_per_s", total.rate * static_cast<double>(plan_.value_bytes)},
                    {"operations", operations}});
    total.gets.append_to(figures, "get_mean_us");
    total.puts.append_to(figures, "put_mean_us");
    if (store_.nessie) {
      const auto each = [&, after = statistics()](const char* name, auto counter) {
        figures.emplace_back(name,
                             static_cast<double>(after.*counter - before.*counter) / operations);
      };
      each("network_bytes_each", &nessie::ClientStatistics::network_bytes);
      each("network_operations_each", &nessie::ClientStatistics::network_operations);
      each("network_batches_each", &nessie::ClientStatistics::network_batches);
      each("network_atomics_each", &nessie::ClientStatistics::network_atomics);
    }
    return figures;
  }

 private:
  nessie::ClientStatistics statistics() const {
    return store_.nessie ? store_.nessie->statistics() : nessie::ClientStatistics();
  }

  void load() {
    const std::size_t most = std::clamp<std::size_t>(kMiB / plan_.value_bytes, 1, 256);
    const auto driver = store_.open();
    Batch batch(most, plan_);
    for (std::uint64_t key = plan_.host; key < plan_.keys;) {
      std::size_t count = 0;
      for (; count < most && key < plan_.keys; key += plan_.hosts) {
        batch.set(count++, key, false, values_.of(key, 0));
      }
      driver->run(std::span(batch.requests).first(count));
    }
  }

  /// Counts itself in at a key of the store, and waits for the count to be a multiple of the hosts.
  void meet_other_hosts() {
    if (!store_.nessie) give_up("--hosts needs a Nessie store to meet in");
    const auto count = [this](std::int64_t more) {
      return static_cast<std::uint64_t>(must(store_.nessie->increment("nessie-bench:hosts", more)));
    };
    const std::uint64_t goal = (count(1) + plan_.hosts - 1) / plan_.hosts * plan_.hosts;
    for (const auto deadline = Clock::now() + kTimeout; count(0) < goal;) {
      if (Clock::now() > deadline) {
        count(-1);
        give_up("the other hosts did not come; start one copy for each of --hosts");
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
  }

  Tally work() {
    // Reading the clock, or all of a large value, each time would be much of what is measured.
    constexpr std::uint64_t kSampleEvery = 16;
    const auto driver = store_.open();
    Batch batch(plan_.batch, plan_);
    Tally tally;
    Pacer pacer(plan_.timing);
    std::uint64_t turn = scatter(std::random_device()());
    std::uint64_t measured = 0;
    const bool times_all = plan_.value_bytes >= kKiB;
    std::optional<Metronome> metronome;
    if (plan_.rate > 0) {
      metronome.emplace(
          static_cast<double>(plan_.rate) / static_cast<double>(plan_.threads * plan_.batch),
          Metronome::Gaps::kPoisson);
    }
    for (Phase phase = pacer.step(); phase != Phase::kOver; phase = pacer.step()) {
      if (metronome) metronome->await_step();
      for (std::size_t i = 0; i < plan_.batch; ++i) {
        const std::uint64_t key = popularity_.key(++turn);
        batch.set(i, key, scatter(~turn) % 100 < plan_.get_percent, values_.of(key, turn));
      }
      const bool timed = phase == Phase::kMeasured && (times_all || measured++ % kSampleEvery == 0);
      const auto begun = timed ? Clock::now() : Clock::time_point();
      driver->run(batch.requests);
      if (timed) tally.record(batch.requests[0].get, Clock::now() - begun);
      for (const Request& request : batch.requests) {
        const bool whole = ++tally.operations % kSampleEvery == 0;
        if (request.get && !values_.right(request.number, request.value, whole)) {
          give_up(std::string(request.key) + " has a wrong value; was it loaded with this --size?");
        }
      }
    }
    tally.rate = pacer.rate() * static_cast<double>(plan_.batch);
    return tally;
  }

  const Plan& plan_;
  const Store store_;
  const Popularity popularity_;
  const Values values_;
};

Result<void> run(const Plan& plan) {
  if (Result<void> valid = plan.check(); !valid) return valid;
  report(plan.ordered() ? measure_table(plan) : Run(plan).measure());
  return {};
}

}  // namespace
}  // namespace rocket::bench

int main(int argc, char** argv) {
  rocket::bench::Plan plan;
  const rocket::cli::Command command{
      .summary = "Run a mix of gets, puts and scans, check the values, and print figures as JSON",
      .examples = {"nessie-bench shm://demo --load --keys 100000 --batch 32",
                   "nessie-bench redis://127.0.0.1:6379 --load --size 16k --gets 50 --zipf 0.99",
                   "nessie-bench shm://demo --load --keys 1000000 --workload e",
                   "nessie-bench rdma://192.0.2.1:7500 --load --hosts 4 --host 0 --duration 10s"},
      .arguments = {{"ADDR",
                     "A Nessie node, redis://HOST:PORT, memcached://HOST:PORT or memcpy://; for a "
                     "table also etcd://HOST:PORT or lmdb://FOLDER",
                     rocketnet::into(plan.address, rocketnet::parse_text)}},
      .settings = plan.settings(),
      .run = [&] { return rocket::bench::run(plan); }};
  return rocket::cli::run({"nessie-bench", command.summary, {command}}, argc, argv);
}
