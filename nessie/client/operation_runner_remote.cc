// Operations that the home node runs.

#include "client/operation_runner.h"

namespace nessie::internal {

bool OperationRunner::should_ask(NodeConnection& home) {
  const Mode mode = context_.options.mode;
  if (referred_ || context_.lacks_memory) return true;
  if (declined_ || run_options_->by_node) return false;
  if (mode == Mode::kServer) return true;
  if (!reads() && (mode == Mode::kHybrid || !cluster_.can_write())) return true;
  if (mode != Mode::kAuto || home.mapped) return false;
  const std::size_t bytes = op_->verb == Verb::kGet ? home.last_get_bytes : op_->value.size();
  choice_ = home.choose(reads() ? Work::kGet : Work::kWrite, bytes, context_.scheduler);
  return choice_.side == Side::kNode;
}

void OperationRunner::record_delay(NodeConnection& home) {
  home.record(choice_, context_.scheduler.now());
  if (op_->result && op_->verb == Verb::kGet) home.last_get_bytes = op_->result->bytes;
}

Task<Step> OperationRunner::ask(NodeConnection& home) {
  const Pin pin = home.pin();
  const bool automatic = context_.options.mode == Mode::kAuto && !context_.lacks_memory;
  OperateRequest request = OperateRequest::of(*op_);
  referred_ = false;
  home.read_lease.used = true;
  PendingCall<OperateRequest> call;
  if (op_->verb == Verb::kGet) {
    // The choice says nothing of a value that is far larger than the one that was expected.
    const std::size_t limit = std::max(SideChooser::kLargeBytes, 4 * home.last_get_bytes);
    request.value_limit =
        static_cast<std::uint32_t>(std::min(sink_.capacity(), automatic ? limit : kMaxValueBytes));
    request.only_from_home = automatic ? 1 : 0;
    call.sink = &sink_;
  }
  call.give_up_at = choice_.give_up_at;
  ++context_.statistics.requests;
  home.queue_call(group_, call, request, bytes_of(op_->key),
                  op_->verb == Verb::kPut ? bytes_of(op_->value) : Bytes());
  const bool answered = co_await group_.wait();
  if (!answered && call.give_up_at != Time::max()) declined_ = true;
  home.end_request(choice_, answered);

  if (!answered && reads()) co_return Step::kRetry;
  if (!answered) co_return refuse(unknown_outcome());
  if (call.error && call.error->code() == Errc::kWouldBlock) {
    if (reads() && context_.lacks_memory) {
      const Step step = co_await explain_declined_get(home);
      co_return step;
    }
    // A read can do without the node. A write waits for room in its buffers.
    (reads() ? declined_ : postponed_) = true;
    refuse(*call.error);
    co_return Step::kRetry;
  }
  if (call.error) co_return postpone(*call.error);
  op_->result = call.reply.outcome();
  co_return Step::kDone;
}

/// The client cannot read for itself. Either the value is too long for it, or the node's buffers
/// are full for now.
Task<Step> OperationRunner::explain_declined_get(NodeConnection& home) {
  const OperateRequest inspect{.verb = Verb::kInspect};
  PendingCall<OperateRequest> call;
  home.queue_call(group_, call, inspect, bytes_of(op_->key), Bytes());
  const bool answered = co_await group_.wait();
  if (answered && !call.error && call.reply.value_bytes > sink_.capacity()) {
    co_return refuse(undelivered(sink_));
  }
  postponed_ = true;
  refuse(out_of_time());
  co_return Step::kRetry;
}

}  // namespace nessie::internal
