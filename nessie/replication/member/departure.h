#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <set>

#include "replication/home/replicated_shard.h"
#include "replication/member/peers.h"
#include "shard/store_member.h"

namespace nessie::internal {

/// Takes a node that has been asked to stop out of its store, without the loss of any key.
///
/// It asks the other members what they hold, again and again, until it may give its role up. It
/// does that on condition that no role has changed hands since it asked, so nodes that are stopped
/// together leave one at a time. If they are all stopping, they end at once instead.
///
/// A node with a data directory loses nothing by ending. It lets its writes end, and keeps its
/// role.
class Departure {
 public:
  /// `self` gives this node's present condition. `probers` are the members that have reached it.
  Departure(NodeContext& context, Peers& peers, std::deque<ReplicatedShard>& shards,
            std::function<Member()> self, const std::set<MemberId>& probers);

  /// Succeeds once the node may end. Errors: kWouldBlock, which says what it waits for.
  [[nodiscard]] const Result<void>& progress() const { return progress_; }
  /// What it would mean to end now. Errors: kLost.
  [[nodiscard]] Result<void> outcome() const;
  /// Waits no longer: it only finds the outcome, and then `progress` succeeds.
  void stop_waiting();

  /// Whether its keys are final, so that a successor may fetch them.
  [[nodiscard]] bool donating() const { return donating_; }
  /// The successor has all those of one coding group.
  void note_released(unsigned group);
  /// Another member has found that all are stopping.
  void note_store_stops() { store_stops_ = true; }

 private:
  /// The answers of the members, this one last, and the view from before they were asked.
  struct ProbeResults {
    std::shared_ptr<const MembershipView> view;
    std::vector<Member> members;
  };
  enum class Plan : std::uint8_t { kVacate, kDonate };

  void set_stopped(bool stopped);
  [[nodiscard]] bool idle() const;

  Task<> run();
  Task<ProbeResults> probe_members(std::uint32_t flags);
  Task<> amend(Membership::Edit edit);

  [[nodiscard]] bool everyone_stops(const ProbeResults& probed) const;
  Task<> stop_store(ProbeResults probed);

  [[nodiscard]] bool has_idle_spare(const ProbeResults& probed) const;
  /// Errors: kWouldBlock, which names the keys that would be lost.
  [[nodiscard]] Result<void> check_harmless(const ProbeResults& probed) const;
  /// Errors: kWouldBlock, which says what to wait for.
  [[nodiscard]] Result<Plan> plan(const ProbeResults& probed) const;
  Task<> stop_writes();
  Task<> give_role_up();
  [[nodiscard]] Result<void> check_succeeded(const ProbeResults& probed);

  NodeContext& context_;
  Peers& peers_;
  std::deque<ReplicatedShard>& shards_;  ///< Empty unless it has a data role.
  std::function<Member()> self_;
  const std::set<MemberId>& probers_;

  Result<void> progress_ = fail(asking_the_others());
  Result<void> harmless_ = fail(Errc::kWouldBlock, "the other nodes did not answer in time");
  /// The change that gives the role up, from when it may have reached etcd until it cannot succeed.
  Membership::Edit resignation_;
  std::uint64_t resignation_epoch_ = 0;
  bool amending_ = false;
  bool must_end_ = false;
  bool donating_ = false;
  std::set<unsigned> released_groups_;
  bool released_ = false;  ///< The successor has every key.
  bool store_stops_ = false;
};

}  // namespace nessie::internal
