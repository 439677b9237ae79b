// What srdma:// adds to the contract: what the card is given, and what a changed record can do.

#include <infiniband/verbs.h>

#include <atomic>

#include "cards/transport/on_card.h"
#include "nessie/rig.h"
#include "rocketbufs/rbmq.h"
#include "support/credentials.h"

namespace rocket::test {
namespace {

constexpr const char* kRootSecret = "open-sesame-0123";

class Srdma : public CardTest {
 protected:
  static NetworkOptions holding(const std::string& secret = kRootSecret) {
    return {.secret = secret, .hello_timeout = kTimeout};
  }
  void listen_on(const std::string& transport, const std::string& secret = kRootSecret) {
    listen(test::fresh_address(transport), {.network = holding(secret), .enforces_rights = true});
  }

  /// Moves `marker` in every way that there is, and returns all that the cards were given.
  std::string capture(const std::string& transport, const std::string& marker) {
    std::string traffic;
    const cards::Tap tap([&](const std::string& payload) { traffic += payload; });
    listen_on(transport);
    Peer near;
    Peer far;
    join(near, far,
         {.network = holding(make_credential(kRootSecret, marker, {"all:*"})), .tag = marker});
    region = must(Region::create(64 * kKiB));
    const RemoteRegion remote = must(far->expose(region, Access::kAll));
    const std::string large = marker + std::string(40 * kKiB, '.') + marker;
    std::string copy(large.size(), '-');
    must(
        near->post(std::array{Op::send(bytes_of(marker)), Op::write(bytes_of(marker), remote.at(0)),
                              Op::write_with_imm(bytes_of(large), remote.at(0), 1)}));
    must(perform(near, Op::read(writable(copy), remote.at(0))));
    EXPECT_TRUE(copy == large);
    near->close({Errc::kClosed, marker});
    await([&] { return far.closed.has_value(); });
    EXPECT_ERROR(far.closed, Errc::kClosed, marker);
    return traffic;
  }

