#include "rbmq/log/topic_config.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "base/text.h"
#include "rocketnet/log.h"

namespace rbmq::internal::log {
namespace {

using rocketnet::internal::folded;
using rocketnet::internal::split_list;
using SettingType = ConfigEntry::Type;

struct TopicSetting {
  std::string_view name;
  SettingType type = SettingType::kString;
  std::string_view fallback;
  std::int64_t least = 0;
  std::int64_t most = INT64_MAX;
  /// What a string, or each item of a list, may be. Anything if it is empty.
  std::string_view choices{};
};

constexpr std::string_view kLargestLong = "9223372036854775807";

/// Those that `parse_topic_config` does not read tune parts of Kafka that have no counterpart here.
/// They are checked and kept, since tools and frameworks pass them.
constexpr auto kTopicSettings = std::to_array<TopicSetting>({
    {"cleanup.policy", SettingType::kList, "delete", 0, 0, "compact, delete"},
    {"compression.gzip.level", SettingType::kInt, "-1", -1, 9},
    {"compression.lz4.level", SettingType::kInt, "9", 1, 17},
    {"compression.type", SettingType::kString, "producer", 0, 0,
     "producer, uncompressed, gzip, snappy, lz4, zstd"},
    {"compression.zstd.level", SettingType::kInt, "3", -131072, 22},
    {"delete.retention.ms", SettingType::kLong, "86400000"},
    {"file.delete.delay.ms", SettingType::kLong, "60000"},
    {"flush.messages", SettingType::kLong, kLargestLong, 1},
    {"flush.ms", SettingType::kLong, kLargestLong},
    {"follower.replication.throttled.replicas", SettingType::kList, ""},
    {"index.interval.bytes", SettingType::kInt, "4096", 0, INT32_MAX},
    {"leader.replication.throttled.replicas", SettingType::kList, ""},
    {"local.retention.bytes", SettingType::kLong, "-2", -2},
    {"local.retention.ms", SettingType::kLong, "-2", -2},
    {"max.compaction.lag.ms", SettingType::kLong, kLargestLong, 1},
    {"max.message.bytes", SettingType::kInt, "1048588", 0, INT32_MAX},
    {"message.downconversion.enable", SettingType::kBoolean, "true"},
    {"message.format.version", SettingType::kString, "3.0-IV1"},
    {"message.timestamp.after.max.ms", SettingType::kLong, kLargestLong},
    {"message.timestamp.before.max.ms", SettingType::kLong, kLargestLong},
    {"message.timestamp.difference.max.ms", SettingType::kLong, kLargestLong},
    {"message.timestamp.type", SettingType::kString, "CreateTime", 0, 0,
     "CreateTime, LogAppendTime"},
    {"min.cleanable.dirty.ratio", SettingType::kDouble, "0.5"},
    {"min.compaction.lag.ms", SettingType::kLong, "0"},
    {"min.insync.replicas", SettingType::kInt, "1", 1, INT32_MAX},
    {"preallocate", SettingType::kBoolean, "false"},
    {"remote.log.copy.disable", SettingType::kBoolean, "false"},
    {"remote.log.delete.on.disable", SettingType::kBoolean, "false"},
    {"remote.storage.enable", SettingType::kBoolean, "false", 0, 0, "false"},
    {"retention.bytes", SettingType::kLong, "-1", INT64_MIN},
    {"retention.ms", SettingType::kLong, "-1", -1},
    {"segment.bytes", SettingType::kInt, "134217728", 14, INT32_MAX},
    {"segment.index.bytes", SettingType::kInt, "10485760", 4, INT32_MAX},
    {"segment.jitter.ms", SettingType::kLong, "0"},
    {"segment.ms", SettingType::kLong, "604800000", 1},
    {"unclean.leader.election.enable", SettingType::kBoolean, "false"},
});

const TopicSetting* find_setting(std::string_view name) {
  const auto found = std::ranges::find(kTopicSettings, name, &TopicSetting::name);
  return found == kTopicSettings.end() ? nullptr : &*found;
}

template <class Number>
std::optional<Number> number_in(std::string_view text) {
  text = rocketnet::internal::trim(text);
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) return {};
  return number;
}

bool lists(std::string_view list, std::string_view word) {
  const std::vector<std::string> items = split_list(folded(list));
  return std::ranges::find(items, folded(word)) != items.end();
}

/// What the value should have been, if it is wrong.
std::optional<std::string> fault_of(const TopicSetting& setting, std::string_view value) {
  constexpr std::size_t kMaxValueBytes = 4 * kKiB;
  if (value.size() > kMaxValueBytes) return "at most 4 KiB long";
  if (setting.type == SettingType::kInt || setting.type == SettingType::kLong) {
    const auto number = number_in<std::int64_t>(value);
    if (number && *number >= setting.least && *number <= setting.most) return {};
    return fmt::format("a whole number from {} to {}", setting.least, setting.most);
  }
  if (setting.type == SettingType::kDouble) {
    const auto number = number_in<double>(value);
    if (number && *number >= 0 && *number <= 1) return {};
    return "a number from 0 to 1";
  }
  std::string_view choices = setting.choices;
  if (choices.empty() && setting.type == SettingType::kBoolean) choices = "true, false";
  if (choices.empty()) return {};
  const std::vector<std::string> items =
      setting.type == SettingType::kList ? split_list(value) : std::vector{std::string(value)};
  if (std::ranges::all_of(items, [&](const std::string& item) { return lists(choices, item); }))
    return {};
  return fmt::format("among: {}", choices);
}

/// Reads settings that have been checked.
class SettingValues {
 public:
  explicit SettingValues(const ConfigMap& settings) : settings_(settings) {}

