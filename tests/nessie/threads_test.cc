#include "nessie/rig.h"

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

}  // namespace
}  // namespace nessie::test
