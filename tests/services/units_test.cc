// The servers' systemd units, as installed.

#include <gtest/gtest.h>

#include <filesystem>
#include <list>

#include "support/process.h"
#include "support/results.h"

namespace rocket::test {
namespace {

/// Each after those that it calls.
const Arguments kServers{"nessie", "nessie-gateway", "rbmq", "rocketstreams-ingest",
                         "rocketstreams-edge"};

class Units : public testing::Test {
 protected:
  void SetUp() override {
    for (const char* const part : {"src", "rocketbufs", "nessie", "tools"}) {
      const Outcome installed = run({"cmake", "--install", built(part), "--prefix", prefix.path()});
      ASSERT_EQ(installed.status, 0) << installed.errors;
    }
  }

  [[nodiscard]] std::string unit(const std::string& name) const {
    return prefix.path("lib/systemd/system/" + name + ".service");
  }

  /// The rest of the unit's line that starts so.
  [[nodiscard]] std::string value(const std::string& name, const std::string& start) const {
    const std::string text = read_file(unit(name));
    if (text.find("\n" + start) == std::string::npos) throw std::runtime_error("no " + start);
    const std::size_t at = text.find("\n" + start) + 1 + start.size();
    return text.substr(at, text.find_first_of("\"\n", at) - at);
  }

  /// With a group and a folder that the test has, in place of those that installing makes.
  [[nodiscard]] std::string adapted(std::string line) const {
    const auto replace = [&](std::string_view from, const std::string& to) {
      if (const auto at = line.find(from); at != std::string::npos)
        line.replace(at, from.size(), to);
    };
    replace("group rocket", "group root");
    replace("/etc/rocket", prefix.path("rocket"));
    return line;
  }

  TempDir prefix;
};

TEST_F(Units, SystemdAcceptsThem) {
  if (run({"systemd-analyze", "--version"}).status != 0) GTEST_SKIP() << "systemd is not installed";
  Arguments verify{"systemd-analyze", "verify", "--man=no"};
  for (const std::string& name : kServers) verify.push_back(unit(name));
  const Outcome verdict = run(verify);
  EXPECT_EQ(verdict.status, 0);
  EXPECT_EQ(verdict.errors.find(prefix.path()), std::string::npos) << verdict.errors;
  write_file(unit("rbmq"), read_file(unit("rbmq")) + "Misspelt=1\n");
  EXPECT_CONTAINS(run(verify).errors, "Misspelt");
}

TEST_F(Units, ANodeMayTakeAsLongToStopAsItsKeysNeed) {
  EXPECT_EQ(value("nessie", "TimeoutStopSec="), "infinity");
}

TEST_F(Units, TheirCommandLinesServeTogetherAndStopCleanly) {
  // In a network of their own, since their names and ports are fixed.
  if (run({"unshare", "--map-root-user", "--net", "true"}).status != 0) {
    GTEST_SKIP() << "this user may not make namespaces";
  }
  Process network({"unshare", "--map-root-user", "--net", "sh", "-c",
                   "ip link set lo up && echo made && exec cat"});
  network.await_line("made");
  const auto inside = [&](const std::string& line) {
    return Arguments{"nsenter", "--target", std::to_string(network.id()),
                     "--user",  "--net",    "--preserve-credentials",
                     "sh",      "-c",       "exec " + line};
  };
  std::list<Process> servers;
  for (const std::string& name : kServers) {
    const Outcome prepared = run(inside(adapted(value(name, "ExecStartPre=+"))));
    ASSERT_EQ(prepared.status, 0) << prepared.errors;
    const ProcessOptions options{
        .environment = {
            "ARGUMENTS=" + adapted(value(name, "Environment=\"ARGUMENTS=")),
            "ROCKET_SECRET_FILE=" + adapted(value(name, "Environment=ROCKET_SECRET_FILE="))}};
    Process& server = servers.emplace_front(inside(value(name, "ExecStart=")), options);
    server.await_line("listening on ");
    const std::string reload = value(name, "ExecReload=");
    EXPECT_EQ(run({"env", "MAINPID=" + std::to_string(server.id()), "sh", "-c", reload}).status, 0);
    server.await_line("reloaded");
  }

  // A user outside the group cannot read the secret, and without it gets nothing but the video.
  const std::string secret = prefix.path("rocket/secret");
  EXPECT_EQ(std::filesystem::status(secret).permissions(), std::filesystem::perms{0640});
  for (const std::string& call : {command("nessie") + " get tcp://127.0.0.1:7500 k",
                                  command("rbmq") + " stats tcp://127.0.0.1:7400",
                                  command("rocketnet") + " doctor tcp://127.0.0.1:7600"}) {
    EXPECT_CONTAINS(run(inside(call)).errors, "only the listener has a secret");
  }
  const std::string curl = "curl --silent --fail --noproxy '*' ";
  EXPECT_CONTAINS(run(inside(curl + "telnet://127.0.0.1:6379"), "GET k\r\nQUIT\r\n").output,
                  "NOAUTH");
  const std::string upload = curl + "-X PUT -d video http://127.0.0.1:8081/cam/s.ts";
  EXPECT_NE(run(inside(upload)).status, 0);
  const std::string password = command("rocketnet") + " password --secret-file " + secret;
  EXPECT_EQ(run(inside(upload + " --oauth2-bearer $(" + password + ")")).status, 0);
  EXPECT_TRUE(eventually(
      [&] { return run(inside(curl + "http://127.0.0.1:8080/cam/s.ts")).output == "video"; }));
  for (Process& server : servers) EXPECT_EQ(server.terminate(), 0) << server.errors();
}

}  // namespace
}  // namespace rocket::test
