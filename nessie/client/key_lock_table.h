#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace nessie::internal {

/// A readers-writer lock on a key's hash, which keeps an engine's operations on that key in order.
struct KeyLock {
  std::uint16_t readers = 0;
  std::uint16_t writers = 0;
  std::uint16_t queued = 0;
  bool blocked = false;  ///< Set while the queue is gone through, once a job stays in it.

  [[nodiscard]] bool is_free(bool to_write) const {
    return writers == 0 && (!to_write || readers == 0);
  }
  [[nodiscard]] std::uint16_t& holders(bool to_write) { return to_write ? writers : readers; }
};

/// The locks that are in use. Keys do not share them, or work on many keys that waits for a stopped
/// node would hold up the keys of other nodes.
class KeyLockTable {
 public:
  /// Adds it if need be. The reference lasts until the next call.
  KeyLock& at(std::uint64_t hash) {
    Entry* entry = &entries_[slot_of(hash)];
    if (entry->used) return entry->lock;
    if (++size_ > entries_.size() / 4) [[unlikely]] {
      grow();
      entry = &entries_[slot_of(hash)];
    }
    entry->hash = hash;
    entry->used = true;
    return entry->lock;
  }

  /// Lets go of it, and removes it unless others hold it or wait for it.
  void release(std::uint64_t hash, bool to_write) {
    const std::size_t slot = slot_of(hash);
    KeyLock& lock = entries_[slot].lock;
    --lock.holders(to_write);
    if (lock.readers + lock.writers + lock.queued == 0) remove(slot);
  }

 private:
  static constexpr std::size_t kFirstSlots = 256;
  static constexpr std::size_t kMaxKeptSlots = 16384;

  struct Entry {
    std::uint64_t hash = 0;
    KeyLock lock;
    bool used = false;
  };

  [[nodiscard]] std::size_t slot_of(std::uint64_t hash) const {
    std::size_t slot = hash & mask_;
    while (entries_[slot].used && entries_[slot].hash != hash) slot = (slot + 1) & mask_;
    return slot;
  }

  void grow() {
    const std::vector<Entry> old = std::exchange(entries_, std::vector<Entry>(2 * entries_.size()));
    mask_ = entries_.size() - 1;
    for (const Entry& entry : old) {
      if (entry.used) entries_[slot_of(entry.hash)] = entry;
    }
  }

  // With linear probing, each later entry moves into the hole if its search would pass that.
  void remove(std::size_t hole) {
    for (std::size_t next = (hole + 1) & mask_; entries_[next].used; next = (next + 1) & mask_) {
      if (((next - entries_[next].hash) & mask_) < ((next - hole) & mask_)) continue;
      entries_[hole] = entries_[next];
      hole = next;
    }
    entries_[hole] = {};
    if (--size_ == 0 && entries_.size() > kMaxKeptSlots) *this = KeyLockTable();
  }

  std::vector<Entry> entries_ = std::vector<Entry>(kFirstSlots);
  std::size_t mask_ = kFirstSlots - 1;
  std::size_t size_ = 0;
};

}  // namespace nessie::internal
