#include <cstring>
#include <future>

#include "rocketbufs/streams.h"
#include "streams/hls_fixture.h"
#include "support/process.h"
#include "support/results.h"
#include "support/transports.h"

namespace rocket::test {
namespace {

rs::RsOptions node_options(Lines listen, Lines upstream = {}, Lines inbound = {}) {
  rs::RsOptions options{"edge", std::move(listen), std::move(upstream), std::move(inbound)};
  options.runtime.network = network_options();
  return options;
}

void send(rs::RsManager& node, rs::RsId stream, std::string_view text, void* context = nullptr) {
  const rs::RsChunk chunk = must(node.allocate_chunk(stream, text.size()));
  std::memcpy(chunk.data, text.data(), text.size());
  must(node.disseminate_chunk(chunk, text.size(), context));
}

/// A node that writes down what it is told: "+name", "sequence:first bytes" and "-name".
class Witness {
 public:
  explicit Witness(const rs::RsOptions& options) : node(options) {
    node.stream_callback([this](rs::RsId, const std::string& name, bool began) {
      const std::lock_guard lock(mutex_);
      events_.push_back((began ? "+" : "-") + name);
    });
    node.inbound_callback([this](const rs::RsChunk& chunk) {
      const std::string_view text(static_cast<const char*>(chunk.data), chunk.size);
      const std::lock_guard lock(mutex_);
      events_.push_back(fmt::format("{}:{}", chunk.sequence, text.substr(0, 8)));
      chunks_.push_back(chunk);
    });
  }

  /// The next `count` events.
  Lines await(std::size_t count) {
    EXPECT_TRUE(eventually([&] { return (std::lock_guard(mutex_), events_.size()) >= count; }));
    const std::lock_guard lock(mutex_);
    return std::exchange(events_, {});
  }

  rs::RsChunk chunk(std::size_t index) { return (std::lock_guard(mutex_), chunks_.at(index)); }

 private:
  std::mutex mutex_;
  Lines events_;
  std::vector<rs::RsChunk> chunks_;

