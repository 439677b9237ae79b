#pragma once

#include <cstdint>

#include "deception/permit.h"
#include "deception/relaxed.h"
#include "deception/settings.h"
#include "common/protocol.h"

namespace libception::shim {

/// The way to Reception. It keeps no descriptor between calls, takes no lock and has no
/// cancellation point, so any thread or signal handler may use it. It does change `errno`.
class Channel {
 public:
  /// Once, before anything else. `settings` must live for ever. False if memory is short.
  [[nodiscard]] bool open(const Settings& settings);

  /// Null unless Reception is running. Looks for a new one now and then.
  [[nodiscard]] const Status* status(std::int64_t now_ms, Permit& permit);

  /// Shows Reception the file, and waits for as long as its heart beats, up to its `max-wait`.
  /// Every failure reads as Answer::kRefused, and a locked file as Answer::kIgnored.
  /// The caller must hold a `Permit`.
  [[nodiscard]] Reply ask(int descriptor, const Request& request);

 private:
  void map_status();
  [[nodiscard]] Reply call(int descriptor, const Request& request);
  [[nodiscard]] bool await_input(int socket) const;

  const Settings* settings_ = nullptr;
  Status* status_ = nullptr;  ///< A fixed address: zeros at first, then the latest Reception's.
  Relaxed<std::uint64_t> mapped_;  ///< The identity of the file that is there.
  Relaxed<std::int64_t> next_search_ms_;
  Relaxed<std::int64_t> next_call_ms_;
};

}  // namespace libception::shim
