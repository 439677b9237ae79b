#include "rbmq/common/message_link.h"

#include <array>

#include "base/check.h"
#include "base/codec.h"

namespace rbmq::internal {

using rocketnet::Op;
using rocketnet::internal::ByteBudget;
using rocketnet::internal::encode;
using rocketnet::internal::take;

enum class MessageLink::Kind : std::uint16_t {
  kWelcome = 1,      ///< The service has taken the connection.
  kMessage = 2,      ///< The payload, or its last part, follows the head.
  kPart = 3,         ///< An earlier part of the next message's payload.
  kInRing = 4,       ///< The payload is the next `value` bytes of the ring.
  kRingOffer = 5,    ///< The head is a `RemoteRegion`.
  kRingCredit = 6,   ///< `value` bytes of the ring have been consumed in all.
  kRingRelease = 7,  ///< The sender will not write to the ring again.
};

struct MessageLink::Frame {
  Kind kind{};
  std::uint16_t type = 0;
  std::uint32_t head_bytes = 0;
  std::uint64_t value = 0;
};

namespace {

constexpr std::size_t kLinkRingBytes = 4 * kMiB;
/// Below this, a copy costs less than a second operation.
constexpr std::size_t kLongPayloadBytes = 8 * kKiB;
constexpr std::size_t kPartBytes = rocketnet::kMaxSendBytes / 2;
constexpr Duration kRingIdleTime = std::chrono::seconds(5);

rocketnet::Failure malformed_frame() {
  return fail(Errc::kProtocol, "a message about a stored topic was malformed or out of place");
}

}  // namespace

/// One `dial`. A broker deals its callers among its workers, of which only one has the stored
/// topics. The others hang up with kWouldBlock, and the call is made again.
class MessageLink::Dialing final : public Handler, public std::enable_shared_from_this<Dialing> {
 public:
  Dialing(Worker& worker, std::string address, rocketnet::ConnectOptions connect,
          const Options& options, std::function<void(Dialed)> done)
      : worker_(worker),
        address_(std::move(address)),
        connect_(std::move(connect)),
        options_(options),
        done_(std::move(done)),
        timer_(worker, [this] {
          finish(fail(Errc::kTimeout, "the broker took the connection, but does not answer"));
        }) {}

  void attempt() {
    worker_.connect(address_, connect_,
                    [weak = weak_from_this()](Result<rocketnet::Connection> connection) {
                      if (const auto self = weak.lock()) self->await_welcome(std::move(connection));
                    });
  }

 private:
  static constexpr unsigned kMaxAttempts = 1000;

  void await_welcome(Result<rocketnet::Connection> connection) {
    if (!connection) return retry_or_fail(connection.error());
    link_.reset(new MessageLink(worker_, std::move(*connection), options_));
    link_->set_handler(*this);
    link_->on_welcome_ = [this] { finish(std::move(link_)); };
    timer_.start(connect_.network.hello_timeout);
  }

  void retry_or_fail(const Error& why) {
    if (why.code() != Errc::kWouldBlock || ++attempts_ == kMaxAttempts) return finish(fail(why));
    timer_.cancel();
    link_.reset();
    attempt();
  }

  void finish(Dialed outcome) {
    const auto self = shared_from_this();
    timer_.cancel();
    link_.reset();
    std::exchange(done_, nullptr)(std::move(outcome));
  }

  void on_message(std::uint16_t /*type*/, Bytes /*head*/, Bytes /*payload*/) override {}
  void on_closed(const Error& why) override { retry_or_fail(why); }

