// Commands that name several keys. Each is one transaction, but given only one key it is one
// operation, which needs nothing of a node.

#include <algorithm>

#include "resp/command_transaction.h"
#include "resp/commands.h"

namespace nessie::internal::redis {
namespace {

/// To be awaited.
RedisHandler::Wait read_all(CommandTransaction& transaction, Words keys, ReadDepth depth,
                            std::size_t step = 1) {
  for (std::size_t at = 0; at < keys.size(); at += step) {
    transaction.state().require(keys[at], depth);
  }
  return transaction.fetch();
}

bool is_present(CommandTransaction& transaction, std::string_view name) {
  const TransactionKey* const key = transaction.state().find(name);
  return key != nullptr && key->present();
}

/// Answers with 1 if the operation finds its key, and with 0 if not.
Task<> count_one(RedisHandler& handler, Operation operation) {
  co_await handler.run(operation);
  if (!operation.result && !is_absent(operation.result)) {
    co_return handler.reply_failure(operation.result.error());
  }
  handler.reply().integer(operation.result ? 1 : 0);
}

// EXISTS, DEL and UNLINK

Task<> count_present(RedisHandler& handler, CommandTransaction& transaction, Words words) {
  const Words keys = words.subspan(1);
  co_await read_all(transaction, keys, ReadDepth::kHeader);
  handler.reply().integer(
      std::ranges::count_if(keys, std::bind_front(is_present, std::ref(transaction))));
}

Task<> run_exists(RedisHandler& handler, Words words) {
  if (words.size() == 2) return count_one(handler, Operation::inspect(words[1]));
  return atomically<count_present>(handler, words);
}

Task<> erase_present(RedisHandler& handler, CommandTransaction& transaction, Words keys) {
  co_await read_all(transaction, keys, ReadDepth::kHeader);
  std::int64_t count = 0;
  for (const std::string_view key : keys) {
    count += is_present(transaction, key) ? 1 : 0;
    transaction.state().erase_unread(key);
  }
  handler.reply().integer(count);
}

/// Single erasures need no memory and no slots.
Task<> erase_one_by_one(RedisHandler& handler, Words keys) {
  constexpr std::size_t kKeysPerRound = 64;
  std::int64_t count = 0;
  for (std::vector<Operation> round; !keys.empty(); round.clear()) {
    for (; !keys.empty() && round.size() < kKeysPerRound; keys = keys.subspan(1)) {
      round.push_back(Operation::erase(keys[0]));
    }
    co_await handler.run(round);
    for (const Operation& erasure : round) {
      count += erasure.result ? 1 : 0;
      if (erasure.result || is_absent(erasure.result)) continue;
      co_return handler.reply_failure(erasure.result.error());
    }
  }
  handler.reply().integer(count);
}

/// The node counts the keys, so this cannot conflict, and it can erase keys that are lost.
Task<> erase_blindly(RedisHandler& handler, Words keys) {
  CommandTransaction transaction(handler);
  const auto attempt = [&] {
    for (const std::string_view key : keys) transaction.state().erase_unread(key);
    return Task<>();
  };
  const Result<void> committed = co_await transaction.run(std::ref(attempt));
  if (committed) {
    handler.reply().integer(static_cast<std::int64_t>(transaction.runner().erased()));
  } else if (is_full(committed.error())) {
    // A store that has no room even for the transaction must still be able to lose keys.
    co_await erase_one_by_one(handler, keys);
  } else {
    handler.reply_failure(committed.error());
  }
}

Task<> run_del(RedisHandler& handler, Words words) {
  if (words.size() == 2) return count_one(handler, Operation::erase(words[1]));
  if (handler.transaction == nullptr) return erase_blindly(handler, words.subspan(1));
  return erase_present(handler, *handler.transaction, words.subspan(1));
}

// MSET and MSETNX

void put_pairs(CommandTransaction& transaction, Words words) {
  for (std::size_t at = 1; at < words.size(); at += 2) {
    transaction.put(Operation::put(words[at], words[at + 1]));
  }
}

Task<> set_all(RedisHandler& handler, CommandTransaction& transaction, Words words) {
  put_pairs(transaction, words);
  handler.reply().ok();
  return {};
}

Task<> run_mset(RedisHandler& handler, Words words) {
  if (words.size() % 2 == 1) return atomically<set_all>(handler, words);
  handler.refuse(resp::wrong_arity("mset"));
  return {};
}

std::optional<Operation> mset_as_operation(Words words) {
  return words.size() == 3 ? std::optional(Operation::put(words[1], words[2])) : std::nullopt;
}

Task<> set_all_if_absent(RedisHandler& handler, CommandTransaction& transaction, Words words) {
  co_await read_all(transaction, words.subspan(1), ReadDepth::kHeader, 2);
  bool absent = true;
  for (std::size_t at = 1; at < words.size(); at += 2) {
    absent = absent && !is_present(transaction, words[at]);
  }
  if (absent) put_pairs(transaction, words);
  handler.reply().integer(absent ? 1 : 0);
}

Task<> run_msetnx(RedisHandler& handler, Words words) {
  if (words.size() % 2 == 1) return atomically<set_all_if_absent>(handler, words);
  handler.refuse(resp::wrong_arity("msetnx"));
  return {};
}

// MGET

void reply_value_of(RedisHandler& handler, const TransactionKey& key) {
  key.present() ? handler.reply().bulk(key.value) : handler.reply().null();
}

Task<> get_within(RedisHandler& handler, CommandTransaction& transaction, Words keys) {
  co_await read_all(transaction, keys, ReadDepth::kValue);
  handler.reply().array(keys.size());
  for (const std::string_view key : keys) {
    if (!transaction.is_sound()) break;
    reply_value_of(handler, *transaction.state().find(key));
  }
}

Task<> get_one(RedisHandler& handler, std::string_view key) {
  std::string value = handler.backend().values.take_uncleared();
  Operation get = Operation::get(key, value);
  co_await handler.run(get);
  if (get.result || is_absent(get.result)) handler.reply().array(1);
  handler.reply_to(get, std::move(value));
}

/// Replies with the value that the key had at `version`, which is an error once that has gone.
Task<> get_version(RedisHandler& handler, std::string_view key, Version version) {
  std::string value = handler.backend().values.take_uncleared();
  Operation get = Operation::get(key, value);
  co_await handler.run(get);
  if (get.result ? get.result->version != version : is_absent(get.result)) {
    get.result = fail(Errc::kAborted,
                      "the key changed while this long reply was being sent; ask for fewer keys");
  }
  handler.reply_to(get, std::move(value));
}

/// If the values are too long to hold, then only their versions are read, from then on.
Task<> fetch_values(CommandTransaction& transaction, Words keys, ReadDepth& depth) {
  co_await read_all(transaction, keys, depth);
  const std::optional<Error>& failure = transaction.state().failure();
  if (!failure || failure->code() != Errc::kTooLarge) co_return;
  transaction.state().clear();
  depth = ReadDepth::kHeader;
  co_await read_all(transaction, keys, depth);
}

// A value is held once, however often its key is named. Those that are not held follow one by one.
Task<> get_alone(RedisHandler& handler, Words keys) {
  CommandTransaction transaction(handler);
  ReadDepth depth = ReadDepth::kValue;
  const auto attempt = [&] { return fetch_values(transaction, keys, depth); };
  const Result<void> read = co_await transaction.run(std::ref(attempt));
  if (!read) co_return handler.reply_failure(read.error());

  handler.reply().array(keys.size());
  for (std::size_t at = 0; at < keys.size() && !handler.closed(); ++at) {
    const TransactionKey& key = *transaction.state().find(keys[at]);
    if (key.read == ReadDepth::kValue) {
      reply_value_of(handler, key);
    } else {
      co_await get_version(handler, keys[at], key.seen.version);
    }
    co_await handler.room_to_reply();
  }
}

Task<> run_mget(RedisHandler& handler, Words words) {
  if (words.size() == 2) return get_one(handler, words[1]);
  if (handler.transaction == nullptr) return get_alone(handler, words.subspan(1));
  return get_within(handler, *handler.transaction, words.subspan(1));
}

// RENAME, RENAMENX and COPY

enum class Copied : std::uint8_t { kYes, kNoSource, kTargetExists };

/// Gives the second key the value, the expiry and the scheme of the first.
Task<Copied> copy_key(CommandTransaction& transaction, Words words, bool replaces) {
  TransactionState& state = transaction.state();
  state.require(words[1], ReadDepth::kValue);
  if (!replaces) state.require(words[2], ReadDepth::kHeader);
  co_await transaction.fetch();
  if (!is_present(transaction, words[1])) co_return Copied::kNoSource;
  if (words[1] == words[2] || (!replaces && is_present(transaction, words[2]))) {
    co_return Copied::kTargetExists;
  }
  const TransactionKey source = *state.find(words[1]);  // The put may move the keys.
  Operation put = Operation::put(words[2], source.value, source.current.expiry);
  put.scheme = source.scheme();
  transaction.put(put);
  co_return Copied::kYes;
}

template <bool kReplaces>
Task<> rename_key(RedisHandler& handler, CommandTransaction& transaction, Words words) {
  const Copied copied = co_await copy_key(transaction, words, kReplaces);
  if (copied == Copied::kNoSource) co_return handler.refuse("ERR no such key");
  if (copied == Copied::kYes) transaction.state().erase_unread(words[1]);
  kReplaces ? handler.reply().ok() : handler.reply().integer(copied == Copied::kYes ? 1 : 0);
}

Task<> copy_with_options(RedisHandler& handler, CommandTransaction& transaction, Words words) {
  bool replaces = false;
  for (std::size_t at = 3; at < words.size(); ++at) {
    if (is_word(words[at], "replace")) {
      replaces = true;
    } else if (is_word(words[at], "db") && at + 1 < words.size()) {
      const auto database = parse_integer(words[++at]);
      if (!database) co_return handler.refuse(resp::kNotAnInteger);
      if (*database != 0) co_return handler.refuse("ERR DB index is out of range");
    } else {
      co_return handler.refuse(resp::kSyntaxError);
    }
  }
  if (words[1] == words[2]) {
    co_return handler.refuse("ERR source and destination objects are the same");
  }
  const Copied copied = co_await copy_key(transaction, words, replaces);
  handler.reply().integer(copied == Copied::kYes ? 1 : 0);
}

}  // namespace

std::span<const Command> many_key_commands() {
  static constexpr Command kCommands[] = {
      {{"mget", -2, kReads, 1, -1, 1}, run_mget},
      {{"mset", -3, kWrites, 1, -1, 2}, run_mset, mset_as_operation},
      {{"msetnx", -3, kWrites, 1, -1, 2}, run_msetnx},
      {{"exists", -2, kReads, 1, -1, 1}, run_exists},
      {{"del", -2, kWrites, 1, -1, 1}, run_del},
      {{"unlink", -2, kWrites, 1, -1, 1}, run_del},
      {{"rename", 3, kWrites, 1, 2, 1}, atomically<rename_key<true>>},
      {{"renamenx", 3, kWrites, 1, 2, 1}, atomically<rename_key<false>>},
      {{"copy", -3, kWrites, 1, 2, 1}, atomically<copy_with_options>}};
  return kCommands;
}

}  // namespace nessie::internal::redis
