#include "rocketbufs/fixture.h"

namespace rocket::test {

/// Checks that each delivery that counts as intact is whole, and that gaps add up.
struct Viewer {
  static constexpr std::size_t kBytes = 2000;

  static std::string frame(std::uint64_t number) {
    std::string bytes(kBytes, static_cast<char>(number));
    std::memcpy(bytes.data(), &number, sizeof number);
    return bytes;
  }

  Viewer(const Connection& connection, std::size_t ring_bytes) : in(connection) {
    in.set_gap_cb([this](bid_t, std::uint64_t count) {
      missed += count;
      next += count;
    });
    in.set_data_arrived_cb([this](bid_t, const buf_segment& segment) {
      while (paused) std::this_thread::sleep_for(1ms);
      const std::string copy(segment.text());
      if (in.is_intact(segment)) ++(copy == frame(next) ? whole : wrong);
      ++next;
    });
    must(in.subscribe(1, ring_bytes));
  }

  std::atomic<bool> paused = false;
  std::atomic<std::uint64_t> next = 0;
  std::atomic<std::uint64_t> missed = 0;
  std::atomic<std::uint64_t> whole = 0;
  std::atomic<std::uint64_t> wrong = 0;
  rIn in;
};

class Overwrite : public BuffersTest {
 protected:
  std::unique_ptr<Viewer> viewer(const Runtime& home) {
    const std::size_t before = out.subscriber_count(1);
    const Ends ends = connect(home);
    must(out.add_conn(ends.near));
    auto made = std::make_unique<Viewer>(ends.far, 5 * Viewer::kBytes);
    EXPECT_TRUE(eventually([&] { return out.subscriber_count(1) > before; }));
    return made;
  }
};
ROCKET_TEST_ON_ALL(Overwrite);

TEST_P(Overwrite, AStalledSubscriberDelaysNobodyAndIsToldItsGap) {
  const Runtime apart(test_options());
  const auto lively = viewer(there);
  const auto stalled = viewer(apart);
  ASSERT_OK(out.create_buffer(1, 5 * Viewer::kBytes, {.overwrite = true}));
  stalled->paused = true;
  for (std::uint64_t i = 0; i < 100; ++i) {
    EXPECT_OK(send(out, 1, Viewer::frame(i), NON_BLOCK));
    EXPECT_TRUE(eventually([&] { return lively->next == i + 1; }));
  }
  stalled->paused = false;
  ASSERT_OK(out.flush(kTimeout));
  EXPECT_EQ(lively->whole, 100U);
  EXPECT_EQ(stalled->next, 100U);
  EXPECT_GE(stalled->missed, 80U);
  EXPECT_GE(stalled->whole, 1U);
  EXPECT_EQ(stalled->wrong, 0U);
}

TEST_P(Overwrite, ASegmentStaysIntactForOneRingAndThenSaysThatItIsNot) {
  const Ends ends = connect();
  ASSERT_OK(out.add_conn(ends.near));
  ASSERT_OK(out.create_buffer(1, kMiB, {.overwrite = true}));
  Seen<buf_segment> segments;
  rIn in(ends.far);
  in.set_data_arrived_cb([&](bid_t, const buf_segment& segment) { segments.add(segment); });
  ASSERT_OK(in.subscribe(1, 5 * Viewer::kBytes));
  for (std::size_t i = 0; i < 10; ++i) {
    ASSERT_OK(send(out, 1, Viewer::frame(i)));
    const buf_segment first = segments.await(i + 1).at(0);
    if (i < 5) {
      EXPECT_TRUE(in.is_intact(first) && first.text() == Viewer::frame(0)) << i;
    }
    if (i >= 8) {
      EXPECT_FALSE(in.is_intact(first)) << i;
    }
  }
  EXPECT_TRUE(in.get_buf_ref(1).text().ends_with(Viewer::frame(8) + Viewer::frame(9)));
  EXPECT_TRUE(in.is_intact(in.get_buf_ref(1)));
}

TEST_P(Overwrite, NothingTornPassesAForwarderUnderOverload) {
  const auto end = viewer(there);
  const Ends ends = connect();
  rIn in(ends.near);
  rOut origin(there);
  ASSERT_OK(origin.add_conn(ends.far));
  ASSERT_OK(origin.create_buffer(1, 8 * Viewer::kBytes, {.overwrite = true}));
  ASSERT_OK(in.subscribe(1, 4 * Viewer::kBytes));
  ASSERT_OK(out.splice(in, 1));

  std::uint64_t sent = 0;
  ASSERT_TRUE(eventually([&] {
    for (std::uint64_t burst = sent % 37 + 1; burst > 0; --burst) {
      must(send(origin, 1, Viewer::frame(sent++)));
    }
    return end->whole >= 200 && end->missed >= 200;
  }));
  ASSERT_OK(origin.flush(kTimeout));
  ASSERT_OK(out.flush(kTimeout));
  EXPECT_EQ(end->next, sent);
  EXPECT_EQ(end->wrong, 0U);
}

TEST_P(Overwrite, ReplayGivesALateSubscriberAllThatIsStillWhole) {
  // Three pages hold six frames.
  ASSERT_OK(out.create_buffer(1, 12 * kKiB, {.overwrite = true, .replay = true}));
  for (std::uint64_t i = 0; i < 20; ++i) ASSERT_OK(send(out, 1, Viewer::frame(i)));
  for (int joiner = 0; joiner < 2; ++joiner) {
    const Ends ends = connect();
    ASSERT_OK(out.add_conn(ends.near));
    const Viewer late(ends.far, 12 * kKiB);
    ASSERT_TRUE(eventually([&] { return late.next == 20; }));
    EXPECT_GE(late.whole, 6U);
    EXPECT_EQ(late.missed + late.whole, 20U);
  }
}

TEST_P(Overwrite, NeedsFixedSizesAndBroadcast) {
  EXPECT_ERROR(out.create_buffer(1, RingSize::elastic(4096), {.overwrite = true}),
               Errc::kInvalidArgument);
  EXPECT_ERROR(out.create_buffer(1, 4096, {.policy = Policy::kRoundRobin, .overwrite = true}),
               Errc::kInvalidArgument);
  const auto reader = subscriber(1, RingSize::elastic(4096));
  ASSERT_OK(out.create_buffer(1, 4096, {.overwrite = true}));
  ASSERT_OK(send(out, 1, "x"));
  EXPECT_ERROR(reader->lost.await(1).at(0), Errc::kInvalidArgument, "fixed size");
}

}  // namespace rocket::test
