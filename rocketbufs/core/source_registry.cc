#include "core/source_registry.h"

#include <algorithm>

namespace rocketbufs::internal {

bool SourceRegistry::add_source(bid_t bid, const std::shared_ptr<Source>& source,
                                bool keep_for_first, std::shared_ptr<void> token) {
  const std::lock_guard lock(mutex_);
  prune();
  BufferEntry& buffer = buffers_[bid];
  if (std::ranges::any_of(buffer.sources, [&](const SourceEntry& entry) {
        return entry.source.lock() == source;
      })) {
    return false;
  }
  buffer.sources.push_back({source, std::move(token)});
  if (keep_for_first && buffer.outbounds.empty()) source->keep_for_first_reader(true);
  for (const auto& outbound : buffer.outbounds) outbound->add_source(source, &buffer);
  return true;
}

bool SourceRegistry::remove_source(bid_t bid, const std::shared_ptr<Source>& source) {
  const std::lock_guard lock(mutex_);
  prune();
  const auto buffer = buffers_.find(bid);
  const auto matches = [&](const SourceEntry& entry) { return entry.source.lock() == source; };
  if (buffer == buffers_.end() || std::erase_if(buffer->second.sources, matches) == 0) return false;
  source->stop_readers(&buffer->second);
  if (buffer->second.outbounds.empty()) source->keep_for_first_reader(false);
  removed_.push_back({source, source->published().seq});
  return true;
}

void SourceRegistry::clear_sources() {
  const std::lock_guard lock(mutex_);
  for (auto& [bid, buffer] : buffers_) {
    for (const SourceEntry& entry : std::exchange(buffer.sources, {})) {
      if (const auto source = entry.source.lock()) source->keep_for_first_reader(false);
    }
  }
}

void SourceRegistry::add_outbound(bid_t bid,
                                  const std::shared_ptr<OutboundSubscription>& outbound) {
  const std::lock_guard lock(mutex_);
  prune();
  BufferEntry& buffer = buffers_[bid];
  buffer.outbounds.push_back(outbound);
  for (const SourceEntry& entry : buffer.sources) {
    if (const auto source = entry.source.lock()) outbound->add_source(source, &buffer);
  }
}

void SourceRegistry::remove_outbound(bid_t bid,
                                     const std::shared_ptr<OutboundSubscription>& outbound) {
  const std::lock_guard lock(mutex_);
  if (const auto buffer = buffers_.find(bid); buffer != buffers_.end())
    std::erase(buffer->second.outbounds, outbound);
}

void SourceRegistry::forget_outbounds(bid_t bid) {
  const std::lock_guard lock(mutex_);
  if (const auto buffer = buffers_.find(bid); buffer != buffers_.end())
    buffer->second.outbounds.clear();
}

std::vector<std::shared_ptr<OutboundSubscription>> SourceRegistry::outbounds_of(bid_t bid) const {
  const std::lock_guard lock(mutex_);
  const auto buffer = buffers_.find(bid);
  if (buffer == buffers_.end()) return {};
  return buffer->second.outbounds;
}

std::vector<std::shared_ptr<OutboundSubscription>> SourceRegistry::outbounds() const {
  std::vector<std::shared_ptr<OutboundSubscription>> all;
  const std::lock_guard lock(mutex_);
  for (const auto& [bid, buffer] : buffers_) {
    all.insert(all.end(), buffer.outbounds.begin(), buffer.outbounds.end());
  }
  return all;
}

std::size_t SourceRegistry::outbound_count(bid_t bid) const {
  const std::lock_guard lock(mutex_);
  const auto buffer = buffers_.find(bid);
  return buffer == buffers_.end() ? 0 : buffer->second.outbounds.size();
}

std::vector<SourceRegistry::Backlog> SourceRegistry::backlogs() const {
  std::vector<Backlog> found;
  const auto consider = [&](Backlog backlog) {
    if (!backlog.is_sent()) found.push_back(std::move(backlog));
  };
  const std::lock_guard lock(mutex_);
  for (const auto& [bid, buffer] : buffers_) {
    for (const SourceEntry& entry : buffer.sources) {
      if (const auto source = entry.source.lock()) consider({source, source->published().seq});
    }
  }
  for (const RemovedSource& removed : removed_) {
    if (const auto source = removed.source.lock()) consider({source, removed.end_seq});
  }
  return found;
}

/// Removes dead entries, seldom enough that the cost per change is constant.
void SourceRegistry::prune() {
  if (changes_until_prune_-- > 0) return;
  std::erase_if(removed_, [](const RemovedSource& removed) {
    const auto source = removed.source.lock();
    return !source || Backlog{source, removed.end_seq}.is_sent();
  });
  changes_until_prune_ = 64 + removed_.size();
  for (auto it = buffers_.begin(); it != buffers_.end();) {
    BufferEntry& buffer = it->second;
    std::erase_if(buffer.sources, [](const SourceEntry& entry) { return entry.source.expired(); });
    changes_until_prune_ += buffer.sources.size() + buffer.outbounds.size();
    it = buffer.sources.empty() && buffer.outbounds.empty() ? buffers_.erase(it) : std::next(it);
  }
}

}  // namespace rocketbufs::internal
