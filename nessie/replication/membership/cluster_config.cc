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

Result<void> check_shape(const ClusterConfig& cluster_config) {
  if (cluster_config.data_nodes == 0) {
    return fail(Errc::kInvalidArgument,
                "--etcd needs --data-nodes: how many nodes are to be homes of keys");
  }
  if (std::uint64_t{cluster_config.data_nodes} + cluster_config.redundant_nodes > kMaxRoles) {
    return fail(
        Errc::kInvalidArgument,
        fmt::format("--data-nodes and --redundant-nodes may come to {} at most", kMaxRoles));
  }
  if (cluster_config.lease < kShortestLease || cluster_config.lease > kMaxLease) {
    return fail(Errc::kInvalidArgument, "--lease must be whole seconds, from 2s to 1h");
  }
  return {};
}

Result<void> check_fit(const ClusterConfig& cluster_config, Scheme scheme) {
  const auto refuse = [&](unsigned needed, std::string_view what, unsigned present) {
    return fail(Errc::kInvalidArgument, fmt::format("{} needs {} {}, and this store has {}",
                                                    to_string(scheme), needed, what, present));
  };
  // A caller or a peer can fill the fields in any way; only a real scheme survives being spelled.
  if (parse_scheme(to_string(scheme)) != scheme) {
    return fail(Errc::kInvalidArgument, "that is not a scheme; make one with parse_scheme");
  }
  if (scheme.extra > Catalogue::kMaxExtra) {
    return fail(Errc::kInvalidArgument,
                fmt::format("a scheme has at most {} copies or {} parities",
                            Catalogue::kMaxExtra + 1, Catalogue::kMaxExtra));
  }
  if (scheme.kind == Scheme::Kind::kCoded) {
    if (scheme.data > cluster_config.data_nodes) {
      return refuse(scheme.data, "data nodes", cluster_config.data_nodes);
    }
    if (scheme.extra > cluster_config.redundant_nodes) {
      return refuse(scheme.extra, "redundant nodes", cluster_config.redundant_nodes);
    }
  }
  const unsigned roles = cluster_config.data_nodes + cluster_config.redundant_nodes;
  if (scheme.extra >= roles) return refuse(scheme.extra + 1U, "data and redundant nodes", roles);
  return {};
}

auto entry_of(Catalogue& catalogue, Scheme scheme) {
  return std::ranges::find(catalogue.entries, scheme, &Catalogue::Entry::scheme);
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
  ClusterConfig cluster_config;
  cluster_config.store = json.at("store");
  cluster_config.data_nodes = json.at("data_nodes");
  cluster_config.redundant_nodes = json.at("redundant_nodes");
  cluster_config.lease = std::chrono::seconds(json.at("lease_seconds").get<std::int64_t>());
  cluster_config.memory_bytes = json.at("memory_bytes");
  cluster_config.slots = json.at("slots");
  cluster_config.epoch = json.at("epoch");
  cluster_config.catalogue = {.entries = {},
                              .default_scheme = scheme_at(json.at("default_scheme"))};
  rocketnet::must(check_shape(cluster_config));
  for (const auto& role : json.at("roles")) {
    cluster_config.roles.push_back({role.at("holder"), role.at("address"), role.at("since"),
                                    role.at("inherited"), role.value("donor", MemberId{0}),
                                    role.value("donor_address", "")});
  }
  for (const auto& one : json.at("inventories")) {
    cluster_config.inventories.push_back({one.at("edition"), one.at("depths"), one.at("wiped")});
  }
  for (const auto& entry : json.at("schemes")) {
    const Scheme scheme = scheme_at(entry.at("scheme"));
    rocketnet::must(check_fit(cluster_config, scheme));
    cluster_config.catalogue.entries.push_back({scheme, entry.at("closing")});
  }
  return cluster_config;
}

}  // namespace

const Catalogue::Entry* Catalogue::find(Scheme scheme) const {
  const auto found = std::ranges::find(entries, scheme, &Entry::scheme);
  return found == entries.end() ? nullptr : &*found;
}

std::string ClusterConfig::name_of(unsigned role) const {
  return role < data_nodes ? fmt::format("data {}", role)
                           : fmt::format("redundant {}", role - data_nodes);
}

unsigned ClusterConfig::presumed_depths() const {
  return (1U << catalogue.default_scheme.extra) & ~1U;
}

Result<void> ClusterConfig::create(Scheme scheme) {
  if (auto fits = check_fit(*this, scheme); !fits) return fits;
  if (const auto entry = entry_of(catalogue, scheme); entry != catalogue.entries.end()) {
    entry->closing = false;
  } else if (catalogue.entries.size() >= Catalogue::kMaxSchemes) {
    return fail(Errc::kLimit, fmt::format("a store has at most {} schemes; drop one first",
                                          Catalogue::kMaxSchemes));
  } else {
    catalogue.entries.push_back({scheme});
  }
  return {};
}

