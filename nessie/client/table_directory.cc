#include "client/table_directory.h"

#include <algorithm>

namespace nessie::internal {

KnownTable::KnownTable(TableRecord read, const Outcome& outcome, std::uint64_t key_seed)
    : record(std::move(read)), entry(outcome) {
  routing_hashes.reserve(record.meganodes.size());
  for (const TableRecord::Meganode& meganode : record.meganodes) {
    routing_hashes.push_back(hash_bytes(encode(meganode.id), key_seed));
    guards.push_back({.id = meganode.id});
  }
}

std::size_t KnownTable::first_of(const Bounds& bounds, bool reverse) const {
  if (!reverse) return record.find(bounds.from);
  if (!bounds.to) return record.meganodes.size() - 1;
  const std::size_t position = record.find(*bounds.to);
  return position > 0 && record.meganodes[position].low == *bounds.to ? position - 1 : position;
}

Bounds KnownTable::clip(const Bounds& bounds, std::size_t position) const {
  const std::string_view low = record.meganodes[position].low;
  const std::optional<std::string_view> high = record.high_of(position);
  return {std::max(bounds.from, low),
          high && (!bounds.to || *high < *bounds.to) ? high : bounds.to};
}

TableDirectory::Entry& TableDirectory::entry(std::string_view name) {
  // More than the tasks of an engine can pin.
  constexpr std::size_t kMaxEntries = 16384;
  if (const auto found = entries_.find(name); found != entries_.end()) return found->second;
  if (entries_.size() >= kMaxEntries) {
    latest_ = nullptr;
    std::erase_if(entries_, [](const auto& named) { return named.second.users == 0; });
  }
  return entries_[std::string(name)];
}

}  // namespace nessie::internal
