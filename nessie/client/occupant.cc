#include "client/occupant.h"

namespace nessie::internal {

Task<bool> read_words(WaitGroup& fiber, NodeConnection& home, std::span<Occupant> occupants) {
  for (Occupant& occupant : occupants) {
    home.read(fiber, home.layout().slot_offset(occupant.slot), storage_of(occupant.word));
  }
  const bool answered = co_await fiber.wait();
  co_return answered;
}

Task<bool> read_keys(Cluster& cluster, WaitGroup& fiber, NodeConnection& home,
                     std::span<Occupant> occupants) {
  constexpr std::size_t kUsualHeadBytes = 128;
  const Layout& layout = home.layout();
  bool complete = true;
  // A key's length is in its header, so a long key takes a second round.
  for (int round = 0; round < 2; ++round) {
    for (Occupant& occupant : occupants) {
      if (occupant.word.empty()) continue;
      NodeConnection* const holder = cluster.holder(home, occupant.word);
      complete = complete && holder != nullptr;
      if (holder == nullptr) continue;
      const CellAddress place = occupant.word.place();
      std::size_t bytes = std::min<std::size_t>(kUsualHeadBytes, place.shape().cell_bytes);
      if (const auto header = parse_header(bytes_of(occupant.head), place.shape().cell_bytes)) {
        bytes = header->head_bytes();
      }
      if (bytes <= occupant.head.size()) continue;
      occupant.head.resize(bytes);
      holder->read(fiber, holder->layout().entry_offset(place),
                   std::as_writable_bytes(std::span(occupant.head)));
    }
    const bool answered = co_await fiber.wait();
    if (!answered) co_return false;
  }
  for (Occupant& occupant : occupants) {
    if (occupant.head.empty()) continue;
    occupant.header =
        parse_header(bytes_of(occupant.head), occupant.word.place().shape().cell_bytes);
    if (occupant.header &&
        (occupant.header->head_bytes() > occupant.head.size() ||
         layout.slots_of(occupant.key()).at[occupant.slot / layout.slots_per_way] !=
             occupant.slot)) {
      occupant.header.reset();
    }
  }
  co_return complete;
}

}  // namespace nessie::internal
