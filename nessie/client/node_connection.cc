#include "client/node_connection.h"

namespace nessie::internal {

Task<> NodeConnection::refresh_views(WaitGroup& group, Context& context) {
  constexpr Duration kFreshFor = std::chrono::milliseconds(20);
  const Time now = context.scheduler.now();
  if (context.nodes() == 1 || now - views_read_at_ < kFreshFor) co_return;
  const Pin pinned = pin();
  views_read_at_ = now;
  std::array<View, kMaxNodes> views{};
  // One read each, since a longer one may be torn.
  for (unsigned node = 0; node < context.nodes(); ++node) {
    read(group, Layout::view_offset(node), storage_of(views[node]));
  }
  const bool answered = co_await group.wait();
  if (answered) info_.views = views;
}

void NodeConnection::ask(WaitGroup& group, const AtomicNotice& atomic, std::uint64_t& found) {
  queue(group, RpcMessage::of(atomic));  // Behind the writes that it may be about to publish.
  if (!open()) return;
  group.begin();
  asked_atomics_.push({&group, &found});
}

void NodeConnection::tick(Time now) {
  uses_.tick(now);
  for (std::size_t i = 0; i < asked_atomics_.size(); ++i) {
    if (asked_atomics_[i].group->deadline() <= now) return close(rocketnet::internal::no_answer());
  }
}

void NodeConnection::on_close() {
  while (expects_atomics()) asked_atomics_.pop().group->end(false);
  RpcClient::on_close();
}

void NodeConnection::on_notice(const RpcMessage& message) {
  if (const auto result = message.as<AtomicResultNotice>(); result && expects_atomics()) {
    const AskedAtomic asked = asked_atomics_.pop();
    *asked.found = result->found;
    return asked.group->end(true);
  }
  if (message.as<UsedAckNotice>()) return uses_.on_acknowledged();
  const bool closing = message.as<ClosingNotice>().has_value();
  if (!closing && !message.as<ReturnLeasesNotice>()) return RpcClient::on_notice(message);
  closing_ = closing_ || closing;
  allocator_.return_leases();
  allocator_.flush_returns();
}

}  // namespace nessie::internal
