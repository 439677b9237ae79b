#include "direct/table_host.h"

#include "base/thread.h"

namespace nessie::internal {
namespace {

Error no_table_index(const Error& cause) {
  return {Errc::kNoMemory, "the node cannot make the index of its tables (" +
                               std::string(cause.message()) +
                               "); give it a smaller --memory, or raise its ulimit -v"};
}

}  // namespace

Result<OwnedShard*> TableHost::create() {
  const ShardMemory& memory = spans_.memory();
  Result<rocketnet::Region> slots =
      rocketnet::Region::create(memory.layout().block_offset(0), {.reserve = false});
  if (!slots) return fail(no_table_index(slots.error()));
  blocks_ = std::make_unique<TableBlocks>(
      spans_, std::move(*slots), [this](unsigned class_number, Compactor::Callback done) {
        compactor_.request({.class_number = class_number, .lent = true, .done = std::move(done)});
      });

  NodeInfo info = memory.info();
  info.evicts = 0;
  // Nobody inserts while the node is stopped, so the index can start small.
  info.layout.index.min_bits = 0;
  Context& context = serving_.context();
  const ShardMap& shard_map = context.shard_map_cache->first();
  const StoreShape store{.id = shard_map.store_id,
                         .shards = shard_map.shards,
                         .lender = blocks_.get(),
                         .tree_node_bytes = context.hooks.tree_node_bytes.value_or(0),
                         .fault = context.hooks.fault};
  Ownership& ownership = *this;
  // The node has other keys to serve, so it must outlive a lack of address space.
  auto made = rocketnet::internal::catch_errors([&] {
    return std::make_unique<OwnedShard>(context.scheduler, ownership, memory.region(), info, store,
                                        context.random.next());
  });
  if (!made) {
    blocks_.reset();
    return fail(no_table_index(made.error()));
  }
  shard_ = std::move(*made);
  shard_->set_peers(context.worker, options_, [&context] { return context.shard_map_cache; });
  blocks_->start(*shard_);
  compactor_.set_tables(*blocks_);
  advance_at_ = {};
  return shard_.get();
}

void TableHost::advance() {
  if (!shard_) return;
  const bool answered = blocks_->update();
  Scheduler& scheduler = serving_.context().scheduler;
  scheduler.time_passed();
  advance_at_ = shard_->advance(scheduler.now(), answered);
}

Duration TableHost::time_to_next_deadline() {
  if (!shard_) return Duration::max();
  return std::max<Duration>(advance_at_ - serving_.context().worker.now(), {});
}

void TableHost::add_statistics_to(NodeStatistics& sum) const {
  if (!shard_) return;
  NodeStatistics part = shard_->index().measure();
  part.memory_bytes = 0;
  part.wiped = losses().wiped() ? 1 : 0;
  add_statistics(sum, part);
}

Result<void> TableHost::check_serving(Time /*now*/) const {
  if (!losses().undecided()) return {};
  return fail(Errc::kPeerLost,
              "unavailable: the table's node is asking the others whether it has lost keys");
}

Result<Scheme> TableHost::choose_scheme(std::optional<Scheme> requested) const {
  if (closing_ && empty())
    return fail(Errc::kPeerLost, "unavailable: the table's node is stopping");
  return Ownership::choose_scheme(requested);
}

bool TableHost::may_have_lost(std::uint64_t hash) const {
  return losses().wiped() && losses().classify({}, 1, hash) != Losses::KeyState::kNotLost;
}

std::optional<Ownership::SharedMemory> TableHost::shared_memory() const {
  const ShardMemory& memory = spans_.memory();
  const Time now = serving_.context().scheduler.now();
  if (memory.info().evicts == 0 && now >= count_again_at_) {
    hashed_blocks_ = memory.census().blocks;
    count_again_at_ = now + std::chrono::microseconds(1) * memory.reach();
  }
  return SharedMemory{memory.layout().open_blocks() * kBlockBytes, hashed_blocks_ * kBlockBytes};
}

void TableHost::note_erased(std::uint64_t hash) {
  if (losses().wiped()) losses().note_overwritten({}, 1, hash);
}

}  // namespace nessie::internal
