#include "shard/coverage.h"

#include "client/context.h"

namespace nessie::internal {

Result<std::optional<Coverage>> find_coverage(HashIndex& index, Ownership& ownership,
                                              MeganodeId id) {
  const auto key = meganode_prefix(TableKeyKind::kMeganode, id);
  const std::uint64_t hash = index.hash_of(text_of(key));
  const ItemId found = index.find(text_of(key), hash);
  if (found == kNoItem)
    return fail(ownership.may_have_lost(hash) ? range_lost() : meganode_moved());
  const Item& item = index.item(found);
  if (item.state == Item::State::kUnrestored) ownership.restore_first(found);
  if (item.busy || item.state == Item::State::kUnrestored) return std::nullopt;
  if (item.state == Item::State::kLost) return fail(range_lost());
  const Result<MeganodeRecord> record = MeganodeRecord::decode(text_of(index.value(item.place)));
  if (!record) return fail(record.error());
  return Coverage{*record, found, item.scheme};
}

Result<std::optional<Coverage>> check_coverage(HashIndex& index, Ownership& ownership,
                                               std::string_view entry_key) {
  Result<std::optional<Coverage>> found = find_coverage(index, ownership, meganode_of(entry_key));
  if (found && *found && !(*found)->record.covers(user_key_of(entry_key)) &&
      index.fault() != InjectedFault::kNoCoverageCheck) {
    return fail(meganode_moved());
  }
  return found;
}

Result<std::optional<Coverage>> check_coverage(HashIndex& index, Ownership& ownership,
                                               MeganodeId id, const Bounds& bounds) {
  Result<std::optional<Coverage>> found = find_coverage(index, ownership, id);
  if (found && *found && !(*found)->covers(bounds)) return fail(meganode_moved());
  return found;
}

// Both go through `choose_scheme`, since a resize may have narrowed a code.
Result<Scheme> scheme_in_table(const Ownership& ownership, const Coverage& coverage,
                               std::optional<Scheme> wanted) {
  Result<Scheme> own = ownership.choose_scheme(scheme_of(coverage.scheme));
  if (!own || !wanted) return own;
  const Result<Scheme> other = ownership.choose_scheme(wanted);
  if (!other) return fail(other.error());
  if (*other != *own) return fail(other_scheme_than_table());
  return own;
}

}  // namespace nessie::internal
