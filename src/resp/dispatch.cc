// A connection's commands: taking them off the input in order, checking them and running them.

#include <fmt/core.h>

#include "base/scoped.h"
#include "resp/builtins.h"
#include "resp/peer.h"

namespace rocketnet::resp {
namespace {

/// A long pipeline lets the other connections in after this many.
constexpr unsigned kMaxCommandsPerTurn = 1024;
/// Enough for HELLO with AUTH and SETNAME.
constexpr Limits kStrangerLimits{
    .words = 10, .word_bytes = 16 * kKiB, .command_bytes = 32 * kKiB, .inline_bytes = 16 * kKiB};

}  // namespace

void Peer::run() {
  if (running_) return;
  const internal::Scoped running(running_, true);
  while (phase_ == Phase::kOpen && !paused_ && !delayed_ && !(open_ > 0 && alone_)) {
    if (!held_ && !take_command()) return;
    if (!dispatch()) return;
  }
}

bool Peer::take_command() {
  while (!held_) {
    hungry_ |= input_.size() == 0;
    if (hungry_ || run_this_turn_ >= kMaxCommandsPerTurn || replies_pile_up()) return false;
    const auto taken =
        parser_.parse(input_.bytes(), profile_.trusted ? hub_.options().limits : kStrangerLimits);
    if (!taken) {
      garbled_ = taken.error();
      return held_ = true;
    }
    input_.consume(*taken);
    hungry_ = *taken == 0;
    held_ = !hungry_ && !parser_.words().empty();
    run_this_turn_ += hungry_ ? 0 : 1;
  }
  return true;
}

/// Returns false if the held command has to wait.
bool Peer::dispatch() {
  const Words words = parser_.words();
  Entry* const command = garbled_ ? nullptr : hub_.commands().find(words[0]);
  if (open_ > 0 && (command == nullptr || !command->has(CommandSpec::kOverlaps) ||
                    !command->takes(words.size()))) {
    return false;
  }
  if (!offered_) {
    if (hub_.budget().output_is_full(long_replies_) && waits_for_output(command)) [[unlikely]] {
      return false;
    }
    ran_command_ = true;
    choose_muting();
    if (!admits(command, words)) {
      held_ = false;
      return true;
    }
    command->calls.add();
    last_command_ = command;
  }

  Verdict verdict = Verdict::kDone;
  if (command->run != nullptr) {
    command->run(*this, words);
  } else {
    verdict = handler_->on_command(command->number, words);
  }
  held_ = offered_ = paused_ = verdict == Verdict::kRetry;
  if (verdict == Verdict::kPending || verdict == Verdict::kOverlapping) {
    ++open_;
    ++hub_.budget().open_commands;
    // Muting is not kept for each command, so it must not change while one is open.
    alone_ = verdict == Verdict::kPending || (muted_ && profile_.replies == Profile::Replies::kOn);
  }
  return !held_;
}

void Peer::choose_muting() {
  if (batch_commands_left_ > 0 && --batch_commands_left_ > 0) return;  // As EXEC was.
  muted_ = profile_.replies != Profile::Replies::kOn;
  if (profile_.replies == Profile::Replies::kSkipNext) profile_.replies = Profile::Replies::kOn;
}

/// If not, the command has been answered.
bool Peer::admits(const Entry* command, Words words) {
  if (garbled_) {
    hub_.tallies().protocol_errors.add();
    refuse(fmt::format("ERR Protocol error: {}{}", garbled_->message(),
                       profile_.trusted ? "" : " (the password has not been given)"));
    leave();
  } else if (command == nullptr) {
    refuse_unknown(words);
  } else if (!command->takes(words.size())) {
    refuse(wrong_arity(command->spec.name));
  } else if (!profile_.trusted && !command->has(CommandSpec::kNoAuth)) {
    refuse("NOAUTH Authentication required.");
  } else if (profile_.only_listens() && !command->has(CommandSpec::kWhileSubscribed)) {
    refuse(
        fmt::format("ERR Can't execute '{}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / "
                    "QUIT / RESET are allowed in this context",
                    command->spec.name));
  } else if (batch_ && batch_->refused && command->run == nullptr) {
    refuse("ERR not run, since MULTI was refused; EXEC or DISCARD ends the transaction");
  } else if (batch_ && !batch_->refused && !command->skips_batch) {
    add_to_batch(words);
  } else {
    return true;
  }
  return false;
}

void Peer::refuse_unknown(Words words) {
  // A web page can make a browser post lines of its choosing to a port on the same host.
  if (is_word(words[0], "post") || is_word(words[0], "host:")) {
    return drop("it speaks HTTP, and this is a Redis port");
  }
  std::string rest;
  for (std::size_t i = 1; i < words.size() && rest.size() < kQuotedBytes; ++i) {
    rest += fmt::format("'{}' ", words[i].substr(0, kQuotedBytes - rest.size()));
  }
  refuse(fmt::format("ERR unknown command '{}', with args beginning with: {}",
                     words[0].substr(0, kQuotedBytes), rest));
}

void Peer::refuse(std::string_view text) {
  if (batch_) batch_->spoiled = true;
  reply().error(text);
}

void Peer::add_to_batch(Words words) {
  std::size_t bytes = batch_->encoded.size();
  for (const std::string_view word : words) bytes += word.size();
  if (bytes > hub_.options().backlog_bytes) {
    return refuse(fmt::format("ERR the batch is over the limit of {}; send it without MULTI",
                              format_size(hub_.options().backlog_bytes)));
  }
  if (bytes > Budget::kAllowanceBytes && hub_.budget().spare_input() == 0) {
    return refuse("ERR the port's memory for buffers is full; send the batch without MULTI");
  }
  Writer writer = Writer(batch_->encoded, Protocol::kResp2).array(words.size());
  for (const std::string_view word : words) writer.bulk(word);
  ++batch_->count;
  reply().status("QUEUED");
}

void Peer::run_batch() {
  if (!input_.prepend(text_of(batch_->encoded.bytes()))) {
    return drop("there is no memory for its batch");
  }
  reply().array(batch_->count);
  batch_commands_left_ = batch_->count + 1;  // Each takes one off as it starts.
  batch_.reset();
}

void Peer::resume() {
  resumed_ = true;
  enlist();
}

void Peer::finish() {
  --open_;
  --hub_.budget().open_commands;
  paused_ = false;
  enlist();
  run();
}

void Peer::set_subscriptions(std::size_t channels, std::size_t patterns) {
  profile_.channels = channels;
  profile_.patterns = patterns;
}

void Peer::reset() {
  handler_->on_reset();
  batch_.reset();
  profile_ = {.trusted = hub_.port().secret.empty()};
  hub_.note_unproved(id_, !profile_.trusted && phase_ != Phase::kClosed);
  muted_ = false;
  stranger_since_ = hub_.recently();
}

void Peer::reply_info(Words words, std::vector<InfoSection> sections) {
  reply().verbatim(info_text(hub_, words.subspan(1), std::move(sections)));
}

}  // namespace rocketnet::resp
