// For each of rbmq's commands, exit status 0 means that nothing was lost.

#include <fmt/core.h>

#include "rocketbufs/command_fixture.h"
#include "rocketbufs/rbmq.h"
#include "support/http.h"

namespace rocket::test {

class RbmqExit : public testing::Test {
 protected:
  void start(Arguments flags = {}) {
    flags.insert(flags.begin(), {"broker", "--listen", address, "--linger", "200ms"});
    broker.emplace(rbmq_command(flags));
    broker->await_line("listening on ");
  }

  std::unique_ptr<Process> sub(Arguments flags = {}, const ProcessOptions& options = {}) {
    flags.insert(flags.begin(), {"sub", address, "t"});
    auto process = std::make_unique<Process>(rbmq_command(flags), options);
    process->await_line("subscribed to ");
    return process;
  }

  /// `script` runs the command as "$@".
  Arguments in_shell(const std::string& script, Arguments words) const {
    words.insert(words.begin() + 1, address);
    words = rbmq_command(words);
    words.insert(words.begin(), {"bash", "-o", "pipefail", "-c", script, "bash"});
    return words;
  }

  Outcome pub(std::string_view input) {
    return run(rbmq_command({"pub", address, "t", "--linger", "100ms"}), input);
  }

  Outcome group(const std::string& action, Arguments flags = {}) {
    flags.insert(flags.begin(), {"group", action, address, "t", "g"});
    return run(rbmq_command(flags));
  }

  rbmq::Broker::Report report() const {
    return must(rbmq::Broker::query(address, Runtime(test_options())));
  }

  /// Numbered lines of 100 bytes.
  static std::string jobs(std::size_t count) {
    std::string text;
    for (std::size_t i = 0; i < count; ++i) text += fmt::format("{:099}\n", i);
    return text;
  }

  static std::size_t number_after(const std::string& text, const std::string& marker) {
    const std::size_t at = text.rfind(marker);
    if (at == std::string::npos) throw std::runtime_error("no " + marker + " in " + text);
    return std::stoul(text.substr(at + marker.size()));
  }

