// How members join a group, and how a generation begins.

#include <fmt/core.h>

#include <algorithm>

#include "rbmq/kafka/membership.h"

namespace rbmq::internal::kafka {
namespace {

/// Members that start together then share one rebalance, and one that is alone hardly waits.
constexpr Duration kGatherPause = std::chrono::milliseconds(250);
constexpr Duration kMaxGathering = std::chrono::seconds(3);
constexpr std::size_t kMaxProtocols = 64;
constexpr std::size_t kMaxProtocolNameBytes = 255;
constexpr std::size_t kMaxIdPrefixBytes = 200;

}  // namespace

Pending Membership::join(const JoinGroup::Request& request, const Caller& caller,
                         std::function<void(JoinGroup::Response)> done) {
  const std::size_t before = members_.size();
  const Outcome<Entry> entry = admit(request, caller);
  if (!entry) {
    const bool is_invited = entry.error().code == Code::kMemberIdRequired;
    done({.error = entry.error().code,
          .member_id = is_invited ? Text(entry.error().message) : request.member.id});
    return {};
  }
  Member& member = (*entry)->second;
  const bool is_new = members_.size() > before;
  const bool is_replacement = !is_new && request.member.id.empty();

  Protocols protocols;
  for (const JoinGroup::Protocol& protocol : request.protocols) {
    if (std::ranges::count(protocols, protocol.name, &Protocols::value_type::first) == 0)
      protocols.emplace_back(protocol.name, text_of(protocol.metadata));
  }
  // A static member that restarts has forgotten what it owned, which is part of its metadata.
  const bool is_unchanged = !is_new && protocol_type_ == request.protocol_type &&
                            (is_replacement ? topics_in(protocols.front().second) ==
                                                  topics_in(member.protocols.front().second)
                                            : protocols == member.protocols);
  set_protocols(member, std::move(protocols));
  protocol_type_ = request.protocol_type;
  member.client_id = caller.client_id;
  member.client_host = caller.host;
  member.session_ms = request.session_timeout_ms;
  member.rebalance_ms =
      request.rebalance_timeout_ms < 0 ? member.session_ms : request.rebalance_timeout_ms;
  member.can_skip_assignment = caller.version >= 9;
  measure(*entry);

  refuse_waiting(member, Code::kRebalanceInProgress);
  Pending pending = member.on_join.bind(std::move(done));
  member.is_joining = true;
  ++joining_;

  const bool is_stable = state_ == State::kStable;
  if (is_unchanged && is_replacement && is_stable && vote() == protocol_) {
    store();
  } else if (is_unchanged && !is_replacement &&
             (state_ == State::kCompletingRebalance || (is_stable && (*entry)->first != leader_))) {
    answer_join(*entry);  // It has missed its answer. A leader joins to have partitions dealt anew.
  } else {
    const Time now = worker_.now();
    if (state_ == State::kEmpty) gathering_ends_ = now + kMaxGathering;
    if (is_new) gathers_until_ = std::min(now + kGatherPause, gathering_ends_);
    rebalance();
  }
  return pending;
}

Outcome<Membership::Entry> Membership::admit(const JoinGroup::Request& request,
                                             const Caller& caller) {
  const MemberName& name = request.member;
  const auto invited = name.instance_id ? invited_.end() : invited_.find(name.id);
  auto known = members_.end();
  if (!name.id.empty() && invited == invited_.end()) {
    const auto entry = find(name);
    if (!entry) return entry;
    known = *entry;
  } else if (name.instance_id && static_ids_.contains(*name.instance_id)) {
    known = members_.find(static_ids_.find(*name.instance_id)->second);
  }
  const bool is_known = known != members_.end();
  if (const Code code = check_join(request, is_known ? &known->second : nullptr);
      code != Code::kNone)
    return refuse({code});
  if (is_known) return name.id.empty() ? replace_static(known, make_id(*name.instance_id)) : known;

  if (invited != invited_.end()) {
    charge_.remove(kInvitationBytes);
    invited_.erase(invited);
    return members_.try_emplace(std::string(name.id)).first;
  }
  if (members_.size() + invited_.size() >= kMaxMembers) return refuse({Code::kGroupMaxSizeReached});
  std::string id = make_id(name.instance_id.value_or(caller.client_id));
  if (!name.instance_id && caller.version >= 4) {
    // A client that knows its id leaves no second member behind if it has to ask again.
    const Time lapses = worker_.now() + std::chrono::milliseconds(request.session_timeout_ms);
    invited_.emplace(id, lapses);
    charge_.add(kInvitationBytes);
    wake_by(lapses);
    return refuse(Code::kMemberIdRequired, std::move(id));
  }
  const Entry entry = members_.try_emplace(std::move(id)).first;
  if (name.instance_id) {
    entry->second.instance_id = *name.instance_id;
    static_ids_.emplace(*name.instance_id, entry->first);
  }
  return entry;
}

Code Membership::check_join(const JoinGroup::Request& request, const Member* known) const {
  if (request.session_timeout_ms < kMinSessionMs || request.session_timeout_ms > kMaxSessionMs)
    return Code::kInvalidSessionTimeout;
  const std::size_t others = members_.size() - (known != nullptr ? 1 : 0);
  const auto all_others_support = [&](const JoinGroup::Protocol& protocol) {
    const auto found = supporters_.find(protocol.name);
    const std::size_t own = known != nullptr && known->metadata_for(protocol.name) ? 1 : 0;
    return (found == supporters_.end() ? 0 : found->second) == others + own;
  };
  const auto is_too_long = [](Text name) { return name.size() > kMaxProtocolNameBytes; };
  if (request.protocol_type.empty() || is_too_long(request.protocol_type) ||
      std::ranges::any_of(request.protocols, is_too_long, &JoinGroup::Protocol::name) ||
      (others > 0 && request.protocol_type != protocol_type_) ||
      request.protocols.size() > kMaxProtocols ||
      std::ranges::none_of(request.protocols, all_others_support)) {
    return Code::kInconsistentGroupProtocol;
  }
  std::size_t bytes = known != nullptr ? 0 : sizeof(Members::value_type) + kInvitationBytes;
  for (const JoinGroup::Protocol& protocol : request.protocols) {
    bytes += 2 * protocol.name.size() + protocol.metadata.size();
  }
  const std::size_t held = known != nullptr ? known->bytes - known->assignment.size() : 0;
  return has_room(bytes - std::min(bytes, held)) ? Code::kNone : Code::kGroupMaxSizeReached;
}

Membership::Entry Membership::replace_static(Entry entry, std::string id) {
  refuse_waiting(entry->second, Code::kFencedInstanceId);
  if (entry->first == leader_) leader_ = id;
  static_ids_[*entry->second.instance_id] = id;
  auto node = members_.extract(entry);
  node.key() = std::move(id);
  return members_.insert(std::move(node)).position;
}

std::string Membership::make_id(Text prefix) {
  const std::uint64_t high = worker_.random_seed();
  const std::uint64_t low = worker_.random_seed();
  // The id must stay UTF-8, since a client may decode it before it sends it back.
  return fmt::format("{}-{:08x}-{:04x}-{:04x}-{:04x}-{:012x}",
                     prefix.size() <= kMaxIdPrefixBytes ? prefix : "member", high >> 32,
                     (high >> 16) & 0xffff, high & 0xffff, low >> 48, low & 0xffff'ffff'ffff);
}

void Membership::rebalance() {
  if (state_ != State::kPreparingRebalance) {
    state_ = State::kPreparingRebalance;
    storing_ = {};
    for (auto& [id, member] : members_) {
      if (member.is_syncing) refuse_waiting(member, Code::kRebalanceInProgress);
    }
    begin_phase();
  }
  try_begin_generation();
}

void Membership::begin_phase() {
  std::int32_t longest_ms = 1;
  for (const auto& [id, member] : members_) longest_ms = std::max(longest_ms, member.rebalance_ms);
  phase_ends_ = worker_.now() + std::chrono::milliseconds(longest_ms);
  wake_by(phase_ends_);
}

void Membership::try_begin_generation() {
  if (state_ != State::kPreparingRebalance) return;
  const Time now = worker_.now();
  if (now < phase_ends_ && !members_.empty()) {
    if (now < gathers_until_) return wake_by(std::min(gathers_until_, phase_ends_));
    if (joining_ < members_.size() || !invited_.empty()) return wake_by(phase_ends_);
  }
  for (auto entry = members_.begin(); entry != members_.end();) {
    const Entry current = entry++;
    // A static member keeps its place until its session ends.
    if (!current->second.is_joining && !current->second.instance_id) remove(current);
  }
  if (joining_ == 0 && !members_.empty()) {
    phase_ends_ = now + std::chrono::milliseconds(kMinSessionMs);
    return wake_by(phase_ends_);
  }
  gathers_until_ = gathering_ends_ = {};
  generation_ = generation_ == INT32_MAX ? 1 : generation_ + 1;
  if (members_.empty()) {
    state_ = State::kEmpty;
    return store();
  }
  state_ = State::kCompletingRebalance;
  protocol_ = vote();
  auto leader = members_.find(leader_);
  if (leader == members_.end() || !leader->second.is_joining) {
    leader =
        std::ranges::find_if(members_, [](const auto& entry) { return entry.second.is_joining; });
  }
  assigner_ = leader_ = leader->first;
  begin_phase();
  for (auto entry = members_.begin(); entry != members_.end(); ++entry) {
    entry->second.has_synced = false;
    entry->second.assignment = std::string();
    measure(entry);
    if (entry->second.is_joining) answer_join(entry);
  }
}

std::string Membership::vote() const {
  std::map<Text, std::size_t> votes;
  for (const auto& [id, member] : members_) {
    for (const auto& [name, metadata] : member.protocols) {
      if (supporters_.find(name)->second < members_.size()) continue;
      ++votes[name];
      break;
    }
  }
  return std::string(
      std::ranges::max_element(votes, {}, &decltype(votes)::value_type::second)->first);
}

void Membership::answer_join(Entry entry) {
  Member& member = entry->second;
  JoinGroup::Response response{0, Code::kNone, generation_, protocol_type_, protocol_, leader_};
  response.member_id = entry->first;
  std::vector<JoinGroup::Member> all;
  if (entry->first == leader_ && state_ == State::kStable && !member.can_skip_assignment) {
    // A static leader that has restarted must not assign again, so it is told of its former self.
    response.leader = assigner_;
  } else if (entry->first == leader_) {
    response.skip_assignment = state_ == State::kStable;
    for (const auto& [id, other] : members_) {
      all.push_back({{id, other.instance()}, bytes_of(*other.metadata_for(protocol_))});
    }
    response.members = all;
  }
  member.is_joining = false;
  --joining_;
  renew_session(member);
  member.on_join(response);
}

}  // namespace rbmq::internal::kafka
