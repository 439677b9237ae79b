#pragma once

#include "rbmq/kafka/messages.h"

// The messages by which tools manage topics.

namespace rbmq::internal::kafka {

/// Where a setting's value comes from.
inline constexpr std::int8_t kSetOnTopic = 1;
inline constexpr std::int8_t kSetByDefault = 5;

/// What has settings.
inline constexpr std::int8_t kTopicResource = 2;
inline constexpr std::int8_t kBrokerResource = 4;

struct NamedValue {
  Text name;
  NullableText value;
  void fields(Codec& c) { c(name)(value); }
};

struct DescribeCluster {
  static constexpr Api kApi{"DescribeCluster", 60, {0, 2}, 0};

  static constexpr std::int8_t kBrokerEndpoints = 1;

  struct Request {
    bool wants_rights = false;
    std::int8_t endpoints = kBrokerEndpoints;
    bool wants_fenced = false;
    void fields(Codec& c) { c(wants_rights)(endpoints, since(1))(wants_fenced, since(2)); }
  };
  struct Broker {
    BrokerAddress address;
    NullableText rack;
    bool is_fenced = false;
    void fields(Codec& c) {
      address.fields(c);
      c(rack)(is_fenced, since(2));
    }
  };
  struct Response {
    std::int32_t throttle_ms = 0;
    Code error = Code::kNone;
    NullableText message;
    std::int8_t endpoints = kBrokerEndpoints;
    Text cluster_id;
    BrokerId controller = kNoBroker;
    List<Broker> brokers;
    std::int32_t rights = kRightsOmitted;
    void fields(Codec& c) {
      c(throttle_ms)(error)(message)(endpoints, since(1));
      c(cluster_id)(controller)(brokers)(rights);
    }
  };
};

struct CreateTopics {
  static constexpr Api kApi{"CreateTopics", 19, {0, 7}, 5};

  struct Assignment {
    PartitionIndex index = 0;
    List<BrokerId> brokers;
    void fields(Codec& c) { c(index)(brokers); }
  };
  struct Wanted {
    Text name;
    std::int32_t partitions = -1;
    std::int16_t replicas = -1;
    List<Assignment> assignments;
    List<NamedValue> settings;
    void fields(Codec& c) { c(name)(partitions)(replicas)(assignments)(settings); }
  };
  struct Request {
    List<Wanted> topics;
    std::int32_t timeout_ms = 0;
    bool validate_only = false;
    void fields(Codec& c) { c(topics)(timeout_ms)(validate_only, since(1)); }
  };
  struct Setting {
    Text name;
    NullableText value;
    bool is_read_only = false;
    std::int8_t source = kSetByDefault;
    bool is_sensitive = false;
    void fields(Codec& c) { c(name)(value)(is_read_only)(source)(is_sensitive); }
  };
  struct Topic {
    Text name;
    Uuid id;
    Code error = Code::kNone;
    NullableText message;
    std::int32_t partitions = -1;
    std::int16_t replicas = -1;
    List<Setting> settings;
    void fields(Codec& c) {
      c(name)(id, since(7))(error)(message, since(1));
      c(partitions, since(5))(replicas, since(5))(settings, since(5));
    }
  };
  struct Response {
    std::int32_t throttle_ms = 0;
    List<Topic> topics;
    void fields(Codec& c) { c(throttle_ms, since(2))(topics); }
  };
};

struct DeleteTopics {
  static constexpr Api kApi{"DeleteTopics", 20, {0, 6}, 4};

  struct Wanted {
    NullableText name;
    Uuid id;
    void fields(Codec& c) { c(name)(id); }
  };
  struct Request {
    List<Wanted> topics;
    List<Text> names;
    std::int32_t timeout_ms = 0;
    void fields(Codec& c) { c(topics, since(6))(names, until(5))(timeout_ms); }
  };
  struct Topic {
    NullableText name;
    Uuid id;
    Code error = Code::kNone;
    NullableText message;
    void fields(Codec& c) { c(name)(id, since(6))(error)(message, since(5)); }
  };
  struct Response {
    std::int32_t throttle_ms = 0;
    List<Topic> topics;
    void fields(Codec& c) { c(throttle_ms, since(1))(topics); }
  };
};

struct CreatePartitions {
  static constexpr Api kApi{"CreatePartitions", 37, {0, 3}, 2};

