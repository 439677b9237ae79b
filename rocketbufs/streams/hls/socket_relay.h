#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <thread>

#include "base/system.h"
#include "rocketnet/units.h"

namespace rs::internal {

/// Stands between encoders' sockets and libmicrohttpd, so that every whole upload is read.
///
/// ffmpeg sends request after request without reading the replies, and then closes. That resets the
/// connection, and libmicrohttpd drops a connection at the first error, with the requests that it
/// has yet to read. Through the relay it sees all the bytes that arrived and then a clean end, and
/// its replies always go out. Any thread may use it.
class SocketRelay {
 public:
  /// Throws `rocketnet::Exception`.
  SocketRelay();
  SocketRelay(const SocketRelay&) = delete;
  SocketRelay& operator=(const SocketRelay&) = delete;
  ~SocketRelay();

  /// Moves a newly accepted socket to the relay, and leaves its descriptor leading there. If
  /// descriptors are short, the socket stays as it is.
  void adopt(int socket);

  /// Call it on the thread that serves `socket`, when an upload is whole and yet to be answered.
  /// A client that `awaits_replies` learns of any failure itself. Once it has shown that it keeps
  /// its connection, it gets its socket back, which saves the relay's copies.
  void note_upload(int socket, bool awaits_replies);

 private:
  struct Link;

  void run();
  void wake() const;

  rocketnet::internal::Fd wake_;
  std::atomic<bool> is_stopping_ = false;
  std::mutex mutex_;  ///< Guards these two.
  std::map<int, std::weak_ptr<Link>> by_socket_;
  std::vector<std::shared_ptr<Link>> adopted_;  ///< That the thread has yet to take.
  std::thread thread_;
};

}  // namespace rs::internal
