#pragma once

#include <optional>
#include <string>

#include "shard/meganode_context.h"

namespace nessie::internal {

/// Passes the keys at one end of a meganode of this shard to the meganode beyond that end.
struct Transfer {
  enum class Kind : std::uint8_t {
    kSplit,   ///< Some keys go to a new meganode, or with `bytes` of 0 only the empty end.
    kUnload,  ///< The same, but it never passes more than `bytes`.
    kMove,    ///< All go to a new meganode.
    kMerge,   ///< All go to one that exists.
  };

  Kind kind = Kind::kSplit;
  MeganodeId source = 0;
  MeganodeId target = 0;
  bool upwards = true;      ///< The greatest keys go first, and the target follows the source.
  std::uint64_t bytes = 0;  ///< Of entries. It ends after about so many, even if it is not done.
  std::uint64_t slice_bytes = 0;

  [[nodiscard]] bool ends_source() const { return kind == Kind::kMove || kind == Kind::kMerge; }
};

/// A table's record, with what a transaction expects of it.
struct TableVersion {
  std::string name;
  TableRecord record;
  RecordStatus status;
  std::size_t encoded_bytes = 0;
};

/// Which writers of a shard's tables are to wait, and until when.
class WriterHold {
 public:
  /// Less than a request waits at its home, so no writer is refused for this alone.
  static constexpr Duration kLongest = std::chrono::milliseconds(400);

  /// Holds those of one meganode, or with 0 of none.
  void set_meganode(MeganodeId id, Time now) {
    released_ = released_ || meganode_ != 0;
    meganode_ = id;
    meganode_until_ = now + kLongest;
  }
  void set_all(bool held, Time now) {
    released_ = released_ || (all_ && !held);
    all_ = held;
    all_until_ = now + kLongest;
  }

  [[nodiscard]] bool holds(MeganodeId id, Time now) const {
    return (id == meganode_ && now < meganode_until_) || (all_ && now < all_until_);
  }
  [[nodiscard]] bool holds_any() const { return meganode_ != 0 || all_; }
  [[nodiscard]] bool holds_all() const { return all_; }
  /// Whether it has let any go on since the last call.
  [[nodiscard]] bool has_released() { return std::exchange(released_, false); }

 private:
  MeganodeId meganode_ = 0;
  Time meganode_until_{};
  bool all_ = false;
  Time all_until_{};
  bool released_ = false;
};

/// Carries transfers out, one at a time and a slice at a time. Each slice is a transaction that
/// leaves a valid table, so a transfer may stop anywhere.
class MeganodeMover {
 public:
  /// A table whose record is this long gets no more meganodes.
  static constexpr std::size_t kMaxTableRecordBytes = kMiB;
  /// A longer entry does not fit a transaction along with the records, so it stays where it is.
  static constexpr std::size_t kMaxMovedEntryBytes = kMaxTransactionBytes - 4 * kMiB;

  /// Both must outlive it.
  MeganodeMover(MeganodeContext& context, WriterHold& hold) : context_(context), hold_(hold) {}

  /// The table that a meganode of this shard is in. Errors: kPeerLost, kLost, those of decoding.
  Task<Result<TableVersion>> read_table_of(MeganodeId id);
  /// Errors, after any number of slices: kNoMemory, kTooLarge (the next entry cannot be moved),
  /// kLimit, kAborted (the meganodes have changed otherwise), and those of a transaction.
  Task<Result<void>> run(Transfer transfer, TableVersion table);

 private:
  /// The entries of one transaction.
  struct Slice {
    std::string steps;
    RangeDigest digest;
    std::uint64_t keys = 0;
    std::uint64_t bytes = 0;
    /// Where the two meganodes meet afterwards. Nothing if the source ends.
    std::optional<std::string> boundary;
  };
  /// A transfer under way.
  struct Progress {
    Transfer transfer;
    TableVersion table;
    bool target_exists = false;
    std::optional<std::string> boundary{};  ///< Where its last slice left that.
    bool done = false;
  };

  Task<Result<void>> move_slice(Progress& progress);
  Task<Result<void>> commit_slice(Progress& progress, const ShardAnswer& target);
  [[nodiscard]] static Result<std::size_t> locate(const Progress& progress);
  [[nodiscard]] Result<Slice> take_slice(const Transfer& transfer, const MeganodeRecord& source);
  void add_entry(Slice& slice, const Transfer& transfer, const Item& item, std::string_view key);
  [[nodiscard]] TableVersion add_records(Slice& slice, const Progress& progress,
                                         std::size_t position, Version source, Version target);
  void note_committed(Progress& progress, Slice& slice);

  MeganodeContext& context_;
  WriterHold& hold_;
  std::string key_;
};

}  // namespace nessie::internal
