#include "nessie/node.h"

#include <atomic>
#include <thread>

#include "node/core.h"

namespace nessie {

class Node::Impl {
 public:
  explicit Impl(const NodeOptions& options)
      : worker_(options.worker),
        core_(rocketnet::must(internal::Core::start(worker_, options))),
        thread_([this] {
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

 private:
  rocketnet::Worker worker_;
  std::unique_ptr<internal::Core> core_;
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

}  // namespace nessie
