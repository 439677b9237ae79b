#include "replication/home/repairer.h"

#include <algorithm>

#include "replication/home/decoder.h"
#include "rocketnet/log.h"

namespace nessie::internal {
namespace {

constexpr std::uint16_t kBackgroundTasks = 4;
/// So that a reply goes in one send, and a wanted value is never long behind it.
constexpr std::size_t kRepairBatchBytes = 224 * kKiB;
constexpr std::size_t kRepairBatchItems = 2048;
constexpr Duration kRepairRetry = std::chrono::milliseconds(20);

bool all_zeros(Bytes bytes) {
  // Comparing them with their neighbours lets the C library's vector code do the work.
  return bytes.empty() || (bytes[0] == std::byte{0} &&
                           text_of(bytes.subspan(1)) == text_of(bytes.first(bytes.size() - 1)));
}

}  // namespace

void Repairer::start() {
  if (index_.unrestored() == 0) return;
  for (const auto& [scheme, group] : index_.groups()) {
    for (std::uint32_t block = 0; block < group.coded_heap.high_water(); ++block) {
      const CellAllocator::Span* const span = group.coded_heap.span(block);
      for (std::size_t cell = 0; span != nullptr && cell < span->owners.size(); ++cell) {
        if (span->owners[cell] != kNoItem) remaining_.push(span->owners[cell]);
      }
    }
    for (ItemId id = 0; !is_coded(scheme) && id < index_.id_limit(); ++id) {
      if (index_.item(id).scheme == scheme) remaining_.push(id);
    }
  }
  running_tasks_ = 1 + kBackgroundTasks;
  context_.scheduler.spawn(run_task(0, wanted_));
  for (std::uint16_t task_id = 1; task_id <= kBackgroundTasks; ++task_id) {
    context_.scheduler.spawn(run_task(task_id, remaining_));
  }
}

void Repairer::want(ItemId id) {
  if (!wanted_set_.insert(id).second) return;
  wanted_.push(id);
  context_.scheduler.notify(&wanted_);
}

Task<> Repairer::run_task(std::uint16_t task_id, Queue<ItemId>& queue) {
  while (index_.unrestored() > 0) {
    const Ids ids = take_batch(queue);
    if (ids.empty() || mutation_log_.congested() ||
        (context_.journal != nullptr && context_.journal->congested())) {
      co_await context_.pause(kRepairRetry, &queue);
    } else {
      co_await restore(ids, task_id);
    }
    std::size_t left = 0;
    for (const ItemId id : ids) {
      if (!unrestored(id)) continue;
      queue.push(id);
      ++left;
    }
    if (left > 0 && left == ids.size())
      co_await context_.pause(kRepairRetry * (task_id == 0 ? 1 : 5));
  }
  if (--running_tasks_ > 0) co_return;
  rocketnet::log(rocketnet::LogLevel::kInfo, "repair has ended");
  remaining_ = {};
  wanted_ = {};
  wanted_set_ = {};
}

Repairer::Ids Repairer::take_batch(Queue<ItemId>& queue) {
  Ids ids;
  for (std::size_t bytes = 0; !queue.empty() && ids.size() < kRepairBatchItems; queue.pop()) {
    if (!unrestored(queue.front())) continue;
    const Item& item = index_.item(queue.front());
    bytes += item.place.shape().cell_bytes;
    if (!ids.empty() && (bytes > kRepairBatchBytes || item.scheme != index_.item(ids[0]).scheme))
      break;
    ids.push_back(queue.front());
  }
  return ids;
}

Task<> Repairer::restore(Ids ids, std::uint16_t task_id) {
  if (!donor_.gone()) {
    const bool unique = index_.item(ids.front()).scheme == 0;
    if (unique || !donor_.silent()) {
      Result<std::string> reply = co_await donor_.fetch(ids);
      const bool answered = reply && take_copies(ids, bytes_of(*reply));
      if (reply) context_.reply_buffers.recycle(std::move(*reply));
      std::erase_if(ids, [this](ItemId id) { return !unrestored(id); });
      if (ids.empty() || !answered) co_return;
    }
  }
  if (is_coded(index_.item(ids.front()).scheme)) {
    co_await decode(ids, task_id);
  } else {
    co_await fetch_copies(ids, task_id);
  }
}

Task<> Repairer::fetch_copies(Ids ids, std::uint16_t task_id) {
  const unsigned depth = depth_of(index_.item(ids.front()).scheme);
  bool conclusive = true;
  for (unsigned tried = 0; tried < depth && !ids.empty(); ++tried) {
    const unsigned position = (task_id + tried) % depth;
    if (!replicator_.in_sync(position)) continue;
    const CopiesRequest request;
    Result<std::string> reply =
        co_await replicator_.peer(position).ask(request, std::as_bytes(std::span(ids)));
    conclusive = reply && take_copies(ids, bytes_of(*reply)) && conclusive;
    if (reply) context_.reply_buffers.recycle(std::move(*reply));
    std::erase_if(ids, [this](ItemId id) { return !unrestored(id); });
  }
  if (!conclusive) co_return;
  for (const ItemId id : ids) give_up(id, {});
}

bool Repairer::take_copies(const Ids& ids, Bytes copies) {
  for (const ItemId id : ids) {
    const auto length = take<std::uint32_t>(copies);
    if (length == kNoCopy) continue;
    if (!length || *length > copies.size()) return false;
    if (unrestored(id)) offer(id, copies.first(*length));
    copies = copies.subspan(*length);
  }
  return true;
}

Task<> Repairer::decode(Ids ids, std::uint16_t task_id) {
  std::vector<Range> cells;
  std::vector<Range> ranges;
  for (const ItemId id : ids) {
    const Range cell = cells.emplace_back(coded_range(index_.item(id).coded));
    if (!ranges.empty() && ranges.back().end() == cell.offset) {
      ranges.back().bytes += cell.bytes;
    } else {
      ranges.push_back(cell);
    }
  }
  Decoder decoder(context_, role_peers_, replicator_, index_.item(ids.front()).scheme, task_id);
  const std::optional<Bytes> decoded = co_await decoder.run(ranges);
  if (!decoded) co_return;

  Bytes rest = *decoded;
  for (std::size_t i = 0; i < ids.size(); rest = rest.subspan(cells[i++].bytes)) {
    if (!unrestored(ids[i])) continue;
    const Bytes cell = rest.first(cells[i].bytes);
    const std::size_t length = index_.header(index_.item(ids[i]).place).value_bytes;
    // Anything else after the value would stay in the parities for ever.
    const bool padded = all_zeros(cell.subspan(length));
    const bool restored = padded && offer(ids[i], cell.first(length));
    if (!restored && decoder.conclusive()) give_up(ids[i], cell);
  }
}

bool Repairer::offer(ItemId id, Bytes value) {
  const CellAddress place = index_.item(id).place;
  const EntryHeader& header = index_.header(place);
  const std::uint64_t key_hash = hash_bytes(index_.key(place), context_.config().store);
  if (value.size() != header.value_bytes ||
      checksum_of(header, key_hash, value) != header.checksum) {
    return false;
  }
  mutation_log_.restore(id, value);
  if (HomeDisk* const disk = replicator_.disk()) disk->store_item(id);
  progressed_ = true;
  return true;
}

void Repairer::give_up(ItemId id, Bytes residue) {
  if (!std::exchange(warned_, true)) {
    rocketnet::log(rocketnet::LogLevel::kError,
                   "some values are lost, since more nodes failed than their scheme survives; "
                   "`nessie status` counts them");
  }
  mutation_log_.mark_lost(id, residue);
  progressed_ = true;
}

}  // namespace nessie::internal
