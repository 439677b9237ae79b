#include "replication/home/takeover.h"

#include <algorithm>

namespace nessie::internal {
namespace {

constexpr Duration kTakeoverRetry = std::chrono::milliseconds(10);

/// A follower that holds all that it should, up to the end of its log.
struct SealedFollower {
  unsigned position = 0;
  std::uint64_t since = 0;
  std::uint64_t through = 0;
  std::string tail;
};

Task<std::optional<SealedFollower>> seal_follower(NodeContext& context, PeerClient& peer,
                                                  unsigned position) {
  while (!peer.vacant()) {
    const std::uint64_t since = peer.holder().since;
    const SealRequest request;
    const Result<std::string> reply = co_await peer.ask(request);
    Bytes bytes = reply ? bytes_of(*reply) : Bytes();
    if (const auto head = take<SealReply>(bytes)) {
      if (head->in_sync == 0) break;
      co_return SealedFollower{position, since, head->through, std::string(text_of(bytes))};
    }
    co_await context.pause(kTakeoverRetry);
  }
  co_return std::nullopt;
}

// A change that any sealed follower has is completed at the others. One that none has was not
// committed, and no later change depends on it, since its key and cells stayed busy.
void roll_forward(const ClusterConfig& config, Replicator& replicator,
                  const std::vector<SealedFollower>& sealed_followers) {
  std::map<std::uint64_t, Change> changes;
  std::uint64_t through = 0;
  for (const SealedFollower& sealed : sealed_followers) {
    through = std::max(through, sealed.through);
    Bytes rest = bytes_of(sealed.tail);
    while (const auto change = take_change(rest, config))
      changes[change->record.sequence] = *change;
  }
  for (const SealedFollower& sealed : sealed_followers) {
    if (replicator.peer(sealed.position).holder().since != sealed.since) continue;
    std::string lacking;
    for (const auto& [sequence, change] : changes) {
      if (sequence > sealed.through && change.record.depth > sealed.position) {
        change.append_to(lacking);
      }
    }
    replicator.resume(sealed.position, lacking, through);
  }
}

/// Where the list of keys comes from. Source 0 is the donor, and the followers come next. Each has
/// every key that a later one has, so those under a depth below `source` are missed.
struct Listing {
  NodeContext& context;
  Replicator& replicator;
  Donor& donor;
  unsigned source = 0;
};

/// Passes over the sources that cannot help.
Task<std::string> fetch_page(Listing& listing, ItemId first) {
  NodeContext& context = listing.context;
  Replicator& replicator = listing.replicator;
  Donor& donor = listing.donor;
  unsigned& source = listing.source;
  while (source == 0) {
    if (donor.gone() || (donor.silent() && !donor.has_unique_keys())) break;
    Result<std::string> page = co_await donor.list(first);
    if (page) co_return std::move(*page);
    co_await context.pause(kTakeoverRetry);
  }
  for (source = std::max(source, 1U); source <= replicator.followers(); ++source) {
    const unsigned position = source - 1;
    while (replicator.in_sync(position)) {
      const ListRequest request{first};
      Result<std::string> page = co_await replicator.peer(position).ask(request);
      if (page) co_return std::move(*page);
      if (page.error().code() == Errc::kNotFound) break;
      co_await context.pause(kTakeoverRetry);
    }
  }
  co_return std::string(text_of(encode(kNoItem)));
}

bool adopt(HashIndex& index, const Change& change) {
  const Record& record = change.record;
  return index.adopt(record.item, record.entry, change.key, record.coded,
                     record.has_value() ? Item::State::kUnrestored : Item::State::kLost);
}

Task<Result<void>> load_keys(Listing& listing, HashIndex& index) {
  NodeContext& context = listing.context;
  Task<std::string> coming = fetch_page(listing, 0);
  for (ItemId next = 0; next != kNoItem;) {
    Task<std::string> due = std::move(coming);
    const std::string page = co_await std::move(due);
    Bytes rest = bytes_of(page);
    next = take<ItemId>(rest).value_or(kNoItem);
    coming = next != kNoItem ? fetch_page(listing, next) : Task<std::string>();
    bool adopted = true;
    while (adopted && !rest.empty()) {
      const auto change = take_change(rest, context.config());
      adopted = change && adopt(index, *change);
    }
    if (adopted) continue;
    if (next != kNoItem) co_await std::move(coming);  // The open call still points into its frame.
    co_return fail(garbled());
  }
  // In slices, since a node that is silent for long is replaced.
  constexpr int kMaxSalts = 64;
  constexpr ItemId kSlice = 65536;
  ItemId seated = 0;
  for (int salts = 0; seated < index.id_limit();) {
    const ItemId end = seated + std::min(kSlice, index.id_limit() - seated);
    seated = index.assign_slots(seated, end) ? end : 0;
    if (seated == 0 && ++salts == kMaxSalts) {
      co_return fail(Errc::kLimit, "the index is too small; raise --keys");
    }
    if (seated == 0) index.change_salt();
    co_await context.pause({});
  }
  co_return Result<void>();
}

}  // namespace

Task<Result<void>> take_over(NodeContext& context, HashIndex& index, Replicator& replicator,
                             LossTracker& loss_tracker, Donor& donor) {
  std::vector<SealedFollower> sealed_followers;
  for (unsigned position = 0; position < replicator.followers(); ++position) {
    std::optional<SealedFollower> sealed =
        co_await seal_follower(context, replicator.peer(position), position);
    if (sealed) sealed_followers.push_back(std::move(*sealed));
  }
  roll_forward(context.config(), replicator, sealed_followers);
  while (!replicator.reconciled()) co_await context.pause(std::chrono::milliseconds(1));
  Listing listing{context, replicator, donor};
  const Result<void> loaded = co_await load_keys(listing, index);
  if (!loaded) co_return loaded;
  co_await loss_tracker.inherit(listing.source);
  replicator.begin();
  co_return Result<void>();
}

}  // namespace nessie::internal
