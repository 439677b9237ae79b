#pragma once

#include <array>
#include <cstring>
#include <string_view>

#include "common/measure.h"
#include "nessie/workload.h"

// The entries of an ordered table. As in Cell's experiments, keys have 8 to 64 bytes and values 8
// to 256. An entry follows from its *position*, which is its key's first 8 bytes as a big-endian
// number, so whoever reads one can check it.

namespace rocket::bench {

inline constexpr std::size_t kMaxOrderedValueBytes = 256;

class OrderedKey {
 public:
  OrderedKey() = default;
  explicit OrderedKey(std::uint64_t position) : size_(size_at(position)) {
    for (std::size_t i = 1; i < words_.size(); ++i) words_[i] = position * (2 * i + 1);
    words_[0] = __builtin_bswap64(position);
  }

  static std::size_t size_at(std::uint64_t position) { return 8 + scatter(position) % 57; }
  /// `key` has at least 8 bytes.
  static std::uint64_t position_of(std::string_view key) {
    std::uint64_t word = 0;
    std::memcpy(&word, key.data(), sizeof word);
    return __builtin_bswap64(word);
  }
  [[nodiscard]] std::string_view text() const {
    return {reinterpret_cast<const char*>(words_.data()), size_};
  }

 private:
  std::array<std::uint64_t, 8> words_{};
  std::size_t size_ = 0;
};

/// `keys` entries, spread evenly over all positions.
class OrderedData {
 public:
  explicit OrderedData(std::uint64_t keys) : keys_(keys), stride_(UINT64_MAX / (keys + 1)) {
    for (std::size_t i = 0; i < pattern_.size(); ++i) pattern_[i] = static_cast<char>(scatter(i));
  }

  [[nodiscard]] std::uint64_t keys() const { return keys_; }
  /// Of the key with this rank, which may be one past the last.
  [[nodiscard]] std::uint64_t position(std::uint64_t rank) const { return rank * stride_; }
  /// Of a key that comes after that one, and before the next.
  [[nodiscard]] std::uint64_t position_after(std::uint64_t rank, std::uint64_t noise) const {
    return position(rank) + 1 + noise % (stride_ - 1);
  }
  [[nodiscard]] std::string_view value(std::uint64_t position) const {
    const std::uint64_t bits = scatter(position);
    return {&pattern_[(bits >> 32) % kStarts], 8 + (bits >> 8) % 249};
  }

 private:
  static constexpr std::size_t kStarts = 1024;

  std::uint64_t keys_;
  std::uint64_t stride_;
  std::array<char, kStarts + kMaxOrderedValueBytes> pattern_{};
};

/// Takes the entries of one scan. It reads every byte of each value, and throws unless all of the
/// loaded keys come in order.
class ScanCheck {
 public:
  ScanCheck(const OrderedData& data, std::uint64_t first_rank) : data_(data), rank_(first_rank) {}

  void take(std::string_view key, std::string_view value) {
    if (key.size() < 8) give_up("a scan gave a key that nobody put");
    const std::uint64_t position = OrderedKey::position_of(key);
    if (position > data_.position(rank_) || (count_ > 0 && position <= last_) ||
        key.size() != OrderedKey::size_at(position) || value != data_.value(position)) {
      give_up("a scan gave a wrong entry; was the table loaded with as many --keys?");
    }
    rank_ += position == data_.position(rank_) ? 1 : 0;
    last_ = position;
    ++count_;
  }
  void finish(std::size_t length) const {
    if (count_ > length || (count_ < length && rank_ < data_.keys())) {
      give_up("a scan gave the wrong number of entries; was the table loaded?");
    }
  }

 private:
  const OrderedData& data_;
  std::uint64_t rank_;  ///< Of the next loaded key.
  std::uint64_t last_ = 0;
  std::size_t count_ = 0;
};

}  // namespace rocket::bench
