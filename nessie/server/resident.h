#pragma once

#include <functional>
#include <memory>

#include "protocol/description.h"
#include "replication/membership/membership.h"
#include "rocketnet/worker.h"
#include "server/server.h"

namespace nessie::internal {

class Life;

/// A node of a store with etcd. When it is put out of its role, it discards all that it holds and
/// joins again as a spare.
class Resident final : public Server {
 public:
  /// As `join_membership`, given the address, the capacity, `on_news` and the timeout.
  using Join = std::function<Result<std::unique_ptr<Membership>>(std::string, Capacity,
                                                                 std::function<void()>, Duration)>;

  /// `worker` must outlive it. Without `join` it goes to etcd. Errors: as `Node::start`.
  [[nodiscard]] static Result<std::unique_ptr<Resident>> start(rocketnet::Worker& worker,
                                                               const NodeOptions& options,
                                                               Join join = {});
  /// Ends as a crash would, but for giving up its lease.
  ~Resident() override;

  void poll(Duration timeout) override;
  [[nodiscard]] Result<void> drain() override;
  /// Lets the writes that are under way end, and finds out whether anything ends with it.
  [[nodiscard]] Result<void> hand_over() override;
  [[nodiscard]] Result<void> check_health() const override;
  [[nodiscard]] Result<void> check_ready() const override;
  [[nodiscard]] const std::vector<std::string>& addresses() const override { return addresses_; }
  [[nodiscard]] NodeStatus status() const override;

 private:
  Resident(rocketnet::Worker& worker, NodeOptions options, Join join);
  [[nodiscard]] Result<void> open();
  [[nodiscard]] Result<rocketnet::Listener> listen(const std::string& address);
  [[nodiscard]] Result<void> begin_join(Duration timeout);
  [[nodiscard]] bool joining() const;
  [[nodiscard]] Result<void> begin_life();
  void end_life();

  rocketnet::Worker& worker_;
  const NodeOptions options_;
  Join join_;
  Layout layout_;
  std::vector<std::string> addresses_;
  std::string own_address_;  ///< As the others know it.
  bool news_ = false;
  bool draining_ = false;
  Time step_at_{};
  std::unique_ptr<Membership> membership_;
  rocketnet::Region region_;  ///< With `facts_`, for the life that is joining.
  NodeInfo facts_;
  std::unique_ptr<Life> life_;
  rocketnet::Listener door_;
  std::vector<rocketnet::Listener> listeners_;
};

}  // namespace nessie::internal
