#include "nessie/node.h"

#include "base/thread.h"
#include "rocketnet/log.h"
#include "server/core.h"
#include "server/resident.h"
#include "server/server_thread.h"

namespace nessie {
namespace {

constexpr Duration kStatusTimeout = std::chrono::seconds(5);

std::unique_ptr<internal::Server> start_server(rocketnet::Worker& worker,
                                               const NodeOptions& options) {
  const ClusterOptions& cluster = options.cluster;
  if (!cluster.etcd.empty()) return rocketnet::must(internal::Resident::start(worker, options));
  const ClusterOptions unset;
  for (const auto& [flag, given] : {std::pair("--data-nodes", cluster.data_nodes != 0),
                                    std::pair("--redundant-nodes", cluster.redundant_nodes != 0),
                                    std::pair("--scheme", cluster.scheme.has_value()),
                                    std::pair("--lease", cluster.lease != unset.lease),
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
  /// Throws `rocketnet::Exception`.
  explicit Impl(const NodeOptions& options)
      : thread("the node", "nessie-node", options.worker),
        server(start_server(thread.worker(), options)),
        addresses(server->addresses()) {
    rocketnet::must(thread.start([this](Duration timeout) { server->poll(timeout); },
                                 [this] { handed_over_ = server->hand_over(); }));
  }
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;
  ~Impl() {
    if (thread.stopped()) return;
    if (const Result<void> stopped = stop(); !stopped) {
      rocketnet::log(rocketnet::LogLevel::kError, stopped.error().message());
    }
  }

  [[nodiscard]] Result<void> stop() {
    if (Result<void> joined = thread.stop(); !joined) return joined;
    server.reset();
    return handed_over_;
  }

  rocketnet::internal::ServerThread thread;
  std::unique_ptr<internal::Server> server;  ///< Belongs to the thread while that runs.
  const std::vector<std::string> addresses;

 private:
  Result<void> handed_over_;
};

Result<Node> Node::start(const NodeOptions& options) {
  return rocketnet::internal::catch_errors([&] { return Node(std::make_unique<Impl>(options)); });
}

Node::Node(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Node::Node(Node&& other) noexcept = default;

Node& Node::operator=(Node&& other) noexcept {
  const Node old(std::exchange(impl_, std::move(other.impl_)));
  return *this;
}

Node::~Node() {
  if (impl_ && impl_->thread.inherited()) rocketnet::internal::never_destroy(std::move(impl_));
}

const std::vector<std::string>& Node::addresses() const { return impl_->addresses; }

NodeStatus Node::status() const {
  Result<NodeStatus> status = impl_->thread.call<NodeStatus>(
      kStatusTimeout, [impl = impl_.get()](const auto& reply) { impl->server->measure(reply); });
  if (status) return std::move(*status);
  return {impl_->addresses.front(), rocketnet::fail(status.error())};
}

Result<void> Node::check_health() const {
  return impl_->thread.check_health([impl = impl_.get()] { return impl->server->check_health(); });
}

Result<void> Node::check_ready() const {
  return impl_->thread.check_ready([impl = impl_.get()] {
    return impl->server->check_health().and_then([impl] { return impl->server->check_ready(); });
  });
}

Result<void> Node::drain(Duration timeout) {
  return impl_->thread.drain(timeout, [impl = impl_.get()] { return impl->server->drain(); });
}

Result<void> Node::stop() { return impl_->stop(); }

}  // namespace nessie
