#pragma once

#include <span>

#include "resp/redis_handler.h"

// Redis's commands, by family. Their replies and the texts of their errors are those of Redis 7.0.

namespace nessie::internal::redis {

[[nodiscard]] std::span<const Command> set_commands();
[[nodiscard]] std::span<const Command> string_commands();
[[nodiscard]] std::span<const Command> expiry_commands();
[[nodiscard]] std::span<const Command> many_key_commands();
[[nodiscard]] std::span<const Command> keyspace_commands();
[[nodiscard]] std::span<const Command> exec_commands();

inline constexpr unsigned kReads = resp::CommandSpec::kReadOnly;
inline constexpr unsigned kWrites = resp::CommandSpec::kWrite;
inline constexpr unsigned kOverlaps = resp::CommandSpec::kOverlaps;

/// A command whose second word is its only key.
constexpr resp::CommandSpec on_one_key(std::string_view name, int arity, unsigned flags) {
  return {name, arity, flags, 1, 1, 1};
}

/// Inspects the key, and has `answer` reply to what was found, unless the store failed.
inline Task<> inspect_and_reply(RedisHandler& handler, std::string_view key,
                                void (*answer)(resp::Writer, const Outcome* found)) {
  Operation look = Operation::inspect(key);
  co_await handler.run(look);
  if (!look.result && !is_absent(look.result)) {
    co_return handler.reply_failure(look.result.error());
  }
  answer(handler.reply(), look.result ? &*look.result : nullptr);
}

}  // namespace nessie::internal::redis
