#pragma once

#include <array>
#include <atomic>
#include <mutex>
#include <string>
#include <string_view>

#include "rocketnet/address.h"
#include "rocketnet/options.h"

// The rules that every listener and port has for its settings and its callers.

namespace rocketnet::internal {

/// Refuses settings that cannot work. Errors: kInvalidArgument.
[[nodiscard]] Result<void> check_options(const NetworkOptions& network);
[[nodiscard]] Result<void> check_max_connections(std::size_t count);

/// Whether a listener may stand at a numeric IP endpoint. Errors: kDenied.
[[nodiscard]] Result<void> check_exposure(const Endpoint& endpoint, bool has_secret, bool insecure);

/// The most callers that a port lets wait to prove themselves. They must leave descriptors for the
/// next caller, who can then take the place of the oldest.
[[nodiscard]] std::size_t max_unauthenticated_callers(std::size_t max_connections);

/// Warnings that a caller can cause: ten at once, and then one a second with a count of those that
/// were left out. Any thread may use it.
class ThrottledLog {
 public:
  void warn(std::string_view line);
  /// Logs a caller that was turned away.
  void refused(std::string_view peer, const Error& why);

 private:
  // With no lock, one that a whole process shares is safe across `fork`.
  std::atomic<Clock::time_point> quota_used_until_{Clock::time_point()};  ///< A second a line.
  std::atomic<std::size_t> suppressed_ = 0;
};

/// Slows down whoever guesses at a port's secret. Any thread may use it.
///
/// The answer to a wrong secret is held back. That alone would cost a guesser nothing, since it
/// could take a moment's silence for a refusal and call again. So while a host keeps failing, its
/// right answers are held back too. Nobody is ever locked out.
class GuessLimiter {
 public:
  static constexpr Duration kDelay = std::chrono::milliseconds(250);

  // `peer` ends in ":PORT", which does not count.
  /// Logs the failure. Its answer must wait for `kDelay`.
  void note_failure(std::string_view peer, const Error& why);
  /// Whether the answer to a right secret must wait too.
  [[nodiscard]] bool suspects(std::string_view peer);

 private:
  Clock::time_point& penalty_end(std::string_view peer);

  ThrottledLog log_;
  std::mutex mutex_;
  /// By a hash of the host, so that no number of hosts makes it grow.
  std::array<Clock::time_point, 1024> penalty_ends_{};
};

}  // namespace rocketnet::internal
