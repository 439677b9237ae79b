#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "core/connection_writer.h"
#include "core/receiver.h"
#include "core/sender.h"
#include "rocketnet/connection.h"

namespace rocketbufs::internal {

/// The state of one connection, which routes RocketNet's events to its sender or receiver. It keeps
/// itself alive until the connection ends. Any thread may read its public members.
class Session final : public rocketnet::ConnectionHandler {
 public:
  enum class Role { kCaller, kListener };

  /// Takes over `connection` and sends the hello. Call it on `loop`.
  [[nodiscard]] static std::shared_ptr<Session> start(const std::shared_ptr<WorkerLoop>& loop,
                                                      std::shared_ptr<RingBudget> budget,
                                                      rocketnet::Connection connection, Role role);
  explicit Session(const rocketnet::Connection& connection);

  /// Closes the connection. Any thread may call it.
  static void close(std::shared_ptr<Session> session, Error why);

  [[nodiscard]] WorkerLoop& loop() const { return writer->loop(); }

  const std::uint64_t id;
  const std::string tag;
  const std::string peer;
  const rocketnet::Rights peer_rights;
  std::shared_ptr<ConnectionWriter> writer;
  std::shared_ptr<Sender> sender;
  std::shared_ptr<Receiver> receiver;
  std::atomic<bool> has_input = false;
  std::atomic<bool> has_output = false;
  std::atomic<bool> stalled = false;

 private:
  void on_message(Bytes message) override;
  void on_write(std::uint32_t imm, std::size_t bytes) override;
  void on_completed(rocketnet::Ticket /*ticket*/) override { writer->schedule(); }
  void on_stalled(bool is_stalled) override { stalled = is_stalled; }
  void on_closed(const Error& why) override { writer->abort(why); }

  [[nodiscard]] bool route(MessageHeader header, Bytes body);
  void on_hello(Bytes message);
  void on_end();
  void reject();

  const ForkDetector origin_;
  std::uint64_t pair_id_ = 0;
  bool hello_received_ = false;
};

}  // namespace rocketbufs::internal
