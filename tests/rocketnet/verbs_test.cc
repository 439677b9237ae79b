// What only `rdma://` has: pinned memory, shared keys, devices and the connection manager.

#include <fmt/core.h>
#include <linux/capability.h>
#include <rdma/rdma_cma.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "base/ip.h"
#include "pair.h"
#include "rocketnet/doctor.h"
#include "support/logs.h"
#include "support/process.h"
#include "transport/rdma/cm.h"
#include "transport/rdma/cm_hello.h"

namespace rocket::test {
namespace {

using Verbs = ConnectedTest;
ROCKET_TEST_ON(Verbs, "rdma");

TEST_P(Verbs, AKeyIsItsConnectionsOwnThoughTheyShareARegistration) {
  const RemoteRegion remote = lend(4096);
  Peer near;
  Peer far;
  join(near, far);
  const RemoteRegion same = must(far->expose(region, Access::kAll));
  server->revoke(remote);
  post(server, Op::send(bytes_of("revoked")));
  await([&] { return !client.messages.empty(); });
  EXPECT_ERROR(perform(Op::write(bytes_of("y"), remote.at(0))), Errc::kRemoteAccess);
  EXPECT_OK(perform(near, Op::write(bytes_of("x"), same.at(0))));
  EXPECT_ERROR(perform(near, Op::write(bytes_of("z"), remote.at(0))), Errc::kRemoteAccess);
  EXPECT_EQ(text_at(region, 0, 1), "x");
}

TEST_P(Verbs, AKeyThatIsNeverGrantedEndsTheConnectionInTime) {
  Peer near;
  Peer far;
  join(near, far, {{.insecure = true, .hello_timeout = 2s}});
  const RemoteRegion remote = must(far->expose(must(Region::create(8)), Access::kWrite));
  EXPECT_ERROR(perform(near, Op::write(bytes_of("x"), {remote.key + 1, 0})), Errc::kRemoteAccess);
}

TEST_P(Verbs, ACallerOfAnotherVersionIsRejectedByName) {
  const LogCapture log;
  const auto id = must(internal::CmId::create());
  std::optional<internal::CmEvent> event;
  const auto next_event = [&] {
    await([&] { return (event = id.next_event()).has_value(); });
    return event->type;
  };
  auto address = internal::to_socket_address(must(parse_address(listener.address())).front());
  ASSERT_EQ(rdma_resolve_addr(id.get(), nullptr, address.get(), 2000), 0);
  ASSERT_EQ(next_event(), RDMA_CM_EVENT_ADDR_RESOLVED);
  ASSERT_EQ(rdma_resolve_route(id.get(), 2000), 0);
  ASSERT_EQ(next_event(), RDMA_CM_EVENT_ROUTE_RESOLVED);
  const internal::CmHello newer{.version = 99};
  rdma_conn_param parameters{
      .private_data = &newer, .private_data_len = sizeof newer, .qp_num = 1000};
  ASSERT_EQ(rdma_connect(id.get(), &parameters), 0);
  EXPECT_EQ(next_event(), RDMA_CM_EVENT_REJECTED);
  EXPECT_CONTAINS(log.text(), "version 99 of rdma://");
  EXPECT_CONTAINS(internal::connect_error(*event).message(), "upgrade the older side");
  EXPECT_OK(perform(Op::fence()));
}

TEST_P(Verbs, ATrafficClassAndTimeoutsAreAccepted) {
  NetworkOptions options = network();
  options.rdma = {.traffic_class = 106, .ack_timeout = 20, .retries = 3};
  listen(fresh_address(), {options});
  Peer near;
  Peer far;
  join(near, far, {options});
  EXPECT_OK(perform(near, Op::fence()));
}

ROCKET_ROLE(short_of_locked_memory) {
  // Root's capabilities lift the limit. They go first: verbs refuse a process that changes them
  // later.
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  const std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> none{};
  const rlimit limit{4 * kMiB, 4 * kMiB};
  if (::syscall(SYS_capset, &header, none.data()) != 0 || ::setrlimit(RLIMIT_MEMLOCK, &limit) != 0)
    return 1;
  Pair pair;
  pair.open(fresh_address("rdma"));
  const auto refused = pair.server->expose(must(Region::create(8 * kMiB)), Access::kRead);
  fmt::print("{}\n", refused ? "pinned" : refused.error().message());
  must(pair.perform(Op::write(bytes_of("x"), pair.lend(1).at(0))));
  for (const Finding& finding : examine_host()) fmt::print("{}\n", finding.detail);
  return 0;
}

TEST_P(Verbs, ALowLockedMemoryLimitIsNamedWithItsRemedyAndKeepsTheConnection) {
  const Outcome outcome = run(role("short_of_locked_memory"));
  EXPECT_EQ(outcome.status, 0) << outcome.errors;
  EXPECT_CONTAINS(outcome.output, "cannot pin 8 MiB for RDMA: the locked-memory limit is 4 MiB");
  EXPECT_CONTAINS(outcome.output, "LimitMEMLOCK");
  EXPECT_CONTAINS(outcome.output, "limited to 4 MiB; RDMA pins");
}

/// The guest's second device.
std::string second_host() {
  const char* const host = std::getenv("RDMA_VM_ADDR2");
  return host == nullptr ? "" : host;
}

using TwoDevices = ConnectedTest;
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(TwoDevices);
INSTANTIATE_TEST_SUITE_P(
    , TwoDevices,
    testing::ValuesIn(usable(std::vector<std::string>(second_host().empty() ? 0 : 1, "rdma"))),
    [](const auto& scheme) { return scheme.param; });

TEST_P(TwoDevices, OneRegionServesBothAndTcpButOnlyItsOwnDoesAtomics) {
  const std::string data = random_bytes(100 * kKiB);
  const RemoteRegion remote = lend(data.size());
  const Region local = must(Region::create(data.size()));
  fill(local, data);
  ASSERT_OK(perform(Op::write(local.bytes(), remote.at(0))));
  EXPECT_EQ(allows(remote.access, Access::kAtomic), server->has_atomics());

  for (const std::string& address :
       {"rdma://" + second_host() + ":0", test::fresh_address("tcp")}) {
    listen(address);
    Peer near;
    Peer far;
    join(near, far);
    EXPECT_NE(far->atomic_domain(), server->atomic_domain());
    const RemoteRegion other = must(far->expose(region, Access::kAll));
    EXPECT_EQ(other.access, Access::kRead | Access::kWrite);
    std::memset(local.data(), 0, local.size());
    ASSERT_OK(perform(near, Op::read(local.bytes(), other.at(0))));
    EXPECT_TRUE(text_at(local, 0, data.size()) == data);
  }
}

TEST_P(TwoDevices, AnIdleConnectionNoticesThatItsPathIsGoneAndTheOtherDeviceGoesOn) {
  listen("rdma://" + second_host() + ":0");
  Peer near;
  Peer far;
  join(near, far, {{.hello_timeout = kTimeout, .stall_after = 500ms}});
  const auto set_interface = [](const char* state) {
    return run({"sh", "-c", "PATH=$PATH:/usr/sbin:/sbin ip link set dummy1 $0", state}).status;
  };
  ASSERT_EQ(set_interface("down"), 0);
  EXPECT_TRUE(eventually([&] { return near.closed.has_value(); }, both()));
  EXPECT_EQ(set_interface("up"), 0);
  EXPECT_ERROR(near.closed, Errc::kPeerLost);
  EXPECT_OK(perform(Op::fence()));
}

}  // namespace
}  // namespace rocket::test
