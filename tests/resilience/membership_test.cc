#include "replication/membership/membership.h"

#include <future>
#include <set>

#include "support/etcd_server.h"
#include "support/results.h"

namespace nessie::internal {
namespace {

using namespace std::chrono_literals;
using rocketnet::must;

TEST(Scheme, IsReadAsPeopleTypeItAndWrittenOneWay) {
  EXPECT_EQ(to_string(must(parse_scheme(" SRS: 3, 2\r\n"))), "srs:3,2");
  EXPECT_EQ(to_string(must(parse_scheme("Rep:3"))), "rep:3");
  EXPECT_EQ(to_string(must(parse_scheme("rep:1"))), "none");
  for (const char* bad : {"", "rep", "rep:0", "rep:3,2", "rep:259", "srs:3", "srs:3,0", "srs:3,2,3",
                          "srs:-1,2", "none:1", "raid:5"}) {
    EXPECT_ERROR(parse_scheme(bad), Errc::kInvalidArgument, "as in rep:3 or srs:3,2") << bad;
  }
}

TEST(ClusterConfig, TakesOnlySchemesThatFitAndDropsThemInTwoSteps) {
  ClusterConfig config = must(first_cluster_config({.data_nodes = 3, .redundant_nodes = 2}));
  EXPECT_ERROR(config.create(Scheme::coded(4, 1)), Errc::kInvalidArgument, "needs 4 data nodes");
  EXPECT_ERROR(config.create(Scheme::coded(3, 3)), Errc::kInvalidArgument, "3 redundant nodes");
  EXPECT_ERROR(config.create(Scheme::replicated(6)), Errc::kInvalidArgument, "store has 5");
  EXPECT_ERROR(config.create(Scheme::coded(0, 1)), Errc::kInvalidArgument);
  EXPECT_ERROR(config.close({}), Errc::kInvalidArgument);

  const Scheme five = Scheme::replicated(5);
  EXPECT_ERROR(config.set_default(five), Errc::kNotFound, "scheme create");
  ASSERT_OK(config.create(five));
  ASSERT_OK(config.set_default(five));
  EXPECT_ERROR(config.close(five), Errc::kInvalidArgument, "default");
  ASSERT_OK(config.set_default({}));
  EXPECT_ERROR(config.remove(five), Errc::kExists);
  ASSERT_OK(config.close(five));
  EXPECT_ERROR(config.set_default(five), Errc::kNotFound);
  EXPECT_EQ(must(decode_cluster_config(encode_cluster_config(config))), config);
  ASSERT_OK(config.remove(five));
  EXPECT_EQ(config.catalog.find(five), nullptr);
  ASSERT_OK(config.create(five));
  EXPECT_OK(config.set_default(five));
}

TEST(ClusterConfig, ADamagedOneIsRefused) {
  const std::string good = encode_cluster_config(must(first_cluster_config({.data_nodes = 2})));
  for (const auto& [from, to] : {std::pair{"\"data_nodes\":2", "\"data_nodes\":3"},
                                 {"\"scheme\":\"none\"", "\"scheme\":\"srs:9,9\""},
                                 {"\"epoch\":0", "\"epoch\":[]"},
                                 {"{\"depths\":0,\"edition\":0,\"wiped\":0},", ""},
                                 {"\"format\":3", "\"format\":4"},
                                 {"{", ""}}) {
    std::string bad = good;
    bad.replace(bad.find(from), std::string_view(from).size(), to);
    EXPECT_ERROR(decode_cluster_config(bad), Errc::kProtocol) << bad;
  }
}

class Members : public testing::Test {
 protected:
  void SetUp() override {
    ROCKET_NEEDS_ETCD();
    etcd_.emplace();
    options_.etcd = {etcd_->url()};
  }

  Result<std::unique_ptr<Membership>> start_join(const ClusterOptions& options,
                                                 Duration timeout = rocket::test::kTimeout) {
    return join_membership(
        worker_, options, "tcp://127.0.0.1:1", capacity_, [] {}, timeout);
  }
  Result<void> await_join(const Membership& member) {
    EXPECT_TRUE(eventually(
        [&] { return member.joined() || member.joined().error().code() != Errc::kWouldBlock; }));
    return member.joined();
  }
  Result<std::unique_ptr<Membership>> try_join(const ClusterOptions& options,
                                               Duration timeout = rocket::test::kTimeout) {
    auto member = start_join(options, timeout);
    if (!member) return member;
    return await_join(**member).map([&] { return std::move(*member); });
  }
  std::unique_ptr<Membership> join() { return must(try_join(options_)); }

