#pragma once

#include <optional>
#include <set>

#include "rbmq/groups/dead_letters.h"
#include "rbmq/groups/rereader.h"

namespace rbmq::internal::groups {

/// Looks after every unfinished record of an active group that no member holds. It reads new ones
/// ahead, reads the others again when they are due, and dead-letters those that have failed.
///
/// A new record is listed in the stored state before it may be dealt. So a later coordinator knows
/// all that may have been delivered, and a deposed one soon runs dry.
class RecordSupply final : private Rereader::Receiver {
 public:
  /// Records that may be dealt: the first `count` of `queue`. Some may have left `kBuffered`.
  struct Offer {
    RecordQueue* queue = nullptr;
    std::size_t count = 0;
  };

  /// `task` is scheduled whenever `run` is worth calling. Nothing is offered before `not_before`.
  RecordSupply(QueueContext& context, DurableGroup& group, SharedDeferred& task, Time not_before);

  /// Whether such a record goes to the dead-letter topic, and not to a member.
  [[nodiscard]] static bool is_dead(const GroupInfo& info, const Attempts& attempts) {
    return info.max_deliveries > 0 && attempts.failures >= info.max_deliveries;
  }

  /// `demand` is the sum of the prefetches of the members that are taking.
  /// Returns false if the topic has lost records that the group had read. The group's state is then
  /// mended, and the supply must be destroyed.
  [[nodiscard]] bool run(std::size_t demand);
  /// Called a few times a second. Returns whether it needs to be called again.
  [[nodiscard]] bool tick();
  [[nodiscard]] Offer offer();
  /// The first `count` records of the last offer are no longer needed.
  void consume(const Offer& offer, std::size_t count, std::size_t bytes);

  /// Takes back a record from a member. It is offered again once it is due.
  void put_back(Place place, Unfinished& record);
  /// Makes new records wait a moment for those that have been put back, to keep their order.
  void keep_order();
  /// Forgets a record that no member holds, since the caller is about to finish or place it.
  void withdraw(Place place, const Unfinished& record);
  [[nodiscard]] bool is_dead_lettering() const { return !dead_.empty() || dead_in_progress_ > 0; }

 private:
  void queue_due(Place place, const Unfinished& record);
  void release_due();
  void read_ahead(std::size_t demand);
  void check_ends();
  [[nodiscard]] bool rewind();
  void on_committed();
  void on_dead_letter_ended(Place place, bool is_stored);
  [[nodiscard]] bool has_room(std::size_t buffered_bytes, const StoredRecord& record);
  void charge_buffers();

  bool on_reread(const StoredRecord& record) override;
  void on_gone(Place place) override;

  QueueContext& context_;
  DurableGroup& group_;
  SharedDeferred& task_;
  const Time not_before_;
  /// Nothing is dealt until this version, which has the phase `kDealing`, is saved.
  const DurableGroup::Version first_version_;
  Observer commit_observer_;
  ByteBudget::Charge buffers_;
  bool is_short_ = false;  ///< Of a budget, which does not say when it has room again.
  std::size_t demand_ = 0;

  TopicReader reader_;
  std::uint64_t skipped_ = 0;
  RecordQueue fresh_;
  /// How many of the last records of `fresh_` wait for an even version, and for an odd one.
  std::size_t uncommitted_[2] = {};
  std::size_t dealt_since_commit_ = 0;
  std::size_t dealt_per_commit_ = 0;
  Time fresh_not_before_{};
  Pending checking_ends_;
  std::vector<Offset> topic_ends_;

  // A record that is `kWaiting` is in one of these, or wanted from `rereader_`.
  std::set<std::pair<Millis, Place>> delayed_;
  std::set<Place> parked_;  ///< Due, while no member is taking.
  std::set<Place> dead_;
  rocketnet::Timer due_timer_;
  Millis timer_due_ = 0;

  Rereader rereader_;
  RecordQueue again_;
  std::optional<DeadLetterWriter> dead_letters_;
  std::size_t dead_in_progress_ = 0;  ///< Wanted from `rereader_`, or with `dead_letters_`.
};

}  // namespace rbmq::internal::groups
