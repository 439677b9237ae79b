#include "replication/wire.h"

#include "server/server.h"

namespace nessie::internal {

void Wire::post(Bytes head, Bytes body) {
  for (; body.size() > kPartBytes; body = body.subspan(kPartBytes)) {
    emit(encode(Message{.type = MessageType::kPart}), body.first(kPartBytes));
  }
  emit(head, body);
}

void Wire::emit(Bytes head, Bytes body) {
  constexpr std::size_t kMaxMessages = 65536;
  constexpr std::size_t kMaxMessagesWhenFull = 2048;
  if (!open() || (backlog_.empty() && offer(head, body))) return;
  if (++backlog_messages_ > (replies().has_room(0) ? kMaxMessages : kMaxMessagesWhenFull) ||
      backlog_.size() > 2 * kMaxValueBytes) {
    close(too_many_requests());
    return;
  }
  if (backlog_.empty()) on_backlog();
  backlog_.append(encode(static_cast<std::uint32_t>(head.size() + body.size())));
  backlog_.append(head);
  backlog_.append(body);
  replies().add(sizeof(std::uint32_t) + head.size() + body.size());
}

void Wire::on_dropped(const Message& message, const Error& why) {
  if (message.type != MessageType::kOperate) return close(why);
  Responder(*this, message.id).refuse(why);
}

/// Returns false if the message has to wait.
bool Wire::offer(Bytes head, Bytes body) {
  const auto posted = connection().post(Op::send(head, body));
  if (posted) return true;
  if (posted.error().code() == Errc::kWouldBlock) return false;
  close(posted.error());
  return true;
}

void Wire::flush_backlog() {
  if (backlog_.empty()) return;
  for (Bytes rest = backlog_.bytes(); const auto length = take<std::uint32_t>(rest);
       rest = backlog_.bytes()) {
    if (open() && !offer(rest.first(*length), {})) return;
    backlog_.consume(sizeof *length + *length);
    replies().remove(sizeof *length + *length);
    --backlog_messages_;
  }
  backlog_.trim();
}

void Responder::answer(Message reply, Bytes body) const {
  reply.type = MessageType::kReply;
  reply.id = id_;
  if (wire_ != nullptr) wire_->post(encode(reply), body);
}

void Responder::refuse(const Error& error, Message reply) const {
  reply.error = static_cast<std::uint8_t>(error.code());
  answer(reply, bytes_of(error.message()));
}

void Responder::settle(const Result<std::string>& body) const {
  if (body) {
    answer({}, bytes_of(*body));
  } else {
    refuse(body.error());
  }
}

}  // namespace nessie::internal
