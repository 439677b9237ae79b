#include "rbmq/replication/balancer.h"

namespace rbmq::internal::replication {
namespace {

/// Copying competes with producers, so only this many move at once for the sake of balance alone.
constexpr std::int64_t kMaxMoving = 256;
/// Partitions are visited in this many passes, so that no topic supplies all the moves.
constexpr PartitionIndex kStrides = 4;

Loads::Load load_in(const Loads& loads, BrokerId id) {
  const auto found = loads.of.find(id);
  return found == loads.of.end() ? Loads::Load() : found->second;
}

/// The brokers that can be given a replica now.
std::vector<BrokerId> takers_in(const ClusterState& state) {
  std::vector<BrokerId> ids;
  for (const auto& [id, broker] : state.metadata().brokers) {
    if (broker.alive && stays(broker)) ids.push_back(id);
  }
  return ids;
}

class Balancing {
 public:
  explicit Balancing(Draft& draft)
      : draft_(draft), state_(draft.state()), takers_(takers_in(state_)) {}

  void visit(PartitionKey key, Placement placement, const PartitionInfo& old) {
    PartitionInfo next = old;
    replace_leavers(next);
    if (placement == Placement::kDefault && takers_.size() >= kDefaultReplicas) grow(next);
    const bool is_settled = next == old && old.leaving.empty() && old.leader != kNoBroker &&
                            old.in_sync.size() == old.replicas.size();
    if (is_settled && placement != Placement::kAssigned && !spread_replicas(next))
      spread_leaders(next);
    if (next != old) draft_.set_partition(key, placement, next);
  }

 private:
  [[nodiscard]] Loads::Load load(BrokerId id) const { return load_in(draft_.loads(), id); }

  /// The broker with the fewest replicas among those that lack this one, or kNoBroker.
  [[nodiscard]] BrokerId best_taker(const PartitionInfo& partition) const {
    BrokerId best = kNoBroker;
    for (const BrokerId id : takers_) {
      if (has(partition.replicas, id) && !has(partition.leaving, id)) continue;
      if (best == kNoBroker || load(id).replicas < load(best).replicas) best = id;
    }
    return best;
  }

  /// `to` takes the place of `from` in the order.
  static void move(PartitionInfo& partition, BrokerId from, BrokerId to) {
    std::erase(partition.leaving, to);
    std::erase(partition.replicas, to);
    if (partition.replicas.size() == 2 * kMaxReplicas) return;
    *std::ranges::find(partition.replicas, from) = to;
    partition.replicas.push_back(from);
    partition.leaving.push_back(from);
  }

  /// Whether some replica can lead, or else it is settled that their records are gone.
  [[nodiscard]] bool may_move(const PartitionInfo& partition) const {
    const auto runs = [this](BrokerId id) {
      // One that was replaced a moment ago still has its lease.
      return state_.is_alive(id) && !state_.broker(id)->replaced;
    };
    return std::ranges::any_of(partition.replicas, runs) ||
           std::ranges::all_of(partition.replicas, [this](BrokerId id) {
             return state_.broker(id)->replaced && state_.broker(id)->given_up;
           });
  }

  void replace_leavers(PartitionInfo& partition) const {
    for (const BrokerId id : staying(partition)) {
      if (stays(*state_.broker(id)) || !may_move(partition)) continue;
      if (const BrokerId taker = best_taker(partition); taker != kNoBroker)
        move(partition, id, taker);
    }
  }

  void grow(PartitionInfo& partition) const {
    if (!state_.is_alive(partition.leader) || !partition.leaving.empty()) return;
    while (partition.replicas.size() < kDefaultReplicas)
      partition.replicas.push_back(best_taker(partition));
  }

  bool spread_replicas(PartitionInfo& partition) const {
    const BrokerId to = best_taker(partition);
    if (to == kNoBroker || draft_.loads().moving >= kMaxMoving) return false;
    const BrokerId from =
        std::ranges::max(partition.replicas, {}, [this](BrokerId id) { return load(id).replicas; });
    if (load(from).replicas <= load(to).replicas + 1) return false;
    move(partition, from, to);
    return true;
  }

  void spread_leaders(PartitionInfo& partition) const {
    auto best = partition.replicas.begin();
    for (auto other = best + 1; other != partition.replicas.end(); ++other) {
      if (has(takers_, *other) && load(*other).preferred < load(*best).preferred) best = other;
    }
    if (load(partition.replicas.front()).preferred > load(*best).preferred + 1)
      std::iter_swap(partition.replicas.begin(), best);
  }

  Draft& draft_;
  const ClusterState& state_;
  const std::vector<BrokerId> takers_;
};

}  // namespace

bool may_need_balance(const ClusterState& state) {
  for (const auto& [id, broker] : state.metadata().brokers) {
    if (!stays(broker)) return true;
  }
  const std::vector<BrokerId> takers = takers_in(state);
  if (takers.size() >= kDefaultReplicas && state.loads().growable > 0) return true;
  const auto is_uneven = [&](std::int64_t Loads::Load::*count) {
    const auto count_of = [&](BrokerId id) { return load_in(state.loads(), id).*count; };
    const auto [least, most] = std::ranges::minmax(takers, {}, count_of);
    return count_of(most) > count_of(least) + 1;
  };
  return !takers.empty() &&
         (is_uneven(&Loads::Load::replicas) || is_uneven(&Loads::Load::preferred));
}

void draft_balance(Draft& draft) {
  const Metadata& metadata = draft.state().metadata();
  Balancing balancing(draft);
  for (PartitionIndex stride = 0; stride < kStrides; ++stride) {
    for (const auto& [name, topic] : metadata.topics) {
      for (PartitionIndex index = stride; index < std::ssize(topic.partitions); index += kStrides) {
        if (draft.full()) return;
        if (!draft.has_set({topic.id, index}))
          balancing.visit({topic.id, index}, topic.placement, topic.partitions[index]);
      }
    }
  }
  for (const auto& [id, broker] : metadata.brokers) {
    if (stays(broker) || load_in(draft.loads(), id).held != 0) continue;
    // One that was replaced and still runs has only shared its address by mistake.
    if (broker.alive && !broker.retiring) continue;
    draft.claim(Draft::kBrokers);
    draft.forget_broker(id);
  }
}

}  // namespace rbmq::internal::replication
