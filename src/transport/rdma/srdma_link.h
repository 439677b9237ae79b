#pragma once

#include <memory>
#include <optional>

#include "transport/rdma/path_dialer.h"
#include "transport/stream/stream_link.h"

namespace rocketnet::internal {

/// srdma://: the frames and the TLS of tls://, with one queue pair in place of the socket. Records
/// travel in SENDs between registered buffers, and the card can reach no other memory.
class SrdmaLink final : public StreamLink, private Path::Owner {
 public:
  SrdmaLink(LinkSetup link_setup, std::string peer, const TlsContext& context);

  // One of these opens the path.
  [[nodiscard]] Result<void> dial(const Endpoint& listener);
  void answer(CmId id, const CmHello& request);

  std::size_t poll() override;

 private:
  class Wire;

  [[nodiscard]] ssize_t read_pipe(std::span<const iovec, 2> into) override;
  [[nodiscard]] int write_pipe(SendQueue& out) override;
  /// Room and input both come as completions, which are always heard.
  void watch_pipe(bool /*for_room*/) override { heat(); }
  void close_pipe() override;
  void transmit_last() override;
  [[nodiscard]] bool arm() override;
  void on_tick() override;

  void on_ready(Path& path) override;
  void on_unanswered() override;
  void serve(Path& path) override;
  void note_failure() override { heat(); }

  [[nodiscard]] Path::Setup setup_of_path();
  [[nodiscard]] bool needs_serving();
  void on_path_failure();
  [[nodiscard]] Bytes take_arrival();
  [[nodiscard]] std::size_t send_records(Bytes records);
  void post_sends();

  std::optional<PathDialer> dialer_;  ///< A caller's.
  std::shared_ptr<Path> path_;        ///< A caller has none until one is ready.
};

}  // namespace rocketnet::internal
