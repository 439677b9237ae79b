#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>

#include "async/pin.h"
#include "async/scheduler.h"
#include "base/check.h"
#include "base/codec.h"
#include "base/queue.h"
#include "base/thread.h"
#include "nessie/operation.h"
#include "rocketnet/operation.h"

// The names from RocketNet that all of Nessie uses.

namespace nessie::internal {

using rocketnet::Bytes;
using rocketnet::bytes_of;
using rocketnet::Clock;
using rocketnet::fail;
using rocketnet::kKiB;
using rocketnet::kMiB;
using rocketnet::Op;
using rocketnet::text_of;
using rocketnet::internal::encode;
using rocketnet::internal::Pin;
using rocketnet::internal::put_bytes;
using rocketnet::internal::Queue;
using rocketnet::internal::Scheduler;
using rocketnet::internal::take;
using rocketnet::internal::Task;
using rocketnet::internal::Time;
using rocketnet::internal::WaitGroup;

template <rocketnet::internal::WireStruct T>
MutableBytes storage_of(T& value) {
  return {reinterpret_cast<std::byte*>(&value), sizeof value};
}

/// Starts to bring the first few KiB into the cache. The processor finds the rest by itself.
inline void prefetch(Bytes bytes) {
  const std::size_t end = std::min(bytes.size(), 2 * kKiB);
  for (std::size_t at = 0; at < end; at += 64) __builtin_prefetch(&bytes[at]);
}

}  // namespace nessie::internal
