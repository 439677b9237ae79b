#pragma once

#include <charconv>
#include <optional>
#include <string>

#include "format/entry.h"
#include "format/size_class.h"

// What each write means. These are pure functions, shared by both write policies.

namespace nessie::internal {

/// The length of the longest 64-bit number in decimal.
inline constexpr std::size_t kMaxNumberBytes = 20;

/// The fields of an `Operation` that say what a write is to do.
struct Write {
  Verb verb = Verb::kPut;
  Condition condition = Condition::kAlways;
  Version version = 0;
  Expiry expiry = kNever;
  std::int64_t delta = 0;
  std::optional<Scheme> scheme{};
  std::string_view value{};

  static Write of(const Operation& op) {
    return {op.verb, op.condition, op.version, op.expiry, op.delta, op.scheme, op.value};
  }

  /// Whether the new value is computed or copied from the old.
  [[nodiscard]] bool reads_value() const { return verb != Verb::kPut && verb != Verb::kErase; }
  /// Whether it leaves the same whatever the key held, and so may replace a value that is lost.
  [[nodiscard]] bool is_blind() const {
    return (verb == Verb::kPut || verb == Verb::kErase) && condition == Condition::kAlways &&
           expiry != kKeepExpiry;
  }
};

/// The entry that a write is to leave. It borrows its value.
struct Mutation {
  Outcome outcome;
  std::string_view value;

  /// The entry's header. `key_hash` is seeded by the store's id.
  [[nodiscard]] EntryHeader header(std::string_view key, std::uint64_t key_hash,
                                   std::uint64_t stamp) const {
    EntryHeader made{.version = outcome.version,
                     .stamp = stamp,
                     .expiry_ms = outcome.expiry.time_since_epoch().count(),
                     .value_bytes = static_cast<std::uint32_t>(value.size()),
                     .key_bytes = static_cast<std::uint16_t>(key.size()),
                     .scheme = code_of(outcome.scheme)};
    made.checksum = checksum_of(made, key_hash, bytes_of(value));
    return made;
  }
  [[nodiscard]] unsigned class_needed(std::string_view key) const {
    return class_for(sizeof(EntryHeader) + key.size() + value.size());
  }
};

/// Why a write must not be made, given the key's entry, or null if it is absent.
inline std::optional<Error> refusal_of(const Write& write, const EntryHeader* present) {
  if (present == nullptr) {
    const bool creates = write.verb == Verb::kPut || write.verb == Verb::kIncrement;
    if (creates && write.condition != Condition::kIfVersion) return std::nullopt;
    return Error(Errc::kNotFound, "no such key");
  }
  if (write.condition == Condition::kIfAbsent) return Error(Errc::kExists, "the key exists");
  if (write.condition == Condition::kIfVersion && present->version != write.version) {
    return Error(Errc::kExists, "the key has another version; read it again");
  }
  return std::nullopt;
}

/// Adds `delta` to a number in decimal. It accepts only what an increment would have written.
/// Errors: kInvalidArgument.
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

/// What a put leaves if it takes nothing from the key's entry.
inline Mutation mutation_of_put(const Write& write, Version new_version, Scheme default_scheme) {
  return {.outcome = {.version = new_version,
                      .bytes = write.value.size(),
                      .expiry = write.expiry,
                      .scheme = write.scheme.value_or(default_scheme)},
          .value = write.value};
}

/// What a write other than an erasure leaves, if `refusal_of` allows it. `present` is the key's
/// entry or null, and `old_value` its value if the write reads that. An increment's value is put in
/// `digits`, which may be where `old_value` is. Errors: those of `add_to`.
inline Result<Mutation> mutation_of(const Write& write, const EntryHeader* present,
                                    std::string_view old_value, Version new_version,
                                    Scheme default_scheme, std::string& digits) {
  const bool inherits = present != nullptr && write.reads_value();
  Mutation mutation =
      mutation_of_put(write, new_version, inherits ? scheme_of(present->scheme) : default_scheme);
  if (inherits) mutation.value = old_value;
  if (write.expiry == kKeepExpiry) {
    mutation.outcome.expiry = present != nullptr ? present->expiry() : kNever;
  }
  if (write.verb == Verb::kIncrement) {
    const Result<std::int64_t> sum = add_to(inherits ? old_value : "0", write.delta);
    if (!sum) return fail(sum.error());
    mutation.outcome.number = *sum;
    digits = std::to_string(*sum);
    mutation.value = digits;
  } else if (write.verb == Verb::kMove && inherits) {
    mutation.outcome.version = present->version;
    mutation.outcome.expiry = present->expiry();
  }
  mutation.outcome.bytes = mutation.value.size();
  return mutation;
}

inline Error no_schemes() {
  return {Errc::kUnsupported, "this store has no schemes; start its nodes with --etcd"};
}

inline Error key_held() {
  return {Errc::kPeerLost,
          "unavailable: the key is held by a transaction that waits for another node, or its part "
          "of the index cannot grow while a node is down"};
}

inline Error memory_full() {
  return {Errc::kNoMemory,
          "the store's memory is full, or has no gap for a value this large; erase keys, or start "
          "its nodes with more --memory or with --evict"};
}

inline Error index_full() {
  return {Errc::kLimit,
          "the index of the key's node is as large as its memory allows, and full; erase keys, or "
          "start the node with more --memory or with --evict"};
}

}  // namespace nessie::internal
