// Nessie's arithmetic. The argument is the size of a key, a value or a block.

#include "format/entry.h"
#include "micro/micro.h"
#include "replication/code/code.h"

namespace rocket::bench {
namespace {

using nessie::internal::Code;
using nessie::internal::EntryHeader;

void key_hash(benchmark::State& state) {
  const auto key = random_bytes(state.range(0));
  std::uint64_t hash = 1;
  // Each waits for the last, as a look-up waits for its hash.
  for ([[maybe_unused]] const auto step : state) hash = nessie::internal::hash_bytes(key, hash);
  benchmark::DoNotOptimize(hash);
  count_work(state);
}
BENCHMARK(key_hash)->Arg(16)->Arg(128);

/// What a client does with an entry that it has read.
void entry_check(benchmark::State& state) {
  constexpr std::uint64_t kKeyHash = 7;
  EntryHeader header{.version = 1, .value_bytes = static_cast<std::uint32_t>(state.range(0))};
  auto entry = random_bytes(header.entry_bytes());
  const Bytes value = Bytes(entry).subspan(header.head_bytes());
  header.checksum = checksum_of(header, kKeyHash, value);
  std::memcpy(entry.data(), &header, sizeof header);
  for ([[maybe_unused]] const auto step : state) {
    benchmark::DoNotOptimize(entry.data());
    const auto found = nessie::internal::parse_header(entry, entry.size());
    expect(found && checksum_of(*found, kKeyHash, value) == found->checksum, "a whole entry");
  }
  count_work(state);
}
BENCHMARK(entry_check)->Arg(256)->Arg(16 << 10)->Arg(128 << 10);

/// A write's share of both parities of SRS(3,2,3).
void code_update(benchmark::State& state) {
  const Code code(3, 2, 3);
  const auto delta = random_bytes(state.range(0));
  std::vector<std::vector<std::byte>> heaps(code.m(), random_bytes(Code::kChunkBytes));
  for ([[maybe_unused]] const auto step : state) {
    for (unsigned i = 0; i < code.m(); ++i) code.update(i, heaps[i], {.member = 1}, delta);
    benchmark::ClobberMemory();
  }
  count_work(state);
}
BENCHMARK(code_update)->Arg(256)->Arg(Code::kChunkBytes);

/// Decoding one of two lost data members.
void code_repair(benchmark::State& state) {
  const Code code(3, 2, 3);
  const auto size = static_cast<std::size_t>(state.range(0));
  std::vector<std::vector<std::byte>> heaps(code.s() + code.m(), std::vector<std::byte>(size));
  for (unsigned member = 0; member < code.s(); ++member) {
    heaps[member] = random_bytes(size, member + 1);
    for (unsigned i = 0; i < code.m(); ++i) {
      code.update(i, heaps[code.s() + i], {.member = member}, heaps[member]);
    }
  }
  std::vector<std::byte> repaired(size);
  for ([[maybe_unused]] const auto step : state) {
    std::fill(repaired.begin(), repaired.end(), std::byte{});
    const Code::Recipe recipe = must(code.recipe({.member = 0}, size, 0b11));
    for (const Code::Source& source : recipe.sources) {
      Code::accumulate(repaired, source, heaps[source.spot.member]);
    }
  }
  expect(repaired == heaps[0], "the lost bytes");
  count_work(state);
}
BENCHMARK(code_repair)->Arg(256)->Arg(Code::kChunkBytes);

}  // namespace
}  // namespace rocket::bench
