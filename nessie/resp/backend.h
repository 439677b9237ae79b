#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "format/common.h"
#include "nessie/client.h"
#include "server/background_thread.h"
#include "server/buffer_pool.h"

namespace nessie::internal::redis {

/// How long a command may go on losing races. Each means that another client's write was made, so
/// only this one can starve.
inline constexpr Duration kConflictTimeout = std::chrono::seconds(30);

/// Lets one command at a time read, change and write a key. It only spares them failing each
/// other's writes: versions make each atomic, also against other gateways. Keys share locks, and
/// whoever needs several takes them in rising order.
class KeyLocks {
 public:
  [[nodiscard]] static std::size_t number_of(std::string_view key) {
    return std::hash<std::string_view>()(key) % kLocks;
  }
  /// Returns true if the caller has the lock now. Otherwise `on_locked` runs when it has.
  [[nodiscard]] bool lock(std::size_t number, std::function<void()> on_locked);
  void unlock(std::size_t number);

 private:
  static constexpr std::size_t kLocks = 4096;
  struct Stripe {
    bool busy = false;
    Queue<std::function<void()>> waiting;
  };

  std::vector<Stripe> stripes_ = std::vector<Stripe>(kLocks);
};

/// The session with the store that a gateway's connections share. It belongs to the worker's
/// thread. Each connection has a bounded number of requests here, which bounds the queues.
class Backend {
 public:
  using Callback = std::function<void(Operation&)>;

  /// Throws `std::system_error` if its thread cannot start.
  Backend(Client& client, rocketnet::Worker& worker);
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  ~Backend() { abandon(); }

  /// Starts an operation as `Session::start` does, but queues it if too many are open.
  void start(Operation& operation, Callback done);
  /// The same for the steps of a transaction.
  void start(Transaction& transaction, std::span<Operation> batch, std::function<void()> done);
  void commit(Transaction& transaction, std::function<void(Result<void>)> done);
  /// Keeps back the operations on the keys of these `KeyLocks`, which the caller holds. Those take
  /// no lock, and could otherwise fail a transaction for ever.
  void defer_operations(std::span<const std::size_t> locks);
  /// Starts any that were kept back, in order.
  void resume_operations(std::span<const std::size_t> locks);
  /// An empty transaction. Recycle it once it is empty again.
  [[nodiscard]] Transaction take_transaction();
  void recycle(Transaction transaction);
  /// Runs `work`, which may make the client's blocking calls, on another thread, and then `done`
  /// here.
  void run_in_background(std::function<void()> work, std::function<void()> done);
  void poll(Duration timeout);
  /// Stops all work. After this nothing is started, borrowed or called back.
  void abandon();

  // Only work that runs in the background may call these three.
  [[nodiscard]] Client& client() const { return client_; }
  /// Every node's status, from no earlier than `since`.
  [[nodiscard]] const std::vector<NodeStatus>& statuses(Time since);
  /// Like `statuses`, but earlier ones will do if the store was slow to give them.
  [[nodiscard]] const std::vector<NodeStatus>& recent_statuses(Time since);

  /// Recycles `value` when the last owner has gone, which must be before the backend does.
  [[nodiscard]] std::shared_ptr<const std::string> share(std::string value);

  /// For values on their way out. It keeps any string that has memory of its own.
  rocketnet::internal::BufferPool values{16 * kMiB, std::string().capacity() + 1};
  KeyLocks key_locks;
  /// Commands that the store failed. Any thread may read it.
  std::atomic<std::uint64_t> failures = 0;

 private:
  static constexpr std::size_t kMaxOpen = 1024;

  /// Calls `start`, which must own what it uses, as soon as the session has room.
  template <class Start>
  void in_turn(Start start);

  Client& client_;
  rocketnet::Worker& worker_;
  std::optional<Session> session_;
  Queue<std::function<Result<void>()>> waiting_;
  std::unordered_map<std::size_t, std::vector<std::pair<Operation*, Callback>>> deferred_;
  std::vector<Transaction> spare_transactions_;

  std::vector<NodeStatus> statuses_;
  Time query_began_{};
  Time query_ended_{};

  std::atomic<bool> abandoned_ = false;
  rocketnet::internal::BackgroundThread background_;
};

}  // namespace nessie::internal::redis
