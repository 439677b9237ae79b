#include <fmt/core.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "core/socket_acceptor.h"
#include "core/transport.h"
#include "security/admission.h"
#include "transport/shm/shm_link.h"

namespace rocketnet::internal {
namespace {

/// A name in the abstract namespace, which vanishes with its listener.
struct SocketName {
  explicit SocketName(const Endpoint& endpoint) {
    const std::string name = "rocketnet/" + endpoint.host;
    address.sun_family = AF_UNIX;
    length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 +
                                    name.copy(&address.sun_path[1], sizeof address.sun_path - 1));
  }
  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address); }

  sockaddr_un address{};
  socklen_t length = 0;
};

Fd open_socket() { return Fd(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)); }

bool trusted(const Credentials& peer) { return peer.user == ::geteuid() || peer.in_group; }

Error untrusted_user(const Credentials& peer) {
  return {Errc::kDenied, fmt::format("the peer belongs to another user ({}); run as that user, or "
                                     "give both ends a --shm-group that both belong to",
                                     peer.user)};
}

class ShmTransport final : public Transport {
 public:
  [[nodiscard]] bool uses_ip() const override { return false; }

  Result<std::shared_ptr<Link>> dial(const LinkSetup& setup, const Endpoint& endpoint) override {
    const auto group = find_group(setup.network.shm_group);
    if (!group) return fail(group.error());
    const SocketName name(endpoint);
    Fd socket = open_socket();
    if (!socket || ::connect(socket.get(), name.get(), name.length) != 0) {
      if (errno != EAGAIN) return fail(system_error("cannot connect"));
      // Not kRefused, from which callers conclude that the listener is dead.
      return fail(Errc::kLimit,
                  "the listener's queue of callers is full; it is stopped or overloaded");
    }
    // Anyone can take a free name, so the caller checks too. Root needs no trick to read our
    // memory.
    const Credentials peer = peer_credentials(socket, *group);
    if (!trusted(peer) && peer.user != 0) return fail(untrusted_user(peer));
    auto link = std::make_shared<ShmLink>(setup, to_string(endpoint), std::move(socket));
    return link->offer_pipes().map([&] { return std::shared_ptr<Link>(link); });
  }

  Result<std::unique_ptr<Acceptor>> listen(const LinkSetup& setup, const Endpoint& endpoint,
                                           Acceptor::OnCaller on_caller) override {
    const auto group = find_group(setup.network.shm_group);
    if (!group) return fail(group.error());
    const SocketName name(endpoint);
    Fd socket = open_socket();
    if (!socket || ::bind(socket.get(), name.get(), name.length) != 0 ||
        ::listen(socket.get(), SOMAXCONN) != 0) {
      return fail(system_error("cannot listen"));
    }
    return std::make_unique<SocketAcceptor>(
        *setup.reactor, std::move(socket), endpoint,
        [endpoint, group = *group, on_caller = std::move(on_caller),
         refusals = std::make_shared<ThrottledLog>()](Fd accepted) {
          const Credentials peer = peer_credentials(accepted, group);
          std::string who = fmt::format("process {} on {}", peer.process, to_string(endpoint));
          if (trusted(peer)) {
            return on_caller(
                [who, caller = std::make_shared<Fd>(std::move(accepted))](const LinkSetup& target) {
                  return std::make_shared<ShmLink>(target, who, std::move(*caller));
                });
          }
          (void)send_side_message(accepted, {.kind = SideMessageKind::kDenied});
          refusals->refused(who, untrusted_user(peer));
        });
  }
};

}  // namespace

Transport& shm_transport() {
  static auto* const transport = new ShmTransport;
  return *transport;
}

}  // namespace rocketnet::internal
