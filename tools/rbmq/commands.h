#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "rocketbufs/rbmq.h"
#include "rocketnet/metrics.h"

namespace rbmq::tool {

/// How often an unbounded wait checks for a signal.
inline constexpr Duration kPollInterval = std::chrono::milliseconds(100);

struct ClientArguments {
  Options options;
  std::string address;
  std::string topic;
  ClientOptions client;
};

struct PubArguments : ClientArguments {
  std::optional<std::size_t> chunk_bytes;
  std::uint64_t wait_subscribers = 0;
};

struct SubArguments : ClientArguments {
  std::optional<std::uint64_t> count;
  bool raw = false;
  bool with_topic = false;
  SubscribeOptions subscription;
};

struct StatsArguments {
  Options options;
  std::string address;
  bool json = false;
};

struct GroupArguments {
  enum class Action { kCreate, kDelete };

  Options options;
  Action action = Action::kCreate;
  std::string address;
  std::string pattern;
  std::string name;
  bool discard = false;
};

/// Publishes standard input, and returns once the broker has passed it all on.
[[nodiscard]] Result<void> publish_input(const PubArguments& args);

/// Writes messages to standard output until the count, a signal or the broker's end.
/// Fails, at that point, if any were missed.
[[nodiscard]] Result<void> print_messages(const SubArguments& args);

/// Writes a broker's report to standard output.
[[nodiscard]] Result<void> print_report(const StatsArguments& args);

/// Adds a report's figures to a scrape.
void add_metrics(rocketnet::Metrics& metrics, const Broker::Report& report);

/// Logs the start or the end of an outage, as a callback for `set_outage_cb`.
void log_outage(const std::optional<Error>& why);

}  // namespace rbmq::tool
