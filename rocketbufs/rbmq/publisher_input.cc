#include "rbmq/publisher_input.h"

#include <fmt/core.h>

#include "rocketnet/log.h"

namespace rbmq::internal {

PublisherInput::~PublisherInput() {
  for (const auto& [publisher_bid, topic] : topics_) topic.waiter->cancel();
}

Result<void> PublisherInput::splice(bid_t publisher_bid, bid_t bid) {
  return out_.splice(in_, publisher_bid, {.as = bid, .keep_for_first_subscriber = false});
}

Result<void> PublisherInput::add_topic(bid_t publisher_bid, bid_t bid, const std::string& name) {
  if (bridge_ != nullptr && router_.is_stored(name)) start_routing();
  auto spliced =
      in_.subscribe(publisher_bid, kRingSize).and_then([&] { return splice(publisher_bid, bid); });
  if (!spliced) return spliced;
  topics_.emplace(publisher_bid, Topic{bid, name, std::make_shared<Waiter>([this, publisher_bid] {
                                         in_.resume(publisher_bid);
                                       })});
  return {};
}

void PublisherInput::remove_topic(bid_t publisher_bid) {
  (void)in_.unsubscribe(publisher_bid);
  topics_.extract(publisher_bid).mapped().waiter->cancel();
  resume_if_suspended(publisher_bid);
}

void PublisherInput::start_routing() {
  if (is_routing_.exchange(true)) return;
  in_.set_data_arrived_cb([this](bid_t publisher_bid, const auto& segment) {
    on_data(publisher_bid, segment.bytes());
  });
}

void PublisherInput::on_data(bid_t publisher_bid, Bytes payload) {
  Topic& topic = topics_.at(publisher_bid);
  router_.refresh(topic.route, topic.name, Origin::kNative);
  if (topic.route.stored != 0 || topic.stored) [[unlikely]] {
    if (store(publisher_bid, topic, payload)) return topic.route.drop_unless_kept();
  }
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

bool PublisherInput::store(bid_t publisher_bid, Topic& topic, Bytes payload) {
  if (!topic.stored) {
    // The messages before this one are still sent on.
    rocketnet::must(out_.unsplice(in_, publisher_bid, topic.bid));
    topic.stored = StoredInput::open(in_, publisher_bid, topic.name, *bridge_, topic.waiter);
    resume_if_suspended(publisher_bid);
  }
  const Result<void> taken = topic.route.stored != 0
                                 ? topic.stored->append(topic.route.stored, payload)
                                 : topic.stored->finish();
  if (!taken) {
    taken.error().code() == Errc::kWouldBlock ? (void)in_.defer(publisher_bid)
                                              : refuse(publisher_bid, taken.error());
  } else if (topic.route.stored == 0) {
    topic.stored.reset();
    rocketnet::must(splice(publisher_bid, topic.bid));
    return false;
  }
  return true;
}

/// Ends the connection, and drops the topic's messages from this one on.
void PublisherInput::refuse(bid_t publisher_bid, const Error& why) {
  in_.connection().close(why);
  rocketnet::log(rocketnet::LogLevel::kWarning,
                 fmt::format("refused the last messages of a publisher ({}): {}",
                             in_.connection().peer(), why.message()));
  (void)in_.unsubscribe(publisher_bid);
}

/// Defers a message that a queue cannot take. A refused one waits only while its publisher does.
void PublisherInput::defer_or_refuse(bid_t publisher_bid, const Result<void>& accepted) {
  (void)in_.defer(publisher_bid);
  if (accepted) return resume_if_suspended(publisher_bid);
  const rocketbufs::Connection& connection = in_.connection();
  if (accepted.error().code() != Errc::kLimit || connection.error())
    return refuse(publisher_bid, accepted.error());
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
