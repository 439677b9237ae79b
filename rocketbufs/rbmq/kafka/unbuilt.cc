#include "rbmq/kafka/port.h"

namespace rbmq::internal::kafka {

Result<std::unique_ptr<Port>> Port::bind(Worker&, const PortOptions&) {
  return fail(Errc::kUnsupported, "Kafka's port is not built yet");
}

}  // namespace rbmq::internal::kafka
