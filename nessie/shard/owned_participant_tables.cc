// What an owned shard does for a part's steps on tables, before it holds their keys.

#include "client/context.h"
#include "shard/coverage.h"
#include "shard/owned_participant.h"
#include "shard/tree_cursor.h"
#include "transaction/step_rights.h"

namespace nessie::internal {
namespace {

Bounds bounds_of(const TransactionStep& range) {
  Bounds bounds{.from = user_key_of(range.key)};
  if (range.head.action == StepHead::Action::kCheckRange) bounds.to = range.value;
  return bounds;
}

bool covers_step(const std::optional<Coverage>& coverage, const TransactionStep& step) {
  return coverage && (step.head.checks_range() ? coverage->covers(bounds_of(step))
                                               : coverage->record.covers(user_key_of(step.key)));
}

/// `found` is the meganode's record, if the shard has it. A client may put one only to make a table
/// that the coordinator has allowed.
Result<void> check_rights(const Rights& rights, const Result<std::optional<Coverage>>& found,
                          const TransactionStep* record, std::span<const TransactionStep> entries) {
  if (found) return check_meganode_steps(found->value().record.table, record, entries, rights);
  if (record == nullptr || !record->head.puts()) return fail(found.error());
  return MeganodeRecord::decode(record->value).and_then([&](const MeganodeRecord& made) {
    return check_meganode_steps(made.table, record, entries, rights);
  });
}

}  // namespace

Task<Result<void>> OwnedParticipant::hold_tables(Part& part) {
  if (!part.recovered) {
    Result<void> allowed = check_serving();
    if (allowed && room_.admit) allowed = room_.admit(part);
    if (!allowed) co_return allowed;
  }
  claim_meganodes(part);
  for (auto& [id, meganode] : Keys::of(part).meganodes) {
    while (!meganode_locks_.try_grant(id, meganode.claim)) {
      if (now() >= part.deadline) co_return fail(key_held());
      co_await wait();
    }
  }
  if (!part.recovered) {
    if (const Result<void> chosen = choose_record_schemes(part); !chosen) co_return chosen;
  }
  for (auto& [id, meganode] : Keys::of(part).meganodes) {
    for (;;) {
      const Result<bool> checked = try_check_coverage(part, id, meganode);
      if (!checked) co_return fail(checked.error());
      if (*checked) break;
      if (now() >= part.deadline) co_return fail(key_held());
      co_await wait();
    }
  }
  if (part.recovered || index_.fault() == InjectedFault::kNoRangeCheck) co_return Result<void>();
  for (const TransactionStep& step : part.table_steps()) {
    if (!step.head.checks_range()) continue;
    const Result<void> unchanged = co_await check_range(part, step);
    if (!unchanged) co_return unchanged;
  }
  co_return Result<void>();
}

void OwnedParticipant::claim_meganodes(Part& part) {
  std::map<MeganodeId, MeganodeSteps>& meganodes = Keys::of(part).meganodes;
  for (TransactionStep& step : part.table_steps()) {
    const std::optional<TableKeyKind> kind = table_key_kind(step.key);
    const bool is_entry = kind == TableKeyKind::kEntry;
    if (!is_entry && (kind != TableKeyKind::kMeganode || !step.head.writes())) continue;
    MeganodeSteps& meganode = meganodes[meganode_of(step.key)];
    if (!is_entry) {
      meganode.record = &step;
      meganode.claim.take_whole();
      continue;
    }
    meganode.entries = {meganode.entries.empty() ? &step : meganode.entries.data(), &step + 1};
    if (step.head.writes()) meganode.claim.add_write(user_key_of(step.key));
    if (step.head.checks_range() && index_.fault() != InjectedFault::kNoRangeLock) {
      const Bounds bounds = bounds_of(step);
      meganode.claim.add_range({bounds.from, bounds.to});
    }
  }
  for (auto& [id, meganode] : meganodes) {
    if (part.recovered) meganode.claim.inherit();
    meganode_locks_.add(id, meganode.claim);
  }
}

// All at one moment, so that a new table's records agree though the store's default changes.
Result<void> OwnedParticipant::choose_record_schemes(Part& part) {
  for (TransactionStep& step : part.table_steps()) {
    if (table_key_kind(step.key) == TableKeyKind::kEntry) break;
    if (!step.head.puts()) continue;
    std::optional<Scheme> wanted;
    if (step.head.scheme != kNoSchemeGiven) {
      wanted = scheme_of(step.head.scheme);
    } else if (const ItemId id = index_.find(step.key, index_.hash_of(step.key));
               id != kNoItem && index_.item(id).state != Item::State::kFree) {
      wanted = scheme_of(index_.item(id).scheme);
    }
    const Result<Scheme> scheme = ownership_.choose_scheme(wanted);
    if (!scheme) return fail(scheme.error());
    step.head.scheme = code_of(*scheme);
  }
  return {};
}

Result<bool> OwnedParticipant::try_check_coverage(Part& part, MeganodeId id,
                                                  const MeganodeSteps& meganode) {
  if (meganode.entries.empty() && !part.rights) return true;
  const Result<std::optional<Coverage>> found = find_coverage(index_, ownership_, id);
  if (found && !*found) return false;
  if (part.rights) {
    const Result<void> allowed =
        check_rights(*part.rights, found, meganode.record, meganode.entries);
    if (!allowed) return fail(allowed.error());
  }
  if (!found && !part.recovered && meganode.record == nullptr) return fail(found.error());
  const std::optional<Coverage> before = found.value_or(std::nullopt);
  std::optional<Coverage> after = meganode.record == nullptr ? before : std::nullopt;
  if (meganode.record != nullptr && meganode.record->head.puts()) {
    const Result<MeganodeRecord> record = MeganodeRecord::decode(meganode.record->value);
    if (!record) return fail(record.error());
    after = Coverage{*record, kNoItem, meganode.record->head.scheme};
  }
  if (after || before) part.table_names.emplace(id, (after ? after : before)->record.table);
  if (part.recovered) return true;

  for (TransactionStep& step : meganode.entries) {
    if (step.head.moves() && meganode.record == nullptr) {
      return fail(Errc::kInvalidArgument,
                  "entries can move only as their meganode's record changes");
    }
    // Whoever writes the record may also clear away what has expired outside its range.
    const bool allowed = covers_step(after, step) ||
                         (!step.head.puts() && covers_step(before, step)) ||
                         (step.head.erases() && meganode.record != nullptr);
    if (!allowed) return fail(found ? meganode_moved() : found.error());
    if (!step.head.puts() || !after) continue;
    std::optional<Scheme> wanted;
    if (step.head.scheme != kNoSchemeGiven) wanted = scheme_of(step.head.scheme);
    const Result<Scheme> scheme = scheme_in_table(ownership_, *after, wanted);
    if (!scheme) return fail(scheme.error());
    step.head.scheme = code_of(*scheme);
  }
  return true;
}

// Nothing can enter or leave the range, so what has been counted stays right during a wait. Only
// single writes that were logged before the lock can be busy.
Task<Result<void>> OwnedParticipant::check_range(const Part& part, const TransactionStep& step) {
  const RangeDigest expected{step.head.expected, step.head.version};
  RangeDigest found;
  std::string from(step.key);
  for (;;) {
    const RangeProgress progress = digest_slice(step, from, found);
    if (found.count > expected.count || progress == RangeProgress::kDone) break;
    if (now() >= part.deadline) co_return fail(key_held());
    if (progress == RangeProgress::kBusy) {
      co_await wait();
    } else {
      WaitGroup group(scheduler_, Time::max());
      co_await group.sleep({});
    }
  }
  if (found == expected) co_return Result<void>();
  co_return fail(Errc::kExists, "another client has changed a range that the transaction read");
}

OwnedParticipant::RangeProgress OwnedParticipant::digest_slice(const TransactionStep& step,
                                                               std::string& from,
                                                               RangeDigest& digest) {
  const std::optional<std::string_view> high = bounds_of(step).to;
  const std::string end = high ? entry_key(meganode_of(step.key), *high)
                               : end_of_prefix(step.key.substr(0, kEntryPrefixBytes));
  const Expiry now = expires_in({});
  std::size_t passed = 0;
  for (TreeCursor at(index_, from, end); at.valid(); at.next()) {
    const Item& item = index_.item(at.item());
    if (item.busy || ++passed > kKeysPerSlice) {
      from = at.key();
      return item.busy ? RangeProgress::kBusy : RangeProgress::kMore;
    }
    const EntryHeader& header = index_.header(item.place);
    if (header.expiry() > now) digest.add(header.version);
  }
  return RangeProgress::kDone;
}

// It has no value to log, so it enters as a copied key does, and no waiter can follow it.
void OwnedParticipant::apply_lost(const Key& key) {
  Item& item = index_.item(key.id);
  item.place = key.place.value_or(item.place);
  item.scheme = index_.header(item.place).scheme;
  log_.mark_lost(key.id, {});
}

}  // namespace nessie::internal
