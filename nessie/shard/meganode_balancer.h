#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "shard/meganode_mover.h"

namespace nessie::internal {

/// Decides which of a shard's meganodes to split, merge or move, and has that done, one transfer at
/// a time. docs/tables-design.md has its rules. It belongs to the shard's thread.
class MeganodeBalancer {
 public:
  /// Both must outlive it. It does nothing before `start`.
  MeganodeBalancer(MeganodeContext& context, WriterHold& hold)
      : context_(context), hold_(hold), mover_(context, hold), avoided_until_(context.shards) {}

  /// `bytes` is as `NodeOptions::meganode_bytes`. A simulation makes it `hasty`, so that many
  /// transfers fall within its operations.
  void start(std::uint64_t bytes, bool hasty);

  /// Starts what is due. Never call it from one of the worker's handlers.
  void advance(Time now);
  /// When to call that again at the latest. `Time::max()` while there is nothing to do.
  [[nodiscard]] Time due() const;

 private:
  enum class End : std::uint8_t { kNone, kLow, kHigh };

  /// What it has seen of a meganode.
  struct Watch {
    std::uint64_t keys = 0;
    std::uint64_t bytes = 0;
    Version version = kNoVersion;  ///< Of its record.
    /// Its outermost stored keys when it last grew, if it was large then.
    std::string first{};
    std::string last{};
    End growing = End::kNone;
    bool filled_in_order = false;
    bool is_alone = false;   ///< In its table.
    bool was_used = false;   ///< So if it is empty, it is not waiting for its first key.
    bool may_merge = true;   ///< It has shrunk or changed since its neighbours were looked at.
    bool upwards = true;     ///< The end that is tried next for a split.
    unsigned doublings = 0;  ///< Of the size, for its table.
    unsigned failures = 0;
    Time settled_at{};  ///< Until then another home may be passing keys to it.
    Time retry_at{};    ///< After a failure.
    Time merge_at{};    ///< Its neighbours have just been looked at.
  };
  enum class Need : std::uint8_t { kNone, kMerge, kSplit, kCut };
  struct Destination {
    unsigned shard = 0;
    ShardLoad load{};
  };

  [[nodiscard]] std::uint64_t size_for(unsigned doublings) const;
  [[nodiscard]] Transfer transfer_of(Transfer::Kind kind, MeganodeId source, MeganodeId target,
                                     std::uint64_t bytes) const;

  void observe(Time now);
  void observe(MeganodeId id, const MeganodeTally& tally, Watch& watch, Time now);
  void observe_load(Time now);
  void note_growth(MeganodeId id, std::uint64_t new_keys, Watch& watch) const;
  [[nodiscard]] Need need_of(const Watch& watch) const;
  void start_next(Time now);

  // meganode_balancer_transfers.cc
  Task<> tend(MeganodeId id);
  Task<Result<void>> split(MeganodeId id, TableVersion table, Need need);
  Task<Result<void>> merge(MeganodeId id, TableVersion table);
  Task<> unload();
  [[nodiscard]] std::optional<Transfer> plan_unloading(const ShardLoad& own,
                                                       const Destination& destination);
  Task<Destination> find_most_room();
  Task<Result<void>> run(Transfer transfer, TableVersion table);
  void note_outcome(MeganodeId id, const Result<void>& outcome);
  [[nodiscard]] bool is_much_fuller(const ShardLoad& one, const ShardLoad& other) const;
  /// With less room than this, a shard may be filled before a transfer has got going.
  [[nodiscard]] std::uint64_t reserve_bytes() const {
    return std::min<std::uint64_t>(context_.capacity_bytes() / 6, 32 * kMiB);
  }
  [[nodiscard]] static bool is_short_of_room(const ShardLoad& load) {
    return load.room() < load.capacity_bytes / 4;
  }

  MeganodeContext& context_;
  WriterHold& hold_;
  MeganodeMover mover_;
  std::uint64_t size_bytes_ = 0;
  int haste_ = 1;  ///< Divides the times for which it waits.
  std::map<MeganodeId, Watch> watches_;
  std::set<MeganodeId> needy_;       ///< Those that may have a `Need`.
  std::vector<Time> avoided_until_;  ///< By shard, after it has failed as a destination.

  bool started_ = false;
  std::uint64_t observed_changes_ = 0;
  std::uint64_t observe_at_bytes_ = 0;  ///< A shard that fills fast is looked at sooner.
  Time observe_at_{};                   ///< If anything has changed by then.
  Time start_at_ = Time::max();
  Time unload_at_ = Time::max();
  Time unloaded_at_{};
  Duration unload_pause_{};             ///< Doubles while it is in vain.
  std::uint64_t unloaded_changes_ = 0;  ///< The count of changes at that time.
  /// Unloading has just been in vain, so writers do not wait for it until the entries have this.
  std::uint64_t press_at_bytes_ = 0;
  std::uint64_t observed_moves_ = 0;
  Task<> task_;
};

}  // namespace nessie::internal
