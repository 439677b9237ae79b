#include <sys/resource.h>

#include <csignal>

#include "rocketbufs/command_fixture.h"
#include "rocketbufs/rbmq.h"

namespace rocket::test {

using rocketnet::Clock;

/// Emulation and sanitizers slow everything, so what is promised of time is checked without them.
bool runs_natively() {
#ifdef __SANITIZE_ADDRESS__
  return false;
#else
  return std::getenv("RDMA_VM_ADDR") == nullptr;
#endif
}

class RbmqCommand : public BrokerProcess {
 protected:
  /// Publishes numbered lines of 5,000 bytes without end.
  std::unique_ptr<Process> flood(const std::string& topic) {
    return std::make_unique<Process>(role("rbmq_flood", {address, topic}));
  }

  static std::string line(std::size_t number) {
    return (std::to_string(number) + std::string(5000, static_cast<char>('a' + number % 26)))
        .substr(0, 5000);
  }

  static void expect_whole_lines(const std::string& output) {
    ASSERT_EQ(output.size() % 5001, 0U);
    for (std::size_t i = 0; i < output.size() / 5001; ++i) {
      ASSERT_TRUE(output.compare(i * 5001, 5001, line(i) + "\n") == 0) << "line " << i;
    }
  }

  static void expect_prompt(Clock::time_point since) {
    if (runs_natively()) {
      EXPECT_LT(Clock::now() - since, 2s);
    }
    RecordProperty("reported_ms", static_cast<int>((Clock::now() - since) / 1ms));
  }

