// `rbmq stats`, and the metrics that share its figures.

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "cli/cli.h"
#include "rbmq/commands.h"
#include "rocketnet/log.h"

namespace rbmq::tool {
namespace {

/// One number of a report, under the name that text, JSON and metrics share.
struct Figure {
  enum Kind { kGauge, kCounter };

  std::string_view name;
  Kind kind;
  std::string_view help;
  std::uint64_t value;
};

std::vector<Figure> figures(const Broker::Statistics& all) {
  using enum Figure::Kind;
  return {
      {"publishers", kGauge, "Native publishers connected", all.publishers},
      {"subscribers", kGauge, "Native subscribers connected", all.subscribers},
      {"topics", kGauge, "Topics with a native publisher or a plain subscriber", all.topics},
      {"full_subscriptions", kGauge, "Native subscriptions for which messages wait",
       all.full_subscriptions},
      {"ring_bytes", kGauge, "Memory in rings", all.ring_bytes},
      {"queued_bytes", kGauge, "Messages queued or unacknowledged", all.queued_bytes},
      {"sent_messages", kCounter, "Messages sent to native subscribers", all.messages_sent},
      {"sent_bytes", kCounter, "Bytes sent to native subscribers", all.bytes_sent},
      {"spliced_bytes", kCounter, "Bytes sent with no copy in the broker", all.bytes_spliced},
      {"dropped_messages", kCounter, "Messages dropped from queues", all.messages_dropped},
      {"redelivered_messages", kCounter, "Messages sent again to a group",
       all.messages_redelivered},
      {"slow_disconnects", kCounter, "Clients disconnected for being slow or stopped",
       all.slow_disconnects},
      {"redis_clients", kGauge, "Redis clients connected", all.redis_clients},
      {"redis_published_messages", kCounter, "Messages from Redis clients", all.redis_published},
      {"redis_sent_messages", kCounter, "Messages sent to Redis clients", all.redis_sent},
      {"refusing_groups", kGauge, "Groups that are full, with no member at work",
       all.refusing_groups},
      {"routing_bytes", kGauge, "Memory for records of topics, subscriptions and groups",
       all.routing_bytes}};
}

std::vector<Figure> figures(const Broker::Entry& entry) {
  using enum Figure::Kind;
  return {{"publishers", kGauge, "Native publishers of a topic", entry.publishers},
          {"subscribers", kGauge, "Subscribers of a topic, pattern or group", entry.subscribers},
          {"queued", kGauge, "Messages in its queues", entry.queued},
          {"unacknowledged", kGauge, "Messages that a group's members hold", entry.unacknowledged},
          {"dropped", kCounter, "Messages dropped from its present queues", entry.dropped}};
}

std::vector<Figure> totals_of(const Broker::Report& report) {
  return report.has_totals ? figures(report.totals) : std::vector<Figure>();
}

std::string as_json(const Broker::Report& report) {
  nlohmann::json all{{"entries", nlohmann::json::array()},
                     {"entries_left_out", report.entries_left_out}};
  for (const Figure& figure : totals_of(report)) all[std::string(figure.name)] = figure.value;
  for (const Broker::Entry& entry : report.entries) {
    nlohmann::json one{{"name", entry.name}, {"group", entry.group}};
    for (const Figure& figure : figures(entry)) one[std::string(figure.name)] = figure.value;
    all["entries"].push_back(std::move(one));
  }
  // A name may be any bytes, and JSON takes only UTF-8.
  return all.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

std::string as_text(const Broker::Report& report) {
  std::string text;
  for (const Figure& figure : totals_of(report)) {
    text += fmt::format("{:<26}{}\n", figure.name,
                        figure.name.ends_with("_bytes") ? rocketnet::format_size(figure.value)
                                                        : std::to_string(figure.value));
  }
  if (report.entries.empty()) return text;
  if (report.has_totals) text += '\n';
  for (const Figure& figure : figures(Broker::Entry{})) text += fmt::format("{:>9}  ", figure.name);
  text += "topic\n";
  for (const Broker::Entry& entry : report.entries) {
    for (const Figure& figure : figures(entry)) {
      text += fmt::format("{:>{}}  ", figure.value, std::max<std::size_t>(9, figure.name.size()));
    }
    text += rocketnet::quote(entry.name);
    text += entry.group.empty() ? "\n" : fmt::format(", group {}\n", rocketnet::quote(entry.group));
  }
  if (report.entries_left_out > 0) text += fmt::format("and {} more\n", report.entries_left_out);
  return text;
}

void add(rocketnet::Metrics& metrics, std::string_view prefix, const Figure& figure,
         rocketnet::Metrics::Labels labels) {
  const std::string name = fmt::format("{}{}", prefix, figure.name);
  const auto value = static_cast<double>(figure.value);
  if (figure.kind == Figure::kGauge) return metrics.gauge(name, figure.help, value, labels);
  metrics.counter(name + "_total", figure.help, value, labels);
}

Result<void> print_report(const StatsArguments& args) {
  return Broker::query(args.address, Runtime(args.options))
      .and_then([&](const Broker::Report& report) {
        if (!report.has_totals) {
          rocketnet::log(rocketnet::LogLevel::kInfo,
                         "showing only this credential's topics; the totals need read:@stats");
        }
        return rocket::cli::print(args.json ? as_json(report) : as_text(report));
      });
}

}  // namespace

rocket::cli::Command stats_command(StatsArguments& args) {
  return as_client({.name = "stats",
                    .summary = "Show a broker's clients, traffic, topics and queues",
                    .examples = {"rbmq stats shm://rbmq", "rbmq stats tcp://127.0.0.1:7400 --json"},
                    .settings = {{"json", "", "Print JSON",
                                  rocketnet::into(args.json, rocketnet::parse_switch)}},
                    .run = [&args] { return print_report(args); }},
                   args.address, args.options);
}

void add_metrics(rocketnet::Metrics& metrics, const Broker::Report& report) {
  for (const Figure& figure : figures(report.totals)) add(metrics, "rbmq_", figure, {});
  for (const Broker::Entry& entry : report.entries) {
    for (const Figure& figure : figures(entry)) {
      add(metrics, "rbmq_topic_", figure, {{"topic", entry.name}, {"group", entry.group}});
    }
  }
}

}  // namespace rbmq::tool
