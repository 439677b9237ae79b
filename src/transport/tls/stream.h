#pragma once

#include <sys/types.h>
#include <sys/uio.h>

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "base/queue.h"
#include "security/tls_context.h"
#include "transport/tls/wire.h"

struct bio_method_st;
struct ssl_st;

namespace rocketnet::internal {

/// TLS over a wire, with the interface of `readv` and `writev`. It belongs to one thread.
/// stream_keys.cc has the part about pre-shared keys.
class TlsStream {
 public:
  struct PresharedKey {
    std::string identity;
    std::string key;
  };
  using FindKey = std::function<std::optional<std::string>(Bytes identity)>;

  /// The listener's end, unless `call` follows.
  TlsStream(const TlsContext& context, std::unique_ptr<TlsWire> wire);
  TlsStream(const TlsContext& context, int socket) : TlsStream(context, socket_wire(socket)) {}
  TlsStream(const TlsStream&) = delete;
  TlsStream& operator=(const TlsStream&) = delete;
  ~TlsStream();

  // Before the first `read`.
  /// Makes it the caller's end. A certificate must be for `name`: a host name or an IP address.
  void call(const std::string& name);
  /// The listener may take it in place of presenting a certificate.
  void offer_key(PresharedKey key);
  /// Once a `read` has called `find_key`, nothing is sent until `release`.
  void accept_keys(FindKey find_key);
  void release();

  /// Also advances the handshake, so the caller's end starts with a read. If `into` comes back
  /// full, more may be waiting in here that the wire will not announce: read again.
  /// The error number EPROTO stands for `failure`.
  [[nodiscard]] ssize_t read(std::span<const iovec> into);

  /// Call it only once `secured`. Bytes count as written when the wire has taken them, and are
  /// encrypted before that, so the next call must start with what this one left.
  [[nodiscard]] ssize_t write(std::span<const iovec> from);

  /// The handshake waits for room in the wire. When there is some, read again.
  [[nodiscard]] bool wants_room() const { return !encrypted_.empty() && encrypted_for_ == 0; }
  [[nodiscard]] bool secured() const;
  /// Once `secured`: bytes that both ends have, and no other stream. Nothing if this version of TLS
  /// cannot promise that.
  [[nodiscard]] std::optional<std::string> channel_binding() const;
  [[nodiscard]] const std::optional<Error>& failure() const { return failure_; }

  /// Tells the peer that nothing was cut off, if the wire has room. Call it before closing.
  void finish();
  /// Gives back what an idle connection can spare.
  void trim() {
    encrypted_.trim();
    unread_.trim();
  }
  /// The memory of records that are on their way to or from the wire.
  [[nodiscard]] std::size_t allocated_bytes() const {
    return encrypted_.allocated_bytes() + unread_.allocated_bytes();
  }

 private:
  static const bio_method_st* bio_method();
  int pull(MutableBytes into);
  /// The error number for a call into OpenSSL that failed, or 0 at the end of the stream.
  [[nodiscard]] int diagnose();
  [[nodiscard]] Error describe_failure() const;
  [[nodiscard]] bool encrypt(std::span<const iovec> from, std::size_t skipped);
  [[nodiscard]] bool encrypt_record(Bytes plain);
  [[nodiscard]] bool send_encrypted();

  std::unique_ptr<ssl_st, void (*)(ssl_st*)> ssl_;
  std::unique_ptr<TlsWire> wire_;
  std::string name_;
  PresharedKey offered_;
  FindKey find_key_;
  ByteQueue encrypted_;            ///< Records that the wire has yet to take.
  std::size_t encrypted_for_ = 0;  ///< How many of the writer's bytes they stand for.
  ByteQueue unread_;               ///< Came from the wire, but found no room in the last `read`.
  std::optional<int> ended_;       ///< The wire's error number, or 0 at its end.
  std::optional<Error> failure_;
  bool held_ = false;

  // Within one `read`.
  MutableBytes spare_;      ///< Where the wire may put its input.
  Bytes input_;             ///< What is left of that input.
  std::size_t wanted_ = 0;  ///< The room that the reader has left.
  bool drained_ = false;    ///< The wire has given all that it had.
};

}  // namespace rocketnet::internal
