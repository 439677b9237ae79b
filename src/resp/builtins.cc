// The table of built-in commands, and those that set up, test and end a connection.

#include "resp/builtins.h"

#include <fmt/core.h>

#include "base/text.h"
#include "resp/connection.h"

namespace rocketnet::resp {
namespace {

/// If they are wrong, answers with an error and returns false.
bool check_credentials(Connection& connection, std::string_view user, std::string_view password) {
  const Result<void> admitted = connection.authenticate(password, user);
  if (admitted) return true;
  std::string text = "WRONGPASS invalid username-password pair or user is disabled.";
  if (!connection.server().port().secret.empty()) {
    text += fmt::format(" ({})", admitted.error().message());
  }
  connection.reply().error(text);
  return false;
}

void run_auth(Connection& connection, Words words) {
  if (words.size() > 3) {
    connection.reply().error(kSyntaxError);
  } else if (words.size() == 2 && connection.server().port().secret.empty()) {
    connection.reply().error(
        "ERR AUTH <password> called without any password configured for the default user. Are you "
        "sure your configuration is correct?");
  } else if (check_credentials(connection, words.size() == 3 ? words[1] : "default",
                               words.back())) {
    connection.reply().ok();
  }
}

void reply_hello(Connection& connection) {
  Writer reply = connection.reply().map(7);
  reply.bulk("server").bulk(connection.server().service().name);
  reply.bulk("version").bulk(kRedisVersion);
  reply.bulk("proto").integer(static_cast<int>(connection.protocol()));
  reply.bulk("id").integer(static_cast<std::int64_t>(connection.id()));
  reply.bulk("mode").bulk("standalone");
  reply.bulk("role").bulk("master");
  reply.bulk("modules").array(0);
}

void run_hello(Connection& connection, Words words) {
  const auto refuse = [&](std::string_view text) { connection.reply().error(text); };
  const auto version =
      words.size() > 1 ? parse_integer(words[1]) : static_cast<int>(connection.protocol());
  if (!version) return refuse("ERR Protocol version is not an integer or out of range");
  if (*version != 2 && *version != 3) return refuse("NOPROTO unsupported protocol version");

  Words credentials;
  std::optional<std::string_view> name;
  for (std::size_t i = 2; i < words.size(); ++i) {
    if (is_word(words[i], "auth") && i + 2 < words.size()) {
      credentials = words.subspan(i + 1, 2);
      i += 2;
    } else if (is_word(words[i], "setname") && i + 1 < words.size()) {
      name = words[++i];
      if (!check_client_name(connection, *name)) return;
    } else {
      return refuse(
          fmt::format("ERR Syntax error in HELLO option '{}'", words[i].substr(0, kQuotedBytes)));
    }
  }
  if (!credentials.empty() && !check_credentials(connection, credentials[0], credentials[1]))
    return;
  if (!connection.authenticated()) {
    return refuse(
        "NOAUTH HELLO must be called with the client already authenticated, otherwise the HELLO "
        "<proto> AUTH <user> <pass> option can be used to authenticate the client and select the "
        "RESP protocol version at the same time");
  }
  if (name) connection.client().name = *name;
  connection.client().protocol = static_cast<Protocol>(*version);
  reply_hello(connection);
}

void run_ping(Connection& connection, Words words) {
  if (words.size() > 2) {
    connection.reply().error(wrong_arity("ping"));
  } else if (connection.client().in_subscriber_mode()) {
    connection.reply().array(2).bulk("pong").bulk(words.size() == 2 ? words[1] : "");
  } else if (words.size() == 2) {
    connection.reply().bulk(words[1]);
  } else {
    connection.reply().raw("+PONG\r\n");
  }
}

void run_echo(Connection& connection, Words words) { connection.reply().bulk(words[1]); }

void run_quit(Connection& connection, Words /*words*/) {
  connection.reply().ok();
  connection.close_after_output();
}

void run_reset(Connection& connection, Words /*words*/) {
  connection.reset();
  connection.reply().status("RESET");
}

void run_select(Connection& connection, Words words) {
  const auto database = parse_integer(words[1]);
  if (database == 0) {
    connection.reply().ok();
  } else {
    connection.reply().error(database ? "ERR DB index is out of range" : kNotAnInteger);
  }
}

void run_info(Connection& connection, Words words) {
  const auto& gather = connection.server().service().info;
  connection.reply_info(words, gather ? gather() : std::vector<InfoSection>());
}

void run_multi(Connection& connection, Words /*words*/) {
  if (!connection.server().service().has_transactions) {
    // A client that has sent more did not wait for this answer, and takes what follows for a
    // transaction. One that did wait is free to go on without.
    if (connection.unread_bytes() > 0)
      connection.batch() = Batch{.refused = true, .has_errors = true};
    connection.reply().error(
        "ERR MULTI is refused, since nothing here is atomic across commands; use a plain pipeline, "
        "such as redis-py's pipeline(transaction=False)");
  } else if (connection.batch()) {
    connection.reply().error("ERR MULTI calls can not be nested");
  } else {
    connection.batch() = Batch();
    connection.reply().ok();
  }
}

/// For a service without transactions, whose only batches are those that were refused.
void run_exec(Connection& connection, Words /*words*/) { ROCKET_CHECK(!check_exec(connection)); }

void run_discard(Connection& connection, Words /*words*/) {
  if (connection.batch()) {
    connection.end_batch();
    connection.reply().ok();
  } else {
    connection.reply().error("ERR DISCARD without MULTI");
  }
}

}  // namespace

std::span<const Builtin> builtins() {
  constexpr unsigned kNotQueued = CommandSpec::kNotQueued;
  constexpr unsigned kAlways = CommandSpec::kNoAuth | CommandSpec::kWhileSubscribed | kNotQueued;
  static constexpr Builtin kBuiltins[] = {{{"hello", -1, CommandSpec::kNoAuth}, run_hello},
                                          {{"auth", -2, CommandSpec::kNoAuth}, run_auth},
                                          {{"ping", -1, CommandSpec::kWhileSubscribed}, run_ping},
                                          {{"echo", 2}, run_echo},
                                          {{"select", 2}, run_select},
                                          {{"client", -2}, run_client},
                                          {{"command", -1}, run_command},
                                          {{"config", -2}, run_config},
                                          {{"info", -1}, run_info},
                                          {{"quit", -1, kAlways}, run_quit},
                                          {{"reset", 1, kAlways}, run_reset},
                                          {{"multi", 1, kNotQueued}, run_multi},
                                          {{"exec", 1, kNotQueued}, run_exec},
                                          {{"discard", 1, kNotQueued}, run_discard}};
  return kBuiltins;
}

std::string wrong_arity(std::string_view command) {
  return fmt::format("ERR wrong number of arguments for '{}' command", command);
}

void run_subcommand(Connection& connection, Words words, std::span<const Subcommand> choices) {
  const std::string command = internal::folded(words[0]);
  std::string names;
  for (const Subcommand& choice : choices) {
    if (is_word(words[1], choice.name)) {
      if (words.size() >= choice.min_words && words.size() <= choice.max_words) {
        return choice.run(connection, words);
      }
      connection.reply().error(wrong_arity(fmt::format("{}|{}", command, choice.name)));
      return;
    }
    names.append(names.empty() ? "" : ", ").append(choice.name);
  }
  if (is_word(words[1], "help")) {
    connection.reply().array(1).status(
        fmt::format("The subcommands of {} are: {}", command, names));
  } else {
    connection.reply().error(fmt::format("ERR unknown subcommand '{}'. Here {} has: {}",
                                         words[1].substr(0, kQuotedBytes), command, names));
  }
}

}  // namespace rocketnet::resp
