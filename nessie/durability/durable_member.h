#pragma once

#include <memory>

#include "durability/disk_sink.h"
#include "durability/peer_check.h"
#include "durability/recovery.h"
#include "shard/standalone_member.h"

namespace nessie::internal {

/// A shard of a node that has a data directory and no etcd. Call `recover` and then `open`, before
/// anything else.
class DurableMember final : public StandaloneMember {
 public:
  /// A client may still read the memory of a process that has died, for as long as its lease lasts.
  /// So this is also how long a node waits, once it has the folder's lock, before it serves.
  static constexpr Duration kReadLease = std::chrono::milliseconds(250);

  using StandaloneMember::StandaloneMember;

  /// Loads the keys. Any thread may call it. Errors: those of `recover_shard`.
  [[nodiscard]] Result<void> recover(const storage::Folder& folder, ReadingProgress& progress);
  /// Takes the journal over, to serve no sooner than `serve_at`. It blocks.
  /// Errors: those of `DiskSink::open` and `PeerCheck::open`.
  [[nodiscard]] Result<void> open(const NodeOptions& options,
                                  const storage::JournalOptions& journal_options, Time serve_at);
  [[nodiscard]] std::uint64_t keys() { return shard().index().all_keys(); }
  /// Errors: kLost (a peer knows of writes that the folder lacks).
  [[nodiscard]] Result<void> check_current() const;

  bool handle(Caller& caller, const RpcMessage& message) override;
  void advance() override;
  [[nodiscard]] Duration time_to_next_deadline() override;

  [[nodiscard]] bool starting() const override;
  [[nodiscard]] Result<void> check_health() const override;
  [[nodiscard]] Result<void> check_ready() const override;
  [[nodiscard]] Result<void> drain() override;
  Duration begin_stop() override;
  [[nodiscard]] bool has_stopped() const override;
  [[nodiscard]] Result<void> stop_outcome() const override;

 private:
  [[nodiscard]] Result<void> check_serving(Time now) const override;
  /// An older folder may have been accepted, at this start or an earlier one. Without a log, a
  /// crash can keep half of the dropping of a table.
  [[nodiscard]] bool had_predecessor() const override { return peer_check_ || snapshots_only_; }
  [[nodiscard]] Duration read_lease() const override { return kReadLease; }
  [[nodiscard]] storage::Journal& journal() const { return sink_->journal(); }
  [[nodiscard]] bool awaits_peers() const { return peer_check_ && peer_check_->asking(); }

  std::optional<storage::Folder> folder_;
  Time serve_at_ = Time::max();
  RecoveredShard recovered_;
  bool snapshots_only_ = false;
  bool has_served_ = false;
  bool reported_stale_ = false;
  Time leave_peers_at_ = Time::max();
  std::unique_ptr<DiskSink> sink_;
  std::unique_ptr<PeerCheck> peer_check_;  ///< Null on a node that has no peers.
};

}  // namespace nessie::internal
