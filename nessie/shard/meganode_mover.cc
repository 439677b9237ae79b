#include "shard/meganode_mover.h"

#include <algorithm>

#include "shard/tree_cursor.h"

namespace nessie::internal {
namespace {

constexpr std::uint64_t kMaxKeysInSlice = 4096;
constexpr unsigned kMaxSliceAttempts = 12;

/// The shortest key that is greater than `lower`, and not greater than `upper`.
std::string boundary_between(std::string_view lower, std::string_view upper) {
  const auto differ = std::ranges::mismatch(lower, upper);
  return std::string(upper.substr(0, static_cast<std::size_t>(differ.in2 - upper.begin()) + 1));
}

/// The boundary that cuts off the empty end beyond `outermost`, unless there is no such end.
std::optional<std::string> boundary_beyond(std::string_view outermost, bool upwards,
                                           const MeganodeRecord& source) {
  std::string boundary(outermost);
  if (upwards) boundary.push_back('\0');
  const bool inside = boundary > source.low && source.covers(boundary);
  if (!inside || boundary.size() > kMaxTableKeyBytes) return std::nullopt;
  return boundary;
}

Error meganodes_changed() { return {Errc::kAborted, "another home has changed the meganodes"}; }

Error nothing_to_move() {
  return {Errc::kTooLarge, "the meganode has no further entry that can be moved"};
}

}  // namespace

Task<Result<TableVersion>> MeganodeMover::read_table_of(MeganodeId id) {
  const ShardAnswer own = context_.look_up(meganode_record_key(id));
  if (own.record.state != RecordStatus::State::kLive) co_return fail(table_is_changing());
  const Result<MeganodeRecord> meganode = MeganodeRecord::decode(own.value);
  if (!meganode) co_return fail(meganode.error());
  const std::string key = table_record_key(meganode->table);
  const Result<ShardAnswer> answer = co_await context_.ask_for_record(key);
  if (!answer) co_return fail(answer.error());
  if (answer->record.state == RecordStatus::State::kBusy) co_return fail(table_is_changing());
  if (answer->record.state != RecordStatus::State::kLive) {
    co_return fail(Errc::kLost, "the table's record is gone");
  }
  Result<TableRecord> record = TableRecord::decode(answer->value);
  if (!record) co_return fail(record.error());
  TableVersion table{std::string(meganode->table), std::move(*record), answer->record,
                     answer->value.size()};
  co_return table;
}

Task<Result<void>> MeganodeMover::run(Transfer transfer, TableVersion table) {
  Progress progress{transfer, std::move(table), transfer.kind == Transfer::Kind::kMerge};
  const bool frees =
      context_.shard_of(meganode_record_key(transfer.target)) != context_.own_shard();
  Result<void> outcome;
  for (unsigned failures = 0; outcome && !progress.done;) {
    const Time began = context_.now();
    outcome = co_await move_slice(progress);
    const Duration took =
        std::max<Duration>(context_.now() - began, std::chrono::microseconds(100));
    const ShardLoad load = context_.load();
    hold_.set_meganode(0, began);
    if (outcome) {
      failures = 0;
      // Writers get half of the time, unless that would let them fill the shard.
      const bool hurries = progress.done || (frees && load.room() < load.capacity_bytes / 4);
      co_await context_.pause(hurries ? took / 16 : took);
      continue;
    }
    const Errc code = outcome.error().code();
    const bool shrinks = code == Errc::kNoMemory && progress.transfer.slice_bytes > kKiB;
    if (shrinks) progress.transfer.slice_bytes /= 8;
    const bool may_pass = shrinks || code == Errc::kExists || code == Errc::kWouldBlock;
    if (!may_pass || ++failures == kMaxSliceAttempts) break;
    // Homes that act on one table take turns by chance.
    co_await context_.pause(took * static_cast<int>(1 + context_.random.below(2 + failures)));
    Result<TableVersion> fresh = co_await read_table_of(transfer.source);
    outcome = fresh.map([&progress](TableVersion& read) { progress.table = std::move(read); });
  }
  co_return outcome;
}

/// The source's position in the table, if the transfer can go on from there.
Result<std::size_t> MeganodeMover::locate(const Progress& progress) {
  const Transfer& transfer = progress.transfer;
  const TableRecord& table = progress.table.record;
  const std::optional<std::size_t> source = position_in(table, transfer.source);
  if (!source) return fail(meganodes_changed());
  if (!progress.target_exists) {
    if (progress.table.encoded_bytes < kMaxTableRecordBytes) return *source;
    return fail(Errc::kLimit, "the table has as many meganodes as its record can list");
  }
  const std::size_t upper = transfer.upwards ? *source + 1 : *source;
  const std::size_t target = transfer.upwards ? upper : upper - 1;
  // Two homes that passed the same keys back and forth would never end.
  if (target >= table.meganodes.size() || table.meganodes[target].id != transfer.target ||
      (progress.boundary && *progress.boundary != table.meganodes[upper].low)) {
    return fail(meganodes_changed());
  }
  return *source;
}

Task<Result<void>> MeganodeMover::move_slice(Progress& progress) {
  // This also keeps writers from waiting for a target that is dead.
  const std::string key = meganode_record_key(progress.transfer.target);
  const Result<ShardAnswer> target = co_await context_.ask_for_record(key);
  if (!target) co_return fail(target.error());
  if (progress.target_exists && target->record.state != RecordStatus::State::kLive) {
    co_return fail(meganodes_changed());
  }
  // A slice that is written while it moves has to start again.
  const Time began = context_.now();
  hold_.set_meganode(progress.transfer.source, began);
  while (context_.parts.participant.has_writers(progress.transfer.source)) {
    if (context_.now() >= began + WriterHold::kLongest) co_return fail(key_held());
    co_await context_.pause(std::chrono::microseconds(200));
  }
  const Result<void> committed = co_await commit_slice(progress, *target);
  co_return committed;
}

Task<Result<void>> MeganodeMover::commit_slice(Progress& progress, const ShardAnswer& target) {
  const Transfer& transfer = progress.transfer;
  const Result<std::size_t> position = locate(progress);
  if (!position) co_return fail(position.error());
  const TableVersion& table = progress.table;
  const MeganodeRecord range = record_at(table.name, table.record, *position);
  const ShardAnswer source = context_.look_up(meganode_record_key(transfer.source));
  bool agree = source.value == range.encode();
  if (progress.target_exists) {
    const std::size_t beside = transfer.upwards ? *position + 1 : *position - 1;
    agree = agree && target.value == record_at(table.name, table.record, beside).encode();
  }
  if (!agree) co_return fail(Errc::kExists, "the table's record has changed");

  Result<Slice> slice = take_slice(transfer, range);
  if (!slice) co_return fail(slice.error());
  // The target holds each entry twice for a moment: once more in its promise.
  if (slice->keys > 0 &&
      target.load.room() < context_.weight(slice->keys, slice->bytes) + slice->steps.size()) {
    co_return fail(Errc::kNoMemory, "the target has no room");
  }
  TableVersion next =
      add_records(*slice, progress, *position, source.record.expected, target.record.expected);
  const Result<void> committed = co_await context_.transact(slice->steps);
  if (!committed) co_return committed;
  progress.table = std::move(next);
  note_committed(progress, *slice);
  co_return committed;
}

void MeganodeMover::note_committed(Progress& progress, Slice& slice) {
  Transfer& transfer = progress.transfer;
  NodeStatistics& counts = context_.parts.index.counts;
  counts.moved_keys += slice.keys;
  if (!progress.target_exists && !transfer.ends_source()) ++counts.meganode_splits;
  if (!slice.boundary && transfer.kind == Transfer::Kind::kMerge) ++counts.meganode_merges;
  transfer.bytes -= std::min(transfer.bytes, slice.bytes);
  // What is left of an unloading is mostly less than the next entry.
  const std::uint64_t least =
      transfer.kind == Transfer::Kind::kUnload && slice.keys > 0 ? slice.bytes / slice.keys : 0;
  progress.done = !slice.boundary || transfer.bytes <= least;
  progress.target_exists = true;
  progress.boundary = std::move(slice.boundary);
}

// An entry that is busy already has the state that it will be published in.
Result<MeganodeMover::Slice> MeganodeMover::take_slice(const Transfer& transfer,
                                                       const MeganodeRecord& source) {
  HashIndex& index = context_.parts.index;
  const std::string low = entry_key(transfer.source, source.low);
  const std::string high = source.high ? entry_key(transfer.source, *source.high)
                                       : end_of_prefix(entry_key(transfer.source, {}));
  const std::uint64_t limit = std::min(transfer.bytes, transfer.slice_bytes);
  const std::uint64_t first_limit =
      transfer.kind == Transfer::Kind::kUnload ? transfer.bytes : UINT64_MAX;
  Slice slice;
  std::string last;
  bool restored = true;
  for (TreeCursor at(index, low, high, transfer.upwards); at.valid(); at.next()) {
    const Item& item = index.item(at.item());
    if (item.state == Item::State::kFree || at.key().size() < kEntryPrefixBytes) continue;
    const std::string_view key = user_key_of(at.key());
    if (transfer.bytes == 0 && slice.keys == 0) {
      slice.boundary = boundary_beyond(key, transfer.upwards, source);
      if (slice.boundary) break;
    }
    const std::uint64_t bytes = index.header(item.place).entry_bytes();
    if (slice.keys == 0 && bytes > std::min<std::uint64_t>(first_limit, kMaxMovedEntryBytes)) {
      return fail(nothing_to_move());
    }
    if (slice.keys > 0 && (slice.keys == kMaxKeysInSlice || slice.bytes + bytes > limit)) {
      slice.boundary = transfer.upwards ? boundary_between(key, last) : boundary_between(last, key);
      break;
    }
    if (item.state == Item::State::kUnrestored) {
      context_.parts.ownership.restore_first(at.item());
      restored = false;
    }
    add_entry(slice, transfer, item, key);
    slice.bytes += bytes;
    last = key;
  }
  if (!restored) return fail(Errc::kWouldBlock, "some entries have yet to be restored");
  if (!slice.boundary && !transfer.ends_source()) return fail(nothing_to_move());
  // Keys are in order unless a client has written over the blocks of a direct store.
  if (slice.boundary && (*slice.boundary <= source.low || !source.covers(*slice.boundary) ||
                         slice.boundary->size() > kMaxTableKeyBytes)) {
    return fail(nothing_to_move());
  }
  const bool cuts_low = slice.boundary && transfer.upwards;
  const bool cuts_high = slice.boundary && !transfer.upwards;
  append_range_check(slice.steps, transfer.source, cuts_low ? *slice.boundary : source.low,
                     cuts_high ? *slice.boundary : source.high, slice.digest);
  return slice;
}

void MeganodeMover::add_entry(Slice& slice, const Transfer& transfer, const Item& item,
                              std::string_view key) {
  using enum StepHead::Action;
  const HashIndex& index = context_.parts.index;
  const EntryHeader header = index.header(item.place);
  ++slice.keys;
  set_entry_key(key_, transfer.source, key);
  TransactionStep{{.action = kMoveOut}, key_, {}}.append_to(slice.steps);
  if (header.expired()) return;
  slice.digest.add(header.version);
  const bool live = item.state == Item::State::kLive;
  const StepHead head{.version = header.version,
                      .expiry_ms = header.expiry_ms,
                      .action = live ? kMoveIn : kMoveInLost};
  set_entry_key(key_, transfer.target, key);
  TransactionStep{head, key_, live ? text_of(index.value(item.place)) : std::string_view()}
      .append_to(slice.steps);
}

/// Adds the steps on the three records, and returns the table as they leave it.
TableVersion MeganodeMover::add_records(Slice& slice, const Progress& progress,
                                        std::size_t position, Version source, Version target) {
  const Transfer& transfer = progress.transfer;
  TableVersion next = progress.table;
  std::vector<TableRecord::Meganode>& meganodes = next.record.meganodes;
  const auto at = [&meganodes](std::size_t i) { return meganodes.begin() + std::ptrdiff_t(i); };
  const std::size_t lower = transfer.upwards || !progress.target_exists ? position : position - 1;
  if (!progress.target_exists) {
    meganodes.insert(at(lower + 1), {transfer.target, {}});
    if (!transfer.upwards) std::swap(meganodes[lower].id, meganodes[lower + 1].id);
  }
  if (slice.boundary) {
    meganodes[lower + 1].low = *slice.boundary;
  } else {
    meganodes[lower].id = transfer.target;
    meganodes.erase(at(lower + 1));
  }

  const SchemeCode scheme = next.status.scheme;
  for (std::size_t i = lower; i < lower + (slice.boundary ? 2 : 1); ++i) {
    std::optional<Version> expected = meganodes[i].id == transfer.source ? source : target;
    // A new id is known to be unused, even at a home that is wiped.
    if (meganodes[i].id == transfer.target && !progress.target_exists) expected.reset();
    context_.put_record(slice.steps, meganode_record_key(meganodes[i].id),
                        record_at(next.name, next.record, i).encode(), scheme, expected);
  }
  if (!slice.boundary) {
    MeganodeContext::expect_record(slice.steps, meganode_record_key(transfer.source), source,
                                   StepHead::Action::kErase);
  }
  const std::string value = next.record.encode();
  next.encoded_bytes = value.size();
  next.status.expected = context_.put_record(slice.steps, table_record_key(next.name), value,
                                             scheme, next.status.expected);
  return next;
}

}  // namespace nessie::internal
