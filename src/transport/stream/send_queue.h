#pragma once

#include <array>
#include <memory>

#include "base/queue.h"
#include "base/system.h"
#include "memory/mapping.h"
#include "rocketnet/connection.h"
#include "transport/stream/zero_copy_sender.h"
#include "transport/tls/stream.h"

namespace rocketnet::internal {

/// A pipe's unsent bytes: frames copied here, between payloads that are sent without a copy.
/// One vectored write carries many of both.
class SendQueue {
 public:
  /// Append frames here. They follow every payload added so far.
  [[nodiscard]] ByteQueue& frames() { return frames_; }
  /// `keep` may be null if the bytes are sure to outlive the queue's use of them.
  void add_payload(Bytes bytes, std::shared_ptr<const Mapping> keep);
  /// Whether payloads can be lent from now until the next `trim`.
  [[nodiscard]] bool prepare_to_lend();
  /// Adds a payload that the peer will read where it lies, and its seal.
  void lend_payload(Bytes bytes, std::shared_ptr<const Mapping> keep);
  /// Once everything added so far is written, `written_ticket` will be `ticket`.
  void mark(Ticket ticket);

  /// One write. Returns the error number, or 0 if all that was offered was taken.
  [[nodiscard]] int write_to(const Fd& socket);
  [[nodiscard]] int write_to(TlsStream& tls);

  /// Gives back what an idle connection can spare. The peer must have read all that was lent.
  void trim();
  /// Gives back the memory that the queue is not using now.
  void shrink();

  [[nodiscard]] bool empty() const { return frames_.empty() && pieces_.empty(); }
  [[nodiscard]] std::size_t copied_bytes() const { return frames_.size(); }
  [[nodiscard]] std::size_t allocated_bytes() const {
    return frames_.allocated_bytes() + pieces_.allocated_bytes();
  }
  [[nodiscard]] std::size_t pieces() const { return pieces_.size(); }
  [[nodiscard]] Ticket written_ticket() const { return written_ticket_; }

 private:
  /// Some of `frames_`, then a payload.
  struct Piece {
    std::size_t frame_bytes = 0;
    Bytes payload;
    std::shared_ptr<const Mapping> keep;
    Ticket ticket = 0;
    bool lent = false;
  };

  /// The front of the queue, up to any payload that is lent.
  struct Front {                     // NOLINT(*-member-init)
    std::array<iovec, 128> vectors;  ///< Filled as far as it is used.
    std::size_t count = 0;
    std::size_t bytes = 0;
    bool lent_follows = false;
  };

  Piece& cover_frames();
  void gather(Front& front);
  [[nodiscard]] int write_lent(const Fd& socket);
  [[nodiscard]] int account(ssize_t written, std::size_t offered);
  void advance(std::size_t written);

  ByteQueue frames_;
  Queue<Piece> pieces_;
  std::size_t covered_bytes_ = 0;  ///< How much of `frames_` belongs to a piece.
  Ticket written_ticket_ = 0;
  std::unique_ptr<ZeroCopySender> zero_copy_;
};

}  // namespace rocketnet::internal
