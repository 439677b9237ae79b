#pragma once

#include <string>

#include "rocketbufs/rbmq_topics.h"

namespace rbmq::tool {

/// What `rbmq topic describe` prints.
[[nodiscard]] std::string cluster_as_text(const ClusterDescription& cluster);
[[nodiscard]] std::string cluster_as_json(const ClusterDescription& cluster);

}  // namespace rbmq::tool
