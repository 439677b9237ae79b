// The formulas that docs/scale.md gives for RBMQ, against the counters of a simulated broker.

#include "rocketbufs/rbmq.h"
#include "support/results.h"
#include "support/transports.h"
#include "support/waiting.h"

namespace rocket::test {
namespace {

using rocketnet::kKiB;
using rocketnet::must;

class RbmqScale : public TransportTest {
 protected:
  /// Each host publishes one small message on a topic of its own, and subscribes to every topic.
  static void check_formulas(std::size_t hosts) {
    SCOPED_TRACE(std::to_string(hosts) + " hosts");
    const rbmq::Options options{.idle_after = kTimeout, .linger = {}, .network = network()};
    const auto broker =
        must(rbmq::Broker::start({.addresses = {fresh_address()}}, rbmq::Runtime(options)));
    const rbmq::Runtime clients(options);
    std::atomic<std::size_t> received = 0;
    std::vector<rbmq::Subscriber> subscribers;
    std::vector<rbmq::Publisher> publishers;
    for (std::size_t host = 0; host < hosts; ++host) {
      publishers.push_back(must(rbmq::Publisher::connect(broker.addresses()[0], clients)));
      subscribers.push_back(must(rbmq::Subscriber::connect(broker.addresses()[0], clients)));
      for (std::size_t topic = 0; topic < hosts; ++topic) {
        must(subscribers.back().subscribe(std::to_string(topic), [&](const auto&) { ++received; }));
      }
    }
    EXPECT_EQ(broker.statistics().ring_bytes, 0);

    for (std::size_t host = 0; host < hosts; ++host) {
      must(publishers[host].publish(std::to_string(host), "news"));
      must(publishers[host].flush(kTimeout));
    }
    ASSERT_TRUE(eventually([&] { return received == hosts * hosts; }));
    const rbmq::Broker::Statistics statistics = broker.statistics();
    EXPECT_EQ(statistics.publishers + statistics.subscribers, 2 * hosts);
    EXPECT_EQ(statistics.messages_sent, hosts * hosts);
    EXPECT_EQ(statistics.bytes_spliced, statistics.bytes_sent);
    EXPECT_EQ(statistics.ring_bytes, hosts * 8 * kKiB);
    // A connection cuts its rings from slabs, each as large as those before it together.
    EXPECT_EQ(clients.memory_used(), hosts * (1 + std::bit_ceil(hosts)) * 8 * kKiB);
  }
};
ROCKET_TEST_ON(RbmqScale, "sim");

TEST_P(RbmqScale, TheBrokersRingsGrowWithPublishersAndNotWithSubscribers) {
  for (const std::size_t hosts : {3, 16, 100}) check_formulas(hosts);
}

}  // namespace
}  // namespace rocket::test
