#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>

#include "rocketnet/units.h"

namespace rocketnet::internal {

/// The reliable stream of bytes that carries a `TlsStream`'s records. No call waits.
class TlsWire {
 public:
  struct Input {
    Bytes bytes{};               ///< Valid until the stream's `read` returns, or receives again.
    bool drained = true;         ///< Nothing more has arrived.
    std::optional<int> ended{};  ///< The error number, or 0 at the end of the stream.
  };

  virtual ~TlsWire() = default;

  /// The next bytes, which lie in `spare` or in memory of the wire's own.
  [[nodiscard]] virtual Input receive(MutableBytes spare) = 0;
  /// As `send(2)`.
  [[nodiscard]] virtual ssize_t send(Bytes bytes) = 0;
  /// Has the stream's owner read again though nothing arrives, so that it learns of the end.
  virtual void announce_end() = 0;
};

/// It borrows `socket`, which is connected and does not block.
[[nodiscard]] std::unique_ptr<TlsWire> socket_wire(int socket);

}  // namespace rocketnet::internal
