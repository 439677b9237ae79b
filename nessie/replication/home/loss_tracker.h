#pragma once

#include <unordered_set>

#include "replication/home/replicator.h"

namespace nessie::internal {

/// Keeps a home's `ToleranceRecord` in the configuration, so that a successor can tell whether
/// keys went with their records. If some did, the home is *wiped*: it cannot tell those keys from
/// ones that never were, and calls both lost until somebody accepts the loss.
class LossTracker {
 public:
  LossTracker(NodeContext& context, const HashIndex& index, const Replicator& replicator);

  /// Records any loss. Call it once the keys are loaded, which leaves out any under the first
  /// `missed` depths. It must end before any new follower is filled, since that hides the loss. It
  /// waits while etcd is down.
  Task<> inherit(unsigned missed);

  /// Whether a key may be given a scheme of this depth. If not, it may once etcd has heard of it.
  [[nodiscard]] bool admits(unsigned depth);
  /// Writes the record if it has changed, and clears the depths that are no longer used.
  void tick(Time now);

  /// The depths of the keys in the index.
  [[nodiscard]] unsigned held() const;
  /// As `ToleranceRecord::wiped`. It never gains a depth once the home serves.
  [[nodiscard]] unsigned wiped() const { return recorded().wiped; }
  /// Whether a key with this hash that is not in the index may have been lost.
  [[nodiscard]] bool may_have_lost(std::uint64_t hash) const {
    return wiped() != 0 && !erased_.contains(hash);
  }
  void note_erased(std::uint64_t hash);

 private:
  [[nodiscard]] const ToleranceRecord& recorded() const {
    return context_.config().tolerance_records[index_.info().number];
  }
  [[nodiscard]] bool is_recorded() const { return recorded().edition == next_.edition; }
  void revise(unsigned depths);
  void write_record(Time now);
  void review(Time now);

  NodeContext& context_;
  const HashIndex& index_;
  const Replicator& replicator_;
  ToleranceRecord next_;
  unsigned admitted_;  ///< In the configuration, and in every edition that may be on its way there.
  unsigned used_ = ~0U;  ///< Held at the last review, or written since.
  std::uint64_t reviewed_sequence_ = 0;
  Time review_at_{};
  Time write_at_{};
  bool writing_ = false;
  std::unordered_set<std::uint64_t> erased_;  ///< While it is wiped.
};

}  // namespace nessie::internal