  /// Adds 1 and then 2 to a word, in a record each, which `meddle` may change. Returns the word
  /// once the listener has ended the connection.
  using Meddle = std::function<void(std::string& record, const std::vector<std::string>& earlier)>;
  std::uint64_t word_after(const Meddle& meddle) {
    constexpr std::size_t kHeaderBytes = 8;
    constexpr std::size_t kRecordBytes = 62;  // A frame of 40, and TLS's 22.
    Peer near;
    Peer far;
    join(near, far, {holding()});
    region = must(Region::create(8));
    const RemoteRegion remote = must(far->expose(region, Access::kAll));
    std::vector<std::string> earlier;
    std::array<std::uint64_t, 2> previous{};
    {
      const cards::Tap tap([&](std::string& payload) {
        if (payload.size() != kHeaderBytes + kRecordBytes) return;
        const std::string original = payload.substr(kHeaderBytes);
        std::string record = original;
        meddle(record, earlier);
        earlier.push_back(original);
        payload.replace(kHeaderBytes, kRecordBytes, record);
      });
      for (std::size_t i = 0; i < previous.size(); ++i) {
        must(near->post(Op::fetch_add(remote.at(0), i + 1, previous.at(i))));
        near->flush();
      }
    }
    EXPECT_EQ(earlier.size(), 2U);
    await([&] { return near.closed && far.closed; });
    EXPECT_ERROR(far.closed, Errc::kProtocol, "bad record mac");
    EXPECT_LT(near->completed(), 2U);
    std::uint64_t word = 0;
    std::memcpy(&word, region.data(), sizeof word);
    return word;
  }
};
ROCKET_TEST_IN_GUEST(Srdma);

TEST_P(Srdma, TheCardIsGivenNoPlainTextAndNoMemoryForPeers) {
  const std::string marker = "a-marker-in-the-data";
  const std::string encrypted = capture("srdma", marker);
  EXPECT_GT(encrypted.size(), 80 * kKiB);
  EXPECT_EQ(encrypted.find(marker), std::string::npos);
  // No read, whose answer the tap would miss, and no registration but for the pools' blocks.
  const cards::Counters counted = cards::counters();
  EXPECT_EQ(counted.requests[IBV_WR_RDMA_READ], 0U);
  EXPECT_EQ(counted.traffic("rxe0").write_bytes, 0U);
  for (const cards::Registration& made : counted.recent_registrations) {
    if (made.bytes == 0) continue;
    EXPECT_EQ(made.bytes, 256 * kKiB);
    EXPECT_EQ(made.access, IBV_ACCESS_LOCAL_WRITE);
  }
  EXPECT_NE(capture("rdma", marker).find(marker), std::string::npos);
}

TEST_P(Srdma, ARecordThatIsAlteredReplayedOrReorderedEndsTheConnectionAndChangesNothing) {
  listen_on("srdma");
  EXPECT_EQ(word_after([](std::string& record, const auto& earlier) {
              if (earlier.empty()) record.at(21) ^= 4;  // The addend.
            }),
            0U);
  // The first record counts, once.
  EXPECT_EQ(word_after([](std::string& record, const auto& earlier) {
              if (!earlier.empty()) record = earlier.front();
            }),
            1U);
  EXPECT_EQ(word_after([](std::string& record, const auto& earlier) {
              record = earlier.empty() ? "" : record + earlier.front();
            }),
            0U);
}

TEST_P(Srdma, OnlyTheSameSchemeAndSecretOpenIt) {
  const auto call = [&](const std::string& transport, const std::string& secret) {
    const std::string& address = listener.address();
    return dial(transport + address.substr(address.find(':')), {holding(secret)});
  };
  const std::string next_root = "open-sesame-4567";
  EXPECT_ERROR(server_worker.listen(test::fresh_address("srdma"), {}, {network()}),
               Errc::kInvalidArgument, "--secret-file");
  for (const std::string transport : {"srdma", "rdma"}) {
    listen_on(transport, kRootSecret + ("\n" + next_root));
    EXPECT_ERROR(call(transport == "rdma" ? "srdma" : "rdma", kRootSecret), Errc::kProtocol,
                 "call it with " + transport + "://");
    EXPECT_ERROR(call(transport, "open-sesame-8901"), Errc::kDenied, "different secrets");
    EXPECT_TRUE(accepted.empty());
    Peer near;
    Peer far;
    join(near, far, {holding(make_credential(next_root, "alice", {"read:a"}))});
    EXPECT_EQ(far->peer_rights().name(), "alice");
  }
}

TEST_P(Srdma, NessieWorksAndRegistersNothingForItsOperations) {
  nessie::NodeOptions options = nessie::test::node_options(test::fresh_address("srdma"));
  options.network = holding();
  const auto node = must(nessie::Node::start(options));
  const std::string value = random_bytes(20 * kKiB);
  for (const nessie::Mode mode : nessie::test::kModes) {
    nessie::ClientOptions uncached = nessie::test::client_options(mode);
    uncached.network = holding();
    uncached.cache_bytes = 0;
    auto user = must(nessie::Client::connect(node.addresses().front(), uncached));
    const auto registrations_in_a_round = [&] {
      const std::uint64_t before = cards::counters().registrations;
      must(user.put("key", value));
      EXPECT_TRUE(must(user.get("key")) == value);
      must(user.erase("key"));
      EXPECT_EQ(must(user.increment("key", 5)), 5);
      return cards::counters().registrations - before;
    };
    // The pools may grow in the first rounds.
    int rounds = 1;
    while (registrations_in_a_round() > 0) ASSERT_LT(++rounds, 20);
  }
  for (const cards::Registration& made : cards::counters().recent_registrations) {
    EXPECT_EQ(made.access & ~std::uint64_t{IBV_ACCESS_LOCAL_WRITE}, 0U);
  }
}

TEST_P(Srdma, RbmqDeliversInOrder) {
  rocketbufs::Options options;
  options.network = holding();
  const auto broker = must(rbmq::Broker::start({.addresses = {test::fresh_address("srdma")}},
                                               rocketbufs::Runtime(options)));
  const std::string address = broker.addresses().front();
  const auto message_of = [](std::size_t number) {
    return random_bytes(100 + 300 * number, number);
  };
  std::atomic<std::size_t> received = 0;
  auto subscriber = must(rbmq::Subscriber::connect(address, rocketbufs::Runtime(options)));
  ASSERT_OK(subscriber.subscribe("news", [&](const rbmq::Message& message) {
    EXPECT_TRUE(message.text() == message_of(received));
    ++received;
  }));
  auto publisher = must(rbmq::Publisher::connect(address, rocketbufs::Runtime(options)));
  for (std::size_t i = 0; i < 50; ++i) ASSERT_OK(publisher.publish("news", message_of(i)));
  ASSERT_OK(publisher.flush(kTimeout));
  EXPECT_TRUE(eventually([&] { return received == 50; }));
}

}  // namespace
}  // namespace rocket::test
