// What a broker's process takes of descriptors and memory, when its clients take all they may.

#include <sys/resource.h>

#include <filesystem>

#include "rocketbufs/command_fixture.h"
#include "rocketbufs/rbmq_fixture.h"

namespace rocket::test {

class RbmqLimits : public testing::Test {
 protected:
  void start(const std::string& scheme, rlim_t descriptors, Arguments flags) {
    flags.insert(flags.begin(), {"broker", "--listen", fresh_address(scheme)});
    flags = rbmq_command(flags);
    flags.insert(
        flags.begin(),
        {"sh", "-c", "ulimit -n " + std::to_string(descriptors) + " && exec \"$@\"", "sh"});
    broker.emplace(flags);
    address = broker->await_line("listening on ");
    options.linger = {};
  }

  [[nodiscard]] std::size_t open_descriptors() const {
    using std::filesystem::directory_iterator;
    return std::distance(directory_iterator("/proc/" + std::to_string(broker->id()) + "/fd"),
                         directory_iterator());
  }

  void set_descriptor_limit(rlim_t soft, rlim_t hard) const {
    const rlimit limit{soft, hard};
    ASSERT_EQ(::prlimit(broker->id(), RLIMIT_NOFILE, &limit, nullptr), 0);
  }

  std::optional<Process> broker;
  std::string address;
  Options options = test_options();
};

TEST_F(RbmqLimits, SmallRingsShareDescriptorsEvenPastHalfOfTheBudget) {
  constexpr std::size_t kTopics = 1500;  // Of 8 KiB each.
  start("shm", 256, {"--memory-budget", "16M"});
  options.idle_after = kTimeout;
  std::atomic<std::size_t> received = 0;
  Subscriber reader = must(Subscriber::connect(address, Runtime(options)));
  ASSERT_OK(reader.subscribe(">", [&](const Message&) { ++received; }));
  Publisher sender = must(Publisher::connect(address, Runtime(options)));
  const std::size_t before = open_descriptors();
  for (const std::string& topic : numbered("t", kTopics)) ASSERT_OK(sender.publish(topic, "x"));
  ASSERT_OK(sender.flush(kTimeout));
  EXPECT_TRUE(eventually([&] { return received == kTopics; }));
  EXPECT_LE(open_descriptors(), before + 256 / 4);
}

TEST_F(RbmqLimits, AShortageOfDescriptorsIsWaitedOut) {
  for (const char* scheme : {"tcp", "shm"}) {
    start(scheme, 256, {});
    Seen<std::string> heard;
    Subscriber member = must(Subscriber::connect(address, Runtime(options)));
    ASSERT_OK(member.subscribe(
        "t", [&](const Message& job) { heard.add(std::string(job.text().substr(0, 3))); },
        {.group = "g"}));
    Publisher sender = must(Publisher::connect(address, Runtime(options)));
    ASSERT_OK(sender.topic("t"));
    set_descriptor_limit(8, 256);
    ASSERT_OK(sender.publish("t", "job"));
    broker->await_line("deliveries wait for a ring");
    set_descriptor_limit(256, 256);
    EXPECT_OK(sender.flush(kTimeout));
    EXPECT_EQ(heard.await(1), Strings{"job"});
  }
}

TEST_F(RbmqLimits, ASubscriberWhoseRingTheBrokerCouldNotTakeReconnects) {
  start("shm", 256, {});
  Seen<std::optional<Error>> outages;
  Subscriber reader = must(Subscriber::connect(address, Runtime(options)));
  reader.set_outage_cb([&](const auto& why) { outages.add(why); });
  options.idle_after = kTimeout;
  Publisher sender = must(Publisher::connect(address, Runtime(options)));
  ASSERT_OK(sender.publish("t", "so that the broker has its own ring"));
  ASSERT_OK(sender.flush(kTimeout));
  ASSERT_OK(reader.subscribe("t", [](const Message&) {}));
  set_descriptor_limit(8, 256);
  ASSERT_OK(sender.publish("t", "x"));
  EXPECT_ERROR(outages.await(1).at(0), Errc::kLimit, "ulimit -n");
  set_descriptor_limit(256, 256);
  EXPECT_FALSE(outages.await(2).at(1));
}

/// The bound is that of the manual, for these budgets.
TEST_F(RbmqLimits, AThousandConnectionsThatHoldAllTheyMayStayWithinTheBound) {
  constexpr std::size_t kEach = 200;
  constexpr std::size_t kBudget = 8 * kMiB;
  constexpr std::size_t kRoutingBudget = 16 * kMiB;
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  if (files.rlim_cur < 8192) GTEST_SKIP() << "needs 8,192 descriptors";
  start("tcp", 8192,
        {"--memory-budget", "8M", "--queue-budget", "8M", "--routing-budget", "16M",
         "--stall-timeout", "0"});
  [[maybe_unused]] const std::size_t before = broker->resident_bytes();
  options.threads = 0;
  const Runtime stopped(options);  // It runs only while its subscribers are being made.
  const Runtime polled(options);
  std::vector<Subscriber> readers;
  std::vector<Publisher> senders;
  const Strings topics = numbered("t.", kEach);
  const auto add_reader = [&](const std::string& pattern, const rbmq::SubscribeOptions& how) {
    readers.push_back(must(Subscriber::connect(address, stopped)));
    must(readers.back().subscribe(
        pattern, [](const Message&) {}, how));
  };
  for (const std::string& topic : topics) {
    add_reader(topic + ".plain", {});
    add_reader(topic + ".wild.*", {});
    add_reader(topic + ".lossy", {WhenSlow::kDropOldest});
    add_reader(topic + ".jobs", {.group = "g", .ack_timeout = {}});
  }
  Result<void> more;
  for (std::size_t i = 0; more && i < 10000; ++i)
    more = readers[i % readers.size()].subscribe("*." + std::to_string(i), [](const Message&) {});
  EXPECT_ERROR(more, Errc::kLimit, "routing-budget");
  for (std::size_t i = 0; i < 400; ++i) ASSERT_OK(readers[i].unsubscribe("*." + std::to_string(i)));

  std::vector<std::pair<Publisher*, Publisher::Topic>> outbounds;
  senders.reserve(kEach);
  for (const std::string& topic : topics) {
    Publisher& sender = senders.emplace_back(must(Publisher::connect(address, polled)));
    for (const char* kind : {".plain", ".wild.x", ".lossy", ".jobs"})
      outbounds.emplace_back(&sender, must(sender.topic(topic + kind)));
  }
  std::size_t peak = 0;
  for (int round = 0; round < 60; ++round) {
    for (const auto& [sender, topic] : outbounds) {
      if (const auto room = sender->borrow(topic, 4000, false)) must(sender->commit(*room, 4000));
    }
    polled.poll(10ms);
    peak = std::max(peak, broker->resident_bytes());
  }
  const auto totals = must(Broker::query(address, Runtime(test_options()))).totals;
  EXPECT_EQ(totals.publishers + totals.subscribers, 1000U);
  EXPECT_GT(totals.queued_bytes, kBudget / 2);
  EXPECT_LE(totals.queued_bytes, kBudget + 3 * kEach * 4 * kKiB);
  EXPECT_LE(totals.ring_bytes, 2 * kBudget);
  EXPECT_LE(totals.routing_bytes, kRoutingBudget);
#ifndef __SANITIZE_ADDRESS__  // It keeps freed memory.
  EXPECT_LT(peak - before, 2 * kBudget + 10 * kBudget + kRoutingBudget);
#endif
  broker->kill();
}

}  // namespace rocket::test
