// How a shard of the next generation takes its keys: the other side of migration.h.

#include "format/rules.h"
#include "replication/home/replicated_shard.h"

namespace nessie::internal {
namespace {

constexpr Duration kWaitForRoom = std::chrono::seconds(2);

}  // namespace

bool ReplicatedShard::formed() const {
  for (unsigned position = 0; position < replicator_.followers(); ++position) {
    if (!replicator_.in_sync(position)) return false;
  }
  return taken_over_;
}

Result<std::string> ReplicatedShard::import_keys(unsigned source, const CopyKeysRequest& request,
                                                 Bytes body) {
  if (!taken_over_ || source >= kMaxRoles || request.number <= imported_[source] ||
      (body.empty() && !idle())) {
    return fail(Errc::kWouldBlock, "the new shard is not ready for that");
  }
  imported_[source] = request.number;
  std::uint32_t taken = 0;
  for (; !body.empty(); ++taken) {
    const auto copied = take<CopiedKey>(body);
    if (!copied || !copied->entry.fits(kMaxEntryBytes)) return fail(garbled());
    const std::size_t key_bytes = copied->entry.key_bytes;
    const std::size_t value_bytes =
        copied->state == CopiedKey::State::kLive ? copied->entry.value_bytes : 0;
    if (key_bytes + value_bytes > body.size()) return fail(garbled());
    const Result<bool> done =
        import_key(*copied, body.first(key_bytes), body.subspan(key_bytes, value_bytes));
    if (!done) return fail(done.error());
    if (!*done) break;
    body = body.subspan(key_bytes + value_bytes);
  }
  return std::string(text_of(encode(taken)));
}

Result<bool> ReplicatedShard::import_key(const CopiedKey& copied, Bytes key, Bytes value) {
  MutationLog& log = shard_.log();
  EntryHeader header = copied.entry;
  header.scheme = code_of(context_.config().narrowed(scheme_of(header.scheme)));
  if (!fits(context_.config(), header.scheme)) return fail(garbled());
  const std::uint64_t hash = index_.hash_of(text_of(key));
  const ItemId id = index_.find(text_of(key), hash);
  const bool inserts = id == kNoItem;
  const unsigned depth =
      std::max(depth_of(header.scheme), inserts ? 0 : depth_of(index_.item(id).scheme));
  if (!inserts && index_.item(id).busy) return false;
  if (const Result<void> admitted = log.admits(depth); !admitted) {
    return admitted.error().code() == Errc::kPeerLost ? Result<bool>(false)
                                                      : fail(admitted.error());
  }
  if (log.congested()) return false;

  const bool erases = copied.state == CopiedKey::State::kErased;
  const bool lost = copied.state == CopiedKey::State::kLost;
  if (erases || (lost && !inserts)) {
    if (!inserts) log.replace(id, std::nullopt);
    return erases;
  }
  if (!loss_tracker_.admits(depth_of(header.scheme))) return false;
  const HashIndex::Allocation room =
      index_.allocate(id, text_of(key), hash, class_for(header.entry_bytes()));
  if (room.index_full) return fail(index_full());
  if (!room.place) {
    if (!short_of_room_since_) short_of_room_since_ = context_.worker.now();
    // The shard is new, so it has little to gain from compaction.
    const bool may_free_more = (index_.recycle_at() != Time::max() || !log.idle()) &&
                               context_.worker.now() < *short_of_room_since_ + kWaitForRoom;
    return may_free_more ? Result<bool>(false) : fail(memory_full());
  }
  short_of_room_since_.reset();
  if (header.scheme != copied.entry.scheme && !lost) {
    header.checksum = checksum_of(header, hash_bytes(key, context_.config().store), value);
  }
  index_.write_entry(*room.place, header, key, value);
  if (lost) {
    index_.item(room.id).scheme = header.scheme;
    log.mark_lost(room.id, {});
  } else {
    log.replace(room.id, room.place);
  }
  return true;
}

}  // namespace nessie::internal
