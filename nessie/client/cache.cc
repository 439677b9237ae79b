#include "client/cache.h"

#include <algorithm>
#include <new>

namespace nessie::internal {
namespace {

constexpr std::size_t kBookkeepingBytes = 192;
constexpr std::size_t kCheapToCopyBytes = 4 * kKiB;

}  // namespace

Cache::Cache(std::size_t bytes)
    : shards_(std::clamp<std::size_t>(bytes / (4 * kMiB), 1, 64)),
      shard_bytes_(bytes / shards_.size()) {}

std::size_t Cache::Item::cost() const { return key_and_value.capacity() + kBookkeepingBytes; }

Cache::Item* Cache::OwnedShard::touch(std::uint64_t hash, std::string_view key) {
  const auto found = by_hash.find(hash);
  if (found == by_hash.end()) return nullptr;
  Item& item = *found->second;
  if (text_of(Bytes(item.key_and_value).first(item.header.key_bytes)) != key) return nullptr;
  items.splice(items.begin(), items, found->second);
  return &item;
}

// Copying a large value that is never wanted again slows every miss, so it has to be read twice.
bool Cache::OwnedShard::admits(std::uint64_t hash) {
  return by_hash.contains(hash) ||
         std::exchange(turned_away[scale(mix(hash), turned_away.size())], hash) == hash;
}

// A full cache takes over its oldest item, memory and all, and so stops allocating.
Cache::Item& Cache::OwnedShard::claim(std::uint64_t hash, bool recycle) {
  auto found = by_hash.find(hash);
  if (found == by_hash.end() && recycle && !items.empty()) {
    auto oldest = by_hash.extract(items.back().hash);
    oldest.key() = hash;
    found = by_hash.insert(std::move(oldest)).position;
  } else if (found == by_hash.end()) {
    found = by_hash.emplace(hash, items.emplace(items.begin())).first;
    bytes += found->second->cost();
  }
  items.splice(items.begin(), items, found->second);
  items.front().hash = hash;
  return items.front();
}

std::optional<EntryHeader> Cache::find_by_word(std::uint64_t hash, std::string_view key,
                                               const Sighting& sighting, const Sink& sink) {
  OwnedShard& shard = shard_of(hash);
  const std::unique_lock lock(shard.mutex, std::try_to_lock);
  Item* const item = lock ? shard.touch(hash, key) : nullptr;
  if (item == nullptr) return std::nullopt;
  Sighting& last = item->sighting;
  if (last.word != sighting.word || last.slot != sighting.slot ||
      last.home_incarnation != sighting.home_incarnation ||
      sighting.when - last.when >= kTrustedFor || !sink.fill(item->value())) {
    return std::nullopt;
  }
  last.when = std::max(last.when, sighting.when);
  return item->header;
}

bool Cache::find_by_stamp(std::uint64_t hash, std::string_view key, std::uint64_t stamp,
                          const Sink& sink) {
  OwnedShard& shard = shard_of(hash);
  const std::unique_lock lock(shard.mutex, std::try_to_lock);
  const Item* const item = lock ? shard.touch(hash, key) : nullptr;
  return item != nullptr && item->header.stamp == stamp && sink.fill(item->value());
}

bool Cache::holds(std::uint64_t hash) {
  OwnedShard& shard = shard_of(hash);
  const std::unique_lock lock(shard.mutex, std::try_to_lock);
  return lock && shard.by_hash.contains(hash);
}

void Cache::store(std::uint64_t hash, std::string_view key, const Sighting& sighting,
                  const EntryHeader& header, Bytes value) {
  const std::size_t bytes = key.size() + value.size();
  OwnedShard& shard = shard_of(hash);
  const std::unique_lock lock(shard.mutex, std::try_to_lock);
  if (!lock || bytes + kBookkeepingBytes > shard_bytes_ / 2) return;

  const bool full = shard.bytes + bytes + kBookkeepingBytes > shard_bytes_;
  if (full && bytes > kCheapToCopyBytes && !shard.admits(hash)) return;
  Item& item = shard.claim(hash, full);
  item.sighting = sighting;
  if (item.header.stamp == header.stamp) return;
  shard.bytes -= item.cost();
  item.header = header;
  std::vector<std::byte>& copy = item.key_and_value;
  try {
    if (copy.capacity() < bytes || copy.capacity() > 2 * bytes)
      copy = std::vector<std::byte>(bytes);
  } catch (const std::bad_alloc&) {
    shard.by_hash.erase(hash);
    shard.items.pop_front();
    return;
  }
  copy.resize(bytes);
  put_bytes(put_bytes(copy.data(), bytes_of(key)), value);
  shard.bytes += item.cost();

  while (shard.bytes > shard_bytes_) {
    shard.bytes -= shard.items.back().cost();
    shard.by_hash.erase(shard.items.back().hash);
    shard.items.pop_back();
  }
}

}  // namespace nessie::internal
