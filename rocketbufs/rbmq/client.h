#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <vector>

#include "base/queue.h"
#include "core/backoff.h"
#include "rbmq/protocol.h"
#include "rocketbufs/connection.h"
#include "rocketbufs/timer.h"
#include "rpc/call_table.h"

namespace rbmq::internal {

using rocketbufs::internal::Backoff;

/// The base of every client. It sends requests to the broker, handles notices, reconnects, and
/// repeats its persistent requests on each connection. Any thread may use it.
///
/// A derived class calls `stop` first in its destructor, and has its rIn or rOut as its last
/// member.
class Client {
 public:
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;

  /// Connects and awaits the welcome. Errors: those of `rocketbufs::Connection::open`; kProtocol.
  [[nodiscard]] Result<void> connect();

  /// Sends a request and awaits its reply, sending it again on each new connection.
  /// Errors: the broker's refusal, kTimeout, kDeadlock, or why the broker is gone.
  [[nodiscard]] Result<ControlMessage> call(const ControlMessage& request, Duration timeout);

  /// As `Publisher::is_stored`.
  [[nodiscard]] Result<bool> is_stored(std::string_view topic);

  void set_peer_lost_cb(PeerLostCallback callback) { replace(on_peer_lost_, std::move(callback)); }
  void set_outage_cb(OutageCallback callback) { replace(on_outage_, std::move(callback)); }
  void set_broker_lost_cb(std::function<void(const Error&)> callback);

  /// Whether it has given up on the broker.
  [[nodiscard]] bool is_lost() const { return is_lost_.load(std::memory_order_acquire); }
  [[nodiscard]] std::optional<Error> error() const {
    if (origin.in_child()) return fail_inherited().value();
    return is_lost() ? lost_ : std::nullopt;
  }

  /// Detects a child of `fork`, where the lock may be held for ever. Public calls check it first.
  const ForkDetector origin;

 protected:
  using Lock = std::unique_lock<std::mutex>;
  /// Application callbacks to run once the lock is released. Any of them may destroy the client.
  using PendingCallbacks = std::vector<std::function<void()>>;
  /// The handler of one reply. It runs with the lock held.
  using ReplyHandler = std::function<void(const ControlMessage&, PendingCallbacks&)>;

  /// A request that is sent again on each connection: an open topic, or a subscription.
  struct PersistentRequest {
    ControlMessage request{};
    /// The first result. While a caller awaits it, a refusal does not end the connection.
    std::optional<Result<void>> outcome{};
    bool awaited = false;
    bool in_force = false;  ///< Whether it is granted on the present connection.
    std::optional<rocketnet::Clock::time_point> refused_since{};
  };

  Client(Runtime runtime, std::string_view address, std::string_view tag,
         const ClientOptions& options);
  ~Client() = default;
  void stop();

  // Handlers for the callbacks of the rIn or rOut.
  void on_message(rocketbufs::control_msg encoded);
  void on_lost(const Error& why);

  // The methods from here on need the lock held.

  /// Sends a message without waiting. If the window is full, it is queued and sent in order.
  /// Errors: kPeerLost (there is no connection), and those of sending.
  Result<void> send_control(const ControlMessage& message);
  /// Sends a request and returns its id. `on_reply` is dropped if the connection ends first.
  std::uint32_t call_async(ControlMessage request, ReplyHandler on_reply);
  /// Registers a persistent request. If it is `awaited`, waits for the grant with the lock
  /// released. Errors: as for `call`, after which the caller must withdraw it.
  [[nodiscard]] Result<void> establish(Lock& lock,
                                       const std::shared_ptr<PersistentRequest>& persistent);
  void withdraw(const std::shared_ptr<PersistentRequest>& persistent) {
    persistent_requests_.erase(persistent);
  }
  /// Waits, with the lock released, until `done` holds under it, or the client gives up.
  [[nodiscard]] Result<void> wait(Lock& lock, const std::function<bool()>& done, Duration timeout);
  /// Waits for running callbacks by a round trip to the broker, unless it is called from one.
  void sync(Lock& lock);
  /// Waits up to `Options::linger` for queued messages to be sent, unless it is in a callback.
  void flush_backlog(Lock& lock);
  /// Makes the next loss of the broker final.
  void stop_reconnecting() { reconnects_ = false; }
  /// Gives up during an outage, and releases the lock.
  void give_up_now(Lock& lock, const Error& why);
  [[nodiscard]] bool is_up() const { return state_ == State::kUp; }
  [[nodiscard]] bool is_stopped() const { return state_ == State::kStopped; }
  /// Returns an id that differs between two runs of a broker.
  [[nodiscard]] std::uint64_t broker_id() const { return broker_id_; }
  /// Returns why the broker is unreachable, during an outage.
  [[nodiscard]] const std::optional<Error>& outage() const { return outage_; }

