#include "rbmq/broker_core.h"

#include <fmt/core.h>

#include <random>

#include "rocketnet/log.h"

namespace rbmq::internal {
namespace {

using rocketbufs::Connection;
using rocketbufs::control_msg;

constexpr std::size_t kMaxWaits = 1024;

Error bad_note() { return {Errc::kProtocol, "a note to the broker was malformed or out of place"}; }

Error too_many() {
  return {Errc::kLimit, "a connection has at most 131,072 subscriptions; open another"};
}

ControlMessage answer(const ControlMessage& question, const Result<bid_t>& outcome) {
  ControlMessage note = outcome ? ControlMessage{.verb = Verb::kDone, .bid = *outcome}
                                : ControlMessage::of_error(Verb::kRefused, outcome.error());
  note.request = question.request;
  return note;
}

/// Logs a client's end. Returns the news for the other ends of its topics, if it is bad.
std::optional<ControlMessage> obituary(std::string_view role, const Connection& client,
                                       const Error& why) {
  const bool orderly = why.code() == Errc::kClosed;
  const Error news = why.within(fmt::format("lost a {} ({})", role, client.peer()));
  rocketnet::log(orderly ? rocketnet::LogLevel::kDebug : rocketnet::LogLevel::kWarning,
                 news.message());
  return orderly ? std::nullopt : std::optional(ControlMessage::of_error(Verb::kPeerLost, news));
}

/// A client that is stopped may miss news, but must not be cut off for it, nor miss an answer.
bool is_left_out(const ControlMessage& note, const Connection& client) {
  return (note.verb == Verb::kPeerLost || note.verb == Verb::kCrowded) &&
         client.unread_control_bytes() > kMaxUnreadNewsBytes;
}

ControlMessage make_welcome() {
  std::random_device device;
  return {.verb = Verb::kWelcome, .bid = device(), .value = device()};
}

/// Often enough that the shortest time that is set is kept roughly.
Duration tick_period(const BrokerOptions& options) {
  using std::chrono::milliseconds;
  return std::clamp<Duration>(options.group_grace / 2, milliseconds(20), milliseconds(500));
}

}  // namespace

BrokerCore::BrokerCore(const Runtime& runtime, const BrokerOptions& options, Router& router,
                       std::function<Broker::Report()> report)
    : runtime_(runtime),
      bridges_(!options.resp_address.empty()),
      queue_budget_(options.queue_budget),
      stall_timeout_(options.stall_timeout),
      group_grace_(options.group_grace),
      tick_period_(tick_period(options)),
      welcome_(make_welcome()),
      report_(std::move(report)),
      router_(router),
      topics_(std::min<std::size_t>(options.max_topics, kFirstQueueBid / 2), kFirstQueueBid,
              router.budget),
      queues_(options, router, out_),
      out_(runtime, options.queue_budget) {
  out_.set_control_msg_cb(
      [this](Connection& from, control_msg note) { on_subscriber_note(from, note.bytes()); });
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
      const auto tap = queues_.find(bid);
      return tap && tap->entry().queued > 0;
    };
    // An orderly close would tell it that it has had everything.
    if (std::ranges::any_of(subscriber.queues, is_owed) ||
        std::ranges::any_of(subscriber.topics, is_owed)) {
      subscriber.connection.close({Errc::kTimeout, "the broker shut down with messages queued"});
    }
  }
  for (const auto& tap : router_.all()) router_.remove(tap);
  const auto publishers = std::exchange(publishers_, {});
  lock.unlock();  // Destroying an rIn waits for its callbacks, which take the lock.
}

void BrokerCore::admit(Connection& connection) {
  const std::lock_guard lock(mutex_);
  if (connection.tag() == kPublisherTag) return add_publisher(connection);
  if (connection.tag() != kSubscriberTag && connection.tag() != kObserverTag) {
    const Error why(Errc::kProtocol,
                    fmt::format("a version 2 RBMQ broker cannot serve a caller tagged {}; check "
                                "the address, or upgrade the older side",
                                rocketnet::quote(connection.tag())));
    (void)obituary("caller", connection, why);
    return connection.close(why);
  }
  rocketnet::must(out_.add_conn(connection));
  if (connection.tag() == kSubscriberTag)
    subscribers_.emplace(connection.id(), SubscriberState{connection});
  tell(connection, welcome_);
}

