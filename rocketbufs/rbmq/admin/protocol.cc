#include "rbmq/admin/protocol.h"

#include <nlohmann/json.hpp>

#include "base/codec.h"

template <class T>
struct nlohmann::adl_serializer<std::optional<T>> {
  static void to_json(json& to, const std::optional<T>& value) {
    to = value ? json(*value) : json();
  }
  static void from_json(const json& from, std::optional<T>& value) {
    value = from.is_null() ? std::nullopt : std::optional(from.get<T>());
  }
};

namespace rbmq {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(BrokerDescription, id, address, kafka_address, alive, retiring,
                                   replicas, leaders)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PartitionExtent, start_offset, end_offset, bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PartitionDescription, leader, epoch, replicas, in_sync, extent)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(GroupDescription, name, is_queue, members, partition, offset,
                                   lag)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TopicDescription, name, is_internal, settings, partitions,
                                   groups)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ClusterDescription, id, brokers, topics, silent_brokers)

namespace internal::admin {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Request, topic, partitions, replicas, config, broker)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Share::Partition, topic, index, extent)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Share::Group, topic, progress, finished_beyond)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Share, partitions, groups)

template <class T>
std::string pack(const T& value) {
  // A name may be any bytes, and JSON takes only UTF-8.
  return nlohmann::json(value).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

template <class T>
Outcome<T> unpack(Bytes payload) {
  try {
    return nlohmann::json::parse(rocketnet::text_of(payload)).get<T>();
  } catch (const nlohmann::json::exception&) {
    return refuse(Code::kInvalidRequest, "a message about topics was malformed");
  }
}

template std::string pack(const Request&);
template std::string pack(const Share&);
template std::string pack(const ClusterDescription&);
template Outcome<Request> unpack(Bytes);
template Outcome<Share> unpack(Bytes);
template Outcome<ClusterDescription> unpack(Bytes);

Outcome<Bytes> read_reply(std::uint16_t type, Bytes head, Bytes payload) {
  if (static_cast<MessageType>(type) == MessageType::kDone) return payload;
  return refuse(rocketnet::internal::take<Code>(head).value_or(Code::kUnknownServerError),
                std::string(rocketnet::text_of(payload).substr(0, kKiB)));
}

}  // namespace internal::admin
}  // namespace rbmq
