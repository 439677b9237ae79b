// Wildcards, queue groups, slow subscribers and outages. The broker always has several workers.

#include <future>
#include <set>

#include "rbmq/client.h"
#include "rbmq/router.h"
#include "rbmq/topic_names.h"
#include "rocketbufs/rbmq_fixture.h"
#include "support/logs.h"

namespace rocket::test {

class RbmqQueues : public TransportTest, protected WithBroker {
 protected:
  void start() {
    settings.addresses = {broker_was_here.empty() ? lasting_address() : broker_was_here};
    start_with(settings, test_options(3));
    broker_was_here = address();
  }

  rbmq::BrokerOptions settings{
      .queue_bytes = 256 * kKiB, .group_grace = kTimeout, .stall_timeout = kTimeout};
  std::string broker_was_here;
};
#ifdef __SANITIZE_ADDRESS__  // Sanitized and emulated at once, these are too slow.
ROCKET_TEST_ON(RbmqQueues, "shm", "tcp");
#else
ROCKET_TEST_ON(RbmqQueues, "shm", "tcp", "rdma");
#endif

TEST_P(RbmqQueues, WildcardsMatchWholePartsOfOldAndNewTopics) {
  start();
  Publisher sender = publisher();
  publish_all(sender, "a.b", {"before"});
  const std::map<std::string, Strings> expected{{"*", {"a", "ab"}},
                                                {"a.*", {"a.", "a.b"}},
                                                {"a.>", {"a.", "a..c", "a.b", "a.b.c"}},
                                                {"*.*.c", {"a..c", "a.b.c"}},
                                                {"*.b", {"a.b", "x.b"}},
                                                {"a.b", {"a.b"}}};
  std::map<std::string, std::unique_ptr<Reader>> readers;
  for (const auto& [pattern, topics] : expected) readers[pattern] = reader({pattern});
  EXPECT_OK(sender.wait_for_subscribers("a.b", 4, kTimeout));
  EXPECT_ERROR(sender.wait_for_subscribers("a.b", 5, 20ms), Errc::kTimeout);
  const Strings all{"a", "a.", "a..c", "a.b", "a.b.c", "ab", "x.b"};
  for (const auto& topic : all) publish_all(sender, topic, {"!"});
  ASSERT_OK(broker->drain(kTimeout));
  for (const auto& [pattern, topics] : expected) {
    Strings got = readers[pattern]->messages.all();
    for (auto& message : got) message.resize(message.find(":!"));
    EXPECT_EQ(got, topics) << pattern;
    for (const auto& topic : all) {
      EXPECT_EQ(rbmq::internal::pattern_matches(pattern, topic),
                std::ranges::count(topics, topic) == 1);
    }
  }
}

TEST_P(RbmqQueues, BadRequestsAreRefusedAndTheClientCarriesOn) {
  settings.max_topics = 2;
  start();
  const auto listener = reader({"a.*", "b.*"});
  const auto attempt = [&](const std::string& pattern, const rbmq::SubscribeOptions& options = {}) {
    return listener->subscriber->subscribe(
        pattern, [](const Message&) {}, options);
  };
  for (const char* pattern : {"a*", "a.>.b", ">>", "a. .*", ""})
    EXPECT_ERROR(attempt(pattern), Errc::kInvalidArgument);
  EXPECT_ERROR(attempt("t", {.group = "two words"}), Errc::kInvalidArgument, "group's name");
  EXPECT_ERROR(attempt("t", {WhenSlow::kDropOldest, "g"}), Errc::kInvalidArgument, "only block");
  EXPECT_ERROR(attempt("t", {.group = "g", .prefetch = 0}), Errc::kInvalidArgument, "prefetch");
  EXPECT_ERROR(attempt("a.*"), Errc::kExists);
  EXPECT_ERROR(attempt("c.*"), Errc::kLimit, "max-topics");
  EXPECT_ERROR(listener->subscriber->acknowledge({}), Errc::kInvalidArgument);
  ASSERT_OK(listener->subscriber->unsubscribe("a.*"));
  EXPECT_OK(attempt("c.*"));
}

TEST_P(RbmqQueues, TheNextMessageAfterAWildcardSubscriptionIsReceived) {
  start();
  Publisher sender = publisher();
  const auto listener = reader({});
  for (const std::string& round : numbered("", 20)) {
    publish_all(sender, "t.x", {"to nobody"});
    Seen<std::string> heard;
    ASSERT_OK(listener->subscriber->subscribe(
        "t.*", [&](const Message& message) { heard.add(std::string(message.text())); }));
    ASSERT_OK(sender.publish("t.x", round));
    ASSERT_EQ(heard.await(1), Strings{round});
    ASSERT_OK(listener->subscriber->unsubscribe("t.*"));
  }
}

TEST_P(RbmqQueues, ASlowWildcardHoldsBackItsTopicAloneAndOutlivesThePublisher) {
  start();
  const auto slow = reader({"slow.*"});
  const auto plain = reader({"slow.x", "fast"});
  slow->paused = true;
  std::optional<Publisher> sender = publisher();
  const std::size_t sent = publish_until_held(*sender, "slow.x");
  EXPECT_TRUE(eventually([&] { return broker->statistics().full_subscriptions > 0; }));
  EXPECT_LE(broker->statistics().queued_bytes, 300 * kKiB);
  ASSERT_OK(sender->publish("fast", "through"));
  EXPECT_TRUE(
      eventually([&] { return std::ranges::count(plain->messages.all(), "fast:through") == 1; }));
  slow->paused = false;
  sender.reset();
  EXPECT_TRUE(slow->messages.await(sent) == numbered("slow.x:", sent, 4096));
  EXPECT_EQ(plain->messages.await(sent + 1).size(), sent + 1);
  EXPECT_GE(broker->statistics().bytes_spliced, sent * 4096);
}

TEST_P(RbmqQueues, LosingTheOldestHoldsNobodyBackAndAccountsForEveryMessage) {
  constexpr std::size_t kCount = 600;
  start();
  const auto lossy = reader({"t"}, {WhenSlow::kDropOldest});
  const auto careful = reader({"t"});
  lossy->paused = true;
  Publisher sender = publisher();
  publish_all(sender, "t", numbered("", kCount, 4096));
  EXPECT_EQ(careful->messages.await(kCount).size(), kCount);
  EXPECT_LE(broker->statistics().queued_bytes, settings.queue_bytes + 64);
  lossy->paused = false;
  const std::uint64_t dropped = broker->statistics().messages_dropped;
  EXPECT_GT(dropped, 0U);
  EXPECT_EQ(entry("t").dropped, dropped);
  ASSERT_EQ(lossy->heads.await(kCount - dropped).size(), kCount - dropped);
  ASSERT_OK(lossy->subscriber->unsubscribe("t"));
  std::size_t next = 0;
  for (const std::string& line : lossy->messages.all()) {
    if (line.starts_with("t lost ")) {
      next += std::stoul(line.substr(7));
    } else {
      ASSERT_EQ(std::stoul(line.substr(2)), next++);
    }
  }
  EXPECT_EQ(next, kCount);
}

TEST_P(RbmqQueues, ASubscriberThatChoseItIsDisconnectedForGood) {
  start();
  const auto slow = reader({"t"}, {WhenSlow::kDisconnect});
  slow->paused = true;
  Publisher sender = publisher();
  publish_all(sender, "t", numbered("", 600, 4096));
  EXPECT_EQ(broker->statistics().slow_disconnects, 1U);
  EXPECT_EQ(broker->statistics().queued_bytes, 0U);
  slow->paused = false;
  ASSERT_TRUE(eventually([&] { return slow->subscriber->error().has_value(); }));
  EXPECT_ERROR(slow->subscriber->error(), Errc::kLimit, "too slow");
  EXPECT_TRUE(slow->messages.all() == numbered("t:", slow->messages.size(), 4096));
}

TEST_P(RbmqQueues, StalledQueuesStayWithinTheBudgetAndSmallMessagesStillMove) {
  settings.queue_bytes = 8 * kMiB;
  settings.queue_budget = kMiB;
  start();
  const auto stalled = reader({"big", "big.>", "*"}, {WhenSlow::kDropOldest});
  const auto other = reader({"small.*"});
  stalled->paused = true;
  Publisher sender = publisher();
  publish_all(sender, "big", numbered("", 300, 16 * kKiB));
  EXPECT_LE(broker->statistics().queued_bytes, kMiB);
  publish_all(sender, "small.x", numbered("", 500));
  EXPECT_EQ(other->messages.await(500), numbered("small.x:", 500));
}

TEST_P(RbmqQueues, ALargeMessageIsQueuedOnceForAllWhoMustWait) {
  start();
  const Strings patterns{"a.*", "*.b", "*.*", "a.>", ">"};
  const auto slow = reader(patterns);
  slow->paused = true;
  Publisher sender = publisher();
  const auto topic = must(sender.topic("a.b"));
  std::size_t sent = 0;
  for (; sent < 100 && sender.flush(300ms); ++sent)
    must(sender.publish(topic, rocketnet::bytes_of(std::string(300 * kKiB, 'x'))));
  EXPECT_LT(broker->statistics().queued_bytes, 2 * 301 * kKiB);
  slow->paused = false;
  EXPECT_EQ(slow->heads.await(sent * patterns.size()).size(), sent * patterns.size());
  EXPECT_TRUE(eventually([&] { return broker->statistics().queued_bytes == 0; }));
}

TEST_P(RbmqQueues, EachMessageReachesOneMemberOfEachGroupAsMembersComeAndGo) {
  constexpr std::size_t kCount = 1000;
  start();
  std::array members{reader({"jobs.*"}, {.group = "w"}),
                     reader({"jobs.*"}, {.group = "w", .prefetch = 1})};
  const auto auditor = reader({"jobs.*"}, {.group = "audit"});
  const auto send = [this](const std::string& topic) {
    Publisher sender = publisher();
    publish_all(sender, topic, numbered("", kCount));
  };
  auto first = std::async(send, "jobs.a");
  auto second = std::async(send, "jobs.b");
  std::multiset<std::string> got;
  for (int round = 0; round < 4; ++round) {
    const auto visitor = reader({"jobs.*"}, {.group = "w"});
    if (round % 2 == 0) must(visitor->subscriber->unsubscribe("jobs.*"));
    visitor->subscriber.reset();
    for (const auto& message : visitor->messages.all()) got.insert(message);
  }
  first.get();
  second.get();
  ASSERT_OK(broker->drain(kTimeout));
  for (const auto& member : members) {
    EXPECT_GT(member->messages.size(), 0U);
    for (const auto& message : member->messages.all()) got.insert(message);
  }
  const Strings audited = auditor->messages.all();
  EXPECT_EQ(std::set(audited.begin(), audited.end()).size(), 2 * kCount);
  EXPECT_TRUE(got == std::multiset(audited.begin(), audited.end()));
  EXPECT_EQ(broker->statistics().queued_bytes, 0U);
}

TEST_P(RbmqQueues, WhatIsUnacknowledgedWaitsForTheNextMember) {
  start();
  auto first = reader({"t"}, {.group = "g", .prefetch = 3, .auto_acknowledge = false});
  Publisher sender = publisher();
  publish_all(sender, "t", numbered("", 6));
  const rbmq::Receipt second_receipt = first->heads.await(3).at(1).receipt;
  EXPECT_EQ(entry("t", "g").unacknowledged, 3U);
  EXPECT_EQ(entry("t", "g").queued, 3U);
  ASSERT_OK(first->subscriber->acknowledge(second_receipt));
  EXPECT_EQ(first->messages.await(4), numbered("t:", 4));
  ASSERT_OK(first->subscriber->acknowledge(second_receipt));  // Its slot now holds message 3.
  first.reset();
  ASSERT_TRUE(eventually([&] { return entry("t", "g").subscribers == 0; }));
  publish_all(sender, "t", {"late"});

  const auto next = reader({"t"}, {.group = "g"});
  EXPECT_EQ(next->messages.await(6), (Strings{"t:0", "t:2", "t:3", "t:4", "t:5", "t:late"}));
  for (std::size_t i = 0; i < 6; ++i) EXPECT_EQ(next->heads.all().at(i).redelivered, i < 3);
  EXPECT_EQ(broker->statistics().messages_redelivered, 3U);
}

TEST_P(RbmqQueues, ACallbackThatLeavesHasFinishedItsMessageAndOneThatThrowsHasNot) {
  start();
  Publisher sender = publisher();
  for (const bool throws : {false, true}) {
    const auto member = reader({});
    Seen<int> calls;
    const auto callback = [&](const Message&) {
      if (throws) throw std::runtime_error("cannot");
      member->subscriber.reset();
      calls.add(1);
    };
    ASSERT_OK(member->subscriber->subscribe("t", callback, {.group = "g"}));
    publish_all(sender, "t", {throws ? "failed" : "done"});
    if (!throws) calls.await(1);
    ASSERT_TRUE(eventually([&] { return entry("t", "g").subscribers == 0; }));
  }
  EXPECT_EQ(reader({"t"}, {.group = "g"})->messages.await(1), Strings{"t:failed"});
}

TEST_P(RbmqQueues, LeavingAnotherSubscriptionDoesNotFinishTheMessageInHand) {
  start();
  const auto member = reader({"other"});
  const auto callback = [&](const Message&) {
    must(member->subscriber->unsubscribe("other"));
    throw std::runtime_error("cannot");
  };
  ASSERT_OK(member->subscriber->subscribe("t", callback, {.group = "g"}));
  Publisher sender = publisher();
  publish_all(sender, "t", {"failed"});
  ASSERT_TRUE(eventually([&] { return entry("t", "g").subscribers == 0; }));
  EXPECT_EQ(entry("t", "g").queued, 1U);
}

TEST_P(RbmqQueues, AFloodDoesNotKeepAnotherPublisherOutOfAFullQueue) {
  constexpr int kMaxHandled = 1000;
  start();
  std::atomic<int> handled = 0;
  std::atomic<bool> arrived = false;
  const auto member = reader({});
  const auto work = [&](const Message& message) {
    std::this_thread::sleep_for(2ms);
    ++handled;
    if (message.topic == "large") arrived = true;
  };
  ASSERT_OK(member->subscriber->subscribe("*", work, {.group = "g", .prefetch = 1}));
  Publisher flooder = publisher();
  Publisher other = publisher();
  const std::string text(4096, ' ');
  for (int i = 0; i < 200; ++i) must(flooder.publish("flood", text));
  ASSERT_OK(other.publish("large", std::string(settings.queue_bytes, 'x')));
  while (!arrived && handled < kMaxHandled) must(flooder.publish("flood", text));
  EXPECT_TRUE(arrived);
  ASSERT_OK(member->subscriber->unsubscribe("*"));
  broker.reset();  // Or the flooder would linger over what it still holds.
}

TEST_P(RbmqQueues, AFullGroupWithNoMemberKeepsItsJobsAndRefusesMoreUntilOneComes) {
  const LogCapture log;
  settings.group_grace = 50ms;
  start();
  reader({"t"}, {.group = "g"}).reset();
  const auto other = reader({"other"});
  Publisher sender = publisher();
  const Strings jobs = numbered("", 5000, 4096);
  std::size_t accepted = 0;
  Result<void> outcome;
  while (accepted < jobs.size() && (outcome = sender.publish("t", jobs[accepted]))) ++accepted;
  EXPECT_ERROR(outcome, Errc::kLimit, "group \"g\" on \"t\" is full");
  EXPECT_ERROR(sender.flush(kTimeout), Errc::kLimit, "rbmq group delete");
  const auto topic = must(sender.topic("t"));
  EXPECT_TRUE(
      eventually([&] { return entry("t", "g").queued + sender.unconfirmed(topic) == accepted; }));
  EXPECT_TRUE(eventually([&] { return broker->statistics().refusing_groups == 1; }));
  EXPECT_TRUE(log.has("refuses messages"));
  ASSERT_OK(sender.publish("other", "through"));
  EXPECT_EQ(other->messages.await(1), Strings{"other:through"});

  const auto member = reader({"t"}, {.group = "g"});
  ASSERT_TRUE(eventually([&] { return sender.publish("t", jobs[accepted]).has_value(); }));
  EXPECT_OK(sender.flush(kTimeout));
  EXPECT_TRUE(member->messages.await(accepted + 1) == numbered("t:", accepted + 1, 4096));
  EXPECT_EQ(broker->statistics().messages_dropped, 0U);
}

TEST_P(RbmqQueues, GroupsWithNoMemberLeaveRoomForTheOthers) {
  settings.group_grace = {};
  settings.queue_budget = kMiB;
  start();
  Options hasty = test_options();
  hasty.linger = {};
  const std::string large(200 * kKiB, 'x');
  std::size_t refused = 0;
  for (const std::string& topic : numbered("t", 6)) {
    ASSERT_OK(Broker::create_group(address(), topic, "g", Runtime(test_options())));
    Publisher sender = publisher(hasty);
    ASSERT_OK(sender.publish(topic, large));
    refused += sender.flush(kTimeout) ? 0 : 1;
  }
  EXPECT_EQ(refused, 3U);
  // The refused messages go with their publishers.
  EXPECT_TRUE(eventually([&] { return broker->statistics().publishers == 0; }));
  const auto live = reader({"live.*"});
  Publisher sender = publisher();
  publish_all(sender, "live.x", {large});
  EXPECT_EQ(live->heads.await(1).size(), 1U);
}

TEST_P(RbmqQueues, AMessageThatAGroupCouldNeverSendIsRefusedAndNotConfirmed) {
  settings.queue_budget = kMiB;
  start();
  const auto member = reader({"t"}, {.group = "g"});
  Publisher sender = publisher();
  ASSERT_OK(sender.publish("t", std::string(kMiB, 'x')));
  EXPECT_ERROR(sender.flush(kTimeout), Errc::kNoMemory, "queue-budget");
  Publisher next = publisher();
  publish_all(next, "t", {"next"});
  EXPECT_EQ(member->messages.await(1), Strings{"t:next"});
  EXPECT_EQ(broker->statistics().messages_dropped, 0U);
}

TEST_P(RbmqQueues, AReturnedMessageIsCountedOnceAsRedeliveredOrAsDropped) {
  start();
  const Runtime runtime(test_options());
  auto member = reader({"t"}, {.group = "g", .auto_acknowledge = false});
  Publisher sender = publisher();
  publish_all(sender, "t", {"small", std::string(20 * kKiB, 'x')});
  member->heads.await(2);
  EXPECT_ERROR(Broker::delete_group(address(), "t", "g", true, runtime), Errc::kExists, "members");
  member.reset();
  ASSERT_TRUE(eventually([&] { return entry("t", "g").subscribers == 0; }));
  member = reader({"t"}, {.group = "g", .prefetch = 1, .auto_acknowledge = false});
  member->heads.await(1);
  member.reset();
  ASSERT_TRUE(eventually([&] { return entry("t", "g").subscribers == 0; }));
  EXPECT_EQ(must(Broker::delete_group(address(), "t", "g", true, runtime)), 2U);
  const auto statistics = broker->statistics();
  EXPECT_EQ(statistics.messages_redelivered, 1U);
  EXPECT_EQ(statistics.messages_dropped, 2U);
  EXPECT_EQ(statistics.queued_bytes, 0U);
}

TEST_P(RbmqQueues, DrainingASubscriberHandsOverAllThatWasConfirmed) {
  start();
  const auto slow = reader({"t", "t.*"});
  const auto lossy = reader({"lossy"}, {WhenSlow::kDropOldest});
  slow->paused = lossy->paused = true;
  Publisher sender = publisher();
  publish_all(sender, "t.x", numbered("", 40, 4096));
  publish_all(sender, "lossy", numbered("", 40, 4096));
  auto drained = std::async([&] { return lossy->subscriber->drain(kTimeout); });
  slow->paused = lossy->paused = false;
  publish_all(sender, "t", numbered("", 100));
  EXPECT_OK(slow->subscriber->drain(kTimeout));
  EXPECT_EQ(slow->messages.size(), 140U);
  EXPECT_OK(drained.get());
  EXPECT_EQ(lossy->messages.size(), 40U);
  EXPECT_ERROR(slow->subscriber->error(), Errc::kClosed);
}

// Outages

TEST_P(RbmqQueues, ClientsResumeAfterARestartAndSayWhatTheyMayHaveMissed) {
  start();
  const auto plain = reader(numbered("t", 600));
  const auto member = reader({"*"}, {.group = "g", .auto_acknowledge = false});
  Seen<std::optional<Error>> outages;
  Publisher sender = publisher(test_options(2));
  sender.set_outage_cb([&](const auto& why) { outages.add(why); });
  publish_all(sender, "t0", {"before"});
  const rbmq::Receipt stale = member->heads.await(1).at(0).receipt;
  plain->messages.await(1);
  broker.reset();

  EXPECT_ERROR(outages.await(1).at(0), Errc::kClosed, "lost the broker");
  EXPECT_OK(sender.flush(kTimeout));
  const auto topic = must(sender.topic("t0"));
  std::size_t kept = 0;
  for (; const auto room = sender.borrow(topic, 100, false); ++kept)
    must(sender.commit(*room, 100));
  EXPECT_GT(kept, 0U);
  EXPECT_ERROR(sender.flush(10ms), Errc::kTimeout, "not back yet");
  start();

  for (auto* seen : {&outages, &plain->outages, &member->outages})
    EXPECT_FALSE(seen->await(2).at(1));
  EXPECT_OK(sender.flush(kTimeout));
  EXPECT_ERROR(member->subscriber->acknowledge(stale), Errc::kPeerLost);
  EXPECT_EQ(member->messages.all().at(1), "* lost ?");
  const auto is_gap = [](const std::string& line) { return line.ends_with(" lost ?"); };
  EXPECT_EQ(std::ranges::count_if(plain->messages.all(), is_gap), 600);
  publish_all(sender, "t599", {"after"});
  for (Reader* each : {plain.get(), member.get()}) {
    EXPECT_TRUE(
        eventually([&] { return std::ranges::count(each->messages.all(), "t599:after") == 1; }));
  }
}

TEST_P(RbmqQueues, APublisherAccountsForEveryMessageAcrossAnOutage) {
  start();
  auto member = reader({"t"}, {.group = "g", .prefetch = 1, .auto_acknowledge = false});
  // So that it reconnects only once the next reader is there.
  const Runtime polled(test_options(0));
  Publisher sender = must(Publisher::connect(address(), polled));
  std::uint64_t in_doubt = 0;
  sender.set_unconfirmed_cb([&](std::string_view, std::uint64_t count) { in_doubt += count; });
  const std::size_t sent = publish_until_held(sender, "t");
  // With no time to drain, the broker confirms what it has queued and abandons the rest.
  EXPECT_ERROR(broker->drain({}), Errc::kTimeout);
  ASSERT_OK(polled.wait_until([&] { return in_doubt > 0; }, kTimeout));
  const Broker::Entry group = entry("t", "g");
  member.reset();
  broker.reset();
  start();
  const auto next = reader({"t"});
  EXPECT_ERROR(sender.flush(kTimeout), Errc::kPeerLost, "passed on: " + std::to_string(in_doubt));
  publish_all(sender, "t", {"last"});
  Strings rest = numbered("t:", sent, 4096);
  const std::size_t accounted = group.queued + group.unacknowledged + in_doubt;
  ASSERT_LE(accounted, sent);
  rest.erase(rest.begin(), rest.begin() + accounted);
  rest.push_back("t:last");
  EXPECT_TRUE(next->messages.await(rest.size()) == rest);
}

TEST_P(RbmqQueues, AClientGivesUpInTimeAndSaysWhatWasNeverSent) {
  client.reconnect_for = 500ms;
  start();
  const auto listener = reader({"t"});
  Seen<std::uint64_t> unconfirmed;
  Seen<std::optional<Error>> outages;
  Publisher sender = publisher();
  sender.set_unconfirmed_cb([&](std::string_view, std::uint64_t count) { unconfirmed.add(count); });
  const auto topic = must(sender.topic("t"));
  sender.set_outage_cb([&](const auto&) {
    for (const auto& message : numbered("", 3)) must(sender.publish("t", message));
    outages.add(sender.borrow(topic, kMiB).error());
  });
  broker.reset();
  EXPECT_ERROR(outages.await(1).at(0), Errc::kDeadlock, "not back yet");
  EXPECT_ERROR(sender.borrow(topic, kMiB), Errc::kClosed, "did not come back");
  EXPECT_EQ(unconfirmed.await(1).at(0), 3U);
  EXPECT_ERROR(sender.flush(kTimeout), Errc::kClosed);
  EXPECT_ERROR(listener->subscriber->subscribe("u", [](const Message&) {}), Errc::kClosed,
               "lost the broker");
}

TEST_P(RbmqQueues, AMessageCommittedAfterGivingUpIsRefused) {
  client.reconnect_for = {};
  start();
  Publisher sender = publisher();
  const auto room = must(sender.borrow(must(sender.topic("t")), 1));
  broker.reset();
  ASSERT_TRUE(eventually([&] { return sender.error().has_value(); }));
  EXPECT_ERROR(sender.commit(room, 0), Errc::kClosed, "lost the broker");
}

/// A queue whose subscriber takes only what the test lets it, and senders that note their wakes.
class RbmqTap : public testing::Test {
 protected:
  struct Valve final : rbmq::internal::SubscriptionQueue {
    using SubscriptionQueue::SubscriptionQueue;
    bool try_deliver(const rbmq::internal::QueuedMessage& /*queued_message*/) override {
      return allowed > 0 && (--allowed, true);
    }
    std::size_t allowed = 0;
  };

