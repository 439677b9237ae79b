#include "replication/home/replicator.h"

#include <algorithm>

#include "replication/code/code.h"
#include "rocketnet/log.h"

namespace nessie::internal {
namespace {

constexpr std::size_t kFullBatchBytes = 192 * kKiB;
/// A batch that is not full waits, and grows, while this many are unacknowledged.
constexpr std::size_t kMaxPartBatchesOut = 1;
/// A new follower's snapshot keeps within this, so that writes do not queue behind much of it.
constexpr std::size_t kSnapshotWindowBytes = 2 * kMiB;
constexpr unsigned kItemsPerSlice = 16384;
/// Lets a follower drop its old records, and tells the home if it has discarded the stream.
constexpr Duration kHeartbeat = std::chrono::milliseconds(200);
/// A follower can expose an old disk only by the commits that it has heard of. Each costs it a
/// sync.
constexpr Duration kCommitNotice = std::chrono::milliseconds(40);
constexpr Duration kMaxPin = std::chrono::seconds(5);

static_assert(SchemeCatalog::kMaxExtra == kMaxDepth);

}  // namespace

Replicator::Replicator(NodeContext& context, HashIndex& index, RolePeers& role_peers,
                       HomeDisk* disk)
    : context_(context), index_(index), disk_(disk), followers_(follower_count(context.config())) {
  for (unsigned position = 0; position < followers(); ++position) {
    Follower& follower = followers_[position];
    follower.peer = role_peers[follower_role(context.config(), context.role, position)].get();
    follower.peer->on_append_ack = [this, &follower](const AppendAck& ack) {
      take_ack(follower, ack);
    };
  }
}

void Replicator::start_stream(Follower& follower, Phase phase, std::uint32_t flags) {
  follower = {.peer = follower.peer,
              .holder_since = follower.peer->holder().since,
              .phase = phase,
              .cursor = phase == Phase::kSynced ? kNoItem : 0,
              .acknowledged = follower.acknowledged,
              .head = {.number = 1, .stream = ++streams_, .flags = flags},
              .open = {},
              .due = true,
              .unacknowledged = {}};
}

void Replicator::resume(unsigned position, std::uint64_t base, std::string_view changes) {
  Follower& follower = followers_[position];
  ROCKET_CHECK(!begun_ && base <= sequence_);
  start_stream(follower, Phase::kSynced, BatchHead::kResumed);
  follower.head.through = base;
  follower.open.append(changes);
  seal(follower);
}

bool Replicator::reconciled() const {
  return std::ranges::all_of(followers_, [](const Follower& follower) {
    return follower.phase == Phase::kIdle || follower.unacknowledged.empty();
  });
}

void Replicator::begin() {
  begun_ = true;
  committed_ = sequence_;
}

bool Replicator::lacks_follower() const {
  return std::ranges::any_of(followers_, [](const Follower& follower) {
    return !follower.peer->vacant() && !follower.peer->answers();
  });
}

Result<void> Replicator::admits(unsigned depth) const {
  if (disk_ != nullptr && !context_.journal->status()) return context_.journal->status();
  for (const Follower& follower : std::span(followers_).first(depth)) {
    if (follower.peer->leaving()) {
      return fail(Errc::kPeerLost, "unavailable: a node that the scheme needs is stopping");
    }
    if (follower.peer->up() && follower.peer->disk_full()) {
      return fail(Errc::kLimit, "the disk of node " + follower.peer->holder().address +
                                    ", which the scheme needs, is full; make room there");
    }
    if (follower.peer->up()) continue;
    if (follower.peer->vacant()) {
      return fail(Errc::kPeerLost,
                  "unavailable: a role that the scheme needs is vacant; start another node with "
                  "this --etcd");
    }
    return fail(Errc::kPeerLost, "unavailable: node " + follower.peer->holder().address +
                                     ", which the scheme needs, is down");
  }
  return {};
}

/// Also gives the value its cell in a coded heap. The change borrows from the index and `delta_`.
Change Replicator::encode_change(const LogRecord& record) {
  const Item& before = record.before;
  Item& after = index_.item(record.id);
  bool same_cell = false;
  if (after.in_coded_heap()) {
    const unsigned class_number = class_for(index_.header(after.place).value_bytes);
    same_cell = before.in_coded_heap() && before.scheme == after.scheme &&
                &before.coded.shape() == &size_class(class_number);
    if (!same_cell) {
      // A coded heap has a thousand times the room of the largest node.
      after.coded = index_.group(after.scheme).coded_heap.allocate(class_number, record.id).value();
    }
  }

  // Followers that the old scheme had and the new one has not take this as the key's erasure.
  // The home's disk may need the value from them, should the change be cut short.
  Change change = image_of(index_, record.id);
  if (disk_ == nullptr && change.record.depth == 0) {
    change = {
        {.item = record.id, .flags = Record::kErased, .entry = {}, .coded = {}, .stale_coded = {}},
        {},
        {},
        {}};
  }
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
    index_.group(before.scheme).coded_heap.disown(before.coded, record.id);
    vacated_.push({record.sequence, before.scheme, before.coded});
    change.record.stale_scheme = before.scheme;
    change.record.stale_coded = before.coded;
    change.stale = record.old_value;
    change.record.stale_bytes = static_cast<std::uint32_t>(change.stale.size());
  }
  return change;
}