void BrokerCore::tell(PublisherState& publisher, const ControlMessage& note) {
  rocketbufs::rIn& in = publisher.intake.in();
  if (is_left_out(note, in.connection())) return;
  const auto sent = in.send_control_msg(to_bytes(note), rocketbufs::NON_BLOCK);
  if (!sent) in.connection().close(sent.error());
}

void BrokerCore::tell(const Connection& subscriber, const ControlMessage& note) {
  if (is_left_out(note, subscriber)) return;
  const auto sent = out_.send_control_msg(subscriber, to_bytes(note), rocketbufs::NON_BLOCK);
  if (!sent) subscriber.close(sent.error());
}

/// A request that finds no room makes publishers close the topics that they are not using.
ControlMessage BrokerCore::answer_request(const ControlMessage& request,
                                          const Result<bid_t>& outcome) {
  constexpr Duration kBetweenNotes = std::chrono::milliseconds(10);
  ControlMessage note = answer(request, outcome);
  if (outcome || outcome.error().code() != Errc::kLimit || publishers_.empty()) return note;
  note.bid = 1;
  if (rocketnet::Clock::now() < next_crowded_note_) return note;
  for (auto& [id, publisher] : publishers_) {
    if (!publisher.intake.topics().empty()) tell(publisher, {Verb::kCrowded});
  }
  next_crowded_note_ = rocketnet::deadline_after(kBetweenNotes);
  return note;
}

// Publishers

void BrokerCore::add_publisher(const Connection& connection) {
  const ClientId id = connection.id();
  PublisherState& publisher = publishers_.try_emplace(id, connection, router_).first->second;
  rocketbufs::rIn& in = publisher.intake.in();
  in.set_control_msg_cb([this, id](control_msg note) { on_publisher_note(id, note.bytes()); });
  in.set_peer_lost_cb([this, id](const Error& why) { on_publisher_lost(id, why); });
  if (tapping_) publisher.intake.start_tapping();
  tell(publisher, welcome_);
}

void BrokerCore::on_publisher_note(ClientId id, Bytes bytes) {
  const auto note = parse_note(bytes);
  const std::lock_guard lock(mutex_);
  if (stopping_) return;
  PublisherState& publisher = publishers_.at(id);
  switch (note ? note->verb : Verb{}) {
    case Verb::kOpen:
      return tell(publisher, answer_request(*note, open_topic(id, publisher.intake, *note).map([&] {
                    return note->bid;
                  })));
    case Verb::kAwait:
      if (const auto added = add_wait(publisher, *note); !added) {
        tell(publisher, answer(*note, fail(added.error())));
      }
      return end_waits(id);
    case Verb::kCancel:
      if (publisher.waits.erase(note->value) > 0) tell(publisher, {Verb::kDone, note->value});
      return;
    case Verb::kClose:
      return close_topic(id, publisher, note->bid);
    case Verb::kSync:
      return tell(publisher, answer(*note, 0));
    default:
      return publisher.intake.in().connection().close(bad_note());
  }
}

Result<void> BrokerCore::open_topic(ClientId id, PublisherInput& intake,
                                    const ControlMessage& note) {
  const auto bid = topics_.open(note.text, Topics::Role::kPublisher);
  if (!bid) return fail(bid.error());
  if (intake.topics().contains(note.bid)) {
    topics_.on_client_left(*bid);
    return fail(bad_note());
  }
  auto spliced = intake.in().subscribe(note.bid, kRingSize).and_then([&] {
    return out_.splice(intake.in(), note.bid, {.as = *bid, .keep_for_first_subscriber = false});
  });
  if (spliced) {
    intake.add_topic(note.bid, *bid, note.text);
    topics_.at(*bid).publishers.emplace(id, note.bid);
  }
  topics_.on_client_left(*bid);
  return spliced;
}

