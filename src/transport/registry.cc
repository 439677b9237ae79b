#include <map>

#include "core/transport.h"

namespace rocketnet::internal {
namespace {

std::map<std::string, Transport*>& transports() {
  // Never destroyed: a static object's worker may still connect during exit.
  static auto* const table = new std::map<std::string, Transport*>{{"shm", &shm_transport()},
                                                                   {"tcp", &tcp_transport()},
                                                                   {"tls", &tcp_transport()},
                                                                   {"rdma", &rdma_transport()},
                                                                   {"srdma", &rdma_transport()}};
  return *table;
}

}  // namespace

Transport* find_transport(const std::string& scheme) {
  const auto found = transports().find(scheme);
  return found == transports().end() ? nullptr : found->second;
}

void register_transport(const std::string& scheme, Transport& transport) {
  transports()[scheme] = &transport;
}

}  // namespace rocketnet::internal
