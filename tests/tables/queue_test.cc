// A table whose keys are put at one end and erased at the other must not grow.
// `ROCKET_TEST_KEYS=10000000` makes it the full size.

#include "memory/measured_node.h"
#include "tables/table_rig.h"

namespace nessie::test {
namespace {

struct QueueStore {
  const char* name;
  unsigned nodes;
  bool durable;
};

class TableAsQueue : public testing::TestWithParam<QueueStore> {
 protected:
  static constexpr std::uint64_t kStep = 500;
  static constexpr std::uint64_t kLength = 4 * kStep;
  static constexpr std::size_t kValueBytes = 100;
  /// A cell of such an entry is under twice its value, and meganodes are at least a quarter full.
  static constexpr std::uint64_t kMostBytes = kLength * 2 * kValueBytes;
  static constexpr std::uint64_t kMostMeganodes = kMostBytes / (128 * kKiB / 4);

  void push() {
    must(table_.load_all(numbered_contents(tail_, tail_ + kStep, kValueBytes)));
    tail_ += kStep;
  }

  /// Reads the oldest keys, and erases them as a range or one by one.
  void pop() {
    std::vector<std::string> keys;
    for (const Result<TableEntry>& entry : table_.range({}, {.limit = kStep})) {
      ASSERT_EQ(must(entry).key, numbered_key(head_++));
      keys.emplace_back(entry->key);
    }
    ASSERT_EQ(keys.size(), kStep);
    if (head_ / kStep % 2 == 0) {
      const std::string end = numbered_key(head_);
      ASSERT_EQ(must(table_.erase_range({.to = end})), kStep);
      return;
    }
    std::vector<Operation> batch;
    batch.reserve(keys.size());
    for (const std::string& key : keys) batch.push_back(Operation::erase(key));
    table_.run(batch);
    for (const Operation& erase : batch) ASSERT_OK(erase.result);
  }

  std::size_t resident_bytes() {
    std::size_t sum = 0;
    for (unsigned node = 0; node < GetParam().nodes; ++node)
      sum += store_.node(node).resident_bytes();
    return sum;
  }

  /// Waits for the last erasures and merges to take effect.
  void expect_small(std::size_t most_resident_bytes) {
    const std::uint64_t most_tree_bytes = kLength * 64 + GetParam().nodes * 32 * kKiB;
    NodeStatistics now;
    EXPECT_TRUE(before_long([&] {
      now = table_totals(client_);
      return now.table_keys == kLength && now.used_bytes - now.tree_bytes <= kMostBytes &&
             now.tree_bytes <= most_tree_bytes && now.meganodes <= kMostMeganodes &&
             resident_bytes() <= most_resident_bytes;
    }));
    fmt::print("after {} keys: {} KiB used, {} KiB of tree, {} meganodes, {} MiB resident\n", head_,
               now.used_bytes / kKiB, now.tree_bytes / kKiB, now.meganodes,
               resident_bytes() / kMiB);
  }

  PeerStore store_{
      "shm", GetParam().nodes, GetParam().durable, {"--memory", "1G", "--meganode-size", "128K"}};
  Client client_ = store_.connect();
  const Table table_ = client_.table("queue");
  std::uint64_t head_ = 0;
  std::uint64_t tail_ = 0;
};

TEST_P(TableAsQueue, DoesNotGrow) {
  const char* const given = std::getenv("ROCKET_TEST_KEYS");
  const std::uint64_t keys = given != nullptr ? std::stoull(given) : scaled(32'000, 8000);
  constexpr unsigned kChecks = 4;
  while (tail_ < kLength) push();
  std::size_t most_resident_bytes = SIZE_MAX;
  for (unsigned check = 1; check <= kChecks; ++check) {
    while (head_ < keys * check / kChecks && !HasFailure()) {
      push();
      pop();
    }
    expect_small(most_resident_bytes);
    ASSERT_FALSE(HasFailure());
    // A sanitizer keeps what is freed. A node may yet map its first huge pages more than once.
    if (check == 1 && scaled(1, 0) == 1) {
      most_resident_bytes = resident_bytes() + GetParam().nodes * 24 * kMiB;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, TableAsQueue,
                         testing::Values(QueueStore{"one_direct_node", 1, false},
                                         QueueStore{"three_direct_nodes", 3, false},
                                         QueueStore{"two_durable_nodes", 2, true}),
                         [](const auto& store) { return store.param.name; });

}  // namespace
}  // namespace nessie::test
