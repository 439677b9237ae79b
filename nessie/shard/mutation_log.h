#pragma once

#include <array>
#include <optional>
#include <string>

#include "replication/home/replicator.h"

namespace nessie::internal {

/// Makes every change to a home's keys: logs it, waits until each follower that it concerns has
/// it, and only then lets readers see it. A change that is logged is never taken back.
/// The item must not be busy, nor unrestored if it is in a coded heap.
class Writer {
 public:
  Writer(Table& table, Journal& journal) : table_(table), journal_(journal) {}

  /// Whether so much follows the oldest uncommitted change that further ones should wait.
  [[nodiscard]] bool congested() const {
    return journal_.logged_bytes() - committed_bytes_ >= Journal::kMostTailBytes;
  }
  [[nodiscard]] bool idle() const { return journal_.logged_bytes() == committed_bytes_; }

  /// Gives the item the entry at `place`, or without one erases it. `reply` goes to `asker` then.
  void replace(ItemId id, std::optional<Place> place, Asker asker, const Message& reply);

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
    Place stale_coded{};
    std::optional<Place> stale_place{};
    Asker asker{};
    Message reply{};
  };

  void leave_coded_heap(const Item& before, Bytes stale, Change& change, Pending& pending);
  void log(const Change& change, Pending pending);
  void finish(const Pending& pending, bool protected_in_full);

  Table& table_;
  Journal& journal_;
  /// By depth, so that a change does not wait for followers that it has nothing to do with.
  std::array<Queue<Pending>, Catalogue::kMaxExtra + 1> pending_;
  std::uint64_t committed_bytes_ = 0;  ///< The offset of the oldest.
  std::vector<std::byte> delta_;
};

}  // namespace nessie::internal
