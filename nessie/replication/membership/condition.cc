#include "replication/membership/condition.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <tuple>

#include "replication/log.h"

namespace nessie::internal {
namespace {

/// The condition of each role's holder, or null if it is not among `members`.
std::vector<const NodeCondition*> by_role(const ClusterConfig& cluster_config, MemberList members) {
  std::vector<const NodeCondition*> conditions;
  for (const Role& role : cluster_config.roles) {
    const Member* const holder = find_member(members, role.holder);
    conditions.push_back(holder != nullptr ? &holder->condition : nullptr);
  }
  return conditions;
}

bool fails_to_reach(const Member& from, const Member& to) {
  return std::ranges::count(from.condition.unreachable, to.id) != 0;
}

/// How likely it is that `member` is the cause. Its first part counts its connections that fail.
/// Where the evidence is even, the blame goes to the one whose replacement costs least.
auto weigh_blame(const ClusterConfig& cluster_config, const Member& member,
                 const std::vector<const Member*>& all) {
  unsigned broken = 0;
  unsigned complaints = 0;
  bool vouched_for = false;
  for (const Member* const other : all) {
    const bool complains = fails_to_reach(*other, member);
    broken += complains || fails_to_reach(member, *other) ? 1 : 0;
    complaints += complains ? 1 : 0;
    vouched_for = vouched_for || vouches_for(cluster_config, *other, member.id);
  }
  const std::optional<unsigned> role = cluster_config.role_of(member.id);
  const int cheapness = !role ? 2 : *role >= cluster_config.data_nodes ? 1 : 0;
  const bool shunned_by_all = complaints > 0 && !vouched_for;
  return std::tuple(broken, shunned_by_all, cheapness, complaints, member.id);
}

/// Whether the keys that `shard` has under `scheme` can be had without its home.
bool followers_suffice(const ClusterConfig& cluster_config,
                       const std::vector<const NodeCondition*>& conditions, RoleSet leaving,
                       unsigned shard, Scheme scheme, unsigned homes_down) {
  const bool coded = scheme.kind == Scheme::Kind::kCoded;
  // A parity is of no use until it covers every shard.
  const RoleSet needed =
      coded ? ~RoleSet{0} >> (kMaxRoles - cluster_config.data_nodes) : only(shard);
  unsigned sources = 0;
  for (unsigned position = 0; position < scheme.extra; ++position) {
    const unsigned role = follower_role(cluster_config, shard, position);
    const NodeCondition* const follower = conditions[role];
    if (follower == nullptr) continue;
    if ((follower->whole_shards & ~follower->occupied_shards & only(shard)) != 0) return true;
    if ((leaving & only(role)) == 0 && (follower->whole_shards & needed) == needed) ++sources;
  }
  return sources >= (coded ? std::min<unsigned>(scheme.data, homes_down) : 1);
}

}  // namespace

const Member* find_member(MemberList members, MemberId id) {
  const auto found = std::ranges::find(members, id, &Member::id);
  return found == members.end() ? nullptr : &*found;
}

std::string encode_member(const Member& member) {
  const NodeCondition& condition = member.condition;
  nlohmann::json json{{"id", member.id},
                      {"address", member.address},
                      {"serving", condition.serving},
                      {"restored", condition.restored},
                      {"stopping", condition.stopping},
                      {"depths", condition.depths},
                      {"whole", condition.whole_shards},
                      {"occupied", condition.occupied_shards},
                      {"unreachable", condition.unreachable}};
  if (condition.unheard) json["unheard"] = *condition.unheard;
  return json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::optional<Member> decode_member(std::string_view text) {
  try {
    const auto json = nlohmann::json::parse(text);
    Member member{json.at("id"),
                  json.at("address"),
                  {json.at("serving"), json.at("restored"), json.at("stopping"), json.at("depths"),
                   json.at("whole"), json.at("occupied"),
                   json.at("unreachable").get<std::vector<MemberId>>()}};
    if (json.contains("unheard")) {
      member.condition.unheard = json["unheard"].get<std::vector<MemberId>>();
    }
    return member;
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  }
}

bool watches(const ClusterConfig& cluster_config, MemberId watcher, MemberId watched) {
  if (watcher == watched) return false;
  const std::optional<unsigned> own = cluster_config.role_of(watcher);
  const std::optional<unsigned> other = cluster_config.role_of(watched);
  if (!own) return other.has_value();
  // Homes watch each other, so a redundant node need only watch a home that is the only one.
  return *own < cluster_config.data_nodes || (cluster_config.data_nodes == 1 && other == 0U);
}

bool vouches_for(const ClusterConfig& cluster_config, const Member& watcher, MemberId watched) {
  const auto& unheard = watcher.condition.unheard;
  return watches(cluster_config, watcher.id, watched) && unheard &&
         std::ranges::count(*unheard, watched) == 0;
}

std::vector<MemberId> find_unreachable(const ClusterConfig& cluster_config, MemberList members) {
  std::vector<MemberId> blamed;
  if (std::ranges::all_of(members, [](auto& one) { return one.condition.unreachable.empty(); })) {
    return blamed;
  }
  std::vector<const Member*> rest;
  for (const Member& member : members) rest.push_back(&member);
  while (!rest.empty()) {
    auto worst = weigh_blame(cluster_config, *rest.front(), rest);
    for (const Member* const one : rest)
      worst = std::max(worst, weigh_blame(cluster_config, *one, rest));
    if (std::get<0>(worst) == 0) break;
    blamed.push_back(std::get<4>(worst));
    std::erase_if(rest, [&](const Member* one) { return one->id == blamed.back(); });
  }
  return blamed;
}

Result<void> check_whole(const ClusterConfig& cluster_config, MemberList members) {
  const std::vector<const NodeCondition*> conditions = by_role(cluster_config, members);
  const auto not_yet = [&](unsigned role, std::string_view why) {
    return fail(Errc::kWouldBlock, fmt::format("{} {}", cluster_config.name_of(role), why));
  };
  for (unsigned role = 0; role < conditions.size(); ++role) {
    if (cluster_config.roles[role].holder == 0) return not_yet(role, "is vacant");
    if (conditions[role] == nullptr) return not_yet(role, "does not answer");
    if (!conditions[role]->serving) return not_yet(role, "is being taken over");
  }
  for (unsigned shard = 0; shard < cluster_config.data_nodes; ++shard) {
    if (!conditions[shard]->restored) return not_yet(shard, "is restoring its values");
    for (unsigned position = 0; position < follower_count(cluster_config); ++position) {
      const unsigned role = follower_role(cluster_config, shard, position);
      if ((conditions[role]->whole_shards & only(shard)) == 0) {
        return not_yet(role, "is being sent its copies and parities");
      }
    }
  }
  return {};
}

Result<void> check_recoverable(const ClusterConfig& cluster_config, MemberList members,
                               RoleSet leaving) {
  const std::vector<const NodeCondition*> conditions = by_role(cluster_config, members);
  const auto restored = [&](unsigned shard) {
    return conditions[shard] != nullptr && conditions[shard]->restored;
  };
  std::vector<unsigned> down;
  for (unsigned shard = 0; shard < cluster_config.data_nodes; ++shard) {
    if (!restored(shard) || (leaving & only(shard)) != 0) down.push_back(shard);
  }
  for (const unsigned shard : down) {
    if (cluster_config.roles[shard].since == 0) continue;
    const unsigned depths =
        restored(shard) ? conditions[shard]->depths : cluster_config.inventories[shard].depths;
    for (const auto& [scheme, closing] : cluster_config.catalogue.entries) {
      if (scheme.extra == 0 || (depths >> scheme.extra & 1) == 0 ||
          followers_suffice(cluster_config, conditions, leaving, shard, scheme,
                            static_cast<unsigned>(down.size()))) {
        continue;
      }
      return fail(Errc::kWouldBlock, fmt::format("the {} keys of {} would be lost",
                                                 to_string(scheme), cluster_config.name_of(shard)));
    }
  }
  return {};
}

}  // namespace nessie::internal
