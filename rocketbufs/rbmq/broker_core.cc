#include "rbmq/broker_core.h"

#include <fmt/core.h>

#include "base/random.h"
#include "core/internal_access.h"
#include "rocketnet/log.h"

namespace rbmq::internal {
namespace {

using rocketbufs::Connection;
using rocketbufs::control_msg;
using rocketbufs::internal::InternalAccess;

constexpr std::size_t kMaxWaits = 1024;

Error too_many_subscriptions() {
  return {Errc::kLimit, "a connection has at most 131,072 subscriptions; open another"};
}

/// Logs a client's disconnection. Unless it was orderly, returns the notice for the client's peers.
std::optional<ControlMessage> log_disconnect(std::string_view role, const Connection& client,
                                             const Error& why) {
  const bool orderly = why.code() == Errc::kClosed;
  const Error notice = why.within(fmt::format("lost a {} ({})", role, client.peer()));
  rocketnet::log(orderly ? rocketnet::LogLevel::kDebug : rocketnet::LogLevel::kWarning,
                 notice.message());
  return orderly ? std::nullopt
                 : std::optional(ControlMessage::of_error(Opcode::kPeerLost, notice));
}

/// Whether to drop a notice for a backlogged client, which must not lose a reply or its connection.
bool should_drop_notice(const ControlMessage& message, const Connection& client) {
  return (message.opcode == Opcode::kPeerLost || message.opcode == Opcode::kReleaseTopics) &&
         client.unread_control_bytes() > kMaxUnreadNoticeBytes;
}

/// A notice tells who was lost and why, which may name a topic that its recipient may not see.
std::string encode_for(const Connection& client, const ControlMessage& message) {
  if (message.opcode != Opcode::kPeerLost || client.peer_rights().allows_statistics())
    return to_bytes(message);
  return to_bytes({message.opcode, 0, message.bid, message.value,
                   "lost a client at the other end of a topic; the broker's log says why"});
}

/// Checks the rights behind a kJoinTopic or a kJoinQueue. Errors: kDenied, kInvalidArgument.
Result<void> authorize_join(const Connection& subscriber, const ControlMessage& message) {
  if (subscriber.peer_rights().is_full()) return {};
  const Authorizer authorizer = Authorizer::of(subscriber);
  if (message.opcode == Opcode::kJoinTopic)
    return authorizer.check_topic(Right::kRead, message.text);
  return QueueRequest::parse(message).and_then([&](const QueueRequest& request) {
    return request.options.group.empty()
               ? authorizer.check_pattern(Right::kRead, request.pattern)
               : authorizer.check_member(request.pattern, request.options.group);
  });
}

ControlMessage make_welcome() {
  const std::uint64_t id = rocketnet::internal::entropy();
  return {.opcode = Opcode::kWelcome,
          .bid = static_cast<bid_t>(id >> 32),
          .value = static_cast<std::uint32_t>(id)};
}

/// Returns a period short enough to keep the shortest configured time roughly.
Duration tick_period(const BrokerOptions& options) {
  using std::chrono::milliseconds;
  return std::clamp<Duration>(options.group_grace / 2, milliseconds(20), milliseconds(500));
}

}  // namespace

Error protocol_error() {
  return {Errc::kProtocol, "a request to the broker was malformed or out of place"};
}

ControlMessage make_reply(const ControlMessage& request, const Result<std::uint64_t>& outcome) {
  ControlMessage message{Opcode::kDone};
  if (outcome) message.bid = static_cast<bid_t>(std::min<std::uint64_t>(*outcome, UINT32_MAX));
  if (!outcome) message = ControlMessage::of_error(Opcode::kRefused, outcome.error());
  message.request_id = request.request_id;
  return message;
}

BrokerCore::BrokerCore(const Runtime& runtime, const BrokerOptions& options, Router& router,
                       Bridge* bridge, Reporter report)
    : runtime_(runtime),
      needs_plain_senders_(!options.resp_address.empty() || bridge != nullptr),
      queue_budget_(options.queue_budget),
      stall_timeout_(options.stall_timeout),
      group_grace_(options.group_grace),
      tick_period_(tick_period(options)),
      welcome_(make_welcome()),
      report_(std::move(report)),
      router_(router),
      bridge_(bridge),
      topics_(std::min<std::size_t>(options.max_topics, kFirstQueueBid / 2), kFirstQueueBid,
              router.budget),
      queues_(options, router, out_, bridge),
      out_(runtime, options.queue_budget) {
  out_.set_control_msg_cb([this](Connection& from, control_msg message) {
    on_subscriber_message(from, message.bytes());
  });
  out_.set_subscription_cb(std::bind_front(&BrokerCore::on_subscription, this));
  out_.set_stall_cb(std::bind_front(&BrokerCore::on_stall, this));
  out_.set_room_cb([this](bid_t bid) { on_room(bid); });
  out_.set_peer_lost_cb(
      [this](Connection& lost, const Error& why) { on_subscriber_lost(lost, why); });
  ticker_.start(tick_period_);
}

BrokerCore::~BrokerCore() {
  std::unique_lock lock(mutex_);
  stopping_ = true;
  for (const auto& [id, subscriber] : subscribers_) {
    const auto is_owed = [this](bid_t bid) {
      const auto queue = queues_.find(bid);
      return queue && queue->entry().queued > 0;
    };
    // An orderly close would tell the subscriber that it has received everything.
    if (std::ranges::any_of(subscriber.queues, is_owed) ||
        std::ranges::any_of(subscriber.topics, is_owed)) {
      subscriber.connection.close({Errc::kTimeout, "the broker shut down with messages queued"});
    }
  }
  for (const auto& queue : router_.all()) router_.remove(queue);
  const auto publishers = std::exchange(publishers_, {});
  lock.unlock();  // Destroying an rIn waits for its callbacks, which take the lock.
}

void BrokerCore::accept(Connection& connection) {
  const std::lock_guard lock(mutex_);
  if (connection.tag() == kPublisherTag) return add_publisher(connection);
  if (connection.tag() != kSubscriberTag && connection.tag() != kAdminTag) {
    const Error why(Errc::kProtocol,
                    fmt::format("a version 2 RBMQ broker cannot serve a caller tagged {}; check "
                                "the address, or upgrade the older side",
                                rocketnet::quote(connection.tag())));
    (void)log_disconnect("caller", connection, why);
    return connection.close(why);
  }
  rocketnet::must(out_.add_conn(connection));
  if (connection.tag() == kSubscriberTag)
    subscribers_.emplace(connection.id(), SubscriberState{connection});
  send_control(connection, welcome_);
}

void BrokerCore::send_control(PublisherState& publisher, const ControlMessage& message) {
  rocketbufs::rIn& in = publisher.input.in();
  if (should_drop_notice(message, in.connection())) return;
  const auto sent =
      in.send_control_msg(encode_for(in.connection(), message), rocketbufs::NON_BLOCK);
  if (!sent) in.connection().close(sent.error());
}

void BrokerCore::send_control(const Connection& subscriber, const ControlMessage& message) {
  if (should_drop_notice(message, subscriber)) return;
  const auto sent =
      out_.send_control_msg(subscriber, encode_for(subscriber, message), rocketbufs::NON_BLOCK);
  if (!sent) subscriber.close(sent.error());
}

/// Builds a reply. If the request hit a limit, also asks publishers to close their unused topics.
ControlMessage BrokerCore::reply_or_reclaim(const ControlMessage& request,
                                            const Result<bid_t>& outcome) {
  constexpr Duration kBetweenReclaims = std::chrono::milliseconds(10);
  ControlMessage message = make_reply(request, outcome);
  if (outcome || outcome.error().code() != Errc::kLimit || publishers_.empty()) return message;
  message.bid = 1;
  if (rocketnet::Clock::now() < next_reclaim_) return message;
  for (auto& [id, publisher] : publishers_) {
    if (!publisher.input.topics().empty()) send_control(publisher, {Opcode::kReleaseTopics});
  }
  next_reclaim_ = rocketnet::deadline_after(kBetweenReclaims);
  return message;
}

/// Answers a kSync, which may name a topic.
ControlMessage BrokerCore::tell_if_stored(const Connection& client, const ControlMessage& request,
                                          Right wanted) const {
  if (request.text.empty()) return make_reply(request, 0);
  return make_reply(request, Authorizer::of(client).check_sees_topic(request.text, wanted).map([&] {
    return std::uint64_t{router_.is_stored(request.text)};
  }));
}

// Publishers

void BrokerCore::add_publisher(const Connection& connection) {
  const ClientId id = connection.id();
  PublisherState& publisher = publishers_.try_emplace(id, connection, *this).first->second;
  rocketbufs::rIn& in = publisher.input.in();
  in.set_control_msg_cb(
      [this, id](control_msg message) { on_publisher_message(id, message.bytes()); });
  in.set_peer_lost_cb([this, id](const Error& why) { on_publisher_lost(id, why); });
  if (routing_) publisher.input.start_routing();
  send_control(publisher, welcome_);
}

void BrokerCore::on_publisher_message(ClientId id, Bytes bytes) {
  const auto message = parse_control_message(bytes);
  const std::lock_guard lock(mutex_);
  if (stopping_) return;
  PublisherState& publisher = publishers_.at(id);
  switch (message ? message->opcode : Opcode{}) {
    case Opcode::kOpenTopic:
      return send_control(
          publisher, reply_or_reclaim(*message, open_topic(id, publisher.input, *message).map([&] {
            return message->bid;
          })));
    case Opcode::kAwaitSubscribers:
      if (const auto added = add_wait(publisher, *message); !added) {
        send_control(publisher, make_reply(*message, fail(added.error())));
      }
      return complete_waits(id);
    case Opcode::kCancel:
      if (publisher.waits.erase(message->value) > 0)
        send_control(publisher, {Opcode::kDone, message->value});
      return;
    case Opcode::kCloseTopic:
      return close_topic(id, publisher, message->bid);
    case Opcode::kSync:
      return send_control(
          publisher, tell_if_stored(publisher.input.in().connection(), *message, Right::kWrite));
    default:
      return publisher.input.in().connection().close(protocol_error());
  }
}

Result<void> BrokerCore::open_topic(ClientId id, PublisherInput& input,
                                    const ControlMessage& message) {
  const auto bid =
      Authorizer::of(input.in().connection())
          .check_topic(Right::kWrite, message.text)
          .and_then([&] { return topics_.open(message.text, TopicTable::Role::kPublisher); });
  if (!bid) return fail(bid.error());
  if (input.topics().contains(message.bid)) {
    topics_.on_client_left(*bid);
    return fail(protocol_error());
  }
  auto added = input.add_topic(message.bid, *bid, message.text);
  if (added) topics_.at(*bid).publishers.emplace(id, message.bid);
  topics_.on_client_left(*bid);
  return added;
}

void BrokerCore::close_topic(ClientId id, PublisherState& publisher, bid_t publisher_bid) {
  const auto found = publisher.input.topics().find(publisher_bid);
  if (found == publisher.input.topics().end()) return;
  const bid_t bid = found->second.bid;
  std::erase_if(publisher.waits,
                [&](const auto& entry) { return entry.second.publisher_bid == publisher_bid; });
  publisher.input.remove_topic(publisher_bid);
  topics_.at(bid).publishers.erase({id, publisher_bid});
  topics_.on_client_left(bid);
}

Result<void> BrokerCore::add_wait(PublisherState& publisher, const ControlMessage& message) {
  if (!publisher.input.topics().contains(message.bid)) return fail(protocol_error());
  if (publisher.waits.size() == kMaxWaits) {
    return fail(Errc::kLimit, "a publisher can have at most 1,024 waits for subscribers at once");
  }
  publisher.waits[message.request_id] = {message.bid, message.value};
  return {};
}

void BrokerCore::complete_waits(ClientId id) {
  PublisherState& publisher = publishers_.at(id);
  std::erase_if(publisher.waits, [&](const auto& entry) {
    const auto& [request, wait] = entry;
    const bid_t bid = publisher.input.topics().at(wait.publisher_bid).bid;
    std::size_t count = out_.subscriber_count(bid);
    if (bridge_ != nullptr) {  // Stored records reach a subscriber only once it has a sender too.
      const auto sender = queues_.find(bid);
      count = sender ? sender->subscribers.load() : 0;
    }
    for (const auto& queue : router_.match(topics_.at(bid).name, Origin::kNative))
      count += queue->subscribers;
    if (count >= wait.subscribers) send_control(publisher, {Opcode::kDone, request});
    return count >= wait.subscribers;
  });
  publisher.waits.empty() ? (void)waiting_.erase(id) : (void)waiting_.insert(id);
}

void BrokerCore::recheck_waits() {
  const std::lock_guard lock(mutex_);
  if (stopping_) return;
  for (const ClientId id : std::exchange(waiting_, {})) complete_waits(id);
}

void BrokerCore::on_publisher_lost(ClientId id, const Error& why) {
  decltype(publishers_)::node_type gone;  // It outlives the lock. Its messages are still sent.
  const std::lock_guard lock(mutex_);
  if (stopping_) return;
  gone = publishers_.extract(id);
  waiting_.erase(id);
  PublisherInput& input = gone.mapped().input;
  auto notice = log_disconnect("publisher", input.in().connection(), why);
  std::set<std::shared_ptr<SubscriptionQueue>> queues;
  for (const auto& [publisher_bid, sent] : input.topics()) {
    TopicTable::Topic& topic = topics_.at(sent.bid);
    topic.publishers.erase({id, publisher_bid});
    if (notice) {
      notice->bid = sent.bid;
      for (const ClientId subscriber : topic.subscribers)
        send_control(subscribers_.at(subscriber).connection, *notice);
      for (const auto& queue : router_.match(sent.name, Origin::kNative)) queues.insert(queue);
    }
    topics_.on_client_left(sent.bid);
  }
  for (const auto& queue : queues) {
    for (const SubscriptionQueue::Recipient& recipient : queue->recipients()) {
      notice->bid = recipient.bid;
      send_control(recipient.connection, *notice);
    }
  }
}

// Subscribers

void BrokerCore::on_subscriber_message(Connection& connection, Bytes bytes) {
  const auto message = parse_control_message(bytes);
  if (connection.tag() == kAdminTag) return on_admin_message(connection, message);
  const std::lock_guard lock(mutex_);
  if (stopping_) return;
  SubscriberState& subscriber = subscribers_.at(connection.id());
  switch (message ? message->opcode : Opcode{}) {
    case Opcode::kJoinTopic:
    case Opcode::kJoinQueue:
      return on_join_request(subscriber, *message);
    case Opcode::kKeepAlive:
      ++subscriber.activity;
      for (const auto& [bid, member] : subscriber.members) member->keep_alive();
      return;
    case Opcode::kAcknowledge:
      ++subscriber.activity;
      if (message->value >= kDurableTicket) {
        const auto member = subscriber.members.find(message->bid);
        if (member != subscriber.members.end()) member->second->acknowledge(message->value);
      } else if (subscriber.queues.contains(message->bid)) {
        queues_.acknowledge(message->bid, message->value);
      }
      return;
    case Opcode::kSync:
      if (message->text.empty()) return sync(subscriber, message->request_id);
      return send_control(connection, tell_if_stored(connection, *message, Right::kRead));
    case Opcode::kLeave:
      // Otherwise the subscription would remain, with nothing charged for it.
      if (subscriber.buffers.contains(message->bid) && subscriber.topics.count(message->bid) <= 1)
        return connection.close(protocol_error());
      return leave(subscriber, message->bid);
    case Opcode::kDrain:
      return drain(subscriber);
    default:
      return connection.close(protocol_error());
  }
}

void BrokerCore::on_admin_message(Connection& connection,
                                  const std::optional<ControlMessage>& message) {
  if (message &&
      (message->opcode == Opcode::kCreateGroup || message->opcode == Opcode::kDeleteGroup))
    return change_group(connection, *message);
  if (!message || message->opcode != Opcode::kReport) return connection.close(protocol_error());
  std::vector<ControlMessage> messages = to_messages(report_(connection.peer_rights()));
  messages.back().request_id = message->request_id;
  for (const ControlMessage& each : messages) send_control(connection, each);
}

void BrokerCore::change_group(const Connection& connection, const ControlMessage& message) {
  const auto reply = [this, connection, message](const Result<std::uint64_t>& outcome) {
    send_control(connection, make_reply(message, outcome));
  };
  ControlMessage as_queue = message;
  as_queue.value = static_cast<std::uint32_t>(WhenSlow::kBlock);
  const auto request = QueueRequest::parse(as_queue);
  if (!request) return reply(fail(request.error()));
  const std::lock_guard lock(mutex_);
  if (stopping_ || request->options.group.empty()) return reply(fail(protocol_error()));
  const bool deletes = message.opcode == Opcode::kDeleteGroup;
  const Authorizer authorizer = Authorizer::of(connection);
  const auto allowed =
      deletes ? authorizer.check_group_deletion(request->pattern, request->options.group)
              : authorizer.check_member(request->pattern, request->options.group);
  if (!allowed) return reply(fail(allowed.error()));
  const bool is_durable = router_.is_stored(request->pattern);
  if (deletes) {
    return is_durable ? delete_durable_group(connection, message, *request)
                      : reply(queues_.delete_group(*request, message.value == 1));
  }
  if (is_durable) return bridge_->create_group(*request, reply);
  start_routing();
  if (const auto group = queues_.create_group(*request); !group) return reply(fail(group.error()));
  const Bridge::Watch watch = queues_.watch_of(*request);
  if (!watch) return reply(0);
  bridge_->when_ready(watch, [reply](const Result<void>& ready) {
    reply(ready.map([] { return std::uint64_t{0}; }));
  });
}

void BrokerCore::on_join_request(SubscriberState& subscriber, const ControlMessage& message) {
  const Connection& connection = subscriber.connection;
  Result<void> started = authorize_join(connection, message);
  if (started && bridge_ == nullptr)
    return send_control(connection, reply_or_reclaim(message, join(subscriber, message)));
  if (started) started = start_subscription(subscriber, message);
  if (!started) send_control(connection, reply_or_reclaim(message, fail(started.error())));
}

Result<bid_t> BrokerCore::join(SubscriberState& subscriber, const ControlMessage& message) {
  if (message.opcode == Opcode::kJoinQueue) return add_queue(subscriber, message);
  if (subscriber.topics.size() >= rocketbufs::kMaxSubscriptions)
    return fail(too_many_subscriptions());
  return topics_.open(message.text, TopicTable::Role::kSubscriber).map([&](bid_t bid) {
    ++topics_.at(bid).joins;
    subscriber.topics.insert(bid);
    InternalAccess::set_permitted(subscriber.connection, bid, true);
    topics_.at(bid).subscribers.insert(subscriber.connection.id());
    return bid;
  });
}

Result<bid_t> BrokerCore::add_queue(SubscriberState& subscriber, const ControlMessage& message) {
  if (subscriber.queues.size() >= rocketbufs::kMaxSubscriptions)
    return fail(too_many_subscriptions());
  const auto request = QueueRequest::parse(message);
  if (!request) return fail(request.error());
  return queues_.subscribe(subscriber.connection, *request, subscriber.activity)
      .map([&](bid_t bid) {
        subscriber.queues.insert(bid);
        InternalAccess::set_permitted(subscriber.connection, bid, true);
        request->only_announces ? recheck_timer_.start({}) : start_routing();
        return bid;
      });
}

void BrokerCore::on_queue_subscribed() {
  const std::lock_guard lock(mutex_);
  start_routing();
}

void BrokerCore::start_routing() {
  if (!waiting_.empty()) recheck_timer_.start({});
  if (std::exchange(routing_, true)) return;
  for (auto& [id, publisher] : publishers_) publisher.input.start_routing();
}

void BrokerCore::on_subscription(const Connection& connection, bid_t bid, bool subscribed) {
  const std::lock_guard lock(mutex_);
  if (stopping_) return;
  const auto found = subscribers_.find(connection.id());
  if (found == subscribers_.end()) return connection.close(protocol_error());
  SubscriberState& subscriber = found->second;
  const bool is_queue = subscriber.queues.contains(bid);
  if (!is_queue && !subscriber.topics.contains(bid)) return connection.close(protocol_error());
  subscribed ? (void)subscriber.buffers.insert(bid) : (void)subscriber.buffers.erase(bid);
  subscriber.unsubscribed_for = {};
  if (is_queue)
    return subscribed ? (void)++subscriber.queues_subscribed : (void)--subscriber.queues_subscribed;
  const TopicTable::Topic* const topic = &topics_.at(bid);
  update_plain_sender(bid, *topic);
  for (const auto& [publisher, publisher_bid] : topic->publishers) complete_waits(publisher);
}

void BrokerCore::update_plain_sender(bid_t bid, const TopicTable::Topic& topic) {
  if (!needs_plain_senders_) return;
  queues_.update_plain_sender(bid, topic.name,
                              std::min(topic.subscribers.size(), out_.subscriber_count(bid)));
}

void BrokerCore::on_room(bid_t bid) {
  if (const auto queue = (std::lock_guard(mutex_), queues_.find(bid))) queue->on_room(bid);
}

void BrokerCore::leave(SubscriberState& subscriber, bid_t bid, bool is_orderly) {
  if (bridge_ != nullptr) leave_stored(subscriber, bid, is_orderly);
  // The id may pass to another topic or queue.
  if (subscriber.topics.count(bid) <= 1)
    InternalAccess::set_permitted(subscriber.connection, bid, false);
  if (subscriber.queues.erase(bid) > 0) return queues_.leave(bid);
  const auto joined = subscriber.topics.find(bid);
  if (joined == subscriber.topics.end()) return;
  subscriber.topics.erase(joined);
  TopicTable::Topic& topic = topics_.at(bid);
  --topic.joins;
  if (!subscriber.topics.contains(bid)) topic.subscribers.erase(subscriber.connection.id());
  update_plain_sender(bid, topic);
  topics_.on_client_left(bid);
}

void BrokerCore::drain(SubscriberState& subscriber) {
  if (std::exchange(subscriber.draining, true)) return;
  bridge_ != nullptr ? drain_stored(subscriber) : close_once_sent(subscriber);
}

/// Closes a subscriber once its queues are empty. The orderly close sends what is in the rings.
void BrokerCore::close_once_sent(SubscriberState& subscriber) {
  const std::shared_ptr<void> closer(nullptr, [connection = subscriber.connection](void*) {
    connection.close({Errc::kClosed, "the subscriber has drained"});
  });
  for (const bid_t bid : subscriber.queues) {
    const auto queue = queues_.find(bid);
    if (!queue->spec.group.empty()) continue;
    router_.stop_routing(queue);
    queue->hold_until_sent(closer);
  }
  for (const bid_t bid : subscriber.topics) {
    if (const auto sender = queues_.find(bid)) sender->hold_until_sent(closer);
  }
}

std::set<bid_t> BrokerCore::topics_of(const SubscriberState& subscriber) const {
  std::set<bid_t> found(subscriber.topics.begin(), subscriber.topics.end());
  for (const bid_t bid : subscriber.queues)
    topics_.collect_matches(queues_.find(bid)->spec.pattern, found);
  return found;
}

void BrokerCore::on_subscriber_lost(const Connection& connection, const Error& why) {
  const std::lock_guard lock(mutex_);
  if (stopping_) return;
  const auto gone = subscribers_.extract(connection.id());
  if (!gone) return;  // It was an admin client.
  SubscriberState& subscriber = gone.mapped();
  if (auto notice = log_disconnect("subscriber", connection, why)) {
    for (const bid_t bid : topics_of(subscriber)) {
      for (const auto& [publisher, publisher_bid] : topics_.at(bid).publishers) {
        notice->bid = publisher_bid;
        send_control(publishers_.at(publisher), *notice);
      }
    }
  }
  while (!subscriber.topics.empty()) leave(subscriber, *subscriber.topics.begin());
  while (!subscriber.queues.empty())
    leave(subscriber, *subscriber.queues.begin(), why.code() == Errc::kClosed);
}

// For the broker

void BrokerCore::close_publishers(const Error& why) {
  const std::lock_guard lock(mutex_);
  group_grace_ = {};
  for (auto& [id, publisher] : publishers_) publisher.input.in().connection().close(why);
}

void BrokerCore::close_subscribers(const Error& why) {
  const std::lock_guard lock(mutex_);
  for (const auto& [id, subscriber] : subscribers_) subscriber.connection.close(why);
}

Result<void> BrokerCore::check_groups_are_empty() const {
  const std::lock_guard lock(mutex_);
  return queues_.check_groups_are_empty();
}

Broker::Statistics BrokerCore::statistics() const {
  const auto sent = out_.counters();
  const QueueAccounting& accounting = router_.accounting;
  const std::lock_guard lock(mutex_);
  return {.publishers = publishers_.size(),
          .subscribers = subscribers_.size(),
          .topics = topics_.size(),
          .ring_bytes = runtime_.memory_used() + sent.own_ring_bytes,
          .messages_sent = sent.deliveries,
          .bytes_sent = sent.bytes_sent,
          .bytes_spliced = sent.bytes_spliced,
          .queued_bytes = accounting.used(),
          .full_subscriptions = sent.full_subscriptions,
          .messages_dropped = accounting.dropped,
          .messages_redelivered = accounting.redelivered,
          .slow_disconnects = accounting.disconnects,
          .refusing_groups = queues_.refusing_groups(),
          .routing_bytes = router_.budget.used()};
}

std::vector<Broker::Entry> BrokerCore::entries() const {
  const std::lock_guard lock(mutex_);
  return topics_.entries();
}

}  // namespace rbmq::internal
