#include "rbmq/groups/state_topic.h"

#include <fmt/core.h>

#include <deque>

#include "base/check.h"
#include "rbmq/records/batch_builder.h"
#include "rbmq/records/record_reader.h"
#include "rocketnet/events.h"
#include "rocketnet/log.h"

namespace rbmq::internal::groups {
namespace {

constexpr std::int32_t kStatePartitions = 8;
/// Only closed segments are compacted, so their size bounds what a new coordinator must read.
constexpr std::size_t kStateSegmentBytes = 4 * kMiB;
/// A replica that is away for longer misses the tombstones, and keeps what they removed.
constexpr std::chrono::milliseconds kTombstoneLife = std::chrono::days(30);
/// The writes of one turn share a batch of this size.
constexpr std::size_t kSharedBatchBytes = 64 * kKiB;
/// State does not queue behind producers for `Node::has_room`, so it has a bound of its own.
constexpr std::size_t kMaxUncommittedBytes = 4 * StateTopic::kMaxWriteBytes;
constexpr Duration kFindTimeout = std::chrono::seconds(3);
constexpr Duration kCommitTimeout = std::chrono::seconds(20);
constexpr Duration kCheckPeriod = std::chrono::milliseconds(250);
constexpr Duration kReloadPause = std::chrono::seconds(5);

Refusal not_coordinator() {
  return {Code::kNotCoordinator, "this broker is not the group's coordinator; find it again"};
}

Refusal unavailable(std::string_view why) {
  return {Code::kCoordinatorNotAvailable,
          fmt::format("the group's state cannot be stored for now: {}", why)};
}

class CompactedStateTopic final : public StateTopic {
 public:
  CompactedStateTopic(Worker& worker, replication::Node& node, std::string name, Owner& owner)
      : worker_(worker),
        node_(node),
        name_(std::move(name)),
        owner_(owner),
        turn_(worker, [this] { run_turn(); }),
        check_(worker, [this] { turn_.schedule(); }),
        node_observer_(node.changed(), [this] { turn_.schedule(); }) {
    turn_.schedule();
  }

  Pending find_coordinator(std::string_view group,
                           std::function<void(Outcome<BrokerId>)> done) override {
    searches_.push_back({std::string(group), worker_.now() + kFindTimeout, {}});
    turn_.schedule();
    return searches_.back().done.bind(std::move(done));
  }

  Outcome<PartitionIndex> partition_of(std::string_view group) override {
    const replication::TopicInfo* const topic = info();
    if (topic == nullptr) return refuse(unavailable("its topic has yet to be created"));
    const PartitionIndex index = index_of(group, *topic);
    if (serves(index)) return index;
    if (topic->partitions[index].leader != node_.id()) return refuse(not_coordinator());
    // The loading waits for the log's tail to be committed, which may not happen for long.
    if (index < std::ssize(partitions_) && partitions_[index].leader) {
      const replication::Leader& leader = *partitions_[index].leader;
      if (const auto able = leader.can_commit(); !able)
        return refuse(leader.status() ? unavailable(able.error().message) : not_coordinator());
    }
    return refuse(Code::kCoordinatorLoadInProgress, "the coordinator is loading its groups");
  }

  [[nodiscard]] bool loading() const override {
    const replication::TopicInfo* const topic = info();
    for (PartitionIndex index = 0; topic && index < std::ssize(topic->partitions); ++index) {
      if (topic->partitions[index].leader == node_.id() && !serves(index)) return true;
    }
    return false;
  }

  Pending write(PartitionIndex partition, std::span<const Record> records,
                std::function<void(Outcome<void>)> done) override {
    turn_.schedule();
    // A refusal must wait its turn behind earlier writes, even if the term has just ended.
    const bool is_loaded =
        partition >= 0 && partition < std::ssize(partitions_) && partitions_[partition].is_loaded;
    if (!is_loaded) return misdirected_.emplace_back().bind(std::move(done));
    Partition& target = partitions_[partition];
    Write added{.deadline = worker_.now() + kCommitTimeout};
    added.outcome = add_to_batch(target, records, added.bytes);
    uncommitted_bytes_ += added.bytes;
    target.writes.push_back(std::move(added));
    ++target.unappended;
    return target.writes.back().done.bind(std::move(done));
  }

 private:
  struct Write {
    Completion<Outcome<void>> done{};
    Outcome<void> outcome{};  ///< It fails if nothing was appended.
    Offset end = 0;           ///< What must be committed first.
    std::size_t bytes = 0;
    Time deadline{};
  };

  struct Partition {
    Partition(PartitionIndex number, Deferred& turn)
        : index(number), observer([&turn] { turn.schedule(); }) {}

    const PartitionIndex index;
    std::shared_ptr<replication::Leader> leader;  ///< Null unless it is loading or loaded.
    Observer observer;
    bool is_loaded = false;
    Offset next_to_load = 0;
    Pending reading;
    Time not_before{};

