// The `nessie` command and the example, as users run them.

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
  EXPECT_CONTAINS(nessie({"status", address}).output, "256 MiB");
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

TEST(NessieCommand, BadUsageNamesItsCause) {
  const std::string address = fresh_address("shm");
  const std::vector<std::pair<Arguments, std::string>> cases{
      {{"serve"}, "--listen"},
      {{"serve", "--listen", address, "--memory", "1k"}, "1 MiB"},
      {{"serve", "--listen", address, "--ways", "9"}, "2, 3 or 4"},
      {{"serve", "--listen", address, "--peers", "shm://a,shm://b"}, "--self"},
      {{"serve", "--listen", address, "--peers", address + "," + address}, "twice"},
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
