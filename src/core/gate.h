#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "core/transport.h"

namespace rocketnet::internal {

/// What stands behind a `Listener`: decides who may listen where, and who may come in.
class Gate : public std::enable_shared_from_this<Gate> {
 public:
  using OnAccept = std::function<void(Connection)>;

  Gate(OnAccept on_accept, std::size_t max_connections)
      : on_accept_(std::move(on_accept)), max_connections_(max_connections) {}

  [[nodiscard]] static Result<std::shared_ptr<Gate>> open(std::shared_ptr<Reactor> reactor,
                                                          std::string_view address,
                                                          OnAccept on_accept,
                                                          const ListenOptions& options);

  [[nodiscard]] const std::string& address() const { return address_; }

 private:
  [[nodiscard]] Result<void> listen(const LinkSetup& setup, const Endpoint& endpoint);
  void admit(const std::shared_ptr<Link>& link);

  OnAccept on_accept_;
  std::size_t max_connections_;
  std::string address_;
  /// Each link holds a copy, so its use count is one more than their number.
  std::shared_ptr<void> seats_ = std::make_shared<char>();
  /// The same for callers beyond the limit, who are waiting to be told so.
  std::shared_ptr<void> porch_ = std::make_shared<char>();
  std::unique_ptr<Acceptor> acceptor_;
};

/// Logs a caller that was turned away.
void log_refusal(std::string_view peer, const Error& why);

}  // namespace rocketnet::internal
