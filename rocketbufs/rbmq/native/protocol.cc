#include "rbmq/native/protocol.h"

namespace rbmq::internal::native {
namespace {

/// The cluster's id follows, then each `Layout::Partition`, then each broker.
struct LayoutStart {
  TopicId topic = 0;
  std::uint32_t max_batch_bytes = 0;
  BrokerId sender = kNoBroker;
  std::uint32_t partitions = 0;
  std::uint32_t brokers = 0;
  std::uint32_t cluster_id_bytes = 0;
  std::uint16_t needs_keys = 0;
  std::uint16_t is_internal = 0;
};

/// Its address follows.
struct LayoutBroker {
  BrokerId id = kNoBroker;
  std::uint32_t alive = 0;
  std::uint32_t address_bytes = 0;
};

constexpr std::uint32_t kMaxLayoutBrokers = 4096;

template <class T>
void append_struct(std::string& to, const T& value) {
  to.append(rocketnet::text_of(rocketnet::internal::encode(value)));
}

bool take_text(Bytes& bytes, std::size_t length, std::string& text) {
  if (length > bytes.size()) return false;
  text = rocketnet::text_of(bytes.first(length));
  bytes = bytes.subspan(length);
  return true;
}

}  // namespace

std::string encode_layout(const Layout& layout) {
  const auto narrow = [](std::size_t size) { return static_cast<std::uint32_t>(size); };
  std::string bytes;
  append_struct(
      bytes, LayoutStart{layout.topic, narrow(layout.max_batch_bytes), layout.sender,
                         narrow(layout.partitions.size()), narrow(layout.brokers.size()),
                         narrow(layout.cluster_id.size()), layout.needs_keys, layout.is_internal});
  bytes.append(layout.cluster_id);
  for (const Layout::Partition& partition : layout.partitions) append_struct(bytes, partition);
  for (const Layout::Broker& broker : layout.brokers) {
    append_struct(bytes, LayoutBroker{broker.id, broker.alive, narrow(broker.address.size())});
    bytes.append(broker.address);
  }
  return bytes;
}

std::optional<Layout> decode_layout(Bytes bytes) {
  using rocketnet::internal::take_into;
  LayoutStart start;
  Layout layout;
  if (!take_into(bytes, start) || !take_text(bytes, start.cluster_id_bytes, layout.cluster_id) ||
      start.partitions > bytes.size() / sizeof(Layout::Partition) ||
      start.brokers > kMaxLayoutBrokers || start.sender == kNoBroker ||
      (start.topic != 0 && start.partitions == 0)) {
    return {};
  }
  layout.sender = start.sender;
  layout.topic = start.topic;
  layout.max_batch_bytes =
      std::clamp<std::size_t>(start.max_batch_bytes, kBatchHeaderBytes, kMaxBatchBytes);
  layout.needs_keys = start.needs_keys != 0;
  layout.is_internal = start.is_internal != 0;
  layout.partitions.resize(start.partitions);
  for (Layout::Partition& partition : layout.partitions) (void)take_into(bytes, partition);
  layout.brokers.resize(start.brokers);
  for (Layout::Broker& broker : layout.brokers) {
    LayoutBroker fixed;
    if (!take_into(bytes, fixed) || !take_text(bytes, fixed.address_bytes, broker.address))
      return {};
    broker.id = fixed.id;
    broker.alive = fixed.alive != 0;
  }
  return layout;
}

Refusal decode_refusal(const Head& head, Bytes payload) {
  return {static_cast<Code>(static_cast<std::int16_t>(head.value)),
          std::string(rocketnet::text_of(payload).substr(0, kKiB))};
}

}  // namespace rbmq::internal::native
