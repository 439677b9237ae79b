#pragma once

#include "rbmq/kafka/codec.h"

// The messages by which a client connects, produces and consumes. Each list of fields covers the
// versions in `kApi`, and no others.

namespace rbmq::internal::kafka {

/// For a set of rights that was not asked for.
inline constexpr std::int32_t kRightsOmitted = INT32_MIN;

/// In a flexible version, tagged fields follow it, though its own length is never a varint.
struct RequestHeader {
  std::int16_t key = 0;
  Version version = 0;
  std::int32_t correlation_id = 0;
  NullableText client_id;
  void fields(Codec& c) { c(key)(version)(correlation_id)(client_id); }
};

/// Many messages list some partitions of each of some topics.
template <class Partition>
struct ByTopic {
  Text name;
  List<Partition> partitions;
  void fields(Codec& c) { c(name)(partitions); }
};

struct ApiVersions {
  static constexpr Api kApi{"ApiVersions", 18, {0, 4}, 3};

  struct Request {
    Text software_name;
    Text software_version;
    void fields(Codec& c) { c(software_name, since(3))(software_version, since(3)); }
  };
  struct Entry {
    std::int16_t key = 0;
    Versions versions;
    void fields(Codec& c) { c(key)(versions.first)(versions.last); }
  };
  /// Its header is never flexible, since the client does not yet know what the broker speaks.
  struct Response {
    Code error = Code::kNone;
    List<Entry> apis;
    std::int32_t throttle_ms = 0;
    void fields(Codec& c) { c(error)(apis)(throttle_ms, since(1)); }
  };
};

struct SaslHandshake {
  /// After version 0 the tokens follow bare, and after version 1 in `SaslAuthenticate`.
  static constexpr Api kApi{"SaslHandshake", 17, {0, 1}};

  struct Request {
    Text mechanism;
    void fields(Codec& c) { c(mechanism); }
  };
  struct Response {
    Code error = Code::kNone;
    List<Text> mechanisms;
    void fields(Codec& c) { c(error)(mechanisms); }
  };
};

struct SaslAuthenticate {
  static constexpr Api kApi{"SaslAuthenticate", 36, {0, 2}, 2};

  struct Request {
    Bytes token;
    void fields(Codec& c) { c(token); }
  };
  struct Response {
    Code error = Code::kNone;
    NullableText message;
    Bytes token;
    std::int64_t session_lifetime_ms = 0;
    void fields(Codec& c) { c(error)(message)(token)(session_lifetime_ms, since(1)); }
  };
};

struct BrokerAddress {
  BrokerId id = kNoBroker;
  Text host;
  std::int32_t port = -1;
  void fields(Codec& c) { c(id)(host)(port); }
};

struct Metadata {
  static constexpr Api kApi{"Metadata", 3, {0, 13}, 9};

  struct Wanted {
    Uuid id;
    NullableText name;
    void fields(Codec& c) { c(id, since(10))(name); }
  };
  struct Request {
    List<Wanted> topics;  ///< Null for all, or in version 0, empty.
    bool may_create = true;
    bool wants_cluster_rights = false;
    bool wants_topic_rights = false;
    void fields(Codec& c) {
      c(topics)(may_create, since(4));
      c(wants_cluster_rights, {8, 10})(wants_topic_rights, since(8));
    }
  };
  struct Broker {
    BrokerAddress address;
    NullableText rack;
    void fields(Codec& c) {
      address.fields(c);
      c(rack, since(1));
    }
  };
  struct Partition {
    Code error = Code::kNone;
    PartitionIndex index = 0;
    BrokerId leader = kNoBroker;
    Epoch epoch = -1;
    List<BrokerId> replicas;
    List<BrokerId> in_sync;
    List<BrokerId> offline;
    void fields(Codec& c) {
      c(error)(index)(leader)(epoch, since(7))(replicas)(in_sync)(offline, since(5));
    }
  };
  struct Topic {
    Code error = Code::kNone;
    NullableText name;  ///< It may be null from version 12 on.
    Uuid id;
    bool is_internal = false;
    List<Partition> partitions;
    std::int32_t rights = kRightsOmitted;
    void fields(Codec& c) {
      c(error)(name)(id, since(10))(is_internal, since(1))(partitions)(rights, since(8));
    }
  };
  struct Response {
    std::int32_t throttle_ms = 0;
    List<Broker> brokers;
    NullableText cluster_id;
    BrokerId controller = kNoBroker;
    List<Topic> topics;
    std::int32_t rights = kRightsOmitted;
    Code error = Code::kNone;
    void fields(Codec& c) {
      c(throttle_ms, since(3))(brokers)(cluster_id, since(2))(controller, since(1));
      c(topics)(rights, {8, 10})(error, since(13));
    }
  };
};

struct InitProducerId {
  static constexpr Api kApi{"InitProducerId", 22, {0, 5}, 2};

  struct Request {
    NullableText transactional_id;
    std::int32_t transaction_timeout_ms = 0;
    std::int64_t producer_id = -1;
    std::int16_t producer_epoch = -1;
    void fields(Codec& c) {
      c(transactional_id)(transaction_timeout_ms)(producer_id, since(3))(producer_epoch, since(3));
    }
  };
  struct Response {
    std::int32_t throttle_ms = 0;
    Code error = Code::kNone;
    std::int64_t producer_id = -1;
    std::int16_t producer_epoch = -1;
    void fields(Codec& c) { c(throttle_ms)(error)(producer_id)(producer_epoch); }
  };
};

struct Produce {
  /// librdkafka compresses only for a broker that offers version 0.
  static constexpr Api kApi{"Produce", 0, {0, 12}, 9};