  struct Assignment {
    List<BrokerId> brokers;
    void fields(Codec& c) { c(brokers); }
  };
  struct Wanted {
    Text name;
    std::int32_t partitions = 0;
    List<Assignment> assignments;
    void fields(Codec& c) { c(name)(partitions)(assignments); }
  };
  struct Request {
    List<Wanted> topics;
    std::int32_t timeout_ms = 0;
    bool validate_only = false;
    void fields(Codec& c) { c(topics)(timeout_ms)(validate_only); }
  };
  struct Topic {
    Text name;
    Code error = Code::kNone;
    NullableText message;
    void fields(Codec& c) { c(name)(error)(message); }
  };
  struct Response {
    std::int32_t throttle_ms = 0;
    List<Topic> topics;
    void fields(Codec& c) { c(throttle_ms)(topics); }
  };
};

struct DeleteRecords {
  static constexpr Api kApi{"DeleteRecords", 21, {0, 2}, 2};

  struct Wanted {
    PartitionIndex index = 0;
    Offset offset = 0;  ///< -1 for all that is committed.
    void fields(Codec& c) { c(index)(offset); }
  };
  struct Request {
    List<ByTopic<Wanted>> topics;
    std::int32_t timeout_ms = 0;
    void fields(Codec& c) { c(topics)(timeout_ms); }
  };
  struct Partition {
    PartitionIndex index = 0;
    Offset start_offset = -1;
    Code error = Code::kNone;
    void fields(Codec& c) { c(index)(start_offset)(error); }
  };
  struct Response {
    std::int32_t throttle_ms = 0;
    List<ByTopic<Partition>> topics;
    void fields(Codec& c) { c(throttle_ms)(topics); }
  };
};

/// How a request about the settings of one topic or broker ended.
struct ResourceResult {
  Code error = Code::kNone;
  NullableText message;
  std::int8_t type = kTopicResource;
  Text name;
  void fields(Codec& c) { c(error)(message)(type)(name); }
};

struct DescribeConfigs {
  static constexpr Api kApi{"DescribeConfigs", 32, {0, 4}, 4};

  struct Wanted {
    std::int8_t type = kTopicResource;
    Text name;
    List<Text> keys;  ///< None for all.
    void fields(Codec& c) { c(type)(name)(keys); }
  };
  struct Request {
    List<Wanted> resources;
    bool wants_synonyms = false;
    bool wants_documentation = false;
    void fields(Codec& c) { c(resources)(wants_synonyms, since(1))(wants_documentation, since(3)); }
  };
  struct Synonym {
    Text name;
    NullableText value;
    std::int8_t source = kSetByDefault;
    void fields(Codec& c) { c(name)(value)(source); }
  };
  struct Setting {
    Text name;
    NullableText value;
    bool is_read_only = false;
    bool is_default = true;
    std::int8_t source = kSetByDefault;
    bool is_sensitive = false;
    List<Synonym> synonyms;
    std::int8_t type = 0;
    NullableText documentation;
    void fields(Codec& c) {
      c(name)(value)(is_read_only)(is_default, until(0))(source, since(1))(is_sensitive);
      c(synonyms, since(1))(type, since(3))(documentation, since(3));
    }
  };
  struct Resource {
    ResourceResult result;
    List<Setting> settings;
    void fields(Codec& c) {
      result.fields(c);
      c(settings);
    }
  };
  struct Response {
    std::int32_t throttle_ms = 0;
    List<Resource> resources;
    void fields(Codec& c) { c(throttle_ms)(resources); }
  };
};

/// Replaces all the settings of each resource.
struct AlterConfigs {
  static constexpr Api kApi{"AlterConfigs", 33, {0, 2}, 2};

  struct Wanted {
    std::int8_t type = kTopicResource;
    Text name;
    List<NamedValue> settings;
    void fields(Codec& c) { c(type)(name)(settings); }
  };
  struct Request {
    List<Wanted> resources;
    bool validate_only = false;
    void fields(Codec& c) { c(resources)(validate_only); }
  };
  struct Response {
    std::int32_t throttle_ms = 0;
    List<ResourceResult> resources;
    void fields(Codec& c) { c(throttle_ms)(resources); }
  };
};

struct IncrementalAlterConfigs {
  static constexpr Api kApi{"IncrementalAlterConfigs", 44, {0, 1}, 1};

  static constexpr std::int8_t kSet = 0;
  static constexpr std::int8_t kDelete = 1;
  static constexpr std::int8_t kAppend = 2;
  static constexpr std::int8_t kSubtract = 3;

  struct Change {
    Text name;
    std::int8_t operation = kSet;
    NullableText value;
    void fields(Codec& c) { c(name)(operation)(value); }
  };
  struct Wanted {
    std::int8_t type = kTopicResource;
    Text name;
    List<Change> changes;
    void fields(Codec& c) { c(type)(name)(changes); }
  };
  struct Request {
    List<Wanted> resources;
    bool validate_only = false;
    void fields(Codec& c) { c(resources)(validate_only); }
  };
  using Response = AlterConfigs::Response;
};

}  // namespace rbmq::internal::kafka
