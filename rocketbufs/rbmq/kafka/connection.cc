#include "rbmq/kafka/connection.h"

#include <fmt/core.h>

#include "base/scoped.h"
#include "rbmq/kafka/requests.h"

namespace rbmq::internal::kafka {
namespace {

constexpr std::size_t kFrameLengthBytes = 4;
/// A request's key, version and correlation id.
constexpr std::size_t kRequestPrefixBytes = 8;

constexpr std::size_t kMaxProduceFrameBytes = 100 * kMiB;
constexpr std::size_t kMaxOtherFrameBytes = 16 * kMiB;
constexpr std::size_t kMaxUnauthenticatedFrameBytes = 16 * kKiB;

constexpr std::size_t kMaxOpenCalls = 1024;
/// A few bytes of a compressed batch may take long to check, so a turn is bounded in time.
constexpr Duration kMaxTurn = std::chrono::milliseconds(2);

}  // namespace

Connection::Connection(rocketnet::internal::StreamServer& server, Context& context,
                       std::uint64_t id, rocketnet::internal::Fd socket, std::string peer,
                       std::string local_host)
    : StreamConnection(server, id, std::move(socket), std::move(peer)),
      context_(context),
      local_host_(std::move(local_host)),
      timer_(context.worker,
             [this] {
               timer_due_ = Time::max();
               resume();
             }),
      charge_(context.call_memory, rocketnet::internal::StreamBudget::kAllowanceBytes) {}

BrokerAddress Connection::address_of(BrokerId broker) const {
  const auto& brokers = context_.node.metadata().brokers;
  const auto found = brokers.find(broker);
  if (found == brokers.end()) return {};
  const replication::Endpoints& endpoints = found->second.endpoints;
  if (!found->second.alive || endpoints.kafka_host.empty()) return {};
  // In a cluster every broker must give the same answer, or clients would keep reconnecting.
  const bool as_reached = context_.guesses_host && brokers.size() == 1 && !local_host_.empty();
  return {broker, as_reached ? local_host_ : endpoints.kafka_host, endpoints.kafka_port};
}

// Requests

void Connection::run_requests() {
  if (running_) return;
  const rocketnet::internal::Scoped running(running_, true);
  const Time now = context_.worker.now();
  turn_ends_ = now + kMaxTurn;
  for (bool is_first = true;; is_first = false) {
    if (holds_request() && is_open()) set_holds_request(!calls_.back()->take_input(now));
    answer_calls(now);
    if (!may_run() || holds_request() || !may_parse()) break;
    if (!is_first && should_yield()) {
      resume();
      break;
    }
    if (sasl_ && sasl_->must_wait()) [[unlikely]] {
      wake_by(now + rocketnet::internal::GuessLimiter::kDelay, now);
      break;
    }
    if (!take_frame(now)) break;
  }
  set_owes_replies(!calls_.empty());
  set_timer(now);
}

void Connection::answer_calls(Time now) {
  const std::size_t unready = holds_request() ? 1 : 0;
  while (is_open() && calls_.size() > unready && calls_.front()->advance(now, input_has_ended())) {
    charge_.remove(calls_.pop()->held_bytes());
  }
}

bool Connection::take_frame(Time now) {
  const Bytes bytes = std::as_bytes(input().bytes());
  expected_bytes_ = kFrameLengthBytes + (bare_tokens_ ? 0 : kRequestPrefixBytes);
  if (bytes.size() >= kFrameLengthBytes) {
    const std::size_t length = load_big_endian<std::uint32_t>(bytes.data());
    const Bytes arrived = bytes.subspan(kFrameLengthBytes);
    if (!bare_tokens_ && length < kRequestPrefixBytes) {
      refuse_request({}, Code::kInvalidRequest, "its request is too short to have a header");
      return false;
    }
    if (bytes.size() >= expected_bytes_) {
      const Route* const route =
          bare_tokens_ ? nullptr : find_route(load_big_endian<std::int16_t>(arrived.data()));
      if (length > max_frame_bytes(route)) {
        refuse_request(
            arrived, Code::kMessageTooLarge,
            fmt::format("its request of {} bytes is above the limit of {}; check that it speaks "
                        "Kafka's protocol, with the port's settings for TLS and SASL",
                        length, rocketnet::format_size(max_frame_bytes(route))));
        return false;
      }
      if (arrived.size() >= length) {
        expected_bytes_ = 0;
        const Bytes frame = arrived.first(length);
        return bare_tokens_ ? take_bare_token(frame) : take_request(frame, now);
      }
      expected_bytes_ = kFrameLengthBytes + length;
    }
  }
  consume_request(0);
  return false;
}

std::size_t Connection::max_frame_bytes(const Route* route) const {
  if (!authenticated()) return kMaxUnauthenticatedFrameBytes;
  return route != nullptr && route->has(Route::kOverlaps) ? kMaxProduceFrameBytes
                                                          : kMaxOtherFrameBytes;
}

bool Connection::may_begin(const Route& route) {
  if (!calls_.empty()) {
    const auto& memory = context_.call_memory;
    const bool has_room = calls_.size() < kMaxOpenCalls &&
                          (!charge_.exceeds_allowance() || memory.used() < memory.limit() / 2);
    if (!calls_overlap_ || !route.has(Route::kOverlaps) || !has_room) return false;
  }
  return !output_is_full() || !wait_for_output(!route.has(Route::kLongReply));
}

bool Connection::take_request(Bytes frame, Time now) {
  // Clients turn to another broker only if this one seems to be down.
  if (context_.node.is_out_of_date()) {
    if (calls_.empty()) close_after_output();
    return false;
  }
  const auto key = load_big_endian<std::int16_t>(frame.data());
  const auto version = load_big_endian<Version>(&frame[2]);
  const Route* const route = find_route(key);
  if (route == nullptr || !route->api.versions.has(version)) {
    if (key != ApiVersions::kApi.key) {
      refuse_request(
          frame, Code::kUnsupportedVersion,
          fmt::format("request {} is not served in version {}; have the client ask "
                      "which versions are",
                      route ? std::string(route->api.name) : std::to_string(key), version));
      return false;
    }
    if (!calls_.empty()) return false;
    offer_versions(load_big_endian<std::int32_t>(&frame[4]));
    consume_request(kFrameLengthBytes + frame.size());
    return true;
  }
  if (!authenticated() && !route->has(Route::kBeforePassword)) {
    refuse_request(frame, Code::kIllegalSaslState,
                   "it gave no password; have it use SASL, with what `rocketnet password` prints");
    return false;
  }
  if (!may_begin(*route)) return false;

  note_request();
  ++context_.requests[static_cast<std::size_t>(key)];
  calls_overlap_ = route->has(Route::kOverlaps);
  auto call = std::make_unique<Call>(context_, *this, now);
  // A Produce is read where it lies. The others are small, and outlast the input.
  if (!route->start(*call, calls_overlap_ ? frame : bytes_of(call->arena().copy(text_of(frame))))) {
    refuse_request(frame, Code::kInvalidRequest,
                   fmt::format("its {} request of version {} is malformed, or has over {} items",
                               route->api.name, version, Codec::kMaxItems));
    return false;
  }
  consume_request(kFrameLengthBytes + frame.size());
  charge_.add(call->measure());
  if (charge_.exceeds_allowance() && context_.call_memory.left() == 0) call->expire();
  calls_.push(std::move(call));
  set_holds_request(true);
  return true;
}

// A client that is newer than the broker tries again with a version from this answer.
void Connection::offer_versions(std::int32_t correlation_id) {
  Arena arena;
  ApiVersions::Response response{Code::kUnsupportedVersion, served_apis(arena)};
  ByteQueue encoded;
  Codec codec(encoded);
  codec(correlation_id)(response);
  send_frame(encoded.bytes());
}

// No response has a shape that is known here. Any that starts with an error reads as that error,
// and any other is cut short, so none reads as a success.
void Connection::refuse_request(Bytes frame, Code code, std::string_view why) {
  if (!calls_.empty()) return;  // It is looked at again once those have been answered.
  if (frame.size() >= kRequestPrefixBytes && !bare_tokens_) {
    std::array<std::byte, 6> encoded{};
    store_big_endian(rocketnet::internal::put_bytes(encoded.data(), frame.subspan(4, 4)),
                     static_cast<std::int16_t>(code));
    send_frame(encoded);
  }
  note_protocol_error(why);
}

// The timer is left running when a call ends, since the next one's deadline is usually later.
void Connection::set_timer(Time now) {
  if (calls_.empty()) return;
  Time due = calls_.front()->deadline();
  if (holds_request()) due = std::min(due, calls_.back()->deadline());
  wake_by(due, now);
}

void Connection::wake_by(Time due, Time now) {
  if (due >= timer_due_) return;
  timer_due_ = due;
  timer_.start(std::max(due, now) - now);
}

void Connection::on_closing() {
  calls_ = {};
  charge_.resize(0);
  set_holds_request(false);
  set_owes_replies(false);
  reserve_output(0);
}

// Responses

void Connection::send_frame(Bytes encoded, std::span<const Codec::Gap> gaps,
                            std::span<const log::Slice> slices) {
  if (!is_open()) return;
  std::size_t length = encoded.size();
  for (const Codec::Gap& gap : gaps) length += gap.bytes;
  store_big_endian(reply_buffer().extend(kFrameLengthBytes), static_cast<std::uint32_t>(length));
  std::size_t sent = 0;
  auto slice = slices.begin();
  for (const Codec::Gap& gap : gaps) {
    reply_buffer().append(encoded.subspan(sent, gap.position - sent));
    sent = gap.position;
    for (std::size_t filled = 0; filled < gap.bytes; filled += slice++->bytes.size()) {
      reply_borrowed(text_of(slice->bytes), slice->owner, {slice->descriptor, slice->file_offset});
    }
  }
  reply_buffer().append(encoded.subspan(sent));
}

// SASL

void Connection::begin_sasl(std::unique_ptr<SaslExchange> exchange, bool bare_tokens) {
  sasl_ = std::move(exchange);
  bare_tokens_ = bare_tokens;
}

Outcome<std::string> Connection::take_token(Text token) {
  if (!sasl_) return refuse(Code::kIllegalSaslState, "no SASL handshake is under way");
  SaslExchange::Step step = sasl_->take(token);
  if (!step.is_last) return std::move(step.token);
  begin_sasl(nullptr, false);
  const Result<void> admitted = authenticate(step.password);
  if (admitted) return std::move(step.token);
  return refuse(
      Code::kSaslAuthenticationFailed,
      fmt::format("Authentication failed: {}{}", admitted.error().message(), step.advice));
}

bool Connection::take_bare_token(Bytes frame) {
  const Outcome<std::string> answer = take_token(text_of(frame));
  consume_request(kFrameLengthBytes + frame.size());
  if (answer) {
    send_frame(bytes_of(*answer));
  } else {
    close_after_output();
  }
  return answer.has_value();
}

}  // namespace rbmq::internal::kafka
