#include "replication/code/field.h"

extern "C" {
#include <gf_complete.h>
}
#include <jerasure.h>
#include <reed_sol.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>

namespace nessie::internal::field {
namespace {

constexpr int kWordBits = 8;
constexpr std::size_t kVectorBytes = 16;

/// Jerasure sets its field up on first use, with no lock. So every way into it passes here first.
gf_t& galois_field() {
  static gf_t* const field = [] {
    ROCKET_CHECK(galois_init_default_field(kWordBits) == 0);
    return galois_get_field_ptr(kWordBits);
  }();
  return *field;
}

std::size_t misalignment(const std::byte* at) {
  return reinterpret_cast<std::uintptr_t>(at) % kVectorBytes;
}

void multiply_bytewise(MutableBytes into, std::uint8_t factor, Bytes bytes) {
  static const std::uint8_t* const index = gf_w8_get_mult_table(&galois_field());
  for (std::size_t i = 0; i < into.size(); ++i) {
    into[i] ^= std::byte{GF_W8_INLINE_MULTDIV(index, factor, std::to_integer<unsigned>(bytes[i]))};
  }
}

}  // namespace

int multiply(int a, int b) {
  gf_t& field = galois_field();
  return static_cast<int>(field.multiply.w32(&field, a, b));
}

// GF-Complete aborts unless both regions are aligned alike, overruns a region that ends before its
// first aligned byte, and counts in an int. So it is given only short runs of aligned vectors.
void multiply_into(MutableBytes into, std::uint8_t factor, Bytes bytes) {
  gf_t& field = galois_field();
  std::size_t done =
      std::min(into.size(), (kVectorBytes - misalignment(into.data())) % kVectorBytes);
  multiply_bytewise(into.first(done), factor, bytes);

  alignas(kVectorBytes) std::array<std::byte, 4 * kKiB> aligned;
  while (into.size() - done >= kVectorBytes) {
    const std::size_t run = std::min(aligned.size(), (into.size() - done) & ~(kVectorBytes - 1));
    void* source = const_cast<std::byte*>(&bytes[done]);
    if (misalignment(&bytes[done]) != 0) source = std::memcpy(aligned.data(), source, run);
    field.multiply_region.w32(&field, source, &into[done], factor, static_cast<int>(run), 1);
    done += run;
  }
  multiply_bytewise(into.subspan(done), factor, bytes.subspan(done));
}

// A Vandermonde matrix reduced to systematic form. Plain powers, (i+1)^j, would not do: from four
// parities on, some of their square parts are singular. The first row is all ones.
std::vector<std::uint8_t> coding_matrix(unsigned k, unsigned m) {
  (void)galois_field();
  const std::unique_ptr<int, decltype(&std::free)> matrix(
      reed_sol_vandermonde_coding_matrix(static_cast<int>(k), static_cast<int>(m), kWordBits),
      std::free);
  ROCKET_CHECK(matrix != nullptr);
  return {matrix.get(), matrix.get() + std::size_t{k} * m};
}

std::vector<int> inverse(std::vector<int> matrix, unsigned rows) {
  (void)galois_field();
  std::vector<int> result(matrix.size());
  ROCKET_CHECK(
      jerasure_invert_matrix(matrix.data(), result.data(), static_cast<int>(rows), kWordBits) == 0);
  return result;
}

}  // namespace nessie::internal::field
