#pragma once

#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "core/outbound_subscription.h"
#include "core/source.h"

namespace rocketbufs::internal {

/// Pairs the sources of an rOut with its subscriptions, by buffer id. Any thread may use it.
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

  /// `token` is held for as long as the source is listed. False if it is listed already.
  [[nodiscard]] bool add_source(bid_t bid, const std::shared_ptr<Source>& source,
                                bool keep_for_first, std::shared_ptr<void> token = {});
  /// What it has published is still sent. False if it is not listed.
  bool remove_source(bid_t bid, const std::shared_ptr<Source>& source);
  void clear_sources();

  void add_outbound(bid_t bid, const std::shared_ptr<OutboundSubscription>& outbound);
  void remove_outbound(bid_t bid, const std::shared_ptr<OutboundSubscription>& outbound);
  [[nodiscard]] std::vector<std::shared_ptr<OutboundSubscription>> outbounds() const;
  [[nodiscard]] std::vector<std::shared_ptr<OutboundSubscription>> outbounds_of(bid_t bid) const;
  /// They are paired with no source that comes later.
  void forget_outbounds(bid_t bid);
  [[nodiscard]] std::size_t outbound_count(bid_t bid) const;

  /// Every source that has anything unsent, those removed included.
  [[nodiscard]] std::vector<Backlog> backlogs() const;

 private:
  /// Weak, since an input may end without a word to the rOuts that splice it.
  struct Tap {
    std::weak_ptr<Source> source;
    std::shared_ptr<void> token;
  };
  struct Channel {
    std::vector<Tap> taps;
    std::vector<std::shared_ptr<OutboundSubscription>> outbounds;
  };
  struct Removed {
    std::weak_ptr<Source> source;
    std::uint64_t end_seq;
  };

  void prune();

  mutable std::mutex mutex_;
  std::unordered_map<bid_t, Channel> channels_;
  std::vector<Removed> removed_;
  std::size_t changes_until_prune_ = 0;
};

}  // namespace rocketbufs::internal
