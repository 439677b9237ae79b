#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "format/common.h"
#include "nessie/client.h"

namespace nessie::internal::front {

/// Strings for values on their way out. One that is used again is neither allocated nor cleared.
class ValuePool {
 public:
  [[nodiscard]] std::string take();
  void give(std::string value);
  /// Gives `value` back when the last owner has gone, which must be before the pool does.
  [[nodiscard]] std::shared_ptr<const std::string> share(std::string value);

 private:
  std::vector<std::string> spare_;
  std::size_t spare_bytes_ = 0;
};

/// Lets one command at a time read, change and write a key. It only spares them failing each
/// other's writes: versions make each atomic, also against other gateways.
class KeyQueues {
 public:
  /// Returns true if it is the caller's turn now. Otherwise `on_turn` tells when.
  [[nodiscard]] bool enter(std::string_view key, std::function<void()> on_turn);
  void leave(std::string_view key);

 private:
  struct Line {
    bool busy = false;
    Queue<std::function<void()>> waiting;
  };
  [[nodiscard]] Line& line_of(std::string_view key) {
    return lines_[std::hash<std::string_view>()(key) % lines_.size()];
  }

  std::vector<Line> lines_ = std::vector<Line>(4096);
};

/// What a gateway's connections share: its way to the store. It belongs to the worker's thread.
/// Each connection has a bounded number of requests here, which bounds the queues.
class Backend {
 public:
  using Callback = std::function<void(Operation&)>;

  /// Throws `rocketnet::Exception` if its thread cannot start.
  Backend(Client& client, rocketnet::Worker& worker);
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  ~Backend() { abandon(); }

  /// As `Session::start`, but it queues what that would refuse.
  void start(Operation& operation, Callback done);
  /// For the client's calls that block: runs `work` on another thread, and then `done` on this.
  void run_aside(std::function<void()> work, std::function<void()> done);
  void poll(Duration timeout);
  /// After this nothing is started, borrowed or called back.
  void abandon();

  /// Only for `work` that is run aside.
  [[nodiscard]] Client& client() const { return client_; }
  /// The same. Every node's status, from no earlier than `since`.
  [[nodiscard]] const std::vector<NodeStatus>& census(Time since);
  /// The same, but an earlier one will do if the store was slow to give that.
  [[nodiscard]] const std::vector<NodeStatus>& quick_census(Time since);

  ValuePool values;
  KeyQueues key_queues;
  /// Commands that the store failed. Any thread may read it.
  std::atomic<std::uint64_t> failures = 0;

 private:
  static constexpr std::size_t kMaxOpen = 1024;
  struct RunOptions {
    std::function<void()> work;
    std::function<void()> done;
  };

  void run_errands();

  Client& client_;
  rocketnet::Worker& worker_;
  std::optional<Session> session_;
  Queue<std::pair<Operation*, Callback>> waiting_;

  std::vector<NodeStatus> census_;
  Time census_begun_{};
  Time census_ended_{};

  std::mutex mutex_;
  std::condition_variable news_;
  std::deque<RunOptions> errands_;
  bool abandoned_ = false;  ///< Only the worker's thread writes it, with the lock.
  std::thread aside_;
};

}  // namespace nessie::internal::front
