#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <vector>

#include "base/queue.h"
#include "rbmq/protocol.h"
#include "rocketbufs/connection.h"
#include "rocketbufs/timer.h"

namespace rbmq::internal {

/// The pauses between attempts to reconnect. Each is random, from half its ceiling to all of it, so
/// that clients which lost a broker together do not return together.
class Backoff {
 public:
  static constexpr Duration kFirst = std::chrono::milliseconds(50);
  static constexpr Duration kMax = std::chrono::seconds(1);

  [[nodiscard]] Duration next();
  [[nodiscard]] Duration ceiling() const { return ceiling_; }

 private:
  Duration ceiling_ = kFirst;
};

/// What every client does with its broker: asks questions, hears bad news, reconnects, and puts its
/// standing requests in force again. Any thread may use it.
///
/// A derived class calls `stop` first in its destructor, and has its rIn or rOut as its last
/// member.
class Client {
 public:
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;

  /// Errors: those of `rocketbufs::Connection::open`; kProtocol.
  [[nodiscard]] Result<void> connect();

  /// Asks again on each new connection.
  /// Errors: the broker's refusal, kTimeout, kDeadlock, or why the broker is gone.
  [[nodiscard]] Result<ControlMessage> ask(const ControlMessage& question, Duration timeout);

  void set_peer_lost_cb(PeerLostCallback callback) { replace(on_peer_lost_, std::move(callback)); }
  void set_outage_cb(OutageCallback callback) { replace(on_outage_, std::move(callback)); }
  void set_broker_lost_cb(std::function<void(const Error&)> callback);

  /// Whether it has given up.
  [[nodiscard]] bool is_lost() const { return is_lost_.load(std::memory_order_acquire); }
  [[nodiscard]] std::optional<Error> error() const {
    if (origin.in_child()) return fail_inherited().value();
    return is_lost() ? lost_ : std::nullopt;
  }

  /// In a child of `fork` the lock may be held for ever, so public calls ask this first.
  const ForkDetector origin;

 protected:
  using Lock = std::unique_lock<std::mutex>;
  /// Calls to the application, to be made with no lock held. Any of them may destroy the client.
  using Calls = std::vector<std::function<void()>>;
  /// Runs with the lock held.
  using OnAnswer = std::function<void(const ControlMessage&, Calls&)>;

  /// A request that is made again on each connection: an open topic, or a subscription.
  struct PersistentRequest {
    ControlMessage request{};
    /// Of the first time. While someone awaits that, a refusal does not end the connection.
    std::optional<Result<void>> outcome{};
    bool awaited = false;
    bool in_force = false;  ///< On the present connection.
    std::optional<rocketnet::Clock::time_point> refused_since{};
  };

  Client(Runtime runtime, std::string_view address, std::string_view tag,
         const ClientOptions& options);
  ~Client() = default;
  void stop();

  // For the callbacks of the rIn or rOut.
  void on_message(rocketbufs::control_msg message);
  void on_lost(const Error& why);

  // These need the lock.

  /// Never waits: what the broker has no room for yet is kept, and sent in order.
  /// Errors: kPeerLost (there is no connection), and those of sending.
  Result<void> tell(const ControlMessage& note);
  /// `on_answer` is dropped if the connection ends first. Returns the request's number.
  std::uint32_t ask_then(ControlMessage question, OnAnswer on_answer);
  /// Unless `standing->awaited` is false, waits until it is in force, with the lock released.
  /// Errors: as for `ask`. The caller then withdraws it.
  [[nodiscard]] Result<void> establish(Lock& lock,
                                       const std::shared_ptr<PersistentRequest>& standing);
  void withdraw(const std::shared_ptr<PersistentRequest>& standing) { standing_.erase(standing); }
  /// Waits, with the lock released, until `done` holds under it, or the client gives up.
  [[nodiscard]] Result<void> wait(Lock& lock, const std::function<bool()>& done, Duration timeout);
  /// Waits for the callbacks that are running, unless it is called from one.
  void sync(Lock& lock);
  /// Waits up to `Options::linger` for the notes that are kept, unless it is in a callback.
  void flush_notes(Lock& lock);
  /// The next loss of the broker is final.
  void stop_reconnecting() { reconnects_ = false; }
  /// During an outage. Releases the lock.
  void give_up_now(Lock& lock, const Error& why);
  [[nodiscard]] bool is_up() const { return state_ == State::kUp; }
  [[nodiscard]] bool is_over() const { return state_ == State::kOver; }
  /// Differs between two runs of a broker.
  [[nodiscard]] std::uint64_t broker_id() const { return broker_id_; }
  /// Why the broker is away, if it is.
  [[nodiscard]] const std::optional<Error>& outage() const { return outage_; }

