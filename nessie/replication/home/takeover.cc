#include "replication/home/takeover.h"

#include <algorithm>

#include "shard/tree_builder.h"

namespace nessie::internal {
namespace {

constexpr Duration kTakeoverRetry = std::chrono::milliseconds(10);

/// A follower that says that it holds all that it should, up to the end of its log.
struct SealedFollower {
  unsigned position = 0;
  std::uint64_t since = 0;
  SealReply log;
  std::string tail;
};

/// Where the log ends, once all have every change that any had.
struct LogEnd {
  std::uint64_t through = 0;
  RequiredChanges required{};
};

/// With disks an absent node may keep its role for long, and one that has no key need not be had.
bool may_pass_over(NodeContext& context, const PeerClient& peer, unsigned position) {
  return context.journal != nullptr && !peer.up() &&
         context.worker.now() >= context.patient_until &&
         context.config().recorded_depths(context.role) >> (position + 1) == 0;
}

bool checks_disks(NodeContext& context) {
  return !rocketnet::internal::is_removed(context.worker.environment(), "check for old disks");
}

Task<std::optional<SealedFollower>> seal_follower(NodeContext& context, Replicator& replicator,
                                                  unsigned position) {
  PeerClient& peer = replicator.peer(position);
  while (!peer.vacant() && !may_pass_over(context, peer, position)) {
    const std::uint64_t since = peer.holder().since;
    const SealRequest request;
    const Result<std::string> reply = co_await peer.ask(request);
    Bytes bytes = reply ? bytes_of(*reply) : Bytes();
    if (const auto head = take<SealReply>(bytes)) {
      if (replicator.disk() != nullptr && checks_disks(context)) replicator.disk()->compare(*head);
      if (head->in_sync == 0) break;
      co_return SealedFollower{position, since, *head, std::string(text_of(bytes))};
    }
    co_await context.pause(kTakeoverRetry);
  }
  co_return std::nullopt;
}

// A committed change was on every disk that it concerns. So one that lacks a change which another
// knows to be committed has been put back from a copy.
LogEnd exclude_old_disks(NodeContext& context, const HomeDisk& disk,
                         std::vector<SealedFollower>& sealed_followers) {
  LogEnd end{disk.image().state().through, disk.image().state().required};
  if (!checks_disks(context)) return end;
  for (const SealedFollower& sealed : sealed_followers) {
    end.through = std::max(end.through, sealed.log.through);
    raise(end.required, sealed.log.required);
  }
  std::erase_if(sealed_followers, [&](const SealedFollower& sealed) {
    return sealed.log.through < end.required[sealed.position];
  });
  return end;
}

// A change that any sealed follower has is completed at the others. One that none has was not
// committed, and no later change depends on it, since its key and cells stayed busy.
LogEnd roll_forward(NodeContext& context, Replicator& replicator,
                    std::vector<SealedFollower>& sealed_followers) {
  HomeDisk* const disk = replicator.disk();
  LogEnd end = disk != nullptr ? exclude_old_disks(context, *disk, sealed_followers) : LogEnd();
  std::map<std::uint64_t, Change> changes;
  const auto gather = [&](Bytes tail) {
    while (const auto change = take_change(tail, context.config())) {
      changes[change->record.sequence] = *change;
    }
  };
  const std::string own_tail(disk != nullptr ? text_of(disk->image().tail()) : "");
  gather(bytes_of(own_tail));
  for (const SealedFollower& sealed : sealed_followers) {
    end.through = std::max(end.through, sealed.log.through);
    gather(bytes_of(sealed.tail));
  }
  for (const auto& [sequence, change] : changes) {
    RequiredChanges required{};
    std::fill_n(required.begin(), std::min<unsigned>(change.record.depth, kMaxDepth), sequence);
    raise(end.required, required);
    if (disk != nullptr && disk->current() && sequence > disk->image().state().through) {
      disk->roll_forward(change);
    }
  }
  replicator.continue_after(end.through);
  for (const SealedFollower& sealed : sealed_followers) {
    const PeerClient& peer = replicator.peer(sealed.position);
    if (peer.vacant() || (disk == nullptr && peer.holder().since != sealed.since)) continue;
    std::string lacking;
    for (const auto& [sequence, change] : changes) {
      if (sequence > sealed.log.through && change.record.depth > sealed.position) {
        change.append_to(lacking);
      }
    }
    replicator.resume(sealed.position, sealed.log.through, lacking);
  }
  return end;
}

/// Where the list of keys comes from. Source 0 is the disk or the donor, and the followers come
/// next. Each has every key that a later one has, so those under a depth below `source` are missed.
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
  if (HomeDisk* const disk = replicator.disk(); disk != nullptr && disk->current()) {
    co_await context.pause({});
    co_return disk->list(first);
  }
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

bool awaits_memory(HashIndex& index, const Change& change) {
  const CellAllocator& cells = index.cells();
  return !cells.has_room(class_for(change.record.entry.entry_bytes())) && cells.host_is_short();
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
      for (bool said = false; change && !adopted && awaits_memory(index, *change); said = true) {
        if (!said) rocketnet::log(rocketnet::LogLevel::kWarning, host_memory_short().message());
        co_await context.pause(kTakeoverRetry);
        adopted = adopt(index, *change);
      }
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

Task<Result<void>> build_tree(NodeContext& context, HashIndex& index) {
  TreeBuilder builder(index);
  for (bool said = false; index.awaits_tree();) {
    const Result<bool> done = builder.step();
    if (!done && !index.cells().host_is_short()) co_return fail(done.error());
    if (!done && !std::exchange(said, true)) {
      rocketnet::log(rocketnet::LogLevel::kWarning, done.error().message());
    }
    co_await context.pause(done ? Duration() : kTakeoverRetry);
  }
  co_return Result<void>();
}

}  // namespace

Task<Result<void>> take_over(NodeContext& context, HashIndex& index, MutationLog& log,
                             Replicator& replicator, LossTracker& loss_tracker, Donor& donor) {
  // All at once, so that those which answer can speak for the disk while others are waited for.
  std::vector<Task<std::optional<SealedFollower>>> seals;
  for (unsigned position = 0; position < replicator.followers(); ++position) {
    seals.push_back(seal_follower(context, replicator, position));
  }
  std::vector<SealedFollower> sealed_followers;
  for (auto& started : seals) {
    Task<std::optional<SealedFollower>> seal = std::move(started);
    std::optional<SealedFollower> sealed = co_await std::move(seal);
    if (sealed) sealed_followers.push_back(std::move(*sealed));
  }
  const LogEnd end = roll_forward(context, replicator, sealed_followers);
  while (!replicator.reconciled()) co_await context.pause(std::chrono::milliseconds(1));
  Listing listing{context, replicator, donor};
  const Result<void> loaded = co_await load_keys(listing, index);
  if (!loaded) co_return loaded;
  const Result<void> built = co_await build_tree(context, index);
  if (!built) co_return built;
  HomeDisk* const disk = replicator.disk();
  if (disk != nullptr) co_await disk->reconcile(log);
  co_await loss_tracker.inherit(listing.source);
  if (disk != nullptr) co_await disk->begin(end.through, end.required);
  replicator.begin();
  co_return Result<void>();
}

}  // namespace nessie::internal
