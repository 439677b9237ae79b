#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "client/cluster.h"
#include "format/entry.h"

namespace nessie::internal {

/// What a slot seems to hold. Nothing validates it, so act on it only through a `IndexProtocol`.
struct Occupant {
  std::uint64_t slot = 0;
  Slot word{};
  std::optional<EntryHeader> header{};  ///< Set if the entry could be read and its key fits here.
  std::string head{};

  [[nodiscard]] std::string_view key() const {
    return std::string_view(head).substr(sizeof(EntryHeader), header->key_bytes);
  }
};

/// Reads the words of these slots of `home`. Returns false if the link broke.
Task<bool> read_words(WaitGroup& fiber, NodeConnection& home, std::span<Occupant> occupants);

/// Reads the keys that those words point to. Returns false if some node could not be read.
Task<bool> read_keys(Cluster& cluster, WaitGroup& fiber, NodeConnection& home,
                     std::span<Occupant> occupants);

}  // namespace nessie::internal
