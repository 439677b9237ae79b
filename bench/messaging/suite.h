#pragma once

#include <optional>

#include "messaging/program.h"
#include "rocketbufs/runtime.h"

// What the benchmarks of RocketBufs and RBMQ share.

namespace rocket::bench {

/// Appends the settings of a runtime that has no thread, which is how the benchmarks drive it.
inline void add_runtime_settings(rocketnet::Settings& settings, rocketbufs::Options& options) {
  options.threads = 0;
  add_settings(settings, options.worker);
  add_settings(settings, options.network);
}

/// Polls until `done()`. Gives up if `lost` is set first, or nothing happens for too long.
template <class Done>
void poll_until(const rocketbufs::Runtime& runtime, const std::optional<rocketnet::Error>& lost,
                Done done) {
  while (!done()) {
    if (lost) throw rocketnet::Exception(*lost);
    if (runtime.poll(kTimeout) == 0) give_up("the other end has gone quiet");
  }
}

}  // namespace rocket::bench
