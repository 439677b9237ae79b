// What each vendor's cards do otherwise than Soft-RoCE.

#include <linux/mempolicy.h>
#include <rdma/rdma_cma.h>
#include <sys/syscall.h>

#include <algorithm>
#include <filesystem>

#include "base/codec.h"
#include "base/ip.h"
#include "cards/transport/on_card.h"
#include "support/credentials.h"
#include "transport/rdma/cm.h"
#include "transport/rdma/cm_hello.h"
#include "transport/rdma/verbs.h"

namespace rocket::test {
namespace {

constexpr std::string_view kSecret = "open-sesame-0123";

class Vendors : public CardTest {
 protected:
  /// Connects with verbs alone, makes no handshake, and reads or writes the start of `target`.
  /// Returns those bytes, or else why it could not.
  std::string without_handshake(std::string_view secret, cards::Registration target,
                                ibv_wr_opcode opcode = IBV_WR_RDMA_READ) {
    const auto id = must(internal::CmId::create());
    std::optional<internal::CmEvent> event;
    const auto next_event = [&] {
      await([&] { return (event = id.next_event()).has_value(); });
      return event->type;
    };
    auto address = internal::to_socket_address(must(parse_address(listener.address())).front());
    EXPECT_EQ(rdma_resolve_addr(id.get(), nullptr, address.get(), 2000), 0);
    EXPECT_EQ(next_event(), RDMA_CM_EVENT_ADDR_RESOLVED);
    EXPECT_EQ(rdma_resolve_route(id.get(), 2000), 0);
    EXPECT_EQ(next_event(), RDMA_CM_EVENT_ROUTE_RESOLVED);
    ibv_qp_init_attr wanted{.cap = {4, 4, 1, 1, 0}, .qp_type = IBV_QPT_RC};
    const internal::VerbsPtr<ibv_pd, ibv_dealloc_pd> domain(ibv_alloc_pd(id.get()->verbs));
    if (rdma_create_qp(id.get(), domain.get(), &wanted) != 0) return "no queue pair";
    const std::unique_ptr<rdma_cm_id, void (*)(rdma_cm_id*)> pair(id.get(), rdma_destroy_qp);

    const auto keys = secret.empty() ? internal::Keyring() : must(internal::Keyring::parse(secret));
    internal::CmHello hello{.key_id = keys.key_id()};
    internal::sign(hello, keys.gate_key());
    rdma_conn_param parameters{.private_data = &hello,
                               .private_data_len = sizeof hello,
                               .responder_resources = 1,
                               .initiator_depth = 1,
                               .retry_count = 6};
    EXPECT_EQ(rdma_connect(id.get(), &parameters), 0);
    if (next_event() != RDMA_CM_EVENT_ESTABLISHED) {
      return std::string(internal::connect_error(*event).message());
    }

    std::string copy(6, '-');
    const internal::VerbsPtr<ibv_mr, ibv_dereg_mr> local(
        (ibv_reg_mr)(domain.get(), copy.data(), copy.size(), IBV_ACCESS_LOCAL_WRITE));
    ibv_sge part{reinterpret_cast<std::uintptr_t>(copy.data()), 6, local->lkey};
    ibv_send_wr read{
        .sg_list = &part, .num_sge = 1, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED};
    read.wr.rdma = {target.iova, static_cast<std::uint32_t>(target.key)};
    ibv_send_wr* refused = nullptr;
    EXPECT_EQ(ibv_post_send(id.get()->qp, &read, &refused), 0);
    ibv_wc completion{};
    await([&] { return ibv_poll_cq(id.get()->send_cq, 1, &completion) == 1; });
    return completion.status == IBV_WC_SUCCESS ? copy : "the queue pair refused it";
  }

  cards::Registration lend_behind_a_secret(bool domain_per_connection = false) {
    NetworkOptions options = network();
    options.secret = kSecret;
    options.rdma.domain_per_connection = domain_per_connection;
    listen(fresh_address(), {.network = options, .enforces_rights = true});
    join(client, server, {options});
    lend(4096);
    fill(region, "hidden");
    return cards::counters().recent_registrations.front();
  }

