#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "client/context.h"
#include "protocol/table.h"
#include "protocol/transaction.h"

namespace nessie::internal {

/// How much of a key a transaction has read, or has to.
enum class ReadDepth : std::uint8_t { kNothing, kHeader, kValue };

/// What a read found. Two that are equal show that the key did not change between them, unless
/// both numbers are 0.
struct KeyStamp {
  Version version = kNoVersion;
  std::uint64_t absence = 0;  ///< As `RunOptions::absence`.

  bool operator==(const KeyStamp&) const = default;
};

struct KeyProgress {
  std::uint64_t hash = 0;
  /// The key as the transaction sees it, with its own writes. The version may be `kNoVersion`.
  Outcome current;
  KeyStamp seen;                  ///< As it was in the store, once it has been read.
  Version expected = kNoVersion;  ///< The same, as a step gives it.
  ReadDepth read = ReadDepth::kNothing;
  /// Above `kNothing`, the transaction depends on `seen`, and the commit has to check it.
  ReadDepth needed = ReadDepth::kNothing;
  bool in_table = false;  ///< Then its name is an encoded `NamedKey`.
  bool hinted = false;
  bool queued = false;
  bool overwritten = false;  ///< A blind write is planned, so later operations need no read.
  bool written = false;
  bool from_snapshot = false;
};

struct TransactionKey : KeyProgress {
  /// A key that was read does not expire meanwhile: if it does in the store, the commit fails.
  [[nodiscard]] bool present() const {
    return current.version != kNoVersion &&
           !(written && current.expiry != kNever && current.expiry <= expires_in({}));
  }
  [[nodiscard]] bool is_checked() const {
    return needed != ReadDepth::kNothing && read != ReadDepth::kNothing;
  }
  /// Erasing a key that was seen to be absent changes nothing.
  [[nodiscard]] bool changes() const {
    return written &&
           (current.version != kNoVersion || !is_checked() || seen.version != kNoVersion);
  }
  /// Nothing if it is to take the store's default.
  [[nodiscard]] std::optional<Scheme> scheme() const {
    return code_of(current.scheme) == kNoSchemeGiven ? std::nullopt : std::optional(current.scheme);
  }
  /// Nothing too if it only keeps the one that it was read with.
  [[nodiscard]] std::optional<Scheme> scheme_asked_for() const {
    const Outcome unchanged{.version = seen.version, .scheme = current.scheme};
    const bool kept = seen.version != kNoVersion && expected == expectation_of(unchanged);
    return kept ? std::nullopt : scheme();
  }

  std::string name;
  std::string value;
};

/// A range of a table that a transaction depends on, with what the store had there.
struct RangeRead {
  struct Entry {
    Version version = 0;
    std::size_t key_bytes = 0;
  };

  std::string table;
  std::string low;
  std::optional<std::string> high;  ///< Excluded.
  std::vector<Entry> entries{};
  std::string keys{};  ///< Those of the entries, one after the other.
};

/// An operation on the key of this name in a transaction's state, or in a dump. It borrows the
/// name.
inline Operation on_named_key(Operation operation) {
  if (table_key_kind(operation.key) != TableKeyKind::kNamed) return operation;
  const NamedKey named = NamedKey::of(operation.key);
  operation.table = named.table;
  operation.key = named.key;
  return operation;
}

/// What one attempt at a transaction has read and written. It does no I/O: operations are planned,
/// somebody reads the keys in `queue`, and then they are applied. A reference to a key lasts until
/// another is added.
class TransactionState {
 public:
  /// Empties it, for the store of `context`.
  void open(Context& context);
  [[nodiscard]] bool belongs_to(const Context& context) const {
    return key_seed_ == context.key_seed;
  }
  void clear();
  /// It changes whenever the state is emptied.
  [[nodiscard]] std::uint64_t attempt() const { return attempt_; }

  /// Queues whatever `operation` has to read.
  void plan(const Operation& operation);
  /// Queues the key, unless it has been read to this depth or written.
  void require(std::string_view name, ReadDepth depth);
  /// Queues a key that may be needed. That alone causes no conflict and no error.
  void hint(std::string_view name) { hint(Operation::inspect(name)); }
  /// The same for the key of `read`.
  void hint(const Operation& read);
  /// Whether something that was planned or required has yet to be read.
  [[nodiscard]] bool must_read() const { return must_read_ && !failure_; }

