#include "cluster/coordination_store.h"
#include "rbmq/replication/node.h"

namespace rbmq::internal::replication {

Result<std::unique_ptr<Node>> Node::open(Worker&, const NodeOptions&,
                                         std::unique_ptr<rocketnet::cluster::CoordinationStore>) {
  return fail(Errc::kUnsupported, "stored topics are not built yet");
}

}  // namespace rbmq::internal::replication
