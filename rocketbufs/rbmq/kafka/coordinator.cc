#include "rbmq/kafka/coordinator.h"

#include <fmt/core.h>

#include "base/check.h"
#include "rocketnet/log.h"

namespace rbmq::internal::kafka {
namespace {

constexpr Millis kMinuteMs = 60'000;
constexpr Millis kSweepPeriodMs = 10 * kMinuteMs;
/// Kafka always forgets a group that has been unused for this long. We do so only for lack of room.
constexpr Millis kIdleGroupMs = kMinuteMs * 60 * 24 * 7;

/// What a map's node, or a timer, takes beyond its contents.
constexpr std::size_t kNodeBytes = 128;

std::vector<GroupKey> keys_of(const Group& group) {
  std::vector<GroupKey> keys;
  for (const auto& [topic, partitions] : group.offsets) {
    for (const auto& [index, committed] : partitions) {
      keys.push_back({GroupKey::kOfOffset, group.name, topic, index});
    }
  }
  keys.push_back({GroupKey::kOfMembers, group.name});
  return keys;
}

void set_offset(Group& group, const GroupKey& key, const OffsetValue& value) {
  auto topic = group.offsets.find(key.topic);
  if (topic == group.offsets.end()) {
    topic = group.offsets.try_emplace(std::string(key.topic)).first;
    group.charge.add(kNodeBytes + key.topic.size());
  }
  const auto [entry, is_new] = topic->second.try_emplace(key.partition);
  group.charge.add((is_new ? Coordinator::kOffsetBytes : 0) + value.metadata.size());
  group.charge.remove(entry->second.metadata.size());
  entry->second = {value.topic_id.high, value.offset, value.epoch, value.time,
                   std::string(value.metadata)};
}

void erase_offset(Group& group, const GroupKey& key) {
  const auto topic = group.offsets.find(key.topic);
  if (topic == group.offsets.end()) return;
  if (const auto erased = topic->second.extract(key.partition))
    group.charge.remove(Coordinator::kOffsetBytes + erased.mapped().metadata.size());
  if (!topic->second.empty()) return;
  group.charge.remove(kNodeBytes + key.topic.size());
  group.offsets.erase(topic);
}

}  // namespace

const Committed* Group::committed(Text topic, TopicId topic_id, PartitionIndex partition) const {
  const auto partitions = offsets.find(topic);
  if (partitions == offsets.end()) return nullptr;
  const auto found = partitions->second.find(partition);
  const bool counts = found != partitions->second.end() && found->second.topic_id == topic_id;
  return counts ? &found->second : nullptr;
}

Coordinator::Coordinator(Worker& worker, replication::Node& node, std::size_t max_bytes)
    : worker_(worker),
      node_(node),
      memory_(max_bytes),
      sweeper_(worker, [this] { sweep(time_of_day(worker_)); }),
      topic_(groups::StateTopic::open(worker, node, std::string(kOffsetsTopic), *this)) {}

// Groups

Outcome<Group*> Coordinator::find(Text name) {
  const Outcome<PartitionIndex> index = topic_->partition_of(name);
  if (!index) return refuse(index.error());
  Shard& shard = shards_[*index];
  if (shard.is_unreadable) return refuse({Code::kCoordinatorNotAvailable});
  const auto found = shard.groups.find(name);
  return found == shard.groups.end() ? nullptr : &found->second;
}

Outcome<Group*> Coordinator::open(Text name) {
  auto found = find(name);
  if (!found || *found != nullptr) return found;
  if (!has_room(sizeof(Group) + name.size())) return refuse({Code::kGroupMaxSizeReached});
  return &add(*topic_->partition_of(name), name);
}

Group& Coordinator::add(PartitionIndex shard, Text name) {
  auto& groups = shards_[shard].groups;
  if (const auto found = groups.find(name); found != groups.end()) return found->second;
  const auto store = [this, shard, key = encode_key({GroupKey::kOfMembers, name})](
                         const MembersValue& value, std::function<void(Code)> done) {
    std::vector<GroupRecord> records;
    records.push_back({key, encode_value(value)});
    return write(shard, std::move(records), std::move(done));
  };
  auto& [kept_name, group] = *groups.try_emplace(std::string(name), worker_, memory_, store).first;
  group.name = kept_name;
  group.shard = shard;
  group.charge.add(sizeof(Group) + 3 * kNodeBytes + 2 * name.size());
  if (!sweeper_.running()) sweeper_.start(std::chrono::milliseconds(kSweepPeriodMs));
  return group;
}

void Coordinator::release(Group& group) {
  if (group.has_members_record || !group.offsets.empty() || !group.members.is_unused()) return;
  auto& groups = shards_[group.shard].groups;
  groups.erase(groups.find(group.name));
}

bool Coordinator::has_room(std::size_t bytes) {
  if (bytes <= memory_.left()) return true;
  log_.warn(
      fmt::format("consumer groups have filled their {} of memory, so no more members or "
                  "offsets are taken; delete the groups that are not in use",
                  rocketnet::format_size(memory_.limit())));
  return false;
}

void Coordinator::for_each(const std::function<void(const Group&)>& visit) const {
  for (const auto& [index, shard] : shards_) {
    if (!shard.is_loaded || shard.is_unreadable) continue;
    for (const auto& [name, group] : shard.groups) visit(group);
  }
}

// Records

void Coordinator::load(PartitionIndex partition, const StoredRecord& record) {
  if (apply(partition, record.key.value_or(Bytes()), record.value)) return;
  // To go on without it would send a group's consumers back, or past records that they never read.
  if (std::exchange(shards_[partition].is_unreadable, true)) return;
  rocketnet::log(rocketnet::LogLevel::kError,
                 fmt::format("record {} of {} partition {} has a later format, so its consumer "
                             "groups are not served; upgrade this broker",
                             record.offset, kOffsetsTopic, partition));
}

void Coordinator::loaded(PartitionIndex partition) {
  Shard& shard = shards_[partition];
  shard.is_loaded = true;
  if (shard.is_unreadable) shard.groups.clear();
  for (auto& [name, group] : shard.groups) group.members.start_sessions();
}

void Coordinator::unload(PartitionIndex partition) {
  for (auto& [name, group] : shards_[partition].groups) group.members.abandon();
  // The callback of a write that has just failed may have begun another.
  for (const Write& open : shards_[partition].writes) {
    for (const GroupRecord& record : open.records) writing_bytes_ -= record.bytes();
  }
  shards_.erase(partition);
}

bool Coordinator::apply(PartitionIndex shard, Bytes key_bytes, std::optional<Bytes> value_bytes) {
  GroupKey key;
  if (!decode_key(key_bytes, key)) return false;
  Group& group = add(shard, key.group);
  if (key.type == GroupKey::kOfOffset && value_bytes) {
    OffsetValue value;
    if (!decode_value(*value_bytes, value)) return false;
    set_offset(group, key, value);
    group.last_written = std::max(group.last_written, value.time);
  } else if (key.type == GroupKey::kOfOffset) {
    erase_offset(group, key);
  } else {
    Arena arena;
    MembersValue value;
    if (value_bytes && !decode_value(*value_bytes, arena, value)) return false;
    // Once it is loaded, what is in memory is ahead of what it has written.
    if (!shards_[shard].is_loaded) group.members.restore(value);
    group.has_members_record = value_bytes.has_value();
    group.last_written = std::max(group.last_written, value.time);
  }
  release(group);
  return true;
}

Pending Coordinator::write(PartitionIndex shard, std::vector<GroupRecord> records,
                           std::function<void(Code)> done) {
  std::vector<Record> views;
  views.reserve(records.size());
  for (const GroupRecord& record : records) {
    writing_bytes_ += record.bytes();
    views.push_back({bytes_of(record.key)});
    if (record.value) views.back().value = bytes_of(*record.value);
  }
  Pending pending = topic_->write(
      shard, views, [this, shard](const Outcome<void>& written) { on_written(shard, written); });
  std::deque<Write>& writes = shards_[shard].writes;
  writes.push_back({std::move(records), {}, std::move(pending)});
  return writes.back().done.bind(std::move(done));
}

void Coordinator::on_written(PartitionIndex shard, const Outcome<void>& written) {
  std::deque<Write>& writes = shards_[shard].writes;
  Write ended = std::move(writes.front());
  writes.pop_front();
  for (const GroupRecord& record : ended.records) writing_bytes_ -= record.bytes();
  if (!written) return ended.done(written.error().code);
  for (const GroupRecord& record : ended.records) {
    const auto value = record.value ? std::optional(bytes_of(*record.value)) : std::nullopt;
    ROCKET_CHECK(apply(shard, bytes_of(record.key), value));
  }
  ended.done(Code::kNone);
}

// Deleting

Pending Coordinator::erase(const Group& group, std::function<void(Code)> done) {
  return erase_keys(group.shard, keys_of(group), std::move(done));
}

Pending Coordinator::erase_keys(PartitionIndex shard, const std::vector<GroupKey>& keys,
                                std::function<void(Code)> done) {
  const auto failure = std::make_shared<Code>(Code::kNone);
  const auto earlier = std::make_shared<std::vector<Pending>>();
  std::vector<GroupRecord> records;
  std::size_t bytes = 0;
  for (const GroupKey& key : keys) {
    if (bytes > kMiB) {
      earlier->push_back(write(shard, std::exchange(records, {}), [failure](Code code) {
        if (code != Code::kNone) *failure = code;
      }));
      bytes = 0;
    }
    records.push_back({encode_key(key)});
    bytes += records.back().bytes();
  }
  return write(shard, std::move(records), [failure, earlier, done = std::move(done)](Code code) {
    done(code == Code::kNone ? *failure : code);
  });
}

TopicId Coordinator::id_of(Text topic) const {
  const auto found = node_.metadata().topics.find(topic);
  return found == node_.metadata().topics.end() ? 0 : found->second.id;
}

void Coordinator::sweep(Millis now) {
  const bool is_short = memory_.used() > memory_.limit() / 2;
  bool has_groups = false;
  for (auto& [index, shard] : shards_) {
    has_groups |= !shard.groups.empty();
    // A deletion could undo a commit that is on its way, so those groups wait for the next sweep.
    std::set<Text> busy;
    for (const Write& open : shard.writes) {
      GroupKey key;
      if (!open.records.empty() && decode_key(bytes_of(open.records.front().key), key))
        busy.insert(key.group);
    }
    std::vector<GroupKey> stale;
    for (const auto& [name, group] : shard.groups) {
      if (!shard.is_loaded || busy.contains(name)) continue;
      const Millis idle_ms = group.members.is_unused() ? now - group.last_written : 0;
      if (idle_ms > (group.offsets.empty() ? kSweepPeriodMs
                     : is_short            ? kIdleGroupMs
                                           : INT64_MAX)) {
        std::ranges::copy(keys_of(group), std::back_inserter(stale));
        continue;
      }
      for (const auto& [topic, partitions] : group.offsets) {
        const TopicId id = id_of(topic);
        for (const auto& [partition, committed] : partitions) {
          // This broker may have yet to hear of a topic that is very new.
          if (committed.topic_id != id && now - committed.time > kSweepPeriodMs)
            stale.push_back({GroupKey::kOfOffset, name, topic, partition});
        }
      }
    }
    if (!stale.empty()) (void)erase_keys(index, stale, [](Code) {});
  }
  if (has_groups) sweeper_.start(std::chrono::milliseconds(kSweepPeriodMs));
}

// Reports

std::vector<groups::GroupPosition> Coordinator::positions() const {
  std::vector<groups::GroupPosition> all;
  for_each([&](const Group& group) {
    const auto members = static_cast<std::uint32_t>(group.members.size());
    for (const auto& [topic, partitions] : group.offsets) {
      const TopicId id = id_of(topic);
      for (const auto& [index, committed] : partitions) {
        if (committed.topic_id == id && committed.offset >= 0)
          all.push_back({std::string(group.name), topic, index, committed.offset, 0, members});
      }
    }
  });
  return all;
}

void Coordinator::add_metrics(rocketnet::Metrics& metrics) const {
  std::array<double, Membership::kStateNames.size()> groups{};
  double members = 0;
  for_each([&](const Group& group) {
    ++groups.at(static_cast<std::size_t>(group.members.state()));
    members += static_cast<double>(group.members.size());
  });
  for (std::size_t state = 0; state < groups.size(); ++state) {
    metrics.gauge("rbmq_kafka_groups", "Consumer groups that this broker coordinates",
                  groups[state], {{"state", Membership::kStateNames[state]}});
  }
  metrics.gauge("rbmq_kafka_group_members", "The members of those groups", members);
  metrics.gauge("rbmq_kafka_group_bytes", "The memory that those groups take",
                static_cast<double>(memory_.used()));
}

}  // namespace rbmq::internal::kafka