  /// Fills the result of an operation that has been planned, once its key has been read.
  void apply(Operation& operation);
  /// Erases the key if it is there, without reading it.
  void erase_unread(std::string_view name, std::optional<std::string_view> table = {});
  void discard_writes() { discarded_ = true; }

  /// Null if the hashed key has not been mentioned.
  [[nodiscard]] const TransactionKey* find(std::string_view name) const;
  [[nodiscard]] std::span<TransactionKey> keys() { return std::span(keys_).first(size_); }
  [[nodiscard]] bool writes(const TransactionKey& key) const {
    return key.changes() && !discarded_ && !failure_;
  }

  /// Of the table's keys within `bounds` that have been put or erased, the least, or with `reverse`
  /// the greatest. Null if there is none.
  [[nodiscard]] const TransactionKey* first_write(std::string_view table, const Bounds& bounds,
                                                  bool reverse);
  /// Gives its position among `ranges`, or nothing if the transaction has failed.
  [[nodiscard]] std::optional<std::size_t> add_range(std::string_view table, const Bounds& bounds);
  void note_entry(std::size_t range, const TableEntry& entry);
  [[nodiscard]] std::span<RangeRead> ranges() { return ranges_; }
  [[nodiscard]] bool uses_tables() const { return uses_tables_; }

  /// Fails every later operation, and the commit. The first error stays.
  void fail_with(Error error);
  [[nodiscard]] const std::optional<Error>& failure() const { return failure_; }

  // For whoever reads.

  /// The positions in `keys` of those to be read.
  [[nodiscard]] const std::vector<std::uint32_t>& queue() const { return queue_; }
  /// Records a read, whose value is in `key.value` if `depth` says so.
  void record(TransactionKey& key, const Outcome& found, ReadDepth depth, std::uint64_t absence);
  void clear_queue();
  [[nodiscard]] std::size_t bytes_read() const { return bytes_read_; }
  /// Whether two reads of one key have differed.
  [[nodiscard]] bool conflicted() const { return conflicted_; }

 private:
  [[nodiscard]] std::size_t slot_of(std::string_view name, std::uint64_t hash) const;
  /// Null if the transaction has failed.
  TransactionKey* add(std::string_view key, std::optional<std::string_view> table = {});
  /// Counts one more key against the limits, and returns whether the transaction goes on.
  [[nodiscard]] bool count_key(std::size_t bytes);
  void grow_table();
  void enqueue(TransactionKey& key);
  void require(TransactionKey& key, ReadDepth depth);
  [[nodiscard]] Result<Outcome> write(TransactionKey& key, const Operation& operation);
  void set_written(TransactionKey& key, const Outcome& outcome, std::string_view value);

  std::uint64_t key_seed_ = 0;
  bool has_schemes_ = false;
  Random random_{0};

  std::vector<TransactionKey> keys_;  ///< Those past `size_` only keep their memory for reuse.
  std::size_t size_ = 0;
  /// Open addressing: 0, or one more than a position in `keys_`.
  std::vector<std::uint32_t> table_ = std::vector<std::uint32_t>(16);
  std::vector<std::uint32_t> queue_;
  std::vector<RangeRead> ranges_;
  std::size_t counted_keys_ = 0;  ///< With the ranges and their entries.
  /// The positions of the tables' keys that are written. They are put in order when a cursor asks.
  std::vector<std::uint32_t> unordered_writes_;
  std::map<std::string, std::uint32_t, std::less<>> ordered_writes_;
  std::string named_;
  std::uint64_t attempt_ = 0;
  bool uses_tables_ = false;
  std::size_t bytes_read_ = 0;
  std::size_t step_bytes_ = 0;  ///< Of a request with a step for every key.
  bool must_read_ = false;
  bool conflicted_ = false;
  bool discarded_ = false;
  std::optional<Error> failure_;
};

}  // namespace nessie::internal
