#include "client/cuckoo.h"

#include <algorithm>
#include <unordered_set>

#include "client/occupant.h"

namespace nessie::internal {
namespace {

// Three ways fill to about 91% at best. This many slots of search reach within 1% of that.
constexpr std::size_t kMaxSlotsSearched = 4096;
constexpr std::size_t kMaxSlotsBeforeEvicting = 48;
constexpr std::size_t kNoParent = SIZE_MAX;

class PathSearch {
 public:
  PathSearch(Cluster& cluster, WaitGroup& fiber, NodeConnection& home)
      : cluster_(cluster), fiber_(fiber), home_(home), probe_(cluster, fiber) {}

  Task<bool> run(KeySlots wanted) {
    const bool evicts = home_.facts().evicts != 0;
    const std::size_t limit = evicts ? kMaxSlotsBeforeEvicting : kMaxSlotsSearched;
    add(wanted, kNoParent);
    bool disturbed = false;
    for (std::size_t first = 0, end = 0; end < visited_.size(); first = end) {
      end = visited_.size();
      const std::span<Occupant> level = std::span(visited_).subspan(first);
      const bool answered = co_await read_words(fiber_, home_, level);
      if (!answered) co_return true;
      std::size_t goal = first + pick(level, [](const Occupant& o) { return o.word.empty(); });
      if (goal == end) {
        co_await read_keys(cluster_, fiber_, home_, level);
        goal =
            first + pick(level, [](const Occupant& o) { return o.header && o.header->expired(); });
      }
      if (goal < end) {
        co_await shift_towards(goal);
        co_return true;
      }
      for (std::size_t i = first; i < end; ++i) {
        disturbed = disturbed || (!visited_[i].header && !visited_[i].head.empty());
        if (visited_[i].header && visited_.size() < limit) {
          add(home_.layout().slots_of(visited_[i].key()), i);
        }
      }
    }
    if (evicts) co_await shift_towards(cluster_.context().random.below(home_.layout().ways));
    // Where the search saw every slot that it could reach, one that changed may have hidden more.
    co_return evicts || (disturbed && visited_.size() < limit);
  }

 private:
  void add(const KeySlots& slots, std::size_t parent) {
    for (unsigned way = 0; way < home_.layout().ways; ++way) {
      if (!seen(slots.at[way])) {
        visited_.push_back({.slot = slots.at[way]});
        parents_.push_back(parent);
      }
    }
  }

  // Nearly every search ends within a few slots, where a set would cost more than it saves.
  bool seen(std::uint64_t slot) {
    constexpr std::size_t kFew = 32;
    const auto few = std::span(visited_).first(std::min(kFew, visited_.size()));
    if (std::ranges::find(few, slot, &Occupant::slot) != few.end()) return true;
    return few.size() == kFew && !later_slots_.insert(slot).second;
  }

  template <class Predicate>
  static std::size_t pick(std::span<const Occupant> level, Predicate wanted) {
    return static_cast<std::size_t>(std::ranges::find_if(level, wanted) - level.begin());
  }

  void aim_at(const Occupant& occupant) {
    probe_.aim(home_, occupant.key(), cluster_.context().hash_of(occupant.key()));
  }

  /// Empties `goal` if it is not empty, and then moves each key on the way to it one step along.
  Task<> shift_towards(std::size_t goal) {
    Step step = Step::kDone;
    if (visited_[goal].header) {
      aim_at(visited_[goal]);
      step = co_await probe_.remove(visited_[goal].header->stamp);
    }
    for (; step == Step::kDone && parents_[goal] != kNoParent; goal = parents_[goal]) {
      const Occupant& mover = visited_[parents_[goal]];
      aim_at(mover);
      step = co_await probe_.migrate(mover.slot, visited_[goal].slot);
    }
  }

  Cluster& cluster_;
  WaitGroup& fiber_;
  NodeConnection& home_;
  IndexProtocol probe_;
  std::vector<Occupant> visited_;
  std::vector<std::size_t> parents_;
  std::unordered_set<std::uint64_t> later_slots_;
};

}  // namespace

Task<bool> vacate_one_of(Cluster& cluster, WaitGroup& fiber, NodeConnection& home,
                         KeySlots wanted) {
  // Our view of the other nodes may be too old to follow the pointers that we will meet.
  co_await home.refresh_views(fiber, cluster.context());
  PathSearch search(cluster, fiber, home);
  const bool hopeful = co_await search.run(wanted);
  co_return hopeful;
}

}  // namespace nessie::internal
