#include "rocketnet/worker.h"

#include <optional>

#include "base/random.h"
#include "core/dialer.h"
#include "core/event_loop.h"
#include "core/listener_impl.h"
#include "core/reactor.h"
#include "rocketnet/poller.h"

namespace rocketnet {

const std::string& Listener::address() const { return impl_->address(); }

Result<void> Listener::pin(const Region& region, Access access) {
  if (!region) return fail(internal::empty_region_error());
  return impl_->pin(*region.memory_, access);
}

void Listener::share_with(Worker& worker, std::function<void(Connection)> on_accept) {
  impl_->share_with(worker.reactor_, std::move(on_accept));
}

Worker::Worker(const WorkerOptions& options)
    : reactor_(std::make_shared<internal::Reactor>(options)), environment_(options.environment) {}

Worker::~Worker() {
  if (reactor_->in_forked_child()) {
    internal::never_destroy(std::move(reactor_));
  } else {
    reactor_->shut_down();
  }
}

Result<Listener> Worker::listen(std::string_view address, std::function<void(Connection)> on_accept,
                                const ListenOptions& options) {
  return internal::ListenerImpl::open(reactor_, address, std::move(on_accept), options)
      .map([](std::shared_ptr<internal::ListenerImpl> impl) { return Listener(std::move(impl)); });
}

Result<Connection> Worker::connect(std::string_view address, const ConnectOptions& options) {
  if (reactor_->in_forked_child()) return fail(internal::inherited_error());
  if (reactor_->polling()) {
    return fail(Errc::kDeadlock, "a handler cannot wait to connect; pass connect a callback");
  }
  // Shared, since an exception from a timer could end this frame while the dialer goes on.
  const auto outcome = std::make_shared<std::optional<Result<Connection>>>();
  connect(address, options, [outcome](Result<Connection> made) { *outcome = std::move(made); });
  while (!outcome->has_value()) poll(internal::kTick);  // Each attempt has its own deadline.
  return std::move(**outcome);
}

void Worker::connect(std::string_view address, const ConnectOptions& options,
                     std::function<void(Result<Connection>)> done) {
  // No poll will ever come to report it in.
  if (reactor_->in_forked_child()) return done(fail(internal::inherited_error()));
  internal::dial(reactor_, address, options, std::move(done));
}

std::size_t Worker::poll(Duration timeout) { return reactor_->poll(timeout); }

Result<void> Worker::poll_until(const std::function<bool()>& done, Duration timeout) {
  return reactor_->poll_until(done, timeout);
}

// Besides what it finds, the poll hands libev's latest changes of interest to the kernel.
bool Worker::arm() { return reactor_->poll_kernel() == 0 && reactor_->arm(); }

int Worker::descriptor() const { return reactor_->loop()->descriptor(); }

Result<void> Worker::submit(std::function<void()> task) {
  return reactor_->submit(std::move(task));
}

void Worker::wake() { reactor_->wake(); }

Clock::time_point Worker::simulated_now() const { return environment_->now(); }

Clock::time_point Worker::deadline_after(Duration timeout) const {
  return internal::saturating_add(now(), timeout);
}

std::uint64_t Worker::random_seed() {
  return environment_ == nullptr ? internal::entropy() : environment_->random_seed();
}

Timer::Timer(Worker& worker, std::function<void()> callback)
    : Timer(worker.reactor_->loop(), std::move(callback)) {}

Poller::Poller(Worker& worker, std::function<std::size_t()> poll,
               std::function<Duration()> idle_for)
    : state_(std::make_shared<internal::PollerState>(
          internal::PollerState{std::move(poll), std::move(idle_for)})) {
  worker.reactor_->pollers().add(state_);
}

Poller::~Poller() { state_->destroyed = true; }

Watch::Watch(Worker& worker, int descriptor, Callback callback)
    : Watch(worker.reactor_->loop(), descriptor, std::move(callback)) {}

}  // namespace rocketnet
