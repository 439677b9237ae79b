// Stands in for the rest of this folder in a build without RDMA, so that an address such as
// "rdma://h:1|tcp://h:2" still falls back.

#include "core/transport.h"
#include "transport/rdma/device_info.h"

namespace rocketnet::internal {
namespace {

Failure left_out() {
  return fail(
      Errc::kUnsupported,
      "this build leaves RDMA out; use tcp:// or shm://, or build with -DROCKET_WITH_RDMA=ON");
}

class AbsentTransport final : public Transport {
 public:
  [[nodiscard]] bool uses_ip() const override { return true; }
  Result<std::shared_ptr<Link>> dial(const LinkSetup& /*setup*/,
                                     const Endpoint& /*endpoint*/) override {
    return left_out();
  }
  Result<std::unique_ptr<Acceptor>> listen(const LinkSetup& /*setup*/, const Endpoint& /*endpoint*/,
                                           Acceptor::OnCaller /*on_caller*/) override {
    return left_out();
  }
};

}  // namespace

Transport& rdma_transport() {
  static auto* const transport = new AbsentTransport;
  return *transport;
}

RdmaInfo query_rdma() { return {.left_out = true}; }

}  // namespace rocketnet::internal
