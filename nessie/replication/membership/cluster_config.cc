#include "replication/membership/cluster_config.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>

#include "nessie/node.h"

namespace nessie::internal {
namespace {

constexpr int kClusterConfigFormat = 2;
constexpr std::chrono::seconds kShortestLease{2};  // etcd's own, at its default election timeout.
constexpr std::chrono::seconds kMaxLease{3600};

Result<void> check_shape(const ClusterConfig& config) {
  if (config.data_nodes == 0) {
    return fail(Errc::kInvalidArgument,
                "--etcd needs --data-nodes: how many nodes are to be homes of keys");
  }
  if (std::uint64_t{config.data_nodes} + config.redundant_nodes > kMaxRoles) {
    return fail(
        Errc::kInvalidArgument,
        fmt::format("--data-nodes and --redundant-nodes may come to {} at most", kMaxRoles));
  }
  if (config.groups == 0 || std::uint64_t{config.data_nodes} * config.groups > kMaxNodes) {
    return fail(Errc::kInvalidArgument, fmt::format("a store has 1 to {} shards", kMaxNodes));
  }
  if (config.lease < kShortestLease || config.lease > kMaxLease) {
    return fail(Errc::kInvalidArgument, "--lease must be whole seconds, from 2s to 1h");
  }
  return {};
}

Result<void> check_fit(const ClusterConfig& config, Scheme scheme) {
  const auto refuse = [&](unsigned needed, std::string_view what, unsigned present) {
    return fail(Errc::kInvalidArgument, fmt::format("{} needs {} {}, and this store has {}",
                                                    to_string(scheme), needed, what, present));
  };
  // A caller or a peer can fill the fields in any way; only a real scheme survives being spelled.
  if (parse_scheme(to_string(scheme)) != scheme) {
    return fail(Errc::kInvalidArgument, "that is not a scheme; make one with parse_scheme");
  }
  if (scheme.extra > SchemeCatalog::kMaxExtra) {
    return fail(Errc::kInvalidArgument,
                fmt::format("a scheme has at most {} copies or {} parities",
                            SchemeCatalog::kMaxExtra + 1, SchemeCatalog::kMaxExtra));
  }
  if (scheme.kind == Scheme::Kind::kCoded) {
    if (scheme.data > config.data_nodes) {
      return refuse(scheme.data, "data nodes", config.data_nodes);
    }
    if (scheme.extra > config.redundant_nodes) {
      return refuse(scheme.extra, "redundant nodes", config.redundant_nodes);
    }
  }
  const unsigned roles = config.data_nodes + config.redundant_nodes;
  if (scheme.extra >= roles) return refuse(scheme.extra + 1U, "data and redundant nodes", roles);
  return {};
}

auto entry_of(SchemeCatalog& catalog, Scheme scheme) {
  return std::ranges::find(catalog.entries, scheme, &SchemeCatalog::Entry::scheme);
}

rocketnet::Failure no_such(Scheme scheme) {
  return fail(Errc::kNotFound,
              fmt::format("the store has no scheme {0}; `nessie scheme create ADDR "
                          "{0}` adds it",
                          to_string(scheme)));
}

/// Throws what nlohmann-json and `must` throw.
ClusterConfig read_cluster_config(const nlohmann::json& json) {
  const auto scheme_at = [](const nlohmann::json& text) {
    return rocketnet::must(parse_scheme(text.get<std::string>()));
  };
  ClusterConfig config;
  config.store = json.at("store");
  config.data_nodes = json.at("data_nodes");
  config.redundant_nodes = json.at("redundant_nodes");
  config.lease = std::chrono::seconds(json.at("lease_seconds").get<std::int64_t>());
  config.memory_bytes = json.at("memory_bytes");
  config.slots = json.at("slots");
  config.groups = json.value("groups", 1U);
  config.epoch = json.at("epoch");
  config.catalog = {.entries = {}, .default_scheme = scheme_at(json.at("default_scheme"))};
  rocketnet::must(check_shape(config));
  for (const auto& role : json.at("roles")) {
    config.roles.push_back({role.at("holder"), role.at("address"), role.at("since"),
                            role.at("inherited"), role.value("donor", MemberId{0}),
                            role.value("donor_address", "")});
  }
  for (const auto& one : json.at("inventories")) {
    config.tolerance_records.push_back({one.at("edition"), one.at("depths"), one.at("wiped")});
  }
  for (const auto& entry : json.at("schemes")) {
    const Scheme scheme = scheme_at(entry.at("scheme"));
    rocketnet::must(check_fit(config, scheme));
    config.catalog.entries.push_back({scheme, entry.at("closing")});
  }
  return config;
}

}  // namespace

const SchemeCatalog::Entry* SchemeCatalog::find(Scheme scheme) const {
  const auto found = std::ranges::find(entries, scheme, &Entry::scheme);
  return found == entries.end() ? nullptr : &*found;
}

std::string ClusterConfig::name_of(unsigned role) const {
  return role < data_nodes ? fmt::format("data {}", role)
                           : fmt::format("redundant {}", role - data_nodes);
}

unsigned ClusterConfig::recorded_depths(unsigned role) const {
  unsigned depths = 0;
  for (unsigned group = 0; group < groups; ++group) {
    depths |= tolerance_records[shard_of(role, group)].depths;
  }
  return depths;
}

unsigned ClusterConfig::presumed_depths() const {
  return (1U << catalog.default_scheme.extra) & ~1U;
}

Result<void> ClusterConfig::create(Scheme scheme) {
  if (auto fits = check_fit(*this, scheme); !fits) return fits;
  if (const auto entry = entry_of(catalog, scheme); entry != catalog.entries.end()) {
    entry->closing = false;
  } else if (catalog.entries.size() >= SchemeCatalog::kMaxSchemes) {
    return fail(Errc::kLimit, fmt::format("a store has at most {} schemes; drop one first",
                                          SchemeCatalog::kMaxSchemes));
  } else {
    catalog.entries.push_back({scheme});
  }
  return {};
}

Result<void> ClusterConfig::set_default(Scheme scheme) {
  const SchemeCatalog::Entry* entry = catalog.find(scheme);
  if (entry == nullptr || entry->closing) return no_such(scheme);
  catalog.default_scheme = scheme;
  return {};
}

Result<void> ClusterConfig::close(Scheme scheme) {
  const auto entry = entry_of(catalog, scheme);
  if (entry == catalog.entries.end()) return no_such(scheme);
  if (scheme == Scheme{}) return fail(Errc::kInvalidArgument, "every store has the scheme none");
  if (scheme == catalog.default_scheme) {
    return fail(Errc::kInvalidArgument,
                to_string(scheme) + " is the default scheme; make another the default first");
  }
  entry->closing = true;
  return {};
}

Result<void> ClusterConfig::remove(Scheme scheme) {
  const auto entry = entry_of(catalog, scheme);
  if (entry == catalog.entries.end()) return no_such(scheme);
  if (!entry->closing) {
    return fail(Errc::kExists, to_string(scheme) + " was created again while it was being dropped");
  }
  catalog.entries.erase(entry);
  return {};
}

Result<ClusterConfig> first_cluster_config(const ClusterOptions& options, Capacity capacity) {
  ClusterConfig config;
  config.data_nodes = options.data_nodes;
  config.redundant_nodes = options.redundant_nodes;
  config.memory_bytes = capacity.memory_bytes;
  config.slots = capacity.slots;
  config.groups = capacity.shards;
  const auto seconds = std::chrono::floor<std::chrono::seconds>(options.lease);
  if (seconds == options.lease) config.lease = seconds;
  const Scheme scheme = options.scheme.value_or(Scheme{});
  return check_shape(config).and_then([&] { return config.create(scheme); }).map([&] {
    config.roles.resize(config.data_nodes + config.redundant_nodes);
    config.catalog.default_scheme = scheme;
    config.tolerance_records.assign(std::size_t{config.data_nodes} * config.groups,
                                    {.depths = config.presumed_depths()});
    return config;
  });
}

std::string encode_cluster_config(const ClusterConfig& config) {
  nlohmann::json json{{"format", kClusterConfigFormat},
                      {"store", config.store},
                      {"data_nodes", config.data_nodes},
                      {"redundant_nodes", config.redundant_nodes},
                      {"lease_seconds", config.lease.count()},
                      {"memory_bytes", config.memory_bytes},
                      {"slots", config.slots},
                      {"groups", config.groups},
                      {"epoch", config.epoch},
                      {"default_scheme", to_string(config.catalog.default_scheme)}};
  for (const Role& role : config.roles) {
    json["roles"].push_back({{"holder", role.holder},
                             {"address", role.address},
                             {"since", role.since},
                             {"inherited", role.inherited},
                             {"donor", role.donor},
                             {"donor_address", role.donor_address}});
  }
  for (const ToleranceRecord& one : config.tolerance_records) {
    json["inventories"].push_back(
        {{"edition", one.edition}, {"depths", one.depths}, {"wiped", one.wiped}});
  }
  for (const SchemeCatalog::Entry& entry : config.catalog.entries) {
    json["schemes"].push_back({{"scheme", to_string(entry.scheme)}, {"closing", entry.closing}});
  }
  return json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

Result<ClusterConfig> decode_cluster_config(std::string_view text) {
  const auto damaged = [](std::string_view why) {
    return fail(Errc::kProtocol,
                fmt::format("the store's configuration in etcd is damaged ({}); restore "
                            "etcd's data, or found another store with --store",
                            why));
  };
  try {
    const auto json = nlohmann::json::parse(text);
    // Format 1 only lacks the donors and the groups. It outlasts the nodes that wrote it.
    if (json.at("format") != kClusterConfigFormat && json.at("format") != 1) {
      return fail(Errc::kProtocol,
                  "the store was founded by another version of Nessie; run that version, or found "
                  "another store with --store");
    }
    ClusterConfig config = read_cluster_config(json);
    const SchemeCatalog& catalog = config.catalog;
    if (config.roles.size() != config.data_nodes + config.redundant_nodes ||
        config.tolerance_records.size() != std::size_t{config.data_nodes} * config.groups) {
      return damaged("its roles do not match its counts of nodes");
    }
    if (catalog.entries.size() > SchemeCatalog::kMaxSchemes || !catalog.find(Scheme{}) ||
        !catalog.find(catalog.default_scheme)) {
      return damaged("its schemes are too many, or lack none or the default");
    }
    return config;
  } catch (const nlohmann::json::exception& problem) {
    return damaged(problem.what());
  } catch (const rocketnet::Exception& problem) {
    return damaged(problem.what());
  }
}

}  // namespace nessie::internal