void BrokerCore::close_topic(ClientId id, PublisherState& publisher, bid_t own) {
  const auto found = publisher.intake.topics().find(own);
  if (found == publisher.intake.topics().end()) return;
  const bid_t bid = found->second.bid;
  std::erase_if(publisher.waits, [&](const auto& entry) { return entry.second.own == own; });
  publisher.intake.remove_topic(own);
  topics_.at(bid).publishers.erase({id, own});
  topics_.on_client_left(bid);
}

Result<void> BrokerCore::add_wait(PublisherState& publisher, const ControlMessage& note) {
  if (!publisher.intake.topics().contains(note.bid)) return fail(bad_note());
  if (publisher.waits.size() == kMaxWaits) {
    return fail(Errc::kLimit, "a publisher can have at most 1,024 waits for subscribers at once");
  }
  publisher.waits[note.request] = {note.bid, note.value};
  return {};
}

void BrokerCore::end_waits(ClientId id) {
  PublisherState& publisher = publishers_.at(id);
  std::erase_if(publisher.waits, [&](const auto& entry) {
    const auto& [request, wait] = entry;
    const bid_t bid = publisher.intake.topics().at(wait.own).bid;
    std::size_t count = out_.subscriber_count(bid);
    for (const auto& tap : router_.match(topics_.at(bid).name, Origin::kNative))
      count += tap->subscribers;
    if (count >= wait.subscribers) tell(publisher, {Verb::kDone, request});
    return count >= wait.subscribers;
  });
  publisher.waits.empty() ? (void)waiting_.erase(id) : (void)waiting_.insert(id);
}

void BrokerCore::review_waits() {
  const std::lock_guard lock(mutex_);
  if (stopping_) return;
  for (const ClientId id : std::exchange(waiting_, {})) end_waits(id);
}

void BrokerCore::on_publisher_lost(ClientId id, const Error& why) {
  decltype(publishers_)::node_type gone;  // Outlives the lock. What it sent is still passed on.
  const std::lock_guard lock(mutex_);
  if (stopping_) return;
  gone = publishers_.extract(id);
  waiting_.erase(id);
  PublisherInput& intake = gone.mapped().intake;
  auto news = obituary("publisher", intake.in().connection(), why);
  std::set<std::shared_ptr<SubscriptionQueue>> taps;
  for (const auto& [own, sent] : intake.topics()) {
    Topics::Topic& topic = topics_.at(sent.bid);
    topic.publishers.erase({id, own});
    if (news) {
      news->bid = sent.bid;
      for (const ClientId subscriber : topic.subscribers)
        tell(subscribers_.at(subscriber).connection, *news);
      for (const auto& tap : router_.match(sent.name, Origin::kNative)) taps.insert(tap);
    }
    topics_.on_client_left(sent.bid);
  }
  for (const auto& tap : taps) {
    for (const SubscriptionQueue::Reader& reader : tap->readers()) {
      news->bid = reader.bid;
      tell(reader.connection, *news);
    }
  }
}

// Subscribers

void BrokerCore::on_subscriber_note(Connection& connection, Bytes bytes) {
  const auto note = parse_note(bytes);
  if (connection.tag() == kObserverTag) return on_observer_note(connection, note);
  const std::lock_guard lock(mutex_);
  if (stopping_) return;
  SubscriberState& subscriber = subscribers_.at(connection.id());
  switch (note ? note->verb : Verb{}) {
    case Verb::kJoin:
      return tell(connection, answer_request(*note, join(subscriber, *note)));
    case Verb::kQueue:
      return tell(connection, answer_request(*note, add_queue(subscriber, *note)));
    case Verb::kKeepAlive:
      ++subscriber.activity;
      return;
    case Verb::kAcknowledge:
      ++subscriber.activity;
      if (subscriber.queues.contains(note->bid)) queues_.acknowledge(note->bid, note->value);
      return;
    case Verb::kSync:
      return tell(connection, answer(*note, 0));
    case Verb::kLeave:
      // Otherwise the subscription would stay, with nothing charged for it.
      if (subscriber.buffers.contains(note->bid) && subscriber.topics.count(note->bid) <= 1)
        return connection.close(bad_note());
      return leave(subscriber, note->bid);
    case Verb::kDrain:
      return drain(subscriber);
    default:
      return connection.close(bad_note());
  }
}

