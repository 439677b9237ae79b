// Everything at once, with processes killed at random. `tools/dev soak` runs it for longer.

#include <fmt/core.h>
#include <gtest/gtest.h>
#include <sys/resource.h>

#include <thread>

#include "soak/stage.h"
#include "support/etcd_server.h"

namespace rocket::soak {
namespace {

struct Part {
  std::string name;
  std::function<void(Stage&)> run;
};

std::uint64_t number_from(const char* variable, std::uint64_t otherwise) {
  const char* const text = std::getenv(variable);
  return text == nullptr ? otherwise : rocketnet::must(rocketnet::parse_count(text));
}

std::vector<Part> chosen_parts() {
  std::vector<Part> parts{
      {"nessie", soak_nessie},
      {"rbmq", [](Stage& stage) { soak_rbmq(stage, Fate::kSpared); }},
      {"rbmq-killed", [](Stage& stage) { soak_rbmq(stage, Fate::kKilled); }},
      {"streams", soak_streams},
      {"libception", [](Stage& stage) { soak_libception(stage, Fate::kSpared); }},
      {"libception-killed", [](Stage& stage) { soak_libception(stage, Fate::kKilled); }}};
  if (rocket::test::EtcdServer::installed()) {
    parts.push_back({"nessie-etcd", soak_resilient_nessie});
  } else {
    fmt::print("nessie-etcd is left out: there is no etcd; install etcd-server\n");
  }
  if (const char* const only = std::getenv("ROCKET_SOAK_PART")) {
    std::erase_if(parts, [&](const Part& part) { return part.name != only; });
  }
  return parts;
}

double cpu_seconds() {
  double total = 0;
  for (const auto who : {RUSAGE_SELF, RUSAGE_CHILDREN}) {
    rusage usage{};
    ::getrusage(who, &usage);
    for (const timeval& time : {usage.ru_utime, usage.ru_stime}) {
      total += static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_usec) / 1e6;
    }
  }
  return total;
}

TEST(Soak, LosesNothingThatWasPromisedAndLeaksNothing) {
  const std::uint64_t seconds = number_from("ROCKET_SOAK_SECONDS", 20);
  sim::Random seeds(number_from("ROCKET_TEST_SEED", 1));
  const std::vector<Part> parts = chosen_parts();
  ASSERT_FALSE(parts.empty()) << "there is no such part; docs/development.md lists them";
  std::vector<std::jthread> threads;
  for (const Part& part : parts) {
    threads.emplace_back([&part, seconds, seed = seeds.next()] {
      Stage stage(part.name, seed, std::chrono::seconds(seconds));
      try {
        part.run(stage);
      } catch (const std::exception& thrown) {
        ADD_FAILURE() << part.name << ": " << thrown.what();
      }
      fmt::print("{}\n{}", part.name, stage.summary());
    });
  }
  threads.clear();
  fmt::print("{:.1f} s of CPU in all\n", cpu_seconds());
}

TEST(Soak, TakesARisingFloorForALeakButNotAPeakOrAWarmUp) {
  const auto excess = [](const std::function<std::size_t(std::size_t)>& level) {
    std::vector<Footprint> samples;
    for (std::size_t i = 0; i < 100; ++i) samples.push_back({level(i), level(i), 100 * level(i)});
    return Growth::of(samples).value().excess();
  };
  EXPECT_EQ(excess([](std::size_t i) { return i; }), "[descriptors][mappings][KiB]");
  EXPECT_EQ(excess([](std::size_t i) { return i / 3; }), "[descriptors]");
  EXPECT_EQ(excess([](std::size_t i) { return std::min<std::size_t>(i, 30); }), "");
  EXPECT_EQ(excess([](std::size_t i) { return i == 90 ? 500 : 10; }), "");
}

}  // namespace
}  // namespace rocket::soak
