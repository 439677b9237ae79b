// The requests that read and change settings.

#include <fmt/core.h>

#include "base/text.h"
#include "rbmq/kafka/requests.h"
#include "rocketnet/log.h"

namespace rbmq::internal::kafka {
namespace {

using log::ConfigEntry;
using Change = IncrementalAlterConfigs::Change;

/// What tools ask of a broker, under Kafka's names. None can be changed.
std::vector<ConfigEntry> describe_broker(const Context& context) {
  using enum ConfigEntry::Type;
  return {{"auto.create.topics.enable", context.creates_topics ? "true" : "false", true, kBoolean},
          {"delete.topic.enable", "true", true, kBoolean},
          {"group.max.session.timeout.ms", std::to_string(Membership::kMaxSessionMs), true, kInt},
          {"group.min.session.timeout.ms", std::to_string(Membership::kMinSessionMs), true, kInt},
          {"log.retention.bytes", "-1", true, kLong},
          {"log.retention.ms", "-1", true, kLong},
          {"message.max.bytes", std::to_string(kDefaultMaxBatchBytes), true, kInt},
          {"num.partitions", "1", true, kInt}};
}

Outcome<std::vector<ConfigEntry>> entries_of(const Call& call,
                                             const DescribeConfigs::Wanted& wanted) {
  const Context& context = call.context();
  if (wanted.type == kBrokerResource) {
    // No name stands for the settings that were changed for all brokers.
    if (wanted.name.empty()) return std::vector<ConfigEntry>();
    if (wanted.name == std::to_string(context.node.id())) return describe_broker(context);
    return refuse(Code::kInvalidRequest, "a broker describes only its own settings");
  }
  if (wanted.type != kTopicResource)
    return refuse(Code::kInvalidRequest, "only topics and brokers have settings");
  if (const auto allowed = call.check_sees_topic(wanted.name); !allowed)
    return refuse(allowed.error());
  if (!replication::check_stored_topic_name(wanted.name)) return refuse({Code::kInvalidTopic});
  const replication::TopicInfo* const topic = context.topic(wanted.name);
  if (topic == nullptr) return refuse({Code::kUnknownTopicOrPartition});
  return log::describe_topic_config(topic->config);
}

void describe_resource(Call& call, const DescribeConfigs::Wanted& wanted, bool wants_synonyms,
                       DescribeConfigs::Resource& answer) {
  answer.result.type = wanted.type;
  answer.result.name = wanted.name;
  auto entries = entries_of(call, wanted);
  if (!entries) return call.refuse(answer.result, entries.error());
  std::erase_if(*entries, [&](const ConfigEntry& entry) {
    return !wanted.keys.empty() && std::ranges::find(wanted.keys, entry.name) == wanted.keys.end();
  });
  answer.settings = call.arena().list<DescribeConfigs::Setting>(entries->size());
  auto setting = answer.settings.begin();
  for (const ConfigEntry& entry : *entries) {
    setting->name = call.arena().copy(entry.name);
    setting->value = call.arena().copy(entry.value);
    setting->is_read_only = wanted.type == kBrokerResource;
    setting->is_default = entry.is_default;
    setting->source = entry.is_default ? kSetByDefault : kSetOnTopic;
    setting->type = static_cast<std::int8_t>(entry.type);
    if (wants_synonyms) {
      setting->synonyms = call.arena().list<DescribeConfigs::Synonym>(1);
      setting->synonyms.front() = {setting->name, setting->value, setting->source};
    }
    ++setting;
  }
}

/// A change that owns its texts, since it may be applied after its request has gone.
struct OwnedChange {
  std::string name;
  std::int8_t operation = IncrementalAlterConfigs::kSet;
  std::string value;
};

Outcome<void> change_list(ConfigMap& settings, const OwnedChange& change) {
  const std::vector<ConfigEntry> entries = log::describe_topic_config(settings);
  const auto entry = std::ranges::find(entries, change.name, &ConfigEntry::name);
  if (entry == entries.end() || entry->type != ConfigEntry::Type::kList) {
    return refuse(Code::kInvalidConfig,
                  fmt::format("the setting {} is not a list", rocketnet::quote(change.name)));
  }
  std::vector<std::string> items = rocketnet::internal::split_list(entry->value);
  for (const std::string& item : rocketnet::internal::split_list(change.value)) {
    if (change.operation == IncrementalAlterConfigs::kSubtract) {
      std::erase(items, item);
    } else if (std::ranges::count(items, item) == 0) {
      items.push_back(item);
    }
  }
  std::string& joined = settings[change.name] = "";
  for (const std::string& item : items) joined += (joined.empty() ? "" : ",") + item;
  return {};
}

Outcome<void> apply_changes(ConfigMap& settings, const std::vector<OwnedChange>& changes) {
  for (const OwnedChange& change : changes) {
    if (change.operation == IncrementalAlterConfigs::kSet) {
      settings[change.name] = change.value;
    } else if (change.operation == IncrementalAlterConfigs::kDelete) {
      settings.erase(change.name);
    } else if (auto changed = change_list(settings, change); !changed) {
      return changed;
    }
  }
  return {};
}

Outcome<std::vector<OwnedChange>> check_changes(std::span<const Change> changes) {
  constexpr std::size_t kMaxChanges = 256;
  constexpr std::size_t kMaxListBytes = 256;
  if (changes.size() > kMaxChanges)
    return refuse(Code::kInvalidRequest, "no topic has so many settings");
  std::vector<OwnedChange> owned;
  for (const Change& change : changes) {
    const auto invalid = [&](std::string_view why) {
      return refuse(Code::kInvalidRequest,
                    fmt::format("the setting {} {}", rocketnet::quote(change.name), why));
    };
    if (change.operation < 0 || change.operation > IncrementalAlterConfigs::kSubtract)
      return invalid("has an unknown operation");
    if (!change.value && change.operation != IncrementalAlterConfigs::kDelete)
      return invalid("has no value");
    if (change.operation >= IncrementalAlterConfigs::kAppend &&
        change.value->size() > kMaxListBytes)
      return invalid("is given too long a list");
    if (std::ranges::count(changes, change.name, &Change::name) > 1)
      return invalid("is named twice");
    owned.push_back(
        {std::string(change.name), change.operation, std::string(change.value.value_or(""))});
  }
  return owned;
}

void alter_resource(Call& call, std::span<const Change> changes, bool replaces_all,
                    bool validate_only, ResourceResult& answer) {
  if (answer.type != kTopicResource) {
    return call.refuse(answer, {Code::kInvalidRequest,
                                "only a topic's settings can be changed; a broker takes flags"});
  }
  auto checked =
      call.check_topic(Right::kAdmin, answer.name).and_then([&] { return check_changes(changes); });
  if (!checked) return call.refuse(answer, checked.error());
  call.hold(call.context().node.change_config(
      std::string(answer.name),
      [owned = std::move(*checked), replaces_all](ConfigMap& settings) {
        if (replaces_all) settings.clear();
        return apply_changes(settings, owned);
      },
      validate_only, call.then([&call, &answer](const Outcome<void>& changed) {
        call.refuse(answer, changed ? Refusal{Code::kNone} : changed.error());
      })));
}

template <class Wanted>
List<ResourceResult> timed_out_results(Call& call, const List<Wanted>& resources) {
  const auto results = call.arena().list<ResourceResult>(resources.size());
  for (std::size_t i = 0; i < resources.size(); ++i) {
    results[i] = {Code::kRequestTimedOut, {}, resources[i].type, resources[i].name};
  }
  return results;
}

}  // namespace

void serve(Call& call, const DescribeConfigs::Request& request,
           DescribeConfigs::Response& response) {
  const auto wanted = without_repeats(request.resources, [](const DescribeConfigs::Wanted& one) {
    return std::pair(one.type, one.name);
  });
  response.resources = call.arena().list<DescribeConfigs::Resource>(wanted.size());
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    describe_resource(call, wanted[i], request.wants_synonyms, response.resources[i]);
  }
}

void serve(Call& call, const AlterConfigs::Request& request, AlterConfigs::Response& response) {
  response.resources = timed_out_results(call, request.resources);
  call.in_steps(request.resources.size(), [&](std::size_t i) {
    std::vector<Change> changes;
    for (const NamedValue& setting : request.resources[i].settings) {
      changes.push_back({setting.name, IncrementalAlterConfigs::kSet, setting.value});
    }
    alter_resource(call, changes, true, request.validate_only, response.resources[i]);
  });
}

void serve(Call& call, const IncrementalAlterConfigs::Request& request,
           AlterConfigs::Response& response) {
  response.resources = timed_out_results(call, request.resources);
  call.in_steps(request.resources.size(), [&](std::size_t i) {
    alter_resource(call, request.resources[i].changes, false, request.validate_only,
                   response.resources[i]);
  });
}

}  // namespace rbmq::internal::kafka
