#pragma once

#include "runtime/channel.h"

namespace nessie::internal {

/// A channel whose messages are copied as they are posted, so that nobody waits for them to leave.
class Wire : public Channel {
 public:
  using Channel::Channel;

  /// `head` is a `Message` and then its key, if it has one.
  void post(Bytes head, Bytes body);
  /// Posts what the connection would not take before.
  void flush_backlog();
  [[nodiscard]] std::size_t backlog_bytes() const { return backlog_.size(); }

  [[nodiscard]] Pin pin() { return Pin(users_); }
  [[nodiscard]] bool pinned() const { return users_ > 0; }

 protected:
  /// The backlog is no longer empty.
  virtual void on_backlog() {}

 private:
  void emit(Bytes head, Bytes body);
  void on_dropped(const Message& message, const Error& why) override;
  [[nodiscard]] bool offer(Bytes head, Bytes body);

  rocketnet::internal::ByteQueue backlog_;  ///< Each message after its 32-bit length.
  std::size_t backlog_messages_ = 0;
  unsigned users_ = 0;
};

/// Whoever is owed the reply to a request. The default is nobody.
class Responder {
 public:
  Responder() = default;
  Responder(Wire& wire, std::uint32_t id) : wire_(&wire), pin_(wire.pin()), id_(id) {}

  void answer(Message reply, Bytes body = {}) const;
  void refuse(const Error& error, Message reply = {}) const;
  void settle(const Result<std::string>& body) const;

  /// Whether a value of this length may be sent, given what the callers have yet to take.
  [[nodiscard]] bool has_room_for(std::size_t bytes) const {
    return wire_ == nullptr || has_room_for_reply(wire_->replies(), bytes);
  }

 private:
  Wire* wire_ = nullptr;
  Pin pin_;
  std::uint32_t id_ = 0;
};

}  // namespace nessie::internal
