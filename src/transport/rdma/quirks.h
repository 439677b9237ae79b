#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "rocketnet/result.h"

// What is known of each vendor's cards and libraries, from their drivers' source. docs/rdma.md has
// the table.

namespace rocketnet::internal {

inline constexpr std::uint32_t kMellanox = 0x02c9;
inline constexpr std::uint32_t kIntel = 0x8086;
inline constexpr std::uint32_t kBroadcom = 0x14e4;

enum class CardProtocol { kInfiniBandOrRoce, kIwarp, kOther };

/// The facts that decide which quirks apply to a card.
struct CardIdentity {
  CardProtocol protocol = CardProtocol::kInfiniBandOrRoce;
  std::uint32_t vendor = 0;
  bool reports_atomics = false;
  /// Of rdma-core, as in 44. If it is unknown, every release's faults are assumed.
  std::optional<unsigned> library_release{};
};

/// How the transport must treat one card.
struct Quirks {
  struct Note {
    std::string fault;
    std::string response;
  };

  bool atomics = false;
  bool inline_data = true;
  bool empty_request_must_begin_chain = false;
  /// Every quirk that applies, with those that the transport allows for on all cards.
  std::vector<Note> notes{};
};

[[nodiscard]] Quirks quirks_of(const CardIdentity& card);

/// Errors: kUnsupported, if a card of this protocol cannot carry `rdma://`.
[[nodiscard]] Result<void> check_protocol(CardProtocol protocol);

}  // namespace rocketnet::internal
