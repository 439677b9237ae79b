#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>

#include "resp/clients.h"
#include "rocketnet/options.h"

// What the soak's clients have in common. Each is a role of the test program, and reports a broken
// promise by ending.

namespace rocket::soak {

using Count = std::atomic<std::uint64_t>;

/// Maps a file, which starts as zeros, for the rest of this process's life.
[[nodiscard]] void* map_shared(const std::string& path, std::size_t bytes);

/// A struct of atomics that all who name `path` share, and that outlives a killed process.
template <class Ledger>
[[nodiscard]] Ledger& open_ledger(const std::string& path) {
  return *static_cast<Ledger*>(map_shared(path, sizeof(Ledger)));
}

/// Prints `what`, and ends the process. Any thread may call it.
[[noreturn]] void broken(const std::string& what);

/// Tells the stage that the client is at work.
void announce_ready();

/// Sleeps between two steps of a client.
void pace(rocketnet::Duration time);

/// The first success of `attempt`, which fails if its server is killed meanwhile.
template <class Attempt>
auto persist(Attempt attempt) {
  for (const auto deadline = rocketnet::Clock::now() + test::kTimeout;;) {
    auto result = attempt();
    if (result || rocketnet::Clock::now() > deadline) return rocketnet::must(std::move(result));
    pace(std::chrono::milliseconds(100));
  }
}

/// Whether `$ROCKET_SOAK_INJECT` asks for this fault, to show that the checks can fail.
[[nodiscard]] bool injects(std::string_view fault);

/// Bytes that begin with `number`, and whose rest depends on that and on `subject`. Their length is
/// up to `most`, and usually far less.
[[nodiscard]] std::string content(std::uint64_t subject, std::uint64_t number, std::size_t most);
/// The number that `bytes` were made with. Calls `broken` if they are not as `content` made them.
std::uint64_t check_content(std::string_view bytes, std::uint64_t subject, std::size_t most);

/// An address that a restarted server can take again. With an empty `scheme` it is HOST:PORT.
[[nodiscard]] std::string new_address(const std::string& scheme);

/// The tests' usual options. The certificate cannot name the hosts that `new_address` gives.
[[nodiscard]] rocketnet::NetworkOptions client_network();
/// One of the suite's commands, with those options.
[[nodiscard]] test::Arguments suite_command(const std::string& name, test::Arguments words);

/// A Redis client that connects whenever it has to.
class RedisLink {
 public:
  explicit RedisLink(std::string address) : address_(std::move(address)) {}

  /// The reply's bytes, or nothing if the server is away or dies meanwhile.
  std::string call(const test::Arguments& words);
  /// The same for what the server pushes.
  std::string read();

 private:
  std::string address_;
  std::optional<test::RawClient> client_;
};

/// The contents of the bulk string that starts at `from` and ends the reply.
[[nodiscard]] std::string_view bulk_after(std::string_view reply, std::size_t from = 0);

}  // namespace rocket::soak