    std::deque<Write> writes;
    std::size_t unappended = 0;  ///< So many of the last writes are in `batch`.
    std::vector<std::byte> room;
    BatchWriter batch;
  };

  struct Search {
    std::string group;
    Time deadline;
    Completion<Outcome<BrokerId>> done;
  };

  [[nodiscard]] const replication::TopicInfo* info() const {
    if (!node_.joined()) return nullptr;
    const auto found = node_.metadata().topics.find(name_);
    const bool is_there = found != node_.metadata().topics.end() && found->second.is_internal &&
                          !found->second.partitions.empty();
    return is_there ? &found->second : nullptr;
  }

  [[nodiscard]] static PartitionIndex index_of(std::string_view group,
                                               const replication::TopicInfo& topic) {
    return static_cast<PartitionIndex>(rbmq::partition_of(
        rocketnet::bytes_of(group), static_cast<std::uint32_t>(topic.partitions.size())));
  }

  [[nodiscard]] bool serves(PartitionIndex index) const {
    return index < std::ssize(partitions_) && partitions_[index].is_loaded &&
           partitions_[index].leader->status();
  }

  void run_turn() {
    const replication::TopicInfo* const topic = info();
    while (topic != nullptr && partitions_.size() < topic->partitions.size())
      partitions_.emplace_back(static_cast<PartitionIndex>(partitions_.size()), turn_);
    bool waits = false;
    for (Partition& partition : partitions_) {
      if (partition.is_loaded) settle_writes(partition);
      if (partition.leader && !partition.leader->status()) unload(partition, not_coordinator());
      if (!partition.leader) attach(partition);
      if (partition.leader && !partition.is_loaded) read_on(partition);
      waits |= !partition.writes.empty();
    }
    for (auto& done : std::exchange(misdirected_, {})) done(refuse(not_coordinator()));
    if (!searches_.empty()) answer_searches();
    if (!check_.running() && (waits || !searches_.empty() || loading())) check_.start(kCheckPeriod);
  }

  // Finding coordinators

  void answer_searches() {
    if (info() == nullptr) create();
    for (Search& search : std::exchange(searches_, {})) {
      const replication::TopicInfo* const topic = info();
      const BrokerId leader =
          topic == nullptr ? kNoBroker : topic->partitions[index_of(search.group, *topic)].leader;
      if (leader != kNoBroker) {
        search.done(leader);
      } else if (worker_.now() >= search.deadline) {
        search.done(refuse(unavailable(topic ? "its partition has no leader" : creation_problem_)));
      } else if (search.done.wanted()) {
        searches_.push_back(std::move(search));
      }
    }
  }

  void create() {
    if (creating_ || !node_.joined() || worker_.now() < next_creation_) return;
    replication::TopicRequest request{name_, kStatePartitions};
    request.config = {{"cleanup.policy", "compact"},
                      {"delete.retention.ms", std::to_string(kTombstoneLife.count())},
                      {"segment.bytes", std::to_string(kStateSegmentBytes)},
                      {"max.message.bytes", std::to_string(kMaxWriteBytes)}};
    request.is_internal = true;
    creating_ = node_.create_topic(std::move(request), [this](const Outcome<void>& created) {
      if (!created) creation_problem_ = created.error().message;
      next_creation_ = worker_.now() + kCheckPeriod;
      turn_.schedule();
      creating_ = {};
    });
  }

  // Loading

  void attach(Partition& partition) {
    const replication::TopicInfo* const topic = info();
    if (topic == nullptr || partition.index >= std::ssize(topic->partitions) ||
        topic->partitions[partition.index].leader != node_.id() ||
        worker_.now() < partition.not_before) {
      return;
    }
    partition.leader = node_.leader(name_, partition.index).value_or(nullptr);
    if (!partition.leader) return;
    partition.observer.observe(partition.leader->changed());
    partition.next_to_load = partition.leader->start_offset();
  }

  /// It reads to the end of the log, since what an earlier term left there will be committed too.
  void read_on(Partition& partition) {
    replication::Leader& leader = *partition.leader;
    if (partition.reading) return;
    if (partition.next_to_load >= leader.end_offset()) {
      partition.is_loaded = true;
      reader_.trim();
      return owner_.loaded(partition.index);
    }
    if (partition.next_to_load >= leader.committed()) return;
    partition.reading =
        leader.read(partition.next_to_load, kMiB, [this, &partition](Outcome<log::Slice> slice) {
          partition.reading = {};
          turn_.schedule();
          const Outcome<void> taken =
              slice.and_then([&](const log::Slice& read) { return load(partition, read); });
          if (taken || !partition.leader->status()) return;
          rocketnet::log(rocketnet::LogLevel::kError,
                         fmt::format("cannot load the groups of {} partition {}: {}", name_,
                                     partition.index, taken.error().message));
          partition.not_before = worker_.now() + kReloadPause;
          unload(partition, not_coordinator());
        });
  }

