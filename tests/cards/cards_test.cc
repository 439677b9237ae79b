// Each profile does what it imitates, and the counters count.

#include <dlfcn.h>

#include <chrono>
#include <climits>
#include <thread>

#include "cards/rig.h"
#include "support/process.h"

namespace rocket::cards {
namespace {

using namespace std::chrono_literals;

class Profiles : public CardTest {};
ROCKET_TEST_ON(Profiles, "rdma");

ibv_device_attr limits_of(ibv_context* context) {
  ibv_device_attr limits{};
  EXPECT_EQ(ibv_query_device(context, &limits), 0);
  return limits;
}

bool can_inline(const End& end, std::uint32_t bytes) {
  ibv_qp_init_attr shape{.send_cq = end.cq.get(),
                         .recv_cq = end.cq.get(),
                         .cap = {1, 1, 1, 1, bytes},
                         .qp_type = IBV_QPT_RC};
  return Handle<ibv_qp, ibv_destroy_qp>(ibv_create_qp(end.domain.get(), &shape)) != nullptr;
}

ibv_wc_opcode opcode_received_for(const Connection& link, ibv_wr_opcode sent) {
  link.server->post_receive();
  EXPECT_EQ(link.caller->perform(link.caller->request(sent, link.server->target())),
            IBV_WC_SUCCESS);
  const ibv_wc received = link.server->completion();
  EXPECT_EQ((received.wc_flags & IBV_WC_WITH_IMM) != 0, sent != IBV_WR_SEND);
  return received.opcode;
}

/// The length at which an empty send arrives when it follows an 8-byte write in one chain.
std::uint32_t length_of_chained_empty_send(const Connection& link) {
  link.server->post_receive();
  ibv_send_wr empty{.opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};
  ibv_send_wr write = link.caller->request(IBV_WR_RDMA_WRITE, link.server->target());
  write.send_flags = 0;
  write.next = &empty;
  EXPECT_EQ(link.caller->perform(write), IBV_WC_SUCCESS);
  return link.server->completion().byte_len;
}

std::uint64_t written_inline(const Connection& link, std::uint64_t value) {
  link.caller->words[0] = value;
  ibv_send_wr write = link.caller->request(IBV_WR_RDMA_WRITE, link.server->target());
  write.send_flags |= IBV_SEND_INLINE;
  EXPECT_EQ(link.caller->perform(write), IBV_WC_SUCCESS);
  EXPECT_EQ(link.caller->words[0], value);
  return link.server->words[0];
}

std::uint64_t sum_of(const Connection& link, std::uint64_t start, std::uint64_t addend) {
  link.server->words[0] = start;
  ibv_send_wr add = link.caller->request(IBV_WR_ATOMIC_FETCH_AND_ADD, link.server->target());
  add.wr.atomic.compare_add = addend;
  EXPECT_EQ(link.caller->perform(add), IBV_WC_SUCCESS);
  return link.server->words[0];
}

TEST(Interposer, RefusesWhatItDoesNotKnow) {
  ASSERT_TRUE(loaded());
  for (const char* const line : {"profiles mlx6", "profiles mlx5,bnxt-44", "explode", "",
                                 "reject-connects 1", "fail-registrations many", "counters 1",
                                 "drop-event NOTHING", "drop-event any 0", "fail-device none"}) {
    EXPECT_THROW(command(line), std::runtime_error) << line;
  }
}

ROCKET_ROLE(list_devices) {
  if (ibv_device** const list = ibv_get_device_list(nullptr)) ibv_free_device_list(list);
  return 0;
}

TEST(Interposer, AnUnknownProfileEndsAProcessThatUsesVerbs) {
  test::Process child(test::role("list_devices"), {.environment = {"ROCKET_CARD=slow,mlx6"}});
  EXPECT_EQ(child.wait(), 2);
  EXPECT_NE(child.errors().find("no profile 'mlx6'"), std::string::npos) << child.errors();
}

TEST(Interposer, LeavesOtherProgramsAlone) {
  test::Process shell({"sh", "-c", "realpath /usr/.. && ! grep libibverbs /proc/$$/maps"},
                      {.environment = {"LD_PRELOAD=" + test::built("tests/librocket_cards.so"),
                                       "ROCKET_CARD=bnxt-48"}});
  EXPECT_EQ(shell.wait(), 0);
  EXPECT_EQ(shell.output() + shell.errors(), "/\n");
}

TEST(Interposer, NamesTheProfilesReleaseOfTheLibrary) {
  Dl_info library{};
  ASSERT_NE(::dladdr(::dlsym(RTLD_DEFAULT, "ibv_fork_init"), &library), 0);
  for (const std::string profile : {"irdma-39", "irdma-44", "bnxt-44", "bnxt-48"}) {
    set_profiles(profile);
    std::array<char, PATH_MAX> buffer{};
    const std::string path = ::realpath(library.dli_fname, buffer.data());
    EXPECT_TRUE(path.ends_with("/libibverbs.so.1.14." + profile.substr(profile.size() - 2) + ".0"))
        << path;
    EXPECT_EQ((Handle<char, std::free>(::realpath(library.dli_fname, nullptr)).get()), path);
  }
  set_profiles("");
}

TEST_P(Profiles, WithoutOneTheDeviceIsUnchanged) {
  const Connection link;
  EXPECT_EQ(sum_of(link, 5, 3), 8U);
  EXPECT_EQ(written_inline(link, 7), 7U);
  EXPECT_EQ(length_of_chained_empty_send(link), 0U);
  EXPECT_EQ(opcode_received_for(link, IBV_WR_SEND_WITH_IMM), IBV_WC_RECV);
  EXPECT_EQ(opcode_received_for(link, IBV_WR_RDMA_WRITE_WITH_IMM), IBV_WC_RECV_RDMA_WITH_IMM);
}

TEST_P(Profiles, CountsRegistrationsForTheProcessAndTheThread) {
  const Connection link;
  command("reset-counters");
  const std::int64_t before = counters().registered_bytes;
  Region region;
  std::thread([&] {
    region.reset(ibv_reg_mr(link.caller->domain.get(), link.caller->words.data(), 24,
                            IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_RELAXED_ORDERING));
  }).join();
  EXPECT_EQ(thread_counters().slow_calls(), 0U);
  EXPECT_EQ(counters().slow_calls(), 1U);
  EXPECT_EQ(counters().relaxed_registrations, 1U);
  EXPECT_EQ(counters().recent_registrations[0].bytes, 24U);
  EXPECT_EQ(counters().registered_bytes, before + 24);
  region.reset();
  EXPECT_EQ(thread_counters().deregistrations, 1U);
  EXPECT_EQ(counters().registered_bytes, before);
}

TEST_P(Profiles, CountsRequestsAndReceiveBuffers) {
  for (const bool shared : {false, true}) {
    command("reset-counters");
    {
      const Connection link({.shared_receives = shared, .traffic_class = 104});
      EXPECT_EQ(counters().qp_creates, 2U);
      EXPECT_EQ(counters().qp_modifies, 6U);
      link.server->post_receive();
      EXPECT_EQ(counters().receive_bytes, 256);
      length_of_chained_empty_send(link);
      const Counters now = counters();
      EXPECT_EQ(now.receive_bytes, 256);
      EXPECT_EQ(now.doorbells, 1U);
      EXPECT_EQ(now.requests[IBV_WR_SEND] + now.requests[IBV_WR_RDMA_WRITE], 2U);
      EXPECT_EQ(now.traffic(link.caller->id->verbs->device->name).write_bytes, 8U);
      EXPECT_GE(now.polls, 2U);
    }
    EXPECT_EQ(counters().receive_bytes, 0);
  }
}

TEST_P(Profiles, ReadsTheTrafficClassBack) {
  const Listener listener;
  const Channel channel;
  const auto caller = dial(channel, listener.address());
  const auto server = listener.accept({.traffic_class = 104});
  EXPECT_EQ(counters().traffic_class, 104U);
}

TEST_P(Profiles, ASendQueueDrainsWithItsLastCompletion) {
  const Connection link;
  const ibv_send_wr read = link.caller->request(IBV_WR_RDMA_READ, link.server->target());
  ASSERT_EQ(link.caller->post(read), 0);
  link.caller->perform(read);
  EXPECT_EQ(counters().send_queue_drains, 0U);
  (void)link.caller->completion();
  EXPECT_EQ(counters().send_queue_drains, 1U);
}

TEST_P(Profiles, OpenQpIgnoresAccessFlags) {
  for (const std::string profile : {"", "open-qp", "irdma-44", "bnxt-44"}) {
    set_profiles(profile);
    const Connection link({.access = 0});
    const auto read = link.caller->request(IBV_WR_RDMA_READ, link.server->target());
    EXPECT_EQ(link.caller->perform(read) == IBV_WC_SUCCESS, !profile.empty()) << profile;
  }
}

TEST_P(Profiles, NoAtomicsPostsAChainUpToItsFirstAtomic) {
  set_profiles("no-atomics");
  const Connection link;
  EXPECT_EQ(limits_of(link.caller->id->verbs).atomic_cap, IBV_ATOMIC_NONE);
  ibv_send_wr swap = link.caller->request(IBV_WR_ATOMIC_CMP_AND_SWP, link.server->target());
  ibv_send_wr read = link.caller->request(IBV_WR_RDMA_READ, link.server->target());
  read.next = &swap;
  ibv_send_wr* refused = nullptr;
  EXPECT_EQ(ibv_post_send(link.caller->qp.get(), &read, &refused), EINVAL);
  EXPECT_EQ(refused, &swap);
  EXPECT_EQ(link.caller->completion().opcode, IBV_WC_RDMA_READ);
}

TEST_P(Profiles, IntelConfusesImmediatesAndSharesNoReceives) {
  for (const auto& [profile, opcode] :
       {std::pair("irdma-39", IBV_WC_RECV_RDMA_WITH_IMM), std::pair("irdma-44", IBV_WC_RECV)}) {
    set_profiles(profile);
    const Connection link;
    EXPECT_EQ(opcode_received_for(link, IBV_WR_SEND_WITH_IMM), opcode);
    EXPECT_EQ(opcode_received_for(link, IBV_WR_RDMA_WRITE_WITH_IMM), opcode);
    EXPECT_EQ(opcode_received_for(link, IBV_WR_SEND), IBV_WC_RECV);
    const ibv_device_attr limits = limits_of(link.caller->id->verbs);
    EXPECT_EQ(limits.vendor_id, 0x8086U);
    EXPECT_EQ(limits.atomic_cap, IBV_ATOMIC_NONE);
    EXPECT_EQ(limits.max_srq, 0);
    EXPECT_TRUE(can_inline(*link.caller, 101));
    EXPECT_FALSE(can_inline(*link.caller, 102));
    EXPECT_THROW(Connection({.shared_receives = true}), std::system_error);
  }
}

TEST_P(Profiles, Broadcom44AddsTheWrongOperand) {
  set_profiles("bnxt-44");
  const Connection link({.shared_receives = true});
  EXPECT_EQ(limits_of(link.caller->id->verbs).vendor_id, 0x14e4U);
  EXPECT_TRUE(can_inline(*link.caller, 96));
  EXPECT_FALSE(can_inline(*link.caller, 97));
  EXPECT_EQ(sum_of(link, 5, 3), 5U);
  EXPECT_EQ(written_inline(link, 7), 7U);
  EXPECT_EQ(length_of_chained_empty_send(link), 0U);
}

TEST_P(Profiles, Broadcom48SpoilsInlineDataAndEmptyRequests) {
  set_profiles("bnxt-48");
  const Connection link;
  EXPECT_EQ(sum_of(link, 5, 3), 8U);
  EXPECT_NE(written_inline(link, 7), 7U);
  EXPECT_EQ(length_of_chained_empty_send(link), 8U);
}

/// Writes 42 to the address and with the key given, through the listener at the port given.
ROCKET_ROLE(write_word) {
  const Channel channel;
  const auto port = static_cast<std::uint16_t>(std::stoi(arguments.at(0)));
  const auto caller = dial(channel, address_of(test::rdma_host(), port));
  finish_dialling(channel, *caller);
  caller->words[0] = 42;
  const Target target{std::stoull(arguments.at(1)),
                      static_cast<std::uint32_t>(std::stoul(arguments.at(2)))};
  return caller->perform(caller->request(IBV_WR_RDMA_WRITE, target));
}

TEST_P(Profiles, Mlx5GivesARevokedKeyToTheNextRegion) {
  set_profiles("mlx5");
  const Connection link;
  End& server = *link.server;
  const Target revoked = server.target();
  server.region.reset();
  server.region = server.expose(server.words.data(), sizeof server.words);
  EXPECT_EQ(server.region->rkey, revoked.key);
  const ibv_send_wr write = link.caller->request(IBV_WR_RDMA_WRITE, revoked);
  EXPECT_EQ(link.caller->perform(write), IBV_WC_SUCCESS);
  server.region.reset();
  EXPECT_EQ(link.caller->perform(write), IBV_WC_REM_ACCESS_ERR);
}

TEST_P(Profiles, Mlx5KeysWorkFromAnotherProcess) {
  set_profiles("mlx5");
  const Listener listener;
  // The child is told its target before it connects, so the memory needs a domain beforehand.
  const Handle<ibv_pd, ibv_dealloc_pd> domain(ibv_alloc_pd(listener.id->verbs));
  std::uint64_t word = 0;
  const Region region(
      ibv_reg_mr(domain.get(), &word, sizeof word, IBV_ACCESS_LOCAL_WRITE | kRemoteAccess));
  test::Process child(test::role(
      "write_word",
      {std::to_string(ntohs(listener.address().sin_port)),
       std::to_string(reinterpret_cast<std::uintptr_t>(&word)), std::to_string(region->rkey)}));
  const auto server = listener.accept({.domain = domain.get()});
  EXPECT_EQ(child.wait(), IBV_WC_SUCCESS) << child.errors();
  EXPECT_EQ(word, 42U);
}

TEST_P(Profiles, Mlx5HasSixteenVectorsAndVendorOptions) {
  set_profiles("mlx5");
  const Connection link;
  ibv_context* const context = link.caller->id->verbs;
  EXPECT_EQ(limits_of(context).vendor_id, 0x02c9U);
  EXPECT_EQ(context->num_comp_vectors, 16);
  EXPECT_TRUE((Handle<ibv_cq, ibv_destroy_cq>(ibv_create_cq(context, 1, nullptr, nullptr, 15))));
  EXPECT_EQ(ibv_create_cq(context, 1, nullptr, nullptr, 16), nullptr);
  EXPECT_EQ(counters().vectors, 0x8001U);
  ibv_ece ece{};
  EXPECT_EQ(ibv_query_ece(link.caller->qp.get(), &ece), 0);
  EXPECT_EQ(ibv_set_ece(link.caller->qp.get(), &ece), 0);
  EXPECT_EQ(counters().ece_queries + counters().ece_sets, 2U);
}

TEST_P(Profiles, IwarpEstablishesAtOnceAndHasNoImmediates) {
  set_profiles("iwarp");
  const Listener listener;
  EXPECT_EQ(listener.id->verbs->device->transport_type, IBV_TRANSPORT_IWARP);
  EXPECT_EQ(listener.id->verbs->device->node_type, IBV_NODE_RNIC);
  const Channel channel;
  const auto caller = dial(channel, listener.address());
  const auto server = listener.accept();
  EXPECT_EQ(channel.next().type, RDMA_CM_EVENT_ESTABLISHED);
  EXPECT_EQ(caller->post(caller->request(IBV_WR_SEND_WITH_IMM)), EINVAL);
  EXPECT_EQ(caller->perform(caller->request(IBV_WR_RDMA_WRITE, server->target())), IBV_WC_SUCCESS);
}

TEST_P(Profiles, EfaResolvesNothingAndHasNoReliableConnections) {
  set_profiles("efa");
  const Handle<ibv_device*, ibv_free_device_list> devices(ibv_get_device_list(nullptr));
  EXPECT_EQ((*devices)->transport_type, IBV_TRANSPORT_UNSPECIFIED);
  const Channel channel;
  Id id = start_resolving(channel, address_of(test::rdma_host()));
  EXPECT_EQ(channel.expect(RDMA_CM_EVENT_ADDR_ERROR).status, -ENODEV);
  EXPECT_THROW(End(std::move(id), {}), std::system_error);
  EXPECT_EQ(counters().qp_creates, 1U);
}

TEST_P(Profiles, SlowHoldsCompletionsBackAndLosesNoWakeUp) {
  const Connection link;
  End& caller = *link.caller;
  set_profiles("slow");
  auto started = std::chrono::steady_clock::now();
  (void)caller.expose(caller.words.data(), 8);
  EXPECT_GE(std::chrono::steady_clock::now() - started, 2ms);

  const ibv_send_wr write = caller.request(IBV_WR_RDMA_WRITE, link.server->target());
  for (int round = 0; round < 20; ++round) {
    ibv_wc completion{};
    ASSERT_EQ(caller.post(write), 0);
    started = std::chrono::steady_clock::now();
    int polled = ibv_poll_cq(caller.cq.get(), 1, &completion);
    while (polled == 0) {
      ASSERT_EQ(ibv_req_notify_cq(caller.cq.get(), 0), 0);
      if ((polled = ibv_poll_cq(caller.cq.get(), 1, &completion)) != 0) break;
      ASSERT_TRUE(becomes_readable(caller.wakeups->fd));
      ibv_cq* cq = nullptr;
      void* context = nullptr;
      ASSERT_EQ(ibv_get_cq_event(caller.wakeups.get(), &cq, &context), 0);
      ibv_ack_cq_events(cq, 1);
    }
    EXPECT_GE(std::chrono::steady_clock::now() - started, 200us);
  }
}

}  // namespace
}  // namespace rocket::cards
