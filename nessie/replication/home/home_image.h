#pragma once

#include <optional>
#include <string>
#include <vector>

#include "replication/log.h"
#include "replication/node_journal.h"

namespace nessie::internal {

/// How far a home's log has got. It is the body of kHomeState.
struct HomeState {
  std::uint64_t current = 0;  ///< The keys are all that the shard had at `through`.
  std::uint64_t term = 0;     ///< In which the home last began to serve.
  std::uint64_t through = 0;
  std::uint64_t committed = 0;
  RequiredChanges required{};
};

/// What a journal holds of one of the node's own shards. The keys are kept here from the replay
/// until the shard has been taken over, and the state and the tail for as long as it lasts.
class HomeImage {
 public:
  /// Applies one of its records. Returns false if that makes no sense in a store of this shape.
  [[nodiscard]] bool replay(JournalKind kind, Bytes body, const ClusterConfig& shape);

  [[nodiscard]] const HomeState& state() const { return state_; }
  void set_state(const HomeState& state);
  /// Drops the tail up to this change.
  void commit(std::uint64_t sequence);
  /// The changes that some follower may lack, end to end.
  [[nodiscard]] Bytes tail() const { return tail_.bytes(); }
  void extend_tail(const Change& change);

  /// Applies a change of the log, which may be a delta, to the keys.
  void apply(const Change& change);
  /// Sets or erases a key outright.
  void set(const Change& image);
  /// The key with this id. `fresh` is its value, unless that is shorter than the entry says.
  [[nodiscard]] std::optional<Change> find(ItemId id) const;
  [[nodiscard]] ItemId id_limit() const { return static_cast<ItemId>(items_.size()); }
  [[nodiscard]] std::uint64_t item_bytes() const { return item_bytes_; }
  /// Whether it has the value of every key that is not lost. It looks at each.
  [[nodiscard]] bool has_all_values() const;
  void drop_items() {
    items_ = std::vector<std::string>();
    item_bytes_ = 0;
  }

 private:
  struct TailEntry {
    std::uint64_t sequence = 0;
    std::size_t bytes = 0;
    unsigned depth = 0;
  };

  HomeState state_;
  rocketnet::internal::ByteQueue tail_;
  Queue<TailEntry> tail_entries_;
  std::vector<std::string> items_;  ///< By id: nothing, or an encoded change with the whole value.
  std::uint64_t item_bytes_ = 0;
  std::vector<std::byte> scratch_;
};

}  // namespace nessie::internal
