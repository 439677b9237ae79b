// Commands that name many keys. Each key is an operation of its own, and they go in rounds that
// share their trips to the store.

#include "resp/commands.h"

namespace nessie::internal::redis {
namespace {

constexpr std::size_t kKeysPerRound = 64;

/// Gives how many of the operations found their key, or nothing if the store failed, which has
/// been answered. `make` is given the `step` words for each key.
Task<std::optional<std::int64_t>> run_for_each(RedisHandler& handler, Words words, std::size_t step,
                                               Operation (*make)(Words)) {
  std::int64_t count = 0;
  std::vector<Operation> round;
  round.reserve(std::min(kKeysPerRound, words.size() / step));
  for (words = words.subspan(1); !words.empty(); round.clear()) {
    for (; !words.empty() && round.size() < kKeysPerRound; words = words.subspan(step)) {
      round.push_back(make(words));
    }
    co_await handler.run(round);
    for (const Operation& operation : round) {
      count += operation.result ? 1 : 0;
      if (operation.result || is_absent(operation.result)) continue;
      handler.reply_failure(operation.result.error());
      co_return std::nullopt;
    }
  }
  co_return count;
}

template <Operation (*kMake)(std::string_view)>
Task<> count_keys(RedisHandler& handler, Words words) {
  const auto make = [](Words key) { return kMake(key[0]); };
  const auto count = co_await run_for_each(handler, words, 1, make);
  if (count) handler.reply().integer(*count);
}

Task<> run_mset(RedisHandler& handler, Words words) {
  if (words.size() % 2 == 0) co_return handler.refuse(resp::wrong_arity("mset"));
  const auto make = [](Words pair) { return Operation::put(pair[0], pair[1]); };
  const auto count = co_await run_for_each(handler, words, 2, make);
  if (count) handler.reply().ok();
}

/// MGET's reply. It is held back, so that a failure can replace all of it: clients would take an
/// error among the values for a value. Only a very long one leaves in parts.
class ValueList {
 public:
  ValueList(RedisHandler& handler, std::size_t count) : handler_(handler) { writer().array(count); }

  /// Returns false if the command has ended in failure.
  bool add(const Result<Outcome>& result, const char* value) {
    constexpr std::size_t kMaxHeldBytes = 16 * kMiB;
    if (result) {
      writer().bulk({value, result->bytes});
    } else if (is_absent(result)) {
      writer().null();
    } else if (begun_) {
      writer().error(handler_.error_reply(result.error()));
    } else {
      handler_.reply_failure(result.error());
      return false;
    }
    if (held_.size() > kMaxHeldBytes) send();
    return !handler_.closed();
  }

  void send() {
    handler_.reply().raw(text_of(held_.bytes()));
    held_.consume(held_.size());
    begun_ = true;
  }

 private:
  resp::Writer writer() { return {held_, handler_.connection().protocol()}; }

  RedisHandler& handler_;
  rocketnet::internal::ByteQueue held_;
  bool begun_ = false;
};

// A round reads into a small buffer for each key, and larger values are then read one at a time,
// so that naming a huge value many times takes no more memory than naming it once.
Task<> run_mget(RedisHandler& handler, Words words) {
  constexpr std::size_t kBufferBytes = 2 * kKiB;
  Words keys = words.subspan(1);
  const std::size_t width = std::min(kKeysPerRound, keys.size());
  const auto buffers = std::make_unique_for_overwrite<std::byte[]>(width * kBufferBytes);
  std::vector<Operation> round;
  round.reserve(width);
  std::string large;
  ValueList list(handler, keys.size());
  for (; !keys.empty(); round.clear()) {
    for (; !keys.empty() && round.size() < width; keys = keys.subspan(1)) {
      round.push_back(
          Operation::get(keys[0], {&buffers[round.size() * kBufferBytes], kBufferBytes}));
    }
    co_await handler.run(round);
    for (Operation& get : round) {
      const char* value = text_of(get.buffer).data();
      if (!get.result && get.result.error().code() == Errc::kTooLarge) {
        get = Operation::get(get.key, large);
        co_await handler.run(get);
        value = large.data();
      }
      if (!list.add(get.result, value)) co_return;
      co_await handler.room_to_reply();
    }
  }
  list.send();
}

}  // namespace

std::span<const Command> many_key_commands() {
  static constexpr Command kCommands[] = {
      {{"mget", -2, kReads, 1, -1, 1}, run_mget},
      {{"mset", -3, kWrites, 1, -1, 2}, run_mset},
      {{"exists", -2, kReads, 1, -1, 1}, count_keys<Operation::inspect>},
      {{"del", -2, kWrites, 1, -1, 1}, count_keys<Operation::erase>},
      {{"unlink", -2, kWrites, 1, -1, 1}, count_keys<Operation::erase>}};
  return kCommands;
}

}  // namespace nessie::internal::redis
