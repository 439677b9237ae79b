#include "rbmq/native/feeds.h"

#include <fmt/core.h>

#include <bit>

#include "rbmq/native/tail.h"

namespace rbmq::internal::native {
namespace {

constexpr std::size_t kSliceBytes = 512 * kKiB;
/// So much is sent even while the budget is spent, so that slow clients do not delay the tail.
constexpr std::size_t kShortSliceBytes = 16 * kKiB;

/// A topic's rings share this, within the bounds of one ring.
constexpr std::size_t kTopicRingBytes = 16 * kMiB;
constexpr std::size_t kMinTailBytes = 256 * kKiB;
/// Each poll of a consumer looks at each of its rings.
constexpr std::size_t kMaxTailsPerClient = 64;

Outcome<void> check_start(const replication::Leader& leader, const Head& head,
                          const Subscription& subscription) {
  if (subscription.kind != StartPosition::Kind::kOffset) return {};
  if (subscription.last_epoch > leader.epoch())
    return refuse(Code::kUnknownLeaderEpoch,
                  "the partition has had a later leader than this broker");
  if (subscription.last_epoch >= 0) {
    const Offset kept = leader.end_of_epoch(subscription.last_epoch).end_offset;
    if (kept >= 0 && kept < subscription.last_end) {
      return refuse(kReadRecordsAreLost,
                    fmt::format("partition {} has lost records that were read, from offset {} on, "
                                "as --sync with a time allows; start again from there",
                                head.partition, kept));
    }
  }
  if (head.offset >= 0 && head.offset <= leader.end_offset()) return {};
  // A leader that is cut off from its replicas may have a successor with a longer log.
  const Outcome<void> able = leader.can_commit();
  if (!able && able.error().code != Code::kStorageError)
    return refuse(Code::kOffsetNotAvailable, able.error().message);
  return refuse(Code::kOffsetOutOfRange,
                fmt::format("offset {} is past the end of partition {}, which is {}", head.offset,
                            head.partition, leader.committed()));
}

}  // namespace

Feeds::Feed::Feed(Feeds& feeds, std::uint32_t index)
    : partition(index),
      on_leader([&feeds, this] { feeds.on_leader_changed(*this); }),
      on_growth([&feeds, this] { feeds.wake(*this); }) {}

Feeds::Feeds(ClientLink& client)
    : client_(client), context_(client.context()), on_memory_([this] {
        on_memory_.stop();
        awaits_memory_ = false;
        push();
      }) {}

Feeds::~Feeds() {
  for (auto& [partition, feed] : feeds_) {
    stop(feed);
    release_tail(feed);
  }
}

bool Feeds::on_message(Message type, const Head& head, Bytes payload) {
  if (type == Message::kSubscribe) return subscribe(head, payload);
  if (type == Message::kCredit) {
    if (static_cast<std::uint64_t>(head.value) > uncredited_) return false;
    uncredited_ -= static_cast<std::size_t>(head.value);
    push();
    return true;
  }
  if (type != Message::kUnsubscribe && type != Message::kWait) return false;
  const auto found = feeds_.find(head.partition);
  if (found == feeds_.end() || found->second.attempt != head.attempt) return true;
  Feed& feed = found->second;
  if (type == Message::kUnsubscribe) {
    stop(feed);
    release_tail(feed);
  } else if (feed.state == Feed::State::kOnRing) {
    feed.on_growth.observe(feed.tail->grown());
    if (feed.tail->word().end != static_cast<std::uint64_t>(head.value)) wake(feed);
  }
  return true;
}

// Starting and ending

bool Feeds::subscribe(const Head& head, Bytes payload) {
  const auto subscription = rocketnet::internal::take<Subscription>(payload);
  if (!subscription || subscription->kind > StartPosition::Kind::kTime) return false;
  read_ahead_ = usable_read_ahead(subscription->read_ahead_kib * kKiB);
  auto leader = client_.find_leader(Right::kRead, head.partition);
  if (!feeds_.contains(head.partition)) {
    const Outcome<void> counted = leader ? client_.add_attempt() : refuse(leader.error());
    if (!counted) {
      client_.send_refusal(head.partition, head.attempt, counted.error());
      return true;
    }
  }
  Feed& feed = feeds_.try_emplace(head.partition, *this, head.partition).first->second;
  stop(feed);
  feed.attempt = head.attempt;
  feed.wants_ring = subscription->wants_ring != 0 && client_.link().connection().one_sided();
  feed.has_caught_up = false;
  if (feed.tail && (feed.tail->has_ended() || !feed.wants_ring)) release_tail(feed);
  const Outcome<void> possible =
      leader ? check_start(**leader, head, *subscription) : refuse(leader.error());
  if (!possible) {
    end(feed, possible.error());
    return true;
  }
  feed.leader = std::move(*leader);
  find_start(feed, {subscription->kind, head.offset});
  return true;
}

void Feeds::find_start(Feed& feed, StartPosition from) {
  const Offset committed = feed.leader->committed();
  switch (from.kind) {
    case StartPosition::Kind::kLatest:
      return start(feed, committed);
    case StartPosition::Kind::kEarliest:
      return start(feed, feed.leader->start_offset());
    case StartPosition::Kind::kOffset:
      return start(feed, from.value);
    case StartPosition::Kind::kTime:
      feed.state = Feed::State::kFindingStart;
      feed.search =
          feed.leader->find_time(std::max<Millis>(from.value, 0),
                                 [this, &feed, committed](const log::PartitionLog::Found& found) {
                                   if (!found) return end(feed, found.error());
                                   start(feed, *found ? (*found)->offset : committed);
                                 });
  }
}

void Feeds::start(Feed& feed, Offset offset) {
  feed.state = Feed::State::kPushing;
  feed.next = offset;
  client_.send(Message::kStarted,
               {feed.partition, feed.attempt, offset, 0, feed.leader->committed()});
  feed.on_leader.observe(feed.leader->changed());
  on_leader_changed(feed);
}

void Feeds::on_leader_changed(Feed& feed) {
  if (!feed.leader->status()) return end(feed, Refusal(feed.leader->status().error()));
  make_due(feed);
  push();
}

void Feeds::make_due(Feed& feed) {
  if (feed.state == Feed::State::kPushing && !std::exchange(feed.is_queued, true)) due_.push(&feed);
}

void Feeds::stop(Feed& feed) {
  if (std::exchange(feed.state, Feed::State::kEnded) == Feed::State::kOnRing) {
    feed.tail->leave();
    --context_.ring_readers;
  }
  feed.on_leader.stop();
  feed.on_growth.stop();
  feed.search = {};
  feed.leader.reset();
}

/// The ring stays exposed, since the client may still be reading it.
void Feeds::end(Feed& feed, const Refusal& why) {
  client_.send_refusal(feed.partition, feed.attempt, why);
  stop(feed);
}

// Pushing

void Feeds::push() {
  while (uncredited_ < read_ahead_ && client_.link().ask_for_room(slice_bytes())) {
    auto& queue = !read_ && !awaits_memory_ && !cold_.empty() ? cold_ : due_;
    if (queue.empty()) return;
    Feed& feed = *queue.pop();
    feed.is_queued = false;
    if (feed.state != Feed::State::kPushing || serve(feed)) continue;
    feed.is_queued = true;
    cold_.push(&feed);
  }
}

/// Returns false if the feed must wait for the disk or for memory.
bool Feeds::serve(Feed& feed) {
  replication::Leader& leader = *feed.leader;
  if (!leader.status()) {
    end(feed, Refusal(leader.status().error()));
    return true;
  }
  if (feed.next < leader.start_offset()) {
    feed.next = leader.start_offset();
    send(feed, {.end_offset = feed.next});
    return true;
  }
  if (feed.wants_ring && move_to_ring(feed)) return true;
  if (feed.next >= leader.committed()) {
    if (feed.pin.ready() && !std::exchange(feed.has_caught_up, true))
      client_.send(Message::kCaughtUp, {feed.partition, feed.attempt});
    return true;
  }
  const bool has_memory =
      context_.unsent.left() > 0 && (context_.is_giving_turns || !context_.memory.observed());
  const auto slice = leader.try_read(feed.next, has_memory ? slice_bytes() : kShortSliceBytes);
  if (slice && (has_memory || slice->bytes.size() <= kShortSliceBytes)) {
    if (slice->end_offset > feed.next) send(feed, *slice);
    return true;
  }
  if (!has_memory) {
    if (!std::exchange(awaits_memory_, true)) on_memory_.observe(context_.memory);
    context_.on_short_of_memory();
    return false;
  }
  if (read_) return false;
  read(feed);
  return true;
}

std::size_t Feeds::slice_bytes() const { return std::min(kSliceBytes, read_ahead_ / 2); }

void Feeds::read(Feed& feed) {
  feed.is_queued = true;
  client_.set_reading(slice_bytes());
  read_ = feed.leader->read(feed.next, slice_bytes(),
                            [this, &feed, leader = feed.leader, attempt = feed.attempt,
                             from = feed.next](const Outcome<log::Slice>& slice) {
                              read_ = {};
                              client_.set_reading(0);
                              feed.is_queued = false;
                              if (feed.state != Feed::State::kPushing || feed.attempt != attempt ||
                                  feed.next != from || from < leader->start_offset()) {
                                make_due(feed);
                              } else if (!slice) {
                                end(feed, slice.error());
                              } else if (slice->end_offset > from) {
                                send(feed, *slice);
                              }
                              push();
                            });
}

void Feeds::send(Feed& feed, const log::Slice& slice) {
  client_.send(
      Message::kRecords,
      {feed.partition, feed.attempt, feed.next, slice.end_offset, feed.leader->committed()},
      slice.bytes, slice.owner);
  // A connection that holds much refuses a one-sided write, and the next slice would be copied.
  if (slice.bytes.size() >= kSliceBytes / 8) client_.link().connection().flush();
  feed.next = slice.end_offset;
  uncredited_ += cost_of_records(slice.bytes.size());
  context_.bytes_pushed += slice.bytes.size();
  make_due(feed);
}

// Rings

bool Feeds::move_to_ring(Feed& feed) {
  if (!feed.tail) find_tail(feed);
  if (!feed.tail || !feed.pin.ready()) return false;
  if (!feed.exposed) {
    const auto exposed =
        client_.link().connection().expose(feed.tail->region(), rocketnet::Access::kRead);
    if (!exposed) {
      feed.wants_ring = false;
      release_tail(feed);
      return false;
    }
    feed.exposed = *exposed;
  }
  const std::optional<std::uint64_t> position = feed.tail->join(feed.next);
  if (!position) return false;
  feed.state = Feed::State::kOnRing;
  ++context_.ring_readers;
  // A commit must cost nothing for each reader.
  feed.on_leader.observe(feed.tail->ended());
  client_.send(Message::kTail,
               {feed.partition, feed.attempt, feed.next, static_cast<std::int64_t>(*position)},
               rocketnet::internal::encode(*feed.exposed));
  return true;
}

/// It makes a ring only for a client that has caught up.
void Feeds::find_tail(Feed& feed) {
  if (tails_ == kMaxTailsPerClient) return;
  const TailKey key = client_.tail_key(feed.partition);
  if (const auto known = context_.tails.find(key); known != context_.tails.end())
    feed.tail = known->second.lock();
  if (!feed.tail || feed.tail->has_ended()) {
    feed.tail.reset();
    const replication::TopicInfo* const topic =
        feed.next == feed.leader->committed() ? client_.find_topic() : nullptr;
    if (topic == nullptr) return;
    const std::size_t bytes = std::clamp(std::bit_floor(kTopicRingBytes / topic->partitions.size()),
                                         kMinTailBytes, kMaxTailBytes);
    feed.tail = Tail::create(feed.leader, bytes, context_.rings, context_.bytes_to_rings);
    if (!feed.tail) return;
    context_.tails[key] = feed.tail;
  }
  ++tails_;
  feed.pin =
      client_.link().connection().pin(feed.tail->region(), rocketnet::Access::kRead, [this, &feed] {
        make_due(feed);
        push();
      });
}

void Feeds::release_tail(Feed& feed) {
  if (!feed.tail) return;
  if (feed.exposed) client_.link().connection().revoke(*feed.exposed);
  feed.exposed.reset();
  feed.pin = {};
  feed.tail.reset();
  --tails_;
  const auto known = context_.tails.find(client_.tail_key(feed.partition));
  if (known != context_.tails.end() && known->second.expired()) context_.tails.erase(known);
}

void Feeds::wake(Feed& feed) {
  feed.on_growth.stop();
  ++context_.wakes;
  client_.send(Message::kWake, {feed.partition, feed.attempt, 0,
                                static_cast<std::int64_t>(feed.tail->word().pack())});
  client_.link().connection().flush();  // The rest of the turn may be long.
}

}  // namespace rbmq::internal::native
