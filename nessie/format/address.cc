#include "format/address.h"

#include "rocketnet/address.h"

namespace nessie::internal {
namespace {

bool in_the_clear(const rocketnet::Endpoint& endpoint) {
  return !endpoint.encrypted() && endpoint.scheme != "shm";
}

/// Returns false if there is no such endpoint.
bool shift(rocketnet::Endpoint& endpoint, unsigned from, unsigned to) {
  if (endpoint.port != 0) {
    if (endpoint.port <= from || endpoint.port - from + to > UINT16_MAX) return false;
    endpoint.port = static_cast<std::uint16_t>(endpoint.port - from + to);
    return true;
  }
  const auto suffix = [](unsigned worker) {
    return worker == 0 ? "" : "." + std::to_string(worker);
  };
  if (!endpoint.host.ends_with(suffix(from))) return false;
  endpoint.host.resize(endpoint.host.size() - suffix(from).size());
  endpoint.host += suffix(to);
  return true;
}

}  // namespace

Result<std::string> worker_address(const std::string& address, unsigned from, unsigned to) {
  if (from == to || address.empty()) return address;
  auto endpoints = rocketnet::parse_address(address);
  if (!endpoints) return fail(endpoints.error());
  std::string shifted;
  for (rocketnet::Endpoint& endpoint : *endpoints) {
    if (!shift(endpoint, from, to)) {
      return fail(Errc::kInvalidArgument,
                  address + " leaves no port for each of the node's threads; give a lower one");
    }
    shifted.append(shifted.empty() ? "" : "|").append(to_string(endpoint));
  }
  return shifted;
}

bool demands_tls(const std::vector<std::string>& addresses) {
  bool has_tls = false;
  for (const std::string& address : addresses) {
    const auto endpoints = rocketnet::parse_address(address);
    if (!endpoints) continue;
    for (const rocketnet::Endpoint& endpoint : *endpoints) {
      if (in_the_clear(endpoint)) return false;
      has_tls = has_tls || endpoint.encrypted();
    }
  }
  return has_tls;
}

Result<std::string> encrypted_only(const std::string& address) {
  const auto endpoints = rocketnet::parse_address(address);
  if (!endpoints) return fail(endpoints.error());
  std::string kept;
  for (const rocketnet::Endpoint& endpoint : *endpoints) {
    if (!in_the_clear(endpoint)) kept.append(kept.empty() ? "" : "|").append(to_string(endpoint));
  }
  if (!kept.empty()) return kept;
  return fail(Errc::kDenied,
              "TLS was asked for, but the store knows a node only as " +
                  to_string(endpoints->front()) +
                  ", which is not encrypted; give that node a tls:// or srdma:// address in "
                  "--peers or --self");
}

}  // namespace nessie::internal
