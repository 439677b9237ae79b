#pragma once

#include <optional>

#include "core/link.h"
#include "memory/key_table.h"
#include "memory/ordering.h"
#include "transport/stream/send_queue.h"

namespace rocketnet::internal {

/// The frames of a link over a pipe of bytes, which a derived class provides. Each end's worker
/// performs the other's one-sided operations, once it has checked their key, right and bound.
/// stream_link_tls.cc puts TLS between the two.
class StreamLink : public Link {
 public:
  [[nodiscard]] bool one_sided() const final { return false; }

 protected:
  enum class Read { kNothing, kAll, kPerhapsNotAll };

  StreamLink(LinkSetup setup, std::string peer) : Link(std::move(setup), std::move(peer)) {}

  // A pipe implements these.
  /// As `readv`. The first vector may be empty.
  [[nodiscard]] virtual ssize_t read_pipe(std::span<const iovec, 2> into) = 0;
  /// One `SendQueue::write_to`.
  [[nodiscard]] virtual int write_pipe(SendQueue& out) = 0;
  /// Waits for input if the link `takes_input`, and perhaps for room.
  virtual void watch_pipe(bool for_room) = 0;
  virtual void close_pipe() = 0;
  /// Whether the peer may read a large payload where it lies. If so, it prepares `out` for that.
  [[nodiscard]] virtual bool can_lend(Bytes /*payload*/, SendQueue& /*out*/) { return false; }
  /// Whether the pages that the peer has just lent us could have been reused.
  [[nodiscard]] virtual bool lender_may_have_left() const { return true; }

  // A pipe calls these.
  std::size_t read_some();
  /// Reads even if the link is paused.
  Read read_once();
  void note_room() {
    if (std::exchange(pipe_full_, false)) mark_dirty();
  }
  /// For a pipe that holds what it has taken in this process: what has left ends with `ticket`.
  void note_departed(Ticket ticket) {
    departed_ = ticket;
    update_completed();
  }
  [[nodiscard]] bool pipe_full() const { return pipe_full_; }
  /// TLS may have more for us, which the pipe will not announce.
  [[nodiscard]] bool holds_input() const { return tls_holds_input_; }
  [[nodiscard]] bool takes_input() const { return !paused() && !awaits_verdict_; }
  [[nodiscard]] bool has_lent_pages() const { return lent_answers_ || completed() < last_lent_; }
  void transmit() override;
  [[nodiscard]] bool arm() override { return !tls_holds_input_; }
  void on_tick() override;

  // stream_link_tls.cc
  /// The link is `established` once `tls` is secured.
  void secure_with(std::unique_ptr<TlsStream> tls);
  /// A caller offers, and a listener demands, a pre-shared key that follows from the secret.
  void offer_secret();
  void accept_secret();
  [[nodiscard]] ssize_t read_tls(std::span<const iovec, 2> into);
  /// Null on a plain pipe, and once the link has ended.
  [[nodiscard]] TlsStream* tls() const { return tls_.get(); }
  [[nodiscard]] bool securing() const { return securing_; }

 private:
  /// An operation of ours that the peer has yet to answer. Answers come in order.
  struct PendingOp {
    Ticket ticket = 0;
    bool wants_data = false;
    MutableBytes into;
  };

  /// A payload that is being received straight into its place.
  struct DirectPayload {
    MutableBytes rest;
    bool is_write = false;  ///< Else the answer to our oldest read.
    std::uint8_t flags = 0;
    TransferBody write{};
  };

  [[nodiscard]] std::size_t backlog_bytes() const final { return out_.copied_bytes(); }
  void enqueue(std::span<const Op> batch, Ticket first) final;
  void enqueue_control(Bytes head, Bytes tail) final;
  Result<std::uint32_t> grant(const std::shared_ptr<Memory>& memory, Access access) final;
  void withdraw(std::uint32_t key) final;
  void shut() final;
  bool on_frame(const FrameHeader& header, Bytes body) final;
  [[nodiscard]] std::size_t queue_memory() const final;
  void shrink_queue() final;
  void on_paused() final { watch_pipe(pipe_full_); }

  /// Returns false if what was read must not be acted on.
  [[nodiscard]] bool advance_securing();
  void enqueue_write(const Op& op, Ticket ticket);
  bool should_lend(Bytes payload);
  void note_failed_read(ssize_t got);
  void consume_input(Bytes stream);
  void advance_direct(std::size_t bytes);
  void finish_direct();
  void update_completed();

  // As the initiator.
  bool on_data(std::uint8_t flags, Bytes body);
  bool on_ack(Bytes body);

  // As the target.
  bool serve_write(std::uint8_t flags, Bytes body);
  bool on_seal(std::uint8_t flags);
  bool serve_read(Bytes body);
  bool serve_atomic(OpKind kind, Bytes body);
  void finish_write(std::uint8_t flags, const TransferBody& write);
  std::byte* resolve(RemoteAddress at, std::size_t bytes, Access wanted);
  bool begin_answer();
  void append_acks();

  std::unique_ptr<TlsStream> tls_;
  std::optional<Result<void>> key_verdict_;  ///< On the key in the hello that was just read.
  SendQueue out_;
  KeyTable exposed_;
  Queue<PendingOp> pending_;
  DirectPayload direct_;
  std::size_t own_backlog_ = 0;  ///< At most this much of `out_` is not answers.
  Ticket last_lent_ = 0;
  Ticket departed_ = UINT64_MAX;  ///< All that a socket has taken has left.
  Ticket answered_ = 0;           ///< An answer shows that too.
  std::uint32_t acks_owed_ = 0;
  Ordering ordering_;          ///< Of the peer's operations.
  bool lent_answers_ = false;  ///< Nothing tells us when the peer has read them.
  bool securing_ = false;
  bool awaits_verdict_ = false;  ///< The answer to the caller's key is being held back.
  bool tls_holds_input_ = false;
  bool pipe_full_ = false;
  bool bulk_ = false;  ///< The last read ended in a direct payload.
};

}  // namespace rocketnet::internal
