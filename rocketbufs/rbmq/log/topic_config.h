#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rbmq/records/batch.h"

namespace rbmq::internal::log {

/// What a topic's settings mean for its logs.
struct TopicConfig {
  bool deletes = true;  ///< Retention applies.
  bool compacts = false;
  std::optional<Millis> retention_ms{};
  std::optional<std::uint64_t> retention_bytes{};  ///< For each partition.
  std::size_t max_batch_bytes = kDefaultMaxBatchBytes;
  /// Appends are refused while fewer replicas are in sync. A majority is needed in any case.
  unsigned min_in_sync = 1;
};

/// Reads a topic's settings, which have Kafka's names. Errors: kInvalidConfig.
[[nodiscard]] Outcome<TopicConfig> parse_topic_config(const ConfigMap& settings);

struct ConfigEntry {
  enum class Type : std::uint8_t { kBoolean = 1, kString, kInt, kShort, kLong, kDouble, kList };

  std::string_view name;
  std::string value;
  bool is_default = true;
  Type type = Type::kString;  ///< Numbered as in Kafka's protocol.
};

/// Every setting that a topic can have, with its value under `settings`.
[[nodiscard]] std::vector<ConfigEntry> describe_topic_config(const ConfigMap& settings);

}  // namespace rbmq::internal::log
