#include "direct/usage_counter.h"

#include <algorithm>

namespace nessie::internal {
namespace {

constexpr std::uint64_t kCountedSlotsPerSlice = 16384;
constexpr std::uint32_t kCountedBlocksPerSlice = 64;
/// A holder that takes longer has all its values counted, so that it cannot hold the answer up.
constexpr Duration kFetchTimeout = std::chrono::seconds(1);

/// A span's leaseholder says only on returning it whether anything there expires.
bool may_expire(LeaseWord lease) { return lease.expiring != 0 || lease.owner != 0; }

bool has_passed(std::uint64_t expiry_word, Expiry now) {
  return static_cast<std::int64_t>(expiry_word) <= now.time_since_epoch().count();
}

}  // namespace

UsageCounter::UsageCounter(SpanProcessor& spans, SegmentKeeper& segments)
    : spans_(spans), segments_(segments), holders_(spans.context().nodes()) {}

void UsageCounter::request(Callback done) {
  waiting_.push_back(std::move(done));
  spans_.context().scheduler.notify(&waiting_);
}

NodeStatistics UsageCounter::latest() const {
  ShardMemory& memory = spans_.memory();
  NodeStatistics statistics = memory.counts;
  statistics.keys = counted_.keys;
  statistics.slots = memory.slots();
  statistics.memory_bytes = memory.layout().blocks * kBlockBytes;
  statistics.entries = counted_.entries;
  statistics.used_bytes = counted_.used_bytes;
  statistics.leased_bytes = counted_.leased_bytes;
  statistics.lost = memory.losses().total();
  statistics.lost_keys = memory.losses().lost_keys();
  statistics.wiped = memory.losses().wiped() ? 1 : 0;
  return statistics;
}

Task<> UsageCounter::serve() {
  WaitGroup group(spans_.context().scheduler, Time::max());
  for (;;) {
    while (waiting_.empty()) co_await group.wait_for(&waiting_);
    const std::vector<Callback> callers = std::exchange(waiting_, {});
    NodeStatistics counted;
    Pin shape = segments_.pin_shape();
    while (segments_.resizing()) co_await group.sleep(std::chrono::microseconds(100));
    const std::uint64_t slots = spans_.memory().slots();
    for (std::uint64_t first = 0; first < slots; first += kCountedSlotsPerSlice) {
      const std::uint64_t keys =
          co_await count_keys(first, std::min(slots, first + kCountedSlotsPerSlice));
      counted.keys += keys;
      co_await group.sleep({});
    }
    shape = {};
    for (Holder& holder : holders_) holder.block_table = nullptr;
    for (std::uint32_t first = 0; first < spans_.memory().reach();
         first += kCountedBlocksPerSlice) {
      spans_.memory().count_spans(first, first + kCountedBlocksPerSlice, counted);
      co_await group.sleep({});
    }
    counted_ = counted;
    for (const Callback& done : callers) done(latest());
  }
}

Task<std::uint64_t> UsageCounter::count_keys(std::uint64_t first, std::uint64_t end) {
  const ShardMemory& memory = spans_.memory();
  const Expiry now = expires_in({});
  std::uint64_t keys = 0;
  for (std::uint64_t slot = first; slot < end; ++slot) {
    const Slot word = segments_.word_behind(slot);
    if (word.empty()) continue;
    const unsigned node = spans_.context().format.node(word);
    if (node >= holders_.size() || word.epoch() != memory.view(node).epoch()) continue;
    const CellAddress place = word.place();
    if (node != memory.number()) {
      holders_[node].places.push_back(place);
    } else if (memory.layout().holds(place) && may_expire(memory.record(place.block).lease) &&
               has_passed(memory.expiry_word(place), now)) {
      continue;
    }
    ++keys;
  }
  for (unsigned node = 0; node < holders_.size(); ++node) {
    if (holders_[node].places.empty()) continue;
    const std::uint64_t expired = co_await count_expired_at(node);
    keys -= expired;
    holders_[node].places.clear();
  }
  co_return keys;
}

Task<std::uint64_t> UsageCounter::count_expired_at(unsigned node) {
  constexpr std::size_t kRecordWords = sizeof(BlockRecord) / sizeof(std::uint64_t);
  Holder& holder = holders_[node];
  NodeConnection* const link = spans_.cluster().link(node);
  if (link == nullptr || holder.fetching) co_return 0;
  const Pin pin = link->pin();
  const Layout& layout = link->layout();
  // Only the part of the table that is in use has pages, and reading the rest would commit it.
  std::erase_if(holder.places, [&](CellAddress place) { return !layout.holds(place); });
  std::size_t blocks = 0;
  for (const CellAddress place : holder.places)
    blocks = std::max<std::size_t>(blocks, place.block + 1);
  if (blocks == 0) co_return 0;
  if (!holder.block_table || holder.block_table->words_each < blocks * kRecordWords) {
    holder.block_table = std::make_shared<Fetch>();
    holder.block_table->offsets.push_back(Layout::lease_offset(0));
    holder.block_table->words_each =
        std::min<std::size_t>(blocks + blocks / 4, layout.all_blocks()) * kRecordWords;
    co_await fetch_from(*link, holder.block_table);
  }
  if (!holder.block_table->succeeded) co_return 0;
  const std::vector<std::uint64_t>& table = holder.block_table->words;

  const auto expiries = std::make_shared<Fetch>();
  for (const CellAddress place : holder.places) {
    if (may_expire(std::bit_cast<LeaseWord>(table[place.block * kRecordWords]))) {
      expiries->offsets.push_back(layout.entry_offset(place) + offsetof(EntryHeader, expiry_ms));
    }
  }
  co_await fetch_from(*link, expiries);
  if (!expiries->succeeded) co_return 0;
  const Expiry now = expires_in({});
  co_return std::ranges::count_if(expiries->words,
                                  [now](std::uint64_t word) { return has_passed(word, now); });
}

// A read cannot be abandoned without closing its link, so it goes on in a task of its own.
Task<> UsageCounter::fetch_from(NodeConnection& link, std::shared_ptr<Fetch> fetch) {
  WaitGroup group(spans_.context().scheduler, Time::max());
  spans_.context().scheduler.spawn(run_fetch(link, fetch));
  if (holders_[link.number()].fetching) co_await group.sleep(kFetchTimeout, fetch.get());
}

Task<> UsageCounter::run_fetch(NodeConnection& link, std::shared_ptr<Fetch> fetch) {
  const Pin pin = link.pin();
  WaitGroup group(spans_.context().scheduler, Time::max());
  holders_[link.number()].fetching = true;
  fetch->words.resize(fetch->offsets.size() * fetch->words_each);
  for (std::size_t i = 0; i < fetch->offsets.size(); ++i) {
    const auto into = std::span(fetch->words).subspan(i * fetch->words_each, fetch->words_each);
    link.read(group, fetch->offsets[i], std::as_writable_bytes(into));
  }
  const bool answered = co_await group.wait();
  fetch->succeeded = answered;
  holders_[link.number()].fetching = false;
  spans_.context().scheduler.notify(fetch.get());
}

}  // namespace nessie::internal
