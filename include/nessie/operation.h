#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "nessie/scheme.h"
#include "rocketnet/export.h"
#include "rocketnet/result.h"
#include "rocketnet/units.h"

namespace nessie {

using rocketnet::Duration;
using rocketnet::Errc;
using rocketnet::Error;
using rocketnet::MutableBytes;
using rocketnet::Result;

inline constexpr std::size_t kMaxKeyBytes = 16 * rocketnet::kKiB;
inline constexpr std::size_t kMaxValueBytes = 512 * rocketnet::kMiB;
/// For a value under any scheme but `none`.
inline constexpr std::size_t kMaxProtectedBytes = 128 * rocketnet::kMiB;
inline constexpr std::size_t kMaxTableNameBytes = 255;
inline constexpr std::size_t kMaxTableKeyBytes = 4 * rocketnet::kKiB;

/// Names one write of one key. It is never 0 and never recurs. Compare it for equality only.
using Version = std::uint64_t;

/// When a key disappears, by the wall clock of whoever looks at it.
using Expiry = std::chrono::sys_time<std::chrono::milliseconds>;
inline constexpr Expiry kNever = Expiry::max();
/// In place of a write's expiry: the key keeps the one that it has, and a new key gets `kNever`.
inline constexpr Expiry kKeepExpiry = Expiry::min();

/// The expiry that gives a key `time_to_live`.
[[nodiscard]] ROCKET_EXPORT Expiry expires_in(std::chrono::milliseconds time_to_live);

enum class Verb : std::uint8_t { kGet, kInspect, kPut, kErase, kIncrement, kExpire, kMove };
enum class Condition : std::uint8_t { kAlways, kIfAbsent, kIfVersion };

/// The key as a read found it, or as a write left it.
struct Outcome {
  Version version = 0;
  std::size_t bytes = 0;  ///< The length of the value.
  Expiry expiry = kNever;
  std::int64_t number = 0;  ///< The sum, after an increment.
  Scheme scheme{};
};

/// One operation on one key, for `Client::run` and `Session::start`. Make it with the functions
/// below. It borrows its key, value and destination until it is done. A field that means nothing
/// to its verb, such as a condition on a get, is refused with kInvalidArgument.
///
/// | Error            | Meaning                                                  | Took effect |
/// |------------------|----------------------------------------------------------|-------------|
/// | kNotFound        | The key is absent.                                       | no          |
/// | kExists          | The key is present, or has another version.              | no          |
/// | kTooLarge        | The key or value is over its limit, or over the buffer.  | no          |
/// | kInvalidArgument | An increment met text that is no number, or overflowed.  | no          |
/// | kUnsupported     | The store does not have the scheme.                      | no          |
/// | kLost            | The value went with its nodes. Put or erase the key.     | no          |
/// | kNoMemory        | The store is full, or a get's value cannot be allocated. | no          |
/// | kLimit           | The home node's index is full, or its disk.              | no          |
/// | kWouldBlock      | The node's buffers stayed full until the timeout.        | no          |
/// | kPeerLost        | Unavailable: a node that the key needs is down.          | no          |
/// | kProtocol        | The nodes disagree on their peers, or on their version.  | no          |
/// | kDenied          | A wrong key or certificate, no right, or no TLS.         | no          |
/// | kSystem          | The node's disk has failed.                              | no          |
/// | kTimeout         | Unavailable: no answer came.                             | perhaps     |
struct Operation {
  Verb verb = Verb::kGet;
  Condition condition = Condition::kAlways;
  std::string_view key{};
  std::string_view value{};
  MutableBytes buffer{};
  std::string* text = nullptr;
  Version version = 0;
  Expiry expiry = kNever;
  std::int64_t delta = 0;
  std::optional<Scheme> scheme{};
  std::optional<std::string_view> table{};  ///< Without one, the key is among the hashed keys.
  Result<Outcome> result =
      rocketnet::fail(Errc::kInvalidArgument, "the operation has not been run");

  /// After an error, and beyond the value's length, the destination's contents are unspecified.
  static Operation get(std::string_view key, MutableBytes into) {
    return {.key = key, .buffer = into};
  }
  static Operation get(std::string_view key, std::string& into) {
    return {.key = key, .text = &into};
  }

  /// A get that leaves the value where it is.
  static Operation inspect(std::string_view key) { return {.verb = Verb::kInspect, .key = key}; }

  static Operation put(std::string_view key, std::string_view value, Expiry expiry = kNever) {
    return {.verb = Verb::kPut, .key = key, .value = value, .expiry = expiry};
  }

  static Operation erase(std::string_view key) { return {.verb = Verb::kErase, .key = key}; }

  /// Adds to a signed 64-bit number written in decimal. Absent counts as 0.
  static Operation increment(std::string_view key, std::int64_t delta,
                             Expiry expiry = kKeepExpiry) {
    return {.verb = Verb::kIncrement, .key = key, .expiry = expiry, .delta = delta};
  }

  /// Writes the key's value again with another expiry, which gives it a new version.
  static Operation expire(std::string_view key, Expiry expiry) {
    return {.verb = Verb::kExpire, .key = key, .expiry = expiry};
  }

  /// Gives the key's value another scheme, atomically. It keeps its version and expiry.
  static Operation move(std::string_view key, Scheme scheme) {
    return {.verb = Verb::kMove, .key = key, .expiry = kKeepExpiry, .scheme = scheme};
  }

  /// The same write, under this scheme. Otherwise a put takes the store's default, as does an
  /// increment of an absent key, and other writes keep the key's scheme.
  [[nodiscard]] Operation with_scheme(Scheme chosen) const {
    Operation copy = *this;
    copy.scheme = chosen;
    return copy;
  }

  /// The same operation, on a key of this ordered table. It borrows the name.
  [[nodiscard]] Operation in_table(std::string_view name) const {
    Operation copy = *this;
    copy.table = name;
    return copy;
  }

  /// The same write, made only if the key is absent.
  [[nodiscard]] Operation if_absent() const {
    Operation copy = *this;
    copy.condition = Condition::kIfAbsent;
    return copy;
  }

  /// The same write, made only if the key has this version.
  [[nodiscard]] Operation if_version(Version expected) const {
    Operation copy = *this;
    copy.condition = Condition::kIfVersion;
    copy.version = expected;
    return copy;
  }
};

}  // namespace nessie
