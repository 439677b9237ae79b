#include "client/cache.h"

#include <algorithm>
#include <new>

namespace nessie::internal {
namespace {

constexpr std::size_t kBookkeepingBytes = 192;
constexpr std::size_t kCheapToCopyBytes = 4 * kKiB;

}  // namespace

Cache::Cache(std::size_t bytes)
    : stripes_(std::clamp<std::size_t>(bytes / (4 * kMiB), 1, 64)),
      stripe_bytes_(bytes / stripes_.size()) {}

bool Cache::lend(std::size_t bytes) {
  if ((lent_bytes_ += bytes) <= stripe_bytes_ * stripes_.size() / 2) return true;
  repay(bytes);
  return false;
}

std::shared_ptr<TreeCache> Cache::tree_of(std::uint64_t incarnation,
                                          const std::function<std::shared_ptr<TreeCache>()>& make) {
  const std::lock_guard lock(trees_mutex_);
  std::erase_if(trees_, [](const auto& tree) { return tree.second.expired(); });
  std::shared_ptr<TreeCache> tree = trees_[incarnation].lock();
  if (!tree) trees_[incarnation] = tree = make();
  return tree;
}

std::vector<std::shared_ptr<TreeCache>> Cache::trees() {
  std::vector<std::shared_ptr<TreeCache>> all;
  const std::lock_guard lock(trees_mutex_);
  for (const auto& [incarnation, weak] : trees_) {
    if (std::shared_ptr<TreeCache> tree = weak.lock()) all.push_back(std::move(tree));
  }
  return all;
}

std::size_t Cache::Item::cost() const { return key_and_value.capacity() + kBookkeepingBytes; }

Cache::Item* Cache::Stripe::touch(std::uint64_t hash, std::string_view key) {
  const auto found = by_hash.find(hash);
  if (found == by_hash.end()) return nullptr;
  Item& item = *found->second;
  if (text_of(Bytes(item.key_and_value).first(item.header.key_bytes)) != key) return nullptr;
  items.splice(items.begin(), items, found->second);
  return &item;
}

// Copying a large value that is never wanted again slows every miss, so it has to be read twice.
bool Cache::Stripe::admits(std::uint64_t hash) {
  return by_hash.contains(hash) ||
         std::exchange(rejected[scale(mix(hash), rejected.size())], hash) == hash;
}

// A full cache takes over its oldest item, memory and all, and so stops allocating.
Cache::Item& Cache::Stripe::claim(std::uint64_t hash, bool recycle) {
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
                                               const Observation& observation, const Sink& sink) {
  Stripe& stripe = stripe_of(hash);
  const std::unique_lock lock(stripe.mutex, std::try_to_lock);
  Item* const item = lock ? stripe.touch(hash, key) : nullptr;
  if (item == nullptr) return std::nullopt;
  Observation& last = item->observation;
  if (last.word != observation.word || last.slot != observation.slot ||
      last.home_incarnation != observation.home_incarnation ||
      observation.when - last.when >= kTrustedFor || !sink.fill(item->value())) {
    return std::nullopt;
  }
  last.when = std::max(last.when, observation.when);
  return item->header;
}

bool Cache::find_by_stamp(std::uint64_t hash, std::string_view key, std::uint64_t stamp,
                          const Sink& sink) {
  Stripe& stripe = stripe_of(hash);
  const std::unique_lock lock(stripe.mutex, std::try_to_lock);
  const Item* const item = lock ? stripe.touch(hash, key) : nullptr;
  return item != nullptr && item->header.stamp == stamp && sink.fill(item->value());
}

bool Cache::holds(std::uint64_t hash) {
  Stripe& stripe = stripe_of(hash);
  const std::unique_lock lock(stripe.mutex, std::try_to_lock);
  return lock && stripe.by_hash.contains(hash);
}

void Cache::store(std::uint64_t hash, std::string_view key, const Observation& observation,
                  const EntryHeader& header, Bytes value) {
  const std::size_t bytes = key.size() + value.size();
  Stripe& stripe = stripe_of(hash);
  const std::unique_lock lock(stripe.mutex, std::try_to_lock);
  if (!lock || bytes + kBookkeepingBytes > stripe_bytes_ / 2) return;

  const std::size_t lent = lent_bytes_.load(std::memory_order_relaxed) / stripes_.size();
  const std::size_t limit = stripe_bytes_ - std::min(lent, stripe_bytes_ / 2);
  const bool full = stripe.bytes + bytes + kBookkeepingBytes > limit;
  if (full && bytes > kCheapToCopyBytes && !stripe.admits(hash)) return;
  Item& item = stripe.claim(hash, full);
  item.observation = observation;
  if (item.header.stamp == header.stamp) return;
  stripe.bytes -= item.cost();
  item.header = header;
  std::vector<std::byte>& copy = item.key_and_value;
  try {
    if (copy.capacity() < bytes || copy.capacity() > 2 * bytes)
      copy = std::vector<std::byte>(bytes);
  } catch (const std::bad_alloc&) {
    stripe.by_hash.erase(hash);
    stripe.items.pop_front();
    return;
  }
  copy.resize(bytes);
  put_bytes(put_bytes(copy.data(), bytes_of(key)), value);
  stripe.bytes += item.cost();

  while (stripe.bytes > limit) {
    stripe.bytes -= stripe.items.back().cost();
    stripe.by_hash.erase(stripe.items.back().hash);
    stripe.items.pop_back();
  }
}

}  // namespace nessie::internal
