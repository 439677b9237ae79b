#include "replication/log.h"

namespace nessie::internal {
namespace {

bool plausible_cell(CellAddress place, std::size_t bytes, const ClusterConfig& config) {
  return place.code < kSizeClasses.codes && place.block < kCodedBlocks &&
         bytes <= place.shape().cell_bytes &&
         place.shape().cell_bytes <= std::min<std::uint64_t>(kMaxFetchedBytes, config.memory_bytes);
}

bool plausible(const Record& record, const ClusterConfig& config) {
  const EntryHeader& entry = record.entry;
  const bool coded = record.has_value() && is_coded(entry.scheme);
  return record.item < config.slots && entry.key_bytes <= kMaxKeyBytes &&
         entry.value_bytes <= kMaxValueBytes && fits(config, entry.scheme) &&
         fits(config, record.stale_scheme) &&
         (!coded ||
          plausible_cell(record.coded, std::max(record.fresh_bytes, entry.value_bytes), config)) &&
         (record.stale_bytes == 0 ||
          (is_coded(record.stale_scheme) &&
           plausible_cell(record.stale_coded, record.stale_bytes, config)));
}

}  // namespace

std::optional<Change> take_change(Bytes& bytes, const ClusterConfig& config) {
  Bytes rest = bytes;
  const auto record = take<Record>(rest);
  if (!record || !plausible(*record, config)) return std::nullopt;
  const std::size_t fresh_at = record->entry.key_bytes;
  const std::size_t stale_at = fresh_at + record->fresh_bytes;
  if (stale_at + record->stale_bytes > rest.size()) return std::nullopt;
  bytes = rest.subspan(stale_at + record->stale_bytes);
  return Change{*record, rest.first(fresh_at), rest.subspan(fresh_at, record->fresh_bytes),
                rest.subspan(stale_at, record->stale_bytes)};
}

std::optional<std::vector<Range>> take_ranges(Bytes bytes) {
  constexpr std::uint64_t kFurthest = std::uint64_t{kCodedBlocks} * kBlockBytes * kMaxNodes;
  std::vector<Range> ranges;
  std::size_t allowed = kMaxFetchedBytes;
  while (const auto range = take<Range>(bytes)) {
    if (range->bytes > allowed || range->offset > kFurthest) return std::nullopt;
    allowed -= range->bytes;
    ranges.push_back(*range);
  }
  return ranges;
}

}  // namespace nessie::internal
