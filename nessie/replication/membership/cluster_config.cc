#include "replication/membership/cluster_config.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>

#include "nessie/node.h"

namespace nessie::internal {
namespace {

constexpr int kClusterConfigFormat = 3;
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

nlohmann::json write_roles(const std::vector<Role>& roles) {
  auto list = nlohmann::json::array();
  for (const Role& role : roles) {
    list.push_back({{"holder", role.holder},
                    {"address", role.address},
                    {"since", role.since},
                    {"inherited", role.inherited},
                    {"donor", role.donor},
                    {"donor_address", role.donor_address},
                    {"disk_term", role.disk_term},
                    {"disk_behind", role.disk_behind}});
  }
  return list;
}

nlohmann::json write_records(const std::vector<ToleranceRecord>& records) {
  auto list = nlohmann::json::array();
  for (const ToleranceRecord& one : records) {
    list.push_back({{"edition", one.edition}, {"depths", one.depths}, {"wiped", one.wiped}});
  }
  return list;
}

// These throw what nlohmann-json and `must` throw.

std::vector<Role> read_roles(const nlohmann::json& json) {
  std::vector<Role> roles;
  for (const auto& role : json.at("roles")) {
    roles.push_back({role.at("holder"), role.at("address"), role.at("since"), role.at("inherited"),
                     role.value("donor", MemberId{0}), role.value("donor_address", ""),
                     role.value("disk_term", std::uint64_t{0}), role.value("disk_behind", false)});
  }
  return roles;
}

std::vector<ToleranceRecord> read_records(const nlohmann::json& json) {
  std::vector<ToleranceRecord> records;
  for (const auto& one : json.at("inventories")) {
    records.push_back({one.at("edition"), one.at("depths"), one.at("wiped")});
  }
  return records;
}

bool has_its_roles(const ClusterConfig& config) {
  return config.roles.size() == config.data_nodes + config.redundant_nodes &&
         config.tolerance_records.size() == std::size_t{config.data_nodes} * config.groups;
}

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
  config.roles = read_roles(json);
  config.tolerance_records = read_records(json);
  config.durable = json.value("durable", false);
  config.generation = json.value("generation", std::uint64_t{0});
  config.retired = json.value("retired", std::vector<MemberId>());
  for (const auto& entry : json.at("schemes")) {
    const Scheme scheme = scheme_at(entry.at("scheme"));
    rocketnet::must(check_fit(config, scheme));
    config.catalog.entries.push_back({scheme, entry.at("closing")});
  }
  if (json.contains("resize")) {
    const auto& resize = json.at("resize");
    config.resize = {resize.at("data_nodes"), resize.at("retiring"), resize.at("failure"),
                     resize.at("attempt"),    resize.at("step"),     read_roles(resize),
                     read_records(resize)};
  }
  if (config.resize.data_nodes != 0 || config.resizing()) {
    rocketnet::must(config.check_data_nodes(config.resize.data_nodes));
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

Scheme ClusterConfig::narrowed(Scheme scheme) const {
  if (scheme.data > data_nodes) scheme.data = static_cast<std::uint8_t>(data_nodes);
  return scheme;
}

ClusterConfig ClusterConfig::resized() const {
  ClusterConfig next = *this;
  next.data_nodes = resize.data_nodes;
  next.generation = resize.attempt;
  next.roles = resize.roles;
  next.tolerance_records = resize.tolerance_records;
  next.resize = {};
  next.catalog = {.entries = {}, .default_scheme = next.narrowed(catalog.default_scheme)};
  for (const auto& [scheme, closing] : catalog.entries) {
    const auto same = entry_of(next.catalog, next.narrowed(scheme));
    if (same == next.catalog.entries.end()) {
      next.catalog.entries.push_back({next.narrowed(scheme), closing});
    } else {
      same->closing = same->closing && closing;
    }
  }
  return next;
}

Result<void> ClusterConfig::check_data_nodes(unsigned count) const {
  if (count == 0) return fail(Errc::kInvalidArgument, "a store needs at least one data node");
  ClusterConfig next = *this;
  next.data_nodes = count;
  if (auto shaped = check_shape(next); !shaped) return shaped;
  for (const auto& [scheme, closing] : catalog.entries) {
    if (check_fit(next, next.narrowed(scheme))) continue;
    return fail(Errc::kInvalidArgument,
                fmt::format("{} needs {} data and redundant nodes, and {} would be left; drop that "
                            "scheme first, or keep more nodes",
                            to_string(scheme), scheme.extra + 1, count + redundant_nodes));
  }
  return {};
}

Result<void> ClusterConfig::create(Scheme scheme) {
  if (auto fits = check_fit(*this, scheme); !fits) return fits;
  if (resize.data_nodes != 0 && scheme.extra >= resize.data_nodes + redundant_nodes) {
    return fail(Errc::kInvalidArgument,
                "the store is shrinking to fewer nodes than " + to_string(scheme) + " needs");
  }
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

Result<ClusterConfig> first_cluster_config(const ClusterOptions& options,
                                           const Capacity& capacity) {
  ClusterConfig config;
  config.data_nodes = options.data_nodes;
  config.redundant_nodes = options.redundant_nodes;
  config.memory_bytes = capacity.memory_bytes;
  config.slots = capacity.slots;
  config.groups = capacity.shards;
  config.durable = capacity.durable;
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
                      {"durable", config.durable},
                      {"epoch", config.epoch},
                      {"generation", config.generation},
                      {"retired", config.retired},
                      {"roles", write_roles(config.roles)},
                      {"inventories", write_records(config.tolerance_records)},
                      {"default_scheme", to_string(config.catalog.default_scheme)}};
  if (const Resize& resize = config.resize; resize != Resize()) {
    json["resize"] = {{"data_nodes", resize.data_nodes},
                      {"retiring", resize.retiring},
                      {"failure", resize.failure},
                      {"attempt", resize.attempt},
                      {"step", resize.step},
                      {"roles", write_roles(resize.roles)},
                      {"inventories", write_records(resize.tolerance_records)}};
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
    // Earlier formats only lack fields. They outlast the nodes that wrote them.
    if (const int format = json.at("format"); format < 1 || format > kClusterConfigFormat) {
      return fail(Errc::kProtocol,
                  "the store was founded by another version of Nessie; run that version, or found "
                  "another store with --store");
    }
    ClusterConfig config = read_cluster_config(json);
    const SchemeCatalog& catalog = config.catalog;
    if (!has_its_roles(config) || (config.resizing() && !has_its_roles(config.resized()))) {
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
