#pragma once

#include <utility>

namespace rocketnet::internal {

/// A counted reference: it adds one to `users`, which must outlive it, for as long as it lives.
class Pin {
 public:
  Pin() = default;
  explicit Pin(unsigned& users) : users_(&users) { ++users; }
  Pin(Pin&& other) noexcept : users_(std::exchange(other.users_, nullptr)) {}
  Pin& operator=(Pin&& other) noexcept {
    std::swap(users_, other.users_);
    return *this;
  }
  ~Pin() {
    if (users_ != nullptr) --*users_;
  }

 private:
  unsigned* users_ = nullptr;
};

}  // namespace rocketnet::internal
