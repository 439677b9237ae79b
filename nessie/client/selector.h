#pragma once

#include <array>
#include <cstdint>

#include "format/common.h"

namespace nessie::internal {

/// Who runs an operation: the client with one-sided operations, or the node.
enum class Side : std::uint8_t { kClient, kNode };

/// Chooses a side for one kind of work on one connection, from the delays that it is told of. It
/// keeps to the quicker side, and tries the other as often as a small share of the time allows.
/// docs/nessie-design.md gives the reasons. It reads no clock, and allocates nothing.
class Selector {
 public:
  Selector() = default;
  /// It starts with `first`. `one_sided` says that the client's side needs none of the node's CPU.
  Selector(Side first, bool one_sided) : preferred_(first), one_sided_(one_sided) {}

  /// Operations that start at the same `now` get the same side, since they share round trips.
  [[nodiscard]] Side choose(Time now);
  /// Takes the delay of an operation that was started on `side`, with all that it took to finish.
  void record(Side side, Time began, Time ended);

  [[nodiscard]] Side preferred() const { return preferred_; }
  /// How long a read should wait for the node, if it can be made without it.
  [[nodiscard]] Duration patience() const;

 private:
  /// The operations that began together count as one *round*, with their mean delay.
  struct Estimate {
    Duration delay{};   ///< 0 until the first round.
    Duration before{};  ///< The same, without the latest round.
    Duration latest{};  ///< That round's own.
    Time began{};
    Duration sum{};
    std::uint32_t count = 0;
  };

  [[nodiscard]] Side other() const {
    return preferred_ == Side::kNode ? Side::kClient : Side::kNode;
  }
  [[nodiscard]] Estimate& of(Side side) { return estimates_[static_cast<std::size_t>(side)]; }
  [[nodiscard]] const Estimate& of(Side side) const {
    return estimates_[static_cast<std::size_t>(side)];
  }
  void update(Side side, Time began, Duration delay);
  [[nodiscard]] bool other_is_quicker() const;
  [[nodiscard]] Duration time_to_next_trial() const;

  std::array<Estimate, 2> estimates_{};
  Side preferred_ = Side::kClient;
  bool one_sided_ = false;
  Time trial_began_ = Time::min();
  Side on_trial_ = Side::kClient;
  Time next_trial_ = Time::max();
};

}  // namespace nessie::internal
