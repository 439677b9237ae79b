#pragma once

#include <functional>
#include <memory>

#include "rbmq/redis_channels.h"
#include "resp/server.h"
#include "server/worker_group.h"

namespace rbmq::internal {

/// Redis's publish and subscribe commands, on a thread of their own. Any thread may use it.
class RedisPort {
 public:
  /// `on_subscribed` runs on that thread, before a subscription is confirmed.
  /// Errors: those of `rocketnet::resp::Server::listen`.
  [[nodiscard]] static Result<std::unique_ptr<RedisPort>> open(const BrokerOptions& broker,
                                                               const Options& options,
                                                               Router& router, Bridge* bridge,
                                                               RedisCounters& counters,
                                                               std::function<void()> on_subscribed);

  RedisPort(const RedisPort&) = delete;
  RedisPort& operator=(const RedisPort&) = delete;
  /// Drops its clients.
  ~RedisPort() { (void)workers_.stop(); }

  [[nodiscard]] const std::string& address() const { return server_->address(); }
  [[nodiscard]] rocketnet::resp::ServerStatistics statistics() const {
    return server_->statistics();
  }
  /// Takes no more commands, and closes each connection once its output has left.
  void drain();
  [[nodiscard]] bool is_responsive(Duration timeout) {
    return workers_.check_health({}, timeout).has_value();
  }

 private:
  RedisPort(const BrokerOptions& broker, const Options& options, Router& router, Bridge* bridge,
            RedisCounters& counters, std::function<void()> on_subscribed);
  void poll(Duration timeout);

  rocketnet::internal::WorkerGroup workers_;
  TaskQueue tasks_{workers_.worker()};
  RedisChannels channels_;
  std::unique_ptr<rocketnet::resp::Server> server_;
};

}  // namespace rbmq::internal
