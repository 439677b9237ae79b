#include "rbmq/groups/state_topic.h"

#include "queues/helpers.h"
#include "rbmq/records/batch_builder.h"

namespace rocket::test::queues {
namespace {

using namespace rbmq::internal;
using rbmq::Bytes;
using rbmq::Offset;
using rocketnet::bytes_of;
template <class T>
using Callback = std::function<void(rbmq::internal::Outcome<T>)>;
using Status = rbmq::internal::Outcome<void>;

/// A term whose commits and end the test decides.
struct ScriptedLeader final : replication::Leader {
  explicit ScriptedLeader(Worker& worker)
      : reads(worker, [this] { read_done(std::move(slice)); }) {}

  [[nodiscard]] const Status& status() const override { return state; }
  [[nodiscard]] Status can_commit() const override { return state ? ability : state; }
  Signal& changed() override { return signal; }
  [[nodiscard]] Epoch epoch() const override { return 0; }
  [[nodiscard]] Offset start_offset() const override { return 0; }
  [[nodiscard]] Offset committed() const override { return commit; }
  [[nodiscard]] Offset end_offset() const override { return end; }
  [[nodiscard]] std::uint64_t size_bytes() const override { return 0; }
  [[nodiscard]] const log::TopicConfig& config() const override { return settings; }

  rbmq::internal::Outcome<log::Appended> append(Bytes batch) override {
    std::string& copy = batches[end] = rocketnet::text_of(batch);
    place_batch(std::as_writable_bytes(std::span(copy)), end, 0);
    const Offset base = std::exchange(end, read_batch_header(bytes_of(copy))->end_offset());
    return log::Appended{base, end};
  }
  Pending read(Offset from, std::size_t /*max_bytes*/, Callback<log::Slice> done) override {
    const Bytes batch = bytes_of(batches.at(from));
    slice = {batch, nullptr, read_batch_header(batch)->end_offset()};
    reads.schedule();
    return read_done.bind(std::move(done));
  }

  std::optional<log::Slice> try_read(Offset, std::size_t) override { return {}; }
  Pending find_time(Millis, std::function<void(log::PartitionLog::Found)>) override { return {}; }
  [[nodiscard]] log::EpochEnd end_of_epoch(Epoch) const override { return {}; }
  Pending delete_before(Offset, Callback<Offset>) override { return {}; }

  Status state;
  Status ability;
  Signal signal;
  Offset commit = 0;
  Offset end = 0;
  log::TopicConfig settings;
  std::map<Offset, std::string> batches;
  log::Slice slice;
  Completion<rbmq::internal::Outcome<log::Slice>> read_done;
  Deferred reads;
};

/// Broker 1, which leads the one partition of the topic "state".
struct ScriptedNode final : replication::Node {
  void accept(rocketnet::Connection) override {}
  [[nodiscard]] const rbmq::Result<void>& joined() const override { return success; }
  [[nodiscard]] BrokerId id() const override { return 1; }
  [[nodiscard]] const replication::Metadata& metadata() const override { return view; }
  Signal& changed() override { return signal; }
  [[nodiscard]] rbmq::Result<void> check_health() const override { return {}; }
  rbmq::internal::Outcome<std::shared_ptr<replication::Leader>> leader(std::string_view,
                                                                       PartitionIndex) override {
    return term->status().map([&]() -> std::shared_ptr<replication::Leader> { return term; });
  }
  [[nodiscard]] bool has_room() const override { return true; }
  Signal& room() override { return signal; }
  Pending create_topic(replication::TopicRequest, Done) override { return {}; }
  Pending delete_topic(std::string, Done) override { return {}; }
  Pending add_partitions(replication::TopicRequest, Done) override { return {}; }
  Pending change_config(std::string, std::function<Status(ConfigMap&)>, bool, Done) override {
    return {};
  }
  Pending retire(BrokerId, Done) override { return {}; }

  rbmq::Result<void> success;
  replication::Metadata view{"", {}, {{"state", {1, {}, true, {{{1}, {1}, 1}}}}}};
  Signal signal;
  std::shared_ptr<ScriptedLeader> term;
};

class StateTopicTest : public testing::Test, private groups::StateTopic::Owner {
 protected:
  using Events = std::vector<std::string>;

