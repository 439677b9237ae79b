#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "client/cluster.h"
#include "format/entry.h"

namespace nessie::internal {

/// An unvalidated reading of an index slot and its key. Act on it only through an `IndexProtocol`.
struct SlotReading {
  std::uint64_t slot = 0;
  Slot word{};
  std::optional<EntryHeader> header{};  ///< Set if the entry could be read and its key fits here.
  std::string head{};

  [[nodiscard]] std::string_view key() const {
    return std::string_view(head).substr(sizeof(EntryHeader), header->key_bytes);
  }
};

/// Reads the words of these slots of `home`. Returns false if the link broke.
Task<bool> read_words(WaitGroup& group, NodeConnection& home, std::span<SlotReading> readings);

/// Reads the keys that those words point to. Returns false if some node could not be read.
Task<bool> read_keys(Cluster& cluster, WaitGroup& group, NodeConnection& home,
                     std::span<SlotReading> readings);

}  // namespace nessie::internal
