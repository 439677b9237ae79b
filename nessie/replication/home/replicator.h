#pragma once

#include <map>
#include <string>
#include <vector>

#include "replication/home/home_disk.h"
#include "replication/peer_client.h"
#include "shard/mutation_log.h"

namespace nessie::internal {

/// The log sink that streams a shard's changes to each follower, as copies or as the XOR deltas of
/// an erasure code. A new follower is first sent a snapshot: every key that it should hold, in the
/// order of their ids, while changes to those already sent keep flowing.
///
/// With a data directory it also writes every change to the home's disk. A follower may then return
/// with what it had, so its stream goes on when its role changes hands, unless it refuses that.
class Replicator final : public LogSink {
 public:
  /// About the most of the log that followers are made to keep.
  static constexpr std::size_t kMaxTailBytes = MutationLog::kMaxUncommittedBytes;

  Replicator(NodeContext& context, HashIndex& index, RolePeers& role_peers, HomeDisk* disk);

  // Taking over. Until `begin`, followers get nothing but what `resume` gives them.

  /// Numbers the changes on from this one.
  void continue_after(std::uint64_t sequence) { sequence_ = sequence; }
  /// Goes on from the stream of a follower that was sealed in sync at `base`, with what it lacks.
  void resume(unsigned position, std::uint64_t base, std::string_view changes);
  /// Whether every follower that was resumed has them, or has since been given up on.
  [[nodiscard]] bool reconciled() const;
  void begin();

  // A change of depth d goes to the first d followers.

  /// Errors: kPeerLost, and those of the disk.
  [[nodiscard]] Result<void> admits(unsigned depth) const override;
  std::size_t append(const LogRecord& record) override;
  /// Passes over vacant roles.
  [[nodiscard]] std::uint64_t acknowledged(unsigned depth) const override;
  /// Errors: kTimeout, if one of those roles is vacant.
  [[nodiscard]] Result<void> check_stored(unsigned depth) const override;
  void on_commit(std::uint64_t sequence) override;

  /// Null without a data directory.
  [[nodiscard]] HomeDisk* disk() const { return disk_; }
  /// Whether some follower's role is held by a node that is down.
  [[nodiscard]] bool lacks_follower() const;

  /// The number of the last change that it was given.
  [[nodiscard]] std::uint64_t sequence() const { return sequence_; }
  /// Every change up to this one has reached all its followers.
  [[nodiscard]] std::uint64_t committed() const { return committed_; }

  /// Makes the first `depth` followers keep what they need to return to this log position, for a
  /// few seconds or until the `holder` pins again or unpins.
  [[nodiscard]] LogPosition pin(std::uint32_t holder, unsigned depth);
  void unpin(std::uint32_t holder) { pins_.erase(holder); }

  [[nodiscard]] unsigned followers() const { return static_cast<unsigned>(followers_.size()); }
  [[nodiscard]] PeerClient& peer(unsigned position) { return *followers_[position].peer; }
  /// Whether the follower holds all that it should.
  [[nodiscard]] bool in_sync(unsigned position) const;

  /// Sends what there is to send. Returns whether it would do more if it were called again at once.
  bool flush(Time now);

 private:
  struct Batch {
    BatchHead head;
    std::string bytes;
  };
  /// A new follower goes through these in order. kAnnounced: it is being told that it is in sync.
  enum class Phase : std::uint8_t { kIdle, kSendingSnapshot, kSnapshotSent, kAnnounced, kSynced };
  /// The stream of the log to one follower.
  struct Follower {
    PeerClient* peer = nullptr;
    std::uint64_t holder_since = 0;
    Phase phase = Phase::kIdle;
    ItemId cursor = 0;  ///< It gets the changes of the items before this.
    std::uint64_t snapshot_ended_at = 0;
    std::uint64_t acknowledged = 0;

    BatchHead head;    ///< Of the batch that is being filled.
    std::string open;  ///< That batch's changes.
    bool due = false;
    Time sealed_at{};
    Queue<Batch> unacknowledged;
    std::size_t unacknowledged_bytes = 0;
    std::size_t sent = 0;  ///< How many of those, on this connection.
    std::uint64_t connection = 0;
  };
  struct PinnedPosition {
    std::uint64_t sequence = 0;
    std::uint64_t logged_bytes = 0;
    Time until;
  };

  /// A cell of a coded heap that a change has vacated. It can be used again once that commits.
  struct VacatedCell {
    std::uint64_t sequence = 0;
    SchemeCode scheme = 0;
    CellAddress place;
  };

  [[nodiscard]] Change encode_change(const LogRecord& record);
  void start_stream(Follower& follower, Phase phase, std::uint32_t flags);
  void follow_holder(Follower& follower);
  bool send_snapshot(Follower& follower, unsigned position);
  void seal(Follower& follower);
  void send(Follower& follower, Time now);
  void take_ack(Follower& follower, const AppendAck& ack);

  NodeContext& context_;
  HashIndex& index_;
  HomeDisk* const disk_;
  std::vector<Follower> followers_;
  bool begun_ = false;
  std::uint64_t sequence_ = 0;
  std::uint64_t logged_bytes_ = 0;
  std::uint64_t committed_ = 0;
  std::uint32_t streams_ = 0;
  std::map<std::uint32_t, PinnedPosition> pins_;
  Queue<VacatedCell> vacated_;
  std::vector<std::byte> delta_;
  BufferPool buffers_;
};

}  // namespace nessie::internal
