#pragma once

#include "native/figures.h"
#include "native/memory_node.h"
#include "rbmq/native/client.h"
#include "rbmq/native/protocol.h"
#include "rbmq/native/service.h"
#include "support/results.h"
#include "support/transports.h"
#include "support/waiting.h"

namespace rbmq::internal::native {

using rocket::test::eventually;
using rocket::test::native_figure;
using rocket::test::numbered_value;
using rocketnet::bytes_of;
using rocketnet::must;

/// The engines and the service on one worker, over a node that the test controls.
class EngineTest : public rocket::test::TransportTest {
 protected:
  /// Checks that each partition's records come once and in order.
  struct Reader {
    std::size_t take() {
      return engine->take([&](const StoredRecord& record) {
        const std::uint64_t number = std::stoull(std::string(record.text().substr(0, 20)));
        EXPECT_TRUE(record.text() == numbered_value(number, record.text().size()));
        const auto [last, is_first] = latest.try_emplace(record.partition, number);
        EXPECT_TRUE(is_first || std::exchange(last->second, number) < number) << number;
        offsets.push_back(record.offset);
        return true;
      });
    }

    std::unique_ptr<ConsumerEngine> engine;
    std::map<std::uint32_t, std::uint64_t> latest{};
    std::vector<Offset> offsets{};
  };

  /// Says what the test tells it to.
  struct RawClient final : MessageLink::Handler {
    void on_message(std::uint16_t type, Bytes /*head*/, Bytes /*payload*/) override {
      heard.push_back(static_cast<Message>(type));
    }
    void on_closed(const Error& why) override { error = why; }

    std::vector<Message> heard;
    std::optional<Error> error;
    std::unique_ptr<MessageLink> link;
  };

  EngineTest()
      : listener_(must(worker_.listen(
            fresh_address(),
            [this](rocketnet::Connection connection) { service_->accept(std::move(connection)); },
            {network()}))) {}

  [[nodiscard]] bool until(const std::function<bool()>& done) {
    return eventually(done, {&worker_});
  }
  [[nodiscard]] ClientSetup setup() const { return {listener_.address(), network()}; }
  [[nodiscard]] static bool has_rings() { return scheme() != "tcp" && scheme() != "tls"; }

  [[nodiscard]] std::uint64_t figure(const std::string& name) const {
    rocketnet::Metrics metrics;
    service_->add_metrics(metrics);
    return native_figure(metrics, name);
  }

  std::unique_ptr<ProducerEngine> open_producer(const ProducerEngine::Options& options = {}) {
    auto producer = ProducerEngine::open(worker_, setup(), "t", options);
    EXPECT_TRUE(until([&] { return producer->ready(); }));
    return producer;
  }

  Reader open_reader(const ConsumerEngine::Options& options = {}) {
    Reader reader{ConsumerEngine::open(worker_, setup(), "t", options)};
    EXPECT_TRUE(until([&] { return reader.engine->ready() || !reader.engine->status(); }));
    return reader;
  }

  void open_raw(RawClient& client, Worker& worker) {
    const Pending dialing = MessageLink::dial(
        worker, listener_.address(), {network()}, {kMaxBatchBytes}, [&](MessageLink::Dialed link) {
          client.link = must(std::move(link));
          client.link->set_handler(client);
          send_message(*client.link, Message::kOpen, {}, bytes_of("t"));
        });
    ASSERT_TRUE(eventually([&] { return !client.heard.empty(); }, {&worker_, &worker}));
  }

  void send(ProducerEngine& producer, std::size_t count, std::size_t bytes = 0) {
    for (; count > 0; --count) {
      const std::string value = numbered_value(++sent_, bytes);
      ASSERT_TRUE(
          until([&] { return producer.send({.value = bytes_of(value)}) || !producer.status(); }));
    }
  }

  void flush(ProducerEngine& producer) {
    ASSERT_TRUE(
        until([&] { return producer.committed() == producer.taken() || !producer.status(); }));
    ASSERT_OK(producer.status());
  }

  void read(Reader& reader, std::size_t total) {
    ASSERT_TRUE(until([&] {
      reader.take();
      return reader.offsets.size() >= total || !reader.engine->status();
    }));
    ASSERT_OK(reader.engine->status());
    ASSERT_EQ(reader.offsets.size(), total);
  }

  Worker worker_;
  MemoryNode node_{worker_, 1};
  std::unique_ptr<LinkService> service_ = make_service(worker_, node_);
  rocketnet::Listener listener_;
  std::uint64_t sent_ = 0;
};

}  // namespace rbmq::internal::native
