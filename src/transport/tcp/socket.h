#pragma once

#include "base/system.h"
#include "rocketnet/address.h"
#include "rocketnet/units.h"

namespace rocketnet::internal {

// Both take a numeric endpoint, and give a socket that does not block.
/// The connection is still being made.
[[nodiscard]] Result<Fd> connect_socket(const Endpoint& endpoint);
/// Updates `endpoint` to what was bound.
[[nodiscard]] Result<Fd> listen_socket(Endpoint& endpoint);

/// No delay for small frames, and keepalives that give up after about `dead_after`.
void tune_socket(const Fd& socket, Duration dead_after);

[[nodiscard]] int pending_error(const Fd& socket);

/// Whether the peer is reached through the loopback device.
[[nodiscard]] bool stays_on_host(const Fd& socket);

/// Whether the peer's kernel has ignored our resends for `limit`.
///
/// Keepalives pause while data is unacknowledged. TCP_USER_TIMEOUT would cover that, but it also
/// cuts off a peer that is only stopped, whose kernel answers with a closed window.
[[nodiscard]] bool host_is_silent(const Fd& socket, Duration limit);

/// Discards unread input first, which would turn the close into a reset and drop unsent output.
void close_gently(Fd socket);

/// Resets the connection at once, even if a forked child shares the socket.
void close_abruptly(Fd socket);

/// True even while input from before the reset is waiting.
[[nodiscard]] bool was_reset(const Fd& socket);

}  // namespace rocketnet::internal
