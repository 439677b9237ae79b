#include "rbmq/groups/queue_service.h"

namespace rbmq::internal::groups {

std::unique_ptr<QueueService> QueueService::open(Worker&, replication::Node&, native::ClientSetup) {
  struct Unbuilt final : QueueService {
    void accept(rocketnet::Connection) override {}
    [[nodiscard]] std::vector<GroupPosition> positions() const override { return {}; }
  };
  return std::make_unique<Unbuilt>();
}

}  // namespace rbmq::internal::groups
