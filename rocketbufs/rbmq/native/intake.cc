#include "rbmq/native/intake.h"

namespace rbmq::internal::native {

Intake::Intake(ClientLink& client)
    : client_(client), context_(client.context()), on_room_([this] {
        on_room_.stop();
        client_.send(Message::kRoom, {});
      }) {}

Intake::~Intake() {
  for (auto& [partition, attempt] : attempts_) forget_batches(attempt);
}

bool Intake::produce(const Head& head, Bytes batch) {
  auto found = attempts_.find(head.partition);
  const bool is_new = found == attempts_.end();
  if (is_new) {
    // A refusal that is not remembered must be for good, or a later batch could get through.
    if (client_.find_topic() == nullptr) {
      client_.send_refusal(head.partition, head.attempt,
                           {Code::kUnknownTopicOrPartition, "the topic was deleted"});
      return true;
    }
    if (!client_.has_partition(head.partition)) return false;
    if (const auto counted = client_.add_attempt(); !counted) {
      client_.send_refusal(head.partition, head.attempt, counted.error());
      return false;
    }
    found = attempts_.try_emplace(head.partition, *this, head.partition).first;
  }
  Attempt& attempt = found->second;
  if (is_new || attempt.number != head.attempt) {
    forget_batches(attempt);
    attempt.number = head.attempt;
    attempt.is_refused = false;
    if (const auto begun = begin(attempt); !begun) end(attempt, begun.error());
  }
  if (attempt.is_refused) return true;
  if (attempt.uncommitted.size() == kBatchesInFlight) return false;
  if (const auto appended = append(attempt, batch); !appended) end(attempt, appended.error());
  settle(attempt);
  return true;
}

/// An attempt stays with one term. In the next, its earlier batches may have been truncated, and a
/// log that does not know the producer would take a later one.
Outcome<void> Intake::begin(Attempt& attempt) {
  return client_.find_leader(Right::kWrite, attempt.partition)
      .and_then([&](std::shared_ptr<replication::Leader> leader) -> Outcome<void> {
        if (client_.find_topic()->is_internal)
          return refuse(Code::kInvalidTopic, "only the brokers write to an internal topic");
        attempt.leader = std::move(leader);
        return {};
      });
}

Outcome<void> Intake::append(Attempt& attempt, Bytes batch) {
  if (context_.is_draining) return refuse(Code::kBrokerNotAvailable, "the broker is shutting down");
  if (!context_.node.has_room()) {
    if (auto able = attempt.leader->can_commit(); !able) return able;
    on_room_.observe(context_.node.room());
    return refuse(kDiskIsBehind, "the broker's disk cannot keep up");
  }
  return attempt.leader->append(batch).map([&](const log::Appended& appended) {
    if (attempt.uncommitted.empty()) attempt.on_leader.observe(attempt.leader->changed());
    attempt.uncommitted.push(appended);
    ++context_.uncommitted_batches;
    ++context_.batches_appended;
    context_.bytes_appended += batch.size();
  });
}

void Intake::settle(Attempt& attempt) {
  while (!attempt.uncommitted.empty() &&
         attempt.uncommitted.front().end_offset <= attempt.leader->committed()) {
    --context_.uncommitted_batches;
    client_.send(Message::kCommitted,
                 {attempt.partition, attempt.number, attempt.uncommitted.pop().base_offset});
  }
  if (attempt.uncommitted.empty()) return attempt.on_leader.stop();
  if (const auto able = attempt.leader->can_commit(); !able) {
    forget_batches(attempt);
    end(attempt, able.error());
  }
}

/// The batches that were appended before are still acknowledged.
void Intake::end(Attempt& attempt, const Refusal& why) {
  if (std::exchange(attempt.is_refused, true)) return;
  ++context_.batches_refused;
  client_.send_refusal(attempt.partition, attempt.number, why);
}

void Intake::forget_batches(Attempt& attempt) {
  context_.uncommitted_batches -= attempt.uncommitted.size();
  attempt.uncommitted = {};
  attempt.on_leader.stop();
}

}  // namespace rbmq::internal::native
