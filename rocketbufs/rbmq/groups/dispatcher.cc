#include "rbmq/groups/dispatcher.h"

#include <fmt/core.h>

namespace rbmq::internal::groups {
namespace {

using Action = Settlement::Action;
using rocketnet::internal::encode;
using rocketnet::internal::take_into;

constexpr Duration kDispatchTick = std::chrono::milliseconds(250);
/// A connection may break while both ends live on. The member is then back well within this time.
constexpr Duration kReconnectGrace = std::chrono::milliseconds(400);
constexpr Millis kClaimTimeMs = 1000;
/// A member is dealt no more while it holds this much.
constexpr std::size_t kMaxHeldBytes = 4 * kMiB;
constexpr std::size_t kDealBytes = 256 * kKiB;
constexpr unsigned kMaxDoublings = 5;
// Longer ones mean the same in practice, and could overflow.
constexpr Duration kLongestAckTimeout = std::chrono::years(1);
constexpr Millis kLongestDelayMs = std::chrono::milliseconds(std::chrono::years(100)).count();

template <class T>
void count_one(T& count) {
  if (count < std::numeric_limits<T>::max()) ++count;
}

}  // namespace

Dispatcher::Dispatcher(QueueContext& context, DurableGroup& group, Time not_before,
                       std::function<void()> on_ended)
    : context_(context),
      group_(group),
      on_ended_(std::move(on_ended)),
      task_(context.worker, [this] { run(); }),
      supply_(context, group, task_, not_before),
      commit_observer_(group.committed(), [this] { on_committed(); }),
      tick_(context.worker, [this] { tick(); }) {
  task_.schedule();
}

Dispatcher::Member& Dispatcher::add(MessageLink& link, const QueueRequest& request,
                                    std::function<void()> hang_up) {
  if (const auto known = numbers_.find(request.member); known != numbers_.end()) {
    Member& earlier = members_.at(known->second);
    if (std::exchange(earlier.link, nullptr) != nullptr) earlier.hang_up();
    recall(earlier, Recall::kReplaced);
    recall_records();
  }
  Member& member = members_[++last_number_];
  member.number = numbers_[request.member] = last_number_;
  member.id = request.member;
  member.hang_up = std::move(hang_up);
  member.link = &link;
  member.prefetch = request.prefetch;
  member.ack_timeout = std::min(request.ack_timeout, kLongestAckTimeout);
  member.unsent = ByteBudget::Charge(context_.buffers);
  ++present_;
  return member;
}

void Dispatcher::remove(Member& member, bool may_come_back) {
  member.link = nullptr;
  if (!may_come_back || member.held == 0 || member.has_left || member.recall != Recall::kNothing)
    return recall(member, Recall::kCrashed);
  set_taking(member, false);
  member.has_left = true;
  member.lost_time = context_.worker.now();
  if (--present_ == 0) awaited_ = member.number;
  task_.schedule();
}

void Dispatcher::halt() {
  is_halted_ = true;
  task_.schedule();
}

void Dispatcher::run() {
  if (!recalled_.empty()) recall_records();
  if (std::exchange(has_heard_, false)) save_settlements();
  if (!supply_.run(is_halted_ ? 0 : demand_) ||
      (members_.empty() && !supply_.is_dead_lettering())) {
    const auto on_ended = on_ended_;
    return on_ended();
  }
  if (!is_halted_ && awaited_ == 0) deal();
  if (!tick_.running()) tick_.start(kDispatchTick);
}

void Dispatcher::tick() {
  const Time now = context_.worker.now();
  for (auto& [number, member] : members_) {
    if (member.link != nullptr) {
      check_timeouts(member, now);
    } else {
      now - member.lost_time >= kReconnectGrace ? recall(member, Recall::kCrashed)
                                                : task_.schedule();
    }
  }
  if (supply_.tick()) {
    task_.schedule();
  } else if (held_ > 0) {
    tick_.start(kDispatchTick);
  }
}

// Dealing

void Dispatcher::set_taking(Member& member, bool is_taking) {
  if (std::exchange(member.is_taking, is_taking) == is_taking) return;
  demand_ = is_taking ? demand_ + member.prefetch : demand_ - member.prefetch;
}

bool Dispatcher::can_take(const Member& member) {
  return member.is_taking && !member.holds_suspect && member.held < member.prefetch &&
         member.held_bytes < kMaxHeldBytes && member.link->unsent_bytes() == 0 &&
         !member.link->connection().stalled();
}

void Dispatcher::queue_if_ready(Member& member) {
  if (member.is_queued || !can_take(member)) return;
  member.is_queued = true;
  ready_.push(member.number);
}

void Dispatcher::on_room(Member& member) {
  member.unsent.resize(member.link->unsent_bytes());
  confirm(member);
  queue_if_ready(member);
  task_.schedule();
}

/// Each member with room gets an equal share of what there is, in turn.
void Dispatcher::deal() {
  // The turn ends once every member has been passed over, as happens while a suspect waits.
  for (std::size_t passed_over = 0; passed_over < ready_.size();) {
    const RecordSupply::Offer offer = supply_.offer();
    if (offer.count == 0) return;
    const std::size_t share = (offer.count + ready_.size() - 1) / ready_.size();
    const auto found = members_.find(ready_.pop());
    if (found == members_.end()) continue;
    Member& member = found->second;
    member.is_queued = false;
    if (!can_take(member)) continue;
    passed_over = deal_to(member, offer, share) ? 0 : passed_over + 1;
    queue_if_ready(member);
  }
}

/// Returns whether it has used up any of the offer.
bool Dispatcher::deal_to(Member& member, const RecordSupply::Offer& offer, std::size_t share) {
  const Time now = context_.worker.now();
  const std::size_t most = std::min(share, member.prefetch - member.held);
  std::size_t count = 0;
  std::size_t bytes = 0;
  while (count < most && bytes < kDealBytes && member.held_bytes < kMaxHeldBytes &&
         !member.holds_suspect) {
    const RecordHead head = offer.queue->head_at(bytes);
    Unfinished* const record = group_.acks().edit(head.place());
    if (record == nullptr || record->stage != Unfinished::Stage::kBuffered) {
      if (count > 0) break;
      supply_.consume(offer, 1, head.bytes);  // A member has settled or claimed it meanwhile.
      return true;
    }
    if (record->attempts.suspicions >= suspicions_to_isolate()) {
      if (member.held > 0) break;
      member.holds_suspect = true;
    }
    if (record->attempts.deliveries > 0) {
      ++context_.counters.redelivered;
      group_.save();
    }
    count_one(record->attempts.deliveries);
    record->bytes = head.bytes;
    hold(member, *record, now);
    ++count;
    bytes += head.bytes;
  }
  if (count == 0) return false;
  const std::uint8_t is_sole = member.held == 1 ? 1 : 0;
  send(*member.link, QueueMessage::kRecords, encode(is_sole), offer.queue->bytes().first(bytes));
  member.unsent.resize(member.link->unsent_bytes());
  context_.counters.delivered += count;
  supply_.consume(offer, count, bytes);
  return true;
}

void Dispatcher::hold(Member& member, Unfinished& record, Time now) {
  record.stage = Unfinished::Stage::kHeld;
  record.holder = member.number;
  record.sequence = ++member.last_dealt;
  if (member.held++ == 0) {
    member.progress_time = member.check_time = now;
    member.patience = 0;
  }
  member.held_bytes += record.bytes;
  ++held_;
  if (record.attempts.timeouts > 0) {
    member.patience =
        std::clamp<unsigned>(record.attempts.timeouts, member.patience, kMaxDoublings);
    member.patient_through = record.sequence;
  }
}

/// Takes a record from whoever has it.
void Dispatcher::let_go(Place place, const Unfinished& record, Member* likely_holder) {
  if (record.stage != Unfinished::Stage::kHeld) return supply_.withdraw(place, record);
  Member& holder = likely_holder != nullptr && likely_holder->number == record.holder
                       ? *likely_holder
                       : members_.at(record.holder);
  holder.held_bytes -= record.bytes;
  if (--holder.held == 0) holder.holds_suspect = false;
  --held_;
  queue_if_ready(holder);
}

// Settling

bool Dispatcher::on_message(Member& member, QueueMessage type, Bytes head, Bytes payload) {
  Settlement settlement;
  if (type == QueueMessage::kBegin && take_into(head, settlement)) {
    const Unfinished* const record = group_.acks().edit(settlement.place());
    if (record != nullptr && record->holder == member.number) member.begun = record->sequence;
    return true;
  }
  UpdateHead update;
  if (type != QueueMessage::kUpdate || !take_into(head, update) ||
      payload.size() % sizeof settlement != 0) {
    return false;
  }
  const Time now = context_.worker.now();
  if (update.extends != 0) member.progress_time = member.check_time = now;
  if (!payload.empty()) {
    has_heard_ = true;
    if (!std::exchange(member.is_waiting, true)) unconfirmed_.push_back(member.number);
  }
  for (; take_into(payload, settlement); ++member.received) {
    if (settlement.action > Action::kLeave) return false;
    settle(member, settlement, now);
  }
  set_taking(member,
             update.is_taking != 0 && !member.has_left && member.recall < Recall::kTimedOut);
  queue_if_ready(member);
  task_.schedule();
  return true;
}

void Dispatcher::settle(Member& member, const Settlement& settlement, Time now) {
  const Action action = settlement.action;
  if (action == Action::kLeave) return recall(member, Recall::kLeft);
  const Place place = settlement.place();
  Unfinished* const record = group_.acks().edit(place);
  if (record == nullptr) {
    // A later coordinator may have dealt it. Only a write that stores something shows that this one
    // has not been deposed.
    group_.save(group_.info().phase);
    return;
  }
  Attempts& attempts = record->attempts;
  const bool is_held = record->stage == Unfinished::Stage::kHeld;
  const bool is_own = is_held && record->holder == member.number;
  // The member had it before a timeout or a failover, and nothing has become of it since.
  const bool was_own = !is_held && attempts.failures == settlement.failures &&
                       attempts.deliveries > 0 && !RecordSupply::is_dead(group_.info(), attempts);
  if (is_own) member.progress_time = now;
  if (is_own && action <= Action::kHandBack)
    member.last_settled = std::max(member.last_settled, record->sequence);

  if (action == Action::kAcknowledge) {
    let_go(place, *record, &member);
    group_.acks().finish(place);
    ++context_.counters.acknowledged;
  } else if (action == Action::kHandBack && (is_own || was_own)) {
    let_go(place, *record, &member);
    count_one(attempts.failures);
    attempts.suspicions = 0;
    const bool waits = settlement.delay_ms > 0 && !RecordSupply::is_dead(group_.info(), attempts);
    // The clock is rounded down, so the extra millisecond keeps it from coming early.
    attempts.due =
        waits ? time_of_day(context_.worker) + std::min(settlement.delay_ms, kLongestDelayMs) + 1
              : 0;
    supply_.put_back(place, *record);
    ++context_.counters.handed_back;
  } else if (action == Action::kClaim && was_own && !member.has_left &&
             member.held < member.prefetch) {
    let_go(place, *record, &member);
    attempts.due = 0;
    hold(member, *record, now);
  } else if ((action == Action::kRelease || action == Action::kReturn) && is_own) {
    let_go(place, *record, &member);
    if (action == Action::kReturn && attempts.deliveries > 0) --attempts.deliveries;
    supply_.put_back(place, *record);
    supply_.keep_order();
  }
}

void Dispatcher::save_settlements() {
  const DurableGroup::Version version = group_.save();
  for (const std::uint64_t number : unconfirmed_) {
    const auto found = members_.find(number);
    if (found == members_.end()) continue;
    Member& member = found->second;
    if (std::exchange(member.saving, member.received) != member.received)
      member.confirmations[version % 2] = {version, member.received};
  }
}

void Dispatcher::on_committed() {
  std::erase_if(unconfirmed_, [this](std::uint64_t number) {
    const auto found = members_.find(number);
    if (found == members_.end()) return true;
    Member& member = found->second;
    const Member::Confirmation& confirmation = member.confirmations[group_.saved() % 2];
    if (confirmation.version == group_.saved()) member.committed = confirmation.settlements;
    confirm(member);
    member.is_waiting = member.committed < member.received;
    return !member.is_waiting;
  });
}

void Dispatcher::confirm(Member& member) {
  if (member.link == nullptr || member.link->unsent_bytes() > 0) return;
  if (std::exchange(member.confirmed, member.committed) != member.committed)
    send(*member.link, QueueMessage::kCommitted, encode(member.committed));
}

// Members that are lost

void Dispatcher::check_timeouts(Member& member, Time now) {
  if (member.held == 0 || member.ack_timeout == Duration::zero()) return;
  const Duration limit = member.ack_timeout * (1 << member.patience);
  if (now - member.progress_time >= limit) return recall(member, Recall::kTimedOut);
  if (now - member.check_time < limit) return;
  member.check_time = now;
  member.recalled_before = std::exchange(member.settled_at_check, member.last_settled);
  if (member.recalled_before >= member.patient_through) member.patience = 0;
  if (member.recalled_before > 0) recall(member, Recall::kOvertaken);
}

void Dispatcher::recall(Member& member, Recall what) {
  if (member.recall == Recall::kNothing) recalled_.push_back(member.number);
  member.recall = std::max(member.recall, what);
  if (what >= Recall::kTimedOut) set_taking(member, false);
  if (what >= Recall::kCrashed && !std::exchange(member.has_left, true)) --present_;
  task_.schedule();
}

/// One pass serves all the members that were lost in a turn.
void Dispatcher::recall_records() {
  std::size_t taken = 0;
  const auto holds = [this](std::uint64_t number) { return members_.at(number).held > 0; };
  if (std::ranges::any_of(recalled_, holds)) {
    // Which record was in hand depends on how many were held before any is taken away.
    for (const std::uint64_t number : recalled_) {
      if (Member& member = members_.at(number); member.held > 1) member.begun = 0;
    }
    group_.acks().for_each([&](Place place, Unfinished& record) {
      if (record.stage != Unfinished::Stage::kHeld) return false;
      Member& member = members_.at(record.holder);
      if (member.recall == Recall::kNothing ||
          (member.recall == Recall::kOvertaken && record.sequence >= member.recalled_before)) {
        return false;
      }
      let_go(place, record, &member);
      if (member.recall < Recall::kLeft) count_loss(member, record);
      // It is about to claim those that it has in hand.
      if (member.recall == Recall::kReplaced)
        record.attempts.due = time_of_day(context_.worker) + kClaimTimeMs;
      supply_.put_back(place, record);
      ++taken;
      return true;
    });
  }
  if (taken > 0) {
    supply_.keep_order();
    group_.save();
  }
  for (const std::uint64_t number : std::exchange(recalled_, {})) {
    Member& member = members_.at(number);
    const Recall what = std::exchange(member.recall, Recall::kNothing);
    if (member.link == nullptr) {
      if (awaited_ == number) awaited_ = 0;
      numbers_.erase(member.id);
      members_.erase(number);
    } else if (what == Recall::kTimedOut) {
      group_.log(rocketnet::LogLevel::kWarning,
                 fmt::format("the member at {} has timed out, and its records go to the others; "
                             "raise its ack timeout if they take that long",
                             member.link->peer()));
      send(*member.link, QueueMessage::kTimedOut);
    }
  }
}

void Dispatcher::count_loss(const Member& member, Unfinished& record) const {
  Attempts& attempts = record.attempts;
  const bool timed_out = member.recall != Recall::kCrashed;
  // Members take records in order, so one that a later one has overtaken was in hand. A crash may
  // still have been the fault of another.
  const bool was_in_hand =
      record.sequence == member.begun || (timed_out && record.sequence < member.last_settled);
  if (timed_out) {
    ++context_.counters.timeouts;
    count_one(attempts.timeouts);
  }
  if (!was_in_hand) {
    if (attempts.suspicions < suspicions_to_isolate()) ++attempts.suspicions;
    return;
  }
  count_one(attempts.failures);
  const std::uint16_t most = group_.info().max_deliveries;
  if (most > 0 && attempts.failures + attempts.suspicions >= most) {
    attempts.failures = std::max(attempts.failures, most);
  } else if (constexpr Millis kPromptRetries = 4; attempts.failures > kPromptRetries) {
    // Otherwise it would be the first that each new member gets, and the rest would starve.
    attempts.due = time_of_day(context_.worker) +
                   1000 * std::min<Millis>(attempts.failures - kPromptRetries, 60);
  }
}

/// One loss is common, and dealing alone is slow, so it normally takes two.
unsigned Dispatcher::suspicions_to_isolate() const {
  const std::uint16_t most = group_.info().max_deliveries;
  return most == 1 || most == 2 ? 1 : 2;
}

}  // namespace rbmq::internal::groups
