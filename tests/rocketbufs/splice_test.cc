#include "rocketbufs/fixture.h"

namespace rocket::test {

class Splice : public BuffersTest {
 protected:
  /// A publisher, and the input by which it reaches `out`.
  struct Upstream {
    rOut origin;
    rIn in;
  };

  Upstream upstream(bid_t bid, RingSize size) {
    const Ends ends = connect();
    Upstream made{rOut(there), rIn(ends.near)};
    must(made.origin.add_conn(ends.far));
    must(made.origin.create_buffer(bid, size));
    must(made.in.subscribe(bid, size));
    return made;
  }
};
ROCKET_TEST_ON_ALL(Splice);

TEST_P(Splice, ForwardsWithoutCopyingAfterTheCallback) {
  const auto first = subscriber(1, 20000);
  const auto second = subscriber(1, RingSize::elastic(kMiB));
  Upstream up = upstream(1, 30000);
  // What the callback changes is what subscribers get, so they are sent this very memory.
  up.in.set_data_arrived_cb([](bid_t, const buf_segment& segment) {
    if (segment.size() > 0) *segment.data() = std::byte{'!'};
  });
  for (const bid_t bid : up.in.buffers()) ASSERT_OK(out.splice(up.in, bid));
  EXPECT_ERROR(out.splice(up.in, 1), Errc::kExists);
  EXPECT_ERROR(out.splice(up.in, 2), Errc::kNotFound);

  Strings messages = assorted(300, 9000);
  std::uint64_t bytes = 0;
  for (auto& message : messages) {
    ASSERT_OK(send(up.origin, 1, message));
    if (!message.empty()) message[0] = '!';
    bytes += message.size();
  }
  EXPECT_TRUE(first->data.await(300) == messages);
  EXPECT_TRUE(second->data.await(300) == messages);
  EXPECT_EQ(out.counters().bytes_sent, 2 * bytes);
  EXPECT_EQ(out.counters().bytes_spliced, 2 * bytes);
  EXPECT_EQ(out.counters().bytes_buffered, 0U);
}

TEST_P(Splice, CreditReturnsOnlyWhenEverySubscriberHasTheData) {
  const auto stuck = subscriber(1, 4096, false);
  const auto lively = subscriber(1, kMiB);
  Upstream up = upstream(1, 4096);
  ASSERT_OK(out.splice(up.in, 1));
  for (int i = 0; i < 12; ++i) ASSERT_OK(send(up.origin, 1, std::string(1024, 'x')));
  EXPECT_EQ(lively->data.await(8).size(), 8U);
  EXPECT_ERROR(up.origin.flush(100ms), Errc::kTimeout);
  EXPECT_ERROR(send(up.origin, 1, "x", NON_BLOCK), Errc::kWouldBlock);
  ASSERT_OK(stuck->in.unsubscribe(1));
  ASSERT_OK(up.origin.flush(kTimeout));
  EXPECT_EQ(lively->data.await(12).size(), 12U);
}

TEST_P(Splice, InputsThatShareAnIdInterleaveWholeDeliveries) {
  const auto reader = subscriber(9, 8192);
  std::array ups{upstream(1, 8192), upstream(2, RingSize::elastic(8192))};
  std::array<Strings, 2> sent;
  for (bid_t i = 0; i < 2; ++i) ASSERT_OK(out.splice(ups.at(i).in, i + 1, {.as = 9}));
  for (bid_t n = 0; n < 300; ++n) {
    const auto& message = sent.at(n % 2).emplace_back(1 + n * 23, static_cast<char>(n % 2));
    ASSERT_OK(send(ups.at(n % 2).origin, n % 2 + 1, message));
  }
  std::array<Strings, 2> got;
  for (const auto& message : reader->data.await(300)) got.at(message.at(0)).push_back(message);
  EXPECT_TRUE(got == sent);
}

TEST_P(Splice, TakesOverWhatIsUnconsumedAndHandsBackWhenItEnds) {
  const auto reader = subscriber(1, 4096);
  Upstream up = upstream(1, 4096);
  for (const char* message : {"kept", "passed"}) ASSERT_OK(send(up.origin, 1, message));
  ASSERT_TRUE(eventually([&] { return up.in.get_buf_ref(1).text() == "keptpassed"; }));
  ASSERT_OK(up.in.data_consumed(1, 4));
  ASSERT_OK(out.splice(up.in, 1));
  ASSERT_OK(up.origin.flush(kTimeout));

  ASSERT_OK(out.unsplice(up.in, 1));
  EXPECT_ERROR(out.unsplice(up.in, 1), Errc::kNotFound);
  ASSERT_OK(send(up.origin, 1, "held"));
  ASSERT_TRUE(eventually([&] { return up.in.get_buf_ref(1).text() == "held"; }));
  ASSERT_OK(out.flush(kTimeout));
  EXPECT_EQ(reader->data.all(), Strings{"passed"});
}

TEST_P(Splice, EndedInACallbackItStillSendsWhatCameBefore) {
  const auto reader = subscriber(1, kMiB);
  Upstream up = upstream(1, kMiB);
  up.in.set_data_arrived_cb([&](bid_t bid, const buf_segment& segment) {
    if (segment.text() != "stop") return;
    must(out.unsplice(up.in, bid));
    must(up.in.data_consumed(bid, segment.size()));
  });
  ASSERT_OK(out.splice(up.in, 1));
  for (int i = 0; i < 100; ++i) ASSERT_OK(send(up.origin, 1, "on"));
  ASSERT_OK(send(up.origin, 1, "stop"));
  ASSERT_OK(up.origin.flush(kTimeout));
  EXPECT_EQ(reader->data.await(100), Strings(100, "on"));
}

TEST_P(Splice, EndedInACallbackItHonoursWhatThatHadConsumed) {
  Upstream up = upstream(1, kMiB);
  up.in.set_data_arrived_cb([&](bid_t bid, const buf_segment& segment) {
    must(up.in.data_consumed(bid, segment.size()));
    if (segment.text() == "stop") must(out.unsplice(up.in, bid));
  });
  ASSERT_OK(out.splice(up.in, 1));
  for (const char* message : {"on", "stop", "after"}) ASSERT_OK(send(up.origin, 1, message));
  EXPECT_OK(up.origin.flush(kTimeout));
}

TEST_P(Splice, AStoppedSubscriberCannotGatherRingsWithoutEnd) {
  const auto reader = subscriber(1, kMiB, false);
  const std::string message(kMiB, 'x');
  std::vector<Upstream> ups;
  for (std::size_t i = 0; i < 22; ++i) {
    Upstream& up = ups.emplace_back(upstream(1, RingSize::elastic(kMiB)));
    ASSERT_OK(out.splice(up.in, 1));
    ASSERT_OK(send(up.origin, 1, message));
    const auto has_arrived = [&] {
      return i == 0 ? reader->data.size() > 0 : up.in.get_buf_ref(1).position > 0;
    };
    EXPECT_EQ(eventually(has_arrived, {}, i <= 16 ? kTimeout : 20ms), i <= 16) << i;
  }
  EXPECT_LE(here.memory_used(), 17 * kMiB);
  for (std::size_t i = 1; i <= ups.size(); ++i) {
    reader->data.await(i);
    ASSERT_OK(reader->in.data_consumed(1, kMiB));
  }
}

TEST_P(Splice, WhatArrivedOutlivesItsInput) {
  const auto reader = subscriber(1, 4096, false);
  const std::string message(4096, 'x');
  {
    Upstream up = upstream(1, kMiB);
    Seen<bid_t> arrivals;
    up.in.set_data_arrived_cb([&](bid_t bid, const buf_segment&) { arrivals.add(bid); });
    ASSERT_OK(out.splice(up.in, 1));
    for (int i = 0; i < 5; ++i) ASSERT_OK(send(up.origin, 1, message));
    arrivals.await(5);
    const rIn gone = std::move(up.in);
  }
  for (std::size_t i = 1; i <= 5; ++i) {
    EXPECT_TRUE(reader->data.await(i).back() == message);
    ASSERT_OK(reader->in.data_consumed(1, message.size()));
  }
}

}  // namespace rocket::test
