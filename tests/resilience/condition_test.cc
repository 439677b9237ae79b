#include "replication/membership/condition.h"

#include <bit>

#include "support/results.h"

namespace nessie::internal {
namespace {

/// Three data nodes, two redundant ones and a spare, all with keys under one scheme and whole.
/// The holder of role i is member i + 1.
struct SixNodes {
  explicit SixNodes(Scheme scheme)
      : config(rocketnet::must(
            first_cluster_config({.data_nodes = 3, .redundant_nodes = 2, .scheme = scheme}))) {
    for (unsigned role = 0; role < 5; ++role) {
      config.roles[role] = {role + 1, "", ++config.epoch};
      members.push_back(
          {role + 1, "", {true, role < 3, false, role < 3 ? 1U << scheme.extra : 0, 7, 7}});
    }
    members.push_back({6, ""});
  }

  [[nodiscard]] bool survives(RoleSet leaving) const {
    return check_recoverable(config, members, leaving).has_value();
  }
  using Pairs = std::vector<std::pair<MemberId, MemberId>>;
  [[nodiscard]] std::vector<MemberId> blames(const Pairs& failures,
                                             const Pairs& doubts = {}) const {
    std::vector<Member> heard = members;
    for (Member& member : heard) member.condition.unheard.emplace();
    for (const auto& [from, to] : failures) heard[from - 1].condition.unreachable.push_back(to);
    for (const auto& more : {failures, doubts}) {
      for (const auto& [from, to] : more) heard[from - 1].condition.unheard->push_back(to);
    }
    return find_unreachable(config, heard);
  }

  ClusterConfig config;
  std::vector<Member> members;
};

TEST(Recoverable, ACodeSurvivesAnyTwoNodesAndCopiesSurviveWhileOneIsLeft) {
  const SixNodes coded(Scheme::coded(3, 2));
  const SixNodes copied(Scheme::replicated(3));
  for (RoleSet leaving = 0; leaving < 32; ++leaving) {
    EXPECT_EQ(coded.survives(leaving), std::popcount(leaving) <= 2) << leaving;
    EXPECT_EQ(copied.survives(leaving), leaving <= 0b11000) << leaving;
  }
}

TEST(Recoverable, ANodeThatIsBeingRepairedCountsAsGone) {
  SixNodes store(Scheme::coded(3, 2));
  EXPECT_OK(check_repaired(store.config, store.members));
  store.members[3].condition.synced_shards = 0b011;
  EXPECT_ERROR(check_repaired(store.config, store.members), Errc::kWouldBlock, "redundant 0");
  EXPECT_TRUE(store.survives(0b00001));
  EXPECT_FALSE(store.survives(0b00011));
  store.members[1].condition.restored = false;
  EXPECT_ERROR(check_repaired(store.config, store.members), Errc::kWouldBlock);
  EXPECT_FALSE(store.survives(0b00001));
  EXPECT_FALSE(store.survives(0b10000));
}

TEST(Blame, FallsOnTheFewestAndCheapestNodes) {
  const SixNodes store(Scheme::coded(3, 2));
  using Ids = std::vector<MemberId>;
  EXPECT_EQ(store.blames({}), Ids{});
  EXPECT_EQ(store.blames({{2, 1}, {3, 1}, {6, 1}}), Ids{1}) << "nobody reaches it";
  EXPECT_EQ(store.blames({{1, 2}, {1, 3}, {1, 4}, {1, 5}, {1, 6}}), Ids{1}) << "it reaches nobody";
  EXPECT_EQ(store.blames({{1, 4}}), Ids{4}) << "a home and its follower";
  EXPECT_EQ(store.blames({{6, 1}}), Ids{6}) << "only the spare complains";
  EXPECT_EQ(store.blames({{6, 1}}, {{2, 1}, {3, 1}}), Ids{1}) << "the rest will soon complain";
  EXPECT_EQ(store.blames({{1, 2}, {2, 1}}).size(), 1U);
  EXPECT_EQ(store.blames({{1, 99}}), Ids{}) << "that one has lost its lease";
}

}  // namespace
}  // namespace nessie::internal
