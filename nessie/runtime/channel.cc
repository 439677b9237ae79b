#include "runtime/channel.h"

#include <algorithm>
#include <array>
#include <new>

#include "format/rules.h"

namespace nessie::internal {
namespace {

constexpr std::size_t kMaxOpsPerPost = 1024;
constexpr std::size_t kKeptPartsBytes = 4 * kMiB;
/// A message that has not grown for this long gives way to others when memory is short.
constexpr Duration kStalledAfter = std::chrono::seconds(1);

/// A queued send needs memory that lasts, and these do.
constexpr auto kBareMessages = [] {
  std::array<Message, static_cast<std::size_t>(MessageType::kClosing) + 1> messages{};
  for (std::size_t i = 0; i < messages.size(); ++i) messages[i].type = static_cast<MessageType>(i);
  return messages;
}();

Bytes bare(MessageType type) { return encode(kBareMessages.at(static_cast<std::size_t>(type))); }

}  // namespace

Channel::Channel(rocketnet::Connection connection) : connection_(std::move(connection)) {
  connection_.set_handler(this);
}

void Channel::share(CallerBudgets& budgets) {
  if (std::exchange(budgets_, &budgets) != nullptr) return;
  requests_.attach(budgets.requests);
  replies_.attach(budgets.replies);
}

void Channel::send(WaitGroup& fiber, Bytes head, Bytes body) {
  for (; body.size() > kPartBytes; body = body.subspan(kPartBytes)) {
    queue(fiber, Op::send(bare(MessageType::kPart), body.first(kPartBytes)));
  }
  queue(fiber, Op::send(head, body));
}

void Channel::notify(MessageType type) {
  outbox_.push_back(Op::send(bare(type)));
  ++queued_;
}

void Channel::exchange() {
  if (open()) post_outbox();
  if (open()) {
    end_waits(connection_.completed());
    if (!waiters_.empty() && connection_.error()) close(*connection_.error());
    return;
  }
  outbox_.clear();
  for (const Waiter& waiter : waiters_) waiter.fiber->end(false);
  waiters_.clear();
}

void Channel::post_outbox() {
  std::span<const Op> rest = outbox_;
  for (std::size_t count = kMaxOpsPerPost; !rest.empty() && count > 0;) {
    count = std::min(count, rest.size());
    const auto posted = connection_.post(rest.first(count));
    if (posted) {
      rest = rest.subspan(count);
    } else if (posted.error().code() == Errc::kWouldBlock || count > 1) {
      count /= 2;
    } else {
      close(posted.error());
      return;
    }
  }
  outbox_.erase(outbox_.begin(), outbox_.end() - std::ssize(rest));
}

void Channel::end_waits(rocketnet::Ticket completed) {
  auto next = waiters_.begin();
  for (; next != waiters_.end() && next->ticket <= completed; ++next) next->fiber->end(true);
  waiters_.erase(waiters_.begin(), next);
}

void Channel::enforce_deadlines(Time now) {
  const auto overdue = [now](const Waiter& waiter) { return waiter.fiber->deadline() <= now; };
  if (std::ranges::any_of(waiters_, overdue))
    close(Error(Errc::kTimeout, "it did not answer in time"));
}

void Channel::close(const Error& why) {
  if (!open()) return;
  error_ = why;
  end_waits(connection_.completed());
  connection_.close(*error_);
  exchange();
  free_parts();
  on_close();
}

void Channel::on_message(Bytes bytes) {
  const auto message = take<Message>(bytes);
  if (!message || message->key_bytes > std::min(bytes.size(), kMaxKeyBytes) ||
      parts_.size() + bytes.size() - message->key_bytes > kMaxValueBytes) {
    close(Error(Errc::kProtocol, "the peer does not speak Nessie's protocol; check the address"));
    return;
  }
  const Bytes key = bytes.first(message->key_bytes);
  const Bytes body = bytes.subspan(key.size());
  if (message->type != MessageType::kPart && parts_.empty() && !dropped_) {
    on_receive(*message, key, body);
    return;
  }
  if (!dropped_) append_part(body);
  if (message->type == MessageType::kPart) return;
  if (const std::optional<Error> why = std::exchange(dropped_, std::nullopt)) {
    on_dropped(*message, *why);
    return;
  }
  // Whoever keeps the body accounts for it from here on.
  std::vector<std::byte> whole = std::exchange(parts_, {});
  requests_.remove(whole.size());
  free_parts();
  on_receive(*message, key, whole);
  recycle(std::move(whole));
}

void Channel::append_part(Bytes body) {
  if (budgets_ != nullptr) {
    if (parts_.size() + body.size() > budgets_->requests.limit) return drop_parts(memory_full());
    budgets_->unfinished[this] = Clock::now();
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

void Channel::drop_parts(Error why) {
  free_parts();
  dropped_ = std::move(why);
}

void Channel::free_parts() {
  requests_.remove(parts_.size());
  parts_ = std::vector<std::byte>();
  if (budgets_ != nullptr) budgets_->unfinished.erase(this);
}

void Channel::recycle(std::vector<std::byte> parts) {
  if (parts.capacity() > kKeptPartsBytes) return;
  parts.clear();
  (budgets_ != nullptr ? budgets_->spare_parts : parts_) = std::move(parts);
}

// The connection stays, since a client whose connection ends has its leases taken back, and a
// stopped one on shared memory could still write to them.
bool Channel::make_room(std::size_t bytes) {
  const Time now = Clock::now();
  std::vector<Channel*> stalled;
  for (const auto& [channel, grown_at] : budgets_->unfinished) {
    if (channel != this && now - grown_at >= kStalledAfter) stalled.push_back(channel);
  }
  for (Channel* const channel : stalled) channel->drop_parts(buffers_full());
  return requests_.has_room(bytes);
}

}  // namespace nessie::internal
