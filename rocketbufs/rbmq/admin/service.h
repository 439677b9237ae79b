#pragma once

#include <memory>

#include "rbmq/admin/surveyor.h"

namespace rbmq::internal::admin {

/// Serves `TopicAdmin`, and other brokers' surveys. `node` and `surveyor` must outlive it.
[[nodiscard]] std::unique_ptr<LinkService> make_service(Worker& worker, replication::Node& node,
                                                        const Surveyor& surveyor);

}  // namespace rbmq::internal::admin
