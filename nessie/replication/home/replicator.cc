#include "replication/home/replicator.h"

#include <algorithm>

#include "replication/code/code.h"

namespace nessie::internal {
namespace {

constexpr std::size_t kFullBatchBytes = 192 * kKiB;
/// A batch that is not full waits, and grows, while this many are unacknowledged.
constexpr std::size_t kMaxPartBatchesOut = 1;
/// A new follower's description keeps within this, so that writes do not queue behind much of it.
constexpr std::size_t kDescriptionWindowBytes = 2 * kMiB;
constexpr unsigned kItemsPerSlice = 16384;
/// Lets a follower drop its old records, and tells us if it has discarded the stream.
constexpr Duration kHeartbeat = std::chrono::milliseconds(200);
constexpr Duration kMaxPin = std::chrono::seconds(5);

static_assert(Catalogue::kMaxExtra == kMaxDepth);

/// The item as a change, with its value if a follower needs that.
Change describe(HashIndex& table, ItemId id) {
  const Item& item = table.item(id);
  Change change;
  Record& record = change.record;
  record.item = id;
  record.depth = static_cast<std::uint8_t>(depth_of(item.scheme));
  if (item.state == Item::State::kFree || record.depth == 0) {
    record.flags = Record::kErased;
    return change;
  }
  record.entry = table.header(item.place);
  record.coded = item.coded;
  change.key = table.key(item.place);
  if (item.state == Item::State::kLost) {
    record.flags = Record::kLost;
  } else {
    change.fresh = table.value(item.place);
    record.fresh_bytes = record.entry.value_bytes;
  }
  return change;
}

}  // namespace

Replicator::Replicator(NodeContext& site, HashIndex& table, Lines& lines)
    : site_(site), table_(table), feeds_(follower_count(site.cluster_config())) {
  for (unsigned position = 0; position < followers(); ++position) {
    Feed& feed = feeds_[position];
    feed.line = lines[follower_role(site.cluster_config(), site.role, position)].get();
    feed.line->on_append_ack = [this, &feed](const AppendAck& ack) { take_ack(feed, ack); };
  }
}

void Replicator::start_stream(Feed& feed, Phase phase, std::uint32_t flags) {
  feed = {.line = feed.line,
          .holder_since = feed.line->holder().since,
          .phase = phase,
          .cursor = phase == Phase::kWhole ? kNoItem : 0,
          .acknowledged = feed.acknowledged,
          .head = {.number = 1, .stream = ++streams_, .flags = flags},
          .open = {},
          .due = true,
          .unacknowledged = {}};
}

void Replicator::resume(unsigned position, std::string_view changes, std::uint64_t through) {
  Feed& feed = feeds_[position];
  sequence_ = through;
  start_stream(feed, Phase::kWhole, BatchHead::kResumed);
  feed.open.append(changes);
  seal(feed);
}

bool Replicator::reconciled() const {
  return std::ranges::all_of(feeds_, [](const Feed& feed) {
    return feed.phase == Phase::kIdle || feed.unacknowledged.empty();
  });
}

void Replicator::begin() {
  begun_ = true;
  committed_ = sequence_;
}

Result<void> Replicator::admits(unsigned depth) const {
  for (const Feed& feed : std::span(feeds_).first(depth)) {
    if (feed.line->leaving()) {
      return fail(Errc::kPeerLost, "unavailable: a node that the scheme needs is stopping");
    }
    if (feed.line->up()) continue;
    if (feed.line->vacant()) {
      return fail(Errc::kPeerLost,
                  "unavailable: a role that the scheme needs is vacant; start another node with "
                  "this --etcd");
    }
    return fail(Errc::kPeerLost, "unavailable: node " + feed.line->holder().address +
                                     ", which the scheme needs, is down");
  }
  return {};
}

/// Also gives the value its cell in a coded heap. The change borrows from the index and `delta_`.
Change Replicator::encode_change(const LogRecord& record) {
  const Item& before = record.before;
  Item& after = table_.item(record.id);
  bool same_cell = false;
  if (after.in_coded_heap()) {
    const unsigned class_number = class_for(table_.header(after.place).value_bytes);
    same_cell = before.in_coded_heap() && before.scheme == after.scheme &&
                &before.coded.shape() == &size_class(class_number);
    if (!same_cell) {
      // A coded heap has a thousand times the room of the largest node.
      after.coded = table_.group(after.scheme).coded_heap.allocate(class_number, record.id).value();
    }
  }

  // Followers that the old scheme had and the new one has not take this as the key's erasure.
  Change change = describe(table_, record.id);
  change.record.sequence = record.sequence;
  change.record.depth = static_cast<std::uint8_t>(record.depth);
  if (same_cell) {
    Bytes shorter = record.old_value;
    if (shorter.size() > change.fresh.size()) std::swap(shorter, change.fresh);
    delta_.assign(change.fresh.begin(), change.fresh.end());
    xor_into(std::span(delta_).first(shorter.size()), shorter);
    change.fresh = delta_;
    change.record.fresh_bytes = static_cast<std::uint32_t>(delta_.size());
  } else if (before.in_coded_heap()) {
    table_.group(before.scheme).coded_heap.disown(before.coded, record.id);
    vacated_.push({record.sequence, before.scheme, before.coded});
    change.record.stale_scheme = before.scheme;
    change.record.stale_coded = before.coded;
    change.stale = record.old_value;
    change.record.stale_bytes = static_cast<std::uint32_t>(change.stale.size());
  }
  return change;
}

std::size_t Replicator::append(const LogRecord& record) {
  ROCKET_CHECK(begun_ && record.sequence > sequence_ && record.depth <= followers());
  sequence_ = record.sequence;
  const Change change = encode_change(record);
  const std::size_t bytes =
      sizeof(Record) + change.key.size() + change.fresh.size() + change.stale.size();
  logged_bytes_ += bytes;
  for (Feed& feed : std::span(feeds_).first(change.record.depth)) {
    if (feed.phase == Phase::kIdle) continue;
    feed.due = true;
    if (change.record.item < feed.cursor) change.append_to(feed.open);
    if (feed.open.size() >= kFullBatchBytes) seal(feed);
  }
  if (delta_.capacity() > kMiB) delta_ = std::vector<std::byte>();
  return bytes;
}

std::uint64_t Replicator::acknowledged(unsigned depth) const {
  std::uint64_t least = sequence_;
  for (const Feed& feed : std::span(feeds_).first(depth)) {
    if (!feed.line->vacant()) least = std::min(least, feed.acknowledged);
  }
  return least;
}

Result<void> Replicator::check_stored(unsigned depth) const {
  const auto vacant = [](const Feed& feed) { return feed.line->vacant(); };
  if (std::ranges::none_of(std::span(feeds_).first(depth), vacant)) return {};
  return fail(Errc::kTimeout,
              "unavailable: a node that the scheme needs was lost during the write, and there is "
              "no spare, so the write may not last");
}

void Replicator::on_commit(std::uint64_t sequence) {
  // The log also numbers the changes that go to no follower.
  committed_ = std::min(sequence, sequence_);
  while (!vacated_.empty() && vacated_.front().sequence <= committed_) {
    const VacatedCell cell = vacated_.pop();
    table_.group(cell.scheme).coded_heap.release(cell.place);
  }
}

LogPosition Replicator::pin(std::uint32_t holder, unsigned depth) {
  pins_[holder] = {sequence_, logged_bytes_, site_.worker.now() + kMaxPin};
  for (Feed& feed : std::span(feeds_).first(depth)) feed.due |= feed.head.through < sequence_;
  return {site_.term, sequence_, site_.role};
}

bool Replicator::whole(unsigned position) const {
  const Feed& feed = feeds_[position];
  return feed.phase == Phase::kWhole && feed.holder_since == feed.line->holder().since;
}

bool Replicator::flush(Time now) {
  std::erase_if(pins_, [&](const auto& pin) {
    return pin.second.until <= now || logged_bytes_ - pin.second.logged_bytes > kMaxTailBytes;
  });
  bool more = false;
  for (unsigned position = 0; position < followers(); ++position) {
    Feed& feed = feeds_[position];
    const bool gone = feed.line->vacant() || feed.holder_since != feed.line->holder().since;
    if (gone && feed.phase != Phase::kIdle) start_stream(feed, Phase::kIdle, 0);
    if (feed.phase == Phase::kIdle) {
      if (!begun_ || feed.line->vacant()) continue;
      start_stream(feed, Phase::kDescribing, BatchHead::kFresh);
    }
    if (feed.phase == Phase::kDescribing) more = describe_items(feed, position) || more;
    // A description has the effects of uncommitted changes, and the follower could not hand those
    // on to the others if we died. So it counts as whole only once they are committed.
    if (feed.phase == Phase::kDescribed && committed_ >= feed.described_at) {
      feed.phase = Phase::kAnnounced;
      feed.head.flags |= BatchHead::kWhole;
      feed.due = true;
    }
    send(feed, now);
  }
  return more;
}

bool Replicator::describe_items(Feed& feed, unsigned position) {
  for (unsigned count = 0; feed.cursor < table_.id_limit(); ++count, ++feed.cursor) {
    if (feed.unacknowledged_bytes >= kDescriptionWindowBytes) return false;
    if (count == kItemsPerSlice) return true;
    const Item& item = table_.item(feed.cursor);
    if (item.state == Item::State::kFree || depth_of(item.scheme) <= position) continue;
    if (item.state == Item::State::kUnrestored) return false;
    describe(table_, feed.cursor).append_to(feed.open);
    feed.due = true;
    if (feed.open.size() >= kFullBatchBytes) seal(feed);
  }
  feed.cursor = kNoItem;
  feed.phase = Phase::kDescribed;
  feed.described_at = sequence_;
  return false;
}

void Replicator::seal(Feed& feed) {
  feed.head.through = sequence_;
  feed.head.committed = feed.head.unwanted = committed_;
  for (const auto& [holder, pin] : pins_) {
    feed.head.unwanted = std::min(feed.head.unwanted, pin.sequence);
  }
  feed.unacknowledged_bytes += feed.open.size();
  feed.unacknowledged.push({feed.head, std::exchange(feed.open, buffers_.take())});
  ++feed.head.number;
  feed.head.flags = 0;
  feed.due = false;
}

void Replicator::send(Feed& feed, Time now) {
  const bool quiet = begun_ && feed.unacknowledged.empty() && now - feed.sealed_at >= kHeartbeat;
  if (quiet || (feed.due && feed.unacknowledged.size() < kMaxPartBatchesOut)) {
    seal(feed);
    feed.sealed_at = now;
  }
  if (!feed.line->up()) return;
  if (feed.connection != feed.line->connections()) feed.sent = 0;
  feed.connection = feed.line->connections();
  for (; feed.sent < feed.unacknowledged.size(); ++feed.sent) {
    const Batch& batch = feed.unacknowledged[feed.sent];
    feed.line->tell(batch.head, bytes_of(batch.bytes));
  }
}

void Replicator::take_ack(Feed& feed, const AppendAck& ack) {
  if (ack.stream != feed.head.stream || feed.sent == 0) return;
  if (ack.error == static_cast<std::uint32_t>(Errc::kNotFound)) {
    start_stream(feed, Phase::kIdle, 0);
    return;
  }
  if (ack.error != 0 || ack.number != feed.unacknowledged.front().head.number) {
    // One of us is behind on the cluster config. The next connection starts from the first batch
    // again.
    feed.line->hang_up(Error(Errc::kClosed, "the node would not take the log"));
    site_.membership.refresh();
    return;
  }
  Batch batch = feed.unacknowledged.pop();
  --feed.sent;
  feed.unacknowledged_bytes -= batch.bytes.size();
  feed.acknowledged = batch.head.through;
  if ((batch.head.flags & BatchHead::kWhole) != 0) feed.phase = Phase::kWhole;
  buffers_.give_back(std::move(batch.bytes));
}

}  // namespace nessie::internal
