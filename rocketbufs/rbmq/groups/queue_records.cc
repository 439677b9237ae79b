#include "rbmq/groups/queue_records.h"

#include <algorithm>
#include <array>

#include "rbmq/records/big_endian.h"

namespace rbmq::internal::groups {
namespace {

constexpr std::uint64_t kQueueFormat = 1;
/// A group's id, a kind and an index. In the order of the keys, each record follows what it needs.
constexpr std::size_t kStateKeyBytes = 13;
constexpr std::uint8_t kInfoKind = 1;
constexpr std::uint8_t kEndKind = 2;
constexpr std::uint8_t kPageKind = 3;

// Far above what can be written, and far below what could overflow or exhaust memory.
constexpr std::uint64_t kMaxStoredPartition = 1 << 20;
constexpr std::uint64_t kMaxStoredNumber = std::uint64_t{1} << 61;
constexpr std::uint64_t kMaxStoredNameBytes = 255;

/// Reads the fields of a value. After the first bad one, it has failed and gives only zeros.
class ValueReader {
 public:
  explicit ValueReader(Bytes value) : at_(value.data()), end_(value.data() + value.size()) {}

  [[nodiscard]] bool has_more() const { return good_ && at_ != end_; }
  [[nodiscard]] bool is_complete() const { return good_ && at_ == end_; }

  template <class T>
  T number(std::uint64_t most = std::numeric_limits<T>::max()) {
    std::uint64_t value = 0;
    good_ = good_ && read_varint(at_, end_, value) && value <= most;
    return static_cast<T>(good_ ? value : 0);
  }

  std::string name() {
    const auto bytes = number<std::ptrdiff_t>(kMaxStoredNameBytes);
    good_ = good_ && bytes <= end_ - at_;
    if (!good_) return {};
    at_ += bytes;
    return std::string(rocketnet::text_of({at_ - bytes, at_}));
  }

