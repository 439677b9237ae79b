#include <algorithm>
#include <set>
#include <thread>

#include "rocketbufs/fixture.h"

namespace rocket::test {

class Buffers : public BuffersTest {};
ROCKET_TEST_ON_ALL(Buffers);

TEST_P(Buffers, EverySubscriberGetsEveryDeliveryWholeAndInOrder) {
  const auto small = subscriber(7, 10000);
  const auto large = subscriber(7, kMiB);
  const auto elastic = subscriber(7, RingSize::elastic(kMiB));
  ASSERT_OK(out.create_buffer(7, 50000));  // After the subscriptions.
  const Strings messages = assorted(600, 10000);
  for (const auto& message : messages) ASSERT_OK(send(out, 7, message));
  ASSERT_OK(out.flush(kTimeout));
  for (const auto* one : {&*small, &*large, &*elastic}) EXPECT_TRUE(one->data.all() == messages);
}

TEST_P(Buffers, ADeliveryMayFillTheRingOrBeShorterThanBorrowed) {
  const auto reader = subscriber(1, 8192);
  ASSERT_OK(out.create_buffer(1, 8192));
  const buf_segment segment = out.get_output_segment(1, 100);
  std::memcpy(segment.vecs[0].iov_base, "abc", 3);
  EXPECT_ERROR(out.deliver(segment, 101), Errc::kInvalidArgument);
  ASSERT_OK(out.deliver(segment, 3));
  EXPECT_ERROR(out.deliver(segment, 3), Errc::kInvalidArgument);
  out.abandon(out.get_output_segment(1, 50));
  const std::string whole = random_bytes(8192);
  ASSERT_OK(send(out, 1, whole));
  ASSERT_OK(send(out, 1, whole));
  EXPECT_ERROR(send(out, 1, whole + "x"), Errc::kTooLarge);
  EXPECT_ERROR(send(out, 2, "x"), Errc::kNotFound);
  EXPECT_ERROR(out.create_buffer(1, 4096), Errc::kExists);
  EXPECT_ERROR(out.create_buffer(2, 0), Errc::kInvalidArgument);
  EXPECT_TRUE(reader->data.await(3) == (Strings{"abc", whole, whole}));
}

TEST_P(Buffers, EmptyDeliveriesAreBoundedAndNoneIsLost) {
  const auto reader = subscriber(1, 4096);
  ASSERT_OK(out.create_buffer(1, 4096));
  for (int i = 0; i < 2000; ++i) ASSERT_OK(send(out, 1, ""));
  ASSERT_OK(out.flush(kTimeout));
  EXPECT_TRUE(reader->data.all() == Strings(2000));
}

TEST_P(Buffers, DataWaitsForTheFirstSubscriberAndGoesAsOneTransfer) {
  ASSERT_OK(out.create_buffer(1, kMiB));
  ASSERT_OK(out.create_buffer(2, kMiB, {.keep_for_first_subscriber = false}));
  const Strings early(100, "early");
  for (const auto& message : early) ASSERT_OK(send(out, 1, message));
  ASSERT_OK(send(out, 2, "dropped"));
  EXPECT_EQ(subscriber(1, kMiB)->data.await(100), early);
  EXPECT_EQ(out.counters().transfers, 1U);

  const auto reader = subscriber(2, kMiB);
  ASSERT_OK(send(out, 2, "heard"));
  EXPECT_EQ(reader->data.await(1), Strings{"heard"});
}

TEST_P(Buffers, AFullSubscriberHoldsBackItsBufferAlone) {
  const auto reader = subscriber(1, 8192, false);
  ASSERT_OK(reader->in.subscribe(2, 8192));
  ASSERT_OK(out.create_buffer(1, 8192));
  ASSERT_OK(out.create_buffer(2, 8192));
  Strings sent = fill(out, 1, 1024);
  reader->data.await(8);
  while (sent.size() < 16) ASSERT_OK(send(out, 1, sent.emplace_back(1024, 'x')));
  EXPECT_EQ(sent.size(), 16U);
  EXPECT_ERROR(send(out, 1, "x", NON_BLOCK), Errc::kWouldBlock);
  EXPECT_ERROR(out.flush(50ms), Errc::kTimeout);

  ASSERT_OK(send(out, 2, "other"));
  ASSERT_OK(out.send_control_msg("control"));
  EXPECT_EQ(reader->data.await(9).back(), "other");
  EXPECT_EQ(reader->control.await(1), Strings{"control"});

  EXPECT_ERROR(reader->in.data_consumed(1, 8193), Errc::kInvalidArgument);
  ASSERT_OK(reader->in.data_consumed(1, 8192));
  sent.insert(sent.begin() + 8, "other");
  EXPECT_TRUE(reader->data.await(17) == sent);
}

TEST_P(Buffers, AReaderMayPollAndConsumeInPieces) {
  for (const RingSize size : {RingSize(4096), RingSize::elastic(4096)}) {
    const Ends ends = connect();
    rOut sender(here);
    ASSERT_OK(sender.add_conn(ends.near));
    ASSERT_OK(sender.create_buffer(3, kMiB));
    rIn in(ends.far);
    EXPECT_EQ(in.get_buf_ref(3).code, Errc::kNotFound);
    ASSERT_OK(in.subscribe(3, size));
    EXPECT_EQ(in.buffers(), std::vector<bid_t>{3});
    std::string expected;
    for (const auto& message : assorted(60, 1500)) {
      ASSERT_OK(send(sender, 3, message));
      expected += message;
    }
    std::string got;
    ASSERT_TRUE(eventually([&] {
      const std::string_view piece = in.get_buf_ref(3).text().substr(0, 700);
      got += piece;
      must(in.data_consumed(3, piece.size()));
      return got.size() >= expected.size();
    }));
    EXPECT_TRUE(got == expected);
    EXPECT_OK(sender.flush(kTimeout));
  }
}

TEST_P(Buffers, ALostSubscriberReleasesWhatItHeld) {
  Seen<Error> lost;
  out.set_peer_lost_cb([&](Connection&, const Error& why) { lost.add(why); });
  const auto stuck = subscriber(1, 4096, false);
  const auto lively = subscriber(1, 4096);
  ASSERT_OK(out.create_buffer(1, 4096));
  const std::size_t sent = fill(out, 1, 1024).size();
  stuck->data.await(4);
  stuck->in.connection().close(Error(Errc::kSystem, "out of tea"));
  for (int i = 0; i < 20; ++i) ASSERT_OK(send(out, 1, std::string(1024, 'x')));
  EXPECT_ERROR(lost.await(1).at(0), Errc::kSystem, "out of tea");
  EXPECT_ERROR(out.flush(kTimeout), Errc::kSystem, "out of tea");
  EXPECT_OK(out.flush(kTimeout));
  EXPECT_EQ(lively->data.size(), sent + 20);
  EXPECT_EQ(out.subscriber_count(1), 1U);
  out.set_peer_lost_cb({});
}

TEST_P(Buffers, DestroyingTheSenderLosesNothingAndIsReportedLast) {
  const auto reader = subscriber(1, kMiB);
  ASSERT_OK(out.create_buffer(1, kMiB));
  ASSERT_OK(send(out, 1, "first"));
  ASSERT_OK(out.flush(kTimeout));
  for (int i = 0; i < 50; ++i) ASSERT_OK(send(out, 1, "more"));
  out = rOut(here);
  EXPECT_ERROR(reader->lost.await(1).at(0), Errc::kClosed);
  EXPECT_EQ(reader->data.size(), 51U);
}

TEST_P(Buffers, ClosingSendsWhatWasDeliveredFirst) {
  const Ends ends = connect();
  Recorder reader(ends.far);
  ASSERT_OK(reader.in.subscribe(1, 64 * kKiB));
  ASSERT_OK(out.add_conn(ends.near));
  ASSERT_OK(out.create_buffer(1, kMiB));
  ASSERT_OK(send(out, 1, "first"));
  reader.data.await(1);
  for (int i = 0; i < 200; ++i) ASSERT_OK(send(out, 1, std::string(1000, 'x')));
  ends.near.close();
  EXPECT_ERROR(reader.lost.await(1).at(0), Errc::kClosed);
  EXPECT_EQ(reader.data.size(), 201U);
}

TEST_P(Buffers, AStreamThatIsCutShortDoesNotEndAsIfWhole) {
  Options hasty = test_options();
  hasty.linger = 500ms;
  const Runtime home(hasty);
  for (const bool by_closing : {true, false}) {
    const Ends ends = connect(home);
    Recorder reader(ends.near, false);
    ASSERT_OK(reader.in.subscribe(1, 4096));
    std::optional<rOut> sender(home);
    ASSERT_OK(sender->add_conn(ends.far));
    ASSERT_OK(sender->create_buffer(1, kMiB));
    for (int i = 0; i < 2; ++i) ASSERT_OK(send(*sender, 1, std::string(4096, 'x')));
    reader.data.await(1);
    by_closing ? ends.far.close() : sender.reset();
    EXPECT_NE(reader.lost.await(1).at(0).code(), Errc::kClosed);
  }
}

TEST_P(Buffers, ABufferCanBeLeftRejoinedAndRemade) {
  Seen<bool> changes;
  out.set_subscription_cb([&](Connection&, bid_t, bool subscribed) { changes.add(subscribed); });
  const auto reader = subscriber(1, 4096);
  ASSERT_OK(out.create_buffer(1, 4096));
  for (int round = 1; round <= 10; ++round) {
    for (int i = 0; i < 5; ++i) ASSERT_OK(send(out, 1, "in flight"));
    ASSERT_OK(reader->in.unsubscribe(1));
    ASSERT_OK(reader->in.subscribe(1, 4096));
    changes.await(1 + 2 * round);
  }
  EXPECT_ERROR(reader->in.subscribe(1, 4096), Errc::kExists);
  EXPECT_ERROR(reader->in.unsubscribe(2), Errc::kNotFound);
  (void)out.flush(kTimeout);
  const std::size_t before = reader->data.size();
  ASSERT_OK(send(out, 1, "old"));
  ASSERT_OK(out.destroy_buffer(1));
  ASSERT_OK(out.create_buffer(1, 4096));
  ASSERT_OK(send(out, 1, "new"));
  const Strings all = reader->data.await(before + 2);
  EXPECT_EQ(Strings(all.end() - 2, all.end()), (Strings{"old", "new"}));
  out = rOut(here);
}

TEST_P(Buffers, AConnectionCanMoveToAnotherSender) {
  const Ends ends = connect();
  Recorder reader(ends.far);
  ASSERT_OK(reader.in.subscribe(1, 4096));
  rOut second(here);
  for (rOut* sender : {&out, &second}) {
    ASSERT_OK(sender->add_conn(ends.near));
    EXPECT_ERROR(sender->add_conn(ends.near), Errc::kExists);
    ASSERT_OK(sender->create_buffer(1, 4096));
    ASSERT_OK(send(*sender, 1, sender == &out ? "a" : "b"));
    ASSERT_OK(sender->flush(kTimeout));
    ASSERT_OK(sender->remove_conn(ends.near));
  }
  EXPECT_EQ(reader.data.all(), (Strings{"a", "b"}));
  EXPECT_ERROR(out.remove_conn(ends.near), Errc::kNotFound);
  EXPECT_ERROR(out.add_conn(ends.far), Errc::kInvalidArgument, "runtime");
}

TEST_P(Buffers, ADeliveryLargerThanASubscribersRingEndsThatConnection) {
  const auto narrow = subscriber(1, 4096);
  const auto wide = subscriber(1, 8192);
  ASSERT_OK(out.create_buffer(1, 8192));
  ASSERT_OK(send(out, 1, std::string(4097, 'x')));
  EXPECT_ERROR(narrow->lost.await(1).at(0), Errc::kTooLarge, "subscribe with a larger size");
  EXPECT_EQ(wide->data.await(1).at(0).size(), 4097U);
}

TEST_P(Buffers, RoundRobinDealsInTurn) {
  const auto first = subscriber(1, 4096);
  const auto second = subscriber(1, 4096);
  ASSERT_OK(out.create_buffer(1, 4096, {.policy = Policy::kRoundRobin}));
  std::array<Strings, 2> shares;
  for (std::size_t i = 0; i < 200; ++i) {
    ASSERT_OK(send(out, 1, shares.at(i % 2).emplace_back(random_bytes(100, i))));
  }
  ASSERT_OK(out.flush(kTimeout));
  EXPECT_TRUE(first->data.all() == shares[0]);
  EXPECT_TRUE(second->data.all() == shares[1]);
}

TEST_P(Buffers, FirstAvailablePassesOverAFullSubscriber) {
  const auto stuck = subscriber(1, 4096, false);
  const auto lively = subscriber(1, 4096);
  ASSERT_OK(out.create_buffer(1, 4096, {.policy = Policy::kFirstAvailable}));
  std::multiset<std::string> sent;
  for (std::size_t i = 0; i < 100; ++i)
    ASSERT_OK(send(out, 1, *sent.insert(random_bytes(1024, i))));
  ASSERT_TRUE(eventually([&] { return stuck->data.size() + lively->data.size() >= 100; }));
  EXPECT_LE(stuck->data.size(), 4U);
  std::multiset<std::string> got;
  for (const auto* one : {&*stuck, &*lively}) {
    for (const auto& message : one->data.all()) got.insert(message);
  }
  EXPECT_TRUE(got == sent);
}

TEST_P(Buffers, ControlMessagesGoBothWaysAndWaitForTheirCallback) {
  const Ends ends = connect();
  ASSERT_OK(out.add_conn(ends.near));
  Recorder reader(ends.far);
  const auto other = subscriber(1, 4096);
  std::string early = "early";
  ASSERT_OK(reader.in.send_control_msg(iovec{early.data(), early.size()}));
  ASSERT_OK(out.send_control_msg("to all"));
  EXPECT_EQ(other->control.await(1), Strings{"to all"});
  out.set_control_msg_cb([this](Connection& from, control_msg message) {
    must(out.send_control_msg(from, std::string(message.text()) + " bird"));
  });
  EXPECT_EQ(reader.control.await(2), (Strings{"to all", "early bird"}));
  EXPECT_EQ(other->control.size(), 1U);
  EXPECT_ERROR(out.send_control_msg(std::string(kMaxControlBytes + 1, 'x')), Errc::kTooLarge);

  const std::string largest = random_bytes(kMaxControlBytes);  // More than one window of them.
  for (int i = 0; i < 70; ++i) ASSERT_OK(out.send_control_msg(ends.near, largest));
  EXPECT_TRUE(reader.control.await(72).back() == largest);
}

TEST_P(Buffers, AnEmptyControlCallbackMakesMessagesWaitAgain) {
  Seen<std::string> heard;
  Seen<bid_t> subscriptions;
  const auto reader = subscriber(1, 4096);
  out.set_control_msg_cb(std::function<void(control_msg)>());
  out.set_subscription_cb([&](Connection&, bid_t bid, bool) { subscriptions.add(bid); });
  ASSERT_OK(reader->in.send_control_msg("kept"));
  ASSERT_OK(reader->in.subscribe(2, 4096));  // It follows the message.
  EXPECT_TRUE(eventually([&] { return std::ranges::count(subscriptions.all(), 2U) == 1; }));
  out.set_control_msg_cb([&](control_msg message) { heard.add(std::string(message.text())); });
  EXPECT_EQ(heard.await(1), Strings{"kept"});
  out = rOut(here);
}

TEST_P(Buffers, TheSenderHearsOfArrivalAndOfConsumption) {
  Seen<void*> arrived;
  std::atomic<std::size_t> consumed = 0;
  out.set_data_delivered_cb([&](void* context) { arrived.add(context); });
  out.set_data_consumed_cb([&](Connection&, bid_t, std::size_t bytes) { consumed += bytes; });
  ASSERT_OK(out.create_buffer(1, 4096));
  std::array<int, 3> tokens{};
  for (int& token : tokens) ASSERT_OK(send(out, 1, "12345", BLOCK, &token));
  idle_for(20ms);
  EXPECT_EQ(arrived.size(), 0U);
  const auto reader = subscriber(1, 4096, false);
  ASSERT_OK(out.destroy_buffer(1));
  EXPECT_EQ(arrived.await(3), (std::vector<void*>{&tokens[0], &tokens[1], &tokens[2]}));
  reader->data.await(3);
  EXPECT_EQ(consumed, 0U);
  ASSERT_OK(reader->in.data_consumed(1, 10));
  EXPECT_TRUE(eventually([&] { return consumed == 10; }));
  out = rOut(here);
}

TEST(Producer, OneThatOutrunsItsReportsIsToldOfRoom) {
  const Runtime own(test_options(0));
  bool has_room = false;
  rOut sender(own);
  sender.set_data_delivered_cb([](void*) {});
  sender.set_room_cb([&](bid_t) { has_room = true; });
  ASSERT_OK(sender.create_buffer(1, 4096, {.keep_for_first_subscriber = false}));
  Result<void> sent;
  for (int i = 0; i < 100'000 && sent; ++i) sent = send(sender, 1, "x", NON_BLOCK);
  EXPECT_ERROR(sent, Errc::kWouldBlock);
  ASSERT_OK(own.wait_until([&] { return has_room; }, kTimeout));
  EXPECT_OK(send(sender, 1, "x", NON_BLOCK));
}

TEST_P(Buffers, ManyThreadsAndWorkersShareOneSender) {
  Options options = test_options(3);
  options.cpus = {static_cast<unsigned>(sched_getcpu())};
  const Runtime workers(options);
  rOut sender(workers);
  Seen<std::thread::id> homes;
  Listener acceptor(fresh_address(), workers);
  acceptor.set_conn_cb([&](Connection& connection) {
    homes.add(std::this_thread::get_id());
    must(sender.add_conn(connection));
  });
  std::vector<std::unique_ptr<Recorder>> readers;
  for (int i = 0; i < 3; ++i) {
    readers.push_back(std::make_unique<Recorder>(Connection(acceptor.address(), there)));
    ASSERT_OK(readers.back()->in.subscribe(1, 8192));
  }
  ASSERT_TRUE(eventually([&] { return sender.subscriber_count(1) == 3; }));
  const auto ids = homes.all();
  EXPECT_EQ(std::set(ids.begin(), ids.end()).size(), 3U);

  ASSERT_OK(sender.create_buffer(1, RingSize::elastic(8192)));
  {
    std::vector<std::jthread> producers;
    for (char name : {'a', 'b', 'c'}) {
      producers.emplace_back([&, name] {
        for (std::size_t i = 1; i <= 200; ++i) EXPECT_OK(send(sender, 1, std::string(i, name)));
      });
    }
  }
  ASSERT_OK(sender.flush(kTimeout));
  std::map<char, std::size_t> counts;
  for (const auto& message : readers[0]->data.all()) {
    ASSERT_EQ(message, std::string(++counts[message.at(0)], message.at(0)));
  }
  EXPECT_EQ(readers[0]->data.size(), 600U);
  for (const auto& reader : readers) EXPECT_TRUE(reader->data.all() == readers[0]->data.all());
}

TEST_P(Buffers, TheApplicationMayDriveTheLoopItself) {
  const Runtime own(test_options(0));
  const Ends ends = connect(own);
  Recorder near(ends.near);
  Recorder far(ends.far);
  rOut back(own);
  ASSERT_OK(back.add_conn(ends.far));
  ASSERT_OK(out.add_conn(ends.near));
  ASSERT_OK(near.in.subscribe(1, 4096));
  ASSERT_OK(far.in.subscribe(2, 4096));
  ASSERT_OK(out.create_buffer(2, 4096));
  ASSERT_OK(send(out, 2, "when you look"));
  idle_for(20ms);
  EXPECT_EQ(far.data.size(), 0U);
  ASSERT_OK(own.wait_until([&] { return far.data.size() == 1; }, kTimeout));

  ASSERT_OK(back.create_buffer(1, 4096));
  const Strings messages = assorted(100, 3000);
  for (const auto& message : messages) ASSERT_OK(send(back, 1, message));
  ASSERT_OK(back.flush(kTimeout));
  EXPECT_TRUE(near.data.all() == messages);
}

TEST(RuntimeOptions, ComeFromAFileAndAreChecked) {
  const TempDir folder;
  const auto options = must(load_options(
      folder.write("a.toml", "Threads = 2\r\n\r\ncpu = [0, 1]\r\nmemory_budget = \"64 mib\"\r\n")));
  EXPECT_EQ(options.threads, 2U);
  EXPECT_EQ(options.cpus, (std::vector<unsigned>{0, 1}));
  EXPECT_EQ(options.memory_budget, 64 * kMiB);
  EXPECT_ERROR(load_options(folder.write("b.toml", "treads = 2")), Errc::kInvalidArgument,
               "treads");
  EXPECT_THROW(Runtime({.cpus = {100000}}), rocketnet::Exception);
}

}  // namespace rocket::test
