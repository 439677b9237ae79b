// Tables and hashed keys share the memory of a direct store.

#include <sys/resource.h>

#include "direct/direct_shard.h"
#include "memory/measured_node.h"
#include "server/node_server.h"
#include "tables/table_rig.h"

namespace nessie::test {
namespace {

constexpr std::size_t kSharedValueBytes = 2000;

/// ADDRESS: takes a lease, and waits to be killed.
ROCKET_ROLE(lease_holder) {
  Client client = connect(arguments.at(0));
  must(client.put("leased", ""));
  must(client.erase("leased"));
  std::puts("ready");
  while (std::getchar() != EOF) continue;
  return 0;
}

/// As `put_keys`, but one at a time, so that exactly those before the refused one are there.
std::uint64_t fill_table(const Table& table, std::uint64_t first, std::uint64_t end) {
  for (; first < end; ++first) {
    const Contents one = numbered_contents(first, first + 1, kSharedValueBytes);
    const Result<Version> put = table.put(one.begin()->first, one.begin()->second);
    if (!put && put.error().code() == Errc::kNoMemory) break;
    must(put);
  }
  return first;
}

/// Erases all but every `step`th key of the table and of `contents`.
void thin_table(const Table& table, Contents& contents, unsigned step) {
  unsigned number = 0;
  std::erase_if(contents, [&](const auto& entry) {
    if (number++ % step == 0) return false;
    must(table.erase(entry.first));
    return true;
  });
}

TEST(TableMemory, PassesFromTablesToHashedKeysAndBack) {
  constexpr std::uint64_t kAtMost = 8 * kMiB / kSharedValueBytes;
  PeerStore store("shm", 1, false, {"--memory", "8M"});
  Client client = store.connect(Mode::kClient);
  const Table table = client.table("t");
  EXPECT_EQ(table_totals(client).tree_bytes, 0);
  const std::uint64_t half = fill_table(table, 0, kAtMost / 2);

  // The sweep that follows a client's death must not take the tables' blocks for its leases.
  Process victim(role("lease_holder", {store.addresses().front()}));
  victim.await_line("ready");
  victim.kill();
  EXPECT_TRUE(before_long([&] { return table_totals(client).leased_bytes == 0; }));
  const std::uint64_t hashed = put_keys(client, 0, kAtMost, kSharedValueBytes);
  EXPECT_GT(hashed, kAtMost * 35 / 100);
  EXPECT_LT(fill_table(table, half, kAtMost), half + 64);
  EXPECT_ERROR(table.put("long", std::string(100 * kKiB, 'v')), Errc::kNoMemory, "--memory");
  const std::string end = numbered_key(half);
  must(table.erase_range({.from = end}));
  EXPECT_TRUE(has_exactly(table, numbered_contents(0, half, kSharedValueBytes)));
  EXPECT_GT(table_totals(client).used_bytes, 7 * kMiB);

  must(client.drop_table("t"));
  const std::uint64_t all_hashed = put_keys(client, hashed, kAtMost, kSharedValueBytes);
  EXPECT_GT(all_hashed, kAtMost * 85 / 100);
  for (std::uint64_t key = 0; key < kAtMost; ++key) std::ignore = client.erase(numbered_key(key));
  // A client frees what it has erased a moment later.
  EXPECT_TRUE(before_long([&] { return table_totals(client).used_bytes < kMiB / 8; }));
  const std::uint64_t all_ordered = fill_table(table, 0, kAtMost);
  EXPECT_GT(all_ordered, kAtMost * 85 / 100);
  EXPECT_TRUE(has_exactly(table, numbered_contents(0, all_ordered, kSharedValueBytes)));
}

TEST(TableMemory, ALargeValueOfEitherKindFitsAmongScatteredKeysOfBoth) {
  constexpr std::uint64_t kKeys = 3200;
  MeasuredNode node("direct", {.memory_bytes = 16 * kMiB});
  Client client = node.connect();
  const Table table = client.table("t");
  for (std::uint64_t first = 0; first < kKeys; first += 100) {
    ASSERT_EQ(put_keys(client, first, first + 100, kSharedValueBytes), first + 100);
    must(table.load_all(numbered_contents(first, first + 100, kSharedValueBytes)));
  }
  Contents contents = numbered_contents(0, kKeys, kSharedValueBytes);
  thin_table(table, contents, 4);
  erase_keys(client, kKeys, [](std::uint64_t key) { return key % 4 != 0; });

  const std::string value = random_bytes(4 * kMiB);
  ASSERT_OK(client.put("large", value));
  ASSERT_OK(table.put("large", value));
  EXPECT_ERROR(table.put("larger", value + value), Errc::kNoMemory);
  contents["large"] = value;
  EXPECT_TRUE(must(client.get("large")) == value);
  EXPECT_EQ(count_keys(client, 0, kKeys, 4), kKeys / 4);
  for (const Mode mode : {Mode::kClient, Mode::kServer}) {
    Client reader = node.connect(mode);
    EXPECT_TRUE(has_exactly(reader.table("t"), contents));
  }
}

TEST(TableMemory, ACacheEvictsHashedKeysForTablesAndNeverTheReverse) {
  constexpr std::uint64_t kAtMost = 8 * kMiB / kSharedValueBytes;
  MeasuredNode node("direct", {.memory_bytes = 8 * kMiB, .evict = true});
  Client client = node.connect();
  const Table table = client.table("t");
  ASSERT_EQ(put_keys(client, 0, kAtMost, kSharedValueBytes), kAtMost);
  const std::uint64_t keys = kAtMost * 6 / 10;
  ASSERT_EQ(fill_table(table, 0, keys), keys);
  ASSERT_EQ(put_keys(client, kAtMost, 2 * kAtMost, kSharedValueBytes), 2 * kAtMost);

  // No eviction could make room for this one.
  const std::uint64_t evicted = table_totals(client).evicted;
  EXPECT_ERROR(table.put("large", std::string(4 * kMiB, 'v')), Errc::kNoMemory);
  EXPECT_LT(table_totals(client).evicted, evicted + kAtMost / 16);

  const std::uint64_t all = fill_table(table, keys, kAtMost);
  EXPECT_GT(all, kAtMost * 85 / 100);
  EXPECT_LT(all, kAtMost);
  EXPECT_TRUE(has_exactly(table, numbered_contents(0, all, kSharedValueBytes)));
}

TEST(TableMemory, WhatIsLeftOfATableIsPackedAndTheRestIsGivenBack) {
  constexpr std::size_t kBytes = 16'000;
  constexpr std::uint64_t kKeys = 4000;
  MeasuredNode node("direct", {.memory_bytes = 256 * kMiB});
  Client client = node.connect(Mode::kClient);
  const Table table = client.table("t");
  const std::size_t start = node.region_bytes();
  Contents contents = numbered_contents(0, kKeys, kBytes);
  must(table.load_all(contents));
  EXPECT_GT(node.region_bytes(), start + 55 * kMiB);
  thin_table(table, contents, 16);
  EXPECT_TRUE(before_long([&] {
    EXPECT_TRUE(has_exactly(table, contents));
    return node.region_bytes() < start + 28 * kMiB;
  })) << node.region_bytes() - start;
}

TEST(TableMemory, ANodeWithoutTheAddressSpaceForTablesRefusesThemAndGoesOn) {
  if (scaled(1, 0) == 0) GTEST_SKIP() << "a sanitizer needs address space of its own";
  MeasuredNode node("direct", {.memory_bytes = 1024 * kMiB});
  Client client = node.connect(Mode::kServer);
  must(client.put("hashed", "value"));
  const pid_t id = node.process().id();
  const std::string status = read_file(fmt::format("/proc/{}/status", id));
  rlimit before{};
  ASSERT_EQ(::prlimit(id, RLIMIT_AS, nullptr, &before), 0);
  const rlimit tight{std::stoull(status.substr(status.find("VmSize:") + 7)) * kKiB + 600 * kMiB,
                     before.rlim_max};
  ASSERT_EQ(::prlimit(id, RLIMIT_AS, &tight, nullptr), 0);
  EXPECT_ERROR(client.table("t").put("key", "value"), Errc::kNoMemory, "ulimit -v");
  EXPECT_EQ(must(client.get("hashed")), "value");
  ASSERT_EQ(::prlimit(id, RLIMIT_AS, &before, nullptr), 0);
  EXPECT_OK(client.table("t").put("key", "value"));
}

/// A direct node in this process, whose region a test can write as a faulty client might.
class WritableNode {
 public:
  WritableNode() : server_(must(internal::NodeServer::start(worker_, options_))) {
    auto* const shard = static_cast<internal::DirectShard*>(server_->members()[0]->shards()[0]);
    layout_ = shard->memory().layout();
    region_ = shard->memory().region();
    address_ = server_->addresses().front();
    thread_ = std::thread([this] {
      while (!stopping_) server_->poll(1ms);
    });
  }
  ~WritableNode() {
    stopping_ = true;
    thread_.join();
  }

