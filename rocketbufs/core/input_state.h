#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "core/callback_gate.h"
#include "core/ring_store.h"

namespace rocketbufs::internal {

struct InputCallbacks {
  std::function<void(bid_t, const buf_segment&)> data;
  std::function<void(bid_t, std::uint64_t)> gap;
  std::function<void(control_msg)> control;
  std::function<void(const Error&)> lost;
};

/// The state that the subscriptions of one rIn share. Any thread may use it.
struct InputState {
  const std::shared_ptr<RingStore> store;
  CallbackSet<InputCallbacks> callbacks{};
  std::atomic<bool> has_data_callback = false;
  std::atomic<std::size_t> granted_bytes = 0;  ///< The size of the rings exposed to the peer.
};

}  // namespace rocketbufs::internal
