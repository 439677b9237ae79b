// Subscribers' groups on stored topics.

#include "bridge/fixture.h"

namespace rocket::test {

class BridgeGroups : public WithStoredTopics {
 protected:
  Result<std::uint64_t> delete_group(std::string_view pattern, bool discard = false) {
    return Broker::delete_group(address(), pattern, "g", discard, Runtime(test_options()));
  }
  void create_group(std::string_view pattern) {
    must(Broker::create_group(address(), pattern, "g", Runtime(test_options())));
  }
};
ROCKET_TEST_ON_THREADS(BridgeGroups);

TEST_P(BridgeGroups, MembersShareEveryRecordFromTheOldest) {
  create("jobs", {.partitions = 2});
  produce(address(), "jobs", numbered("a", 500));
  const auto one = reader({"jobs"}, {.group = "g"});
  const auto two = reader({"jobs"}, {.group = "g"});
  Publisher sender = publisher();
  EXPECT_OK(sender.wait_for_subscribers("jobs", 2, kTimeout));
  publish_all(sender, "jobs", numbered("b", 1500));
  ASSERT_TRUE(eventually([&] { return one->messages.size() + two->messages.size() >= 2000; }));
  EXPECT_ERROR(delete_group("jobs", true), Errc::kExists);
  must(one->subscriber->unsubscribe("jobs"));
  must(two->subscriber->unsubscribe("jobs"));
  Strings all = one->messages.all();
  std::ranges::copy(two->messages.all(), std::back_inserter(all));
  EXPECT_EQ(all.size(), 2000U);
  EXPECT_TRUE(sorted(starting_with("jobs:a", all)) == sorted(numbered("jobs:a", 500)));
  EXPECT_TRUE(sorted(starting_with("jobs:b", all)) == sorted(numbered("jobs:b", 1500)));
  EXPECT_EQ(must(delete_group("jobs")), 0U);
}

TEST_P(BridgeGroups, OnlyWhatWasNotAcknowledgedComesAgainAfterARestart) {
  create("jobs");
  create_group("jobs");
  produce(address(), "jobs", {"0", "1", "2"});
  {
    const auto first = reader({"jobs"}, {.group = "g", .auto_acknowledge = false});
    must(first->subscriber->acknowledge(first->heads.await(3).at(1).receipt));
    must(first->subscriber->unsubscribe("jobs"));
  }
  EXPECT_OK(broker->drain(kTimeout));
  restart();
  EXPECT_ERROR(delete_group("jobs"), Errc::kExists);
  const auto second = reader({"jobs"}, {.group = "g"});
  EXPECT_EQ(second->messages.await(2), (Strings{"jobs:0", "jobs:2"}));

  // The member comes back by itself, and has no gap to report.
  EXPECT_OK(broker->drain(kTimeout));
  restart();
  produce(address(), "jobs", {"3"});
  EXPECT_EQ(second->messages.await(3), (Strings{"jobs:0", "jobs:2", "jobs:3"}));
}

TEST_P(BridgeGroups, ALoneMemberIsDealtAgainWhatItLeftUnacknowledged) {
  create("jobs");
  produce(address(), "jobs", {"job"});
  const auto member = reader(
      {"jobs"}, {.group = "g", .prefetch = 1, .auto_acknowledge = false, .ack_timeout = 200ms});
  const std::vector<Message> heads = member->heads.await(2);
  EXPECT_TRUE(heads.at(1).redelivered);
  must(member->subscriber->acknowledge(heads.at(0).receipt));
  must(member->subscriber->unsubscribe("jobs"));
  EXPECT_EQ(must(delete_group("jobs")), 0U);
  EXPECT_EQ(member->outages.size(), 0U);
}

TEST_P(BridgeGroups, AStuckMemberLosesItsRecordsToAnother) {
  create("jobs");
  const auto stuck = reader({"jobs"}, {.group = "g", .ack_timeout = 200ms});
  stuck->paused = true;
  const std::uint64_t sent = broker->statistics().messages_sent;
  produce(address(), "jobs", {"job"});
  ASSERT_TRUE(eventually([&] { return broker->statistics().messages_sent > sent; }));
  const auto other = reader({"jobs"}, {.group = "g"});
  EXPECT_EQ(other->messages.await(1), Strings{"jobs:job"});
  EXPECT_TRUE(other->heads.all().at(0).redelivered);
}

TEST_P(BridgeGroups, AnOlderGroupKeepsWhatItHeldAndThenGetsTheRecords) {
  create_group("jobs");
  Publisher sender = publisher();
  publish_all(sender, "jobs", {"in memory"});
  create("jobs");
  publish_all(sender, "jobs", {"stored"});
  EXPECT_ERROR(delete_group("jobs"), Errc::kExists);
  const auto member = reader({"jobs"}, {.group = "g"});
  EXPECT_EQ(member->messages.await(2), (Strings{"jobs:in memory", "jobs:stored"}));

  // The member stays through the topic's deletion and its return.
  must(admin().remove("jobs"));
  publish_all(sender, "jobs", {"in memory again"});
  create("jobs");
  publish_all(sender, "jobs", {"stored again"});
  EXPECT_EQ(member->messages.await(4),
            prefixed("jobs:", {"in memory", "stored", "in memory again", "stored again"}));
  EXPECT_EQ(member->outages.size(), 0U);
}

TEST_P(BridgeGroups, DiscardingCountsBothKindsOfMessage) {
  create_group("jobs");
  Publisher sender = publisher();
  publish_all(sender, "jobs", {"in memory"});
  create("jobs");
  create_group("jobs");
  publish_all(sender, "jobs", {"stored", "too"});
  EXPECT_EQ(must(delete_group("jobs", true)), 3U);
  EXPECT_ERROR(delete_group("jobs"), Errc::kNotFound);
}

TEST_P(BridgeGroups, AFullGroupOnAWildcardHoldsNobodyBackAndCatchesUp) {
  settings.queue_bytes = 64 * kKiB;
  settings.group_grace = {};
  restart();
  create("jobs.a");
  produce(address(), "jobs.a", {"too early"});
  create_group("jobs.*");
  const auto plain = reader({"jobs.a"});
  const Strings sent = numbered("", 300, 4 * kKiB);
  Publisher sender = publisher();
  publish_all(sender, "jobs.a", sent);
  EXPECT_TRUE(plain->messages.await(300) == prefixed("jobs.a:", sent));
  const auto member = reader({"jobs.*"}, {.group = "g"});
  EXPECT_TRUE(member->messages.await(300) == prefixed("jobs.a:", sent));
}

}  // namespace rocket::test
