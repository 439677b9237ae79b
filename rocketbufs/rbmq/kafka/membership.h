#pragma once

#include <map>
#include <set>
#include <string>

#include "base/byte_budget.h"
#include "rbmq/common/callbacks.h"
#include "rbmq/kafka/group_records.h"
#include "rocketnet/events.h"

namespace rbmq::internal::kafka {

/// The members of one consumer group, and its rebalances. It never looks into an assignment, so
/// any assignor works, cooperative ones included.
///
/// In a rebalance every member joins again. That begins a generation, in which one member, the
/// leader, sends all the assignments. They are stored before anybody is given one.
///
/// It belongs to its worker. An answer may come inside the call that asked for it, must not use the
/// group, and is valid only while its callback runs.
class Membership {
 public:
  static constexpr std::int32_t kMinSessionMs = 6000;
  static constexpr std::int32_t kMaxSessionMs = 30 * 60 * 1000;
  static constexpr std::size_t kMaxMembers = 10'000;
  /// Of all that the members have sent, which must fit in one record.
  static constexpr std::size_t kMaxBytes = 15 * kMiB;

  enum class State : std::uint8_t { kEmpty, kPreparingRebalance, kCompletingRebalance, kStable };
  static constexpr std::array<Text, 4> kStateNames{"Empty", "PreparingRebalance",
                                                   "CompletingRebalance", "Stable"};

  /// Writes the value, and calls back in a later poll. Writes end in order.
  using Store = std::function<Pending(const MembersValue&, std::function<void(Code)>)>;

  /// What the broker knows of a client beyond its request.
  struct Caller {
    Text client_id;
    Text host;
    Version version = 0;
  };

  /// `memory` must outlive it.
  Membership(Worker& worker, rocketnet::internal::ByteBudget& memory, Store store);

  [[nodiscard]] State state() const { return state_; }
  [[nodiscard]] Text state_name() const { return kStateNames.at(static_cast<std::size_t>(state_)); }
  [[nodiscard]] Text protocol_type() const { return protocol_type_; }
  [[nodiscard]] std::size_t size() const { return members_.size(); }
  /// Whether nobody is a member, or about to be one.
  [[nodiscard]] bool is_unused() const { return state_ == State::kEmpty && invited_.empty(); }

  [[nodiscard]] Pending join(const JoinGroup::Request& request, const Caller& caller,
                             std::function<void(JoinGroup::Response)> done);
  [[nodiscard]] Pending sync(const SyncGroup::Request& request,
                             std::function<void(SyncGroup::Response)> done);
  [[nodiscard]] Code heartbeat(const MemberName& name, std::int32_t generation);
  [[nodiscard]] Code leave(const MemberName& name);
  /// Whether that member may commit offsets now. Nobody, in generation -1, may if it is empty.
  [[nodiscard]] Code check_commit(const MemberName& name, std::int32_t generation);

  /// Its views last until the group changes.
  void describe(Arena& arena, DescribeGroups::Found& answer) const;
  /// The topics that its members read. Empty if they are not consumers, or it cannot tell.
  [[nodiscard]] std::optional<std::set<Text>> subscribed_topics() const;

  /// Replaces all its state, while the coordinator loads. `start_sessions` follows the last.
  void restore(const MembersValue& value);
  void start_sessions();
  /// Tells those who wait that this broker is no longer the coordinator.
  void abandon();

 private:
  /// The most that an id in `invited_` takes.
  static constexpr std::size_t kInvitationBytes = 384;

  using Charge = rocketnet::internal::ByteBudget::Charge;
  /// Each is a name and its metadata, in the order of the member's preference.
  using Protocols = std::vector<std::pair<std::string, std::string>>;

  struct Member {
    [[nodiscard]] NullableText instance() const {
      return instance_id ? NullableText(*instance_id) : NullableText();
    }
    /// Null unless it supports `protocol`.
    [[nodiscard]] const std::string* metadata_for(Text protocol) const;

    std::optional<std::string> instance_id;
    std::string client_id;
    std::string client_host;
    std::int32_t session_ms = 0;
    std::int32_t rebalance_ms = 0;
    Protocols protocols;
    std::string assignment;
    std::size_t bytes = 0;

    Time session_ends{};
    bool is_joining = false;  ///< It waits for the answer, and its session with it.
    bool is_syncing = false;
    bool has_synced = true;  ///< In this generation.
    bool can_skip_assignment = false;
    Completion<JoinGroup::Response> on_join;
    Completion<SyncGroup::Response> on_sync;
  };
  using Members = std::map<std::string, Member, std::less<>>;
  using Entry = Members::iterator;

  // membership.cc
  /// Errors: kUnknownMemberId, kFencedInstanceId.
  [[nodiscard]] Outcome<Entry> find(const MemberName& name);
  [[nodiscard]] Outcome<Entry> find(const MemberName& name, std::int32_t generation);
  void set_protocols(Member& member, Protocols protocols);
  void measure(Entry entry);
  void resize(std::size_t& part, std::size_t bytes);
  [[nodiscard]] bool has_room(std::size_t more_bytes) const;
  void remove(Entry entry);
  void refuse_waiting(Member& member, Code code);
  void renew_session(Member& member);
  void wake_by(Time time);
  void remove_overdue();
  [[nodiscard]] bool assign(List<SyncGroup::Assignment> assignments);
  void answer_sync(Member& member);
  void store();
  void on_stored(Code code);

  // membership_join.cc
  [[nodiscard]] Code check_join(const JoinGroup::Request& request, const Member* known) const;
  /// Finds or adds the member. Errors: those of `find` and `check_join`; kMemberIdRequired, whose
  /// message is the id.
  [[nodiscard]] Outcome<Entry> admit(const JoinGroup::Request& request, const Caller& caller);
  [[nodiscard]] Entry replace_static(Entry entry, std::string id);
  [[nodiscard]] std::string make_id(Text prefix);
  void rebalance();
  void begin_phase();
  void try_begin_generation();
  [[nodiscard]] std::string vote() const;
  void answer_join(Entry entry);

  Worker& worker_;
  rocketnet::internal::ByteBudget& memory_;
  const Store store_;
  Charge charge_;

  State state_ = State::kEmpty;
  std::int32_t generation_ = 0;
  std::string protocol_type_;
  std::string protocol_;
  std::string leader_;
  /// The id that a static leader had when it made the assignments.
  std::string assigner_;

  Members members_;
  std::map<std::string, std::string, std::less<>> static_ids_;  ///< By their instance ids.
  std::map<std::string, std::size_t, std::less<>> supporters_;  ///< Of each protocol.
  /// The ids that clients have been told to join with, and until when they may.
  std::map<std::string, Time, std::less<>> invited_;
  std::size_t joining_ = 0;

  /// When those who have not joined, or then have not synced, are removed.
  Time phase_ends_{};
  /// The first rebalance of an empty group waits until then for more members, but no longer than
  /// the second.
  Time gathers_until_{};
  Time gathering_ends_{};
  Pending storing_;
  rocketnet::Timer timer_;
  Time timer_due_ = Time::max();
};

/// The topics in a consumer's metadata. Empty if it is malformed.
[[nodiscard]] std::optional<std::set<Text>> topics_in(Text metadata);

}  // namespace rbmq::internal::kafka
