#include "nessie/stores.h"

#include <hiredis/hiredis.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include <array>
#include <charconv>
#include <climits>
#include <cstring>
#include <vector>

#ifdef NESSIE_XXH3_DISPATCH
#include <xxh_x86dispatch.h>
#else
#include <xxhash.h>
#endif

#include "common/secret.h"

namespace rocket::bench {
namespace {

using rocketnet::must;
using rocketnet::text_of;

class NessieDriver final : public Driver {
 public:
  explicit NessieDriver(nessie::Client& client) : client_(client) {}

  void run(std::span<Request> batch) override {
    operations_.resize(batch.size());
    for (std::size_t i = 0; i < batch.size(); ++i) {
      nessie::Operation& operation = operations_[i];
      operation.verb = batch[i].get ? nessie::Verb::kGet : nessie::Verb::kPut;
      operation.key = batch[i].key;
      operation.value = batch[i].get ? std::string_view() : batch[i].value;
      operation.buffer = batch[i].get ? batch[i].room : nessie::MutableBytes();
    }
    client_.run(operations_);
    for (std::size_t i = 0; i < batch.size(); ++i) {
      const auto& result = operations_[i].result;
      if (!result) give_up(std::string(result.error().within(batch[i].key).message()));
      if (batch[i].get) batch[i].value = text_of(batch[i].room.first(result->bytes));
    }
  }

 private:
  nessie::Client& client_;
  std::vector<nessie::Operation> operations_;
};

/// The least that a store in shared memory could do: a copy, and for a put a checksum.
class CopyDriver final : public Driver {
 public:
  CopyDriver(rocketnet::Region values, std::size_t bytes)
      : values_(std::move(values)), bytes_(bytes) {}

  void run(std::span<Request> batch) override {
    for (Request& request : batch) {
      std::byte* const place = values_.data() + request.number * bytes_;
      if (request.get) {
        std::memcpy(request.room.data(), place, bytes_);
        request.value = text_of(request.room);
      } else {
        checksum_ = XXH3_64bits(request.value.data(), bytes_);
        std::memcpy(place, request.value.data(), bytes_);
      }
    }
  }

 private:
  rocketnet::Region values_;
  std::size_t bytes_;
  volatile std::uint64_t checksum_ = 0;
};

using Socket = std::unique_ptr<redisContext, decltype(&redisFree)>;

/// A blocking TCP connection, without Nagle's delay and with a deadline.
Socket dial(const std::string& place) {
  const std::size_t colon = place.rfind(':');
  const auto port = must(rocketnet::parse_count(place.substr(colon + 1)));
  const timeval timeout{.tv_sec = kTimeout.count()};
  Socket socket(
      redisConnectWithTimeout(place.substr(0, colon).c_str(), static_cast<int>(port), timeout),
      redisFree);
  if (!socket || socket->err != 0 || redisSetTimeout(socket.get(), timeout) != REDIS_OK) {
    give_up("cannot connect to " + place + ": " + (socket ? socket->errstr : "out of memory"));
  }
  return socket;
}

class RedisDriver final : public Driver {
 public:
  RedisDriver(const std::string& place, unsigned replicas)
      : socket_(dial(place)), replicas_(replicas) {
    socket_->reader->maxbuf = 0;  // Or it would free its buffer after each large value.
    if (const std::string password = run_password(); !password.empty()) {
      redisAppendCommand(socket_.get(), "AUTH %b", password.data(), password.size());
      next_reply();
    }
  }

  void run(std::span<Request> batch) override {
    for (const Request& request : batch) {
      std::array words{request.get ? "GET" : "SET", request.key.data(), request.value.data()};
      const std::array lengths{std::size_t{3}, request.key.size(), request.value.size()};
      redisAppendCommandArgv(socket_.get(), request.get ? 2 : 3, words.data(), lengths.data());
    }
    if (replicas_ > 0) redisAppendCommand(socket_.get(), "WAIT %u 0", replicas_);
    replies_.clear();
    for (Request& request : batch) {
      const redisReply& reply = next_reply();
      if (request.get) request.value = {reply.str, reply.len};
    }
    if (replicas_ > 0 && next_reply().integer < replicas_) give_up("too few replicas answered");
  }

 private:
  const redisReply& next_reply() {
    void* answer = nullptr;
    if (redisGetReply(socket_.get(), &answer) != REDIS_OK) give_up(socket_->errstr);
    const redisReply& reply =
        *replies_.emplace_back(static_cast<redisReply*>(answer), freeReplyObject);
    if (reply.type == REDIS_REPLY_ERROR) give_up(reply.str);
    return reply;
  }

