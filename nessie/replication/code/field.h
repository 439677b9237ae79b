#pragma once

#include <cstdint>
#include <vector>

#include "format/common.h"

// GF(2^8), from Jerasure and GF-Complete, without their rules: any thread, alignment and length.

namespace nessie::internal::field {

[[nodiscard]] int multiply(int a, int b);

/// `into` ^= `factor` * `bytes`, which has the same length.
void multiply_into(MutableBytes into, std::uint8_t factor, Bytes bytes);

/// `m` rows of `k`. Stacked under the identity, any `k` rows of it can be inverted.
[[nodiscard]] std::vector<std::uint8_t> coding_matrix(unsigned k, unsigned m);

/// Of a matrix that has one.
[[nodiscard]] std::vector<int> inverse(std::vector<int> matrix, unsigned rows);

}  // namespace nessie::internal::field
