// Runs the manual's blocks of C++. pages_test.cc checks that each stands here as it does there.

#include <gtest/gtest.h>

#include <atomic>
#include <cstring>
#include <filesystem>
#include <future>
#include <iostream>

#include "nessie/client.h"
#include "nessie/node.h"
#include "rocketbufs/rocketbufs.h"
#include "rocketbufs/streams.h"
#include "rocketnet/worker.h"
#include "support/files.h"
#include "support/process.h"
#include "support/transports.h"
#include "support/waiting.h"

namespace rocket::test {
namespace {

using namespace std::chrono_literals;
using rocketnet::must;

TEST(Snippet, OfRocketNet) {
  using namespace rocketnet;
  const Region region = must(Region::create(4096));
  std::promise<RemoteRegion> exposed;
  WorkerThread thread;
  Listener listener;
  Connection client;
  thread.run([&](Worker& serving) {
    listener = must(serving.listen(fresh_address("shm"), [&](Connection accepted) {
      client = std::move(accepted);
      exposed.set_value(must(client.expose(region, Access::kAll)));
    }));
  });
  const std::string address = listener.address();
  const Bytes value = bytes_of("value");
  std::uint64_t previous = 1;

  Worker worker;
  Connection server = must(worker.connect(address));

  const RemoteRegion remote = exposed.get_future().get();
  thread.stop();

  const std::array batch{Op::write(value, remote.at(64)),
                         Op::compare_swap(remote.at(0), 0, 64, previous)};
  must(server.wait(must(server.post(batch)), 1s));

  EXPECT_EQ(previous, 0U);
  EXPECT_EQ(text_of(region.bytes().subspan(64, 5)), "value");
}

TEST(Snippet, OfRocketBufs) {
  using namespace rocketbufs;
  const std::string address = fresh_address("shm");
  testing::internal::CaptureStdout();
  {
    auto sender = std::async(std::launch::async, [&] {
      rOut out;
      Listener listener(address);
      listener.set_conn_cb([&](Connection& caller) { must(out.add_conn(caller)); });
      must(out.create_buffer(1, 4 * kMiB));
      buf_segment segment = out.get_output_segment(1, 5, BLOCK);
      std::memcpy(segment.data(), "hello", 5);
      must(out.deliver(segment, 5));
      must(out.flush(10s));
    });

    rIn in{Connection(address)};
    in.set_data_arrived_cb([&](bid_t bid, buf_segment data) {
      std::cout << data.text() << '\n';
      must(in.data_consumed(bid, data.size()));
    });
    must(in.subscribe(1, 4 * kMiB));

    sender.get();
  }
  EXPECT_EQ(testing::internal::GetCapturedStdout(), "hello\n");
}

TEST(Snippet, OfOverwriteMode) {
  using namespace rocketbufs;
  testing::internal::CaptureStdout();
  {
    rOut out;
    Listener listener(fresh_address("shm"));
    listener.set_conn_cb([&](Connection& caller) { must(out.add_conn(caller)); });
    must(out.create_buffer(1, kMiB, {.overwrite = true}));
    rIn in{Connection(listener.address())};

    in.set_data_arrived_cb([&](bid_t, buf_segment data) {
      const std::string copy(data.text());
      if (in.is_intact(data)) std::cout << copy << '\n';
    });
    in.set_gap_cb([](bid_t, std::uint64_t missed) { std::cout << missed << " never arrived\n"; });

    must(in.subscribe(1, kMiB));
    const buf_segment segment = out.get_output_segment(1, 5, BLOCK);
    std::memcpy(segment.data(), "hello", 5);
    must(out.deliver(segment, 5));
    must(out.flush(kTimeout));
  }
  EXPECT_EQ(testing::internal::GetCapturedStdout(), "hello\n");
}

TEST(Snippet, OfTransactions) {
  const nessie::Node node = must(nessie::Node::start({.listen = {fresh_address("shm")}}));
  nessie::Client store = must(nessie::Client::connect(node.addresses().front()));
  must(store.put("alice", "100"));

  const auto paid = store.transact([](nessie::Transaction& bank) {
    if (must(bank.increment("alice", -30)) < 0) throw std::runtime_error("too little money");
    must(bank.increment("bob", 30));
  });

  EXPECT_TRUE(paid);
  EXPECT_EQ(store.get("bob"), "30");
  rocketnet::Worker worker;
  nessie::Session session = store.session(worker);
  std::optional<nessie::Result<void>> committed;

  nessie::Transaction transaction = session.begin();
  std::string value;
  nessie::Operation get = nessie::Operation::get("alice", value);
  must(session.start(transaction, {&get, 1}, [&] {
    transaction.put("copy of alice", get.result ? value : "none");
    must(session.commit(transaction, [&](nessie::Result<void> result) { committed = result; }));
  }));

  EXPECT_TRUE(eventually([&] { return committed.has_value(); }, {&worker}));
  EXPECT_EQ(store.get("copy of alice"), "70");

  const auto booked = store.transact([](nessie::Transaction& hotel) {
    const nessie::TransactionTable bookings = hotel.table("bookings");
    for (const auto& entry : bookings.prefix("room 12/", {.limit = 1})) {
      throw std::runtime_error("taken by " + std::string(must(entry).value));
    }
    bookings.put("room 12/friday", "alice");
    must(hotel.increment("alice", -30));
  });

  EXPECT_TRUE(booked);
  EXPECT_EQ(store.table("bookings").get("room 12/friday"), "alice");
}

TEST(Snippet, OfTables) {
  const nessie::Node node = must(nessie::Node::start({.listen = {fresh_address("shm")}}));
  nessie::Client store = must(nessie::Client::connect(node.addresses().front()));
  testing::internal::CaptureStdout();

  const nessie::Table weather = store.table("weather");
  must(weather.put("09:00", "sunny"));
  for (const auto& entry : weather.range({.from = "08:00", .to = "12:00"}, {.limit = 100})) {
    if (!entry) throw rocketnet::Exception(entry.error());
    std::cout << entry->key << ' ' << entry->value << '\n';
  }

  EXPECT_EQ(testing::internal::GetCapturedStdout(), "09:00 sunny\n");
  EXPECT_EQ(run({built("tests/table_example"), node.addresses().front()}).output,
            "attic/10:00 19\nattic/09:00 16\nerased 2\n");
}

/// Provides what the snippet leaves to the reader.
class StreamsSnippet : public testing::Test {
 protected:
  using Picture = std::string;

