#include "rbmq/common/types.h"

namespace rbmq::internal {

Millis time_of_day(const Worker& worker) {
  const Duration since_epoch = worker.environment() != nullptr
                                   ? worker.now().time_since_epoch()
                                   : std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::milliseconds>(since_epoch).count();
}

}  // namespace rbmq::internal