  [[nodiscard]] const std::string& address() const { return address_; }

  /// Changes some bytes of each block that is lent to tables, and copies some words about there.
  void scribble(rocket::sim::Random& random, unsigned times) const {
    using internal::kBlockBytes;
    for (std::uint32_t block = 0; block < layout_.all_blocks(); ++block) {
      internal::LeaseWord lease;
      std::memcpy(&lease, region_.data() + internal::Layout::lease_offset(block), sizeof lease);
      if (lease.owner != internal::kTableOwner) continue;
      std::byte* const bytes = region_.data() + layout_.block_offset(block);
      for (unsigned i = 0; i < times; ++i) {
        bytes[random.below(kBlockBytes)] = static_cast<std::byte>(random.next());
        const std::uint64_t word = 32 + random.below(kBlockBytes / 8 - 64);
        std::memmove(bytes + 8 * word, bytes + 8 * (word - 32 + random.below(64)), 8);
      }
    }
  }

 private:
  const NodeOptions options_ = node_options(fresh_address("shm"));
  rocketnet::Worker worker_;
  std::unique_ptr<internal::NodeServer> server_;
  internal::Layout layout_;
  rocketnet::Region region_;
  std::string address_;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

// Any answer about the tables may be wrong then, so only the node's survival is checked.
TEST(TableMemory, ANodeOutlivesAClientThatWritesOverItsTables) {
  const char* const given = std::getenv("ROCKET_TEST_SEEDS");
  const std::uint64_t seeds = given != nullptr ? std::stoull(given) : scaled(4, 1);
  for (std::uint64_t seed = 0; seed < seeds; ++seed) {
    WritableNode node;
    rocket::sim::Random random(seed);
    Client patient = connect(node.address(), Mode::kServer);
    must(patient.put("hashed", "value"));
    must(patient.table("t").load_all(numbered_contents(0, 3000, 20)));
    ClientOptions options = client_options(Mode::kServer);
    options.timeout = 100ms;
    std::optional<Client> hasty;
    ASSERT_TRUE(before_long([&] {
      Result<Client> connected = Client::connect(node.address(), options);
      if (connected) hasty.emplace(std::move(*connected));
      return hasty.has_value();
    }));
    const Table table = hasty->table("t");
    for (unsigned round = 0; round < 4; ++round) {
      node.scribble(random, 1U << (round + seed % 4 * 2));
      const Contents contents = numbered_contents(round * 900, round * 900 + 1000, 30 * round);
      std::vector<Operation> batch;
      for (const auto& [key, value] : contents) {
        batch.push_back(random.below(2) == 0 ? Operation::put(key, value, expires_in(1ms))
                                             : Operation::erase(key));
      }
      table.run(batch);
      std::ignore = table.range({}, {.reverse = round % 2 == 0}).next_page();
      // This one makes the node move the tables' spans.
      std::ignore = patient.put("large", std::string(6 * kMiB + round * 200 * kKiB, 'v'));
      std::ignore = patient.erase("large");
    }
    std::ignore = table.erase_range({});
    EXPECT_EQ(must(patient.get("hashed")), "value") << "seed " << seed;
  }
}

}  // namespace
}  // namespace nessie::test
