#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <vector>

#include "nessie/operation.h"
#include "nessie/statistics.h"

namespace nessie::internal {

inline Error asking_the_others() {
  return {Errc::kWouldBlock, "it is asking the store's other nodes whether it may leave"};
}

/// Signals that are sent to every node of a store arrive within about this time. A node waits that
/// long before it leaves alone, so that stopping a whole store moves no data.
inline constexpr Duration kStopSignalSpread = std::chrono::milliseconds(300);

/// A node without a thread: it works while it is polled.
class Server {
 public:
  Server() = default;
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  virtual ~Server() = default;

  /// Polls the worker, waiting up to `timeout` if there is nothing to do.
  virtual void poll(Duration timeout) = 0;
  /// Starts to leave the store, and succeeds once there is nothing more to wait for. It does not
  /// wait itself. Errors: kWouldBlock, which says what it waits for.
  [[nodiscard]] virtual Result<void> drain() = 0;
  /// Does what it owes the store before it ends, polling meanwhile, for a bounded time.
  /// Errors: kLost (data ends with it, though the store goes on).
  [[nodiscard]] virtual Result<void> hand_over() = 0;

  [[nodiscard]] virtual const std::vector<std::string>& addresses() const = 0;
  [[nodiscard]] virtual NodeStatus status() const = 0;
  /// Passes the status to `done`, now or in a later poll.
  virtual void measure(const std::function<void(NodeStatus)>& done) { done(status()); }

  /// As `Node`'s. They only read state, and take no time to speak of.
  [[nodiscard]] virtual Result<void> check_health() const { return {}; }
  [[nodiscard]] virtual Result<void> check_ready() const { return {}; }
};

}  // namespace nessie::internal
