#include "client/slot_reading.h"

namespace nessie::internal {

Task<bool> read_words(WaitGroup& group, NodeConnection& home, std::span<SlotReading> readings) {
  for (SlotReading& reading : readings) {
    home.read(group, home.layout().slot_offset(reading.slot), storage_of(reading.word));
  }
  const bool answered = co_await group.wait();
  co_return answered;
}

Task<bool> read_keys(Cluster& cluster, WaitGroup& group, NodeConnection& home,
                     std::span<SlotReading> readings) {
  constexpr std::size_t kUsualHeadBytes = 128;
  const IndexGeometry& index = home.layout().index;
  bool complete = true;
  // A key's length is in its header, so a long key takes a second round.
  for (int round = 0; round < 2; ++round) {
    for (SlotReading& reading : readings) {
      if (!reading.word.points()) continue;
      NodeConnection* const holder = cluster.holder(home, reading.word);
      complete = complete && holder != nullptr;
      if (holder == nullptr) continue;
      const CellAddress place = reading.word.place();
      std::size_t bytes = std::min<std::size_t>(kUsualHeadBytes, place.shape().cell_bytes);
      if (const auto header = parse_header(bytes_of(reading.head), place.shape().cell_bytes)) {
        bytes = header->head_bytes();
      }
      if (bytes <= reading.head.size()) continue;
      reading.head.resize(bytes);
      holder->read(group, holder->layout().entry_offset(place),
                   std::as_writable_bytes(std::span(reading.head)));
    }
    const bool answered = co_await group.wait();
    if (!answered) co_return false;
  }
  for (SlotReading& reading : readings) {
    if (reading.head.empty()) continue;
    reading.header = parse_header(bytes_of(reading.head), reading.word.place().shape().cell_bytes);
    if (reading.header &&
        (reading.header->head_bytes() > reading.head.size() ||
         index.slots_in(index.segment_of_slot(reading.slot), index.hash_of(reading.key()))
                 .at[index.way_of(reading.slot)] != reading.slot)) {
      reading.header.reset();
    }
  }
  co_return complete;
}

}  // namespace nessie::internal
