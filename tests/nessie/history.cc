#include "nessie/history.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>
#include <optional>

namespace nessie::test {
namespace {

/// The state after `event`, if it could have given its answer in `state`.
std::optional<std::int64_t> apply(const Event& event, std::int64_t state) {
  const Action action = event.action;
  Answer answer = Answer::kDone;
  if (state == 0 &&
      (action == Action::kGet || action == Action::kReplace || action == Action::kErase)) {
    answer = Answer::kNotFound;
  } else if ((action == Action::kPutIfAbsent && state != 0) ||
             (action == Action::kReplace && state != event.expected)) {
    answer = Answer::kExists;
  }
  const bool known = event.answer != Answer::kUnknown;
  if (known && event.answer != answer) return std::nullopt;
  if (answer != Answer::kDone) return state;
  if (action == Action::kErase) return 0;
  if (action != Action::kGet && action != Action::kIncrement) return event.value;
  const std::int64_t after = action == Action::kGet ? state : state + 1;
  return !known || event.value == after ? std::optional(after) : std::nullopt;
}

/// A way to account for a key's answers so far: its state, and a bit for each open operation that
/// has taken effect.
struct Explanation {
  std::int64_t state = 0;
  std::uint64_t done = 0;
  std::uint64_t spent = 0;  ///< The same for the operations that never answer.

  /// Whatever can follow `other` can follow this.
  [[nodiscard]] bool covers(const Explanation& other) const {
    return state == other.state && done == other.done && (spent & ~other.spent) == 0;
  }
};

void add(std::vector<Explanation>& all, const Explanation& one) {
  for (const Explanation& other : all) {
    if (other.covers(one)) return;
  }
  all.push_back(one);
}

/// Follows one key through time, keeping every explanation. Operations take effect as late as
/// they can: when one ends, it and any that are to precede it.
class Explanations {
 public:
  void open(const Event& event) {
    const std::size_t position = position_of(nullptr);
    open_.at(position) = &event;
    used_ = std::max(used_, position + 1);
  }

  /// Returns whether any explanation is left.
  bool close(const Event& event) {
    const std::uint64_t bit = std::uint64_t{1} << position_of(&event);
    std::vector<Explanation> tried = std::exchange(all_, {});
    for (std::size_t next = 0; next < tried.size(); ++next) {
      const Explanation one = tried[next];
      if ((one.done & bit) == 0) {
        extend(one, tried);
      } else {
        std::erase_if(all_, [&](const Explanation& other) {
          return one.covers({other.state, other.done | bit, other.spent});
        });
        add(all_, {one.state, one.done & ~bit, one.spent});
      }
    }
    open_.at(position_of(&event)) = nullptr;
    return !all_.empty();
  }

 private:
  std::size_t position_of(const Event* event) const {
    return std::find(open_.begin(), open_.end(), event) - open_.begin();
  }

  void extend(const Explanation& one, std::vector<Explanation>& tried) const {
    unsigned alike = 0;  // Of unanswered erasures, or increments, any one does for all.
    for (std::size_t i = 0; i < used_; ++i) {
      const std::uint64_t bit = std::uint64_t{1} << i;
      if (open_[i] == nullptr || ((one.done | one.spent) & bit) != 0) continue;
      const auto after = apply(*open_[i], one.state);
      if (!after) continue;
      if (open_[i]->answer != Answer::kUnknown) {
        add(tried, {*after, one.done | bit, one.spent});
        continue;
      }
      const Action action = open_[i]->action;
      const unsigned kind = action == Action::kErase ? 1 : action == Action::kIncrement ? 2 : 0;
      if ((alike & kind) == 0) add(tried, {*after, one.done, one.spent | bit});
      alike |= kind;
    }
  }

