#pragma once

#include <sys/uio.h>

#include <memory>
#include <span>
#include <string>

#include "base/system.h"
#include "server/stream_buffers.h"
#include "transport/tls/stream.h"

namespace rocketnet::internal {

/// A client's socket, with or without TLS. It never blocks.
class StreamSocket {
 public:
  /// `tls` may be null.
  StreamSocket(Fd socket, const TlsContext& tls);
  StreamSocket(const StreamSocket&) = delete;
  StreamSocket& operator=(const StreamSocket&) = delete;
  ~StreamSocket();

  /// These behave like `read` and `writev`, and set `errno`.
  [[nodiscard]] ssize_t read(std::span<char> into);
  [[nodiscard]] ssize_t write(std::span<const iovec> from);
  /// The same without TLS. One run that lies in a file goes from the page cache, with no copy.
  /// With `more`, the kernel waits for the next write to fill its packet.
  [[nodiscard]] ssize_t write_plain(std::span<const iovec> from, FilePlace file, bool more);
  [[nodiscard]] bool is_plain() const { return !tls_; }

  /// Another read may give more, although the socket does not announce it.
  [[nodiscard]] bool holds_input() const { return holds_input_; }
  /// The TLS handshake must write before it can read.
  [[nodiscard]] bool wants_room() const { return tls_ && tls_->wants_room(); }
  [[nodiscard]] bool established() const { return !tls_ || tls_->secured(); }
  /// Why TLS failed, if it did.
  [[nodiscard]] std::optional<Error> failure() const;

  [[nodiscard]] int descriptor() const { return socket_.get(); }
  /// The memory of encrypted records that are on their way to the socket.
  [[nodiscard]] std::size_t allocated_bytes() const { return tls_ ? tls_->allocated_bytes() : 0; }
  void trim();

 private:
  Fd socket_;
  std::unique_ptr<TlsStream> tls_;
  bool holds_input_ = false;
};

}  // namespace rocketnet::internal
