#include "nessie/node.h"

#include "base/thread.h"
#include "rocketnet/log.h"
#include "server/node_server.h"
#include "server/setup.h"
#include "server/worker_group.h"

namespace nessie {
namespace {

constexpr Duration kStatusTimeout = std::chrono::seconds(5);

}  // namespace

class Node::Impl {
 public:
  /// Throws `rocketnet::Exception`.
  explicit Impl(const NodeOptions& options)
      : group("the node", "nessie-node", options.worker, options.threads),
        outcomes_(group.size()),
        handing_over_(group.size()) {
    std::vector<rocketnet::Worker*> workers(group.size());
    for (unsigned index = 0; index < group.size(); ++index) workers[index] = &group.worker(index);
    servers = rocketnet::must(internal::NodeServer::start_group(workers, options));
    addresses = servers.front()->addresses();
    rocketnet::must(
        group.start([this](unsigned index, Duration timeout) { servers[index]->poll(timeout); },
                    [this](unsigned index) { hand_over(index); }));
  }
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;
  ~Impl() {
    if (group.stopped()) return;
    if (const Result<void> stopped = stop(); !stopped) {
      rocketnet::log(rocketnet::LogLevel::kError, stopped.error().message());
    }
  }

  [[nodiscard]] Result<void> stop() {
    if (Result<void> joined = group.stop(); !joined) return joined;
    servers.clear();
    for (const Result<void>& outcome : outcomes_) {
      if (!outcome) return outcome;
    }
    return {};
  }

  rocketnet::internal::WorkerGroup group;
  internal::NodeServer::Group servers;  ///< Each belongs to its thread while that runs.
  std::vector<std::string> addresses;

 private:
  void hand_over(unsigned index) {
    outcomes_[index] = servers[index]->hand_over();
    // The other workers still need this one's shards, for as long as their own deadlines allow.
    for (--handing_over_; handing_over_ > 0;) servers[index]->poll(std::chrono::milliseconds(10));
  }

  std::vector<Result<void>> outcomes_;
  std::atomic<unsigned> handing_over_;
};

Result<Node> Node::start(const NodeOptions& options) {
  return internal::check_threads(options.threads).and_then([&] {
    return rocketnet::internal::catch_errors([&] { return Node(std::make_unique<Impl>(options)); });
  });
}

Node::Node(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Node::Node(Node&& other) noexcept = default;

Node& Node::operator=(Node&& other) noexcept {
  const Node old(std::exchange(impl_, std::move(other.impl_)));
  return *this;
}

Node::~Node() {
  if (impl_ && impl_->group.inherited()) rocketnet::internal::never_destroy(std::move(impl_));
}

const std::vector<std::string>& Node::addresses() const { return impl_->addresses; }

NodeStatus Node::status() const {
  const Result<std::vector<NodeStatus>> parts = impl_->group.ask_all<NodeStatus>(
      kStatusTimeout, [impl = impl_.get()](unsigned index, const auto& reply) {
        impl->servers[index]->measure(reply);
      });
  if (!parts) return {impl_->addresses.front(), rocketnet::fail(parts.error())};
  NodeStatus status = parts->front();
  for (const NodeStatus& part : std::span(*parts).subspan(1)) {
    internal::add_statistics(*status.statistics, *part.statistics);
  }
  return status;
}

Result<void> Node::check_health() const {
  return impl_->group.check_health(
      [impl = impl_.get()](unsigned index) { return impl->servers[index]->check_health(); });
}

Result<void> Node::check_ready() const {
  return impl_->group.check_ready([impl = impl_.get()](unsigned index) {
    const internal::NodeServer& server = *impl->servers[index];
    return server.check_health().and_then([&] { return server.check_ready(); });
  });
}

Result<void> Node::drain(Duration timeout) {
  return impl_->group.drain(
      timeout, [impl = impl_.get()](unsigned index) { return impl->servers[index]->drain(); });
}

Result<void> Node::stop() { return impl_->stop(); }

}  // namespace nessie
