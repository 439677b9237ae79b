#include "rbmq/intake.h"

namespace rbmq::internal {

Intake::~Intake() {
  for (const auto& [own, topic] : topics_) topic.waiter->cancel();
}

void Intake::add_topic(bid_t own, bid_t bid, const std::string& name) {
  topics_.emplace(own,
                  Topic{bid, name, std::make_shared<Waiter>([this, own] { in_.resume(own); })});
}

void Intake::start_tapping() {
  in_.set_data_arrived_cb(
      [this](bid_t own, const auto& segment) { on_data(own, segment.bytes()); });
}

void Intake::on_data(bid_t own, Bytes message) {
  Topic& topic = topics_.at(own);
  router_.refresh(topic.route, topic.name, Origin::kNative);
  // What has arrived was published before any subscription that this route does not know of.
  if (topic.route.taps.empty()) return (void)in_.pass_over(own);
  if (!topic.route.try_send({{}, topic.name, message}, topic.waiter)) (void)in_.defer(own);
}

}  // namespace rbmq::internal
