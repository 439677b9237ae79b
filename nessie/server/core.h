#pragma once

#include <memory>
#include <string>
#include <vector>

#include "direct/compactor.h"
#include "direct/peer_watch.h"
#include "direct/sweeper.h"
#include "server/server.h"
#include "server/service.h"

namespace nessie::internal {

/// A node of a store without etcd.
class Core final : public Server {
 public:
  /// `worker` must outlive it. Errors: as `Node::start`.
  [[nodiscard]] static Result<std::unique_ptr<Core>> start(rocketnet::Worker& worker,
                                                           const NodeOptions& options,
                                                           const TestHooks& hooks = {});
  /// Ends as a crash would. See `hand_over`.
  ~Core() override;

  void poll(Duration timeout) override;
  [[nodiscard]] Result<void> drain() override;
  /// Moves the values that it holds for other nodes' keys to those nodes, polling meanwhile.
  [[nodiscard]] Result<void> hand_over() override;

  [[nodiscard]] const std::vector<std::string>& addresses() const override { return addresses_; }
  [[nodiscard]] const Store& store() const;
  /// Its keys and memory are as `measure` last found them.
  [[nodiscard]] NodeStatus status() const override;
  void measure(const std::function<void(NodeStatus)>& done) override;
  /// Whether any operation that a client asked for is under way.
  [[nodiscard]] bool serving() const;

 private:
  struct Parts;

  explicit Core(rocketnet::Worker& worker);
  [[nodiscard]] Result<void> listen(const std::string& address, const NodeOptions& options);
  [[nodiscard]] Result<void> open(const NodeOptions& options, const TestHooks& hooks);
  [[nodiscard]] Result<std::string> find_adapter(const NodeOptions& options,
                                                 std::string& own_address);

  rocketnet::Worker& worker_;
  std::vector<std::string> addresses_;
  std::vector<rocketnet::Connection> early_callers_;
  std::unique_ptr<Parts> parts_;
  std::vector<rocketnet::Listener> listeners_;
};

}  // namespace nessie::internal
