// Plays four clients of an RBMQ broker, in RocketBufs' messages and RBMQ's own, sensible or not.
// The broker must not crash, and must hold nothing once they have gone.

#include <unistd.h>

#include <array>

#include "base/check.h"
#include "core/messages.h"
#include "rbmq/protocol.h"
#include "rocketnet/log.h"
#include "rocketnet/worker.h"

namespace {

using namespace rocketbufs::internal;
using namespace rbmq::internal;
using rocketnet::must;

template <class T>
std::string text_of_struct(const T& value) {
  return std::string(rocketnet::text_of(encode(value)));
}

/// Chance alone almost never finds a message that the broker would act on.
std::string plausible(std::uint8_t kind, std::uint8_t a, std::uint8_t b, bool publishes,
                      std::uint32_t key) {
  static constexpr std::array kNames{"a", "a.b", "a.*", ">", "a g", "> g 1", "a.b h", ""};
  const bid_t bid = a % 4 + (a >= 128 ? 1U << 31 : 0);
  const auto encoded = [&](MessageType type, const std::string& body = "") {
    return text_of_struct(MessageHeader{type, bid}) + body;
  };
  switch (kind % 8) {
    case 0:
      return publishes
                 ? encoded(MessageType::kRingRequest, text_of_struct(RingRequest{b * 64U, 0, 0}))
                 : encoded(MessageType::kSubscribe);
    case 1:
      return publishes ? encoded(MessageType::kDeliveries, text_of_struct(std::uint32_t{b}))
                       : encoded(MessageType::kRingGrant,
                                 text_of_struct(RingGrant{0, 4096, key, key, b % 2U}));
    case 2:
      return publishes ? encoded(MessageType::kCreditRequest, text_of_struct(std::uint64_t{b}))
                       : encoded(b % 2 == 0 ? MessageType::kCredit : MessageType::kUnsubscribe,
                                 text_of_struct(StreamPosition{b / 64U, b}));
    default:
      const auto opcode = static_cast<Opcode>(kind / 8 % 24);
      const std::uint32_t value =
          opcode == Opcode::kAcknowledge ? rbmq::kMaxPrefetch + b % 4 : b / 8 % 4;
      return encoded(publishes ? MessageType::kControlToIn : MessageType::kControlToOut,
                     to_bytes({opcode, b, bid, value, kNames.at(b % 8)}));
  }
}

/// What clients make of the broker's words.
void read_as_client(rocketnet::Bytes input) {
  if (const auto queued = QueuedMessage::parse(input)) ROCKET_CHECK(queued->size() == input.size());
  rbmq::Broker::Report report;
  if (const auto control = parse_control_message(input))
    (void)add_to_report(report, *control), (void)control->error();
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  rocketnet::set_log_level(rocketnet::LogLevel::kOff);
  rocketnet::Bytes input = std::as_bytes(std::span(data, size));
  read_as_client(input);

  const rbmq::Runtime runtime({.threads = 0, .linger = {}});
  const auto broker =
      must(rbmq::Broker::start({.addresses = {"shm://rbmq-fuzz-" + std::to_string(::getpid())},
                                .max_topics = 3,
                                .queue_bytes = 1024,
                                .group_grace = {}},
                               runtime));
  rocketnet::Worker worker;
  const auto turn = [&] { return worker.poll() + runtime.poll(); };
  static const auto ring = must(rocketnet::Region::create(4096));

  const std::array tags{kPublisherTag, kSubscriberTag, kSubscriberTag, kAdminTag};
  std::array<rocketnet::Connection, 4> clients;
  std::array<std::uint32_t, 4> keys{};
  const auto send = [&](std::size_t who, const std::string& message) {
    (void)clients.at(who).post(rocketnet::Op::send(rocketnet::bytes_of(message)));
  };
  while (const auto step = take<std::array<std::uint8_t, 4>>(input)) {
    const auto [choice, kind, a, b] = *step;
    const std::size_t who = choice % 4;
    if (!clients.at(who)) {
      worker.connect(broker.addresses().front(), {.tag = std::string(tags.at(who))},
                     [&](auto made) { clients.at(who) = must(std::move(made)); });
      while (!clients.at(who)) turn();
      keys.at(who) = must(clients.at(who).expose(ring, rocketnet::Access::kWrite)).key;
      send(who,
           text_of_struct(MessageHeader{MessageType::kHello, 0}) + text_of_struct(HelloBody{}));
    }
    if (choice >= 248) {
      clients.at(who) = {};
    } else if (choice >= 224) {
      const auto body = input.first(std::min<std::size_t>(b, input.size()));
      input = input.subspan(body.size());
      send(who, text_of_struct(MessageHeader{static_cast<MessageType>(kind % 16), a})
                    .append(rocketnet::text_of(body)));
    } else {
      send(who, plausible(kind, a, b, who == 0, keys.at(who)));
    }
    for (int i = 0; i < 4 && turn() > 0;) ++i;
  }

  clients = {};
  const auto is_empty = [&] {
    const auto left = broker.report();
    // A group stays until it is deleted, which works once its members have gone.
    for (const auto& entry : left.entries) {
      if (entry.group.empty()) continue;
      (void)rbmq::Broker::delete_group(broker.addresses().front(), entry.name, entry.group, true,
                                       runtime);
    }
    return left.entries.empty() && left.totals.publishers + left.totals.subscribers +
                                           left.totals.queued_bytes + left.totals.routing_bytes ==
                                       0;
  };
  for (const auto deadline = deadline_after(std::chrono::seconds(20)); !is_empty(); turn()) {
    ROCKET_CHECK(rocketnet::Clock::now() < deadline);
  }
  return 0;
}
