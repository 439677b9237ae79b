#pragma once

#include <deque>
#include <string>
#include <unordered_map>

#include "replication/home/replicated_shard.h"

namespace nessie::internal {

/// Copies all the keys of a home's shards to their homes in the next generation, while it serves.
///
/// It keeps, for each new shard, the keys that are yet to be sent: those that a walk has come to,
/// and those that have changed since. Each is sent as it is then. When it is destroyed the shards
/// serve as before, so that must happen only once the attempt can no longer succeed.
class Migration {
 public:
  /// `next` shows the next generation. It and `shards`, which are those of the data role `role` in
  /// a store that has `shard_count`, must outlive it.
  Migration(rocketnet::Worker& worker, const NodeOptions& options, Membership& next,
            std::deque<ReplicatedShard>& shards, unsigned role, unsigned shard_count,
            bool needs_tls);
  Migration(const Migration&) = delete;
  Migration& operator=(const Migration&) = delete;
  ~Migration();

  /// Does what it can of the attempt's present step. Returns when to call it again at the latest.
  /// Never call it from a worker's handler.
  Time advance(const Resize& resize);
  /// Whether this home has done its part in that step. For a frozen one, that is a promise to serve
  /// nothing until the configuration has another step.
  [[nodiscard]] bool step_done() const { return step_done_; }
  /// Whether clients have been kept waiting for so long that the attempt should back off.
  [[nodiscard]] bool overdue() const;
  /// Errors: why the keys cannot be copied at all.
  [[nodiscard]] const Result<void>& outcome() const { return outcome_; }
  [[nodiscard]] std::uint64_t copied_keys() const { return walked_keys_; }

 private:
  struct Destination {
    Destination(NodeContext& context, unsigned group) : peer(context, group) {}

    PeerClient peer;
    std::unordered_map<std::string, std::size_t> keys;  ///< With their shares of `backlog_bytes_`.
    bool confirmed = false;  ///< All that it has been sent is safe there.
  };

  void note_key(HashIndex& index, ItemId id);
  /// Returns whether it would do more if it were called again at once.
  bool walk();
  [[nodiscard]] bool walk_ended() const { return walked_shards_ == shards_.size(); }
  Task<> send_for_ever(Destination& destination);
  Task<bool> send_batch(Destination& destination);
  void append_key(const std::string& key, std::string& body);
  void check_progress(Time now);
  void follow_step(const Resize& resize, Time now);
  [[nodiscard]] bool has_done_step(Time now);

  NodeContext context_;
  std::deque<ReplicatedShard>& shards_;
  const unsigned shard_count_;
  std::deque<Destination> destinations_;  ///< By shard.

  std::size_t walked_shards_ = 0;
  ItemId cursor_ = 0;
  std::uint64_t walked_keys_ = 0;
  std::size_t backlog_bytes_ = 0;
  std::size_t walk_credit_ = 0;  ///< The walk gets half of what is sent, however fast writes come.
  std::uint64_t requests_ = 0;

  std::uint64_t step_ = 0;
  Resize::Phase phase_ = Resize::Phase::kCopying;
  bool step_done_ = false;
  Time rest_until_{};  ///< After backing off, it lets clients work until then.
  Time pause_ends_at_ = Time::max();
  Time unstalled_at_ = context_.worker.now();  ///< When writes last had no cause to wait for it.
  Result<void> outcome_;
};

}  // namespace nessie::internal
