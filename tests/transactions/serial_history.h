#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <vector>

// A record of transactions, and a check that it is strictly serializable. A key's state is a
// number: 0 if it is absent, and else that of the put which wrote it. A single operation is a
// transaction of one key.

namespace nessie::test {

/// In place of the state that a read found, if it learnt only that the key was there.
inline constexpr std::int64_t kAnyValue = -1;

struct Access {
  unsigned key = 0;
  std::int64_t value = 0;
};

/// One that is known to have had no effect has no place in a history.
struct TransactionEvent {
  std::vector<Access> reads{};  ///< Of the state before its own writes.
  std::vector<Access> writes{};
  std::int64_t begin = 0;
  /// 0 if no answer came: it may take effect at any later time, or never.
  std::int64_t end = 0;
};

/// Whether some order of the transactions explains every read, and keeps each one after those that
/// had ended when it began. On failure, shows where the longest such order gets stuck.
[[nodiscard]] testing::AssertionResult strictly_serializable(std::vector<TransactionEvent> history);

}  // namespace nessie::test
