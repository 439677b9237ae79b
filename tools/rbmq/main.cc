#include <algorithm>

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

struct BrokerJob {
  Options options;
  BrokerOptions broker;
  Duration drain_timeout = std::chrono::seconds(5);
};

Result<void> serve(const BrokerJob& job) {
  if (job.broker.addresses.empty()) {
    return fail(Errc::kInvalidArgument,
                "give an address to listen on, such as --listen shm://rbmq");
  }
  if (job.options.threads == 0) return fail(Errc::kInvalidArgument, "--threads must be at least 1");
  const rocket::cli::StopSignal stop;
  Broker broker = rocketnet::must(Broker::start(job.broker, Runtime(job.options)));
  for (const std::string& address : broker.addresses()) {
    rocketnet::log(rocketnet::LogLevel::kInfo, "listening on " + address);
  }
  while (!stop.wait(std::chrono::hours(1))) {
  }
  // Its subscribers are told too. Being asked to stop is not a failure of the broker's.
  if (const auto drained = broker.drain(job.drain_timeout); !drained) {
    rocketnet::log(rocketnet::LogLevel::kWarning, drained.error().message());
  }
  return {};
}

Command broker_command(BrokerJob& job) {
  Command command{
      .name = "broker",
      .summary = "Pass messages from publishers to subscribers",
      .examples = {"rbmq broker --listen shm://rbmq --listen tcp://127.0.0.1:7400",
                   "rbmq broker --listen rdma://10.0.0.1:7400 --secret-file /etc/rocket/secret"},
      .settings = {{"listen", "ADDR", "Where to listen; may be repeated",
                    rocket::cli::append_to(job.broker.addresses), true},
                   {"max-topics", "N", "Topics in use at once (default 100000)",
                    into(job.broker.max_topics, parse_count)},
                   {"drain-timeout", "TIME", "How long SIGTERM waits for subscribers (default 5s)",
                    into(job.drain_timeout, rocketnet::parse_duration)}},
      .run = [&job] { return serve(job); }};
  rocketbufs::add_settings(command.settings, job.options);
  return command;
}

Command with_client_settings(Command command, tool::ClientJob& job) {
  command.arguments = {{"ADDR", "The broker's address", into(job.address, parse_text)},
                       {"TOPIC", "The topic's name", into(job.topic, parse_text)}};
  rocketbufs::add_settings(command.settings, job.options);
  std::erase_if(command.settings, [](const rocketnet::Setting& setting) {
    return setting.name == "threads" || setting.name == "cpu" || setting.name == "max-connections";
  });
  return command;
}

Result<std::size_t> parse_chunk(std::string_view text) {
  return rocketnet::parse_size(text).and_then([](std::size_t bytes) -> Result<std::size_t> {
    if (bytes > 0 && bytes <= kMaxMessageBytes) return bytes;
    return fail(Errc::kInvalidArgument, "a chunk is one message, so from 1 byte to 64 MiB");
  });
}

Command pub_command(tool::PubJob& job) {
  return with_client_settings(
      {.name = "pub",
       .summary = "Publish standard input, a message a line",
       .examples =
           {"echo hello | rbmq pub shm://rbmq greetings",
            "rbmq pub tcp://127.0.0.1:7400 files --chunk 1M --wait-subscribers 2 < big.iso"},
       .settings = {{"chunk", "SIZE", "Send raw chunks of this size instead of lines",
                     into(job.chunk_bytes, parse_chunk)},
                    {"wait-subscribers", "N", "Start once the topic has this many subscribers",
                     into(job.wait_subscribers, parse_count)}},
       .run = [&job] { return tool::publish_input(job); }},
      job);
}

Command sub_command(tool::SubJob& job) {
  return with_client_settings(
      {.name = "sub",
       .summary = "Write a topic's messages to standard output, one a line",
       .examples = {"rbmq sub shm://rbmq greetings",
                    "rbmq sub tcp://127.0.0.1:7400 files --raw --count 700 > copy.iso"},
       .settings = {{"count", "N", "Exit after this many messages", into(job.count, parse_count)},
                    {"raw", "", "Add no newlines", into(job.raw, rocketnet::parse_switch)}},
       .run = [&job] { return tool::print_messages(job); }},
      job);
}

}  // namespace

int main(int argc, char** argv) {
  BrokerJob broker;
  tool::PubJob pub;
  tool::SubJob sub;
  return rocket::cli::run({"rbmq",
                           "Publish and subscribe over shared memory, TCP and RDMA",
                           {broker_command(broker), pub_command(pub), sub_command(sub)}},
                          argc, argv);
}
