// GET, SET and their variants.

#include "resp/commands.h"
#include "resp/update.h"

namespace nessie::internal::redis {
namespace {

using resp::kNotAnInteger;
using resp::kSyntaxError;

/// The options that follow the value of SET, or the key of GETEX.
struct SetOptions {
  bool if_absent = false;
  bool if_present = false;
  bool returns_old = false;
  bool keeps_or_clears_ttl = false;  ///< KEEPTTL, or for GETEX, PERSIST.
  const TimeUnit* unit = nullptr;
  std::string_view time{};
};

const TimeUnit* unit_named(std::string_view word) {
  if (is_word(word, "ex")) return &kSeconds;
  if (is_word(word, "px")) return &kMilliseconds;
  if (is_word(word, "exat")) return &kUnixSeconds;
  return is_word(word, "pxat") ? &kUnixMilliseconds : nullptr;
}

/// An option may be repeated, but not contradicted.
std::optional<SetOptions> parse_set_options(Words words, bool for_set) {
  SetOptions options;
  for (std::size_t i = 0; i < words.size(); ++i) {
    const TimeUnit* const unit = unit_named(words[i]);
    if (unit != nullptr && i + 1 < words.size() && (!options.unit || options.unit == unit)) {
      options.unit = unit;
      options.time = words[++i];
    } else if (is_word(words[i], for_set ? "keepttl" : "persist")) {
      options.keeps_or_clears_ttl = true;
    } else if (for_set && is_word(words[i], "nx")) {
      options.if_absent = true;
    } else if (for_set && is_word(words[i], "xx")) {
      options.if_present = true;
    } else if (for_set && is_word(words[i], "get")) {
      options.returns_old = true;
    } else {
      return std::nullopt;
    }
  }
  if (options.if_absent && options.if_present) return std::nullopt;
  if (options.keeps_or_clears_ttl && options.unit != nullptr) return std::nullopt;
  return options;
}

/// The error is the text of the reply.
tl::expected<Expiry, std::string> expiry_of(const SetOptions& options, std::string_view command) {
  if (options.unit == nullptr) return kNever;
  const auto count = parse_integer(options.time);
  if (!count) return tl::unexpected(std::string(kNotAnInteger));
  const auto expiry = *count > 0 ? options.unit->expiry_of(*count) : std::nullopt;
  if (!expiry) return tl::unexpected(invalid_expiry(command));
  return *expiry;
}

std::optional<Operation> get_as_operation(Words words) { return Operation{.key = words[1]}; }

std::optional<Operation> set_as_operation(Words words) {
  if (words.size() == 3) return Operation::put(words[1], words[2]);
  const auto options = parse_set_options(words.subspan(3), true);
  if (!options || options->if_absent || options->if_present || options->returns_old ||
      options->keeps_or_clears_ttl) {
    return std::nullopt;
  }
  const auto expiry = expiry_of(*options, words[0]);
  return expiry ? std::optional(Operation::put(words[1], words[2], *expiry)) : std::nullopt;
}

template <const TimeUnit& kUnit>
std::optional<Operation> setex_as_operation(Words words) {
  const auto expiry = expiry_of({.unit = &kUnit, .time = words[2]}, words[0]);
  return expiry ? std::optional(Operation::put(words[1], words[3], *expiry)) : std::nullopt;
}

/// Answers a SETEX that did not take the fast path, which only a bad time causes.
Task<> refuse_setex(RedisHandler& handler, Words words) {
  co_return handler.refuse(parse_integer(words[2]) ? invalid_expiry(words[0])
                                                   : std::string(kNotAnInteger));
}

/// Gives whether the key was absent, or nothing if the store failed, which has been answered.
Task<std::optional<bool>> put_if_absent(RedisHandler& handler, Words words, Expiry expiry) {
  Operation put = Operation::put(words[1], words[2], expiry).if_absent();
  co_await handler.run(put);
  if (put.result || put.result.error().code() == Errc::kExists) co_return put.result.has_value();
  handler.reply_failure(put.result.error());
  co_return std::nullopt;
}

Task<> set_with(RedisHandler& handler, Words words, SetOptions options) {
  const auto expiry = expiry_of(options, words[0]);
  if (!expiry) co_return handler.refuse(expiry.error());
  std::optional<bool> written;
  if (options.if_absent && !options.returns_old) {
    written = co_await put_if_absent(handler, words, *expiry);
  } else {
    Update update(handler, words[1],
                  options.returns_old ? Update::Reads::kValue : Update::Reads::kAllButValue);
    const auto decide = [&]() -> std::optional<Operation> {
      if (update.found ? options.if_absent : options.if_present) return std::nullopt;
      const bool keeps_expiry = options.keeps_or_clears_ttl && update.found;
      return Operation::put(words[1], words[2], keeps_expiry ? update.found->expiry : *expiry);
    };
    const bool done = co_await update.run(std::ref(decide));
    if (done && options.returns_old) co_return update.reply_value();
    if (done) written = update.written;
  }
  if (written) *written ? handler.reply().ok() : handler.reply().null();
}

Task<> run_set(RedisHandler& handler, Words words) {
  const auto options = parse_set_options(words.subspan(3), true);
  if (options) return set_with(handler, words, *options);
  handler.refuse(kSyntaxError);
  return {};
}

Task<> run_getset(RedisHandler& handler, Words words) {
  return set_with(handler, words, {.returns_old = true});
}

Task<> run_setnx(RedisHandler& handler, Words words) {
  const std::optional<bool> written = co_await put_if_absent(handler, words, kNever);
  if (written) handler.reply().integer(*written ? 1 : 0);
}

Task<> run_getdel(RedisHandler& handler, Words words) {
  Update update(handler, words[1], Update::Reads::kValue);
  const auto decide = [&] {
    return update.found ? std::optional(Operation::erase(words[1])) : std::nullopt;
  };
  const bool done = co_await update.run(std::ref(decide));
  if (done) update.reply_value();
}

Task<> run_getex(RedisHandler& handler, Words words) {
  const auto options = parse_set_options(words.subspan(2), false);
  if (!options) co_return handler.refuse(kSyntaxError);
  const auto expiry = expiry_of(*options, words[0]);
  Update update(handler, words[1], Update::Reads::kValue);
  const auto decide = [&]() -> std::optional<Operation> {
    const bool asked = options->unit != nullptr || options->keeps_or_clears_ttl;
    if (!update.found || !expiry || !asked || *expiry == update.found->expiry) return std::nullopt;
    return update.expire(*expiry);
  };
  const bool done = co_await update.run(std::ref(decide));
  if (!done) co_return;
  if (update.found && !expiry) co_return handler.refuse(expiry.error());
  update.reply_value();
}

}  // namespace

std::span<const Command> set_commands() {
  static constexpr Command kCommands[] = {
      {on_one_key("get", 2, kReads | kOverlaps), nullptr, get_as_operation},
      {on_one_key("set", -3, kWrites | kOverlaps), run_set, set_as_operation},
      {on_one_key("setex", 4, kWrites | kOverlaps), refuse_setex, setex_as_operation<kSeconds>},
      {on_one_key("psetex", 4, kWrites | kOverlaps), refuse_setex,
       setex_as_operation<kMilliseconds>},
      {on_one_key("setnx", 3, kWrites), run_setnx},
      {on_one_key("getset", 3, kWrites), run_getset},
      {on_one_key("getdel", 2, kWrites), run_getdel},
      {on_one_key("getex", -2, kWrites), run_getex}};
  return kCommands;
}

}  // namespace nessie::internal::redis
