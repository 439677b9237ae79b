#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <typeindex>
#include <unordered_set>
#include <vector>

#include "base/check.h"
#include "base/fork.h"
#include "core/pollable.h"
#include "core/poller_set.h"
#include "core/spin_history.h"
#include "rocketnet/events.h"
#include "rocketnet/options.h"

namespace rocketnet::internal {

class Link;

/// How often links check their deadlines and their peers.
inline constexpr Duration kTick = std::chrono::milliseconds(500);

/// The error that a forked child gets from its parent's worker or connection.
[[nodiscard]] const std::optional<Error>& inherited_failure();
[[nodiscard]] inline Error inherited_error() { return inherited_failure().value(); }

/// The implementation of a `Worker`: decides when to poll, spin and sleep.
///
/// A link that is fed through memory is either hot, and polled each turn, or armed, and heated by
/// its descriptor. A turn therefore costs only as much as there are busy links. Links that are fed
/// by sockets are read each turn while they are very few, which is quicker than asking epoll first.
class Reactor {
 public:
  explicit Reactor(const WorkerOptions& options);

  std::size_t poll(Duration timeout);
  /// A `poll` without waiting that is sure to ask the kernel.
  std::size_t poll_kernel();
  [[nodiscard]] Result<void> poll_until(const std::function<bool()>& done, Duration timeout);
  [[nodiscard]] bool arm();
  [[nodiscard]] Result<void> submit(std::function<void()> task);
  /// A `submit` that cannot fail, for tasks whose number their sender bounds.
  void hand_over(std::function<void()> task);
  void wake();
  /// Closes every link and drops what is waiting, which breaks the cycles of ownership.
  void shut_down();

  [[nodiscard]] bool in_forked_child() const { return fork_.in_child(); }
  /// Asserts, in a debug build, that no other thread is polling. A worker may pass from one thread
  /// to another between polls, so that is all that can be known to be wrong.
  void check_thread() const { ROCKET_DCHECK(!polled_by_another_thread()); }
  [[nodiscard]] bool polling() const { return polling_; }
  [[nodiscard]] bool is_shut_down() const { return is_shut_down_; }
  [[nodiscard]] const std::shared_ptr<EventLoop>& loop() const { return loop_; }
  [[nodiscard]] PollerSet& pollers() { return pollers_; }
  /// A buffer that any link may use until it returns to the reactor.
  [[nodiscard]] MutableBytes scratch() { return scratch_; }

  /// Keeps `object` until `release` or shutdown.
  void keep(std::shared_ptr<void> object) { kept_.insert(std::move(object)); }
  void release(const std::shared_ptr<void>& object) { kept_.erase(object); }

  /// What a transport's links on this reactor share. It is made on first use, and lasts until
  /// shutdown.
  template <class State>
  State& shared_state() {
    std::shared_ptr<void>& state = shared_states_[typeid(State)];
    if (!state) state = std::make_shared<State>();
    return *static_cast<State*>(state.get());
  }

  // For links, which call `add_dirty` and `add_hot` only when not on that list.
  [[nodiscard]] std::uint64_t next_serial() { return ++links_made_; }
  void adopt(std::shared_ptr<Link> link);
  void add_dirty(Link& link) { dirty_.push_back(&link); }
  void add_hot(Pollable& source) { hot_.push_back(&source); }
  /// Makes this turn, or the next, look at the descriptors.
  void ask_kernel_soon() { kernel_polled_at_ = 0; }

 private:
  class PollingThread;

  [[nodiscard]] bool polled_by_another_thread() const;
  std::size_t turn();
  std::size_t spin(Clock::time_point deadline);
  std::size_t sleep(Clock::time_point deadline);
  std::size_t flush_links() { return dirty_.empty() ? 0 : flush_dirty_links(); }
  std::size_t flush_dirty_links();
  std::size_t run_tasks();
  [[nodiscard]] bool reads_sockets() const;
  bool kernel_is_due(std::size_t work);
  void retire(Link& link);
  void tick();

  ForkDetector fork_;
  WorkerOptions options_;
  std::shared_ptr<EventLoop> loop_;
  Timer ticker_;
  PollerSet pollers_{loop_};
  std::vector<std::byte> scratch_;
  /// By serial number, since an order of addresses would keep a simulation from replaying.
  std::map<std::uint64_t, std::shared_ptr<Link>> links_;
  std::uint64_t links_made_ = 0;
  std::unordered_set<std::shared_ptr<void>> kept_;
  std::map<std::type_index, std::shared_ptr<void>> shared_states_;
  std::vector<Pollable*> hot_;
  std::vector<Link*> dirty_;
  std::vector<Link*> flushing_;
  std::vector<Link*> socket_links_;
  std::size_t since_kernel_ = 0;
  std::int64_t kernel_polled_at_ = 0;
  bool polling_ = false;
  std::atomic<std::thread::id> polling_thread_;  ///< Set only in a debug build.
  bool is_shut_down_ = false;
  SpinHistory spins_;

  std::mutex tasks_mutex_;
  std::vector<std::function<void()>> tasks_;
  std::vector<std::function<void()>> running_tasks_;
  std::atomic<bool> woken_{false};
  std::atomic<bool> asleep_{false};
};

}  // namespace rocketnet::internal
