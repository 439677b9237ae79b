// The table of built-in commands, and those that open, test and end a conversation.

#include "resp/builtins.h"

#include <fmt/core.h>

#include "base/text.h"
#include "resp/peer.h"

namespace rocketnet::resp {
namespace {

/// If they are wrong, answers with an error and returns false.
bool check_credentials(Peer& peer, std::string_view user, std::string_view password) {
  Hub& hub = peer.hub();
  const Secret& secret = hub.port().secret;
  if (user == "default" && (secret.empty() || internal::same_secret(password, secret.get()))) {
    if (!secret.empty() && hub.guesses().suspects(peer.peer())) peer.delay();
    peer.profile().trusted = true;
    hub.note_unproved(peer.id(), false);
    return true;
  }
  hub.tallies().wrong_passwords.add();
  hub.guesses().note_failure(peer.peer(), Error(Errc::kDenied, "wrong password or user"));
  peer.delay();
  peer.reply().error("WRONGPASS invalid username-password pair or user is disabled.");
  return false;
}

void run_auth(Peer& peer, Words words) {
  if (words.size() > 3) {
    peer.reply().error(kSyntaxError);
  } else if (words.size() == 2 && peer.hub().port().secret.empty()) {
    peer.reply().error(
        "ERR AUTH <password> called without any password configured for the default user. Are you "
        "sure your configuration is correct?");
  } else if (check_credentials(peer, words.size() == 3 ? words[1] : "default", words.back())) {
    peer.reply().ok();
  }
}

void introduce(Peer& peer) {
  Writer reply = peer.reply().map(7);
  reply.bulk("server").bulk(peer.hub().service().name);
  reply.bulk("version").bulk(kRedisVersion);
  reply.bulk("proto").integer(static_cast<int>(peer.protocol()));
  reply.bulk("id").integer(static_cast<std::int64_t>(peer.id()));
  reply.bulk("mode").bulk("standalone");
  reply.bulk("role").bulk("master");
  reply.bulk("modules").array(0);
}

void run_hello(Peer& peer, Words words) {
  const auto refuse = [&](std::string_view text) { peer.reply().error(text); };
  const auto version =
      words.size() > 1 ? parse_integer(words[1]) : static_cast<int>(peer.protocol());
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
      if (!check_client_name(peer, *name)) return;
    } else {
      return refuse(
          fmt::format("ERR Syntax error in HELLO option '{}'", words[i].substr(0, kQuotedBytes)));
    }
  }
  if (!credentials.empty() && !check_credentials(peer, credentials[0], credentials[1])) return;
  if (!peer.profile().trusted) {
    return refuse(
        "NOAUTH HELLO must be called with the client already authenticated, otherwise the HELLO "
        "<proto> AUTH <user> <pass> option can be used to authenticate the client and select the "
        "RESP protocol version at the same time");
  }
  if (name) peer.profile().name = *name;
  peer.profile().protocol = static_cast<Protocol>(*version);
  introduce(peer);
}

void run_ping(Peer& peer, Words words) {
  if (words.size() > 2) {
    peer.reply().error(wrong_arity("ping"));
  } else if (peer.profile().only_listens()) {
    peer.reply().array(2).bulk("pong").bulk(words.size() == 2 ? words[1] : "");
  } else if (words.size() == 2) {
    peer.reply().bulk(words[1]);
  } else {
    peer.reply().raw("+PONG\r\n");
  }
}

void run_echo(Peer& peer, Words words) { peer.reply().bulk(words[1]); }

void run_quit(Peer& peer, Words /*words*/) {
  peer.reply().ok();
  peer.leave();
}

void run_reset(Peer& peer, Words /*words*/) {
  peer.reset();
  peer.reply().status("RESET");
}

void run_select(Peer& peer, Words words) {
  const auto database = parse_integer(words[1]);
  if (database == 0) {
    peer.reply().ok();
  } else {
    peer.reply().error(database ? "ERR DB index is out of range" : kNotAnInteger);
  }
}

void run_info(Peer& peer, Words words) {
  const auto& gather = peer.hub().service().info;
  peer.reply_info(words, gather ? gather() : std::vector<InfoSection>());
}

void run_multi(Peer& peer, Words /*words*/) {
  if (!peer.hub().options().multi_as_batch) {
    // A client that has sent more did not wait for this answer, and takes what follows for a
    // transaction. One that did wait is free to go on without.
    if (peer.unread_bytes() > 0) peer.batch() = Batch{.refused = true, .spoiled = true};
    peer.reply().error(fmt::format(
        "ERR MULTI is refused, since nothing here is atomic across commands; use a plain pipeline, "
        "such as redis-py's pipeline(transaction=False){}",
        peer.hub().options().batch_hint));
  } else if (peer.batch()) {
    peer.reply().error("ERR MULTI calls can not be nested");
  } else {
    peer.batch() = Batch();
    peer.reply().ok();
  }
}

void run_exec(Peer& peer, Words /*words*/) {
  if (!peer.batch()) {
    peer.reply().error("ERR EXEC without MULTI");
  } else if (peer.batch()->spoiled) {
    peer.batch().reset();
    peer.reply().error("EXECABORT Transaction discarded because of previous errors.");
  } else {
    peer.run_batch();
  }
}

void run_discard(Peer& peer, Words /*words*/) {
  if (std::exchange(peer.batch(), std::nullopt)) {
    peer.reply().ok();
  } else {
    peer.reply().error("ERR DISCARD without MULTI");
  }
}

}  // namespace

std::span<const Builtin> builtins() {
  constexpr unsigned kAlways = CommandSpec::kNoAuth | CommandSpec::kWhileSubscribed;
  static constexpr Builtin kBuiltins[] = {{{"hello", -1, CommandSpec::kNoAuth}, run_hello},
                                          {{"auth", -2, CommandSpec::kNoAuth}, run_auth},
                                          {{"ping", -1, CommandSpec::kWhileSubscribed}, run_ping},
                                          {{"echo", 2}, run_echo},
                                          {{"select", 2}, run_select},
                                          {{"client", -2}, run_client},
                                          {{"command", -1}, run_command},
                                          {{"config", -2}, run_config},
                                          {{"info", -1}, run_info},
                                          {{"quit", -1, kAlways}, run_quit, true},
                                          {{"reset", 1, kAlways}, run_reset, true},
                                          {{"multi", 1}, run_multi, true},
                                          {{"exec", 1}, run_exec, true},
                                          {{"discard", 1}, run_discard, true}};
  return kBuiltins;
}

std::string wrong_arity(std::string_view command) {
  return fmt::format("ERR wrong number of arguments for '{}' command", command);
}

void run_subcommand(Peer& peer, Words words, std::span<const Subcommand> choices) {
  const std::string command = internal::folded(words[0]);
  std::string names;
  for (const Subcommand& choice : choices) {
    if (is_word(words[1], choice.name)) {
      if (words.size() >= choice.fewest_words && words.size() <= choice.most_words) {
        return choice.run(peer, words);
      }
      peer.reply().error(wrong_arity(fmt::format("{}|{}", command, choice.name)));
      return;
    }
    names.append(names.empty() ? "" : ", ").append(choice.name);
  }
  if (is_word(words[1], "help")) {
    peer.reply().array(1).status(fmt::format("The subcommands of {} are: {}", command, names));
  } else {
    peer.reply().error(fmt::format("ERR unknown subcommand '{}'. Here {} has: {}",
                                   words[1].substr(0, kQuotedBytes), command, names));
  }
}

}  // namespace rocketnet::resp
