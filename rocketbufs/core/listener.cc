#include "core/internal_access.h"

namespace rocketbufs {
namespace internal {

/// The state that a listener shares with its loops.
struct ListenerState : std::enable_shared_from_this<ListenerState> {
  struct Callbacks {
    std::function<void(Connection&)> accepted;
  };

  /// Schedules `hand_over` on the session's loop.
  void schedule(const std::shared_ptr<Session>& session) {
    const auto run = [self = shared_from_this(), session] { self->hand_over(session); };
    std::make_shared<FunctionJob>(session->writer->shared_loop(), LoopJob::Kind::kAccept, run)
        ->schedule();
  }

  void schedule_waiting() {
    const std::lock_guard lock(mutex);
    for (const auto& session : std::exchange(waiting, {})) schedule(session);
  }

  /// Passes an accepted connection to the application, or keeps it until there is a callback.
  void hand_over(const std::shared_ptr<Session>& session) {
    const auto owner = pool.lock();
    const CallbackGate::Scope scope(callbacks);
    std::unique_lock lock(mutex);
    const auto current = callbacks.get();
    const bool listening = owner && callbacks.is_open();
    if (listening && !current->accepted) return waiting.push_back(session);
    lock.unlock();
    if (!listening) return session->writer->abort(Error(Errc::kClosed, "the listener has closed"));

    Connection connection = InternalAccess::connection(owner, session);
    if (const auto outcome = catch_exceptions([&] { current->accepted(connection); }); !outcome) {
      log_if_failed(outcome);
      session->writer->abort(outcome.error());
    }
  }

  std::weak_ptr<LoopPool> pool;
  Diversion diversion;
  bool enforces_rights = false;
  rocketnet::Listener listener;  ///< Belongs to the first loop.
  CallbackSet<Callbacks> callbacks;
  std::mutex mutex;
  std::vector<std::shared_ptr<Session>> waiting;  ///< Accepted before a callback was set.
};

namespace {

/// Listens, sharing callers among `loops`, and returns the bound address. Runs on the first loop.
Result<std::string> listen(const std::shared_ptr<ListenerState>& state, const std::string& address,
                           const std::vector<std::shared_ptr<WorkerLoop>>& loops,
                           const std::shared_ptr<RingBudget>& budget) {
  const auto accept_on = [&](const std::shared_ptr<WorkerLoop>& loop) {
    return [weak = std::weak_ptr(state), loop, budget,
            is_first = loop == loops.front()](rocketnet::Connection connection) {
      const auto open = weak.lock();
      if (!open) return;
      if (open->diversion.take && connection.tag().starts_with(open->diversion.tag_prefix))
        return open->diversion.take(std::move(connection), is_first);
      open->schedule(Session::start(loop, budget, std::move(connection), Session::Role::kListener));
    };
  };
  WorkerLoop& first = *loops.front();
  return first.worker()
      .listen(address, accept_on(loops.front()),
              {first.options().network, first.options().max_connections, state->enforces_rights})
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

/// What only the application's `Listener` holds. Destroying it closes the listener.
class Listener::Impl {
 public:
  explicit Impl(std::shared_ptr<internal::LoopPool> owner) : pool(std::move(owner)) {
    state->pool = pool;
  }
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;

  ~Impl() {
    state->callbacks.close();
    state->schedule_waiting();
    pool->loops().front()->dispatch([closed = state] { closed->listener = {}; });
    pool->wait_for_loops();  // This makes the address free again on return.
  }

  const std::shared_ptr<internal::LoopPool> pool;
  const std::shared_ptr<internal::ListenerState> state =
      std::make_shared<internal::ListenerState>();
  std::string address;
};

Result<Listener> Listener::open(std::string_view address, const Runtime& runtime) {
  return internal::InternalAccess::listen(address, runtime, {}, false);
}

Result<Listener> internal::InternalAccess::listen_with_rights(std::string_view address,
                                                              const Runtime& runtime,
                                                              Diversion diversion) {
  return listen(address, runtime, std::move(diversion), true);
}

Result<Listener> internal::InternalAccess::listen(std::string_view address, const Runtime& runtime,
                                                  Diversion diversion, bool enforces_rights) {
  if (runtime.is_inherited()) return fail_inherited();
  auto impl = make_fork_safe<Listener::Impl>(pool(runtime));
  impl->state->diversion = std::move(diversion);
  impl->state->enforces_rights = enforces_rights;
  LoopPool& owner = *impl->pool;
  const Promise<std::string> listening;
  owner.loops().front()->dispatch(
      [listening, state = impl->state, wanted = std::string(address), loops = owner.loops(),
       budget = owner.budget()] { listening.set(internal::listen(state, wanted, loops, budget)); });
  return listening.await(owner, owner.options().block_timeout).map([&](std::string taken) {
    impl->address = std::move(taken);
    return Listener(std::move(impl));
  });
}

Listener::Listener(std::string_view address, const Runtime& runtime)
    : Listener(rocketnet::must(open(address, runtime))) {}

Listener::Listener(std::string_view address, Protocol protocol)
    : Listener(internal::with_scheme(address, protocol)) {}

void Listener::set_conn_cb(std::function<void(Connection&)> callback) {
  impl_->pool->throw_if_inherited();
  impl_->state->callbacks.set(&internal::ListenerState::Callbacks::accepted, std::move(callback));
  impl_->state->schedule_waiting();
}

const std::string& Listener::address() const { return impl_->address; }

}  // namespace rocketbufs
