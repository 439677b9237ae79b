// Any broker that speaks Kafka's protocol, through librdkafka.

#include <librdkafka/rdkafka.h>

#include <array>
#include <thread>

#include "log/program.h"

namespace rocket::bench::log {
namespace {

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;
using Properties = std::vector<std::pair<std::string, std::string>>;

void check(rd_kafka_resp_err_t error) {
  if (error != RD_KAFKA_RESP_ERR_NO_ERROR)
    give_up(std::string("librdkafka: ") + ::rd_kafka_err2str(error));
}

/// A client, and its handle on the topic.
class Handle {
 public:
  Handle(rd_kafka_type_t type, const Run& run, Properties properties) {
    // By default it is slow to notice that a broker has gone or come back.
    properties.insert(properties.end(), {{"bootstrap.servers", run.address},
                                         {"socket.nagle.disable", "true"},
                                         {"reconnect.backoff.ms", "10"},
                                         {"reconnect.backoff.max.ms", "50"},
                                         {"topic.metadata.refresh.fast.interval.ms", "50"},
                                         {"log_level", "2"}});
    std::array<char, 512> why{};
    Owned<rd_kafka_conf_t> config(::rd_kafka_conf_new(), ::rd_kafka_conf_destroy);
    for (const auto& [name, value] : properties) {
      if (::rd_kafka_conf_set(config.get(), name.c_str(), value.c_str(), why.data(), why.size()) !=
          RD_KAFKA_CONF_OK)
        give_up(why.data());
    }
    if (type == RD_KAFKA_PRODUCER) {
      ::rd_kafka_conf_set_opaque(config.get(), &failure_);
      ::rd_kafka_conf_set_dr_msg_cb(
          config.get(), [](rd_kafka_t*, const rd_kafka_message_t* record, void* failure) {
            *static_cast<rd_kafka_resp_err_t*>(failure) = record->err;
          });
    }
    client_.reset(::rd_kafka_new(type, config.release(), why.data(), why.size()));
    if (!client_) give_up(why.data());
    topic_.reset(::rd_kafka_topic_new(client_.get(), run.topic.c_str(), nullptr));
    if (!topic_) check(::rd_kafka_last_error());
  }

  [[nodiscard]] rd_kafka_t* client() const { return client_.get(); }
  [[nodiscard]] rd_kafka_topic_t* topic() const { return topic_.get(); }
  [[nodiscard]] rd_kafka_resp_err_t failure() const { return failure_; }

 private:
  rd_kafka_resp_err_t failure_ = RD_KAFKA_RESP_ERR_NO_ERROR;
  Owned<rd_kafka_t> client_{nullptr, ::rd_kafka_destroy};
  Owned<rd_kafka_topic_t> topic_{nullptr, ::rd_kafka_topic_destroy};
};

class KafkaProducer final : public Producer {
 public:
  KafkaProducer(const Run& run, Goal goal)
      : handle_(RD_KAFKA_PRODUCER, run,
                {{"enable.idempotence", "true"},
                 {"delivery.report.only.error", "true"},
                 {"linger.ms", goal == Goal::kLatency ? "0" : "5"},
                 {"queue.buffering.max.kbytes", "32768"},
                 {"queue.buffering.max.messages", "200000"},
                 {"retry.backoff.ms", "20"}}) {}

  void send(Bytes value) override {
    void* const data = const_cast<std::byte*>(value.data());
    if (::rd_kafka_produce(handle_.topic(), 0, RD_KAFKA_MSG_F_COPY | RD_KAFKA_MSG_F_BLOCK, data,
                           value.size(), nullptr, 0, nullptr) != 0)
      check(::rd_kafka_last_error());
  }

  /// `rd_kafka_flush` waits for delivery reports, and those of successes are turned off.
  void flush() override {
    const auto deadline = Clock::now() + kTimeout;
    while (::rd_kafka_outq_len(handle_.client()) > 0) {
      if (Clock::now() > deadline) check(RD_KAFKA_RESP_ERR__TIMED_OUT);
      ::rd_kafka_poll(handle_.client(), 0);
      std::this_thread::sleep_for(std::chrono::microseconds(20));
    }
    check(handle_.failure());
  }

 private:
  Handle handle_;
};

class KafkaConsumer final : public Consumer {
 public:
  KafkaConsumer(const Run& run, std::uint64_t offset)
      : handle_(RD_KAFKA_CONSUMER, run,
                {{"auto.offset.reset", "error"}, {"fetch.error.backoff.ms", "20"}}) {
    if (::rd_kafka_consume_start(handle_.topic(), 0, static_cast<std::int64_t>(offset)) != 0)
      check(::rd_kafka_last_error());
  }
  ~KafkaConsumer() override { ::rd_kafka_consume_stop(handle_.topic(), 0); }

  bool poll(const Take& take, std::chrono::milliseconds timeout) override {
    const Owned<rd_kafka_message_t> record(
        ::rd_kafka_consume(handle_.topic(), 0, static_cast<int>(timeout.count())),
        ::rd_kafka_message_destroy);
    if (!record) return false;
    check(record->err);
    take({static_cast<const std::byte*>(record->payload), record->len});
    return true;
  }

 private:
  Handle handle_;
};

}  // namespace
}  // namespace rocket::bench::log

int main(int argc, char** argv) {
  using namespace rocket::bench::log;
  return run_program(
      {"bench_log_kafka",
       "Measure a Kafka topic",
       "127.0.0.1:9092",
       {},
       [](const Run& run, Goal goal) { return std::make_unique<KafkaProducer>(run, goal); },
       [](const Run& run, std::uint64_t at) { return std::make_unique<KafkaConsumer>(run, at); }},
      argc, argv);
}
