// CLIENT and its subcommands.

#include <fmt/core.h>

#include <algorithm>

#include "resp/builtins.h"
#include "resp/peer.h"

namespace rocketnet::resp {
namespace {

/// These go into CLIENT LIST, where a space or a line break would forge a field.
bool check_label(Peer& peer, std::string_view what, std::string_view label) {
  constexpr std::size_t kMaxLabel = 1024;
  if (label.size() > kMaxLabel) {
    peer.reply().error(fmt::format("ERR {} cannot be longer than {} bytes.", what, kMaxLabel));
  } else if (std::ranges::any_of(label, [](char c) { return c < '!' || c > '~'; })) {
    peer.reply().error(
        fmt::format("ERR {} cannot contain spaces, newlines or special characters.", what));
  } else {
    return true;
  }
  return false;
}

void client_id(Peer& peer, Words /*words*/) {
  peer.reply().integer(static_cast<std::int64_t>(peer.id()));
}

void client_getname(Peer& peer, Words /*words*/) {
  const std::string& name = peer.profile().name;
  if (name.empty()) {
    peer.reply().null();
  } else {
    peer.reply().bulk(name);
  }
}

void client_setname(Peer& peer, Words words) {
  if (!check_client_name(peer, words[2])) return;
  peer.profile().name = words[2];
  peer.reply().ok();
}

void client_setinfo(Peer& peer, Words words) {
  const bool names = is_word(words[2], "lib-name");
  if (!names && !is_word(words[2], "lib-ver")) {
    peer.reply().error(
        fmt::format("ERR Unrecognized option '{}'", words[2].substr(0, kQuotedBytes)));
  } else if (check_label(peer, words[2], words[3])) {
    (names ? peer.profile().library : peer.profile().library_version) = words[3];
    peer.reply().ok();
  }
}

void client_info(Peer& peer, Words /*words*/) { peer.reply().verbatim(peer.describe()); }

void client_list(Peer& peer, Words /*words*/) {
  std::string lines;
  for (const auto& [id, other] : peer.hub().peers()) lines += other->describe();
  peer.reply().verbatim(lines);
}

void client_kill(Peer& peer, Words words) {
  const bool by_id = is_word(words[2], "id");
  if (!by_id && !is_word(words[2], "addr")) {
    peer.reply().error("ERR syntax error; use CLIENT KILL ID id, or CLIENT KILL ADDR host:port");
    return;
  }
  std::int64_t killed = 0;
  for (const auto& [id, other] : peer.hub().peers()) {
    if (other.get() == &peer || words[3] != (by_id ? std::to_string(id) : other->peer())) continue;
    other->close();
    ++killed;
  }
  peer.reply().integer(killed);
}

void client_reply(Peer& peer, Words words) {
  using Replies = Profile::Replies;
  Replies& replies = peer.profile().replies;
  if (peer.in_batch()) {
    peer.reply().error("ERR Command not allowed inside a transaction");
  } else if (is_word(words[2], "on")) {
    replies = Replies::kOn;
    peer.mute(false);
    peer.reply().ok();
  } else if (is_word(words[2], "off")) {
    replies = Replies::kOff;
  } else if (is_word(words[2], "skip")) {
    if (replies == Replies::kOn) replies = Replies::kSkipNext;
  } else {
    peer.reply().error(kSyntaxError);
  }
}

}  // namespace

bool check_client_name(Peer& peer, std::string_view name) {
  return check_label(peer, "Client names", name);
}

void run_client(Peer& peer, Words words) {
  static constexpr Subcommand kChoices[] = {
      {"id", 2, 2, client_id},           {"getname", 2, 2, client_getname},
      {"setname", 3, 3, client_setname}, {"setinfo", 4, 4, client_setinfo},
      {"info", 2, 2, client_info},       {"list", 2, 2, client_list},
      {"kill", 4, 4, client_kill},       {"reply", 3, 3, client_reply}};
  run_subcommand(peer, words, kChoices);
}

}  // namespace rocketnet::resp
