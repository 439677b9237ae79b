// A follower on its own, given logs that no timing of real nodes could be relied on to produce.

#include "replication/follower/replica_store.h"

#include "nessie/rig.h"

namespace nessie::internal {
namespace {

constexpr SchemeCode kCode = code_of(Scheme::coded(1, 1));

/// With one data node, the parity is the coded heap itself.
class Follower : public testing::Test, private Membership {
 protected:
  Follower() { replica_store_.attach(context_); }

  Result<void> append(std::uint64_t number, std::string_view delta, std::uint64_t term = 1,
                      std::uint64_t committed = 0) {
    Change change{{.sequence = number, .depth = 1}, bytes_of("k"), bytes_of(delta), {}};
    change.record.entry = {.value_bytes = 1, .key_bytes = 1, .scheme = kCode};
    change.record.fresh_bytes = static_cast<std::uint32_t>(delta.size());
    std::string log;
    change.append_to(log);
    const std::uint32_t flags = number == 1 ? BatchHead::kFresh | BatchHead::kSynced : 0;
    return replica_store_.append({.term = term}, {number, number, committed, committed, 1, flags},
                                 bytes_of(log));
  }

  /// Its first byte, as of that moment.
  Result<std::string> parity_at(std::uint64_t sequence) {
    std::string body(text_of(encode(LogPosition{1, sequence, 0})));
    body.append(text_of(encode(Range{0, 1})));
    return replica_store_
        .answer({.term = 1}, RpcMessage::of(ParityRequest{kCode, 1}, {}, bytes_of(body)))
        .map([](const std::string& reply) { return reply.substr(sizeof(Code::Members)); });
  }

  ReplicaStore& replica_store() { return replica_store_; }

 private:
  [[nodiscard]] Result<void> joined() const override { return {}; }
  [[nodiscard]] MemberId id() const override { return 1; }
  [[nodiscard]] std::shared_ptr<const MembershipView> view() const override {
    auto first = std::make_shared<MembershipView>();
    first->config =
        rocketnet::must(first_cluster_config({.data_nodes = 1, .redundant_nodes = 1}, {kMiB, 100}));
    return first;
  }
  void refresh() override {}
  void report(const NodeCondition& /*condition*/, const std::vector<MemberId>& /*dead*/) override {}
  void amend(Edit /*edit*/, Done /*done*/) override {}

  rocketnet::Worker worker_;
  NodeOptions options_;
  NodeContext context_{.worker = worker_, .options = options_, .membership = *this, .role = 1};
  ReplicaStore replica_store_{context_.config(), 1, 0};
};

TEST_F(Follower, AddsADeltaOnceHoweverOftenItIsSent) {
  ASSERT_OK(append(1, "\x01"));
  for (int times = 0; times < 2; ++times) ASSERT_OK(append(2, "\x02"));
  EXPECT_EQ(parity_at(2), "\x03");
  EXPECT_ERROR(append(4, "\x04"), Errc::kProtocol);
}

TEST_F(Follower, GivesItsParityAsOfAnyMomentThatIsNotCommitted) {
  ASSERT_OK(append(1, "\x01"));
  ASSERT_OK(append(2, "\x02"));
  ASSERT_OK(append(3, "\x04", 1, 2));
  EXPECT_ERROR(parity_at(1), Errc::kTimeout);
  EXPECT_EQ(parity_at(2), "\x03");
  EXPECT_EQ(parity_at(3), "\x07");
  EXPECT_ERROR(parity_at(4), Errc::kWouldBlock);
}

TEST_F(Follower, RefusesAHomeOnceItsSuccessorHasSealedTheLog) {
  ASSERT_OK(append(1, "\x01"));
  ASSERT_OK(replica_store().answer({.term = 2}, RpcMessage::of(SealRequest{})));
  EXPECT_ERROR(append(2, "\x02"), Errc::kDenied);
}

TEST_F(Follower, RefusesWhatNoHomeWouldSend) {
  ASSERT_OK(append(1, "\x01"));
  EXPECT_ERROR(replica_store().answer({.term = 1, .shard = 1}, RpcMessage::of(SealRequest{})),
               Errc::kProtocol);
  EXPECT_ERROR(replica_store().answer({.term = 1},
                                      RpcMessage::of(ParityRequest{kCode, 1}, {}, bytes_of("x"))),
               Errc::kProtocol);
  EXPECT_ERROR(append(2, std::string(1000, 'x')), Errc::kProtocol) << "longer than its cell";
  EXPECT_ERROR(append(2, "\x02"), Errc::kNotFound);
}

}  // namespace
}  // namespace nessie::internal
