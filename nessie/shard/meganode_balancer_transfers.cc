// How the balancer plans a transfer, from what the other shards tell it.

#include <algorithm>

#include "rocketnet/log.h"
#include "shard/meganode_balancer.h"

namespace nessie::internal {
namespace {

constexpr std::uint64_t kMaxSliceBytes = kMiB;
/// Each slice rewrites the table's record, so meganodes double in size whenever that has grown by
/// this much. It then grows with the logarithm of the table.
constexpr std::size_t kRecordBytesPerDoubling = 32 * kKiB;
constexpr Duration kAvoidFor = std::chrono::seconds(1);
constexpr Duration kLastLookAfter = std::chrono::seconds(2);
constexpr Duration kFirstBackOff = std::chrono::milliseconds(20);
constexpr Duration kMaxBackOff = std::chrono::seconds(10);
constexpr Duration kAskNeighboursEvery = std::chrono::milliseconds(250);

}  // namespace

Transfer MeganodeBalancer::transfer_of(Transfer::Kind kind, MeganodeId source, MeganodeId target,
                                       std::uint64_t bytes) const {
  Transfer transfer{.kind = kind,
                    .source = source,
                    .target = target,
                    .bytes = bytes,
                    .slice_bytes = std::min(kMaxSliceBytes, size_for(0) / 4)};
  // A source that is written faster than it is emptied is left as it is then.
  if (transfer.ends_source()) transfer.bytes = 2 * bytes + transfer.slice_bytes;
  return transfer;
}

bool MeganodeBalancer::is_much_fuller(const ShardLoad& one, const ShardLoad& other) const {
  if (other.room() <= one.room()) return false;
  const std::uint64_t difference = other.room() - one.room();
  if (is_short_of_room(one) && difference > std::max(one.room(), one.capacity_bytes / 64)) {
    return true;
  }
  return one.used_bytes > 2 * size_for(0) &&
         difference > std::max(3 * size_for(0), one.used_bytes / 4);
}

/// Gives the own shard if no other answers.
Task<MeganodeBalancer::Destination> MeganodeBalancer::find_most_room() {
  // Homes that choose among equals at one time should not all choose the same.
  const auto first = static_cast<unsigned>(context_.random.below(context_.shards));
  std::vector<std::pair<unsigned, Task<Result<ShardAnswer>>>> calls;
  for (unsigned i = 0; i < context_.shards; ++i) {
    const unsigned shard = (first + i) % context_.shards;
    if (shard == context_.own_shard() || context_.now() < avoided_until_[shard]) continue;
    calls.emplace_back(shard, context_.ask(shard));
  }
  Destination best{context_.own_shard(), context_.load()};
  for (auto& call : calls) {
    Task<Result<ShardAnswer>> task = std::move(call.second);
    const Result<ShardAnswer> answer = co_await std::move(task);
    if (!answer) avoided_until_[call.first] = context_.now() + kAvoidFor;
    if (answer && answer->load.room() > best.load.room()) best = {call.first, answer->load};
  }
  co_return best;
}

Task<Result<void>> MeganodeBalancer::run(Transfer transfer, TableVersion table) {
  const Result<void> outcome = co_await mover_.run(transfer, std::move(table));
  const Time now = context_.now();
  // Or else a shard that is unloaded would be looked at a little fuller each time.
  observe_at_bytes_ =
      std::min(observe_at_bytes_, context_.parts.index.entry_bytes() + size_for(0) / 8);
  const auto& tallies = context_.parts.index.meganodes();
  if (const auto row = tallies.find(transfer.source);
      row != tallies.end() && row->second.has_record) {
    observe(transfer.source, row->second, watches_[transfer.source], now);
  } else {
    watches_.erase(transfer.source);
  }
  const auto watch = watches_.find(transfer.source);
  if (outcome) {
    // It was this home that changed the record.
    if (watch != watches_.end()) watch->second.settled_at = {};
    co_return outcome;
  }
  const Errc code = outcome.error().code();
  if (code == Errc::kTooLarge && watch != watches_.end()) watch->second.upwards = !transfer.upwards;
  if (code == Errc::kNoMemory || code == Errc::kLimit || code == Errc::kPeerLost) {
    avoided_until_[context_.shard_of(meganode_record_key(transfer.target))] = now + kAvoidFor;
  }
  co_return outcome;
}

void MeganodeBalancer::note_outcome(MeganodeId id, const Result<void>& outcome) {
  const auto found = watches_.find(id);
  if (found == watches_.end()) return;
  Watch& watch = found->second;
  watch.failures = outcome ? 0 : watch.failures + 1;
  if (outcome) return;
  const Duration limit =
      std::min(kFirstBackOff * (1 << std::min(watch.failures, 10U)), kMaxBackOff);
  const auto half = static_cast<std::uint64_t>(limit.count() / 2);
  watch.retry_at = context_.now() + Duration(half + context_.random.below(half));
  rocketnet::log(rocketnet::LogLevel::kDebug,
                 outcome.error().within("a meganode stays as it is for now").message());
}

// A watch may go during any wait, along with its meganode.
Task<> MeganodeBalancer::tend(MeganodeId id) {
  Result<TableVersion> table = co_await mover_.read_table_of(id);
  if (!table) co_return note_outcome(id, fail(table.error()));
  const auto watch = watches_.find(id);
  if (watch == watches_.end()) co_return;
  watch->second.doublings = static_cast<unsigned>(table->encoded_bytes / kRecordBytesPerDoubling);
  const Need need = need_of(watch->second);
  if (need == Need::kNone) co_return;
  Task<Result<void>> work =
      need == Need::kMerge ? merge(id, std::move(*table)) : split(id, std::move(*table), need);
  const Result<void> outcome = co_await std::move(work);
  note_outcome(id, outcome);
}

Task<Result<void>> MeganodeBalancer::split(MeganodeId id, TableVersion table, Need need) {
  Watch& watch = watches_.at(id);
  const bool cuts = need == Need::kCut;
  const bool upwards = cuts ? watch.growing == End::kHigh : watch.upwards;
  // Halving one that is far too large would copy most keys several times.
  const std::uint64_t bytes = cuts ? 0 : std::min(watch.bytes, size_for(watch.doublings)) / 2;
  watch.filled_in_order = cuts;
  watch.growing = End::kNone;
  const Destination destination = co_await find_most_room();
  if (destination.load.room() < 2 * bytes) co_return fail(Errc::kNoMemory, "no shard has room");
  Transfer transfer =
      transfer_of(Transfer::Kind::kSplit, id, context_.draw_id_on(destination.shard), bytes);
  transfer.upwards = upwards;
  const Result<void> outcome = co_await run(transfer, std::move(table));
  co_return outcome;
}

Task<Result<void>> MeganodeBalancer::merge(MeganodeId id, TableVersion table) {
  const Watch watch = watches_.at(id);
  watches_.at(id).may_merge = false;
  watches_.at(id).merge_at = context_.now() + kAskNeighboursEvery / haste_;
  const std::vector<TableRecord::Meganode>& meganodes = table.record.meganodes;
  const std::optional<std::size_t> position = position_in(table.record, id);
  const std::uint64_t weight = context_.weight(watch.keys, watch.bytes);

  Result<void> outcome;
  std::optional<Transfer> transfer;
  // One that has been emptied may join a neighbour of any size.
  std::uint64_t limit =
      watch.keys == 0 && watch.was_used ? UINT64_MAX : size_for(watch.doublings) / 4;
  for (int side = 0; side < 2 && position; ++side) {
    const std::size_t beside = side == 0 ? *position - 1 : *position + 1;
    if (beside >= meganodes.size()) continue;
    const std::string key = meganode_record_key(meganodes[beside].id);
    const Result<ShardAnswer> answer = co_await context_.ask_for_record(key);
    if (!answer || answer->record.state != RecordStatus::State::kLive) {
      outcome = fail(answer ? table_is_changing() : answer.error());
      continue;
    }
    ShardLoad there = answer->load;
    ShardLoad here = context_.load();
    there.used_bytes += weight;
    here.used_bytes -= std::min(weight, here.used_bytes);
    // The other home would pass the keys back.
    const bool overfills = weight > 0 && context_.shard_of(key) != context_.own_shard() &&
                           (is_short_of_room(there) || is_much_fuller(there, here));
    if (overfills || watch.bytes + answer->entry_bytes > limit) continue;
    limit = watch.bytes + answer->entry_bytes;
    transfer = transfer_of(Transfer::Kind::kMerge, id, meganodes[beside].id, watch.bytes);
    transfer->upwards = side == 1;
  }
  if (transfer) outcome = co_await run(*transfer, std::move(table));
  if (const auto left = watches_.find(id); left != watches_.end() && !outcome) {
    left->second.may_merge = true;
    needy_.insert(id);
  }
  co_return outcome;
}

// Passing at most half of the difference never makes the other shard the fuller one.
std::optional<Transfer> MeganodeBalancer::plan_unloading(const ShardLoad& own,
                                                         const Destination& destination) {
  const std::uint64_t most = (destination.load.room() - own.room()) / 2;
  const Time now = context_.now();
  std::pair<std::uint64_t, MeganodeId> whole{0, 0};
  std::pair<std::uint64_t, MeganodeId> divisible{0, 0};
  for (const auto& [id, watch] : watches_) {
    const bool waits = now < watch.retry_at || (now < watch.settled_at && !is_short_of_room(own));
    if (waits || watch.keys == 0) continue;
    const std::pair candidate(context_.weight(watch.keys, watch.bytes), id);
    if (candidate.first <= most) whole = std::max(whole, candidate);
    if (candidate.first > most && watch.keys > 1) divisible = std::max(divisible, candidate);
  }
  const bool divides = divisible.second != 0 && whole.first < std::min(most, size_for(0)) / 8;
  const MeganodeId source = divides ? divisible.second : whole.second;
  if (source == 0) return std::nullopt;
  const Watch& watch = watches_.at(source);
  const double share =
      divides ? static_cast<double>(most) / static_cast<double>(divisible.first) : 1;
  const auto bytes = static_cast<std::uint64_t>(share * static_cast<double>(watch.bytes));
  Transfer transfer =
      transfer_of(divides ? Transfer::Kind::kUnload : Transfer::Kind::kMove, source,
                  context_.draw_id_on(destination.shard), std::max<std::uint64_t>(bytes, 1));
  transfer.upwards = watch.upwards;
  return transfer;
}

Task<> MeganodeBalancer::unload() {
  const Destination destination = co_await find_most_room();
  const ShardLoad own = context_.load();
  const bool fuller =
      destination.shard != context_.own_shard() && is_much_fuller(own, destination.load);
  const std::optional<Transfer> transfer = fuller ? plan_unloading(own, destination) : std::nullopt;
  bool moved = false;
  if (transfer) {
    Result<TableVersion> table = co_await mover_.read_table_of(transfer->source);
    Result<void> outcome;
    if (table) outcome = co_await run(*transfer, std::move(*table));
    if (!table) outcome = fail(table.error());
    note_outcome(transfer->source, outcome);
    moved = outcome.has_value();
  }
  const Time now = context_.now();
  unloaded_at_ = now;
  const HashIndex& index = context_.parts.index;
  press_at_bytes_ = moved ? 0 : index.entry_bytes() + reserve_bytes() / 4;
  const Duration pause = std::clamp(2 * unload_pause_, kFirstBackOff, kMaxBackOff);
  observe_load(now);
  unload_pause_ = pause;
  // Writes that a full shard refuses change nothing, so it must look for room by itself.
  const bool unheard =
      std::ranges::any_of(avoided_until_, [now](Time until) { return now < until; });
  const bool looks_again = fuller || unheard || is_short_of_room(own);
  // The others may have been changing too, so there is one more look when all is quiet.
  const bool changed =
      std::exchange(unloaded_changes_, index.table_changes()) != index.table_changes();
  if (index.table_keys() == 0 || (!moved && !looks_again && !changed)) {
    unload_at_ = Time::max();
  } else {
    unload_at_ = moved ? now : now + (looks_again ? unload_pause_ : kLastLookAfter);
  }
}

}  // namespace nessie::internal
