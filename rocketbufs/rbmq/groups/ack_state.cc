#include "rbmq/groups/ack_state.h"

#include <algorithm>

#include "base/check.h"

namespace rbmq::internal::groups {
namespace {

bool is_finished(const Unfinished& record) { return record.stage == Unfinished::Stage::kFinished; }

}  // namespace

std::vector<Offset> AckState::ends() const {
  std::vector<Offset> all(partitions_.empty() ? 0 : partitions_.rbegin()->first + 1, kUnread);
  for (const auto& [index, partition] : partitions_) all[index] = partition.end;
  return all;
}

AckState::Progress AckState::progress(std::uint32_t partition) const {
  const auto found = partitions_.find(partition);
  if (found == partitions_.end()) return {};
  Progress result{found->second.end, found->second.end, 0};
  for (const auto& [first, page] : found->second.pages) {
    if (result.unfinished == 0 && page.unfinished > 0)
      result.first_unfinished = std::ranges::find_if_not(page.records, is_finished)->offset;
    result.unfinished += page.unfinished;
  }
  return result;
}

AckState::Partition& AckState::touch(std::uint32_t partition) {
  Partition& found = partitions_[partition];
  found.index = partition;
  if (!std::exchange(found.changed, true)) changed_ends_.push_back(&found);
  return found;
}

void AckState::touch(Partition& partition, Pages::iterator page) {
  if (!std::exchange(page->second.changed, true)) changed_pages_.emplace_back(&partition, page);
}

Unfinished* AckState::add(Place place) {
  ROCKET_CHECK(can_add_);
  Partition& partition = touch(place.partition);
  if (place.offset < partition.end) return nullptr;
  partition.end = place.offset + 1;
  Pages& pages = partition.pages;
  if (pages.empty() || pages.rbegin()->second.records.size() == kPageRecords)
    pages.emplace_hint(pages.end(), place.offset, Page());
  const auto page = std::prev(pages.end());
  touch(partition, page);
  ++page->second.unfinished;
  ++size_;
  page->second.records.push_back({place.offset});
  return &page->second.records.back();
}

AckState::Found AckState::find(Place place) {
  const auto partition = partitions_.find(place.partition);
  if (partition == partitions_.end()) return {};
  auto page = partition->second.pages.upper_bound(place.offset);
  if (page == partition->second.pages.begin()) return {};
  std::vector<Unfinished>& records = (--page)->second.records;
  if (records.empty()) return {};
  // Most pages have no gaps.
  const auto guess = static_cast<std::size_t>(place.offset - records.front().offset);
  const auto record =
      guess < records.size() && records[guess].offset == place.offset
          ? records.begin() + static_cast<std::ptrdiff_t>(guess)
          : std::ranges::lower_bound(records, place.offset, {}, &Unfinished::offset);
  if (record == records.end() || record->offset != place.offset || is_finished(*record)) return {};
  touch(partition->second, page);
  return {&page->second, &*record};
}

Unfinished* AckState::edit(Place place) { return find(place).record; }

bool AckState::finish(Place place) {
  const Found found = find(place);
  if (found.record == nullptr) return false;
  found.record->stage = Unfinished::Stage::kFinished;
  --found.page->unfinished;
  --size_;
  return true;
}

void AckState::for_each(const std::function<bool(Place, Unfinished&)>& visit) {
  for (auto& [index, partition] : partitions_) {
    for (auto page = partition.pages.begin(); page != partition.pages.end(); ++page) {
      for (Unfinished& record : page->second.records) {
        if (!is_finished(record) && visit({index, record.offset}, record)) touch(partition, page);
      }
    }
  }
}

void AckState::set_end(std::uint32_t partition, Offset end) {
  Partition& found = touch(partition);
  can_add_ &= end >= found.end;
  found.end = end;
  for (auto page = found.pages.begin(); page != found.pages.end(); ++page) {
    std::vector<Unfinished>& records = page->second.records;
    for (; !records.empty() && records.back().offset >= end; records.pop_back()) {
      const std::size_t listed = is_finished(records.back()) ? 0 : 1;
      page->second.unfinished -= listed;
      size_ -= listed;
      touch(found, page);
    }
  }
}

void AckState::collect(Sink& sink) {
  for (Partition* const partition : changed_ends_) {
    partition->changed = false;
    sink.put_end(partition->index, partition->end);
  }
  changed_ends_.clear();
  can_add_ = true;

  // The slots that are freed now are taken first, which spares their tombstones.
  std::size_t erased_before = free_slots_.size();
  std::erase_if(changed_pages_, [&](const auto& changed) {
    const Page& page = changed.second->second;
    if (page.unfinished > 0) return false;
    if (page.slot != kNoSlot) free_slots_.push_back(page.slot);
    changed.first->pages.erase(changed.second);
    return true;
  });
  for (const auto& [partition, place] : changed_pages_) {
    Page& page = place->second;
    page.changed = false;
    if (page.slot == kNoSlot) {
      if (free_slots_.empty()) free_slots_.push_back(slots_++);
      page.slot = free_slots_.back();
      free_slots_.pop_back();
      erased_before = std::min(erased_before, free_slots_.size());
    }
    if (2 * page.unfinished <= page.records.size()) {
      std::erase_if(page.records, is_finished);
      page.records.shrink_to_fit();
    }
    sink.put_page(page.slot, partition->index, page.records);
  }
  changed_pages_.clear();
  for (const std::uint32_t slot : std::span(free_slots_).subspan(erased_before))
    sink.erase_page(slot);
  if (size_ == 0) {
    free_slots_ = std::vector<std::uint32_t>();
    slots_ = 0;
  }
}

void AckState::collect_erasure(Sink& sink) const {
  for (const auto& [index, partition] : partitions_) {
    sink.erase_end(index);
    for (const auto& [first, page] : partition.pages) {
      if (page.slot != kNoSlot) sink.erase_page(page.slot);
    }
  }
}

void AckState::restore_end(std::uint32_t partition, Offset end) {
  partitions_[partition] = {partition, end, false, {}};
}

bool AckState::restore_page(std::uint32_t slot, std::uint32_t partition,
                            std::vector<Unfinished> records) {
  const auto found = partitions_.find(partition);
  if (found == partitions_.end() || records.back().offset >= found->second.end) return false;
  Pages& pages = found->second.pages;
  const Offset first = records.front().offset;
  const auto next = pages.upper_bound(records.back().offset);
  if (next != pages.begin() && std::prev(next)->second.records.back().offset >= first) return false;
  for (; slots_ < slot; ++slots_) free_slots_.push_back(slots_);
  slots_ = slot + 1;
  const std::size_t count = records.size();
  size_ += count;
  pages.emplace_hint(next, first, Page{std::move(records), count, slot});
  return true;
}

}  // namespace rbmq::internal::groups
