#include "transport/stream/send_queue.h"

#include <sys/socket.h>

#include <array>

namespace rocketnet::internal {

SendQueue::Piece& SendQueue::cover_frames() {
  const std::size_t fresh = frames_.size() - covered_bytes_;
  if (pieces_.empty() || (fresh > 0 && !pieces_.back().payload.empty())) pieces_.push({});
  covered_bytes_ += fresh;
  pieces_.back().frame_bytes += fresh;
  return pieces_.back();
}

void SendQueue::add_payload(Bytes bytes, std::shared_ptr<const Mapping> keep) {
  Piece& piece = cover_frames();  // Never one with a payload: each payload follows a frame.
  piece.payload = bytes;
  piece.keep = std::move(keep);
}

bool SendQueue::prepare_to_lend() {
  if (!zero_copy_) zero_copy_ = ZeroCopySender::create();
  return zero_copy_ != nullptr;
}

void SendQueue::lend_payload(Bytes bytes, std::shared_ptr<const Mapping> keep) {
  add_payload(bytes, std::move(keep));
  pieces_.back().lent = true;
  pieces_.push({.payload = zero_copy_->seal(), .lent = true});
}

void SendQueue::trim() {
  if (!empty()) return;
  shrink();
  zero_copy_.reset();
}

void SendQueue::shrink() {
  frames_.shrink();
  if (pieces_.empty()) pieces_ = {};
}

void SendQueue::mark(Ticket ticket) { cover_frames().ticket = ticket; }

[[gnu::always_inline]] inline void SendQueue::gather(Front& front) {
  const auto offer = [&front](Bytes bytes) {
    if (bytes.empty()) return;
    front.vectors[front.count++] = {const_cast<std::byte*>(bytes.data()), bytes.size()};
    front.bytes += bytes.size();
  };
  Bytes frames = frames_.bytes();
  for (std::size_t i = 0; i < pieces_.size() && front.count + 2 <= front.vectors.size(); ++i) {
    offer(frames.first(pieces_[i].frame_bytes));
    front.lent_follows = pieces_[i].lent;
    if (front.lent_follows) break;
    offer(pieces_[i].payload);
    frames = frames.subspan(pieces_[i].frame_bytes);
  }
}

int SendQueue::write_to(const Fd& socket) {
  cover_frames();
  if (pieces_.front().lent && pieces_.front().frame_bytes == 0) return write_lent(socket);
  Front front;
  gather(front);
  const int flags = MSG_NOSIGNAL | (front.lent_follows ? MSG_MORE : 0);
  if (front.count == 1) {
    return account(::send(socket.get(), front.vectors[0].iov_base, front.bytes, flags),
                   front.bytes);
  }
  msghdr message{};
  message.msg_iov = front.vectors.data();
  message.msg_iovlen = front.count;
  return account(::sendmsg(socket.get(), &message, flags), front.bytes);
}

int SendQueue::write_to(TlsStream& tls) {
  cover_frames();
  Front front;
  gather(front);
  return account(tls.write({front.vectors.data(), front.count}), front.bytes);
}

int SendQueue::write_lent(const Fd& socket) {
  const Bytes payload = pieces_.front().payload;
  const bool seal_follows = pieces_.size() > 1 && pieces_[1].lent && pieces_[1].frame_bytes == 0;
  const Bytes seal = seal_follows ? pieces_[1].payload : Bytes{};
  return account(zero_copy_->send(socket, payload, seal), payload.size() + seal.size());
}

int SendQueue::account(ssize_t written, std::size_t offered) {
  if (written < 0) return errno;
  advance(static_cast<std::size_t>(written));
  return static_cast<std::size_t>(written) == offered ? 0 : EAGAIN;
}

void SendQueue::advance(std::size_t written) {
  while (!pieces_.empty()) {
    Piece& piece = pieces_.front();
    const std::size_t of_frames = std::min(written, piece.frame_bytes);
    const std::size_t of_payload = std::min(written - of_frames, piece.payload.size());
    frames_.consume(of_frames);
    covered_bytes_ -= of_frames;
    piece.frame_bytes -= of_frames;
    piece.payload = piece.payload.subspan(of_payload);
    written -= of_frames + of_payload;
    if (piece.frame_bytes > 0 || !piece.payload.empty()) return;
    written_ticket_ = std::max(written_ticket_, pieces_.pop().ticket);
  }
}

}  // namespace rocketnet::internal
