#pragma once

#include "rpc/channel.h"

namespace rocketnet::internal {

/// The means to answer one request, now or later. It pins the channel. Answer at most once; an
/// answer goes nowhere if the channel has closed, or if the responder was made by default.
class Responder {
 public:
  Responder() = default;
  /// If `request` is only a notice, answers go nowhere.
  Responder(RpcChannel& channel, const RpcMessage& request)
      : channel_(request.kind == RpcKind::kRequest ? &channel : nullptr),
        pin_(channel.pin()),
        id_(request.id) {}

  // These copy what they send, as `RpcChannel::post` does.
  template <class Reply>
  void reply(const Reply& fields, Bytes body = {}) const {
    post(success(fields, body));
  }
  void refuse(const Error& why) const { post(RpcMessage::failure(id_, why)); }
  /// For a reply that has no fields.
  void respond(const Result<std::string>& body) const {
    body ? reply(NoFields{}, bytes_of(*body)) : refuse(body.error());
  }

  // These leave at the channel's next `flush`. `body` is borrowed until `group` is idle.
  template <class Reply>
  void queue_reply(WaitGroup& group, const Reply& fields, Bytes body = {}) const {
    if (channel_ != nullptr) channel_->queue(group, success(fields, body));
  }
  void queue_refusal(WaitGroup& group, const Error& why) const {
    if (channel_ != nullptr) channel_->queue(group, RpcMessage::failure(id_, why));
  }

  /// Whether a body of this length may be sent, given what the callers have yet to read.
  [[nodiscard]] bool has_room_for(std::size_t bytes) const {
    return channel_ == nullptr || has_room_for_reply(channel_->replies(), bytes);
  }

 private:
  template <class Reply>
  [[nodiscard]] RpcMessage success(const Reply& fields, Bytes body) const {
    return {.kind = RpcKind::kReply, .id = id_, .head = encode_fields(fields), .body = body};
  }
  void post(const RpcMessage& message) const {
    if (channel_ != nullptr) channel_->post(message);
  }

  RpcChannel* channel_ = nullptr;
  Pin pin_;
  std::uint32_t id_ = 0;
};

}  // namespace rocketnet::internal
