#include "rbmq/publisher_input.h"

#include <fmt/core.h>

#include "rocketnet/log.h"

namespace rbmq::internal {

PublisherInput::~PublisherInput() {
  for (const auto& [own, topic] : topics_) topic.waiter->cancel();
}

void PublisherInput::add_topic(bid_t own, bid_t bid, const std::string& name) {
  topics_.emplace(own,
                  Topic{bid, name, std::make_shared<Waiter>([this, own] { in_.resume(own); })});
}

void PublisherInput::remove_topic(bid_t own) {
  (void)in_.unsubscribe(own);
  topics_.extract(own).mapped().waiter->cancel();
  resume_if_suspended(own);
}

void PublisherInput::start_tapping() {
  in_.set_data_arrived_cb(
      [this](bid_t own, const auto& segment) { on_data(own, segment.bytes()); });
}

void PublisherInput::on_data(bid_t own, Bytes message) {
  Topic& topic = topics_.at(own);
  router_.refresh(topic.route, topic.name, Origin::kNative);
  const QueuedMessage letter{{}, topic.name, message};
  if (topic.route.taps.empty()) {
    // What has arrived was published before any subscription that this route does not know of.
    (void)in_.pass_over(own);
  } else if (!topic.route.try_send(letter, topic.waiter)) {
    hold_back(own, topic.route.check_refusal(letter));
    return topic.route.drop_unless_kept();
  }
  topic.route.drop_unless_kept();
  if (!suspended_.empty()) [[unlikely]] {
    resume_if_suspended(own);
  }
}

/// A refused message waits too, unconfirmed, but only for as long as its publisher is there.
void PublisherInput::hold_back(bid_t own, const Result<void>& accepted) {
  (void)in_.defer(own);
  if (accepted) return resume_if_suspended(own);
  const rocketbufs::Connection& connection = in_.connection();
  if (accepted.error().code() != Errc::kLimit) connection.close(accepted.error());
  if (connection.error()) {
    rocketnet::log(rocketnet::LogLevel::kWarning,
                   fmt::format("refused the last messages of a publisher ({}): {}",
                               connection.peer(), accepted.error().message()));
    return (void)in_.unsubscribe(own);
  }
  // If the note is left out, the group's next tick brings the message here again.
  if (suspended_.contains(own) || connection.unread_control_bytes() > kMaxUnreadNewsBytes) return;
  ControlMessage note = ControlMessage::of_error(Verb::kSuspend, accepted.error());
  note.bid = own;
  if (in_.send_control_msg(to_bytes(note))) suspended_.insert(own);
}

/// One note serves for all, so that many cannot overrun the window. Topics that are still refused
/// are suspended again at their group's next tick.
void PublisherInput::resume_if_suspended(bid_t own) {
  if (!suspended_.contains(own)) return;
  suspended_.clear();
  const auto sent = in_.send_control_msg(to_bytes({Verb::kResume}));
  if (!sent) in_.connection().close(sent.error());
}

}  // namespace rbmq::internal
