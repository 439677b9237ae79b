#include "stored/brokers.h"

#include <algorithm>
#include <stdexcept>

#include "support/addresses.h"

namespace rocket::test {
namespace {

using rocketnet::must;

Arguments rbmq_line(Arguments words) {
  words.insert(words.begin(), command("rbmq"));
  std::ranges::move(network_flags(), std::back_inserter(words));
  return words;
}

rbmq::TopicAdmin admin_of(const std::string& address) {
  return must(rbmq::TopicAdmin::connect(address, stored_options()));
}

}  // namespace

rbmq::Options stored_options() { return {.block_timeout = kTimeout, .network = network_options()}; }

Outcome run_rbmq(Arguments words, std::string_view input) {
  return run(rbmq_line(std::move(words)), input);
}

LocalBroker::LocalBroker(const std::string& scheme, rbmq::BrokerOptions options,
                         rbmq::Options runtime)
    : options_(std::move(options)), runtime_(std::move(runtime)) {
  options_.addresses = fixed_addresses(scheme, 1);
  options_.data_dir = folder_.path();
  restart();
}

void LocalBroker::create_topic(std::string_view name, const rbmq::TopicOptions& options) const {
  must(admin_of(address()).create(name, options));
}

void LocalBroker::restart() {
  stop();
  broker_ = must(rbmq::Broker::start(options_, rbmq::Runtime(runtime_)));
}

BrokerProcesses::BrokerProcesses(unsigned count, const std::string& scheme, Arguments flags,
                                 bool kafka)
    : scheme_(scheme), flags_(std::move(flags)), has_kafka_port_(kafka) {
  if (count > 1) etcd_.emplace();
  while (size() < count) add();
}

const std::string& BrokerProcesses::address(unsigned index) const {
  return members_.at(index).address;
}

const std::string& BrokerProcesses::kafka_address(unsigned index) const {
  return members_.at(index).kafka_address;
}

std::string BrokerProcesses::data_dir(unsigned index) const {
  return folder_.path("broker" + std::to_string(index));
}

void BrokerProcesses::start(unsigned index) {
  Arguments words{"broker", "--listen", address(index), "--data-dir", data_dir(index)};
  if (etcd_) words.insert(words.end(), {"--etcd", etcd_->url()});
  if (has_kafka_port_) words.insert(words.end(), {"--kafka", kafka_address(index)});
  words.insert(words.end(), flags_.begin(), flags_.end());
  std::unique_ptr<Process>& process = members_.at(index).process;
  process.reset();
  process = std::make_unique<Process>(rbmq_line(words));
  process->await_line("listening on " + address(index));
}

unsigned BrokerProcesses::add() {
  members_.push_back(
      {fixed_addresses(scheme_, 1).front(), has_kafka_port_ ? fixed_host_and_port() : "", nullptr});
  start(size() - 1);
  return size() - 1;
}

void BrokerProcesses::create_topic(std::string_view name, const rbmq::TopicOptions& options,
                                   unsigned via) const {
  must(admin_of(address(via)).create(name, options));
}

rbmq::ClusterDescription BrokerProcesses::describe(std::string_view topic, unsigned via) const {
  return must(admin_of(address(via)).describe(topic));
}

unsigned BrokerProcesses::await_leader(std::string_view topic, unsigned partition,
                                       unsigned via) const {
  std::string leader;
  const bool found = eventually([&] {
    const rbmq::ClusterDescription cluster = describe(topic, via);
    const rbmq::PartitionDescription& state = cluster.topics.at(0).partitions.at(partition);
    for (const rbmq::BrokerDescription& broker : cluster.brokers) {
      if (broker.id == state.leader) leader = broker.address;
    }
    if (state.extent && state.in_sync.size() == state.replicas.size()) return true;
    idle_for(std::chrono::milliseconds(50));
    return false;
  });
  if (!found) throw std::runtime_error("the partition has no leader, or a replica is not in sync");
  return static_cast<unsigned>(std::ranges::find(members_, leader, &Member::address) -
                               members_.begin());
}

}  // namespace rocket::test
