#include "core/messages.h"
#include "rocketbufs/fixture.h"

namespace rocket::test {

namespace wire = rocketbufs::internal;

/// A peer that speaks RocketNet properly, and RocketBufs as it is told to.
class RawPeer : public BuffersTest {
 protected:
  template <class... Parts>
  static std::string message(wire::MessageType type, bid_t bid, const Parts&... body) {
    std::string bytes(rocketnet::text_of(wire::encode(wire::MessageHeader{type, bid})));
    (bytes.append(rocketnet::text_of(wire::encode(body))), ...);
    return bytes;
  }

  /// Why an end that is subscribed to buffer 1 closes. An empty message stands for a pause.
  Error outcome_of(const Strings& messages) {
    rocketnet::Worker worker;
    auto raw = must(worker.connect(listener.address(), {.network = network()}));
    const Connection near = accepted.take();
    Recorder reader(near, false);
    (void)reader.in.subscribe(1, 4096);
    (void)out.add_conn(near);
    const auto heard = [&](std::uint64_t count) {
      return eventually([&] { return raw.counters().notifications >= count; }, {&worker});
    };
    EXPECT_TRUE(heard(2));
    for (const std::string& one : messages) {
      if (one.empty()) {
        EXPECT_TRUE(heard(3));
      } else {
        (void)raw.post(rocketnet::Op::send(rocketnet::bytes_of(one)));
      }
    }
    EXPECT_TRUE(eventually([&] { return reader.lost.size() > 0; }, {&worker}));
    return reader.lost.all().at(0);
  }
};
ROCKET_TEST_ON_ALL(RawPeer);

TEST_P(RawPeer, BreakingTheRulesCostsThatConnectionAlone) {
  using wire::MessageType;
  const auto bystander = subscriber(1, 4096);
  const auto hello = message(MessageType::kHello, 0, wire::HelloBody{});
  const auto want = message(MessageType::kRingRequest, 1, wire::RingRequest{1, 0, 0});
  const auto subscribe = message(MessageType::kSubscribe, 5);

  EXPECT_ERROR(outcome_of({"GET / HTTP/1.1"}), Errc::kProtocol, "check the address");
  EXPECT_ERROR(outcome_of({message(MessageType::kHello, 0, wire::HelloBody{.version = 99})}),
               Errc::kProtocol, "versions 99 and 1");
  EXPECT_ERROR(outcome_of({hello, message(MessageType::kRingRequest, 1,
                                          wire::RingRequest{1ULL << 60, 0, 0})}),
               Errc::kTooLarge);
  for (const Strings& script : std::vector<Strings>{
           {hello, "x"},
           {hello, message(MessageType{99}, 0)},
           {hello, message(MessageType::kDeliveries, 1, 10U)},  // No ring yet.
           {hello, message(MessageType::kDeliveries, 2, 10U)},  // No subscription.
           // Beyond its credit.
           {hello, want, "", message(MessageType::kDeliveries, 1, 4096U, 1U)},
           {hello, want, "", message(MessageType::kDeliveries, 1, wire::kRunFlag, ~0U)},
           {hello, want, "",
            message(MessageType::kGap, 1, wire::StreamPosition{1, 0})},  // Not overwriting.
           {hello, want, "", want},
           {hello, subscribe, subscribe},
           {hello, subscribe,
            message(MessageType::kCredit, 5, wire::StreamPosition{1, 1})},  // More than was sent.
           {hello, subscribe, message(MessageType::kRingGrant, 5, wire::RingGrant{})},
           {hello, message(MessageType::kUnsubscribeAck, 1)},
           {hello, message(MessageType::kControlToInAck, 1)},
       }) {
    EXPECT_ERROR(outcome_of(script), Errc::kProtocol, "malformed or out of place");
  }

  ASSERT_OK(out.create_buffer(1, 4096));
  ASSERT_OK(send(out, 1, "unharmed"));
  EXPECT_EQ(bystander->data.await(1), Strings{"unharmed"});
}

}  // namespace rocket::test
