#pragma once

#include <cstddef>
#include <list>
#include <unordered_map>
#include <unordered_set>

#include "security/admission.h"

namespace rocketnet::internal {

class Link;

/// Bounds the sum of the buffers of the links that one listener gave to one worker, and belongs to
/// that worker's thread. It affects a link only once it needs more than `kAllowanceBytes`.
///
/// Half is for large frames that are arriving. Each reserves its length first, and its link is not
/// read until it has, so no number of honest senders overruns this half.
///
/// The other half is for unsent bytes and for events that wait for a handler. Large posts wait
/// while it is `tight`. The rest cannot be refused, so links are ended when it is overrun.
class BufferBudget {
 public:
  static constexpr std::size_t kAllowanceBytes = 128 * kKiB;
  /// A queue allocates up to twice what it holds, so one of this length stays in the allowance.
  static constexpr std::size_t kSmallBytes = kAllowanceBytes / 2;

  explicit BufferBudget(std::size_t bytes) : limit_(bytes) {}
  void set_limit(std::size_t bytes) { limit_ = bytes; }

  /// Reserves room for a frame. If there is none, `Link::resume_reading` is called once there is.
  [[nodiscard]] bool reserve(Link& link, std::size_t bytes);
  void release(std::size_t bytes);
  /// Withdraws the reservation that `link` waits for.
  void cancel(Link& link);
  [[nodiscard]] bool frames_wait() const { return !waiting_frames_.empty(); }

  /// Records what `link` holds beyond its allowance.
  void charge(Link& link, std::size_t bytes);
  [[nodiscard]] bool tight() const { return charged_ > limit_ / 4; }
  /// Calls `Link::retry_posts` once it is not `tight`.
  void await_room(Link& link) { waiting_posts_.insert(&link); }
  [[nodiscard]] bool posts_wait() const { return !waiting_posts_.empty(); }
  /// Ends links if the charges are too high. No link's handler may be running.
  void enforce();

  /// Ends `link` with kLimit.
  void evict(Link& link);
  /// Drops the charge of a link that has ended.
  void forget(Link& link);

 private:
  struct Reservation {
    Link* link;
    std::size_t bytes;
  };

  [[nodiscard]] bool fits(std::size_t bytes) const {
    return reserved_ == 0 || 2 * (reserved_ + bytes) <= limit_ / 2;
  }
  [[nodiscard]] std::size_t charged_without_largest() const;

  std::size_t limit_;
  std::size_t reserved_ = 0;
  std::list<Reservation> waiting_frames_;
  std::size_t charged_ = 0;
  std::unordered_map<Link*, std::size_t> charges_;
  std::unordered_set<Link*> waiting_posts_;
  /// One link's charge does not count, so that a batch of any size can be sent.
  Link* largest_ = nullptr;
  ThrottledLog log_;
};

}  // namespace rocketnet::internal
