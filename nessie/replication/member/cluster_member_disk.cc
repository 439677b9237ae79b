// What a member does with its data directory.

#include "replication/member/cluster_member.h"
#include "rocketnet/log.h"

namespace nessie::internal {
namespace {

/// For how many leases a node that has returned waits for the others, which may have more to load.
constexpr int kPatienceLeases = 10;

}  // namespace

Result<void> ClusterMember::open_journal(const RoleRecord& record, RoleImage& image) {
  Result<std::unique_ptr<NodeJournal>> journal = setup_.directory->take(record, image);
  if (!journal) {
    if (journal_opened_) rocketnet::log(rocketnet::LogLevel::kError, journal.error().message());
    return journal_opened_ = fail(journal.error());
  }
  journal_ = std::move(*journal);
  term_record_ = journal_->appended();
  context_.journal = journal_.get();
  context_.patient_until = context_.worker.now() + kPatienceLeases * context_.config().lease;
  return journal_opened_ = {};
}

Result<void> ClusterMember::disk_status() const {
  return journal_ ? journal_->status() : journal_opened_;
}

Result<void> ClusterMember::check_disk() const {
  const Result<void> status = disk_status();
  const bool full = !status && journal_ && rocketnet::storage::is_disk_full(status.error());
  return full ? Result<void>() : status;
}

void ClusterMember::acknowledge(Caller& caller, const AppendAck& ack) {
  const bool waits = journal_ && !rocketnet::internal::is_removed(context_.worker.environment(),
                                                                  "follower's sync");
  if (!waits) return caller.post(RpcMessage::of(ack));
  // A home repeats its batches on each new connection, while the disk may stay full.
  while (!owed_acks_.empty() && !owed_acks_.front().caller->open()) owed_acks_.pop();
  owed_acks_.push({journal_->appended(), &caller, caller.pin(), ack});
}

void ClusterMember::follow_journal(Time now) {
  if (ending_ && departure_->progress()) journal_->close();
  journal_->advance(now);
  if (context_.view->deposed) return;
  if (context_.disk_is_registered()) {
    while (!owed_acks_.empty() && owed_acks_.front().record <= journal_->synced()) {
      const OwedAck owed = owed_acks_.pop();
      owed.caller->post(RpcMessage::of(owed.ack));
    }
  } else if (journal_->synced() >= term_record_ && !std::exchange(registering_disk_, true)) {
    context_.membership.amend(
        [role = context_.role, term = context_.term](ClusterConfig& config) {
          if (config.roles[role].since != term) return Result<void>();
          config.roles[role].disk_term = term;
          config.roles[role].disk_behind = false;
          return Result<void>();
        },
        [this](const Result<void>&) { registering_disk_ = false; });
  }
}

}  // namespace nessie::internal
