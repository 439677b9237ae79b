#pragma once

#include <optional>

#include "transport/stream/stream_link.h"

namespace rocketnet::internal {

/// A link over a stream socket: tcp://, or tls:// if it is given a context.
class TcpLink final : public StreamLink {
 public:
  /// A caller's socket is still `connecting`.
  TcpLink(LinkSetup link_setup, std::string peer, Fd socket, const TlsContext& context,
          bool connecting);

  [[nodiscard]] bool fed_by_socket() const override { return true; }
  std::size_t poll() override;

 private:
  [[nodiscard]] ssize_t read_pipe(std::span<const iovec, 2> into) override;
  [[nodiscard]] int write_pipe(SendQueue& out) override;
  void watch_pipe(bool for_room) override;
  void close_pipe() override;
  [[nodiscard]] bool can_lend(Bytes payload, SendQueue& out) override;
  [[nodiscard]] bool lender_may_have_left() const override;
  void on_tick() override;
  void close_in_child() override { socket_.reset(); }

  void on_ready(Readiness ready);
  void finish_connecting();

  Fd socket_;
  std::optional<Watch> watch_;
  std::optional<bool> may_lend_;  ///< Found out at the first large transfer.
  bool connecting_;
};

}  // namespace rocketnet::internal
