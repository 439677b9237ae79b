#include "format/tree_node.h"

namespace nessie::internal {

std::string end_of_prefix(std::string_view prefix) {
  std::string end(prefix.substr(0, prefix.find_last_not_of('\xff') + 1));
  ROCKET_CHECK(!end.empty());
  end.back() = static_cast<char>(static_cast<std::uint8_t>(end.back()) + 1);
  return end;
}

std::uint64_t tree_checksum(Bytes node, std::uint64_t identity) {
  Bytes start = node;
  std::uint64_t sum = tree_stamp_sum(take<std::uint64_t>(start).value_or(0), identity);
  for (std::size_t chunk = 0; chunk < tree_chunks(node.size()); ++chunk) {
    sum += tree_chunk_sum(node, chunk, identity);
  }
  return sum;
}

}  // namespace nessie::internal
