#pragma once

// The counters of the process and of each thread.

#include <mutex>

#include "cards/cards.h"

namespace rocket::cards {

inline std::mutex counters_mutex;
inline Counters counters_of_process;
inline thread_local Counters counters_of_thread;

/// Applies `change` to both sets of counters.
void tally(const auto& change) {
  change(counters_of_thread);
  const std::lock_guard lock(counters_mutex);
  change(counters_of_process);
}

inline void count(std::uint64_t Counters::*counter) {
  tally([&](Counters& counters) { ++(counters.*counter); });
}

inline void adjust(std::int64_t Counters::*amount, std::int64_t change) {
  tally([&](Counters& counters) { counters.*amount += change; });
}

}  // namespace rocket::cards
