#pragma once

#include <algorithm>
#include <cstddef>
#include <unordered_map>
#include <vector>

#include "async/scheduler.h"
#include "base/byte_budget.h"
#include "rpc/message.h"

namespace rocketnet::internal {

class RpcChannel;

/// One caller's part of a budget.
using Account = ByteBudget::Charge;

/// The memory bounds that the channels of a server's callers share. Replies have a budget of their
/// own: those to a stopped caller cannot be taken back, and must not keep others' requests out.
struct CallerBudgets {
  /// Each has room for the longest body that a server with this much memory can store.
  CallerBudgets(const Worker& worker, std::size_t memory_bytes, Error if_too_large)
      : environment(worker.environment()),
        requests(64 * kMiB + std::min(memory_bytes, kMaxRpcBodyBytes)),
        replies(requests.limit()),
        too_large(std::move(if_too_large)) {}

  const Environment* environment;  ///< For the time.
  ByteBudget requests;
  ByteBudget replies;
  Error too_large;  ///< For a request that is longer than the whole budget.
  /// The channels that are in the middle of a long message, and when each last received a part.
  std::unordered_map<RpcChannel*, Time> unfinished;
  /// Spares the next long message its allocations.
  std::vector<std::byte> spare_parts;
};

inline Error buffers_full() {
  return {Errc::kWouldBlock,
          "the node's buffers for requests are full; send fewer large values at once"};
}

inline Error cannot_allocate() {
  return {Errc::kNoMemory, "cannot allocate memory for the value; raise the process's limit"};
}

inline Error too_many_requests() {
  return {Errc::kLimit, "too many requests are open; read the replies"};
}

/// Whether one more body may be queued for a caller that has yet to read its replies.
[[nodiscard]] inline bool has_room_for_reply(const Account& replies, std::size_t bytes) {
  constexpr std::size_t kMaxUnsentBytes = 64 * kMiB;
  return replies.bytes() <= kMaxUnsentBytes && replies.has_room(bytes);
}

}  // namespace rocketnet::internal
