#include "rbmq/protocol.h"

#include <array>
#include <charconv>

#include "base/codec.h"
#include "base/queue.h"
#include "rbmq/topic_names.h"

namespace rbmq::internal {
namespace {

using MessageHeader = std::array<std::uint32_t, 4>;
using rocketnet::internal::encode;
using rocketnet::internal::take;

constexpr std::size_t kEntryCounts = 6;

/// The start of a record's details. The key follows, and then each header's name and value. Each of
/// those is its length, or `kAbsent`, and its bytes.
struct DetailsHead {
  std::uint32_t bytes = 0;  ///< Of all the details.
  std::uint32_t partition = 0;
  Offset offset = 0;
  std::int64_t time_ms = 0;
  std::uint16_t has_time = 0;
  std::uint16_t has_value = 0;
  std::uint32_t headers = 0;
};
constexpr std::uint32_t kAbsent = UINT32_MAX;

std::byte* put_field(std::byte* to, const std::optional<Bytes>& field) {
  using rocketnet::internal::put_bytes;
  const std::uint32_t length = field ? static_cast<std::uint32_t>(field->size()) : kAbsent;
  return put_bytes(put_bytes(to, encode(length)), field.value_or(Bytes()));
}

bool take_field(Bytes& rest, std::optional<Bytes>& field) {
  const auto length = take<std::uint32_t>(rest);
  if (!length || (*length != kAbsent && *length > rest.size())) return false;
  if (*length == kAbsent) return true;
  field = rest.first(*length);
  rest = rest.subspan(*length);
  return true;
}

/// Applies `visit` to each total, in the order in which they travel.
template <class Report, class Visit>
void for_each_total(Report& report, const Visit& visit) {
  auto& all = report.totals;
  const auto each = [&](auto&... total) { (visit(total), ...); };
  each(report.entries_left_out, all.publishers, all.subscribers, all.topics, all.ring_bytes,
       all.messages_sent, all.bytes_sent, all.bytes_spliced, all.queued_bytes,
       all.full_subscriptions, all.messages_dropped, all.messages_redelivered, all.slow_disconnects,
       all.redis_clients, all.redis_published, all.redis_sent, all.refusing_groups,
       all.routing_bytes);
}

}  // namespace

ControlMessage ControlMessage::of_error(Opcode opcode, const Error& error) {
  return {.opcode = opcode,
          .value = static_cast<std::uint32_t>(error.code()),
          .text = std::string(error.message())};
}

Error ControlMessage::error() const {
  return rocketnet::internal::decode_error(value, rocketnet::bytes_of(text));
}

std::string to_bytes(const ControlMessage& message) {
  const MessageHeader words{static_cast<std::uint32_t>(message.opcode), message.request_id,
                            message.bid, message.value};
  return std::string(rocketnet::text_of(encode(words))) + message.text;
}

std::optional<ControlMessage> parse_control_message(Bytes bytes) {
  const auto words = take<MessageHeader>(bytes);
  if (!words) return std::nullopt;
  const auto [opcode, request_id, bid, value] = *words;
  return ControlMessage{static_cast<Opcode>(opcode), request_id, bid, value,
                        std::string(rocketnet::text_of(bytes))};
}

// Queues

Result<void> QueueRequest::check() const {
  if (auto valid = check_pattern(pattern); !valid) return valid;
  if (options.when_slow > WhenSlow::kDisconnect) {
    return fail(Errc::kInvalidArgument, "there is no such choice for a slow subscriber");
  }
  if (options.group.empty()) return only_announces ? check_topic(pattern) : Result<void>();
  if (only_announces) return fail(Errc::kInvalidArgument, "a group's member cannot be announced");
  if (!is_topic(options.group)) {
    return fail(
        Errc::kInvalidArgument,
        "a group's name is at most 255 bytes, with no white space, control character, * or >");
  }
  if (options.when_slow != WhenSlow::kBlock) {
    return fail(
        Errc::kInvalidArgument,
        "a group keeps each message until it is acknowledged, so it can only block when slow");
  }
  if (options.ack_timeout < Duration::zero())
    return fail(Errc::kInvalidArgument, "the ack-timeout must be 0, for none, or more");
  if (options.prefetch > 0 && options.prefetch <= kMaxPrefetch) return {};
  return fail(Errc::kInvalidArgument, "the prefetch must be from 1 to 4,096 messages");
}

ControlMessage QueueRequest::to_message(Opcode opcode) const {
  const auto timeout_ms =
      std::min<std::int64_t>(std::chrono::ceil<std::chrono::milliseconds>(
                                 std::min(options.ack_timeout, Duration::max() / 2))
                                 .count(),
                             UINT32_MAX);
  return {.opcode = opcode,
          .bid = static_cast<bid_t>(options.prefetch),
          .value = static_cast<std::uint32_t>(options.when_slow),
          .text = pattern + ' ' + options.group + ' ' + std::to_string(timeout_ms) +
                  (only_announces         ? " announce"
                   : options.with_records ? " records"
                                          : "")};
}

Result<QueueRequest> QueueRequest::parse(const ControlMessage& message) {
  std::string_view rest = message.text;
  const auto next_word = [&] {
    std::string word(rest.substr(0, rest.find(' ')));
    rest.remove_prefix(std::min(word.size() + 1, rest.size()));
    return word;
  };
  QueueRequest request{next_word(),
                       {.when_slow = static_cast<WhenSlow>(std::min(message.value, 255U)),
                        .group = next_word(),
                        .prefetch = message.bid}};
  std::uint32_t timeout_ms = 0;
  std::from_chars(rest.data(), rest.data() + rest.size(), timeout_ms);
  request.options.ack_timeout = std::chrono::milliseconds(timeout_ms);
  request.options.with_records = rest.ends_with(" records");
  request.only_announces = rest.ends_with(" announce");
  return request.check().map([&] { return request; });
}

void QueuedMessage::write(std::byte* to) const {
  using rocketnet::internal::put_bytes;
  Envelope head = envelope;
  head.topic_bytes = static_cast<std::uint16_t>(topic.size());
  head.has_details = details.empty() ? 0 : 1;
  to = put_bytes(put_bytes(to, encode(head)), rocketnet::bytes_of(topic));
  put_bytes(put_bytes(to, details), bytes);
}

std::optional<QueuedMessage> QueuedMessage::parse(Bytes delivery) {
  const auto head = take<Envelope>(delivery);
  if (!head || head->topic_bytes > delivery.size()) return std::nullopt;
  const std::string_view topic = rocketnet::text_of(delivery.first(head->topic_bytes));
  const Bytes rest = delivery.subspan(head->topic_bytes);
  if (head->has_details == 0) return QueuedMessage{*head, topic, rest};
  Bytes front = rest;
  const std::size_t bytes = take<std::uint32_t>(front).value_or(0);
  if (bytes < sizeof(DetailsHead) || bytes > rest.size()) return std::nullopt;
  return QueuedMessage{*head, topic, rest.subspan(bytes), rest.first(bytes)};
}

Bytes write_details(const StoredRecord& record, rocketnet::internal::ByteQueue& buffer) {
  std::size_t bytes = sizeof(DetailsHead) + sizeof kAbsent + record.key.value_or(Bytes()).size();
  for (const Header& header : record.headers)
    bytes += 2 * sizeof kAbsent + header.name.size() + header.value.value_or(Bytes()).size();
  const DetailsHead head{static_cast<std::uint32_t>(bytes),
                         record.partition,
                         record.offset,
                         record.time.value_or(Timestamp()).time_since_epoch().count(),
                         record.time.has_value(),
                         record.value.has_value(),
                         static_cast<std::uint32_t>(record.headers.size())};
  buffer.consume(buffer.size());
  std::byte* to = rocketnet::internal::put_bytes(buffer.extend(bytes), encode(head));
  to = put_field(to, record.key);
  for (const Header& header : record.headers)
    to = put_field(put_field(to, rocketnet::bytes_of(header.name)), header.value);
  return buffer.bytes();
}

std::optional<StoredRecord> read_details(const QueuedMessage& message,
                                         std::vector<Header>& headers) {
  Bytes rest = message.details;
  StoredRecord record;
  const auto head = take<DetailsHead>(rest);
  if (!head || !take_field(rest, record.key)) return std::nullopt;
  headers.clear();
  while (headers.size() < head->headers) {
    std::optional<Bytes> name;
    std::optional<Bytes> value;
    if (!take_field(rest, name) || !name || !take_field(rest, value)) return std::nullopt;
    headers.push_back({rocketnet::text_of(*name), value});
  }
  if (head->has_value != 0) record.value = message.bytes;
  if (head->has_time != 0) record.time = Timestamp(std::chrono::milliseconds(head->time_ms));
  record.headers = headers;
  record.topic = message.topic;
  record.partition = head->partition;
  record.offset = head->offset;
  return record;
}

// Reports

std::vector<ControlMessage> to_messages(const Broker::Report& report) {
  std::vector<ControlMessage> messages;
  for (const Broker::Entry& entry : report.entries) {
    const std::array<std::uint64_t, kEntryCounts> counts{entry.name.size(),    entry.publishers,
                                                         entry.subscribers,    entry.queued,
                                                         entry.unacknowledged, entry.dropped};
    messages.push_back(
        {.opcode = Opcode::kReportEntry,
         .text = std::string(rocketnet::text_of(encode(counts))) + entry.name + entry.group});
  }
  std::string& totals = messages
                            .emplace_back(ControlMessage{.opcode = Opcode::kDone,
                                                         .value = report.has_totals ? 0U : 1U})
                            .text;
  for_each_total(report, [&](std::uint64_t total) { totals += rocketnet::text_of(encode(total)); });
  return messages;
}

bool add_to_report(Broker::Report& report, const ControlMessage& message) {
  Bytes rest = rocketnet::bytes_of(message.text);
  if (message.opcode == Opcode::kDone) {
    bool whole = true;
    report.has_totals = message.value != 1;
    for_each_total(report, [&](auto& total) {
      const auto word = take<std::uint64_t>(rest);
      whole = whole && word;
      total = word.value_or(0);
    });
    return whole;
  }
  const auto counts = take<std::array<std::uint64_t, kEntryCounts>>(rest);
  if (message.opcode != Opcode::kReportEntry || !counts || counts->front() > rest.size())
    return false;
  const auto [name_bytes, publishers, subscribers, queued, unacknowledged, dropped] = *counts;
  const std::string_view names = rocketnet::text_of(rest);
  report.entries.push_back({std::string(names.substr(0, name_bytes)),
                            std::string(names.substr(name_bytes)), publishers, subscribers, queued,
                            unacknowledged, dropped});
  return true;
}

}  // namespace rbmq::internal
