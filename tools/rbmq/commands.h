#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "cli/cli.h"
#include "rocketbufs/rbmq.h"
#include "rocketbufs/rbmq_topics.h"
#include "rocketnet/metrics.h"

namespace rbmq::tool {

/// How often an unbounded wait checks for a signal.
inline constexpr Duration kPollInterval = std::chrono::milliseconds(100);

struct BrokerArguments {
  Options options;
  BrokerOptions broker;
  std::string metrics_address;
  Duration drain_timeout = std::chrono::seconds(5);
};

struct TopicArguments {
  enum class Action { kCreate, kList, kDescribe, kDelete };

  Options options;
  Action action = Action::kList;
  std::string address;
  std::optional<std::string> name;
  TopicOptions topic;
  std::string creation_flag;  ///< One that was given, if any was.
  bool json = false;
  std::int32_t broker = 0;  ///< For `rbmq retire`.
};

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

// Each command fills `args`, which must outlive it.
[[nodiscard]] rocket::cli::Command broker_command(BrokerArguments& args);
[[nodiscard]] rocket::cli::Command topic_command(TopicArguments& args);
[[nodiscard]] rocket::cli::Command retire_command(TopicArguments& args);

/// Adds the broker's address as the first argument, and the settings that a client has.
[[nodiscard]] rocket::cli::Command as_client(rocket::cli::Command command, std::string& address,
                                             Options& options);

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
