#include "core/control_channel.h"

namespace rocketbufs::internal {

Result<void> ControlChannel::try_send(Bytes message) {
  if (message.size() > kMaxControlBytes) {
    return fail(Errc::kTooLarge, "a control message is limited to 64 KiB; send more in a buffer");
  }
  if (auto ended = writer_->error()) return fail(*ended);
  const std::size_t cost = control_cost(message.size());
  if (cost_out_.fetch_add(cost) + cost > kControlWindowBytes) {
    cost_out_ -= cost;
    return fail(Errc::kWouldBlock, "the peer has 4 MiB of control messages that it has not read");
  }
  writer_->loop().dispatch(
      [writer = writer_, type = outgoing_, copy = std::string(rocketnet::text_of(message))] {
        writer->send(type, 0, rocketnet::bytes_of(copy));
      });
  return {};
}

bool ControlChannel::on_ack(std::size_t cost) { return cost_out_.fetch_sub(cost) >= cost; }

bool ControlChannel::on_message(Bytes message) {
  cost_in_ += control_cost(message.size());
  if (message.size() > kMaxControlBytes || cost_in_ > kControlWindowBytes) return false;
  unread_.push(std::string(rocketnet::text_of(message)));
  writer_->add_unread(control_cost(message.size()));
  return true;
}

std::string ControlChannel::pop() {
  std::string message = unread_.pop();
  ++popped_;
  writer_->remove_unread(control_cost(message.size()));
  if (unread_.empty() && unread_.allocated_bytes() > kControlStepBytes) unread_ = {};
  cost_read_ += control_cost(message.size());
  if (cost_read_ >= kControlWindowBytes / 8) {
    cost_in_ -= cost_read_;
    writer_->send(ack_, static_cast<std::uint32_t>(std::exchange(cost_read_, 0)));
  }
  return message;
}

}  // namespace rocketbufs::internal
