#include "shard/eviction_policy.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace nessie::internal {

void EvictionPolicy::add(std::uint64_t hash) {
  if (sketch_.needs_fitting()) sketch_.fit(count_keys_());
  sketch_.add(hash);
}

void EvictionPolicy::note_uses(Bytes hashes, Time now) {
  constexpr Duration kAllowancePeriod = std::chrono::milliseconds(10);
  constexpr std::size_t kAllowance = 40'000;
  constexpr std::size_t kAhead = 8;
  if (now >= allowance_until_) {
    allowance_until_ = now + kAllowancePeriod;
    allowance_ = kAllowance;
  }
  std::array<std::uint64_t, UsedNotice::kMaxHashes> batch;  // NOLINT(*-member-init): filled below.
  const std::size_t count = std::min({hashes.size() / sizeof batch[0], batch.size(), allowance_});
  if (count == 0) return;
  allowance_ -= count;
  std::memcpy(batch.data(), hashes.data(), count * sizeof batch[0]);
  for (std::size_t i = 0; i < count; ++i) {
    add(batch[i]);
    if (i + kAhead < count) sketch_.prefetch(batch[i + kAhead]);
  }
}

void EvictionPolicy::trim() {
  if (sketch_.bytes() > kMiB) sketch_.fit(count_keys_());
}

// Free cells of other classes are no use to the writer until compaction has gathered them, which
// is worth its copying only when there are enough.
std::size_t EvictionPolicy::blocks_to_evict(const BlockMap& map, std::size_t blocks) {
  const std::size_t round = blocks_per_round(map);
  const std::size_t reclaimable = map.reclaimable_blocks();
  if (reclaimable >= blocks + 2 * round || map.longest_stretch() < blocks) return 0;
  return std::max(round, blocks - std::min(blocks, reclaimable));
}

// The cutoff comes from a sample of the whole shard, so that a span of hot keys loses none.
void EvictionPolicy::start_round(const BlockMap& map, std::size_t blocks, const KeyReader& key_at) {
  constexpr std::uint64_t kSamples = 256;
  sketch_.fit(map.entries());
  const std::vector<BlockExtent>& extents = map.extents();
  const auto last = std::find_if(extents.rbegin(), extents.rend(),
                                 [](const BlockExtent& extent) { return extent.is_span(); });
  std::array<std::uint64_t, FrequencySketch::kMaxCount + 1> histogram{};
  std::uint64_t samples = 0;
  for (unsigned tries = 0; last != extents.rend() && samples < kSamples && tries < 4 * kSamples;
       ++tries) {
    const BlockExtent& span =
        extents[map.find(static_cast<std::uint32_t>(random_.below(last->end())))];
    if (!span.is_span()) continue;
    const auto cell = static_cast<unsigned>(random_.below(span.shape().cells));
    const std::optional<std::string_view> key =
        key_at(CellAddress::of(span.block, span.class_number, cell));
    if (!key) continue;
    ++histogram.at(uses_of(*key));
    ++samples;
  }

  const std::uint64_t needed = samples * blocks / std::max<std::size_t>(map.packed_blocks(), 1);
  taken_ties_ = std::min(std::max((samples + 7) / 8, needed), samples);
  for (cutoff_ = 0; histogram.at(cutoff_) < taken_ties_; ++cutoff_)
    taken_ties_ -= histogram.at(cutoff_);
  ties_ = histogram.at(cutoff_);
  wanted_bytes_ = last != extents.rend() ? blocks * kBlockBytes : 0;
  extents_left_ = extents.size();
}

const BlockExtent* EvictionPolicy::next_span(const BlockMap& map) {
  const std::vector<BlockExtent>& extents = map.extents();
  while (wanted_bytes_ > 0) {
    if (extents_left_ == 0) {  // A whole turn has not been enough, so the next takes more.
      if (cutoff_ > FrequencySketch::kMaxCount) break;
      ++cutoff_;
      taken_ties_ = 0;
      extents_left_ = extents.size();
    }
    --extents_left_;
    const BlockExtent& extent = extents[map.find(hand_) % extents.size()];
    hand_ = extent.end();
    if (extent.is_span() && extent.entries > 0) return &extent;
  }
  return nullptr;
}

bool EvictionPolicy::selects(std::string_view key, const SizeClass& shape, bool expired) {
  const unsigned uses = expired ? 0 : uses_of(key);
  if (!expired && (uses > cutoff_ || (uses == cutoff_ && random_.below(ties_) >= taken_ties_))) {
    return false;
  }
  wanted_bytes_ -= std::min(wanted_bytes_, shape.footprint());
  return true;
}

}  // namespace nessie::internal