  Socket socket_;
  unsigned replicas_;
  std::vector<std::unique_ptr<redisReply, decltype(&freeReplyObject)>> replies_;
};

/// The text protocol at its fastest: gets in a row share one command, and no value is copied.
class MemcachedDriver final : public Driver {
 public:
  explicit MemcachedDriver(const std::string& place) : socket_(dial(place)) {
    const std::string password = run_password();
    if (password.empty()) return;
    // Its text protocol takes the user and the password as the value of a first `set`.
    const std::string login = std::string(kUser) + " " + password;
    output_ = "set login 0 0 " + std::to_string(login.size()) + "\r\n";
    flush(login, "\r\n");
    input_.resize(rocketnet::kKiB);
    if (line() != "STORED") give_up("memcached refused the run's password");
  }

  void run(std::span<Request> batch) override {
    send(batch);
    constexpr std::size_t kMaxTextPerReply = 320;  // With the longest key.
    input_.resize(batch.size() * (batch.front().room.size() + kMaxTextPerReply));
    parsed_ = received_ = 0;
    for (std::size_t i = 0; i < batch.size(); ++i) {
      const std::string_view head = line();
      if (!head.starts_with(batch[i].get ? "VALUE " : "STORED")) {
        give_up("memcached answered " + std::string(head));
      }
      if (!batch[i].get) continue;
      std::size_t bytes = 0;
      std::from_chars(head.data() + head.rfind(' ') + 1, head.data() + head.size(), bytes);
      batch[i].value = next(bytes + 2).substr(0, bytes);
      if (ends_gets(batch, i)) line();
    }
  }

 private:
  static bool ends_gets(std::span<const Request> batch, std::size_t i) {
    return i + 1 == batch.size() || !batch[i + 1].get;
  }

  void send(std::span<const Request> batch) {
    constexpr std::size_t kMaxCopied = 4096;
    for (std::size_t i = 0; i < batch.size(); ++i) {
      const Request& request = batch[i];
      if (request.get) {
        output_.append(i > 0 && batch[i - 1].get ? " " : "get ").append(request.key);
        if (ends_gets(batch, i)) output_.append("\r\n");
        continue;
      }
      output_.append("set ").append(request.key).append(" 0 0 ");
      output_.append(std::to_string(request.value.size())).append("\r\n");
      if (request.value.size() > kMaxCopied) {
        flush(request.value, "\r\n");
      } else {
        output_.append(request.value).append("\r\n");
      }
    }
    if (!output_.empty()) flush({}, {});
  }

  void flush(std::string_view value, std::string_view end) {
    std::array<iovec, 3> parts{{{output_.data(), output_.size()},
                                {const_cast<char*>(value.data()), value.size()},
                                {const_cast<char*>(end.data()), end.size()}}};
    const ssize_t sent = ::writev(socket_->fd, parts.data(), parts.size());
    if (sent != std::ssize(output_) + std::ssize(value) + std::ssize(end)) {
      give_up("memcached takes no more; try a smaller --batch");
    }
    output_.clear();
  }

  void receive() {
    const ssize_t got =
        ::recv(socket_->fd, input_.data() + received_, input_.size() - received_, 0);
    if (got <= 0) give_up("memcached has stopped answering");
    received_ += static_cast<std::size_t>(got);
  }

  std::string_view next(std::size_t bytes) {
    while (received_ - parsed_ < bytes) receive();
    parsed_ += bytes;
    return {input_.data() + parsed_ - bytes, bytes};
  }

  std::string_view line() {
    for (;; receive()) {
      const std::size_t end =
          std::string_view(input_.data() + parsed_, received_ - parsed_).find("\r\n");
      if (end != std::string_view::npos) return next(end + 2).substr(0, end);
    }
  }

  Socket socket_;
  std::string output_;
  std::string input_;
  std::size_t parsed_ = 0;
  std::size_t received_ = 0;
};

}  // namespace

Store connect(const std::string& address, const nessie::ClientOptions& options, std::uint64_t keys,
              std::size_t value_bytes, unsigned replicas) {
  const std::string place = address.substr(address.rfind('/') + 1);
  if (address.starts_with("redis://"))
    return {[=] { return std::make_unique<RedisDriver>(place, replicas); }};
  if (address.starts_with("memcached://")) {
    return {[=] { return std::make_unique<MemcachedDriver>(place); }};
  }
  if (address == "memcpy://") {
    const auto values = must(rocketnet::Region::create(keys * value_bytes));
    return {[=] { return std::make_unique<CopyDriver>(values, value_bytes); }};
  }
  const auto client =
      std::make_shared<nessie::Client>(must(nessie::Client::connect(address, options)));
  return {[=] { return std::make_unique<NessieDriver>(*client); }, client};
}

}  // namespace rocket::bench
