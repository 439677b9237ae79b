#include "nessie/node.h"

#include <atomic>
#include <thread>

#include "base/fork.h"
#include "server/core.h"
#include "server/thread_call.h"
#include "server/resident.h"
#include "rocketnet/log.h"

namespace nessie {
namespace {

constexpr Duration kStatusTimeout = std::chrono::seconds(5);
constexpr Duration kDrainPollInterval = std::chrono::milliseconds(10);

Error belongs_to_parent() {
  return {Errc::kInvalidArgument, "the node runs in the parent of this forked process"};
}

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
  explicit Impl(const NodeOptions& options)
      : worker_(options.worker),
        core_(start_server(worker_, options)),
        addresses_(core_->addresses()),
        thread_([this] {
          while (!stopping_.load(std::memory_order_relaxed)) core_->poll(Duration::max());
          outcome_ = core_->hand_over();
        }) {}
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;
  ~Impl() {
    if (stopping_) return;
    if (const Result<void> stopped = stop(); !stopped) {
      rocketnet::log(rocketnet::LogLevel::kError, stopped.error().message());
    }
  }

  [[nodiscard]] const std::vector<std::string>& addresses() const { return addresses_; }

  /// Whether this is a copy in a child of `fork`, which does not have the thread.
  [[nodiscard]] bool inherited() const { return fork_.in_child(); }

  [[nodiscard]] NodeStatus status() {
    Result<NodeStatus> status =
        call<NodeStatus>(kStatusTimeout, [this](const auto& reply) { core_->measure(reply); });
    if (status) return std::move(*status);
    return {addresses_.front(), rocketnet::fail(status.error())};
  }

  [[nodiscard]] Result<void> check_health() {
    return call<void>(internal::kHealthTimeout,
                      [this](const auto& reply) { reply(core_->check_health()); });
  }

  [[nodiscard]] Result<void> check_ready() {
    if (draining_) return rocketnet::fail(Errc::kWouldBlock, "the node is stopping");
    return call<void>(internal::kHealthTimeout, [this](const auto& reply) {
      reply(core_->check_health().and_then([this] { return core_->check_ready(); }));
    });
  }

  [[nodiscard]] Result<void> drain(Duration timeout) {
    draining_ = true;
    for (const auto deadline = rocketnet::deadline_after(timeout);;) {
      Result<void> drained = call<void>(internal::kHealthTimeout,
                                        [this](const auto& reply) { reply(core_->drain()); });
      if (drained || stopping_ || rocketnet::Clock::now() >= deadline) return drained;
      std::this_thread::sleep_for(kDrainPollInterval);
    }
  }

  [[nodiscard]] Result<void> stop() {
    if (inherited()) return rocketnet::fail(belongs_to_parent());
    if (stopping_.exchange(true)) return outcome_;
    worker_.wake();
    thread_.join();
    core_.reset();
    return outcome_;
  }

 private:
  template <class T, class Ask>
  Result<T> call(Duration timeout, Ask ask) {
    if (inherited()) return rocketnet::fail(belongs_to_parent());
    if (stopping_) return rocketnet::fail(Errc::kClosed, "the node has stopped");
    return internal::call_thread<T>(worker_, "the node's", timeout, std::move(ask));
  }

  rocketnet::internal::ForkDetector fork_;
  rocketnet::Worker worker_;
  std::unique_ptr<internal::Server> core_;
  const std::vector<std::string> addresses_;
  std::atomic<bool> draining_ = false;
  std::atomic<bool> stopping_ = false;
  Result<void> outcome_;  ///< The thread's last word.
  std::thread thread_;
};

Result<Node> Node::start(const NodeOptions& options) {
  try {
    return Node(std::make_unique<Impl>(options));
  } catch (const rocketnet::Exception& exception) {
    return rocketnet::fail(exception.error());
  } catch (const std::system_error& exception) {
    return rocketnet::fail(internal::cannot_start_thread(exception));
  }
}

Node::Node(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Node::Node(Node&& other) noexcept = default;

Node& Node::operator=(Node&& other) noexcept {
  const Node old(std::exchange(impl_, std::move(other.impl_)));
  return *this;
}

Node::~Node() {
  if (impl_ && impl_->inherited()) rocketnet::internal::never_destroy(std::move(impl_));
}

const std::vector<std::string>& Node::addresses() const { return impl_->addresses(); }

NodeStatus Node::status() const { return impl_->status(); }
Result<void> Node::check_health() const { return impl_->check_health(); }
Result<void> Node::check_ready() const { return impl_->check_ready(); }
Result<void> Node::drain(Duration timeout) { return impl_->drain(timeout); }
Result<void> Node::stop() { return impl_->stop(); }

}  // namespace nessie
