#include "replication/simulated_cluster.h"

#include <fmt/format.h>

namespace rbmq::internal::replication::test {

std::uint64_t number_in(const char* variable, std::uint64_t otherwise) {
  const char* const text = std::getenv(variable);
  return text != nullptr ? std::stoull(text) : otherwise;
}

SimulatedCluster::SimulatedCluster(const ClusterSetting& chosen)
    : setting(chosen),
      timeline(chosen.seed),
      random(chosen.seed * 31 + 7),
      network({.seed = chosen.seed, .steps_per_poll = 8}),
      etcd(timeline, chosen.seed) {
  timeline.removed_safeguard = setting.removed_safeguard;
  timeline.timer_slack = 200us;
  while (brokers.size() < setting.brokers) {
    SimulatedBroker& broker = add_host();
    broker.alone = setting.brokers == 1;
    rocketnet::must(join(broker));
  }
  await("the brokers to know one another", [this] {
    return std::ranges::all_of(brokers, [this](const SimulatedBroker& broker) {
      return broker.node().metadata().brokers.size() == brokers.size();
    });
  });
}

SimulatedCluster::~SimulatedCluster() {
  for (SimulatedBroker& broker : brokers) kill(broker);
}

SimulatedBroker& SimulatedCluster::with_id(BrokerId id) {
  const auto found = std::ranges::find(brokers, id, &SimulatedBroker::id);
  if (found == brokers.end()) violate(fmt::format("no host has broker {}", id));
  return *found;
}

const Metadata& SimulatedCluster::metadata() {
  for (const SimulatedBroker& broker : brokers) {
    if (broker.serves() && broker.path.open) return broker.node().metadata();
  }
  violate("no broker serves");
}

const PartitionInfo& SimulatedCluster::partition(const std::string& topic, PartitionIndex index) {
  return metadata().topics.at(topic).partitions.at(index);
}

double SimulatedCluster::metric(const SimulatedBroker& broker, const std::string& name) {
  rocketnet::Metrics metrics;
  broker.node().add_metrics(metrics);
  const std::string text = metrics.text();
  const std::size_t at = text.find("\n" + name + " ");
  if (at == std::string::npos) throw std::logic_error("there is no metric " + name);
  return std::stod(text.substr(at + name.size() + 2));
}

// Starting and faults

SimulatedBroker& SimulatedCluster::add_host() {
  return brokers.emplace_back(random.next(), fmt::format("sim://broker{}", brokers.size()));
}

Result<void> SimulatedCluster::try_start(SimulatedBroker& broker) {
  note("start " + broker.address);
  const auto drift_ppm = static_cast<std::int64_t>(random.below(20'001)) - 10'000;
  auto running = std::make_unique<SimulatedBroker::Running>(timeline, drift_ppm);
  SimulatedBroker::Running& host = *running;
  auto node =
      Node::open(host.worker, {&broker.disk, "/data", setting.sync_interval, {broker.address}},
                 broker.alone ? nullptr : etcd.connect(host.worker, broker.path, 1s));
  if (!node) return fail(node.error());
  host.node = std::move(*node);
  host.listener =
      rocketnet::must(host.worker.listen(broker.address, [&host](rocketnet::Connection caller) {
        host.node->accept(std::move(caller));
      }));
  host.process.start(host.worker, [&host, &broker] {
    host.worker.poll(Duration::max());
    if (host.node->joined()) broker.id = host.node->id();
  });
  broker.running = std::move(running);
  return {};
}

void SimulatedCluster::start(SimulatedBroker& broker) {
  if (const Result<void> started = try_start(broker); !started)
    violate("a broker cannot start: " + std::string(started.error().message()));
}

Result<void> SimulatedCluster::join(SimulatedBroker& broker) {
  if (Result<void> started = try_start(broker); !started) return started;
  await("a broker to join", [&] {
    const Result<void>& joined = broker.node().joined();
    return joined || joined.error().code() != Errc::kWouldBlock;
  });
  Result<void> joined = broker.node().joined();
  if (!joined) kill(broker);
  return joined;
}

void SimulatedCluster::kill(SimulatedBroker& broker) {
  if (!broker.running) return;
  note("kill " + broker.address);
  broker.running->ending.notify();
  network.party(broker.running->worker).kill();
  // A process that is killed cannot revoke its lease.
  const bool was_open = std::exchange(broker.path.open, false);
  broker.running.reset();
  broker.path.open = was_open;
  broker.paused = false;
}

void SimulatedCluster::cut_power(SimulatedBroker& broker) {
  note("cut the power of " + broker.address);
  if (broker.running) isolate(broker);
  kill(broker);
  broker.disk.power_failure();
}

void SimulatedCluster::stop(SimulatedBroker& broker) {
  if (!broker.running) return;
  note("stop " + broker.address);
  resume(broker);
  rocket::sim::Time next{};
  await("a broker to drain", [&] {
    if (timeline.now() < next) return false;
    next = timeline.now() + 2ms;
    const Result<void> drained = broker.node().drain();
    broker.wake();
    return drained || drained.error().code() != Errc::kWouldBlock;
  });
  broker.running->ending.notify();
  broker.running.reset();
}

void SimulatedCluster::pause(SimulatedBroker& broker) {
  if (!broker.running) return;
  broker.paused = true;
  broker.running->process.pause();
}

void SimulatedCluster::resume(SimulatedBroker& broker) {
  if (std::exchange(broker.paused, false)) broker.running->process.resume();
}

void SimulatedCluster::cut_off(const SimulatedBroker& one, const SimulatedBroker& other) {
  if (one.running && other.running)
    network.party(one.running->worker).cut_off_from(network.party(other.running->worker));
}

void SimulatedCluster::isolate(const SimulatedBroker& broker) {
  for (const SimulatedBroker& other : brokers) cut_off(broker, other);
}

void SimulatedCluster::break_links(const SimulatedBroker& broker) {
  if (broker.running) network.party(broker.running->worker).cut();
}

void SimulatedCluster::heal() {
  note("heal");
  network.heal();
  etcd.come_up(random.chance(0.5));
  for (SimulatedBroker& broker : brokers) {
    broker.path.open = true;
    resume(broker);
    if (!broker.running) start(broker);
  }
}

// Calls and waits

Outcome<void> SimulatedCluster::try_create(const TopicRequest& request, std::size_t via) {
  SimulatedBroker& broker = brokers.at(via);
  return call(broker, [&](auto done) { return broker.node().create_topic(request, done); });
}

void SimulatedCluster::create(const TopicRequest& request) {
  if (const Outcome<void> made = try_create(request); !made) violate(made.error().message);
}

void SimulatedCluster::step(rocket::sim::Time limit) {
  if (timeline.now() >= next_tick_) {
    next_tick_ = timeline.now() + (random.chance(0.3) ? random.up_to(2ms) : random.up_to(80ms));
    if (on_tick) on_tick();
  }
  timeline.step(std::min(limit, next_tick_));
}

void SimulatedCluster::run_for(Duration time) {
  for (const auto limit = timeline.now() + time; timeline.now() < limit;) step(limit);
}

void SimulatedCluster::await(const std::string& what, const std::function<bool()>& done,
                             Duration timeout) {
  for (const auto limit = timeline.now() + timeout; !done(); step(limit)) {
    if (timeline.now() >= limit) violate("waited in vain for " + what);
  }
}

bool SimulatedCluster::is_in_sync() {
  for (const SimulatedBroker& broker : brokers) {
    if (broker.running && !broker.serves()) return false;
    if (!broker.running) continue;
    for (const auto& [name, topic] : broker.node().metadata().topics) {
      for (PartitionIndex index = 0; index < std::ssize(topic.partitions); ++index) {
        const PartitionInfo& info = topic.partitions[index];
        const auto leader = std::ranges::find(brokers, info.leader, &SimulatedBroker::id);
        if (info.in_sync.size() < info.replicas.size() || !info.leaving.empty() ||
            leader == brokers.end() || !leader->serves()) {
          return false;
        }
        const auto term = leader->node().leader(name, index);
        if (!term || (*term)->epoch() != info.epoch || !(*term)->can_commit()) return false;
      }
    }
  }
  return true;
}

void SimulatedCluster::await_in_sync() {
  // A replica that has just failed is in the set for a moment longer.
  const auto limit = timeline.now() + 90s;
  for (unsigned in_a_row = 0; in_a_row < 3; in_a_row = is_in_sync() ? in_a_row + 1 : 0) {
    if (timeline.now() > limit) violate("waited in vain for every replica to be in sync");
    run_for(150ms);
  }
}

SimulatedBroker* SimulatedCluster::leader_of(const std::string& topic, PartitionIndex index) {
  SimulatedBroker* latest = nullptr;
  Epoch epoch = -1;
  for (SimulatedBroker& broker : brokers) {
    if (!broker.serves()) continue;
    const auto term = broker.node().leader(topic, index);
    if (!term || (*term)->epoch() <= epoch) continue;
    epoch = (*term)->epoch();
    latest = &broker;
  }
  return latest;
}

SimulatedBroker& SimulatedCluster::await_leader(const std::string& topic, PartitionIndex index) {
  await("a leader", [&] { return leader_of(topic, index) != nullptr; });
  return *leader_of(topic, index);
}

void SimulatedCluster::note(const std::string& event) {
  rocketnet::log(rocketnet::LogLevel::kInfo,
                 fmt::format("[{} ms] {}", (timeline.now() - began_) / 1ms, event));
}

void SimulatedCluster::violate(const std::string& what) {
  note("violation");
  std::string views;
  for (const SimulatedBroker& broker : brokers) {
    if (!broker.running) continue;
    const Result<void> health = broker.node().check_health();
    views += fmt::format("{} is broker {}: {}\n", broker.address, broker.id,
                         health ? "healthy" : health.error().message());
    for (const auto& [name, topic] : broker.node().metadata().topics) {
      for (const PartitionInfo& info : topic.partitions) {
        if (views.size() > 4000) break;
        views +=
            fmt::format("  {}: epoch {}, leader {}, replicas {}, in sync {}\n", name, info.epoch,
                        info.leader, fmt::join(info.replicas, ","), fmt::join(info.in_sync, ","));
      }
    }
  }
  const std::string story = log.text();
  throw Violation(
      fmt::format("{}\nROCKET_TEST_SEED={}\n{}{}", what, setting.seed, views,
                  story.substr(story.size() - std::min<std::size_t>(story.size(), 8000))));
}

}  // namespace rbmq::internal::replication::test