std::size_t Replicator::append(const LogRecord& record) {
  context_.check_thread();
  ROCKET_CHECK(begun_ && record.sequence > sequence_ && record.depth <= followers());
  sequence_ = record.sequence;
  const Change change = encode_change(record);
  const std::size_t bytes =
      sizeof(Record) + change.key.size() + change.fresh.size() + change.stale.size();
  if (record.depth > 0) logged_bytes_ += bytes;
  if (disk_ != nullptr) disk_->append(change);
  for (Follower& follower : std::span(followers_).first(change.record.depth)) {
    if (follower.phase == Phase::kIdle) continue;
    follower.due = true;
    if (change.record.item < follower.cursor) change.append_to(follower.open);
    if (follower.open.size() >= kFullBatchBytes) seal(follower);
  }
  if (delta_.capacity() > kMiB) delta_ = std::vector<std::byte>();
  return bytes;
}

std::uint64_t Replicator::acknowledged(unsigned depth) const {
  std::uint64_t least = disk_ != nullptr ? disk_->synced() : sequence_;
  for (const Follower& follower : std::span(followers_).first(depth)) {
    if (!follower.peer->vacant()) least = std::min(least, follower.acknowledged);
  }
  return least;
}

Result<void> Replicator::check_stored(unsigned depth) const {
  const auto vacant = [](const Follower& follower) { return follower.peer->vacant(); };
  if (std::ranges::none_of(std::span(followers_).first(depth), vacant)) return {};
  return fail(Errc::kTimeout,
              "unavailable: a node that the scheme needs was lost during the write, and there is "
              "no spare, so the write may not last");
}

void Replicator::on_commit(std::uint64_t sequence) {
  // The log also numbers the changes that go to no follower.
  committed_ = std::min(sequence, sequence_);
  if (disk_ != nullptr) disk_->on_commit(committed_);
  while (!vacated_.empty() && vacated_.front().sequence <= committed_) {
    const VacatedCell cell = vacated_.pop();
    index_.group(cell.scheme).coded_heap.release(cell.place);
  }
}

LogPosition Replicator::pin(std::uint32_t holder, unsigned depth) {
  pins_[holder] = {sequence_, logged_bytes_, context_.worker.now() + kMaxPin};
  for (Follower& follower : std::span(followers_).first(depth))
    follower.due |= follower.head.through < sequence_;
  return {context_.term, sequence_, context_.role};
}

bool Replicator::in_sync(unsigned position) const {
  const Follower& follower = followers_[position];
  if (follower.phase != Phase::kSynced || follower.peer->vacant()) return false;
  // A holder that has returned counts until it says that it lacks the stream.
  return disk_ != nullptr || follower.holder_since == follower.peer->holder().since;
}

void Replicator::follow_holder(Follower& follower) {
  const bool vacant = follower.peer->vacant();
  const std::uint64_t since = follower.peer->holder().since;
  if (follower.phase == Phase::kIdle || (!vacant && follower.holder_since == since)) return;
  if (disk_ == nullptr || (vacant && !begun_)) return start_stream(follower, Phase::kIdle, 0);
  if (vacant) return;
  follower.holder_since = since;
  // Changes may have committed without it, so it is in sync only after all that is waiting.
  for (std::size_t i = 0; i < follower.unacknowledged.size(); ++i) {
    follower.unacknowledged[i].head.flags &= ~std::uint32_t{BatchHead::kSynced};
  }
  if (follower.phase >= Phase::kAnnounced) follower.head.flags |= BatchHead::kSynced;
  follower.due = true;
}

