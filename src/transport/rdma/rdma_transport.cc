// rdma:// and srdma://, which share the connection manager, the queue pairs and the buffers.

#include "core/transport.h"
#include "transport/rdma/rdma_acceptor.h"
#include "transport/rdma/rdma_link.h"
#include "transport/rdma/setup_thread.h"
#include "transport/rdma/srdma_link.h"

namespace rocketnet::internal {
namespace {

Result<void> prepare_for(const LinkSetup& setup, const Endpoint& endpoint) {
  if (endpoint.encrypted() && setup.secret.empty()) {
    return fail(Errc::kInvalidArgument,
                "srdma:// takes its keys from the secret; give both ends one with --secret-file");
  }
  // A child would share the parent's device contexts, and with them its receive buffers.
  static const ForkDetector kFirstUse;
  if (kFirstUse.in_child()) {
    return fail(Errc::kUnsupported,
                "a child of a process that has used RDMA cannot use it; fork before connecting, or "
                "add a fallback: ADDR|tcp://...");
  }
  // A host without RDMA gets no threads for it.
  return CmId::create().and_then([](const CmId&) { return SetupThread::start(); });
}

class RdmaTransport final : public Transport {
 public:
  [[nodiscard]] bool uses_ip() const override { return true; }

  Result<std::shared_ptr<Link>> dial(const LinkSetup& setup, const Endpoint& endpoint) override {
    return prepare_for(setup, endpoint).and_then([&] {
      const auto call = [&](const auto& link) {
        return link->dial(endpoint).map([&] { return std::shared_ptr<Link>(link); });
      };
      const std::string peer = to_string(endpoint);
      return endpoint.encrypted()
                 ? call(std::make_shared<SrdmaLink>(setup, peer, keyed_caller_context()))
                 : call(std::make_shared<RdmaLink>(setup, peer));
    });
  }

  Result<std::unique_ptr<Acceptor>> listen(const LinkSetup& setup, const Endpoint& endpoint,
                                           Acceptor::OnCaller on_caller) override {
    return prepare_for(setup, endpoint).and_then([&] {
      return RdmaAcceptor::listen(setup, endpoint, std::move(on_caller));
    });
  }
};

}  // namespace

Transport& rdma_transport() {
  static auto* const transport = new RdmaTransport;
  return *transport;
}

}  // namespace rocketnet::internal
