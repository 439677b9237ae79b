// `rbmq broker`.

#include <cstdlib>
#include <future>

#include "base/parsers.h"
#include "base/text.h"
#include "cli/stop_signal.h"
#include "rbmq/commands.h"
#include "rocketnet/log.h"

namespace rbmq::tool {
namespace {

using rocketnet::fail;
using rocketnet::into;
using rocketnet::parse_count;
using rocketnet::parse_text;

/// A broker may wait long for etcd or for its disk, and a signal must still be able to end it.
Broker start_unless_stopped(const BrokerArguments& args, const rocket::cli::StopSignal& stop) {
  constexpr Duration kLastChance = std::chrono::seconds(3);
  auto started = std::async(std::launch::async, [&] {
    return rocketnet::must(Broker::start(args.broker, Runtime(args.options)));
  });
  while (started.wait_for(kPollInterval) != std::future_status::ready) {
    if (!stop.wait({}) || started.wait_for(kLastChance) == std::future_status::ready) continue;
    rocketnet::log(rocketnet::LogLevel::kInfo, "stopped before it had begun to serve");
    std::_Exit(0);  // It has taken no message, and its files are safe at any moment.
  }
  return started.get();
}

Result<void> serve(const BrokerArguments& args) {
  if (args.broker.addresses.empty() && args.broker.resp_address.empty() &&
      args.broker.kafka_address.empty()) {
    return fail(Errc::kInvalidArgument,
                "give an address to listen on, such as --listen shm://rbmq");
  }
  if (args.options.threads == 0)
    return fail(Errc::kInvalidArgument, "--threads must be at least 1");
  const rocket::cli::StopSignal stop;
  Broker broker = start_unless_stopped(args, stop);
  const auto collect = [&](rocketnet::Metrics& metrics) {
    add_metrics(metrics, broker.report());
    broker.add_resp_metrics(metrics);
    return broker.add_stored_metrics(metrics);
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
  if (const std::string& address = broker.kafka_address(); !address.empty()) {
    rocketnet::log(rocketnet::LogLevel::kInfo, "Kafka port listening on " + address);
  }
  while (!stop.wait(std::chrono::hours(1))) {
  }
  return broker.drain(args.drain_timeout);
}

Result<std::optional<Duration>> parse_sync(std::string_view text) {
  const Result<Duration> interval = rocketnet::parse_duration(text);
  if (rocketnet::internal::folded(text) == "always" || interval == Duration::zero())
    return std::nullopt;
  if (interval) return *interval;
  return fail(Errc::kInvalidArgument,
              rocketnet::quote(text) + " is not always or a time, such as 1s");
}

rocketnet::Settings stored_settings(BrokerOptions& broker) {
  return {
      {"data-dir", "DIR", "Keep stored topics in this folder",
       into(broker.data_dir, rocketnet::internal::parse_folder)},
      {"sync", "WHEN", "When records reach the disk: always (default), or a time such as 1s",
       into(broker.sync_interval, parse_sync)},
      {"kafka", "HOST:PORT", "Serve Kafka's clients too; tls://HOST:PORT for TLS",
       into(broker.kafka_address, parse_text)},
      {"kafka-advertise", "HOST:PORT", "The address that they are told to use, if it is another",
       into(broker.kafka_advertised, parse_text)},
      {"no-kafka-auto-create", "", "Do not create a topic when a Kafka producer names it",
       into(broker.kafka_creates_topics, rocketnet::internal::parse_negated)},
      {"etcd", "URL,...", "Replicate stored topics among the brokers that share this etcd",
       rocketnet::internal::append_urls(broker.etcd), true},
      {"cluster", "NAME", "Tells apart the clusters that share an etcd (default rbmq)",
       into(broker.cluster_name, parse_text)},
      {"self", "ADDR",
       "The address that other brokers know this one by, if --listen does not show it",
       into(broker.self, parse_text)},
      {"lease", "TIME", "How long a broker may be silent before the others go on (default 2s)",
       into(broker.lease, rocketnet::parse_duration)},
      {"etcd-ca", "FILE", "The authorities that vouch for an https:// etcd, in PEM",
       into(broker.etcd_ca, parse_text)},
      {"etcd-cert", "FILE", "The certificate to show to etcd, in PEM",
       into(broker.etcd_cert, parse_text)},
      {"etcd-key", "FILE", "Its private key, in PEM", into(broker.etcd_key, parse_text)}};
}

}  // namespace

rocket::cli::Command broker_command(BrokerArguments& args) {
  rocket::cli::Command command{
      .name = "broker",
      .summary = "Pass messages from publishers to subscribers, and keep stored topics",
      .examples =
          {"rbmq broker --listen shm://rbmq --listen tcp://127.0.0.1:7400",
           "rbmq broker --listen shm://rbmq --resp 127.0.0.1:6379 --metrics 127.0.0.1:9400",
           "rbmq broker --listen shm://rbmq --data-dir /var/lib/rbmq --kafka 127.0.0.1:9092",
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
  std::ranges::move(stored_settings(args.broker), std::back_inserter(command.settings));
  rocketbufs::add_settings(command.settings, args.options);
  return command;
}

}  // namespace rbmq::tool
