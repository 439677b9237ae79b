#include "core/internal_access.h"

namespace rocketbufs {
namespace internal {

/// What a listener shares with its loops.
struct ListenerState {
  struct Callbacks {
    std::function<void(Connection&)> accepted;
  };

  std::weak_ptr<Pool> pool;
  rocketnet::Listener listener;  ///< Belongs to the first loop.
  Replaceable<Callbacks> callbacks;
  CallbackGate gate;
  std::mutex mutex;
  std::vector<std::shared_ptr<Job>> waiting;  ///< For a callback.

  void call_waiting() {
    const std::lock_guard lock(mutex);
    for (const auto& arrival : std::exchange(waiting, {})) arrival->schedule();
  }
};

namespace {

/// Hands one new connection to the application.
class Arrival final : public Job {
 public:
  Arrival(std::shared_ptr<ListenerState> lobby, std::shared_ptr<Session> session)
      : Job(session->wire->shared_loop(), Kind::kArrival),
        lobby_(std::move(lobby)),
        session_(std::move(session)) {}

 private:
  void run() override {
    const auto pool = lobby_->pool.lock();
    const CallbackGate::Pass pass(lobby_->gate);
    std::unique_lock lock(lobby_->mutex);
    const auto callbacks = lobby_->callbacks.get();
    const bool listening = pool && lobby_->gate.is_open();
    if (listening && !callbacks->accepted) return lobby_->waiting.push_back(shared_from_this());
    lock.unlock();
    if (!listening) return session_->wire->abort(Error(Errc::kClosed, "the listener has closed"));

    Connection connection = InternalAccess::connection(pool, session_);
    if (const auto outcome = guarded([&] { callbacks->accepted(connection); }); !outcome) {
      log_if_failed(outcome);
      session_->wire->abort(outcome.error());
    }
  }

  const std::shared_ptr<ListenerState> lobby_;
  const std::shared_ptr<Session> session_;
};

/// On the first loop.
Result<std::string> listen(const std::shared_ptr<ListenerState>& lobby, const std::string& address,
                           const std::vector<std::shared_ptr<Loop>>& loops,
                           const std::shared_ptr<Budget>& budget) {
  const auto accept_on = [&](const std::shared_ptr<Loop>& loop) {
    return [weak = std::weak_ptr(lobby), loop, budget](rocketnet::Connection connection) {
      const auto open = weak.lock();
      if (!open) return;
      auto session = Session::start(loop, budget, std::move(connection), Session::Role::kListener);
      std::make_shared<Arrival>(open, std::move(session))->schedule();
    };
  };
  Loop& first = *loops.front();
  return first.worker()
      .listen(address, accept_on(loops.front()),
              {first.options().network, first.options().max_connections})
      .map([&](rocketnet::Listener listener) {
        for (const auto& loop : std::span(loops).subspan(1)) {
          listener.share_with(loop->worker(), accept_on(loop));
        }
        lobby->listener = std::move(listener);
        return lobby->listener.address();
      });
}

}  // namespace
}  // namespace internal

class Listener::Impl {
 public:
  explicit Impl(std::shared_ptr<internal::Pool> pool) : pool_(std::move(pool)) {
    lobby_->pool = pool_;
  }
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;

  ~Impl() {
    lobby_->gate.close();
    lobby_->callbacks.clear();
    lobby_->call_waiting();
    pool_->loops().front()->dispatch([lobby = lobby_] { lobby->listener = {}; });
    pool_->catch_up();  // The address is free again on return.
  }

  Result<void> listen(std::string_view address) {
    const internal::Promise<std::string> listening;
    pool_->loops().front()->dispatch([listening, lobby = lobby_, wanted = std::string(address),
                                      loops = pool_->loops(), budget = pool_->budget()] {
      listening.set(internal::listen(lobby, wanted, loops, budget));
    });
    return listening.await(*pool_, pool_->options().block_timeout).map([this](std::string taken) {
      address_ = std::move(taken);
    });
  }

  void set_callback(std::function<void(Connection&)> callback) {
    pool_->throw_if_inherited();
    lobby_->callbacks.set(&internal::ListenerState::Callbacks::accepted, std::move(callback));
    lobby_->call_waiting();
  }

  [[nodiscard]] const std::string& address() const { return address_; }

  const internal::ForkDetector origin;

 private:
  const std::shared_ptr<internal::Pool> pool_;
  const std::shared_ptr<internal::ListenerState> lobby_ =
      std::make_shared<internal::ListenerState>();
  std::string address_;
};

Result<Listener> Listener::open(std::string_view address, const Runtime& runtime) {
  if (runtime.is_inherited()) return internal::fail_inherited();
  auto impl = std::make_unique<Impl>(internal::InternalAccess::pool(runtime));
  return impl->listen(address).map([&] { return Listener(std::move(impl)); });
}

Listener::Listener(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}

Listener::Listener(std::string_view address, const Runtime& runtime)
    : Listener(rocketnet::must(open(address, runtime))) {}

Listener::Listener(std::string_view address, Protocol protocol)
    : Listener(internal::with_scheme(address, protocol)) {}

Listener::Listener(Listener&&) noexcept = default;
Listener::~Listener() { internal::abandon_if_inherited(impl_); }

Listener& Listener::operator=(Listener&& other) noexcept {
  internal::abandon_if_inherited(impl_);
  impl_ = std::move(other.impl_);
  return *this;
}

void Listener::set_conn_cb(std::function<void(Connection&)> callback) {
  impl_->set_callback(std::move(callback));
}

const std::string& Listener::address() const { return impl_->address(); }

}  // namespace rocketbufs
