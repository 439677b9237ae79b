#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "cli/cli.h"
#include "rocketbufs/rbmq.h"
#include "rocketbufs/rbmq_queue.h"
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
  std::string stored_flag;  ///< One that was given and needs a stored topic, if any was.
};

struct PubArguments : ClientArguments {
  std::optional<std::size_t> chunk_bytes;
  std::uint64_t wait_subscribers = 0;
  std::optional<std::string> key;
  std::optional<std::string> key_separator;
  std::vector<std::pair<std::string, std::string>> headers;
  bool deletes_empty = false;
  Compression compression = Compression::kNone;
};

struct SubArguments : ClientArguments {
  std::optional<std::uint64_t> count;
  bool raw = false;
  bool with_topic = false;
  bool with_partition = false;
  bool with_offset = false;
  bool with_time = false;
  bool with_headers = false;
  std::optional<std::string> key_separator;  ///< Set if keys are to be written.
  SubscribeOptions subscription;
  std::optional<StartPosition> from;
  std::vector<std::uint32_t> partitions;
  bool to_end = false;
};

struct StatsArguments {
  Options options;
  std::string address;
  bool json = false;
};

struct GroupArguments : ClientArguments {
  enum class Action { kCreate, kDelete };

  Action action = Action::kCreate;
  std::string name;
  bool discard = false;
  QueueGroupOptions settings;
};

// Each command fills `args`, which must outlive it.
[[nodiscard]] rocket::cli::Command broker_command(BrokerArguments& args);
[[nodiscard]] rocket::cli::Command pub_command(PubArguments& args);
[[nodiscard]] rocket::cli::Command sub_command(SubArguments& args);
[[nodiscard]] rocket::cli::Command group_command(GroupArguments& args);
[[nodiscard]] rocket::cli::Command stats_command(StatsArguments& args);
[[nodiscard]] rocket::cli::Command topic_command(TopicArguments& args);
[[nodiscard]] rocket::cli::Command retire_command(TopicArguments& args);

/// Adds the broker's address as the first argument, and the settings that a client has.
[[nodiscard]] rocket::cli::Command as_client(rocket::cli::Command command, std::string& address,
                                             Options& options);
/// The same, for a client that reconnects.
[[nodiscard]] rocket::cli::Command as_client(rocket::cli::Command command, ClientArguments& args);

/// Makes each of `settings` record its name in `args.stored_flag` when it is given.
[[nodiscard]] rocketnet::Settings for_stored_topics(rocketnet::Settings settings,
                                                    ClientArguments& args);
/// The usage error for `args.stored_flag` on a topic that is not stored.
[[nodiscard]] Error needs_stored_topic(const ClientArguments& args);
/// How long a client of a stored topic waits for progress. That includes the disk's, so it is not
/// 0.
[[nodiscard]] Duration give_up_after(const ClientArguments& args);

/// Adds a report's figures to a scrape.
void add_metrics(rocketnet::Metrics& metrics, const Broker::Report& report);

/// Logs the start or the end of an outage, as a callback for `set_outage_cb`.
void log_outage(const std::optional<Error>& why);

}  // namespace rbmq::tool
