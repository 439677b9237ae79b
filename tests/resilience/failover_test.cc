// Nodes killed under load.

#include <cstdlib>

#include "resilience/store.h"

namespace nessie::test {
namespace {

using Roles = std::vector<unsigned>;

class Failover : public TransportTest {
 protected:
  void SetUp() override { ROCKET_NEEDS_ETCD(); }

  void start(const Shape& shape = {}) {
    store_.emplace(scheme(), shape);
    for (const Scheme one : shape.schemes) {
      cargo_.emplace_back(to_string(one), scaled(1000, 150)).write(store_->client(), one);
    }
  }

  /// Reads while repair may still be under way, and again once it is over.
  void expect_recovery(const Roles& replaced, const internal::ClusterConfig& before) {
    store_->restart_dead();
    for (const unsigned role : replaced) store_->await_successor(role, before);
    for (const Cargo& cargo : cargo_) EXPECT_TRUE(cargo.intact(store_->client()));
    store_->await_whole();
    for (const Cargo& cargo : cargo_) EXPECT_TRUE(cargo.intact(store_->client()));
  }

  /// Each loss takes seconds to notice, so the transports share out one case of each kind, unless
  /// `$ROCKET_TEST_EVERY_LOSS` is set.
  static std::vector<Roles> losses() {
    if (std::getenv("ROCKET_TEST_EVERY_LOSS") == nullptr) {
      if (scheme() == "tcp") return {{3, 4}, {0, 1}};
      return {{2, 3}, {0}};
    }
    std::vector<Roles> all;
    for (unsigned second = 0; second < 5; ++second) {
      all.push_back({second});
      for (unsigned first = 0; first < second; ++first) all.push_back({first, second});
    }
    return all;
  }

