#pragma once

#include <functional>
#include <memory>
#include <string>

#include "rbmq/admin/protocol.h"
#include "rbmq/common/message_link.h"

namespace rbmq::internal::admin {

/// Asks one broker about its topics, one request at a time. It connects when it needs to, and
/// belongs to its worker.
class Caller final : private MessageLink::Handler {
 public:
  /// Gets the reply's payload, which is valid until it returns. It may destroy the caller.
  using Done = std::function<void(Result<Bytes>)>;

  Caller(Worker& worker, std::string address, const rocketnet::NetworkOptions& network,
         Duration retry_for);

  /// Only connects, and gives an empty payload.
  void connect(Duration timeout, Done done);
  /// `done` runs once, in a later poll. Errors: the broker's, kTimeout, those of
  /// `MessageLink::dial`.
  void call(MessageType type, const Request& request, Duration timeout, Done done);

 private:
  void dial();
  void send_request();
  void finish(Result<Bytes> outcome);
  void on_message(std::uint16_t type, Bytes head, Bytes payload) override;
  void on_closed(const Error& why) override;

  Worker& worker_;
  const std::string address_;
  const rocketnet::ConnectOptions connect_;
  std::optional<std::pair<MessageType, std::string>> unsent_;
  Done done_;
  Pending dialing_;
  std::unique_ptr<MessageLink> link_;
  rocketnet::Timer deadline_;
};

}  // namespace rbmq::internal::admin
