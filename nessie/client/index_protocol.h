#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "client/cache.h"
#include "client/cluster.h"
#include "client/holds.h"
#include "format/entry.h"

namespace nessie::internal {

/// How a part of an attempt ended. After kRetry there is nothing to roll back.
/// kAskHome is a retry that only the key's home can make, and kHeld one that the home has to wait
/// for as well, unless it owns the shard.
enum class Step : std::uint8_t { kDone, kRetry, kFailed, kAskHome, kHeld };

/// The one-sided reads and compare-and-swaps by which a client finds and changes one key in a
/// node's cuckoo index. Each key has one candidate slot in each *way*. docs/nessie-design.md
/// describes the protocol and
/// tests/nessie/model/index.pml checks it. Change the model first.
class IndexProtocol {
 public:
  enum class Intent : std::uint8_t {
    kRead,
    kReadIfHome,  ///< A read that declines a value which lies on another node.
    kWrite,
  };

  IndexProtocol(Cluster& cluster, WaitGroup& group)
      : cluster_(cluster), context_(cluster.context()), group_(group) {}

  /// Chooses the key to work on. It must last until the next call of this or of `release`.
  void set_key(NodeConnection& home, std::string_view key, std::uint64_t hash);
  void release();

  /// Scans the key's slots, and copies its value to `sink` if there is one. When it finds the key,
  /// that was true at some moment of the call, and for kWrite the other slots are confirmed.
  /// When it does not, that counts only after a `confirm` or `fence`.
  Task<Step> lookup(Intent intent, const Sink* sink);

  [[nodiscard]] bool found() const { return live_ != kNoWay || moving_ != kNoWay; }
  [[nodiscard]] bool moving() const { return moving_ != kNoWay; }
  [[nodiscard]] const EntryHeader& entry() const { return entry_; }
  /// The node that has that entry.
  [[nodiscard]] NodeConnection& holder() const { return *ways_[committed()].holder; }
  /// False if the sink would not take the value.
  [[nodiscard]] bool delivered() const { return delivered_; }
  /// The index's number for the slot that the key is committed in.
  [[nodiscard]] std::uint64_t committed_slot() const { return slots_.at[committed()]; }
  /// Whether a write has a slot to go to: the key's own, or an empty one.
  [[nodiscard]] bool has_target() const { return target() != kNoWay; }

  /// After a `confirm`: a number that is not 0, and changes with any of the key's slots.
  [[nodiscard]] std::uint64_t digest() const;

  /// Reads all the slots again, and checks that they are still the key's.
  Task<Step> confirm();
  /// Before an insert: confirms the slots other than the target, and bumps the empty ones, which
  /// fails every insert or move that is already aimed at them.
  Task<Step> fence() { return fence_around(target()); }
  /// After `confirm` or `fence`: whether a key that was not found may be lost.
  [[nodiscard]] bool home_has_losses() const { return loss_flag_ != 0; }

  /// Queues the deciding compare-and-swap: to `cell`'s entry, or without one to an empty slot.
  void queue_commit(const Cell& cell);
  /// Says whether that swap succeeded, and if so retires the entry that it replaced.
  [[nodiscard]] bool finish_commit();
  /// In place of a commit: fills `hold` in with the swap that holds the target.
  void plan_hold(KeyHold& hold) const;

  /// Finishes or undoes a move, whether or not its mover lives.
  Task<> repair();
  /// Moves the key between two of its slots, if it is in `from` and `to` is empty.
  Task<Step> migrate(std::uint64_t from, std::uint64_t to);
  /// Erases the key if its entry has this stamp.
  Task<Step> remove(std::uint64_t stamp);

  [[nodiscard]] NodeConnection& home() const { return *home_; }
  [[nodiscard]] const KeySlots& slots() const { return slots_; }
  /// The shape by which those were found, and their segment.
  [[nodiscard]] IndexShape shape() const { return shape_; }
  [[nodiscard]] std::uint32_t segment() const { return segment_; }
  /// Why a step gave kFailed.
  [[nodiscard]] const Error& error() const { return error_; }

 private:
  using Ways = unsigned;  ///< A set, with one bit for each way.
  static constexpr unsigned kNoWay = kMaxWays;

  struct Way {
    Slot word;     ///< As scanned, or as this attempt last set it.
    Slot seen;     ///< What the latest read or compare-and-swap found.
    Slot desired;  ///< What that compare-and-swap was to leave.
    NodeConnection* holder = nullptr;
    Pin pin;
    Bytes fetched;  ///< The entry or its head, in `storage`.
    std::vector<std::byte> storage;
  };

  [[nodiscard]] Ways all_ways() const { return (1U << home_->layout().index.ways) - 1; }
  [[nodiscard]] unsigned committed() const { return live_ != kNoWay ? live_ : moving_; }
  [[nodiscard]] unsigned target() const;
  [[nodiscard]] std::uint64_t offset_of(unsigned way) const {
    return home_->layout().slot_offset(slots_.at[way]);
  }

  void queue_reads(Ways ways);
  void queue_header_reads();
  [[nodiscard]] bool segment_confirmed();
  [[nodiscard]] bool unchanged(Ways ways) const;
  void queue_swap(unsigned way, Slot content);
  [[nodiscard]] bool swapped(unsigned way);
  Task<Step> swap(unsigned way, Slot content);
  Task<Step> fence_around(unsigned target);

  // index_protocol_lookup.cc
  void pick_candidates();
  [[nodiscard]] bool may_hold_key(unsigned way) const;
  Task<Step> resolve_held();
  [[nodiscard]] bool served_from_cache(const Sink& sink);
  void queue_entry_reads(bool with_value);
  void queue_guessed_value(const Sink& sink);
  void identify();
  [[nodiscard]] bool queue_value_read(const Sink& sink);
  [[nodiscard]] bool late();
  [[nodiscard]] bool accept_value(bool cacheable);
  [[nodiscard]] Cache::Observation observation(unsigned way, Time when) const;
  Task<Step> resolve_unreadable(unsigned way);

  Cluster& cluster_;
  Context& context_;
  WaitGroup& group_;
  NodeConnection* home_ = nullptr;
  Pin home_pin_;
  std::string_view key_;
  std::uint64_t hash_ = 0;
  std::uint64_t index_hash_ = 0;
  IndexShape shape_;  ///< It was read before the attempt began.
  IndexShape seen_shape_;
  std::uint32_t segment_ = 0;
  KeySlots slots_;

  Time begun_{};
  Ways candidates_ = 0;  ///< Their filter bits match, and their entries can be read.
  Ways pinned_ = 0;      ///< The candidates of every attempt since `release`.
  Ways unreadable_ = 0;  ///< Their filter bits match, but their entries cannot be read.
  Ways held_ = 0;        ///< The home holds them, perhaps for this key.
  unsigned live_ = kNoWay;
  unsigned moving_ = kNoWay;
  EntryHeader entry_;
  Bytes value_;
  std::size_t guessed_bytes_ = 0;  ///< How much of the value came with the head.
  bool delivered_ = false;
  bool from_cache_ = false;
  std::uint64_t loss_flag_ = 0;
  std::array<Way, kMaxWays> ways_;
  Error error_{Errc::kSystem, ""};
};

}  // namespace nessie::internal
