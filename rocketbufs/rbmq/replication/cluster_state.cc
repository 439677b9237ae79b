#include "rbmq/replication/cluster_state.h"

#include <fmt/core.h>

#include "base/check.h"
#include "rbmq/replication/words.h"
#include "rocketnet/log.h"

namespace rbmq::internal::replication {
namespace {

constexpr unsigned kMetadataVersion = 1;
constexpr std::size_t kRememberedDeletions = 50'000;

// Bits of a broker's flags.
constexpr unsigned kRetiringFlag = 1;
constexpr unsigned kReplacedFlag = 2;
constexpr unsigned kGivenUpFlag = 4;

std::string first_line(std::string_view kind, std::uint64_t sequence, std::uint64_t nonce) {
  return fmt::format("rbmq-metadata {} {} {} {:x}\n", kMetadataVersion, kind, sequence, nonce);
}

std::string cluster_line(std::string_view id, BrokerId next_broker) {
  return fmt::format("cluster {} {}\n", word_of(id), next_broker);
}

std::string broker_line(BrokerId id, const BrokerInfo& broker) {
  const unsigned flags = (broker.retiring ? kRetiringFlag : 0) |
                         (broker.replaced ? kReplacedFlag : 0) |
                         (broker.given_up ? kGivenUpFlag : 0);
  return fmt::format("broker {} {:x} {:x} {} {} {} {}\n", id, broker.directory, broker.incarnation,
                     flags, word_of(broker.endpoints.address), word_of(broker.endpoints.kafka_host),
                     broker.endpoints.kafka_port);
}

std::string topic_line(std::string_view name, const TopicInfo& topic) {
  std::string line = fmt::format("topic {:x} {} {} {}", topic.id, word_of(name),
                                 int{topic.is_internal}, static_cast<int>(topic.placement));
  for (const auto& [setting, value] : topic.config)
    line += fmt::format(" {} {}", word_of(setting), word_of(value));
  return line + '\n';
}

std::string partition_line(PartitionIndex index, const PartitionInfo& partition) {
  return fmt::format("p {} {} {} {} {} {} {}\n", index, partition.epoch, partition.leader,
                     word_of(partition.replicas), word_of(partition.in_sync),
                     word_of(partition.leaving), partition.lossy_epoch);
}

std::string deletion_line(TopicId id) { return fmt::format("deleted {:x}\n", id); }

bool is_set_within(const std::vector<BrokerId>& part, const std::vector<BrokerId>& whole) {
  return part.size() <= whole.size() && std::ranges::all_of(part, [&](BrokerId broker) {
           return has(whole, broker) && std::ranges::count(part, broker) == 1;
         });
}

/// Settings that only a later version understands must not make this one delete anything.
std::shared_ptr<const log::TopicConfig> config_from(const std::string& name,
                                                    const ConfigMap& settings) {
  const Outcome<log::TopicConfig> parsed = log::parse_topic_config(settings);
  if (parsed) return std::make_shared<log::TopicConfig>(*parsed);
  rocketnet::log(rocketnet::LogLevel::kWarning,
                 fmt::format("topic {} keeps all its records, since {}", rocketnet::quote(name),
                             parsed.error().message));
  return std::make_shared<log::TopicConfig>(log::TopicConfig{.deletes = false});
}

void touch_all_of(const TopicInfo& topic, Touched& touched) {
  for (PartitionIndex index = 0; index < std::ssize(topic.partitions); ++index)
    touched.partitions.push_back({topic.id, index});
}

}  // namespace

std::vector<BrokerId> staying(const PartitionInfo& partition) {
  std::vector<BrokerId> brokers = partition.replicas;
  std::erase_if(brokers, [&](BrokerId broker) { return has(partition.leaving, broker); });
  return brokers;
}

bool is_snapshot(std::string_view text) {
  return take_until(text, '\n').find(" snapshot ") != std::string_view::npos;
}

void Loads::count(const PartitionInfo& partition, Placement placement, int sign) {
  std::size_t kept = 0;
  for (const BrokerId broker : partition.replicas) {
    Load& load = of[broker];
    load.held += sign;
    if (has(partition.leaving, broker)) continue;
    load.replicas += sign;
    if (kept++ == 0) load.preferred += sign;
  }
  partitions += sign;
  if (!partition.leaving.empty()) moving += sign;
  if (placement == Placement::kDefault && kept < kDefaultReplicas) growable += sign;
}

// Reading

const BrokerInfo* ClusterState::broker(BrokerId id) const {
  const auto found = metadata_.brokers.find(id);
  return found == metadata_.brokers.end() ? nullptr : &found->second;
}

const ClusterState::Topic* ClusterState::topic(TopicId id) const {
  const auto found = topics_.find(id);
  return found == topics_.end() ? nullptr : &found->second;
}

const PartitionInfo* ClusterState::partition(PartitionKey key) const {
  const Topic* const owner = topic(key.topic);
  if (owner == nullptr || key.index < 0 || key.index >= std::ssize(owner->info->partitions))
    return nullptr;
  return &owner->info->partitions[key.index];
}

bool ClusterState::is_valid(const PartitionInfo& partition) const {
  const std::vector<BrokerId>& replicas = partition.replicas;
  return replicas.size() <= 2 * kMaxReplicas && is_set_within(replicas, replicas) &&
         std::ranges::all_of(replicas, [this](BrokerId id) { return broker(id) != nullptr; }) &&
         !partition.in_sync.empty() && is_set_within(partition.in_sync, replicas) &&
         partition.leaving.size() < replicas.size() && is_set_within(partition.leaving, replicas) &&
         (partition.leader == kNoBroker || has(partition.in_sync, partition.leader)) &&
         partition.epoch >= 0 && partition.epoch < INT32_MAX &&
         partition.lossy_epoch <= partition.epoch;
}

std::string ClusterState::snapshot() const {
  std::string text = first_line("snapshot", sequence_, 0);
  text += cluster_line(metadata_.cluster_id, next_broker_);
  for (const auto& [id, info] : metadata_.brokers) text += broker_line(id, info);
  for (const TopicId id : deletions_) text += deletion_line(id);
  for (const auto& [name, info] : metadata_.topics) {
    text += topic_line(name, info);
    for (PartitionIndex index = 0; index < std::ssize(info.partitions); ++index)
      text += partition_line(index, info.partitions[index]);
  }
  return text;
}

// Applying

Result<void> ClusterState::apply(std::string_view text, Touched& touched) {
  Words words(take_until(text, '\n'));
  const bool is_ours = words.word() == "rbmq-metadata";
  const auto version = words.number<unsigned>();
  if (is_ours && version > kMetadataVersion) {
    return fail(
        Errc::kUnsupported,
        fmt::format("the metadata is of format {}, and this version reads up to {}; upgrade",
                    version, kMetadataVersion));
  }
  const std::string_view kind = words.word();
  const auto sequence = words.number<std::uint64_t>();
  (void)words.hex();
  if (!is_ours || !words.ended() || (kind != "change" && kind != "snapshot"))
    return fail(Errc::kLost, "the metadata is damaged: a change has no valid first line");
  if (sequence <= sequence_) return {};
  if (kind == "snapshot") {
    ClusterState next;
    Touched ignored;
    next.sequence_ = sequence;
    if (Result<void> applied = next.apply_lines(text, ignored); !applied) return applied;
    for (auto& [id, info] : next.metadata_.brokers) info.alive = is_alive(id);
    *this = std::move(next);
    touched.everything = touched.brokers = true;
    return {};
  }
  if (sequence != sequence_ + 1) {
    return fail(Errc::kLost,
                fmt::format("the metadata is damaged: change {} is missing", sequence_ + 1));
  }
  sequence_ = sequence;
  return apply_lines(text, touched);
}

Result<void> ClusterState::apply_lines(std::string_view lines, Touched& touched) {
  Topic* current = nullptr;
  while (!lines.empty()) {
    const std::string_view line = take_until(lines, '\n');
    Words words(line);
    if (!apply_line(words, current, touched)) {
      return fail(Errc::kLost, fmt::format("the metadata is damaged: change {} has the line {}",
                                           sequence_, rocketnet::quote(line.substr(0, 200))));
    }
  }
  return {};
}

bool ClusterState::apply_line(Words& words, Topic*& current, Touched& touched) {
  const std::string_view verb = words.word();
  if (verb == "p") return current != nullptr && apply_partition(words, *current->info, touched);
  if (verb == "broker") return apply_broker(words, touched);
  if (verb == "topic") {
    current = apply_topic(words, touched);
    return current != nullptr;
  }
  if (verb == "in") {
    const auto found = topics_.find(words.hex());
    current = found == topics_.end() ? nullptr : &found->second;
    return words.ended() && current != nullptr;
  }
  if (verb == "deleted") {
    const TopicId id = words.hex();
    current = nullptr;
    if (words.ended()) apply_deletion(id, touched);
    return words.ended();
  }
  if (verb == "forget") {
    const auto id = words.number<BrokerId>();
    if (!words.ended() || loads_.of[id].held != 0) return false;
    metadata_.brokers.erase(id);
    loads_.of.erase(id);
    touched.brokers = true;
    return true;
  }
  if (verb != "cluster" || !metadata_.cluster_id.empty()) return false;
  metadata_.cluster_id = words.text();
  next_broker_ = std::max(next_broker_, words.number<BrokerId>());
  return words.ended();
}

bool ClusterState::apply_broker(Words& words, Touched& touched) {
  const auto id = words.number<BrokerId>();
  BrokerInfo info{.alive = is_alive(id)};
  info.directory = words.hex();
  info.incarnation = words.hex();
  const auto flags = words.number<unsigned>();
  info.retiring = (flags & kRetiringFlag) != 0;
  info.replaced = (flags & kReplacedFlag) != 0;
  info.given_up = (flags & kGivenUpFlag) != 0;
  info.endpoints.address = words.text();
  info.endpoints.kafka_host = words.text();
  info.endpoints.kafka_port = words.number<std::uint16_t>();
  if (!words.ended() || id < 1 || id == INT32_MAX) return false;

  const bool restarted = broker(id) != nullptr && broker(id)->incarnation != info.incarnation;
  metadata_.brokers[id] = std::move(info);
  next_broker_ = std::max(next_broker_, id + 1);
  touched.brokers = true;
  if (!restarted) return true;
  // It may have lost records that it had pushed, so it must not go on in the same epochs.
  for (auto& [name, owner] : metadata_.topics) {
    for (PartitionIndex index = 0; index < std::ssize(owner.partitions); ++index) {
      if (owner.partitions[index].leader != id) continue;
      owner.partitions[index].leader = kNoBroker;
      touched.partitions.push_back({owner.id, index});
    }
  }
  return true;
}

ClusterState::Topic* ClusterState::apply_topic(Words& words, Touched& touched) {
  const TopicId id = words.hex();
  const std::string name = words.text();
  const auto is_internal = words.number<unsigned>();
  const auto placement = words.number<unsigned>();
  ConfigMap settings;
  while (words.has_more()) {
    std::string setting = words.text();
    settings[std::move(setting)] = words.text();
  }
  if (!words.ended() || id == 0 || was_deleted(id) || is_internal > 1 ||
      placement > static_cast<unsigned>(Placement::kAssigned) || !check_stored_topic_name(name)) {
    return nullptr;
  }
  auto named = metadata_.topics.find(name);
  if (named == metadata_.topics.end()) {
    if (topics_.contains(id)) return nullptr;
    const TopicInfo info{id, {}, is_internal == 1, {}, static_cast<Placement>(placement)};
    named = metadata_.topics.emplace(name, info).first;
  }
  if (named->second.id != id) return nullptr;
  named->second.config = std::move(settings);
  touch_all_of(named->second, touched);
  return &(topics_[id] = {&named->first, &named->second, config_from(name, named->second.config)});
}

bool ClusterState::apply_partition(Words& words, TopicInfo& owner, Touched& touched) {
  const auto index = words.number<std::uint32_t>();
  PartitionInfo info;
  info.epoch = words.number<Epoch>();
  info.leader = words.number<BrokerId>();
  info.replicas = words.numbers();
  info.in_sync = words.numbers();
  info.leaving = words.numbers();
  info.lossy_epoch = words.number<Epoch>();
  if (!words.ended() || index > owner.partitions.size() || !is_valid(info)) return false;
  if (index == owner.partitions.size()) {
    owner.partitions.emplace_back();
  } else {
    loads_.count(owner.partitions[index], owner.placement, -1);
  }
  loads_.count(info, owner.placement, 1);
  owner.partitions[index] = std::move(info);
  touched.partitions.push_back({owner.id, static_cast<PartitionIndex>(index)});
  return true;
}

void ClusterState::apply_deletion(TopicId id, Touched& touched) {
  if (const Topic* const doomed = topic(id)) {
    touch_all_of(*doomed->info, touched);
    for (const PartitionInfo& info : doomed->info->partitions)
      loads_.count(info, doomed->info->placement, -1);
    metadata_.topics.erase(metadata_.topics.find(*doomed->name));
    topics_.erase(id);
  }
  if (deleted_.insert(id).second) deletions_.push_back(id);
  if (deletions_.size() <= kRememberedDeletions) return;
  deleted_.erase(deletions_.front());
  deletions_.pop_front();
}

// Drafting

Draft::Draft(const ClusterState& state, std::uint64_t nonce)
    : state_(state),
      loads_(state.loads()),
      text_(first_line("change", state.sequence() + 1, nonce)),
      header_bytes_(text_.size()) {}

void Draft::found_cluster(std::string_view id) { text_ += cluster_line(id, state_.next_broker()); }

void Draft::set_broker(BrokerId id, const BrokerInfo& broker) { text_ += broker_line(id, broker); }

void Draft::forget_broker(BrokerId id) {
  ROCKET_CHECK(loads_.of[id].held == 0);
  text_ += fmt::format("forget {}\n", id);
}

void Draft::set_topic(std::string_view name, const TopicInfo& topic) {
  text_ += topic_line(name, topic);
  current_ = topic.id;
}

void Draft::delete_topic(TopicId id) {
  text_ += deletion_line(id);
  current_ = 0;
}

void Draft::set_partition(PartitionKey key, Placement placement, const PartitionInfo& partition) {
  // A change that no broker could apply would stop them all.
  ROCKET_CHECK(state_.is_valid(partition) && !has_set(key));
  partitions_.insert(key);
  if (const PartitionInfo* const old = state_.partition(key)) loads_.count(*old, placement, -1);
  loads_.count(partition, placement, 1);
  if (std::exchange(current_, key.topic) != key.topic) text_ += fmt::format("in {:x}\n", key.topic);
  text_ += partition_line(key.index, partition);
}

}  // namespace rbmq::internal::replication