bool Replicator::flush(Time now) {
  std::erase_if(pins_, [&](const auto& pin) {
    return pin.second.until <= now || logged_bytes_ - pin.second.logged_bytes > kMaxTailBytes;
  });
  bool more = false;
  for (unsigned position = 0; position < followers(); ++position) {
    Follower& follower = followers_[position];
    follow_holder(follower);
    if (follower.phase == Phase::kIdle) {
      if (!begun_ || follower.peer->vacant()) continue;
      start_stream(follower, Phase::kSendingSnapshot, BatchHead::kFresh);
      if (disk_ != nullptr && index_.all_keys() > 0) {
        rocketnet::log(rocketnet::LogLevel::kInfo,
                       "node " + follower.peer->holder().address + " is sent its share anew");
      }
    }
    if (follower.phase == Phase::kSendingSnapshot) more = send_snapshot(follower, position) || more;
    // A snapshot has the effects of uncommitted changes, and the follower could not hand those
    // on to the others if this home died. So it counts as in sync only once they are committed.
    if (follower.phase == Phase::kSnapshotSent && committed_ >= follower.snapshot_ended_at) {
      follower.phase = Phase::kAnnounced;
      follower.head.flags |= BatchHead::kSynced;
      follower.due = true;
    }
    send(follower, now);
  }
  if (disk_ != nullptr) disk_->flush();
  return more;
}

bool Replicator::send_snapshot(Follower& follower, unsigned position) {
  for (unsigned count = 0; follower.cursor < index_.id_limit(); ++count, ++follower.cursor) {
    if (follower.unacknowledged_bytes >= kSnapshotWindowBytes) return false;
    if (count == kItemsPerSlice) return true;
    const Item& item = index_.item(follower.cursor);
    if (item.state == Item::State::kFree || depth_of(item.scheme) <= position) continue;
    if (item.state == Item::State::kUnrestored) return false;
    image_of(index_, follower.cursor).append_to(follower.open);
    follower.due = true;
    if (follower.open.size() >= kFullBatchBytes) seal(follower);
  }
  follower.cursor = kNoItem;
  follower.phase = Phase::kSnapshotSent;
  follower.snapshot_ended_at = sequence_;
  return false;
}

void Replicator::seal(Follower& follower) {
  ROCKET_CHECK(committed_ <= sequence_ && follower.head.through <= sequence_);
  follower.head.base = std::exchange(follower.head.through, sequence_);
  if (disk_ != nullptr) follower.head.required = disk_->image().state().required;
  follower.head.committed = follower.head.discardable = committed_;
  for (const auto& [holder, pin] : pins_) {
    follower.head.discardable = std::min(follower.head.discardable, pin.sequence);
  }
  follower.unacknowledged_bytes += follower.open.size();
  follower.unacknowledged.push({follower.head, std::exchange(follower.open, buffers_.take())});
  ++follower.head.number;
  follower.head.flags = 0;
  follower.due = false;
}

void Replicator::send(Follower& follower, Time now) {
  const bool has_news = disk_ != nullptr && follower.head.committed < committed_;
  const bool quiet = begun_ && follower.unacknowledged.empty() &&
                     now - follower.sealed_at >= (has_news ? kCommitNotice : kHeartbeat);
  if (quiet || (follower.due && follower.unacknowledged.size() < kMaxPartBatchesOut)) {
    seal(follower);
    follower.sealed_at = now;
  }
  if (!follower.peer->up()) return;
  if (follower.connection != follower.peer->connections()) follower.sent = 0;
  follower.connection = follower.peer->connections();
  for (; follower.sent < follower.unacknowledged.size(); ++follower.sent) {
    const Batch& batch = follower.unacknowledged[follower.sent];
    follower.peer->tell(batch.head, bytes_of(batch.bytes));
  }
}

void Replicator::take_ack(Follower& follower, const AppendAck& ack) {
  if (ack.stream != follower.head.stream || follower.sent == 0) return;
  if (ack.error == static_cast<std::uint32_t>(Errc::kNotFound)) {
    start_stream(follower, Phase::kIdle, 0);
    return;
  }
  if (ack.error != 0 || ack.number != follower.unacknowledged.front().head.number) {
    // One end has an old configuration. The next connection starts from the first batch
    // again.
    follower.peer->disconnect(Error(Errc::kClosed, "the node would not take the log"));
    context_.membership.refresh();
    return;
  }
  Batch batch = follower.unacknowledged.pop();
  --follower.sent;
  follower.unacknowledged_bytes -= batch.bytes.size();
  ROCKET_CHECK(batch.head.through >= follower.acknowledged);
  follower.acknowledged = batch.head.through;
  if ((batch.head.flags & BatchHead::kSynced) != 0) follower.phase = Phase::kSynced;
  buffers_.recycle(std::move(batch.bytes));
}

}  // namespace nessie::internal
