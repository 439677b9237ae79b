#include "replication/home/loss_tracker.h"

#include "rocketnet/log.h"

namespace nessie::internal {

LossTracker::LossTracker(NodeContext& context, const HashIndex& index, const Replicator& replicator)
    : context_(context),
      index_(index),
      replicator_(replicator),
      next_{recorded().edition, recorded().depths},
      admitted_(next_.depths) {}

Task<> LossTracker::inherit(unsigned missed) {
  const unsigned lost = next_.depths & ((1U << missed) - 1);
  if (lost == 0 || !context_.config().roles[context_.role].inherited) co_return;
  const bool accepted = context_.accepts_loss();
  rocketnet::log(rocketnet::LogLevel::kWarning,
                 "this role's keys with a tolerance below " + std::to_string(missed) +
                     " are gone; " +
                     (accepted ? "they read as absent"
                               : "unknown keys read as lost until `nessie accept-loss`"));
  revise(held() | context_.config().presumed_depths());
  next_.wiped = accepted ? 0 : lost;
  while (!is_recorded()) {
    write_record(context_.worker.now());
    co_await context_.pause(std::chrono::milliseconds(5));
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
  if (is_recorded()) {
    admitted_ = next_.depths;
  } else {
    write_record(now);
  }
}

void LossTracker::note_erased(std::uint64_t hash) {
  if (wiped() != 0 && erased_.size() < index_.info().layout.slots()) erased_.insert(hash);
}

unsigned LossTracker::held() const {
  unsigned depths = 0;
  for (const auto& [scheme, group] : index_.groups()) {
    if (group.tally.keys > 0) depths |= 1U << depth_of(scheme);
  }
  return depths;
}

void LossTracker::revise(unsigned depths) {
  ++next_.edition;
  next_.depths = depths;
  admitted_ &= depths;
  write_at_ = {};
}

// Whether it worked is read from the configuration, since one that failed may have taken effect.
void LossTracker::write_record(Time now) {
  if (now < write_at_ || std::exchange(writing_, true)) return;
  write_at_ = now + Duration(context_.config().lease) / 10;
  context_.membership.amend(
      [role = context_.role, shard = index_.info().number, term = context_.term,
       next = next_](ClusterConfig& config) {
        ToleranceRecord& record = config.tolerance_records[shard];
        if (config.roles[role].since == term && record.edition < next.edition) {
          record = {next.edition, next.depths, record.wiped | next.wiped};
        }
        return Result<void>();
      },
      [this](const Result<void>&) { writing_ = false; });
}

void LossTracker::review(Time now) {
  review_at_ = now + context_.config().lease;
  if (wiped() == 0) erased_ = std::unordered_set<std::uint64_t>();
  // The tallies run ahead of the followers, so a key that has left a depth may yet be lost in it.
  if (replicator_.committed() < reviewed_sequence_) return;
  const unsigned kept = next_.depths & (used_ | context_.config().presumed_depths());
  if (kept != next_.depths) revise(kept);
  used_ = held();
  reviewed_sequence_ = replicator_.sequence();
}

}  // namespace nessie::internal