  static bool serves(const Membership& member) { return member.view()->may_serve(Clock::now()); }

  /// `get` on the result polls until the change has ended.
  std::future<Result<void>> amend(Membership& member, Membership::Edit edit) {
    auto outcome = std::make_shared<std::optional<Result<void>>>();
    member.amend(std::move(edit), [outcome](Result<void> result) { *outcome = result; });
    return std::async(std::launch::deferred, [this, outcome] {
      EXPECT_TRUE(eventually([&] { return outcome->has_value(); }));
      return outcome->value();
    });
  }

  bool eventually(const std::function<bool()>& condition) {
    return worker_.poll_until(condition, rocket::test::kTimeout).has_value();
  }
  void idle_for(Duration time) {
    std::ignore = worker_.poll_until([] { return false; }, time);
  }

  rocketnet::Worker worker_;
  std::optional<rocket::test::EtcdServer> etcd_;
  Capacity capacity_{kMiB, 1000};
  ClusterOptions options_{.data_nodes = 1, .redundant_nodes = 1};
};

TEST_F(Members, ThoseThatStartAtOnceShareOutTheRolesAndAllTheirAmendmentsHold) {
  options_.data_nodes = 3;
  options_.redundant_nodes = 2;
  std::vector<std::unique_ptr<Membership>> members(7);
  for (auto& member : members) member = must(start_join(options_));
  std::multiset<int> roles;
  for (const auto& member : members) {
    ASSERT_OK(await_join(*member));
    roles.insert(static_cast<int>(member->view()->role.value_or(9)));
  }
  EXPECT_EQ(roles, (std::multiset{0, 1, 2, 3, 4, 9, 9}));

  std::vector<std::future<Result<void>>> amending;
  for (std::uint8_t copies = 2; copies <= 6; ++copies) {
    amending.push_back(amend(*members[copies], [copies](ClusterConfig& config) {
      return config.create(Scheme::replicated(copies));
    }));
  }
  for (int i = 0; i < 4; ++i) EXPECT_OK(amending[i].get());
  EXPECT_ERROR(amending[4].get(), Errc::kInvalidArgument);
  ASSERT_TRUE(eventually([&] { return members[0]->view()->config.catalog.entries.size() == 5; }));
  EXPECT_TRUE(members[0]->view()->config.formed());
  EXPECT_EQ(members[0]->view()->config.epoch, 5U);
}

TEST_F(Members, ASuccessorWaitsOutTheHolderEvenIfItsLeaseEndsEarly) {
  auto first = join();
  const auto second = join();
  const auto spare = join();
  idle_for(options_.lease);  // The spare is now ready to act at once.
  const Time promised = first->view()->serve_until;
  first.reset();
  spare->refresh();
  ASSERT_TRUE(eventually([&] { return serves(*spare); }));
  const auto view = spare->view();
  EXPECT_GT(view->serve_from, promised);
  EXPECT_EQ(view->role, 0U);
  EXPECT_EQ(view->config.roles[0], (Role{spare->id(), "tcp://127.0.0.1:1", 3, true, 0, "", 3}));
  EXPECT_FALSE(join()->view()->role);
}

TEST_F(Members, WithNoSpareALapsedRoleIsVacatedUnlessTooManyAreGone) {
  options_.data_nodes = 2;
  const auto first = join();
  auto second = join();
  auto third = join();
  second.reset();
  third.reset();
  idle_for(options_.lease + 500ms);
  EXPECT_EQ(first->view()->config.epoch, 3U);

  second = join();
  ASSERT_TRUE(eventually([&] { return first->view()->config.roles[2].holder == 0; }));
  EXPECT_EQ(first->view()->config.roles[1].holder, second->id());
  third = join();
  EXPECT_EQ(third->view()->config.roles[2],
            (Role{third->id(), "tcp://127.0.0.1:1", 6, true, 0, "", 6}));
}

TEST_F(Members, OneWhoseWorkerStallsPastItsLeaseKeepsItsRole) {
  const auto first = join();
  rocketnet::Worker stalled_worker;
  const auto stalled = must(join_membership(
      stalled_worker, options_, "tcp://127.0.0.1:2", capacity_, [] {}, rocket::test::kTimeout));
  ASSERT_OK(stalled_worker.poll_until([&] { return stalled->joined().has_value(); },
                                      rocket::test::kTimeout));
  idle_for(2 * options_.lease + 500ms);
  EXPECT_EQ(first->view()->config.roles[1].holder, stalled->id());
}

TEST_F(Members, OneThatWasReplacedNeverServesAgain) {
  const auto first = join();
  const auto second = join();
  ASSERT_OK(amend(*second, [](ClusterConfig& config) {
              config.roles[0] = {2, "shm://gone", ++config.epoch, true};
              return Result<void>();
            }).get());
  ASSERT_TRUE(eventually([&] { return first->view()->deposed; }));
  EXPECT_FALSE(serves(*first));
  EXPECT_FALSE(first->view()->role);
}

TEST_F(Members, AnOutageOfEtcdStopsServiceAndReplacesNobody) {
  const auto first = join();
  const auto second = join();
  const auto spare = join();
  const auto outage = [&](const std::function<void()>& begin, const std::function<void()>& end) {
    begin();
    const Time began = Clock::now();
    EXPECT_ERROR(amend(*first, [](ClusterConfig&) { return Result<void>(); }).get(),
                 Errc::kTimeout);
    idle_for(began + options_.lease + 500ms - Clock::now());
    EXPECT_LT(first->view()->serve_until, began + options_.lease / 2);
    end();
    ASSERT_TRUE(eventually([&] { return serves(*first) && serves(*second); }));
    idle_for(options_.lease + 500ms);
    EXPECT_EQ(spare->view()->config.epoch, 2U);
    EXPECT_TRUE(eventually([&] { return spare->view()->present.size() == 3; }));
  };
  // A restart gives every lease a new term; after a pause they have all lapsed.
  outage([&] { etcd_->process().kill(); }, [&] { etcd_->restart(); });
  outage([&] { etcd_->process().stop(); }, [&] { etcd_->process().resume(); });
}

TEST_F(Members, NoneServesOnAnEtcdThatHasLostItsData) {
  const auto old = join();
  etcd_->restart_empty();
  const auto founder = join();
  EXPECT_EQ(founder->view()->role, 0U);
  const Time founded = Clock::now();
  EXPECT_ERROR(amend(*old, [](ClusterConfig&) { return Result<void>(); }).get(), Errc::kTimeout,
               "lost");
  EXPECT_LT(old->view()->serve_until, founded + options_.lease / 2);
  EXPECT_NE(old->view()->config.store, founder->view()->config.store);
}

TEST_F(Members, OptionsThatCannotWorkAreRefusedWithTheirRemedy) {
  const auto first = join();
  const auto with = [&](const std::function<void(ClusterOptions&)>& change) {
    ClusterOptions options = options_;
    change(options);
    return try_join(options);
  };
  constexpr Errc kBad = Errc::kInvalidArgument;
  EXPECT_ERROR(with([](auto& o) { o.data_nodes = 2; }), kBad, "founded with --data-nodes 1");
  EXPECT_ERROR(with([](auto& o) { o.data_nodes = 0; }), kBad, "needs --data-nodes");
  EXPECT_ERROR(with([](auto& o) { o.lease = 2500ms; }), kBad, "whole seconds");
  EXPECT_ERROR(with([](auto& o) { o.name = "a/b"; }), kBad, "--store");
  EXPECT_ERROR(with([](auto& o) { o.scheme = Scheme::coded(1, 2); }), kBad, "2 redundant nodes");
  EXPECT_ERROR(with([](auto& o) { o.etcd[0].replace(0, 4, "ftp"); }), kBad, "http://HOST:PORT");

  const std::string nobody = rocket::test::own_loopback_address() + ":23790";
  EXPECT_ERROR(try_join({.etcd = {nobody}, .data_nodes = 1}, 0s), Errc::kRefused,
               "check that it is running");
  const auto other = must(with([&](auto& o) {
    o.etcd = {nobody, " " + etcd_->url().replace(0, 4, "HTTP") + "/"};
    o.name = "nessie2";
  }));
  EXPECT_EQ(other->view()->role, 0U);
  EXPECT_EQ(other->view()->present.size(), 1U);

  --capacity_.slots;
  EXPECT_ERROR(try_join(options_), kBad, "the same --memory and --keys");
  capacity_ = {kMiB, 1000, 2};
  EXPECT_ERROR(try_join(options_), kBad, "1 on the store's nodes and 2 on this one");
}

}  // namespace
}  // namespace nessie::internal
