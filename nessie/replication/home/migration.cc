#include "replication/home/migration.h"

#include <algorithm>

#include "format/reserved_key.h"

namespace nessie::internal {
namespace {

constexpr std::size_t kCopyBatchBytes = 192 * kKiB;
/// Writes wait while this much is yet to be sent, which keeps the frozen step short.
constexpr std::size_t kMaxBacklogBytes = 4 * kMiB;
constexpr std::size_t kKeyOverheadBytes = 128;
constexpr unsigned kWalkSliceItems = 4096;
/// Well within the time for which a client waits by default.
constexpr Duration kLongestPause = std::chrono::seconds(2);
constexpr int kStallLeases = 5;
constexpr Duration kCopyRetry = std::chrono::milliseconds(2);
constexpr Duration kMigrationTick = std::chrono::milliseconds(10);

}  // namespace

Migration::Migration(rocketnet::Worker& worker, const NodeOptions& options, Membership& next,
                     std::deque<ReplicatedShard>& shards, unsigned role, unsigned shard_count,
                     bool needs_tls)
    : context_{worker, options, next}, shards_(shards), shard_count_(shard_count) {
  context_.role = role;
  context_.needs_tls = needs_tls;
  const ClusterConfig& config = context_.config();
  for (unsigned shard = 0; shard < config.data_nodes * config.groups; ++shard) {
    Destination& destination = destinations_.emplace_back(context_, shard % config.groups);
    destination.peer.follow(config.roles[shard / config.groups]);
    context_.scheduler.spawn(send_for_ever(destination));
  }
  if (rocketnet::internal::is_removed(worker.environment(), "copying of changes")) return;
  for (std::size_t group = 0; group < shards_.size(); ++group) {
    OwnedShard& shard = shards_[group].shard();
    shard.log().on_change = [this, group, &shard](ItemId id) {
      if (std::pair(group, id) < std::pair(walked_shards_, cursor_)) note_key(shard.index(), id);
    };
  }
}

Migration::~Migration() {
  context_.scheduler.cancel_all();
  for (ReplicatedShard& shard : shards_) {
    shard.shard().log().on_change = nullptr;
    shard.restrict({});
  }
}

void Migration::note_key(HashIndex& index, ItemId id) {
  const CellAddress place = index.item(id).place;
  const Bytes key = index.key(place);
  // The records of transactions are all gone before the shard is frozen.
  if (is_reserved(text_of(key))) return;
  Destination& destination =
      destinations_[shard_of_key(key, context_.config().store, destinations_.size())];
  const std::size_t bytes = index.header(place).entry_bytes() + kKeyOverheadBytes;
  const auto [entry, added] = destination.keys.try_emplace(std::string(text_of(key)), 0);
  backlog_bytes_ += bytes - std::exchange(entry->second, bytes);
  destination.confirmed = false;
  if (added && destination.keys.size() == 1) context_.scheduler.notify(&destination);
}

bool Migration::walk() {
  for (unsigned count = 0; !walk_ended(); ++count) {
    if (count == kWalkSliceItems) return true;
    if (backlog_bytes_ >= kMaxBacklogBytes / 4 && walk_credit_ == 0) return false;
    ReplicatedShard& shard = shards_[walked_shards_];
    HashIndex& index = shard.shard().index();
    // The attempt began on reports that may have been a moment old.
    if (shard.recovering() || index.unrestored() > 0) return false;
    if (cursor_ >= index.id_limit()) {
      ++walked_shards_;
      cursor_ = 0;
    } else if (const ItemId id = cursor_++; index.item(id).state != Item::State::kFree) {
      const std::size_t before = backlog_bytes_;
      note_key(index, id);
      walk_credit_ -= std::min(walk_credit_, backlog_bytes_ - before);
      ++walked_keys_;
    }
  }
  return false;
}

void Migration::append_key(const std::string& key, std::string& body) {
  const auto shard = shard_of_key(bytes_of(key), context_.config().store, shard_count_);
  HashIndex& index = shards_[shard % shards_.size()].shard().index();
  const ItemId id = index.find(key, index.hash_of(key));
  const Change image = image_of(index, id);
  CopiedKey copied{image.record.entry};
  copied.entry.key_bytes = static_cast<std::uint16_t>(key.size());
  if (image.record.flags == Record::kErased) copied.state = CopiedKey::State::kErased;
  if (image.record.flags == Record::kLost) copied.state = CopiedKey::State::kLost;
  body.append(text_of(encode(copied))).append(key).append(text_of(image.fresh));
}

/// Gives whether the destination took all of it.
Task<bool> Migration::send_batch(Destination& destination) {
  std::vector<decltype(destination.keys)::node_type> sent;
  std::string body;
  for (auto& keys = destination.keys; !keys.empty();) {
    if (!body.empty() && body.size() + keys.begin()->second > kCopyBatchBytes) break;
    append_key(sent.emplace_back(keys.extract(keys.begin())).key(), body);
  }
  if (body.size() > kNessieRpc.max_body_bytes) {
    outcome_ = fail(Errc::kTooLarge,
                    "a value and its key come to 512 MiB, which is too much to "
                    "copy; split that value among keys");
    co_return false;
  }
  const CopyKeysRequest request{++requests_};
  const Result<std::string> reply = co_await destination.peer.ask(request, bytes_of(body));
  if (!reply && (reply.error().code() == Errc::kNoMemory || reply.error().code() == Errc::kLimit)) {
    outcome_ = fail(reply.error().within("node " + destination.peer.holder().address +
                                         " cannot take its share of the keys"));
  }
  Bytes answer = reply ? bytes_of(*reply) : Bytes();
  const std::size_t taken = take<std::uint32_t>(answer).value_or(0);
  for (std::size_t i = 0; i < sent.size(); ++i) {
    const std::size_t bytes = sent[i].mapped();
    if (i >= taken && destination.keys.insert(std::move(sent[i])).inserted) continue;
    backlog_bytes_ -= bytes;
    if (i < taken) walk_credit_ = std::min(walk_credit_ + bytes / 2, kCopyBatchBytes);
  }
  if (taken > 0) unstalled_at_ = context_.worker.now();
  destination.confirmed = reply && sent.empty() && destination.keys.empty();
  co_return reply&& taken >= sent.size();
}

Task<> Migration::send_for_ever(Destination& destination) {
  for (;;) {
    const bool confirms = phase_ == Resize::Phase::kFrozen && !destination.confirmed;
    if (!outcome_ || !destination.peer.up() || (destination.keys.empty() && !confirms)) {
      co_await context_.pause(kMigrationTick, &destination);
      continue;
    }
    const bool whole = co_await send_batch(destination);
    if (!whole) co_await context_.pause(kCopyRetry);
  }
}

void Migration::follow_step(const Resize& resize, Time now) {
  if (std::exchange(step_, resize.step) == resize.step) return;
  step_done_ = false;
  phase_ = resize.phase();
  if (phase_ == Resize::Phase::kCopying) {
    rest_until_ = now + kLongestPause;
    pause_ends_at_ = Time::max();
  } else if (pause_ends_at_ == Time::max()) {
    pause_ends_at_ = now + kLongestPause;
  }
}

// A node that has failed ends the attempt sooner. This is for one that answers, and takes nothing.
void Migration::check_progress(Time now) {
  if (backlog_bytes_ <= kMaxBacklogBytes || !shards_.front().check_serving(now))
    unstalled_at_ = now;
  if (outcome_ && now - unstalled_at_ > kStallLeases * context_.config().lease) {
    outcome_ = fail(Errc::kTimeout,
                    "writes were kept waiting, since some node took no keys; see the logs");
  }
}

bool Migration::overdue() const { return context_.worker.now() >= pause_ends_at_; }

bool Migration::has_done_step(Time now) {
  if (!walk_ended()) return false;
  const auto all_shards = [this](auto test) { return std::ranges::all_of(shards_, test); };
  if (phase_ == Resize::Phase::kCopying) {
    const auto leases_are_short = [now](const ReplicatedShard& shard) {
      return shard.leased_until() <= now + ReplicatedShard::kShortLease;
    };
    return now >= rest_until_ && all_shards(leases_are_short) &&
           std::ranges::all_of(destinations_, [](const auto& one) { return one.peer.up(); });
  }
  if (phase_ == Resize::Phase::kDraining) return all_shards(&ReplicatedShard::drained);
  return all_shards([&](const ReplicatedShard& shard) {
           return shard.idle() && now >= shard.leased_until();
         }) &&
         std::ranges::all_of(destinations_, &Destination::confirmed);
}

Time Migration::advance(const Resize& resize) {
  Scheduler& scheduler = context_.scheduler;
  scheduler.time_passed();
  const Time now = scheduler.now();
  follow_step(resize, now);
  check_progress(now);
  for (Destination& destination : destinations_) destination.peer.tick(now);
  const bool more = walk();
  scheduler.wake_sleepers();
  while (scheduler.run_ready()) continue;
  for (ReplicatedShard& shard : shards_) {
    shard.restrict({.throttled = backlog_bytes_ > kMaxBacklogBytes,
                    .short_leases = walk_ended(),
                    .paused = phase_ != Resize::Phase::kCopying,
                    .frozen = phase_ == Resize::Phase::kFrozen});
  }
  step_done_ = step_done_ || has_done_step(now);
  return more ? now : std::min(now + kMigrationTick, scheduler.next_wakeup());
}

}  // namespace nessie::internal
