#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rbmq/records/batch.h"

namespace rbmq::internal::log {

inline constexpr Millis kDayMillis = Millis{24} * 60 * 60 * 1000;

/// What a topic's settings mean for its logs.
struct TopicConfig {
  bool deletes = true;  ///< Retention applies.
  bool compacts = false;
  std::optional<Millis> retention_ms{};
  std::optional<std::uint64_t> retention_bytes{};  ///< For each partition.
  std::size_t max_batch_bytes = kDefaultMaxBatchBytes;
  /// Appends are refused while fewer replicas are in sync. A majority is needed in any case.
  unsigned min_in_sync = 1;

  std::uint64_t segment_bytes = 128 * kMiB;
  Millis segment_ms = 7 * kDayMillis;
  bool syncs_always = false;  ///< Whatever the broker's `--sync` says.
  bool stamps_append_time = false;
  /// How far a record's time may lie before and after the broker's.
  std::optional<Millis> max_time_before{};
  std::optional<Millis> max_time_after{};

  Millis delete_retention_ms = kDayMillis;
  Millis min_compaction_lag_ms = 0;
  std::optional<Millis> max_compaction_lag_ms{};
  double min_dirty_ratio = 0.5;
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
