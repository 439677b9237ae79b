// EXEC, WATCH and UNWATCH. The server itself answers MULTI and DISCARD, and queues the commands.

#include <fmt/core.h>

#include <algorithm>

#include "resp/command_transaction.h"
#include "resp/commands.h"

namespace nessie::internal::redis {
namespace {

Task<> run_watch(RedisHandler& handler, Words words) {
  if (handler.connection().batch()) {
    co_return handler.refuse("ERR WATCH inside MULTI is not allowed");
  }
  WatchedKeys& watched = handler.watched;
  const Words keys = words.subspan(1);
  std::size_t bytes = watched.bytes;
  for (const std::string_view key : keys) bytes += key.size() + WatchedKeys::kEntryBytes;
  std::optional<Error> error;
  if (handler.connection().can_hold(bytes)) {
    CommandTransaction reads(handler);
    reads.runner().options.stamps_absences = true;
    for (const std::string_view key : keys) reads.state().require(key, ReadDepth::kHeader);
    co_await reads.fetch();
    error = reads.state().failure();
    for (const TransactionKey& key : reads.state().keys()) {
      if (error || !watched.stamps.try_emplace(key.name, key.seen).second) continue;
      watched.bytes += key.name.size() + WatchedKeys::kEntryBytes;
    }
  } else {
    error = Error(Errc::kTooLarge, "there is no room to watch so many keys; watch fewer");
  }
  if (error) {
    watched.broken = true;
    co_return handler.reply_failure(*error);
  }
  handler.reply().ok();
}

Task<> run_unwatch(RedisHandler& handler, Words /*words*/) {
  handler.watched = {};
  handler.reply().ok();
  return {};
}

/// The part of an EXEC that concerns the store. The other commands, such as PING or CLIENT, have
/// effects that could not be undone, so they run once it has committed.
class QueuedCommands {
 public:
  QueuedCommands(RedisHandler& handler, resp::Batch& batch) : handler_(handler) {
    batch.for_each([this](std::size_t number, Words words) {
      const Command& command = handler_.command(number);
      if (!command.uses_store()) return;
      calls_.push_back({&command, words_.size(), words.size()});
      words_.insert(words_.end(), words.begin(), words.end());
    });
  }

  /// The locks of the keys that it may read and then write, in the order in which to take them.
  [[nodiscard]] std::vector<std::size_t> locks() const {
    std::vector<std::size_t> numbers;
    for_each_key_read([&](const Command& command, std::string_view key) {
      if ((command.spec.flags & kWrites) != 0) numbers.push_back(KeyLocks::number_of(key));
    });
    std::ranges::sort(numbers);
    numbers.erase(std::unique(numbers.begin(), numbers.end()), numbers.end());
    return numbers;
  }

  Task<> attempt(CommandTransaction& transaction) {
    TransactionState& state = transaction.state();
    bool stamps = false;
    for (const auto& [key, stamp] : handler_.watched.stamps) {
      state.require(key, ReadDepth::kHeader);
      stamps = stamps || stamp.version == kNoVersion;
    }
    // One trip to the store then serves most of the commands.
    for_each_key_read([&](const Command&, std::string_view key) { state.hint(key); });
    transaction.runner().options.stamps_absences = stamps;
    co_await transaction.fetch();
    transaction.runner().options.stamps_absences = false;
    if (state.failure()) co_return;
    watch_failed_ = has_watched_key_changed(state);
    if (watch_failed_) co_return state.clear();

    for (const Call& call : calls_) {
      Task<> task = handler_.run_command(*call.command, words_of(call));
      if (!task.done()) co_await std::move(task);
      transaction.replies.end_reply();
      if (!transaction.is_sound()) break;
    }
  }

  [[nodiscard]] bool watch_failed() const { return watch_failed_; }

 private:
  struct Call {
    const Command* command;
    std::size_t first_word;
    std::size_t words;
  };

  [[nodiscard]] Words words_of(const Call& call) const {
    return Words(words_).subspan(call.first_word, call.words);
  }

  template <class Visit>
  void for_each_key_read(Visit visit) const {
    for (const Call& call : calls_) {
      const resp::CommandSpec& spec = call.command->spec;
      const Words words = words_of(call);
      if (spec.first_key == 0 || call.command->only_overwrites(words)) continue;
      const std::size_t last = spec.last_key < 0 ? words.size() - 1 : spec.last_key;
      for (std::size_t at = spec.first_key; at <= last; at += spec.key_step) {
        visit(*call.command, words[at]);
      }
    }
  }

  [[nodiscard]] bool has_watched_key_changed(const TransactionState& state) const {
    return std::ranges::any_of(handler_.watched.stamps, [&](const auto& watched) {
      return state.find(watched.first)->seen != watched.second;
    });
  }

  RedisHandler& handler_;
  std::vector<std::string_view> words_;
  std::vector<Call> calls_;
  bool watch_failed_ = false;
};

void refuse_exec(RedisHandler& handler, const Error& error) {
  const std::string text = handler.error_reply(error);
  // Clients take EXECABORT to mean that nothing was done.
  if (error.code() == Errc::kTimeout) return handler.refuse(text);
  handler.refuse(fmt::format("{} because of: {}", resp::kDiscarded,
                             text.starts_with("ERR ") ? text.substr(4) : text));
}

Task<> run_queued(RedisHandler& handler) {
  resp::Connection& connection = handler.connection();
  QueuedCommands commands(handler, *connection.batch());
  const std::vector<std::size_t> locks = commands.locks();
  for (const std::size_t lock : locks) co_await handler.lock(lock);
  CommandTransaction transaction(handler);
  bool retries = false;
  const auto attempt = [&] {
    // Those that were kept back go first, so none waits for more than one attempt.
    handler.backend().resume_operations(locks);
    if (std::exchange(retries, true)) handler.backend().defer_operations(locks);
    return commands.attempt(transaction);
  };
  const Result<void> committed = co_await transaction.run(std::ref(attempt));
  handler.backend().resume_operations(locks);
  for (const std::size_t lock : locks) handler.unlock(lock);

  if (!committed) {
    refuse_exec(handler, committed.error());
  } else if (commands.watch_failed()) {
    handler.reply().null_array();
  } else if (!handler.closed()) {
    handler.replay_with(std::move(transaction.replies));
  }
  connection.end_batch();
}

Task<> run_exec(RedisHandler& handler, Words /*words*/) {
  resp::Connection& connection = handler.connection();
  if (!resp::check_exec(connection)) return {};
  if (!handler.watched.broken) return run_queued(handler);
  connection.end_batch();
  handler.reply().null_array();
  return {};
}

}  // namespace

std::span<const Command> exec_commands() {
  constexpr unsigned kNotQueued = resp::CommandSpec::kNotQueued;
  static constexpr Command kCommands[] = {{{"exec", 1, kNotQueued}, run_exec},
                                          {{"watch", -2, kNotQueued, 1, -1, 1}, run_watch},
                                          {{"unwatch", 1}, run_unwatch}};
  return kCommands;
}

}  // namespace nessie::internal::redis
