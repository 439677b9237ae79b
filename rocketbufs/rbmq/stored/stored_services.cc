#include "rbmq/stored/stored_services.h"

#include <fmt/core.h>

#include "cluster/addresses.h"
#include "cluster/etcd_store.h"
#include "cluster/leased_membership.h"
#include "rbmq/admin/service.h"
#include "rbmq/native/service.h"
#include "rocketnet/log.h"
#include "storage/file_system.h"

namespace rbmq::internal {
namespace {

/// What the other brokers and their clients are to call. A network's address serves more of them.
Result<std::string> address_to_advertise(const BrokerOptions& options,
                                         const std::vector<std::string>& addresses) {
  if (addresses.empty()) return std::string();
  auto chosen = std::ranges::find_if(
      addresses, [](const std::string& address) { return !address.starts_with("shm://"); });
  if (chosen == addresses.end()) chosen = addresses.begin();
  if (options.etcd.empty()) return *chosen;
  return rocketnet::cluster::advertised_address(*chosen, options.self);
}

Result<std::unique_ptr<rocketnet::cluster::CoordinationStore>> open_store(
    Worker& worker, const BrokerOptions& options) {
  if (options.etcd.empty()) return nullptr;
  return rocketnet::cluster::open_etcd_store(
      worker, {options.etcd, rocketnet::cluster::LeasedMembership::call_timeout(options.lease),
               options.etcd_ca, options.etcd_cert, options.etcd_key});
}

}  // namespace

Result<std::unique_ptr<StoredServices>> StoredServices::open(
    Worker& worker, const BrokerOptions& options, const Options& runtime,
    const std::vector<std::string>& addresses, ServiceFactory make_bridge) {
  std::unique_ptr<StoredServices> self(
      new StoredServices(worker, runtime.network, std::move(make_bridge)));
  const auto advertised = address_to_advertise(options, addresses);
  if (!advertised) return fail(advertised.error());
  replication::NodeOptions node{&rocketnet::storage::local_file_system(),
                                options.data_dir,
                                options.sync_interval,
                                {*advertised},
                                runtime.network,
                                options.cluster_name,
                                std::chrono::ceil<std::chrono::seconds>(options.lease)};
  if (!options.kafka_address.empty()) {
    auto port =
        kafka::Port::bind(worker, {options.kafka_address, options.kafka_advertised, runtime.network,
                                   runtime.max_connections, options.kafka_creates_topics});
    if (!port) return fail(port.error());
    self->kafka_ = std::move(*port);
    self->kafka_->advertise(node.endpoints);
  }
  auto store = open_store(worker, options);
  if (!store) return fail(store.error());
  auto opened = replication::Node::open(worker, node, std::move(*store));
  if (!opened) return fail(opened.error());
  self->node_ = std::move(*opened);

  auto listener =
      worker.listen(fmt::format("shm://rbmq-own-{:x}", worker.random_seed()),
                    std::bind_front(&StoredServices::accept, self.get()), {runtime.network});
  if (!listener) return fail(listener.error());
  self->own_listener_ = std::move(*listener);
  return self;
}

Result<void> StoredServices::try_start() {
  if (!node_->joined()) return node_->joined();
  const native::ClientSetup self{
      .address = own_listener_.address(), .network = network_, .within_broker = true};
  native_ = native::make_service(worker_, *node_);
  queues_ = groups::QueueService::open(worker_, *node_, self);
  if (kafka_) kafka_->start(*node_);
  surveyor_.emplace(worker_, *node_, network_, *queues_, kafka_.get());
  admin_ = admin::make_service(worker_, *node_, *surveyor_);
  if (make_bridge_) bridge_ = make_bridge_(worker_, *node_, self);
  return {};
}

void StoredServices::accept(rocketnet::Connection connection) {
  const std::string& tag = connection.tag();
  if (tag == kReplicaTag) {
    const rocketnet::Rights& rights = connection.peer_rights();
    if (rights.is_root()) return node_->accept(std::move(connection));
    return connection.close(rights.deny_unless_root("replication", connection.peer()));
  }
  if (!admin_) return connection.close({Errc::kRefused, "the broker is starting"});
  if (tag == kNativeTag) return native_->accept(std::move(connection));
  if (tag == kQueueTag) return queues_->accept(std::move(connection));
  if (tag == kTopicAdminTag) return admin_->accept(std::move(connection));
  connection.close(
      {Errc::kProtocol,
       fmt::format("the broker cannot serve a caller tagged {}; upgrade the older side",
                   rocketnet::quote(tag))});
}

std::vector<Service*> StoredServices::services() const {
  std::vector<Service*> all{bridge_.get(), queues_.get(), kafka_.get(),
                            native_.get(), admin_.get(),  node_.get()};
  std::erase(all, nullptr);
  return all;
}

Result<void> StoredServices::drain(bool skip_clients) {
  for (Service* const service : services()) {
    const Result<void> drained = service->drain();
    if (service == node_.get()) return drained;
    if (!drained && !skip_clients) return fail(Errc::kWouldBlock, drained.error().message());
  }
  return {};
}

void StoredServices::add_metrics(rocketnet::Metrics& metrics, std::function<void()> done) {
  for (const Service* const service : services()) service->add_metrics(metrics);
  survey_ = surveyor_->describe(
      {}, true, [this, &metrics, done = std::move(done)](const ClusterDescription& cluster) {
        admin::add_topic_metrics(metrics, cluster, node_->id());
        done();
      });
}

}  // namespace rbmq::internal
