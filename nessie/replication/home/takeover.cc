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

Task<std::optional<SealedFollower>> seal_follower(NodeContext& site, PeerClient& line,
                                                  unsigned position) {
  while (!line.vacant()) {
    const std::uint64_t since = line.holder().since;
    const SealRequest request;
    const Result<std::string> reply = co_await line.ask(request);
    Bytes bytes = reply ? bytes_of(*reply) : Bytes();
    if (const auto head = take<SealReply>(bytes)) {
      if (head->whole == 0) break;
      co_return SealedFollower{position, since, head->through, std::string(text_of(bytes))};
    }
    co_await site.pause(kTakeoverRetry);
  }
  co_return std::nullopt;
}

// A change that any witness has is completed at the others. One that none has was not committed,
// and no later change depends on it, since its key and cells stayed busy.
void roll_forward(const ClusterConfig& cluster_config, Replicator& replicator,
                  const std::vector<SealedFollower>& witnesses) {
  std::map<std::uint64_t, Change> changes;
  std::uint64_t through = 0;
  for (const SealedFollower& witness : witnesses) {
    through = std::max(through, witness.through);
    Bytes rest = bytes_of(witness.tail);
    while (const auto change = take_change(rest, cluster_config))
      changes[change->record.sequence] = *change;
  }
  for (const SealedFollower& witness : witnesses) {
    if (replicator.line(witness.position).holder().since != witness.since) continue;
    std::string lacking;
    for (const auto& [sequence, change] : changes) {
      if (sequence > witness.through && change.record.depth > witness.position) {
        change.append_to(lacking);
      }
    }
    replicator.resume(witness.position, lacking, through);
  }
}

/// Where the list of keys comes from. Source 0 is the donor, and the followers come next. Each has
/// every key that a later one has, so those under a depth below `source` are missed.
struct Listing {
  NodeContext& site;
  Replicator& replicator;
  Donor& donor;
  unsigned source = 0;
};

/// Passes over the sources that cannot help.
Task<std::string> fetch_page(Listing& listing, ItemId first) {
  NodeContext& site = listing.site;
  Replicator& replicator = listing.replicator;
  Donor& donor = listing.donor;
  unsigned& source = listing.source;
  while (source == 0) {
    const bool unique = (site.cluster_config().inventories[site.role].depths & 1) != 0;
    if (donor.gone() || (donor.silent() && !unique)) break;
    Result<std::string> page = co_await donor.list(first);
    if (page) co_return std::move(*page);
    co_await site.pause(kTakeoverRetry);
  }
  for (source = std::max(source, 1U); source <= replicator.followers(); ++source) {
    const unsigned position = source - 1;
    while (replicator.whole(position)) {
      const ListRequest request{first};
      Result<std::string> page = co_await replicator.line(position).ask(request);
      if (page) co_return std::move(*page);
      if (page.error().code() == Errc::kNotFound) break;
      co_await site.pause(kTakeoverRetry);
    }
  }
  co_return std::string(text_of(encode(kNoItem)));
}

bool adopt(HashIndex& table, const Change& change) {
  const Record& record = change.record;
  return table.adopt(record.item, record.entry, change.key, record.coded,
                     record.has_value() ? Item::State::kUnrestored : Item::State::kLost);
}

Task<Result<void>> load_keys(Listing& listing, HashIndex& table) {
  NodeContext& site = listing.site;
  Task<std::string> coming = fetch_page(listing, 0);
  for (ItemId next = 0; next != kNoItem;) {
    Task<std::string> due = std::move(coming);
    const std::string page = co_await std::move(due);
    Bytes rest = bytes_of(page);
    next = take<ItemId>(rest).value_or(kNoItem);
    coming = next != kNoItem ? fetch_page(listing, next) : Task<std::string>();
    bool adopted = true;
    while (adopted && !rest.empty()) {
      const auto change = take_change(rest, site.cluster_config());
      adopted = change && adopt(table, *change);
    }
    if (adopted) continue;
    if (next != kNoItem) co_await std::move(coming);  // The line still points into its frame.
    co_return fail(garbled());
  }
  // In slices, since a node that is silent for long is replaced.
  constexpr int kMaxSalts = 64;
  constexpr ItemId kSlice = 65536;
  ItemId seated = 0;
  for (int salts = 0; seated < table.id_limit();) {
    const ItemId end = seated + std::min(kSlice, table.id_limit() - seated);
    seated = table.assign_slots(seated, end) ? end : 0;
    if (seated == 0 && ++salts == kMaxSalts) {
      co_return fail(Errc::kLimit, "the index is too small; raise --keys");
    }
    if (seated == 0) table.change_salt();
    co_await site.pause({});
  }
  co_return Result<void>();
}

}  // namespace

Task<Result<void>> take_over(NodeContext& site, HashIndex& table, Replicator& replicator,
                             LossTracker& loss_tracker, Donor& donor) {
  std::vector<SealedFollower> witnesses;
  for (unsigned position = 0; position < replicator.followers(); ++position) {
    std::optional<SealedFollower> witness =
        co_await seal_follower(site, replicator.line(position), position);
    if (witness) witnesses.push_back(std::move(*witness));
  }
  roll_forward(site.cluster_config(), replicator, witnesses);
  while (!replicator.reconciled()) co_await site.pause(std::chrono::milliseconds(1));
  Listing listing{site, replicator, donor};
  const Result<void> loaded = co_await load_keys(listing, table);
  if (!loaded) co_return loaded;
  co_await loss_tracker.inherit(listing.source);
  replicator.begin();
  co_return Result<void>();
}

}  // namespace nessie::internal
