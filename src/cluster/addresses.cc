#include "cluster/addresses.h"

#include <algorithm>

#include "base/ip.h"

namespace rocketnet::cluster {
namespace {

using internal::is_wildcard;

/// The numeric hosts that `endpoint` stands for.
std::vector<std::string> hosts_of(const Endpoint& endpoint) {
  if (is_wildcard(endpoint)) return internal::interface_hosts();
  std::vector<std::string> hosts{endpoint.host};
  for (const Endpoint& found : internal::resolve_host(endpoint).value_or(std::vector<Endpoint>())) {
    hosts.push_back(found.host);
  }
  return hosts;
}

bool same_place(const Endpoint& a, const Endpoint& b) {
  if (a == b) return true;
  if (a.scheme != b.scheme || a.port != b.port || a.port == 0) return false;
  const std::vector<std::string> hosts = hosts_of(a);
  const std::vector<std::string> others = hosts_of(b);
  return std::ranges::find_first_of(hosts, others) != hosts.end();
}

}  // namespace

bool leads_to(const std::string& address, const std::string& listening) {
  const auto theirs = parse_address(address);
  const auto ours = parse_address(listening);
  return theirs && ours && std::ranges::find_first_of(*theirs, *ours, same_place) != theirs->end();
}

Result<std::string> advertised_address(const std::string& listening, const std::string& self) {
  const std::string& address = self.empty() ? listening : self;
  const auto endpoints = parse_address(address);
  if (!endpoints) return fail(endpoints.error().within("--self"));
  if (std::ranges::none_of(*endpoints, is_wildcard)) return address;
  return fail(Errc::kInvalidArgument, "the other nodes cannot connect to " + address +
                                          "; give this host's address with --self");
}

std::vector<std::string> concrete_addresses(const std::string& listening) {
  std::vector<std::string> addresses;
  for (Endpoint endpoint : parse_address(listening).value_or(std::vector<Endpoint>())) {
    for (const std::string& host : hosts_of(endpoint)) {
      endpoint.host = host;
      addresses.push_back(to_string(endpoint));
    }
  }
  return addresses;
}

}  // namespace rocketnet::cluster
