#include "rbmq/log/producers.h"

#include <fmt/core.h>

#include <algorithm>

namespace rbmq::internal::log {

void ProducerRegistry::expire(Millis now) {
  // By default Kafka's clients give a batch up after two minutes, or five.
  constexpr Millis kRetryTime = Millis{6} * 60 * 1000;
  while (!entries_.empty()) {
    const Entry& oldest = entries_.front();
    const Millis kept_for = entries_.size() > limit_ ? kRetryTime : kDayMillis;
    if (oldest.producer.seen_at >= now - kept_for) {
      if (entries_.size() <= 8 * limit_) return;
      ++evictions_;
    }
    oldest.table->erase(oldest.producer.id);
  }
}

void ProducerRegistry::sort() {
  entries_.sort(
      [](const Entry& a, const Entry& b) { return a.producer.seen_at < b.producer.seen_at; });
}

Outcome<const Producer::Batch*> ProducerTable::check(const BatchHeader& batch) const {
  const auto found = by_id_.find(batch.producer_id);
  if (found == by_id_.end()) return nullptr;
  const Producer& producer = found->second->producer;
  if (batch.producer_epoch < producer.epoch) {
    return refuse(Code::kInvalidProducerEpoch,
                  fmt::format("producer {} has moved on from epoch {} to {}", producer.id,
                              batch.producer_epoch, producer.epoch));
  }
  const bool same_epoch = batch.producer_epoch == producer.epoch;
  for (std::size_t i = 0; same_epoch && i < producer.count; ++i) {
    const Producer::Batch& earlier = producer.batches[i];
    if (earlier.base_sequence == batch.base_sequence &&
        earlier.last_offset_delta == batch.last_offset_delta) {
      return &earlier;
    }
  }
  const std::int32_t expected = same_epoch ? producer.next_sequence : 0;
  if (batch.base_sequence == expected) return nullptr;
  return refuse(Code::kOutOfOrderSequenceNumber,
                fmt::format("producer {} has sent sequence number {} where {} is next", producer.id,
                            batch.base_sequence, expected));
}

void ProducerTable::note(const BatchHeader& batch, Millis now) {
  if (batch.producer_id < 0) return;
  Producer& producer = find_or_add(batch.producer_id);
  if (producer.epoch != batch.producer_epoch && producer.count > 0) {
    producer.forgotten_end = producer.batches[producer.count - 1].end_offset();
    producer.count = 0;
  } else if (producer.count == producer.batches.size()) {
    producer.forgotten_end = producer.batches.front().end_offset();
    std::shift_left(producer.batches.begin(), producer.batches.end(), 1);
    --producer.count;
  }
  producer.batches[producer.count++] = {batch.base_offset, batch.max_time, batch.base_sequence,
                                        batch.last_offset_delta};
  producer.epoch = batch.producer_epoch;
  producer.next_sequence =
      sequence_after(batch.base_sequence, std::int64_t{batch.last_offset_delta} + 1);
  producer.seen_at = now;
  registry_.expire(now);
}

void ProducerTable::truncate(Offset end) {
  for (auto next = by_id_.begin(); next != by_id_.end();) {
    Producer& producer = (next++)->second->producer;
    while (producer.count > 0 && producer.batches[producer.count - 1].end_offset() > end)
      producer.next_sequence = producer.batches[--producer.count].base_sequence;
    // More has gone than was remembered, so nothing says which number is next.
    if (producer.forgotten_end > end) erase(producer.id);
  }
}

void ProducerTable::clear() {
  while (!by_id_.empty()) erase(by_id_.begin()->first);
}

std::vector<Producer> ProducerTable::all() const {
  std::vector<Producer> producers;
  producers.reserve(by_id_.size());
  for (const auto& [id, entry] : by_id_) producers.push_back(entry->producer);
  return producers;
}

Producer& ProducerTable::find_or_add(std::int64_t id) {
  auto& entries = registry_.entries_;
  const auto [found, is_new] = by_id_.try_emplace(id);
  if (is_new) {
    found->second = entries.insert(entries.end(), {{.id = id}, this});
  } else {
    entries.splice(entries.end(), entries, found->second);
  }
  return found->second->producer;
}

void ProducerTable::erase(std::int64_t id) {
  const auto found = by_id_.find(id);
  registry_.entries_.erase(found->second);
  by_id_.erase(found);
}

}  // namespace rbmq::internal::log
