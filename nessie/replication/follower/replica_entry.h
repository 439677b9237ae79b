#pragma once

#include <memory>

#include "replication/log.h"

namespace nessie::internal {

/// A follower's record of one key. There is one for every protected key of every home, so it is
/// little more than the home's own entry: the header, the record's flags, the key, and then the
/// value of a copy, or the cell of a coded one.
class ReplicaEntry {
 public:
  [[nodiscard]] bool empty() const { return data_ == nullptr; }
  [[nodiscard]] Bytes bytes() const {
    return empty() ? Bytes() : Bytes(data_.get(), size_for(header(), flags()));
  }
  void prefetch_head() const { __builtin_prefetch(data_.get()); }

  void assign(const Change& change) {
    const Record& record = change.record;
    EntryHeader entry = record.entry;
    const bool coded = record.has_value() && is_coded(entry.scheme);
    const Bytes rest = coded ? encode(record.coded) : record.has_value() ? change.fresh : Bytes();
    // The header gives the length from now on. If it was wrong, the checksum will tell.
    if (record.has_value() && !coded) entry.value_bytes = static_cast<std::uint32_t>(rest.size());
    const std::size_t capacity = capacity_for(size_for(entry, record.flags));
    if (empty() || capacity != capacity_for(bytes().size())) {
      data_.reset();
      data_ = std::make_unique_for_overwrite<std::byte[]>(capacity);
    }
    put_bytes(put_bytes(put_bytes(put_bytes(data_.get(), encode(entry)), encode(record.flags)),
                        change.key),
              rest);
  }

  // The rest are for one that is not empty.

  [[nodiscard]] const EntryHeader& header() const {
    return *reinterpret_cast<const EntryHeader*>(data_.get());
  }
  [[nodiscard]] bool in_coded_heap() const { return flags() == 0 && is_coded(header().scheme); }
  [[nodiscard]] CellAddress coded() const {
    Bytes rest = tail();
    return in_coded_heap() ? take<CellAddress>(rest).value_or(CellAddress()) : CellAddress();
  }
  /// Empty unless it is a copy.
  [[nodiscard]] Bytes value() const { return in_coded_heap() ? Bytes() : tail(); }
  /// The key as a change without its value.
  [[nodiscard]] Change describe(ItemId id) const {
    return {{.item = id, .flags = flags(), .entry = header(), .coded = coded(), .stale_coded = {}},
            bytes().subspan(kKeyOffset, header().key_bytes),
            {},
            {}};
  }
  /// The memory that it takes, with the allocator's word and its own pointer.
  [[nodiscard]] std::size_t cost() const { return capacity_for(bytes().size()) + 16; }

 private:
  static constexpr std::size_t kKeyOffset = sizeof(EntryHeader) + 1;

  static std::size_t size_for(const EntryHeader& entry, std::uint8_t flags) {
    const std::size_t rest = is_coded(entry.scheme) ? sizeof(CellAddress) : entry.value_bytes;
    return kKeyOffset + entry.key_bytes + (flags == 0 ? rest : 0);
  }
  /// The sizes that glibc's allocator would round up to anyway.
  static std::size_t capacity_for(std::size_t bytes) { return (bytes + 7) / 16 * 16 + 8; }

  [[nodiscard]] std::uint8_t flags() const {
    return static_cast<std::uint8_t>(data_[sizeof(EntryHeader)]);
  }
  [[nodiscard]] Bytes tail() const { return bytes().subspan(kKeyOffset + header().key_bytes); }

  std::unique_ptr<std::byte[]> data_;
};

}  // namespace nessie::internal
