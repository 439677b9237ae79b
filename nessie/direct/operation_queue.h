#pragma once

#include <memory>
#include <string>
#include <vector>

#include "client/engine.h"
#include "shard/shard.h"

namespace nessie::internal {

/// The operations that callers have asked a `DirectShard` to run, each from its arrival until its
/// reply has left. It bounds their number and their memory, and reuses their buffers.
class OperationQueue {
  struct Exchange;

 public:
  /// One caller's operations. It must last as long as the caller.
  class CallerState {
    friend class OperationQueue;
    unsigned open_ = 0;
    Queue<Exchange*> replying_;  ///< In the order in which their replies leave.
  };

  /// `engine` runs the operations, and must be aborted before this is destroyed.
  explicit OperationQueue(Engine& engine);
  OperationQueue(const OperationQueue&) = delete;
  OperationQueue& operator=(const OperationQueue&) = delete;
  ~OperationQueue();

  /// Copies the operation, or refuses it. Closes a caller that has too many open.
  void push(Caller& caller, CallerState& state, Responder&& responder,
            const OperateRequest& request, Bytes key, Bytes value);
  /// Starts the operations that have arrived. Never call it from one of the worker's handlers.
  void dispatch();
  [[nodiscard]] bool can_dispatch() const {
    return !backlog_.empty() && engine_.open() < Engine::kMaxOpen;
  }
  /// Sends the replies that are ready, and recycles the buffers of those that have left.
  void flush();

 private:
  struct Buffer;

  void reply(Exchange& exchange);
  void clear(Buffer& buffer, Account& account);

  Engine& engine_;
  std::size_t kept_bytes_ = 0;  ///< The capacity that buffers have kept for their next use.
  std::vector<std::unique_ptr<Exchange>> exchanges_;
  std::vector<Exchange*> free_;
  Queue<Exchange*> backlog_;
  std::vector<CallerState*> replying_;  ///< Those that have replies on their way.
};

}  // namespace nessie::internal
