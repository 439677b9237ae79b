#include "core/source_registry.h"

#include <algorithm>

namespace rocketbufs::internal {

bool SourceRegistry::add_source(bid_t bid, const std::shared_ptr<Source>& source,
                                bool keep_for_first, std::shared_ptr<void> token) {
  const std::lock_guard lock(mutex_);
  prune();
  Channel& channel = channels_[bid];
  if (std::ranges::any_of(channel.taps,
                          [&](const Tap& tap) { return tap.source.lock() == source; })) {
    return false;
  }
  channel.taps.push_back({source, std::move(token)});
  if (keep_for_first && channel.outbounds.empty()) source->keep_for_first_reader(true);
  for (const auto& outbound : channel.outbounds) outbound->draw_from(source, &channel);
  return true;
}

bool SourceRegistry::remove_source(bid_t bid, const std::shared_ptr<Source>& source) {
  const std::lock_guard lock(mutex_);
  prune();
  const auto channel = channels_.find(bid);
  const auto is_it = [&](const Tap& tap) { return tap.source.lock() == source; };
  if (channel == channels_.end() || std::erase_if(channel->second.taps, is_it) == 0) return false;
  source->stop_readers(&channel->second);
  if (channel->second.outbounds.empty()) source->keep_for_first_reader(false);
  removed_.push_back({source, source->published().seq});
  return true;
}

void SourceRegistry::clear_sources() {
  const std::lock_guard lock(mutex_);
  for (auto& [bid, channel] : channels_) {
    for (const Tap& tap : std::exchange(channel.taps, {})) {
      if (const auto source = tap.source.lock()) source->keep_for_first_reader(false);
    }
  }
}

void SourceRegistry::add_outbound(bid_t bid,
                                  const std::shared_ptr<OutboundSubscription>& outbound) {
  const std::lock_guard lock(mutex_);
  prune();
  Channel& channel = channels_[bid];
  channel.outbounds.push_back(outbound);
  for (const Tap& tap : channel.taps) {
    if (const auto source = tap.source.lock()) outbound->draw_from(source, &channel);
  }
}

void SourceRegistry::remove_outbound(bid_t bid,
                                     const std::shared_ptr<OutboundSubscription>& outbound) {
  const std::lock_guard lock(mutex_);
  if (const auto channel = channels_.find(bid); channel != channels_.end())
    std::erase(channel->second.outbounds, outbound);
}

void SourceRegistry::forget_outbounds(bid_t bid) {
  const std::lock_guard lock(mutex_);
  if (const auto channel = channels_.find(bid); channel != channels_.end())
    channel->second.outbounds.clear();
}

std::vector<std::shared_ptr<OutboundSubscription>> SourceRegistry::outbounds_of(bid_t bid) const {
  const std::lock_guard lock(mutex_);
  const auto channel = channels_.find(bid);
  if (channel == channels_.end()) return {};
  return channel->second.outbounds;
}

std::vector<std::shared_ptr<OutboundSubscription>> SourceRegistry::outbounds() const {
  std::vector<std::shared_ptr<OutboundSubscription>> all;
  const std::lock_guard lock(mutex_);
  for (const auto& [bid, channel] : channels_) {
    all.insert(all.end(), channel.outbounds.begin(), channel.outbounds.end());
  }
  return all;
}

std::size_t SourceRegistry::outbound_count(bid_t bid) const {
  const std::lock_guard lock(mutex_);
  const auto channel = channels_.find(bid);
  return channel == channels_.end() ? 0 : channel->second.outbounds.size();
}

std::vector<SourceRegistry::Backlog> SourceRegistry::backlogs() const {
  std::vector<Backlog> found;
  const auto consider = [&](Backlog backlog) {
    if (!backlog.is_sent()) found.push_back(std::move(backlog));
  };
  const std::lock_guard lock(mutex_);
  for (const auto& [bid, channel] : channels_) {
    for (const Tap& tap : channel.taps) {
      if (const auto source = tap.source.lock()) consider({source, source->published().seq});
    }
  }
  for (const Removed& removed : removed_) {
    if (const auto source = removed.source.lock()) consider({source, removed.end_seq});
  }
  return found;
}

/// Forgets what is dead, seldom enough that the cost per change is constant.
void SourceRegistry::prune() {
  if (changes_until_prune_-- > 0) return;
  std::erase_if(removed_, [](const Removed& removed) {
    const auto source = removed.source.lock();
    return !source || Backlog{source, removed.end_seq}.is_sent();
  });
  changes_until_prune_ = 64 + removed_.size();
  for (auto it = channels_.begin(); it != channels_.end();) {
    Channel& channel = it->second;
    std::erase_if(channel.taps, [](const Tap& tap) { return tap.source.expired(); });
    changes_until_prune_ += channel.taps.size() + channel.outbounds.size();
    it = channel.taps.empty() && channel.outbounds.empty() ? channels_.erase(it) : std::next(it);
  }
}

}  // namespace rocketbufs::internal
