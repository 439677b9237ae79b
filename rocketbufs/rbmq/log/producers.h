#pragma once

#include <array>
#include <list>
#include <map>
#include <vector>

#include "rbmq/log/partition_log.h"

// What a log remembers of its idempotent producers, so that it can drop their duplicates.

namespace rbmq::internal::log {

/// It is stored as it is.
struct Producer {
  struct Batch {
    Offset base_offset = 0;
    Millis max_time = -1;
    std::int32_t base_sequence = 0;
    std::int32_t last_offset_delta = 0;

    [[nodiscard]] Offset end_offset() const { return base_offset + last_offset_delta + 1; }
  };

  std::int64_t id = -1;
  Millis seen_at = 0;
  Offset forgotten_end = 0;  ///< Where the latest of its batches ends that `batches` has lost.
  std::int32_t next_sequence = 0;
  std::int16_t epoch = 0;
  std::uint16_t count = 0;
  /// The oldest first. Kafka's clients have at most this many in flight.
  std::array<Batch, 5> batches{};
};
static_assert(sizeof(Producer) == 152);

class ProducerTable;

/// Holds the producers of all a store's logs, so that their sum is bounded. It outlives the tables.
class ProducerRegistry {
 public:
  explicit ProducerRegistry(std::size_t limit) : limit_(limit) {}

  [[nodiscard]] std::size_t size() const { return entries_.size(); }
  /// How many were forgotten while they might still have sent a batch again.
  [[nodiscard]] std::uint64_t evictions() const { return evictions_; }
  /// Forgets those that have been silent for a day. Beyond the limit it forgets those that are past
  /// their retries, and beyond eight times the limit any, the longest silent first.
  void expire(Millis now);
  /// Restores the order after `ProducerTable::restore`.
  void sort();

 private:
  friend class ProducerTable;

  struct Entry {
    Producer producer;
    ProducerTable* table = nullptr;
  };

  std::size_t limit_;
  std::uint64_t evictions_ = 0;
  std::list<Entry> entries_;  ///< The longest silent first.
};

/// The producers of one log.
class ProducerTable {
 public:
  explicit ProducerTable(ProducerRegistry& registry) : registry_(registry) {}
  ProducerTable(const ProducerTable&) = delete;
  ProducerTable& operator=(const ProducerTable&) = delete;
  ~ProducerTable() { clear(); }

  /// Gives the earlier copy of a duplicate, and null for a batch that may be appended. A producer
  /// that is not known may start anywhere. Errors: kOutOfOrderSequenceNumber,
  /// kInvalidProducerEpoch.
  [[nodiscard]] Outcome<const Producer::Batch*> check(const BatchHeader& batch) const;
  /// Takes note of a batch that has its place in the log.
  void note(const BatchHeader& batch, Millis now);
  /// Forgets the batches that end after `end`.
  void truncate(Offset end);
  void clear();

  [[nodiscard]] std::vector<Producer> all() const;
  void restore(const Producer& producer) { find_or_add(producer.id) = producer; }

 private:
  friend class ProducerRegistry;

  /// Also makes it the last to expire.
  Producer& find_or_add(std::int64_t id);
  void erase(std::int64_t id);

  ProducerRegistry& registry_;
  std::map<std::int64_t, std::list<ProducerRegistry::Entry>::iterator> by_id_;
};

}  // namespace rbmq::internal::log
