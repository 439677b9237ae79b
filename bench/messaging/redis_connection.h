#pragma once

#include <fmt/core.h>
#include <hiredis/hiredis.h>
#include <unistd.h>

#include <memory>
#include <vector>

#include "common/measure.h"
#include "common/secret.h"
#include "rocketnet/address.h"

namespace rocket::bench {

struct FreeRedisReply {
  void operator()(redisReply* reply) const { ::freeReplyObject(reply); }
};
using RedisReply = std::unique_ptr<redisReply, FreeRedisReply>;

/// hiredis, set up for large messages.
class RedisConnection {
 public:
  explicit RedisConnection(const std::string& address) {
    const auto endpoint = must(rocketnet::parse_address(address)).front();
    const timeval timeout{.tv_sec = kTimeout.count(), .tv_usec = 0};
    context_.reset(::redisConnectWithTimeout(endpoint.host.c_str(), endpoint.port, timeout));
    if (!context_) give_up("Redis: out of memory");
    check(context_->err);
    check(::redisSetTimeout(context_.get(), timeout));
    context_->reader->maxbuf = 0;  // Keeps its buffer, as hiredis advises for large replies.
    if (const std::string password = run_password(); !password.empty()) {
      call(fmt::format("*2\r\n$4\r\nAUTH\r\n${}\r\n{}\r\n", password.size(), password));
    }
  }

  void append(std::string_view text) {
    check(::redisAppendFormattedCommand(context_.get(), text.data(), text.size()));
    unsent_ += text.size();
  }

  /// A command of these words.
  void append(std::initializer_list<std::string_view> words) {
    command_.assign("*").append(std::to_string(words.size())).append("\r\n");
    for (const std::string_view word : words) {
      command_.append("$").append(std::to_string(word.size())).append("\r\n");
      command_.append(word).append("\r\n");
    }
    append(command_);
  }

  void send() {
    for (int done = unsent_ == 0; done == 0;) check(::redisBufferWrite(context_.get(), &done));
    unsent_ = 0;
  }

  /// Feeds the parser itself, since `redisGetReply` reads only 16 KiB at a time.
  RedisReply reply() {
    for (;;) {
      void* parsed = nullptr;
      check(::redisGetReplyFromReader(context_.get(), &parsed));
      if (RedisReply reply{static_cast<redisReply*>(parsed)}) {
        if (reply->type == REDIS_REPLY_ERROR) give_up(fmt::format("Redis: {}", reply->str));
        return reply;
      }
      const ssize_t got = ::read(context_->fd, input_.data(), input_.size());
      if (got <= 0) give_up("Redis hung up or went quiet; check its client-output-buffer-limit");
      check(::redisReaderFeed(context_->reader, input_.data(), got));
    }
  }

  /// As most programs read.
  RedisReply stock_reply() {
    void* parsed = nullptr;
    check(::redisGetReply(context_.get(), &parsed));
    return RedisReply(static_cast<redisReply*>(parsed));
  }

  void call(std::string_view command) {
    append(command);
    send();
    reply();
  }

  [[nodiscard]] std::size_t unsent() const { return unsent_; }

 private:
  void check(int status) const {
    if (status != REDIS_OK) give_up(fmt::format("Redis: {}", context_->errstr));
  }

  std::unique_ptr<redisContext, void (*)(redisContext*)> context_{nullptr, ::redisFree};
  std::vector<char> input_ = std::vector<char>(64 * rocketnet::kKiB);
  std::string command_;
  std::size_t unsent_ = 0;
};

}  // namespace rocket::bench
