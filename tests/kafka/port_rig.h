#pragma once

#include <gtest/gtest.h>

#include "kafka/memory_node.h"
#include "kafka/raw_client.h"
#include "rbmq/kafka/port.h"
#include "support/results.h"

namespace rocket::test {

/// A Kafka port over a `MemoryNode` that has the topic "t", all on the test's own thread.
struct PortRig {
  explicit PortRig(wire::PortOptions options = {}) {
    if (options.address.empty()) options.address = "127.0.0.1:0";
    port = rocketnet::must(wire::Port::bind(worker, options));
    port->advertise(endpoints);
    node.emplace(worker, endpoints);
    node->add_topic("t");
    port->start(*node);
  }

  [[nodiscard]] std::unique_ptr<KafkaClient> connect() {
    const std::string& address = port->address();
    return std::make_unique<KafkaClient>("127.0.0.1" + address.substr(address.rfind(':')),
                                         Workers{&worker});
  }
  [[nodiscard]] bool reaches(const std::function<bool()>& condition) {
    return eventually(condition, {&worker});
  }
  [[nodiscard]] std::string metrics() const {
    rocketnet::Metrics all;
    port->add_metrics(all);
    return all.text();
  }
  [[nodiscard]] bool reaches_metric(const std::string& line) {
    return reaches([&] { return metrics().find("\n" + line + "\n") != std::string::npos; });
  }

  rocketnet::Worker worker;
  rbmq::internal::replication::Endpoints endpoints;
  std::optional<MemoryNode> node;
  std::unique_ptr<wire::Port> port;
};

}  // namespace rocket::test
