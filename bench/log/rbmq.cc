// RBMQ's stored topics, through the native clients.

#include "log/program.h"
#include "rocketbufs/rbmq_consumer.h"
#include "rocketbufs/rbmq_producer.h"

namespace rocket::bench::log {
namespace {

using rocketnet::must;

class NativeProducer final : public Producer {
 public:
  NativeProducer(const Run& run, Goal goal, const rocketbufs::Options& options)
      : producer_(must(rbmq::Producer::connect(run.address, run.topic, {}, options))),
        goal_(goal) {}

  void send(Bytes value) override {
    must(producer_.send({.value = value}));
    if (goal_ == Goal::kLatency) must(producer_.poll());
  }

  void flush() override { must(producer_.flush(kTimeout)); }

 private:
  rbmq::Producer producer_;
  Goal goal_;
};

class NativeConsumer final : public Consumer {
 public:
  NativeConsumer(const Run& run, std::uint64_t offset, const rocketbufs::Options& options)
      : consumer_(must(rbmq::Consumer::connect(
            run.address, run.topic,
            {.from = rbmq::StartPosition::at(static_cast<rbmq::Offset>(offset))}, options))) {}

  bool poll(const Take& take, std::chrono::milliseconds timeout) override {
    const auto pass_on = [&](const rbmq::StoredRecord& record) {
      take(record.value.value_or(Bytes()));
    };
    return must(consumer_.poll(pass_on, timeout)) > 0;
  }

 private:
  rbmq::Consumer consumer_;
};

int run(int argc, char** argv) {
  rocketbufs::Options options{.threads = 0};
  rocketnet::Settings settings;
  add_settings(settings, options.worker);
  add_settings(settings, options.network);
  return run_program(
      {"bench_log_rbmq", "Measure a stored topic of RBMQ", "tcp://127.0.0.1:7400", settings,
       [&](const Run& run, Goal goal) {
         return std::make_unique<NativeProducer>(run, goal, options);
       },
       [&](const Run& run, std::uint64_t offset) {
         return std::make_unique<NativeConsumer>(run, offset, options);
       }},
      argc, argv);
}

}  // namespace
}  // namespace rocket::bench::log

int main(int argc, char** argv) { return rocket::bench::log::run(argc, argv); }
