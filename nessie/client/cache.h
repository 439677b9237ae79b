#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

#include "client/context.h"
#include "format/entry.h"

namespace nessie::internal {

class TreeCache;

/// A cache of entries that were read over the network, shared by a client's threads. It maps an
/// index slot's word to the entry that it pointed to, so every get still reads the index.
///
/// Keys are spread over locked stripes. A thread that finds its stripe locked skips the cache.
class Cache {
 public:
  /// One reading of an index slot: its word, and where and when it was read.
  struct Observation {
    std::uint64_t home_incarnation = 0;
    std::uint64_t slot = 0;
    Slot word;
    Time when;
  };

  /// How long an equal word is taken to mean the same entry. To recur so soon, its slot would have
  /// to change a multiple of 2^14 to 2^20 times and then point to the same cell again.
  static constexpr Duration kTrustedFor = std::chrono::milliseconds(10);

  explicit Cache(std::size_t bytes);

  /// Fills `sink` if the same word was lately seen to point to an entry that is still here.
  std::optional<EntryHeader> find_by_word(std::uint64_t hash, std::string_view key,
                                          const Observation& observation, const Sink& sink);

  /// Fills `sink` if the entry with this stamp is here.
  bool find_by_stamp(std::uint64_t hash, std::string_view key, std::uint64_t stamp,
                     const Sink& sink);

  [[nodiscard]] bool holds(std::uint64_t hash);

  /// Records that the word pointed to this entry.
  void store(std::uint64_t hash, std::string_view key, const Observation& observation,
             const EntryHeader& header, Bytes value);

  /// Sets bytes aside for the nodes of trees, unless those would have over half of the cache.
  /// Values give way as others are stored.
  [[nodiscard]] bool lend(std::size_t bytes);
  void repay(std::size_t bytes) { lent_bytes_ -= bytes; }
  /// The cache of this shard's tree, which `make` is called for if no connection has one.
  [[nodiscard]] std::shared_ptr<TreeCache> tree_of(
      std::uint64_t incarnation, const std::function<std::shared_ptr<TreeCache>()>& make);
  [[nodiscard]] std::vector<std::shared_ptr<TreeCache>> trees();

 private:
  struct Item {
    std::uint64_t hash = 0;
    Observation observation;
    EntryHeader header;
    std::vector<std::byte> key_and_value;

    [[nodiscard]] Bytes value() const { return Bytes(key_and_value).subspan(header.key_bytes); }
    [[nodiscard]] std::size_t cost() const;
  };
  struct Stripe {
    std::mutex mutex;
    std::list<Item> items;  ///< The most recently used first.
    std::unordered_map<std::uint64_t, std::list<Item>::iterator> by_hash;
    std::size_t bytes = 0;
    std::array<std::uint64_t, 64> rejected{};  ///< Hashes of keys that were not admitted.

    Item* touch(std::uint64_t hash, std::string_view key);
    [[nodiscard]] bool admits(std::uint64_t hash);
    Item& claim(std::uint64_t hash, bool recycle);
  };

  Stripe& stripe_of(std::uint64_t hash) { return stripes_[hash % stripes_.size()]; }

  std::vector<Stripe> stripes_;
  std::size_t stripe_bytes_;
  std::atomic<std::size_t> lent_bytes_ = 0;
  std::mutex trees_mutex_;
  std::map<std::uint64_t, std::weak_ptr<TreeCache>> trees_;
};

}  // namespace nessie::internal
