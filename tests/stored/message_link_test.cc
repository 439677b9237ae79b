#include "rbmq/common/message_link.h"

#include "support/files.h"
#include "support/results.h"
#include "support/transports.h"
#include "support/waiting.h"

namespace rbmq::internal {
namespace {

using namespace rocket::test;  // NOLINT(google-build-using-namespace)

TEST(Signals, CallTheirObserversInOrderWhateverTheCallbacksDestroy) {
  std::string calls;
  std::optional<Signal> signal(std::in_place);
  std::optional<Observer> first;
  std::optional<Observer> second;
  std::optional<Observer> late;
  first.emplace(*signal, [&] {
    calls += 'a';
    second.reset();
    late.emplace(*signal, [&] { calls += 'z'; });
    first.reset();
  });
  second.emplace(*signal, [&] { calls += 'b'; });
  const Observer third(*signal, [&] {
    if ((calls += 'c') == "acc") signal.reset();
  });
  signal->notify();
  EXPECT_EQ(calls, "ac");
  signal->notify();
  EXPECT_EQ(calls, "acc");
}

class MessageLinks : public TransportTest {
 protected:
  struct End final : MessageLink::Handler {
    void on_message(std::uint16_t type, Bytes head, Bytes payload) override {
      messages.push_back(std::to_string(type)
                             .append(rocketnet::text_of(head))
                             .append(rocketnet::text_of(payload)));
    }
    void on_closed(const Error& why) override { error = why; }

    std::vector<std::string> messages;
    std::optional<Error> error;
    std::unique_ptr<MessageLink> link;
  };

  /// The server hangs up on the first `bounces` calls, as a broker's other workers do.
  void connect(unsigned bounces = 0) {
    const auto listener = rocketnet::must(server_worker.listen(
        fresh_address(),
        [&](rocketnet::Connection connection) {
          if (bounces > 0 && bounces-- > 0) return connection.close({Errc::kWouldBlock, "again"});
          server.link =
              MessageLink::accept(server_worker, std::move(connection), {3 * kMiB, &budget});
          server.link->set_handler(server);
        },
        {network()}));
    const Pending dialing = MessageLink::dial(client_worker, listener.address(), {network()}, {},
                                              [&](MessageLink::Dialed link) {
                                                client.link = rocketnet::must(std::move(link));
                                                client.link->set_handler(client);
                                              });
    ASSERT_TRUE(eventually([&] { return client.link != nullptr; }, workers));
  }

  Worker server_worker;
  Worker client_worker;
  const Workers workers{&server_worker, &client_worker};
  rocketnet::internal::ByteBudget budget{64 * kMiB};
  End server;
  End client;
};

TEST_P(MessageLinks, CarryEverySizeInOrderAndWriteLongPayloadsIntoARing) {
  connect(3);
  std::vector<std::string> sent;
  for (std::uint16_t round = 0; round < 4; ++round) {
    for (const std::size_t size : {0UL, 100UL, 9 * kKiB, 20 * kKiB, 700 * kKiB, 3 * kMiB}) {
      const auto payload = std::make_shared<std::string>(random_bytes(size, sent.size()));
      client.link->send(round, rocketnet::bytes_of("head"), rocketnet::bytes_of(*payload), payload);
      sent.push_back(std::to_string(round) + "head" + *payload);
    }
    ASSERT_TRUE(eventually([&] { return server.messages.size() == sent.size(); }, workers));
    server.link->send(round, {});
    ASSERT_TRUE(eventually([&] { return client.messages.size() > round; }, workers));
  }
  EXPECT_TRUE(server.messages == sent);
  EXPECT_GT(client.link->connection().counters().bytes_written, 5 * kMiB);
  EXPECT_EQ(client.link->unsent_bytes(), 0U);
  server.link.reset();
  EXPECT_EQ(budget.used(), 0U);
}

TEST_P(MessageLinks, EndAtAPayloadAboveTheLimit) {
  connect();
  client.link->send(1, {}, rocketnet::bytes_of(std::string(3 * kMiB + 1, 'x')));
  ASSERT_TRUE(eventually([&] { return server.error && client.error; }, workers));
  EXPECT_ERROR(server.error, Errc::kTooLarge);
  EXPECT_TRUE(server.messages.empty());
}

ROCKET_TEST_ON_ALL(MessageLinks);

}  // namespace
}  // namespace rbmq::internal
