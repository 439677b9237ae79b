#include "replication/membership/condition.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <tuple>

namespace nessie::internal {
namespace {

/// The condition of each role's holder, or null if it is not among `members`.
std::vector<const NodeCondition*> by_role(const ClusterConfig& config, MemberList members) {
  std::vector<const NodeCondition*> conditions;
  for (const Role& role : config.roles) {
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
auto weigh_blame(const ClusterConfig& config, const Member& member,
                 const std::vector<const Member*>& all) {
  unsigned broken = 0;
  unsigned complaints = 0;
  bool heard = false;
  for (const Member* const other : all) {
    const bool complains = fails_to_reach(*other, member);
    broken += complains || fails_to_reach(member, *other) ? 1 : 0;
    complaints += complains ? 1 : 0;
    heard = heard || hears_from(config, *other, member.id);
  }
  const std::optional<unsigned> role = config.role_of(member.id);
  const int cheapness = !role ? 2 : *role >= config.data_nodes ? 1 : 0;
  const bool unreachable_by_all = complaints > 0 && !heard;
  return std::tuple(broken, unreachable_by_all, cheapness, complaints, member.id);
}

/// Whether a follower's old disk would be found out, were the shard taken over without its home.
bool followers_can_be_trusted(const ClusterConfig& config,
                              const std::vector<const NodeCondition*>& conditions, unsigned shard) {
  unsigned unconfirmed = 0;
  for (unsigned position = 0; position < follower_count(config); ++position) {
    const NodeCondition* const follower = conditions[follower_role(config, shard, position)];
    if (follower == nullptr || (follower->synced_shards & only(shard)) == 0) continue;
    if ((follower->unconfirmed_shards & only(shard)) == 0 || ++unconfirmed == 2) return true;
  }
  return false;
}

/// Whether the keys that `shard` has under `scheme` can be had without its home.
bool followers_suffice(const ClusterConfig& config,
                       const std::vector<const NodeCondition*>& conditions, RoleSet leaving,
                       unsigned shard, Scheme scheme, unsigned homes_down) {
  if (!followers_can_be_trusted(config, conditions, shard)) return false;
  const bool coded = scheme.kind == Scheme::Kind::kCoded;
  // A parity is of no use until it covers every shard.
  const RoleSet needed = coded ? ~RoleSet{0} >> (kMaxRoles - config.data_nodes) : only(shard);
  unsigned sources = 0;
  for (unsigned position = 0; position < scheme.extra; ++position) {
    const unsigned role = follower_role(config, shard, position);
    const NodeCondition* const follower = conditions[role];
    if (follower == nullptr) continue;
    if ((follower->synced_shards & ~follower->occupied_shards & only(shard)) != 0) return true;
    if ((leaving & only(role)) == 0 && (follower->synced_shards & needed) == needed) ++sources;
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
                      {"whole", condition.synced_shards},
                      {"occupied", condition.occupied_shards},
                      {"unreachable", condition.unreachable},
                      {"unconfirmed", condition.unconfirmed_shards},
                      {"intact", condition.intact},
                      {"held_up", condition.held_up},
                      {"generation", condition.generation},
                      {"resize_attempt", condition.resize_attempt},
                      {"resize_step", condition.resize_step},
                      {"memory_bytes", member.memory_bytes},
                      {"slots", member.slots}};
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
    member.condition.unconfirmed_shards = json.at("unconfirmed");
    member.condition.intact = json.at("intact");
    member.condition.held_up = json.at("held_up");
    member.condition.generation = json.at("generation");
    member.condition.resize_attempt = json.at("resize_attempt");
    member.condition.resize_step = json.at("resize_step");
    member.memory_bytes = json.at("memory_bytes");
    member.slots = json.at("slots");
    if (json.contains("unheard")) {
      member.condition.unheard = json["unheard"].get<std::vector<MemberId>>();
    }
    return member;
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  }
}

bool watches(const ClusterConfig& config, MemberId watcher, MemberId watched) {
  if (watcher == watched) return false;
  const std::optional<unsigned> own = config.role_of(watcher);
  const std::optional<unsigned> other = config.role_of(watched);
  if (!own) return other.has_value();
  // Homes watch each other, so a redundant node need only watch a home that is the only one.
  return *own < config.data_nodes || (config.data_nodes == 1 && other == 0U);
}

bool hears_from(const ClusterConfig& config, const Member& watcher, MemberId watched) {
  const auto& unheard = watcher.condition.unheard;
  return watches(config, watcher.id, watched) && unheard &&
         std::ranges::count(*unheard, watched) == 0;
}

std::vector<MemberId> find_unreachable(const ClusterConfig& config, MemberList members) {
  std::vector<MemberId> blamed;
  if (std::ranges::all_of(members, [](auto& one) { return one.condition.unreachable.empty(); })) {
    return blamed;
  }
  std::vector<const Member*> rest;
  for (const Member& member : members) rest.push_back(&member);
  while (!rest.empty()) {
    auto worst = weigh_blame(config, *rest.front(), rest);
    for (const Member* const one : rest) worst = std::max(worst, weigh_blame(config, *one, rest));
    if (std::get<0>(worst) == 0) break;
    blamed.push_back(std::get<4>(worst));
    std::erase_if(rest, [&](const Member* one) { return one->id == blamed.back(); });
  }
  return blamed;
}

Result<void> check_repaired(const ClusterConfig& config, MemberList members) {
  const std::vector<const NodeCondition*> conditions = by_role(config, members);
  const auto not_yet = [&](unsigned role, std::string_view why) {
    return fail(Errc::kWouldBlock, fmt::format("{} {}", config.name_of(role), why));
  };
  for (unsigned role = 0; role < conditions.size(); ++role) {
    if (config.roles[role].holder == 0) return not_yet(role, "is vacant");
    if (conditions[role] == nullptr) return not_yet(role, "does not answer");
    if (!conditions[role]->serving) return not_yet(role, "is being taken over");
  }
  for (unsigned shard = 0; shard < config.data_nodes; ++shard) {
    if (!conditions[shard]->restored) return not_yet(shard, "is restoring its values");
    for (unsigned position = 0; position < follower_count(config); ++position) {
      const unsigned role = follower_role(config, shard, position);
      if ((conditions[role]->synced_shards & only(shard)) == 0) {
        return not_yet(role, "is being sent its copies and parities");
      }
    }
  }
  return {};
}

Result<void> check_recoverable(const ClusterConfig& config, MemberList members, RoleSet leaving) {
  const std::vector<const NodeCondition*> conditions = by_role(config, members);
  const auto restored = [&](unsigned shard) {
    return conditions[shard] != nullptr && conditions[shard]->restored;
  };
  std::vector<unsigned> down;
  for (unsigned shard = 0; shard < config.data_nodes; ++shard) {
    const bool intact = conditions[shard] != nullptr && conditions[shard]->intact;
    if (!(restored(shard) || intact) || (leaving & only(shard)) != 0) down.push_back(shard);
  }
  for (const unsigned shard : down) {
    if (config.roles[shard].since == 0) continue;
    const unsigned depths =
        restored(shard) ? conditions[shard]->depths : config.recorded_depths(shard);
    for (const auto& [scheme, closing] : config.catalog.entries) {
      if (scheme.extra == 0 || (depths >> scheme.extra & 1) == 0 ||
          followers_suffice(config, conditions, leaving, shard, scheme,
                            static_cast<unsigned>(down.size()))) {
        continue;
      }
      return fail(Errc::kWouldBlock, fmt::format("the {} keys of {} would be lost",
                                                 to_string(scheme), config.name_of(shard)));
    }
  }
  return {};
}

}  // namespace nessie::internal
