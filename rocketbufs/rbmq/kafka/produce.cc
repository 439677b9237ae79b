// Produce and InitProducerId.

#include "rbmq/kafka/connection.h"
#include "rbmq/kafka/requests.h"

namespace rbmq::internal::kafka {
namespace {

/// Appends a request's batches as room and the connection's turn allow, and awaits their commit.
class ProduceTask final : public Task {
 public:
  struct Entry {
    Text topic;
    Bytes batch;
    Produce::Partition* answer = nullptr;
    std::shared_ptr<replication::Leader> leader{};  ///< Null unless the batch awaits its commit.
    Offset end_offset = 0;
  };

  ProduceTask(Call& call, bool is_acknowledged, std::vector<Entry> entries)
      : call_(call), is_acknowledged_(is_acknowledged), entries_(std::move(entries)) {}

  bool take_input(bool expired) override {
    replication::Node& node = call_.context().node;
    for (const std::size_t first = appended_; appended_ < entries_.size(); ++appended_) {
      if (appended_ > first && call_.connection().should_yield()) {
        call_.wake();
        return false;
      }
      if (node.has_room()) {
        append(entries_[appended_]);
      } else if (expired) {
        refuse_batch(entries_[appended_], {Code::kRequestTimedOut, "the disk is too far behind"});
      } else {
        await(node.room());
        return false;
      }
    }
    return true;
  }

  bool advance(bool expired) override {
    if (!is_acknowledged_) {
      // Closing is the only way to make such a producer look for the partition's leader again.
      if (has_failed_) call_.connection().close_after_output();
      call_.skip_reply();
      return true;
    }
    for (; settled_ < entries_.size(); ++settled_) {
      Entry& entry = entries_[settled_];
      if (!entry.leader || entry.leader->committed() >= entry.end_offset) continue;
      if (const Outcome<void> able = entry.leader->can_commit(); !able) {
        fail_entry(entry, able.error());
      } else if (expired) {
        fail_entry(entry, {Code::kRequestTimedOut, "the batch was not committed in time"});
      } else {
        await(entry.leader->changed());
        return false;
      }
    }
    return true;
  }

 private:
  void append(Entry& entry) {
    const Context& context = call_.context();
    if (const auto allowed = call_.check_topic(Right::kWrite, entry.topic); !allowed)
      return fail_entry(entry, allowed.error());
    // Only the names of internal topics start so, which spares the others a second look-up.
    if (entry.topic.starts_with("__")) {
      const replication::TopicInfo* const topic = context.topic(entry.topic);
      if (topic != nullptr && topic->is_internal)
        return fail_entry(entry, {Code::kInvalidTopic, "no client may write to an internal topic"});
    }
    auto leader = context.leader(entry.topic, entry.answer->index);
    if (!leader) return refuse_batch(entry, leader.error());
    if (call_.connection().refused_batches().holds_back(entry.topic, entry.answer->index,
                                                        entry.batch))
      return refuse_batch(
          entry, {Code::kNotLeaderOrFollower, "an earlier batch must be sent again first"});
    entry.answer->start_offset = (*leader)->start_offset();
    const Outcome<log::Appended> appended = (*leader)->append(entry.batch);
    if (!appended) return refuse_batch(entry, appended.error());
    entry.answer->base_offset = appended->base_offset;
    entry.answer->append_time = appended->append_time;
    entry.end_offset = appended->end_offset;
    entry.leader = std::move(*leader);
  }

  /// For one that has not been appended, and so still lies in the input.
  void refuse_batch(Entry& entry, const Refusal& why) {
    if (is_retriable(why.code) || why.code == Code::kUnknownTopicOrPartition)
      call_.connection().refused_batches().add(entry.topic, entry.answer->index, entry.batch);
    fail_entry(entry, why);
  }

  void fail_entry(Entry& entry, const Refusal& why) {
    Produce::Partition& answer = *entry.answer;
    answer.error = as_leadership_error(why.code);
    if (why.code == Code::kStorageError && call_.version() < 4)
      answer.error = Code::kNotLeaderOrFollower;
    answer.base_offset = answer.append_time = -1;
    // Each message is far longer than the bytes that can cause it.
    if (messages_left_ > 0 && !why.message.empty()) {
      --messages_left_;
      answer.message = call_.arena().copy(why.message);
    }
    has_failed_ = true;
    ++call_.context().refused_batches;
  }

  void await(Signal& signal) {
    if (!observer_) {
      observer_.emplace([this] {
        observer_->stop();
        call_.wake();
      });
    }
    observer_->observe(signal);
  }

  Call& call_;
  const bool is_acknowledged_;
  std::vector<Entry> entries_;
  std::size_t appended_ = 0;
  std::size_t settled_ = 0;
  bool has_failed_ = false;
  unsigned messages_left_ = 16;
  std::optional<Observer> observer_;
};

}  // namespace

void serve(Call& call, const Produce::Request& request, Produce::Response& response) {
  const bool has_valid_acks = request.acks >= -1 && request.acks <= 1;
  const Code error = !has_valid_acks            ? Code::kInvalidRequiredAcks
                     : request.transactional_id ? no_transactions().code
                                                : Code::kNone;
  response.topics = call.mirror<Produce::Partition>(request.topics);
  std::size_t count = 0;
  for (const auto& topic : request.topics) count += topic.partitions.size();
  std::vector<ProduceTask::Entry> entries;
  entries.reserve(count);
  for (std::size_t t = 0; t < request.topics.size(); ++t) {
    auto& topic = response.topics[t];
    topic.name = call.arena().copy(topic.name);
    for (std::size_t p = 0; p < topic.partitions.size(); ++p) {
      const Produce::Batch& batch = request.topics[t].partitions[p];
      topic.partitions[p].index = batch.index;
      topic.partitions[p].error = error;
      if (error == Code::kNone)
        entries.push_back({topic.name, batch.records.bytes, &topic.partitions[p]});
    }
  }
  // In Kafka the timeout is only for the replicas, so clients that want none may send a tiny one.
  if (request.acks == -1) {
    call.set_timeout(std::chrono::milliseconds(std::clamp(request.timeout_ms, 1000, 600'000)));
  }
  call.set_task(std::make_unique<ProduceTask>(call, request.acks != 0, std::move(entries)),
                sizeof(ProduceTask) + count * sizeof(ProduceTask::Entry));
}

void serve(Call& call, const InitProducerId::Request& request, InitProducerId::Response& response) {
  if (request.transactional_id) {
    response.error = no_transactions().code;
    return;
  }
  if (!call.connection().rights().allows_any_with(Right::kWrite, "")) {
    (void)call.connection().deny(Right::kWrite, "any topic");  // The response has no message.
    response.error = Code::kClusterAuthorizationFailed;
    return;
  }
  // Two producers of one partition are too unlikely to draw the same id for brokers to compare
  // them.
  response.producer_id = static_cast<std::int64_t>(call.context().worker.random_seed() >> 1);
  response.producer_epoch = 0;
}

}  // namespace rbmq::internal::kafka
