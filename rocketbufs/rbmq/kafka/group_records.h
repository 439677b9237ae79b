#pragma once

#include <string>

#include "rbmq/kafka/group_messages.h"

// The records of `__consumer_offsets`. They have Kafka's own format, so its tools can read them.
// Each key starts with its type, and each value with its version, in 16 bits.

namespace rbmq::internal::kafka {

struct GroupKey {
  static constexpr std::int16_t kOfOffset = 1;
  static constexpr std::int16_t kOfMembers = 2;

  std::int16_t type = kOfMembers;
  Text group;
  Text topic{};
  PartitionIndex partition = 0;
  void fields(Codec& c) {
    c(type)(group);
    if (type == kOfOffset) c(topic)(partition);
  }
};

struct OffsetValue {
  static constexpr Version kVersion = 4;
  static constexpr bool kIsFlexible = true;

  Offset offset = 0;
  Epoch epoch = -1;
  Text metadata;
  Millis time = -1;
  Uuid topic_id;
  void fields(Codec& c) { c(offset)(epoch)(metadata)(time).tagged(topic_id); }
};

/// The last generation whose members were given their assignments, or that had no members.
struct MembersValue {
  static constexpr Version kVersion = 3;
  static constexpr bool kIsFlexible = false;

  struct Member {
    MemberName name;
    Text client_id;
    Text client_host;
    std::int32_t rebalance_timeout_ms = 0;
    std::int32_t session_timeout_ms = 0;
    Bytes metadata;
    Bytes assignment;
    void fields(Codec& c) {
      c(name.id)(name.instance_id)(client_id)(client_host);
      c(rebalance_timeout_ms)(session_timeout_ms)(metadata)(assignment);
    }
  };

  Text protocol_type;
  std::int32_t generation = 0;
  NullableText protocol;
  NullableText leader;
  Millis time = -1;
  List<Member> members;
  void fields(Codec& c) { c(protocol_type)(generation)(protocol)(leader)(time)(members); }
};

/// A record that owns its bytes. One with no value deletes its key.
struct GroupRecord {
  std::string key;
  std::optional<std::string> value{};

  [[nodiscard]] std::size_t bytes() const { return key.size() + (value ? value->size() : 0); }
};

[[nodiscard]] std::string encode_key(GroupKey key);
[[nodiscard]] std::string encode_value(OffsetValue value);
[[nodiscard]] std::string encode_value(MembersValue value);

// Each of these returns false if the bytes are malformed, or of a type or version that is unknown.
[[nodiscard]] bool decode_key(Bytes bytes, GroupKey& key);
[[nodiscard]] bool decode_value(Bytes bytes, OffsetValue& value);
[[nodiscard]] bool decode_value(Bytes bytes, Arena& arena, MembersValue& value);

}  // namespace rbmq::internal::kafka
