#include "resp/update.h"

#include <fmt/core.h>

#include "base/text.h"

namespace nessie::internal::redis {

Task<bool> Update::run(Decision decide) {
  const std::size_t lock = KeyLocks::number_of(key_);
  co_await handler_.lock(lock);
  const Time deadline = Clock::now() + kConflictTimeout;
  Result<void> outcome;
  do {
    outcome = co_await attempt(decide);
  } while (!outcome && outcome.error().code() == Errc::kExists && Clock::now() < deadline);
  handler_.unlock(lock);
  if (!outcome) handler_.reply_failure(outcome.error());
  co_return outcome.has_value();
}

/// Errors: kExists if another client came between, and the store's.
Task<Result<void>> Update::attempt(const Decision& decide) {
  Operation read = reads_ == Reads::kValue ? Operation::get(key_, value) : Operation::inspect(key_);
  co_await handler_.run(read);
  if (!read.result && !is_absent(read.result)) co_return fail(read.result.error());
  found = read.result ? std::optional(*read.result) : std::nullopt;
  if (!found) value.clear();

  const std::optional<Operation> change = decide();
  if (!change) co_return Result<void>();
  Operation write = found ? change->if_version(found->version) : change->if_absent();
  co_await handler_.run(write);
  written = write.result.has_value();
  if (written) co_return Result<void>();
  if (is_absent(write.result) || write.result.error().code() == Errc::kExists) {
    co_return fail(Errc::kExists, "other clients kept changing the key; try again");
  }
  co_return fail(write.result.error());
}

void Update::reply_value() {
  if (found) return handler_.reply_value(std::exchange(value, {}));
  handler_.reply().null();
}

std::optional<Expiry> TimeUnit::expiry_of(std::int64_t count) const {
  const std::int64_t base = relative ? expires_in({}).time_since_epoch().count() : 0;
  std::int64_t when = 0;
  if (__builtin_mul_overflow(count, milliseconds, &when) ||
      __builtin_add_overflow(when, base, &when)) {
    return std::nullopt;
  }
  using Milliseconds = std::chrono::milliseconds;
  return std::min(Expiry(Milliseconds(when)), kNever - Milliseconds(1));
}

std::string invalid_expiry(std::string_view command) {
  return fmt::format("ERR invalid expire time in '{}' command",
                     rocketnet::internal::folded(command));
}

}  // namespace nessie::internal::redis
