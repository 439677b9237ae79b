#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>

#include "format/hash.h"
#include "protocol/usage.h"
#include "shard/block_map.h"
#include "shard/frequency_sketch.h"

namespace nessie::internal {

/// Chooses which keys a cache drops, under either write policy. A hand goes round the spans, and
/// takes the entries that are among the least used eighth of the whole shard. New entries fill the
/// cells behind it, so each has one turn of the hand in which to be used. Use it from one thread.
class EvictionPolicy {
 public:
  /// Gives the key of the entry in a cell, if there is one that may be evicted.
  using KeyReader = std::function<std::optional<std::string_view>(CellAddress)>;

  /// `key_seed` is that of the hashes that clients send. `count_keys` may give an estimate.
  EvictionPolicy(std::uint64_t key_seed, std::uint64_t random_seed,
                 std::function<std::uint64_t()> count_keys)
      : key_seed_(key_seed), random_(random_seed), count_keys_(std::move(count_keys)) {}

  void note_use(std::string_view key) { add(hash_bytes(bytes_of(key), key_seed_)); }
  /// Takes the body of a `UsedNotice`. Past a few million a second, it skips them.
  void note_uses(Bytes hashes, Time now);
  /// Gives back the memory that it needed for keys that have gone.
  void trim();

  /// How many blocks' worth to evict before compaction is to make a gap of `blocks`. It may be 0.
  [[nodiscard]] static std::size_t blocks_to_evict(const BlockMap& map, std::size_t blocks);
  /// Whether evicting more can make that gap where compaction has no plan. It cannot unfix a span.
  [[nodiscard]] static bool helps_without_plan(const BlockMap& map, std::size_t blocks) {
    return map.has_immovable() && map.longest_stretch() >= blocks;
  }
  /// The least that is worth a round.
  [[nodiscard]] static std::size_t blocks_per_round(const BlockMap& map) {
    return std::clamp<std::size_t>(map.used_blocks() / 64, 1, 256);
  }

  /// Starts a round that evicts about `blocks` blocks' worth.
  void start_round(const BlockMap& map, std::size_t blocks, const KeyReader& key_at);
  /// The next span of the round's map to look through, or null if the round is over.
  [[nodiscard]] const BlockExtent* next_span(const BlockMap& map);
  /// Whether to evict this entry of that span. If so, it counts towards the round.
  [[nodiscard]] bool selects(std::string_view key, const SizeClass& shape, bool expired);

 private:
  void add(std::uint64_t hash);
  [[nodiscard]] unsigned uses_of(std::string_view key) const {
    return sketch_.estimate(hash_bytes(bytes_of(key), key_seed_));
  }

  const std::uint64_t key_seed_;
  Random random_;
  std::function<std::uint64_t()> count_keys_;
  FrequencySketch sketch_;
  Time allowance_until_{};
  std::size_t allowance_ = 0;  ///< How many more hashes it takes until then.

  std::uint32_t hand_ = 0;  ///< The next block to look at.
  std::size_t wanted_bytes_ = 0;
  std::size_t extents_left_ = 0;  ///< Until the hand has gone round in this round.
  /// Keys with fewer uses go, and of those with just as many, `taken_ties_` in every `ties_`.
  unsigned cutoff_ = 0;
  std::uint64_t taken_ties_ = 0;
  std::uint64_t ties_ = 0;
};

}  // namespace nessie::internal
