#pragma once

// What the interposer knows of the connection manager's identifiers, and the events that it holds
// for them.

#include <array>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <vector>

#include "cards/interposer/system.h"

namespace rocket::cards {

struct Identifier {
  bool listens = false;
  bool removed = false;
  /// Set from a connection request until the program is told of it, which may be never.
  rdma_cm_id* unannounced_by = nullptr;
  bool silenced = false;  ///< Its real events are thrown away.
  std::optional<std::uint32_t> qp_number;
};

/// An event that is not librdmacm's: an invented one, or the copy of one that is delayed.
struct OwnEvent {
  rdma_cm_event event;
  std::array<char, 256> private_data;
  Clock::time_point due;
};

/// Drops or delays one event.
struct EventFault {
  std::optional<rdma_cm_event_type> type;  ///< Any, if empty.
  std::size_t countdown;
  std::optional<std::chrono::milliseconds> delay;  ///< The event is dropped if this is empty.
};

struct Rejections {
  std::size_t remaining = 0;
  int reason = 0;

  [[nodiscard]] bool take() { return remaining > 0 && remaining-- > 0; }
};

/// librdmacm writes its commands to a channel's descriptor, so no other descriptor can stand in for
/// it. To make it readable, each of our events resolves the wildcard address on a private
/// identifier, and then takes the place of the real event that reports the result.
class Identifiers {
 public:
  std::map<rdma_cm_id*, Identifier> known;
  std::vector<EventFault> event_faults;
  Rejections rewritten_rejects;
  Rejections rejected_connects;

  /// Queues a copy of `event`, behind those that its identifier already has.
  void inject(const rdma_cm_event& event, std::chrono::milliseconds delay = {});
  [[nodiscard]] bool has_queued(const rdma_cm_id* id) const;

  /// If `event` belongs to a private identifier, disposes of both and returns true.
  [[nodiscard]] bool absorb(rdma_cm_event* event);

  /// The channel's first event that is due, or null.
  [[nodiscard]] rdma_cm_event* take(const rdma_event_channel* channel);

  /// Returns false if `event` is librdmacm's.
  [[nodiscard]] bool acknowledge(const rdma_cm_event* event);
  [[nodiscard]] bool has_unacknowledged(const rdma_cm_id* id) const;

  /// Makes the channel that `id` has moved to readable for its events.
  void follow(const rdma_cm_id* id);

  /// Also destroys the requests that a listener never announced.
  void forget(rdma_cm_id* id);
  void forget(const rdma_event_channel* channel);

 private:
  void wake(rdma_event_channel* channel);
  void wake_when_due(const OwnEvent& queued);

  std::list<OwnEvent> queued_;
  std::list<OwnEvent> unacknowledged_;
  std::set<rdma_cm_id*> wakers_;
};

/// Gives access to the identifiers for as long as it lives. Take it before `LockedObjects`. Its
/// holder may make those calls to librdmacm that do not wait for the program.
class LockedIdentifiers {
 public:
  LockedIdentifiers() : lock_(mutex_) {}

  Identifiers* operator->() const { return &**this; }
  Identifiers& operator*() const {
    static auto* const identifiers = new Identifiers;
    return *identifiers;
  }

 private:
  static inline std::mutex mutex_;
  std::lock_guard<std::mutex> lock_;
  InsideLibrary inside_;
};

}  // namespace rocket::cards
