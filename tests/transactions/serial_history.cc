#include "transactions/serial_history.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <string>

namespace nessie::test {
namespace {

/// A depth-first search for an order, which never visits the same point twice.
class OrderSearch {
 public:
  explicit OrderSearch(std::vector<TransactionEvent> history) : history_(std::move(history)) {
    std::ranges::sort(history_, {}, &TransactionEvent::begin);
    unsigned keys = 0;
    for (const TransactionEvent& event : history_) {
      for (const Access& read : event.reads) keys = std::max(keys, read.key + 1);
      for (const Access& write : event.writes) keys = std::max(keys, write.key + 1);
    }
    furthest_ = {std::vector<bool>(history_.size()), std::vector<std::int64_t>(keys)};
  }

  testing::AssertionResult run() {
    if (extend(furthest_, 0)) return testing::AssertionSuccess();
    std::string text = "no order explains the history. The longest leaves the keys as";
    for (const std::int64_t value : furthest_.second) text += fmt::format(" {}", value);
    text += ", and cannot go on with:\n";
    const std::int64_t horizon = first_open_end(furthest_);
    for (std::size_t at = 0; at < history_.size() && history_[at].begin < horizon; ++at) {
      if (!furthest_.first[at]) text += describe(history_[at]);
    }
    return testing::AssertionFailure() << text;
  }

 private:
  /// Which transactions have been placed, and the state of the keys after them.
  using Point = std::pair<std::vector<bool>, std::vector<std::int64_t>>;

  static std::string describe(const TransactionEvent& event) {
    std::string text = fmt::format("  from {} to {}:", event.begin, event.end);
    for (const Access& read : event.reads) text += fmt::format(" {}=={}", read.key, read.value);
    for (const Access& write : event.writes) text += fmt::format(" {}:={}", write.key, write.value);
    return text + "\n";
  }

  [[nodiscard]] std::int64_t first_open_end(const Point& point) const {
    std::int64_t first = INT64_MAX;
    for (std::size_t at = 0; at < history_.size(); ++at) {
      if (!point.first[at] && history_[at].end != 0) first = std::min(first, history_[at].end);
    }
    return first;
  }

  static bool explains(const Point& point, const TransactionEvent& event) {
    return std::ranges::all_of(event.reads, [&](const Access& read) {
      const std::int64_t value = point.second[read.key];
      return read.value == kAnyValue ? value != 0 : value == read.value;
    });
  }

  bool extend(Point point, std::size_t placed) {
    const std::int64_t horizon = first_open_end(point);
    if (horizon == INT64_MAX) return true;
    if (!visited_.insert(point).second) return false;
    if (placed > most_placed_) {
      most_placed_ = placed;
      furthest_ = point;
    }
    for (std::size_t at = 0; at < history_.size() && history_[at].begin < horizon; ++at) {
      if (point.first[at] || !explains(point, history_[at])) continue;
      Point next = point;
      next.first[at] = true;
      for (const Access& write : history_[at].writes) next.second[write.key] = write.value;
      if (extend(std::move(next), placed + 1)) return true;
      // One that only reads changes nothing, so no later place can be better for it.
      if (history_[at].writes.empty()) return false;
    }
    return false;
  }

  std::vector<TransactionEvent> history_;
  std::set<Point> visited_;
  Point furthest_;
  std::size_t most_placed_ = 0;
};

}  // namespace

testing::AssertionResult strictly_serializable(std::vector<TransactionEvent> history) {
  return OrderSearch(std::move(history)).run();
}

}  // namespace nessie::test
