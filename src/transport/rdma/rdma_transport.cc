#include <fmt/core.h>

#include "base/ip.h"
#include "core/transport.h"
#include "security/admission.h"
#include "transport/rdma/rdma_link.h"

namespace rocketnet::internal {
namespace {

Error address_error(const char* what) {
  return errno == ENODEV ? no_device_error() : system_error(what);
}

/// The listener's class is passed on to the connections that it accepts.
Result<CmId> open_id(const RdmaOptions& options) {
  // A child would share the parent's device contexts, and with them its receive buffers.
  static const ForkDetector kFirstUse;
  if (kFirstUse.in_child()) {
    return fail(Errc::kUnsupported,
                "a child of a process that has used RDMA cannot use it; fork before connecting, or "
                "add a fallback: ADDR|tcp://...");
  }
  auto id = CmId::create();
  std::uint8_t traffic_class = options.traffic_class.value_or(0);
  if (id && options.traffic_class &&
      rdma_set_option(id->get(), RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &traffic_class, 1) != 0) {
    return fail(system_error("cannot set the RDMA traffic class"));
  }
  return id;
}

class RdmaAcceptor final : public Acceptor {
 public:
  RdmaAcceptor(const LinkSetup& setup, CmId id, OnCaller on_caller)
      : id_(std::move(id)),
        on_caller_(std::move(on_caller)),
        watch_(setup.reactor->loop(), id_.descriptor(), [this](Readiness) { on_event(); }) {}

  [[nodiscard]] Endpoint endpoint() const override {
    return to_endpoint("rdma", rdma_get_local_addr(id_.get()));
  }

 private:
  void on_event() {
    const auto event = id_.next_event();
    if (!event || event->type != RDMA_CM_EVENT_CONNECT_REQUEST) return;
    const std::string peer = to_string(to_endpoint("rdma", rdma_get_peer_addr(event->id)));
    // Destroying an identifier that was not accepted rejects its request.
    const auto taken = CmId::adopt(event->id).and_then([&](CmId id) -> Result<void> {
      if (event->hello != CmHello{}) {
        return fail(Errc::kProtocol, "the caller is not RocketNet, or is another version");
      }
      on_caller_([peer, caller = std::make_shared<CmId>(std::move(id))](const LinkSetup& target) {
        const auto link = std::make_shared<RdmaLink>(target, peer, std::move(*caller));
        return link->accept().map([&] { return std::shared_ptr<Link>(link); });
      });
      return {};
    });
    if (!taken) log_.refused(peer, taken.error());
  }

  CmId id_;
  OnCaller on_caller_;
  Watch watch_;
  ThrottledLog log_;
};

class RdmaTransport final : public Transport {
 public:
  [[nodiscard]] bool uses_ip() const override { return true; }

  Result<std::shared_ptr<Link>> dial(const LinkSetup& setup, const Endpoint& endpoint) override {
    auto id = open_id(setup.network.rdma);
    if (!id) return fail(id.error());
    // rdma_cm picks the device, the port and a routable GID from the IP route.
    if (rdma_resolve_addr(id->get(), nullptr, to_socket_address(endpoint).get(),
                          kResolveTimeoutMs) != 0) {
      return fail(address_error("cannot resolve the address"));
    }
    return std::make_shared<RdmaLink>(setup, to_string(endpoint), std::move(*id));
  }

  Result<std::unique_ptr<Acceptor>> listen(const LinkSetup& setup, const Endpoint& endpoint,
                                           Acceptor::OnCaller on_caller) override {
    auto id = open_id(setup.network.rdma);
    if (!id) return fail(id.error());
    if (rdma_bind_addr(id->get(), to_socket_address(endpoint).get()) != 0 ||
        rdma_listen(id->get(), SOMAXCONN) != 0) {
      return fail(address_error("cannot listen"));
    }
    return std::make_unique<RdmaAcceptor>(setup, std::move(*id), std::move(on_caller));
  }
};

}  // namespace

Transport& rdma_transport() {
  static auto* const transport = new RdmaTransport;
  return *transport;
}

}  // namespace rocketnet::internal
