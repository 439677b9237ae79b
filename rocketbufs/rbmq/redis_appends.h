#pragma once

#include "rbmq/redis_channels.h"

namespace rbmq::internal {

/// One Redis client's PUBLISH commands on stored topics. Each is answered, in order, once its
/// record is committed. It belongs to the port's thread.
class RedisAppends {
 public:
  RedisAppends(RedisChannels& channels, rocketnet::resp::Connection& connection)
      : channels_(channels), connection_(connection) {}

  /// Runs a command, whose reply will be `receivers`.
  [[nodiscard]] rocketnet::resp::CommandStatus append(TopicId id, std::string_view topic,
                                                      std::string_view message,
                                                      std::size_t receivers);
  /// Called for a command that is not one of these. Returns whether all have been answered.
  [[nodiscard]] bool end_turn();

 private:
  struct OpenCommand {
    std::shared_ptr<Appender> appender;
    std::uint64_t number = 0;
    std::size_t receivers = 0;
  };

  void schedule_replies();
  void send_replies();
  void reply_error(const Appender& appender, const Error& error);

  RedisChannels& channels_;
  rocketnet::resp::Connection& connection_;
  rocketnet::internal::Queue<OpenCommand> open_;
  /// The appender that had no room for the present command, which also gets its failure.
  std::shared_ptr<Appender> awaited_;
  Observer on_commit_{[this] { schedule_replies(); }};
  Observer on_room_{[this] { connection_.resume(); }};
  bool replies_are_due_ = false;
  /// A queued task holds this weakly, since it may outlive the client.
  const std::shared_ptr<RedisAppends*> token_ = std::make_shared<RedisAppends*>(this);
};

}  // namespace rbmq::internal
