#pragma once

#include <system_error>
#include <type_traits>

#include "rocketnet/result.h"

namespace rocketnet::internal {

/// The error for what the constructor of `std::thread` throws.
inline Error cannot_start_thread(const std::system_error& exception) {
  return {Errc::kLimit, "cannot start a thread: " + exception.code().message() +
                            "; raise the limit on processes (ulimit -u) or on memory"};
}

/// Returns the result of `make`, which builds an object whose constructor may throw `Exception` or
/// fail to start a thread.
template <class Make>
Result<std::invoke_result_t<Make>> catch_errors(Make make) {
  try {
    return make();
  } catch (const Exception& exception) {
    return fail(exception.error());
  } catch (const std::system_error& exception) {
    return fail(cannot_start_thread(exception));
  }
}

}  // namespace rocketnet::internal
