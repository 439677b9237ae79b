#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <utility>

#include "rocketnet/reload.h"

namespace rocketnet::internal {

/// A value that comes from files, and that `rocketnet::reload` replaces if they are still good.
/// Any thread may use it.
template <class T>
class Reloadable {
 public:
  using Loader = std::function<Result<T>()>;

  /// Errors: those of `load`.
  [[nodiscard]] static Result<std::shared_ptr<Reloadable>> create(const Loader& load) {
    return load().map(
        [&](T first) { return std::make_shared<Reloadable>(std::move(first), load); });
  }

  Reloadable(T first, Loader load)
      : value_(std::move(first)), hook_([this, load = std::move(load)] {
          return load().map([this](T next) {
            const std::lock_guard lock(mutex_);
            value_ = std::move(next);
          });
        }) {}

  [[nodiscard]] T get() const {
    const std::lock_guard lock(mutex_);
    return value_;
  }

 private:
  mutable std::mutex mutex_;
  T value_;
  ReloadHook hook_;  ///< Last, so that it ends first.
};

}  // namespace rocketnet::internal
