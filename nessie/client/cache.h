#pragma once

#include <array>
#include <cstdint>
#include <list>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

#include "client/context.h"
#include "format/entry.h"

namespace nessie::internal {

/// Recently read entries of other hosts, for all of a client's threads. It never says what a
/// key's value is, only what a slot's word points to, so every get still reads the index.
///
/// Keys are spread over shards. A thread that finds its shard taken goes without.
class Cache {
 public:
  /// A word, and where and when it was read.
  struct Sighting {
    std::uint64_t home_incarnation = 0;
    std::uint64_t slot = 0;
    Slot word;
    Time when;
  };

  /// For a word to recur within this time, its slot would have to change a multiple of 2^14 to
  /// 2^20 times and then point to the same cell again.
  static constexpr Duration kTrustedFor = std::chrono::milliseconds(10);

  explicit Cache(std::size_t bytes);

  /// Fills `sink` if the same word was lately seen to point to an entry that is still here.
  std::optional<EntryHeader> find_by_word(std::uint64_t hash, std::string_view key,
                                          const Sighting& sighting, const Sink& sink);

  /// Fills `sink` if the entry with this stamp is here.
  bool find_by_stamp(std::uint64_t hash, std::string_view key, std::uint64_t stamp,
                     const Sink& sink);

  [[nodiscard]] bool holds(std::uint64_t hash);

  /// Records that the word pointed to this entry.
  void store(std::uint64_t hash, std::string_view key, const Sighting& sighting,
             const EntryHeader& header, Bytes value);

 private:
  struct Item {
    std::uint64_t hash = 0;
    Sighting sighting;
    EntryHeader header;
    std::vector<std::byte> key_and_value;

    [[nodiscard]] Bytes value() const { return Bytes(key_and_value).subspan(header.key_bytes); }
    [[nodiscard]] std::size_t cost() const;
  };
  struct OwnedShard {
    std::mutex mutex;
    std::list<Item> items;  ///< The most recently used first.
    std::unordered_map<std::uint64_t, std::list<Item>::iterator> by_hash;
    std::size_t bytes = 0;
    std::array<std::uint64_t, 64> turned_away{};  ///< Hashes of keys.

    Item* touch(std::uint64_t hash, std::string_view key);
    [[nodiscard]] bool admits(std::uint64_t hash);
    Item& claim(std::uint64_t hash, bool recycle);
  };

  OwnedShard& shard_of(std::uint64_t hash) { return shards_[hash % shards_.size()]; }

  std::vector<OwnedShard> shards_;
  std::size_t shard_bytes_;
};

}  // namespace nessie::internal
