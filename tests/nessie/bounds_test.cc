// What stopped and greedy clients may hold, and how promptly a node counts.

#include <sys/resource.h>

#include <csignal>

#include "nessie/rig.h"
#include "protocol/description.h"
#include "server/node_server.h"
#include "support/logs.h"

namespace nessie::test {
namespace {

/// ADDRESS: writes values of every size up to 128 KiB, and stops with its leases in hand.
ROCKET_ROLE(nessie_hoarder) {
  Client client = connect(arguments.at(0));
  const std::string pool = random_bytes(128 * kKiB);
  for (std::size_t bytes = 1; bytes <= pool.size(); bytes += 1 + bytes / 12) {
    for (int i = 0; i < 4; ++i) must(client.put(std::to_string(bytes), pool.substr(0, bytes)));
  }
  std::puts("stopping");
  (void)std::raise(SIGSTOP);
  return client.put("awake", "yes") ? 0 : 1;
}

class NessieBounds : public TransportTest {};

TEST_P(NessieBounds, StoppedClientsHoldAnEighthOfTheMemoryAtMost) {
  NodeOptions options = node_options(fresh_address());
  options.memory_bytes = 64 * kMiB;
  options.evict = true;
  const Node node = must(Node::start(options));
  std::vector<std::unique_ptr<Process>> hoarders;
  for (unsigned i = 0; i < (scheme() == "shm" ? scaled(8, 4) : 3); ++i) {
    hoarders.push_back(std::make_unique<Process>(role("nessie_hoarder", node.addresses())));
    hoarders.back()->await_line("stopping");
  }
  Client client = connect(node);
  EXPECT_TRUE(
      eventually([&] { return totals(client).leased_bytes <= options.memory_bytes / 8; }, {}, 10s))
      << totals(client).leased_bytes;
  const std::string value = random_bytes(20'000);
  for (std::size_t key = 0; key < options.memory_bytes / 2 / value.size(); ++key) {
    ASSERT_OK(client.put(fmt::format("key {}", key), value));
  }
  EXPECT_EQ(totals(client).evicted, 0);
  for (const auto& hoarder : hoarders) {
    // Only once: a later SIGCONT would cancel the stop that LeakSanitizer waits for at exit.
    hoarder->await_stop();
    hoarder->resume();
    EXPECT_EQ(hoarder->wait(), 0) << hoarder->errors();
  }
}

/// ADDRESS: erases a key, and stops before the grace period lets it free the value.
ROCKET_ROLE(nessie_litterer) {
  Client client = connect(arguments.at(0));
  must(client.erase("key"));
  std::puts("stopping");
  return std::raise(SIGSTOP);
}

TEST_P(NessieBounds, WhatAStoppedClientHasErasedIsFreedWithoutIt) {
  NodeOptions options = node_options(fresh_address());
  options.grace = 300ms;
  options.network.stall_after = 200ms;
  const Node node = must(Node::start(options));
  must(connect(node).put("key", "value"));
  Process litterer(role("nessie_litterer", node.addresses()));
  litterer.await_line("stopping");
  EXPECT_TRUE(eventually([&] { return must(node.status().statistics).entries == 0; }));
}

ROCKET_TEST_ON(NessieBounds, "shm", "tcp");

using rocketnet::internal::encode;
using rocketnet::internal::RpcHeader;
using rocketnet::internal::RpcKind;

/// Posts a request on a bare connection.
template <class Request>
Result<rocketnet::Ticket> post_request(rocketnet::Connection& connection, const Request& request) {
  const RpcHeader header{1, static_cast<std::uint32_t>(Request::kMethod), RpcKind::kRequest,
                         sizeof request};
  return connection.post(rocketnet::Op::send(encode(header), encode(request)));
}

/// Each caller asks for 4 MiB of replies, and sends 1 MiB of a put that it never finishes.
TEST(NessieCrowd, AThousandCallersThatHoldAllTheyMayStayWithinTheBound) {
  if (scaled(0, 1) == 1) GTEST_SKIP() << "a sanitizer's own memory hides the node's";
  constexpr std::size_t kCallers = 1000;
  rlimit descriptors{};
  ::getrlimit(RLIMIT_NOFILE, &descriptors);
  descriptors.rlim_cur = descriptors.rlim_max;
  ASSERT_EQ(::setrlimit(RLIMIT_NOFILE, &descriptors), 0);
  const std::string address = fixed_addresses("tcp", 1).front();
  const auto node = serve(address);
  Client client = connect(address, Mode::kServer);
  const std::string value = random_bytes(2 * kMiB);
  must(client.put("", value));
  // The buffers' budget for a node of 8 MiB, and what each connection has of its own.
  const std::size_t bound = node->resident_bytes() + 144 * kMiB + kCallers * 512 * kKiB;

  std::vector<std::unique_ptr<rocketnet::Worker>> workers;
  std::vector<rocketnet::Connection> callers;
  for (std::size_t i = 0; i < kCallers; ++i) {
    // Nothing polls a caller's worker again, so it reads no reply.
    rocketnet::Worker& worker = *workers.emplace_back(std::make_unique<rocketnet::Worker>());
    auto& caller =
        callers.emplace_back(must(worker.connect(address, {.network = network_options()})));
    must(post_request(caller, internal::JoinRequest{.session = i}));
    const RpcHeader header{.kind = RpcKind::kPart};
    const auto part =
        rocketnet::Op::send(encode(header), rocketnet::bytes_of(value).first(256 * kKiB));
    const internal::OperateRequest get{.value_limit = 2 * kMiB};
    for (int n = 0; n < 4; ++n) {
      must(caller.wait(must(caller.post(part)), kTimeout));
      if (n > 0 || i % 2 == 0) continue;
      must(post_request(caller, get));
      must(post_request(caller, get));
      caller.flush();
      break;
    }
    ASSERT_LE(node->resident_bytes(), bound) << "with " << i + 1 << " callers";
  }
  EXPECT_OK(client.put("another", value));
  EXPECT_TRUE(must(client.get("another")) == value);
  EXPECT_LE(node->resident_bytes(), bound);
}

// A stopped client could write to its leases on waking, so they must not be taken back.
TEST(NessieCrowd, ASharedMemoryCallerThatIsCutOffStillCountsAsPresent) {
  struct Caller : rocketnet::ConnectionHandler {
    void on_message(rocketnet::Bytes bytes) override {
      replies.emplace_back(rocketnet::text_of(bytes.subspan(sizeof(RpcHeader))));
    }
    std::vector<std::string> replies;
    rocketnet::Connection connection;
  };
  const Node node = must(Node::start(node_options(fresh_address("shm"))));
  std::array<rocketnet::Worker, 2> workers;
  std::array<Caller, 2> callers;
  for (std::size_t i = 0; i < callers.size(); ++i) {
    callers[i].connection =
        must(workers[i].connect(node.addresses()[0], {.network = network_options()}));
    callers[i].connection.set_handler(&callers[i]);
    must(post_request(callers[i].connection, internal::JoinRequest{.session = i + 1}));
    ASSERT_TRUE(eventually([&] { return !callers[i].replies.empty(); }, {&workers[i]}));
  }
  const auto sessions = [&] { return must(node.status().statistics).sessions; };
  const std::uint64_t before = sessions();
  callers[0].connection.close(Error(Errc::kLimit, "as the node's listener would"));
  ASSERT_TRUE(eventually([&] { return sessions() < before; }));
  must(post_request(callers[1].connection, internal::IsPresentRequest{1}));
  ASSERT_TRUE(eventually([&] { return callers[1].replies.size() == 2; }, {&workers[1]}));
  EXPECT_EQ(callers[1].replies.back(),
            rocketnet::text_of(encode(internal::IsPresentRequest::Reply{1})));
}

TEST(NessieCount, DoesNotPauseTheNode) {
  NodeOptions options = node_options(fresh_address("shm"));
  options.keys = 1'000'000;
  rocketnet::Worker worker;
  const auto server = must(internal::NodeServer::start(worker, options));
  bool counted = false;
  server->measure([&](const NodeStatus&) { counted = true; });
  unsigned polls = 0;
  while (!counted) {
    server->poll({});
    ++polls;
  }
  EXPECT_GT(polls, 10);
}

TEST(NessieCount, LeavesOutExpiredKeysAtOnceWhereverTheirValuesLie) {
  const auto peers = fixed_addresses("shm", 2);
  const LogCapture quiet;
  std::vector<Node> nodes;
  for (const std::string& peer : peers)
    nodes.push_back(must(Node::start(node_options(peer, peers))));
  // Every value goes to one node, and lies in a span that the sweeper cannot yet have.
  Client client = connect(peers[0]);
  for (int key = 0; key < 1000; ++key) {
    must(client.put(std::to_string(key), "value", key < 10 ? expires_in(1h) : expires_in(-1ms)));
  }
  EXPECT_EQ(totals(client).keys, 10);
}

}  // namespace
}  // namespace nessie::test
