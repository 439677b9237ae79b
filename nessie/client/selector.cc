#include "client/selector.h"

#include <algorithm>

namespace nessie::internal {
namespace {

/// A program that makes only a few calls never pays for a trial.
constexpr Duration kFirstTrialAfter = std::chrono::milliseconds(10);
/// Trials take this share of the time, or the next one where they would otherwise be too rare.
constexpr int kUsualTrialShare = 128;
constexpr int kGreatestTrialShare = 40;
constexpr Duration kUsualTrialGap = std::chrono::milliseconds(20);
constexpr Duration kLongestTrialGap = std::chrono::milliseconds(80);
/// How many rounds the preferred side's mean reaches back.
constexpr int kSmoothing = 8;
/// The same where stalls count in full, so that a rare one does not outweigh all the quick answers.
constexpr int kSmoothingWithStalls = 64;

}  // namespace

Side Selector::choose(Time now) {
  if (now == trial_began_) return on_trial_;
  if (now < next_trial_) return preferred_;
  trial_began_ = now;
  next_trial_ = now + kLongestTrialGap;  // In case the trial is never recorded.
  return on_trial_ = other();
}

void Selector::record(Side side, Time began, Time ended) {
  const bool follows_trial = of(other()).began > of(preferred_).began;
  update(side, began, ended - began);
  if (began == trial_began_) {
    // Only a trial changes the side, so both of the delays that decide it are fresh.
    if (other_is_quicker()) preferred_ = other();
    // A node that gets no reads may be asleep, so a trial that may have woken it is repeated.
    const bool may_have_woken = one_sided_ && side == Side::kNode && preferred_ == Side::kClient &&
                                of(side).latest < patience();
    const bool is_first = of(side).count == 1 ? !follows_trial : next_trial_ <= ended;
    next_trial_ = may_have_woken && is_first ? ended : ended + time_to_next_trial();
  } else if (next_trial_ == Time::max()) {
    next_trial_ = ended + kFirstTrialAfter;
  } else if (began > trial_began_ && other_is_quicker()) {
    next_trial_ = std::min(next_trial_, ended);
  }
}

void Selector::update(Side side, Time began, Duration delay) {
  Estimate& estimate = of(side);
  if (began != estimate.began || estimate.count == 0) {
    estimate = {.before = estimate.delay, .began = began};
  }
  estimate.sum += std::max(delay, Duration(1));
  estimate.latest = estimate.sum / ++estimate.count;

  // A stall would have hit the other side as well, unless the client can do without the node.
  const Duration usual = std::max(estimate.before, of(preferred_).before);
  const bool counts_stalls = one_sided_ && side == Side::kNode;
  if (!counts_stalls && usual > Duration()) estimate.latest = std::min(estimate.latest, 2 * usual);

  const bool starts_afresh = began == trial_began_ || estimate.before == Duration();
  const int rounds = counts_stalls ? kSmoothingWithStalls : kSmoothing;
  estimate.delay = starts_afresh ? estimate.latest
                                 : estimate.before + (estimate.latest - estimate.before) / rounds;
}

bool Selector::other_is_quicker() const {
  const Duration theirs = of(other()).delay;
  return theirs > Duration() && theirs + theirs / 32 < of(preferred_).delay;
}

Duration Selector::time_to_next_trial() const {
  const Duration usual = of(preferred_).delay;
  const Estimate& tried = of(other());
  Duration loss = std::max(std::max(tried.latest, tried.delay) - usual, usual / 8);
  if (one_sided_ && tried.before < patience()) loss += std::max(tried.before - usual, Duration());
  const Duration least =
      std::min(kGreatestTrialShare * loss, std::max(kLongestTrialGap, kGreatestTrialShare * usual));
  return std::max(least, std::min(kUsualTrialShare * loss, kUsualTrialGap));
}

Duration Selector::patience() const {
  constexpr Duration kLeast = std::chrono::microseconds(500);
  return std::max(kLeast, 4 * of(Side::kClient).delay);
}

}  // namespace nessie::internal
