// Each fault has its effect, and wakes a program that is waiting on a descriptor.

#include <chrono>
#include <cstdio>
#include <cstdlib>

#include "cards/rig.h"
#include "support/process.h"

namespace rocket::cards {
namespace {

class Faults : public CardTest {};
ROCKET_TEST_ON(Faults, "rdma");

TEST_P(Faults, FailsAsManyRegistrationsAsAsked) {
  const Connection link;
  End& end = *link.caller;
  command("fail-registrations 1");
  EXPECT_EQ(ibv_reg_mr(end.domain.get(), end.words.data(), 8, 0), nullptr);
  EXPECT_EQ(errno, ENOMEM);
  EXPECT_TRUE(end.expose(end.words.data(), 8));
}

TEST_P(Faults, InventsAndRewritesRejects) {
  set_profiles("cm");
  const Listener listener;
  const Channel channel;
  command("reject-connects 1 10");
  auto caller = dial(channel, listener.address());
  EXPECT_EQ(channel.expect(RDMA_CM_EVENT_REJECTED).status, 10);
  EXPECT_TRUE(listener.channel.stays_quiet());

  command("rewrite-rejects 1 12");
  for (const int reason : {12, 28}) {
    caller = dial(channel, listener.address());
    const Id request(listener.channel.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id);
    ASSERT_EQ(rdma_reject(request.get(), "no", 3), 0);
    const Event reject = channel.expect(RDMA_CM_EVENT_REJECTED);
    EXPECT_EQ(reject.status, reason);
    EXPECT_EQ(reject.private_data, "no");
  }
}

TEST_P(Faults, ADelayedEventKeepsItsDataAndItsPlace) {
  const Listener listener;
  const Channel channel;
  command("delay-event any 4 300");  // Two resolutions and the request come before the reply.
  command("delay-event ESTABLISHED 1 300");
  const auto caller = dial(channel, listener.address());
  const auto server = listener.accept();
  const auto started = std::chrono::steady_clock::now();
  EXPECT_EQ(finish_dialling(channel, *caller).private_data, "hello");
  ASSERT_EQ(rdma_disconnect(caller->id.get()), 0);
  listener.channel.expect(RDMA_CM_EVENT_ESTABLISHED);
  EXPECT_GE(std::chrono::steady_clock::now() - started, std::chrono::milliseconds(600));
  listener.channel.expect(RDMA_CM_EVENT_DISCONNECTED);
}

TEST_P(Faults, ADroppedRequestIsNeverHeardOf) {
  const Listener listener;
  const Channel channel;
  command("drop-event CONNECT_REQUEST");
  auto caller = dial(channel, listener.address());
  EXPECT_TRUE(listener.channel.stays_quiet());
  EXPECT_TRUE(channel.stays_quiet());
  caller = dial(channel, listener.address());
  const auto server = listener.accept();
  finish_dialling(channel, *caller);
  listener.channel.expect(RDMA_CM_EVENT_ESTABLISHED);
}

TEST_P(Faults, AnInjectedEventFollowsItsIdentifierToAnotherChannel) {
  const Channel other;
  const Listener listener;
  command("change-address");
  ASSERT_EQ(rdma_migrate_id(listener.id.get(), other.get()), 0);
  EXPECT_EQ(other.expect(RDMA_CM_EVENT_ADDR_CHANGE).id, listener.id.get());
  EXPECT_TRUE(listener.channel.stays_quiet());
}

TEST_P(Faults, BreakingConnectionsFlushesOrReportsEachQueuePair) {
  const Connection link({.shared_receives = true});
  link.caller->post_receive();
  command("break-connections");
  EXPECT_EQ(link.caller->completion().status, IBV_WC_WR_FLUSH_ERR);
  const ibv_async_event event = next_async_event(link.server->id->verbs);
  EXPECT_EQ(event.event_type, IBV_EVENT_QP_LAST_WQE_REACHED);
  EXPECT_EQ(event.element.qp, link.server->qp.get());
}

TEST_P(Faults, OneDeviceFailsWhileTheOtherWorks) {
  const char* const second_host = std::getenv("RDMA_VM_ADDR2");
  if (second_host == nullptr) GTEST_SKIP() << "this needs the guest's second device";
  const Connection healthy;
  const Connection failing({}, second_host);
  ibv_context* const context = failing.caller->id->verbs;
  command(std::string("fail-device ") + context->device->name);
  EXPECT_EQ(next_async_event(context).event_type, IBV_EVENT_PORT_ERR);
  EXPECT_EQ(failing.caller->state(), IBV_QPS_ERR);
  EXPECT_EQ(healthy.caller->state(), IBV_QPS_RTS);
  ibv_port_attr port{};
  ASSERT_EQ(ibv_query_port(context, 1, &port), 0);
  EXPECT_EQ(port.state, IBV_PORT_DOWN);
  EXPECT_THROW(Connection({}, second_host), std::runtime_error);

  command("restore");
  EXPECT_EQ(next_async_event(context).event_type, IBV_EVENT_PORT_ACTIVE);
  EXPECT_EQ(Connection({}, second_host).caller->id->verbs, context);
}

TEST_P(Faults, ARemovedDeviceFailsEveryVerbAndComesBackWithANewContext) {
  set_profiles("removal");
  for (int round = 0; round < 2; ++round) {
    const Connection link;
    End& end = *link.caller;
    ibv_context* const old = end.id->verbs;
    command("remove");
    EXPECT_EQ(next_async_event(old).event_type, IBV_EVENT_DEVICE_FATAL);
    link.channel.expect(RDMA_CM_EVENT_DEVICE_REMOVAL);
    link.listener.channel.expect(RDMA_CM_EVENT_DEVICE_REMOVAL);
    link.listener.channel.expect(RDMA_CM_EVENT_DEVICE_REMOVAL);
    EXPECT_EQ(end.post(end.request(IBV_WR_SEND)), EIO);
    EXPECT_EQ(ibv_destroy_qp(end.qp.release()), EIO);
    EXPECT_THROW((void)link.channel.make_id(), std::system_error);
    EXPECT_EQ(errno, ENODEV);
    EXPECT_EQ((*Handle<ibv_context*, rdma_free_devices>(rdma_get_devices(nullptr))), nullptr);

    command("restore");
    EXPECT_EQ(ibv_alloc_pd(old), nullptr);
    EXPECT_EQ(ibv_dereg_mr(end.region.release()), EIO);
    const Connection again;
    EXPECT_NE(again.caller->id->verbs, old);
    EXPECT_EQ(again.server->id->verbs, again.caller->id->verbs);
    EXPECT_EQ(
        again.caller->perform(again.caller->request(IBV_WR_RDMA_READ, again.server->target())),
        IBV_WC_SUCCESS);
  }
  EXPECT_EQ(counters().registered_bytes, 0);
}

ROCKET_ROLE(report_events) {
  const Listener listener;
  const Handle<ibv_pd, ibv_dealloc_pd> domain(ibv_alloc_pd(listener.id->verbs));
  std::puts("listening");
  std::puts(rdma_event_str(listener.channel.next().type));
  return std::getchar() == EOF ? 0 : 1;
}

TEST_P(Faults, ReachAnotherProcessThroughItsSocket) {
  const test::TempDir folder;
  const std::string path = folder.path("control");
  test::Process child(test::role("report_events"),
                      {.environment = {"ROCKET_CARD_CONTROL=" + path}});
  child.await_line("listening");
  const Remote remote(path);
  EXPECT_EQ(remote.counters().other_slow_calls, 1U);
  EXPECT_THROW(remote.command("explode"), std::runtime_error);
  remote.command("remove");
  EXPECT_EQ(child.await_line("RDMA_CM_EVENT_"), "DEVICE_REMOVAL");
  child.close_input();
  EXPECT_EQ(child.wait(), 0) << child.errors();
}

}  // namespace
}  // namespace rocket::cards
