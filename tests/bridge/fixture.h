#pragma once

#include <algorithm>

#include "resp/clients.h"
#include "rocketbufs/rbmq_consumer.h"
#include "rocketbufs/rbmq_fixture.h"
#include "rocketbufs/rbmq_producer.h"
#include "rocketnet/metrics.h"
#include "stored/brokers.h"
#include "support/addresses.h"

namespace rocket::test {

/// The values of a stored topic's committed records.
inline Strings stored_values(const std::string& address, std::string_view topic) {
  const auto open = [&](rbmq::StartPosition from) {
    return must(rbmq::Consumer::connect(address, topic, {.from = from}, stored_options()));
  };
  const std::vector<rbmq::Offset> ends = open(rbmq::StartPosition::latest()).positions();
  rbmq::Consumer consumer = open(rbmq::StartPosition::earliest());
  Strings values;
  EXPECT_TRUE(eventually([&] {
    must(consumer.poll([&](const auto& record) { values.emplace_back(record.text()); }, 10ms));
    return std::ranges::equal(consumer.positions(), ends, std::greater_equal<>());
  }));
  return values;
}

inline void produce(const std::string& address, std::string_view topic, const Strings& values) {
  auto producer =
      must(rbmq::Producer::connect(address, topic, {.keeps_order = true}, stored_options()));
  for (const std::string& value : values) must(producer.send(value));
  must(producer.flush(kTimeout));
}

inline Strings prefixed(std::string_view prefix, Strings texts) {
  for (std::string& text : texts) text.insert(0, prefix);
  return texts;
}

inline Strings starting_with(std::string_view prefix, Strings texts) {
  std::erase_if(texts, [&](const std::string& text) { return !text.starts_with(prefix); });
  return texts;
}

inline Strings sorted(Strings texts) {
  std::ranges::sort(texts);
  return texts;
}

/// A broker in the test's process, with a data directory and a Redis port. The parameter is the
/// number of its threads.
class WithStoredTopics : public testing::TestWithParam<unsigned>, protected WithBroker {
 protected:
  WithStoredTopics() {
    settings.addresses = fixed_addresses("tcp", 1);
    settings.resp_address = "127.0.0.1:0";
    settings.stall_timeout = settings.resp_stall_timeout = kTimeout;
    settings.data_dir = folder_.path();
    restart();
  }
  ~WithStoredTopics() override { broker.reset(); }

  void restart() {
    broker.reset();
    start_with(settings, test_options(GetParam()));
  }

  rbmq::TopicAdmin admin() { return must(rbmq::TopicAdmin::connect(address(), stored_options())); }
  void create(std::string_view topic, const rbmq::TopicOptions& options = {}) {
    must(admin().create(topic, options));
  }
  Strings values(std::string_view topic) { return stored_values(address(), topic); }
  RawClient redis() { return RawClient(broker->resp_address()); }

  /// Waits for a line of the metrics.
  bool has_metric(const std::string& line) {
    return eventually([&] {
      rocketnet::Metrics metrics;
      return broker->add_stored_metrics(metrics) &&
             metrics.text().find("\n" + line + "\n") != std::string::npos;
    });
  }

  rbmq::BrokerOptions settings;

 private:
  const TempDir folder_;
};

#define ROCKET_TEST_ON_THREADS(Suite)                        \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::Values(1U, 3U), \
                           [](const auto& count) { return std::to_string(count.param); })

}  // namespace rocket::test
