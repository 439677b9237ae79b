#include "transport/rdma/rdma_acceptor.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/ip.h"
#include "rocketnet/log.h"
#include "transport/rdma/rdma_link.h"
#include "transport/rdma/srdma_link.h"

namespace rocketnet::internal {
namespace {

constexpr Duration kRetryInterval = std::chrono::milliseconds(100);

/// A listener on every card is of use only if one of them can serve.
Result<void> check_any_card() {
  const CardList cards;
  Result<void> usable = fail(no_device_error());
  for (const ibv_device* card : cards.all()) {
    if (!usable) usable = check_protocol(protocol_of(*card));
  }
  return usable;
}

/// The card that has this address, if it can serve.
Result<std::string> card_at(const std::string& host) {
  return CmId::listen({"rdma", host, 0}).map(&CmId::card_name);
}

}  // namespace

Result<std::unique_ptr<Acceptor>> RdmaAcceptor::listen(const LinkSetup& setup,
                                                       const Endpoint& endpoint,
                                                       OnCaller on_caller) {
  Result<CmId> id = CmId::listen(endpoint);
  if (!id) return fail(id.error());
  if (id->card_name().empty()) {
    if (auto usable = check_any_card(); !usable) return fail(usable.error());
  }
  return std::make_unique<RdmaAcceptor>(setup, endpoint.scheme, std::move(*id),
                                        std::move(on_caller));
}

RdmaAcceptor::RdmaAcceptor(const LinkSetup& setup, const std::string& scheme, CmId id,
                           OnCaller on_caller)
    : loop_(setup.reactor->loop()),
      network_(setup.network),
      tls_(scheme == "srdma" ? keyed_listener_context() : nullptr),
      on_caller_(std::move(on_caller)),
      endpoint_{scheme, id.local_endpoint().host, id.local_endpoint().port} {
  watch(std::move(id));
}

void RdmaAcceptor::watch(CmId id) {
  id_ = std::move(id);
  watch_.emplace(loop_, id_->descriptor(), [this](Readiness) { on_event(); });
}

void RdmaAcceptor::on_event() {
  const auto event = id_->next_event();
  if (!event) return;
  if (event->type == RDMA_CM_EVENT_CONNECT_REQUEST) {
    const std::string peer =
        to_string(to_endpoint(endpoint_.scheme, rdma_get_peer_addr(event->id)));
    if (const auto taken = take_request(*event, peer); !taken) log_.refused(peer, taken.error());
  } else if (event->type == RDMA_CM_EVENT_DEVICE_REMOVAL ||
             event->type == RDMA_CM_EVENT_ADDR_CHANGE) {
    watch_.reset();
    id_.reset();
    listen_again();
    log_.warn(fmt::format("the card behind {} has gone or changed; listening again",
                          to_string(endpoint_)));
  }
}

Result<void> RdmaAcceptor::take_request(const CmEvent& event, const std::string& peer) {
  // Destroying an identifier that was not accepted rejects its request.
  Result<CmId> id = CmId::adopt(event.id);
  if (!id) return fail(id.error());
  Result<CmHello> request = decode_hello(bytes_of(event.private_data));
  if (request && request->has(CmHello::kEncrypted) != endpoint_.encrypted()) {
    request = fail(Errc::kProtocol,
                   fmt::format("the listener is {0}://; call it with {0}://", endpoint_.scheme));
  }
  if (covers_other_addresses_ && id->local_endpoint().host != endpoint_.host) {
    request = fail(system_error("cannot connect", ECONNREFUSED));
  }
  if (!request) {
    id->reject(request.error());
    return fail(request.error());
  }
  on_caller_([peer, hello = *request, tls = tls_,
              caller = std::make_shared<CmId>(std::move(*id))](const LinkSetup& target) {
    const auto answer = [&](const auto& link) {
      link->answer(std::move(*caller), hello);
      return Result<std::shared_ptr<Link>>(link);
    };
    return tls ? answer(std::make_shared<SrdmaLink>(target, peer, tls))
               : answer(std::make_shared<RdmaLink>(target, peer));
  });
  return {};
}

/// While nobody listens, the host tells callers so, and they take this process for dead. Waiting
/// for the card would leave such a gap when it returns. The kernel extends a listener on every
/// address to a new card at once, so that stands in.
void RdmaAcceptor::listen_again() {
  Result<CmId> id = CmId::listen(endpoint_);
  covers_other_addresses_ = !id;
  if (!id) {
    const bool ipv6 = endpoint_.host.find(':') != std::string::npos;
    id = CmId::listen({"rdma", ipv6 ? "::" : "0.0.0.0", endpoint_.port});
  }
  if (id) return watch(std::move(*id));
  retry_.start(kRetryInterval);
}

std::set<std::string> RdmaAcceptor::card_names() const {
  std::vector<std::string> hosts = is_wildcard(endpoint_) ? interface_hosts() : network_.rdma.cards;
  hosts.push_back(endpoint_.host);
  std::set<std::string> names;
  for (const std::string& host : hosts) names.insert(card_at(host).value_or(""));
  names.erase("");
  return names;
}

Result<void> RdmaAcceptor::pin(Memory& memory, Access access) {
  if (tls_ || network_.rdma.domain_per_connection) return {};
  memory.mark_pinned(access);
  memory.mark_pinned(access & (Access::kRead | Access::kWrite));
  for (const std::string& name : card_names()) {
    const auto pinned = Device::open(name).and_then([&](const Device* device) {
      const RegistrationFlags flags{access_through(*device, memory, access),
                                    network_.rdma.relaxed_ordering};
      return Domain::open(*device, DomainName::of(network_)).and_then([&](const auto& domain) {
        return register_for_peers(*domain, memory, flags);
      });
    });
    if (!pinned) return fail(pinned.error());
  }
  return {};
}

}  // namespace rocketnet::internal
