#include "cluster/static_membership.h"

#include <fmt/format.h>

#include <algorithm>

#include "cluster/addresses.h"
#include "rocketnet/address.h"

namespace rocketnet::cluster {
namespace {

Result<std::string> canonical_peer(const std::string& peer) {
  const auto endpoints = parse_address(peer);
  if (!endpoints) return fail(endpoints.error().within("--peers"));
  std::string text;
  for (const Endpoint& endpoint : *endpoints) {
    text.append(text.empty() ? "" : "|").append(to_string(endpoint));
  }
  const auto lacks_port = [](const Endpoint& endpoint) {
    return endpoint.port == 0 && endpoint.scheme != "shm" && endpoint.scheme != "sim";
  };
  if (std::ranges::none_of(*endpoints, lacks_port)) return text;
  return fail(Errc::kInvalidArgument, "--peers has " + text + "; give its real port");
}

Result<unsigned> find_self(const std::vector<std::string>& peers,
                           const std::vector<std::string>& names) {
  std::vector<unsigned> matches;
  for (unsigned node = 0; node < peers.size(); ++node) {
    const auto names_it = [&](const std::string& name) { return leads_to(peers[node], name); };
    if (std::ranges::any_of(names, names_it)) matches.push_back(node);
  }
  if (matches.size() == 1) return matches.front();
  return fail(
      Errc::kInvalidArgument,
      fmt::format("{} of --peers is {}; list this node once, or say which it is with --self",
                  matches.empty() ? "none" : "more than one", fmt::join(names, ",")));
}

bool shares_transport(const std::string& peer, const std::vector<std::string>& listening) {
  const auto serves = [](const Endpoint& endpoint, const std::string& address) {
    return address.starts_with(endpoint.scheme + ":");
  };
  const std::vector<Endpoint> endpoints = must(parse_address(peer));
  return std::find_first_of(endpoints.begin(), endpoints.end(), listening.begin(), listening.end(),
                            serves) != endpoints.end();
}

}  // namespace

Result<StaticMembership> StaticMembership::create(const std::vector<std::string>& peers,
                                                  const std::vector<std::string>& listening,
                                                  const std::string& self, std::size_t max_nodes) {
  StaticMembership members;
  if (peers.empty()) return members;
  if (peers.size() > max_nodes) {
    return fail(Errc::kInvalidArgument,
                fmt::format("--peers may list at most {} nodes", max_nodes));
  }
  for (const std::string& peer : peers) {
    Result<std::string> text = canonical_peer(peer);
    if (!text) return fail(text.error());
    if (std::ranges::count(members.peers, *text) != 0) {
      return fail(Errc::kInvalidArgument, "--peers lists " + *text + " twice; list each node once");
    }
    members.peers.push_back(std::move(*text));
  }
  const Result<unsigned> own =
      find_self(members.peers, self.empty() ? listening : std::vector{self});
  if (!own) return fail(own.error());
  members.self = *own;
  if (shares_transport(members.peers[*own], listening)) return members;
  return fail(Errc::kInvalidArgument, "the other nodes will call this one at " +
                                          members.peers[*own] +
                                          "; add a --listen with that transport");
}

}  // namespace rocketnet::cluster
