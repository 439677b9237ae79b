#include <filesystem>

#include "native/engine_fixture.h"
#include "rbmq/native/block_pool.h"
#include "rbmq/native/topic_links.h"
#include "rbmq/records/batch_builder.h"
#include "support/logs.h"

namespace rbmq::internal::native {
namespace {

using namespace rocket::test;  // NOLINT(google-build-using-namespace)
using namespace std::chrono_literals;

TEST(BlockPools, NeverOverlapTheirBlocksAndGetAllTheirMemoryBack) {
  BlockPool pool(100 * kKiB);
  rocketnet::internal::Random random(1);
  std::vector<BlockPool::Block> blocks(40);
  for (int i = 0; i < 5000; ++i) {
    const std::size_t index = random.below(blocks.size());
    const auto mark = static_cast<std::byte>(index);
    BlockPool::Block& block = blocks[index];
    ASSERT_EQ(std::ranges::count(block.bytes(), mark), std::ssize(block.bytes()));
    const std::size_t needed = 1 + random.below(4 * kKiB);
    block = pool.take(needed, random.below(16 * kKiB));
    if (!block) continue;
    if (i % 2 == 0) block.shrink(needed);
    ASSERT_GE(block.bytes().size(), needed);
    std::ranges::fill(block.bytes(), mark);
  }
  EXPECT_FALSE(pool.trim());
  blocks.clear();
  for (const std::size_t bytes : {64 * kKiB, 32 * kKiB, 4 * kKiB}) {
    blocks.push_back(pool.take(1, kMiB));
    EXPECT_EQ(blocks.back().bytes().size(), bytes);
  }
  EXPECT_FALSE(pool.take(1, 1));
  blocks.clear();
  EXPECT_TRUE(pool.trim());
}

TEST(AddressToFollow, KeepsAClientThatWasGivenOnlyTlsOnTls) {
  EXPECT_EQ(must(address_to_follow("tls://a:1", "tcp://b:1|tls://b:2")), "tls://b:2");
  EXPECT_EQ(must(address_to_follow("tls://a:1|tcp://a:2", "tcp://b:1")), "tcp://b:1");
  EXPECT_ERROR(address_to_follow("tls://a:1", "tcp://b:1"), Errc::kDenied, "--self");
  EXPECT_ERROR(address_to_follow("srdma://a:1", "rdma://b:1"), Errc::kDenied, "--self");
}

class Engines : public EngineTest {};
ROCKET_TEST_ON(Engines, "shm", "tcp", "sim");
class RingEngines : public EngineTest {};
ROCKET_TEST_ON(RingEngines, "shm", "sim");
class OneEngine : public EngineTest {};
ROCKET_TEST_ON(OneEngine, "shm");

TEST_P(Engines, DoNotLetLaterBatchesOvertakeARefusedOne) {
  const auto producer = open_producer();
  bool is_first = true;
  node_.before_append = [&]() -> Outcome<void> {
    if (std::exchange(is_first, false)) return refuse(Code::kNotEnoughReplicas, "too few");
    return {};
  };
  for (int i = 0; i < 3; ++i) {
    must(producer->send({.value = bytes_of(numbered_value(++sent_))}));
    producer->transmit();
  }
  flush(*producer);
  Reader reader = open_reader({StartPosition::earliest()});
  read(reader, 3);
  EXPECT_EQ(figure("refusals_total"), 1U);
}

TEST_P(Engines, StoreAndReadEachRecordOnceThroughRandomFaults) {
  const char* const seeds = std::getenv("ROCKET_TEST_SEEDS");
  const std::uint64_t steps = 600 * (seeds == nullptr ? 1 : std::stoull(seeds));
  rocketnet::internal::Random random(steps);
  node_.add_partitions(2);
  node_.commits = false;
  node_.before_append = [&]() -> Outcome<void> {
    if (random.below(30) == 0) return refuse(Code::kStorageError, "the disk is full");
    return {};
  };
  std::uint64_t reported = 0;
  const auto producer = open_producer(
      {.buffer_bytes = 256 * kKiB,
       .on_committed = [&](const CommittedRecords& records) { reported += records.count; }});
  Reader reader = open_reader();
  for (std::uint64_t step = 0; step < steps; ++step) {
    for (std::uint64_t i = random.below(8); i > 0; --i) {
      const std::string value = numbered_value(sent_ + 1, random.below(12 * kKiB));
      const std::string key = std::to_string(random.below(5));
      if (producer->send({.key = bytes_of(key), .value = bytes_of(value)})) ++sent_;
    }
    const std::uint64_t fault = random.below(100);
    if (fault < 30) node_.commit();
    if (fault == 30 || fault == 31) node_.change_terms(fault == 30);
    if (fault == 32) service_ = make_service(worker_, node_);
    if (fault >= 33 && fault < 45) node_.set_room(fault != 33);
    if (fault >= 45 && fault < 50) node_.is_cold = fault < 47;
    if (fault >= 70) reader.take();
    worker_.poll(1ms);
  }
  node_.set_room(true);
  node_.commits = true;
  ASSERT_TRUE(until([&] {
    node_.commit();
    return producer->committed() == sent_ || !producer->status();
  }));
  ASSERT_OK(producer->status());
  EXPECT_EQ(reported, sent_);
  read(reader, sent_);
  Offset stored = 0;
  for (const MemoryNode::Log& log : node_.logs) stored += log.end();
  EXPECT_EQ(stored, sent_);
}

TEST_P(Engines, ShowNoRecordBeforeItsCommit) {
  node_.commits = false;
  const auto producer = open_producer();
  Reader reader = open_reader();
  send(*producer, 1);
  ASSERT_TRUE(until([&] { return node_.logs[0].end() == 1; }));
  idle_for(20ms, {&worker_});
  EXPECT_EQ(reader.take(), 0U);
  EXPECT_EQ(producer->committed(), 0U);
  EXPECT_ERROR(service_->drain(), Errc::kWouldBlock);
  node_.commit();
  flush(*producer);
  read(reader, 1);
  EXPECT_OK(service_->drain());
}

TEST_P(Engines, SignalEachRecordToAConsumerThatWaits) {
  const auto producer = open_producer();
  Reader reader = open_reader();
  const Observer observer(reader.engine->changed(), [&] { reader.take(); });
  for (std::size_t i = 1; i <= 20; ++i) {
    send(*producer, 1);
    ASSERT_TRUE(until([&] { return reader.offsets.size() == i; }));
  }
  EXPECT_EQ(figure("pushed_bytes_total") == 0, has_rings());
  EXPECT_EQ(figure("wakes_total") > 0, has_rings());
}

TEST_P(Engines, ReadOnlyABoundedWayAhead) {
  const auto producer = open_producer();
  send(*producer, 60, 200 * kKiB);
  flush(*producer);
  Reader reader = open_reader({.from = StartPosition::earliest(), .read_ahead_bytes = 2 * kMiB});
  ASSERT_TRUE(until([&] { return figure("pushed_bytes_total") > 2 * kMiB - 64 * kKiB; }));
  idle_for(20ms, {&worker_});
  EXPECT_LT(figure("pushed_bytes_total"), 3 * kMiB);
  EXPECT_TRUE(reader.engine->is_behind());
  read(reader, 60);
  EXPECT_FALSE(reader.engine->is_behind());
}

TEST_P(RingEngines, CatchUpAfterAnOverrunAndReturnToTheRing) {
  const auto producer = open_producer();
  Reader reader = open_reader();
  reader.engine->set_waiting(false);
  send(*producer, 1);
  read(reader, 1);
  // More than the ring and the read-ahead hold together, and then a batch that no ring holds.
  send(*producer, 50, 200 * kKiB);
  flush(*producer);
  read(reader, 51);
  EXPECT_GT(figure("pushed_bytes_total"), 0U);
  node_.edit_metadata().topics["t"].config["max.message.bytes"] = "4000000";
  const auto large_producer = open_producer();
  send(*large_producer, 1, 3 * kMiB);
  read(reader, 52);

  ASSERT_TRUE(until([&] { return figure("ring_readers") == 1; }));
  const std::uint64_t pushed = figure("pushed_bytes_total");
  for (std::size_t i = 1; i <= 25; ++i) {
    send(*producer, 1, 200 * kKiB);
    read(reader, 52 + i);
  }
  EXPECT_EQ(figure("pushed_bytes_total"), pushed);
  reader.engine.reset();
  EXPECT_TRUE(until([&] { return figure("ring_bytes") == 0; }));
}

TEST_P(OneEngine, DistrustsACopyOfWhatWasOverwrittenSinceItsNotification) {
  const auto producer = open_producer();
  Worker slow;
  Reader reader{ConsumerEngine::open(slow, setup(), "t", {})};
  const Workers both{&worker_, &slow};
  ASSERT_TRUE(eventually([&] { return reader.engine->ready(); }, both));
  idle_for(10ms, both);
  // Eight of these batches fill the ring exactly, so a later one lies whole where the first was.
  constexpr std::size_t kValueBytes = (kMaxTailBytes - kTailRingAt) / 8 - 72;
  for (int i = 0; i < 9; ++i) {
    send(*producer, 1, kValueBytes);
    flush(*producer);
  }
  ASSERT_EQ(figure("ring_copied_bytes_total"), (kMaxTailBytes - kTailRingAt) / 8 * 9);
  ASSERT_TRUE(eventually(
      [&] {
        slow.poll();
        slow.poll();
        reader.take();
        return !reader.offsets.empty() && reader.offsets.back() == 8;
      },
      both));
  EXPECT_EQ(reader.offsets.size(), 9U);
}

TEST_P(OneEngine, CopiesARecordOnceForManyReadersAndDoesNotWakeThemForEach) {
  const auto producer = open_producer();
  std::deque<Reader> readers;
  std::deque<Observer> observers;
  for (int i = 0; i < 20; ++i) {
    Reader& reader = readers.emplace_back(open_reader());
    observers.emplace_back(reader.engine->changed(), [&reader] { reader.take(); });
  }
  for (std::size_t i = 1; i <= 50; ++i) {
    send(*producer, 1);
    ASSERT_TRUE(until([&] {
      return std::ranges::all_of(readers, [&](Reader& one) { return one.offsets.size() == i; });
    }));
  }
  EXPECT_EQ(figure("ring_copied_bytes_total"), figure("produced_bytes_total"));
  EXPECT_EQ(figure("pushed_bytes_total"), 0U);
  EXPECT_LT(figure("wakes_total"), 20U * 25);
}

TEST_P(OneEngine, GivesItsBuffersBackWhenIdle) {
  const auto regions = [] {
    const std::filesystem::directory_iterator descriptors("/proc/self/fd");
    return std::count_if(begin(descriptors), end(descriptors), [](const auto& entry) {
      std::error_code closed;
      return read_symlink(entry.path(), closed).string().starts_with("/memfd:rocket-region");
    });
  };
  const auto producer = open_producer();
  Reader reader = open_reader();
  const auto idle = regions();
  send(*producer, 1);
  read(reader, 1);
  EXPECT_GT(regions(), idle);
  EXPECT_TRUE(until([&] {
    idle_for(100ms, {&worker_});
    return regions() <= idle;
  }));
  send(*producer, 1);
  read(reader, 2);
}

TEST_P(OneEngine, WaitsForTheDiskAndThenGoesOn) {
  const auto producer = open_producer({.buffer_bytes = 64 * kKiB});
  node_.set_room(false);
  send(*producer, 10);
  ASSERT_TRUE(until([&] { return producer->hindrance().code() == Errc::kTimeout; }));
  EXPECT_CONTAINS(producer->hindrance().message(), "disk");
  const std::string value(1000, 'x');
  while (producer->send({.value = bytes_of(value)})) ASSERT_LT(producer->taken(), 80U);
  EXPECT_EQ(node_.logs[0].end(), 0);
  node_.set_room(true);
  flush(*producer);
  EXPECT_EQ(node_.logs[0].end(), producer->taken());
}

TEST_P(OneEngine, GivesUpWithTheBrokersReason) {
  ClientSetup impatient = setup();
  impatient.give_up_after = 1ms;
  impatient.first_call_for = kTimeout;
  const auto producer = ProducerEngine::open(worker_, impatient, "t", {});
  Reader reader{ConsumerEngine::open(worker_, impatient, "t", {.paused = true})};
  send(*producer, 1);
  ASSERT_TRUE(until([&] { return producer->committed() == 1 || !producer->status(); }));
  ASSERT_OK(producer->status());
  node_.before_append = []() -> Outcome<void> { return refuse(Code::kStorageError, "disk full"); };
  send(*producer, 1);
  ASSERT_TRUE(until([&] { return !producer->status(); }));
  EXPECT_ERROR(producer->status(), Errc::kSystem, "disk full");
  EXPECT_EQ(producer->committed(), 1U);

  node_.is_cold = true;
  node_.damaged_from = 0;
  reader.engine->seek(0, 0);
  ASSERT_TRUE(until([&] { return reader.take() > 0 || !reader.engine->status(); }));
  EXPECT_ERROR(reader.engine->status(), Errc::kLost, "a file is damaged");
}

TEST_P(OneEngine, CountsWhatRetentionRemovedAndFollowsNewPartitions) {
  const LogCapture log;
  const auto producer = open_producer();
  send(*producer, 10);
  flush(*producer);
  node_.logs[0].start = 4;
  Reader reader = open_reader({StartPosition::at(Offset{1})});
  read(reader, 6);
  EXPECT_EQ(reader.offsets.front(), 4);
  EXPECT_EQ(reader.engine->skipped(), 3U);
  EXPECT_TRUE(log.has("offsets 1 to 3 of partition 0"));

  node_.add_partitions(1);
  while (node_.logs[1].end() == 0 && sent_ < 1000) {
    send(*producer, 1);
    flush(*producer);
  }
  read(reader, sent_ - 4);
  EXPECT_EQ(reader.engine->positions(), std::vector({node_.logs[0].end(), Offset{1}}));
}

TEST_P(OneEngine, ResumesAPartitionThatWasAddedMeanwhileFromItsStart) {
  node_.add_partitions(1);
  const auto producer = open_producer({.keeps_order = true, .order_seed = 1});
  send(*producer, 3);
  flush(*producer);
  EXPECT_EQ(open_reader({.offsets = {0}}).engine->positions(), std::vector<Offset>({0, 0}));
  EXPECT_EQ(open_reader({.offsets = {0, -1}}).engine->positions(), std::vector<Offset>({0, 3}));
}

TEST_P(OneEngine, FailsIfRecordsThatItHasReadAreLostAndOthersTakeTheirOffsets) {
  const auto producer = open_producer();
  Reader reader = open_reader();
  send(*producer, 2);
  read(reader, 2);
  node_.logs[0].committed = 0;
  node_.change_terms(true);
  const std::array<Record, 3> records{};
  ASSERT_TRUE(node_.leader("t", 0).value()->append(bytes_of(make_batch(records, 0))));
  ASSERT_TRUE(until([&] { return reader.take() > 0 || !reader.engine->status(); }));
  EXPECT_ERROR(reader.engine->status(), Errc::kLost, "from offset 0 on");
}

TEST_P(OneEngine, AsksAgainBeforeBelievingThatAnOffsetIsPastTheEndInACluster) {
  node_.edit_metadata().brokers[2].endpoints.address = fresh_address();
  const auto producer = open_producer();
  Reader valid{ConsumerEngine::open(worker_, setup(), "t", {.offsets = {1}})};
  ASSERT_TRUE(until([&] {
    return valid.engine->hindrance().code() == Errc::kNotFound || !valid.engine->status();
  }));
  const std::array<Record, 1> records{};
  ASSERT_TRUE(node_.leader("t", 0).value()->append(bytes_of(make_batch(records, 0))));
  ASSERT_TRUE(until([&] { return valid.engine->ready() || !valid.engine->status(); }));
  EXPECT_OK(valid.engine->status());
  EXPECT_ERROR(open_reader({.offsets = {2}}).engine->status(), Errc::kNotFound, "past the end");
}

TEST_P(OneEngine, ReadsNothingWhilePaused) {
  const auto producer = open_producer();
  send(*producer, 10);
  flush(*producer);
  Reader reader = open_reader({.from = StartPosition::earliest(), .paused = true});
  EXPECT_EQ(figure("consumers"), 0U);
  reader.engine->seek(0, 7);
  ASSERT_TRUE(until([&] {
    return reader.engine->take([](auto&) { return false; }) == 0 && figure("ring_readers") == 1;
  }));
  reader.engine->pause(0);
  EXPECT_TRUE(until([&] { return figure("ring_bytes") == 0; }));
  EXPECT_EQ(reader.take(), 0U);
  reader.engine->seek(0, 8);
  read(reader, 2);
  EXPECT_EQ(reader.offsets.front(), 8);
}

TEST_P(OneEngine, FailsWhenTheTopicOrTheBrokerIsAnotherOne) {
  const auto producer = open_producer();
  Reader reader = open_reader();
  node_.edit_metadata().topics["t"].id = 8;
  ASSERT_TRUE(until([&] { return !producer->status() && !reader.engine->status(); }));
  EXPECT_ERROR(producer->status(), Errc::kNotFound, "another was made");
  EXPECT_ERROR(reader.engine->status(), Errc::kNotFound, "another was made");

  const auto second = open_producer();
  node_.edit_metadata().cluster_id = "other";
  service_ = make_service(worker_, node_);
  ASSERT_TRUE(until([&] { return !second->status(); }));
  EXPECT_ERROR(second->status(), Errc::kNotFound, "another broker");
}

TEST_P(OneEngine, EndsOnlyTheConnectionOfAClientThatBreaksTheProtocol) {
  const auto producer = open_producer();
  const std::string value = numbered_value(0);
  const std::array records{Record{.value = bytes_of(value)}};
  const std::string batch = make_batch(records, 0);
  const std::vector<std::function<void(MessageLink&)>> faults{
      [](MessageLink& link) { link.send(static_cast<std::uint16_t>(Message::kCredit), {}); },
      [](MessageLink& link) { send_message(link, Message::kCredit, {.value = 1}); },
      [](MessageLink& link) { send_message(link, Message::kTail, {}); },
      [](MessageLink& link) {
        send_message(link, Message::kSubscribe, {0, 1});
      },
      [&](MessageLink& link) {
        send_message(link, Message::kProduce, {9, 1}, bytes_of(batch));
      },
      [&](MessageLink& link) {
        for (std::size_t i = 0; i <= kBatchesInFlight; ++i)
          send_message(link, Message::kProduce, {0, 1}, bytes_of(batch));
      }};
  for (const auto& fault : faults) {
    RawClient client;
    open_raw(client, worker_);
    fault(*client.link);
    ASSERT_TRUE(until([&] { return client.error.has_value(); }));
    EXPECT_ERROR(client.error, Errc::kProtocol);
  }
  RawClient client;
  open_raw(client, worker_);
  send_message(*client.link, Message::kProduce, {0, 1}, bytes_of("this is no batch"));
  EXPECT_TRUE(until([&] { return client.heard.back() == Message::kRefused; }));
  send(*producer, 1);
  flush(*producer);
  EXPECT_EQ(figure("disconnects_total"), faults.size());
  EXPECT_EQ(node_.logs[0].end(), kBatchesInFlight + 1);
}

TEST_P(OneEngine, CutsOffClientsThatDoNotReadOnceOthersNeedTheirMemory) {
  node_.edit_metadata().topics["t"].config["max.message.bytes"] = "20000000";
  const auto producer = open_producer();
  send(*producer, 1, 17 * kMiB);
  flush(*producer);
  Worker unpolled;
  std::deque<RawClient> clients(10);
  for (RawClient& client : clients) open_raw(client, unpolled);
  for (RawClient& client : clients) {
    send_message(*client.link, Message::kSubscribe, {0, 1},
                 rocketnet::internal::encode(Subscription{StartPosition::Kind::kEarliest}));
    client.link->connection().flush();
  }
  ASSERT_TRUE(until([&] { return figure("consumers") + figure("disconnects_total") == 10; }));
  EXPECT_LT(figure("unsent_bytes"), (128 + 18) * kMiB);
  Reader reader = open_reader({StartPosition::earliest()});
  read(reader, 1);
  EXPECT_GT(figure("disconnects_total"), 0U);
}

}  // namespace
}  // namespace rbmq::internal::native