  std::shared_ptr<rbmq::internal::Waiter> sender(char name) {
    return std::make_shared<rbmq::internal::Waiter>([this, name] { woken += name; });
  }

  /// Returns how many messages of 16 KiB the queue took.
  std::size_t fill(const std::shared_ptr<rbmq::internal::Waiter>& waiter) {
    const std::string text(16 * kKiB, 'x');
    std::size_t taken = 0;
    while (taken < 100 && route.try_send({{}, "t", rocketnet::bytes_of(text)}, waiter)) ++taken;
    return taken;
  }

  void pass_on(std::size_t count) {
    valve->allowed = count;
    valve->flush();
  }

  rbmq::internal::QueueAccounting accounting{4 * kMiB};
  const std::shared_ptr<Valve> valve =
      std::make_shared<Valve>(accounting, Valve::Spec{Valve::Kind::kNative, "t"});
  const rbmq::internal::Route route{{valve}};
  std::string woken;
};

TEST_F(RbmqTap, SendersTakeTurnsToGoFirstAndEachGetsOneMessageARound) {
  const std::array senders{sender('a'), sender('b'), sender('c')};
  EXPECT_EQ(fill(senders[0]), 15U);
  EXPECT_EQ(fill(senders[1]) + fill(senders[2]), 0U);
  pass_on(8);
  EXPECT_EQ(woken, "bca");
  EXPECT_EQ(fill(senders[1]), 8U);
  EXPECT_EQ(fill(senders[2]), 1U);
  EXPECT_EQ(fill(senders[0]), 1U);
  pass_on(10);
  EXPECT_EQ(woken, "bcacab");
  accounting.charge(2 * kMiB);  // Past half of the budget, nobody passes a queue's limit.
  EXPECT_EQ(fill(senders[2]), 0U);
}

// A wake from inside `try_send` would come before the sender has paused, and so be lost.
TEST_F(RbmqTap, ARefundThatComesJustAfterARefusalDoesNotWakeTheSenderEarly) {
  const auto waiter = sender('a');
  EXPECT_FALSE(accounting.await_refund(waiter));
  EXPECT_EQ(woken, "");
  accounting.charge(4 * kMiB);
  EXPECT_EQ(fill(waiter), 0U);
  accounting.refund(4 * kMiB);
  EXPECT_EQ(woken, "a");
}

TEST(RbmqBackoff, PausesGrowToALimitAndDiffer) {
  using rbmq::internal::Backoff;
  Backoff backoff;
  std::set<Duration> longest;
  for (Duration ceiling = Backoff::kFirst; longest.size() < 5;
       ceiling = std::min(2 * ceiling, Backoff::kMax)) {
    const Duration pause = backoff.next();
    ASSERT_GE(pause, ceiling / 2);
    ASSERT_LE(pause, ceiling);
    ASSERT_TRUE(ceiling < Backoff::kMax || longest.insert(pause).second);
  }
}

}  // namespace rocket::test
