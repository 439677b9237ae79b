#pragma once

#include <map>
#include <string>
#include <vector>

#include "rbmq/common/outcome.h"
#include "rbmq/groups/ack_state.h"

// The records of the internal topic of queue groups. docs/rbmq-queues.md has the format.

namespace rbmq::internal::groups {

/// Random, and never 0. It tells a group from an earlier one of the same name.
using GroupId = std::uint64_t;

struct GroupInfo {
  /// What a coordinator that loads the group may assume.
  enum class Phase : std::uint8_t {
    kIdle = 0,     ///< It had no members.
    kDealing = 1,  ///< Any listed record may have been dealt, whatever its count says.
    kMoving = 2,   ///< The counts are exact, and its members will come back.
  };

  GroupId id = 0;
  TopicId topic_id = 0;
  std::string topic{};
  std::string name{};
  std::string dead_letter_topic{};
  std::uint16_t max_deliveries = 0;
  Phase phase = Phase::kIdle;
  friend bool operator==(const GroupInfo&, const GroupInfo&) = default;
};

struct StoredGroup {
  GroupInfo info;
  AckState acks;
};

/// Encodes one write of one group.
class GroupWriter final : public AckState::Sink {
 public:
  explicit GroupWriter(GroupId group) : group_(group) {}

  void put_info(const GroupInfo& info);
  void erase_info();
  void put_end(std::uint32_t partition, Offset end) override;
  void put_page(std::uint32_t slot, std::uint32_t partition,
                std::span<const Unfinished> records) override;
  void erase_end(std::uint32_t partition) override;
  void erase_page(std::uint32_t slot) override;

  /// They are valid until the writer changes.
  [[nodiscard]] std::vector<Record> records() const;

 private:
  void start_record(std::uint8_t kind, std::uint32_t index);
  void put_number(std::uint64_t number);

  GroupId group_;
  std::string bytes_;                ///< Each key, and then its value if it has one.
  std::vector<std::size_t> starts_;  ///< Of the keys.
};

/// Gathers the records of one partition of the topic. It is safe on any bytes.
class GroupLoader {
 public:
  void add(const Record& record);
  /// Those whose info was written last come first.
  /// Errors: kUnsupportedVersion (a later format), kCorruptMessage.
  [[nodiscard]] Outcome<std::vector<StoredGroup>> groups() const;

 private:
  struct Value {
    std::string bytes;
    std::uint64_t number = 0;  ///< Counts the records.
  };

  std::map<std::string, Value, std::less<>> latest_;
  std::uint64_t added_ = 0;
};

}  // namespace rbmq::internal::groups
