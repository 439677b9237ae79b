#include "rbmq/groups/durable_group.h"

#include <fmt/core.h>

namespace rbmq::internal::groups {

static_assert(kMaxUnfinished <= AckState::kMaxSlots, "each record may come to have its own page");

DurableGroup::DurableGroup(QueueContext& context, StateTopic& topic, PartitionIndex home,
                           StoredGroup stored)
    : context_(context),
      topic_(topic),
      home_(home),
      info_(std::move(stored.info)),
      acks_(std::move(stored.acks)),
      unfinished_(context.unfinished, kUnfinishedAllowance),
      task_(context.worker,
            [this] {
              if (is_saving() && !open_write_) write();
            }),
      retry_(context.worker, [this] { write(); }) {
  unfinished_.resize(acks_.size());
  if (info_.phase != GroupInfo::Phase::kDealing) return;
  // A record is listed before it is dealt, but its first delivery does not wait to be counted.
  acks_.for_each([](Place, Unfinished& record) {
    if (record.attempts.deliveries > 0) return false;
    record.attempts.deliveries = 1;
    return true;
  });
}

std::size_t DurableGroup::room() const {
  const std::size_t allowed =
      std::max(unfinished_.bytes(), kUnfinishedAllowance) + context_.unfinished.left();
  return std::max(std::min(allowed, kMaxUnfinished), acks_.size()) - acks_.size();
}

void DurableGroup::log(rocketnet::LogLevel level, std::string_view what) const {
  rocketnet::log(level, fmt::format("group {} of {}: {}", rocketnet::quote(info_.name),
                                    rocketnet::quote(info_.topic), what));
}

DurableGroup::Version DurableGroup::save() {
  unfinished_.resize(acks_.size());
  task_.schedule();
  return wanted_ = saved_ + (open_write_ ? 2 : 1);
}

DurableGroup::Version DurableGroup::save(GroupInfo::Phase phase) {
  info_.phase = phase;
  info_changed_ = true;
  return save();
}

DurableGroup::Version DurableGroup::erase() {
  erasing_ = true;
  return save();
}

void DurableGroup::write() {
  if (!open_write_) {
    GroupWriter& writer = open_write_.emplace(info_.id);
    if (erasing_) {
      writer.erase_info();
      acks_.collect_erasure(writer);
    } else {
      if (std::exchange(info_changed_, false)) writer.put_info(info_);
      acks_.collect(writer);
    }
  }
  writing_ = topic_.write(home_, open_write_->records(),
                          [this](const Outcome<void>& outcome) { on_written(outcome); });
}

void DurableGroup::on_written(const Outcome<void>& outcome) {
  constexpr Duration kRetryPause = std::chrono::milliseconds(250);
  if (!outcome) {
    if (outcome.error().code != Code::kNotCoordinator && !std::exchange(has_warned_, true))
      log(rocketnet::LogLevel::kWarning, outcome.error().message);
    return retry_.start(kRetryPause);
  }
  has_warned_ = false;
  open_write_.reset();
  ++saved_;
  if (is_saving()) task_.schedule();
  committed_.notify();
}

}  // namespace rbmq::internal::groups
