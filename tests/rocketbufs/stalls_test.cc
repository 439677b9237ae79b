// A client that stops must not stop the others for ever, and one that is only slow must not be
// taken for it.

#include <set>

#include "rocketbufs/rbmq_fixture.h"
#include "support/logs.h"

namespace rocket::test {

class RbmqStalls : public TransportTest, protected WithBroker {
 protected:
  void start(Options options = test_options(2)) {
    options.linger = 100ms;
    settings.addresses = {lasting_address()};
    start_with(settings, options);
  }

  rbmq::BrokerOptions settings{.queue_bytes = 256 * kKiB, .stall_timeout = 2s};
};
ROCKET_TEST_ON(RbmqStalls, "shm");

/// Over TCP a stuck subscriber also leaves writes unfinished.
class RbmqStallsOnEach : public RbmqStalls {};
ROCKET_TEST_ON(RbmqStallsOnEach, "shm", "tcp");

TEST_P(RbmqStallsOnEach, SubscribersThatTakeNothingAreCutOffAndToldOfTheGap) {
  constexpr std::size_t kCount = 600;
  start();
  const std::array stuck{reader({"t"}), reader({"*"})};
  const auto lossy = reader({"t"}, {WhenSlow::kDropOldest});
  const auto healthy = reader({"t"});
  for (Reader* each : {stuck[0].get(), stuck[1].get(), lossy.get()}) each->paused = true;
  Publisher sender = publisher();
  publish_all(sender, "t", numbered("", kCount, 4096));
  EXPECT_TRUE(healthy->messages.await(kCount) == numbered("t:", kCount, 4096));
  EXPECT_EQ(broker->statistics().slow_disconnects, 2U);  // The third holds nobody back.
  for (const auto& each : stuck) {
    each->paused = false;
    EXPECT_FALSE(each->outages.await(2).at(1));
    EXPECT_TRUE(each->messages.all().back().ends_with(" lost ?"));
  }
  lossy->paused = false;
  EXPECT_OK(broker->drain(kTimeout));  // Those who were cut off earlier are owed nothing now.
}

TEST_P(RbmqStalls, ASlowSubscriberAndOneThatSaysItIsAtWorkLoseNothing) {
  constexpr std::size_t kCount = 3000;
  start();
  const auto slow = reader({});
  const auto busy = reader({});
  // Longer than the timeout, and less than the slow one would need for one batch.
  const auto until = rocketnet::deadline_after(4500ms);
  const auto is_early = [&] { return rocketnet::Clock::now() < until; };
  std::atomic<std::size_t> handled = 0;
  ASSERT_OK(slow->subscriber->subscribe("slow", [&](const Message&) {
    if (is_early()) std::this_thread::sleep_for(100ms);
    ++handled;
  }));
  ASSERT_OK(busy->subscriber->subscribe("busy", [&](const Message&) {
    for (; is_early(); std::this_thread::sleep_for(100ms)) must(busy->subscriber->keep_alive());
    ++handled;
  }));
  Publisher sender = publisher();
  for (std::size_t i = 0; i < kCount; ++i) {
    for (const char* topic : {"slow", "busy"}) ASSERT_OK(sender.publish(topic, "x"));
  }
  EXPECT_TRUE(eventually([&] { return handled == 2 * kCount; }));
  EXPECT_EQ(broker->statistics().slow_disconnects, 0U);
  for (Reader* each : {slow.get(), busy.get()}) each->subscriber.reset();
}

TEST_P(RbmqStalls, AStuckMembersJobsGoToAnotherAndALongJobStillEnds) {
  settings.group_grace = 100ms;  // For a quick tick.
  start();
  const rbmq::SubscribeOptions options{
      .group = "g", .auto_acknowledge = false, .ack_timeout = 500ms};
  const auto stuck = reader({"t"}, options);
  Publisher sender = publisher();
  publish_all(sender, "t", {"job"});
  stuck->heads.await(1);
  idle_for(800ms);
  EXPECT_EQ(broker->statistics().slow_disconnects, 0U);  // Nobody else could do the job.

  const auto joined = rocketnet::Clock::now();
  const auto second = reader({"t"}, options);
  EXPECT_TRUE(second->heads.await(1).at(0).redelivered);
  EXPECT_FALSE(stuck->outages.await(2).at(1));
  const Message third_time = stuck->heads.await(2).at(1);
  EXPECT_GT(rocketnet::Clock::now() - joined, 900ms);  // The second member had twice as long.
  ASSERT_OK(stuck->subscriber->acknowledge(third_time.receipt));
  EXPECT_TRUE(eventually([&] { return broker->statistics().queued_bytes == 0; }));
  EXPECT_EQ(stuck->messages.all(), (Strings{"t:job", "t:job"}));  // No gap: the group kept it all.
}

TEST_P(RbmqStalls, AFullGroupWhoseOnlyMemberIsStuckRefusesItsPublishers) {
  start();
  const auto stuck = reader({"t"}, {.group = "g", .ack_timeout = 100ms});
  stuck->paused = true;
  Publisher sender = publisher();
  std::size_t accepted = 0;
  Result<void> outcome;
  while (accepted < 5000 && (outcome = sender.publish("t", std::string(4096, 'x')))) ++accepted;
  EXPECT_ERROR(outcome, Errc::kLimit, "no member at work");
  stuck->paused = false;
  EXPECT_EQ(stuck->heads.await(accepted).size(), accepted);
}

TEST_P(RbmqStalls, AStoppedPublisherDoesNotKeepTheRingsThatOthersNeed) {
  Options options = test_options();
  options.memory_budget = 3 * kMiB;
  options.network.stall_after = 200ms;
  settings.stall_timeout = 500ms;
  start(options);
  const auto listener = reader({"a", "b"});
  const std::string large(kMiB + 1, 'x');
  Publisher stopped = publisher(test_options(0));  // It runs only inside its own calls.
  publish_all(stopped, "a", {large});
  Publisher other = publisher();
  publish_all(other, "b", {large});
  EXPECT_EQ(listener->heads.await(2).size(), 2U);
  EXPECT_EQ(broker->statistics().slow_disconnects, 1U);
}

TEST_P(RbmqStalls, AMembersOwnAcknowledgementsDoNotCostItItsConnection) {
  // More than fit in the window for control messages.
  constexpr std::size_t kTopics = 14;
  constexpr std::size_t kJobs = kTopics * rbmq::kMaxPrefetch;
  start();
  const auto member = reader({});
  Seen<rbmq::Receipt> receipts;
  const auto work = [&](const Message& message) {
    receipts.add(message.receipt);
    if (receipts.size() != kJobs) return;
    for (const auto& receipt : receipts.all()) must(member->subscriber->acknowledge(receipt));
  };
  Publisher sender = publisher();
  for (const std::string& topic : numbered("t", kTopics)) {
    ASSERT_OK(member->subscriber->subscribe(topic, work,
                                            {.group = "g",
                                             .prefetch = rbmq::kMaxPrefetch,
                                             .auto_acknowledge = false,
                                             .ack_timeout = {}}));
    publish_all(sender, topic, Strings(rbmq::kMaxPrefetch, "x"));
  }
  EXPECT_TRUE(eventually([&] { return broker->statistics().queued_bytes == 0; }));
  EXPECT_EQ(broker->statistics().messages_redelivered, 0U);
  EXPECT_EQ(member->outages.size(), 0U);
  member->subscriber.reset();
}

TEST_P(RbmqStalls, AResponderMayAnswerMoreInboxesThanTheBrokerHasTopics) {
  constexpr std::size_t kInboxes = 150;
  settings.max_topics = 30;
  start();
  const auto inboxes = reader({"inbox.*"});
  const Runtime shared(test_options());
  Publisher responder = must(Publisher::connect(address(), shared));
  const auto handle = must(responder.topic("inbox.handle"));
  for (const std::string& inbox : numbered("inbox.", kInboxes))
    ASSERT_OK(responder.publish(inbox, "!"));
  // A callback cannot wait for the broker's answer.
  rocketbufs::Timer callback(shared, [&] {
    for (const std::string& inbox : numbered("inbox.", kInboxes))
      must(responder.publish(inbox, "?"));
  });
  callback.start({});
  inboxes->messages.await(2 * kInboxes);
  ASSERT_OK(responder.publish(handle, rocketnet::bytes_of(std::string_view("again"))));
  ASSERT_OK(responder.flush(kTimeout));
  const Strings got = inboxes->messages.await(2 * kInboxes + 1);
  EXPECT_EQ(std::set(got.begin(), got.end()).size(), 2 * kInboxes + 1);
  EXPECT_EQ(got.size(), 2 * kInboxes + 1);
  EXPECT_EQ(reader(numbered("new", 25))->outages.size(), 0U);  // The responder makes room.
}

TEST_P(RbmqStalls, TopicsThatAreNotInUseAreLetGo) {
  start();
  Options options = test_options();
  options.idle_after = 1ms;
  Publisher responder = publisher(options);
  const auto handle = must(responder.topic("kept"));
  for (const std::string& inbox : numbered("inbox.", 100)) ASSERT_OK(responder.publish(inbox, "!"));
  EXPECT_TRUE(eventually([&] { return broker->statistics().topics <= 16; }));
  const auto listener = reader({"kept", "inbox.7"});
  ASSERT_OK(responder.publish(handle, rocketnet::bytes_of(std::string_view("1"))));
  ASSERT_OK(responder.flush(kTimeout));
  listener->messages.await(1);
  publish_all(responder, "inbox.7", {"2"});
  EXPECT_EQ(listener->messages.await(2), (Strings{"kept:1", "inbox.7:2"}));
}

TEST_P(RbmqStalls, ABrokerThatCanTakeNoMoreSaysSoInItsHealthAndItsLog) {
  const LogCapture log;
  settings.max_topics = 100;
  settings.routing_budget = kMiB;
  start();
  auto full = reader(numbered("t", 100));
  EXPECT_ERROR(broker->check_health(kTimeout), Errc::kLimit, "max-topics");
  EXPECT_TRUE(eventually([&] { return log.has("limit of 100 topics"); }));
  full = reader({});
  EXPECT_TRUE(eventually([&] { return broker->statistics().routing_bytes == 0; }));
  EXPECT_OK(broker->check_health(kTimeout));

  Result<void> outcome;
  for (const std::string& pattern : numbered("*.a.b.c.d.e.f.g.h.i.j.k.l.m.n.o.p.", 100)) {
    if (outcome) outcome = full->subscriber->subscribe(pattern, [](const Message&) {});
  }
  EXPECT_ERROR(outcome, Errc::kLimit, "routing-budget");
  EXPECT_ERROR(broker->check_health(kTimeout), Errc::kLimit, "routing-budget");
}

TEST_P(RbmqStalls, ControlMessagesThatNobodyReadsAreBoundedInSum) {
  Options small = test_options();
  small.memory_budget = kMiB;  // Which leaves 16 MiB for control messages.
  const Runtime here(small);
  const Runtime there(test_options());
  Seen<Connection> accepted;
  Listener listener(fresh_address(), here);
  listener.set_conn_cb([&](Connection& caller) { accepted.add(caller); });
  std::vector<rIn> senders;
  const std::string message(kMaxControlBytes, 'x');
  while (senders.size() < 8) {
    rIn& sender = senders.emplace_back(Connection(listener.address(), there));
    for (int i = 0; i < 48; ++i) (void)sender.send_control_msg(message);  // 3 MiB.
  }
  const auto is_open = [](const Connection& connection) { return !connection.error(); };
  const auto all = accepted.await(8);
  EXPECT_TRUE(eventually([&] { return std::ranges::count_if(all, is_open) <= 5; }));
  for (const Connection& each : all) {
    if (!is_open(each)) {
      EXPECT_ERROR(each.error(), Errc::kLimit, "control messages");
    }
  }
}

}  // namespace rocket::test
