#pragma once

#include <sys/socket.h>

#include <functional>
#include <map>
#include <memory>

#include "common/protocol.h"
#include "common/system.h"
#include "reception/deferred_closer.h"
#include "reception/device_queue.h"
#include "rocketnet/events.h"

namespace rocketnet::internal {
class SocketAcceptor;
}

namespace libception {

/// The server on Reception's socket, which keeps each call open until it is answered. It never
/// blocks, whatever callers do, and no process or user gets more than a share of its descriptors.
class RequestServer {
 public:
  static constexpr std::size_t kCallsPerProcess = 256;

  struct Call {
    CallerId id;
    uid_t user;
    Request request;  ///< Only its version has been checked.
    Fd descriptor;    ///< The descriptor that came with it, if any.
  };
  struct Handlers {
    std::function<void(Call)> on_call;
    std::function<void(CallerId)> on_hang_up;  ///< A caller left before its reply.
  };

  RequestServer(rocketnet::Worker& worker, Fd listener, std::size_t calls_per_user,
                DeferredCloser& closer, Handlers handlers);
  ~RequestServer();

  /// Sends `message`, and ends the call.
  void answer(CallerId id, rocketnet::Bytes message);

  /// Ends calls that have sent no request in time. Call it several times a second.
  void tick();

  /// Returns the number of calls that were ended without being passed on.
  [[nodiscard]] std::uint64_t refused() const { return refused_; }

 private:
  struct OpenCall {
    Fd socket;
    ucred peer;
    Clock::time_point since;
    bool has_request = false;
    std::unique_ptr<rocketnet::Watch> watch{};
  };

  void accept(Fd socket);
  void read_from(CallerId id);
  void end(CallerId id);

  rocketnet::Worker& worker_;
  const std::size_t calls_per_user_;
  DeferredCloser& closer_;
  const Handlers handlers_;
  std::map<CallerId, OpenCall> calls_;
  std::map<uid_t, std::size_t> calls_of_user_;
  std::map<pid_t, std::size_t> calls_of_process_;
  CallerId last_id_ = 0;
  std::uint64_t refused_ = 0;
  bool stopping_ = false;
  const std::unique_ptr<rocketnet::internal::SocketAcceptor> acceptor_;
};

}  // namespace libception
