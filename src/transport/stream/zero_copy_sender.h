#pragma once

#include <memory>

#include "base/system.h"
#include "memory/mapping.h"

namespace rocketnet::internal {

/// Gives a socket references to a payload's pages, in place of a copy. A peer on this host then
/// copies straight from them, which spares the sender most of its work.
///
/// The kernel holds the pages until the peer reads them, even if that is after the connection has
/// ended and their owner has reused them. So each payload is followed by a seal: a frame that is
/// lent too, and that destroying this object breaks. The peer acts only on a whole seal.
class ZeroCopySender {
 public:
  /// Null if the system has no pipe to spare, or forbids `vmsplice`.
  [[nodiscard]] static std::unique_ptr<ZeroCopySender> create();

  ZeroCopySender(Fd read_end, Fd write_end, Mapping seal_page);
  ZeroCopySender(const ZeroCopySender&) = delete;
  ZeroCopySender& operator=(const ZeroCopySender&) = delete;
  ~ZeroCopySender();

  [[nodiscard]] Bytes seal() const;

  /// Like `writev` of `first` and `second`, but it stops only when the socket is full or broken.
  /// The next call must start with what this one left.
  [[nodiscard]] ssize_t send(const Fd& socket, Bytes first, Bytes second);

 private:
  [[nodiscard]] bool refill(Bytes first, Bytes second, std::size_t skipped);

  // Pages reach a socket only through a pipe.
  Fd read_end_;
  Fd write_end_;
  std::size_t piped_bytes_ = 0;
  Mapping seal_page_;
};

}  // namespace rocketnet::internal