  struct Batch {
    PartitionIndex index = 0;
    Records records;
    void fields(Codec& c) { c(index)(records); }
  };
  struct Request {
    NullableText transactional_id;
    std::int16_t acks = -1;
    std::int32_t timeout_ms = 0;
    List<ByTopic<Batch>> topics;
    void fields(Codec& c) { c(transactional_id, since(3))(acks)(timeout_ms)(topics); }
  };
  struct RecordError {
    std::int32_t index = 0;
    NullableText message;
    void fields(Codec& c) { c(index)(message); }
  };
  struct Partition {
    PartitionIndex index = 0;
    Code error = Code::kNone;
    Offset base_offset = -1;
    Millis append_time = -1;
    Offset start_offset = -1;
    List<RecordError> record_errors;
    NullableText message;
    void fields(Codec& c) {
      c(index)(error)(base_offset)(append_time, since(2))(start_offset, since(5));
      c(record_errors, since(8))(message, since(8));
    }
  };
  struct Response {
    List<ByTopic<Partition>> topics;
    std::int32_t throttle_ms = 0;
    void fields(Codec& c) { c(topics)(throttle_ms, since(1)); }
  };
};

struct Fetch {
  /// Earlier versions cannot carry record batches, and later ones name topics by their ids.
  static constexpr Api kApi{"Fetch", 1, {4, 12}, 12};

  struct Wanted {
    PartitionIndex index = 0;
    Epoch current_epoch = -1;
    Offset offset = 0;
    Epoch last_fetched_epoch = -1;
    Offset start_offset = -1;
    std::int32_t max_bytes = 0;
    void fields(Codec& c) {
      c(index)(current_epoch, since(9))(offset)(last_fetched_epoch, since(12));
      c(start_offset, since(5))(max_bytes);
    }
  };
  struct Request {
    BrokerId replica = kNoBroker;
    std::int32_t max_wait_ms = 0;
    std::int32_t min_bytes = 0;
    std::int32_t max_bytes = INT32_MAX;
    std::int8_t isolation = 0;
    std::int32_t session_id = 0;
    std::int32_t session_epoch = -1;
    List<ByTopic<Wanted>> topics;
    List<ByTopic<PartitionIndex>> forgotten;
    Text rack;
    void fields(Codec& c) {
      c(replica)(max_wait_ms)(min_bytes)(max_bytes)(isolation);
      c(session_id, since(7))(session_epoch, since(7));
      c(topics)(forgotten, since(7))(rack, since(11));
    }
  };
  struct Aborted {
    std::int64_t producer_id = -1;
    Offset first_offset = -1;
    void fields(Codec& c) { c(producer_id)(first_offset); }
  };
  struct Partition {
    PartitionIndex index = 0;
    Code error = Code::kNone;
    Offset high_watermark = -1;
    Offset last_stable_offset = -1;
    Offset start_offset = -1;
    List<Aborted> aborted;
    BrokerId preferred_replica = kNoBroker;
    Records records;
    void fields(Codec& c) {
      c(index)(error)(high_watermark)(last_stable_offset)(start_offset, since(5));
      c(aborted)(preferred_replica, since(11))(records);
    }
  };
  struct Response {
    std::int32_t throttle_ms = 0;
    Code error = Code::kNone;
    std::int32_t session_id = 0;
    List<ByTopic<Partition>> topics;
    void fields(Codec& c) { c(throttle_ms)(error, since(7))(session_id, since(7))(topics); }
  };
};

struct ListOffsets {
  static constexpr Api kApi{"ListOffsets", 2, {1, 9}, 6};

  // In place of a time.
  static constexpr Millis kLatest = -1;
  static constexpr Millis kEarliest = -2;
  static constexpr Millis kMaxTime = -3;
  static constexpr Millis kEarliestLocal = -4;
  static constexpr Millis kLatestTiered = -5;

  struct Wanted {
    PartitionIndex index = 0;
    Epoch current_epoch = -1;
    Millis time = kLatest;
    void fields(Codec& c) { c(index)(current_epoch, since(4))(time); }
  };
  struct Request {
    BrokerId replica = kNoBroker;
    std::int8_t isolation = 0;
    List<ByTopic<Wanted>> topics;
    void fields(Codec& c) { c(replica)(isolation, since(2))(topics); }
  };
  struct Partition {
    PartitionIndex index = 0;
    Code error = Code::kNone;
    Millis time = -1;
    Offset offset = -1;
    Epoch epoch = -1;
    void fields(Codec& c) { c(index)(error)(time)(offset)(epoch, since(4)); }
  };
  struct Response {
    std::int32_t throttle_ms = 0;
    List<ByTopic<Partition>> topics;
    void fields(Codec& c) { c(throttle_ms, since(2))(topics); }
  };
};

struct OffsetForLeaderEpoch {
  static constexpr Api kApi{"OffsetForLeaderEpoch", 23, {2, 4}, 4};

  struct Wanted {
    PartitionIndex index = 0;
    Epoch current_epoch = -1;
    Epoch epoch = -1;
    void fields(Codec& c) { c(index)(current_epoch)(epoch); }
  };
  struct Request {
    BrokerId replica = kNoBroker;
    List<ByTopic<Wanted>> topics;
    void fields(Codec& c) { c(replica, since(3))(topics); }
  };
  struct Partition {
    Code error = Code::kNone;
    PartitionIndex index = 0;
    Epoch epoch = -1;
    Offset end_offset = -1;
    void fields(Codec& c) { c(error)(index)(epoch)(end_offset); }
  };
  struct Response {
    std::int32_t throttle_ms = 0;
    List<ByTopic<Partition>> topics;
    void fields(Codec& c) { c(throttle_ms)(topics); }
  };
};

}  // namespace rbmq::internal::kafka
