// The rules that tie a node's coding groups together, in orders that real groups seldom take.

#include "nessie/rig.h"
#include "replication/member/departure.h"
#include "server/setup.h"

namespace nessie::internal {
namespace {

/// The only home of a store, with two shards. Its scheduler never runs.
class HomeOfTwoShards : public testing::Test, private Membership {
 protected:
  HomeOfTwoShards() {
    const Layout layout = rocketnet::must(plan_layout(options_, 2));
    for (std::uint8_t group = 0; group < 2; ++group) {
      NodeInfo info = new_node_info(options_, layout, {}, group);
      info.number = group;
      shards_.emplace_back(context_, peers_.role_peers(group),
                           rocketnet::must(create_region(options_, layout, {})), info);
    }
  }
  ~HomeOfTwoShards() override { context_.scheduler.cancel_all(); }

  Departure& departure() { return departure_; }

 private:
  [[nodiscard]] Result<void> joined() const override { return {}; }
  [[nodiscard]] MemberId id() const override { return 1; }
  [[nodiscard]] std::shared_ptr<const MembershipView> view() const override {
    auto first = std::make_shared<MembershipView>();
    first->config = rocketnet::must(first_cluster_config({.data_nodes = 1}, {kMiB, 100, 2}));
    return first;
  }
  void refresh() override {}
  void report(const NodeCondition& /*condition*/, const std::vector<MemberId>& /*dead*/) override {}
  void amend(Edit /*edit*/, Done /*done*/) override {}

  rocketnet::Worker worker_;
  NodeOptions options_{.listen = {"shm://unused"}, .memory_bytes = 2 * kMiB};
  NodeContext context_{.worker = worker_, .options = options_, .membership = *this};
  Peers peers_{context_};
  std::deque<ReplicatedShard> shards_;
  std::set<MemberId> probers_;
  Departure departure_{context_, peers_, shards_, [] { return Member(); }, probers_};
};

TEST_F(HomeOfTwoShards, IsReleasedOnlyOnceTheSuccessorHasBoth) {
  for (int times = 0; times < 2; ++times) departure().note_released(1);
  EXPECT_ERROR(departure().outcome(), Errc::kLost);
  departure().note_released(0);
  EXPECT_OK(departure().outcome());
}

TEST(NodeCondition, ClaimsOnlyWhatHoldsInEveryGroup) {
  NodeCondition node{.serving = true,
                     .restored = true,
                     .depths = 0b10,
                     .synced_shards = 0b011,
                     .occupied_shards = 0b001};
  node.add_group({.depths = 0b01, .synced_shards = 0b110, .occupied_shards = 0b100});
  EXPECT_EQ(node,
            (NodeCondition{.depths = 0b11, .synced_shards = 0b010, .occupied_shards = 0b101}));
}

}  // namespace
}  // namespace nessie::internal
