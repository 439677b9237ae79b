// A warm connection allocates nothing for an operation. This counts `new`, and so leaves out what
// OpenSSL takes from `malloc`.

#include <algorithm>
#include <array>
#include <cstdlib>
#include <new>

#include "cards/cards.h"
#include "pair.h"

// The address sanitizer has these operators to itself.
#ifndef __SANITIZE_ADDRESS__

namespace {
thread_local std::size_t allocations_on_this_thread = 0;
}

void* operator new(std::size_t bytes) {
  ++allocations_on_this_thread;
  void* const block = std::malloc(std::max<std::size_t>(bytes, 1));  // NOLINT(*-no-malloc)
  if (block == nullptr) throw std::bad_alloc();
  return block;
}
void operator delete(void* block) noexcept { std::free(block); }  // NOLINT(*-no-malloc)
void operator delete(void* block, std::size_t /*bytes*/) noexcept { operator delete(block); }

namespace rocket::test {
namespace {

using Allocations = ConnectedTest;
ROCKET_TEST_ON(Allocations, "tcp", "tls", "srdma");

TEST_P(Allocations, AWarmConnectionMakesNone) {
  const RemoteRegion remote = lend(40 * kKiB);
  ConnectionHandler silent;
  client->set_handler(&silent);
  server->set_handler(&silent);
  std::string data(40 * kKiB, 'x');
  std::uint64_t previous = 0;
  const std::array batch{Op::write_with_imm(bytes_of(data), remote.at(0), 1),
                         Op::read(writable(data).first(100), remote.at(0)),
                         Op::read(writable(data), remote.at(0)),
                         Op::fetch_add(remote.at(0), 1, previous), Op::send(bytes_of("message"))};
  // Queues and pools grow in the first rounds, and a connection that seems idle gives some back.
  std::size_t fewest = SIZE_MAX;
  const auto deadline = deadline_after(kTimeout);
  for (int round = 0; round < 20 && fewest > 0; ++round) {
    const std::size_t before = allocations_on_this_thread;
    for (int i = 0; i < 10; ++i) {
      const Ticket last = must(client->post(batch));
      while (client->completed() < last && Clock::now() < deadline) {
        client_worker.poll();
        server_worker.poll();
      }
      ASSERT_EQ(client->completed(), last);
    }
    fewest = std::min(fewest, allocations_on_this_thread - before);
  }
  EXPECT_TRUE(fewest == 0 || cards::loaded()) << fewest;  // The interposer allocates.
  EXPECT_GT(allocations_on_this_thread, 0U);              // The count works.
}

}  // namespace
}  // namespace rocket::test

#endif
