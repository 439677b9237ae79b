#include "rbmq/native/service.h"

namespace rbmq::internal::native {

std::unique_ptr<LinkService> make_service(Worker&, replication::Node&) {
  struct Unbuilt final : LinkService {
    void accept(rocketnet::Connection) override {}
  };
  return std::make_unique<Unbuilt>();
}

}  // namespace rbmq::internal::native
