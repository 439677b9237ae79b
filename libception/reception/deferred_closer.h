#pragma once

#include <vector>

#include "common/system.h"

namespace libception {

/// Closes descriptors that callers should not have sent, without blocking.
///
/// The last close of a socket may linger for as long as its owner likes, and such a socket may lie
/// at any depth in another's unread messages. An exiting thread never lingers, so one is started to
/// drop the last references.
class DeferredCloser {
 public:
  DeferredCloser() = default;
  DeferredCloser(const DeferredCloser&) = delete;
  DeferredCloser& operator=(const DeferredCloser&) = delete;
  ~DeferredCloser() { close_all(); }

  /// Takes a descriptor, which is closed by `close_all` or when a few dozen have gathered.
  void add(Fd descriptor);

  /// Closes them all. If no thread can be made, they stay until the next call.
  void close_all();

 private:
  std::vector<Fd> descriptors_;
};

}  // namespace libception