  /// Sets up the rIn or rOut of a new connection. Returns what to destroy once the lock is gone.
  [[nodiscard]] virtual std::shared_ptr<void> attach() = 0;
  /// Does not wait.
  [[nodiscard]] virtual Result<void> send(rocketbufs::control_msg message) = 0;
  /// The topic or pattern that a buffer stands for, if it still does.
  [[nodiscard]] virtual std::optional<std::string> name_of(bid_t /*bid*/) const { return {}; }
  /// The broker has granted a standing request, which may since have been withdrawn.
  virtual void on_granted(const std::shared_ptr<PersistentRequest>& standing,
                          const ControlMessage& answer, Calls& calls);
  /// A note that is neither an answer nor news.
  virtual void on_other(const ControlMessage& /*note*/) {}
  virtual void on_disconnected() {}
  /// Whether a connection that ends with kLimit may have been ended at its own wish. Otherwise it
  /// is taken for a shortage, of descriptors say, which passes.
  [[nodiscard]] virtual bool asked_to_be_disconnected() const { return false; }
  virtual void on_given_up(Calls& /*calls*/) {}
  /// How long to wait on a new connection before making the standing requests.
  [[nodiscard]] virtual Duration settling_time(const Backoff& /*backoff*/) const { return {}; }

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
    kGreeting,  ///< On the first connection, before the welcome.
    kUp,
    kTelling,  ///< The application is being told of an outage.
    kPausing,
    kDialing,
    kSettling,
    kRestoring,
    kOver,  ///< It has given up, or is being destroyed.
  };

  /// Releases the lock. Returns whether the client still exists.
  bool make(Lock& lock, const Calls& calls);
  void request(const std::shared_ptr<PersistentRequest>& standing);
  [[nodiscard]] bool should_retry(PersistentRequest& standing, const ControlMessage& refusal);
  [[nodiscard]] Result<bool> try_send(const ControlMessage& note);
  void send_backlog();
  void schedule_retry();
  void on_retry_timer();
  [[nodiscard]] bool is_final(const Error& why) const;
  void restore_some();
  void pause();
  void wake_after(Duration delay);
  void on_timer();
  void on_dialed(Result<rocketbufs::Connection> connection);
  void give_up(const Error& why, Calls& calls);

  const std::string address_;
  const std::string tag_;
  const ClientOptions options_;
  const std::shared_ptr<std::atomic<bool>> alive_ = std::make_shared<std::atomic<bool>>(true);

  State state_ = State::kGreeting;
  std::uint32_t last_request_ = 0;
  std::map<std::uint32_t, OnAnswer> questions_;
  std::set<std::shared_ptr<PersistentRequest>> standing_;
  std::vector<std::shared_ptr<PersistentRequest>> to_restore_;
  std::vector<std::shared_ptr<PersistentRequest>> to_retry_;
  rocketnet::Clock::time_point last_grant_{};
  rocketnet::internal::Queue<ControlMessage> backlog_;
  std::size_t unanswered_ = 0;  ///< Questions that have been sent.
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
