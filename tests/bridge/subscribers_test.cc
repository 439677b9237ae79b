// Plain, wildcard and Redis subscribers of stored topics.

#include "bridge/fixture.h"

namespace rocket::test {

using BridgeSubscribers = WithStoredTopics;
ROCKET_TEST_ON_THREADS(BridgeSubscribers);

TEST_P(BridgeSubscribers, EachKindGetsEveryLaterRecordOnceWhoeverWroteIt) {
  create("a.t", {.partitions = 3});
  produce(address(), "a.t", {"too early"});
  EXPECT_TRUE(has_metric("rbmq_feeds 0"));
  {
    const auto plain = reader({"a.t"});
    const auto wild = reader({">"});
    RawClient channel = redis();
    RawClient pattern = redis();
    channel.write(encode_command({"SUBSCRIBE", "other", "a.t"}));
    EXPECT_CONTAINS(channel.read(), "other");
    EXPECT_CONTAINS(channel.read(), "a.t");
    EXPECT_CONTAINS(pattern.call({"PSUBSCRIBE", "a*"}), "psubscribe");
    EXPECT_TRUE(has_metric("rbmq_feeds 1"));

    Publisher sender = publisher();
    EXPECT_OK(sender.wait_for_subscribers("a.t", 4, kTimeout));
    produce(address(), "a.t", {"producer"});
    publish_all(sender, "a.t", {"publisher"});
    EXPECT_EQ(redis().call({"PUBLISH", "a.t", "redis"}), ":4\r\n");
    // A group's own records go to an internal topic, which no wildcard matches.
    must(Broker::create_group(address(), "a.t", "g", Runtime(test_options())));

    const Strings all{"producer", "publisher", "redis"};
    for (Reader* const one : {plain.get(), wild.get()}) {
      EXPECT_OK(one->subscriber->drain(kTimeout));
      EXPECT_EQ(sorted(one->messages.all()), prefixed("a.t:", all));
    }
    Strings heard;
    Strings expected;
    for (const std::string& text : all) {
      heard.insert(heard.end(), {channel.read(), pattern.read()});
      expected.insert(expected.end(), {encode_command({"message", "a.t", text}),
                                       encode_command({"pmessage", "a*", "a.t", text})});
    }
    EXPECT_EQ(sorted(heard), sorted(expected));
    EXPECT_CONTAINS(channel.call({"PING"}), "pong");
  }
  EXPECT_TRUE(has_metric("rbmq_feeds 0"));
}

TEST_P(BridgeSubscribers, TheNextRecordAfterASubscriptionIsReceived) {
  create("t");
  auto producer = must(rbmq::Producer::connect(address(), "t", {}, stored_options()));
  for (const std::string& text : numbered("", 10)) {
    const auto one = reader({text[0] % 2 == 0 ? "t" : "*"});
    must(producer.send(text));
    must(producer.flush(kTimeout));
    EXPECT_OK(one->subscriber->drain(kTimeout));
    EXPECT_EQ(one->messages.all().back(), "t:" + text);
  }
}

TEST_P(BridgeSubscribers, AWildcardGetsAllOfATopicThatIsCreatedLater) {
  const auto wild = reader({"logs.*"});
  for (const std::string topic : {"logs.a", "other", "logs.b"}) {
    create(topic, {.partitions = 2});
    produce(address(), topic, {"first"});
  }
  EXPECT_OK(wild->subscriber->drain(kTimeout));
  EXPECT_EQ(sorted(wild->messages.all()), (Strings{"logs.a:first", "logs.b:first"}));
}

TEST_P(BridgeSubscribers, OnlyThoseWhoAskAreGivenTheRecord) {
  create("t", {.partitions = 8});
  const auto ordinary = reader({"*"});
  Seen<std::string> seen;
  Subscriber asking = must(Subscriber::connect(address(), Runtime(test_options())));
  const auto describe = [&](const Message& message) {
    const rbmq::StoredRecord* const record = message.record;
    if (record == nullptr) return seen.add("none");
    std::string text = std::string(record->topic) + " " + std::to_string(record->partition) + " " +
                       std::to_string(record->offset) + " " +
                       std::to_string(record->time->time_since_epoch().count()) + " " +
                       std::string(rocketnet::text_of(record->key.value())) + "=" +
                       std::string(record->value ? record->text() : "null");
    for (const rbmq::Header& header : record->headers) {
      text.append(" ").append(header.name).append(":");
      text.append(header.value ? rocketnet::text_of(*header.value) : "null");
    }
    seen.add(text);
  };
  must(asking.subscribe("*", describe, {.with_records = true}));

  const Bytes key = rocketnet::bytes_of("k");
  const std::vector<rbmq::Header> headers{{"h", rocketnet::bytes_of("1")}, {"bare"}};
  auto producer = must(rbmq::Producer::connect(address(), "t", {}, stored_options()));
  must(producer.send({key, rocketnet::bytes_of("v"), headers, rbmq::Timestamp(5ms)}));
  must(producer.send({key, std::nullopt, {}, rbmq::Timestamp(6ms)}));
  must(producer.flush(kTimeout));
  const std::string place = "t " + std::to_string(rbmq::partition_of(key, 8));
  EXPECT_EQ(seen.await(2), (Strings{place + " 0 5 k=v h:1 bare:null", place + " 1 6 k=null"}));
  EXPECT_EQ(ordinary->messages.await(2), (Strings{"t:v", "t:"}));
  Publisher sender = publisher();
  publish_all(sender, "live", {"x"});
  EXPECT_EQ(seen.await(3).back(), "none");
}

TEST_P(BridgeSubscribers, ASlowOneHoldsNoPublisherBackAndMissesNothing) {
  create("t");
  const auto slow = reader({"t"});
  slow->paused = true;
  const Strings sent = numbered("", 400, 64 * kKiB);
  Publisher sender = publisher();
  publish_all(sender, "t", sent);
  EXPECT_TRUE(has_metric("rbmq_feeds_held_back 1"));
  EXPECT_LT(broker->statistics().queued_bytes, kMiB);
  slow->paused = false;
  EXPECT_OK(slow->subscriber->drain(kTimeout));
  EXPECT_TRUE(slow->messages.all() == prefixed("t:", sent));
}

TEST_P(BridgeSubscribers, AllAreToldOfRecordsThatAreDeletedUnread) {
  create("t");
  const auto slow = reader({"*"});
  const auto plain = reader({"t"});
  slow->paused = true;
  produce(address(), "t", numbered("", 500, 64 * kKiB));
  ASSERT_TRUE(has_metric("rbmq_feeds_held_back 1"));
  must(admin().remove("t"));
  slow->paused = false;
  EXPECT_TRUE(eventually([&] { return !starting_with("* lost ?", slow->messages.all()).empty(); }));
  EXPECT_TRUE(
      eventually([&] { return !starting_with("t lost ?", plain->messages.all()).empty(); }));
}

TEST_P(BridgeSubscribers, ARedisClientIsDisconnectedAtAGap) {
  create("t");
  RawClient listener = redis();
  listener.call({"SUBSCRIBE", "t"});
  const auto slow = reader({"*"});
  slow->paused = true;
  produce(address(), "t", numbered("", 400, 64 * kKiB));
  ASSERT_TRUE(has_metric("rbmq_feeds_held_back 1"));
  must(admin().remove("t"));
  slow->paused = false;
  std::size_t heard = 0;
  while (!listener.read().empty()) ++heard;
  EXPECT_LT(heard, 400U);
}

TEST_P(BridgeSubscribers, ARecordThatNoQueueCanHoldIsAGap) {
  settings.queue_budget = kMiB;
  restart();
  create("t", {.settings = {{"max.message.bytes", "4000000"}}});
  const auto member = reader({"*"}, {.group = "g"});
  produce(address(), "t", {"a", std::string(2 * kMiB, 'x'), "b"});
  EXPECT_EQ(member->messages.await(3), (Strings{"t:a", "* lost 1", "t:b"}));
}

TEST_P(BridgeSubscribers, AnAnnouncementCountsAndCostsNoFeed) {
  create("t");
  Subscriber shown = must(Subscriber::connect(address(), Runtime(test_options())));
  EXPECT_ERROR(shown.announce("t.*"), Errc::kInvalidArgument);
  must(shown.announce("t"));
  Publisher sender = publisher();
  EXPECT_OK(sender.wait_for_subscribers("t", 1, kTimeout));
  EXPECT_TRUE(has_metric("rbmq_feeds 0"));
  must(shown.unsubscribe("t"));
  EXPECT_ERROR(sender.wait_for_subscribers("t", 1, 20ms), Errc::kTimeout);
}

TEST(BridgeWithoutThreads, OnePollDrivesTheBrokerAndItsClients) {
  const TempDir folder;
  const Runtime runtime(test_options(0));
  Broker broker = must(
      Broker::start({.addresses = {fresh_address("shm")}, .data_dir = folder.path()}, runtime));
  const std::string address = broker.addresses().front();
  std::atomic<bool> created = false;
  std::thread creator([&] {
    EXPECT_OK(must(rbmq::TopicAdmin::connect(address, stored_options())).create("t"));
    created = true;
    runtime.wake();
  });
  EXPECT_OK(runtime.wait_until([&] { return created.load(); }, kTimeout));
  creator.join();
  Strings seen;
  Subscriber subscriber = must(Subscriber::connect(address, runtime));
  must(subscriber.subscribe("t",
                            [&](const Message& message) { seen.emplace_back(message.text()); }));
  Publisher sender = must(Publisher::connect(address, runtime));
  for (const std::string& text : numbered("", 100)) must(sender.publish("t", text));
  EXPECT_OK(sender.flush(kTimeout));
  EXPECT_OK(subscriber.drain(kTimeout));
  EXPECT_EQ(seen, numbered("", 100));
  EXPECT_OK(broker.drain(kTimeout));
}

}  // namespace rocket::test
