#include "rbmq/switchboard.h"

namespace rbmq {

class Broker::Impl {
 public:
  Impl(const Runtime& workers, std::size_t max_topics)
      : runtime(workers), switchboard(workers, max_topics) {}

  const Runtime runtime;
  internal::Switchboard switchboard;
  std::vector<std::string> addresses;
  std::vector<rocketbufs::Listener> listeners;
};

Result<Broker> Broker::start(const BrokerOptions& options, const Runtime& runtime) {
  if (options.addresses.empty()) {
    return rocketnet::fail(Errc::kInvalidArgument,
                           "a broker needs an address to listen on, such as shm://rbmq");
  }
  auto impl = std::make_unique<Impl>(runtime, options.max_topics);
  for (const std::string& address : options.addresses) {
    auto listener = rocketbufs::Listener::open(address, runtime);
    if (!listener) return rocketnet::fail(listener.error());
    listener->set_conn_cb(std::bind_front(&internal::Switchboard::admit, &impl->switchboard));
    impl->addresses.push_back(listener->address());
    impl->listeners.push_back(std::move(*listener));
  }
  return Broker(std::move(impl));
}

Broker::Broker(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Broker::Broker(Broker&&) noexcept = default;
Broker& Broker::operator=(Broker&&) noexcept = default;
Broker::~Broker() = default;

Result<void> Broker::drain(Duration timeout) {
  const Error why(Errc::kClosed, "the broker has shut down");
  const auto deadline = rocketnet::deadline_after(timeout);
  impl_->listeners.clear();
  impl_->switchboard.close_publishers(why);
  const auto drained =
      impl_->runtime.wait_until([this] { return statistics().publishers == 0; }, timeout)
          .and_then([&] { return impl_->switchboard.flush(deadline - rocketnet::Clock::now()); });
  // A subscriber that has left or died is owed nothing.
  if (drained || drained.error().code() != Errc::kTimeout) {
    impl_->switchboard.close_subscribers(why);
    return {};
  }
  const Error late(Errc::kTimeout, "the broker shut down before every subscriber had caught up");
  impl_->switchboard.close_subscribers(late);
  return rocketnet::fail(late);
}

const std::vector<std::string>& Broker::addresses() const { return impl_->addresses; }

Broker::Statistics Broker::statistics() const { return impl_->switchboard.statistics(); }

}  // namespace rbmq
