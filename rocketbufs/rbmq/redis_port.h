#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <thread>

#include "rbmq/redis_channels.h"
#include "resp/server.h"

namespace rbmq::internal {

/// Redis's publish and subscribe commands, on a thread of their own. Any thread may use it.
class RedisPort {
 public:
  /// `on_subscribed` runs on that thread, before a subscription is confirmed.
  /// Errors: those of `rocketnet::resp::Server::listen`.
  [[nodiscard]] static Result<std::unique_ptr<RedisPort>> open(const BrokerOptions& broker,
                                                               const Options& options,
                                                               Router& router,
                                                               RedisCounters& counters,
                                                               std::function<void()> on_subscribed);

  RedisPort(const RedisPort&) = delete;
  RedisPort& operator=(const RedisPort&) = delete;
  /// Drops its clients.
  ~RedisPort();

  [[nodiscard]] const std::string& address() const { return address_; }
  [[nodiscard]] rocketnet::resp::ServerStatistics statistics() const {
    return server_->statistics();
  }
  /// Takes no more commands, and closes each connection once its output has left.
  void drain();
  [[nodiscard]] bool answers(Duration timeout);

 private:
  RedisPort(const BrokerOptions& broker, const Options& options, Router& router,
            RedisCounters& counters, std::function<void()> on_subscribed);
  void run();

  rocketnet::Worker worker_;
  TaskQueue errands_{worker_};
  RedisChannels channels_;
  std::unique_ptr<rocketnet::resp::Server> server_;
  std::string address_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace rbmq::internal