  Worker& worker_;
  const std::string address_;
  const rocketnet::ConnectOptions connect_;
  const Options options_;
  std::function<void(Dialed)> done_;
  unsigned attempts_ = 0;
  std::unique_ptr<MessageLink> link_;
  rocketnet::Timer timer_;
};

Pending MessageLink::dial(Worker& worker, std::string address, rocketnet::ConnectOptions connect,
                          const Options& options, std::function<void(Dialed)> done) {
  const auto dialing = std::make_shared<Dialing>(worker, std::move(address), std::move(connect),
                                                 options, std::move(done));
  dialing->attempt();
  return dialing;
}

std::unique_ptr<MessageLink> MessageLink::accept(Worker& worker, rocketnet::Connection connection,
                                                 const Options& options) {
  std::unique_ptr<MessageLink> link(new MessageLink(worker, std::move(connection), options));
  link->send_frame({Kind::kWelcome});
  return link;
}

MessageLink::MessageLink(Worker& worker, rocketnet::Connection connection, const Options& options)
    : options_(options),
      idle_check_(worker, [this] { release_ring_if_idle(); }),
      connection_(std::move(connection)) {
  if (options.budget != nullptr) {
    parts_charge_ = ByteBudget::Charge(*options.budget);
    ring_charge_ = ByteBudget::Charge(*options.budget);
  }
  connection_.set_handler(this);
}

MessageLink::~MessageLink() = default;

void MessageLink::close(const Error& why) {
  connection_.close(why);
  unsent_ = {};
  unsent_bytes_ = 0;
  lent_ = {};
}

// Sending

void MessageLink::send(std::uint16_t type, Bytes head, Bytes payload,
                       const std::shared_ptr<const void>& owner) {
  ROCKET_CHECK(head.size() <= kMaxHeadBytes);
  if (owner && payload.size() >= kLongPayloadBytes && write_to_ring(type, head, payload, owner))
    return;
  for (; payload.size() > kPartBytes; payload = payload.subspan(kPartBytes))
    send_frame({Kind::kPart}, {}, payload.first(kPartBytes), owner);
  send_frame({Kind::kMessage, type}, head, payload, owner);
}

bool MessageLink::ask_for_room(std::size_t payload_bytes) {
  if (!unsent_.empty()) return false;
  // The peer keeps back less than an eighth of the credit, so room for half always comes.
  if (!peer_ring_ || payload_bytes < kLongPayloadBytes || payload_bytes > peer_ring_->bytes / 2 ||
      written_ - credited_ + payload_bytes <= peer_ring_->bytes) {
    return true;
  }
  awaits_credit_ = true;
  return false;
}

Bytes MessageLink::encode_frame(const Frame& frame, Bytes head) {
  Frame sized = frame;
  sized.head_bytes = static_cast<std::uint32_t>(head.size());
  frame_.assign(rocketnet::text_of(encode(sized))).append(rocketnet::text_of(head));
  return rocketnet::bytes_of(frame_);
}

void MessageLink::send_frame(const Frame& frame, Bytes head, Bytes payload,
                             const std::shared_ptr<const void>& owner) {
  if (connection_.error()) return;
  const Bytes encoded = encode_frame(frame, head);
  if (unsent_.empty() && connection_.post(Op::send(encoded, payload))) return;
  unsent_bytes_ += encoded.size() + payload.size();
  if (owner) return unsent_.push({frame_, payload, owner});
  unsent_.push({frame_ + std::string(rocketnet::text_of(payload)), {}, nullptr});
}

bool MessageLink::write_to_ring(std::uint16_t type, Bytes head, Bytes payload,
                                const std::shared_ptr<const void>& owner) {
  if (!peer_ring_ || !unsent_.empty() || written_ - credited_ + payload.size() > peer_ring_->bytes)
    return false;
  const std::array ops{
      Op::write(payload, peer_ring_->at(written_ % peer_ring_->bytes)).unconfirmed(),
      Op::send(encode_frame({Kind::kInRing, type, 0, payload.size()}, head))};
  const auto ticket = connection_.post(ops);
  if (!ticket) return false;
  written_ += payload.size();
  if (connection_.completed() < *ticket - 1) lent_.push({*ticket - 1, owner});
  return true;
}

void MessageLink::release_ring_if_idle() {
  if (std::exchange(written_at_last_check_, written_) != written_ || awaits_credit_)
    return idle_check_.start(kRingIdleTime);
  peer_ring_.reset();
  send_frame({Kind::kRingRelease});
}

void MessageLink::on_completed(rocketnet::Ticket ticket) {
  while (!lent_.empty() && lent_.front().ticket <= ticket) (void)lent_.pop();
  const bool was_full = !unsent_.empty();
  while (!unsent_.empty()) {
    const Unsent& next = unsent_.front();
    if (!connection_.post(Op::send(rocketnet::bytes_of(next.frame), next.payload))) break;
    unsent_bytes_ -= next.frame.size() + next.payload.size();
    (void)unsent_.pop();
  }
  const std::weak_ptr<void> alive = alive_;
  if (was_full && unsent_.empty()) handler_->on_room();
  if (!alive.expired() && !connection_.error()) handler_->on_completed(ticket);
}

// Receiving

void MessageLink::on_message(Bytes message) {
  const auto frame = take<Frame>(message);
  const Result<void> taken =
      frame && frame->head_bytes <= std::min(message.size(), kMaxHeadBytes)
          ? receive(*frame, message.first(frame->head_bytes), message.subspan(frame->head_bytes))
          : malformed_frame();
  if (taken) return;
  const Error why =
      on_welcome_ ? Error(Errc::kProtocol, "it is not a broker of stored topics; check the address")
                  : taken.error();
  close(why);
  handler_->on_closed(why);
}

/// It has not called the handler if it fails.
Result<void> MessageLink::receive(const Frame& frame, Bytes head, Bytes payload) {
  if ((frame.kind == Kind::kWelcome) != static_cast<bool>(on_welcome_)) return malformed_frame();
  switch (frame.kind) {
    case Kind::kWelcome:
      std::exchange(on_welcome_, nullptr)();
      return {};
    case Kind::kPart:
      return add_part(payload);
    case Kind::kMessage:
      if (payload.size() >= kLongPayloadBytes && ++long_payloads_ % 4 == 0) offer_ring();
      if (parts_.empty() && payload.size() <= options_.max_payload_bytes) {
        handler_->on_message(frame.type, head, payload);
        return {};
      }
      return add_part(payload).map([&] {
        const auto whole = std::exchange(parts_, {});
        parts_charge_.resize(0);
        handler_->on_message(frame.type, head, whole.bytes());
      });
    case Kind::kInRing:
      return receive_from_ring(frame, head);
    case Kind::kRingOffer:
      if (peer_ring_) return malformed_frame();
      peer_ring_ = take<rocketnet::RemoteRegion>(head);
      written_ = credited_ = written_at_last_check_ = 0;
      if (!peer_ring_ || peer_ring_->bytes == 0) return malformed_frame();
      idle_check_.start(kRingIdleTime);
      return {};
    case Kind::kRingCredit:
      // Credit for a ring may cross its release.
      if (peer_ring_) credited_ = std::clamp(frame.value, credited_, written_);
      if (std::exchange(awaits_credit_, false) && unsent_.empty()) handler_->on_room();
      return {};
    case Kind::kRingRelease:
      if (!ring_) return malformed_frame();
      connection_.revoke(exposed_ring_);
      ring_ = {};
      ring_charge_.resize(0);
      return {};
  }
  return malformed_frame();
}

Result<void> MessageLink::add_part(Bytes part) {
  const std::size_t bytes = parts_.size() + part.size();
  if (bytes > options_.max_payload_bytes)
    return fail(Errc::kTooLarge, "a message about a stored topic was longer than any may be");
  if (!parts_charge_.try_resize(bytes))
    return fail(Errc::kLimit, "too many long messages are on their way at once; try again");
  parts_.append(part);
  return {};
}

Result<void> MessageLink::receive_from_ring(const Frame& frame, Bytes head) {
  if (!ring_ || !parts_.empty() || frame.value > std::min(ring_.size(), options_.max_payload_bytes))
    return malformed_frame();
  const std::weak_ptr<void> alive = alive_;
  const rocketnet::Region ring = ring_;  // The payload must outlast a link that its handler ends.
  handler_->on_message(frame.type, head, {ring.data() + consumed_ % ring.size(), frame.value});
  if (alive.expired()) return {};
  consumed_ += frame.value;
  if (consumed_ - reported_ >= ring.size() / 8)
    send_frame({Kind::kRingCredit, 0, 0, reported_ = consumed_});
  return {};
}

/// Rings take at most half of the budget, so that long messages can always be put together.
void MessageLink::offer_ring() {
  if (ring_ || options_.budget == nullptr ||
      options_.budget->left() < options_.budget->limit() / 2 + kLinkRingBytes) {
    return;
  }
  const auto ring = rocketnet::Region::create(kLinkRingBytes, {.mirrored = true});
  const auto exposed = ring.and_then([&](const rocketnet::Region& region) {
    return connection_.expose(region, rocketnet::Access::kWrite);
  });
  if (!exposed) return;  // Sends work without it.
  ring_ = *ring;
  exposed_ring_ = *exposed;
  ring_charge_.resize(kLinkRingBytes);
  consumed_ = reported_ = 0;
  send_frame({Kind::kRingOffer}, encode(exposed_ring_));
}

void MessageLink::on_stalled(bool stalled) { handler_->on_stalled(stalled); }

void MessageLink::on_closed(const Error& why) {
  // The handler may destroy the connection, which holds `why`.
  const Error reason{why.code(), why.message()};
  close(reason);
  handler_->on_closed(reason);
}

}  // namespace rbmq::internal
