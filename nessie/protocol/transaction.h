#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "format/rules.h"
#include "protocol/requests.h"

// The messages of transactions. docs/transactions-internals.md has the protocol.

namespace nessie::internal {

/// A transaction's limits. The bytes are those of its encoded steps, and of its reply.
inline constexpr std::size_t kMaxTransactionKeys = 1U << 20;
inline constexpr std::size_t kMaxTransactionBytes = 120 * kMiB;

/// In place of a version that a step expects.
inline constexpr Version kNoVersion = 0;

/// What a step expects of a key that was found like this. A move keeps the version, so the scheme
/// is mixed in; under `none` it is just the version.
inline Version expectation_of(const Outcome& found) {
  return found.version ^ (code_of(found.scheme) * kGoldenRatio);
}

/// What a transaction does with one key. The key and the value follow it.
struct StepHead {
  enum class Action : std::uint8_t {
    kCheck,
    kRead,
    kPut,
    kErase,
    // The rest are for the entries of tables alone.
    kCheckRange,  ///< From the key up to the user's key that is the step's value.
    kCheckTail,   ///< From the key to the end of the table.
    /// A put and an erasure by which an entry only changes its meganode, so a dump ignores them.
    /// The part must write that meganode's record.
    kMoveIn,
    kMoveOut,
    kMoveInLost,  ///< As kMoveIn, for an entry whose value is lost. It has no value.
  };

  Version expected = kNoVersion;  ///< Or as `expectation_of` gives it.
  Version version = 0;            ///< For a put: the new one, which the client draws.
  std::int64_t expiry_ms = 0;
  std::uint32_t value_bytes = 0;
  std::uint16_t key_bytes = 0;
  SchemeCode scheme = kNoSchemeGiven;
  Action action = Action::kCheck;
  std::uint8_t conditional = 0;  ///< The transaction fails unless the key is as `expected`.
  // The coordinator sets these two.
  std::uint16_t shard = 0;
  std::uint32_t position = 0;  ///< In the request.

  [[nodiscard]] bool puts() const {
    return action == Action::kPut || action == Action::kMoveIn || action == Action::kMoveInLost;
  }
  [[nodiscard]] bool erases() const {
    return action == Action::kErase || action == Action::kMoveOut;
  }
  [[nodiscard]] bool writes() const { return puts() || erases(); }
  [[nodiscard]] bool moves() const { return action >= Action::kMoveIn; }
  /// Then `expected` and `version` are the sum and the count of a `RangeDigest`.
  [[nodiscard]] bool checks_range() const {
    return action == Action::kCheckRange || action == Action::kCheckTail;
  }
  /// Whether it does the same whatever the key held, and so may replace a value that is lost.
  [[nodiscard]] bool is_blind() const { return writes() && conditional == 0; }
  [[nodiscard]] Expiry expiry() const { return Expiry(std::chrono::milliseconds(expiry_ms)); }
};

/// A step, which borrows its key and value.
struct TransactionStep {
  StepHead head;
  std::string_view key;
  std::string_view value;

  /// What a put leaves.
  [[nodiscard]] Mutation mutation(Scheme scheme) const {
    return {{head.version, value.size(), head.expiry(), 0, scheme}, value};
  }
  /// Sets the lengths in the encoded head.
  void append_to(std::string& steps) const {
    StepHead sized = head;
    sized.key_bytes = static_cast<std::uint16_t>(key.size());
    sized.value_bytes = static_cast<std::uint32_t>(value.size());
    steps.append(text_of(encode(sized))).append(key).append(value);
  }
};

/// Stands for the entries of a range that have not expired, lost ones too, added in any order. A
/// version names one write of one key and is random, so two different sets of entries have the same
/// digest about as rarely as two writes have the same version.
struct RangeDigest {
  std::uint64_t sum = 0;
  std::uint64_t count = 0;

  void add(Version version) {
    sum += mix(version);
    ++count;
  }
  bool operator==(const RangeDigest&) const = default;
};

/// Adds a step that fails with kExists unless the user's keys from `low` up to `high`, which is
/// excluded, are as `seen`. The meganode must have them all. No write enters the range until the
/// transaction ends, other than its own, which come after the check.
inline void append_range_check(std::string& steps, MeganodeId id, std::string_view low,
                               std::optional<std::string_view> high, const RangeDigest& seen) {
  using enum StepHead::Action;
  const std::string key = entry_key(id, low);
  const StepHead head{
      .expected = seen.sum, .version = seen.count, .action = high ? kCheckRange : kCheckTail};
  TransactionStep{head, key, high.value_or("")}.append_to(steps);
}

/// What a step found, or a put left. A read's value follows it.
struct StepResult {
  std::uint32_t step = 0;  ///< Its position in the request.
  std::uint32_t unused = 0;
  OperateReply found;  ///< The version is `kNoVersion` if there was no such key.
};

/// Has a home run steps on distinct keys, of any shards and in any order, as one atomic change. It
/// goes to the lowest of their shards. The body is the steps. The reply's body has a `StepResult`
/// for each read and each erasure, in any order.
///
/// A step on a table's entry or range needs a meganode whose record covers it, before or after the
/// transaction, and a put takes that record's scheme. A record that is put without a scheme keeps
/// the one that it has. A step that writes a meganode's record locks the whole meganode.
///
/// Errors, none with any effect: kExists (a key or a range is not as expected), kAborted
/// (`meganode_moved`), kPeerLost (unavailable, or the keys stayed held; ask again), kWouldBlock,
/// kNoMemory, kLimit, kTooLarge, kLost, kUnsupported, kInvalidArgument. After kTimeout it may have
/// been committed.
struct TransactRequest {
  static constexpr Method kMethod = Method::kTransact;
  using Reply = NoFields;
};

/// Lets a dump of a live store have each transaction whole. The state belongs to the connection.
struct DumpRequest {
  enum class Phase : std::uint32_t {
    /// The shard starts to record the keys that transactions write.
    kBegin,
    /// The reply's body is some of those keys, which are forgotten, each after its length in two
    /// bytes. An empty body means that there are no more. While the shard is paused, the reply
    /// waits for the transactions that hold keys there.
    kCollect,
    /// The shard starts no more transactions, and replies once those that it had started have
    /// ended. It resumes by itself after two seconds without a request.
    kPause,
    /// The shard resumes and stops recording. Errors: kTimeout, if it had resumed by itself.
    kEnd,
  };
  static constexpr Method kMethod = Method::kDump;
  using Reply = NoFields;

  Phase phase = Phase::kBegin;
};

}  // namespace nessie::internal
