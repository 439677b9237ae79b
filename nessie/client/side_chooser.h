#pragma once

#include <array>
#include <cstdint>

#include "client/selector.h"

namespace nessie::internal {

/// The kinds of operation whose delays are compared apart.
enum class Work : std::uint8_t { kGet, kWrite, kTableGet, kTableScan };

/// The side on which an operation was started.
struct Choice {
  static constexpr std::uint8_t kUntimed = UINT8_MAX;

  Side side = Side::kClient;
  std::uint8_t selector = kUntimed;
  Time began{};
  /// If the node has not answered by then, the client is to read for itself.
  Time give_up_at = Time::max();

  [[nodiscard]] bool timed() const { return selector != kUntimed; }
};

/// Makes the choices of `Mode::kAuto` on one connection whose memory is not mapped. It has a
/// `Selector` for each kind of work and size of value.
///
/// Where the client can do without the node, no choice makes it depend on one that is stopped.
class SideChooser {
 public:
  /// A value of this size is at first left to the client, whose cache and placement spare copies.
  static constexpr std::size_t kLargeBytes = 64 * kKiB;

  SideChooser(bool one_sided, bool several_nodes);

  /// `bytes` is what the operation is expected to move. `received` counts the bytes of the messages
  /// that the node has sent, and so shows whether it is running.
  [[nodiscard]] Choice choose(Work work, std::size_t bytes, Time now, std::uint64_t received);
  /// Call it once for each choice with a `give_up_at`, when its request has ended.
  void end_request(bool answered, std::uint64_t received);
  /// Call it when the operation has ended, on whichever side that was.
  void record(const Choice& choice, Time now) {
    selectors_[choice.selector].record(choice.side, choice.began, now);
  }

 private:
  /// Up to 1 KiB, and then in steps of four times.
  static constexpr std::size_t kSizes = 6;

  std::array<Selector, 4 * kSizes> selectors_;
  bool one_sided_;
  unsigned open_requests_ = 0;
  bool node_is_silent_ = false;
  std::uint64_t received_ = 0;  ///< When it fell silent.
};

}  // namespace nessie::internal
