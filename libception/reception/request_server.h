#pragma once

#include <sys/socket.h>

#include <functional>
#include <map>
#include <memory>

#include "common/protocol.h"
#include "common/system.h"
#include "reception/deferred_closer.h"
#include "reception/device.h"
#include "rocketnet/events.h"

namespace libception {

/// Takes calls, and keeps each open until it is answered. However callers behave, it never blocks,
/// and no process or user gets more than a share of its descriptors.
class RequestServer {
 public:
  static constexpr std::size_t kCallsPerProcess = 256;

  struct Call {
    CallerId id;
    uid_t user;
    Request request;  ///< Of our protocol's version; otherwise unchecked.
    Fd descriptor;    ///< Whatever came with it, if anything.
  };
  struct Handlers {
    std::function<void(Call)> on_call;
    std::function<void(CallerId)> on_hang_up;  ///< Of a call that was not yet answered.
  };

  RequestServer(rocketnet::Worker& worker, int listener, std::size_t calls_per_user,
                DeferredCloser& dustbin, Handlers handlers);
  ~RequestServer();

  /// Sends `message`, and ends the call.
  void answer(CallerId id, rocketnet::Bytes message);

  /// Ends the calls in which nothing is said. To be called several times a second.
  void tidy();

  /// Calls that were ended without being passed on.
  [[nodiscard]] std::uint64_t refused() const { return refused_; }

 private:
  struct Line {
    Fd socket;
    ucred peer;
    Clock::time_point since;
    bool heard = false;
    std::unique_ptr<rocketnet::Watch> watch{};
  };

  void accept_some();
  void listen_to(CallerId id);
  void end(CallerId id);

  rocketnet::Worker& worker_;
  const int listener_;
  const std::size_t calls_per_user_;
  DeferredCloser& dustbin_;
  const Handlers handlers_;
  std::map<CallerId, Line> lines_;
  std::map<uid_t, std::size_t> lines_of_user_;
  std::map<pid_t, std::size_t> lines_of_process_;
  CallerId last_id_ = 0;
  std::uint64_t refused_ = 0;
  rocketnet::Watch watch_;
};

}  // namespace libception
