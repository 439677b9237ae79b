// bench_crowd: many clients in one process, which stay connected while the runner looks at what
// they cost. SIGTERM makes each show that it still works.

#include <fmt/core.h>
#include <unistd.h>

#include <atomic>

#include "cli/stop_signal.h"
#include "common/measure.h"
#include "nessie/client.h"
#include "rocketbufs/rbmq.h"

namespace rocket::bench {
namespace {

using rocketnet::must;

struct Plan {
  std::string address;
  std::size_t clients = 100;
  std::size_t topics = 16;
  nessie::ClientOptions store;
  rbmq::Options messaging;

  template <class Options>
  rocketnet::Settings settings(Options& options) {
    rocketnet::Settings all{
        {"clients", "N", "How many (default 100)", rocketnet::count_into(clients, 1, 10'000)}};
    add_settings(all, options);
    return all;
  }

  rocketnet::Settings messaging_settings() {
    rocketnet::Settings all = settings(messaging);
    all.push_back({"topics", "N", "Clients take these in turn (default 16)",
                   rocketnet::count_into(topics, 1, 10'000)});
    return all;
  }
};

const std::string kValue(256, 'v');

void hold(const cli::StopSignal& stop, const Plan& plan) {
  announce_ready(plan.address);
  if (!stop.wait(std::chrono::hours(1))) give_up("no SIGTERM came within an hour");
}

void crowd_store(const Plan& plan) {
  constexpr int kKeysEach = 16;
  const cli::StopSignal stop;
  std::vector<nessie::Client> clients;
  while (clients.size() < plan.clients) {
    clients.push_back(must(nessie::Client::connect(plan.address, plan.store)));
  }
  // Returns how many round trips all the clients have made so far.
  const auto visit_keys = [&](const auto& visit) {
    std::uint64_t round_trips = 0;
    for (std::size_t i = 0; i < clients.size(); ++i) {
      for (int key = 0; key < kKeysEach; ++key) {
        visit(clients[i], fmt::format("{}-{}-{}", ::getpid(), i, key));
      }
      round_trips += clients[i].statistics().network_batches;
    }
    return round_trips;
  };
  visit_keys([](nessie::Client& client, const std::string& key) { must(client.put(key, kValue)); });
  hold(stop, plan);

  Latencies latencies;
  const std::uint64_t before = visit_keys([](nessie::Client&, const std::string&) {});
  const std::uint64_t after = visit_keys([&](nessie::Client& client, const std::string& key) {
    const auto began = Clock::now();
    if (must(client.get(key)) != kValue) give_up(key + " has a wrong value");
    latencies.record(Clock::now() - began);
  });
  Figures figures = latencies.figures();
  figures.emplace_back("round_trips", static_cast<double>(after - before) /
                                          static_cast<double>(kKeysEach * plan.clients));
  report(figures);
}

/// Each gets one message before SIGTERM, and one after.
void crowd_subscribers(const Plan& plan) {
  const cli::StopSignal stop;
  const rbmq::Runtime runtime(plan.messaging);
  std::atomic<std::size_t> received = 0;
  std::vector<rbmq::Subscriber> subscribers;
  std::vector<rbmq::Publisher> publishers;
  const auto topic = [&](std::size_t client) { return std::to_string(client % plan.topics); };
  for (std::size_t i = 0; i < plan.clients; ++i) {
    subscribers.push_back(must(rbmq::Subscriber::connect(plan.address, runtime)));
    must(subscribers.back().subscribe(topic(i), [&](const rbmq::Message& message) {
      if (message.text() == kValue) ++received;
    }));
  }
  while (publishers.size() < plan.topics) {
    publishers.push_back(must(rbmq::Publisher::connect(plan.address, runtime)));
  }
  const auto reach_all = [&] {
    received = 0;
    const auto began = Clock::now();
    for (std::size_t i = 0; i < plan.topics; ++i) must(publishers[i].publish(topic(i), kValue));
    must(runtime.wait_until([&] { return received == plan.clients; }, kTimeout));
    return std::chrono::duration<double, std::micro>(Clock::now() - began).count();
  };
  reach_all();
  hold(stop, plan);
  report({{"reach_all_us", reach_all()}});
}

}  // namespace
}  // namespace rocket::bench

int main(int argc, char** argv) {
  using namespace rocket::bench;
  Plan plan;
  constexpr std::string_view kName = "bench_crowd";
  return rocket::cli::run(
      {std::string(kName),
       "Hold many clients connected until SIGTERM, then check each and print figures as JSON",
       {command(kName, "nessie", "Clients that put 16 keys each, and later get them", "shm://demo",
                plan.address, plan.settings(plan.store), [&] { crowd_store(plan); }),
        command(kName, "rbmq", "Subscribers, and a publisher for each topic", "shm://rbmq",
                plan.address, plan.messaging_settings(), [&] { crowd_subscribers(plan); })}},
      argc, argv);
}
