// What an owned shard does for a part's steps on tables, before it holds their keys.

#include "shard/owned_participant.h"

namespace nessie::internal {

Task<Result<void>> OwnedParticipant::hold_tables(Part& /*part*/) {
  co_return fail(Errc::kUnsupported, "this node cannot yet run transactions on tables");
}

// It has no value to log, so it enters as a copied key does, and no waiter can follow it.
void OwnedParticipant::apply_lost(const Key& key) {
  Item& item = index_.item(key.id);
  item.place = key.place.value_or(item.place);
  item.scheme = index_.header(item.place).scheme;
  log_.mark_lost(key.id, {});
}

}  // namespace nessie::internal
