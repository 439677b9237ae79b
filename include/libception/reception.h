#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "libception/mode.h"
#include "rocketnet/config.h"
#include "rocketnet/result.h"
#include "rocketnet/worker.h"

namespace libception {

/// How Reception treats reads. docs/libception.md explains each setting.
struct Options {
  Mode mode = Mode::kBoth;
  std::size_t window = 0;  ///< A fixed size; 0 adapts it to each stream's length.
  std::size_t max_window = 16 * rocketnet::kMiB;
  std::size_t memory = 0;  ///< The limit on unread data; 0 is a quarter of all memory.
  bool early_fetch = true;
  bool walks = true;  ///< Fetch a folder's small files for a program that is reading through it.
  std::size_t small_read = 64 * rocketnet::kKiB;
  std::size_t small_share = 7;  ///< Per cent of a contended disk's time.
  std::size_t depth = 0;        ///< Windows at a time; 0 is one for each disk of a device.
  rocketnet::Duration deadline = std::chrono::seconds(3);
  rocketnet::Duration max_wait = std::chrono::seconds(10);
  bool solid_state = false;            ///< Act on disks that do not seek, too.
  std::vector<std::string> paths{};    ///< Absolute folders; none means all.
  std::vector<std::string> devices{};  ///< The kernel's names, as in "sda"; none means all.
};

/// Appends a setting for each of `options`, which must outlive `settings`.
void add_settings(rocketnet::Settings& settings, Options& options);

/// Refuses settings that cannot work together, or on this host. Errors: kInvalidArgument.
[[nodiscard]] rocketnet::Result<void> check_options(const Options& options);

[[nodiscard]] rocketnet::Result<Mode> parse_mode(std::string_view text);
[[nodiscard]] std::string_view name_of(Mode mode);

/// Where Reception listens, and for whom.
struct SocketOptions {
  std::string socket;   ///< A path. Files named after it are made beside it.
  std::string group{};  ///< Only its members, and the owner, may call. Empty lets every user.
};

/// The daemon: takes the shims' calls on the worker's thread, and reads on a thread for each
/// device. Use and destroy it on the worker's thread.
class Reception {
 public:
  /// Throws `rocketnet::Exception`: kExists (another has the socket), kInvalidArgument, kDenied.
  Reception(rocketnet::Worker& worker, const SocketOptions& socket_options, const Options& options);
  Reception(const Reception&) = delete;
  Reception& operator=(const Reception&) = delete;
  /// Releases all waiting callers, and removes its files.
  ~Reception();

  /// Whether some process has the shim loaded and has found this Reception.
  [[nodiscard]] bool has_users() const;

 private:
  class Dispatcher;
  std::unique_ptr<Dispatcher> dispatcher_;
};

}  // namespace libception
