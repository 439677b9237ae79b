#include "rbmq/groups/group_table.h"

#include <fmt/core.h>

namespace rbmq::internal::groups {
namespace {

using Phase = GroupInfo::Phase;

/// No stored topic has a slash in its name.
std::string key_of(const std::string& topic, const std::string& group) {
  return topic + "/" + group;
}

Refusal coordinator_moved() {
  return {Code::kNotCoordinator, "the group is moving to another coordinator"};
}

}  // namespace

GroupTable::GroupTable(QueueContext& context)
    : context_(context),
      state_(StateTopic::open(context.worker, context.node, std::string(kQueueStateTopic), *this)),
      metadata_observer_(context.node.changed(), [this] { erase_orphans(); }) {}

Pending GroupTable::find_coordinator(const QueueRequest& request,
                                     std::function<void(Outcome<BrokerId>)> done) {
  return state_->find_coordinator(key_of(request.topic, request.group), std::move(done));
}

Outcome<CoordinatedGroup*> GroupTable::find(const QueueRequest& request) {
  if (is_draining()) return refuse(coordinator_moved());
  const std::string key = key_of(request.topic, request.group);
  const Outcome<PartitionIndex> home = state_->partition_of(key);
  if (!home) return refuse(home.error());
  if (unreadable_.contains(*home)) return refuse(unreadable_.at(*home));
  const auto found = groups_.find(key);
  if (found == groups_.end()) return nullptr;
  if (found->second.erased_by != 0)
    return refuse(Code::kCoordinatorLoadInProgress, "a group of that name is being deleted");
  return &found->second;
}

Pending GroupTable::confirm_term(const QueueRequest& request,
                                 std::function<void(Outcome<void>)> done) {
  GroupWriter writer(0);  // No group has that id.
  writer.erase_info();
  return state_->write(state_->partition_of(key_of(request.topic, request.group)).value_or(-1),
                       writer.records(), std::move(done));
}

Outcome<CoordinatedGroup*> GroupTable::create(const QueueRequest& request,
                                              const std::vector<Offset>& starts) {
  if (groups_.size() >= kMaxGroups) {
    return refuse(
        Code::kPolicyViolation,
        fmt::format("a broker coordinates at most {} queue groups; delete some", kMaxGroups));
  }
  const QueueGroupOptions& settings = request.settings;
  StoredGroup stored{
      {context_.worker.random_seed() | 1, context_.node.metadata().topics.at(request.topic).id,
       request.topic, request.group,
       settings.dead_letter_topic.empty() ? default_dead_letter_topic(request.topic)
                                          : settings.dead_letter_topic,
       static_cast<std::uint16_t>(settings.max_deliveries)},
      {}};
  for (std::uint32_t partition = 0; partition < starts.size(); ++partition) {
    if (starts[partition] > 0) stored.acks.set_end(partition, starts[partition]);
  }
  const std::string key = key_of(request.topic, request.group);
  CoordinatedGroup& group =
      groups_
          .try_emplace(key, context_, *state_, state_->partition_of(key).value(), std::move(stored))
          .first->second;
  group.created_by = group.durable.save(Phase::kIdle);
  return &group;
}

Outcome<void> GroupTable::activate(CoordinatedGroup& group) {
  if (group.dispatcher) return {};
  if (active_ >= kMaxActiveGroups) {
    return refuse(Code::kPolicyViolation,
                  fmt::format("at most {} of a broker's queue groups may have members at once",
                              kMaxActiveGroups));
  }
  ++active_;
  group.dispatcher =
      std::make_unique<Dispatcher>(context_, group.durable, group.not_before, [this, &group] {
        evict(group, coordinator_moved());
        group.durable.save(Phase::kIdle);
      });
  return {};
}

void GroupTable::evict(CoordinatedGroup& group, const Refusal& why) {
  group.eviction = why;
  group.evicted.notify();
  if (std::exchange(group.dispatcher, nullptr)) --active_;
}

void GroupTable::erase(CoordinatedGroup& group) {
  const GroupInfo& info = group.durable.info();
  const Refusal why{Code::kGroupIdNotFound,
                    fmt::format("the group {} or its topic {} has been deleted",
                                rocketnet::quote(info.name), rocketnet::quote(info.topic))};
  evict(group, why);
  group.erased_by = group.durable.erase();
  group.erasure_observer.emplace(group.durable.committed(), [this, &group, &info] {
    if (!group.is_erased()) return;
    group.evicted.notify();
    groups_.erase(key_of(info.topic, info.name));
  });
}

const replication::TopicInfo* GroupTable::topic_of(const GroupInfo& info) const {
  const auto& topics = context_.node.metadata().topics;
  const auto found = topics.find(info.topic);
  return found != topics.end() && found->second.id == info.topic_id ? &found->second : nullptr;
}

void GroupTable::erase_orphans() {
  for (auto& [key, group] : groups_) {
    if (group.erased_by == 0 && topic_of(group.durable.info()) == nullptr) erase(group);
  }
}

void GroupTable::load(PartitionIndex partition, const StoredRecord& record) {
  loaders_[partition].add(record);
}

void GroupTable::loaded(PartitionIndex partition) {
  Outcome<std::vector<StoredGroup>> all = loaders_[partition].groups();
  loaders_.erase(partition);
  if (!all) {
    rocketnet::log(rocketnet::LogLevel::kError, fmt::format("{} partition {}: {}", kQueueStateTopic,
                                                            partition, all.error().message));
    unreadable_[partition] = all.error();
    return;
  }
  for (StoredGroup& stored : *all) {
    const std::string key = key_of(stored.info.topic, stored.info.name);
    if (groups_.contains(key)) {
      // It is an earlier group of that name, whose tombstones this replica has missed.
      GroupWriter writer(stored.info.id);
      writer.erase_info();
      stored.acks.collect_erasure(writer);
      (void)state_->write(partition, writer.records(), [](const Outcome<void>&) {});
      continue;
    }
    CoordinatedGroup& group =
        groups_.try_emplace(key, context_, *state_, partition, std::move(stored)).first->second;
    const GroupInfo& info = group.durable.info();
    if (info.phase != Phase::kIdle && group.durable.acks().size() > 0)
      group.not_before = context_.worker.now() + kRejoinGrace;
    bool has_dead = false;
    group.durable.acks().for_each([&](Place, const Unfinished& record) {
      has_dead |= RecordSupply::is_dead(info, record.attempts);
      return false;
    });
    // Past the limit, its dead letters wait for its next member.
    if (has_dead && !is_draining()) (void)activate(group);
  }
  erase_orphans();
}

void GroupTable::unload(PartitionIndex partition) {
  loaders_.erase(partition);
  unreadable_.erase(partition);
  for (auto group = groups_.begin(); group != groups_.end();) {
    if (group->second.durable.home() != partition) {
      ++group;
      continue;
    }
    evict(group->second, coordinator_moved());
    group = groups_.erase(group);
  }
}

Result<void> GroupTable::drain() {
  const auto waiting = [] {
    return fail(Errc::kWouldBlock, "the state of a queue group has yet to be committed");
  };
  if (drain_step_ == DrainStep::kNone) {
    drain_step_ = DrainStep::kHalted;
    for (auto& [key, group] : groups_) {
      if (!group.dispatcher) continue;
      group.dispatcher->halt();
      group.durable.save(Phase::kMoving);
    }
  }
  // With nothing more dealt, the members' settlements soon end, and each has its confirmation.
  for (const auto& [key, group] : groups_) {
    if (group.durable.is_saving() || (group.dispatcher && group.dispatcher->is_dead_lettering()))
      return waiting();
  }
  if (std::exchange(drain_step_, DrainStep::kStopped) == DrainStep::kStopped) return {};
  for (auto& [key, group] : groups_) evict(group, coordinator_moved());
  return {};
}

std::vector<GroupPosition> GroupTable::positions() const {
  std::vector<GroupPosition> all;
  for (const auto& [key, group] : groups_) {
    const GroupInfo& info = group.durable.info();
    const replication::TopicInfo* const topic = topic_of(info);
    if (topic == nullptr || group.erased_by != 0) continue;
    for (PartitionIndex index = 0; index < std::ssize(topic->partitions); ++index) {
      const AckState::Progress progress = group.durable.acks().progress(index);
      all.push_back({info.name, info.topic, index, progress.first_unfinished,
                     progress.end - progress.first_unfinished - progress.unfinished,
                     static_cast<std::uint32_t>(group.members())});
    }
  }
  return all;
}

void GroupTable::add_metrics(rocketnet::Metrics& metrics) const {
  std::size_t members = 0;
  std::size_t held = 0;
  std::size_t unfinished = 0;
  for (const auto& [key, group] : groups_) {
    members += group.members();
    held += group.dispatcher ? group.dispatcher->held() : 0;
    unfinished += group.durable.acks().size();
  }
  const auto gauge = [&](std::string_view name, std::string_view help, std::size_t value) {
    metrics.gauge(fmt::format("rbmq_queue_{}", name), help, static_cast<double>(value));
  };
  gauge("groups", "Durable queue groups that this broker coordinates", groups_.size());
  gauge("active_groups", "Those that have members or dead letters to write", active_);
  gauge("members", "Their members", members);
  gauge("held_records", "Records that members hold", held);
  gauge("unfinished_records", "Records that are read ahead, held or waiting", unfinished);
  gauge("buffered_bytes", "In use of the groups' shared buffer budget", context_.buffers.used());
  const auto counter = [&](std::string_view name, std::string_view help, std::uint64_t value) {
    metrics.counter(fmt::format("rbmq_queue_{}_total", name), help, static_cast<double>(value));
  };
  const QueueContext::Counters& counts = context_.counters;
  counter("delivered", "Records dealt to members", counts.delivered);
  counter("redelivered", "Those that had been dealt before", counts.redelivered);
  counter("acknowledged", "Records that members have finished", counts.acknowledged);
  counter("handed_back", "Records that members gave back as failed", counts.handed_back);
  counter("timed_out", "Records taken from members after a timeout", counts.timeouts);
  counter("dead_lettered", "Records committed to a dead-letter topic", counts.dead_lettered);
  counter("dead_letter_failures", "Attempts at that which failed", counts.dead_letter_failures);
  counter("expired", "Offsets that were removed before a group had finished them", counts.expired);
}

}  // namespace rbmq::internal::groups
