#include "rbmq/appenders.h"

#include <fmt/core.h>

#include "rocketnet/log.h"

namespace rbmq::internal {
namespace {

constexpr Duration kAppenderIdleCheck = std::chrono::seconds(30);

}  // namespace

// All use the first partition, so that a publisher's order holds from one appender to the next, at
// any broker, and when partitions are added.
Appender::Appender(Worker& worker, const native::ClientSetup& setup, TopicId id,
                   std::string_view topic, BusyCount busy)
    : id_(id),
      topic_(topic),
      busy_(std::move(busy)),
      engine_(native::ProducerEngine::open(worker, setup, topic_,
                                           {.keeps_order = true, .order_seed = 0})),
      on_change_(engine_->changed(),
                 [this] { set_busy(engine_->status() && committed() < last_number_); }) {}

void Appender::set_busy(bool busy) {
  if (std::exchange(is_busy_, busy) == busy) return;
  busy ? ++*busy_ : --*busy_;
  was_used_ = true;
}

Error Appender::explain(const Error& error) const {
  // A connection that ends with kClosed would tell its publisher that nothing is wrong.
  return {
      error.code() == Errc::kClosed ? Errc::kPeerLost : error.code(),
      fmt::format("cannot store a message in {}: {}", rocketnet::quote(topic_), error.message())};
}

AppenderTable::AppenderTable(Worker& worker, native::ClientSetup setup, BusyCount busy)
    : worker_(worker), setup_(std::move(setup)), busy_(std::move(busy)) {}

std::shared_ptr<Appender> AppenderTable::open(TopicId id, std::string_view topic) {
  constexpr Duration kRetryPause = std::chrono::milliseconds(2);
  if (const auto found = appenders_.find(id); found != appenders_.end()) {
    if (found->second->status()) return found->second;
    appenders_.erase(found);
  }
  if (appenders_.size() == kMaxAppenders) {
    const auto unused = std::ranges::find_if(appenders_, [](const auto& entry) {
      return entry.second.use_count() == 1 && !entry.second->is_busy_;
    });
    if (unused == appenders_.end()) {
      if (!retry_.running()) retry_.start(kRetryPause);
      return nullptr;
    }
    appenders_.erase(unused);
  }
  if (!idle_check_.running()) idle_check_.start(kAppenderIdleCheck);
  return appenders_[id] = std::make_shared<Appender>(worker_, setup_, id, topic, busy_);
}

void AppenderTable::close_idle() {
  std::erase_if(appenders_, [](const auto& entry) {
    Appender& appender = *entry.second;
    return !std::exchange(appender.was_used_, false) && !appender.is_busy_ &&
           entry.second.use_count() == 1;
  });
  if (!appenders_.empty()) idle_check_.start(kAppenderIdleCheck);
}

}  // namespace rbmq::internal
