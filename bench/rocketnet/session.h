#pragma once

#include <atomic>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "common/stream.h"
#include "rocketnet/worker.h"

// What the two ends of bench_rocketnet share. The client names its test in the connection's tag.
// Each end's first message is its region; the server's last, once it has checked all, is empty.

namespace rocket::bench {

inline constexpr std::string_view kSendPing = "send-ping";
inline constexpr std::string_view kSendStream = "send-stream";
inline constexpr std::string_view kImmStream = "imm-stream";
inline constexpr std::string_view kWritePing = "write-ping";
inline constexpr std::string_view kWriteStream = "write-stream";
inline constexpr std::string_view kReadPing = "read-ping";

struct SessionOptions {
  std::string address;
  StreamOptions stream;
  std::size_t depth = 4;  ///< Writes in flight.
  rocketnet::WorkerOptions worker;
  rocketnet::NetworkOptions network;
};

void serve(const SessionOptions& options);
Figures run_client(std::string_view test, const SessionOptions& options);

/// One end's connection, with `depth` slots to receive into and as many to send from.
class Session : public rocketnet::ConnectionHandler {
 protected:
  explicit Session(const SessionOptions& options)
      : options_(options),
        worker_(options.worker),
        region_(must(rocketnet::Region::create(2 * options.depth * slot_bytes()))),
        source_(options.stream),
        sink_(options.stream) {
    for (std::size_t i = 0; i < options.depth; ++i) {
      std::ranges::fill(inbox(i), std::byte{0xff});  // Unlike any message.
      std::ranges::copy(source_.blank(), outbox(i).begin());
    }
  }

  /// Exchanges regions with the peer.
  void open(rocketnet::Connection connection) {
    using rocketnet::Access;
    connection_ = std::move(connection);
    connection_.set_handler(this);
    const auto ours = must(connection_.expose(region_, Access::kRead | Access::kWrite));
    post(rocketnet::Op::send(std::as_bytes(std::span(&ours, 1))));
    while (!peer_) turn();
  }

  /// Every message but the first.
  virtual void on_data(Bytes message) = 0;

  void turn(Duration timeout = kTimeout) {
    if (connection_.error()) throw rocketnet::Exception(*connection_.error());
    if (worker_.poll(timeout) == 0 && timeout == kTimeout) give_up("the peer has gone quiet");
  }

  rocketnet::Ticket post(const rocketnet::Op& op) {
    for (;; turn()) {
      const auto ticket = connection_.post(op);
      if (ticket) return *ticket;
      if (ticket.error().code() != rocketnet::Errc::kWouldBlock) return must(ticket);
    }
  }

  void await(rocketnet::Ticket ticket) {
    while (connection_.completed() < ticket) turn();
  }

  /// Spins until the peer's plain WRITE of the sink's next message is all in the first slot.
  void await_write() {
    constexpr unsigned kLooksPerTurn = 1024;
    const unsigned looks_per_turn = connection_.one_sided() ? kLooksPerTurn : 1;
    const MutableBytes slot = inbox(0);
    const std::atomic_ref last(reinterpret_cast<Pattern::Stamp&>(slot[slot.size() - 8]));
    std::optional<Clock::time_point> deadline;
    for (unsigned looks = 1;; ++looks) {
      const Pattern::Stamp stamp = last.load(std::memory_order_acquire);
      if (Pattern::number_in(stamp) == sink_.taken() && Pattern::load(slot.data()) == stamp &&
          sink_.intact(slot)) {
        return sink_.count(stamp);
      }
      if (looks % looks_per_turn == 0) turn({});
      if (looks % kLooksPerTurn != 0) continue;
      if (!deadline) deadline = Clock::now() + kTimeout;
      if (Clock::now() > *deadline) give_up("the peer's WRITE did not arrive whole");
    }
  }

  [[nodiscard]] MutableBytes inbox(std::size_t slot) const {
    return region_.bytes().subspan(slot * slot_bytes(), options_.stream.size);
  }
  [[nodiscard]] MutableBytes outbox(std::size_t slot) const { return inbox(options_.depth + slot); }
  [[nodiscard]] rocketnet::RemoteAddress peer_inbox(std::size_t slot) const {
    return peer_->at(slot * slot_bytes());
  }

  const SessionOptions& options_;
  rocketnet::Worker worker_;
  rocketnet::Region region_;
  rocketnet::Connection connection_;
  Source source_;
  Sink sink_;

 private:
  /// Whole pairs of cache lines, since processors fetch them in pairs.
  [[nodiscard]] std::size_t slot_bytes() const { return (options_.stream.size + 127) / 128 * 128; }

  void on_message(Bytes message) final {
    if (peer_) [[likely]] {
      return on_data(message);
    }
    if (message.size() != sizeof *peer_) give_up("the peer is not a bench_rocketnet");
    std::memcpy(&peer_.emplace(), message.data(), message.size());
    if (peer_->bytes != region_.size()) give_up("give both ends the same --size and --depth");
  }

  std::optional<rocketnet::RemoteRegion> peer_;
};

}  // namespace rocket::bench
