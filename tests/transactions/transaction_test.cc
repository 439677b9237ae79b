// What each call of a transaction does, on a store of two nodes.

#include <future>

#include "client/key_lock_table.h"
#include "nessie/rig.h"

namespace nessie::test {
namespace {

class Transactions : public testing::TestWithParam<std::string> {
 protected:
  [[nodiscard]] Node start(unsigned number) const {
    return must(Node::start(node_options(peers_[number], peers_)));
  }
  [[nodiscard]] std::uint64_t requests() { return client_.statistics().requests; }

  const std::vector<std::string> peers_ = fixed_addresses(GetParam(), 2);
  Node first_ = start(0);
  Node second_ = start(1);
  Client client_ = connect(first_);
  Client other_ = connect(second_, Mode::kAuto);
  const std::string a_ = key_at(0, peers_);
  const std::string b_ = key_at(1, peers_);
};
ROCKET_TEST_ON(Transactions, "shm", "tcp");

TEST_P(Transactions, WritesAreSeenInsideAtOnceAndOutsideAfterTheCommit) {
  must(client_.put("gone", "x"));
  const Expiry later = expires_in(1h);
  Transaction transaction = client_.begin();
  transaction.put(a_, "1", later);
  EXPECT_EQ(transaction.increment(a_, 4), 5);
  EXPECT_EQ(transaction.increment(b_, -2), -2);
  transaction.erase("gone");
  transaction.put("brief", "v", expires_in(-1ms));
  EXPECT_EQ(transaction.get(a_), "5");
  EXPECT_ERROR(transaction.get("gone"), Errc::kNotFound);
  EXPECT_ERROR(transaction.get("brief"), Errc::kNotFound);
  const Outcome inside = must(transaction.run(Operation::inspect(a_)));
  EXPECT_ERROR(other_.get(a_), Errc::kNotFound);
  EXPECT_EQ(other_.get("gone"), "x");

  ASSERT_OK(transaction.commit());
  const Outcome outside = must(other_.run(Operation::inspect(a_)));
  EXPECT_EQ(outside.version, inside.version);
  EXPECT_EQ(outside.expiry, later);
  EXPECT_EQ(other_.get(a_), "5");
  EXPECT_EQ(other_.get(b_), "-2");
  EXPECT_ERROR(other_.get("gone"), Errc::kNotFound);
}

TEST_P(Transactions, AnOperationThatItsKeyRefusesLeavesTheRestToCommit) {
  const Version version = must(client_.put(a_, "text"));
  std::array<std::byte, 2> tiny{};
  std::string value;
  std::array batch{Operation::increment(a_, 1),
                   Operation::put(a_, "no").if_absent(),
                   Operation::put(a_, "no").if_version(version + 1),
                   Operation::get(a_, tiny),
                   Operation::erase(b_),
                   Operation::expire(a_, expires_in(1h)).if_version(version),
                   Operation::put(b_, "yes").if_absent(),
                   Operation::get(a_, value)};
  ASSERT_OK(client_.transact([&](Transaction& transaction) { transaction.run(batch); }));
  EXPECT_ERROR(batch[0].result, Errc::kInvalidArgument);
  EXPECT_ERROR(batch[1].result, Errc::kExists);
  EXPECT_ERROR(batch[2].result, Errc::kExists);
  EXPECT_ERROR(batch[3].result, Errc::kTooLarge);
  EXPECT_ERROR(batch[4].result, Errc::kNotFound);
  EXPECT_EQ(value, "text");
  EXPECT_EQ(other_.get(a_), "text");
  EXPECT_NE(must(other_.run(Operation::inspect(a_))).expiry, kNever);
  EXPECT_EQ(other_.get(b_), "yes");
}

TEST_P(Transactions, AnyOtherErrorFailsAllOfIt) {
  const auto attempt = [&](const Operation& bad) {
    return client_.transact([&](Transaction& transaction) {
      transaction.put(a_, "v");
      (void)transaction.run(bad);
      transaction.put(b_, "v");
    });
  };
  EXPECT_ERROR(attempt(Operation::put(std::string(kMaxKeyBytes + 1, 'k'), "")), Errc::kTooLarge);
  EXPECT_ERROR(attempt(Operation::inspect("k").if_absent()), Errc::kInvalidArgument);
  EXPECT_ERROR(attempt(Operation::move("k", Scheme::replicated(2))), Errc::kUnsupported);
  EXPECT_ERROR(attempt(Operation::put("k", std::string(9 * kMiB, 'v'))), Errc::kNoMemory);
  EXPECT_ERROR(attempt(Operation::put("k", std::string(120 * kMiB, 'v'))), Errc::kTooLarge,
               "120 MiB");
  EXPECT_EQ(totals(client_).keys, 0);
}

TEST_P(Transactions, ConflictsWithAnyChangeToWhatItRead) {
  Transaction transaction = client_.begin();
  const auto commit_after = [&](const Operation& change) {
    (void)transaction.get(a_);
    transaction.put(b_, "written");
    must(other_.run(change));
    return transaction.commit();
  };
  EXPECT_ERROR(commit_after(Operation::put(a_, "new")), Errc::kAborted);
  EXPECT_ERROR(commit_after(Operation::put(a_, "new")), Errc::kAborted);
  EXPECT_ERROR(commit_after(Operation::erase(a_)), Errc::kAborted);
  EXPECT_ERROR(other_.get(b_), Errc::kNotFound);
  EXPECT_OK(commit_after(Operation::put(b_, "overwritten")));
  EXPECT_EQ(other_.get(b_), "written");

  must(other_.put(a_, "brief", expires_in(1h)));
  must(transaction.run(Operation::inspect(a_)));
  must(other_.put(a_, "changed"));
  EXPECT_EQ(transaction.get(a_), "changed");
  EXPECT_ERROR(transaction.commit(), Errc::kAborted);
}

TEST_P(Transactions, ABodyThatFailsOnInconsistentReadsIsRunAgain) {
  for (const bool throws : {false, true}) {
    must(client_.put(a_, "0"));
    must(client_.put(b_, "0"));
    int runs = 0;
    const Result<std::string> both = client_.transact([&](Transaction& transaction) {
      Result<std::string> first = transaction.get(a_);
      if (++runs == 1) {
        must(other_.transact([&](Transaction& theirs) {
          theirs.put(a_, "1");
          theirs.put(b_, "1");
        }));
      }
      if (*first == must(transaction.get(b_))) return first;
      if (throws) throw std::logic_error("they differ");
      return Result<std::string>(rocketnet::fail(Errc::kInvalidArgument, "they differ"));
    });
    EXPECT_EQ(both, "1");
    EXPECT_EQ(runs, 2);
  }
}

TEST_P(Transactions, ABodyThatFailsOnConsistentReadsWritesNothing) {
  const auto put_and_get = [&](Transaction& transaction) {
    transaction.put(a_, "v");
    return transaction.get(b_);
  };
  EXPECT_ERROR(client_.transact(put_and_get), Errc::kNotFound);
  EXPECT_THROW((void)client_.transact([&](Transaction& it) { must(put_and_get(it)); }),
               rocketnet::Exception);
  EXPECT_ERROR(other_.get(a_), Errc::kNotFound);
}

TEST_P(Transactions, GivesUpOnceItHasConflictedForItsTimeout) {
  ClientOptions options = client_options();
  options.timeout = 1s;
  Client hasty = must(Client::connect(peers_[0], options));
  const Result<void> starved = hasty.transact([&](Transaction& transaction) {
    must(transaction.increment(a_, 1'000'000));
    must(other_.increment(a_));
  });
  // On a busy host the time may instead run out in a request.
  ASSERT_FALSE(starved);
  if (starved.error().code() == Errc::kWouldBlock) {
    EXPECT_CONTAINS(starved.error().message(), "kept changing");
  }
  EXPECT_LT(must(other_.increment(a_, 0)), 1'000'000);
}

TEST_P(Transactions, OneThatOnlyReadsAsksNoNodeUntilItKeepsFailing) {
  must(client_.put(a_, "0"));
  must(client_.put(b_, "0"));
  const auto read = [&](Transaction& transaction) {
    for (const std::string& key : {a_, b_, std::string("absent"), std::string("missing")}) {
      (void)transaction.get(key);
    }
  };
  const std::uint64_t before = requests();
  ASSERT_OK(client_.transact(read));
  EXPECT_EQ(requests(), before);

  int runs = 0;
  ASSERT_OK(client_.transact([&](Transaction& transaction) {
    read(transaction);
    must(other_.increment(a_));
    ++runs;
  }));
  EXPECT_EQ(runs, 3);
  EXPECT_EQ(requests(), before + 1);
}

TEST_P(Transactions, ThousandsOfKeysChangeTogetherUnderAReader) {
  const unsigned count = scaled(3000, 300);
  std::vector<std::string> keys;
  for (unsigned key = 0; key < count; ++key) keys.push_back(std::to_string(key));
  std::future<void> writer = std::async(std::launch::async, [&] {
    for (int round = 1; round <= 4; ++round) {
      must(other_.transact([&](Transaction& transaction) {
        for (const std::string& key : keys) transaction.put(key, std::to_string(round));
      }));
    }
  });
  for (bool last = false; !last;) {
    last = writer.wait_for(0s) == std::future_status::ready;
    std::vector<std::string> values(count);
    std::vector<Operation> gets;
    for (unsigned at = 0; at < count; ++at) gets.push_back(Operation::get(keys[at], values[at]));
    ASSERT_OK(client_.transact([&](Transaction& transaction) { transaction.run(gets); }));
    for (unsigned at = 0; at < count; ++at) {
      ASSERT_EQ(gets[at].result ? values[at] : "", gets[0].result ? values[0] : "");
    }
    EXPECT_TRUE(!last || values[0] == "4");
  }
  writer.get();
}

TEST_P(Transactions, ThreadsCountExactlyBesideSingleIncrements) {
  const int rounds = static_cast<int>(scaled(100, 20));
  std::vector<std::future<void>> threads;
  for (Client* const client : {&client_, &client_, &other_}) {
    threads.push_back(std::async(std::launch::async, [&, client] {
      for (int round = 0; round < rounds; ++round) {
        must(client->transact([&](Transaction& transaction) {
          must(transaction.increment(a_));
          must(transaction.increment(b_));
        }));
        must(client->increment(a_));
      }
    }));
  }
  for (std::future<void>& thread : threads) thread.get();
  EXPECT_EQ(client_.get(a_), std::to_string(6 * rounds));
  EXPECT_EQ(client_.get(b_), std::to_string(3 * rounds));
}

TEST_P(Transactions, ASessionKeepsItsStepsInOrderWithSingleOperations) {
  rocketnet::Worker worker;
  Session session = client_.session(worker);
  const auto drain = [&] { return eventually([&] { return session.open() == 0; }, {&worker}); };
  const std::string large(300 * kKiB, 'v');
  std::string seen_inside;
  std::string seen_after;
  Operation earlier = Operation::put(a_, large);
  Operation inside = Operation::get(a_, seen_inside);
  Transaction transaction = session.begin();
  must(session.start(earlier, {}));
  must(session.start(transaction, {&inside, 1}, {}));
  EXPECT_ERROR(session.commit(transaction, {}), Errc::kInvalidArgument);
  ASSERT_TRUE(drain());
  EXPECT_TRUE(seen_inside == large);

  earlier = Operation::put(b_, large);
  Operation later = Operation::get(b_, seen_after);
  std::optional<Result<void>> committed;
  transaction.put(b_, "inside");
  must(session.start(earlier, {}));
  must(session.commit(transaction, [&](Result<void> result) { committed = std::move(result); }));
  must(session.start(later, {}));
  ASSERT_TRUE(drain());
  ASSERT_OK(committed.value());
  EXPECT_TRUE(seen_after == "inside");
  EXPECT_TRUE(other_.get(b_) == "inside");

  must(session.commit(transaction, {}));
  transaction.put(a_, "too soon");
  ASSERT_TRUE(drain());
  must(session.commit(transaction, [&](Result<void> result) { committed = std::move(result); }));
  ASSERT_TRUE(drain());
  EXPECT_ERROR(committed.value(), Errc::kInvalidArgument, "wait for its callback");
  EXPECT_ERROR(transaction.get(a_), Errc::kInvalidArgument, "Session::start");
}

TEST_P(Transactions, ASessionMayEndWithAStepOpen) {
  rocketnet::Worker worker;
  std::optional<Session> session = client_.session(worker);
  Transaction transaction = session->begin();
  std::array batch{Operation::inspect(a_), Operation::inspect(b_)};
  must(session->start(transaction, batch, [] { ADD_FAILURE() << "it was called back"; }));
  session.reset();
  worker.poll();
}

TEST(KeyLockTable, KeepsEveryLockThroughCollisionsGrowthAndRemoval) {
  rocket::sim::Random random(1);
  internal::KeyLockTable table;
  std::vector<std::uint64_t> held;
  for (int step = 0; step < 4000; ++step) {
    if (held.empty() || random.below(5) < 3) {
      // They crowd around the table's end, so searches wrap.
      held.push_back((random.below(200) << 32) - 3 + random.below(6));
      ++table.at(held.back()).readers;
    } else {
      std::swap(held[random.below(held.size())], held.back());
      table.release(held.back(), false);
      held.pop_back();
    }
    if (held.empty()) continue;
    const std::uint64_t hash = held[random.below(held.size())];
    ASSERT_EQ(table.at(hash).readers, std::ranges::count(held, hash));
  }
}

TEST(TransferExample, PaysOnceAndIsThenRefused) {
  const Node node = must(Node::start(node_options(fresh_address("shm"))));
  const auto outcome = run({built("tests/transfer_example"), node.addresses().front()});
  EXPECT_EQ(outcome.output, "bob has 60\nrefused\nalice has 40\n") << outcome.errors;
}

}  // namespace
}  // namespace nessie::test
