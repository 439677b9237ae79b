#pragma once

#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "core/outbound_subscription.h"
#include "core/source.h"

namespace rocketbufs::internal {

/// The table that pairs an rOut's sources with its subscriptions, by id. Any thread may use it.
class SourceRegistry {
 public:
  /// A source, and how much of it a flush waits for.
  struct Backlog {
    std::shared_ptr<Source> source;
    std::uint64_t end_seq;

    [[nodiscard]] std::uint64_t unsent() const {
      return end_seq - std::min(end_seq, source->tail().seq);
    }
    [[nodiscard]] bool is_sent() const { return unsent() == 0; }
  };

  /// Registers a source, and holds `token` until it is removed. Returns false if it is a duplicate.
  [[nodiscard]] bool add_source(bid_t bid, const std::shared_ptr<Source>& source,
                                bool keep_for_first, std::shared_ptr<void> token = {});
  /// Removes a source, whose published data is still sent. Returns false if it is not registered.
  bool remove_source(bid_t bid, const std::shared_ptr<Source>& source);
  void clear_sources();

  void add_outbound(bid_t bid, const std::shared_ptr<OutboundSubscription>& outbound);
  void remove_outbound(bid_t bid, const std::shared_ptr<OutboundSubscription>& outbound);
  [[nodiscard]] std::vector<std::shared_ptr<OutboundSubscription>> outbounds() const;
  [[nodiscard]] std::vector<std::shared_ptr<OutboundSubscription>> outbounds_of(bid_t bid) const;
  /// Drops the id's subscriptions, so that no later source is paired with them.
  void forget_outbounds(bid_t bid);
  [[nodiscard]] std::size_t outbound_count(bid_t bid) const;

  /// Returns every source that has unsent data, removed ones included.
  [[nodiscard]] std::vector<Backlog> backlogs() const;

 private:
  /// A registered source. It is weak, as an input may end without telling the rOuts splicing it.
  struct SourceEntry {
    std::weak_ptr<Source> source;
    std::shared_ptr<void> token;
  };
  struct BufferEntry {
    std::vector<SourceEntry> sources;
    std::vector<std::shared_ptr<OutboundSubscription>> outbounds;
  };
  struct RemovedSource {
    std::weak_ptr<Source> source;
    std::uint64_t end_seq;
  };

  void prune();

  mutable std::mutex mutex_;
  std::unordered_map<bid_t, BufferEntry> buffers_;
  std::vector<RemovedSource> removed_;
  std::size_t changes_until_prune_ = 0;
};

}  // namespace rocketbufs::internal