  [[nodiscard]] std::string_view text(std::string_view name) const {
    const auto found = settings_.find(name);
    return found != settings_.end() ? found->second : find_setting(name)->fallback;
  }
  /// It is kept so small that adding it to a time cannot overflow.
  [[nodiscard]] std::int64_t number(std::string_view name) const {
    return std::min(number_in<std::int64_t>(text(name)).value_or(0), kUnlimited);
  }
  [[nodiscard]] std::optional<std::int64_t> limit(std::string_view name) const {
    const std::int64_t value = number(name);
    return value < 0 || value == kUnlimited ? std::nullopt : std::optional(value);
  }

 private:
  static constexpr std::int64_t kUnlimited = INT64_MAX / 8;

  const ConfigMap& settings_;
};

}  // namespace

Outcome<TopicConfig> parse_topic_config(const ConfigMap& settings) {
  for (const auto& [name, value] : settings) {
    const TopicSetting* const setting = find_setting(name);
    if (setting == nullptr) {
      return refuse(Code::kInvalidConfig, fmt::format("a topic has no setting called {}",
                                                      rocketnet::quote(name.substr(0, 100))));
    }
    if (const auto fault = fault_of(*setting, value)) {
      return refuse(Code::kInvalidConfig,
                    fmt::format("{} cannot be {}; it must be {}", name,
                                rocketnet::quote(value.substr(0, 100)), *fault));
    }
  }
  const SettingValues values(settings);
  TopicConfig config;
  config.deletes = lists(values.text("cleanup.policy"), "delete");
  config.compacts = lists(values.text("cleanup.policy"), "compact");
  config.retention_ms = values.limit("retention.ms");
  config.retention_bytes = values.limit("retention.bytes");
  config.max_batch_bytes =
      std::min<std::size_t>(values.number("max.message.bytes"), kMaxBatchBytes);
  config.min_in_sync = static_cast<unsigned>(values.number("min.insync.replicas"));
  // Smaller segments would cost a file for nearly every batch, and nothing here needs them.
  config.segment_bytes = std::max<std::uint64_t>(values.number("segment.bytes"), 16 * kKiB);
  config.segment_ms = std::max<Millis>(values.number("segment.ms"), 1000);
  config.syncs_always = values.limit("flush.messages") || values.limit("flush.ms");
  config.stamps_append_time = lists(values.text("message.timestamp.type"), "LogAppendTime");
  const auto either_way = values.limit("message.timestamp.difference.max.ms");
  config.max_time_before = values.limit("message.timestamp.before.max.ms");
  config.max_time_after = values.limit("message.timestamp.after.max.ms");
  if (!config.max_time_before) config.max_time_before = either_way;
  if (!config.max_time_after) config.max_time_after = either_way;
  config.delete_retention_ms = values.number("delete.retention.ms");
  config.min_compaction_lag_ms = values.number("min.compaction.lag.ms");
  config.max_compaction_lag_ms = values.limit("max.compaction.lag.ms");
  config.min_dirty_ratio = number_in<double>(values.text("min.cleanable.dirty.ratio")).value_or(0);
  if (config.min_compaction_lag_ms > values.number("max.compaction.lag.ms")) {
    return refuse(Code::kInvalidConfig,
                  "min.compaction.lag.ms is above max.compaction.lag.ms; lower it");
  }
  return config;
}

std::vector<ConfigEntry> describe_topic_config(const ConfigMap& settings) {
  const SettingValues values(settings);
  std::vector<ConfigEntry> entries;
  for (const TopicSetting& setting : kTopicSettings) {
    entries.push_back({setting.name, std::string(values.text(setting.name)),
                       !settings.contains(setting.name), setting.type});
  }
  return entries;
}

}  // namespace rbmq::internal::log
