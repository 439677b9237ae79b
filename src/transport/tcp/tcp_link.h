#pragma once

#include <optional>

#include "core/link.h"
#include "memory/key_table.h"
#include "memory/ordering.h"
#include "transport/tcp/send_queue.h"

namespace rocketnet::internal {

/// A link over a stream socket. Each end's worker performs the other's one-sided operations.
class TcpLink final : public Link {
 public:
  /// `tls` is null, or wraps `socket`.
  TcpLink(LinkSetup setup, std::string peer, Fd socket, std::unique_ptr<TlsStream> tls,
          bool connecting);

  [[nodiscard]] bool fed_by_socket() const override { return true; }
  std::size_t poll() override;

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

  enum class Read { kNothing, kAll, kPerhapsNotAll };

  [[nodiscard]] std::size_t backlog_bytes() const override { return out_.copied_bytes(); }
  void enqueue(std::span<const Op> batch, Ticket first) override;
  void enqueue_control(Bytes head, Bytes tail) override;
  void transmit() override;
  Result<std::uint32_t> grant(const std::shared_ptr<Memory>& memory, Access access) override;
  void withdraw(std::uint32_t key) override;
  void shut() override;
  bool on_frame(const FrameHeader& header, Bytes body) override;
  [[nodiscard]] bool arm() override { return !tls_holds_input_; }
  void on_tick() override;
  [[nodiscard]] std::size_t queue_memory() const override;
  void shrink_queue() override;
  void on_paused() override { watch_socket(socket_full_); }
  void close_in_child() override { socket_.reset(); }

  void watch_socket(bool for_room) { watch_->want({.readable = !paused(), .writable = for_room}); }
  void enqueue_write(const Op& op, Ticket ticket);
  bool should_lend(Bytes payload);
  [[nodiscard]] bool has_lent_pages() const { return lent_answers_ || completed() < last_lent_; }
  void on_ready(Readiness ready);
  void finish_connecting();
  std::size_t read_some();
  Read read_once();
  ssize_t read_tls(std::span<const iovec> into);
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

  Fd socket_;
  std::unique_ptr<TlsStream> tls_;
  std::optional<Watch> watch_;
  SendQueue out_;
  KeyTable exposed_;
  Queue<PendingOp> pending_;
  DirectPayload direct_;
  std::size_t own_backlog_ = 0;  ///< At most this much of `out_` is not answers.
  Ticket last_lent_ = 0;
  std::optional<bool> may_lend_;  ///< Found out at the first large transfer.
  std::uint32_t acks_owed_ = 0;
  Ordering ordering_;          ///< Of the peer's operations.
  bool lent_answers_ = false;  ///< Nothing tells us when the peer has read them.
  bool connecting_;
  bool securing_;
  bool tls_holds_input_ = false;
  bool socket_full_ = false;
  bool bulk_ = false;  ///< The last read ended in a direct payload.
};

}  // namespace rocketnet::internal
