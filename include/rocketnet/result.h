#pragma once

#include <tl/expected.hpp>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "rocketnet/export.h"

namespace rocketnet {

/// Why a call failed. The numbers travel between peers and never change.
enum class Errc : std::uint8_t {
  kInvalidArgument = 1,
  kWouldBlock = 2,  ///< A bounded queue or ring is full: let the worker run, then retry.
  kTimeout = 3,
  kTooLarge = 4,
  kLimit = 5,  ///< A stated limit on connections, topics, regions and the like.
  kNotFound = 6,
  kExists = 7,
  kRefused = 8,        ///< Nobody listens at the address.
  kDenied = 9,         ///< The wrong secret, user or group, or a right is lacking.
  kProtocol = 10,      ///< The peer broke the protocol, or speaks another version.
  kRemoteAccess = 11,  ///< A wrong key, right or bound.
  kClosed = 12,        ///< One end closed the connection on purpose, with nothing wrong.
  kPeerLost = 13,      ///< The peer died or cannot be reached.
  kNoMemory = 14,
  kUnsupported = 15,
  kDeadlock = 16,  ///< The call would wait for the very thread that made it.
  kAborted = 17,   ///< A callback threw.
  kSystem = 18,
  kLost = 19,  ///< The data is gone for good: more has failed than it was protected against.
};

/// Text that the compiler has proved to live for ever, so that an `Error` need not copy it.
class Literal {
 public:
  template <std::size_t kBytes>
  consteval Literal(const char (&text)[kBytes])  // NOLINT(google-explicit-constructor)
      : text_(text) {}

  [[nodiscard]] constexpr const char* c_str() const noexcept { return text_; }

 private:
  const char* text_;
};

/// Text that an `Error` copies: a string, a view, a pointer or a buffer. An array of constant
/// characters is taken for a `Literal`, so pass one that is not as a `std::string_view`.
template <class Text>
concept TransientText = std::is_constructible_v<std::string, Text> &&
    !(std::is_array_v<std::remove_reference_t<Text>> &&
      std::is_const_v<std::remove_reference_t<Text>>);

/// A code for programs and a sentence for people, naming the cause and the remedy.
class Error {
 public:
  /// Allocates nothing, so the data path can use it.
  Error(Errc code, Literal message) noexcept : code_(code), text_(message.c_str()) {}
  template <TransientText Text>
  Error(Errc code, Text&& message)
      : code_(code),
        owned_(std::make_shared<const std::string>(std::forward<Text>(message))),
        text_(owned_->c_str()) {}

  [[nodiscard]] Errc code() const noexcept { return code_; }
  [[nodiscard]] std::string_view message() const noexcept { return text_; }

  /// The same error, as "`context`: message".
  [[nodiscard]] Error within(std::string_view context) const {
    return {code_, std::string(context).append(": ").append(text_)};
  }

 private:
  Errc code_;
  std::shared_ptr<const std::string> owned_;
  const char* text_;
};

template <class T>
using Result = tl::expected<T, Error>;
using Failure = tl::unexpected<Error>;

inline Failure fail(Error error) { return Failure(std::move(error)); }
inline Failure fail(Errc code, Literal message) { return fail(Error(code, message)); }
template <TransientText Text>
Failure fail(Errc code, Text&& message) {
  return fail(Error(code, std::string(std::forward<Text>(message))));
}

/// Thrown by constructors, which have no other way to fail, and by `must`.
class ROCKET_EXPORT Exception : public std::runtime_error {
 public:
  explicit Exception(Error error)
      : std::runtime_error(std::string(error.message())), error_(std::move(error)) {}
  [[nodiscard]] const Error& error() const noexcept { return error_; }

 private:
  Error error_;
};

/// The value of `result`, for callers who prefer an `Exception` to a check.
template <class T>
T must(Result<T> result) {
  if (!result) throw Exception(result.error());
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

}  // namespace rocketnet
