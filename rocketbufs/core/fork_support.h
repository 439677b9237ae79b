#pragma once

#include "base/fork.h"
#include "rocketnet/result.h"

// Support for the public classes in a child of `fork`. Their rings and sockets are still the
// parent's, so the child's calls fail, and its copies are never destroyed.

namespace rocketbufs::internal {

using rocketnet::internal::ForkDetector;
using rocketnet::internal::make_fork_safe;

inline constexpr rocketnet::Literal kInherited =
    "this object was made before fork and belongs to the parent; in the child, make a new Runtime "
    "and connect again";

inline rocketnet::Failure fail_inherited() {
  return rocketnet::fail(rocketnet::Errc::kInvalidArgument, kInherited);
}

}  // namespace rocketbufs::internal
