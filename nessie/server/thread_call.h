#pragma once

#include <functional>
#include <future>
#include <memory>
#include <string>
#include <string_view>

#include "format/common.h"
#include "rocketnet/worker.h"

namespace nessie::internal {

/// A serving thread that takes longer than this to answer a health check counts as stuck.
inline constexpr Duration kHealthTimeout = std::chrono::seconds(2);

/// Runs `ask` on the thread that polls `worker`, and waits for what it passes to its argument, then
/// or later. `ask` may still run after a timeout, so it must not borrow from the caller.
/// Errors: kTimeout, which names the thread as `whose`; those of the answer.
template <class T, class Ask>
Result<T> call_thread(rocketnet::Worker& worker, std::string_view whose, Duration timeout,
                      Ask ask) {
  const auto answer = std::make_shared<std::promise<Result<T>>>();
  std::future<Result<T>> future = answer->get_future();
  const auto reply = [answer](Result<T> result) { answer->set_value(std::move(result)); };
  // A queue that is full has not been polled for long, which is the same fault.
  if (worker.submit([ask, reply] { ask(reply); }) &&
      future.wait_for(timeout) == std::future_status::ready) {
    return future.get();
  }
  return fail(Errc::kTimeout, std::string(whose) + " thread does not answer; it is stuck or " +
                                  "overloaded, so restart the process if that lasts");
}

}  // namespace nessie::internal
