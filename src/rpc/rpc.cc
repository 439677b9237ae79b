#include "rocketnet/rpc.h"

#include <algorithm>
#include <vector>

#include "base/codec.h"
#include "base/queue.h"
#include "rocketnet/events.h"
#include "rpc/header.h"

namespace rocketnet {

using internal::RpcHeader;
using internal::RpcKind;

class Rpc::Impl final : public ConnectionHandler, public std::enable_shared_from_this<Impl> {
 public:
  Impl(Worker& worker, Connection connection)
      : connection_(std::move(connection)), timer_(worker, [this] { sweep(); }) {
    connection_.set_handler(this);
  }

  /// The `Rpc` is gone, though a callback that is running may keep this object a little longer.
  void shut() {
    shut_ = true;
    timer_.cancel();
    connection_.close();
  }

  void set_on_request(std::function<void(const Request&)> handler) {
    on_request_ = handler ? std::make_shared<OnRequest>(std::move(handler)) : nullptr;
  }
  void set_on_closed(std::function<void(const Error&)> handler) { on_closed_ = std::move(handler); }
  Connection& connection() { return connection_; }

  Result<void> call(std::uint32_t method, Bytes body, Duration timeout, OnReply done);
  void reply(std::uint64_t id, const Result<Bytes>& outcome);

 private:
  using OnRequest = std::function<void(const Request&)>;

  /// One of our calls. It keeps its slot after a timeout, until the reply comes: the peer still
  /// counts it against `kMaxOpenCalls`.
  struct Call {
    std::uint64_t id = 0;
    bool open = false;
    Clock::time_point deadline{};
    OnReply done{};  ///< Empty once it has run.
  };

  /// One of the peer's calls.
  struct Debt {
    enum class State { kSettled, kOwed, kWaiting };
    std::uint64_t id = 0;
    State state = State::kSettled;
  };

  struct WaitingReply {
    std::uint64_t id;
    std::size_t bytes;
  };

  void on_message(Bytes message) override;
  void on_completed(Ticket /*ticket*/) override;
  void on_closed(const Error& /*why*/) override;

  void take_request(const RpcHeader& header, Bytes body);
  void take_reply(const RpcHeader& header, Bytes body);
  void send_reply(const RpcHeader& header, Bytes body);
  void reject(const char* why);
  void sweep();
  void sweep_at(Clock::time_point when);

  Connection connection_;
  Timer timer_;
  Clock::time_point sweep_due_ = Clock::time_point::max();
  std::shared_ptr<OnRequest> on_request_;  ///< Shared, so that it may replace itself.
  std::function<void(const Error&)> on_closed_;
  bool end_is_due_ = false;
  bool shut_ = false;