  static std::string doctor(const std::string& profiles, int status) {
    Process process({command("rocketnet"), "doctor", "--json", "--hello-timeout", "1m"},
                    with_cards(profiles));
    EXPECT_EQ(process.wait(), status) << process.errors();
    return process.output();
  }
};
ROCKET_TEST_IN_GUEST(Vendors);

TEST_P(Vendors, ACallerWithAKeyButNoSecretReadsNothingThroughAnOpenQueuePair) {
  install_cards("open-qp");
  const cards::Registration target = lend_behind_a_secret();
  EXPECT_CONTAINS(without_handshake("", target), "only the listener has a secret");
  EXPECT_CONTAINS(without_handshake("open-sesame-4567", target), "different secrets");
  // Nothing else stands in the way: the key is good, and the queue pair open.
  EXPECT_EQ(without_handshake(kSecret, target), "hidden");
}

// With open queue pairs, nothing but the protection domain stands between a key and its region.
TEST_P(Vendors, AKeyIsOfNoUseToTheHolderOfAnotherCredential) {
  install_cards("open-qp");
  const cards::Registration full = lend_behind_a_secret();
  const std::string reader = make_credential(kSecret, "reader", {"read:*"});
  const std::string other = make_credential(kSecret, "other", {"read:*"});
  Peer near;
  Peer far;
  join(near, far, {{.secret = reader, .hello_timeout = kTimeout}});
  const RemoteRegion lent = must(far->expose(region, Access::kRead));
  const cards::Registration read_only = cards::counters().recent_registrations.front();
  std::string copy(6, '-');
  ASSERT_OK(perform(near, Op::read(writable(copy), lent.at(0))));
  EXPECT_EQ(copy, "hidden");

  constexpr std::string_view kRefused = "the queue pair refused it";
  EXPECT_EQ(without_handshake(reader, read_only), "hidden");
  EXPECT_EQ(without_handshake(reader, read_only, IBV_WR_RDMA_WRITE), kRefused);
  EXPECT_EQ(without_handshake(reader, full, IBV_WR_RDMA_WRITE), kRefused);
  EXPECT_EQ(without_handshake(other, read_only), kRefused);
  EXPECT_EQ(without_handshake(other, full), kRefused);
  EXPECT_EQ(text_at(region, 0, 6), "hidden");
  EXPECT_EQ(without_handshake(kSecret, full, IBV_WR_RDMA_WRITE), "------");
  EXPECT_EQ(text_at(region, 0, 6), "------");
}

TEST_P(Vendors, APinnedRegionClosesToACredentialWithItsLastConnection) {
  install_cards("open-qp");
  lend_behind_a_secret();
  ASSERT_OK(listener.pin(region, Access::kRead));
  const std::string reader = make_credential(kSecret, "reader", {"read:*"});
  Peer near;
  Peer far;
  join(near, far, {{.secret = reader, .hello_timeout = kTimeout}});
  must(far->expose(region, Access::kRead));
  const cards::Registration target = cards::counters().recent_registrations.front();
  const std::int64_t registered = cards::counters().registered_bytes;
  far->close();
  // The region, the domain's two pools and its probe word.
  await(
      [&] { return cards::counters().registered_bytes <= registered - std::int64_t{136 * kKiB}; });
  EXPECT_EQ(without_handshake(reader, target), "the queue pair refused it");
}

TEST_P(Vendors, WithADomainForEachConnectionTheSameSecretGainsNothingEither) {
  install_cards("open-qp");
  const cards::Registration target = lend_behind_a_secret(true);
  EXPECT_EQ(without_handshake(kSecret, target), "the queue pair refused it");
  EXPECT_OK(perform(Op::write(bytes_of("x"), must(server->expose(region, Access::kAll)).at(0))));
}

TEST_P(Vendors, WhereTheCardAllowsARecordedRequestOpensNothingEither) {
  EXPECT_EQ(without_handshake(kSecret, lend_behind_a_secret()), "the queue pair refused it");
}

TEST_P(Vendors, IntelsOpcodesConfuseNoSendWithAWrite) {
  for (const char* profile : {"irdma-39", "irdma-44"}) {
    install_cards(profile);
    Pair pair;
    pair.open(fresh_address());
    const RemoteRegion remote = pair.lend(8);
    pair.post(pair.client, Op::write_with_imm(bytes_of("abc"), remote.at(0), 7));
    pair.post(pair.client, Op::send(bytes_of("after")));
    pair.await([&] { return !pair.server.messages.empty() || pair.server.closed; });
    EXPECT_EQ(pair.server.notices, (std::vector<Peer::Notice>{{7, 3}})) << profile;
    EXPECT_EQ(pair.server.messages, std::vector<std::string>{"after"}) << profile;
  }
}

TEST_P(Vendors, AtomicsAreOfferedOnlyIfBothEndsHaveThem) {
  for (const auto& [listeners, callers] :
       {std::pair("", ""), std::pair("no-atomics", ""), std::pair("", "no-atomics"),
        std::pair("bnxt-44", ""), std::pair("no-atomics", "no-atomics")}) {
    SCOPED_TRACE(fmt::format("listener {}, caller {}", listeners, callers));
    Process trial({command("rocketnet"), "serve", "--listen", fresh_address(), "--insecure",
                   "--hello-timeout", "1m"},
                  with_cards(listeners));
    install_cards(callers);
    Worker worker;
    Peer peer;
    peer.take(must(worker.connect(trial.await_line("listening on "),
                                  {.network = network(), .tag = "rocketnet-trial/1"})));
    must(worker.poll_until([&] { return !peer.messages.empty(); }, kTimeout));
    Bytes message = bytes_of(peer.messages.front());
    const RemoteRegion remote = internal::take<RemoteRegion>(message).value();

    const bool expected = *listeners == '\0' && *callers == '\0';
    EXPECT_EQ(peer->has_atomics(), expected);
    EXPECT_EQ(allows(remote.access, Access::kAtomic), expected);
    std::uint64_t previous = 0;
    const auto added = peer->post(Op::fetch_add(remote.at(0), 1, previous));
    EXPECT_TRUE(expected ? added.has_value() : failed_with(added, Errc::kUnsupported));
    EXPECT_OK(peer->wait(must(peer->post(Op::write(bytes_of("x"), remote.at(8)))), kTimeout));
  }
}

TEST_P(Vendors, BroadcomsLibraryGetsNoInlineDataAndNoEmptyRequestInsideAChain) {
  open_on("bnxt-48");
  const RemoteRegion remote = lend(4096);
  await_grants();
  const std::array batch{Op::write(bytes_of("abc"), remote.at(8)), Op::fence(),
                         Op::write(bytes_of("de"), remote.at(16)),
                         Op::write_with_imm({}, remote.at(0), 1)};
  ASSERT_OK(finish(client, must(client->post(batch))));
  await([&] { return !server.notices.empty(); });
  EXPECT_EQ(server.notices, (std::vector<Peer::Notice>{{1, 0}}));
  EXPECT_EQ(text_at(region, 0, 18), std::string("\0\0\0\0\0\0\0\0abc\0\0\0\0\0de", 18));
  EXPECT_EQ(cards::counters().inline_requests, 0U);
}

TEST_P(Vendors, InlineDataGoesUpToTheCardsLimit) {
  open_on("irdma-44");
  const RemoteRegion remote = lend(4096);
  await_grants();
  cards::command("reset-counters");
  ASSERT_OK(perform(Op::write(bytes_of(std::string(96, 'x')), remote.at(0))));
  EXPECT_GE(cards::counters().inline_requests, 1U);
}

TEST_P(Vendors, ALateWriteMissesTheRegionThatHasInheritedItsKey) {
  open_on("mlx5");
  const RemoteRegion old = lend(4096);
  const std::uint64_t card_key = cards::counters().recent_registrations.front().key;
  ASSERT_OK(perform(Op::write(bytes_of("x"), old.at(0))));
  server->revoke(old);
  lend(4096);
  ASSERT_EQ(cards::counters().recent_registrations.front().key, card_key);

  // The client is not polled first, so it has not heard of the revocation.
  const Ticket late = must(client->post(Op::write(bytes_of("y"), old.at(0))));
  client->flush();
  EXPECT_ERROR(finish(client, late), Errc::kRemoteAccess);
  EXPECT_TRUE(text_of(region.bytes()) == std::string(region.size(), '\0'));
}

TEST_P(Vendors, MellanoxsOptionsAreNegotiatedAndItsVectorsDealtOut) {
  open_on("mlx5");
  const cards::Counters counted = cards::counters();
  EXPECT_GE(std::min({counted.local_ece_sets, counted.remote_ece_gets, counted.ece_sets}), 2U);
  std::array<Pair, 3> others;
  for (Pair& pair : others) pair.open(fresh_address());
  EXPECT_EQ(std::popcount(cards::counters().vectors), 8);
}

TEST_P(Vendors, ACardThatCannotServeSaysSoAtOnceAndTcpTakesOver) {
  const std::string earlier = [&] {
    listen(fresh_address());
    return listener.address();
  }();
  for (const auto& [profile, reason] : {std::pair("iwarp", "iWARP"), std::pair("efa", "")}) {
    cards::set_profiles(profile);
    EXPECT_ERROR(dial(earlier), Errc::kUnsupported, reason);
    for (const std::string& address : {fresh_address(), std::string("rdma://0.0.0.0:0")}) {
      EXPECT_ERROR(server_worker.listen(address, [](Connection) {}, {network()}),
                   Errc::kUnsupported, reason);
    }
    Pair pair;
    pair.listen(fresh_address() + "|tcp://127.0.0.1:0");
    const Connection connection = must(pair.dial(earlier + "|" + pair.listener.address()));
    EXPECT_FALSE(connection.one_sided());
  }
}

TEST_P(Vendors, RelaxedOrderingIsForOurOwnBuffersAndForRegionsThatOptIn) {
  open(fresh_address());
  lend(4096, Access::kWrite, {.relaxed_ordering = true});
  EXPECT_EQ(cards::counters().relaxed_registrations, 0U);

  NetworkOptions options = network();
  options.rdma.relaxed_ordering = true;
  Pair pair;
  pair.listen(fresh_address(), {options});
  cards::command("reset-counters");
  pair.join(pair.client, pair.server, {options});
  EXPECT_EQ(cards::counters().relaxed_registrations, cards::counters().registrations);
  const auto last_is_relaxed = [] {
    return (cards::counters().recent_registrations[0].access & IBV_ACCESS_RELAXED_ORDERING) != 0;
  };
  EXPECT_TRUE(last_is_relaxed());
  pair.lend(4096);
  EXPECT_FALSE(last_is_relaxed());
  pair.lend(4096, Access::kWrite, {.relaxed_ordering = true});
  EXPECT_TRUE(last_is_relaxed());
}

TEST_P(Vendors, ARegionMovesToItsCardsNodeUnlessItHasOne) {
  // Soft-RoCE is near no node, so the card is pointed at a folder that says it is.
  const TempDir folder;
  std::filesystem::create_directory(folder.path("device"));
  (void)folder.write("device/numa_node", "0\n");
  const internal::CardList present;
  ibv_device& card = **std::ranges::find(present.all(), std::string("rxe0"), ibv_get_device_name);
  const std::string real_path = card.ibdev_path;
  const auto point_at = [&](const std::string& path) {
    std::memcpy(card.ibdev_path, path.c_str(), path.size() + 1);
  };
  point_at(folder.path(""));
  open(fresh_address());
  point_at(real_path);

  const auto policy = [&] {
    int mode = -1;
    EXPECT_EQ(::syscall(SYS_get_mempolicy, &mode, nullptr, 0, region.data(), MPOL_F_ADDR), 0);
    return mode;
  };
  lend(4096);
  EXPECT_EQ(policy(), MPOL_PREFERRED);
  lend(4096, Access::kAll, {.numa_node = 0});
  EXPECT_EQ(policy(), MPOL_BIND);
}

TEST_P(Vendors, TheDoctorNamesTheCardItsQuirksAndTriesEveryOperation) {
  const std::string report = doctor("bnxt-48", 0);
  for (const std::string& part :
       {std::string("Broadcom 14e4:1750"), std::string("rdma-core 48"),
        std::string("so nothing is sent inline"), rdma_host() + " fetch-and-add",
        second_card() + " batch with fences", second_card() + " WRITE and READ by copy"}) {
    EXPECT_CONTAINS(report, part);
  }
  EXPECT_CONTAINS(doctor("irdma-44", 0), "a Nessie node does its clients' writes");
  EXPECT_CONTAINS(doctor("irdma-44,iwarp", 3), "enable_roce");
  EXPECT_CONTAINS(doctor("efa", 3), "no reliable connections");
}

}  // namespace
}  // namespace rocket::test
