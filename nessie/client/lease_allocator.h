#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "client/context.h"
#include "format/layout.h"

namespace nessie::internal {

class LeaseAllocator;
class NodeConnection;

/// A span, or run of blocks cut into cells of one size, in which only this session may allocate.
struct Lease {
  std::uint32_t block = 0;
  LeaseWord held;      ///< The word in the block table.
  LeaseWord returned;  ///< What to leave there.
  unsigned cells_out = 0;
  std::vector<std::uint16_t> free_cells;
};

/// A cell whose entry is not yet published. It keeps its span leased, which is what keeps the
/// sweeper away from it. Unless `disown` is called, destroying it retires the entry.
class Cell {
 public:
  Cell() = default;
  Cell(NodeConnection& link, Lease& lease, CellAddress place, std::uint64_t stamp);
  Cell(Cell&& other) noexcept { *this = std::move(other); }
  Cell& operator=(Cell&& other) noexcept;
  ~Cell() { reset(); }

  explicit operator bool() const { return lease_ != nullptr; }
  void reset() {
    if (lease_ != nullptr) release();
  }
  /// The index points to the entry, or may.
  void disown() { stamp_ = 0; }
  void note_expiry() { lease_->returned.expiring = 1; }
  /// The epoch that the key's home gives to the cell's node.
  void set_epoch(std::uint64_t epoch) { epoch_ = epoch; }

  [[nodiscard]] std::uint64_t epoch() const { return epoch_; }
  [[nodiscard]] NodeConnection& link() const { return *link_; }
  [[nodiscard]] CellAddress place() const { return place_; }
  [[nodiscard]] std::uint64_t stamp() const { return stamp_; }

 private:
  void release();

  NodeConnection* link_ = nullptr;
  Pin pin_;
  Lease* lease_ = nullptr;
  CellAddress place_;
  std::uint64_t stamp_ = 0;
  std::uint64_t epoch_ = 0;
};

/// One session's allocator for one node's memory. It leases spans by compare-and-swap on the
/// node's block table, ahead of need, and frees entries once no reader can still be using them.
/// The node's CPU is needed only when memory has to move between size classes.
class LeaseAllocator {
 public:
  /// The node's own allocator for compaction cannot ask the node for room. It may use the reserve.
  enum class Role : std::uint8_t { kClient, kCompactor, kCompactorWithReserve };

  LeaseAllocator(Context& context, NodeConnection& link) : context_(context), link_(link) {}

  /// A free cell that is already leased, or none. The caller must write its side word.
  Cell take(unsigned class_number);
  /// The same, leasing more if need be. Errors: kNoMemory, kPeerLost, kTimeout, and
  /// kWouldBlock if clients have leased all that they may, so that the node must do the writing.
  Task<Result<Cell>> obtain(WaitGroup& group, unsigned class_number);

  /// Frees an entry that nothing points to, once the grace period has passed.
  void retire(CellAddress place, std::uint64_t stamp) {
    retired_.push({place, stamp});
    unbatched_weight_ += place.shape().cell_bytes + kEntryWeight;
  }

  /// Whether enough has been retired to be worth calling `flush_returns` before the next tick.
  [[nodiscard]] bool should_flush_returns() const { return unbatched_weight_ >= kBatchWeight; }
  /// Sends the retirements that are due and the leases that are used up.
  void flush_returns();
  /// Gives up free cells: all of them, or those of the classes not used since the last such call.
  void return_leases(bool only_idle = false);
  /// Waits until what was retired or given up before the call is back with the node.
  Task<> drain(WaitGroup& group);

  [[nodiscard]] bool nothing_to_return() const {
    return retired_.empty() && returning_.empty() && !sending_;
  }
  [[nodiscard]] bool holds_nothing() const {
    return nothing_to_return() && leases_.size() == spare_leases_.size() && refills_ == 0;
  }
  void set_role(Role role) { role_ = role; }

 private:
  friend class Cell;
  static constexpr std::size_t kEntryWeight = 4 * kKiB;
  static constexpr std::size_t kBatchWeight = 64 * kEntryWeight;

  /// The leased free cells of one size class.
  struct FreeList {
    Queue<Lease*> leases;
    std::size_t cells = 0;
    std::size_t wanted = 0;  ///< Grows while refills follow each other closely.
    std::uint32_t cursor = 0;
    std::uint32_t turn_at = 0;  ///< Where the cursor next considers going back to the start.
    // Since it last did:
    std::uint64_t gained_bytes = 0;
    std::uint64_t passed_spans = 0;  ///< Of this class.
    Time refilled_at;
    Time denied_until;  ///< The limit on leases left no room for this class a moment ago.
    unsigned waiting = 0;
    unsigned refusals = 0;
    bool refilling = false;
    bool selective = true;  ///< Skips spans that are nearly full.
    bool used = false;
    bool host_is_short = false;  ///< As of the last search.
  };
  struct Retired {
    CellAddress place;
    std::uint64_t stamp = 0;
  };
  /// Entries up to number `count` may be freed at `due`.
  struct Batch {
    std::uint64_t count = 0;
    Time due;
  };
  struct Claim {
    std::uint32_t block = 0;
    std::size_t record = 0;  ///< Its first in `Search::records` and `Search::found`.
    std::size_t side = 0;    ///< Its first in `Search::side_words`.
    bool fresh = false;
    bool won = true;
  };
  /// Working memory of a refill, kept so that the next allocates nothing.
  struct Search {
    unsigned class_number = 0;
    std::size_t gained = 0;
    std::uint64_t leased_count = 0;  ///< The node's count of leased blocks, as last seen.
    std::uint64_t reach = 0;
    Ceiling ceiling;
    bool denied = false;  ///< By the limit on leases.
    std::vector<BlockRecord> records;
    std::vector<std::uint64_t> found;
    std::vector<std::uint64_t> side_words;
    std::vector<Claim> claims;
  };

  // lease_allocator_spans.cc
  Task<> refill(unsigned class_number);
  Task<> find_spans(WaitGroup& group, Search& search);
  [[nodiscard]] static bool should_go_back(FreeList& list, const SizeClass& shape);
  Task<> scan_blocks(WaitGroup& group, Search& search, std::uint32_t first, std::uint32_t end);
  [[nodiscard]] std::size_t spans_allowed(const Search& search) const;
  std::size_t choose(Search& search, std::uint32_t first, std::size_t max_claims);
  Task<> claim(WaitGroup& group, Search& search);
  void queue_claim(WaitGroup& group, Search& search, Claim& claim, bool tails);
  void add_lease(Search& search, const Claim& claim);
  void count_leases(WaitGroup& group, std::int64_t blocks, std::uint64_t& found);
  Task<> request_room(WaitGroup& group, Search& search);
  Task<> request_cheap_room(unsigned class_number);
  void resize_target(FreeList& list, const SizeClass& shape);

  // lease_allocator.cc
  Task<> send_returns();
  [[nodiscard]] bool has_due();

  Context& context_;
  NodeConnection& link_;
  Role role_ = Role::kClient;
  std::vector<FreeList> free_lists_;
  std::deque<Lease> leases_;
  std::vector<Lease*> spare_leases_;
  std::vector<Lease*> returning_;
  std::vector<Search> spare_searches_;
  unsigned refills_ = 0;
  unsigned cheap_room_requests_ = 0;

  Queue<Retired> retired_;
  Queue<Batch> batches_;
  std::uint64_t freed_count_ = 0;
  std::size_t unbatched_weight_ = 0;
  bool sending_ = false;
  std::vector<std::uint64_t> ignored_;
};

}  // namespace nessie::internal
