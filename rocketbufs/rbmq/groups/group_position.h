#pragma once

#include <string>
#include <vector>

#include "rbmq/common/types.h"

namespace rbmq::internal::groups {

/// How far one group has got in one partition.
struct GroupPosition {
  std::string group;
  std::string topic;
  PartitionIndex partition = 0;
  Offset offset = 0;                  ///< It has finished every record before this.
  std::uint64_t finished_beyond = 0;  ///< And so many after it, out of order.
  std::uint32_t members = 0;
};

/// A service that coordinates groups.
class GroupSource {
 public:
  virtual ~GroupSource() = default;

  /// Those of the groups that this broker coordinates now.
  [[nodiscard]] virtual std::vector<GroupPosition> positions() const = 0;
};

}  // namespace rbmq::internal::groups
