// The connection manager's rejections and lost messages, and cards that are reset.

#include "cards/transport/on_card.h"
#include "rocketnet/address.h"
#include "support/logs.h"

namespace rocket::test {
namespace {

class Connecting : public CardTest {
 protected:
  Result<Connection> dial_once() {
    return dial(listener.address(), {.network = network(), .retry_for = {}});
  }

  void expect_a_new_connection_works() {
    Peer near;
    Peer far;
    join(near, far);
    const Region memory = must(Region::create(8));
    const RemoteRegion remote = must(far->expose(memory, Access::kWrite));
    EXPECT_OK(perform(near, Op::write(bytes_of("new"), remote.at(0))));
    EXPECT_EQ(text_at(memory, 0, 3), "new");
  }
};
ROCKET_TEST_IN_GUEST(Connecting);

TEST_P(Connecting, OnlyAHostWithNoListenerRefuses) {
  listen(fresh_address());
  cards::command("reject-connects 1 8");
  EXPECT_ERROR(dial_once(), Errc::kRefused);
  cards::command("reject-connects 1 12");
  EXPECT_ERROR(dial_once(), Errc::kPeerLost, "status 12");
  cards::command("reject-connects 2 10");
  EXPECT_OK(dial_once());
  cards::command("reject-connects 100 10");
  EXPECT_ERROR(dial_once(), Errc::kPeerLost, "status 10");
}

// The interposer never repeats a message that it has dropped, so only our own retry can help.
TEST_P(Connecting, ALostRequestOrReplyIsMadeUpForByANewRequest) {
  listen(fresh_address());
  for (const std::string event : {"CONNECT_REQUEST", "CONNECT_RESPONSE"}) {
    cards::command("reset-counters");
    cards::command("drop-event " + event);
    expect_a_new_connection_works();
    EXPECT_GE(cards::counters().qp_creates, 3U) << event;
  }
}

TEST_P(Connecting, ARequestThatIsOnlySlowKeepsItsPlace) {
  listen(fresh_address());
  cards::command("delay-event CONNECT_RESPONSE 1 2500");
  std::optional<Result<Connection>> made;
  client_worker.connect(listener.address(), {network()},
                        [&](Result<Connection> it) { made = std::move(it); });
  await([] { return cards::counters().qp_creates >= 2; });
  cards::command("reject-connects 100 12");  // No later request can succeed.
  await([&] { return made.has_value(); });
  EXPECT_OK(*made);
  EXPECT_GT(cards::counters().qp_creates, 2U);
}

TEST_P(Connecting, TheFirstMessageStandsInForALostConfirmation) {
  cards::command("drop-event ESTABLISHED");
  open(fresh_address());
  EXPECT_OK(perform(Op::write(bytes_of("x"), lend(8).at(0))));
  EXPECT_EQ(cards::counters().notifies, 1U);
}

ROCKET_ROLE(idle_caller) {
  Worker worker;
  const Connection connection = must(worker.connect(arguments.at(0), {network_options()}));
  idle_for(kTimeout, {&worker});
  return 1;
}

TEST_P(Connecting, ADeathIsNoticedThoughItsDisconnectIsLost) {
  NetworkOptions options = network();
  options.stall_after = 500ms;
  options.rdma.ack_timeout = 14;
  listen(fresh_address(), {options});
  Process caller(role("idle_caller", {listener.address()}));
  await([&] { return !accepted.empty(); });
  server.take(std::move(accepted.back()));
  cards::command("drop-event DISCONNECTED");
  caller.kill();
  await([&] { return server.closed.has_value(); });
  EXPECT_ERROR(server.closed, Errc::kPeerLost, "cannot be reached");
}

TEST_P(Connecting, AListenersTrafficClassHoldsInBothDirections) {
  NetworkOptions options = network();
  options.rdma.traffic_class = 106;
  listen(fresh_address(), {options});
  cards::command("delay-event CONNECT_RESPONSE 1 700");
  std::optional<Result<Connection>> made;
  client_worker.connect(listener.address(), {network()},
                        [&](Result<Connection> it) { made = std::move(it); });
  await([&] { return cards::counters().traffic_class == 106; });  // The listener's queue pair.
  cards::command("reset-counters");
  await([&] { return made.has_value(); });
  EXPECT_OK(*made);
  EXPECT_EQ(cards::counters().traffic_class, 106U);  // The caller's.
}

TEST_P(Connecting, APathMtuAboveThePortsIsRefusedByName) {
  install_cards("small-mtu");
  listen(fresh_address());
  EXPECT_ERROR(dial_once(), Errc::kUnsupported, "only 512");
}

TEST_P(Connecting, ARemovedCardEndsItsConnectionsOnlyAndItsListenerComesBack) {
  Pair over_tcp;
  over_tcp.open(test::fresh_address("tcp"));
  open(fresh_address());
  const RemoteRegion remote = lend(kMiB);
  const Region local = must(Region::create(kMiB));
  ASSERT_OK(perform(Op::write(local.bytes(), remote.at(0))));
  must(client->post(Op::read(local.bytes(), remote.at(0))));

  cards::command("remove");
  await([&] { return client.closed && server.closed; });
  EXPECT_ERROR(client.closed, Errc::kPeerLost);
  EXPECT_ERROR(server.closed, Errc::kPeerLost);
  EXPECT_ERROR(dial_once(), Errc::kUnsupported);
  EXPECT_OK(over_tcp.perform(Op::fence()));

  cards::command("restore");
  Peer near;
  Peer far;
  join(near, far);
  fill(region, "kept");
  ASSERT_OK(perform(near, Op::read(local.bytes(), must(far->expose(region, Access::kAll)).at(0))));
  EXPECT_EQ(text_at(local, 0, 4), "kept");
}

TEST_P(Connecting, ACardThatWillNotLetGoOfMemoryKeepsItAndEndsNoProcess) {
  open(fresh_address());
  const LogCapture log;
  lend(4096);
  const std::byte* const pages = region.data();
  fill(region, "kept");
  region = {};
  cards::command("fail-destroys 1000");
  client->close();
  await([&] { return server.closed && log.has("for good: Device or resource busy"); });
  idle_for(200ms, both());
  cards::command("clear-faults");
  EXPECT_EQ(text_of({pages, 4}), "kept");
  expect_a_new_connection_works();
}

TEST_P(Connecting, AnIdleListenerHasNoGapInWhichItsHostWouldRefuse) {
  listen(fresh_address());
  cards::command("remove rxe0");
  idle_for(500ms, both());
  cards::command("restore");
  // The listener's worker is not polled, so it is what it did beforehand that counts.
  const ConnectOptions brief{.network = {.insecure = true, .hello_timeout = 1s}, .retry_for = {}};
  EXPECT_ERROR(client_worker.connect(listener.address(), brief), Errc::kTimeout);
  expect_a_new_connection_works();

  Endpoint elsewhere = must(parse_address(listener.address())).front();
  elsewhere.host = second_card();
  EXPECT_ERROR(dial(to_string(elsewhere), {.network = network(), .retry_for = {}}), Errc::kRefused);
}

TEST_P(Connecting, AListenerFollowsItsAddressToAnotherCard) {
  open(fresh_address());
  const LogCapture log;
  cards::command("change-address");
  await([&] { return log.has("listening again"); });
  expect_a_new_connection_works();
  EXPECT_OK(perform(Op::fence()));
}

TEST_P(Connecting, APortThatGoesDownIsLoggedAndEndsItsConnections) {
  open(fresh_address());
  const LogCapture log;
  cards::command("fail-device rxe0");
  await([&] { return client.closed && server.closed && log.has("rxe0 port 1 is down"); });
  EXPECT_ERROR(client.closed, Errc::kPeerLost);
  cards::command("restore");
  expect_a_new_connection_works();
}

TEST_P(Connecting, BuffersThatCannotBePinnedFailOneAttemptOnly) {
  listen(fresh_address());
  cards::command("fail-registrations 100");
  EXPECT_ERROR(dial_once(), Errc::kNoMemory, "cannot pin");
  cards::command("clear-faults");
  expect_a_new_connection_works();
}

}  // namespace
}  // namespace rocket::test
