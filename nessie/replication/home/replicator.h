#pragma once

#include <map>
#include <string>
#include <vector>

#include "replication/home/peer_client.h"
#include "shard/hash_index.h"

namespace nessie::internal {

/// A home's log, and a stream of it to each follower. A new follower is first sent every key that
/// it should hold, in the order of their ids, while changes to those already sent keep flowing.
class Replicator {
 public:
  /// About the most of the log that followers are made to keep.
  static constexpr std::size_t kMaxTailBytes = 64 * kMiB;

  Replicator(NodeContext& site, HashIndex& table, Lines& lines);

  // Taking over. Until `begin`, followers get nothing but what `resume` gives them.

  /// Goes on from a whole follower's sealed stream, with the changes that it lacks.
  void resume(unsigned position, std::string_view changes, std::uint64_t through);
  /// Whether every follower that was resumed has them, or has since been given up on.
  [[nodiscard]] bool reconciled() const;
  void begin();

  /// Whether a change for the first `depth` followers may be logged now. Errors: kPeerLost.
  [[nodiscard]] Result<void> admits(unsigned depth) const;
  /// Numbers the change, and returns the number.
  std::uint64_t append(Change change);
  [[nodiscard]] std::uint64_t sequence() const { return sequence_; }
  [[nodiscard]] std::uint64_t logged_bytes() const { return logged_bytes_; }

  /// The last change that each of the first `depth` followers has. Vacant roles are passed over.
  [[nodiscard]] std::uint64_t acknowledged(unsigned depth) const;
  [[nodiscard]] bool has_vacancy(unsigned depth) const;
  /// Every change up to this one has reached all its followers.
  void set_committed(std::uint64_t sequence) { committed_ = sequence; }
  [[nodiscard]] std::uint64_t committed() const { return committed_; }

  /// Has the first `depth` followers learn of this moment and stay able to go back to it, for a few
  /// seconds or until the `holder` pins again or unpins.
  [[nodiscard]] LogPosition pin(std::uint32_t holder, unsigned depth);
  void unpin(std::uint32_t holder) { pins_.erase(holder); }

  [[nodiscard]] unsigned followers() const { return static_cast<unsigned>(feeds_.size()); }
  [[nodiscard]] PeerClient& line(unsigned position) { return *feeds_[position].line; }
  /// Whether the follower holds all that it should.
  [[nodiscard]] bool whole(unsigned position) const;

  /// Sends what there is to send. Returns whether it would do more if it were called again at once.
  bool flush(Time now);

 private:
  struct Batch {
    BatchHead head;
    std::string bytes;
  };
  enum class Phase : std::uint8_t { kIdle, kDescribing, kDescribed, kAnnounced, kWhole };
  struct Feed {
    PeerClient* line = nullptr;
    std::uint64_t holder_since = 0;
    Phase phase = Phase::kIdle;
    ItemId cursor = 0;  ///< It gets the changes of the items before this.
    std::uint64_t described_at = 0;
    std::uint64_t acknowledged = 0;

    BatchHead head;    ///< For the open batch.
    std::string open;  ///< With room for that.
    bool due = false;
    Time sealed_at{};
    Queue<Batch> unacknowledged;
    std::size_t unacknowledged_bytes = 0;
    std::size_t sent = 0;  ///< How many of those, on this connection.
    std::uint64_t connection = 0;
  };
  struct PinnedCut {
    std::uint64_t sequence = 0;
    std::uint64_t logged_bytes = 0;
    Time until;
  };

  void start_stream(Feed& feed, Phase phase, std::uint32_t flags);
  bool describe_items(Feed& feed, unsigned position);
  void seal(Feed& feed);
  void send(Feed& feed, Time now);
  void take_reply(Feed& feed, const Message& reply);

  NodeContext& site_;
  HashIndex& table_;
  std::vector<Feed> feeds_;
  bool begun_ = false;
  std::uint64_t sequence_ = 0;
  std::uint64_t logged_bytes_ = 0;
  std::uint64_t committed_ = 0;
  std::uint32_t streams_ = 0;
  std::map<std::uint32_t, PinnedCut> pins_;
  Buffers buffers_;
};

/// The item as a change, with its value if a follower needs that.
[[nodiscard]] Change describe(HashIndex& table, ItemId id);

}  // namespace nessie::internal
