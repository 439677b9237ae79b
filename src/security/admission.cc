#include "security/admission.h"

#include <fmt/core.h>
#include <sys/resource.h>

#include <algorithm>

#include "base/ip.h"
#include "rocketnet/log.h"

namespace rocketnet::internal {
namespace {

using namespace std::chrono_literals;

/// Each failure adds this to a host's penalty, which runs down with time. Eight make it a suspect.
constexpr Duration kPenaltyPerFailure = 1s;
constexpr Duration kSuspectPenalty = 8 * kPenaltyPerFailure;
constexpr Duration kMaxPenalty = 2 * kSuspectPenalty;

}  // namespace

Result<void> check_options(const NetworkOptions& network) {
  for (const auto& [name, time] : {std::pair("hello-timeout", network.hello_timeout),
                                   std::pair("stall-after", network.stall_after),
                                   std::pair("dead-after", network.dead_after)}) {
    if (time > Duration::zero()) continue;
    return fail(Errc::kInvalidArgument, fmt::format("{} must be above zero, as in 5s", name));
  }
  if (network.max_buffered_bytes.value_or(kDefaultMaxBufferedBytes) < 16 * kMiB) {
    return fail(Errc::kInvalidArgument,
                "the memory for buffers must be at least 16 MiB, as in 16M");
  }
  if (network.rdma.cards.size() > kMaxCards) {
    return fail(Errc::kInvalidArgument, "a connection can use 4 RDMA cards; name fewer");
  }
  for (const std::string& card : network.rdma.cards) {
    if (!is_ip_address(card)) {
      return fail(Errc::kInvalidArgument,
                  quote(card) + " is not an IP address; name an RDMA card by one, as in 192.0.2.1");
    }
    if (std::ranges::count(network.rdma.cards, card) > 1) {
      return fail(Errc::kInvalidArgument, "the RDMA card " + card + " is named twice");
    }
  }
  return {};
}

Result<void> check_max_connections(std::size_t count) {
  if (count > 0) return {};
  return fail(Errc::kInvalidArgument, "the limit on connections must be at least 1");
}

Result<void> check_exposure(const Endpoint& endpoint, bool has_secret, bool insecure) {
  if (is_loopback(endpoint) || has_secret || insecure) return {};
  return fail(Errc::kDenied,
              "a listener beyond loopback needs a secret (--secret-file or ROCKET_SECRET_FILE), "
              "or --insecure to let anyone in");
}

std::size_t max_unauthenticated_callers(std::size_t max_connections) {
  rlimit descriptors{RLIM_INFINITY, RLIM_INFINITY};
  ::getrlimit(RLIMIT_NOFILE, &descriptors);
  return std::max<std::size_t>(64,
                               std::min<std::size_t>(max_connections, descriptors.rlim_cur / 2));
}

void ThrottledLog::warn(std::string_view line) {
  constexpr Duration kBurst = 10s;
  const auto now = Clock::now();
  Clock::time_point used_until = quota_used_until_;
  do {
    if (used_until + 1s > now + kBurst) {
      ++suppressed_;
      return;
    }
  } while (!quota_used_until_.compare_exchange_weak(used_until, std::max(used_until, now) + 1s));
  const bool is_last = std::max(used_until, now) + 2s > now + kBurst;
  const std::size_t suppressed = suppressed_.exchange(0);
  const std::string note = suppressed > 0 ? fmt::format(" ({} more were not logged)", suppressed)
                           : is_last      ? " (more are logged only once a second)"
                                          : "";
  log(LogLevel::kWarning, std::string(line) + note);
}

void ThrottledLog::refused(std::string_view peer, const Error& why) {
  warn(fmt::format("refused {}: {}", peer, why.message()));
}

void GuessLimiter::note_failure(std::string_view peer, const Error& why) {
  log_.refused(peer, why);
  const auto now = Clock::now();
  const std::lock_guard lock(mutex_);
  Clock::time_point& time = penalty_end(peer);
  time = std::min(std::max(time, now) + kPenaltyPerFailure, now + kMaxPenalty);
}

bool GuessLimiter::suspects(std::string_view peer) {
  const std::lock_guard lock(mutex_);
  return penalty_end(peer) > Clock::now() + kSuspectPenalty;
}

Clock::time_point& GuessLimiter::penalty_end(std::string_view peer) {
  const std::string_view host = peer.substr(0, peer.rfind(':'));
  return penalty_ends_[std::hash<std::string_view>()(host) % penalty_ends_.size()];
}

}  // namespace rocketnet::internal
