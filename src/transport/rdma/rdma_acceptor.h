#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>

#include "core/transport.h"
#include "security/admission.h"
#include "security/tls_context.h"
#include "transport/rdma/cm.h"

namespace rocketnet::internal {

/// Listens through the connection manager, and listens again when a card has been reset or a bond
/// has moved the address to another.
class RdmaAcceptor final : public Acceptor {
 public:
  /// Errors: kUnsupported, kExists, kInvalidArgument.
  [[nodiscard]] static Result<std::unique_ptr<Acceptor>> listen(const LinkSetup& setup,
                                                                const Endpoint& endpoint,
                                                                OnCaller on_caller);

  RdmaAcceptor(const LinkSetup& setup, const std::string& scheme, CmId id, OnCaller on_caller);

  [[nodiscard]] Endpoint endpoint() const override { return endpoint_; }
  [[nodiscard]] Result<void> pin(Memory& memory, Access access) override;

 private:
  void watch(CmId id);
  void on_event();
  [[nodiscard]] Result<void> take_request(const CmEvent& event, const std::string& peer);
  void listen_again();
  [[nodiscard]] std::set<std::string> card_names() const;

  const std::shared_ptr<EventLoop> loop_;
  const NetworkOptions network_;
  const TlsContext tls_;  ///< Null unless it is srdma://.
  const OnCaller on_caller_;
  const Endpoint endpoint_;
  std::optional<CmId> id_;
  std::optional<Watch> watch_;
  bool covers_other_addresses_ = false;
  Timer retry_{loop_, [this] { listen_again(); }};
  ThrottledLog log_;
};

}  // namespace rocketnet::internal
