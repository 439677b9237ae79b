#pragma once

#include "replication/home/home_image.h"
#include "replication/node_context.h"
#include "shard/mutation_log.h"

namespace nessie::internal {

/// The item as a change that sets it outright. It has no value unless the item is live.
[[nodiscard]] Change image_of(HashIndex& index, ItemId id);

/// Keeps one of a home's shards in the node's journal. The journal takes the same changes as the
/// followers, so after a restart the two can complete each other without decoding anything.
class HomeDisk final : private JournalPart {
 public:
  /// `image` is what the journal has of the shard so far.
  HomeDisk(NodeContext& context, HashIndex& index, unsigned group, HomeImage image);

  [[nodiscard]] const HomeImage& image() const { return image_; }
  /// Whether the image is all that the shard had, unless a follower knows better.
  [[nodiscard]] bool current() const { return image_.state().current != 0; }
  /// Whether a follower has borne that out, and it has every value, and has yet to be loaded.
  [[nodiscard]] bool intact() const { return current() && vouched_ && has_all_values_ && !loaded_; }

  // Taking over, in this order.

  /// Takes a sealed follower's word. If that knows of a committed change which the image lacks,
  /// the image is from then on good only for the values whose checksums match.
  void compare(const SealReply& follower);
  /// Completes a change that only followers have.
  void roll_forward(const Change& change);
  /// A page of the image's keys, as for a `ListRequest`.
  [[nodiscard]] std::string list(ItemId first);
  /// Gives the index's keys the values that the image has, and stores where the two differ.
  Task<> reconcile(MutationLog& log);
  /// Makes the index the truth as of `through`, and waits until that is durable.
  Task<> begin(std::uint64_t through, RequiredChanges required);

  // Serving.

  void append(const Change& change);
  /// Stores a value that has been restored.
  void store_item(ItemId id);
  /// The changes up to this one are durable.
  [[nodiscard]] std::uint64_t synced() const { return synced_; }
  void on_commit(std::uint64_t sequence) { image_.commit(sequence); }
  /// Takes note of what the journal has synced.
  void collect();
  /// Call it before the journal is advanced.
  void flush();

 private:
  void store(JournalKind kind, const Change& change);
  void store_state(const HomeState& state);
  void reconcile_item(MutationLog& log, ItemId id);

  [[nodiscard]] std::uint64_t snapshot_bytes() const override;
  void begin_snapshot() override;
  bool continue_snapshot(std::size_t bytes) override;

  NodeContext& context_;
  NodeJournal& journal_;
  HashIndex& index_;
  const unsigned group_;
  HomeImage image_;
  const bool has_all_values_ = image_.has_all_values();
  bool vouched_ = false;
  bool loaded_ = false;   ///< The keys are in the index, and no longer in the image.
  bool changed_ = false;  ///< Since the last `flush`.
  std::uint64_t synced_ = 0;
  /// A record of the journal, and the last change before it.
  Queue<std::pair<std::uint64_t, std::uint64_t>> unsynced_;
  ItemId cursor_ = 0;  ///< Of a snapshot.
};

}  // namespace nessie::internal
