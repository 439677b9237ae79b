#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <thread>

#include "base/system.h"
#include "rocketnet/units.h"

namespace rs::internal {

/// A proxy between encoders' sockets and libmicrohttpd, so that every complete upload is read.
///
/// ffmpeg sends request after request without reading the replies, and then closes. That resets the
/// connection, and libmicrohttpd drops a connection at the first error, with the requests that it
/// has yet to read. Through the relay it sees all the bytes that arrived and then a clean end, and
/// its replies always go out. Any thread may use it.
class SocketRelay {
 public:
  /// Throws `rocketnet::Exception`.
  SocketRelay();

  /// Moves a newly accepted socket to the relay, and points its descriptor at the relay. If
  /// descriptors are short, the socket stays as it is.
  void adopt(int socket);

  /// Records a complete, unanswered upload. Call it on the thread that serves `socket`. A client
  /// that `awaits_replies` learns of failures itself, so once it has shown that it keeps its
  /// connection, its socket bypasses the relay and its copies.
  void record_upload(int socket, bool awaits_replies);

 private:
  struct RelayedSocket;

  void run(const std::stop_token& stop);
  void wake() const;

  rocketnet::internal::Fd wake_;
  std::mutex mutex_;  ///< Guards these two.
  std::map<int, std::weak_ptr<RelayedSocket>> by_socket_;
  std::vector<std::shared_ptr<RelayedSocket>> adopted_;  ///< Those that the thread has yet to take.
  std::jthread thread_;                                  ///< Last, so that it ends first.
};

}  // namespace rs::internal
