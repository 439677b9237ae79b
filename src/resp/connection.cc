#include "resp/connection.h"

#include <fmt/core.h>

#include "base/scoped.h"
#include "resp/builtins.h"

namespace rocketnet::resp {
namespace {

/// The limits before the password has been given, which are enough for HELLO with AUTH and SETNAME.
constexpr Limits kUnauthenticatedLimits{
    .words = 10, .word_bytes = 16 * kKiB, .command_bytes = 32 * kKiB, .inline_bytes = 16 * kKiB};

/// True of errors and of the built-in commands but CLIENT, so PING is answered when output is full.
bool has_short_reply(const CommandTable::Entry* command) {
  return command == nullptr || (command->run != nullptr && command->spec.name != "client");
}

}  // namespace

Connection::Connection(Server& server, std::uint64_t id, internal::Fd socket, std::string peer)
    : StreamConnection(server, id, std::move(socket), std::move(peer)),
      redis_(server),
      handler_(server.service().make_handler(*this)) {}

// Commands

void Connection::run_requests() {
  if (running_) return;
  const internal::Scoped running(running_, true);
  while (may_run() && !(open_requests() > 0 && exclusive_)) {
    if (!parse_command() || !dispatch()) return;
  }
}

bool Connection::parse_command() {
  while (!holds_request()) {
    if (!may_parse()) return false;
    const auto bytes = parser_.parse(
        input().bytes(), authenticated() ? redis_.options().limits : kUnauthenticatedLimits);
    if (bytes) {
      consume_request(*bytes);
    } else {
      parse_error_ = bytes.error();
    }
    set_holds_request(!bytes || (*bytes > 0 && !parser_.words().empty()));
  }
  return true;
}

bool Connection::dispatch() {
  const Words words = parser_.words();
  Command* const command = parse_error_ ? nullptr : redis_.commands().find(words[0]);
  if (open_requests() > 0 && (command == nullptr || !command->has(CommandSpec::kOverlaps) ||
                              !command->takes(words.size()))) {
    return false;
  }
  if (!retrying_) {
    if (output_is_full() && wait_for_output(has_short_reply(command))) [[unlikely]] {
      return false;
    }
    note_request();
    update_muting();
    if (!check_command(command, words)) {
      set_holds_request(false);
      return true;
    }
    command->calls.add();
    last_command_ = command;
  }

  CommandStatus status = CommandStatus::kDone;
  if (command->run != nullptr) {
    command->run(*this, words);
    if (visit_) status = CommandStatus::kPending;
  } else {
    status = handler_->on_command(command->number, words);
  }
  retrying_ = status == CommandStatus::kRetry;
  set_holds_request(retrying_);
  if (retrying_) {
    pause();
  } else if (status != CommandStatus::kDone) {
    open_request();
    // Muting is not kept for each command, so it must not change while one is open.
    exclusive_ = status == CommandStatus::kPending ||
                 (muted_ && client_.replies == ClientState::Replies::kOn);
  }
  return !retrying_;
}

void Connection::update_muting() {
  using Replies = ClientState::Replies;
  // A batch's commands are muted if its EXEC was.
  if (batch_commands_left_ > 0 && --batch_commands_left_ > 0) return;
  muted_ = client_.replies != Replies::kOn;
  if (client_.replies == Replies::kSkipNext) client_.replies = Replies::kOn;
}

bool Connection::check_command(const Command* command, Words words) {
  if (parse_error_) {
    refuse(fmt::format("ERR Protocol error: {}{}", parse_error_->message(),
                       authenticated() ? "" : " (the password has not been given)"));
    note_protocol_error();
  } else if (command == nullptr) {
    refuse_unknown(words);
  } else if (!command->takes(words.size())) {
    refuse_arity(command->spec.name);
  } else if (!authenticated() && !command->has(CommandSpec::kNoAuth)) {
    refuse("NOAUTH Authentication required.");
  } else if (client_.in_subscriber_mode() && !command->has(CommandSpec::kWhileSubscribed)) {
    refuse(
        fmt::format("ERR Can't execute '{}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / "
                    "QUIT / RESET are allowed in this context",
                    command->spec.name));
  } else if (batch_ && batch_->refused && command->run == nullptr) {
    refuse("ERR not run, since MULTI was refused; EXEC or DISCARD ends the transaction");
  } else if (batch_ && !batch_->refused && !command->has(CommandSpec::kNotQueued)) {
    if (command->run != nullptr || handler_->may_queue(command->number, words)) {
      add_to_batch(*command, words);
    }
  } else {
    return true;
  }
  return false;
}

void Connection::refuse_unknown(Words words) {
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

void Connection::refuse_arity(std::string_view name) {
  const std::string text = wrong_arity(name);
  if (name != "exec") return refuse(text);
  end_batch();
  reply().error(fmt::format("{} because of: {}", kDiscarded, text.substr(text.find(' ') + 1)));
}

void Connection::refuse(std::string_view text) {
  if (batch_) batch_->has_errors = true;
  reply().error(text);
}

void Connection::reply_denied(Right right, std::string_view name) {
  refuse(fmt::format("NOPERM {}", deny(right, name).message()));
}

// MULTI and EXEC

void Batch::for_each(const std::function<void(std::size_t, Words)>& visit) const {
  // The parser changes only inline commands, and these are arrays.
  const std::string_view text = text_of(encoded.bytes());
  std::span<char> rest(const_cast<char*>(text.data()), text.size());
  Parser parser;
  for (const CommandTable::Entry* const command : commands) {
    const Result<std::size_t> bytes = parser.parse(rest, Limits());
    ROCKET_CHECK(bytes && *bytes > 0);
    if (command->run == nullptr) visit(command->number, parser.words());
    rest = rest.subspan(*bytes);
  }
}

bool check_exec(Connection& connection) {
  if (!connection.batch()) {
    connection.reply().error("ERR EXEC without MULTI");
  } else if (connection.batch()->has_errors) {
    connection.end_batch();
    connection.reply().error(fmt::format("{} because of previous errors.", kDiscarded));
  } else {
    return true;
  }
  return false;
}

bool Connection::can_hold(std::size_t bytes) const {
  return bytes <= max_held_bytes() &&
         (bytes <= internal::StreamBudget::kAllowanceBytes || !input_budget_is_full());
}

void Connection::add_to_batch(const Command& command, Words words) {
  constexpr std::size_t kFramingBytes = 16;
  std::size_t bytes = batch_->encoded.size() + kFramingBytes;
  for (const std::string_view word : words) bytes += word.size() + kFramingBytes;
  if (bytes > max_held_bytes()) {
    return refuse(fmt::format("ERR the transaction's commands are over the limit of {}; split it",
                              format_size(max_held_bytes())));
  }
  if (!can_hold(bytes)) {
    return refuse("ERR the port's memory for buffers is full; try a shorter transaction");
  }
  Writer writer = Writer(batch_->encoded, Protocol::kResp2).array(words.size());
  for (const std::string_view word : words) writer.bulk(word);
  batch_->commands.push_back(&command);
  reply().status("QUEUED");
}

void Connection::run_batch() {
  if (!input().prepend(text_of(batch_->encoded.bytes()))) {
    return drop("there is no memory for its transaction's commands");
  }
  reply().array(batch_->commands.size());
  batch_commands_left_ = batch_->commands.size() + 1;  // Each takes one off as it starts.
}

void Connection::end_batch() {
  batch_.reset();
  handler_->on_batch_end();
}

std::size_t Connection::protocol_bytes() const {
  const std::size_t batch_bytes =
      batch_ ? batch_->encoded.allocated_bytes() + batch_->commands.capacity() * sizeof(void*) : 0;
  return parser_.allocated_bytes() + batch_bytes + (handler_ ? handler_->held_bytes() : 0);
}

// Replies

Writer Connection::reply() {
  return {muted_ || !is_open() ? discard_buffer() : reply_buffer(), client_.protocol};
}

void Connection::reply_bulk(std::string_view bytes, const std::shared_ptr<const void>& owner) {
  if (muted_ || !is_open()) return;
  Writer writer = reply().bulk_header(bytes.size());
  reply_borrowed(bytes, owner);
  writer.raw("\r\n");
}

void Connection::reply_info(Words words, std::vector<InfoSection> sections) {
  // Clients send INFO as they connect, so it is not refused. The server's own part names no data.
  if (!rights().allows_statistics()) sections.clear();
  reply().verbatim(info_text(redis_, words.subspan(1), std::move(sections)));
}

// The client's state

void Connection::set_subscriptions(std::size_t channels, std::size_t patterns) {
  client_.channels = channels;
  client_.patterns = patterns;
}

void Connection::reset() {
  handler_->on_reset();
  end_batch();
  client_ = {};
  muted_ = false;
  reset_authentication();
}

bool Connection::leave_identity() {
  if (client_.channels + client_.patterns > 0 || batch_ || in_batch()) return false;
  handler_->on_reset();
  end_batch();
  return true;
}

void Connection::on_drained() {
  if (handler_) handler_->on_drained();
}

void Connection::on_closing() {
  if (!std::exchange(close_reported_, true)) handler_->on_close();
  if (open_requests() == 0) handler_.reset();
}

std::string Connection::describe() const {
  const auto seconds_since = [now = Clock::now()](Clock::time_point then) {
    return std::chrono::duration_cast<std::chrono::seconds>(now - then).count();
  };
  return fmt::format(
      "id={} addr={} laddr={} name={} age={} idle={} flags={} db=0 sub={} psub={} qbuf={} omem={} "
      "cmd={} user={} resp={} lib-name={} lib-ver={}\n",
      id(), peer(), redis_.port().host_and_port(), client_.name, seconds_since(accepted_at()),
      seconds_since(received_at()), client_.channels + client_.patterns > 0 ? 'P' : 'N',
      client_.channels, client_.patterns, unread_bytes(), unsent_bytes(),
      last_command_ != nullptr ? last_command_->spec.name : "NULL",
      rights().name().empty() ? "default" : rights().name(), static_cast<int>(client_.protocol),
      client_.library, client_.library_version);
}

}  // namespace rocketnet::resp
