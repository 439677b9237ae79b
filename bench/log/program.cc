#include "log/program.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <future>
#include <random>

#include "cli/stop_signal.h"
#include "common/metronome.h"

namespace rocket::bench::log {
namespace {

using namespace std::chrono_literals;

/// Random bytes, the first of which are replaced by each record's number.
class Values {
 public:
  static constexpr std::uint64_t kLast = UINT64_MAX;  ///< The number that ends a series.

  explicit Values(std::size_t size) : bytes_(size) {
    if (size < sizeof kLast) give_up("--size must be at least 8");
    std::minstd_rand random(static_cast<std::uint32_t>(size));  // The same in every process.
    for (std::byte& byte : bytes_) byte = static_cast<std::byte>(random() >> 8);
  }

  /// Valid until the next call.
  Bytes make(std::uint64_t number) {
    std::memcpy(bytes_.data(), &number, sizeof number);
    return bytes_;
  }

  [[nodiscard]] bool matches(Bytes value, std::uint64_t number) const {
    constexpr std::size_t kHead = sizeof number;
    return value.size() == bytes_.size() && std::memcmp(value.data(), &number, kHead) == 0 &&
           std::memcmp(value.data() + kHead, bytes_.data() + kHead, value.size() - kHead) == 0;
  }

  void check(Bytes value, std::uint64_t number) const {
    if (!matches(value, number))
      give_up("record " + std::to_string(number) + " is missing or damaged");
  }

 private:
  std::vector<std::byte> bytes_;
};

double seconds_of(Duration time) { return std::chrono::duration<double>(time).count(); }

void await_records(Consumer& consumer, const Consumer::Take& take) {
  for (const auto deadline = Clock::now() + kTimeout; !consumer.poll(take, 100ms);) {
    if (Clock::now() > deadline) give_up("no record has come");
  }
}

class Commands {
 public:
  explicit Commands(const System& system) : system_(system), settings_(system.settings) {
    using rocketnet::count_into;
    using rocketnet::into;
    settings_.insert(
        settings_.end(),
        {{"topic", "NAME", "It must exist (default bench)",
          into(run_.topic, rocketnet::parse_text)},
         {"size", "SIZE", "Of each value (default 100)", into(run_.size, rocketnet::parse_size)},
         {"count", "N", "Records for append, or consumers for follow", count_into(count_, 1)},
         {"rate", "N", "Records a second, for pace (default 1000)", count_into(rate_, 1)}});
    add_settings(settings_, timing_);
  }

  cli::Program program() {
    const auto entry = [this](const char* name, const char* summary, void (Commands::*body)()) {
      return command(system_.program, name, summary, system_.example_address, run_.address,
                     settings_, [this, body] { (this->*body)(); });
    };
    return {system_.program,
            system_.summary,
            {entry("produce", "Count acknowledged records, in an empty topic", &Commands::produce),
             entry("latency", "Time one record from producer to consumer", &Commands::latency),
             entry("pace", "Produce one series at a steady rate", &Commands::pace),
             entry("follow", "Consume two series; it is ready after the first", &Commands::follow),
             entry("append", "Produce so many records", &Commands::append),
             entry("outage", "Produce until SIGTERM; report the longest wait", &Commands::outage)}};
  }

 private:
  void produce() {
    const auto producer = system_.producer(run_, Goal::kThroughput);
    Values values(run_.size);
    Pacer pacer(timing_);
    std::uint64_t sent = 0;
    while (pacer.step() == Phase::kWarmUp) producer->send(values.make(sent++));
    producer->flush();

    // With a pacer of its own, since that flush may have taken longer than the whole measurement.
    const std::uint64_t first = sent;
    const auto began = Clock::now();
    pacer = Pacer({.warm_up = {}, .duration = timing_.duration});
    while (pacer.step() != Phase::kOver) producer->send(values.make(sent++));
    producer->flush();
    const double rate = static_cast<double>(sent - first) / seconds_of(Clock::now() - began);

    // The last record lies at this offset only if none was lost or doubled.
    const auto consumer = system_.consumer(run_, sent - 1);
    await_records(*consumer, [&](Bytes value) { values.check(value, sent - 1); });
    report({{"messages_per_s", rate}, {"bytes_per_s", rate * static_cast<double>(run_.size)}});
  }

