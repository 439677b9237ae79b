#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "rocketbufs/rbmq.h"
#include "rocketbufs/rbmq_topics.h"
#include "support/etcd_server.h"
#include "support/process.h"
#include "support/transports.h"

// Brokers with data directories, for the tests of stored topics. All throw on failure.

namespace rocket::test {

/// The options of a client or a broker's runtime, with `network_options`.
[[nodiscard]] rbmq::Options stored_options();

/// Runs `rbmq` with those words and `network_flags` to its end.
[[nodiscard]] Outcome run_rbmq(Arguments words, std::string_view input = {});

/// A broker within the test's process. It is alone, and keeps its address across `restart`.
class LocalBroker {
 public:
  /// It fills in the address and the data directory.
  explicit LocalBroker(const std::string& scheme = "shm", rbmq::BrokerOptions options = {},
                       rbmq::Options runtime = stored_options());

  [[nodiscard]] const std::string& address() const { return options_.addresses.front(); }
  [[nodiscard]] const std::string& data_dir() const { return folder_.path(); }
  [[nodiscard]] rbmq::Broker& broker() { return *broker_; }
  void create_topic(std::string_view name, const rbmq::TopicOptions& options = {}) const;

  void stop() { broker_.reset(); }
  void restart();

 private:
  const TempDir folder_;
  rbmq::BrokerOptions options_;
  const rbmq::Options runtime_;
  std::optional<rbmq::Broker> broker_;
};

/// `rbmq broker` processes, which keep their addresses and folders across `start`. More than one
/// form a cluster with an etcd of their own, so such a test begins with `ROCKET_NEEDS_ETCD`.
class BrokerProcesses {
 public:
  /// With `kafka`, each has a Kafka port too. Returns once all serve.
  explicit BrokerProcesses(unsigned count = 1, const std::string& scheme = "tcp",
                           Arguments flags = {}, bool kafka = false);

  [[nodiscard]] unsigned size() const { return static_cast<unsigned>(members_.size()); }
  [[nodiscard]] const std::string& address(unsigned index = 0) const;
  [[nodiscard]] const std::string& kafka_address(unsigned index = 0) const;
  [[nodiscard]] std::string data_dir(unsigned index = 0) const;
  [[nodiscard]] Process& process(unsigned index = 0) { return *members_.at(index).process; }
  [[nodiscard]] EtcdServer& etcd() { return etcd_.value(); }

  /// Starts a broker again, after killing it if it runs. Returns once it serves.
  void start(unsigned index = 0);
  /// Starts one more, and returns its index.
  unsigned add();

  /// These two ask the broker with the index `via`.
  void create_topic(std::string_view name, const rbmq::TopicOptions& options = {},
                    unsigned via = 0) const;
  [[nodiscard]] rbmq::ClusterDescription describe(std::string_view topic = {},
                                                  unsigned via = 0) const;
  /// Waits until the partition has a leader and every replica is in sync, and returns the index of
  /// that leader.
  unsigned await_leader(std::string_view topic, unsigned partition = 0, unsigned via = 0) const;

 private:
  struct Member {
    std::string address;
    std::string kafka_address;
    std::unique_ptr<Process> process;
  };

  const std::string scheme_;
  const Arguments flags_;
  const bool has_kafka_port_;
  const TempDir folder_;
  std::optional<EtcdServer> etcd_;
  std::vector<Member> members_;
};

}  // namespace rocket::test
