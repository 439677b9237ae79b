#include "rbmq/kafka/group_records.h"

#include "base/check.h"

namespace rbmq::internal::kafka {
namespace {

template <class Value>
bool transfer_versioned(Codec& codec, Value& value) {
  Version version = Value::kVersion;
  if (codec(version).failed() || version != Value::kVersion) return false;
  codec.set_version(version, Value::kIsFlexible);
  return !codec(value).failed();
}

template <class Value>
std::string encode_versioned(Value& value) {
  ByteQueue encoded;
  Codec codec(encoded);
  ROCKET_CHECK(transfer_versioned(codec, value));  // No group nears the codec's limit.
  return std::string(text_of(encoded.bytes()));
}

}  // namespace

std::string encode_key(GroupKey key) {
  ByteQueue encoded;
  Codec codec(encoded);
  codec(key);
  return std::string(text_of(encoded.bytes()));
}

std::string encode_value(OffsetValue value) { return encode_versioned(value); }
std::string encode_value(MembersValue value) { return encode_versioned(value); }

bool decode_key(Bytes bytes, GroupKey& key) {
  Arena arena;
  Codec codec(bytes, arena);
  return !codec(key).failed() &&
         (key.type == GroupKey::kOfOffset || key.type == GroupKey::kOfMembers);
}

bool decode_value(Bytes bytes, OffsetValue& value) {
  Arena arena;
  Codec codec(bytes, arena);
  return transfer_versioned(codec, value);
}

bool decode_value(Bytes bytes, Arena& arena, MembersValue& value) {
  Codec codec(bytes, arena);
  return transfer_versioned(codec, value);
}

}  // namespace rbmq::internal::kafka
