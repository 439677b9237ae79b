#pragma once

#include <memory>
#include <utility>

#include "base/fork.h"
#include "rocketnet/result.h"

// Support for the public classes in a child of `fork`. Their rings and sockets are still the
// parent's, so the child's calls fail, and its copies are never destroyed.

namespace rocketbufs::internal {

using rocketnet::internal::ForkDetector;

inline constexpr rocketnet::Literal kInherited =
    "this object was made before fork and belongs to the parent; in the child, make a new Runtime "
    "and connect again";

inline rocketnet::Failure fail_inherited() {
  return rocketnet::fail(rocketnet::Errc::kInvalidArgument, kInherited);
}

/// Makes an object that is destroyed as usual in this process, and never in a child of `fork`.
template <class T, class... Arguments>
std::shared_ptr<T> make_fork_safe(Arguments&&... arguments) {
  return {new T(std::forward<Arguments>(arguments)...), [origin = ForkDetector()](T* object) {
            std::unique_ptr<T> owned(object);
            if (origin.in_child()) rocketnet::internal::never_destroy(std::move(owned));
          }};
}

}  // namespace rocketbufs::internal
