// How a direct shard gives memory back. Clients free cells without the node, so it has to look for
// the chunks that they have emptied, and to lease those so that nobody writes there meanwhile.

#include "direct/compactor.h"
#include "direct/table_blocks.h"

namespace nessie::internal {

Task<> Compactor::give_back(NodeConnection& self) {
  BlockPages& pages = memory_.pages();
  if (!memory_.region().sparse()) co_return;
  memory_.update_ceiling();
  const std::uint64_t lent = tables_ != nullptr ? tables_->fingerprint() : 0;
  if (!pages.needs_survey(memory_.census().fingerprint + lent)) co_return;
  policy_.trim();
  BlockMap map = map_with_tables();
  const BlockPages::Survey survey = pages.survey(map);
  for (const std::uint32_t chunk : survey.idle_chunks) {
    if (!requests_.empty() || !self.open()) co_return;
    co_await release_chunk(self, map, chunk);
    co_await spans_.sleep({});
  }
  BlockMap::Plan plan = map.plan_return();
  co_await clear(self, plan, LeaseAllocator::Role::kCompactor);

  Scheduler& scheduler = spans_.context().scheduler;
  WaitGroup group(scheduler, Time::max());
  // A round that clients undo must not be repeated without end.
  for (std::size_t rounds = 64 + memory_.reach() / 128; survey.should_pack && rounds > 0;
       --rounds) {
    map = map_with_tables();
    if (!requests_.empty() || !pages.is_loose(map)) break;
    const Time began = scheduler.now();
    plan = map.plan_packing();
    const bool emptied = co_await clear(self, plan, LeaseAllocator::Role::kCompactor);
    if (!emptied) break;
    const Duration rest = 2 * (scheduler.now() - began);
    if (requests_.empty()) co_await group.sleep(rest, &requests_);
  }
}

Task<> Compactor::release_chunk(NodeConnection& self, const BlockMap& map, std::uint32_t chunk) {
  const std::uint32_t first = chunk * memory_.pages().chunk_blocks();
  const std::uint32_t end =
      std::min(first + memory_.pages().chunk_blocks(), memory_.layout().all_blocks());
  // Its spans become free blocks first, since even to read a side table would bring a page back.
  BlockMap::Plan spans;
  const auto take_if_within = [&](const BlockExtent& extent) {
    if (extent.is_span() && extent.block < end && extent.end() > first) spans.push_back(extent);
  };
  const std::vector<BlockExtent>& extents = map.extents();
  for (std::size_t i = map.find(first); i < extents.size() && extents[i].block < end; ++i) {
    take_if_within(extents[i]);
  }
  std::ranges::for_each(map.in_reserve(), take_if_within);
  std::vector<BlockClaim> claims = spans_.claims_for(spans);
  co_await spans_.lease(self, claims);
  co_await spans_.release(self, claims);

  const BlockExtent gap{first, end - first};
  claims = spans_.claims_for({&gap, 1});
  co_await spans_.lease(self, claims);
  if (claims.size() == gap.blocks && self.open()) memory_.pages().release(chunk);
  co_await spans_.release(self, claims);
}

}  // namespace nessie::internal
