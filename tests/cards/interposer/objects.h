#pragma once

// What the interposer knows of the program's verbs objects.

#include <deque>
#include <map>
#include <mutex>
#include <utility>

#include "cards/interposer/async_events.h"
#include "cards/interposer/system.h"

namespace rocket::cards {

struct Device {
  ibv_node_type real_node_type;
  ibv_transport_type real_transport_type;
  bool failed = false;
  bool removed = false;
};

struct Context {
  ibv_context_ops real_ops;
  decltype(verbs_context::query_port) real_query_port;
  decltype(verbs_context::query_device_ex) real_query_device_ex;
  int real_vectors;
  bool removed = false;              ///< It stays so when the device comes back.
  ibv_context* successor = nullptr;  ///< What identifiers get in its place once it is removed.
  InjectedAsyncEvents injected;
};

/// The sizes of the posted receive buffers, by `wr_id`.
using Receives = std::multimap<std::uint64_t, std::int64_t>;

struct QueuePair {
  ibv_qp* qp;
  bool signals_all;
  bool has_peer = false;  ///< Its number was given to `rdma_connect` or `rdma_accept`.
  std::size_t signalled_outstanding = 0;
  bool ends_unsignalled = false;
  std::uint64_t last_swap = 0;
  std::size_t unacknowledged_injections = 0;
  Receives receives;
};

struct HeldCompletion {
  ibv_wc completion;
  Clock::time_point due;
  bool awaited = false;  ///< No event will announce it, so a poll must wait for it.
};

struct Objects {
  std::map<ibv_device*, Device> devices;
  std::map<ibv_context*, Context> contexts;
  std::map<std::pair<ibv_context*, std::uint32_t>, QueuePair> queue_pairs;
  std::map<ibv_srq*, Receives> shared_receives;
  std::map<ibv_cq*, std::deque<HeldCompletion>> held;
  std::deque<ibv_comp_channel*> stuck_channels;  ///< Nobody can free them, so they are no leak.
  std::size_t registrations_to_fail = 0;
  std::size_t destroys_to_fail = 0;

  /// Whether the next call to destroy a registration or a queue pair is to leave it be.
  [[nodiscard]] bool destroy_must_fail() {
    if (destroys_to_fail == 0) return false;
    --destroys_to_fail;
    return true;
  }

  /// Null for one that `ibv_create_qp` did not make, or that has been destroyed.
  [[nodiscard]] QueuePair* find(ibv_context* context, std::uint32_t number) {
    const auto found = queue_pairs.find({context, number});
    return found == queue_pairs.end() ? nullptr : &found->second;
  }
};

/// Gives access to the objects for as long as it lives. librdmacm calls verbs with its own lock
/// held, so the holder of this one must not call librdmacm.
class LockedObjects {
 public:
  LockedObjects() : lock_(mutex_) {}

  Objects* operator->() const { return &**this; }
  Objects& operator*() const {
    static auto* const objects = new Objects;  // Other threads may use it while the process exits.
    return *objects;
  }

 private:
  static inline std::mutex mutex_;
  std::lock_guard<std::mutex> lock_;
};

/// Whether a verb on this context must fail with EIO.
[[nodiscard]] inline bool is_removed(ibv_context* context) {
  return !InsideLibrary::now() && LockedObjects()->contexts.at(context).removed;
}

/// The result of a call that has released an object of `context`, or has failed to.
[[nodiscard]] inline int after_release(ibv_context* context, int result) {
  return result == 0 && is_removed(context) ? error_number(EIO) : result;
}

}  // namespace rocket::cards
