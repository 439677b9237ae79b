#include "rocketnet/rpc.h"

#include <algorithm>
#include <vector>

#include "rocketnet/events.h"
#include "rpc/call_table.h"
#include "rpc/channel.h"

namespace rocketnet {

using internal::RpcKind;
using internal::RpcMessage;

/// A body is never split, so that all that arrives counts towards the listener's budget.
constexpr internal::RpcProtocol kProtocol{"RocketNet's RPC", kKiB, kMaxRpcBytes, kMaxRpcBytes};

/// An `RpcChannel` with untyped messages and callbacks, on which both ends call.
class Rpc::Impl final : public internal::RpcChannel, public std::enable_shared_from_this<Impl> {
 public:
  using OnRequest = std::function<void(const Request&)>;

  Impl(Worker& worker, Connection connection)
      : RpcChannel(std::move(connection), kProtocol),
        environment_(worker.environment()),
        timer_(worker, [this] { fail_overdue_calls(); }) {}

  /// The `Rpc` is gone, though a callback that is running may keep this object a little longer.
  void shut_down() {
    shut_down_ = true;
    timer_.cancel();
    connection().close();
  }

  Result<void> call(std::uint32_t method, Bytes body, Duration timeout, OnReply done);
  void reply(std::uint64_t id, const Result<Bytes>& outcome);

  std::shared_ptr<OnRequest> request_handler;  ///< Shared, so that it may replace itself.
  std::function<void(const Error&)> close_handler;

 private:
  /// A call keeps its slot after a timeout, until the reply comes: the peer still counts it against
  /// `kMaxOpenCalls`.
  struct Call {
    Clock::time_point deadline;
    OnReply done;  ///< Empty once it has run.
  };

  void on_message(Bytes bytes) override {
    const auto self = shared_from_this();
    RpcChannel::on_message(bytes);
  }
  void on_receive(const RpcMessage& message) override;
  void on_close() override;

  void take_request(const RpcMessage& message);
  void take_reply(const RpcMessage& message);
  void fail_overdue_calls();
  void set_timer(Clock::time_point when);

