// Publishers and Redis clients that write to stored topics.

#include <cstdlib>
#include <future>

#include "bridge/fixture.h"

namespace rocket::test {

using BridgePublishers = WithStoredTopics;
ROCKET_TEST_ON_THREADS(BridgePublishers);

TEST_P(BridgePublishers, WhatIsConfirmedIsStoredInEachPublishersOrder) {
  create("t", {.partitions = 4});
  std::vector<std::future<void>> senders;
  for (const char* name : {"a", "b", "c"}) {
    senders.push_back(std::async(std::launch::async, [this, name] {
      Publisher sender = publisher();
      publish_all(sender, "t", numbered(name, 3000, 100));
      EXPECT_EQ(sender.unconfirmed(must(sender.topic("t"))), 0U);
    }));
  }
  for (auto& sender : senders) sender.get();
  EXPECT_EQ(broker->statistics().bytes_spliced, 0U);
  restart();
  Publisher later = publisher();
  publish_all(later, "t", {"", "", "a, after the restart"});

  Strings stored = values("t");
  ASSERT_EQ(stored.size(), 9003U);
  EXPECT_EQ(Strings(stored.end() - 3, stored.end()), (Strings{"", "", "a, after the restart"}));
  stored.resize(9000);
  for (const char* name : {"a", "b", "c"})
    EXPECT_TRUE(starting_with(name, stored) == numbered(name, 3000, 100));
}

TEST_P(BridgePublishers, MoreThanEveryBufferHoldsIsHeldBackAndNotLost) {
  create("t");
  const Strings sent = assorted(200, 400 * kKiB);
  Publisher sender = publisher();
  publish_all(sender, "t", sent);
  EXPECT_TRUE(values("t") == sent);
}

TEST_P(BridgePublishers, ARefusedMessageEndsItsPublisherAndNoOther) {
  create("small", {.settings = {{"max.message.bytes", "2000"}}});
  Publisher bystander = publisher();
  publish_all(bystander, "small", {"before"});
  Publisher sender = publisher();
  Seen<std::uint64_t> unconfirmed;
  sender.set_unconfirmed_cb([&](std::string_view, std::uint64_t count) { unconfirmed.add(count); });
  must(sender.publish("small", "fits"));
  must(sender.publish("small", std::string(3000, 'x')));
  EXPECT_ERROR(sender.flush(kTimeout), Errc::kTooLarge, "max.message.bytes");
  EXPECT_EQ(unconfirmed.await(1), std::vector<std::uint64_t>{1});
  publish_all(bystander, "small", {"after"});
  EXPECT_EQ(values("small"), (Strings{"before", "fits", "after"}));
}

TEST_P(BridgePublishers, ACompactedTopicRefusesEvenAnEmptyMessage) {
  create("keyed", {.compact = true});
  Publisher sender = publisher();
  must(sender.publish("keyed", ""));
  EXPECT_ERROR(sender.flush(kTimeout), Errc::kInvalidArgument, "key");
  EXPECT_EQ(values("keyed"), Strings{});
}

TEST_P(BridgePublishers, OpenTopicsSwitchOverWhenTheyAreCreatedAndDeleted) {
  const auto plain = reader({"t"});
  Publisher sender = publisher();
  RawClient other = redis();
  Strings expected;
  const auto send_both = [&](const std::string& text) {
    publish_all(sender, "t", {text + " native"});
    expected.push_back("t:" + text + " native");
    EXPECT_EQ(plain->messages.await(expected.size()), expected);
    EXPECT_EQ(other.call({"PUBLISH", "t", text + " redis"}), ":1\r\n");
    expected.push_back("t:" + text + " redis");
    EXPECT_EQ(plain->messages.await(expected.size()), expected);
  };
  for (const std::string round : {"1", "2"}) {
    EXPECT_FALSE(must(sender.is_stored("t")));
    const std::uint64_t spliced = broker->statistics().bytes_spliced;
    send_both("live");
    EXPECT_GT(broker->statistics().bytes_spliced, spliced);
    create("t");
    EXPECT_TRUE(must(sender.is_stored("t")));
    send_both(round);
    EXPECT_EQ(values("t"), (Strings{round + " native", round + " redis"}));
    must(admin().remove("t"));
  }
  EXPECT_EQ(plain->outages.size(), 0U);
}

TEST_P(BridgePublishers, AStreamLosesAndDoublesNothingWhenItsTopicBecomesStored) {
  const auto plain = reader({"t"});
  const auto wild = reader({"*"});
  Publisher sender = publisher();
  auto creator = std::async(std::launch::async, [&] {
    EXPECT_TRUE(eventually([&] { return plain->messages.size() > 100; }));
    create("t");
  });
  std::size_t sent = 0;
  for (std::size_t after = 0; after < 500; after += creator.valid() ? 0 : 1) {
    if (creator.valid() && creator.wait_for(0s) == std::future_status::ready) creator.get();
    must(sender.publish("t", std::to_string(sent++)));
    if (sent % 64 == 0) std::this_thread::sleep_for(1ms);
  }
  must(sender.flush(kTimeout));
  const Strings all = numbered("", sent);
  const Strings stored = values("t");
  EXPECT_GE(stored.size(), 500U);
  EXPECT_TRUE(std::equal(stored.rbegin(), stored.rend(), all.rbegin()));
  EXPECT_TRUE(plain->messages.await(sent) == prefixed("t:", all));
  EXPECT_TRUE(wild->messages.await(sent) == prefixed("t:", all));
}

TEST_P(BridgePublishers, RedisRepliesKeepTheOrderOfAPipeline) {
  create("t", {.settings = {{"max.message.bytes", "2000"}}});
  create("u");
  const auto listening = reader({"live"});
  RawClient sender = redis();
  std::string pipeline;
  for (const std::string& text : numbered("", 20)) {
    pipeline += encode_command({"PUBLISH", "t", text}) + encode_command({"PUBLISH", "u", text}) +
                encode_command({"PUBLISH", "t", std::string(3000, 'x')}) +
                encode_command({"PUBLISH", "t", ""}) + encode_command({"PUBLISH", "live", text}) +
                encode_command({"PUBLISH", "u", ""}) + encode_command({"PING"});
  }
  sender.write(pipeline);
  Strings expected;
  for (const std::string& text : numbered("", 20)) {
    for (const char* reply : {":0", ":0", "-ERR cannot store a message", ":0", ":1", ":0", "+PONG"})
      ASSERT_EQ(sender.read().substr(0, std::strlen(reply)), reply);
    expected.insert(expected.end(), {text, ""});
  }
  EXPECT_EQ(values("t"), expected);
  EXPECT_EQ(values("u"), expected);
}

TEST_P(BridgePublishers, ADrainStoresAndPassesOnWhatWasNeverFlushed) {
  create("t");
  const auto plain = reader({"t"});
  RawClient listener = redis();
  listener.call({"SUBSCRIBE", "t"});
  const Strings sent = numbered("m", 2000);
  {
    Options patient = test_options();
    patient.linger = kTimeout;
    Publisher sender = publisher(patient);
    for (const std::string& text : sent) must(sender.publish("t", text));
  }
  ASSERT_TRUE(eventually([&] { return broker->statistics().publishers == 0; }));
  EXPECT_OK(broker->drain(kTimeout));
  EXPECT_TRUE(plain->messages.all() == prefixed("t:", sent));
  for (const std::string& text : sent)
    ASSERT_EQ(listener.read(), encode_command({"message", "t", text}));
  restart();
  EXPECT_TRUE(values("t") == sent);
}

// It is slow and needs 12,000 descriptors, so it runs only with ROCKET_TEST_SEEDS.
TEST_P(BridgePublishers, MoreTopicsThanThereAreAppendersOrFeeds) {
  if (std::getenv("ROCKET_TEST_SEEDS") == nullptr || GetParam() > 1) GTEST_SKIP();
  settings.sync_interval = 1s;
  restart();
  rbmq::TopicAdmin topics = admin();
  Strings names = numbered("t.", 1023);
  const Strings others = numbered("other", 4);
  names.insert(names.end(), others.begin(), others.end());
  for (const std::string& name : names) must(topics.create(name));

  // These have 4,096 feeds, so the four of the next topic must wait.
  const auto wild = reader({"t.*"});
  for (const char* group : {"a", "b", "c"})
    must(Broker::create_group(address(), "t.*", group, Runtime(test_options())));
  auto other = reader(others);
  must(topics.create(names.emplace_back("t.last")));
  Publisher sender = publisher();
  for (const std::string& name : names) must(sender.publish(name, "x"));
  EXPECT_OK(sender.flush(kTimeout));
  EXPECT_EQ(wild->messages.await(1023).size(), 1023U);
  EXPECT_TRUE(has_metric("rbmq_feeds_failing 4"));
  EXPECT_ERROR(other->subscriber->subscribe(">", [](const Message&) {}), Errc::kLimit, "4,096");
  other.reset();
  EXPECT_EQ(wild->messages.await(1024).back(), "t.last:x");
  EXPECT_OK(wild->subscriber->drain(kTimeout));
  EXPECT_EQ(wild->messages.size(), 1024U);
}

}  // namespace rocket::test
