// The requests that look up or move the offsets of partitions.

#include "rbmq/kafka/requests.h"

namespace rbmq::internal::kafka {
namespace {

/// Runs `step` on each partition of a request whose topic passes `check`. Those that it does not
/// reach have timed out.
template <class Wanted, class Answer>
void for_each_partition(Call& call, const List<ByTopic<Wanted>>& topics,
                        List<ByTopic<Answer>>& answers, Outcome<void> (*check)(const Call&, Text),
                        void (*step)(Call&, Text, const Wanted&, Answer&)) {
  struct Place {
    std::uint32_t topic = 0;
    std::uint32_t partition = 0;
  };
  answers = call.mirror<Answer>(topics);
  std::size_t count = 0;
  for (const auto& topic : topics) count += topic.partitions.size();
  const auto places = call.arena().list<Place>(count);
  std::size_t steps = 0;
  for (std::uint32_t t = 0; t < topics.size(); ++t) {
    const Outcome<void> allowed = check(call, topics[t].name);
    for (std::uint32_t p = 0; p < topics[t].partitions.size(); ++p) {
      answers[t].partitions[p].index = topics[t].partitions[p].index;
      answers[t].partitions[p].error = allowed ? Code::kRequestTimedOut : allowed.error().code;
      if (allowed) places[steps++] = {t, p};
    }
  }
  call.in_steps(steps, [&call, &topics, &answers, places, step](std::size_t i) {
    const auto [t, p] = places[i];
    step(call, topics[t].name, topics[t].partitions[p], answers[t].partitions[p]);
  });
}

Outcome<void> check_sight(const Call& call, Text topic) { return call.check_sees_topic(topic); }

Outcome<void> check_admin(const Call& call, Text topic) {
  return call.check_topic(Right::kAdmin, topic);
}

void list_offset(Call& call, Text topic, const ListOffsets::Wanted& wanted,
                 ListOffsets::Partition& answer) {
  const auto found = call.context().leader(topic, wanted.index, wanted.current_epoch);
  if (!found) {
    const bool is_too_new = found.error().code == Code::kOffsetNotAvailable && call.version() < 5;
    answer.error = is_too_new ? Code::kLeaderNotAvailable : found.error().code;
    return;
  }
  replication::Leader& leader = **found;
  if (wanted.time >= 0 || wanted.time == ListOffsets::kMaxTime) {
    static_assert(ListOffsets::kMaxTime == log::PartitionLog::kMaxTime);
    call.hold(*found);
    return call.hold(
        leader.find_time(wanted.time, call.then([&answer](const log::PartitionLog::Found& record) {
          answer.error = record ? Code::kNone : record.error().code;
          if (!record || !*record) return;
          answer.time = (*record)->time;
          answer.offset = (*record)->offset;
          answer.epoch = (*record)->epoch;
        })));
  }
  answer.error = wanted.time < ListOffsets::kLatestTiered ? Code::kUnsupportedVersion : Code::kNone;
  if (wanted.time == ListOffsets::kLatest) {
    answer.offset = leader.committed();
    answer.epoch = leader.epoch();
  } else if (wanted.time == ListOffsets::kEarliest || wanted.time == ListOffsets::kEarliestLocal) {
    answer.offset = leader.start_offset();
  }
}

void find_end_of_epoch(Call& call, Text topic, const OffsetForLeaderEpoch::Wanted& wanted,
                       OffsetForLeaderEpoch::Partition& answer) {
  const auto found = call.context().leader(topic, wanted.index, wanted.current_epoch);
  answer.error = found ? Code::kNone : as_leadership_error(found.error().code);
  if (!found || wanted.epoch < 0 || wanted.epoch > (*found)->epoch()) return;
  const replication::Leader& leader = **found;
  const log::EpochEnd end = wanted.epoch == leader.epoch()
                                ? log::EpochEnd{wanted.epoch, leader.end_offset()}
                                : leader.end_of_epoch(wanted.epoch);
  // A client takes -1 in either to mean that records which it has read are gone.
  answer.epoch = end.epoch < 0 ? wanted.epoch : end.epoch;
  answer.end_offset = end.end_offset < 0 ? leader.end_offset() : end.end_offset;
}

void delete_records(Call& call, Text topic, const DeleteRecords::Wanted& wanted,
                    DeleteRecords::Partition& answer) {
  const replication::TopicInfo* const info = call.context().topic(topic);
  const auto found = call.context().leader(topic, wanted.index);
  if (info != nullptr && info->is_internal) {
    answer.error = Code::kInvalidTopic;
  } else if (!found) {
    answer.error = as_leadership_error(found.error().code);
  } else if (!(*found)->config().deletes) {
    answer.error = Code::kPolicyViolation;
  } else if (wanted.offset < -1) {
    answer.error = Code::kOffsetOutOfRange;
  } else {
    replication::Leader& leader = **found;
    call.hold(*found);
    call.hold(leader.delete_before(wanted.offset == -1 ? leader.committed() : wanted.offset,
                                   call.then([&answer](const Outcome<Offset>& start) {
                                     answer.error = start ? Code::kNone : start.error().code;
                                     answer.start_offset = start.value_or(-1);
                                   })));
  }
}

}  // namespace

void serve(Call& call, const ListOffsets::Request& request, ListOffsets::Response& response) {
  for_each_partition(call, request.topics, response.topics, check_sight, list_offset);
}

void serve(Call& call, const OffsetForLeaderEpoch::Request& request,
           OffsetForLeaderEpoch::Response& response) {
  for_each_partition(call, request.topics, response.topics, check_sight, find_end_of_epoch);
}

void serve(Call& call, const DeleteRecords::Request& request, DeleteRecords::Response& response) {
  for_each_partition(call, request.topics, response.topics, check_admin, delete_records);
}

}  // namespace rbmq::internal::kafka
