#pragma once

#include <optional>
#include <string_view>
#include <unordered_map>

#include "rbmq/records/batch.h"

namespace rbmq::internal::kafka {

/// The batches of idempotent producers that one connection has been told to send again.
///
/// A log takes any sequence number from a producer that it does not know. So if a producer's first
/// batch is refused for a moment, those that are pipelined behind it must be refused too, or they
/// would get ahead of it. A needless refusal costs the producer one more try.
class RefusedBatches {
 public:
  void add(std::string_view topic, PartitionIndex partition, Bytes batch) {
    const auto stamp = stamp_of(topic, partition, batch);
    if (!stamp) return;
    if (last_.size() == kMaxEntries && !last_.contains(stamp->key)) last_.erase(last_.begin());
    last_[stamp->key] = stamp->sequence;
  }

  /// Whether `batch` comes after one that was refused. If not, its producer has begun to resend.
  [[nodiscard]] bool holds_back(std::string_view topic, PartitionIndex partition, Bytes batch) {
    const auto stamp = last_.empty() ? std::nullopt : stamp_of(topic, partition, batch);
    const auto refused = stamp ? last_.find(stamp->key) : last_.end();
    if (refused == last_.end()) return false;
    const std::int32_t ahead = sequence_after(stamp->sequence, -std::int64_t{refused->second});
    if (ahead > 0 && ahead < INT32_MAX / 2) return true;
    last_.erase(refused);
    return false;
  }

 private:
  static constexpr std::size_t kMaxEntries = 1024;

  struct Stamp {
    std::uint64_t key = 0;  ///< A hash of the partition, the producer and its epoch.
    std::int32_t sequence = 0;
  };

  [[nodiscard]] static std::optional<Stamp> stamp_of(std::string_view topic,
                                                     PartitionIndex partition, Bytes batch) {
    const auto header = read_batch_header(batch);
    if (!header || header->producer_id < 0) return {};
    std::uint64_t key = std::hash<std::string_view>()(topic);
    for (const std::int64_t part :
         {std::int64_t{partition}, header->producer_id, std::int64_t{header->producer_epoch}}) {
      key = key * 0x9e37'79b9'7f4a'7c15 + static_cast<std::uint64_t>(part);
    }
    return Stamp{key, header->base_sequence};
  }

  /// The sequence number of the last that was refused.
  std::unordered_map<std::uint64_t, std::int32_t> last_;
};

}  // namespace rbmq::internal::kafka
