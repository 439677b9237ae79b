#pragma once

#include <time.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <type_traits>

#include "libception/mode.h"

// The protocol between the shim and Reception. The shim includes this, so it may use only libc.
//
// A call is one connection to a SOCK_SEQPACKET Unix socket: a Request, with the file's descriptor
// if it is a read, and then one reply. Beside the socket lies a file that holds a StatusPage.

namespace libception {

inline constexpr std::uint32_t kMagic = 0x4c430001;  ///< "LC", and the protocol's version.
inline constexpr const char* kSystemSocket = "/run/libception/socket";
inline constexpr const char* kStatusSuffix = ".status";
inline constexpr const char* kSocketVariable = "LIBCEPTION_SOCKET";
inline constexpr const char* kModeVariable = "LIBCEPTION_MODE";
inline constexpr const char* kWindowVariable = "LIBCEPTION_WINDOW";
inline constexpr const char* kSolidStateVariable = "LIBCEPTION_SOLID_STATE";

inline constexpr std::uint64_t kGranule = 256 << 10;  ///< The alignment of prefetch windows.
/// Such a file is read in about a seek's time.
inline constexpr std::uint64_t kSmallFile = 1 << 20;
inline constexpr std::uint64_t kUsualWindow = 4 << 20;  ///< Keeps a disk reading 3/4 of the time.
inline constexpr std::uint64_t kLargestNeed = 4 << 20;  ///< No call waits for more than this.
inline constexpr std::uint64_t kLargestWindow = 256 << 20;
/// The size of one `posix_fadvise`. The kernel silently cuts it at a limit, rarely below this.
inline constexpr std::uint64_t kSafeAdvice = 128 << 10;

inline constexpr std::int64_t kHeartbeatMs = 100;
/// Without a heartbeat, Reception counts as gone.
inline constexpr std::int64_t kHeartbeatTimeoutMs = 500;

constexpr std::uint64_t round_down(std::uint64_t n, std::uint64_t unit) { return n - n % unit; }
constexpr std::uint64_t round_up(std::uint64_t n, std::uint64_t unit) {
  return round_down(n + unit - 1, unit);
}

/// Returns the time on the heartbeat's clock, without a system call.
inline std::int64_t coarse_now_ms() {
  timespec now{};
  ::clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
}

/// A half-open range of bytes in a file.
struct Range {
  std::uint64_t begin = 0;
  std::uint64_t end = 0;

  [[nodiscard]] constexpr std::uint64_t size() const { return end - begin; }
  constexpr bool operator==(const Range&) const = default;
};

enum class Opcode : std::uint16_t { kRead = 1, kStats = 2, kSetMode = 3 };

struct Request {
  std::uint32_t magic = kMagic;
  Opcode opcode = Opcode::kRead;
  std::uint16_t mode = 0;  ///< For kSetMode.
  std::uint64_t offset = 0;
  std::uint64_t length = 0;
  std::uint64_t run = 0;  ///< Bytes read in sequence on this descriptor, including this read.
};
static_assert(sizeof(Request) == 32 && std::has_unique_object_representations_v<Request>);

enum class ReplyCode : std::uint32_t {
  kProceed = 1,  ///< `granted` is cached or on its way: read it without asking again.
  kIgnored = 2,  ///< Reception leaves this file alone.
  kRefused = 3,  ///< The request is bad or over a limit, or the caller lacks the right.
  /// Reception cannot read an O_PATH descriptor, so the shim must fetch `granted` itself.
  kFetchAlone = 4,
};

struct Reply {
  std::uint32_t magic = kMagic;
  ReplyCode code = ReplyCode::kRefused;
  Range granted{};
};
static_assert(sizeof(Reply) == 24 && std::has_unique_object_representations_v<Reply>);

enum class DeviceState : std::uint8_t {
  kUnknown = 0,  ///< Reception has seen no file on the device lately.
  kIgnored = 1,
  kIdle = 2,
  kBusy = 3,  ///< Streams are being fetched, so small reads must take their turn.
};

/// The shared page that Reception writes and every shim maps read-only. It names no file or user.
struct StatusPage {
  static constexpr std::size_t kDevices = 256;

  std::atomic<std::uint32_t> magic;
  std::atomic<Mode> mode;
  std::atomic<bool> filters_paths;
  std::atomic<bool> walks;
  std::atomic<std::int64_t> heartbeat_ms;
  std::atomic<std::int64_t> max_wait_ms;
  std::atomic<std::uint64_t> small_read;
  /// The devices' states, each a device number above a byte of DeviceState. A zero ends the list.
  std::array<std::atomic<std::uint64_t>, kDevices> devices;

  [[nodiscard]] bool has_heartbeat(std::int64_t now_ms) const {
    const std::int64_t silence = now_ms - heartbeat_ms.load(std::memory_order_relaxed);
    return magic.load(std::memory_order_acquire) == kMagic && silence < kHeartbeatTimeoutMs &&
           // A heartbeat from the future was left by an earlier boot.
           silence > -kHeartbeatTimeoutMs;
  }

  [[nodiscard]] DeviceState state_of(std::uint64_t device) const {
    for (const auto& entry : devices) {
      const std::uint64_t word = entry.load(std::memory_order_relaxed);
      if (word == 0) break;
      if (word >> 8 == device) return static_cast<DeviceState>(word & 0xff);
    }
    return DeviceState::kUnknown;
  }
};
static_assert(sizeof(StatusPage) <= 4096 && std::atomic<std::uint64_t>::is_always_lock_free);

}  // namespace libception
