#pragma once

#include <deque>
#include <stdexcept>

#include "base/system.h"
#include "rbmq/kafka/admin_messages.h"
#include "rbmq/kafka/group_messages.h"
#include "rbmq/records/batch_builder.h"
#include "support/waiting.h"

namespace rocket::test {

namespace wire = rbmq::internal::kafka;

/// A request with its length and its header.
[[nodiscard]] std::string frame_request(const wire::Api& api, wire::Version version,
                                        std::int32_t correlation_id, std::string_view body);

template <class Message>
[[nodiscard]] std::string encode_body(const wire::Api& api, wire::Version version,
                                      Message message) {
  wire::ByteQueue bytes;
  wire::Codec codec(bytes);
  codec.set_version(version, version >= api.first_flexible);
  codec(message);
  return std::string(rocketnet::text_of(bytes.bytes()));
}

/// A batch with a record for each value.
[[nodiscard]] std::string batch_of(const std::vector<std::string>& values, std::int64_t time = 1000,
                                   const rbmq::internal::ProducerStamp& stamp = {},
                                   rbmq::Compression codec = rbmq::Compression::kNone);
/// The values in some whole batches, whose checksums it checks.
[[nodiscard]] std::vector<std::string> values_in(rbmq::Bytes batches);

/// Speaks Kafka's protocol over TCP, a request at a time. What it returns lasts as long as it does.
/// It polls `workers` while it waits, and throws after `kTimeout`, or if the broker closes.
class KafkaClient {
 public:
  explicit KafkaClient(const std::string& host_and_port, Workers workers = {});

  template <class T>
  [[nodiscard]] wire::List<T> list(std::initializer_list<T> items) {
    const auto made = arena_.list<T>(items.size());
    std::copy(items.begin(), items.end(), made.begin());
    return made;
  }
  /// The list of one topic.
  template <class T>
  [[nodiscard]] wire::List<wire::ByTopic<T>> in(std::string_view topic,
                                                std::initializer_list<T> partitions) {
    return list<wire::ByTopic<T>>({{arena_.copy(topic), list(partitions)}});
  }
  [[nodiscard]] rbmq::Bytes keep(std::string_view bytes) {
    return rocketnet::bytes_of(arena_.copy(bytes));
  }

  template <class Kind>
  void send(const typename Kind::Request& request,
            wire::Version version = Kind::kApi.versions.last) {
    send_body(Kind::kApi, version, encode_body(Kind::kApi, version, request));
  }
  /// The response to the oldest request that has had none.
  template <class Kind>
  [[nodiscard]] typename Kind::Response receive() {
    wire::Codec codec = open_response(Kind::kApi);
    typename Kind::Response response;
    if (codec(response).failed() || !codec.unread().empty())
      throw std::runtime_error("the response is malformed");
    return response;
  }
  template <class Kind>
  [[nodiscard]] typename Kind::Response call(const typename Kind::Request& request,
                                             wire::Version version = Kind::kApi.versions.last) {
    send<Kind>(request, version);
    return receive<Kind>();
  }
  /// The last request will have no response.
  void expect_no_response() { open_.pop_back(); }

  // For one partition.
  void send_batch(std::string_view topic, std::string_view batch, std::int16_t acks = -1,
                  std::int32_t timeout_ms = 600'000);
  [[nodiscard]] wire::Produce::Partition produced();
  [[nodiscard]] wire::Produce::Partition produce(std::string_view topic, std::string_view batch);
  void send_fetch(std::string_view topic, rbmq::Offset offset, std::int32_t wait_ms = 0,
                  std::int32_t min_bytes = 1, std::int32_t epoch = -1);
  [[nodiscard]] wire::Fetch::Partition fetched();
  [[nodiscard]] wire::Fetch::Partition fetch(std::string_view topic, rbmq::Offset offset);

  // For groups.
  /// Waits until the group's coordinator has loaded it, and returns its HOST:PORT.
  [[nodiscard]] std::string find_coordinator(std::string_view group);
  void await_groups(std::string_view group);
  [[nodiscard]] wire::JoinGroup::Request join_request(std::string_view group,
                                                      wire::MemberName name);
  /// Makes itself the group's only member, and returns the answer to its join.
  [[nodiscard]] wire::JoinGroup::Response join_alone(std::string_view group);
  [[nodiscard]] rbmq::internal::Code commit(std::string_view group, std::string_view topic,
                                            rbmq::Offset offset, std::int32_t generation = -1,
                                            std::string_view member = {});
  [[nodiscard]] rbmq::Offset committed(std::string_view group, std::string_view topic);

  void send_body(const wire::Api& api, wire::Version version, std::string_view body);
  void send_bytes(std::string_view bytes);
  /// The next frame without its length, or nothing if the broker has closed.
  [[nodiscard]] std::optional<std::string> receive_frame();
  /// Whether nothing arrives for a moment.
  [[nodiscard]] bool stays_silent();
  void stop_sending();

 private:
  /// Returns false at the end of the stream.
  [[nodiscard]] bool read_some();
  [[nodiscard]] wire::Codec open_response(const wire::Api& api);

  const Workers workers_;
  rocketnet::internal::Fd socket_;
  std::string input_;
  wire::Arena arena_;
  std::int32_t last_id_ = 0;
  std::deque<std::pair<std::int32_t, wire::Version>> open_;
};

}  // namespace rocket::test
