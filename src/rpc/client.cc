#include "rpc/client.h"

#include <algorithm>

namespace rocketnet::internal {

bool RpcClient::add_call(WaitGroup& group, CallOutcome& outcome, MutableBytes fields,
                         RpcMessage& request) {
  group.begin();
  if (!open() || calls_.full()) [[unlikely]] {
    outcome.error = error().value_or(Error(Errc::kWouldBlock, "too many calls are unanswered"));
    group.end(open());
    return false;
  }
  request.id = calls_.add({&group, &outcome, fields});
  return true;
}

void RpcClient::expire_calls(Time now) {
  if (calls_.empty()) return;
  calls_.for_each([this, now](std::uint32_t id, const OpenCall& call) {
    if (std::min(call.group->deadline(), call.outcome->give_up_at) > now) return;
    call.outcome->error = error().value_or(no_answer());
    call.group->end(false);
    calls_.remove(id);
  });
}

CallOutcome* RpcClient::outcome_for(const RpcMessage& message) {
  const OpenCall* const call = message.is_reply() ? calls_.find(message.id) : nullptr;
  return call != nullptr ? call->outcome : nullptr;
}

void RpcClient::on_notice(const RpcMessage& /*message*/) {
  close(Error(Errc::kProtocol, "the peer sent something other than a reply; check the address"));
}

void RpcClient::on_receive(const RpcMessage& message) {
  if (!message.is_reply()) return on_notice(message);
  const std::optional<OpenCall> call = calls_.remove(message.id);
  if (!call) return;  // It has timed out.
  CallOutcome& outcome = *call->outcome;
  if (message.kind == RpcKind::kFailure) {
    outcome.error = message.error();
  } else if (message.head.size() != call->fields.size()) {
    outcome.error = Error(Errc::kProtocol, "the reply is not of the type that was asked for");
  } else if (outcome.sink != nullptr && !outcome.sink->fill(message.body)) {
    outcome.error = outcome.sink->out_of_memory
                        ? cannot_allocate()
                        : Error(Errc::kProtocol, "the reply is longer than was asked for");
  } else {
    put_bytes(call->fields.data(), message.head);
  }
  call->group->end(true);
}

void RpcClient::on_dropped(const RpcMessage& message, const Error& why) {
  if (!message.is_reply()) return close(why);
  if (const std::optional<OpenCall> call = calls_.remove(message.id)) {
    call->outcome->error = why;
    call->group->end(true);
  }
}

}  // namespace rocketnet::internal
