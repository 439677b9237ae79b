#pragma once

#include <nats/nats.h>

#include <memory>

#include "common/measure.h"

// Ownership and errors for NATS's C client.

namespace rocket::bench::nats {

inline constexpr std::int64_t kTimeoutMs = std::chrono::milliseconds(kTimeout).count();
inline constexpr int kBufferBytes = 256 * 1024;  ///< The default, 32 KiB, slows large messages.

inline void check(natsStatus status) {
  if (status != NATS_OK) give_up(std::string("NATS: ") + ::natsStatus_GetText(status));
}

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

/// Calls a function that makes a `T` through its first argument.
template <class T, class... Parameters, class... Arguments>
Owned<T> make(void (*destroy)(T*), natsStatus (*create)(T**, Parameters...),
              Arguments... arguments) {
  T* made = nullptr;
  check(create(&made, arguments...));
  return {made, destroy};
}

inline Bytes data_of(const natsMsg& message) {
  const auto size = static_cast<std::size_t>(::natsMsg_GetDataLength(&message));
  return rocketnet::bytes_of({::natsMsg_GetData(&message), size});
}

}  // namespace rocket::bench::nats
