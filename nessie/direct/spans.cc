#include "direct/spans.h"

#include <algorithm>

namespace nessie::internal {
namespace {

constexpr std::size_t kBatchItems = 128;
constexpr std::size_t kBatchBytes = 4 * kMiB;

LeaseWord while_held(const Hold& hold, const NodeConnection& self) {
  return hold.before.is_head() ? hold.before.owned_by(self.owner()) : LeaseWord::tail(self.owner());
}

}  // namespace

struct Spans::Item {
  CellAddress place;
  std::string key;
  bool expired = false;
  RunOptions run_options;
  Operation operation{};
};

Task<> Spans::pause(Duration delay) {
  WaitGroup group(context().scheduler, Time::max());
  co_await group.sleep(delay);
}

Task<> Spans::lease(NodeConnection& self, std::vector<Hold>& holds) {
  WaitGroup group(context().scheduler, context().deadline());
  std::erase_if(holds, [](const Hold& hold) { return hold.before.owner != 0; });
  for (Hold& hold : holds) {
    self.swap(group, Layout::lease_offset(hold.block), hold.before.bits(),
              while_held(hold, self).bits(), hold.found);
  }
  const bool answered = co_await group.wait();
  std::erase_if(holds,
                [&](const Hold& hold) { return !answered || hold.found != hold.before.bits(); });
}

Task<> Spans::release(NodeConnection& self, std::vector<Hold>& holds) {
  if (!self.open()) co_return;  // They are an orphan's now.
  WaitGroup group(context().scheduler, context().deadline());
  std::vector<Hold> tails;
  for (Hold& hold : holds) {
    LeaseWord after;
    if (const SizeClass* const shape = store_.span_at(hold.block, hold.before)) {
      const std::uint64_t freed = store_.record(hold.block).freed;
      const unsigned entries = store_.count_entries(hold.block, hold.before.class_number());
      if (entries > 0) {
        after = {.kind = hold.before.kind,
                 .expiring = static_cast<std::uint8_t>(has_expiring_entry(hold)),
                 .filled = static_cast<std::uint16_t>(freed + entries)};
      }
      for (std::uint32_t i = 0; entries == 0 && i < shape->blocks; ++i) {
        store_.wipe(hold.block + i);
        if (i > 0) tails.push_back({hold.block + i, store_.record(hold.block + i).lease});
      }
    }
    self.swap(group, Layout::lease_offset(hold.block), while_held(hold, self).bits(), after.bits(),
              hold.found);
  }
  co_await group.wait();
  for (Hold& tail : tails) {
    self.swap(group, Layout::lease_offset(tail.block), tail.before.bits(), 0, tail.found);
  }
  co_await group.wait();
}

bool Spans::has_expiring_entry(const Hold& hold) const {
  const unsigned class_number = hold.before.class_number();
  for (unsigned cell = 0; hold.before.expiring != 0 && cell < size_class(class_number).cells;
       ++cell) {
    const CellAddress place = CellAddress::of(hold.block, class_number, cell);
    if (store_.stamp(place) == 0) continue;
    const auto header = parse_header(store_.cell(place), place.shape().cell_bytes);
    if (header && header->expiry() != kNever) return true;
  }
  return false;
}

Task<bool> Spans::treat(NodeConnection& self, std::span<const Hold> holds, Treatment treatment) {
  std::vector<Item> items;
  bool complete = true;
  for (const Hold& hold : holds) {
    const SizeClass* const shape = store_.span_at(hold.block, hold.before);
    for (unsigned cell = 0; shape != nullptr && cell < shape->cells && self.open(); ++cell) {
      consider(self, CellAddress::of(hold.block, hold.before.class_number(), cell), treatment,
               items);
      if (items.size() >=
          std::clamp<std::size_t>(kBatchBytes / shape->cell_bytes, 1, kBatchItems)) {
        const bool done = co_await run(self, items, treatment);
        complete = complete && done;
      }
    }
  }
  const bool done = co_await run(self, items, treatment);
  co_return complete&& done&& self.open();
}

void Spans::consider(NodeConnection& self, CellAddress place, Treatment treatment,
                     std::vector<Item>& items) {
  const std::uint64_t stamp = store_.stamp(place);
  if (stamp == 0) return;
  const Bytes cell = store_.cell(place);
  const auto header = parse_header(cell, cell.size());
  if (!header || header->stamp != stamp) {
    // Its writer died before it had finished.
    if (treatment != Treatment::kHandOver) self.allocator().retire(place, stamp);
    return;
  }
  const bool expired = header->expired();
  if (treatment == Treatment::kExpire && !expired) return;
  const std::string_view key = text_of(cell.subspan(sizeof(EntryHeader), header->key_bytes));
  RunOptions run_options{
      .stamp = stamp, .copy = RunOptions::Copy::kWithinNode, .node = store_.number()};
  if (treatment == Treatment::kHandOver) {
    if (context().home_of(context().hash_of(key)) == store_.number()) return;
    run_options.copy = RunOptions::Copy::kToHome;
  }
  items.push_back({place, std::string(key), expired, run_options});
}

Task<bool> Spans::run(NodeConnection& self, std::vector<Item>& items, Treatment treatment) {
  if (items.empty()) co_return true;
  WaitGroup group(context().scheduler, Time::max());
  for (Item& item : items) {
    item.operation = treatment == Treatment::kAudit ? Operation::inspect(item.key)
                                                    : Operation::expire(item.key, kNever);
    if (item.expired || treatment == Treatment::kEvict) item.operation = Operation::erase(item.key);
    group.begin();
    engine_.start(
        item.operation, [&group](Operation&) { group.end(true); }, &item.run_options);
  }
  co_await group.wait();

  bool complete = true;
  NodeStatistics& counts = store_.counts;
  for (const Item& item : items) {
    const Result<Outcome>& result = item.operation.result;
    if (result && item.operation.verb == Verb::kErase) {
      ++(item.expired ? counts.expired : counts.evicted);
    } else if (result) {
      counts.compacted += static_cast<std::uint64_t>(treatment == Treatment::kRelocate);
    } else if (result.error().code() != Errc::kNotFound && !home_is_dead(item.key)) {
      complete = false;
    } else if (treatment != Treatment::kHandOver) {
      self.allocator().retire(item.place, item.run_options.stamp);
      ++counts.swept;
    }
  }
  items.clear();
  co_await group.sleep({});
  co_return complete;
}

bool Spans::home_is_dead(std::string_view key) {
  const unsigned home = context().home_of(context().hash_of(key));
  return store_.view(home).incarnation() == 0 && cluster().refuses(home);
}

}  // namespace nessie::internal
