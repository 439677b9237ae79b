// The commands on tables, as users run them.

#include <csignal>

#include "nessie/rig.h"

namespace nessie::test {
namespace {

class TableCommand : public testing::Test {
 protected:
  rocket::test::Outcome on_table(const std::string& word, Arguments rest) const {
    rest.insert(rest.begin(), {command("nessie"), word, address, "--table", "t"});
    return run(rest);
  }
  rocket::test::Outcome manage(const std::string& action, Arguments rest,
                               std::string_view input = {}) const {
    rest.insert(rest.begin(), {command("nessie"), "table", action, address});
    return run(rest, input);
  }
  /// The shell gives the command its streams, and takes no text from the test.
  rocket::test::Outcome shell(const std::string& line) const {
    return run({"sh", "-c", line, command("nessie"), address});
  }

  const std::string address = fresh_address("shm");
  const std::unique_ptr<Process> node = serve(address);
};

TEST_F(TableCommand, PutsGetsScansErasesAndDrops) {
  const auto absent = on_table("range", {});
  EXPECT_EQ(absent.status, 1);
  EXPECT_CONTAINS(absent.errors, "no such table");
  EXPECT_EQ(on_table("get", {"a"}).status, 1);
  EXPECT_EQ(manage("list", {}).output, "");
  for (const std::string key : {"b1", "a", "c", "b2"}) {
    ASSERT_EQ(on_table("put", {key, "of " + key}).status, 0);
  }
  EXPECT_EQ(on_table("put", {"a", "no", "--if-absent"}).status, 3);
  EXPECT_EQ(on_table("get", {"a"}).output, "of a");
  EXPECT_EQ(run({command("nessie"), "get", address, "a"}).status, 1);
  EXPECT_EQ(on_table("range", {"--from", "b", "--to", "c"}).output, "b1\tof b1\nb2\tof b2\n");
  EXPECT_EQ(on_table("range", {"--to", "c", "--reverse", "--limit", "1"}).output, "b2\tof b2\n");
  EXPECT_EQ(on_table("range", {"--prefix", "b", "--keys-only"}).output, "b1\nb2\n");
  EXPECT_EQ(on_table("range", {"--from", "x"}).status, 0);
  EXPECT_EQ(run({command("nessie"), "range", address}).status, 2);
  EXPECT_CONTAINS(run({command("nessie"), "status", address}).output, "keys in tables");
  EXPECT_CONTAINS(run({command("nessie"), "status", address, "--json"}).output,
                  "\"table_keys\": 4");

  // A slip must not erase more than was meant.
  EXPECT_EQ(manage("drop", {"t", "--prefix", "b"}).status, 2);
  EXPECT_EQ(manage("erase", {"t"}).status, 2);
  EXPECT_EQ(manage("erase", {"t", "--prefix", "b"}).output, "2\n");
  EXPECT_EQ(on_table("del", {"a"}).status, 0);
  EXPECT_EQ(on_table("del", {"a"}).status, 1);
  EXPECT_EQ(manage("erase", {"t", "--from", ""}).output, "1\n");
  EXPECT_EQ(manage("List", {}).output, "t\n");
  EXPECT_EQ(manage("drop", {"t"}).status, 0);
  EXPECT_EQ(manage("drop", {"t"}).status, 1);
}

TEST_F(TableCommand, LoadsWhatRangeWritesAndWhatPeopleSave) {
  Client client = connect(address);
  const Table table = client.table("t");
  const std::string value = random_bytes(150'000);
  const std::string marked = "\xef\xbb\xbfkey";
  must(table.put(marked, value));
  EXPECT_EQ(shell(R"("$0" range "$1" --table t | "$0" table load "$1" copy)").output, "1\n");
  EXPECT_TRUE(client.table("copy").get(marked) == value);
  must(table.put("a\tb\n", "c:\\d\r"));
  EXPECT_EQ(on_table("range", {"--limit", "1"}).output, "a\\x09b\\x0a\tc:\\\\d\\x0d\n");

  EXPECT_EQ(manage("load", {"saved"}, "\xef\xbb\xbf\tempty\r\n\r\na\\tb\tx\ty\\n\r\n \nz\t").output,
            "3\n");
  EXPECT_EQ(run({command("nessie"), "range", address, "--table", "saved"}).output,
            "\tempty\na\\x09b\tx\\x09y\\x0a\nz\t\n");
  const std::array<std::pair<std::string, std::string>, 5> bad{{{"c\t\\x", "backslash"},
                                                                {"a\t1\n", "sort the keys"},
                                                                {"c 1\n", "no tab"},
                                                                {"c\tc:\\dir\n", "backslash"},
                                                                {"c\t\\x4", "backslash"}}};
  for (const auto& [line, cause] : bad) {
    const auto refused = manage("load", {"bad"}, "b\tkept\n\n" + line);
    EXPECT_EQ(refused.status, 2) << line;
    EXPECT_CONTAINS(refused.errors, "line 3");
    EXPECT_CONTAINS(refused.errors, cause);
    EXPECT_EQ(client.table("bad").erase_range({}), 1U);
  }
  EXPECT_EQ(shell(R"("$0" table load "$1" bad </dev/zero)").status, 3);
  EXPECT_EQ(shell(R"("$0" table load "$1" bad </)").status, 3);
}

TEST_F(TableCommand, NeverExitsWithZeroIfItsOutputWasLost) {
  must(connect(address).table("t").put("long", std::string(2 * kMiB, 'v')));
  for (const std::string output : {">/dev/full", ">&-"}) {
    EXPECT_EQ(shell(R"("$0" range "$1" --table t )" + output).status, 3) << output;
  }
  const auto cut = shell(R"({ "$0" range "$1" --table t; echo $? >&2; } | head -c 4)");
  EXPECT_EQ(cut.output, "long");
  EXPECT_EQ(cut.errors, fmt::format("{}\n", 128 + SIGPIPE));
}

}  // namespace
}  // namespace nessie::test