void BrokerCore::on_observer_note(Connection& connection,
                                  const std::optional<ControlMessage>& note) {
  if (note && (note->verb == Verb::kCreateGroup || note->verb == Verb::kDeleteGroup))
    return tell(connection, change_group(*note));
  if (!note || note->verb != Verb::kReport) return connection.close(bad_note());
  std::vector<ControlMessage> notes = to_notes(report_());
  notes.back().request = note->request;
  for (const ControlMessage& each : notes) tell(connection, each);
}

ControlMessage BrokerCore::change_group(const ControlMessage& note) {
  ControlMessage as_queue = note;
  as_queue.value = static_cast<std::uint32_t>(WhenSlow::kBlock);
  const auto request = QueueRequest::parse(as_queue);
  if (!request) return answer(note, fail(request.error()));
  const std::lock_guard lock(mutex_);
  if (stopping_ || request->options.group.empty()) return answer(note, fail(bad_note()));
  if (note.verb == Verb::kCreateGroup) {
    start_tapping();
    return answer(note, queues_.create_group(*request).map([](const auto&) { return bid_t{}; }));
  }
  return answer(note, queues_.delete_group(*request, note.value == 1).map([](std::uint64_t count) {
    return static_cast<bid_t>(std::min<std::uint64_t>(count, UINT32_MAX));
  }));
}

Result<bid_t> BrokerCore::join(SubscriberState& subscriber, const ControlMessage& note) {
  if (subscriber.topics.size() >= rocketbufs::kMaxSubscriptions) return fail(too_many());
  return topics_.open(note.text, Topics::Role::kSubscriber).map([&](bid_t bid) {
    ++topics_.at(bid).joins;
    subscriber.topics.insert(bid);
    topics_.at(bid).subscribers.insert(subscriber.connection.id());
    return bid;
  });
}

Result<bid_t> BrokerCore::add_queue(SubscriberState& subscriber, const ControlMessage& note) {
  if (subscriber.queues.size() >= rocketbufs::kMaxSubscriptions) return fail(too_many());
  return QueueRequest::parse(note)
      .and_then([&](const QueueRequest& request) {
        return queues_.subscribe(subscriber.connection, request, subscriber.activity);
      })
      .map([&](bid_t bid) {
        subscriber.queues.insert(bid);
        start_tapping();
        return bid;
      });
}

void BrokerCore::note_tap() {
  const std::lock_guard lock(mutex_);
  start_tapping();
}

void BrokerCore::start_tapping() {
  if (!waiting_.empty()) review_.start({});
  if (std::exchange(tapping_, true)) return;
  for (auto& [id, publisher] : publishers_) publisher.intake.start_tapping();
}

void BrokerCore::on_subscription(const Connection& connection, bid_t bid, bool subscribed) {
  const std::lock_guard lock(mutex_);
  if (stopping_) return;
  const auto found = subscribers_.find(connection.id());
  if (found == subscribers_.end()) return connection.close(bad_note());
  SubscriberState& subscriber = found->second;
  const bool is_queue = subscriber.queues.contains(bid);
  if (!is_queue && !subscriber.topics.contains(bid)) return connection.close(bad_note());
  subscribed ? (void)subscriber.buffers.insert(bid) : (void)subscriber.buffers.erase(bid);
  subscriber.unsubscribed_for = {};
  if (is_queue)
    return subscribed ? (void)++subscriber.queues_subscribed : (void)--subscriber.queues_subscribed;
  const Topics::Topic* const topic = &topics_.at(bid);
  update_bridge(bid, *topic);
  for (const auto& [publisher, own] : topic->publishers) end_waits(publisher);
}

