#include "rbmq/groups/queue_protocol.h"

#include <fmt/core.h>

#include "base/check.h"
#include "rbmq/replication/metadata.h"
#include "rocketnet/log.h"

namespace rbmq::internal::groups {
namespace {

using rocketnet::internal::encode;
using rocketnet::internal::put_bytes;
using rocketnet::internal::take_into;

struct RequestHead {
  std::uint64_t known_group = 0;
  std::uint64_t member = 0;
  std::int64_t ack_timeout_ns = 0;
  std::int64_t from_value = 0;
  std::uint32_t max_deliveries = 0;
  std::uint16_t prefetch = 0;
  StartPosition::Kind from_kind{};
  QueueRequest::Kind kind{};
};

struct HeaderLengths {
  std::int32_t name = 0;
  std::int32_t value = -1;
};

void append_text(std::string& to, std::string_view text) {
  to.append(rocketnet::text_of(encode(static_cast<std::int32_t>(text.size())))).append(text);
}

/// A negative length stands for no bytes at all.
inline bool take_bytes(Bytes& from, std::int32_t length, std::optional<Bytes>& taken) {
  taken.reset();
  if (length < 0) return true;
  if (static_cast<std::size_t>(length) > from.size()) return false;
  taken = from.first(length);
  from = from.subspan(length);
  return true;
}

bool take_text(Bytes& from, std::string& text) {
  std::int32_t length = 0;
  std::optional<Bytes> taken;
  if (!take_into(from, length) || !take_bytes(from, length, taken) || !taken) return false;
  text = rocketnet::text_of(*taken);
  return true;
}

inline std::int32_t length_of(const std::optional<Bytes>& bytes) {
  return bytes ? static_cast<std::int32_t>(bytes->size()) : -1;
}

/// The rule is that of the groups that live in memory.
bool is_group_name(std::string_view name) {
  constexpr std::size_t kMaxBytes = 255;
  return !name.empty() && name.size() <= kMaxBytes &&
         std::ranges::none_of(
             name, [](unsigned char c) { return c <= ' ' || c == 0x7f || c == '*' || c == '>'; });
}

Outcome<void> check_settings(const QueueGroupOptions& settings, std::string_view topic) {
  if (settings.max_deliveries > kMaxMaxDeliveries) {
    return refuse(
        Code::kInvalidRequest,
        fmt::format("max_deliveries may be at most {}, or 0 for no limit", kMaxMaxDeliveries));
  }
  if (settings.from.kind > StartPosition::Kind::kTime || settings.from.value < 0)
    return refuse(Code::kInvalidRequest, "a group cannot start at a negative offset or time");
  const std::string& dead = settings.dead_letter_topic;
  if (dead.empty()) return {};
  if (dead == topic || dead.starts_with("__")) {
    return refuse(Code::kInvalidTopic,
                  "the dead-letter topic must be neither the group's own nor an internal one");
  }
  return replication::check_stored_topic_name(dead).map_error([](Refusal why) {
    why.message.insert(0, "the dead-letter topic: ");
    return why;
  });
}

}  // namespace

Outcome<void> check_request(const QueueRequest& request) {
  if (request.kind > QueueRequest::Kind::kDiscard)
    return refuse(Code::kInvalidRequest, "the broker does not know this request; upgrade it");
  if (auto named = replication::check_stored_topic_name(request.topic); !named) return named;
  if (!is_group_name(request.group)) {
    return refuse(Code::kInvalidGroupId,
                  "a group's name has 1 to 255 bytes, and no space, control character, * or >");
  }
  if (request.prefetch < 1 || request.prefetch > kMaxQueuePrefetch) {
    return refuse(Code::kInvalidRequest,
                  fmt::format("the prefetch must be from 1 to {}", kMaxQueuePrefetch));
  }
  if (request.ack_timeout < Duration::zero())
    return refuse(Code::kInvalidRequest, "ack_timeout cannot be negative; give 0 for no limit");
  return check_settings(request.settings, request.topic);
}

std::string encode_request(const QueueRequest& request) {
  const RequestHead head{request.known_group,
                         request.member,
                         request.ack_timeout.count(),
                         request.settings.from.value,
                         request.settings.max_deliveries,
                         static_cast<std::uint16_t>(request.prefetch),
                         request.settings.from.kind,
                         request.kind};
  std::string bytes(rocketnet::text_of(encode(head)));
  append_text(bytes, request.topic);
  append_text(bytes, request.group);
  append_text(bytes, request.settings.dead_letter_topic);
  return bytes;
}

Outcome<QueueRequest> decode_request(Bytes bytes) {
  RequestHead head;
  QueueRequest request;
  if (!take_into(bytes, head) || !take_text(bytes, request.topic) ||
      !take_text(bytes, request.group) || !take_text(bytes, request.settings.dead_letter_topic)) {
    return refuse(Code::kInvalidRequest, "a request about a queue group was malformed");
  }
  request.kind = head.kind;
  request.settings.from = {head.from_kind, head.from_value};
  request.settings.max_deliveries = head.max_deliveries;
  request.known_group = head.known_group;
  request.member = head.member;
  request.prefetch = head.prefetch;
  request.ack_timeout = Duration(head.ack_timeout_ns);
  return check_request(request).map([&] { return std::move(request); });
}

std::string encode_directory(const Directory& directory) {
  std::string bytes(rocketnet::text_of(encode(directory.self)));
  bytes.append(rocketnet::text_of(encode(directory.coordinator)));
  for (const auto& [id, address] : directory.addresses)
    append_text(bytes.append(rocketnet::text_of(encode(id))), address);
  return bytes;
}

std::optional<Directory> decode_directory(Bytes bytes) {
  Directory directory;
  if (!take_into(bytes, directory.self) || !take_into(bytes, directory.coordinator)) return {};
  for (BrokerId id = kNoBroker; !bytes.empty();) {
    if (!take_into(bytes, id) || !take_text(bytes, directory.addresses[id])) return {};
  }
  return directory;
}

std::size_t RecordQueue::bytes_for(const StoredRecord& record) {
  std::size_t total =
      sizeof(RecordHead) + (record.key ? record.key->size() : 0) + record.text().size();
  for (const Header& header : record.headers)
    total += sizeof(HeaderLengths) + header.name.size() + (header.value ? header.value->size() : 0);
  return total;
}

void RecordQueue::push(const StoredRecord& record, const Attempts& attempts) {
  const RecordHead head{record.offset,
                        record.time ? record.time->time_since_epoch().count() : -1,
                        record.partition,
                        static_cast<std::uint32_t>(bytes_for(record)),
                        length_of(record.key),
                        length_of(record.value),
                        static_cast<std::uint32_t>(record.headers.size()),
                        attempts.deliveries,
                        attempts.failures};
  std::byte* at = put_bytes(bytes_.extend(head.bytes), encode(head));
  at = put_bytes(put_bytes(at, record.key.value_or(Bytes())), record.value.value_or(Bytes()));
  for (const Header& header : record.headers) {
    const HeaderLengths lengths{static_cast<std::int32_t>(header.name.size()),
                                length_of(header.value)};
    at = put_bytes(put_bytes(at, encode(lengths)), rocketnet::bytes_of(header.name));
    at = put_bytes(at, header.value.value_or(Bytes()));
  }
  ++count_;
}

bool RecordQueue::push_received(Bytes run) {
  bytes_.append(run);
  std::size_t added = 0;
  StoredRecord record;
  for (Bytes rest = bytes().last(run.size()); !rest.empty(); ++added) {
    const std::size_t length =
        rest.size() < sizeof(RecordHead) ? 0 : head_at(bytes().size() - rest.size()).bytes;
    if (length > rest.size() || !read(rest.first(length), record)) {
      bytes_.retract(run.size());
      return false;
    }
    rest = rest.subspan(length);
  }
  count_ += added;
  return true;
}

bool RecordQueue::read(Bytes whole, StoredRecord& record) {
  constexpr std::uint32_t kMaxHeaders = 1 << 16;
  RecordHead head;
  if (!take_into(whole, head) || head.header_count > kMaxHeaders ||
      !take_bytes(whole, head.key_bytes, record.key) ||
      !take_bytes(whole, head.value_bytes, record.value)) {
    return false;
  }
  headers_.clear();
  while (headers_.size() < head.header_count) {
    HeaderLengths lengths;
    std::optional<Bytes> name;
    std::optional<Bytes> value;
    if (!take_into(whole, lengths) || !take_bytes(whole, lengths.name, name) || !name ||
        !take_bytes(whole, lengths.value, value)) {
      return false;
    }
    headers_.push_back({rocketnet::text_of(*name), value});
  }
  record.headers = headers_;
  record.time = Timestamp(std::chrono::milliseconds(head.time));
  record.partition = head.partition;
  record.offset = head.offset;
  return whole.empty();
}

void RecordQueue::read_front(StoredRecord& record) {
  ROCKET_CHECK(read(bytes().first(head_at(0).bytes), record));
}

void RecordQueue::pop(std::size_t records, std::size_t their_bytes) {
  constexpr std::size_t kKeptBytes = 16 * kMiB;
  count_ -= records;
  bytes_.consume(their_bytes);
  if (bytes_.allocated_bytes() > kKeptBytes && bytes_.size() < bytes_.allocated_bytes() / 8)
    bytes_.shrink();
}

void RecordQueue::trim() {
  if (empty()) headers_ = std::vector<Header>();
  if (bytes_.size() < bytes_.allocated_bytes() / 4) bytes_.shrink();
}

}  // namespace rbmq::internal::groups
