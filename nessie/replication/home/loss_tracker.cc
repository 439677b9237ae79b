#include "replication/home/loss_tracker.h"

#include "rocketnet/log.h"

namespace nessie::internal {

LossTracker::LossTracker(NodeContext& site, const HashIndex& table, const Replicator& replicator)
    : site_(site),
      table_(table),
      replicator_(replicator),
      next_{filed().edition, filed().depths},
      admitted_(next_.depths) {}

Task<> LossTracker::inherit(unsigned missed) {
  const unsigned lost = next_.depths & ((1U << missed) - 1);
  if (lost == 0 || !site_.cluster_config().roles[site_.role].inherited) co_return;
  const bool accepted = site_.accepts_loss();
  rocketnet::log(rocketnet::LogLevel::kWarning,
                 "this role's keys with a tolerance below " + std::to_string(missed) +
                     " are gone; " +
                     (accepted ? "they read as absent"
                               : "unknown keys read as lost until `nessie accept-loss`"));
  revise(held() | site_.cluster_config().presumed_depths());
  next_.wiped = accepted ? 0 : lost;
  while (!settled()) {
    file(site_.worker.now());
    co_await site_.pause(std::chrono::milliseconds(5));
  }
  next_.wiped = 0;
}

bool LossTracker::admits(unsigned depth) {
  const unsigned bit = 1U << depth;
  used_ |= bit;
  if ((next_.depths & bit) == 0) revise(next_.depths | bit);
  return (admitted_ & bit) != 0;
}

void LossTracker::tick(Time now) {
  if (now >= review_at_) review(now);
  if (settled()) {
    admitted_ = next_.depths;
  } else {
    file(now);
  }
}

void LossTracker::note_erased(std::uint64_t hash) {
  if (wiped() != 0 && erased_.size() < table_.info().layout.slots()) erased_.insert(hash);
}

unsigned LossTracker::held() const {
  unsigned depths = 0;
  for (const auto& [scheme, group] : table_.groups()) {
    if (group.tally.keys > 0) depths |= 1U << depth_of(scheme);
  }
  return depths;
}

void LossTracker::revise(unsigned depths) {
  ++next_.edition;
  next_.depths = depths;
  admitted_ &= depths;
  file_at_ = {};
}

// Whether it worked is read from the cluster config, since one that failed may have taken effect.
void LossTracker::file(Time now) {
  if (now < file_at_ || std::exchange(filing_, true)) return;
  file_at_ = now + Duration(site_.cluster_config().lease) / 10;
  site_.membership.amend(
      [role = site_.role, term = site_.term, next = next_](ClusterConfig& cluster_config) {
        ToleranceRecord& inventory = cluster_config.inventories[role];
        if (cluster_config.roles[role].since == term && inventory.edition < next.edition) {
          inventory = {next.edition, next.depths, inventory.wiped | next.wiped};
        }
        return Result<void>();
      },
      [this](const Result<void>&) { filing_ = false; });
}

void LossTracker::review(Time now) {
  review_at_ = now + site_.cluster_config().lease;
  if (wiped() == 0) erased_ = std::unordered_set<std::uint64_t>();
  // The tallies run ahead of the followers, so a key that has left a depth may yet be lost in it.
  if (replicator_.committed() < reviewed_sequence_) return;
  const unsigned kept = next_.depths & (used_ | site_.cluster_config().presumed_depths());
  if (kept != next_.depths) revise(kept);
  used_ = held();
  reviewed_sequence_ = replicator_.sequence();
}

}  // namespace nessie::internal