 private:
  const std::byte* at_;
  const std::byte* const end_;
  bool good_ = true;
};

bool read_info(ValueReader& value, GroupInfo& info) {
  info.topic_id = value.number<TopicId>();
  info.max_deliveries = value.number<std::uint16_t>();
  info.phase = static_cast<GroupInfo::Phase>(value.number<std::uint8_t>(2));
  info.topic = value.name();
  info.name = value.name();
  info.dead_letter_topic = value.name();
  return value.is_complete();
}

bool read_end(ValueReader& value, std::uint32_t partition, AckState& acks) {
  const auto end = value.number<Offset>(kMaxStoredNumber);
  if (!value.is_complete() || partition > kMaxStoredPartition) return false;
  acks.restore_end(partition, end);
  return true;
}

bool read_page(ValueReader& value, std::uint32_t slot, AckState& acks) {
  const auto partition = value.number<std::uint32_t>();
  std::vector<Unfinished> records;
  for (Offset next = 0; value.has_more();) {
    if (next > static_cast<Offset>(kMaxStoredNumber)) return false;
    next += value.number<Offset>(kMaxStoredNumber);
    auto count = value.number<std::size_t>(AckState::kPageRecords - records.size());
    Attempts attempts;
    attempts.deliveries = value.number<std::uint16_t>();
    attempts.failures = value.number<std::uint16_t>();
    attempts.suspicions = value.number<std::uint8_t>();
    attempts.timeouts = value.number<std::uint8_t>();
    attempts.due = value.number<Millis>(kMaxStoredNumber);
    for (; count > 0; --count) records.push_back({next++, attempts});
  }
  return value.is_complete() && !records.empty() && slot < AckState::kMaxSlots &&
         acks.restore_page(slot, partition, std::move(records));
}

}  // namespace

void GroupWriter::start_record(std::uint8_t kind, std::uint32_t index) {
  std::array<std::byte, kStateKeyBytes> key{};
  store_big_endian(store_big_endian(store_big_endian(key.data(), group_), kind), index);
  starts_.push_back(bytes_.size());
  bytes_.append(rocketnet::text_of(key));
}

void GroupWriter::put_number(std::uint64_t number) {
  std::array<std::byte, kMaxVarintBytes> encoded{};
  bytes_.append(rocketnet::text_of({encoded.data(), write_varint(encoded.data(), number)}));
}

void GroupWriter::put_info(const GroupInfo& info) {
  start_record(kInfoKind, 0);
  put_number(kQueueFormat);
  put_number(info.topic_id);
  put_number(info.max_deliveries);
  put_number(static_cast<std::uint8_t>(info.phase));
  for (const std::string* const name : {&info.topic, &info.name, &info.dead_letter_topic}) {
    put_number(name->size());
    bytes_.append(*name);
  }
}

void GroupWriter::put_end(std::uint32_t partition, Offset end) {
  start_record(kEndKind, partition);
  put_number(kQueueFormat);
  put_number(end);
}

void GroupWriter::put_page(std::uint32_t slot, std::uint32_t partition,
                           std::span<const Unfinished> records) {
  start_record(kPageKind, slot);
  put_number(kQueueFormat);
  put_number(partition);
  Offset next = 0;
  for (std::size_t count = 0; !records.empty(); records = records.subspan(count)) {
    const Unfinished& first = records.front();
    count = 1;
    if (first.stage == Unfinished::Stage::kFinished) continue;
    while (count < records.size() && records[count].offset == records[count - 1].offset + 1 &&
           records[count].stage != Unfinished::Stage::kFinished &&
           records[count].attempts == first.attempts) {
      ++count;
    }
    put_number(first.offset - next);
    put_number(count);
    put_number(first.attempts.deliveries);
    put_number(first.attempts.failures);
    put_number(first.attempts.suspicions);
    put_number(first.attempts.timeouts);
    put_number(first.attempts.due);
    next = records[count - 1].offset + 1;
  }
}

void GroupWriter::erase_info() { start_record(kInfoKind, 0); }
void GroupWriter::erase_end(std::uint32_t partition) { start_record(kEndKind, partition); }
void GroupWriter::erase_page(std::uint32_t slot) { start_record(kPageKind, slot); }

std::vector<Record> GroupWriter::records() const {
  std::vector<Record> all(starts_.size());
  for (std::size_t i = 0; i < all.size(); ++i) {
    const std::size_t end = i + 1 < all.size() ? starts_[i + 1] : bytes_.size();
    const Bytes whole = rocketnet::bytes_of(bytes_).subspan(starts_[i], end - starts_[i]);
    all[i].key = whole.first(kStateKeyBytes);
    if (whole.size() > kStateKeyBytes) all[i].value = whole.subspan(kStateKeyBytes);
  }
  return all;
}

void GroupLoader::add(const Record& record) {
  std::string key(rocketnet::text_of(record.key.value_or(Bytes())));
  if (record.value) {
    latest_[std::move(key)] = {std::string(record.text()), ++added_};
  } else {
    latest_.erase(key);
  }
}

Outcome<std::vector<StoredGroup>> GroupLoader::groups() const {
  const auto damaged = [] {
    return refuse(Code::kCorruptMessage,
                  "the stored state of the queue groups is malformed; restore it from a backup");
  };
  std::vector<StoredGroup> all;
  std::map<GroupId, std::uint64_t> written;
  for (const auto& [key, latest] : latest_) {
    ValueReader value(rocketnet::bytes_of(latest.bytes));
    const auto format = value.number<std::uint64_t>();
    if (format > kQueueFormat) {
      return refuse(
          Code::kUnsupportedVersion,
          "a later release has stored the state of the queue groups; upgrade this broker");
    }
    if (format == 0 || key.size() != kStateKeyBytes) return damaged();
    const std::byte* const fields = rocketnet::bytes_of(key).data();
    const auto id = load_big_endian<GroupId>(fields);
    const auto kind = load_big_endian<std::uint8_t>(fields + sizeof id);
    const auto index = load_big_endian<std::uint32_t>(fields + sizeof id + sizeof kind);
    if (kind == kInfoKind) {
      all.push_back({{.id = id}, {}});
      written[id] = latest.number;
      if (index != 0 || !read_info(value, all.back().info)) return damaged();
      continue;
    }
    // What belongs to no group means nothing.
    if (all.empty() || all.back().info.id != id) continue;
    AckState& acks = all.back().acks;
    if (!(kind == kEndKind ? read_end(value, index, acks)
                           : kind == kPageKind && read_page(value, index, acks))) {
      return damaged();
    }
  }
  std::ranges::sort(all, std::greater(),
                    [&](const StoredGroup& group) { return written.at(group.info.id); });
  return all;
}

}  // namespace rbmq::internal::groups
