// The part of `BrokerCore` that serves subscribers in a broker with stored topics. Their requests
// wait for the bridge, so that a subscription is granted only once it can miss no record.

#include "rbmq/broker_core.h"

namespace rbmq::internal {

void BrokerCore::on_topic_stored(const std::string& topic) {
  const std::lock_guard lock(mutex_);
  std::set<bid_t> found;
  topics_.collect_matches(topic, found);
  for (const bid_t bid : found) {
    for (const auto& [publisher, publisher_bid] : topics_.at(bid).publishers)
      publishers_.at(publisher).input.start_routing();
  }
}

void BrokerCore::disconnect_plain_subscribers(const std::string& topic, const Error& why) {
  const std::lock_guard lock(mutex_);
  std::set<bid_t> found;
  topics_.collect_matches(topic, found);
  for (const bid_t bid : found) {
    for (const ClientId id : topics_.at(bid).subscribers) subscribers_.at(id).connection.close(why);
  }
}

// Requests that wait

/// Opens a step, which later syncs wait for, and returns the callback that ends it with `next`.
Bridge::Done BrokerCore::continue_with(SubscriberState& subscriber, Continuation next) {
  subscriber.open_steps.insert(++subscriber.last_step);
  return [this, id = subscriber.connection.id(), step = subscriber.last_step,
          next = std::move(next)](const Result<void>& outcome) {
    const std::lock_guard lock(mutex_);
    const auto found = subscribers_.find(id);
    if (found == subscribers_.end()) return;
    next(found->second, outcome);
    found->second.open_steps.erase(step);
    answer_syncs(found->second);
  };
}

void BrokerCore::sync(SubscriberState& subscriber, std::uint32_t request_id) {
  if (subscriber.open_steps.empty())
    return send_control(subscriber.connection, {Opcode::kDone, request_id});
  if (subscriber.held_syncs.size() == kMaxOpenRequests)
    return subscriber.connection.close(protocol_error());
  subscriber.held_syncs.push({request_id, subscriber.last_step});
}

void BrokerCore::answer_syncs(SubscriberState& subscriber) {
  const std::uint64_t oldest_open =
      subscriber.open_steps.empty() ? UINT64_MAX : *subscriber.open_steps.begin();
  auto& held = subscriber.held_syncs;
  while (!held.empty() && held.front().second < oldest_open)
    send_control(subscriber.connection, {Opcode::kDone, held.pop().first});
}

/// Refuses a request because of a stored topic. A client that is reconnecting repeats it, unless
/// it is invalid, denied or past a limit.
void BrokerCore::refuse_for_now(const SubscriberState& subscriber, const ControlMessage& request,
                                const Error& why) {
  ControlMessage refusal = make_reply(request, fail(why));
  const Errc code = why.code();
  refusal.bid =
      code == Errc::kInvalidArgument || code == Errc::kDenied || code == Errc::kLimit ? 0 : 1;
  send_control(subscriber.connection, refusal);
}

// Subscriptions

Result<void> BrokerCore::start_subscription(SubscriberState& subscriber,
                                            const ControlMessage& message) {
  if (subscriber.open_steps.size() >= 2 * kMaxOpenRequests)
    return fail(Errc::kLimit, "too many of the connection's requests wait for stored topics");
  const Result<QueueRequest> request = message.opcode == Opcode::kJoinQueue
                                           ? QueueRequest::parse(message)
                                           : check_topic(message.text).map([&] {
                                               return QueueRequest{message.text, {}};
                                             });
  if (!request) return fail(request.error());
  if (request->only_announces) {
    return add_queue(subscriber, message).map([&](bid_t bid) {
      send_control(subscriber.connection, make_reply(message, bid));
    });
  }
  const bool in_group = !request->options.group.empty();
  const bool is_name = is_topic(request->pattern);
  if (in_group && is_name) return start_membership(subscriber, message, *request);

  if (in_group) start_routing();
  const Result<Bridge::Watch> watch =
      in_group ? queues_.create_group(*request).map(
                     [&](const auto&) { return queues_.watch_of(*request); })
               : bridge_->watch({is_name ? Interest::Kind::kName : Interest::Kind::kWildcard,
                                 request->pattern});
  if (!watch) return fail(watch.error());
  const auto grant = [this, message, kept = in_group ? nullptr : *watch](
                         SubscriberState& waiting, const Result<void>& ready) {
    if (!ready) return refuse_for_now(waiting, message, ready.error());
    const Result<bid_t> bid = join(waiting, message);
    if (bid && kept) waiting.watches.emplace(*bid, kept);
    send_control(waiting.connection, reply_or_reclaim(message, bid));
  };
  bridge_->when_ready(*watch, continue_with(subscriber, grant));
  return {};
}

/// A member joins the group in memory and the durable one. So it gets what was queued before the
/// topic was stored, and need do nothing when the topic is created or deleted.
Result<void> BrokerCore::start_membership(SubscriberState& subscriber,
                                          const ControlMessage& message,
                                          const QueueRequest& request) {
  const Result<bid_t> added = add_queue(subscriber, message);
  if (!added) return fail(added.error());
  const auto grant = [this, message, bid = *added, topic = request.pattern](
                         SubscriberState& waiting, const Result<void>& joined) {
    if (!joined) {
      leave(waiting, bid);
      return refuse_for_now(waiting, message, joined.error());
    }
    ControlMessage reply = make_reply(message, bid);
    reply.value = router_.is_stored(topic) ? 1 : 0;
    send_control(waiting.connection, reply);
  };
  subscriber.members[*added] =
      bridge_->join(std::static_pointer_cast<QueueGroup>(queues_.find(*added)),
                    {subscriber.connection, *added, request.options.with_records}, request.options,
                    continue_with(subscriber, grant));
  return {};
}

void BrokerCore::leave_stored(SubscriberState& subscriber, bid_t bid, bool is_orderly) {
  if (const auto watch = subscriber.watches.find(bid); watch != subscriber.watches.end())
    subscriber.watches.erase(watch);
  if (const auto member = subscriber.members.extract(bid)) {
    member.mapped()->leave(is_orderly,
                           continue_with(subscriber, [](SubscriberState&, const Result<void>&) {}));
  }
}

void BrokerCore::drain_stored(SubscriberState& subscriber) {
  std::vector<Bridge::Watch> watches;
  watches.reserve(subscriber.watches.size());
  for (const auto& [bid, watch] : subscriber.watches) watches.push_back(watch);
  const auto close = [this](SubscriberState& waiting, const Result<void>& caught_up) {
    if (caught_up) return close_once_sent(waiting);
    waiting.connection.close({Errc::kPeerLost, caught_up.error().message()});
  };
  bridge_->catch_up(std::move(watches), continue_with(subscriber, close));
}

/// Deletes the durable group, and also the one in memory if it dates from before the topic.
void BrokerCore::delete_durable_group(const rocketbufs::Connection& connection,
                                      const ControlMessage& message, const QueueRequest& request) {
  const bool discard = message.value == 1;
  const Result<void> allowed = queues_.check_deletion(request, discard);
  if (!allowed && allowed.error().code() != Errc::kNotFound)
    return send_control(connection, make_reply(message, fail(allowed.error())));
  const auto finish = [this, connection, message, request, discard](Result<std::uint64_t> count) {
    const std::lock_guard lock(mutex_);
    if (count || count.error().code() == Errc::kNotFound) {
      if (const auto in_memory = queues_.delete_group(request, discard))
        count = count.value_or(0) + *in_memory;
    }
    send_control(connection, make_reply(message, count));
  };
  bridge_->delete_group(request, discard, finish);
}

}  // namespace rbmq::internal
