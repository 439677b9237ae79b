#pragma once

#include <cstdint>

#include "common/protocol.h"
#include "deception/relaxed_atomic.h"
#include "deception/settings.h"
#include "deception/syscall_guard.h"

namespace libception::shim {

/// The shim's client for Reception. It keeps no descriptor between calls, takes no lock and has no
/// cancellation point, so any thread or signal handler may use it. It does change `errno`.
class ReceptionClient {
 public:
  /// Initializes it, once. `settings` must live for ever. Returns false if memory is short.
  [[nodiscard]] bool open(const Settings& settings);

  /// Returns the status page, or null if Reception is down. Looks for a new one now and then.
  [[nodiscard]] const StatusPage* status(std::int64_t now_ms, SyscallGuard& guard);

  /// Sends the request and the file, and waits while the heartbeat lasts, up to Reception's
  /// `max-wait`. Every failure reads as kRefused, and a locked file as kIgnored. The caller must
  /// hold a `SyscallGuard`.
  [[nodiscard]] Reply request_read(int descriptor, const Request& request);

 private:
  void map_status();
  [[nodiscard]] Reply call(int descriptor, const Request& request);
  [[nodiscard]] bool await_input(int socket) const;

  const Settings* settings_ = nullptr;
  /// Its address is fixed: zeros at first, then the latest Reception's page.
  StatusPage* status_ = nullptr;
  RelaxedAtomic<std::uint64_t> mapped_;  ///< The identity of the file that is mapped there.
  RelaxedAtomic<std::int64_t> next_search_ms_;
  RelaxedAtomic<std::int64_t> next_call_ms_;
};

}  // namespace libception::shim