  StateTopicTest() {
    node_.term = leader_;
    topic_ = groups::StateTopic::open(worker_, node_, "state", *this);
  }

  /// Lets the topic hear of a change, and returns what has happened since the last call.
  Events turn() {
    leader_->signal.notify();
    while (worker_.poll() > 0) continue;
    return std::exchange(events_, {});
  }

  /// It has no record if `value` is empty.
  void write(const std::string& name, std::string_view value = "v") {
    const rbmq::Record record{bytes_of(name), bytes_of(value)};
    writes_.push_back(
        topic_->write(0, {&record, value.empty() ? 0U : 1U}, [this, name](const Status& outcome) {
          events_.push_back(
              name +
              (outcome ? " ok" : " " + std::to_string(static_cast<int>(outcome.error().code))));
        }));
  }

  Worker worker_;
  const std::shared_ptr<ScriptedLeader> leader_ = std::make_shared<ScriptedLeader>(worker_);
  ScriptedNode node_;
  std::unique_ptr<groups::StateTopic> topic_;

 private:
  void load(PartitionIndex /*partition*/, const rbmq::StoredRecord& record) override {
    events_.push_back("load " + std::string(rocketnet::text_of(*record.key)));
  }
  void loaded(PartitionIndex /*partition*/) override { events_.emplace_back("loaded"); }
  void unload(PartitionIndex /*partition*/) override { events_.emplace_back("unload"); }

  Events events_;
  std::vector<Pending> writes_;
};

TEST_F(StateTopicTest, ServesOnlyOnceItHasLoadedWhatAnEarlierTermLeft) {
  for (const std::string_view key : {"a", "b"}) {
    const rbmq::Record record{bytes_of(key), bytes_of("v")};
    ASSERT_TRUE(leader_->append(bytes_of(make_batch({&record, 1}, 0))));
  }
  leader_->commit = 1;
  EXPECT_EQ(turn(), Events{"load a"});
  EXPECT_TRUE(topic_->loading());
  EXPECT_EQ(topic_->partition_of("group").error().code, Code::kCoordinatorLoadInProgress);
  leader_->commit = 2;
  EXPECT_EQ(turn(), (Events{"load b", "loaded"}));
  EXPECT_FALSE(topic_->loading());
  EXPECT_EQ(topic_->partition_of("group").value(), 0);
}

TEST_F(StateTopicTest, TheWritesOfOneTurnShareABatchAndEndInOrder) {
  turn();
  write("a");
  write("large", std::string(groups::StateTopic::kMaxWriteBytes, 'x'));
  write("barrier", "");
  write("b");
  EXPECT_EQ(turn(), Events{});
  EXPECT_EQ(leader_->batches.size(), 1U);
  leader_->commit = leader_->end;
  EXPECT_EQ(turn(), (Events{"a ok", "large 10", "barrier ok", "b ok"}));
}

TEST_F(StateTopicTest, ADeposedCoordinatorConfirmsOnlyWhatWasCommitted) {
  turn();
  write("a");
  turn();
  write("b");
  write("barrier", "");
  turn();
  leader_->commit = 1;
  leader_->state = refuse(Code::kNotLeaderOrFollower, "deposed");
  EXPECT_FALSE(topic_->partition_of("group"));
  write("c");
  EXPECT_EQ(turn(), (Events{"a ok", "b 16", "barrier 16", "c 16", "unload"}));
  write("d", "");
  EXPECT_EQ(turn(), Events{"d 16"});
}

TEST_F(StateTopicTest, LoadsAgainOnlyAfterAWriteThatMayYetBeCommitted) {
  turn();
  const Status unable = refuse(Code::kNotEnoughReplicasAfterAppend, "too few");
  leader_->ability = unable;
  write("a");
  EXPECT_EQ(turn(), Events{"a 15"});
  EXPECT_EQ(leader_->end, 0);

  leader_->ability = {};
  write("b");
  turn();
  leader_->ability = unable;
  EXPECT_EQ(turn(), (Events{"b 15", "unload"}));
  EXPECT_EQ(topic_->partition_of("group").error().code, Code::kCoordinatorNotAvailable);
  leader_->ability = {};
  leader_->commit = leader_->end;
  EXPECT_EQ(turn(), (Events{"load b", "loaded"}));
}

}  // namespace
}  // namespace rocket::test::queues
