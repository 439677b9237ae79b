// Operations that the home node runs.

#include "client/operation_runner.h"

namespace nessie::internal {
namespace {

// Where the node's CPU serves a read anyway, one request beats three round trips until the copies
// that it costs outweigh them.
constexpr std::size_t kLargestRequestedBytes = 64 * kKiB - 1;
// Beyond this, keeping a value off the network is worth the round trips.
constexpr std::size_t kLargestSentAwayBytes = 8 * kKiB;

}  // namespace

bool OperationRunner::should_ask(const NodeConnection& home) const {
  const Mode mode = context_.options.mode;
  if (referred_) return true;
  if (declined_ || run_options_->by_node) return false;
  if (reads()) {
    return mode == Mode::kServer ||
           (mode == Mode::kAuto && !home.one_sided && !home.had_large_value);
  }
  if (mode == Mode::kServer || mode == Mode::kHybrid || !cluster_.can_write()) return true;
  if (mode == Mode::kClient || home.one_sided) return false;
  return op_->value.size() <=
         (cluster_.nearer_than(home) != nullptr ? kLargestSentAwayBytes : kLargestRequestedBytes);
}

Task<Step> OperationRunner::ask(NodeConnection& home) {
  const Pin pin = home.pin();
  const bool automatic = context_.options.mode == Mode::kAuto;
  OperateRequest request = OperateRequest::of(*op_);
  referred_ = false;
  home.read_lease.used = true;
  PendingCall<OperateRequest> call;
  if (op_->verb == Verb::kGet) {
    request.value_limit = static_cast<std::uint32_t>(
        std::min(sink_.capacity(), automatic ? largest_reply() : kMaxValueBytes));
    request.only_from_home = automatic ? 1 : 0;
    call.sink = &sink_;
  }
  ++context_.statistics.requests;
  home.queue_call(group_, call, request, bytes_of(op_->key),
                  op_->verb == Verb::kPut ? bytes_of(op_->value) : Bytes());
  const bool answered = co_await group_.wait();

  if (!answered && reads()) co_return Step::kRetry;
  if (!answered) co_return refuse(unknown_outcome());
  if (call.error && call.error->code() == Errc::kWouldBlock) {
    // A read can do without the node. A write waits for room in its buffers.
    (reads() ? declined_ : postponed_) = true;
    refuse(*call.error);
    co_return Step::kRetry;
  }
  if (call.error) co_return postpone(*call.error);
  op_->result = call.reply.outcome();
  co_return Step::kDone;
}

// With several nodes, a client that reads for itself finds large values in its cache or its host.
std::size_t OperationRunner::largest_reply() const {
  return context_.data_nodes > 1 ? kLargestSentAwayBytes : kLargestRequestedBytes;
}

}  // namespace nessie::internal
