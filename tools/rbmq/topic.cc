// `rbmq topic` and `rbmq retire`.

#include <fmt/core.h>

#include <thread>

#include "base/text.h"
#include "rbmq/commands.h"
#include "rbmq/topic_report.h"
#include "rocketnet/log.h"

namespace rbmq::tool {
namespace {

using TopicAction = TopicArguments::Action;
using rocketnet::fail;
using rocketnet::into;

Result<TopicAction> parse_topic_action(std::string_view text) {
  const std::string word = rocketnet::internal::folded(text);
  if (word == "create") return TopicAction::kCreate;
  if (word == "list") return TopicAction::kList;
  if (word == "describe") return TopicAction::kDescribe;
  if (word == "delete" || word == "remove") return TopicAction::kDelete;
  return fail(Errc::kInvalidArgument, "choose create, list, describe or delete");
}

Result<void> add_setting(TopicOptions& topic, std::string_view text) {
  const std::size_t equals = text.find('=');
  if (equals == std::string_view::npos)
    return fail(Errc::kInvalidArgument, "write NAME=VALUE, as in max.message.bytes=8388608");
  topic.settings[rocketnet::internal::folded(text.substr(0, equals))] =
      rocketnet::internal::trim(text.substr(equals + 1));
  return {};
}

Result<void> check_usage(const TopicArguments& args) {
  const bool changes = args.action == TopicAction::kCreate || args.action == TopicAction::kDelete;
  if (args.name ? args.name->empty() : changes)
    return fail(Errc::kInvalidArgument, "give the topic's name after the address");
  if (args.action != TopicAction::kCreate && !args.creation_flag.empty())
    return fail(Errc::kInvalidArgument, "--" + args.creation_flag + " goes only with create");
  return {};
}

Result<void> manage_topic(const TopicArguments& args) {
  if (auto valid = check_usage(args); !valid) return valid;
  TopicAdmin admin = rocketnet::must(TopicAdmin::connect(args.address, args.options));
  const std::string name = args.name.value_or("");
  if (args.action == TopicAction::kCreate) return admin.create(name, args.topic);
  if (args.action == TopicAction::kDelete) return admin.remove(name);

  const bool lists = args.action == TopicAction::kList;
  ClusterDescription cluster =
      rocketnet::must(lists && !args.name ? admin.list() : admin.describe(name));
  if (!args.name) std::erase_if(cluster.topics, std::mem_fn(&TopicDescription::is_internal));
  for (const std::int32_t broker : cluster.silent_brokers) {
    rocketnet::log(rocketnet::LogLevel::kWarning,
                   fmt::format("broker {} did not answer, so some groups may be missing", broker));
  }
  if (args.json) return rocket::cli::print(cluster_as_json(cluster));
  if (!lists) return rocket::cli::print(cluster_as_text(cluster));
  std::string names;
  for (const TopicDescription& topic : cluster.topics)
    names += rocketnet::internal::printable(topic.name) + "\n";
  return rocket::cli::print(names);
}

Result<void> retire_broker(const TopicArguments& args) {
  constexpr Duration kLongestStandstill = std::chrono::hours(24);
  constexpr Duration kBetweenReports = std::chrono::seconds(5);
  TopicAdmin admin = rocketnet::must(TopicAdmin::connect(args.address, args.options));
  rocketnet::must(admin.retire(args.broker));
  std::size_t left = SIZE_MAX;
  auto moved_at = rocketnet::Clock::now();
  for (auto report_at = moved_at;; std::this_thread::sleep_for(kPollInterval)) {
    const ClusterDescription cluster = rocketnet::must(admin.list());
    const auto broker = std::ranges::find(cluster.brokers, args.broker, &BrokerDescription::id);
    if (broker == cluster.brokers.end())
      return rocket::cli::print(fmt::format("broker {} has retired\n", args.broker));
    const auto now = rocketnet::Clock::now();
    if (std::exchange(left, broker->replicas) != broker->replicas) moved_at = now;
    if (now - moved_at > kLongestStandstill)
      return fail(Errc::kTimeout, "no replica has moved for a day; see `rbmq topic describe`");
    if (now < report_at) continue;
    report_at = now + kBetweenReports;
    rocketnet::log(
        rocketnet::LogLevel::kInfo,
        fmt::format("replicas still to move: {}{}", left,
                    broker->alive ? ""
                                  : ". The broker is down, so a partition that only it holds waits "
                                    "until it is back, or the topic is deleted"));
  }
}

}  // namespace

rocket::cli::Command topic_command(TopicArguments& args) {
  TopicOptions& topic = args.topic;
  rocketnet::Settings settings{
      {"partitions", "N", "How many partitions it has (default 1)",
       rocketnet::count_into(topic.partitions, 1)},
      {"replicas", "R", "How many brokers hold each (default 3, or as many as there are)",
       rocketnet::count_into(topic.replicas, 1)},
      {"retain-for", "TIME", "Delete records that are older than this (default never)",
       into(topic.retain_for, rocketnet::parse_duration)},
      {"retain-size", "SIZE", "Delete a partition's oldest records beyond this size",
       into(topic.retain_bytes, rocketnet::parse_size)},
      {"compact", "", "Keep only the last record of each key",
       into(topic.compact, rocketnet::parse_switch)},
      {"set", "NAME=VALUE", "Another setting, under Kafka's name; may be repeated",
       std::bind_front(add_setting, std::ref(topic)), true}};
  for (rocketnet::Setting& setting : settings) {
    setting.assign = [&args, name = setting.name, assign = setting.assign](std::string_view text) {
      args.creation_flag = name;
      return assign(text);
    };
  }
  settings.push_back({"json", "", "Print JSON", into(args.json, rocketnet::parse_switch)});
  rocket::cli::Command command = as_client(
      {.name = "topic",
       .summary = "Create, list, describe or delete stored topics",
       .examples = {"rbmq topic create shm://rbmq orders --partitions 8 --retain-for 7d",
                    "rbmq topic describe shm://rbmq orders", "rbmq topic list shm://rbmq"},
       .arguments = {{"NAME", "The topic's name", into(args.name, rocketnet::parse_text),
                      rocket::cli::Argument::Count::kOptional}},
       .settings = std::move(settings),
       .run = [&args] { return manage_topic(args); }},
      args.address, args.options);
  command.arguments.insert(command.arguments.begin(), {"ACTION", "create, list, describe or delete",
                                                       into(args.action, parse_topic_action)});
  return command;
}

rocket::cli::Command retire_command(TopicArguments& args) {
  return as_client({.name = "retire",
                    .summary = "Move a broker's replicas to the others, so that it can go for good",
                    .examples = {"rbmq retire tcp://127.0.0.1:7400 3"},
                    .arguments = {{"BROKER", "Its id, as `rbmq topic describe` shows it",
                                   rocketnet::count_into(args.broker)}},
                    .run = [&args] { return retire_broker(args); }},
                   args.address, args.options);
}

}  // namespace rbmq::tool
