// A group's members, sessions and assignments. How they join is in membership_join.cc.

#include "rbmq/kafka/membership.h"

namespace rbmq::internal::kafka {

std::optional<std::set<Text>> topics_in(Text metadata) {
  Arena arena;
  Codec codec(bytes_of(metadata), arena);
  Version version = 0;
  List<Text> topics;
  if (codec(version)(topics).failed()) return {};
  return std::set<Text>(topics.begin(), topics.end());
}

const std::string* Membership::Member::metadata_for(Text protocol) const {
  for (const auto& [name, metadata] : protocols) {
    if (name == protocol) return &metadata;
  }
  return nullptr;
}

Membership::Membership(Worker& worker, rocketnet::internal::ByteBudget& memory, Store store)
    : worker_(worker),
      memory_(memory),
      store_(std::move(store)),
      charge_(memory),
      timer_(worker, [this] { remove_overdue(); }) {}

// Members

Outcome<Membership::Entry> Membership::find(const MemberName& name) {
  if (name.instance_id) {
    const auto known = static_ids_.find(*name.instance_id);
    if (known == static_ids_.end()) return refuse({Code::kUnknownMemberId});
    if (known->second != name.id) return refuse({Code::kFencedInstanceId});
  }
  const auto entry = members_.find(name.id);
  if (entry == members_.end()) return refuse({Code::kUnknownMemberId});
  return entry;
}

Outcome<Membership::Entry> Membership::find(const MemberName& name, std::int32_t generation) {
  auto entry = find(name);
  if (entry && generation != generation_) return refuse({Code::kIllegalGeneration});
  return entry;
}

void Membership::set_protocols(Member& member, Protocols protocols) {
  for (const auto& [name, metadata] : member.protocols) {
    if (--supporters_[name] == 0) supporters_.erase(name);
  }
  member.protocols = std::move(protocols);
  for (const auto& [name, metadata] : member.protocols) ++supporters_[name];
}

void Membership::measure(Entry entry) {
  const Member& member = entry->second;
  // The ids and the names of protocols are keys of other maps too.
  std::size_t bytes = sizeof(Members::value_type) + 2 * entry->first.size() +
                      2 * member.instance().value_or("").size() + member.client_id.size() +
                      member.assignment.size();
  for (const auto& [name, metadata] : member.protocols) {
    bytes += sizeof(Protocols::value_type) + 2 * name.size() + metadata.size();
  }
  resize(entry->second.bytes, bytes);
}

void Membership::resize(std::size_t& part, std::size_t bytes) {
  charge_.resize(charge_.bytes() - std::exchange(part, bytes) + bytes);
}

bool Membership::has_room(std::size_t more_bytes) const {
  return more_bytes == 0 ||
         (more_bytes <= memory_.left() && charge_.bytes() + more_bytes <= kMaxBytes);
}

void Membership::remove(Entry entry) {
  Member& member = entry->second;
  refuse_waiting(member, Code::kUnknownMemberId);
  set_protocols(member, {});
  resize(member.bytes, 0);
  if (member.instance_id) static_ids_.erase(*member.instance_id);
  members_.erase(entry);
}

void Membership::refuse_waiting(Member& member, Code code) {
  if (std::exchange(member.is_joining, false)) {
    --joining_;
    member.on_join({.error = code});
  }
  if (std::exchange(member.is_syncing, false)) member.on_sync({.error = code});
  renew_session(member);
}

Code Membership::leave(const MemberName& name) {
  if (const auto invited = invited_.find(name.id); invited != invited_.end()) {
    charge_.remove(kInvitationBytes);
    invited_.erase(invited);
    try_begin_generation();
    return Code::kNone;
  }
  MemberName leaver = name;
  if (name.id.empty() && name.instance_id) {  // An operator removes a static member so.
    const auto known = static_ids_.find(*name.instance_id);
    if (known != static_ids_.end()) leaver.id = known->second;
  }
  const auto entry = find(leaver);
  if (!entry) return entry.error().code;
  remove(*entry);
  rebalance();
  return Code::kNone;
}

// Sessions

Code Membership::heartbeat(const MemberName& name, std::int32_t generation) {
  const auto entry = find(name, generation);
  if (!entry) return entry.error().code;
  renew_session((*entry)->second);
  return state_ == State::kPreparingRebalance ? Code::kRebalanceInProgress : Code::kNone;
}

Code Membership::check_commit(const MemberName& name, std::int32_t generation) {
  if (generation < 0 && state_ == State::kEmpty) return Code::kNone;
  const auto entry = find(name, generation);
  if (!entry) return entry.error().code;
  // Nobody owns a partition in this generation yet. Before it begins, the last owners still do.
  if (state_ == State::kCompletingRebalance) return Code::kRebalanceInProgress;
  renew_session((*entry)->second);
  return Code::kNone;
}

void Membership::renew_session(Member& member) {
  member.session_ends = worker_.now() + std::chrono::milliseconds(member.session_ms);
  wake_by(member.session_ends);
}

void Membership::wake_by(Time time) {
  if (time >= timer_due_) return;
  timer_due_ = time;
  timer_.start(std::max(time - worker_.now(), Duration::zero()));
}

void Membership::remove_overdue() {
  timer_due_ = Time::max();
  const Time now = worker_.now();
  Time next = Time::max();
  const auto has_passed = [&](Time time) {
    if (time > now) next = std::min(next, time);
    return time <= now;
  };
  const std::size_t lapsed = std::erase_if(
      invited_, [&](const auto& invitation) { return has_passed(invitation.second); });
  charge_.remove(lapsed * kInvitationBytes);

  const std::size_t before = members_.size();
  for (auto entry = members_.begin(); entry != members_.end();) {
    const Member& member = entry->second;
    const bool owes_sync = !member.has_synced && state_ != State::kPreparingRebalance;
    const bool is_overdue =
        !member.is_joining && !member.is_syncing &&
        (has_passed(member.session_ends) || (owes_sync && has_passed(phase_ends_)));
    const Entry current = entry++;
    if (is_overdue) remove(current);
  }
  wake_by(next);
  if (members_.size() < before) return rebalance();
  try_begin_generation();
}

// Assignments

Pending Membership::sync(const SyncGroup::Request& request,
                         std::function<void(SyncGroup::Response)> done) {
  const auto entry = find(request.member, request.generation);
  Code error = entry ? Code::kNone : entry.error().code;
  if (entry && (request.protocol_type.value_or(protocol_type_) != protocol_type_ ||
                request.protocol.value_or(protocol_) != protocol_)) {
    error = Code::kInconsistentGroupProtocol;
  } else if (entry && state_ == State::kPreparingRebalance) {
    error = Code::kRebalanceInProgress;
  }
  if (error != Code::kNone) {
    done({.error = error});
    return {};
  }
  Member& member = (*entry)->second;
  if (member.is_syncing) member.on_sync({.error = Code::kRebalanceInProgress});
  Pending pending = member.on_sync.bind(std::move(done));
  member.is_syncing = member.has_synced = true;
  if (state_ == State::kStable) {
    answer_sync(member);
  } else if ((*entry)->first == leader_ && !storing_) {
    if (assign(request.assignments)) {
      store();
    } else {
      on_stored(Code::kGroupMaxSizeReached);
    }
  }
  return pending;
}

bool Membership::assign(List<SyncGroup::Assignment> assignments) {
  std::size_t bytes = 0;
  for (const SyncGroup::Assignment& given : assignments) bytes += given.assignment.size();
  if (!has_room(bytes)) return false;
  for (const SyncGroup::Assignment& given : assignments) {
    const auto entry = members_.find(given.member_id);
    if (entry == members_.end()) continue;
    entry->second.assignment = text_of(given.assignment);
    measure(entry);
  }
  return true;
}

void Membership::answer_sync(Member& member) {
  member.is_syncing = false;
  renew_session(member);
  member.on_sync({0, Code::kNone, protocol_type_, protocol_, bytes_of(member.assignment)});
}

// Storing

void Membership::store() {
  std::vector<MembersValue::Member> members;
  members.reserve(members_.size());
  for (const auto& [id, member] : members_) {
    members.push_back({{id, member.instance()},
                       member.client_id,
                       member.client_host,
                       member.rebalance_ms,
                       member.session_ms,
                       bytes_of(*member.metadata_for(protocol_)),
                       bytes_of(member.assignment)});
  }
  MembersValue value{protocol_type_, generation_, {}, {}, time_of_day(worker_), members};
  if (!members.empty()) {
    value.protocol = protocol_;
    value.leader = leader_;
  }
  // A later write holds all that an earlier one does, so it answers for both.
  storing_ = store_(value, [this](Code code) { on_stored(code); });
}

void Membership::on_stored(Code code) {
  storing_ = {};
  const bool completes = state_ == State::kCompletingRebalance;
  if (completes && code == Code::kNone) state_ = State::kStable;
  for (auto entry = members_.begin(); entry != members_.end(); ++entry) {
    Member& member = entry->second;
    if (!member.is_joining && !member.is_syncing) continue;
    if (code != Code::kNone) refuse_waiting(member, code);
    if (member.is_syncing) answer_sync(member);
    if (member.is_joining) answer_join(entry);  // It has taken a static member's place.
  }
  if (completes && code != Code::kNone) rebalance();
}

void Membership::restore(const MembersValue& value) {
  members_.clear();
  static_ids_.clear();
  supporters_.clear();
  charge_.resize(0);
  state_ = value.members.empty() ? State::kEmpty : State::kStable;
  generation_ = value.generation;
  protocol_type_ = value.protocol_type;
  protocol_ = value.protocol.value_or("");
  assigner_ = leader_ = value.leader.value_or("");
  for (const MembersValue::Member& stored : value.members) {
    const Entry entry = members_.try_emplace(std::string(stored.name.id)).first;
    Member& member = entry->second;
    if (stored.name.instance_id) {
      member.instance_id = *stored.name.instance_id;
      static_ids_[*member.instance_id] = entry->first;
    }
    member.client_id = stored.client_id;
    member.client_host = stored.client_host;
    member.session_ms = stored.session_timeout_ms;
    member.rebalance_ms = stored.rebalance_timeout_ms;
    member.assignment = text_of(stored.assignment);
    set_protocols(member, {{protocol_, std::string(text_of(stored.metadata))}});
    measure(entry);
  }
}

void Membership::start_sessions() {
  for (auto& [id, member] : members_) renew_session(member);
}

void Membership::abandon() {
  for (auto& [id, member] : members_) refuse_waiting(member, Code::kNotCoordinator);
}

// Descriptions

void Membership::describe(Arena& arena, DescribeGroups::Found& answer) const {
  const bool is_stable = state_ == State::kStable;
  answer.state = state_name();
  answer.protocol_type = protocol_type_;
  if (is_stable) answer.protocol = protocol_;
  answer.members = arena.list<DescribeGroups::Member>(members_.size());
  auto described = answer.members.begin();
  for (const auto& [id, member] : members_) {
    *described = {{id, member.instance()}, member.client_id, member.client_host};
    if (is_stable) {
      described->metadata = bytes_of(*member.metadata_for(protocol_));
      described->assignment = bytes_of(member.assignment);
    }
    ++described;
  }
}

std::optional<std::set<Text>> Membership::subscribed_topics() const {
  std::set<Text> all;
  for (const auto& [id, member] : members_) {
    auto topics = topics_in(member.protocols.front().second);
    if (protocol_type_ != "consumer" || !topics) return {};
    all.merge(*topics);
  }
  return all;
}

}  // namespace rbmq::internal::kafka
