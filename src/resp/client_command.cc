// CLIENT and its subcommands.

#include <fmt/format.h>

#include <algorithm>

#include "resp/builtins.h"
#include "resp/connection.h"

namespace rocketnet::resp {
namespace {

/// These go into CLIENT LIST, where a space or a line break would forge a field.
bool check_label(Connection& connection, std::string_view what, std::string_view label) {
  constexpr std::size_t kMaxLabel = 1024;
  if (label.size() > kMaxLabel) {
    connection.reply().error(
        fmt::format("ERR {} cannot be longer than {} bytes.", what, kMaxLabel));
  } else if (std::ranges::any_of(label, [](char c) { return c < '!' || c > '~'; })) {
    connection.reply().error(
        fmt::format("ERR {} cannot contain spaces, newlines or special characters.", what));
  } else {
    return true;
  }
  return false;
}

void client_id(Connection& connection, Words /*words*/) {
  connection.reply().integer(static_cast<std::int64_t>(connection.id()));
}

void client_getname(Connection& connection, Words /*words*/) {
  const std::string& name = connection.client().name;
  if (name.empty()) {
    connection.reply().null();
  } else {
    connection.reply().bulk(name);
  }
}

void client_setname(Connection& connection, Words words) {
  if (!check_client_name(connection, words[2])) return;
  connection.client().name = words[2];
  connection.reply().ok();
}

void client_setinfo(Connection& connection, Words words) {
  const bool names = is_word(words[2], "lib-name");
  if (!names && !is_word(words[2], "lib-ver")) {
    connection.reply().error(
        fmt::format("ERR Unrecognized option '{}'", words[2].substr(0, kQuotedBytes)));
  } else if (check_label(connection, words[2], words[3])) {
    (names ? connection.client().library : connection.client().library_version) = words[3];
    connection.reply().ok();
  }
}

void client_info(Connection& connection, Words /*words*/) {
  connection.reply().verbatim(connection.describe());
}

void client_list(Connection& connection, Words /*words*/) {
  if (!connection.rights().allows_statistics()) {
    return connection.reply_denied(Right::kRead, kStatisticsName);
  }
  connection.visit_clients(&Connection::describe, [](Writer reply, const auto& lines) {
    reply.verbatim(fmt::to_string(fmt::join(lines, "")));
  });
}

void client_kill(Connection& connection, Words words) {
  if (!connection.rights().allows_everything(Right::kAdmin)) {
    return connection.reply_denied(Right::kAdmin, "*");
  }
  const bool by_id = is_word(words[2], "id");
  if (!by_id && !is_word(words[2], "addr")) {
    connection.reply().error(
        "ERR syntax error; use CLIENT KILL ID id, or CLIENT KILL ADDR host:port");
    return;
  }
  const auto kill = [by_id, own = connection.id(),
                     wanted = std::string(words[3].substr(0, kQuotedBytes))](Connection& other) {
    const bool matches = wanted == (by_id ? std::to_string(other.id()) : other.peer());
    if (!matches || other.id() == own) return std::optional<std::string>();
    other.close();
    return std::optional(other.peer());
  };
  connection.visit_clients(
      kill, [](Writer reply, const auto& killed) { reply.integer(std::ssize(killed)); });
}

void client_reply(Connection& connection, Words words) {
  using Replies = ClientState::Replies;
  Replies& replies = connection.client().replies;
  if (connection.in_batch()) {
    connection.reply().error("ERR Command not allowed inside a transaction");
  } else if (is_word(words[2], "on")) {
    replies = Replies::kOn;
    connection.unmute();
    connection.reply().ok();
  } else if (is_word(words[2], "off")) {
    replies = Replies::kOff;
  } else if (is_word(words[2], "skip")) {
    if (replies == Replies::kOn) replies = Replies::kSkipNext;
  } else {
    connection.reply().error(kSyntaxError);
  }
}

}  // namespace

bool check_client_name(Connection& connection, std::string_view name) {
  return check_label(connection, "Client names", name);
}

void run_client(Connection& connection, Words words) {
  static constexpr Subcommand kChoices[] = {
      {"id", 2, 2, client_id},           {"getname", 2, 2, client_getname},
      {"setname", 3, 3, client_setname}, {"setinfo", 4, 4, client_setinfo},
      {"info", 2, 2, client_info},       {"list", 2, 2, client_list},
      {"kill", 4, 4, client_kill},       {"reply", 3, 3, client_reply}};
  run_subcommand(connection, words, kChoices);
}

}  // namespace rocketnet::resp
