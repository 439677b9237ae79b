// How the allocator finds and leases spans: it reads a window of the block table, tries a
// compare-and-swap on those with free cells, and reads the side tables of the spans that it wins.

#include <algorithm>

#include "client/lease_allocator.h"
#include "client/node_connection.h"

namespace nessie::internal {
namespace {

constexpr std::size_t kMaxClaims = 64;
constexpr std::uint32_t kFirstWindow = 128;
constexpr std::uint32_t kLargestWindow = 4096;
/// A class that the limit on leases has turned away is left to the node for this long.
constexpr Duration kDeniedFor = std::chrono::milliseconds(10);

bool all_free(std::span<const BlockRecord> records) {
  return std::ranges::all_of(records, [](const BlockRecord& r) { return r.lease.bits() == 0; });
}

}  // namespace

Task<> LeaseAllocator::refill(unsigned class_number) {
  const Pin pin = link_.pin();
  const Pin counted(refills_);
  WaitGroup group(context_.scheduler, context_.deadline());
  FreeList& list = free_lists_[class_number];
  list.refilling = true;
  resize_target(list, size_class(class_number));

  if (spare_searches_.empty()) spare_searches_.emplace_back();
  Search search = std::move(spare_searches_.back());
  spare_searches_.pop_back();
  search.class_number = class_number;
  search.gained = 0;
  search.denied = false;
  search.ceiling = {.blocks = UINT32_MAX};

  if (!returning_.empty()) flush_returns();  // Until they are back, they count towards the limit.
  co_await find_spans(group, search);
  if (search.gained == 0) list.wanted = 0;  // Looking ahead is futile for now.
  if (search.gained == 0 && list.waiting > 0 && !search.denied && !nothing_to_return()) {
    if (role_ == Role::kClient && cheap_room_requests_ == 0) {
      context_.scheduler.spawn(request_cheap_room(class_number));
    }
    co_await drain(group);
    co_await find_spans(group, search);
  }
  if (search.gained == 0 && list.waiting > 0 && !search.denied) {
    co_await request_room(group, search);
  }
  if (search.denied && list.waiting > 0) list.denied_until = context_.scheduler.now() + kDeniedFor;

  spare_searches_.push_back(std::move(search));
  list.refilling = false;
  context_.scheduler.notify(&list);
}

void LeaseAllocator::resize_target(FreeList& list, const SizeClass& shape) {
  constexpr Duration kRapidRefill = std::chrono::milliseconds(20);
  const std::size_t budget = std::min(link_.layout().blocks * kBlockBytes / 128, 4 * kMiB);
  const std::size_t most = std::min<std::size_t>(budget / shape.footprint(), 1024);
  const Time now = context_.scheduler.now();
  if (now - list.refilled_at < kRapidRefill) list.wanted = 2 * list.wanted + 1;
  list.wanted = std::min(std::max<std::size_t>(list.wanted, shape.cells / 8), most);
  if (role_ != Role::kClient) list.wanted = 0;
  list.refilled_at = now;
}

Task<> LeaseAllocator::find_spans(WaitGroup& group, Search& search) {
  FreeList& list = free_lists_[search.class_number];
  const std::uint32_t open_blocks = link_.layout().open_blocks();

  if (role_ == Role::kClient && should_go_back(list, size_class(search.class_number))) {
    list.cursor = open_blocks;
  }
  // Scans the rest of the table, then all of it, and then all of it for any free cell.
  for (int passes = 0; passes < 3 && search.gained == 0 && !search.denied; ++passes) {
    if (list.cursor >= open_blocks) {
      list.cursor = 0;
      list.gained_bytes = list.passed_spans = 0;
      list.selective = passes < 2;
    }
    co_await scan_blocks(group, search, list.cursor, open_blocks);
  }
  if (search.gained == 0 && role_ == Role::kCompactorWithReserve) {
    co_await scan_blocks(group, search, open_blocks, link_.layout().all_blocks());
  }
  list.host_is_short = search.ceiling.blocks < open_blocks;
}

// Blocks that have never been used cost the node memory, so a client looks behind it again before
// it takes more, whoever has freed cells there. It does so only once it has gained enough since the
// last time to be worth reading the table for.
bool LeaseAllocator::should_go_back(FreeList& list, const SizeClass& shape) {
  if (list.cursor < list.turn_at) return false;
  const std::uint64_t worth = list.passed_spans * shape.blocks / 64 + list.cursor / 1024 + 4;
  if (list.gained_bytes >= worth * kBlockBytes) return true;
  list.turn_at = list.cursor + list.cursor / 32 + 8;
  return false;
}

Task<> LeaseAllocator::scan_blocks(WaitGroup& group, Search& search, std::uint32_t first,
                                   std::uint32_t end) {
  FreeList& list = free_lists_[search.class_number];
  const std::uint32_t blocks = size_class(search.class_number).blocks;
  for (std::uint32_t window = kFirstWindow; search.gained == 0 && !search.denied && link_.open();
       window = std::min(2 * window, kLargestWindow)) {
    if (first + blocks > end) {
      list.cursor = end;
      break;
    }
    search.records.resize(std::min(std::max(window, 4 * blocks), end - first));
    link_.read(group, Layout::lease_offset(first),
               std::as_writable_bytes(std::span(search.records)));
    link_.read(group, Layout::leased_count_offset(), storage_of(search.leased_count));
    link_.read(group, Layout::reach_offset(), storage_of(search.reach));
    link_.read(group, Layout::ceiling_offset(), storage_of(search.ceiling));
    const bool read = co_await group.wait();
    if (!read) break;
    if (first >= std::max<std::uint64_t>(search.reach, search.ceiling.blocks)) {
      list.cursor = end;
      break;
    }
    const std::size_t allowed = spans_allowed(search);
    search.denied = allowed == 0;
    first += static_cast<std::uint32_t>(choose(search, first, allowed));
    list.cursor = first;
    if (!search.claims.empty()) co_await claim(group, search);
  }
}

// A client counts its own free cells three times, so it takes a third of what the others have left
// at most. Clients that stop while they hold leases then still leave some for the next.
std::size_t LeaseAllocator::spans_allowed(const Search& search) const {
  if (context_.is_node()) return kMaxClaims;
  std::size_t free_bytes = 0;
  for (unsigned number = 0; number < free_lists_.size(); ++number) {
    if (free_lists_[number].cells == 0) continue;
    free_bytes += free_lists_[number].cells * size_class(number).footprint();
  }
  const std::int64_t limit = link_.layout().lease_limit();
  const std::int64_t room =
      limit - std::clamp<std::int64_t>(static_cast<std::int64_t>(search.leased_count), 0, limit) -
      2 * static_cast<std::int64_t>(free_bytes / kBlockBytes);
  const std::int64_t blocks = size_class(search.class_number).blocks;
  // A value that is large beside the limit itself must still be written, but is never leased ahead.
  const bool needed = free_lists_[search.class_number].waiting > 0;
  if (blocks > limit / 4) return needed && room > 0 ? 1 : 0;
  // The last quarter is kept for writers that wait, so that leasing ahead cannot starve them.
  const std::int64_t spare = room - limit / 4;
  if (spare < blocks) return needed && room >= blocks ? 1 : 0;
  return std::clamp<std::size_t>(spare / 3 / blocks, 1, kMaxClaims);
}

void LeaseAllocator::count_leases(WaitGroup& group, std::int64_t blocks, std::uint64_t& found) {
  if (blocks == 0 || context_.is_node()) return;
  link_.add(group, Layout::leased_count_offset(), static_cast<std::uint64_t>(blocks), found);
}

/// Fills `search.claims` from the window, and returns how many blocks it has dealt with.
std::size_t LeaseAllocator::choose(Search& search, std::uint32_t first, std::size_t max_claims) {
  FreeList& list = free_lists_[search.class_number];
  const SizeClass& shape = size_class(search.class_number);
  const std::span<const BlockRecord> records = search.records;
  // Eviction frees an eighth of each span, and compaction is to fill every one.
  const int share = link_.info().evicts != 0 ? 12 : 4;
  const unsigned least =
      list.selective && role_ == Role::kClient ? std::max(1, shape.cells / share) : 1;
  const std::size_t needed = std::max<std::size_t>({list.wanted, list.waiting, 1});
  search.claims.clear();
  std::size_t at = 0;
  for (std::size_t expected_cells = 0; at + shape.blocks <= records.size() &&
                                       expected_cells < needed &&
                                       search.claims.size() < max_claims;) {
    const LeaseWord word = records[at].lease;
    const bool fresh = first + at + shape.blocks <= search.ceiling.blocks &&
                       all_free(records.subspan(at, shape.blocks));
    unsigned cells = fresh ? shape.cells : 0;
    if (word.kind == LeaseWord::head(search.class_number).kind && word.owner == 0) {
      cells = shape.cells - records[at].cells_in_use();
      ++list.passed_spans;
    }
    if (cells < least) {
      // A gap that is too short at its start is too short all along.
      do {
        ++at;
      } while (word.bits() == 0 && at < records.size() && records[at].lease.bits() == 0);
      continue;
    }
    search.claims.push_back({.block = first + static_cast<std::uint32_t>(at),
                             .record = at,
                             .side = search.claims.size() * shape.cells,
                             .fresh = fresh});
    expected_cells += cells;
    at += shape.blocks;
  }
  return at;
}

// A fresh span's later blocks are claimed before its first, so a span never appears in part. If
// this client dies in between, the node finds its name in them.
Task<> LeaseAllocator::claim(WaitGroup& group, Search& search) {
  const SizeClass& shape = size_class(search.class_number);
  const std::uint64_t tail = LeaseWord::tail(link_.owner()).bits();
  search.found.resize(search.records.size());
  search.side_words.assign(search.claims.size() * shape.cells, 0);

  const std::uint32_t end = search.claims.back().block + shape.blocks;
  if (const std::uint64_t more = Layout::reach_needed(search.reach, end); more != 0) {
    link_.add(group, Layout::reach_offset(), more, search.reach);
  }
  for (Claim& claim : search.claims) queue_claim(group, search, claim, true);
  bool answered = co_await group.wait();
  if (!answered) co_return;
  for (Claim& claim : search.claims) queue_claim(group, search, claim, false);
  count_leases(group, std::ssize(search.claims) * shape.blocks, search.leased_count);
  answered = co_await group.wait();
  if (!answered) co_return;
  // Others may have used the room up since the count was read.
  search.denied = !context_.is_node() &&
                  static_cast<std::int64_t>(search.leased_count) >= link_.layout().lease_limit();

  for (Claim& claim : search.claims) {
    claim.won =
        claim.won && search.found[claim.record] == search.records[claim.record].lease.bits();
    if (claim.won && !claim.fresh) {
      link_.read(
          group, link_.layout().block_offset(claim.block),
          std::as_writable_bytes(std::span(search.side_words).subspan(claim.side, shape.cells)));
    }
    for (std::uint32_t i = 1; claim.fresh && !claim.won && i < shape.blocks; ++i) {
      std::uint64_t& found = search.found[claim.record + i];
      if (found == 0) link_.swap(group, Layout::lease_offset(claim.block + i), tail, 0, found);
    }
  }
  count_leases(group, -std::ranges::count(search.claims, false, &Claim::won) * shape.blocks,
               search.leased_count);
  answered = co_await group.wait();
  for (const Claim& claim : search.claims) {
    if (!answered || !claim.won) continue;
    add_lease(search, claim);
    if (claim.fresh && search.ceiling.notice_blocks != 0) {
      link_.uses().note_blocks(claim.block, claim.block + shape.blocks,
                               search.ceiling.notice_blocks);
    }
  }
}

void LeaseAllocator::queue_claim(WaitGroup& group, Search& search, Claim& claim, bool tails) {
  const std::uint32_t blocks = claim.fresh ? size_class(search.class_number).blocks : 1;
  for (std::uint32_t i = 1; i < blocks; ++i) {
    std::uint64_t& found = search.found[claim.record + i];
    if (tails) {
      link_.swap(group, Layout::lease_offset(claim.block + i), 0,
                 LeaseWord::tail(link_.owner()).bits(), found);
    } else if (found != 0) {
      claim.won = false;
    }
  }
  if (tails || !claim.won) return;
  const LeaseWord seen = search.records[claim.record].lease;
  const LeaseWord mine = claim.fresh ? LeaseWord::head(search.class_number) : seen;
  link_.swap(group, Layout::lease_offset(claim.block), seen.bits(),
             mine.owned_by(link_.owner()).bits(), search.found[claim.record]);
}

void LeaseAllocator::add_lease(Search& search, const Claim& claim) {
  if (spare_leases_.empty()) spare_leases_.push_back(&leases_.emplace_back());
  Lease& lease = *spare_leases_.back();
  spare_leases_.pop_back();

  const unsigned cells = size_class(search.class_number).cells;
  lease.free_cells.resize(cells);
  std::size_t free = 0;
  for (unsigned cell = cells; cell-- > 0;) {
    lease.free_cells[free] = static_cast<std::uint16_t>(cell);
    free += static_cast<std::size_t>(search.side_words[claim.side + cell] == 0);
  }
  lease.free_cells.resize(free);

  const BlockRecord& record = search.records[claim.record];
  lease.block = claim.block;
  lease.returned = claim.fresh ? LeaseWord::head(search.class_number) : record.lease;
  lease.held = lease.returned.owned_by(link_.owner());
  lease.returned.filled = static_cast<std::uint16_t>(record.freed + cells - free);
  if (free == 0 || search.denied) {
    lease.free_cells.clear();
    returning_.push_back(&lease);
    return;
  }
  FreeList& list = free_lists_[search.class_number];
  list.leases.push(&lease);
  list.cells += free;
  search.gained += free;
  list.gained_bytes += free * size_class(search.class_number).footprint();
}

// A writer that can reuse only its own retired cells waits out a grace period again and again,
// perhaps while other classes hold free memory. Nobody waits for this, since the node may be
// stopped.
Task<> LeaseAllocator::request_cheap_room(unsigned class_number) {
  const Pin pin = link_.pin();
  const Pin asking(cheap_room_requests_);
  WaitGroup group(context_.scheduler, context_.deadline());
  const MakeRoomRequest request{.size_class = class_number, .only_if_cheap = 1};
  co_await link_.call(group, request);
}

Task<> LeaseAllocator::request_room(WaitGroup& group, Search& search) {
  FreeList& list = free_lists_[search.class_number];
  if (role_ != Role::kClient) {
    ++list.refusals;
    co_return;
  }
  return_leases();
  co_await drain(group);
  link_.uses().send();  // The node may be about to choose what to evict.
  const MakeRoomRequest request{.size_class = search.class_number};
  const Result<NoFields> made = co_await link_.call(group, request);
  if (!made && made.error().code() == Errc::kNoMemory) {
    ++list.refusals;
  } else {
    co_await find_spans(group, search);
  }
}

}  // namespace nessie::internal
