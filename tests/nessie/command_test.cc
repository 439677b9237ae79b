// The `nessie` command and the example, as users run them.

#include <sys/socket.h>
#include <unistd.h>

#include "nessie/rig.h"

namespace nessie::test {
namespace {

rocket::test::Outcome nessie(Arguments words, std::string_view input = {}) {
  words.insert(words.begin(), command("nessie"));
  return run(words, input);
}

TEST(NessieCommand, OneAddressMakesACompleteStore) {
  const std::string address = fresh_address("shm");
  Process node({command("nessie"), "serve", "--listen", address});
  node.await_line("listening on ");
  const std::string bytes = random_bytes(300'000);
  EXPECT_EQ(nessie({"put", address, "greeting", "hello"}).status, 0);
  EXPECT_EQ(nessie({"put", address, "file", "--mode", "Server"}, bytes).status, 0);
  EXPECT_EQ(nessie({"put", address, "", ""}, "not this").status, 0);
  EXPECT_EQ(nessie({"put", address, "greeting", "no", "--if-absent"}).status, 3);
  EXPECT_EQ(nessie({"get", address, "greeting"}).output, "hello");
  EXPECT_TRUE(nessie({"get", address, "file"}).output == bytes);
  const auto empty = nessie({"get", address, ""});
  EXPECT_EQ(empty.status, 0);
  EXPECT_EQ(empty.output, "");
  EXPECT_CONTAINS(nessie({"status", address}).output, rocketnet::format_size(memory_limit({})));
  EXPECT_CONTAINS(nessie({"status", address, "--json"}).output, "\"keys\": 3");

  EXPECT_EQ(nessie({"del", address, "greeting"}).status, 0);
  EXPECT_EQ(nessie({"del", address, "greeting"}).status, 1);
  EXPECT_EQ(nessie({"put", address, "brief", "value", "--ttl", "1ms"}).status, 0);
  EXPECT_TRUE(eventually([&] { return nessie({"get", address, "brief"}).status == 1; }));
  EXPECT_EQ(run({built("tests/nessie_example"), address}).output, "hello, world\nvisit 1\n");
  EXPECT_EQ(node.terminate(), 0);
}

TEST(NessieCommand, AConfigurationFileSetsUpAClusterAndStatusShowsWhatIsDown) {
  const auto peers = fixed_addresses("tcp", 2);
  const TempDir folder;
  const std::string file = folder.write(
      "node.toml",
      fmt::format("Memory = \"4 mb\"\r\n\r\nkeys = 1000\r\npeers = [\"{}\", \" {} \"]\r\n",
                  peers[0], peers[1]));
  Process node({command("nessie"), "serve", "--config", file, "--listen", peers[1]});
  node.await_line("listening on ");
  const auto status = nessie({"status", peers[0] + "," + peers[1]});
  EXPECT_EQ(status.status, 3);
  EXPECT_CONTAINS(status.output, "4 MiB");
  EXPECT_CONTAINS(status.output, "is down");
}

TEST(NessieCommand, ExitsWithZeroOnlyIfNothingWasLost) {
  const std::string address = fresh_address("shm");
  auto node = serve(address);
  // The shell gives the command its streams, and takes no text from the test.
  const auto shell = [&](const std::string& line) {
    return run({"sh", "-c", line, command("nessie"), address}).status;
  };
  ASSERT_EQ(nessie({"put", address, "key", "kept"}).status, 0);
  for (const std::string output : {">/dev/full", ">&-"}) {
    EXPECT_EQ(shell(R"("$0" get "$1" key )" + output), 3) << output;
    EXPECT_EQ(shell(R"("$0" status "$1" )" + output), 3) << output;
  }
  for (const std::string input : {"</", "<&-"}) {
    EXPECT_EQ(shell(R"("$0" put "$1" key )" + input), 3) << input;
  }
  EXPECT_EQ(nessie({"put", address, "key"}, std::string(9 * kMiB, 'v')).status, 3);
  EXPECT_EQ(nessie({"put", address, "key", "gone at once", "--ttl", "0s"}).status, 2);
  EXPECT_EQ(nessie({"put", address, "key", "unprotected", "--scheme", "rep:2"}).status, 3);
  EXPECT_EQ(nessie({"move", address, "key", "rep:2"}).status, 3);
  EXPECT_EQ(nessie({"get", address, "key"}).output, "kept");

  // A reader that leaves early.
  ASSERT_EQ(nessie({"put", address, "large"}, std::string(kMiB, 'v')).status, 0);
  EXPECT_NE(run({"bash", "-o", "pipefail", "-c", R"("$0" get "$1" large | true)", command("nessie"),
                 address})
                .status,
            0);

  node->kill();
  for (Arguments words : {Arguments{"get", address, "key"}, Arguments{"put", address, "key", "v"},
                          Arguments{"del", address, "key"}, Arguments{"accept-loss", address}}) {
    words.insert(words.end(), {"--timeout", "50ms"});
    EXPECT_EQ(nessie(words).status, 3) << words.front();
  }
}

TEST(NessieCommand, APutWhoseInputIsCutStoresNothing) {
  const Node node = must(Node::start(node_options(fresh_address("shm"))));
  // Closing a socket that has unread bytes resets it, once the reader has had what was sent.
  std::array<int, 2> ends{};
  ASSERT_EQ(::socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), 0);
  const rocketnet::internal::Fd input(ends[0]);
  ASSERT_EQ(::write(ends[1], "half", 4), 4);
  ASSERT_EQ(::write(ends[0], "unread", 6), 6);
  ::close(ends[1]);
  const auto put = run({"bash", "-c", R"("$0" put "$1" key <&"$2")", command("nessie"),
                        node.addresses().front(), std::to_string(input.get())});
  EXPECT_EQ(put.status, 3);
  EXPECT_CONTAINS(put.errors, "reset");
  EXPECT_ERROR(connect(node).get("key"), Errc::kNotFound);
}

TEST(NessieCommand, BadUsageNamesItsCause) {
  const std::string address = fresh_address("shm");
  const std::vector<std::pair<Arguments, std::string>> cases{
      {{"serve"}, "--listen"},
      {{"serve", "--listen", address, "--memory", "1k"}, "1 MiB"},
      {{"serve", "--listen", address, "--memory", "1025G"}, "1 TiB"},
      {{"serve", "--listen", address, "--memory", "1024G", "--peers",
        address + ",shm://a,shm://b,shm://c,shm://d,shm://e,shm://f,shm://g,shm://h"},
       "128 shards"},
      {{"serve", "--listen", address, "--memory", "1024G", "--etcd", "http://127.0.0.1:1",
        "--data-nodes", "9"},
       "128 shards"},
      {{"serve", "--listen", address, "--threads", "2", "--etcd", "http://127.0.0.1:1"},
       "one thread"},
      {{"serve", "--listen", address, "--threads", "2", "--memory", "1M"}, "each thread"},
      {{"serve", "--listen", address, "--threads", "2", "--max-buffered", "16M"}, "16M for each"},
      {{"serve", "--listen", address, "--ways", "9"}, "2, 3 or 4"},
      {{"serve", "--listen", address, "--peers", "shm://a,shm://b"}, "--self"},
      {{"serve", "--listen", address, "--peers", address + "," + address}, "twice"},
      {{"serve", "--listen", address, "--peers", address + ",tcp://127.0.0.1:0"}, "port"},
      {{"serve", "--listen", address, "--peers", "tcp://127.0.0.1:1", "--self",
        "tcp://127.0.0.1:1"},
       "--listen"},
      {{"serve", "--listen", address, "--store", "two words"}, "letters"},
      {{"get", address, "key", "--mode", "fast"}, "hybrid"},
      {{"get", "", "key"}, "address"},
      {{"get", address}, "KEY"}};
  for (const auto& [words, cause] : cases) {
    const auto outcome = nessie(words);
    EXPECT_EQ(outcome.status, 2) << cause;
    EXPECT_CONTAINS(outcome.errors, cause);
  }
}

}  // namespace
}  // namespace nessie::test
