// Commands on parts of a value, and on values that are numbers.

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <clocale>
#include <cmath>
#include <cstdlib>
#include <new>

#include "format/rules.h"
#include "resp/commands.h"
#include "resp/update.h"
#include "rpc/budget.h"

namespace nessie::internal::redis {
namespace {

constexpr std::string_view kTooLong =
    "ERR string exceeds maximum allowed size (proto-max-bulk-len)";
constexpr std::string_view kNotAFloat = "ERR value is not a valid float";
/// Enough for the largest `long double` in fixed notation.
constexpr std::size_t kMaxFloat = 5 * kKiB;

Task<> run_strlen(RedisHandler& handler, Words words) {
  return inspect_and_reply(handler, words[1], [](resp::Writer reply, const Outcome* found) {
    reply.integer(found != nullptr ? static_cast<std::int64_t>(found->bytes) : 0);
  });
}

Task<> run_type(RedisHandler& handler, Words words) {
  return inspect_and_reply(handler, words[1], [](resp::Writer reply, const Outcome* found) {
    reply.status(found != nullptr ? "string" : "none");
  });
}

/// Both ends are included, and negative ones count from the end.
std::string_view range_of(std::string_view value, std::int64_t first, std::int64_t last) {
  if (last < first && first < 0) return {};
  const std::int64_t size = std::ssize(value);
  first = std::max<std::int64_t>(first < 0 ? first + size : first, 0);
  last = std::min(std::max<std::int64_t>(last < 0 ? last + size : last, 0), size - 1);
  return first > last ? std::string_view() : value.substr(first, last - first + 1);
}

Task<> run_getrange(RedisHandler& handler, Words words) {
  const auto first = parse_integer(words[2]);
  const auto last = parse_integer(words[3]);
  if (!first || !last) co_return handler.refuse(resp::kNotAnInteger);
  std::string value = handler.backend().values.take_uncleared();
  Operation get = Operation::get(words[1], value);
  co_await handler.run(get);
  if (get.result || is_absent(get.result)) {
    handler.reply().bulk(get.result ? range_of(value, *first, *last) : "");
  } else {
    handler.reply_failure(get.result.error());
  }
  handler.backend().values.recycle(std::move(value));
}

/// Writes `part` into the value at `offset`, or with none at its end, and answers with the length.
Task<> write_part(RedisHandler& handler, std::string_view key, std::optional<std::size_t> offset,
                  std::string_view part) {
  Update update(handler, key, Update::Reads::kValue);
  bool out_of_memory = false;
  const auto decide = [&]() -> std::optional<Operation> {
    const std::size_t at = offset.value_or(update.value.size());
    if (at + part.size() > kMaxValueBytes) return std::nullopt;
    try {
      update.value.resize(std::max(update.value.size(), at + part.size()));
    } catch (const std::bad_alloc&) {
      out_of_memory = true;
      return std::nullopt;
    }
    part.copy(update.value.data() + at, part.size());
    return update.rewrite();
  };
  const bool done = co_await update.run(std::ref(decide));
  if (!done) co_return;
  if (out_of_memory) co_return handler.reply_failure(rocketnet::internal::cannot_allocate());
  if (!update.written) co_return handler.refuse(kTooLong);
  handler.reply().integer(std::ssize(update.value));
}

Task<> run_append(RedisHandler& handler, Words words) {
  return write_part(handler, words[1], std::nullopt, words[2]);
}

Task<> run_setrange(RedisHandler& handler, Words words) {
  const auto offset = parse_integer(words[2]);
  if (!offset || *offset < 0) {
    handler.refuse(offset ? "ERR offset is out of range" : resp::kNotAnInteger);
    return {};
  }
  if (words[3].empty()) return run_strlen(handler, words);
  return write_part(handler, words[1], *offset, words[3]);
}

/// INCR and DECR, with or without BY.
template <int kSign>
Task<> run_increment(RedisHandler& handler, Words words) {
  const auto amount = words.size() > 2 ? parse_integer(words[2]) : 1;
  if (!amount) co_return handler.refuse(resp::kNotAnInteger);
  if (kSign < 0 && *amount == INT64_MIN) co_return handler.refuse("ERR decrement would overflow");
  Operation add = Operation::increment(words[1], kSign * *amount);
  co_await handler.run(add);
  if (add.result) {
    handler.reply().integer(add.result->number);
  } else if (add.result.error().code() != Errc::kInvalidArgument) {
    handler.reply_failure(add.result.error());
  } else {
    // The store has one code for both, and only its message tells them apart.
    const bool overflows = add.result.error().message().starts_with("the sum");
    handler.refuse(overflows ? "ERR increment or decrement would overflow" : resp::kNotAnInteger);
  }
}

/// Takes what `strtold` does, as Redis does, whatever the program's locale.
std::optional<long double> parse_float(std::string_view word) {
  static const locale_t plain = ::newlocale(LC_ALL_MASK, "C", nullptr);
  if (word.empty() || word.size() >= kMaxFloat || word.front() <= ' ') return std::nullopt;
  const std::string text(word);
  char* end = nullptr;
  errno = 0;
  const long double number = ::strtold_l(text.c_str(), &end, plain);
  const bool out_of_range = errno == ERANGE && (std::isinf(number) || number == 0);
  if (end != text.data() + text.size() || out_of_range || std::isnan(number)) return std::nullopt;
  return number;
}

std::string format_float(long double number) {
  constexpr int kDecimals = 17;
  std::array<char, kMaxFloat> digits;  // NOLINT(*-member-init): filled as far as used.
  std::string_view text(
      digits.begin(),
      std::to_chars(digits.begin(), digits.end(), number, std::chars_format::fixed, kDecimals).ptr);
  text = text.substr(0, text.find_last_not_of('0') + 1);
  if (text.ends_with('.')) text.remove_suffix(1);
  return std::string(text == "-0" ? "0" : text);
}

Task<> run_incrbyfloat(RedisHandler& handler, Words words) {
  const auto amount = parse_float(words[2]);
  if (!amount) co_return handler.refuse(kNotAFloat);
  Update update(handler, words[1], Update::Reads::kValue);
  std::optional<long double> old;
  const auto decide = [&]() -> std::optional<Operation> {
    old = update.found ? parse_float(update.value) : 0;
    if (!old || !std::isfinite(*old + *amount)) return std::nullopt;
    update.value = format_float(*old + *amount);
    return update.rewrite();
  };
  const bool done = co_await update.run(std::ref(decide));
  if (!done) co_return;
  if (update.written) {
    handler.reply().bulk(update.value);
  } else {
    handler.refuse(old ? "ERR increment would produce NaN or Infinity" : kNotAFloat);
  }
}

}  // namespace

std::span<const Command> string_commands() {
  static constexpr Command kCommands[] = {{on_one_key("strlen", 2, kReads), run_strlen},
                                          {on_one_key("type", 2, kReads), run_type},
                                          {on_one_key("getrange", 4, kReads), run_getrange},
                                          {on_one_key("setrange", 4, kWrites), run_setrange},
                                          {on_one_key("append", 3, kWrites), run_append},
                                          {on_one_key("incr", 2, kWrites), run_increment<1>},
                                          {on_one_key("incrby", 3, kWrites), run_increment<1>},
                                          {on_one_key("decr", 2, kWrites), run_increment<-1>},
                                          {on_one_key("decrby", 3, kWrites), run_increment<-1>},
                                          {on_one_key("incrbyfloat", 3, kWrites), run_incrbyfloat}};
  return kCommands;
}

}  // namespace nessie::internal::redis
