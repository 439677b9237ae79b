#include "memory/key_store.h"

#include <hiredis/hiredis.h>

#include "common/measure.h"
#include "common/secret.h"
#include "nessie/client.h"
#include "nessie/workload.h"

namespace rocket::bench {
namespace {

using rocketnet::must;

class NessieKeys final : public KeyStore {
 public:
  explicit NessieKeys(const std::string& address)
      : client_(must(nessie::Client::connect(address))) {}

  void put(std::span<const std::uint64_t> keys, std::string_view value) override {
    prepare(keys.size());
    for (std::size_t i = 0; i < keys.size(); ++i) {
      batch_.push_back(nessie::Operation::put(spell(keys[i], texts_[i]), value));
    }
    client_.run(batch_);
    for (const nessie::Operation& done : batch_) must(done.result);
  }

  void get(std::span<const std::uint64_t> keys, std::string_view value,
           std::vector<std::size_t>& absent) override {
    prepare(keys.size());
    for (std::size_t i = 0; i < keys.size(); ++i) {
      batch_.push_back(nessie::Operation::get(spell(keys[i], texts_[i]), values_[i]));
    }
    client_.run(batch_);
    absent.clear();
    for (std::size_t i = 0; i < keys.size(); ++i) {
      if (!batch_[i].result && batch_[i].result.error().code() == rocketnet::Errc::kNotFound) {
        absent.push_back(i);
        continue;
      }
      must(batch_[i].result);
      if (values_[i] != value) give_up("a key has a wrong value");
    }
  }

  std::uint64_t count_keys() override {
    std::uint64_t keys = 0;
    for (const nessie::NodeStatus& node : client_.status()) keys += must(node.statistics).keys;
    return keys;
  }

 private:
  void prepare(std::size_t count) {
    batch_.clear();
    texts_.resize(std::max(count, texts_.size()));
    values_.resize(texts_.size());
  }

  nessie::Client client_;
  std::vector<nessie::Operation> batch_;
  std::vector<KeyText> texts_;
  std::vector<std::string> values_;
};

class RedisKeys final : public KeyStore {
 public:
  explicit RedisKeys(const std::string& place) {
    const std::size_t colon = place.rfind(':');
    const auto port = static_cast<int>(must(rocketnet::parse_count(place.substr(colon + 1))));
    const timeval timeout{.tv_sec = kTimeout.count()};
    socket_.reset(redisConnectWithTimeout(place.substr(0, colon).c_str(), port, timeout));
    if (!socket_ || socket_->err != 0 || redisSetTimeout(socket_.get(), timeout) != REDIS_OK) {
      give_up("cannot connect to " + place);
    }
    if (const std::string password = run_password(); !password.empty()) call({"AUTH", password});
  }

  void put(std::span<const std::uint64_t> keys, std::string_view value) override {
    KeyText text{};
    for (const std::uint64_t key : keys) append({"SET", spell(key, text), value});
    for (std::size_t i = 0; i < keys.size(); ++i) next_reply();
  }

  void get(std::span<const std::uint64_t> keys, std::string_view value,
           std::vector<std::size_t>& absent) override {
    KeyText text{};
    for (const std::uint64_t key : keys) append({"GET", spell(key, text)});
    absent.clear();
    for (std::size_t i = 0; i < keys.size(); ++i) {
      const redisReply& reply = next_reply();
      if (reply.type == REDIS_REPLY_NIL) {
        absent.push_back(i);
      } else if (std::string_view(reply.str, reply.len) != value) {
        give_up("a key has a wrong value");
      }
    }
  }

  std::uint64_t count_keys() override {
    return static_cast<std::uint64_t>(call({"DBSIZE"}).integer);
  }

  void limit_to_present_size() override {
    constexpr std::string_view kField = "used_memory:";
    const std::string report = call({"INFO", "memory"}).str;
    const std::size_t first = report.find(kField) + kField.size();
    const std::string bytes = report.substr(first, report.find('\r', first) - first);
    call({"FLUSHALL", "SYNC"});
    call({"CONFIG", "SET", "maxmemory-policy", "allkeys-lfu"});
    call({"CONFIG", "SET", "maxmemory", bytes});
  }

 private:
  void append(std::initializer_list<std::string_view> words) {
    std::array<const char*, 4> starts{};
    std::array<std::size_t, 4> lengths{};
    std::size_t count = 0;
    for (const std::string_view word : words) {
      starts.at(count) = word.data();
      lengths.at(count++) = word.size();
    }
    redisAppendCommandArgv(socket_.get(), static_cast<int>(count), starts.data(), lengths.data());
  }
  /// It is valid until the next.
  const redisReply& next_reply() {
    void* answer = nullptr;
    if (redisGetReply(socket_.get(), &answer) != REDIS_OK) give_up(socket_->errstr);
    reply_.reset(static_cast<redisReply*>(answer));
    if (reply_->type == REDIS_REPLY_ERROR) give_up(reply_->str);
    return *reply_;
  }
  const redisReply& call(std::initializer_list<std::string_view> words) {
    append(words);
    return next_reply();
  }

  std::unique_ptr<redisContext, decltype(&redisFree)> socket_{nullptr, redisFree};
  std::unique_ptr<redisReply, decltype(&freeReplyObject)> reply_{nullptr, freeReplyObject};
};

}  // namespace

std::unique_ptr<KeyStore> KeyStore::connect(const std::string& address) {
  constexpr std::string_view kRedis = "redis://";
  if (address.starts_with(kRedis))
    return std::make_unique<RedisKeys>(address.substr(kRedis.size()));
  return std::make_unique<NessieKeys>(address);
}

}  // namespace rocket::bench
