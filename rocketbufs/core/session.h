#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "core/connection_writer.h"
#include "core/receiver.h"
#include "core/sender.h"
#include "rocketnet/connection.h"

namespace rocketbufs::internal {

/// One connection: hands what RocketNet reports to the side that it concerns.
/// It keeps itself alive until the connection ends. Any thread may read its public members.
class Session final : public rocketnet::ConnectionHandler {
 public:
  enum class Role { kCaller, kListener };

  /// On `loop`.
  [[nodiscard]] static std::shared_ptr<Session> start(const std::shared_ptr<Loop>& loop,
                                                      std::shared_ptr<Budget> budget,
                                                      rocketnet::Connection connection, Role role);
  explicit Session(const rocketnet::Connection& connection);

  /// Any thread may call it.
  static void close(std::shared_ptr<Session> session, Error why);

  [[nodiscard]] Loop& loop() const { return wire->loop(); }

  const std::uint64_t id;
  const std::string tag;
  const std::string peer;
  std::shared_ptr<ConnectionWriter> wire;
  std::shared_ptr<Sender> sender;
  std::shared_ptr<Receiver> receiver;
  std::atomic<bool> has_input = false;
  std::atomic<bool> has_output = false;
  std::atomic<bool> stalled = false;

 private:
  void on_message(Bytes message) override;
  void on_write(std::uint32_t imm, std::size_t bytes) override;
  void on_completed(rocketnet::Ticket /*ticket*/) override { wire->schedule(); }
  void on_stalled(bool is_stalled) override { stalled = is_stalled; }
  void on_closed(const Error& why) override { wire->abort(why); }

  [[nodiscard]] bool route(Header header, Bytes body);
  void on_hello(Bytes message);
  void on_end();
  void reject();

  const ForkDetector origin_;
  std::uint64_t pair_id_ = 0;
  bool greeted_ = false;
};

}  // namespace rocketbufs::internal
