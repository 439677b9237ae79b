#include <algorithm>

#include "base/text.h"
#include "cli/cli.h"
#include "cli/stop_signal.h"
#include "rbmq/commands.h"
#include "rocketnet/log.h"

namespace {

using namespace rbmq;
using rocket::cli::Command;
using rocketnet::fail;
using rocketnet::into;
using rocketnet::parse_count;
using rocketnet::parse_text;

struct BrokerArguments {
  Options options;
  BrokerOptions broker;
  std::string metrics_address;
  Duration drain_timeout = std::chrono::seconds(5);
};

Result<void> serve(const BrokerArguments& args) {
  if (args.broker.addresses.empty() && args.broker.resp_address.empty()) {
    return fail(Errc::kInvalidArgument,
                "give an address to listen on, such as --listen shm://rbmq");
  }
  if (args.options.threads == 0)
    return fail(Errc::kInvalidArgument, "--threads must be at least 1");
  const rocket::cli::StopSignal stop;
  Broker broker = rocketnet::must(Broker::start(args.broker, Runtime(args.options)));
  const auto collect = [&](rocketnet::Metrics& metrics) -> Result<void> {
    tool::add_metrics(metrics, broker.report());
    broker.add_resp_metrics(metrics);
    return {};
  };
  const auto metrics = rocketnet::must(rocketnet::MetricsServer::start(
      args.metrics_address, args.options.network,
      {collect, [&] { return broker.check_health(std::chrono::seconds(2)); }}));
  for (const std::string& address : broker.addresses()) {
    rocketnet::log(rocketnet::LogLevel::kInfo, "listening on " + address);
  }
  if (const std::string address = broker.resp_address(); !address.empty()) {
    rocketnet::log(rocketnet::LogLevel::kInfo, "Redis port listening on " + address);
  }
  while (!stop.wait(std::chrono::hours(1))) {
  }
  return broker.drain(args.drain_timeout);
}

Command broker_command(BrokerArguments& args) {
  Command command{
      .name = "broker",
      .summary = "Pass messages from publishers to subscribers",
      .examples = {"rbmq broker --listen shm://rbmq --listen tcp://127.0.0.1:7400",
                   "rbmq broker --listen shm://rbmq --resp 127.0.0.1:6379 --metrics 127.0.0.1:9400",
                   "rbmq broker --listen rdma://10.0.0.1:7400 --secret-file /etc/rocket/secret"},
      .settings = {{"listen", "ADDR", "Where to listen; may be repeated",
                    rocket::cli::append_to(args.broker.addresses), true},
                   {"resp", "HOST:PORT", "Serve Redis clients too; tls://HOST:PORT for TLS",
                    into(args.broker.resp_address, parse_text)},
                   rocketnet::metrics_setting(args.metrics_address),
                   {"max-topics", "N", "Topics in use at once, and queues (default 100000)",
                    into(args.broker.max_topics, parse_count)},
                   {"queue-size", "SIZE",
                    "The queue of a group, a lossy subscriber or a Redis client (default 8M)",
                    into(args.broker.queue_bytes, rocketnet::parse_size)},
                   {"queue-budget", "SIZE", "Memory for all queues together (default 256M)",
                    into(args.broker.queue_budget, rocketnet::parse_size)},
                   {"group-grace", "TIME",
                    "How long publishers wait for a full group with no member (default 10s)",
                    into(args.broker.group_grace, rocketnet::parse_duration)},
                   {"stall-timeout", "TIME",
                    "Disconnect a client that holds others back, with no progress, for this long; "
                    "0 for never (default 20s)",
                    into(args.broker.stall_timeout, rocketnet::parse_duration)},
                   {"resp-stall-timeout", "TIME", "The same for a Redis subscriber (default 2s)",
                    into(args.broker.resp_stall_timeout, rocketnet::parse_duration)},
                   {"routing-budget", "SIZE",
                    "Memory for records of topics, subscriptions and groups (default 1G)",
                    into(args.broker.routing_budget, rocketnet::parse_size)},
                   {"drain-timeout", "TIME", "How long SIGTERM waits for subscribers (default 5s)",
                    into(args.drain_timeout, rocketnet::parse_duration)}},
      .run = [&args] { return serve(args); }};
  rocketbufs::add_settings(command.settings, args.options);
  return command;
}

Command as_client(Command command, std::string& address, Options& options) {
  command.arguments.insert(command.arguments.begin(),
                           {"ADDR", "The broker's address", into(address, parse_text)});
  rocketbufs::add_settings(command.settings, options);
  std::erase_if(command.settings, [](const rocketnet::Setting& setting) {
    return setting.name == "threads" || setting.name == "cpu" || setting.name == "max-connections";
  });
  return command;
}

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

void rbmq::tool::log_outage(const std::optional<Error>& why) {
  if (!why) return rocketnet::log(rocketnet::LogLevel::kInfo, "reconnected");
  rocketnet::log(rocketnet::LogLevel::kWarning, std::string(why->message()) + "; reconnecting");
}

int main(int argc, char** argv) {
  BrokerArguments broker;
  tool::PubArguments pub;
  tool::SubArguments sub;
  tool::GroupArguments group;
  tool::StatsArguments stats;
  return rocket::cli::run({"rbmq",
                           "Publish and subscribe over shared memory, TCP and RDMA",
                           {broker_command(broker), pub_command(pub), sub_command(sub),
                            group_command(group), stats_command(stats)}},
                          argc, argv);
}
