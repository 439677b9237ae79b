#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "rocketnet/config.h"
#include "rocketnet/export.h"
#include "rocketnet/result.h"
#include "rocketnet/units.h"

namespace rocketnet {
namespace internal {
class Environment;
}  // namespace internal

inline constexpr std::size_t kMaxTagBytes = 256;
inline constexpr std::size_t kMaxCards = 4;
inline constexpr std::size_t kMinSecretBytes = 16;
inline constexpr std::size_t kMaxSecretBytes = 4096;
inline constexpr std::size_t kDefaultMaxBufferedBytes = 256 * kMiB;

/// How a worker waits when it finds no work.
enum class WaitPolicy {
  kAdaptive,  ///< Spins briefly while traffic is lively, yielding the core to others; then sleeps.
  kBusy,      ///< Never sleeps. Wants a core of its own.
  kSleep,
};

struct WorkerOptions {
  WaitPolicy wait = WaitPolicy::kAdaptive;
  Duration spin = std::chrono::microseconds(100);
  /// For the suite's own simulator, which replaces the clock and randomness. Leave it null.
  internal::Environment* environment = nullptr;
};

struct RdmaOptions {
  /// The type-of-service byte, which selects the lossless queue on RoCE.
  std::optional<std::uint8_t> traffic_class{};
  /// The device resends after 4.096 us times 2 to this power. At most 31.
  std::uint8_t ack_timeout = 17;
  /// Resends before the peer counts as dead. At most 6: Soft-RoCE reads 7 as "for ever".
  std::uint8_t retries = 6;
  /// The IP addresses of the local cards to use, at most `kMaxCards`. A caller dials from the one
  /// that is nearest to the listener's address. Where both ends name several, large transfers are
  /// striped over them. If empty, the route to the peer picks one card.
  std::vector<std::string> cards{};
  /// Lets the card reorder its writes to memory that is read only after a completion. That is much
  /// faster on some hosts, and slower on others.
  bool relaxed_ordering = false;
  /// `rdma://` connections that prove the same secret or credential share a protection domain, and
  /// so could use one another's keys. This gives each its own, in which every region that it uses
  /// is registered again.
  bool domain_per_connection = false;
};

/// The settings of `tls://`, and of other ports given as `tls://HOST:PORT`. The files are PEM.
struct TlsOptions {
  /// The listener's certificate, followed by any that lead to the authority. If empty, a
  /// `tls://` listener of RocketNet's own derives its keys from the secret.
  std::string certificate{};
  /// Its private key, with no passphrase. If empty, the key is in `certificate`.
  std::string key{};
  /// The certificates that a caller trusts. If empty, it trusts the system's, and also a listener
  /// that has no certificate but the same secret.
  std::string authority{};
  /// The name that a caller expects in the certificate. If empty, the address's host.
  std::string name{};
  /// Without this a caller accepts any certificate, and so anyone on the path.
  bool verify = true;
};

/// The settings that listeners and callers have in common.
struct NetworkOptions {
  /// The root secret of 16 to 4,096 bytes, two roots on a line each, or for a caller a credential.
  /// If empty, it is read from `secret_file`, or else from the file that `ROCKET_SECRET_FILE`
  /// names, if that is set.
  std::string secret{};
  /// Lets a listener beyond loopback go without a secret.
  bool insecure = false;
  /// Members of this group may be `shm://` peers, besides this process's own user.
  std::string shm_group{};
  Duration hello_timeout = std::chrono::seconds(5);
  /// A silent peer is probed, and marked stalled if it stays silent for about this long.
  Duration stall_after = std::chrono::seconds(5);
  /// How long a TCP peer's host may acknowledge nothing before it counts as dead.
  Duration dead_after = std::chrono::seconds(15);
  RdmaOptions rdma{};
  TlsOptions tls{};
  /// Where `reload` finds the next secret.
  std::string secret_file{};
  /// The most that the buffers of one listener's connections may take together, beyond a small
  /// allowance for each. Past it, those that hold most are ended with kLimit. At least 16 MiB.
  /// By default it is `kDefaultMaxBufferedBytes`, unless a server has reason for another figure.
  std::optional<std::size_t> max_buffered_bytes{};
  /// The names of revoked credentials, one a line, which `reload` rereads. If empty, it is the
  /// secret's file with ".revoked" added, which need not exist.
  std::string revoked_file{};
};

struct ConnectOptions {
  NetworkOptions network{};
  /// Tells the listener who is calling.
  std::string tag{};
  /// How long to keep trying while the connection is refused.
  Duration retry_for = std::chrono::seconds(2);
};

struct ListenOptions {
  NetworkOptions network{};
  /// Connections that have proved the secret. About as many again may be in their hello, and then
  /// each new caller takes the place of the oldest of those.
  std::size_t max_connections = 16384;
  /// The owner checks `Connection::peer_rights` before it serves a request or exposes a region.
  /// Otherwise only callers that have every right on everything are admitted.
  bool enforces_rights = false;
};

/// Reads a secret or a credential, dropping the white space around it. Errors: kInvalidArgument,
/// also for one that is too short, too long or damaged.
[[nodiscard]] ROCKET_EXPORT Result<std::string> load_secret(const std::string& path);

/// Append the settings that fill `options`, which must outlive them.
ROCKET_EXPORT void add_settings(Settings& settings, NetworkOptions& options);
/// Only the secret, the revoked names, `insecure` and the certificate: for a program whose one port
/// is not RocketNet's.
ROCKET_EXPORT void add_port_settings(Settings& settings, NetworkOptions& options);
ROCKET_EXPORT void add_settings(Settings& settings, WorkerOptions& options);

}  // namespace rocketnet
