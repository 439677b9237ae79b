#pragma once

#include <cstdio>
#include <cstdlib>

/// Guards an invariant of ours, in every build. Never use it on a peer's bytes.
#define ROCKET_CHECK(condition)                \
  (__builtin_expect(!!(condition), 1) ? void() \
                                      : ::rocketnet::internal::broken(#condition, __func__))

/// Guards an invariant that is too costly to check on a data path, in builds without NDEBUG.
#ifdef NDEBUG
#define ROCKET_DCHECK(condition) (false ? void(!!(condition)) : void())
#else
#define ROCKET_DCHECK(condition) ROCKET_CHECK(condition)
#endif

namespace rocketnet::internal {

[[noreturn]] inline void broken(const char* condition, const char* function) {
  (void)std::fprintf(stderr, "rocket: broken invariant in %s: %s\n", function, condition);
  std::abort();
}

}  // namespace rocketnet::internal
