// Queue groups on a topic that changes under them. The tests put a broker together themselves, so
// that they can reach its node.

#include <deque>

#include "cluster/coordination_store.h"
#include "queues/helpers.h"
#include "rbmq/groups/queue_context.h"
#include "rbmq/groups/queue_records.h"
#include "rbmq/groups/queue_service.h"
#include "rbmq/native/service.h"
#include "rbmq/records/batch_builder.h"
#include "storage/file_system.h"

namespace rocket::test::queues {
namespace {

using namespace rbmq::internal;
using rbmq::Offset;
using rocketnet::bytes_of;

class ChangingTopic : public testing::Test {
 protected:
  ChangingTopic() {
    thread_.run([this](Worker& worker) {
      listener_ = must(worker.listen(address_,
                                     [this](rocketnet::Connection connection) {
                                       LinkService& service =
                                           connection.tag() == kQueueTag ? *queues_ : *native_;
                                       service.accept(std::move(connection));
                                     },
                                     {network_options()}));
      node_ = must(replication::Node::open(
          worker, {&rocketnet::storage::local_file_system(), folder_.path(), {}, {address_}}, {}));
    });
    EXPECT_TRUE(holds([&] { return node_->joined().has_value(); }));
    thread_.run([this](Worker& worker) { native_ = native::make_service(worker, *node_); });
    restart_queues();
  }
  ~ChangingTopic() override { thread_.stop(); }

  /// Waits for a condition, which runs on the broker's thread.
  bool holds(const std::function<bool()>& condition) {
    return eventually([&] {
      bool result = false;
      thread_.run([&](Worker&) { result = condition(); });
      if (!result) idle_for(5ms);
      return result;
    });
  }

  /// Makes a call of the node's, and waits for its success.
  template <class Call>
  void call(const Call& start) {
    Pending pending;
    std::optional<bool> succeeded;
    thread_.run([&](Worker&) {
      pending = start([&](const auto& outcome) { succeeded = outcome.has_value(); });
    });
    EXPECT_TRUE(holds([&] { return succeeded.has_value(); }));
    thread_.run([&](Worker&) { pending = {}; });
    EXPECT_EQ(succeeded, true);
  }

  void create_topic(const ConfigMap& config = {}) {
    call([&](auto done) { return node_->create_topic({"jobs", 1, 1, {}, config}, done); });
  }

  void delete_before(Offset offset) {
    call([&](auto done) { return node_->leader("jobs", 0).value()->delete_before(offset, done); });
  }

  void restart_queues(const std::function<void()>& meanwhile = [] {}) {
    thread_.run([&](Worker& worker) {
      queues_.reset();
      meanwhile();
      queues_ = groups::QueueService::open(worker, *node_, {address_, network_options()});
    });
  }

  /// Adds records to the group's state behind the service's back. Call it inside `restart_queues`.
  void store(std::span<const rbmq::Record> records) {
    const auto home = static_cast<PartitionIndex>(rbmq::partition_of(bytes_of("jobs/workers"), 8));
    const auto leader = node_->leader(kQueueStateTopic, home).value();
    EXPECT_TRUE(leader->append(bytes_of(make_batch(records, 0))));
  }

  bool position_becomes(Offset offset) {
    return holds([&] {
      const auto positions = queues_->positions();
      return !positions.empty() && positions.front().offset == offset;
    });
  }

