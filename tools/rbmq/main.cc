#include <algorithm>

#include "base/text.h"
#include "cli/cli.h"
#include "rbmq/commands.h"
#include "rocketnet/log.h"

namespace {

using namespace rbmq;
using rbmq::tool::as_client;
using rocket::cli::Command;
using rocketnet::fail;
using rocketnet::into;
using rocketnet::parse_count;
using rocketnet::parse_text;

Command with_client_settings(Command command, tool::ClientArguments& args) {
  command.settings.push_back({"reconnect-for", "TIME",
                              "How long to wait for a lost broker; 0 for not at all (default 60s)",
                              into(args.client.reconnect_for, rocketnet::parse_duration)});
  return as_client(std::move(command), args.address, args.options);
}

Result<WhenSlow> parse_when_slow(std::string_view text) {
  std::string word = rocketnet::internal::folded(text);
  std::ranges::replace(word, '_', '-');
  if (word == "block") return WhenSlow::kBlock;
  if (word == "drop-oldest" || word == "drop") return WhenSlow::kDropOldest;
  if (word == "disconnect") return WhenSlow::kDisconnect;
  return fail(Errc::kInvalidArgument, "choose block, drop-oldest or disconnect");
}

Result<std::string> parse_group(std::string_view text) {
  // An unset shell variable would otherwise give every worker every message.
  if (text.empty()) return fail(Errc::kInvalidArgument, "a group needs a name");
  return std::string(text);
}

Result<std::size_t> parse_chunk(std::string_view text) {
  return rocketnet::parse_size(text).and_then([](std::size_t bytes) -> Result<std::size_t> {
    if (bytes > 0 && bytes <= kMaxMessageBytes) return bytes;
    return fail(Errc::kInvalidArgument, "a chunk is one message, so from 1 byte to 64 MiB");
  });
}

Command pub_command(tool::PubArguments& args) {
  return with_client_settings(
      {.name = "pub",
       .summary = "Publish standard input, a message a line",
       .examples =
           {"echo hello | rbmq pub shm://rbmq greetings",
            "rbmq pub tcp://127.0.0.1:7400 files --chunk 1M --wait-subscribers 2 < big.iso"},
       .arguments = {{"TOPIC", "The topic's name", into(args.topic, parse_text)}},
       .settings = {{"chunk", "SIZE", "Send raw chunks of this size instead of lines",
                     into(args.chunk_bytes, parse_chunk)},
                    {"wait-subscribers", "N", "Start once the topic has this many subscribers",
                     into(args.wait_subscribers, parse_count)}},
       .run = [&args] { return tool::publish_input(args); }},
      args);
}

Command sub_command(tool::SubArguments& args) {
  return with_client_settings(
      {.name = "sub",
       .summary = "Write a topic's messages to standard output, one a line",
       .examples = {"rbmq sub shm://rbmq greetings",
                    "rbmq sub shm://rbmq 'sensors.*.heat' --with-topic --when-slow drop-oldest",
                    "rbmq sub shm://rbmq jobs --group workers",
                    "rbmq sub tcp://127.0.0.1:7400 files --raw --count 700 > copy.iso"},
       .arguments = {{"PATTERN",
                      "A topic, in which * stands for one dot-separated part and > for the rest",
                      into(args.topic, parse_text)}},
       .settings = {{"count", "N", "Exit after this many messages", into(args.count, parse_count)},
                    {"raw", "", "Add no newlines", into(args.raw, rocketnet::parse_switch)},
                    {"with-topic", "", "Put the topic and a space before each message",
                     into(args.with_topic, rocketnet::parse_switch)},
                    {"group", "NAME",
                     "Share the messages with the other members of this queue group",
                     into(args.subscription.group, parse_group)},
                    {"prefetch", "N", "A member's unacknowledged messages (default 64)",
                     rocketnet::count_into(args.subscription.prefetch, 1, kMaxPrefetch)},
                    {"ack-timeout", "TIME",
                     "Lose a group's messages to other members after this long with no progress; 0 "
                     "for never (default 30s)",
                     into(args.subscription.ack_timeout, rocketnet::parse_duration)},
                    {"when-slow", "CHOICE", "block (the default), drop-oldest or disconnect",
                     into(args.subscription.when_slow, parse_when_slow)}},
       .run = [&args] { return tool::print_messages(args); }},
      args);
}

Result<tool::GroupArguments::Action> parse_action(std::string_view text) {
  const std::string word = rocketnet::internal::folded(text);
  if (word == "create") return tool::GroupArguments::Action::kCreate;
  if (word == "delete" || word == "remove") return tool::GroupArguments::Action::kDelete;
  return fail(Errc::kInvalidArgument, "choose create or delete");
}

Result<void> change_group(const tool::GroupArguments& args) {
  const Runtime runtime(args.options);
  if (args.action == tool::GroupArguments::Action::kCreate) {
    if (args.discard) return fail(Errc::kInvalidArgument, "--discard goes only with delete");
    return Broker::create_group(args.address, args.pattern, args.name, runtime);
  }
  return Broker::delete_group(args.address, args.pattern, args.name, args.discard, runtime)
      .and_then([](std::uint64_t count) -> Result<void> {
        if (count == 0) return {};
        return rocket::cli::print("messages discarded: " + std::to_string(count) + "\n");
      });
}

Command group_command(tool::GroupArguments& args) {
  Command command = as_client(
      {.name = "group",
       .summary = "Create a queue group before its first member comes, or delete one",
       .examples = {"rbmq group create shm://rbmq jobs workers",
                    "rbmq group delete shm://rbmq jobs workers --discard"},
       .arguments = {{"PATTERN", "The group's topic or pattern", into(args.pattern, parse_text)},
                     {"NAME", "The group's name", into(args.name, parse_group)}},
       .settings = {{"discard", "", "Delete it even if it holds messages",
                     into(args.discard, rocketnet::parse_switch)}},
       .run = [&args] { return change_group(args); }},
      args.address, args.options);
  command.arguments.insert(command.arguments.begin(),
                           {"ACTION", "create or delete", into(args.action, parse_action)});
  return command;
}

Command stats_command(tool::StatsArguments& args) {
  return as_client(
      {.name = "stats",
       .summary = "Show a broker's clients, traffic, topics and queues",
       .examples = {"rbmq stats shm://rbmq", "rbmq stats tcp://127.0.0.1:7400 --json"},
       .settings = {{"json", "", "Print JSON", into(args.json, rocketnet::parse_switch)}},
       .run = [&args] { return tool::print_report(args); }},
      args.address, args.options);
}

}  // namespace

