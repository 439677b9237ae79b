#include "replication/membership/cluster_config.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>

#include "format/hash.h"
#include "nessie/node.h"

namespace nessie::internal {
namespace {

constexpr int kCharterFormat = 2;
constexpr std::chrono::seconds kShortestLease{2};  // etcd's own, at its default election timeout.
constexpr std::chrono::seconds kLongestLease{3600};

Result<void> check_shape(const Charter& charter) {
  if (charter.data_nodes == 0) {
    return fail(Errc::kInvalidArgument,
                "--etcd needs --data-nodes: how many nodes are to be homes of keys");
  }
  if (std::uint64_t{charter.data_nodes} + charter.redundant_nodes > kMaxRoles) {
    return fail(
        Errc::kInvalidArgument,
        fmt::format("--data-nodes and --redundant-nodes may come to {} at most", kMaxRoles));
  }
  if (charter.lease < kShortestLease || charter.lease > kLongestLease) {
    return fail(Errc::kInvalidArgument, "--lease must be whole seconds, from 2s to 1h");
  }
  return {};
}

Result<void> check_fit(const Charter& charter, Scheme scheme) {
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
    if (scheme.data > charter.data_nodes) {
      return refuse(scheme.data, "data nodes", charter.data_nodes);
    }
    if (scheme.extra > charter.redundant_nodes) {
      return refuse(scheme.extra, "redundant nodes", charter.redundant_nodes);
    }
  }
  const unsigned roles = charter.data_nodes + charter.redundant_nodes;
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
Charter read_charter(const nlohmann::json& json) {
  const auto scheme_at = [](const nlohmann::json& text) {
    return rocketnet::must(parse_scheme(text.get<std::string>()));
  };
  Charter charter{
      .store = json.at("store"),
      .data_nodes = json.at("data_nodes"),
      .redundant_nodes = json.at("redundant_nodes"),
      .lease = std::chrono::seconds(json.at("lease_seconds").get<std::int64_t>()),
      .memory_bytes = json.at("memory_bytes"),
      .slots = json.at("slots"),
      .epoch = json.at("epoch"),
      .catalogue = {.entries = {}, .default_scheme = scheme_at(json.at("default_scheme"))}};
  rocketnet::must(check_shape(charter));
  for (const auto& role : json.at("roles")) {
    charter.roles.push_back({role.at("holder"), role.at("address"), role.at("since"),
                             role.at("inherited"), role.value("donor", MemberId{0}),
                             role.value("donor_address", "")});
  }
  for (const auto& one : json.at("inventories")) {
    charter.inventories.push_back({one.at("edition"), one.at("depths"), one.at("wiped")});
  }
  for (const auto& entry : json.at("schemes")) {
    const Scheme scheme = scheme_at(entry.at("scheme"));
    rocketnet::must(check_fit(charter, scheme));
    charter.catalogue.entries.push_back({scheme, entry.at("closing")});
  }
  return charter;
}

}  // namespace

const Catalogue::Entry* Catalogue::find(Scheme scheme) const {
  const auto found = std::ranges::find(entries, scheme, &Entry::scheme);
  return found == entries.end() ? nullptr : &*found;
}

bool Charter::formed() const { return std::ranges::count(roles, 0U, &Role::since) == 0; }

std::optional<unsigned> Charter::role_of(MemberId member) const {
  const auto found = std::ranges::find(roles, member, &Role::holder);
  if (found == roles.end()) return std::nullopt;
  return static_cast<unsigned>(found - roles.begin());
}

std::string Charter::name_of(unsigned role) const {
  return role < data_nodes ? fmt::format("data {}", role)
                           : fmt::format("redundant {}", role - data_nodes);
}

unsigned Charter::presumed_depths() const { return (1U << catalogue.default_scheme.extra) & ~1U; }

Result<void> Charter::create(Scheme scheme) {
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

Result<void> Charter::set_default(Scheme scheme) {
  const Catalogue::Entry* entry = catalogue.find(scheme);
  if (entry == nullptr || entry->closing) return no_such(scheme);
  catalogue.default_scheme = scheme;
  return {};
}

Result<void> Charter::close(Scheme scheme) {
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

Result<void> Charter::remove(Scheme scheme) {
  const auto entry = entry_of(catalogue, scheme);
  if (entry == catalogue.entries.end()) return no_such(scheme);
  if (!entry->closing) {
    return fail(Errc::kExists, to_string(scheme) + " was created again while it was being dropped");
  }
  catalogue.entries.erase(entry);
  return {};
}

Result<Charter> first_charter(const ClusterOptions& options, Capacity capacity) {
  Charter charter{.store = entropy(),
                  .data_nodes = options.data_nodes,
                  .redundant_nodes = options.redundant_nodes,
                  .memory_bytes = capacity.memory_bytes,
                  .slots = capacity.slots};
  const auto seconds = std::chrono::floor<std::chrono::seconds>(options.lease);
  if (seconds == options.lease) charter.lease = seconds;
  const Scheme scheme = options.scheme.value_or(Scheme{});
  return check_shape(charter).and_then([&] { return charter.create(scheme); }).map([&] {
    charter.roles.resize(charter.data_nodes + charter.redundant_nodes);
    charter.catalogue.default_scheme = scheme;
    charter.inventories.assign(charter.data_nodes, {.depths = charter.presumed_depths()});
    return charter;
  });
}

std::string encode_charter(const Charter& charter) {
  nlohmann::json json{{"format", kCharterFormat},
                      {"store", charter.store},
                      {"data_nodes", charter.data_nodes},
                      {"redundant_nodes", charter.redundant_nodes},
                      {"lease_seconds", charter.lease.count()},
                      {"memory_bytes", charter.memory_bytes},
                      {"slots", charter.slots},
                      {"epoch", charter.epoch},
                      {"default_scheme", to_string(charter.catalogue.default_scheme)}};
  for (const Role& role : charter.roles) {
    json["roles"].push_back({{"holder", role.holder},
                             {"address", role.address},
                             {"since", role.since},
                             {"inherited", role.inherited},
                             {"donor", role.donor},
                             {"donor_address", role.donor_address}});
  }
  for (const Inventory& one : charter.inventories) {
    json["inventories"].push_back(
        {{"edition", one.edition}, {"depths", one.depths}, {"wiped", one.wiped}});
  }
  for (const Catalogue::Entry& entry : charter.catalogue.entries) {
    json["schemes"].push_back({{"scheme", to_string(entry.scheme)}, {"closing", entry.closing}});
  }
  return json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

Result<Charter> decode_charter(std::string_view text) {
  const auto damaged = [](std::string_view why) {
    return fail(Errc::kProtocol, fmt::format("the store's charter in etcd is damaged ({}); restore "
                                             "etcd's data, or found another store with --store",
                                             why));
  };
  try {
    const auto json = nlohmann::json::parse(text);
    // Format 1 only lacks the donors. It outlasts the nodes that wrote it.
    if (json.at("format") != kCharterFormat && json.at("format") != 1) {
      return fail(Errc::kProtocol,
                  "the store was founded by another version of Nessie; run that version, or found "
                  "another store with --store");
    }
    Charter charter = read_charter(json);
    const Catalogue& catalogue = charter.catalogue;
    if (charter.roles.size() != charter.data_nodes + charter.redundant_nodes ||
        charter.inventories.size() != charter.data_nodes) {
      return damaged("its roles do not match its counts of nodes");
    }
    if (catalogue.entries.size() > Catalogue::kMaxSchemes || !catalogue.find(Scheme{}) ||
        !catalogue.find(catalogue.default_scheme)) {
      return damaged("its schemes are too many, or lack none or the default");
    }
    return charter;
  } catch (const nlohmann::json::exception& problem) {
    return damaged(problem.what());
  } catch (const rocketnet::Exception& problem) {
    return damaged(problem.what());
  }
}

}  // namespace nessie::internal