  const TempDir folder;
  const std::string address = fresh_address("shm");
  std::optional<Process> broker;
};

// pub

TEST_F(RbmqExit, PubIsRefusedAtAGroupsBoundAndWhatItSaysWasConfirmedWaitsForAWorker) {
  start({"--queue-size", "64k", "--group-grace", "50ms"});
  EXPECT_EQ(sub({"--group", "g"})->terminate(), 0);
  EXPECT_EQ(pub("first\n").status, 0);
  idle_for(200ms);  // Past the grace.
  const Outcome refused = pub(jobs(2000));
  EXPECT_EQ(refused.status, 3);
  EXPECT_CONTAINS(refused.errors, "is full and has no member");
  const std::size_t confirmed = number_after(refused.errors, "start of the input: ");
  ASSERT_TRUE(eventually([&] { return report().totals.publishers == 0; }));
  EXPECT_EQ(report().entries.at(0).queued, confirmed + 1);
  const auto worker = sub({"--group", "g", "--count", std::to_string(confirmed + 1)});
  EXPECT_EQ(worker->wait(), 0);
  EXPECT_TRUE(worker->output() == "first\n" + jobs(confirmed));
  EXPECT_EQ(broker->terminate(), 0) << broker->errors();
}

TEST_F(RbmqExit, PubFailsIfItIsStoppedWithInputUnsentOrCannotReadIt) {
  start();
  const auto reader = sub();
  Process partway(rbmq_command({"pub", address, "t"}));
  partway.write_input("whole\npart");
  reader->await_line("whole");
  EXPECT_EQ(partway.terminate(), 3);
  EXPECT_CONTAINS(partway.errors(),
                  "input unsent; messages confirmed, from the start of the input: 1");

  Process waiting(rbmq_command({"pub", address, "t", "--wait-subscribers", "2"}),
                  {.input_file = folder.write("in", jobs(1))});
  waiting.await_line("waiting for subscribers");
  EXPECT_EQ(waiting.terminate(), 3);

  const Outcome unreadable = run(in_shell("\"$@\" </", {"pub", "t"}));
  EXPECT_EQ(unreadable.status, 3);
  EXPECT_CONTAINS(unreadable.errors, "cannot read standard input");
}

TEST_F(RbmqExit, EveryoneFailsIfTheBrokerStopsOrDiesWithMessagesQueued) {
  for (const bool dies : {false, true}) {
    start({"--drain-timeout", "100ms"});
    const auto reader = sub({"--reconnect-for", "0"});
    reader->stop();
    Process sender(rbmq_command({"pub", address, "t", "--reconnect-for", "0"}),
                   {.input_file = folder.write("in", jobs(10))});
    ASSERT_TRUE(eventually([&] { return report().totals.full_subscriptions == 1; }));
    if (dies) {
      broker->kill();
    } else {
      EXPECT_EQ(broker->terminate(), 3);
      EXPECT_CONTAINS(broker->errors(), "before every subscriber had caught up");
    }
    reader->resume();
    EXPECT_EQ(reader->wait(), 3) << reader->errors();
    EXPECT_EQ(sender.wait(), 3) << sender.errors();
  }
}

// sub

TEST_F(RbmqExit, SubSaysHowManyWereDropped) {
  start({"--queue-size", "64k"});
  const auto reader = sub({"--when-slow", "drop-oldest"});
  reader->stop();
  EXPECT_EQ(pub(jobs(5000)).status, 0);
  reader->resume();
  EXPECT_EQ(reader->terminate(), 3);
  EXPECT_EQ(reader->output().size() / 100 + number_after(reader->errors(), "dropped: "), 5000U);
}

TEST_F(RbmqExit, SubWritesAllThatWasConfirmedBeforeASignalEndsIt) {
  start();
  const auto reader = sub({"--when-slow", "disconnect", "--linger", "60s"});
  reader->stop();
  EXPECT_EQ(pub(jobs(5000)).status, 0);
  reader->signal(SIGTERM);
  reader->resume();
  EXPECT_EQ(reader->wait(), 0) << reader->errors();
  EXPECT_TRUE(reader->output() == jobs(5000));
}

TEST_F(RbmqExit, SubFailsIfASignalEndsItDuringAnOutage) {
  start();
  const auto reader = sub();
  broker->kill();
  reader->await_line("reconnecting");
  EXPECT_EQ(reader->terminate(), 3);
}

TEST_F(RbmqExit, ASubThatWasStoppedIsCutOffAndSaysSoWhileOneWithASlowReaderLosesNothing) {
  start({"--stall-timeout", "2s"});
  const auto stopped = sub();
  // For longer than the timeout, the shell frees no page of the pipe.
  Process slow(in_shell(
      R"("$@" | { for _ in {1..22}; do read -r line; echo "$line"; sleep 0.2; done; cat; })",
      {"sub", "u", "--count", "50000"}));
  slow.await_line("subscribed to ");
  stopped->stop();
  Process sender(rbmq_command({"pub", address, "u"}),
                 {.input_file = folder.write("in", jobs(50000))});
  EXPECT_EQ(pub(jobs(100)).status, 0);
  EXPECT_CONTAINS(broker->errors(), "took no message");
  stopped->resume();
  stopped->await_line("may have been missed");
  EXPECT_EQ(stopped->terminate(), 3);
  EXPECT_EQ(sender.wait(), 0) << sender.errors();
  EXPECT_EQ(slow.wait(), 0) << slow.errors();
  EXPECT_TRUE(slow.output() == jobs(50000));
}

TEST_F(RbmqExit, AMemberThatCannotWriteFailsAndAcknowledgesNothing) {
  start();
  EXPECT_EQ(group("create").status, 0);
  EXPECT_EQ(pub(jobs(10)).status, 0);
  // The last waits for the pipe's reader to go.
  for (const char* script :
       {R"("$@" >/dev/full)", R"("$@" >&-)", R"(exec 3> >(:); wait $!; "$@" >&3)"}) {
    const Outcome outcome = run(in_shell(script, {"sub", "t", "--group", "g"}));
    EXPECT_EQ(outcome.status, 3) << script;
    EXPECT_CONTAINS(outcome.errors, "cannot write to standard output");
  }
  const auto worker = sub({"--group", "g", "--count", "10"});
  EXPECT_EQ(worker->wait(), 0);
  EXPECT_EQ(worker->output(), jobs(10));
}

// group and stats

TEST_F(RbmqExit, AGroupThatHoldsJobsIsDeletedOnlyWhenToldToDiscardThem) {
  start();
  EXPECT_EQ(group("delete").status, 1);
  EXPECT_EQ(group("purge").status, 2);
  auto worker = sub({"--group", "g"});
  EXPECT_CONTAINS(group("delete", {"--discard"}).errors, "still has members");
  EXPECT_EQ(worker->terminate(), 0);
  ASSERT_TRUE(eventually([&] { return report().totals.subscribers == 0; }));
  EXPECT_EQ(group("delete").status, 0);

  EXPECT_EQ(group("create").status, 0);
  EXPECT_EQ(pub(jobs(2)).status, 0);
  const Outcome kept = group("delete");
  EXPECT_EQ(kept.status, 3);
  EXPECT_CONTAINS(kept.errors, "still holds messages: 2");
  const Outcome discarded = group("delete", {"--discard"});
  EXPECT_EQ(discarded.status, 0);
  EXPECT_EQ(discarded.output, "messages discarded: 2\n");
  EXPECT_EQ(broker->terminate(), 0) << broker->errors();
}

TEST_F(RbmqExit, StatsFailsIfItCannotWrite) {
  start();
  EXPECT_EQ(run(in_shell(R"("$@" >/dev/full)", {"stats"})).status, 3);
}

// broker

TEST_F(RbmqExit, ABrokerThatIsStoppedWhileConfirmedJobsWaitFails) {
  start();
  EXPECT_EQ(group("create").status, 0);
  EXPECT_EQ(pub(jobs(2)).status, 0);
  EXPECT_EQ(broker->terminate(), 3);
  EXPECT_CONTAINS(broker->errors(), "lost with the broker: 2 (2 in the group \"g\" on \"t\")");
}

TEST_F(RbmqExit, HealthFailsWhileNoTopicCanBeAdded) {
  start({"--max-topics", "1", "--metrics", "127.0.0.1:0"});
  const std::string url = broker->await_line("metrics at ");
  const std::string health = url.substr(0, url.find('/', 8)) + "/health";
  const auto reader = sub();
  EXPECT_EQ(fetch(health).status, 503);
  EXPECT_EQ(reader->terminate(), 0);
  EXPECT_TRUE(eventually([&] { return fetch(health).status == 200; }));
}

}  // namespace rocket::test
