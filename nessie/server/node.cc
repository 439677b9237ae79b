#include "nessie/node.h"

#include "base/thread.h"
#include "rocketnet/log.h"
#include "server/node_server.h"
#include "server/server_thread.h"

namespace nessie {
namespace {

constexpr Duration kStatusTimeout = std::chrono::seconds(5);

}  // namespace

class Node::Impl {
 public:
  /// Throws `rocketnet::Exception`.
  explicit Impl(const NodeOptions& options)
      : thread("the node", "nessie-node", options.worker),
        server(rocketnet::must(internal::NodeServer::start(thread.worker(), options))),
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
  std::unique_ptr<internal::NodeServer> server;  ///< Belongs to the thread while that runs.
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
