#include "rocketbufs/fixture.h"

namespace rocket::test {

class Callbacks : public BuffersTest {};
ROCKET_TEST_ON_ALL(Callbacks);

TEST_P(Callbacks, OneThatThrowsClosesItsConnectionAlone) {
  const auto thrower = subscriber(1, 4096);
  const auto bystander = subscriber(1, 4096);
  std::atomic<int> calls = 0;
  thrower->in.set_data_arrived_cb([&](bid_t, buf_segment) {
    ++calls;
    throw std::runtime_error("invalid mapping");
  });
  ASSERT_OK(out.create_buffer(1, 4096));
  for (int i = 0; i < 50; ++i) ASSERT_OK(send(out, 1, std::string(1000, 'x')));
  EXPECT_ERROR(thrower->lost.await(1).at(0), Errc::kAborted, "invalid mapping");
  EXPECT_EQ(bystander->data.await(50).size(), 50U);
  EXPECT_EQ(calls, 1);
}

TEST_P(Callbacks, ADeferredDeliveryWaitsForResumeAndComesAgain) {
  Seen<std::string> shown;
  const auto reader = subscriber(1, 4096);
  rIn& in = reader->in;
  in.set_data_arrived_cb([&](bid_t bid, const buf_segment& segment) {
    if (shown.size() == 0) must(in.defer(bid));
    shown.add(std::string(segment.text()));
  });
  ASSERT_OK(out.create_buffer(1, 4096));
  for (const char* text : {"a", "b"}) ASSERT_OK(send(out, 1, text));
  shown.await(1);
  idle_for(20ms);
  EXPECT_EQ(shown.all(), Strings{"a"});
  in.resume(1);
  EXPECT_EQ(shown.await(3), (Strings{"a", "a", "b"}));
}

TEST_P(Callbacks, AResumeDuringTheCallbackThatDefersLosesNothing) {
  Seen<std::string> shown;
  const auto reader = subscriber(1, 4096);
  rIn& in = reader->in;
  const auto resume_elsewhere = [&] {
    std::thread([&] { in.resume(1); }).join();
    in.resume(2);  // A call on the worker's thread first runs those that other threads have made.
  };
  const auto defer = [&] { must(in.defer(1)); };
  const std::vector<std::function<void()>> orders{
      [&] { defer(), in.resume(1); }, [&] { in.resume(1), defer(); },
      [&] { defer(), resume_elsewhere(); }, [&] { resume_elsewhere(), defer(); }};
  in.set_data_arrived_cb([&](bid_t, const buf_segment& segment) {
    if (shown.size() < orders.size()) orders[shown.size()]();
    shown.add(std::string(segment.text()));
  });
  ASSERT_OK(out.create_buffer(1, 4096));
  for (const char* text : {"a", "b"}) ASSERT_OK(send(out, 1, text));
  EXPECT_EQ(shown.await(6), (Strings{"a", "a", "a", "a", "a", "b"}));
}

TEST_P(Callbacks, OneMayDestroyItsOwnObject) {
  auto reader = subscriber(1, 4096);
  std::atomic<int> calls = 0;
  ASSERT_OK(out.create_buffer(1, 4096));
  reader->in.set_data_arrived_cb([&](bid_t, const buf_segment& segment) {
    reader.reset();
    calls += segment.text() == "still here" ? 1 : 100;
  });
  for (int i = 0; i < 5; ++i) ASSERT_OK(send(out, 1, "still here"));
  EXPECT_TRUE(eventually([&] { return out.subscriber_count(1) == 0 && calls > 0; }));
  EXPECT_EQ(calls, 1);
}

TEST_P(Callbacks, ADestructorWaitsForOneThatIsRunning) {
  auto reader = subscriber(1, 4096);
  std::atomic<int> stage = 0;
  reader->in.set_data_arrived_cb([&](bid_t, const buf_segment&) {
    stage = 1;
    std::this_thread::sleep_for(100ms);
    stage = 2;
  });
  ASSERT_OK(out.create_buffer(1, 4096));
  ASSERT_OK(send(out, 1, "x"));
  ASSERT_TRUE(eventually([&] { return stage > 0; }));
  reader.reset();
  EXPECT_EQ(stage, 2);
}

// The forwarder that copies: it blocks in its callback whenever its output is full.
TEST_P(Callbacks, OneThatWaitsForRoomMakesProgressWhereverItsSubscriberIs) {
  for (const Runtime* home : {&there, &here}) {
    rOut onward(here);
    const Ends downstream = connect(*home);
    Recorder reader(downstream.far);
    ASSERT_OK(onward.add_conn(downstream.near));
    ASSERT_OK(onward.create_buffer(1, 4096));
    ASSERT_OK(reader.in.subscribe(1, 4096));

    const Ends upstream = connect(*home);
    rIn in(upstream.near);
    ASSERT_OK(in.subscribe(1, kMiB));
    in.set_data_arrived_cb([&](bid_t bid, buf_segment arrived) {
      const std::size_t size = arrived.vecs[0].iov_len + arrived.vecs[1].iov_len;
      buf_segment copy = onward.get_output_segment(bid, size, BLOCK);
      if (copy) std::memcpy(copy.data(), arrived.data(), size);
      must(onward.deliver(copy, size));
      must(in.data_consumed(bid, size));
    });

    rOut origin(*home);
    ASSERT_OK(origin.create_buffer(1, kMiB));
    const Strings messages = assorted(100, 3000);
    for (const auto& message : messages) ASSERT_OK(send(origin, 1, message));
    ASSERT_OK(origin.add_conn(upstream.far));
    EXPECT_TRUE(reader.data.await(100) == messages);
    EXPECT_EQ(onward.counters().bytes_buffered, origin.counters().bytes_sent);
    EXPECT_EQ(onward.counters().bytes_spliced, 0U);
  }
}

TEST_P(Callbacks, OneThatWaitsLetsItsSubscriberConnectOnAnyWorker) {
  for (const unsigned threads : {1, 2}) {
    const Runtime home(test_options(threads));
    rOut sender(home);
    ASSERT_OK(sender.create_buffer(1, 4096));
    Listener acceptor(fresh_address(), home);
    acceptor.set_conn_cb([&](Connection& connection) { must(sender.add_conn(connection)); });
    const Ends ends = connect(home);
    ASSERT_OK(out.add_conn(ends.near));
    std::atomic<bool> started = false;
    rIn trigger(ends.far);
    trigger.set_control_msg_cb([&](control_msg) {
      started = true;
      for (int i = 0; i < 50; ++i) must(send(sender, 1, std::string(1000, 'x')));
    });
    // So that the next shares the first's worker.
    const Connection spacer(listener.address(), home);
    accepted.take();
    ASSERT_OK(out.send_control_msg(ends.near, "go"));
    ASSERT_TRUE(eventually([&] { return started.load(); }));
    Recorder late(Connection(acceptor.address(), home));
    ASSERT_OK(late.in.subscribe(1, 4096));
    EXPECT_EQ(late.data.await(50).size(), 50U);
  }
}

TEST_P(Callbacks, WhatArrivesWhileOneWaitsIsNeitherPassedOverNorOvertakenByTheLoss) {
  const Ends downstream = connect();
  Recorder stalled(downstream.near, false);
  rOut onward(there);
  ASSERT_OK(onward.add_conn(downstream.far));
  ASSERT_OK(onward.create_buffer(1, 4096));
  ASSERT_OK(stalled.in.subscribe(1, 4096));
  ASSERT_OK(send(onward, 1, "never consumed"));
  stalled.data.await(1);

  for (const bool control : {false, true}) {
    const Ends ends = connect();
    Seen<std::string> shown;
    rOut origin(here);
    rIn in(ends.far);
    in.set_control_msg_cb([&](control_msg message) { shown.add(std::string(message.text())); });
    in.set_peer_lost_cb([&](const Error&) { shown.add("lost"); });
    in.set_data_arrived_cb([&](bid_t bid, const buf_segment& segment) {
      must(in.pass_over(bid));
      shown.add(std::string(segment.text()));
      if (shown.size() > 1) return;
      // A flush polls, so the rest arrives and the connection ends before this returns.
      EXPECT_TRUE(eventually([&] { return !onward.flush(5ms) && ends.far.error(); }));
      EXPECT_FALSE(onward.flush(5ms));
    });
    ASSERT_OK(origin.add_conn(ends.near));
    ASSERT_OK(origin.create_buffer(1, 4096));
    ASSERT_OK(in.subscribe(1, 4096));
    ASSERT_OK(send(origin, 1, "first"));
    shown.await(1);
    ASSERT_OK(control ? origin.send_control_msg("second") : send(origin, 1, "second"));
    if (!control) {
      ASSERT_TRUE(eventually([&] { return in.get_buf_ref(1).text() == "firstsecond"; }));
    }
    ends.near.close();
    EXPECT_EQ(shown.await(3), (Strings{"first", "second", "lost"}));
  }
  ASSERT_OK(stalled.in.unsubscribe(1));
}

TEST_P(Callbacks, OneThatWaitsForItselfFailsAtOnce) {
  const Ends ends = connect(here);
  ASSERT_OK(out.add_conn(ends.near));
  ASSERT_OK(out.create_buffer(1, 4096));
  Seen<Result<void>> outcomes;
  rIn in(ends.far);
  in.set_data_arrived_cb([&](bid_t, const buf_segment&) {
    if (outcomes.size() > 0) return;
    Result<void> sent;
    for (int i = 0; i < 100 && sent; ++i) sent = send(out, 1, std::string(1000, 'x'));
    outcomes.add(sent);
    outcomes.add(out.flush(kTimeout));
    outcomes.add(here.wait_until([] { return false; }, kTimeout));
  });
  ASSERT_OK(in.subscribe(1, 4096));
  ASSERT_OK(send(out, 1, "go"));
  for (const auto& outcome : outcomes.await(3)) EXPECT_ERROR(outcome, Errc::kDeadlock);
  ASSERT_OK(out.remove_conn(ends.near));
}

TEST_P(Callbacks, OneMayConnectAndCallersWaitForTheListenersOwn) {
  Listener second(fresh_address(), here);
  const auto reader = subscriber(1, 4096);
  Seen<Connection> opened;
  out.set_control_msg_cb([&](control_msg address) {
    opened.add(Connection(address.text(), here, "from a callback"));
  });
  ASSERT_OK(reader->in.send_control_msg(second.address()));
  opened.await(1);
  Seen<std::string> tags;
  second.set_conn_cb([&](Connection& connection) { tags.add(connection.tag()); });
  EXPECT_EQ(tags.await(1), Strings{"from a callback"});
  // Nobody kept it.
  EXPECT_TRUE(eventually([&] { return opened.all().at(0).error().has_value(); }));
  second = Listener(fresh_address(), here);
}

}  // namespace rocket::test
