#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "rbmq/admin/surveyor.h"
#include "rbmq/groups/queue_service.h"
#include "rbmq/kafka/port.h"
#include "rocketbufs/rbmq.h"

namespace rbmq::internal {

/// Makes a service that uses the others as a client does, by way of `self`.
using ServiceFactory = std::function<std::unique_ptr<Service>(Worker& worker, replication::Node&,
                                                              const native::ClientSetup& self)>;

/// The parts of a broker that serve stored topics, put together on one worker, to which it belongs.
class StoredServices {
 public:
  /// Recovers the data directory, which blocks, and starts to join the cluster. `addresses` are
  /// those that the broker listens on. Errors: those of `Port::bind` and `Node::open`.
  [[nodiscard]] static Result<std::unique_ptr<StoredServices>> open(
      Worker& worker, const BrokerOptions& options, const Options& runtime,
      const std::vector<std::string>& addresses, ServiceFactory make_bridge);

  /// Starts the services once the node has joined. Errors: those of `Node::joined`.
  [[nodiscard]] Result<void> try_start();
  /// Takes a caller whose tag starts with `kStoredTagPrefix`.
  void accept(rocketnet::Connection connection);

  /// Drains one service after another, the node last. It is called until it gives another result
  /// than kWouldBlock. With `skip_clients` it no longer waits for any service but the node.
  [[nodiscard]] Result<void> drain(bool skip_clients);

  [[nodiscard]] std::string kafka_address() const { return kafka_ ? kafka_->address() : ""; }
  [[nodiscard]] Result<void> check_health() const { return node_->check_health(); }
  /// Calls `done` in a later poll, until which `metrics` must last. It replaces an open call.
  void add_metrics(rocketnet::Metrics& metrics, std::function<void()> done);

 private:
  StoredServices(Worker& worker, rocketnet::NetworkOptions network, ServiceFactory make_bridge)
      : worker_(worker), network_(std::move(network)), make_bridge_(std::move(make_bridge)) {}

  /// In the order in which they drain.
  [[nodiscard]] std::vector<Service*> services() const;

  Worker& worker_;
  const rocketnet::NetworkOptions network_;
  const ServiceFactory make_bridge_;
  // Each of these may use those before it.
  std::unique_ptr<replication::Node> node_;
  std::unique_ptr<LinkService> native_;
  std::unique_ptr<kafka::Port> kafka_;
  std::unique_ptr<groups::QueueService> queues_;
  std::optional<admin::Surveyor> surveyor_;
  std::unique_ptr<LinkService> admin_;
  std::unique_ptr<Service> bridge_;
  /// The broker's own clients come in here, which needs no name, certificate or device.
  rocketnet::Listener own_listener_;
  Pending survey_;
};

}  // namespace rbmq::internal
