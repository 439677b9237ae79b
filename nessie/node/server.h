#pragma once

#include <string>
#include <vector>

#include "nessie/operation.h"
#include "nessie/statistics.h"

namespace nessie::internal {

// Refusals that both kinds of node give.

inline Error unknown_request() {
  return {Errc::kUnsupported, "the node does not know this request; upgrade it"};
}
inline Error too_many_requests() {
  return {Errc::kLimit, "too many requests are open; read the replies"};
}

/// A node without a thread: it works while it is polled.
class Server {
 public:
  Server() = default;
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  virtual ~Server() = default;

  /// Polls the worker, waiting up to `timeout` if there is nothing to do.
  virtual void poll(Duration timeout) = 0;
  /// Does what it owes the store before it ends, polling meanwhile.
  virtual void hand_over() = 0;

  [[nodiscard]] virtual const std::vector<std::string>& addresses() const = 0;
  [[nodiscard]] virtual NodeStatus status() const = 0;
};

}  // namespace nessie::internal