Command rbmq::tool::as_client(Command command, std::string& address, Options& options) {
  command.arguments.insert(command.arguments.begin(),
                           {"ADDR", "The broker's address", into(address, parse_text)});
  rocketbufs::add_settings(command.settings, options);
  std::erase_if(command.settings, [](const rocketnet::Setting& setting) {
    return setting.name == "threads" || setting.name == "cpu" || setting.name == "max-connections";
  });
  return command;
}

void rbmq::tool::log_outage(const std::optional<Error>& why) {
  if (!why) return rocketnet::log(rocketnet::LogLevel::kInfo, "reconnected");
  rocketnet::log(rocketnet::LogLevel::kWarning, std::string(why->message()) + "; reconnecting");
}

int main(int argc, char** argv) {
  tool::BrokerArguments broker;
  tool::PubArguments pub;
  tool::SubArguments sub;
  tool::GroupArguments group;
  tool::StatsArguments stats;
  tool::TopicArguments topic;
  tool::TopicArguments retire;
  return rocket::cli::run(
      {"rbmq",
       "Publish and subscribe over shared memory, TCP and RDMA",
       {broker_command(broker), pub_command(pub), sub_command(sub), topic_command(topic),
        group_command(group), retire_command(retire), stats_command(stats)}},
      argc, argv);
}
