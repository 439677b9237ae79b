#pragma once

#include <memory>
#include <utility>

#include "base/fork.h"
#include "rocketnet/result.h"

// What the public classes do in a child of `fork`. Their rings and sockets are still the parent's,
// so the child's calls fail, and its copies are never destroyed.

namespace rocketbufs::internal {

using rocketnet::internal::ForkDetector;

inline constexpr rocketnet::Literal kInherited =
    "this object was made before fork and belongs to the parent; in the child, make a new Runtime "
    "and connect again";

inline rocketnet::Failure fail_inherited() {
  return rocketnet::fail(rocketnet::Errc::kInvalidArgument, kInherited);
}

/// Comes first in the destructor and the move assignment of a class whose `Impl` has an `origin`.
template <class Impl>
void abandon_if_inherited(std::unique_ptr<Impl>& impl) {
  if (impl && impl->origin.in_child()) rocketnet::internal::never_destroy(std::move(impl));
}

}  // namespace rocketbufs::internal
