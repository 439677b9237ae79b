#include "rpc/channel.h"

#include <algorithm>
#include <array>
#include <new>
#include <string>

#include "base/check.h"

namespace rocketnet::internal {
namespace {

constexpr std::size_t kMaxOpsPerPost = 1024;
/// A connection takes a batch whole, so a backlog is handed over in pieces of about this size.
constexpr std::size_t kMaxStagedBytesPerPost = kMiB;
/// What the buffers for staged sends and for arriving parts may keep for their next use.
constexpr std::size_t kKeptStagedBytes = 512 * kKiB;
constexpr std::size_t kKeptPartsBytes = 4 * kMiB;
/// What a send in the backlog takes beside its own bytes, and what an empty backlog may keep.
constexpr std::size_t kBacklogEntryBytes = sizeof(Op) + sizeof(Ticket);
constexpr std::size_t kKeptBacklogBytes = 4 * kKiB;
/// A message that has not grown for this long gives way to others when memory is short.
constexpr Duration kStalledAfter = std::chrono::seconds(1);

std::size_t prefix_bytes(const RpcMessage& message) {
  return sizeof(RpcHeader) + message.head.size() + message.key.size();
}

/// Writes all that precedes the body, and returns its end.
std::byte* write_prefix(std::byte* to, const RpcMessage& message) {
  const RpcHeader header{message.id, message.method, message.kind,
                         static_cast<std::uint16_t>(message.head.size() + message.key.size())};
  return put_bytes(put_bytes(put_bytes(to, encode(header)), message.head), message.key);
}

/// Calls `send` with each piece of `message`, whose body may be too long for one.
template <class Send>
void split_into_parts(const RpcMessage& message, std::size_t part_bytes, Send send) {
  // Copying a message just after its fields were stored would stall.
  if (message.body.size() <= part_bytes) [[likely]] {
    return send(message);
  }
  RpcMessage rest = message;
  for (; rest.body.size() > part_bytes; rest.body = rest.body.subspan(part_bytes)) {
    send(RpcMessage{.kind = RpcKind::kPart, .body = rest.body.first(part_bytes)});
  }
  send(rest);
}

}  // namespace

RpcChannel::RpcChannel(Connection connection, const RpcProtocol& protocol)
    : connection_(std::move(connection)), protocol_(protocol) {
  connection_.set_handler(this);
}

void RpcChannel::share(CallerBudgets& budgets) {
  if (std::exchange(budgets_, &budgets) != nullptr) return;
  const auto attach = [](Account& account, ByteBudget& budget) {
    // A caller may hold this much whatever the others do, so that small calls always go on.
    constexpr std::size_t kAllowanceBytes = 64 * kKiB;
    const std::size_t held = account.bytes();
    account = Account(budget, kAllowanceBytes);
    account.add(held);
  };
  attach(requests_, budgets.requests);
  attach(replies_, budgets.replies);
}

// Sending

void RpcChannel::queue(WaitGroup& group, const RpcMessage& message) {
  split_into_parts(message, protocol_.part_bytes,
                   [this](const RpcMessage& part) { stage(part, {}, part.body); });
  add_waiter(group);
}

void RpcChannel::post(const RpcMessage& message) {
  constexpr std::size_t kMaxBacklog = 65536;
  constexpr std::size_t kMaxBacklogWhenFull = 2048;
  if (!backlog_.empty() &&
      (backlog_.size() >= (replies_.has_room(1) ? kMaxBacklog : kMaxBacklogWhenFull) ||
       staged_.size() > 2 * kMaxRpcBodyBytes)) [[unlikely]] {
    return close(too_many_requests());
  }
  split_into_parts(message, protocol_.part_bytes,
                   [this](const RpcMessage& part) { post_part(part); });
}

// A connection that refuses a post later reports a completion or its end, and either flushes.
void RpcChannel::post_part(const RpcMessage& part) {
  if (!open()) return;
  std::array<std::byte, sizeof(RpcHeader) + 1024> prefix;  // NOLINT(*-member-init): written below.
  ROCKET_CHECK(prefix_bytes(part) <= prefix.size());
  if (outbox_.empty()) {
    const Bytes written(prefix.data(), write_prefix(prefix.data(), part));
    if (connection_.post(Op::send(written, part.body))) {
      ++last_ticket_;
      return;
    }
  }
  stage(part, part.body, {});
  backlog_.push(last_ticket_);
  replies_.add(kBacklogEntryBytes);
}

void RpcChannel::stage(const RpcMessage& part, Bytes copied_body, Bytes borrowed_body) {
  const std::size_t bytes = prefix_bytes(part) + copied_body.size();
  put_bytes(write_prefix(staged_.extend(bytes), part), copied_body);
  replies_.add(bytes);
  // `staged_` may move, so `bind_sends` fills in the address.
  Op& send = outbox_.emplace_back();
  send.kind = OpKind::kSend;
  send.bytes = bytes;
  send.suffix = borrowed_body;
  ++last_ticket_;
}

void RpcChannel::on_completed(Ticket /*ticket*/) {
  if (!backlog_.empty()) make_progress();
}

void RpcChannel::make_progress() {
  if (open()) post_outbox();
  if (open()) {
    end_waits(connection_.completed());
    if (!waiters_.empty() && connection_.error()) close(*connection_.error());
    return;
  }
  outbox_.clear();
  release_staged(staged_.size());
  for (const Waiter& waiter : waiters_) waiter.group->end(false);
  waiters_.clear();
}

void RpcChannel::post_outbox() {
  std::span<Op> rest = outbox_;
  std::size_t sent_bytes = 0;
  for (std::size_t limit = kMaxOpsPerPost; !rest.empty() && limit > 0;) {
    std::span<Op> batch = rest.first(std::min(limit, rest.size()));
    const std::size_t bytes = staged_.empty() ? 0 : bind_sends(batch, sent_bytes);
    const auto posted = connection_.post(batch);
    if (posted) {
      rest = rest.subspan(batch.size());
      sent_bytes += bytes;
    } else if (posted.error().code() == Errc::kWouldBlock || batch.size() > 1) {
      limit = batch.size() / 2;
    } else {
      close(posted.error());
      return;
    }
  }
  outbox_.erase(outbox_.begin(), outbox_.end() - std::ssize(rest));
  if (sent_bytes > 0) release_staged(sent_bytes);
}

/// Points the sends of `batch` at their bytes, which start `offset` into `staged_`, and returns how
/// many bytes those are. It may shorten the batch.
std::size_t RpcChannel::bind_sends(std::span<Op>& batch, std::size_t offset) const {
  std::size_t bytes = 0;
  std::size_t count = 0;
  for (; count < batch.size() && bytes < kMaxStagedBytesPerPost; ++count) {
    Op& op = batch[count];
    if (op.kind != OpKind::kSend) continue;
    op.local = Op::send(staged_.bytes().subspan(offset + bytes)).local;
    bytes += op.bytes;
  }
  batch = batch.first(count);
  return bytes;
}

/// Call it once the sends that those bytes belong to have left the outbox.
void RpcChannel::release_staged(std::size_t bytes) {
  staged_.consume(bytes);
  replies_.remove(bytes);
  if (!backlog_.empty() || staged_.allocated_bytes() > kKeptStagedBytes) staged_.trim();
  while (!backlog_.empty() && backlog_.front() <= last_ticket_ - outbox_.size()) {
    backlog_.pop();
    replies_.remove(kBacklogEntryBytes);
  }
  if (backlog_.empty() && backlog_.allocated_bytes() > kKeptBacklogBytes) [[unlikely]] {
    backlog_ = {};
    outbox_.shrink_to_fit();
  }
}

void RpcChannel::end_waits(Ticket completed) {
  auto next = waiters_.begin();
  for (; next != waiters_.end() && next->ticket <= completed; ++next) next->group->end(true);
  waiters_.erase(waiters_.begin(), next);
}

void RpcChannel::enforce_deadlines(Time now) {
  const auto overdue = [now](const Waiter& waiter) { return waiter.group->deadline() <= now; };
  if (std::ranges::any_of(waiters_, overdue)) close(no_answer());
}

void RpcChannel::close(const Error& why) {
  if (!open()) return;
  error_ = why;
  end_waits(connection_.completed());
  connection_.close(*error_);
  make_progress();
  free_parts();
  on_close();
}

// Receiving

void RpcChannel::on_message(Bytes bytes) {
  bytes_received_ += bytes.size();
  RpcHeader header;
  if (!take_into(bytes, header) || header.kind < RpcKind::kRequest ||
      header.kind > RpcKind::kPart ||
      (header.kind == RpcKind::kPart && protocol_.max_body_bytes <= protocol_.part_bytes) ||
      header.head_bytes > std::min(bytes.size(), protocol_.max_head_bytes) ||
      parts_.size() + bytes.size() - header.head_bytes > protocol_.max_body_bytes) [[unlikely]] {
    return close(Error(Errc::kProtocol, std::string("a message was neither request nor reply in "
                                                    "this version of ") +
                                            protocol_.name +
                                            "; check the address, or upgrade the older side"));
  }
  RpcMessage message{.kind = header.kind,
                     .id = header.id,
                     .method = header.method,
                     .head = bytes.first(header.head_bytes),
                     .body = bytes.subspan(header.head_bytes)};
  if (message.kind != RpcKind::kPart && parts_.empty() && !dropped_) return on_receive(message);

  if (!dropped_) append_part(message.body);
  if (message.kind == RpcKind::kPart) return;
  if (const std::optional<Error> why = std::exchange(dropped_, std::nullopt)) {
    return on_dropped(message, *why);
  }
  // Whoever keeps the body accounts for it from here on.
  std::vector<std::byte> whole = std::exchange(parts_, {});
  requests_.remove(whole.size());
  free_parts();
  message.body = whole;
  on_receive(message);
  recycle(std::move(whole));
}

void RpcChannel::on_dropped(const RpcMessage& message, const Error& why) {
  if (message.kind != RpcKind::kRequest) return close(why);
  post(RpcMessage::failure(message.id, why));
}

void RpcChannel::append_part(Bytes body) {
  if (budgets_ != nullptr) {
    if (parts_.size() + body.size() > budgets_->requests.limit())
      return drop_parts(budgets_->too_large);
    budgets_->unfinished[this] = now_in(budgets_->environment);
    if (parts_.empty()) parts_ = std::exchange(budgets_->spare_parts, {});
  }
  if (!admit_request(body.size())) return drop_parts(buffers_full());
  try {
    parts_.insert(parts_.end(), body.begin(), body.end());
  } catch (const std::bad_alloc&) {
    requests_.remove(body.size());
    drop_parts(cannot_allocate());
  }
}

void RpcChannel::drop_parts(Error why) {
  free_parts();
  dropped_ = std::move(why);
}

void RpcChannel::free_parts() {
  requests_.remove(parts_.size());
  parts_ = std::vector<std::byte>();
  if (budgets_ != nullptr) budgets_->unfinished.erase(this);
}

void RpcChannel::recycle(std::vector<std::byte> parts) {
  if (parts.capacity() > kKeptPartsBytes) return;
  parts.clear();
  (budgets_ != nullptr ? budgets_->spare_parts : parts_) = std::move(parts);
}

// The connection stays, since a client whose connection ends has its leases taken back, and a
// stopped one on shared memory could still write to them.
bool RpcChannel::make_room(std::size_t bytes) {
  const Time now = now_in(budgets_->environment);
  std::vector<RpcChannel*> stalled;
  for (const auto& [channel, grown_at] : budgets_->unfinished) {
    if (channel != this && now - grown_at >= kStalledAfter) stalled.push_back(channel);
  }
  for (RpcChannel* const channel : stalled) channel->drop_parts(buffers_full());
  return requests_.has_room(bytes);
}

}  // namespace rocketnet::internal
