// `rbmq group`.

#include "base/text.h"
#include "rbmq/commands.h"
#include "rbmq/parsers.h"

namespace rbmq::tool {
namespace {

using GroupAction = GroupArguments::Action;
using rocketnet::fail;

Result<GroupAction> parse_group_action(std::string_view text) {
  const std::string word = rocketnet::internal::folded(text);
  if (word == "create") return GroupAction::kCreate;
  if (word == "delete" || word == "remove") return GroupAction::kDelete;
  return fail(Errc::kInvalidArgument, "choose create or delete");
}

Result<void> make_group(const GroupArguments& args, const Runtime& runtime) {
  if (args.discard) return fail(Errc::kInvalidArgument, "--discard goes only with delete");
  const bool is_stored = rocketnet::must(
      rocketnet::must(Subscriber::connect(args.address, runtime, {.reconnect_for = {}}))
          .is_stored(args.topic));
  if (is_stored)
    return create_queue_group(args.address, args.topic, args.name, args.settings, args.options);
  if (!args.stored_flag.empty()) return fail(needs_stored_topic(args));
  return Broker::create_group(args.address, args.topic, args.name, runtime);
}

Result<void> change_group(const GroupArguments& args) {
  const Runtime runtime(args.options);
  if (args.action == GroupAction::kCreate) return make_group(args, runtime);
  if (!args.stored_flag.empty())
    return fail(Errc::kInvalidArgument, "--" + args.stored_flag + " goes only with create");
  return Broker::delete_group(args.address, args.topic, args.name, args.discard, runtime)
      .and_then([](std::uint64_t count) -> Result<void> {
        if (count == 0) return {};
        return rocket::cli::print("messages discarded: " + std::to_string(count) + "\n");
      });
}

}  // namespace

rocket::cli::Command group_command(GroupArguments& args) {
  using rocketnet::into;
  rocketnet::Settings settings = for_stored_topics(
      {{"from", "START", "Where a stored topic's group starts, as for sub (default earliest)",
        into(args.settings.from, parse_start)},
       {"max-deliveries", "N",
        "Move a record that has failed this often to the dead-letter topic; 0 for never (default "
        "5)",
        rocketnet::count_into(args.settings.max_deliveries)},
       {"dead-letter", "TOPIC", "That topic (default TOPIC-dead-letters)",
        into(args.settings.dead_letter_topic, rocketnet::parse_text)}},
      args);
  settings.push_back({"discard", "", "Delete it even if it holds messages",
                      into(args.discard, rocketnet::parse_switch)});
  rocket::cli::Command command = as_client(
      {.name = "group",
       .summary = "Create a queue group before its first member comes, or delete one",
       .examples = {"rbmq group create shm://rbmq jobs workers",
                    "rbmq group create shm://rbmq orders billing --from latest --max-deliveries 3",
                    "rbmq group delete shm://rbmq jobs workers --discard"},
       .arguments = {{"PATTERN", "The group's topic or pattern",
                      into(args.topic, rocketnet::parse_text)},
                     {"NAME", "The group's name", into(args.name, parse_group_name)}},
       .settings = std::move(settings),
       .run = [&args] { return change_group(args); }},
      args.address, args.options);
  command.arguments.insert(command.arguments.begin(),
                           {"ACTION", "create or delete", into(args.action, parse_group_action)});
  return command;
}

}  // namespace rbmq::tool
