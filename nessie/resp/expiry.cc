// The EXPIRE and TTL families.

#include <fmt/core.h>

#include "resp/commands.h"
#include "resp/update.h"

namespace nessie::internal::redis {
namespace {

struct ExpiryConditions {
  bool had_none = false;
  bool had_one = false;
  bool later = false;
  bool earlier = false;

  [[nodiscard]] bool allow(Expiry old, Expiry wanted) const {
    return !(old == kNever ? had_one : had_none) && (!later || wanted > old) &&
           (!earlier || wanted < old);
  }
};

/// The error is the text of the reply.
tl::expected<ExpiryConditions, std::string> parse_conditions(Words words) {
  ExpiryConditions conditions;
  for (const std::string_view word : words) {
    bool* const flag = is_word(word, "nx")   ? &conditions.had_none
                       : is_word(word, "xx") ? &conditions.had_one
                       : is_word(word, "gt") ? &conditions.later
                       : is_word(word, "lt") ? &conditions.earlier
                                             : nullptr;
    if (flag == nullptr) {
      return tl::unexpected(
          fmt::format("ERR Unsupported option {}", word.substr(0, resp::kQuotedBytes)));
    }
    *flag = true;
  }
  if (conditions.had_none && (conditions.had_one || conditions.later || conditions.earlier)) {
    return tl::unexpected<std::string>(
        "ERR NX and XX, GT or LT options at the same time are not compatible");
  }
  if (conditions.later && conditions.earlier) {
    return tl::unexpected<std::string>("ERR GT and LT options at the same time are not compatible");
  }
  return conditions;
}

Task<> change_expiry(RedisHandler& handler, std::string_view key, Expiry expiry,
                     ExpiryConditions conditions) {
  Update update(handler, key, Update::Reads::kAllButValue);
  const auto decide = [&] {
    const bool allowed = update.found && conditions.allow(update.found->expiry, expiry);
    return allowed ? std::optional(update.expire(expiry)) : std::nullopt;
  };
  const bool done = co_await update.run(std::ref(decide));
  if (done) handler.reply().integer(update.written ? 1 : 0);
}

template <const TimeUnit& kUnit>
Task<> run_expire(RedisHandler& handler, Words words) {
  const auto conditions = parse_conditions(words.subspan(3));
  const auto count = parse_integer(words[2]);
  const auto expiry = count ? kUnit.expiry_of(*count) : std::nullopt;
  if (conditions && expiry) return change_expiry(handler, words[1], *expiry, *conditions);
  handler.refuse(!conditions ? conditions.error()
                 : count     ? invalid_expiry(words[0])
                             : std::string(resp::kNotAnInteger));
  return {};
}

Task<> run_persist(RedisHandler& handler, Words words) {
  return change_expiry(handler, words[1], kNever, {.had_one = true});
}

template <const TimeUnit& kUnit>
void reply_expiry(resp::Writer reply, const Outcome* found) {
  if (found == nullptr || found->expiry == kNever) {
    reply.integer(found == nullptr ? -2 : -1);
    return;
  }
  const std::int64_t time = std::max<std::int64_t>(
      0, (found->expiry - (kUnit.relative ? expires_in({}) : Expiry())).count());
  const bool rounds_up = 2 * (time % kUnit.milliseconds) >= kUnit.milliseconds;
  reply.integer(time / kUnit.milliseconds + (rounds_up ? 1 : 0));
}

template <const TimeUnit& kUnit>
Task<> run_ttl(RedisHandler& handler, Words words) {
  return inspect_and_reply(handler, words[1], reply_expiry<kUnit>);
}

}  // namespace

std::span<const Command> expiry_commands() {
  static constexpr Command kCommands[] = {
      {on_one_key("expire", -3, kWrites), run_expire<kSeconds>},
      {on_one_key("pexpire", -3, kWrites), run_expire<kMilliseconds>},
      {on_one_key("expireat", -3, kWrites), run_expire<kUnixSeconds>},
      {on_one_key("pexpireat", -3, kWrites), run_expire<kUnixMilliseconds>},
      {on_one_key("persist", 2, kWrites), run_persist},
      {on_one_key("ttl", 2, kReads), run_ttl<kSeconds>},
      {on_one_key("pttl", 2, kReads), run_ttl<kMilliseconds>},
      {on_one_key("expiretime", 2, kReads), run_ttl<kUnixSeconds>},
      {on_one_key("pexpiretime", 2, kReads), run_ttl<kUnixMilliseconds>}};
  return kCommands;
}

}  // namespace nessie::internal::redis
