#pragma once

#include <array>
#include <optional>
#include <string>

#include "replication/home/replicator.h"

namespace nessie::internal {

/// Makes every change to a home's keys: logs it, waits until each follower that it concerns has
/// it, and only then lets readers see it. A change that is logged is never taken back.
/// The item must not be busy, nor unrestored if it is in a coded heap.
class MutationLog {
 public:
  MutationLog(HashIndex& table, Replicator& replicator) : table_(table), replicator_(replicator) {}

  /// Whether so much follows the oldest uncommitted change that further ones should wait.
  [[nodiscard]] bool congested() const {
    return replicator_.logged_bytes() - committed_bytes_ >= Replicator::kMaxTailBytes;
  }
  [[nodiscard]] bool idle() const { return replicator_.logged_bytes() == committed_bytes_; }

  /// Gives the item the entry at `place`, or without one erases it. `reply` goes to `responder`
  /// then.
  void replace(ItemId id, std::optional<CellAddress> place, Responder responder,
               const Message& reply);

  /// Gives an unrestored item its value, which the followers have already.
  void restore(ItemId id, Bytes value);
  /// Gives it up. `residue` is what the parities take its cell of the coded heap to hold.
  void give_up(ItemId id, Bytes residue);

  /// Publishes and answers what the followers have acknowledged. Returns whether there was any.
  bool commit();

 private:
  struct Pending {
    std::uint64_t sequence = 0;
    std::uint64_t offset = 0;  ///< How many bytes were logged before it.
    ItemId item = 0;
    SchemeCode stale_scheme = 0;  ///< If it is not `none`, `stale_coded` is to be freed.
    CellAddress stale_coded{};
    std::optional<CellAddress> stale_place{};
    Responder responder{};
    Message reply{};
  };

  void leave_coded_heap(const Item& before, Bytes stale, Change& change, Pending& pending);
  void log(const Change& change, Pending pending);
  void finish(const Pending& pending, bool protected_in_full);

  HashIndex& table_;
  Replicator& replicator_;
  /// By depth, so that a change does not wait for followers that it has nothing to do with.
  std::array<Queue<Pending>, Catalogue::kMaxExtra + 1> pending_;
  std::uint64_t committed_bytes_ = 0;  ///< The offset of the oldest.
  std::vector<std::byte> delta_;
};

}  // namespace nessie::internal