  Outcome<void> load(Partition& partition, const log::Slice& slice) {
    StoredRecord record;
    record.topic = name_;
    record.partition = static_cast<std::uint32_t>(partition.index);
    BatchHeader header;
    Bytes run = slice.bytes;
    while (const auto batch = take_batch(run, header)) {
      if (auto opened = reader_.open(header, *batch); !opened) return opened;
      while (reader_.next(record)) {
        if (record.offset >= partition.next_to_load) owner_.load(partition.index, record);
      }
      if (!reader_.is_complete()) return refuse(Code::kCorruptMessage, "a record is malformed");
    }
    partition.next_to_load = slice.end_offset;
    return {};
  }

  void unload(Partition& partition, const Refusal& why) {
    partition.is_loaded = false;
    partition.leader.reset();
    partition.observer.stop();
    partition.reading = {};
    partition.unappended = 0;
    partition.batch = {};
    partition.room = std::vector<std::byte>();
    for (Write& failed : std::exchange(partition.writes, {})) {
      uncommitted_bytes_ -= failed.bytes;
      failed.done(refuse(why));
    }
    owner_.unload(partition.index);
  }

  // Writing

  Outcome<void> add_to_batch(Partition& partition, std::span<const Record> records,
                             std::size_t& counted_bytes) {
    if (records.empty()) return {};
    std::size_t bytes = 0;
    for (const Record& record : records) bytes += max_record_bytes(record);
    if (kBatchHeaderBytes + bytes > kMaxWriteBytes) {
      return refuse(Code::kMessageTooLarge, fmt::format("a group may store at most {} at once",
                                                        rocketnet::format_size(kMaxWriteBytes)));
    }
    if (uncommitted_bytes_ + bytes > kMaxUncommittedBytes)
      return refuse(unavailable("too much of it waits for the disk"));
    if (partition.batch.count() > 0 && partition.batch.bytes() + bytes > partition.room.size())
      append(partition);
    if (partition.batch.count() == 0) {
      partition.room.resize(std::max(kSharedBatchBytes, kBatchHeaderBytes + bytes));
      partition.batch = BatchWriter(partition.room);
    }
    const Millis now = time_of_day(worker_);
    for (const Record& record : records) ROCKET_CHECK(partition.batch.add(record, now));
    counted_bytes = bytes;
    return {};
  }

  /// A write with no records shares the fate of the batch that it waits behind.
  static void append(Partition& partition) {
    replication::Leader& leader = *partition.leader;
    Outcome<void> appended = leader.status();
    if (appended && partition.batch.count() > 0) {
      // While nothing can be committed, a refusal spares the groups from being loaded again.
      appended = leader.can_commit()
                     .and_then([&] { return leader.append(partition.batch.finish()); })
                     .map([](const log::Appended&) {});
    }
    if (!appended)
      appended =
          refuse(leader.status() ? unavailable(appended.error().message) : not_coordinator());
    for (; partition.unappended > 0; --partition.unappended) {
      Write& waiting = partition.writes[partition.writes.size() - partition.unappended];
      waiting.end = leader.end_offset();
      if (waiting.outcome) waiting.outcome = appended;
    }
    partition.batch = {};
    if (partition.room.size() > kSharedBatchBytes) partition.room = std::vector<std::byte>();
  }

  /// Only the `committed` of the term that appended a write confirms it. That never moves once the
  /// broker is deposed, whether it knows so or not.
  void settle_writes(Partition& partition) {
    if (partition.unappended > 0) append(partition);
    const replication::Leader& leader = *partition.leader;
    while (partition.writes.size() > partition.unappended) {
      if (partition.writes.front().end > leader.committed()) {
        if (!leader.status()) return;
        if (const auto able = leader.can_commit(); !able)
          return unload(partition, unavailable(able.error().message));
        if (worker_.now() >= partition.writes.front().deadline)
          unload(partition, unavailable("a write was not committed in time"));
        return;
      }
      Write ended = std::move(partition.writes.front());
      partition.writes.pop_front();
      uncommitted_bytes_ -= ended.bytes;
      ended.done(std::move(ended.outcome));
    }
  }

  Worker& worker_;
  replication::Node& node_;
  const std::string name_;
  Owner& owner_;
  Deferred turn_;
  rocketnet::Timer check_;
  Observer node_observer_;

  std::deque<Partition> partitions_;
  RecordReader reader_;
  std::size_t uncommitted_bytes_ = 0;
  std::vector<Completion<Outcome<void>>> misdirected_;

  std::vector<Search> searches_;
  Pending creating_;
  Time next_creation_{};
  std::string creation_problem_ = "its topic has yet to be created";
};

}  // namespace

std::unique_ptr<StateTopic> StateTopic::open(Worker& worker, replication::Node& node,
                                             std::string name, Owner& owner) {
  return std::make_unique<CompactedStateTopic>(worker, node, std::move(name), owner);
}

}  // namespace rbmq::internal::groups