void BrokerCore::update_bridge(bid_t bid, const Topics::Topic& topic) {
  if (!bridges_) return;
  queues_.update_bridge(bid, topic.name,
                        std::min(topic.subscribers.size(), out_.subscriber_count(bid)));
}

void BrokerCore::on_room(bid_t bid) {
  if (const auto tap = (std::lock_guard(mutex_), queues_.find(bid))) tap->on_room(bid);
}

void BrokerCore::leave(SubscriberState& subscriber, bid_t bid) {
  if (subscriber.queues.erase(bid) > 0) return queues_.leave(bid);
  const auto joined = subscriber.topics.find(bid);
  if (joined == subscriber.topics.end()) return;
  subscriber.topics.erase(joined);
  Topics::Topic& topic = topics_.at(bid);
  --topic.joins;
  if (!subscriber.topics.contains(bid)) topic.subscribers.erase(subscriber.connection.id());
  update_bridge(bid, topic);
  topics_.on_client_left(bid);
}

/// An orderly close sends what is in the rings, so it comes once the queues have been passed on.
void BrokerCore::drain(SubscriberState& subscriber) {
  if (std::exchange(subscriber.draining, true)) return;
  const std::shared_ptr<void> closer(nullptr, [connection = subscriber.connection](void*) {
    connection.close({Errc::kClosed, "the subscriber has drained"});
  });
  for (const bid_t bid : subscriber.queues) {
    const auto tap = queues_.find(bid);
    if (!tap->spec.group.empty()) continue;
    router_.unlist(tap);
    tap->hold_until_sent(closer);
  }
  for (const bid_t bid : subscriber.topics) {
    if (const auto bridge = queues_.find(bid)) bridge->hold_until_sent(closer);
  }
}

std::set<bid_t> BrokerCore::topics_of(const SubscriberState& subscriber) const {
  std::set<bid_t> found(subscriber.topics.begin(), subscriber.topics.end());
  for (const bid_t queue : subscriber.queues)
    topics_.collect_matches(queues_.find(queue)->spec.pattern, found);
  return found;
}

void BrokerCore::on_subscriber_lost(const Connection& connection, const Error& why) {
  const std::lock_guard lock(mutex_);
  if (stopping_) return;
  const auto gone = subscribers_.extract(connection.id());
  if (!gone) return;  // An observer.
  SubscriberState& subscriber = gone.mapped();
  if (auto news = obituary("subscriber", connection, why)) {
    for (const bid_t bid : topics_of(subscriber)) {
      for (const auto& [publisher, own] : topics_.at(bid).publishers) {
        news->bid = own;
        tell(publishers_.at(publisher), *news);
      }
    }
  }
  while (!subscriber.topics.empty()) leave(subscriber, *subscriber.topics.begin());
  while (!subscriber.queues.empty()) leave(subscriber, *subscriber.queues.begin());
}

// For the broker

void BrokerCore::close_publishers(const Error& why) {
  const std::lock_guard lock(mutex_);
  group_grace_ = {};
  for (auto& [id, publisher] : publishers_) publisher.intake.in().connection().close(why);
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
  const QueueLedger& ledger = router_.ledger;
  const std::lock_guard lock(mutex_);
  return {.publishers = publishers_.size(),
          .subscribers = subscribers_.size(),
          .topics = topics_.size(),
          .ring_bytes = runtime_.memory_used() + sent.own_ring_bytes,
          .messages_sent = sent.deliveries,
          .bytes_sent = sent.bytes_sent,
          .bytes_spliced = sent.bytes_spliced,
          .queued_bytes = ledger.used(),
          .full_subscriptions = sent.full_subscriptions,
          .messages_dropped = ledger.dropped,
          .messages_redelivered = ledger.redelivered,
          .slow_disconnects = ledger.disconnects,
          .refusing_groups = queues_.refusing_groups(),
          .routing_bytes = router_.budget.used()};
}

std::vector<Broker::Entry> BrokerCore::entries() const {
  const std::lock_guard lock(mutex_);
  return topics_.entries();
}

}  // namespace rbmq::internal
