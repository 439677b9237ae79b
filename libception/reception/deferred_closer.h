#pragma once

#include <vector>

#include "common/system.h"

namespace libception {

/// Closes descriptors that callers should not have sent, without waiting.
///
/// The last close of a socket may linger for as long as its owner likes, and such a socket may lie
/// at any depth in the unread messages of another. But nothing lingers for a thread that is ending,
/// so one is started to take the last references with it.
class DeferredCloser {
 public:
  DeferredCloser() = default;
  DeferredCloser(const DeferredCloser&) = delete;
  DeferredCloser& operator=(const DeferredCloser&) = delete;
  ~DeferredCloser() { empty(); }

  /// It is closed by `empty`, or when a few dozen have gathered.
  void add(Fd descriptor);

  /// If no thread is to be had, they stay until the next time.
  void empty();

 private:
  std::vector<Fd> rubbish_;
};

}  // namespace libception
