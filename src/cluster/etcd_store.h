#pragma once

#include <memory>

#include "cluster/coordination_store.h"
#include "cluster/etcd_transport.h"
#include "rocketnet/worker.h"

namespace rocketnet::cluster {

/// A `CoordinationStore` on etcd. Its calls block a thread of its own, and end on `worker`, which
/// must outlive it. Errors: kInvalidArgument, kLimit (no thread or descriptor can be had).
[[nodiscard]] Result<std::unique_ptr<CoordinationStore>> open_etcd_store(
    Worker& worker, const EtcdOptions& options);

}  // namespace rocketnet::cluster