 public:
  rs::RsManager node;  ///< Last, so that its callbacks end first.
};

class Streams : public TransportTest {};
ROCKET_TEST_ON_REAL(Streams);

TEST_P(Streams, ALateNodeGetsWhatIsInTheRingThroughARelayAndThenTheLastChunk) {
  std::atomic<void*> sent = nullptr;
  rs::RsManager source(node_options({fresh_address()}));
  source.outbound_callback([&](void* context) { sent = context; });
  const rs::RsId id = must(source.create_stream("cam", 64 * kKiB));
  send(source, id, "zero");
  send(source, id, "one");

  rs::RsManager relay(node_options({fresh_address()}, source.addresses(), {"*"}));
  Witness end(node_options({}, relay.addresses(), {"cam"}));
  EXPECT_EQ(end.await(3), (Lines{"+cam", "0:zero", "1:one"}));
  EXPECT_EQ(end.chunk(0).stream, id);

  send(source, id, "last", &end);
  ASSERT_OK(source.destroy_stream(id));
  EXPECT_EQ(end.await(2), (Lines{"2:last", "-cam"}));
  EXPECT_TRUE(eventually([&] { return sent == &end && !end.node.is_valid(end.chunk(2)); }));
  EXPECT_FALSE(end.node.use_chunk(end.chunk(2), [](rs::Bytes) { ADD_FAILURE(); }));
}

TEST(Routes, AreSetAndDroppedFromEitherEndAndTheLaterWordHolds) {
  rs::RsManager source(node_options({fresh_address("shm")}));
  Witness edge(node_options({}, source.addresses()));
  const rs::RsId id = must(source.create_stream("cam"));
  send(source, must(source.create_stream("other")), "unasked");
  send(source, id, "a");
  ASSERT_OK(source.set_outbound("nobody", id));

  ASSERT_OK(source.set_outbound("edge", id));
  EXPECT_EQ(edge.await(2), (Lines{"+cam", "0:a"}));
  ASSERT_OK(edge.node.drop_inbound("cam"));
  EXPECT_EQ(edge.await(1), Lines{"-cam"});
  ASSERT_OK(edge.node.set_inbound("cam"));
  EXPECT_EQ(edge.await(2), (Lines{"+cam", "0:a"}));
  EXPECT_FALSE(edge.node.is_valid(edge.chunk(0))) << "it lay in the earlier ring";
  EXPECT_TRUE(edge.node.is_valid(edge.chunk(1)));
  ASSERT_OK(source.drop_outbound("edge", id));
  EXPECT_EQ(edge.await(1), Lines{"-cam"});
}

TEST(Routes, AStreamOfferedTwiceArrivesOnceAndOutlivesTheLossOfOneWay) {
  rs::RsManager source(node_options({fresh_address("shm")}));
  const rs::RsId id = must(source.create_stream("cam"));
  send(source, id, "a");
  const Lines ways{fresh_address("shm"), fresh_address("shm")};
  std::optional<rs::RsManager> first(std::in_place,
                                     node_options({ways[0]}, source.addresses(), {"*"}));
  Witness edge(node_options({}, ways, {"*"}));
  EXPECT_EQ(edge.await(2), (Lines{"+cam", "0:a"}));
  const rs::RsManager second(node_options({ways[1]}, source.addresses(), {"*"}));
  ASSERT_TRUE(eventually([&] { return edge.node.status().upstream_nodes == 2; }));
  send(source, id, "b");
  EXPECT_EQ(edge.await(1), Lines{"1:b"});

  first.reset();
  EXPECT_EQ(edge.await(4), (Lines{"-cam", "+cam", "0:a", "1:b"}));
}

TEST(Chunks, AreValidForOneRingAndOverrunUnlessConsumed) {
  rs::RsManager source(node_options({fresh_address("shm")}));
  Witness edge(node_options({}, source.addresses(), {"*"}));
  const rs::RsId id = must(source.create_stream("cam", 5 * 12 * kKiB));
  edge.await(1);
  for (int i = 0; i < 10; ++i) {
    send(source, id, std::string(12 * kKiB, 'x'));
    edge.await(1);
    if (i < 5 || i > 7) {
      EXPECT_EQ(edge.node.is_valid(edge.chunk(0)), i < 5) << i;
    }
    if (i >= 4 && i < 7) {
      EXPECT_OK(edge.node.data_consumed(id, 12 * kKiB));
    }
  }
  EXPECT_EQ(edge.node.status().received.at(0).overruns, 2U);
  EXPECT_ERROR(edge.node.data_consumed(id, kMiB), Errc::kInvalidArgument);
}

TEST(Chunks, AndStreamsPastALimitAreRefused) {
  rs::RsOptions options = node_options({});
  options.runtime.memory_budget = kMiB;
  rs::RsManager node(options);
  EXPECT_ERROR(node.create_stream(""), Errc::kInvalidArgument);
  EXPECT_ERROR(node.create_stream("cam", kMiB + 1), Errc::kNoMemory, "memory-budget");
  const rs::RsId id = must(node.create_stream("cam", kMiB));
  EXPECT_ERROR(node.allocate_chunk(id, kMiB + 1), Errc::kTooLarge);
  const rs::RsChunk chunk = must(node.allocate_chunk(id, kMiB));
  node.abandon_chunk(chunk);
  EXPECT_ERROR(node.disseminate_chunk(chunk, 1), Errc::kInvalidArgument);
  ASSERT_OK(node.destroy_stream(id));
  EXPECT_ERROR(node.allocate_chunk(id, 1), Errc::kNotFound);
  EXPECT_OK(node.create_stream("cam", kMiB));
}

TEST(CInterface, GivesTheCodeAndTheReasonOfAFailure) {
  const TempDir folder;
  rs_manager* node = nullptr;
  const auto invalid = static_cast<int>(Errc::kInvalidArgument);
  EXPECT_EQ(rs_open(folder.write("bad.toml", "\nlisen = 'x'").c_str(), &node), invalid);
  EXPECT_CONTAINS(rs_last_error(), "lisen");
  EXPECT_EQ(rs_set_inbound(nullptr, "cam"), invalid);
  ASSERT_EQ(rs_open(folder.write("good.toml", "Ring_Size = '64k'\r\n").c_str(), &node), 0);
  rs_id id = 0;
  rs_chunk chunk{};
  ASSERT_EQ(rs_create_stream(node, "cam", 0, &id), 0);
  EXPECT_EQ(rs_allocate_chunk(node, id, 64 * kKiB, &chunk), 0);
  EXPECT_EQ(rs_allocate_chunk(node, id, 64 * kKiB + 1, &chunk), static_cast<int>(Errc::kTooLarge));
  rs_close(node);
}

using CNode = std::unique_ptr<rs_manager, void (*)(rs_manager*)>;

CNode open_from_c(const std::string& config) {
  const TempDir folder;
  rs_manager* node = nullptr;
  EXPECT_EQ(rs_open(folder.write("node.toml", config).c_str(), &node), 0) << rs_last_error();
  return {node, rs_close};
}

TEST(CInterface, SendsWhatWasNotAbandonedUntilTheRouteIsDropped) {
  std::atomic<void*> sent = nullptr;
  const std::string address = fresh_address("shm");
  const CNode source = open_from_c("listen = '" + address + "'");
  ASSERT_STREQ(rs_address(source.get(), 0), address.c_str());
  EXPECT_EQ(rs_address(source.get(), 1), nullptr);
  const auto note = [](void* context, void* user) {
    *static_cast<decltype(sent)*>(user) = context;
  };
  ASSERT_EQ(rs_outbound_callback(source.get(), note, &sent), 0);

  Witness edge(node_options({}, {address}));
  rs_id id = 0;
  rs_chunk chunk{};
  ASSERT_EQ(rs_create_stream(source.get(), "cam", 0, &id), 0);
  ASSERT_EQ(rs_set_outbound(source.get(), "edge", id), 0);
  ASSERT_EQ(rs_allocate_chunk(source.get(), id, 4, &chunk), 0);
  rs_abandon_chunk(source.get(), &chunk);
  EXPECT_EQ(rs_disseminate_chunk(source.get(), &chunk, 4, nullptr),
            static_cast<int>(Errc::kInvalidArgument));
  ASSERT_EQ(rs_allocate_chunk(source.get(), id, 4, &chunk), 0);
  std::memset(chunk.data, 'k', 4);
  ASSERT_EQ(rs_disseminate_chunk(source.get(), &chunk, 4, &edge), 0);
  EXPECT_EQ(edge.await(2), (Lines{"+cam", "0:kkkk"}));
  EXPECT_TRUE(eventually([&] { return sent == &edge; }));
  ASSERT_EQ(rs_drop_outbound(source.get(), "edge", id), 0);
  EXPECT_EQ(edge.await(1), Lines{"-cam"});
}

TEST(CInterface, CopiesAChunkUntilItsStreamIsDropped) {
  rs::RsManager source(node_options({fresh_address("shm")}));
  send(source, must(source.create_stream("cam")), "live");

  std::promise<rs_chunk> arrival;
  const CNode edge = open_from_c("upstream = '" + source.addresses().at(0) + "'");
  const auto note = [](const rs_chunk* chunk, void* user) {
    static_cast<decltype(arrival)*>(user)->set_value(*chunk);
  };
  auto arrived = arrival.get_future();
  ASSERT_EQ(rs_inbound_callback(edge.get(), note, &arrival), 0);
  ASSERT_EQ(rs_set_inbound(edge.get(), "cam"), 0);
  ASSERT_EQ(arrived.wait_for(60s), std::future_status::ready);
  const rs_chunk chunk = arrived.get();
  std::string copy(chunk.size, ' ');
  EXPECT_EQ(rs_copy_chunk(edge.get(), &chunk, copy.data()), 1);
  EXPECT_EQ(copy, "live");
  ASSERT_EQ(rs_drop_inbound(edge.get(), "cam"), 0);
  EXPECT_TRUE(eventually([&] { return rs_copy_chunk(edge.get(), &chunk, copy.data()) == 0; }));
}

TEST(CInterface, CarriesLinesFromCToPython) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "Python cannot load a sanitized library";
#endif
  const TempDir folder;
  const std::string address = fresh_address("shm");
  Process source(
      {built("examples/stream_source"), folder.write("source.toml", "listen = '" + address + "'")});
  source.write_input("early\n");
  Process reader({"python3", ROCKET_EXAMPLES "/stream_reader.py", built("lib/librocketbufs.so"),
                  folder.write("reader.toml", "node = 'reader'\nupstream = '" + address + "'")});
  reader.await_line("0 early");
  source.write_input("late\n");
  source.close_input();
  EXPECT_EQ(source.wait(), 0) << source.errors();
  EXPECT_EQ(reader.wait(), 0) << reader.errors();
  EXPECT_EQ(reader.output(), "0 early\n1 late\n");
}

}  // namespace
}  // namespace rocket::test
