#pragma once

#include <charconv>
#include <optional>
#include <string>

#include "format/entry.h"

// What a write means, whoever runs it.

namespace nessie::internal {

inline constexpr std::size_t kMaxNumber = 20;

/// Why a write must not be made, given the key's entry, or null if it is absent.
inline std::optional<Error> refusal_of(Verb verb, Condition condition, Version expected,
                                       const EntryHeader* present) {
  if (present == nullptr) {
    const bool creates = verb == Verb::kPut || verb == Verb::kIncrement;
    if (creates && condition != Condition::kIfVersion) return std::nullopt;
    return Error(Errc::kNotFound, "no such key");
  }
  if (condition == Condition::kIfAbsent) return Error(Errc::kExists, "the key exists");
  if (condition == Condition::kIfVersion && present->version != expected) {
    return Error(Errc::kExists, "the key has another version; read it again");
  }
  return std::nullopt;
}

/// The expiry that a write leaves, given the key's entry, or null if it is absent.
inline Expiry expiry_after(Expiry asked, const EntryHeader* present) {
  if (asked != kKeepExpiry) return asked;
  return present != nullptr ? present->expiry() : kNever;
}

/// An increment. It accepts only what one would have written. Errors: kInvalidArgument.
inline Result<std::int64_t> add_to(std::string_view text, std::int64_t delta) {
  std::int64_t number = 0;
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), number);
  if (parsed.ec != std::errc() || text != std::to_string(number)) {
    return fail(Errc::kInvalidArgument, "the value is not a 64-bit whole number in decimal");
  }
  if (__builtin_add_overflow(number, delta, &number)) {
    return fail(Errc::kInvalidArgument, "the sum does not fit in 64 bits");
  }
  return number;
}

inline Error memory_full() {
  return {Errc::kNoMemory,
          "the store's memory is full, or has no gap for a value this large; erase keys, or start "
          "its nodes with more --memory or with --evict"};
}

inline Error cannot_allocate() {
  return {Errc::kNoMemory, "cannot allocate memory for the value; raise the process's limit"};
}

inline Error index_full() {
  return {Errc::kLimit,
          "the index of the key's node is full; erase keys, or start the node with more --keys or "
          "with --evict"};
}

}  // namespace nessie::internal