  const internal::Environment* environment_;
  Timer timer_;
  Clock::time_point timer_due_ = Clock::time_point::max();
  bool shut_down_ = false;
  internal::CallTable<Call, kMaxOpenCalls> calls_;
  /// The ids of the peer's unanswered calls, each in the slot that it has in the peer's table, or
  /// 0. A caller with too many open is caught reusing a slot.
  std::vector<std::uint32_t> unanswered_;
};

Result<void> Rpc::Impl::call(std::uint32_t method, Bytes body, Duration timeout, OnReply done) {
  if (const auto& why = connection().error()) return fail(*why);
  if (body.size() > kMaxRpcBytes) {
    return fail(Errc::kTooLarge, "a request must be under 1 MiB; write more into a region");
  }
  if (calls_.full()) return fail(Errc::kWouldBlock, "1,024 calls are unanswered; poll, then retry");
  if (busy()) return fail(Errc::kWouldBlock, "the connection's queue is full; poll, then retry");
  const auto deadline = internal::saturating_add(internal::now_in(environment_), timeout);
  const std::uint32_t id = calls_.add({deadline, std::move(done)});
  if (deadline < timer_due_) set_timer(deadline);
  post({.kind = RpcKind::kRequest, .id = id, .method = method, .body = body});
  return {};
}

void Rpc::Impl::reply(std::uint64_t id, const Result<Bytes>& outcome) {
  const std::size_t slot = id % kMaxOpenCalls;
  // A second reply would reach a later call.
  if (id == 0 || slot >= unanswered_.size() || unanswered_[slot] != id) return;
  const std::uint32_t call = std::exchange(unanswered_[slot], 0);
  if (outcome && outcome->size() <= kMaxRpcBytes) {
    return post({.kind = RpcKind::kReply, .id = call, .body = *outcome});
  }
  post(RpcMessage::failure(
      call, outcome ? Error(Errc::kTooLarge, "a reply must be under 1 MiB") : outcome.error()));
}

void Rpc::Impl::on_receive(const RpcMessage& message) {
  if (message.is_reply()) return take_reply(message);
  if (message.kind == RpcKind::kRequest && message.id != 0) return take_request(message);
  close(Error(Errc::kProtocol,
              "a message was neither request nor reply; is this the right service?"));
}

void Rpc::Impl::take_request(const RpcMessage& message) {
  const std::size_t slot = message.id % kMaxOpenCalls;
  if (slot >= unanswered_.size()) unanswered_.resize(slot + 1);
  // To its caller, a call is also open while its reply waits here. One request of ours may wait
  // too.
  if (std::exchange(unanswered_[slot], message.id) != 0 || backlog() > kMaxOpenCalls) {
    return close(Error(Errc::kProtocol, "more than 1,024 calls were open at once"));
  }
  if (const auto handler = request_handler) {
    return (*handler)({message.id, message.method, message.body});
  }
  reply(message.id, fail(Errc::kUnsupported, "this peer takes no requests"));
}

void Rpc::Impl::take_reply(const RpcMessage& message) {
  const std::optional<Call> call = calls_.remove(message.id);
  if (!call) return close(Error(Errc::kProtocol, "a reply matched no call"));
  if (!call->done) return;
  if (message.kind == RpcKind::kReply) return call->done(message.body);
  call->done(fail(message.error()));
}

// The channel may close inside `reply`, whose caller expects no callbacks.
void Rpc::Impl::on_close() {
  if (!shut_down_) set_timer(Clock::time_point());
}

/// Once the connection has ended, every call is overdue.
void Rpc::Impl::fail_overdue_calls() {
  const auto self = shared_from_this();
  const auto now = internal::now_in(environment_);
  const std::optional<Error>& ended = connection().error();
  calls_.for_each([&](std::uint32_t /*id*/, Call& call) {
    if (shut_down_ || !call.done || (!ended && call.deadline > now)) return;
    set_timer(now);  // If the callback throws, the next poll carries on.
    const OnReply done = std::exchange(call.done, nullptr);
    done(fail(ended.value_or(
        Error(Errc::kTimeout, "no reply in time; the peer may be stopped or overloaded"))));
  });
  if (shut_down_) return;
  auto next = Clock::time_point::max();
  calls_.for_each([&](std::uint32_t /*id*/, const Call& call) {
    if (call.done) next = std::min(next, ended ? now : call.deadline);
  });
  set_timer(next);
  if (next == Clock::time_point::max() && error() && close_handler) {
    std::exchange(close_handler, nullptr)(error().value());
  }
}

void Rpc::Impl::set_timer(Clock::time_point when) {
  timer_due_ = when;
  if (when == Clock::time_point::max()) return timer_.cancel();
  timer_.start(std::max<Duration>(when - internal::now_in(environment_), Duration::zero()));
}

Rpc::Rpc(Worker& worker, Connection connection)
    : impl_(std::make_shared<Impl>(worker, std::move(connection))) {}

Rpc::~Rpc() { impl_->shut_down(); }

void Rpc::on_request(std::function<void(const Request&)> handler) {
  impl_->request_handler =
      handler ? std::make_shared<Impl::OnRequest>(std::move(handler)) : nullptr;
}

void Rpc::on_closed(std::function<void(const Error&)> handler) {
  impl_->close_handler = std::move(handler);
}

Result<void> Rpc::call(std::uint32_t method, Bytes body, Duration timeout, OnReply done) {
  return impl_->call(method, body, timeout, std::move(done));
}

void Rpc::reply(std::uint64_t id, const Result<Bytes>& outcome) { impl_->reply(id, outcome); }

Connection& Rpc::connection() { return impl_->connection(); }

}  // namespace rocketnet
