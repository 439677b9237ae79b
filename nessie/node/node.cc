#include "nessie/node.h"

#include <atomic>
#include <future>
#include <thread>

#include "node/core.h"
#include "resilience/resident.h"

namespace nessie {
namespace {

std::unique_ptr<internal::Server> start_server(rocketnet::Worker& worker,
                                               const NodeOptions& options) {
  const ClusterOptions& cluster = options.cluster;
  if (!cluster.etcd.empty()) return rocketnet::must(internal::Resident::start(worker, options));
  const ClusterOptions unset;
  for (const auto& [flag, given] : {std::pair("--data-nodes", cluster.data_nodes != 0),
                                    std::pair("--redundant-nodes", cluster.redundant_nodes != 0),
                                    std::pair("--scheme", cluster.scheme.has_value()),
                                    std::pair("--store", cluster.name != unset.name),
                                    std::pair("--lease", cluster.lease != unset.lease),
                                    std::pair("--accept-loss", cluster.accept_loss),
                                    std::pair("--etcd-ca", !cluster.etcd_ca.empty()),
                                    std::pair("--etcd-cert", !cluster.etcd_cert.empty()),
                                    std::pair("--etcd-key", !cluster.etcd_key.empty())}) {
    if (!given) continue;
    throw rocketnet::Exception({Errc::kInvalidArgument, std::string(flag) + " needs --etcd"});
  }
  return rocketnet::must(internal::Core::start(worker, options));
}

}  // namespace

class Node::Impl {
 public:
  explicit Impl(const NodeOptions& options)
      : worker_(options.worker), core_(start_server(worker_, options)), thread_([this] {
          while (!stopping_.load(std::memory_order_relaxed)) core_->poll(Duration::max());
          core_->hand_over();
        }) {}
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;
  ~Impl() {
    stopping_ = true;
    worker_.wake();
    thread_.join();
  }

  [[nodiscard]] const std::vector<std::string>& addresses() const { return core_->addresses(); }

  [[nodiscard]] NodeStatus status() {
    const auto answer = std::make_shared<std::promise<NodeStatus>>();
    std::future<NodeStatus> future = answer->get_future();
    const auto asked = worker_.submit([this, answer] { answer->set_value(core_->status()); });
    if (!asked) return {addresses().front(), rocketnet::fail(asked.error())};
    return future.get();
  }

 private:
  rocketnet::Worker worker_;
  std::unique_ptr<internal::Server> core_;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

Result<Node> Node::start(const NodeOptions& options) {
  try {
    return Node(std::make_unique<Impl>(options));
  } catch (const rocketnet::Exception& exception) {
    return rocketnet::fail(exception.error());
  }
}

Node::Node(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Node::Node(Node&& other) noexcept = default;
Node& Node::operator=(Node&& other) noexcept = default;
Node::~Node() = default;

const std::vector<std::string>& Node::addresses() const { return impl_->addresses(); }

NodeStatus Node::status() const { return impl_->status(); }

}  // namespace nessie
