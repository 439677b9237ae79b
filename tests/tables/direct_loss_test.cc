// What becomes of tables when a node of a direct store ends, with nothing to take its keys over.

#include "tables/table_rig.h"

namespace nessie::test {
namespace {

/// The parameter says whether the store is a cache, whose hashed keys would read as absent.
class TableLoss : public testing::TestWithParam<bool> {
 protected:
  /// Their records lie on either node.
  static constexpr std::array kTables{"a", "b", "c", "d"};

  /// Every key has its value or is lost, and a scan skips none. Returns how many are lost.
  std::size_t count_lost(const Table& table) const {
    std::size_t lost = 0;
    for (const auto& [key, value] : contents_) {
      const Result<std::string> found = table.get(key);
      if (found) {
        EXPECT_EQ(*found, value);
      } else {
        EXPECT_ERROR(found, Errc::kLost, "accept-loss");
        ++lost;
      }
    }
    auto next = contents_.begin();
    for (const Result<TableEntry>& entry : table.range()) {
      if (!entry) {
        EXPECT_ERROR(entry, Errc::kLost);
        return lost;
      }
      EXPECT_TRUE(next != contents_.end() && entry->key == (next++)->first);
    }
    EXPECT_TRUE(next == contents_.end());
    return lost;
  }

  const Contents contents_ = numbered_contents(0, 50, 4000);
};

TEST_P(TableLoss, TheKeysOfARestartedNodeAreLostUntilThatIsAccepted) {
  Arguments flags{"--meganode-size", "64K"};
  if (GetParam()) flags.emplace_back("--evict");
  PeerStore store("tcp", 2, false, flags);
  std::array clients{store.connect(Mode::kClient), store.connect(Mode::kServer)};
  Client& client = clients.front();
  for (const char* const name : kTables) must(client.table(name).load_all(contents_));
  ASSERT_TRUE(before_long([&] { return table_totals(client).meganodes >= 4 * kTables.size(); }));
  for (Client& reader : clients) EXPECT_TRUE(has_exactly(reader.table("a"), contents_));

  store.node(1).kill();
  store.start(1);
  clients.back() = store.connect(Mode::kServer);
  Client newcomer = store.connect(Mode::kClient);
  ASSERT_TRUE(before_long([&] { return client.status().at(1).statistics.has_value(); }));
  for (Client* const reader : {&client, &clients.back(), &newcomer}) {
    std::size_t lost = 0;
    for (const char* const name : kTables) lost += count_lost(reader->table(name));
    EXPECT_GT(lost, 0);
    EXPECT_ERROR(reader->tables(), Errc::kLost);
  }

  must(client.accept_loss());
  for (const char* const name : kTables) {
    for (const Result<TableEntry>& entry : client.table(name).range()) {
      ASSERT_OK(entry);
      EXPECT_EQ(entry->value, contents_.at(std::string(entry->key)));
    }
    must(client.table(name).load_all(contents_));
    EXPECT_TRUE(has_exactly(newcomer.table(name), contents_));
  }
  // The parts of a table whose record was lost do not stay behind.
  EXPECT_TRUE(before_long(
      [&] { return table_totals(client).table_keys == kTables.size() * contents_.size(); }));
}

TEST_P(TableLoss, ANodeLeavesEmptyOnlyWithoutTables) {
  const std::vector<std::string> peers = fixed_addresses("shm", 2);
  const auto start = [&](unsigned number) {
    NodeOptions options = node_options(peers[number], peers);
    options.evict = GetParam();
    return must(Node::start(options));
  };
  const Node first = start(0);
  Node second = start(1);
  Client client = connect(first);
  std::string name;
  while (must(second.status().statistics).table_keys == 0) {
    name += "t";
    must(client.table(name).put("key", "value"));
  }
  must(client.drop_table(name));
  EXPECT_OK(second.drain(kTimeout));
  EXPECT_OK(second.stop());
  second = start(1);
  client = connect(first);
  EXPECT_ERROR(client.table(name).get("key"), Errc::kNotFound);

  must(client.table(name).put("key", "value"));
  EXPECT_TRUE(before_long([&] {
    const Result<void> drained = second.drain(50ms);
    return !drained && drained.error().message().find("would be lost") != std::string::npos;
  }));
  EXPECT_ERROR(second.stop(), Errc::kLost);
  second = start(1);
  client = connect(first);
  EXPECT_ERROR(client.table(name).get("key"), Errc::kLost);
}

INSTANTIATE_TEST_SUITE_P(, TableLoss, testing::Bool(),
                         [](const auto& evicts) { return evicts.param ? "cache" : "store"; });

}  // namespace
}  // namespace nessie::test