  std::array<const Event*, 64> open_{};
  std::size_t used_ = 0;
  std::vector<Explanation> all_{Explanation()};
};

struct Moment {
  std::int64_t time;
  bool ends;
  const Event* event;
};

std::string story(const std::vector<Moment>& moments, std::size_t last) {
  constexpr std::array kActions{"get", "put", "put if absent", "replace", "erase", "increment"};
  constexpr std::array kAnswers{"unknown", "done", "not found", "exists"};
  std::string text;
  for (std::size_t i = last - std::min<std::size_t>(last, 24); i <= last; ++i) {
    const Event& event = *moments[i].event;
    if (!moments[i].ends && event.answer != Answer::kUnknown) continue;
    text += fmt::format("\n  {} to {}: {} {} (expecting {}): {}", event.begin, event.end,
                        kActions.at(static_cast<std::size_t>(event.action)), event.value,
                        event.expected, kAnswers.at(static_cast<std::size_t>(event.answer)));
  }
  return text;
}

}  // namespace

testing::AssertionResult linearizable(const std::vector<Event>& history) {
  std::map<std::uint32_t, std::vector<Moment>> by_key;
  for (const Event& event : history) {
    const bool known = event.answer != Answer::kUnknown;
    if (event.answer == Answer::kRefused || (!known && event.action == Action::kGet)) continue;
    by_key[event.key].push_back({event.begin, false, &event});
    if (known) by_key[event.key].push_back({event.end, true, &event});
  }
  for (auto& [key, moments] : by_key) {
    std::sort(moments.begin(), moments.end(), [](const Moment& a, const Moment& b) {
      return a.time != b.time ? a.time < b.time : !a.ends && b.ends;
    });
    Explanations explanations;
    for (std::size_t i = 0; i < moments.size(); ++i) {
      if (!moments[i].ends) {
        explanations.open(*moments[i].event);
      } else if (!explanations.close(*moments[i].event)) {
        return testing::AssertionFailure()
               << "no order explains the last answer for key " << key << story(moments, i);
      }
    }
  }
  return testing::AssertionSuccess();
}

Player::Player(std::uint64_t seed, unsigned number, unsigned keys, Lengths lengths)
    : random_(seed * 1000 + number),
      last_id_((number + 1) * std::int64_t{1'000'000}),
      lengths_(lengths),
      seen_(keys) {}

// Filled so that a mixture of two values shows.
std::string Player::spell(std::int64_t id) const {
  const std::uint64_t hash = rocket::sim::Random(id).next();
  const auto filling = static_cast<char>(128 + (hash >> 57));
  return std::to_string(id) + std::string(lengths_.at(hash % lengths_.size()), filling);
}

void Player::choose_get(Move& move, unsigned key) {
  move.event = {.key = key};
  move.key = "key " + std::to_string(key);
  move.operation = Operation::get(move.key, move.value);
}

void Player::choose(Move& move) {
  using enum Action;
  constexpr std::array kOnCounter{kGet, kIncrement, kIncrement, kIncrement, kIncrement, kErase};
  constexpr std::array kOnOthers{kGet, kGet,         kGet,     kPut,   kPut,
                                 kPut, kPutIfAbsent, kReplace, kErase, kErase};
  const auto key = static_cast<unsigned>(random_.below(seen_.size()));
  choose(move, key,
         key == 0 ? kOnCounter.at(random_.below(kOnCounter.size()))
                  : kOnOthers.at(random_.below(kOnOthers.size())));
}

void Player::choose(Move& move, unsigned key, Action action) {
  using enum Action;
  choose_get(move, key);
  Event& event = move.event;
  event.action = action;
  if (event.action == kErase) {
    move.operation = Operation::erase(move.key);
  } else if (event.action == kIncrement) {
    move.operation = Operation::increment(move.key, 1);
  } else if (event.action != kGet) {
    event.value = ++last_id_;
    event.expected = event.action == kReplace ? seen_[event.key].value : 0;
    move.value = spell(event.value);
    move.operation = Operation::put(move.key, move.value);
    if (event.action == kPutIfAbsent) move.operation = move.operation.if_absent();
    if (event.action == kReplace)
      move.operation = move.operation.if_version(seen_[event.key].version);
  }
}

void Player::record(Move& move) {
  Event& event = move.event;
  const Result<Outcome>& result = move.operation.result;
  if (!result) {
    const Errc code = result.error().code();
    event.answer = code == Errc::kTimeout    ? Answer::kUnknown
                   : code == Errc::kNotFound ? Answer::kNotFound
                   : code == Errc::kExists   ? Answer::kExists
                                             : Answer::kRefused;
    return;
  }
  event.answer = Answer::kDone;
  if (event.action == Action::kIncrement) event.value = result->number;
  if (event.action == Action::kGet) {
    event.value = std::atoll(move.value.c_str());
    const std::string whole = event.key == 0 ? std::to_string(event.value) : spell(event.value);
    if (move.value != whole) event.value = -1;
  }
  if (event.action != Action::kErase) seen_[event.key] = {event.value, result->version};
}

}  // namespace nessie::test
