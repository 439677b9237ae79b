#include "replication/code/code.h"

#include <fmt/core.h>

#include <bit>
#include <future>
#include <numeric>

#include "sim/random.h"
#include "support/files.h"
#include "support/results.h"

namespace nessie::internal {
namespace {

using rocket::test::random_bytes;

MutableBytes writable(std::string& bytes) { return std::as_writable_bytes(std::span(bytes)); }

/// Every member's heap, changed only through deltas.
struct Heaps {
  Heaps(const Code& the_code, std::size_t data_bytes)
      : code(the_code), heaps(code.s(), std::string(data_bytes, '\0')) {
    heaps.resize(code.s() + code.m(), std::string(code.parity_bytes(data_bytes), '\0'));
  }

  void write(Code::Spot at, std::string_view bytes) {
    std::string delta = heaps[at.member].substr(at.offset, bytes.size());
    xor_into(writable(delta), bytes_of(bytes));
    heaps[at.member].replace(at.offset, bytes.size(), bytes);
    for (unsigned parity = 0; parity < code.m(); ++parity) {
      code.update(parity, writable(heaps[code.s() + parity]), at, bytes_of(delta));
    }
  }

  void fill() {
    for (unsigned member = 0; member < code.s(); ++member) {
      write({member, 0}, random_bytes(heaps[member].size(), member + 1));
    }
  }

  /// Nothing, if some stripe has lost too much.
  [[nodiscard]] std::optional<std::string> decode(Code::Spot from, std::size_t bytes,
                                                  Code::Members lost) const {
    std::string result(bytes, '\0');
    for (MutableBytes rest = writable(result); !rest.empty();) {
      const auto recipe = code.recipe(from, rest.size(), lost);
      if (!recipe) return std::nullopt;
      for (const Code::Source& source : recipe->sources) {
        if ((lost >> source.spot.member & 1) != 0) throw std::logic_error("it reads a lost member");
        Code::accumulate(
            rest, source,
            bytes_of(heaps[source.spot.member]).subspan(source.spot.offset, recipe->bytes));
      }
      from.offset += recipe->bytes;
      rest = rest.subspan(recipe->bytes);
    }
    return result;
  }

  /// Whether every lost member decodes. A wrong byte fails the test.
  [[nodiscard]] bool recovers(Code::Members lost) const {
    for (unsigned member = 0; member < heaps.size(); ++member) {
      if ((lost >> member & 1) == 0) continue;
      const auto decoded = decode({member, 0}, heaps[member].size(), lost);
      if (!decoded) return false;
      EXPECT_TRUE(*decoded == heaps[member]) << "member " << member << " of the set " << lost;
    }
    return true;
  }