  void latency() {
    const auto producer = system_.producer(run_, Goal::kLatency);
    const auto consumer = system_.consumer(run_, 0);
    Values values(run_.size);
    std::uint64_t number = 0;
    const Consumer::Take take = [&](Bytes value) { values.check(value, number++); };
    const auto pass_one = [&] {
      const auto began = Clock::now();
      producer->send(values.make(number));
      await_records(*consumer, take);
      const Duration took = Clock::now() - began;
      producer->flush();
      return took;
    };
    pass_one();  // Some clients connect only now.
    Latencies latencies;
    Pacer pacer(timing_);
    for (Phase phase = pacer.step(); phase != Phase::kOver; phase = pacer.step()) {
      const Duration took = pass_one();
      if (phase == Phase::kMeasured) latencies.record(took);
    }
    report(latencies.figures());
  }

  void pace() {
    const auto producer = system_.producer(run_, Goal::kLatency);
    Values values(run_.size);
    producer->send_through_failures(values.make(0));
    announce_ready(run_.address);
    const auto rate = static_cast<double>(rate_);
    const double total = rate * seconds_of(timing_.warm_up + timing_.duration);
    Metronome metronome(rate, Metronome::Gaps::kEven);
    for (std::uint64_t number = 1; static_cast<double>(number) < total; ++number) {
      metronome.await_step();
      producer->send(values.make(number));
    }
    producer->send(values.make(Values::kLast));
    producer->flush();
  }

  void read_series(Consumer& consumer) const {
    const Values values(run_.size);
    std::uint64_t number = 0;
    bool ended = false;
    const Consumer::Take take = [&](Bytes value) {
      ended = values.matches(value, Values::kLast);
      if (!ended) values.check(value, number++);
    };
    while (!ended) await_records(consumer, take);
  }

  void follow() {
    std::atomic<std::size_t> behind = count_;
    const auto read_both = [&] {
      const auto consumer = system_.consumer(run_, 0);
      read_series(*consumer);
      if (--behind == 0) announce_ready(run_.address);
      read_series(*consumer);
    };
    std::vector<std::future<void>> threads(count_);
    for (std::future<void>& thread : threads) thread = std::async(std::launch::async, read_both);
    for (std::future<void>& thread : threads) thread.get();
  }

  void append() {
    const auto producer = system_.producer(run_, count_ > 1 ? Goal::kThroughput : Goal::kLatency);
    Values values(run_.size);
    producer->send_through_failures(values.make(0));
    for (std::uint64_t number = 1; number < count_; ++number) producer->send(values.make(number));
    producer->flush();
    announce_ready(run_.address);
  }

  void outage() {
    const cli::StopSignal stop;
    const auto producer = system_.producer(run_, Goal::kLatency);
    Values values(run_.size);
    std::uint64_t number = 0;
    producer->send_through_failures(values.make(number++));
    announce_ready(run_.address);
    Duration longest{};
    // The last record is sent after the signal, and so after whatever came before that.
    for (bool last = false; !last;) {
      last = stop.wait(1ms);
      const auto began = Clock::now();
      producer->send_through_failures(values.make(number++));
      longest = std::max<Duration>(longest, Clock::now() - began);
    }
    report({{"outage_s", seconds_of(longest)}});
  }

  const System& system_;
  rocketnet::Settings settings_;
  Run run_;
  Timing timing_;
  std::size_t count_ = 1;
  std::size_t rate_ = 1000;
};

}  // namespace

int run_program(const System& system, int argc, const char* const* argv) {
  Commands commands(system);
  return cli::run(commands.program(), argc, argv);
}

}  // namespace rocket::bench::log