  std::optional<Store> store_;
  std::vector<Cargo> cargo_;
};

TEST_P(Failover, KillingOneOrTwoNodesUnderLoadLosesNoAcknowledgedWrite) {
  start();
  Load load(*store_);
  for (const Roles& roles : losses()) {
    SCOPED_TRACE(testing::PrintToString(roles));
    load.await_progress();
    const internal::ClusterConfig before = store_->config();
    store_->kill(roles);
    expect_recovery(roles, before);
    ASSERT_FALSE(HasFailure());
  }
  load.await_progress();
  EXPECT_TRUE(load.finish());
}

TEST_P(Failover, ASecondLossDuringRepairLosesNothing) {
  start();
  Load load(*store_);
  load.await_progress();
  const internal::ClusterConfig before = store_->config();
  const unsigned second = scheme() == "tcp" ? 1 : 3;
  Process& victim = store_->holder(second);
  store_->kill({0});
  // Repair needs the second victim, which freezes too late to be replaced along with the first.
  std::this_thread::sleep_for(store_->shape().lease * 0.7);
  victim.stop();
  store_->await_successor(0, before);
  std::this_thread::sleep_for(300ms);
  victim.kill();
  expect_recovery({0, second}, before);
  load.await_progress();
  EXPECT_TRUE(load.finish());
}

TEST_P(Failover, ALossBetweenOneParitysUpdateAndTheNextLosesNothing) {
  start({.lease = 1s * scaled(3, 8)});  // The frozen parity must not count as a third loss.
  const Cargo old_values("rewritten", 240, 60 * kKiB);
  const Cargo new_values("rewritten", 240, 60 * kKiB, 1);
  old_values.write(store_->client(), kSrs32);
  const internal::ClusterConfig before = store_->config();

  // The deltas are more than a connection holds, so the frozen parity never sees them all.
  Process& behind = store_->holder(scheme() == "tcp" ? 4 : 3);
  Client writer = store_->connect(Mode::kServer, 400ms * scaled(1, 2));
  behind.stop();
  for (const Operation& put : new_values.try_write(writer, kSrs32)) EXPECT_FALSE(put.result);
  store_->kill({0, 1});  // Decoding now takes both parities.
  behind.resume();

  expect_recovery({0, 1}, before);
  const auto found = old_values.read(store_->client());
  for (std::size_t i = 0; i < found.size(); ++i) {
    ASSERT_OK(found[i]);
    ASSERT_TRUE(*found[i] == old_values.value(i) || *found[i] == new_values.value(i)) << i;
  }
}

RESILIENCE_TEST_ON_BOTH(Failover);

class SmallFailover : public Failover {};

TEST_P(SmallFailover, KillingADataNodeUnderLoadLosesNoAcknowledgedWrite) {
  start({.data = 2,
         .redundant = 1,
         .spares = 1,
         .schemes = {Scheme::coded(2, 1), Scheme::replicated(2)},
         .lease = scheme() == "rdma" ? 8s : 2s,
         .flags = {"--memory", "16M", "--keys", "2000"}});
  Load load(*store_);
  load.await_progress();
  const internal::ClusterConfig before = store_->config();
  store_->kill({0});
  expect_recovery({0}, before);
  load.await_progress();
  EXPECT_TRUE(load.finish());
}

NESSIE_LONG_TEST_ON(SmallFailover, "tls");

class Losses : public Failover {};

TEST_P(Losses, AnOldValueNeverComesBackAndPastItsToleranceAKeyIsReportedLost) {
  start({.spares = 3});
  Client& client = store_->client();
  const auto written = [&](const char* name, Scheme first) {
    Cargo cargo(name, 30, 500);
    cargo.write(client, first);
    return cargo;
  };
  const Cargo erased = written("erased", kSrs32);
  const Cargo moved_and_erased = written("moved and erased", kRep3);
  const Cargo exposed = written("exposed", kSrs32);
  const Cargo raised = written("raised", {});
  const Cargo superseded = written("superseded", kRep3);
  const Cargo unprotected("superseded", 30, 500, 1);
  const Cargo rewritten("exposed", 30, 500, 1);
  for (std::size_t i = 0; i < 30; ++i) {
    must(client.erase(erased.keys()[i]));
    must(client.move(moved_and_erased.keys()[i], kSrs32));
    must(client.erase(moved_and_erased.keys()[i]));
    must(client.move(exposed.keys()[i], {}));
    must(client.move(raised.keys()[i], kSrs32));
  }
  unprotected.write(client, {});
  rewritten.write(client, {});

  /// How many of the keys answer with an error, which must be one of `allowed`.
  const auto missing = [&](const Cargo& cargo, std::vector<Errc> allowed) {
    const auto found = cargo.read(client);
    for (std::size_t i = 0; i < found.size(); ++i) {
      EXPECT_TRUE(found[i] ? *found[i] == cargo.value(i)
                           : std::ranges::count(allowed, found[i].error().code()) == 1)
          << cargo.keys()[i] << ": " << (found[i] ? "a wrong value" : found[i].error().message());
    }
    return std::ranges::count_if(found, [](const auto& one) { return !one; });
  };
  const auto expect_no_ghosts = [&] {
    EXPECT_EQ(missing(erased, {Errc::kNotFound, Errc::kLost}), 30);
    EXPECT_EQ(missing(moved_and_erased, {Errc::kNotFound, Errc::kLost}), 30);
    EXPECT_GT(missing(unprotected, {Errc::kLost}), 0);
    EXPECT_GT(missing(rewritten, {Errc::kLost}), 0);
  };

  internal::ClusterConfig before = store_->config();
  store_->kill({0, 1});
  expect_recovery({0, 1}, before);
  EXPECT_TRUE(raised.intact(client));
  expect_no_ghosts();

  before = store_->config();
  store_->kill({0, 2, 3});
  store_->restart_dead();
  for (const unsigned role : {0, 2, 3}) store_->await_successor(role, before);
  const auto lost = missing(cargo_[0], {Errc::kLost});
  EXPECT_GT(lost, 0);
  EXPECT_TRUE(cargo_[1].intact(client)) << "each of these still has a copy";
  expect_no_ghosts();
  store_->await_whole();
  EXPECT_EQ(must(client.schemes()).at(1).lost_keys, lost + missing(raised, {Errc::kLost}));
  must(client.accept_loss());
  EXPECT_EQ(missing(erased, {Errc::kNotFound}), 30);
  EXPECT_EQ(missing(cargo_[0], {Errc::kLost}), lost) << "these have a record";
  cargo_[0].write(client, kSrs32);
  EXPECT_TRUE(cargo_[0].intact(client));
}

ROCKET_TEST_ON(Losses, "tcp");

}  // namespace
}  // namespace nessie::test
