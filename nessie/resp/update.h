#pragma once

#include <functional>
#include <optional>
#include <string>

#include "resp/redis_handler.h"

namespace nessie::internal::redis {

/// Reads a key and changes it in one atomic step, by making the write depend on the version that
/// was read, and starting again if another client came between.
class Update {
 public:
  enum class Reads { kValue, kAllButValue };

  /// Looks at `found` and `value`, and gives the write to make, if any. It may run many times.
  using Decision = std::function<std::optional<Operation>()>;

  Update(RedisHandler& handler, std::string_view key, Reads reads)
      : value(handler.backend().values.take_uncleared()),
        handler_(handler),
        key_(key),
        reads_(reads) {}
  Update(const Update&) = delete;
  Update& operator=(const Update&) = delete;
  ~Update() { handler_.backend().values.recycle(std::move(value)); }

  /// Gives false if the store failed, which has then been answered.
  Task<bool> run(Decision decide);

  /// A write of `value` that keeps the key's expiry.
  [[nodiscard]] Operation rewrite() const {
    return Operation::put(key_, value, found ? found->expiry : kNever);
  }
  /// A write that makes the key expire then, or erases it if that has passed.
  [[nodiscard]] Operation expire(Expiry expiry) const {
    return expiry <= expires_in({}) ? Operation::erase(key_) : Operation::expire(key_, expiry);
  }
  /// Answers with `value`, or null if the key was absent.
  void reply_value();

  // As of the last read.
  std::optional<Outcome> found;
  std::string value;
  bool written = false;

 private:
  Task<Result<void>> attempt(const Decision& decide);

  RedisHandler& handler_;
  std::string_view key_;
  Reads reads_;
};

/// How a command gives a time.
struct TimeUnit {
  std::int64_t milliseconds;
  bool relative;

  /// Nothing if it overflows.
  [[nodiscard]] std::optional<Expiry> expiry_of(std::int64_t count) const;
};
inline constexpr TimeUnit kSeconds{1000, true};
inline constexpr TimeUnit kMilliseconds{1, true};
inline constexpr TimeUnit kUnixSeconds{1000, false};
inline constexpr TimeUnit kUnixMilliseconds{1, false};

[[nodiscard]] std::string invalid_expiry(std::string_view command);

}  // namespace nessie::internal::redis
