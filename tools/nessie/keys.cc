// `nessie get`, `put`, `move` and `del`.

#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <optional>

#include "commands.h"

namespace nessie::tool {
namespace {

using namespace rocketnet;

cli::Argument key_argument(std::string& key) { return {"KEY", "Any text", into(key, parse_text)}; }

Result<std::string> read_input() {
  std::string input;
  std::array<char, 64 * kKiB> chunk{};
  while (input.size() <= kMaxValueBytes) {  // Any more, and the put will refuse it.
    const ssize_t got = ::read(STDIN_FILENO, chunk.data(), chunk.size());
    if (got == 0) break;
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) {
      return fail(Errc::kSystem, fmt::format("cannot read the value: {}", std::strerror(errno)));
    }
    input.append(chunk.data(), static_cast<std::size_t>(got));
  }
  return input;
}

Result<Duration> parse_time_to_live(std::string_view text) {
  return parse_duration(text).and_then([](Duration time) -> Result<Duration> {
    if (time > Duration::zero()) return time;
    return fail(Errc::kInvalidArgument, "the key would be gone at once; give a time above 0");
  });
}

/// A hashed key, or one of a table.
struct Target {
  std::string key;
  std::optional<std::string> table;

  [[nodiscard]] Result<Outcome> run(Client& client, nessie::Operation operation) const {
    operation.table = table;
    return client.run(operation);
  }
};

struct Put {
  Target target;
  std::optional<std::string> value;
  std::optional<Duration> time_to_live;
  std::optional<Scheme> scheme;
  bool if_absent = false;

  [[nodiscard]] Result<void> run(Client& client) const {
    const std::string bytes = value ? *value : must(read_input());
    auto operation = nessie::Operation::put(target.key, bytes);
    operation.scheme = scheme;
    if (time_to_live) {
      operation.expiry = expires_in(std::chrono::ceil<std::chrono::milliseconds>(*time_to_live));
    }
    must(target.run(client, if_absent ? operation.if_absent() : operation));
    return {};
  }
};

}  // namespace

cli::Command get_command() {
  const auto target = std::make_shared<Target>();
  return as_client(
      {.name = "get",
       .summary = "Write a key's value to standard output",
       .examples = {"nessie get shm://demo greeting", "nessie get shm://demo logo > logo.png"},
       .arguments = {key_argument(target->key)},
       .settings = {table_setting(target->table)}},
      [target](Client& client) {
        std::string found;
        must(target->run(client, nessie::Operation::get(target->key, found)));
        // A pipe or a file gets the bytes alone; a terminal gets its prompt on a line of its own.
        if (::isatty(STDOUT_FILENO) != 0 && !found.ends_with('\n')) found += '\n';
        return cli::print(found);
      });
}

cli::Command put_command() {
  const auto put = std::make_shared<Put>();
  return as_client(
      {.name = "put",
       .summary = "Give a key a value",
       .examples = {"nessie put shm://demo greeting hello",
                    "nessie put shm://demo logo --ttl 1h < logo.png",
                    "nessie put shm://demo 09:00 sunny --table weather",
                    "nessie put tcp://127.0.0.1:7500 order:17 paid --scheme rep:3"},
       .arguments = {key_argument(put->target.key),
                     {"VALUE", "Without it, all of standard input", into(put->value, parse_text),
                      cli::Argument::Count::kOptional}},
       .settings = {table_setting(put->target.table),
                    {"ttl", "TIME", "Let the key expire after this long",
                     into(put->time_to_live, parse_time_to_live)},
                    {"scheme", "SCHEME", "How to protect the value (default: as the store does)",
                     into(put->scheme, parse_scheme)},
                    {"if-absent", "", "Fail if the key exists",
                     into(put->if_absent, parse_switch)}}},
      [put](Client& client) { return put->run(client); });
}

cli::Command move_command() {
  const auto key = std::make_shared<std::string>();
  const auto scheme = std::make_shared<Scheme>();
  return as_client(
      {.name = "move",
       .summary = "Give a key's value another scheme, without sending it again",
       .examples = {"nessie move tcp://127.0.0.1:7500 order:17 srs:3,2"},
       .arguments = {key_argument(*key),
                     {"SCHEME", "none, rep:R or srs:K,M", into(*scheme, parse_scheme)}}},
      [key, scheme](Client& client) { return client.move(*key, *scheme); });
}

cli::Command del_command() {
  const auto target = std::make_shared<Target>();
  return as_client(
      {.name = "del",
       .summary = "Erase a key",
       .examples = {"nessie del shm://demo greeting"},
       .arguments = {key_argument(target->key)},
       .settings = {table_setting(target->table)}},
      [target](Client& client) {
        return target->run(client, nessie::Operation::erase(target->key)).map([](const Outcome&) {
        });
      });
}

}  // namespace nessie::tool
