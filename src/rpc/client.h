#pragma once

#include <optional>
#include <string>

#include "async/task.h"
#include "rpc/call_table.h"
#include "rpc/channel.h"
#include "rpc/sink.h"

namespace rocketnet::internal {

/// Where the outcome of a call goes, whatever its type. It must stay in place until the call ends.
struct CallOutcome {
  const Sink* sink = nullptr;  ///< Takes the reply's body. Without one, the body is ignored.
  /// The server's refusal, or if the group's wait failed, why no reply came.
  std::optional<Error> error{};
  /// The call fails at this time, if that is before its group's deadline. The channel stays open.
  Time give_up_at = Time::max();
};

template <RpcRequest Request>
struct PendingCall : CallOutcome {
  typename Request::Reply reply{};
};

/// The calling end of an RPC connection. A call is part of a `WaitGroup`, whose deadline it has:
/// the wait succeeds on any answer, and fails if none came, when the request may have been run.
///
/// The owner calls `expire_calls` regularly, and closes the channel before it cancels a waiting
/// task. The channel may be destroyed once it has closed, even if those tasks have yet to resume.
class RpcClient : public RpcChannel {
 public:
  using RpcChannel::RpcChannel;

  /// Starts a call whose request is queued: `body` is borrowed, and it leaves at the next `flush`.
  template <class Request>
  void queue_call(WaitGroup& group, PendingCall<Request>& call, const Request& request, Bytes key,
                  Bytes body) {
    RpcMessage message = RpcMessage::of(request, key, body);
    if (add_call(group, call, fields_of(call), message)) queue(group, message);
  }
  /// Starts a call whose request is copied and posted.
  template <class Request>
  void post_call(WaitGroup& group, PendingCall<Request>& call, const Request& request,
                 Bytes key = {}, Bytes body = {}) {
    RpcMessage message = RpcMessage::of(request, key, body);
    if (add_call(group, call, fields_of(call), message)) post(message);
  }

  /// Makes a call and waits for it. `body`, if given, gets a reply's body of up to 1 MiB.
  /// Errors: the server's, kTimeout, or why the channel closed.
  template <class Request>
  Task<Result<typename Request::Reply>> call(WaitGroup& group, Request request,
                                             std::string* body = nullptr) {
    const Sink sink{.text = body, .limit = kMiB};
    PendingCall<Request> pending;
    if (body != nullptr) pending.sink = &sink;
    post_call(group, pending, request);
    co_await group.wait();
    if (pending.error) co_return fail(*pending.error);
    co_return pending.reply;
  }

  /// Fails the calls whose deadline has passed. A late reply does no harm, so the channel stays.
  void expire_calls(Time now);
  [[nodiscard]] bool expects_reply() const { return !calls_.empty(); }

 protected:
  /// Called for each message that is not a reply. By default that closes the channel.
  virtual void on_notice(const RpcMessage& message);
  void on_receive(const RpcMessage& message) override;
  void on_close() override { expire_calls(Time::max()); }

  /// The outcome of the open call that `message` answers, or null.
  [[nodiscard]] CallOutcome* outcome_for(const RpcMessage& message);

 private:
  static constexpr std::uint32_t kMaxCalls = 4096;

  struct OpenCall {
    WaitGroup* group;
    CallOutcome* outcome;
    MutableBytes fields;
  };

  template <class Request>
  static MutableBytes fields_of(PendingCall<Request>& call) {
    return {reinterpret_cast<std::byte*>(&call.reply), encode_fields(call.reply).size()};
  }
  /// Gives `request` its id. Returns false if the call has ended already.
  [[nodiscard]] bool add_call(WaitGroup& group, CallOutcome& outcome, MutableBytes fields,
                              RpcMessage& request);
  void on_dropped(const RpcMessage& message, const Error& why) override;

  CallTable<OpenCall, kMaxCalls> calls_;
};

}  // namespace rocketnet::internal
