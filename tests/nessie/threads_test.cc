#include <future>

#include "nessie/rig.h"
#include "rocketnet/log.h"
#include "support/waiting.h"

namespace nessie::test {
namespace {

class NessieThreads : public TransportTest {};

TEST_P(NessieThreads, EightThreadsShareOneClient) {
  constexpr unsigned kThreads = 8;
  constexpr unsigned kKeys = 64;
  const unsigned moves = scaled(3000, 150);
  for (const Mode mode : {Mode::kClient, Mode::kHybrid}) {
    const Node node = must(Node::start(node_options(fresh_address())));
    Client client = connect(node, mode);
    std::vector<Event> history(std::size_t{kThreads} * moves);
    std::vector<std::jthread> threads;
    for (unsigned number = 0; number < kThreads; ++number) {
      threads.emplace_back([&, number] {
        Player player(1, number, kKeys, {0, 200, 9000});
        Move move;
        for (unsigned i = 0; i < moves; ++i) {
          player.choose(move);
          play(client, player, move, &history[number * moves + i]);
          EXPECT_OK(move.event.answer == Answer::kUnknown || move.event.answer == Answer::kRefused
                        ? move.operation.result
                        : Outcome());
          if (i % 100 == 0) (void)client.statistics();
        }
      });
    }
    threads.clear();
    EXPECT_TRUE(linearizable(history));
    EXPECT_EQ(client.statistics().operations, history.size());
  }
}

NESSIE_LONG_TEST_ON(NessieThreads, "shm", "tcp");

TEST(StuckNode, FailsItsHealthCheckAndDoesNotHoldTheCallerUp) {
  const std::vector<std::string> peers = fixed_addresses("tcp", 2);
  const Node node = must(Node::start(node_options(peers[0], peers)));
  auto other = serve(peers[1], peers);
  ASSERT_OK(connect(node, Mode::kServer).put(key_at(1, peers), "v"));
  EXPECT_OK(node.check_health());
  // The node's thread logs the other's end, and stays in the sink.
  std::atomic<bool> stuck = false;
  std::atomic<bool> released = false;
  rocketnet::set_log_sink([&](rocketnet::LogLevel, std::string_view) {
    stuck = true;
    while (!released) std::this_thread::sleep_for(5ms);
  });
  idle_for(300ms);  // The node dials its peer again that often.
  other->kill();
  EXPECT_TRUE(eventually([&] { return stuck.load(); }));
  auto status = std::async(std::launch::async, [&] { return node.status(); });
  EXPECT_ERROR(node.check_health(), Errc::kTimeout, "stuck");
  EXPECT_ERROR(status.get().statistics, Errc::kTimeout);
  released = true;
  rocketnet::set_log_sink({});
  EXPECT_OK(node.check_health());
}

}  // namespace
}  // namespace nessie::test
