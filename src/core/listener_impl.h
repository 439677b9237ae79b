#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/transport.h"

namespace rocketnet::internal {

/// The implementation of a `Listener`: checks the address, and deals callers out to the workers.
class ListenerImpl {
 public:
  using OnAccept = std::function<void(Connection)>;

  explicit ListenerImpl(const ListenOptions& options);
  ListenerImpl(const ListenerImpl&) = delete;
  ListenerImpl& operator=(const ListenerImpl&) = delete;
  ~ListenerImpl();

  [[nodiscard]] static Result<std::shared_ptr<ListenerImpl>> open(std::shared_ptr<Reactor> reactor,
                                                                  std::string_view address,
                                                                  OnAccept on_accept,
                                                                  const ListenOptions& options);

  [[nodiscard]] const std::string& address() const { return address_; }

  [[nodiscard]] Result<void> pin(Memory& memory, Access access) {
    if (fork_.in_child()) return fail(inherited_error());
    return acceptor_->pin(memory, access);
  }
  void share_with(std::shared_ptr<Reactor> reactor, OnAccept on_accept);

 private:
  struct Limits;
  class WorkerAdmission;

  /// One of the workers that take callers in turn. The first is the listener's own.
  struct Target {
    LinkSetup setup;
    std::shared_ptr<OnAccept> on_accept;
    std::shared_ptr<WorkerAdmission> admission;
  };

  void add_target(LinkSetup setup, OnAccept on_accept);
  [[nodiscard]] Result<void> listen(const LinkSetup& setup, const Endpoint& endpoint);
  void admit(Acceptor::MakeLink make_link);

  ForkDetector fork_;
  std::shared_ptr<Limits> limits_;
  std::vector<Target> targets_;
  std::size_t admitted_ = 0;
  std::string address_;
  std::unique_ptr<Acceptor> acceptor_;
};

}  // namespace rocketnet::internal