  const std::string address_ = fresh_address("shm");
  const TempDir folder_;
  WorkerThread thread_;
  std::unique_ptr<replication::Node> node_;
  std::unique_ptr<LinkService> native_;
  std::unique_ptr<groups::QueueService> queues_;
  rocketnet::Listener listener_;
};

TEST_F(ChangingTopic, AddedPartitionsAreReadFromTheirStart) {
  create_topic();
  QueueMember member = join(address_, {.group = {rbmq::StartPosition::latest()}});
  produce(address_, 0, 10);
  member.hand_back(must(member.receive(kTimeout)).ticket);
  EXPECT_EQ(sorted(finish(member, 10)), numbers_from(0, 10));
  call([&](auto done) { return node_->add_partitions({"jobs", 3}, done); });
  produce(address_, 10, 40);
  std::vector<std::uint64_t> tickets(30);
  for (std::uint64_t& ticket : tickets) ticket = must(member.receive(kTimeout)).ticket;
  for (const std::uint64_t ticket : tickets) member.hand_back(ticket);
  EXPECT_EQ(sorted(finish(member, 30)), numbers_from(10, 40));

  ASSERT_OK(member.leave(kTimeout));
  call([&](auto done) { return node_->add_partitions({"jobs", 5}, done); });
  produce(address_, 40, 70);
  member = join(address_);
  EXPECT_EQ(sorted(finish(member, 30)), numbers_from(40, 70));
}

TEST_F(ChangingTopic, RetentionMayOvertakeTheGroup) {
  create_topic();
  for (int first = 0; first < 100; first += 25) produce(address_, first, first + 25);
  must(join(address_, {.prefetch = 4}).receive(kTimeout));
  delete_before(50);
  restart_queues();
  QueueMember member = join(address_);
  EXPECT_EQ(finish(member, 49), numbers_from(50, 99));

  // No record follows the one that is wanted again.
  const std::uint64_t last = must(member.receive(kTimeout)).ticket;
  delete_before(100);
  member.hand_back(last);
  EXPECT_TRUE(position_becomes(100));
}

TEST_F(ChangingTopic, CompactionMayRemoveWhatTheGroupHasYetToFinish) {
  create_topic({{"cleanup.policy", "compact"}, {"segment.ms", "1"}});
  produce(address_, 0, 10);
  must(join(address_, {.prefetch = 5}).receive(kTimeout));
  produce(address_, 2, 4);
  produce(address_, 8, 9);
  const std::vector<int> kept{0, 1, 4, 5, 6, 7, 9, 2, 3, 8};
  ASSERT_TRUE(eventually([&] {
    auto consumer = must(rbmq::Consumer::connect(
        address_, "jobs", {rbmq::StartPosition::earliest()}, stored_options()));
    std::vector<int> numbers;
    while (must(consumer.poll([&](const auto& record) { numbers.push_back(number_of(record)); },
                              100ms)) > 0) {
    }
    return numbers == kept;
  }));
  QueueMember member = join(address_);
  EXPECT_EQ(sorted(finish(member, 10)), numbers_from(0, 10));
  EXPECT_TRUE(position_becomes(13));
}

TEST_F(ChangingTopic, AGroupThatIsPastTheEndOfItsTopicGoesBack) {
  create_topic();
  produce(address_, 0, 3);
  must(rbmq::create_queue_group(address_, "jobs", "other", {}, stored_options()));
  ASSERT_TRUE(holds([&] {
    const auto home = static_cast<PartitionIndex>(rbmq::partition_of(bytes_of("jobs/workers"), 8));
    return node_->leader(kQueueStateTopic, home).has_value();
  }));
  restart_queues([&] {
    groups::GroupWriter writer(1);
    writer.put_info({1, node_->metadata().topics.at("jobs").id, "jobs", "workers", "dead"});
    writer.put_end(0, 10);
    const groups::Unfinished open[] = {{2}, {7}};
    writer.put_page(0, 0, open);
    store(writer.records());
  });
  QueueMember member = join(address_);
  EXPECT_TRUE(holds([&] {
    const groups::GroupPosition position = queues_->positions().back();
    return position.group == "workers" && position.finished_beyond == 0;
  }));
  produce(address_, 3, 12);
  EXPECT_EQ(sorted(finish(member, 10)), numbers_from(2, 12));
}

TEST_F(ChangingTopic, OfTwoStoredGroupsWithOneNameTheLaterIsKept) {
  create_topic();
  produce(address_, 0, 5);
  must(rbmq::create_queue_group(address_, "jobs", "workers", {}, stored_options()));
  restart_queues([&] {
    groups::GroupWriter writer(UINT64_MAX);
    writer.put_info(
        {UINT64_MAX, node_->metadata().topics.at("jobs").id, "jobs", "workers", "dead"});
    writer.put_end(0, 4);
    store(writer.records());
  });
  const auto remove = [&] {
    return rbmq::delete_queue_group(address_, "jobs", "workers", true, stored_options());
  };
  EXPECT_EQ(must(remove()), 1U);
  restart_queues();
  EXPECT_ERROR(remove(), Errc::kNotFound);
}

TEST_F(ChangingTopic, StateOfALaterFormatIsRefused) {
  create_topic();
  must(rbmq::create_queue_group(address_, "jobs", "workers", {}, stored_options()));
  const rbmq::Record later{bytes_of("key"), bytes_of("\2")};
  restart_queues([&] { store({&later, 1}); });
  EXPECT_ERROR(QueueMember::join(address_, "jobs", "workers", {}, stored_options()),
               Errc::kUnsupported, "upgrade");
}

TEST_F(ChangingTopic, ABrokerRefusesAGroupPastItsLimit) {
  create_topic();
  const auto create = [&](const std::string& name) {
    return rbmq::create_queue_group(address_, "jobs", name, {}, stored_options());
  };
  ASSERT_OK(create("workers"));
  restart_queues([&] {
    const TopicId topic = node_->metadata().topics.at("jobs").id;
    std::deque<groups::GroupWriter> writers;
    std::vector<rbmq::Record> records;
    for (groups::GroupId id = 2; id < groups::kMaxGroups; ++id) {
      writers.emplace_back(id).put_info({id, topic, "jobs", std::to_string(id), "dead"});
      records.push_back(writers.back().records().front());
    }
    store(records);
  });
  ASSERT_OK(create("workers"));  // It waits for them to be loaded.
  EXPECT_OK(create("last"));
  EXPECT_ERROR(create("surplus"), Errc::kLimit, "10000");
}

TEST_F(ChangingTopic, AGroupReadsNoFurtherAtItsLimitOfUnfinishedRecords) {
  constexpr int kLimit = groups::kMaxUnfinished;
  create_topic();
  produce(address_, 0, kLimit + 2);
  QueueMember member = join(address_, {.prefetch = 4096, .ack_timeout = 0s});
  const std::uint64_t first = must(member.receive(kTimeout)).ticket;
  for (int i = 1; i < kLimit; ++i) member.hand_back(must(member.receive(kTimeout)).ticket, 24h);
  ASSERT_OK(member.flush(kTimeout));
  EXPECT_ERROR(member.receive(50ms), Errc::kTimeout);
  member.acknowledge(first);
  EXPECT_EQ(finish(member, 2), numbers_from(kLimit, kLimit + 2));
}

}  // namespace
}  // namespace rocket::test::queues
