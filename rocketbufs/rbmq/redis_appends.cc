#include "rbmq/redis_appends.h"

#include <fmt/core.h>

namespace rbmq::internal {

rocketnet::resp::CommandStatus RedisAppends::append(TopicId id, std::string_view topic,
                                                    std::string_view message,
                                                    std::size_t receivers) {
  using rocketnet::resp::CommandStatus;
  on_room_.stop();
  std::shared_ptr<Appender> appender = std::exchange(awaited_, nullptr);
  if (!appender || appender->id() != id) appender = channels_.appenders().open(id, topic);
  if (!appender) {
    on_room_.observe(channels_.appenders().room());
    return CommandStatus::kRetry;
  }
  const auto number = appender->send(rocketnet::bytes_of(message));
  if (number) {
    if (open_.empty()) on_commit_.observe(appender->changed());
    open_.push({std::move(appender), *number, receivers});
    return CommandStatus::kOverlapping;
  }
  // An error, too, must follow the earlier replies.
  if (number.error().code() == Errc::kWouldBlock || !open_.empty()) {
    on_room_.observe(appender->changed());
    awaited_ = std::move(appender);
    return CommandStatus::kRetry;
  }
  reply_error(*appender, number.error());
  return CommandStatus::kDone;
}

bool RedisAppends::end_turn() {
  on_room_.stop();
  awaited_.reset();
  return open_.empty();
}

void RedisAppends::reply_error(const Appender& appender, const Error& error) {
  connection_.reply().error(fmt::format("ERR {}", appender.explain(error).message()));
}

/// A reply lets the next command run, which must not happen inside an appender's own signal.
void RedisAppends::schedule_replies() {
  if (std::exchange(replies_are_due_, true)) return;
  channels_.tasks().add([weak = std::weak_ptr(token_)] {
    if (const auto self = weak.lock()) (*self)->send_replies();
  });
}

void RedisAppends::send_replies() {
  replies_are_due_ = false;
  while (!open_.empty()) {
    Appender& appender = *open_.front().appender;
    if (appender.committed() >= open_.front().number) {
      connection_.reply().integer(static_cast<std::int64_t>(open_.front().receivers));
      channels_.counters().published.add();
    } else if (!appender.status()) {
      reply_error(appender, appender.status().error());
    } else {
      return on_commit_.observe(appender.changed());
    }
    open_.pop();
    connection_.finish();
  }
  on_commit_.stop();
}

}  // namespace rbmq::internal
