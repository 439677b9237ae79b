// `rbmq sub`.

#include <fmt/core.h>

#include <atomic>
#include <cstdlib>
#include <future>

#include "base/parsers.h"
#include "cli/stop_signal.h"
#include "rbmq/parsers.h"
#include "rbmq/printer.h"
#include "rbmq/sub_stored.h"
#include "rocketnet/log.h"

namespace rbmq::tool {
namespace {

using rocketnet::log;
using rocketnet::LogLevel;

Result<void> receive_messages(Reading reading) {
  const SubArguments& args = reading.args;
  std::vector<Receipt> receipts;
  std::optional<Printer> kept;  // These two outlive the subscriber's callbacks.
  Subscriber subscriber = std::move(reading.subscriber);
  Printer& printer = kept.emplace(
      args, [&] { (void)subscriber.keep_alive(); },
      [&] {
        // An outage is reported by itself.
        for (const Receipt& receipt : receipts) (void)subscriber.acknowledge(receipt);
        receipts.clear();
      });
  subscriber.set_gap_cb([&](const Gap& gap) { printer.on_gap(gap); });
  SubscribeOptions options = args.subscription;
  options.auto_acknowledge = false;
  options.prefetch = useful_prefetch(args);
  options.with_records = writes_details(args);
  const auto on_message = [&, in_group = !options.group.empty()](const Message& message) {
    if (printer.print(message.topic, message.text(), message.record) && in_group)
      receipts.push_back(message.receipt);
  };
  auto subscribed = subscriber.subscribe(args.topic, on_message, options);
  if (!subscribed) return subscribed;
  log(LogLevel::kInfo, "subscribed to " + args.topic);

  for (printer.flush(); !printer.is_done() && !reading.stopping && !subscriber.error();
       printer.flush()) {
    reading.runtime.poll(std::chrono::hours(1));
  }
  if (printer.is_done()) return printer.outcome();
  if (const auto lost = subscriber.error()) {
    if (lost->code() != Errc::kClosed || args.count) return rocketnet::fail(*lost);
    log(LogLevel::kInfo, lost->message());
    return printer.outcome();
  }
  // What is on its way has been confirmed to its publishers, so a signal must not drop it.
  const auto drained = subscriber.drain(args.options.linger);
  printer.flush();
  if (drained || printer.is_done()) return printer.outcome();
  return rocketnet::fail(Errc::kLost,
                         drained.error().within("stopped with messages unwritten").message());
}

bool names_one_topic(std::string_view pattern) {
  return pattern.find_first_of("*>") == std::string_view::npos;
}

/// Whether the group still holds messages in the broker's memory, from before its topic was stored.
bool has_older_messages(const SubArguments& args, const Runtime& runtime) {
  const auto report = Broker::query(args.address, runtime);
  return report && std::ranges::any_of(report->entries, [&](const Broker::Entry& entry) {
           return entry.name == args.topic && entry.group == args.subscription.group &&
                  entry.queued + entry.unacknowledged > 0;
         });
}

Result<void> receive(const SubArguments& args, const Runtime& runtime,
                     const std::atomic<bool>& stopping) {
  Subscriber subscriber = rocketnet::must(Subscriber::connect(args.address, runtime, args.client));
  subscriber.set_publisher_lost_cb(
      [](std::string_view, const Error& why) { log(LogLevel::kWarning, why.message()); });
  subscriber.set_outage_cb(log_outage);
  const bool is_stored = rocketnet::must(subscriber.is_stored(args.topic));
  Reading reading{args, runtime, std::move(subscriber), stopping};
  if (!is_stored) {
    if (!args.stored_flag.empty()) return rocketnet::fail(needs_stored_topic(args));
    return receive_messages(std::move(reading));
  }
  if (args.subscription.group.empty()) return consume_records(reading);
  if (!has_older_messages(args, runtime)) return work_in_group(reading);
  return create_queue_group(args.address, args.topic, args.subscription.group,
                            {args.from.value_or(StartPosition::earliest())}, args.options)
      .and_then([&] { return receive_messages(std::move(reading)); });
}

Result<void> check_combination(const SubArguments& args) {
  using rocketnet::fail;
  if (!args.stored_flag.empty() && !names_one_topic(args.topic)) {
    return fail(Errc::kInvalidArgument,
                fmt::format("--{} is for one stored topic, and {} is a wildcard; run a command for "
                            "each of `rbmq topic list`",
                            args.stored_flag, rocketnet::quote(args.topic)));
  }
  if (args.subscription.group.empty()) return {};
  if (args.to_end || !args.partitions.empty()) {
    return fail(Errc::kInvalidArgument,
                "a group deals out all of a topic, so --to-end and --partition do not go with it");
  }
  if (args.subscription.when_slow == WhenSlow::kBlock) return {};
  return fail(
      Errc::kInvalidArgument,
      "a group keeps each message until it is acknowledged, so it can only block when slow");
}

/// Writes messages to standard output until the count, a signal or the broker's end. Fails, at that
/// point, if any were missed.
Result<void> print_messages(const SubArguments& args) {
  if (auto valid = check_combination(args); !valid) return valid;
  const rocket::cli::StopSignal stop(rocket::cli::StopSignal::Role::kClient);
  Options options = args.options;
  options.threads = 0;
  const Runtime runtime(options);
  std::atomic<bool> stopping = false;

  // Receiving has its own thread, so that a signal is heard even while standard output is blocked.
  auto outcome = std::async(std::launch::async, [&] { return receive(args, runtime, stopping); });
  while (outcome.wait_for(kPollInterval) != std::future_status::ready && !stop.wait()) {
  }
  stopping = true;
  runtime.wake();
  if (outcome.wait_for(options.linger + std::chrono::seconds(1)) == std::future_status::ready)
    return outcome.get();
  log(LogLevel::kError,
      "stopped while standard output or the broker was blocked; messages are lost");
  std::_Exit(3);
}

Result<WhenSlow> parse_when_slow(std::string_view text) {
  std::string word = rocketnet::internal::folded(text);
  std::ranges::replace(word, '_', '-');
  if (word == "block") return WhenSlow::kBlock;
  if (word == "drop-oldest" || word == "drop") return WhenSlow::kDropOldest;
  if (word == "disconnect") return WhenSlow::kDisconnect;
  return rocketnet::fail(Errc::kInvalidArgument, "choose block, drop-oldest or disconnect");
}

Result<std::uint32_t> parse_partition(std::string_view text) {
  return rocketnet::parse_count_within(text, 0, INT32_MAX).map([](std::uint64_t index) {
    return static_cast<std::uint32_t>(index);
  });
}

rocketnet::Settings output_settings(SubArguments& args) {
  using rocketnet::into;
  using rocketnet::parse_switch;
  const auto with_key = [&args](std::string_view text) {
    return parse_switch(text).map([&](bool wanted) {
      args.key_separator = wanted ? std::optional(args.key_separator.value_or("\t")) : std::nullopt;
    });
  };
  return {
      {"raw", "", "Add no newlines", into(args.raw, parse_switch)},
      {"with-topic", "", "Put the topic and a space before each message",
       into(args.with_topic, parse_switch)},
      {"with-partition", "", "Then a record's partition", into(args.with_partition, parse_switch)},
      {"with-offset", "", "Then its offset", into(args.with_offset, parse_switch)},
      {"with-time", "", "Then its time", into(args.with_time, parse_switch)},
      {"with-headers", "", "Then its headers", into(args.with_headers, parse_switch)},
      {"with-key", "", "Then its key and a tab", with_key},
      {"key-separator", "TEXT", "Then its key and this text",
       into(args.key_separator, parse_separator)}};
}

}  // namespace

rocket::cli::Command sub_command(SubArguments& args) {
  using rocketnet::into;
  rocketnet::Settings settings{
      {"count", "N", "Exit after this many messages", into(args.count, rocketnet::parse_count)},
      {"group", "NAME", "Share the messages with the other members of this queue group",
       into(args.subscription.group, parse_group_name)},
      {"prefetch", "N", "A member's unacknowledged messages (default 64)",
       rocketnet::count_into(args.subscription.prefetch, 1, kMaxPrefetch)},
      {"ack-timeout", "TIME",
       "Lose a group's messages to other members after this long with no progress; 0 for never "
       "(default 30s)",
       into(args.subscription.ack_timeout, rocketnet::parse_duration)},
      {"when-slow", "CHOICE", "block (the default), drop-oldest or disconnect",
       into(args.subscription.when_slow, parse_when_slow)}};
  std::ranges::move(
      for_stored_topics(
          {{"from", "START",
            "In a stored topic: earliest, latest, an offset, 2026-03-01T08:00Z, or 10m for that "
            "long ago",
            into(args.from, parse_start)},
           {"to-end", "", "Exit at its present end; --from is then earliest by default",
            into(args.to_end, rocketnet::parse_switch)},
           {"partition", "N", "Read only this partition of it; may be repeated",
            rocketnet::internal::appending(args.partitions, parse_partition), true}},
          args),
      std::back_inserter(settings));
  std::ranges::move(output_settings(args), std::back_inserter(settings));
  return as_client(
      {.name = "sub",
       .summary = "Write a topic's messages to standard output, one a line",
       .examples = {"rbmq sub shm://rbmq greetings",
                    "rbmq sub shm://rbmq 'sensors.*.heat' --with-topic --when-slow drop-oldest",
                    "rbmq sub shm://rbmq jobs --group workers",
                    "rbmq sub shm://rbmq orders --from 10m --to-end --with-offset --with-key",
                    "rbmq sub tcp://127.0.0.1:7400 files --raw --count 700 > copy.iso"},
       .arguments = {{"PATTERN",
                      "A topic, in which * stands for one dot-separated part and > for the rest",
                      into(args.topic, rocketnet::parse_text)}},
       .settings = std::move(settings),
       .run = [&args] { return print_messages(args); }},
      args);
}

}  // namespace rbmq::tool
