// Members whose connections break while the coordinator lives on. The tests speak the protocol
// themselves, so that they decide what happens to each connection.

#include "queues/helpers.h"
#include "rbmq/groups/coordinator_link.h"

namespace rocket::test::queues {
namespace {

using namespace rbmq::internal::groups;
using rocketnet::internal::encode;

/// One connection of the member with the id 5.
class MemberConnection final : private CoordinatorLink::Owner {
 public:
  MemberConnection(rocketnet::Worker& worker, const std::string& address)
      : worker_(worker),
        link_(worker, {address, network_options()},
              {.topic = "jobs", .group = "workers", .settings = {.max_deliveries = 2}, .member = 5},
              kTimeout, *this) {
    EXPECT_TRUE(eventually([&] { return link_.session() != nullptr; }, {&worker_}));
  }

  /// Has the first record in hand.
  void begin() {
    send(*link_.session(), QueueMessage::kUpdate, encode(UpdateHead{1}));
    ASSERT_TRUE(eventually([&] { return has_heard_[QueueMessage::kRecords]; }, {&worker_}));
    send(*link_.session(), QueueMessage::kBegin, encode(Settlement()));
    link_.session()->connection().flush();
  }

  void commit(const Settlement& settlement) {
    send(*link_.session(), QueueMessage::kUpdate, encode(UpdateHead()), encode(settlement));
    ASSERT_TRUE(eventually([&] { return has_heard_[QueueMessage::kCommitted]; }, {&worker_}));
  }

  void reset() {
    link_.session()->close({Errc::kPeerLost, "the connection was reset"});
    link_.close();
  }

 private:
  void on_accepted(std::uint64_t /*group*/) override {}
  bool on_session_message(QueueMessage type, rbmq::Bytes, rbmq::Bytes) override {
    return has_heard_[type] = true;
  }
  void on_lost() override { link_.close(); }
  void on_failed(const rbmq::Error& why) override { ADD_FAILURE() << why.message(); }

  rocketnet::Worker& worker_;
  std::map<QueueMessage, bool> has_heard_;
  CoordinatorLink link_;
};

class Reconnection : public testing::Test {
 protected:
  Reconnection() {
    broker_.create_topic("jobs");
    produce(broker_.address(), 0, 1);
  }

  /// Shows that the first record does not come, even once the claims on it have lapsed.
  void expect_only_later_records() {
    produce(broker_.address(), 1, 2);
    QueueMember other = join(broker_.address());
    EXPECT_EQ(finish(other, 1), numbers_from(1, 2));
    EXPECT_ERROR(other.receive(1100ms), Errc::kTimeout);
  }

  LocalBroker broker_;
  rocketnet::Worker worker_;
};

TEST_F(Reconnection, AHandBackCountsThoughTheOldConnectionSeemsAlive) {
  {
    MemberConnection old(worker_, broker_.address());
    old.begin();
    MemberConnection again(worker_, broker_.address());
    again.commit({.delay_ms = 3'600'000, .action = Settlement::Action::kHandBack});
  }
  expect_only_later_records();
}

TEST_F(Reconnection, AMemberThatIsSoonBackKeepsTheRecordInHand) {
  MemberConnection old(worker_, broker_.address());
  old.begin();
  const auto broken = rocketnet::Clock::now();
  old.reset();
  idle_for(20ms);
  MemberConnection again(worker_, broker_.address());
  if (rocketnet::Clock::now() - broken >= 400ms) return;  // It was held up, and may be too late.
  again.commit({.action = Settlement::Action::kClaim});
  expect_only_later_records();
}

}  // namespace
}  // namespace rocket::test::queues
