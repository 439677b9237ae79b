#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "base/system.h"
#include "rocketnet/region.h"

// The Unix socket beside a shared-memory link. It carries what memory cannot: descriptors,
// wake-ups, credentials and the end of file.

namespace rocketnet::internal {

enum class SideMessageKind : std::uint16_t {
  kWake = 1,
  kOpen = 2,    ///< With the sender's liveness page and, from the caller, the pipes.
  kGrant = 3,   ///< With a region's file.
  kDenied = 4,  ///< The listener does not trust the caller's user.
};

inline constexpr std::uint32_t kGrantMirrored = 1;
inline constexpr std::uint32_t kGrantReserved = 2;

/// One datagram on the socket.
struct SideMessage {
  SideMessageKind kind = SideMessageKind::kWake;
  std::uint16_t version = 0;
  std::uint32_t flags = 0;
  RemoteRegion region{};
};
static_assert(sizeof(SideMessage) == 24);

struct ReceivedSideMessage {
  SideMessage side_message;
  std::array<Fd, 2> files;
};

/// Returns 0 or the error number.
[[nodiscard]] int send_side_message(const Fd& socket, const SideMessage& side_message,
                                    std::span<const int> files = {});

/// Nothing if none is waiting. Errors: kPeerLost (end of file), kProtocol, kLimit.
[[nodiscard]] Result<std::optional<ReceivedSideMessage>> receive_side_message(const Fd& socket);

struct Credentials {
  pid_t process = 0;
  uid_t user = 0;
  bool in_group = false;
};

/// The credentials of the socket's peer, and whether it belongs to `group`.
[[nodiscard]] Credentials peer_credentials(const Fd& socket, std::optional<gid_t> group);

/// Nothing for an empty name. Errors: kInvalidArgument.
[[nodiscard]] Result<std::optional<gid_t>> find_group(const std::string& name);

}  // namespace rocketnet::internal
