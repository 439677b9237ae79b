#pragma once

#include <initializer_list>
#include <memory>
#include <vector>

#include "format/common.h"
#include "storage/journal.h"

// The journal in which a node of a store with etcd keeps one role: the keys of its own shards, and
// its copies and parities of the others'. docs/resilience-disks.md has the format.

namespace nessie::internal {

inline constexpr rocketnet::storage::Content kRoleContent{{'N', 'R', 'O', 'L'}, 1};

/// The numbers are stored.
enum class JournalKind : std::uint8_t {
  kRole = 1,
  kSnapshotEnd,

  kHomeState,
  kHomeChange,
  kHomeItem,
  kHomeTail,

  kReplicaState,
  kReplicaBatch,
  kReplicaItem,
  kReplicaTail,
  kParityChunk,
  kForgetShard,
  kForgetGroup,
};

/// Precedes each record.
struct JournalHead {
  std::uint64_t sequence = 0;
  std::uint32_t bytes = 0;
  JournalKind kind = JournalKind::kRole;
  std::uint8_t group = 0;
  std::uint16_t shard = 0;  ///< Within the group. Only a follower's records have one.
};

/// The body of kRole, which begins each term and each snapshot.
struct RoleRecord {
  /// What the records before this one are worth.
  enum class Past : std::uint32_t {
    kVoid,    ///< They are not the last holder's. Only values whose checksums match may be used.
    kBehind,  ///< The role has been vacant, so the copies and parities lack changes.
    kWhole,
  };

  std::uint64_t store = 0;
  std::uint64_t generation = 0;
  std::uint64_t term = 0;
  std::uint64_t slots = 0;
  std::uint32_t role = 0;
  std::uint32_t data_nodes = 0;
  std::uint32_t redundant_nodes = 0;
  std::uint32_t groups = 0;
  Past past = Past::kVoid;
  std::uint32_t unused = 0;
};

/// Some state that the journal keeps. A snapshot begins all parts at once, and walks them in turn.
class JournalPart {
 public:
  [[nodiscard]] virtual std::uint64_t snapshot_bytes() const = 0;
  virtual void begin_snapshot() = 0;
  /// Adds about `bytes` of images. Returns false once it has added all.
  virtual bool continue_snapshot(std::size_t bytes) = 0;

 protected:
  ~JournalPart() = default;
};

/// Numbers records and makes them durable. It belongs to the node's thread.
///
/// A record may adjust the state, as a delta adjusts a parity, so it must not be replayed twice. So
/// the records that are appended during a snapshot's walk go between its images too. That makes the
/// snapshot exact as of its last record, and a replay skips the log up to there.
class NodeJournal final : private rocketnet::storage::SnapshotSource {
 public:
  using Pieces = std::initializer_list<Bytes>;
  struct Label {
    JournalKind kind;
    unsigned group = 0;
    unsigned shard = 0;
  };

  /// Goes on after the record `sequence` with that of `role`. It blocks.
  /// Errors: those of `Journal::open`.
  [[nodiscard]] static Result<std::unique_ptr<NodeJournal>> open(
      rocketnet::Worker& worker, rocketnet::storage::Folder folder,
      const rocketnet::storage::JournalState& state,
      const rocketnet::storage::JournalOptions& options, std::uint64_t sequence,
      const RoleRecord& role);

  /// `part` must last for as long as `advance` is called.
  void add_part(JournalPart& part) { parts_.push_back(&part); }

  /// All that is appended between two calls of `advance` is replayed whole or not at all.
  void append(Label label, Pieces body);
  /// Adds a record to the snapshot alone. Only a `JournalPart`'s hooks call it.
  void add_image(Label label, Pieces body);

  [[nodiscard]] std::uint64_t appended() const { return appended_; }
  [[nodiscard]] std::uint64_t synced() const { return journal_->acknowledged(); }
  /// Whether so much is yet to be written that work in the background should wait.
  [[nodiscard]] bool congested() const { return appended_bytes_ - synced_bytes_ > 16 * kMiB; }
  /// Errors: kLimit (the disk is full, for now), kSystem (for good).
  [[nodiscard]] const Result<void>& status() const { return journal_->status(); }

  /// Ends the log, so that a later replay can tell damage from a torn write. What is appended from
  /// now on is never synced.
  void close();
  [[nodiscard]] bool closed() const { return journal_->closed(); }

  void advance(Time now);
  [[nodiscard]] Time next_deadline() const { return journal_->next_deadline(); }

 private:
  NodeJournal(std::uint64_t sequence, const RoleRecord& role) : role_(role), appended_(sequence) {}

  [[nodiscard]] std::uint64_t snapshot_bytes() const override;
  std::uint64_t begin_snapshot() override;
  bool continue_snapshot(rocketnet::storage::FrameBuffer& frame, std::size_t bytes) override;

  RoleRecord role_;
  std::vector<JournalPart*> parts_;
  std::uint64_t appended_;
  std::uint64_t appended_bytes_ = 0;
  std::uint64_t synced_bytes_ = 0;
  /// `synced_bytes_` becomes the second once the first is synced.
  std::pair<std::uint64_t, std::uint64_t> milestone_;
  bool closing_ = false;
  bool walking_ = false;
  std::size_t walked_parts_ = 0;
  rocketnet::internal::ByteQueue slice_;  ///< The snapshot's next records.
  std::unique_ptr<rocketnet::storage::Journal> journal_;
};

}  // namespace nessie::internal
