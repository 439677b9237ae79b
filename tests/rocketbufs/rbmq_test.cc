#include "rocketbufs/rbmq_fixture.h"

namespace rocket::test {

class Rbmq : public TransportTest, protected WithBroker {
 protected:
  void start(const Options& options = test_options(), std::size_t max_topics = 1000) {
    start_with({.addresses = {fresh_address()}, .max_topics = max_topics, .stall_timeout = {}},
               options);
  }
};
ROCKET_TEST_ON_ALL(Rbmq);

TEST_P(Rbmq, KeepsOrderForEachPublisherAndTopic) {
  start(test_options(2));
  const auto both = reader({"a", "b"});
  const auto one = reader({"b"});
  std::map<std::string, Strings> sent;
  std::array publishers{publisher(), publisher()};
  std::size_t n = 0;
  for (const auto& body : assorted(400, 20000)) {
    const std::string topic = n / 2 % 2 == 0 ? "a" : "b";
    const std::string message = std::to_string(n % 2) + body;
    ASSERT_OK(publishers.at(n++ % 2).publish(topic, message));
    sent[topic + ":" + message[0]].push_back(topic + ":" + message);
  }
  for (auto& each : publishers) ASSERT_OK(each.flush(kTimeout));
  std::map<std::string, Strings> got;
  for (const auto& message : both->messages.await(400))
    got[message.substr(0, 3)].push_back(message);
  EXPECT_TRUE(got == sent);
  EXPECT_EQ(one->messages.await(200).size(), 200U);
  const auto statistics = broker->statistics();
  EXPECT_EQ(statistics.messages_sent, 600U);
  EXPECT_EQ(statistics.bytes_spliced, statistics.bytes_sent);
  EXPECT_EQ(statistics.topics, 2U);
}

TEST_P(Rbmq, TheNextMessageAfterSubscribingIsReceivedAndNoneAfterLeaving) {
  start();
  Publisher sender = publisher();
  const auto listener = reader({});
  for (int round = 0; round < 20; ++round) {
    ASSERT_OK(sender.publish("t", "to nobody"));
    ASSERT_OK(sender.flush(kTimeout));
    Seen<std::string> heard;
    const auto hear = [&](const Message& message) { heard.add(std::string(message.text())); };
    ASSERT_OK(listener->subscriber->subscribe("t", hear));
    EXPECT_ERROR(listener->subscriber->subscribe("t", hear), Errc::kExists);
    const auto segment = must(sender.borrow(must(sender.topic("t")), 100));
    std::memcpy(segment.data(), "in place", 8);
    ASSERT_OK(sender.commit(segment, 8));
    ASSERT_EQ(heard.await(1), Strings{"in place"});
    ASSERT_OK(listener->subscriber->unsubscribe("t"));
  }
  EXPECT_ERROR(listener->subscriber->unsubscribe("t"), Errc::kNotFound);
}

TEST_P(Rbmq, ASlowSubscriberHoldsBackItsTopicAndLosesNothing) {
  start();
  const auto slow = reader({"slow"});
  const auto fast = reader({"fast"});
  slow->paused = true;
  Publisher sender = publisher();
  const auto topic = must(sender.topic("slow"));
  std::size_t sent = 0;
  EXPECT_TRUE(eventually([&] {
    const auto room = sender.borrow(topic, 1000, false);
    sent += room && sender.commit(*room, 1000) ? 1 : 0;
    return !room && !sender.flush(100ms);
  }));
  EXPECT_OK(sender.publish("fast", "through"));
  EXPECT_EQ(fast->messages.await(1), Strings{"fast:through"});
  slow->paused = false;
  ASSERT_OK(sender.flush(kTimeout));
  EXPECT_EQ(slow->messages.await(sent).size(), sent);
}

TEST_P(Rbmq, RingsFollowTraffic) {
  Options options = test_options();
  options.idle_after = 1ms;
  start(options);
  const auto listener = reader({"t"});
  const Runtime own(options);
  Publisher sender = must(Publisher::connect(address(), own));
  (void)must(sender.topic("t"));
  EXPECT_EQ(broker->statistics().ring_bytes, 0U);
  ASSERT_OK(sender.publish("t", "small"));
  listener->messages.await(1);
  EXPECT_LE(broker->statistics().ring_bytes, 8 * kKiB);

  std::size_t sent = 1;
  EXPECT_TRUE(eventually([&] {
    for (int i = 0; i < 100; ++i, ++sent) must(sender.publish("t", std::string(1000, 'x')));
    return broker->statistics().ring_bytes >= 32 * kKiB;
  }));
  EXPECT_TRUE(eventually([&] { return broker->statistics().ring_bytes + own.memory_used() == 0; }));
  ASSERT_OK(sender.publish("t", "again"));
  EXPECT_EQ(listener->messages.await(sent + 1).back(), "t:again");
}

TEST_P(Rbmq, LargeMessagesTakeTurnsAtASmallBudget) {
  Options options = test_options();
  options.memory_budget = 3 * kMiB;
  options.idle_after = 1ms;
  start(options);
  const auto listener = reader({"a", "b", "small"});
  Options soon_idle = test_options();
  soon_idle.idle_after = 1ms;
  Publisher sender = publisher(soon_idle);
  const std::string large = random_bytes(kMiB + 1);
  for (const char* topic : {"a", "b"}) ASSERT_OK(sender.publish(topic, large));
  ASSERT_OK(sender.publish("small", "not held up"));
  EXPECT_TRUE(eventually([&] {
    EXPECT_LE(broker->statistics().ring_bytes, options.memory_budget);
    return listener->messages.size() == 3;
  }));
  EXPECT_EQ(listener->messages.all().back().size(), 2 + large.size());

  ASSERT_OK(sender.publish("a", std::string(3 * kMiB, 'x')));
  EXPECT_ERROR(sender.flush(kTimeout), Errc::kNoMemory, "memory-budget");
}

TEST_P(Rbmq, RefusesWhatIsPastALimitAndCarriesOn) {
  start(test_options(), 2);
  Publisher sender = publisher();
  auto listener = reader({"a", std::string(255, 'b')});
  for (const std::string& name : Strings{"", "two words", "line\r", "a.*", std::string(256, 'x')}) {
    EXPECT_ERROR(sender.publish(name, "x"), Errc::kInvalidArgument, "name");
  }
  EXPECT_ERROR(sender.publish("c", "x"), Errc::kLimit, "max-topics");
  EXPECT_ERROR(listener->subscriber->subscribe("c", [](const Message&) {}), Errc::kLimit);
  EXPECT_ERROR(sender.borrow(must(sender.topic("a")), rbmq::kMaxMessageBytes + 1), Errc::kTooLarge,
               "64 MiB");
  EXPECT_ERROR(sender.borrow(Publisher::Topic{99}, 1), Errc::kNotFound, "not this publisher's");
  EXPECT_ERROR(sender.wait_for_subscribers("a", 2, 20ms), Errc::kTimeout);
  EXPECT_OK(sender.wait_for_subscribers("a", 1, kTimeout));
  listener.reset();
  ASSERT_TRUE(eventually([&] { return broker->statistics().topics == 1; }));
  EXPECT_OK(sender.publish("c", "x"));
  EXPECT_OK(sender.flush(kTimeout));

  const Connection stranger(address(), Runtime(test_options()), "rbmq/1 publisher");
  ASSERT_TRUE(eventually([&] { return stranger.error().has_value(); }));
  EXPECT_ERROR(stranger.error(), Errc::kProtocol, "upgrade");
}

TEST_P(Rbmq, ACallbackMayPublishOnItsOwnRuntime) {
  start();
  const auto answers = reader({"pong"});
  const Runtime shared(test_options());
  Publisher echo = must(Publisher::connect(address(), shared));
  Seen<Result<void>> nested;
  Subscriber questions = must(Subscriber::connect(address(), shared));
  ASSERT_OK(questions.subscribe("ping", [&](const Message& message) {
    must(echo.publish("pong", message.bytes));
    if (nested.size() == 0) nested.add(questions.subscribe("more", [](const Message&) {}));
  }));
  Publisher sender = publisher();
  for (const auto& message : assorted(100, 9000)) ASSERT_OK(sender.publish("ping", message));
  EXPECT_EQ(answers->messages.await(100).size(), 100U);
  EXPECT_ERROR(nested.all().at(0), Errc::kDeadlock);
}

TEST_P(Rbmq, ACallbackMayDestroyItsSubscriber) {
  start();
  const auto listener = reader({});
  Seen<std::string> heard;
  const std::string prefix(100, 'x');
  ASSERT_OK(listener->subscriber->subscribe("t", [&, prefix](const Message& message) {
    listener->subscriber.reset();
    heard.add(prefix + std::string(message.topic));
  }));
  ASSERT_OK(publisher().publish("t", "last"));
  EXPECT_EQ(heard.await(1), Strings{prefix + "t"});
}

TEST_P(Rbmq, DrainingHandsOverWhatTheBrokerHolds) {
  client.reconnect_for = {};
  start();
  const auto listener = reader({"t"});
  Seen<Error> ends;
  listener->subscriber->set_broker_lost_cb([&](const Error& why) { ends.add(why); });
  Publisher sender = publisher();
  for (int i = 0; i < 10; ++i) ASSERT_OK(sender.publish("t", "x"));
  ASSERT_OK(sender.flush(kTimeout));
  ASSERT_OK(broker->drain(kTimeout));
  EXPECT_EQ(listener->messages.size(), 10U);
  EXPECT_ERROR(ends.await(1).at(0), Errc::kClosed, "shut down");
  ASSERT_TRUE(eventually([&] { return sender.error().has_value(); }));
  EXPECT_ERROR(sender.publish("t", "x"), Errc::kClosed, "lost the broker");
  EXPECT_ERROR(sender.flush(kTimeout), Errc::kClosed);
}

TEST_P(Rbmq, DrainingFromACallbackDoesNotClaimSuccess) {
  const Runtime runtime(test_options());
  Broker own = must(Broker::start({.addresses = {fresh_address()}}, runtime));
  const Publisher sender = must(Publisher::connect(own.addresses()[0], Runtime(test_options())));
  ASSERT_TRUE(eventually([&] { return own.statistics().publishers == 1; }));
  Seen<Result<void>> outcomes;
  rocketbufs::Timer timer(runtime, [&] { outcomes.add(own.drain(kTimeout)); });
  timer.start({});
  EXPECT_ERROR(outcomes.await(1).at(0), Errc::kDeadlock);
}

}  // namespace rocket::test