  std::vector<Call> calls_;  // Both are indexed by `slot_of` an id, and grow as needed.
  std::vector<Debt> debts_;
  std::vector<std::size_t> free_slots_;
  internal::Queue<WaitingReply> waiting_;
  internal::ByteQueue waiting_bytes_;
};

Result<void> Rpc::Impl::call(std::uint32_t method, Bytes body, Duration timeout, OnReply done) {
  if (const auto& why = connection_.error()) return fail(*why);
  if (body.size() > kMaxRpcBytes) {
    return fail(Errc::kTooLarge, "a request must be under 1 MiB; write more into a region");
  }
  if (free_slots_.empty()) {
    if (calls_.size() == kMaxOpenCalls) {
      return fail(Errc::kWouldBlock, "1,024 calls are unanswered; poll, then retry");
    }
    free_slots_.push_back(calls_.size());
    calls_.push_back({.id = calls_.size()});
  }
  Call& call = calls_[free_slots_.back()];
  const RpcHeader header{call.id + kMaxOpenCalls, RpcKind::kRequest, method};
  if (auto sent = connection_.post(Op::send(internal::encode(header), body)); !sent) {
    return fail(sent.error());
  }
  free_slots_.pop_back();
  call = {header.id, true, deadline_after(timeout), std::move(done)};
  if (call.deadline < sweep_due_) sweep_at(call.deadline);
  return {};
}

void Rpc::Impl::reply(std::uint64_t id, const Result<Bytes>& outcome) {
  const std::size_t slot = internal::slot_of(id);
  if (slot >= debts_.size() || debts_[slot].id != id || debts_[slot].state != Debt::State::kOwed) {
    return;  // A second reply would reach a later call.
  }
  if (outcome && outcome->size() <= kMaxRpcBytes) {
    return send_reply({id, RpcKind::kReply, 0}, *outcome);
  }
  const Error why =
      outcome ? Error(Errc::kTooLarge, "a reply must be under 1 MiB") : outcome.error();
  send_reply({id, RpcKind::kFailure, static_cast<std::uint32_t>(why.code())},
             bytes_of(why.message().substr(0, kMaxRpcBytes)));
}

void Rpc::Impl::send_reply(const RpcHeader& header, Bytes body) {
  const Bytes head = internal::encode(header);
  Debt& debt = debts_[internal::slot_of(header.id)];
  if (connection_.error() || (waiting_.empty() && connection_.post(Op::send(head, body)))) {
    debt.state = Debt::State::kSettled;
    return;
  }
  debt.state = Debt::State::kWaiting;
  waiting_.push({header.id, head.size() + body.size()});
  waiting_bytes_.append(head);
  waiting_bytes_.append(body);
}

void Rpc::Impl::on_completed(Ticket /*ticket*/) {
  while (!waiting_.empty()) {
    if (!connection_.post(Op::send(waiting_bytes_.bytes().first(waiting_.front().bytes)))) return;
    const WaitingReply sent = waiting_.pop();
    waiting_bytes_.consume(sent.bytes);
    debts_[internal::slot_of(sent.id)].state = Debt::State::kSettled;
  }
  waiting_bytes_.trim();
}

void Rpc::Impl::on_message(Bytes message) {
  const auto self = shared_from_this();
  const auto header = internal::take<RpcHeader>(message);
  if (header && header->kind == RpcKind::kRequest) {
    take_request(*header, message);
  } else if (header && (header->kind == RpcKind::kReply || header->kind == RpcKind::kFailure)) {
    take_reply(*header, message);
  } else {
    reject("a message was neither request nor reply; is this the right service?");
  }
}

void Rpc::Impl::take_request(const RpcHeader& header, Bytes body) {
  const std::size_t slot = internal::slot_of(header.id);
  if (slot >= debts_.size()) debts_.resize(slot + 1);
  if (debts_[slot].state != Debt::State::kSettled) {
    return reject("more than 1,024 calls were open at once");
  }
  debts_[slot] = {header.id, Debt::State::kOwed};
  if (const auto handler = on_request_) return (*handler)({header.id, header.number, body});
  reply(header.id, fail(Errc::kUnsupported, "this peer takes no requests"));
}

void Rpc::Impl::take_reply(const RpcHeader& header, Bytes body) {
  const std::size_t slot = internal::slot_of(header.id);
  if (slot >= calls_.size() || !calls_[slot].open || calls_[slot].id != header.id) {
    return reject("a reply matched no call");
  }
  calls_[slot].open = false;
  free_slots_.push_back(slot);
  const OnReply done = std::exchange(calls_[slot].done, nullptr);
  if (!done) return;
  if (header.kind == RpcKind::kReply) return done(body);
  done(fail(internal::decode_error(header.number, body)));
}

void Rpc::Impl::reject(const char* why) {
  const Error error(Errc::kProtocol, why);
  connection_.close(error);
  on_closed(error);  // Whoever closes a connection is not told by it.
}

void Rpc::Impl::on_closed(const Error& /*why*/) {
  end_is_due_ = true;
  sweep();
}

/// Fails the calls that are overdue, or all of them if the connection has ended.
void Rpc::Impl::sweep() {
  const auto self = shared_from_this();
  const auto now = Clock::now();
  // By index, since a callback may make more calls.
  for (std::size_t slot = 0; slot < calls_.size(); ++slot) {  // NOLINT(*-loop-convert)
    const auto& ended = connection_.error();
    if (!calls_[slot].done || (!ended && calls_[slot].deadline > now)) continue;
    sweep_at(now);  // If the callback throws, the next poll carries on.
    const OnReply done = std::exchange(calls_[slot].done, nullptr);
    done(fail(ended.value_or(
        Error(Errc::kTimeout, "no reply in time; the peer may be stopped or overloaded"))));
    if (shut_) return;
  }
  auto next = Clock::time_point::max();
  for (const Call& call : calls_) {
    if (call.done) next = std::min(next, call.deadline);
  }
  sweep_at(next);
  if (std::exchange(end_is_due_, false) && on_closed_) {
    std::exchange(on_closed_, nullptr)(connection_.error().value());
  }
}

void Rpc::Impl::sweep_at(Clock::time_point when) {
  sweep_due_ = when;
  if (when == Clock::time_point::max()) return timer_.cancel();
  timer_.start(std::max<Duration>(when - Clock::now(), Duration::zero()));
}

Rpc::Rpc(Worker& worker, Connection connection)
    : impl_(std::make_shared<Impl>(worker, std::move(connection))) {}

Rpc::~Rpc() { impl_->shut(); }

void Rpc::on_request(std::function<void(const Request&)> handler) {
  impl_->set_on_request(std::move(handler));
}

void Rpc::on_closed(std::function<void(const Error&)> handler) {
  impl_->set_on_closed(std::move(handler));
}

Result<void> Rpc::call(std::uint32_t method, Bytes body, Duration timeout, OnReply done) {
  return impl_->call(method, body, timeout, std::move(done));
}

void Rpc::reply(std::uint64_t id, const Result<Bytes>& outcome) { impl_->reply(id, outcome); }

Connection& Rpc::connection() { return impl_->connection(); }

}  // namespace rocketnet
