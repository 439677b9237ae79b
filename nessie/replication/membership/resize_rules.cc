#include "replication/membership/resize_rules.h"

#include <fmt/core.h>

#include <algorithm>

#include "rocketnet/log.h"

namespace nessie::internal {
namespace {

/// The members that could take a role, but for the one at `retiring`.
std::vector<Role> idle_spares(const ClusterConfig& config, MemberList members,
                              const std::string& retiring) {
  std::vector<Role> spares;
  for (const Member& member : members) {
    const auto at_its_address = [&](const Role& role) { return role.address == member.address; };
    // A node that was killed and started again is listed twice until its old lease expires.
    if (member.condition.stopping || member.address == retiring ||
        std::ranges::any_of(config.roles, at_its_address) ||
        std::ranges::any_of(spares, at_its_address)) {
      continue;
    }
    spares.push_back({member.id, member.address});
  }
  return spares;
}

void retire_members_at(ClusterConfig& config, MemberList members, const std::string& address) {
  for (const Member& member : members) {
    if (member.address == address) config.retired.push_back(member.id);
  }
  while (config.retired.size() > kMaxRoles) config.retired.erase(config.retired.begin());
}

std::optional<ClusterConfig> begin_attempt(ClusterConfig config, MemberList members) {
  Result<std::vector<Role>> roles = plan_roles(config, members);
  if (!roles) return std::nullopt;
  Resize& resize = config.resize;
  resize.attempt = ++config.epoch;
  resize.step = 0;
  resize.roles = std::move(*roles);
  for (Role& role : resize.roles) role.since = role.disk_term = resize.attempt;
  // The keys that one home has lost would belong to any of the new ones.
  ToleranceRecord first{.depths = config.presumed_depths()};
  for (const ToleranceRecord& record : config.tolerance_records) first.wiped |= record.wiped;
  resize.tolerance_records.assign(std::size_t{resize.data_nodes} * config.groups, first);
  return config;
}

}  // namespace

void end_attempt(ClusterConfig& config) {
  if (config.resizing()) ++config.epoch;
}

void fail_resize(ClusterConfig& config, std::string why) {
  end_attempt(config);
  config.resize = {.failure = std::move(why)};
}

Result<void> request_resize(ClusterConfig& config, MemberList members, unsigned data_nodes) {
  if (auto fits = config.check_data_nodes(data_nodes); !fits) return fits;
  if (config.resize.data_nodes == data_nodes) return {};
  const std::size_t possible = config.data_nodes + idle_spares(config, members, {}).size();
  if (data_nodes > possible) {
    return fail(Errc::kInvalidArgument,
                fmt::format("the store has too few spares for {} data nodes; first start {} more "
                            "with the same flags",
                            data_nodes, data_nodes - possible));
  }
  end_attempt(config);
  config.resize = {.data_nodes = data_nodes != config.data_nodes ? data_nodes : 0};
  return {};
}

Result<void> request_retirement(ClusterConfig& config, MemberList members,
                                const std::string& address) {
  if (std::ranges::count(members, address, &Member::address) == 0) {
    return fail(Errc::kNotFound, "no running node of the store has the address " +
                                     rocketnet::quote(address) +
                                     "; give it as `nessie status` shows it");
  }
  if (config.resize.retiring == address) return {};
  if (config.resize.data_nodes != 0) {
    return fail(Errc::kExists, "the store's data nodes are being changed; wait for that to end");
  }
  config.resize = {};
  const auto role = std::ranges::find(config.roles, address, &Role::address);
  if (role == config.roles.end()) {
    retire_members_at(config, members, address);
    return {};
  }
  unsigned data_nodes = config.data_nodes;
  if (idle_spares(config, members, address).empty()) {
    const bool is_home = role < config.roles.begin() + data_nodes;
    if (!is_home || !config.check_data_nodes(--data_nodes)) {
      return fail(Errc::kInvalidArgument,
                  "the store cannot do with one node less; first start a spare to take its role");
    }
  }
  config.resize = {.data_nodes = data_nodes, .retiring = address};
  return {};
}

Result<std::vector<Role>> plan_roles(const ClusterConfig& config, MemberList members) {
  if (auto repaired = check_repaired(config, members); !repaired) return fail(repaired.error());
  const std::vector<MemberId> unreachable = find_unreachable(config, members);
  for (const Member& member : members) {
    const bool reached = std::ranges::count(unreachable, member.id) == 0;
    if (reached && !member.condition.stopping) continue;
    return fail(Errc::kWouldBlock,
                "node " + member.address + (reached ? " is stopping" : " is unreachable"));
  }
  const Resize& resize = config.resize;
  std::vector<Role> homes;  // In order of preference.
  for (const Role& role : std::span(config.roles).first(config.data_nodes)) {
    if (role.address != resize.retiring) homes.push_back({role.holder, role.address});
  }
  std::ranges::copy(idle_spares(config, members, resize.retiring), std::back_inserter(homes));
  std::vector<Role> roles = homes;
  roles.resize(resize.data_nodes);
  for (const Role& role : std::span(config.roles).subspan(config.data_nodes)) {
    if (role.address != resize.retiring) {
      roles.push_back({role.holder, role.address});
    } else {
      roles.push_back(homes.size() > resize.data_nodes ? homes.back() : Role());
    }
  }
  if (std::ranges::count(roles, 0U, &Role::holder) == 0) return roles;
  return fail(Errc::kWouldBlock, "there are too few spares");
}

std::optional<ClusterConfig> next_resize_step(const ClusterConfig& config, MemberList members) {
  const Resize& resize = config.resize;
  if (resize.data_nodes == 0) return std::nullopt;
  if (!config.resizing()) return begin_attempt(config, members);

  const std::vector<MemberId> unreachable = find_unreachable(config, members);
  const auto has_failed = [&](const Role& role) {
    const Member* const member = find_member(members, role.holder);
    return member == nullptr || member->condition.stopping ||
           std::ranges::count(unreachable, role.holder) != 0;
  };
  ClusterConfig next = config;
  if (std::ranges::any_of(config.roles, has_failed) ||
      std::ranges::any_of(resize.roles, has_failed)) {
    end_attempt(next);
    return next;
  }
  const auto is_ready = [&](const Role& role) {
    return find_member(members, role.holder)->condition.resize_attempt == resize.attempt;
  };
  const auto has_done_step = [&](const Role& role) {
    return is_ready(role) &&
           find_member(members, role.holder)->condition.resize_step == resize.step;
  };
  if (!std::ranges::all_of(resize.roles, is_ready) ||
      !std::ranges::all_of(std::span(config.roles).first(config.data_nodes), has_done_step)) {
    return std::nullopt;
  }
  if (resize.phase() != Resize::Phase::kFrozen) {
    ++next.resize.step;
    return next;
  }
  next = config.resized();
  ++next.epoch;
  if (!resize.retiring.empty()) retire_members_at(next, members, resize.retiring);
  return next;
}

}  // namespace nessie::internal
