#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "core/ring_store.h"
#include "core/callback_gate.h"

namespace rocketbufs::internal {

struct InputCallbacks {
  std::function<void(bid_t, const buf_segment&)> data;
  std::function<void(bid_t, std::uint64_t)> gap;
  std::function<void(control_msg)> control;
  std::function<void(const Error&)> lost;
};

/// What the subscriptions of one rIn share. Any thread may use it.
struct Input {
  const std::shared_ptr<RingStore> store;
  Replaceable<InputCallbacks> callbacks{};
  std::atomic<bool> has_data_callback = false;
  std::atomic<std::size_t> granted_bytes = 0;  ///< Of the rings that the peer may write to.
  CallbackGate gate{};
};

}  // namespace rocketbufs::internal
