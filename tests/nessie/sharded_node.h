#pragma once

#include <memory>

#include "nessie/rig.h"
#include "server/node_server.h"
#include "server/worker_group.h"

namespace nessie::test {

/// A `Node` that has this many shards, though its memory is small.
class ShardedNode {
 public:
  ShardedNode(const NodeOptions& options, unsigned shards)
      : server_(must(
            internal::NodeServer::start(group_.worker(), options, {.shards_per_node = shards}))) {
    must(group_.start([this](unsigned, Duration timeout) { server_->poll(timeout); },
                      [this](unsigned) { outcome_ = server_->hand_over(); }));
  }
  ShardedNode(const ShardedNode&) = delete;
  ShardedNode& operator=(const ShardedNode&) = delete;
  ~ShardedNode() { std::ignore = group_.stop(); }

  Result<void> drain(Duration timeout) {
    return group_.drain(timeout, [this](unsigned) { return server_->drain(); });
  }
  Result<void> stop() {
    must(group_.stop());
    server_.reset();
    return outcome_;
  }

 private:
  rocketnet::internal::WorkerGroup group_{"the node", "sharded-node", {}};
  std::unique_ptr<internal::NodeServer> server_;
  Result<void> outcome_;
};

}  // namespace nessie::test
