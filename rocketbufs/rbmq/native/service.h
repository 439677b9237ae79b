#pragma once

#include <memory>

#include "rbmq/replication/node.h"

namespace rbmq::internal::native {

/// Serves the native producers and consumers of stored topics. `node` must outlive it.
[[nodiscard]] std::unique_ptr<LinkService> make_service(Worker& worker, replication::Node& node);

}  // namespace rbmq::internal::native
