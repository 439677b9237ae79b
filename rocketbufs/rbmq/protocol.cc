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
  if (options.group.empty()) return {};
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
          .text = pattern + ' ' + options.group + ' ' + std::to_string(timeout_ms)};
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
  return request.check().map([&] { return request; });
}

void QueuedMessage::write(std::byte* to) const {
  using rocketnet::internal::put_bytes;
  Envelope head = envelope;
  head.topic_bytes = static_cast<std::uint16_t>(topic.size());
  put_bytes(put_bytes(put_bytes(to, encode(head)), rocketnet::bytes_of(topic)), bytes);
}

std::optional<QueuedMessage> QueuedMessage::parse(Bytes delivery) {
  const auto head = take<Envelope>(delivery);
  if (!head || head->topic_bytes > delivery.size()) return std::nullopt;
  return QueuedMessage{*head, rocketnet::text_of(delivery.first(head->topic_bytes)),
                       delivery.subspan(head->topic_bytes)};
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
  std::string& totals = messages.emplace_back(ControlMessage{Opcode::kDone}).text;
  for_each_total(report, [&](std::uint64_t total) { totals += rocketnet::text_of(encode(total)); });
  return messages;
}

bool add_to_report(Broker::Report& report, const ControlMessage& message) {
  Bytes rest = rocketnet::bytes_of(message.text);
  if (message.opcode == Opcode::kDone) {
    bool whole = true;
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
