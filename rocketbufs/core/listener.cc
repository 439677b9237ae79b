#include "core/internal_access.h"

namespace rocketbufs {
namespace internal {

/// The state that a listener shares with its loops.
struct ListenerState {
  struct Callbacks {
    std::function<void(Connection&)> accepted;
  };

  std::weak_ptr<Pool> pool;
  rocketnet::Listener listener;  ///< Belongs to the first loop.
  Replaceable<Callbacks> callbacks;
  CallbackGate gate;
  std::mutex mutex;
  std::vector<std::shared_ptr<LoopJob>> waiting;  ///< Accepted before a callback was set.

  void schedule_waiting() {
    const std::lock_guard lock(mutex);
    for (const auto& job : std::exchange(waiting, {})) job->schedule();
  }
};

namespace {

/// A job that passes one accepted connection to the application.
class AcceptJob final : public LoopJob {
 public:
  AcceptJob(std::shared_ptr<ListenerState> state, std::shared_ptr<Session> session)
      : LoopJob(session->writer->shared_loop(), Kind::kAccept),
        state_(std::move(state)),
        session_(std::move(session)) {}

 private:
  void run() override {
    const auto pool = state_->pool.lock();
    const CallbackGate::Scope scope(state_->gate);
    std::unique_lock lock(state_->mutex);
    const auto callbacks = state_->callbacks.get();
    const bool listening = pool && state_->gate.is_open();
    if (listening && !callbacks->accepted) return state_->waiting.push_back(shared_from_this());
    lock.unlock();
    if (!listening) return session_->writer->abort(Error(Errc::kClosed, "the listener has closed"));

    Connection connection = InternalAccess::connection(pool, session_);
    if (const auto outcome = catch_exceptions([&] { callbacks->accepted(connection); }); !outcome) {
      log_if_failed(outcome);
      session_->writer->abort(outcome.error());
    }
  }

  const std::shared_ptr<ListenerState> state_;
  const std::shared_ptr<Session> session_;
};

/// Listens, sharing callers among `loops`, and returns the bound address. Runs on the first loop.
Result<std::string> listen(const std::shared_ptr<ListenerState>& state, const std::string& address,
                           const std::vector<std::shared_ptr<WorkerLoop>>& loops,
                           const std::shared_ptr<RingBudget>& budget) {
  const auto accept_on = [&](const std::shared_ptr<WorkerLoop>& loop) {
    return [weak = std::weak_ptr(state), loop, budget](rocketnet::Connection connection) {
      const auto open = weak.lock();
      if (!open) return;
      auto session = Session::start(loop, budget, std::move(connection), Session::Role::kListener);
      std::make_shared<AcceptJob>(open, std::move(session))->schedule();
    };
  };
  WorkerLoop& first = *loops.front();
  return first.worker()
      .listen(address, accept_on(loops.front()),
              {first.options().network, first.options().max_connections})
      .map([&](rocketnet::Listener listener) {
        for (const auto& loop : std::span(loops).subspan(1)) {
          listener.share_with(loop->worker(), accept_on(loop));
        }
        state->listener = std::move(listener);
        return state->listener.address();
      });
}

}  // namespace
}  // namespace internal

class Listener::Impl {
 public:
  explicit Impl(std::shared_ptr<internal::Pool> pool) : pool_(std::move(pool)) {
    state_->pool = pool_;
  }
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;

  ~Impl() {
    state_->gate.close();
    state_->callbacks.clear();
    state_->schedule_waiting();
    pool_->loops().front()->dispatch([state = state_] { state->listener = {}; });
    pool_->wait_for_loops();  // This makes the address free again on return.
  }

  Result<void> listen(std::string_view address) {
    const internal::Promise<std::string> listening;
    pool_->loops().front()->dispatch([listening, state = state_, wanted = std::string(address),
                                      loops = pool_->loops(), budget = pool_->budget()] {
      listening.set(internal::listen(state, wanted, loops, budget));
    });
    return listening.await(*pool_, pool_->options().block_timeout).map([this](std::string taken) {
      address_ = std::move(taken);
    });
  }

  void set_callback(std::function<void(Connection&)> callback) {
    pool_->throw_if_inherited();
    state_->callbacks.set(&internal::ListenerState::Callbacks::accepted, std::move(callback));
    state_->schedule_waiting();
  }

  [[nodiscard]] const std::string& address() const { return address_; }

  const internal::ForkDetector origin;

 private:
  const std::shared_ptr<internal::Pool> pool_;
  const std::shared_ptr<internal::ListenerState> state_ =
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