Result<void> ClusterConfig::set_default(Scheme scheme) {
  const Catalogue::Entry* entry = catalogue.find(scheme);
  if (entry == nullptr || entry->closing) return no_such(scheme);
  catalogue.default_scheme = scheme;
  return {};
}

Result<void> ClusterConfig::close(Scheme scheme) {
  const auto entry = entry_of(catalogue, scheme);
  if (entry == catalogue.entries.end()) return no_such(scheme);
  if (scheme == Scheme{}) return fail(Errc::kInvalidArgument, "every store has the scheme none");
  if (scheme == catalogue.default_scheme) {
    return fail(Errc::kInvalidArgument,
                to_string(scheme) + " is the default scheme; make another the default first");
  }
  entry->closing = true;
  return {};
}

Result<void> ClusterConfig::remove(Scheme scheme) {
  const auto entry = entry_of(catalogue, scheme);
  if (entry == catalogue.entries.end()) return no_such(scheme);
  if (!entry->closing) {
    return fail(Errc::kExists, to_string(scheme) + " was created again while it was being dropped");
  }
  catalogue.entries.erase(entry);
  return {};
}

Result<ClusterConfig> first_cluster_config(const ClusterOptions& options, Capacity capacity) {
  ClusterConfig cluster_config;
  cluster_config.data_nodes = options.data_nodes;
  cluster_config.redundant_nodes = options.redundant_nodes;
  cluster_config.memory_bytes = capacity.memory_bytes;
  cluster_config.slots = capacity.slots;
  const auto seconds = std::chrono::floor<std::chrono::seconds>(options.lease);
  if (seconds == options.lease) cluster_config.lease = seconds;
  const Scheme scheme = options.scheme.value_or(Scheme{});
  return check_shape(cluster_config)
      .and_then([&] { return cluster_config.create(scheme); })
      .map([&] {
        cluster_config.roles.resize(cluster_config.data_nodes + cluster_config.redundant_nodes);
        cluster_config.catalogue.default_scheme = scheme;
        cluster_config.inventories.assign(cluster_config.data_nodes,
                                          {.depths = cluster_config.presumed_depths()});
        return cluster_config;
      });
}

std::string encode_cluster_config(const ClusterConfig& cluster_config) {
  nlohmann::json json{{"format", kClusterConfigFormat},
                      {"store", cluster_config.store},
                      {"data_nodes", cluster_config.data_nodes},
                      {"redundant_nodes", cluster_config.redundant_nodes},
                      {"lease_seconds", cluster_config.lease.count()},
                      {"memory_bytes", cluster_config.memory_bytes},
                      {"slots", cluster_config.slots},
                      {"epoch", cluster_config.epoch},
                      {"default_scheme", to_string(cluster_config.catalogue.default_scheme)}};
  for (const Role& role : cluster_config.roles) {
    json["roles"].push_back({{"holder", role.holder},
                             {"address", role.address},
                             {"since", role.since},
                             {"inherited", role.inherited},
                             {"donor", role.donor},
                             {"donor_address", role.donor_address}});
  }
  for (const ToleranceRecord& one : cluster_config.inventories) {
    json["inventories"].push_back(
        {{"edition", one.edition}, {"depths", one.depths}, {"wiped", one.wiped}});
  }
  for (const Catalogue::Entry& entry : cluster_config.catalogue.entries) {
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
    // Format 1 only lacks the donors. It outlasts the nodes that wrote it.
    if (json.at("format") != kClusterConfigFormat && json.at("format") != 1) {
      return fail(Errc::kProtocol,
                  "the store was founded by another version of Nessie; run that version, or found "
                  "another store with --store");
    }
    ClusterConfig cluster_config = read_cluster_config(json);
    const Catalogue& catalogue = cluster_config.catalogue;
    if (cluster_config.roles.size() != cluster_config.data_nodes + cluster_config.redundant_nodes ||
        cluster_config.inventories.size() != cluster_config.data_nodes) {
      return damaged("its roles do not match its counts of nodes");
    }
    if (catalogue.entries.size() > Catalogue::kMaxSchemes || !catalogue.find(Scheme{}) ||
        !catalogue.find(catalogue.default_scheme)) {
      return damaged("its schemes are too many, or lack none or the default");
    }
    return cluster_config;
  } catch (const nlohmann::json::exception& problem) {
    return damaged(problem.what());
  } catch (const rocketnet::Exception& problem) {
    return damaged(problem.what());
  }
}

}  // namespace nessie::internal