 public:
  static int flood_for_ever(const Arguments& arguments) {
    auto sender = must(
        rbmq::Publisher::connect(arguments.at(0), Runtime(test_options()), {.reconnect_for = {}}));
    sender.set_subscriber_lost_cb(
        [](auto, const Error& why) { std::puts(std::string(why.message()).c_str()); });
    Result<void> sent;
    for (std::size_t i = 0; sent && i < 10'000'000; ++i) {
      sent = sender.publish(arguments.at(1), line(i));
      if (i % 16 == 15) std::this_thread::sleep_for(1ms);
    }
    if (!sent) std::puts(std::string(sent.error().message()).c_str());
    return 3;
  }
};
#ifdef __SANITIZE_ADDRESS__  // Sanitized and emulated at once, these are too slow.
ROCKET_TEST_ON(RbmqCommand, "shm", "tcp");
#else
ROCKET_TEST_ON_REAL(RbmqCommand);
#endif

ROCKET_ROLE(rbmq_flood) { return RbmqCommand::flood_for_ever(arguments); }

TEST_P(RbmqCommand, LinesArriveAsTheyWereFromEitherTransport) {
  const std::string text = "first\n\n\ncarriage\r\n\r\n" + std::string("nul\0byte\n", 9) +
                           std::string(3 * kMiB, 'x') + "\nno newline";
  for (const std::string& from : {address, tcp_address}) {
    const auto reader = sub("text", {"--count", "8"});
    const Outcome sent = run(rbmq_command({"pub", from, "text"}), text);
    EXPECT_EQ(sent.status, 0) << sent.errors;
    EXPECT_EQ(reader->wait(), 0) << reader->errors();
    EXPECT_TRUE(reader->output() == text + "\n");
  }
}

TEST_P(RbmqCommand, ChunksCopyABinaryToEverySubscriber) {
  const TempDir folder;
  const std::string bytes = random_bytes(2 * kMiB + 1);
  Process sender(
      rbmq_command({"pub", address, "file", "--chunk", "100 kib", "--wait-subscribers", "2"}),
      {.input_file = folder.write("in", bytes)});
  const auto near = sub("file", {"--raw", "--count", "21"});
  Process far(rbmq_command({"sub", tcp_address, "file", "--raw", "--count", "21"}));
  for (Process* process : {&sender, near.get(), &far})
    EXPECT_EQ(process->wait(), 0) << process->errors();
  EXPECT_TRUE(near->output() == bytes);
  EXPECT_TRUE(far.output() == bytes);
}

TEST_P(RbmqCommand, TheLargestMessageWorksAndOneByteMoreIsRefused) {
  const TempDir folder;
  const std::string largest(rbmq::kMaxMessageBytes, 'x');
  const auto reader = sub("big", {"--count", "1"});
  Process sender(rbmq_command({"pub", address, "big"}),
                 {.input_file = folder.write("in", largest + "\n" + largest + "y\n")});
  EXPECT_EQ(sender.wait({}, 5min), 3);
  EXPECT_CONTAINS(sender.errors(), "line 2 is longer than the 64 MiB");
  EXPECT_EQ(reader->wait(), 0) << reader->errors();
  EXPECT_TRUE(reader->output() == largest + "\n");
}

TEST_P(RbmqCommand, AStoppedSubscriberHoldsBackItsTopicAloneAndLosesNothing) {
  const TempDir folder;
  std::string text;
  for (std::size_t i = 0; i < 3000; ++i) text += line(i) + "\n";
  const auto stopped = sub("held", {"--count", "3001"});
  const auto other = sub("free", {"--count", "1"});
  EXPECT_EQ(run(rbmq_command({"pub", address, "held"}), line(0)).status, 0);
  stopped->await_line("0aaa");
  stopped->stop();
  const std::size_t before = broker.resident_bytes();

  Process sender(rbmq_command({"pub", address, "held"}), {.input_file = folder.write("in", text)});
  EXPECT_EQ(run(rbmq_command({"pub", address, "free"}), "through").status, 0);
  EXPECT_EQ(other->wait(), 0);
  sender.await_line("held back");
  EXPECT_LT(broker.resident_bytes(), before + 8 * kMiB);

  stopped->resume();
  EXPECT_EQ(sender.wait(), 0) << sender.errors();
  EXPECT_EQ(stopped->wait(), 0) << stopped->errors();
  EXPECT_TRUE(stopped->output() == line(0) + "\n" + text);
}

TEST_P(RbmqCommand, AKilledPublisherIsReportedAndLeavesNoPartOfAMessage) {
  for (int round = 0; round < (runs_natively() ? 5 : 1); ++round) {
    const std::string topic = "t" + std::to_string(round);
    const auto reader = sub(topic);
    const auto sender = flood(topic);
    reader->await_line("3ddd");
    std::this_thread::sleep_for(round * 7ms);
    const auto killed = Clock::now();
    sender->kill();
    reader->await_line("lost a publisher");
    expect_prompt(killed);
    EXPECT_EQ(reader->terminate(), 0);
    expect_whole_lines(reader->output());
  }
}

TEST_P(RbmqCommand, AKilledSubscriberIsReportedAndReleasesItsTopic) {
  const auto victim = sub("t");
  const auto survivor = sub("t", {"--count", "2000"});
  const auto sender = flood("t");
  victim->await_line("3ddd");
  victim->stop();
  const auto killed = Clock::now();
  victim->kill();
  sender->await_line("lost a subscriber");
  expect_prompt(killed);
  EXPECT_EQ(survivor->wait(), 0);
  expect_whole_lines(survivor->output());
  EXPECT_CONTAINS(broker.errors(), "lost a subscriber");
}

TEST_P(RbmqCommand, AKilledBrokerIsReportedToEveryClient) {
  const auto reader = sub("t", {"--reconnect-for", "0"});
  const auto sender = flood("t");
  Process waiting(
      rbmq_command({"pub", address, "t", "--wait-subscribers", "9", "--reconnect-for", "0"}));
  const auto probe = sub("ready", {"--count", "1"});
  Process reading(rbmq_command({"pub", address, "ready", "--reconnect-for", "100ms"}));
  reading.write_input("x\n");
  probe->wait();
  waiting.await_line("waiting for subscribers");
  reader->await_line("3ddd");
  const auto killed = Clock::now();
  broker.kill();
  for (Process* client : {reader.get(), sender.get(), &reading, &waiting}) {
    client->await_line("lost the broker");
  }
  expect_prompt(killed);
  for (Process* client : {reader.get(), &reading, &waiting}) EXPECT_EQ(client->wait(), 3);
  expect_whole_lines(reader->output());
}

TEST_P(RbmqCommand, SigtermDrainsAndExitsWithSuccess) {
  const auto reader = sub("t", {"--reconnect-for", "100ms"});
  Process sender(rbmq_command({"pub", address, "t"}));
  sender.write_input("whole\n");
  reader->await_line("whole");
  EXPECT_EQ(sender.terminate(), 0) << sender.errors();
  EXPECT_EQ(broker.terminate(), 0) << broker.errors();
  EXPECT_EQ(reader->wait(), 0) << reader->errors();
  EXPECT_EQ(reader->output(), "whole\n");
}

TEST(RbmqUsage, MistakesAreNamed) {
  const auto expect = [](Arguments words, int status, std::string_view complaint) {
    words.insert(words.begin(), command("rbmq"));
    const Outcome outcome = run(words);
    EXPECT_EQ(outcome.status, status) << outcome.errors;
    EXPECT_CONTAINS(outcome.errors, complaint);
  };
  const TempDir folder;
  Process broker({command("rbmq"), "broker", "--listen", "tcp://127.0.0.1:0", "--secret-file",
                  folder.write("right", "the right secret\r\n")});
  const std::string address = broker.await_line("listening on ");
  const Outcome closed = run({"sh", "-c", "exec \"$@\" <&-", "sh", command("rbmq"), "pub", address,
                              "t", "--secret-file", folder.path("right")});
  EXPECT_CONTAINS(closed.errors, "cannot read standard input");
  expect({"broker"}, 2, "--listen");
  expect({"broker", "--config", folder.write("rbmq.toml", "threads = 2\nqueue-size = 'much'")}, 2,
         "rbmq.toml:2: \"queue-size\"");
  for (const auto& [flag, value] : {std::pair("memory-budget", "512"),
                                    {"queue-budget", "256"},
                                    {"queue-size", "8"},
                                    {"queue-size", "1G"},
                                    {"routing-budget", "1"},
                                    {"max-topics", "0"},
                                    {"max-connections", "0"},
                                    {"block-timeout", "0"},
                                    {"threads", "0"},
                                    {"threads", "5000"}}) {
    expect({"broker", "--listen", fresh_address("shm"), std::string("--") + flag, value}, 2, flag);
  }
  expect({"sub", address, "t", "--memory-budget", "512"}, 2, "memory-budget");
  expect({"sub", address, "t", "--retry-for", "0"}, 3, "secret");
  expect({"sub", address, "t", "--when-slow", "panic"}, 2, "block, drop-oldest or disconnect");
  expect({"sub", address, "t", "--group", ""}, 2, "needs a name");
  expect({"pub", address, "t", "--chunk", "65M"}, 2, "64 MiB");
  expect({"pub", address, "t", "--secret-file", folder.write("wrong", "some other secret")}, 3,
         "secret");
  expect({"sub", address, "a\nb", "--secret-file", folder.path("right")}, 2, "a\\x0ab");
  expect({"pub", address, "a\"\r\nb", "--secret-file", folder.path("right")}, 2,
         R"("a\"\x0d\x0ab")");
  expect({"sub", fresh_address("shm"), "t", "--retry-for", "0"}, 3, "shm://");
  expect({"pub", address, "t", "--secret-file", folder.path("right")}, 0, "");
}

class RbmqScale : public RbmqCommand {};
ROCKET_TEST_ON(RbmqScale, "shm", "tcp");

TEST_P(RbmqScale, AnIdleBrokerRestsAndABusyOneFitsInAGibibyte) {
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  if (::setrlimit(RLIMIT_NOFILE, &files) != 0 || files.rlim_cur < 4096) {
    GTEST_SKIP() << "needs 4,096 descriptors";
  }
  const Runtime clients(test_options());
  std::atomic<std::size_t> received = 0;
  std::vector<rbmq::Subscriber> readers;
  const auto add_readers = [&](std::size_t total) {
    while (readers.size() < total) {
      readers.push_back(must(rbmq::Subscriber::connect(address, clients)));
      for (std::size_t i = 0; i < 11; ++i) {
        const auto topic = std::to_string(i * 900 + readers.size() - 1);
        must(readers.back().subscribe(topic, [&](const rbmq::Message&) { ++received; }));
      }
    }
  };
  add_readers(100);
  const Duration before = broker.cpu_time();
  std::this_thread::sleep_for(3s);
  const Duration idle = broker.cpu_time() - before;
  if (!runs_natively()) return;
  EXPECT_LT(idle, 30ms);

  add_readers(900);  // And 100 publishers: 1,000 connections, and 9,900 topics of 10,000 so far.
  const Runtime publishing(test_options());
  std::vector<rbmq::Publisher> senders;
  while (senders.size() < 100)
    senders.push_back(must(rbmq::Publisher::connect(address, publishing)));
  for (std::size_t i = 0; i < 10000; ++i)
    ASSERT_OK(senders[i % 100].publish(std::to_string(i), "once"));
  const std::string message(64 * kKiB, 'x');
  std::size_t peak = 0;
  for (int round = 0; round < 100; ++round) {
    for (std::size_t i = 0; i < 100; ++i) ASSERT_OK(senders[i].publish(std::to_string(i), message));
    peak = std::max(peak, broker.resident_bytes());
  }
  EXPECT_TRUE(eventually([&] { return received == 9900 + 10000; })) << received;
  EXPECT_LT(peak, 1024 * kMiB);
  std::printf("idle: %.2f%% of a core; busy: %zu MiB\n", 100.0 * idle / 3s, peak / kMiB);
}

class Examples : public TransportTest {};
ROCKET_TEST_ON_REAL(Examples);

TEST_P(Examples, TheSplicingBrokerCopiesNothing) {
  const TempDir folder;
  const ProcessOptions secret{
      .environment = {"ROCKET_SECRET_FILE=" + folder.write("s", "a shared secret!")}};
  Process broker({built("examples/splicing_broker"), fresh_address()}, secret);
  const std::string address = broker.await_line("listening on ");
  Process reader({built("examples/buffer_subscriber"), address, "7"}, secret);
  Process sender({built("examples/buffer_publisher"), address, "7"}, secret);
  sender.write_input("one\n");
  reader.await_line("one");
  sender.write_input("\nthree\n");
  sender.close_input();
  EXPECT_EQ(sender.wait(), 0) << sender.errors();
  reader.await_line("three");
  broker.signal(SIGINT);
  EXPECT_EQ(broker.wait(), 0) << broker.errors();
  EXPECT_CONTAINS(broker.output(), "8 bytes sent, 8 spliced, 0 copied");
  EXPECT_EQ(reader.wait(), 0) << reader.errors();
  EXPECT_EQ(reader.output(), "one\n\nthree\n");
}

TEST(ExampleOfRbmq, SaysHello) {
  const Outcome outcome = run({built("examples/rbmq_hello")});
  EXPECT_EQ(outcome.status, 0) << outcome.errors;
  EXPECT_EQ(outcome.output, "greetings: hello\n");
}

}  // namespace rocket::test
