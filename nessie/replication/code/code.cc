#include "replication/code/code.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

#include "replication/code/field.h"

// The data is dealt out in rounds of lcm(k,s) chunks. Chunk c of a round lies on member c / run_,
// and is column c / stripes_ of stripe c % stripes_. A stripe's chunks are stripes_ apart and
// run_ <= stripes_, so no member has two of them.

namespace nessie::internal {
namespace {

void add_scaled(MutableBytes into, std::uint8_t factor, Bytes bytes) {
  ROCKET_CHECK(into.size() == bytes.size());
  if (factor == 1) return xor_into(into, bytes);
  field::multiply_into(into, factor, bytes);
}

}  // namespace

void xor_into(MutableBytes into, Bytes bytes) {
  using Vector [[gnu::vector_size(32)]] = std::uint64_t;
  std::size_t done = 0;
  for (; into.size() - done >= sizeof(Vector); done += sizeof(Vector)) {
    Vector sum;
    Vector term;
    std::memcpy(&sum, &into[done], sizeof sum);
    std::memcpy(&term, &bytes[done], sizeof term);
    sum ^= term;
    std::memcpy(&into[done], &sum, sizeof sum);
  }
  for (; done < into.size(); ++done) into[done] ^= bytes[done];
}

Code::Code(unsigned k, unsigned m, unsigned s, std::size_t chunk_bytes)
    : k_(k), m_(m), s_(s), chunk_bits_(std::countr_zero(chunk_bytes)) {
  ROCKET_CHECK(k >= 1 && k <= s && m >= 1 && s + m <= 64 && std::has_single_bit(chunk_bytes));
  stripes_ = std::lcm(k, s) / k;
  run_ = std::lcm(k, s) / s;
  matrix_ = field::coding_matrix(k, m);
}

std::size_t Code::within_chunk(std::uint64_t offset, std::size_t bytes) const {
  return std::min(bytes, (((offset >> chunk_bits_) + 1) << chunk_bits_) - offset);
}

unsigned Code::chunk_number(Spot data) const {
  return data.member * run_ + static_cast<unsigned>((data.offset >> chunk_bits_) % run_);
}

std::uint64_t Code::parity_offset(Spot data) const {
  const std::uint64_t chunk = data.offset >> chunk_bits_;
  const std::uint64_t covering = chunk / run_ * stripes_ + chunk_number(data) % stripes_;
  return data.offset + ((covering - chunk) << chunk_bits_);
}

Code::Spot Code::data_spot(std::uint64_t parity_offset, unsigned column) const {
  const std::uint64_t covering = parity_offset >> chunk_bits_;
  const unsigned number = column * stripes_ + static_cast<unsigned>(covering % stripes_);
  const std::uint64_t chunk = covering / stripes_ * run_ + number % run_;
  return {number / run_, parity_offset + ((chunk - covering) << chunk_bits_)};
}

std::uint64_t Code::parity_bytes(std::uint64_t data_bytes) const {
  const std::uint64_t round_bytes = std::uint64_t{run_} << chunk_bits_;
  return ((data_bytes + round_bytes - 1) / round_bytes * stripes_) << chunk_bits_;
}

void Code::update(unsigned parity, MutableBytes heap, Spot data, Bytes delta) const {
  while (!delta.empty()) {
    const std::size_t bytes = within_chunk(data.offset, delta.size());
    const std::uint64_t at = parity_offset(data);
    ROCKET_CHECK(at <= heap.size() && bytes <= heap.size() - at);
    update_chunk(parity, heap.subspan(at, bytes), data, delta.first(bytes));
    data.offset += bytes;
    delta = delta.subspan(bytes);
  }
}

void Code::update_chunk(unsigned parity, MutableBytes covering, Spot data, Bytes delta) const {
  ROCKET_CHECK(parity < m_ && data.member < s_);
  add_scaled(covering, matrix_[parity * k_ + chunk_number(data) / stripes_], delta);
}

/// A stripe's positions are its k columns and then its m parities. Each is this sum of the columns.
std::vector<int> Code::row(unsigned position) const {
  std::vector<int> weights(k_);
  if (position < k_) {
    weights[position] = 1;
  } else {
    std::copy_n(&matrix_[std::size_t{position - k_} * k_], k_, weights.begin());
  }
  return weights;
}

Result<Code::Recipe> Code::recipe(Spot wanted, std::size_t bytes, Members lost) const {
  ROCKET_CHECK(wanted.member < s_ + m_);
  const bool is_data = wanted.member < s_;
  const std::uint64_t stripe = is_data ? parity_offset(wanted) : wanted.offset;
  lost |= Members{1} << wanted.member;

  Recipe result{.bytes = within_chunk(wanted.offset, bytes)};
  std::vector<int> rows;
  for (unsigned position = 0; position < k_ + m_ && result.sources.size() < k_; ++position) {
    const Spot spot =
        position < k_ ? data_spot(stripe, position) : Spot{s_ + position - k_, stripe};
    if ((lost >> spot.member & 1) != 0) continue;
    result.sources.push_back({spot});
    std::ranges::copy(row(position), std::back_inserter(rows));
  }
  if (result.sources.size() < k_) {
    return fail(Errc::kNotFound, "more nodes were lost than the code has parities");
  }

  // The inverse gives the columns from the sources, and the wanted row gives the result from those.
  const std::vector<int> columns = field::inverse(std::move(rows), k_);
  const std::vector<int> sum =
      row(is_data ? chunk_number(wanted) / stripes_ : k_ + wanted.member - s_);
  for (unsigned source = 0; source < k_; ++source) {
    int weight = 0;
    for (unsigned column = 0; column < k_; ++column) {
      weight ^= field::multiply(sum[column], columns[column * k_ + source]);
    }
    result.sources[source].weight = static_cast<std::uint8_t>(weight);
  }
  return result;
}

void Code::accumulate(MutableBytes into, const Source& source, Bytes bytes) {
  ROCKET_CHECK(bytes.size() <= into.size());
  add_scaled(into.first(bytes.size()), source.weight, bytes);
}

}  // namespace nessie::internal
