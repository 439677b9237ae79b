#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <vector>

#include "rbmq/common/types.h"

namespace rbmq::internal::groups {

/// Where a record lies in its topic.
struct Place {
  std::uint32_t partition = 0;
  Offset offset = 0;
  friend auto operator<=>(const Place&, const Place&) = default;
};

/// What is stored about the deliveries of a record. The counts stop at their largest value.
struct Attempts {
  Millis due = 0;  ///< It is not delivered before this time.
  std::uint16_t deliveries = 0;
  std::uint16_t failures = 0;
  /// How often its member was lost, with nothing to show that this record was the cause.
  std::uint8_t suspicions = 0;
  std::uint8_t timeouts = 0;
  friend bool operator==(const Attempts&, const Attempts&) = default;
};

/// A record that a group has read, and has not finished.
struct Unfinished {
  enum class Stage : std::uint8_t { kWaiting, kBuffered, kHeld, kDeadLettering, kFinished };

  Offset offset = 0;
  Attempts attempts{};

  // These are not stored. The last three mean something only while a member holds it.
  Stage stage = Stage::kWaiting;
  std::uint32_t bytes = 0;
  std::uint64_t holder = 0;
  std::uint64_t sequence = 0;  ///< Counts the holder's deliveries.
};

/// Which records of a topic one group has finished: in each partition, all before its `end` but for
/// those that are listed. So its size follows what is open, and never the backlog.
///
/// The list is stored in pages, and a change rewrites only its page. Each page has a slot, which is
/// its key in the state topic. Slots are used again, so that compaction has few keys to keep.
class AckState {
 public:
  static constexpr std::size_t kPageRecords = 256;
  static constexpr std::uint32_t kMaxSlots = 1 << 17;
  /// The end of a partition of which nothing has been read. The group starts at its oldest record.
  static constexpr Offset kUnread = -1;

  /// Receives what must be stored, which is one atomic write.
  class Sink {
   public:
    virtual ~Sink() = default;
    virtual void put_end(std::uint32_t partition, Offset end) = 0;
    /// It leaves out those that are finished. At least one is not.
    virtual void put_page(std::uint32_t slot, std::uint32_t partition,
                          std::span<const Unfinished> records) = 0;
    virtual void erase_end(std::uint32_t partition) = 0;
    virtual void erase_page(std::uint32_t slot) = 0;
  };

  struct Progress {
    Offset first_unfinished = 0;
    Offset end = 0;
    std::size_t unfinished = 0;
  };

  AckState() = default;
  AckState(AckState&&) noexcept = default;
  AckState& operator=(AckState&&) noexcept = default;

  /// How many records are listed.
  [[nodiscard]] std::size_t size() const { return size_; }
  /// By partition, as far as the last that has been read.
  [[nodiscard]] std::vector<Offset> ends() const;
  [[nodiscard]] Progress progress(std::uint32_t partition) const;

  // A pointer or reference to a record is valid until the next `add`, `set_end` or `collect`.

  /// Lists a record, or returns null if it is before the end. Offsets that it passes over count as
  /// finished. The caller keeps `size` below `kMaxSlots`.
  Unfinished* add(Place place);
  /// False from a `set_end` that has moved backwards until the next `collect`.
  [[nodiscard]] bool can_add() const { return can_add_; }
  /// Null unless it is listed. Its page will be stored again, since the caller may change it.
  [[nodiscard]] Unfinished* edit(Place place);
  /// Returns false if it was not listed.
  bool finish(Place place);
  /// Visits every listed record. `visit` returns whether it has changed the `attempts`.
  void for_each(const std::function<bool(Place, Unfinished&)>& visit);
  /// Moves the end either way. Records at or past it are forgotten, and will be read as new.
  void set_end(std::uint32_t partition, Offset end);

  /// Gives all that has changed since the last call.
  void collect(Sink& sink);
  /// Erases all that `collect` has stored.
  void collect_erasure(Sink& sink) const;

  // Loading, with the ends first and the slots in order.
  void restore_end(std::uint32_t partition, Offset end);
  /// `records` are in order, and there is one. Returns false if they overlap others or the end.
  [[nodiscard]] bool restore_page(std::uint32_t slot, std::uint32_t partition,
                                  std::vector<Unfinished> records);

 private:
  static constexpr std::uint32_t kNoSlot = UINT32_MAX;

  struct Page {
    std::vector<Unfinished> records;  ///< By offset. Finished ones stay until `collect`.
    std::size_t unfinished = 0;
    std::uint32_t slot = kNoSlot;
    bool changed = false;
  };
  using Pages = std::map<Offset, Page>;  ///< Each has the records from its key to the next.

  struct Partition {
    std::uint32_t index = 0;
    Offset end = kUnread;
    bool changed = false;
    Pages pages;
  };

  struct Found {
    Page* page = nullptr;
    Unfinished* record = nullptr;
  };

  Partition& touch(std::uint32_t partition);
  void touch(Partition& partition, Pages::iterator page);
  [[nodiscard]] Found find(Place place);

  std::map<std::uint32_t, Partition> partitions_;
  std::size_t size_ = 0;
  bool can_add_ = true;
  std::vector<Partition*> changed_ends_;
  std::vector<std::pair<Partition*, Pages::iterator>> changed_pages_;
  std::vector<std::uint32_t> free_slots_;
  std::uint32_t slots_ = 0;
};

}  // namespace rbmq::internal::groups
