#include "kafka/memory_node.h"

#include <sys/mman.h>

#include "base/check.h"

namespace rocket::test {

using namespace rbmq::internal;
using rbmq::Offset;
using rocketnet::bytes_of;

template <class T>
Pending MemoryNode::answer(std::function<void(T)> done, T result) {
  Completion<T> completion;
  Pending pending = completion.bind(std::move(done));
  later([completion, result]() mutable { completion(result); });
  return pending;
}

class MemoryNode::Term final : public replication::Leader,
                               public std::enable_shared_from_this<Term> {
 public:
  Term(MemoryNode& node, std::shared_ptr<Log> log, Epoch epoch)
      : node_(node), log_(std::move(log)), epoch_(epoch) {}

  void notify() {
    node_.later([self = shared_from_this()] { self->changed_.notify(); });
  }
  void end(Code why) {
    status_ = refuse({why});
    log_ = std::make_shared<Log>(*log_);
    notify();
  }

  [[nodiscard]] const Outcome<void>& status() const override { return status_; }
  [[nodiscard]] Outcome<void> can_commit() const override { return status_ ? node_.disk : status_; }
  Signal& changed() override { return changed_; }
  [[nodiscard]] Epoch epoch() const override { return epoch_; }
  [[nodiscard]] Offset start_offset() const override { return log_->start; }
  [[nodiscard]] Offset committed() const override { return log_->committed; }
  [[nodiscard]] Offset end_offset() const override { return log_->end; }
  [[nodiscard]] std::uint64_t size_bytes() const override { return 0; }
  [[nodiscard]] const log::TopicConfig& config() const override { return config_; }

  Outcome<log::Appended> append(rbmq::Bytes batch) override {
    if (const auto able = can_commit(); !able) return refuse(able.error());
    std::string copy(rocketnet::text_of(batch));
    const auto bytes = std::as_writable_bytes(std::span(copy));
    const auto header = node_.reader_.check_produced(bytes, kDefaultMaxBatchBytes, false);
    if (!header) return refuse(header.error());
    const log::Appended appended{log_->end, log_->end + header->record_count};
    place_batch(bytes, appended.base_offset, epoch_);
    log_->batches.push_back(std::move(copy));
    log_->end = appended.end_offset;
    if (!node_.holds_commits_) log_->committed = log_->end;
    notify();
    return appended;
  }

  std::optional<log::Slice> try_read(Offset from, std::size_t max_bytes) override {
    if (node_.is_cold) return {};
    return slice(from, max_bytes);
  }
  Pending read(Offset from, std::size_t max_bytes,
               std::function<void(Outcome<log::Slice>)> done) override {
    return node_.answer(std::move(done), node_.disk.map([&] { return slice(from, max_bytes); }));
  }
  Pending find_time(Millis /*time*/, std::function<void(log::PartitionLog::Found)> done) override {
    return node_.answer(std::move(done), log::PartitionLog::Found());
  }
  [[nodiscard]] log::EpochEnd end_of_epoch(Epoch epoch) const override {
    log::EpochEnd end{-1, log_->end};
    for (const std::string& batch : log_->batches) {
      const BatchHeader header = *read_batch_header(bytes_of(batch));
      if (header.leader_epoch > epoch) return {end.epoch, header.base_offset};
      end.epoch = header.leader_epoch;
    }
    return end;
  }
  Pending delete_before(Offset offset, std::function<void(Outcome<Offset>)> done) override {
    log_->start = std::clamp(offset, log_->start, log_->committed);
    return node_.answer(std::move(done), Outcome<Offset>(log_->start));
  }

 private:
  struct Copy {
    std::string bytes;
    rocketnet::internal::Fd file;
  };

  [[nodiscard]] log::Slice slice(Offset from, std::size_t max_bytes) const {
    const auto copy = std::make_shared<Copy>();
    Offset end = log_->committed;
    for (const std::string& batch : log_->batches) {
      const BatchHeader header = *read_batch_header(bytes_of(batch));
      if (header.end_offset() <= from || header.end_offset() > log_->committed) continue;
      if (!copy->bytes.empty() && copy->bytes.size() + batch.size() > max_bytes) {
        end = header.base_offset;
        break;
      }
      copy->bytes += batch;
    }
    if (!node_.is_cold) return {bytes_of(copy->bytes), copy, end};
    constexpr off_t kFileOffset = 100;
    copy->file = rocketnet::internal::Fd(::memfd_create("segment", MFD_CLOEXEC));
    ROCKET_CHECK(::pwrite(copy->file.get(), copy->bytes.data(), copy->bytes.size(), kFileOffset) ==
                 std::ssize(copy->bytes));
    return {bytes_of(copy->bytes), copy, end, copy->file.get(), kFileOffset};
  }

  MemoryNode& node_;
  std::shared_ptr<Log> log_;
  const Epoch epoch_;
  const log::TopicConfig config_;
  Outcome<void> status_;
  Signal changed_;
};

MemoryNode::MemoryNode(rocketnet::Worker& worker, const replication::Endpoints& endpoints)
    : runner_(worker, [this] {
        for (const auto& task : std::exchange(tasks_, {})) task();
      }) {
  metadata_.cluster_id = "in-memory";
  metadata_.brokers[id()] = {endpoints, true};
}

void MemoryNode::later(std::function<void()> task) {
  tasks_.push_back(std::move(task));
  runner_.schedule();
}

void MemoryNode::add_topic(const std::string& name, int partitions) {
  replication::TopicInfo& topic = metadata_.topics[name];
  if (topic.id == 0) topic.id = ++last_id_;
  for (auto index = static_cast<int>(topic.partitions.size()); index < partitions; ++index) {
    topic.partitions.push_back({{id()}, {id()}, id(), 0});
    logs_[{name, index}] = std::make_shared<Log>();
  }
  later([this] { changed_.notify(); });
}

void MemoryNode::remove_topic(const std::string& name) {
  for (int index = 0; logs_.erase({name, index}) > 0; ++index) {
    end_term({name, index}, Code::kUnknownTopicOrPartition);
  }
  metadata_.topics.erase(name);
}

void MemoryNode::end_term(const Key& key, Code why) {
  if (const auto term = terms_.extract(key)) term.mapped()->end(why);
}

void MemoryNode::add_batch(const std::string& topic, int partition, std::string batch) {
  ROCKET_CHECK(leader(topic, partition).value()->append(bytes_of(batch)));
}

MemoryNode::Log& MemoryNode::log(const std::string& topic, int partition) {
  return *logs_.at({topic, partition});
}

void MemoryNode::hold_commits(bool holds) {
  holds_commits_ = holds;
  for (const auto& [key, log] : logs_) {
    if (!holds) log->committed = log->end;
  }
  for (const auto& [key, term] : terms_) term->notify();
}

void MemoryNode::set_room(bool has_room) {
  has_room_ = has_room;
  if (has_room) later([this] { room_.notify(); });
}

void MemoryNode::change_leaders() {
  for (const auto& [key, log] : logs_) {
    end_term(key, Code::kNotLeaderOrFollower);
    while (log->end > log->committed) {
      log->end = read_batch_header(bytes_of(log->batches.back()))->base_offset;
      log->batches.pop_back();
    }
    ++metadata_.topics.at(key.first).partitions.at(static_cast<std::size_t>(key.second)).epoch;
  }
  later([this] { changed_.notify(); });
}

MemoryNode::Outcome<std::shared_ptr<replication::Leader>> MemoryNode::leader(std::string_view topic,
                                                                             int partition) {
  const auto log = logs_.find({std::string(topic), partition});
  if (log == logs_.end()) return refuse({Code::kUnknownTopicOrPartition});
  std::shared_ptr<Term>& term = terms_[log->first];
  const auto& partitions = metadata_.topics.at(log->first.first).partitions;
  if (!term) {
    term = std::make_shared<Term>(*this, log->second,
                                  partitions.at(static_cast<std::size_t>(partition)).epoch);
  }
  return term;
}

Pending MemoryNode::create_topic(TopicRequest request, Done done) {
  Outcome<void> result = replication::check_stored_topic_name(request.name);
  if (metadata_.topics.contains(request.name)) result = refuse({Code::kTopicAlreadyExists});
  if (result && !request.validate_only) {
    add_topic(request.name, std::clamp(request.partitions, 1, 8));
    metadata_.topics[request.name].is_internal = request.is_internal;
  }
  return answer(std::move(done), result);
}

Pending MemoryNode::delete_topic(std::string name, Done done) {
  const auto topic = metadata_.topics.find(name);
  const bool may = topic != metadata_.topics.end() && !topic->second.is_internal;
  if (may) remove_topic(name);
  return answer(std::move(done), may ? Outcome<void>() : refuse({Code::kUnknownTopicOrPartition}));
}

Pending MemoryNode::add_partitions(TopicRequest /*request*/, Done done) {
  return answer(std::move(done), Outcome<void>(refuse({Code::kInvalidPartitions})));
}

Pending MemoryNode::change_config(std::string /*name*/,
                                  std::function<Outcome<void>(ConfigMap&)> edit,
                                  bool /*validate_only*/, Done done) {
  ConfigMap settings;
  return answer(std::move(done), edit(settings));
}

Pending MemoryNode::retire(BrokerId /*broker*/, Done done) {
  return answer(std::move(done), Outcome<void>(refuse({Code::kInvalidReplicationFactor})));
}

}  // namespace rocket::test
