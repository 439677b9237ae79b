#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "core/link.h"
#include "rocketnet/address.h"

namespace rocketnet::internal {

/// Listens until destroyed, which may happen in any handler.
class Acceptor {
 public:
  /// Makes the link to one caller, on the thread of the reactor in its argument. It is called at
  /// most once, and the link must then be `begin`-ed.
  using MakeLink = std::function<Result<std::shared_ptr<Link>>(const LinkSetup&)>;
  using OnCaller = std::function<void(MakeLink)>;

  virtual ~Acceptor() = default;
  [[nodiscard]] virtual Endpoint endpoint() const = 0;
  /// As `Listener::pin`.
  [[nodiscard]] virtual Result<void> pin(Memory& /*memory*/, Access /*access*/) { return {}; }
  /// Lets go of what a forked child can close without its parent noticing.
  virtual void close_in_child() {}
};

/// One address scheme. Any thread may call it.
class Transport {
 public:
  virtual ~Transport() = default;

  /// Its endpoints have a host and a port, and not just a name.
  [[nodiscard]] virtual bool uses_ip() const = 0;

  /// A host in `endpoint` is numeric. The link may still be connecting, and must be `begin`-ed.
  [[nodiscard]] virtual Result<std::shared_ptr<Link>> dial(const LinkSetup& setup,
                                                           const Endpoint& endpoint) = 0;
  [[nodiscard]] virtual Result<std::unique_ptr<Acceptor>> listen(const LinkSetup& setup,
                                                                 const Endpoint& endpoint,
                                                                 Acceptor::OnCaller on_caller) = 0;
};

/// Null if there is none.
[[nodiscard]] Transport* find_transport(const std::string& scheme);

/// Adds a scheme, such as the tests' simulator, before any worker runs. `transport` lives for ever.
void register_transport(const std::string& scheme, Transport& transport);

// Each is defined in its own folder.
Transport& shm_transport();
Transport& tcp_transport();
Transport& rdma_transport();

}  // namespace rocketnet::internal
