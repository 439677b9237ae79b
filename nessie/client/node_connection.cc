#include "client/node_connection.h"

#include <cstring>

#include "format/rules.h"

namespace nessie::internal {
namespace {

constexpr std::uint32_t kPositions = 1U << 12;

}  // namespace

Task<> NodeConnection::refresh_views(WaitGroup& fiber, Context& context) {
  constexpr Duration kFreshFor = std::chrono::milliseconds(20);
  const Time now = context.scheduler.now();
  if (context.nodes() == 1 || now - views_read_at_ < kFreshFor) co_return;
  const Pin pinned = pin();
  views_read_at_ = now;
  std::array<View, kMaxNodes> views{};
  // One read each, since a longer one may be torn.
  for (unsigned node = 0; node < context.nodes(); ++node) {
    read(fiber, Layout::view_offset(node), storage_of(views[node]));
  }
  const bool answered = co_await fiber.wait();
  if (answered) facts_.views = views;
}

void NodeConnection::request(WaitGroup& fiber, MutableBytes head, Bytes body, Reply& reply) {
  fiber.begin();
  if (!open()) {
    fiber.end(false);
    return;
  }
  if (spare_ids_.empty()) {
    ROCKET_CHECK(open_requests_.size() < kPositions);
    spare_ids_.push_back(static_cast<std::uint32_t>(open_requests_.size()));
    open_requests_.emplace_back();
  }
  const std::uint32_t id = spare_ids_.back();
  spare_ids_.pop_back();
  open_requests_[id % kPositions] = {id, &fiber, &reply};
  std::memcpy(head.data() + offsetof(Message, id), &id, sizeof id);
  send(fiber, head, body);
}

void NodeConnection::finish(OpenRequest& request, bool answered) {
  spare_ids_.push_back(request.id + kPositions);
  std::exchange(request.fiber, nullptr)->end(answered);
}

// A late reply does no harm, so the connection stays: its one-sided operations may still work.
void NodeConnection::enforce_reply_deadlines(Time now) {
  if (!expects_reply()) return;
  for (OpenRequest& request : open_requests_) {
    if (request.fiber != nullptr && request.fiber->deadline() <= now) finish(request, false);
  }
}

void NodeConnection::on_receive(const Message& message, Bytes /*key*/, Bytes body) {
  bytes_received_ += sizeof message + body.size();
  if (message.type == MessageType::kReturnLeases || message.type == MessageType::kClosing) {
    closing_ |= message.type == MessageType::kClosing;
    heap_.return_leases();
    heap_.tidy();
    return;
  }
  OpenRequest* const request = request_of(message);
  if (request == nullptr) return;
  Reply& reply = *request->reply;
  reply.message = message;
  if (message.error != 0) {
    reply.error = rocketnet::internal::decode_error(message.error, body);
  } else if (reply.sink != nullptr && !reply.sink->fill(body)) {
    reply.error = reply.sink->out_of_memory
                      ? cannot_allocate()
                      : Error(Errc::kProtocol, "the node's reply is longer than was asked for");
  }
  finish(*request, true);
}

void NodeConnection::on_dropped(const Message& message, const Error& why) {
  OpenRequest* const request = request_of(message);
  if (request == nullptr) return;
  request->reply->error = why;
  finish(*request, true);
}

NodeConnection::OpenRequest* NodeConnection::request_of(const Message& reply) {
  const std::uint32_t position = reply.id % kPositions;
  if (reply.type != MessageType::kReply || position >= open_requests_.size()) {
    close(Error(Errc::kProtocol, "the peer is not a Nessie node; check the address"));
    return nullptr;
  }
  OpenRequest& request = open_requests_[position];
  return request.fiber != nullptr && request.id == reply.id ? &request : nullptr;
}

}  // namespace nessie::internal
