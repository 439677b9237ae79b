#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "protocol/commit.h"
#include "protocol/rights.h"

namespace nessie::internal {

/// One shard's share of a transaction. It must stay in place while it holds keys.
struct Part {
  /// Whatever the `Participant` keeps for it.
  struct Holding {
    Holding() = default;
    Holding(const Holding&) = delete;
    Holding& operator=(const Holding&) = delete;
    virtual ~Holding() = default;
  };

  TransactionHead head;
  std::string body;                    ///< What the steps borrow from.
  std::vector<TransactionStep> steps;  ///< In the order of their keys.
  std::string results;
  Duration patience{};          ///< How long getting the keys may take.
  Time deadline = Time::max();  ///< For getting the keys.
  /// It comes from a record, so its conditions held and it may have been applied in part.
  bool recovered = false;
  /// The greatest among the old and new schemes of the keys that change. For a coordinator, that
  /// comes to include the other homes' keys.
  unsigned depth = 0;
  /// Once it is held, the table of each meganode whose entries it names. A dump needs them.
  std::map<MeganodeId, std::string> table_names;
  /// The client's, if the homes have yet to check them against its meganodes.
  std::optional<Rights> rights;
  std::unique_ptr<Holding> holding;

  /// Those on the keys of tables: first tables' records, then meganodes', and then entries.
  [[nodiscard]] std::span<TransactionStep> table_steps();
  /// Checks a step against what its key has, which is null if it is absent, and adds its result.
  /// Errors: kExists, kTooLarge.
  [[nodiscard]] Result<void> note_found(const TransactionStep& step, const Outcome* found,
                                        std::string_view value);
};

/// How long a shard may take to get the keys of steps that have this many bytes.
inline Duration time_to_hold(std::size_t bytes) {
  return std::chrono::seconds(1) + std::chrono::nanoseconds(100 * bytes);
}
/// The same for these steps, with the time to walk their ranges.
[[nodiscard]] Duration time_to_hold(std::span<const TransactionStep> steps);

/// Decodes steps from anywhere. Errors: kInvalidArgument, kTooLarge.
[[nodiscard]] Result<std::vector<TransactionStep>> decode_steps(std::string_view body);

/// What a home keeps under a reserved key, so that a transaction outlasts it. docs/formats.md has
/// the layout.
struct TransactionRecord {
  /// Version 1 has no steps on tables. A record without any still takes that one.
  static constexpr std::uint32_t kFormatVersion = 2;
  enum class Kind : std::uint32_t {
    kPrepared = 1,  ///< The home has promised these steps.
    kCommitted,     ///< The home has decided to commit, and not all the others have heard.
  };

  Kind kind = Kind::kPrepared;
  TransactionHead head;
  std::string_view steps;
};

[[nodiscard]] std::string record_key(TransactionRecord::Kind kind, std::uint64_t id);
[[nodiscard]] std::string encode_record(TransactionRecord::Kind kind, const TransactionHead& head,
                                        std::span<const TransactionStep> steps);
/// The result borrows from `value`. Errors: kProtocol.
[[nodiscard]] Result<TransactionRecord> decode_record(std::string_view value);

}  // namespace nessie::internal
