#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "format/index_geometry.h"
#include "protocol/requests.h"

namespace nessie::internal {

/// Asks a home for a page of its keys. The reply's body is a list of keys.
struct ScanRequest {
  static constexpr Method kMethod = Method::kScan;
  static constexpr std::uint32_t kMaxSlots = 65536;
  /// A page ends with the segment that takes it past this.
  static constexpr std::size_t kPageBytes = kMiB;
  static constexpr unsigned kTagBits = 15;
  struct Reply {
    std::uint32_t position = 0;  ///< Where to go on, or `ScanRange::kEnd`.
    std::uint32_t tag = 0;
  };

  std::uint32_t position = 0;
  std::uint32_t tag = 0;  ///< That of the reply which gave the position.
  std::uint32_t slots = 0;

  /// The reply to an empty page. Positions depend on the salt, which a restart or a successor
  /// draws anew, and then the shard is listed again from its start.
  [[nodiscard]] Reply start(const IndexGeometry& index) const {
    const auto own = static_cast<std::uint32_t>(mix(index.salt) >> (64 - kTagBits));
    return {tag == own ? std::min(position, ScanRange::kEnd) : 0, own};
  }
  [[nodiscard]] std::uint64_t budget() const { return std::clamp(slots, 1U, kMaxSlots); }
};

/// In a list of keys, each follows its length in two bytes.
inline void append_key(std::string& list, std::string_view key) {
  list.append(text_of(encode(static_cast<std::uint16_t>(key.size())))).append(key);
}

/// Takes the next key off a list. Gives nothing at its end, or if it is cut short.
inline std::optional<std::string_view> take_key(Bytes& list) {
  const auto bytes = take<std::uint16_t>(list);
  if (!bytes || *bytes > list.size()) return std::nullopt;
  return text_of(std::exchange(list, list.subspan(*bytes)).first(*bytes));
}

}  // namespace nessie::internal
