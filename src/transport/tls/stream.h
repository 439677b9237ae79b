#pragma once

#include <sys/types.h>
#include <sys/uio.h>

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "base/queue.h"
#include "security/tls_context.h"

struct bio_method_st;
struct ssl_st;

namespace rocketnet::internal {

/// TLS over a connected socket that does not block, with the interface of `readv` and `writev`.
/// It borrows the socket, and belongs to one thread.
class TlsStream {
 public:
  /// The listener's end.
  TlsStream(const TlsContext& context, int socket);
  /// The caller's end, which expects a certificate for `name`: a host name or an IP address.
  TlsStream(const TlsContext& context, int socket, const std::string& name);
  TlsStream(const TlsStream&) = delete;
  TlsStream& operator=(const TlsStream&) = delete;
  ~TlsStream();

  /// Also advances the handshake, so the caller's end starts with a read. If `into` comes back
  /// full, more may be waiting in here that the socket will not announce: read again.
  /// The error number EPROTO stands for `failure`.
  [[nodiscard]] ssize_t read(std::span<const iovec> into);

  /// Call it only once `secured`. Bytes count as written when the socket has taken them, and are
  /// encrypted before that, so the next call must start with what this one left.
  [[nodiscard]] ssize_t write(std::span<const iovec> from);

  /// The handshake waits for room in the socket. When that is writable, read again.
  [[nodiscard]] bool wants_room() const { return !encrypted_.empty() && encrypted_for_ == 0; }
  [[nodiscard]] bool secured() const;
  [[nodiscard]] const std::optional<Error>& failure() const { return failure_; }

  /// Tells the peer that nothing was cut off, if the socket has room. Call it before closing.
  void finish();
  /// Gives back what an idle connection can spare.
  void trim() { encrypted_.trim(); }
  /// The memory of records that are on their way to the socket.
  [[nodiscard]] std::size_t allocated_bytes() const { return encrypted_.allocated_bytes(); }

 private:
  static const bio_method_st* bio_method();
  int pull(MutableBytes into);
  /// The error number for a call into OpenSSL that failed, or 0 at the end of the stream.
  [[nodiscard]] int diagnose();
  [[nodiscard]] bool encrypt(std::span<const iovec> from, std::size_t skipped);
  [[nodiscard]] bool encrypt_record(Bytes plain);
  [[nodiscard]] bool send_encrypted();

  std::unique_ptr<ssl_st, void (*)(ssl_st*)> ssl_;
  int socket_;
  std::string name_;
  ByteQueue encrypted_;            ///< Records that the socket has yet to take.
  std::size_t encrypted_for_ = 0;  ///< How many of the writer's bytes they stand for.
  bool drained_ = false;           ///< Within this `read`, the socket has given all that it had.
  std::optional<int> ended_;       ///< The socket's error number, or 0 at its end.
  std::optional<Error> failure_;
};

}  // namespace rocketnet::internal
