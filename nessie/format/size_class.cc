#include "format/size_class.h"

#include "format/entry.h"

namespace nessie::internal {
namespace {

constexpr SizeClass cut(std::size_t blocks, std::size_t cells) {
  const std::size_t side_table = (cells * 8 + 63) / 64 * 64;
  return {
      .cell_bytes = static_cast<std::uint32_t>((blocks * kBlockBytes - side_table) / cells & ~7U),
      .cells = static_cast<std::uint16_t>(cells),
      .blocks = static_cast<std::uint16_t>(blocks),
      .cells_offset = static_cast<std::uint16_t>(side_table)};
}

/// Small entries have a class for every 8% or less, which takes nearly all the codes.
constexpr std::size_t kFinestUpToBytes = kKiB;

/// The class after one of `previous` bytes. Its smallest entry may cost 54 bytes and 14.5% more
/// than its key and value, which leaves 10 bytes of the promised 64 for the index. Short spans
/// are easier to find room for, so it takes the shortest that is a worthwhile step up.
constexpr SizeClass next_class(std::size_t previous) {
  if (previous < kFinestUpToBytes) {
    const std::size_t wanted = previous + std::max<std::size_t>(previous / 12 & ~7U, 8);
    return cut(1, (kBlockBytes - 56) / (wanted + 8));
  }
  const std::size_t data = previous + 1 - sizeof(EntryHeader);
  const std::size_t allowed = data + data * 145 / 1000 + 54;
  for (std::size_t blocks = previous / kBlockBytes + 1;; ++blocks) {
    const SizeClass shape = cut(blocks, (blocks * kBlockBytes + allowed - 1) / allowed);
    if (shape.cell_bytes > previous + previous * 8 / 100) return shape;
  }
}

constexpr SizeClasses make_classes() {
  SizeClasses table;
  std::size_t words = 0;
  for (SizeClass shape = cut(1, kBlockBytes / 56 - 2);; shape = next_class(shape.cell_bytes)) {
    const auto number = static_cast<std::uint8_t>(table.count++);
    shape.first_code = static_cast<std::uint16_t>(table.codes);
    table.all.at(number) = shape;
    for (unsigned cell = 0; cell < shape.cells; ++cell) table.by_code.at(table.codes++) = number;
    for (; words < table.by_words.size() && words * 8 <= shape.cell_bytes; ++words) {
      table.by_words.at(words) = number;
    }
    if (shape.cell_bytes >= kMaxEntryBytes) return table;
  }
}

}  // namespace

constexpr SizeClasses kSizeClasses = make_classes();
static_assert(kSizeClasses.all[0].cells_offset <= kMaxSideTableBytes);

}  // namespace nessie::internal
