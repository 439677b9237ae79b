#include "rbmq/switchboard.h"

#include <fmt/core.h>

#include "rocketnet/log.h"

namespace rbmq::internal {
namespace {

using rocketbufs::Connection;
using rocketbufs::control_msg;

constexpr std::size_t kMaxWaits = 1024;

Error bad_note() { return {Errc::kProtocol, "a note to the broker was malformed or out of place"}; }

Note answer(const Note& question, const Result<bid_t>& outcome) {
  Note note = outcome ? Note{.verb = Verb::kDone, .bid = *outcome}
                      : Note::of_error(Verb::kRefused, outcome.error());
  note.request = question.request;
  return note;
}

/// Logs a client's end. Returns the news for the other ends of its topics, if it is bad.
std::optional<Note> obituary(std::string_view role, const Connection& client, const Error& why) {
  const bool orderly = why.code() == Errc::kClosed;
  const Error news = why.within(fmt::format("lost a {} ({})", role, client.peer()));
  rocketnet::log(orderly ? rocketnet::LogLevel::kDebug : rocketnet::LogLevel::kWarning,
                 news.message());
  return orderly ? std::nullopt : std::optional(Note::of_error(Verb::kPeerLost, news));
}

/// A client that is stopped may miss news, but must not be cut off for it.
void check_sent(const Result<void>& sent, const Note& note, const Connection& client) {
  if (!sent && note.verb != Verb::kPeerLost) client.close(sent.error());
}

}  // namespace

Switchboard::Switchboard(const Runtime& runtime, std::size_t max_topics)
    : runtime_(runtime), topics_(max_topics), out_(runtime) {
  out_.set_control_msg_cb(
      [this](Connection& from, control_msg note) { on_subscriber_note(from, note.bytes()); });
  out_.set_subscription_cb([this](Connection&, bid_t bid, bool) { on_subscription(bid); });
  out_.set_peer_lost_cb(
      [this](Connection& lost, const Error& why) { on_subscriber_lost(lost, why); });
}

Switchboard::~Switchboard() {
  std::unique_lock lock(mutex_);
  stopping_ = true;
  const auto publishers = std::exchange(publishers_, {});
  lock.unlock();  // Destroying an rIn waits for its callbacks, which take the lock.
}

void Switchboard::admit(Connection& connection) {
  const std::lock_guard lock(mutex_);
  if (connection.tag() == kPublisherTag) return add_publisher(connection);
  if (connection.tag() != kSubscriberTag) {
    const Error why(Errc::kProtocol,
                    fmt::format("a version 1 RBMQ broker cannot serve a caller tagged {}; check "
                                "the address, or upgrade the older side",
                                rocketnet::quote(connection.tag())));
    (void)obituary("caller", connection, why);
    return connection.close(why);
  }
  rocketnet::must(out_.add_conn(connection));
  tell(subscribers_.emplace(connection.id(), SubscriberState{connection}).first->second,
       {Verb::kWelcome});
}

void Switchboard::tell(PublisherState& publisher, const Note& note) {
  check_sent(publisher.in.send_control_msg(to_bytes(note)), note, publisher.in.connection());
}

void Switchboard::tell(const SubscriberState& subscriber, const Note& note) {
  check_sent(out_.send_control_msg(subscriber.connection, to_bytes(note)), note,
             subscriber.connection);
}

// Publishers

void Switchboard::add_publisher(const Connection& connection) {
  const ClientId id = connection.id();
  PublisherState& publisher =
      publishers_.emplace(id, PublisherState{.in = rocketbufs::rIn(connection)}).first->second;
  publisher.in.set_control_msg_cb(
      [this, id](control_msg note) { on_publisher_note(id, note.bytes()); });
  publisher.in.set_peer_lost_cb([this, id](const Error& why) { on_publisher_lost(id, why); });
  tell(publisher, {Verb::kWelcome});
}

void Switchboard::on_publisher_note(ClientId id, Bytes bytes) {
  const auto note = parse_note(bytes);
  const std::lock_guard lock(mutex_);
  if (stopping_) return;
  PublisherState& publisher = publishers_.at(id);
  switch (note ? note->verb : Verb{}) {
    case Verb::kOpen:
      return tell(publisher,
                  answer(*note, open_topic(id, publisher, *note).map([&] { return note->bid; })));
    case Verb::kAwait:
      if (const auto added = add_wait(publisher, *note); !added) {
        tell(publisher, answer(*note, fail(added.error())));
      }
      return end_waits(publisher);
    case Verb::kCancel:
      publisher.waits.erase(note->value);
      return;
    default:
      return publisher.in.connection().close(bad_note());
  }
}

Result<void> Switchboard::open_topic(ClientId id, PublisherState& publisher, const Note& note) {
  const auto bid = topics_.open(note.text);
  if (!bid) return fail(bid.error());
  auto spliced = publisher.in.subscribe(note.bid, kRingSize).and_then([&] {
    return out_.splice(publisher.in, note.bid, {.as = *bid, .keep_for_first_subscriber = false});
  });
  if (spliced) {
    publisher.topics.emplace(note.bid, *bid);
    topics_.at(*bid).publishers.emplace(id, note.bid);
  }
  topics_.drop_if_unused(*bid);
  return spliced;
}

Result<void> Switchboard::add_wait(PublisherState& publisher, const Note& note) {
  const auto topic = publisher.topics.find(note.bid);
  if (topic == publisher.topics.end()) return fail(bad_note());
  if (publisher.waits.size() == kMaxWaits) {
    return fail(Errc::kLimit, "a publisher can have at most 1,024 waits for subscribers at once");
  }
  publisher.waits[note.request] = {topic->second, note.value};
  return {};
}

void Switchboard::end_waits(PublisherState& publisher) {
  for (auto wait = publisher.waits.begin(); wait != publisher.waits.end();) {
    const bool is_over = out_.subscriber_count(wait->second.topic) >= wait->second.subscribers;
    if (is_over) tell(publisher, {Verb::kDone, wait->first});
    wait = is_over ? publisher.waits.erase(wait) : std::next(wait);
  }
}

void Switchboard::on_publisher_lost(ClientId id, const Error& why) {
  decltype(publishers_)::node_type gone;  // Outlives the lock. What it sent is still passed on.
  const std::lock_guard lock(mutex_);
  if (stopping_) return;
  gone = publishers_.extract(id);
  auto news = obituary("publisher", gone.mapped().in.connection(), why);
  for (const auto& [own, bid] : gone.mapped().topics) {
    Topics::Topic& topic = topics_.at(bid);
    topic.publishers.erase({id, own});
    if (news) {
      news->bid = bid;
      for (const ClientId subscriber : topic.subscribers) tell(subscribers_.at(subscriber), *news);
    }
    topics_.drop_if_unused(bid);
  }
}

// Subscribers

void Switchboard::on_subscriber_note(Connection& connection, Bytes bytes) {
  const auto note = parse_note(bytes);
  const std::lock_guard lock(mutex_);
  SubscriberState& subscriber = subscribers_.at(connection.id());
  switch (note ? note->verb : Verb{}) {
    case Verb::kJoin:
      return tell(subscriber, answer(*note, topics_.open(note->text).map([&](bid_t bid) {
                    subscriber.topics.insert(bid);
                    topics_.at(bid).subscribers.insert(connection.id());
                    return bid;
                  })));
    case Verb::kSync:
      return tell(subscriber, answer(*note, 0));
    case Verb::kLeave:
      if (subscriber.topics.erase(note->bid) > 0) leave(connection.id(), note->bid);
      return;
    default:
      return connection.close(bad_note());
  }
}

void Switchboard::on_subscription(bid_t bid) {
  const std::lock_guard lock(mutex_);
  const Topics::Topic* const topic = topics_.find(bid);
  if (topic == nullptr || stopping_) return;
  for (const auto& [publisher, own] : topic->publishers) end_waits(publishers_.at(publisher));
}

void Switchboard::leave(ClientId id, bid_t bid) {
  topics_.at(bid).subscribers.erase(id);
  topics_.drop_if_unused(bid);
}

void Switchboard::on_subscriber_lost(const Connection& connection, const Error& why) {
  const std::lock_guard lock(mutex_);
  if (stopping_) return;
  const auto gone = subscribers_.extract(connection.id());
  auto news = obituary("subscriber", connection, why);
  for (const bid_t bid : gone.mapped().topics) {
    for (const auto& [publisher, own] : topics_.at(bid).publishers) {
      if (!news) break;
      news->bid = own;
      tell(publishers_.at(publisher), *news);
    }
    leave(connection.id(), bid);
  }
}

// For the broker

void Switchboard::close_publishers(const Error& why) {
  const std::lock_guard lock(mutex_);
  for (const auto& [id, publisher] : publishers_) publisher.in.connection().close(why);
}

void Switchboard::close_subscribers(const Error& why) {
  const std::lock_guard lock(mutex_);
  for (const auto& [id, subscriber] : subscribers_) subscriber.connection.close(why);
}

Broker::Statistics Switchboard::statistics() const {
  const auto sent = out_.counters();
  const std::lock_guard lock(mutex_);
  return {publishers_.size(), subscribers_.size(), topics_.size(),    runtime_.memory_used(),
          sent.deliveries,    sent.bytes_sent,     sent.bytes_spliced};
}

}  // namespace rbmq::internal
