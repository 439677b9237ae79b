#include "transport/rdma/path_dialer.h"

#include <algorithm>

#include "base/ip.h"

namespace rocketnet::internal {
namespace {

/// The connection manager repeats a lost request only after 4.6 s, so we make another beside it.
/// The first is kept, since it may only be waiting its turn at a busy listener. Each wait is twice
/// the last.
constexpr Duration kFirstAnswerTimeout = std::chrono::seconds(1);
constexpr unsigned kMaxDials = 8;

bool has_failed(const std::shared_ptr<Path>& path) { return path->failure().has_value(); }

}  // namespace

void sort_by_nearness(std::vector<std::string>& cards, const Endpoint& peer) {
  std::ranges::stable_sort(cards, std::greater(), [&](const std::string& card) {
    return common_prefix_bits({"rdma", card, 0}, peer);
  });
}

PathDialer::PathDialer(Path::Setup setup, Endpoint listener)
    : setup_(std::move(setup)), listener_(std::move(listener)) {
  sort_by_nearness(setup_.options.cards, listener_);
}

Result<void> PathDialer::dial_next() {
  const std::vector<std::string>& cards = setup_.options.cards;
  for (std::size_t tried = 1;; ++tried) {
    const Duration timeout =
        kFirstAnswerTimeout * (1U << (dials_ / std::max<std::size_t>(cards.size(), 1)));
    const std::string source = cards.empty() ? "" : cards[dials_ % cards.size()];
    ++dials_;
    auto path = Path::dial(setup_, source, listener_, timeout);
    if (path) attempts_.push_back(*path);
    if (path || tried >= cards.size()) return path.map([](const auto&) {});
  }
}

void PathDialer::on_unanswered() {
  if (!attempts_.empty() && dials_ < kMaxDials) std::ignore = dial_next();
}

bool PathDialer::has_failure() const { return std::ranges::any_of(attempts_, has_failed); }

Result<void> PathDialer::handle_failure() {
  const auto failed = std::ranges::find_if(attempts_, has_failed);
  if (failed == attempts_.end()) return {};
  const std::shared_ptr<Path> path = *failed;
  attempts_.erase(failed);
  const Path::Fault failure = path->failure().value();
  path->close(false);
  // Any other error is the listener's answer, which every attempt would get.
  const Errc code = failure.why.code();
  const bool path_at_fault = code == Errc::kPeerLost || code == Errc::kUnsupported;
  if (dials_ < kMaxDials && (failure.cause == Path::Cause::kStale ||
                             (path_at_fault && dials_ < setup_.options.cards.size()))) {
    std::ignore = dial_next();
  }
  if (!path_at_fault || attempts_.empty()) return fail(failure.why);
  return {};
}

void PathDialer::finish(const Path* winner) {
  for (const auto& attempt : std::exchange(attempts_, {})) {
    if (attempt.get() != winner) attempt->close(false);
  }
}

}  // namespace rocketnet::internal
