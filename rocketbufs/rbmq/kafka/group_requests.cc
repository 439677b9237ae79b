// The requests about consumer groups and their members.

#include "base/text.h"
#include "rbmq/kafka/connection.h"
#include "rbmq/kafka/requests.h"

namespace rbmq::internal::kafka {
namespace {

/// What Kafka calls reading a group is being its member.
std::int32_t operations_on_group(const rocketnet::Rights& rights, Text group) {
  using namespace operations;
  return kDescribe | kDescribeConfigs | (rights.allows(Right::kWrite, group) ? kRead : 0) |
         (rights.allows(Right::kAdmin, group) ? kDelete | kAlterConfigs : 0);
}

/// The group that a member's request names.
/// Errors: those of `Coordinator::find`; kInvalidGroupId, kGroupAuthorizationFailed,
/// kUnknownMemberId.
Outcome<Group*> group_of_member(const Call& call, Text name) {
  if (name.empty()) return refuse({Code::kInvalidGroupId});
  auto group = call.check_group(Right::kWrite, name).and_then([&] {
    return call.context().coordinator.find(name);
  });
  if (group && *group == nullptr) return refuse({Code::kUnknownMemberId});
  return group;
}

/// The callback of a join or a sync. The group bounds the wait. If the broker drains first, or the
/// group's bound is absurd, the client is told to find its coordinator again.
template <class Response>
auto await_rebalance(Call& call, Response& response) {
  response.error = Code::kCoordinatorNotAvailable;
  call.set_long_poll();
  call.set_timeout(std::chrono::hours(1));
  return call.then([&call, &response](const Response& answer) {
    response = answer;
    call.reply();
  });
}

void find_coordinator(Call& call, std::int8_t type, FindCoordinator::Found& answer) {
  if (type == FindCoordinator::kOfTransaction) return call.refuse(answer, no_transactions());
  if (type != FindCoordinator::kOfGroup)
    return call.refuse(answer, {Code::kInvalidRequest, "only consumer groups have coordinators"});
  if (const auto allowed = call.check_sees_group(answer.key, Right::kWrite); !allowed)
    return call.refuse(answer, allowed.error());
  call.hold(call.context().coordinator.topic().find_coordinator(
      answer.key, call.then([&call, &answer](const Outcome<BrokerId>& broker) {
        if (!broker) return call.refuse(answer, broker.error());
        answer.address = call.connection().address_of(*broker);
        answer.address.host = call.arena().copy(answer.address.host);
        call.refuse(answer, answer.address.id != kNoBroker
                                ? Refusal{Code::kNone}
                                : Refusal{Code::kCoordinatorNotAvailable,
                                          "the group's coordinator is down, or has no Kafka port"});
      })));
}

std::set<std::string> folded_set(List<Text> words) {
  std::set<std::string> folded;
  for (const Text word : words) folded.insert(rocketnet::internal::folded(word));
  return folded;
}

}  // namespace

void serve(Call& call, const FindCoordinator::Request& request,
           FindCoordinator::Response& response) {
  response.only.key = request.key;
  response.all = call.arena().list<FindCoordinator::Found>(request.keys.size());
  for (std::size_t i = 0; i < request.keys.size(); ++i) response.all[i].key = request.keys[i];
  const std::span answers = call.version() < 4 ? std::span(&response.only, 1) : response.all;
  for (FindCoordinator::Found& answer : answers) answer.error = Code::kCoordinatorNotAvailable;
  call.in_steps(answers.size(), [&call, &request, answers](std::size_t i) {
    find_coordinator(call, request.type, answers[i]);
  });
}

void serve(Call& call, const JoinGroup::Request& request, JoinGroup::Response& response) {
  Coordinator& coordinator = call.context().coordinator;
  const bool may_be_first = request.member.id.empty() && !request.group.empty();
  const auto open = [&] { return coordinator.open(request.group); };
  const auto group = may_be_first ? call.check_group(Right::kWrite, request.group).and_then(open)
                                  : group_of_member(call, request.group);
  response.member_id = request.member.id;
  if (!group) {
    response.error = group.error().code;
    return;
  }
  const std::string& peer = call.connection().peer();
  const std::string host = "/" + peer.substr(0, peer.rfind(':'));
  call.hold((*group)->members.join(request, {call.client_id(), host, call.version()},
                                   await_rebalance(call, response)));
  coordinator.release(**group);
}

void serve(Call& call, const SyncGroup::Request& request, SyncGroup::Response& response) {
  const auto group = group_of_member(call, request.group);
  if (group) return call.hold((*group)->members.sync(request, await_rebalance(call, response)));
  // A client must join again if the coordinator has been reloading since it joined.
  const bool is_loading = group.error().code == Code::kCoordinatorLoadInProgress;
  response.error = is_loading ? Code::kRebalanceInProgress : group.error().code;
}

void serve(Call& call, const Heartbeat::Request& request, Heartbeat::Response& response) {
  const auto group = group_of_member(call, request.group);
  response.error =
      group ? (*group)->members.heartbeat(request.member, request.generation) : group.error().code;
  // Not every client expects the first here. Kafka reports success instead, but a broker that has
  // been cut off may load for ever, while the group goes on elsewhere.
  if (response.error == Code::kCoordinatorLoadInProgress)
    response.error = Code::kCoordinatorNotAvailable;
}

void serve(Call& call, const LeaveGroup::Request& request, LeaveGroup::Response& response) {
  const auto group = group_of_member(call, request.group);
  const auto leave = [&](const MemberName& name) {
    return group ? (*group)->members.leave(name) : group.error().code;
  };
  if (call.version() < 3) {
    response.error = leave({request.member_id, {}});
  } else if (!group && group.error().code != Code::kUnknownMemberId) {
    response.error = group.error().code;
  } else {
    response.members = call.arena().list<LeaveGroup::Member>(request.members.size());
    for (std::size_t i = 0; i < request.members.size(); ++i) {
      response.members[i] = {request.members[i].name, leave(request.members[i].name)};
    }
  }
}

void serve(Call& call, const ListGroups::Request& request, ListGroups::Response& response) {
  Coordinator& coordinator = call.context().coordinator;
  if (coordinator.topic().loading()) {
    response.error = Code::kCoordinatorLoadInProgress;
    return;
  }
  if (!request.types.empty() && !folded_set(request.types).contains("classic")) return;
  const std::set<std::string> states = folded_set(request.states);
  std::vector<ListGroups::Found> groups;
  coordinator.for_each([&](const Group& group) {
    if (!call.authorizer().sees_group(group.name)) return;
    const Text state = group.members.state_name();
    if (states.empty() || states.contains(rocketnet::internal::folded(state)))
      groups.push_back({group.name, group.members.protocol_type(), state, "classic"});
  });
  response.groups = groups;
  call.reply();
}

void serve(Call& call, const DescribeGroups::Request& request, DescribeGroups::Response& response) {
  const auto names = without_repeats(request.groups, [](Text name) { return name; });
  response.groups = call.arena().list<DescribeGroups::Found>(names.size());
  for (std::size_t i = 0; i < names.size(); ++i) {
    DescribeGroups::Found& answer = response.groups[i];
    answer.group = names[i];
    if (const auto allowed = call.check_sees_group(names[i]); !allowed) {
      call.refuse(answer, allowed.error());
      continue;
    }
    if (request.wants_rights)
      answer.rights = operations_on_group(call.connection().rights(), names[i]);
    const auto group = call.context().coordinator.find(names[i]);
    if (!group) {
      answer.error = group.error().code;
    } else if (*group != nullptr) {
      (*group)->members.describe(call.arena(), answer);
    } else {
      answer.state = "Dead";
      if (call.version() < 6) continue;
      // Tools print this message as it is.
      call.refuse(answer,
                  {Code::kGroupIdNotFound, "Group " + std::string(names[i]) + " not found."});
    }
  }
  call.reply();
}

void serve(Call& call, const DeleteGroups::Request& request, DeleteGroups::Response& response) {
  const auto names = without_repeats(request.groups, [](Text name) { return name; });
  response.groups = call.arena().list<DeleteGroups::Deleted>(names.size());
  for (std::size_t i = 0; i < names.size(); ++i) {
    response.groups[i] = {names[i], Code::kCoordinatorNotAvailable};
  }
  call.in_steps(names.size(), [&](std::size_t i) {
    DeleteGroups::Deleted& answer = response.groups[i];
    Coordinator& coordinator = call.context().coordinator;
    const auto group = call.check_group(Right::kAdmin, answer.group).and_then([&] {
      return coordinator.find(answer.group);
    });
    if (!group) {
      answer.error = group.error().code;
    } else if (*group == nullptr) {
      answer.error = Code::kGroupIdNotFound;
    } else if ((*group)->members.state() != Membership::State::kEmpty) {
      answer.error = Code::kNonEmptyGroup;
    } else if (!coordinator.is_backlogged()) {
      call.hold(
          coordinator.erase(**group, call.then([&answer](Code code) { answer.error = code; })));
    }
  });
}

}  // namespace rbmq::internal::kafka
