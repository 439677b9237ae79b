#include "format/address.h"

#include "rocketnet/address.h"

namespace nessie::internal {
namespace {

bool in_the_clear(const rocketnet::Endpoint& endpoint) {
  return endpoint.scheme != "tls" && endpoint.scheme != "shm";
}

}  // namespace

bool demands_tls(const std::vector<std::string>& addresses) {
  bool has_tls = false;
  for (const std::string& address : addresses) {
    const auto endpoints = rocketnet::parse_address(address);
    if (!endpoints) continue;
    for (const rocketnet::Endpoint& endpoint : *endpoints) {
      if (in_the_clear(endpoint)) return false;
      has_tls = has_tls || endpoint.scheme == "tls";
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
                  ", which is not encrypted; give that node a tls:// address in --peers or --self");
}

}  // namespace nessie::internal