  Code code;
  std::vector<std::string> heaps;
};

constexpr std::size_t kSmallChunk = 32;

/// Filled, and one round of chunks long.
Heaps one_round(unsigned k, unsigned m, unsigned s) {
  Heaps heaps(Code(k, m, s, kSmallChunk), std::lcm(k, s) / s * kSmallChunk);
  heaps.fill();
  return heaps;
}

TEST(Code, EverySetOfUpToMLostMembersDecodesInEverySmallCode) {
  for (unsigned s = 1; s <= 6; ++s) {
    for (unsigned k = 1; k <= s; ++k) {
      for (unsigned m = 1; m <= 4; ++m) {
        SCOPED_TRACE(fmt::format("SRS({},{},{})", k, m, s));
        const Heaps heaps = one_round(k, m, s);
        for (Code::Members lost = 1; lost < 1U << (s + m); ++lost) {
          if (std::popcount(lost) > static_cast<int>(m)) continue;
          ASSERT_TRUE(heaps.recovers(lost)) << lost;
        }
      }
    }
  }
}

TEST(Code, StretchingSurvivesTheKnownNumbersOfLargerSets) {
  struct Row {
    unsigned k, m, s;
    std::array<unsigned, 4> survivable;  ///< Sets of 1, 2, 3 and 4 members.
  };
  for (const auto& [k, m, s, survivable] :
       {Row{2, 1, 3, {4, 0, 0, 0}}, Row{2, 1, 4, {5, 4, 0, 0}}, Row{2, 1, 6, {7, 12, 8, 0}},
        Row{3, 1, 4, {5, 0, 0, 0}}, Row{3, 1, 6, {7, 9, 0, 0}}, Row{3, 2, 4, {6, 15, 0, 0}},
        Row{3, 2, 6, {8, 28, 36, 9}}}) {
    SCOPED_TRACE(fmt::format("SRS({},{},{})", k, m, s));
    const Heaps heaps = one_round(k, m, s);
    std::array<unsigned, 4> decoded{};
    for (Code::Members lost = 1; lost < 1U << (s + m); ++lost) {
      if (heaps.recovers(lost)) ++decoded.at(std::popcount(lost) - 1);
    }
    EXPECT_EQ(decoded, survivable);
  }
}

TEST(Code, TheFirstParityIsTheXorOfEachStripe) {
  Heaps heaps(Code(3, 2, 4, 1), 3);
  for (unsigned member = 0; member < 4; ++member) {
    heaps.write({member, 0}, std::string_view("Stretched RS").substr(member * 3, 3));
  }
  EXPECT_EQ(heaps.heaps[4], "\x43\x37\x48\x53");
}

TEST(Code, DeltasOfAnyOffsetAndLengthLeaveWhatEncodingAfreshDoes) {
  const Code code(3, 3, 4, 8 * kKiB);
  constexpr std::size_t kHeapBytes = 3 * 24 * kKiB;
  Heaps updated(code, kHeapBytes);
  rocket::sim::Random random(1);
  for (unsigned step = 0; step < 600; ++step) {
    const std::size_t bytes = random.below(step % 10 == 0 ? 20 * kKiB : 50);
    updated.write({step % 4, random.below(kHeapBytes - bytes + 1)}, random_bytes(bytes, step));
  }
  Heaps afresh(code, kHeapBytes);
  for (unsigned member = 0; member < 4; ++member) afresh.write({member, 0}, updated.heaps[member]);
  EXPECT_TRUE(updated.heaps == afresh.heaps);

  for (unsigned step = 0; step < 100; ++step) {
    const std::size_t bytes = random.below(step % 10 == 0 ? 20 * kKiB : 50);
    const std::size_t offset = random.below(kHeapBytes - bytes + 1);
    ASSERT_TRUE(updated.decode({1, offset}, bytes, 0b0010110) ==
                updated.heaps[1].substr(offset, bytes));
  }
}

TEST(Code, TheGeometryMapsBothWaysFarBeyondFourGibibytes) {
  const Code code(3, 2, 5);
  const std::uint64_t heap_bytes = 64 * rocketnet::kGiB;
  for (unsigned member = 0; member < 5; ++member) {
    const Code::Spot last{member, heap_bytes - 1};
    const std::uint64_t covering = code.parity_offset(last);
    EXPECT_LT(covering, code.parity_bytes(heap_bytes));
    unsigned found = 0;
    for (unsigned column = 0; column < 3; ++column) {
      const Code::Spot spot = code.data_spot(covering, column);
      found += spot.member == member && spot.offset == last.offset ? 1 : 0;
    }
    EXPECT_EQ(found, 1U);
  }
}

TEST(Code, TheWidestCodeDecodesOnManyThreadsAtOnce) {
  std::vector<std::future<bool>> decoders;
  for (unsigned first = 0; first < 3; ++first) {
    decoders.push_back(std::async(std::launch::async, [first] {
      return one_round(60, 4, 60).recovers(Code::Members{0xf} << first * 30);
    }));
  }
  for (std::future<bool>& decoder : decoders) EXPECT_TRUE(decoder.get());
}

}  // namespace
}  // namespace nessie::internal