  /// Sets up the rIn or rOut of a new connection. Returns what to destroy after unlocking.
  [[nodiscard]] virtual std::shared_ptr<void> attach() = 0;
  /// Sends through the rIn or rOut, without waiting.
  [[nodiscard]] virtual Result<void> send(rocketbufs::control_msg encoded) = 0;
  /// Returns the topic or pattern that a buffer stands for, if it still does.
  [[nodiscard]] virtual std::optional<std::string> name_of(bid_t /*bid*/) const { return {}; }
  /// Handles the grant of a persistent request, which may since have been withdrawn.
  virtual void on_granted(const std::shared_ptr<PersistentRequest>& persistent,
                          const ControlMessage& reply, PendingCallbacks& callbacks);
  /// Handles a message that is not a reply, a welcome or kPeerLost.
  virtual void on_other(const ControlMessage& /*message*/) {}
  virtual void on_disconnected() {}
  /// Whether the client chose to be disconnected when slow. If not, a connection that ends with
  /// kLimit is taken for a passing shortage, such as of descriptors.
  [[nodiscard]] virtual bool asked_to_be_disconnected() const { return false; }
  virtual void on_given_up(PendingCallbacks& /*callbacks*/) {}
  /// Returns how long to wait on a new connection before repeating the persistent requests.
  [[nodiscard]] virtual Duration restore_delay(const Backoff& /*backoff*/) const { return {}; }

  template <class Callback>
  void replace(Callback& place, Callback callback) {
    if (origin.in_child()) return;
    const std::lock_guard lock(mutex_);
    place.swap(callback);
  }

  const Runtime runtime_;
  std::mutex mutex_;
  std::optional<rocketbufs::Connection> connection_;

 private:
  enum class State {
    kAwaitingWelcome,  ///< Only on the first connection.
    kUp,
    kReportingOutage,  ///< The application's outage callback is running.
    kBackingOff,
    kDialing,
    kDelayingRestore,
    kRestoring,
    kStopped,  ///< It has given up, or is being destroyed.
  };

  /// Releases the lock and runs the callbacks. Returns whether the client still exists.
  bool run_callbacks(Lock& lock, const PendingCallbacks& callbacks);
  /// Sends a request and waits. The reply is empty if the connection ended first.
  [[nodiscard]] Result<std::optional<ControlMessage>> round_trip(Lock& lock,
                                                                 const ControlMessage& request,
                                                                 Duration timeout);
  void send_persistent(const std::shared_ptr<PersistentRequest>& persistent);
  [[nodiscard]] bool should_retry(PersistentRequest& persistent, const ControlMessage& refusal);
  [[nodiscard]] Result<bool> try_send(const ControlMessage& message);
  void send_backlog();
  void schedule_retry();
  void on_retry_timer();
  [[nodiscard]] bool is_final(const Error& why) const;
  void restore_some();
  void back_off();
  void wake_after(Duration delay);
  void on_timer();
  void on_dialed(Result<rocketbufs::Connection> connection);
  void give_up(const Error& why, PendingCallbacks& callbacks);

  const std::string address_;
  const std::string tag_;
  const ClientOptions options_;
  const std::shared_ptr<std::atomic<bool>> alive_ = std::make_shared<std::atomic<bool>>(true);

  State state_ = State::kAwaitingWelcome;
  /// The capacity is above the limits on the backlog and on unanswered requests together.
  rocketnet::internal::CallTable<ReplyHandler, 1U << 24> open_calls_;
  std::set<std::shared_ptr<PersistentRequest>> persistent_requests_;
  std::vector<std::shared_ptr<PersistentRequest>> to_restore_;
  std::vector<std::shared_ptr<PersistentRequest>> to_retry_;
  rocketnet::Clock::time_point last_grant_{};
  rocketnet::internal::Queue<ControlMessage> backlog_;
  std::size_t unanswered_ = 0;  ///< Requests sent and not yet answered.
  bool retry_is_due_ = false;
  bool reconnects_;
  std::uint64_t broker_id_ = 0;

  std::optional<Error> outage_;
  Backoff backoff_;
  rocketnet::Clock::time_point up_since_{};
  rocketnet::Clock::time_point give_up_at_{};
  rocketnet::Clock::time_point wake_at_{};
  std::atomic<bool> is_lost_ = false;
  std::optional<Error> lost_;  ///< Set once, before `is_lost_`.

  PeerLostCallback on_peer_lost_;
  OutageCallback on_outage_;
  std::function<void(const Error&)> on_broker_lost_;
  std::optional<rocketbufs::Timer> timer_;
  std::optional<rocketbufs::Timer> retry_timer_;
  std::optional<rocketbufs::Dialer> dialer_;
};

}  // namespace rbmq::internal
