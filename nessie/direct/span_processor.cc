#include "direct/span_processor.h"

#include <algorithm>

namespace nessie::internal {
namespace {

constexpr std::size_t kBatchEntries = 128;
constexpr std::size_t kBatchBytes = 4 * kMiB;

LeaseWord leased_word(const BlockClaim& claim, std::uint32_t owner) {
  return claim.before.is_head() ? claim.before.owned_by(owner) : LeaseWord::tail(owner);
}

}  // namespace

struct SpanProcessor::Entry {
  CellAddress place;
  std::string key;
  bool expired = false;
  RunOptions run_options;
  Operation operation{};
};

Task<> SpanProcessor::sleep(Duration delay) { return context().scheduler.sleep(delay); }

std::vector<BlockClaim> SpanProcessor::claims_for(std::span<const BlockExtent> plan) const {
  std::vector<BlockClaim> claims;
  for (const BlockExtent& extent : plan) {
    for (std::uint32_t block = extent.block; extent.is_gap() && block < extent.end(); ++block) {
      claims.push_back({block});
    }
    const LeaseWord lease = memory_.record(extent.block).lease;
    if (extent.is_span() && lease.kind == LeaseWord::head(extent.class_number).kind) {
      claims.push_back({extent.block, lease});
    }
  }
  return claims;
}

Task<bool> SpanProcessor::lease(NodeConnection& self, std::vector<BlockClaim>& claims,
                                std::uint32_t owner) {
  WaitGroup group(context().scheduler, context().deadline());
  std::erase_if(claims, [](const BlockClaim& claim) { return claim.before.owner != 0; });
  if (claims.empty()) co_return true;
  const std::uint32_t end = std::ranges::max(claims, {}, &BlockClaim::block).block + 1;
  std::uint64_t ignored = 0;
  if (const std::uint64_t more = Layout::reach_needed(memory_.reach(), end); more != 0) {
    self.add(group, Layout::reach_offset(), more, ignored);
  }
  for (BlockClaim& claim : claims) {
    self.swap(group, Layout::lease_offset(claim.block), claim.before.bits(),
              leased_word(claim, owner).bits(), claim.found);
  }
  const bool answered = co_await group.wait();
  std::erase_if(claims, [&](const BlockClaim& claim) {
    return !answered || claim.found != claim.before.bits();
  });
  co_return answered;
}

Task<> SpanProcessor::release(NodeConnection& self, std::vector<BlockClaim>& claims) {
  if (!self.open()) co_return;  // They are an orphan's now.
  WaitGroup group(context().scheduler, context().deadline());
  std::vector<BlockClaim> tails;
  for (BlockClaim& claim : claims) {
    LeaseWord after;
    if (const SizeClass* const shape = memory_.span_at(claim.block, claim.before)) {
      const std::uint64_t freed = memory_.record(claim.block).freed;
      const unsigned entries = memory_.count_entries(claim.block, claim.before.class_number());
      if (entries > 0) {
        after = {.kind = claim.before.kind,
                 .expiring = static_cast<std::uint8_t>(has_expiring_entry(claim)),
                 .filled = static_cast<std::uint16_t>(freed + entries)};
      }
      for (std::uint32_t i = 0; entries == 0 && i < shape->blocks; ++i) {
        memory_.clear_side_table(claim.block + i);
        if (i > 0) tails.push_back({claim.block + i, memory_.record(claim.block + i).lease});
      }
    }
    self.swap(group, Layout::lease_offset(claim.block), leased_word(claim, self.owner()).bits(),
              after.bits(), claim.found);
  }
  co_await group.wait();
  for (BlockClaim& tail : tails) {
    self.swap(group, Layout::lease_offset(tail.block), tail.before.bits(), 0, tail.found);
  }
  co_await group.wait();
}

bool SpanProcessor::has_expiring_entry(const BlockClaim& claim) const {
  const unsigned class_number = claim.before.class_number();
  for (unsigned cell = 0; claim.before.expiring != 0 && cell < size_class(class_number).cells;
       ++cell) {
    const CellAddress place = CellAddress::of(claim.block, class_number, cell);
    if (memory_.stamp(place) == 0) continue;
    const auto header = parse_header(memory_.cell(place), place.shape().cell_bytes);
    if (header && header->expiry() != kNever) return true;
  }
  return false;
}

Task<bool> SpanProcessor::process(NodeConnection& self, std::span<const BlockClaim> claims,
                                  EntryAction action, EvictionPolicy* policy) {
  std::vector<Entry> entries;
  bool complete = true;
  for (const BlockClaim& claim : claims) {
    const SizeClass* const shape = memory_.span_at(claim.block, claim.before);
    for (unsigned cell = 0; shape != nullptr && cell < shape->cells && self.open(); ++cell) {
      select_entry(self, CellAddress::of(claim.block, claim.before.class_number(), cell), action,
                   policy, entries);
      if (entries.size() >=
          std::clamp<std::size_t>(kBatchBytes / shape->cell_bytes, 1, kBatchEntries)) {
        const bool done = co_await run(self, entries, action);
        complete = complete && done;
      }
    }
  }
  const bool done = co_await run(self, entries, action);
  co_return complete&& done&& self.open();
}

void SpanProcessor::select_entry(NodeConnection& self, CellAddress place, EntryAction action,
                                 EvictionPolicy* policy, std::vector<Entry>& entries) {
  const std::uint64_t stamp = memory_.stamp(place);
  if (stamp == 0) return;
  const Bytes cell = memory_.cell(place);
  const auto header = parse_header(cell, cell.size());
  if (!header || header->stamp != stamp) {
    // Its writer died before it had finished.
    if (action != EntryAction::kHandOver) self.allocator().retire(place, stamp);
    return;
  }
  const bool expired = header->expired();
  if (action == EntryAction::kExpire && !expired) return;
  const std::string_view key = text_of(cell.subspan(sizeof(EntryHeader), header->key_bytes));
  if (action == EntryAction::kEvict && !policy->selects(key, place.shape(), expired)) return;
  RunOptions run_options{
      .stamp = stamp, .copy = RunOptions::Copy::kWithinNode, .node = memory_.number()};
  if (action == EntryAction::kHandOver) {
    const ShardMap& shard_map = context().shard_map_cache->first();
    const unsigned home = context().home_of(context().hash_of(key));
    if (shard_map.node_of(home) == shard_map.node_of(memory_.number())) return;
    run_options.copy = RunOptions::Copy::kToHome;
  }
  entries.push_back({place, std::string(key), expired, run_options});
}

Task<bool> SpanProcessor::run(NodeConnection& self, std::vector<Entry>& entries,
                              EntryAction action) {
  if (entries.empty()) co_return true;
  WaitGroup group(context().scheduler, Time::max());
  for (Entry& entry : entries) {
    entry.operation = action == EntryAction::kAudit ? Operation::inspect(entry.key)
                                                    : Operation::expire(entry.key, kNever);
    if (entry.expired || action == EntryAction::kEvict)
      entry.operation = Operation::erase(entry.key);
    group.begin();
    engine_.start(
        entry.operation, [&group](Operation&) { group.end(true); }, &entry.run_options);
  }
  co_await group.wait();

  bool complete = true;
  NodeStatistics& counts = memory_.counts;
  for (const Entry& entry : entries) {
    const Result<Outcome>& result = entry.operation.result;
    if (result && entry.operation.verb == Verb::kErase) {
      ++(entry.expired ? counts.expired : counts.evicted);
    } else if (result) {
      counts.compacted += static_cast<std::uint64_t>(action == EntryAction::kRelocate);
    } else if (result.error().code() != Errc::kNotFound && !home_is_dead(entry.key)) {
      complete = false;
    } else if (action != EntryAction::kHandOver) {
      self.allocator().retire(entry.place, entry.run_options.stamp);
      ++counts.swept;
    }
  }
  entries.clear();
  co_await group.sleep({});
  co_return complete;
}

bool SpanProcessor::home_is_dead(std::string_view key) {
  const unsigned home = context().home_of(context().hash_of(key));
  return memory_.view(home).incarnation() == 0 && cluster().refuses(home);
}

}  // namespace nessie::internal
