// The `nessie` command: runs a node, or one operation on a store.

#include <fmt/core.h>
#include <nlohmann/json.hpp>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <optional>

#include "cli/cli.h"
#include "cli/stop_signal.h"
#include "nessie/client.h"
#include "nessie/node.h"
#include "rocketnet/log.h"

namespace {

namespace cli = rocket::cli;
using namespace rocketnet;
using nessie::Client;
using nessie::NodeStatistics;
using nessie::NodeStatus;

Result<std::string> read_input() {
  std::string input;
  std::array<char, 64 * kKiB> chunk{};
  while (input.size() <= nessie::kMaxValueBytes) {  // Any more, and the put will refuse it.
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

std::string as_table(const std::vector<NodeStatus>& nodes) {
  std::size_t width = 4;
  for (const NodeStatus& node : nodes) width = std::max(width, node.address.size());
  const auto row = [width](const auto& node, const auto&... cells) {
    return fmt::format("{:<{}}", node, width) + (fmt::format("  {:>10}", cells) + ...) + "\n";
  };
  std::string table = row("node", "keys", "index full", "used", "memory", "sessions", "requests");
  for (const auto& [address, found] : nodes) {
    table += !found ? row(address, found.error().message())
                    : row(address, found->keys,
                          fmt::format("{}%", found->keys * 100 / std::max(found->slots, 1UL)),
                          format_size(found->used_bytes), format_size(found->memory_bytes),
                          found->sessions, found->requests);
  }
  return table;
}

std::string as_json(const std::vector<NodeStatus>& nodes) {
  using Json = nlohmann::ordered_json;
  using S = NodeStatistics;
  constexpr std::pair<const char*, std::uint64_t S::*> kFields[] = {
      {"keys", &S::keys},
      {"slots", &S::slots},
      {"memory_bytes", &S::memory_bytes},
      {"entries", &S::entries},
      {"used_bytes", &S::used_bytes},
      {"leased_bytes", &S::leased_bytes},
      {"sessions", &S::sessions},
      {"requests", &S::requests},
      {"swept", &S::swept},
      {"compacted", &S::compacted},
      {"expired", &S::expired},
      {"evicted", &S::evicted},
      {"lost", &S::lost}};
  Json report;
  for (const auto& [address, found] : nodes) {
    Json& node = report["nodes"].emplace_back();
    node["address"] = address;
    node["up"] = found.has_value();
    if (!found) {
      node["error"] = found.error().message();
      continue;
    }
    for (const auto& [name, field] : kFields) node[name] = (*found).*field;
  }
  return report.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

struct Serve {
  nessie::NodeOptions options;

  cli::Command command() {
    Settings settings;
    add_settings(settings, options);
    return {.name = "serve",
            .summary = "Lend memory to a store",
            .examples = {"nessie serve --listen shm://demo",
                         "nessie serve --listen tcp://127.0.0.1:7500 --memory 4G --keys 10M",
                         "nessie serve --listen rdma://192.0.2.1:7500 --secret-file secret "
                         "--peers rdma://192.0.2.1:7500,rdma://192.0.2.2:7500"},
            .settings = std::move(settings),
            .run = [this] { return run(); }};
  }

  [[nodiscard]] Result<void> run() const {
    const cli::StopSignal stop;
    const nessie::Node node = must(nessie::Node::start(options));
    for (const std::string& address : node.addresses()) {
      log(LogLevel::kInfo, "listening on " + address);
    }
    while (!stop.wait(std::chrono::hours(1))) continue;
    return {};
  }
};

/// The commands that are a store's clients.
struct Use {
  std::string addresses;
  nessie::ClientOptions options;
  std::string key;
  std::optional<std::string> value;
  std::optional<Duration> time_to_live;
  bool if_absent = false;
  bool json = false;

  cli::Command finish(cli::Command command, Result<void> (Use::*action)() const) {
    command.arguments.insert(
        command.arguments.begin(),
        {"ADDR", "Any node, or several with commas between", into(addresses, parse_text)});
    add_settings(command.settings, options);
    command.run = [this, action] { return (this->*action)(); };
    return command;
  }

  std::vector<cli::Command> commands() {
    const cli::Argument the_key{"KEY", "Any text", into(key, parse_text)};
    return {finish({.name = "get",
                    .summary = "Write a key's value to standard output",
                    .examples = {"nessie get shm://demo greeting",
                                 "nessie get shm://demo logo > logo.png"},
                    .arguments = {the_key}},
                   &Use::get),
            finish({.name = "put",
                    .summary = "Give a key a value",
                    .examples = {"nessie put shm://demo greeting hello",
                                 "nessie put shm://demo logo --ttl 1h < logo.png"},
                    .arguments = {the_key,
                                  {"VALUE", "Without it, all of standard input",
                                   into(value, parse_text), cli::Argument::Count::kOptional}},
                    .settings = {{"ttl", "TIME", "Let the key expire after this long",
                                  into(time_to_live, parse_duration)},
                                 {"if-absent", "", "Fail if the key exists",
                                  into(if_absent, parse_switch)}}},
                   &Use::put),
            finish({.name = "del",
                    .summary = "Erase a key",
                    .examples = {"nessie del shm://demo greeting"},
                    .arguments = {the_key}},
                   &Use::del),
            finish({.name = "status",
                    .summary = "Show what each node holds",
                    .examples = {"nessie status shm://demo",
                                 "nessie status tcp://127.0.0.1:7500 --json"},
                    .settings = {{"json", "", "Report as JSON", into(json, parse_switch)}}},
                   &Use::status)};
  }

  [[nodiscard]] Client connect() const { return must(Client::connect(addresses, options)); }

  [[nodiscard]] Result<void> get() const {
    std::string found = must(connect().get(key));
    // A pipe or a file gets the bytes alone; a terminal gets its prompt on a line of its own.
    if (::isatty(STDOUT_FILENO) != 0 && !found.ends_with('\n')) found += '\n';
    return cli::print(found);
  }

  [[nodiscard]] Result<void> put() const {
    Client client = connect();
    const std::string bytes = value ? *value : must(read_input());
    auto operation = nessie::Operation::put(key, bytes);
    if (time_to_live) {
      operation.expiry =
          nessie::expires_in(std::chrono::ceil<std::chrono::milliseconds>(*time_to_live));
    }
    must(client.run(if_absent ? operation.if_absent() : operation));
    return {};
  }

  [[nodiscard]] Result<void> del() const { return connect().erase(key); }

  [[nodiscard]] Result<void> status() const {
    const std::vector<NodeStatus> nodes = connect().status();
    must(cli::print(json ? as_json(nodes) : as_table(nodes)));
    for (const NodeStatus& node : nodes) must(node.statistics);
    return {};
  }
};

}  // namespace

int main(int argc, char** argv) {
  Serve serve;
  Use use;
  std::vector<cli::Command> commands = use.commands();
  commands.insert(commands.begin(), serve.command());
  return cli::run({"nessie", "A key-value store whose clients need no server CPU", commands}, argc,
                  argv);
}