  StreamsSnippet() {
    const std::string address = fresh_address("shm");
    folder_.write("source.toml", "listen = '" + address + "'");
    folder_.write("edge.toml", "node = 'edge1'\nupstream = '" + address + "'");
    std::filesystem::current_path(folder_.path());
  }
  ~StreamsSnippet() override { std::filesystem::current_path(before_); }

  static std::size_t encode_into(void* data, std::size_t size) {
    return std::string_view("picture").copy(static_cast<char*>(data), size);
  }
  static Picture decode(const void* data, std::size_t size) {
    return {static_cast<const char*>(data), size};
  }
  void show(const Picture& picture) { shown_ = picture == "picture"; }

  void receive() {
    rs::RsManager edge("edge.toml");
    edge.inbound_callback([&](const rs::RsChunk& chunk) {
      const Picture picture = decode(chunk.data, chunk.size);
      if (edge.is_valid(chunk)) show(picture);
    });

    EXPECT_TRUE(eventually([&] { return shown_.load(); }));
  }

 private:
  const std::filesystem::path before_ = std::filesystem::current_path();
  TempDir folder_;
  std::atomic<bool> shown_ = false;
};

TEST_F(StreamsSnippet, CarriesAChunk) {
  const std::size_t most = 4096;

  rs::RsManager source("source.toml");
  const rs::RsId id = must(source.create_stream("cam"));
  must(source.set_outbound("edge1", id));
  const rs::RsChunk chunk = must(source.allocate_chunk(id, most));
  must(source.disseminate_chunk(chunk, encode_into(chunk.data, chunk.size)));

  receive();
}

}  // namespace
}  // namespace rocket::test
