#include "rbmq/publisher_input.h"

#include <fmt/core.h>

#include "rocketnet/log.h"

namespace rbmq::internal {

PublisherInput::~PublisherInput() {
  for (const auto& [publisher_bid, topic] : topics_) topic.waiter->cancel();
}

void PublisherInput::add_topic(bid_t publisher_bid, bid_t bid, const std::string& name) {
  topics_.emplace(publisher_bid, Topic{bid, name, std::make_shared<Waiter>([this, publisher_bid] {
                                         in_.resume(publisher_bid);
                                       })});
}

void PublisherInput::remove_topic(bid_t publisher_bid) {
  (void)in_.unsubscribe(publisher_bid);
  topics_.extract(publisher_bid).mapped().waiter->cancel();
  resume_if_suspended(publisher_bid);
}

void PublisherInput::start_routing() {
  in_.set_data_arrived_cb([this](bid_t publisher_bid, const auto& segment) {
    on_data(publisher_bid, segment.bytes());
  });
}

void PublisherInput::on_data(bid_t publisher_bid, Bytes payload) {
  Topic& topic = topics_.at(publisher_bid);
  router_.refresh(topic.route, topic.name, Origin::kNative);
  const QueuedMessage message{{}, topic.name, payload};
  if (topic.route.queues.empty()) {
    // All that has arrived was published before any subscription that this route lacks.
    (void)in_.pass_over(publisher_bid);
  } else if (!topic.route.try_send(message, topic.waiter)) {
    defer_or_refuse(publisher_bid, topic.route.check_refusal(message));
    return topic.route.drop_unless_kept();
  }
  topic.route.drop_unless_kept();
  if (!suspended_.empty()) [[unlikely]] {
    resume_if_suspended(publisher_bid);
  }
}

/// Defers a message that a queue cannot take. A refused one waits only while its publisher does.
void PublisherInput::defer_or_refuse(bid_t publisher_bid, const Result<void>& accepted) {
  (void)in_.defer(publisher_bid);
  if (accepted) return resume_if_suspended(publisher_bid);
  const rocketbufs::Connection& connection = in_.connection();
  if (accepted.error().code() != Errc::kLimit) connection.close(accepted.error());
  if (connection.error()) {
    rocketnet::log(rocketnet::LogLevel::kWarning,
                   fmt::format("refused the last messages of a publisher ({}): {}",
                               connection.peer(), accepted.error().message()));
    return (void)in_.unsubscribe(publisher_bid);
  }
  // If the notice is skipped, the group's next tick brings the message here again.
  if (suspended_.contains(publisher_bid) ||
      connection.unread_control_bytes() > kMaxUnreadNoticeBytes)
    return;
  ControlMessage message = ControlMessage::of_error(Opcode::kSuspend, accepted.error());
  message.bid = publisher_bid;
  if (in_.send_control_msg(to_bytes(message))) suspended_.insert(publisher_bid);
}

/// Resumes every topic with one message, since many could overrun the window. Topics that are still
/// refused are suspended again at their group's next tick.
void PublisherInput::resume_if_suspended(bid_t publisher_bid) {
  if (!suspended_.contains(publisher_bid)) return;
  suspended_.clear();
  const auto sent = in_.send_control_msg(to_bytes({Opcode::kResume}));
  if (!sent) in_.connection().close(sent.error());
}

}  // namespace rbmq::internal
