// COMMAND, CONFIG and INFO.

#include <fmt/core.h>
#include <sys/resource.h>

#include <algorithm>

#include "base/text.h"
#include "resp/builtins.h"
#include "resp/connection.h"
#include "resp/glob.h"
#include "rocketnet/log.h"

namespace rocketnet::resp {
namespace {

using std::to_string;

/// A reply is built whole, so the number of its items needs a bound of its own.
constexpr std::size_t kMaxNames = 1024;

void describe_command(Writer reply, const CommandTable::Entry& command) {
  constexpr std::pair<CommandSpec::Flag, std::string_view> kFlagNames[] = {
      {CommandSpec::kWrite, "write"},
      {CommandSpec::kReadOnly, "readonly"},
      {CommandSpec::kPubSub, "pubsub"},
      {CommandSpec::kNoAuth, "no_auth"}};
  const CommandSpec& spec = command.spec;
  reply.array(10).bulk(spec.name).integer(spec.arity);
  reply.set(std::ranges::count_if(kFlagNames, [&](auto flag) { return command.has(flag.first); }));
  for (const auto& [flag, name] : kFlagNames) {
    if (command.has(flag)) reply.status(name);
  }
  reply.integer(spec.first_key).integer(spec.last_key).integer(spec.key_step);
  reply.set(0).set(0).set(0).set(0);  // Categories, tips, key specifications and subcommands.
}

void command_info(Connection& connection, Words words) {
  const CommandTable& table = connection.server().commands();
  if (words.size() <= 2) {
    const Writer reply = connection.reply().array(table.entries().size());
    for (const auto& command : table.entries()) describe_command(reply, command);
    return;
  }
  Writer reply = connection.reply().array(words.size() - 2);
  for (const std::string_view name : words.subspan(2)) {
    if (const auto* const command = table.find(name)) {
      describe_command(reply, *command);
    } else {
      reply.null();
    }
  }
}

void command_count(Connection& connection, Words /*words*/) {
  connection.reply().integer(std::ssize(connection.server().commands().entries()));
}

void command_list(Connection& connection, Words /*words*/) {
  const auto& commands = connection.server().commands().entries();
  Writer reply = connection.reply().array(commands.size());
  for (const auto& command : commands) reply.bulk(command.spec.name);
}

void config_get(Connection& connection, Words words) {
  const Server& server = connection.server();
  Fields fields = {
      {"save", ""},
      {"appendonly", "no"},
      {"databases", "1"},
      {"timeout", "0"},
      {"cluster-enabled", "no"},
      {"notify-keyspace-events", ""},
      {"bind", server.port().endpoint.host},
      {server.port().uses_tls() ? "tls-port" : "port", to_string(server.port().endpoint.port)},
      {"maxclients", to_string(server.options().max_connections)},
      {"proto-max-bulk-len", to_string(server.options().limits.word_bytes)}};
  std::vector<std::string> patterns;
  for (const std::string_view word : words.subspan(2)) {
    patterns.push_back(internal::folded(word.substr(0, kQuotedBytes)));
  }
  std::erase_if(fields, [&](const auto& field) {
    return std::ranges::none_of(
        patterns, [&](const std::string& pattern) { return glob_matches(pattern, field.first); });
  });
  Writer reply = connection.reply().map(fields.size());
  for (const auto& [name, value] : fields) reply.bulk(name).bulk(value);
}

std::string seconds_in(timeval time) { return fmt::format("{}.{:06}", time.tv_sec, time.tv_usec); }

std::vector<InfoSection> own_sections(const Server& server) {
  const ServerStatistics statistics = server.statistics();
  std::uint64_t commands = 0;
  for (const auto& [name, calls] : statistics.calls) commands += calls;
  const auto uptime =
      std::chrono::duration_cast<std::chrono::seconds>(Clock::now() - server.started_at());
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  return {{"Server",
           {{"redis_version", std::string(kRedisVersion)},
            {"server_name", server.service().name},
            {server.service().name + "_version", std::string(version())},
            {"redis_mode", "standalone"},
            {"process_id", to_string(::getpid())},
            {"tcp_port", to_string(server.port().endpoint.port)},
            {"uptime_in_seconds", to_string(uptime.count())}}},
          {"Clients",
           {{"connected_clients", to_string(statistics.connections)},
            {"maxclients", to_string(server.options().max_connections)}}},
          {"Persistence", {{"loading", "0"}, {"aof_enabled", "0"}}},
          {"Stats",
           {{"total_connections_received", to_string(statistics.accepted)},
            {"total_commands_processed", to_string(commands)},
            {"total_net_input_bytes", to_string(statistics.received_bytes)},
            {"total_net_output_bytes", to_string(statistics.sent_bytes)},
            {"rejected_connections", to_string(statistics.refused)}}},
          {"Replication", {{"role", "master"}, {"connected_slaves", "0"}}},
          {"CPU",
           {{"used_cpu_sys", seconds_in(usage.ru_stime)},
            {"used_cpu_user", seconds_in(usage.ru_utime)}}},
          {"Cluster", {{"cluster_enabled", "0"}}}};
}

}  // namespace

// DOCS is left out on purpose: given an error, redis-cli falls back on the help that it was built
// with, which is fuller than ours could be.
void run_command(Connection& connection, Words words) {
  static constexpr Subcommand kChoices[] = {{"count", 2, 2, command_count},
                                            {"info", 2, kMaxNames, command_info},
                                            {"list", 2, 2, command_list}};
  if (words.size() == 1) return command_info(connection, words);
  run_subcommand(connection, words, kChoices);
}

void run_config(Connection& connection, Words words) {
  static constexpr Subcommand kChoices[] = {{"get", 3, kMaxNames, config_get}};
  run_subcommand(connection, words, kChoices);
}

std::string info_text(const Server& server, Words wanted, std::vector<InfoSection> more) {
  std::vector<InfoSection> sections = own_sections(server);
  for (InfoSection& section : more) {
    const auto known = std::ranges::find(sections, section.name, &InfoSection::name);
    if (known == sections.end()) {
      sections.push_back(std::move(section));
    } else {
      known->fields.insert(known->fields.end(), section.fields.begin(), section.fields.end());
    }
  }
  const auto asks_for = [wanted](std::string_view name) {
    return std::ranges::any_of(wanted, [name](auto word) { return is_word(word, name); });
  };
  const bool all =
      wanted.empty() || asks_for("all") || asks_for("default") || asks_for("everything");
  std::string text;
  for (const auto& [name, fields] : sections) {
    if (!all && !asks_for(internal::folded(name))) continue;
    text += fmt::format("{}# {}\r\n", text.empty() ? "" : "\r\n", name);
    for (const auto& [field, value] : fields) {
      text += fmt::format("{}:{}\r\n", internal::printable(field), internal::printable(value));
    }
  }
  return text;
}

}  // namespace rocketnet::resp
