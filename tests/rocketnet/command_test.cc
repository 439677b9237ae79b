// `rocketnet doctor` and `rocketnet serve`, and through them what every command shares.

#include <csignal>
#include <filesystem>

#include "doctor/host.h"
#include "pair.h"
#include "rocketnet/log.h"
#include "support/process.h"

namespace rocket::test {
namespace {

Arguments rocketnet_with(Arguments words) {
  words.insert(words.begin(), command("rocketnet"));
  return words;
}

void expect_exit(const Arguments& words, int status, std::string_view complaint) {
  const Outcome outcome = run(rocketnet_with(words));
  EXPECT_EQ(outcome.status, status) << outcome.errors;
  EXPECT_CONTAINS(outcome.errors, complaint);
}

using SelfTest = TransportTest;
ROCKET_TEST_ON_REAL(SelfTest);

TEST_P(SelfTest, TheDoctorTriesEveryOperationAndNamesAWrongSecret) {
  const TempDir folder;
  const std::string secret = folder.write("secret", "open-sesame-0123\n");
  Process server(rocketnet_with({"serve", "--listen", fresh_address(), "--hello-timeout", "1m"}),
                 {.environment = {"ROCKET_SECRET_FILE=" + secret}});
  const std::string address = server.await_line("listening on ");
  const auto doctor = [&](const std::string& file) {
    return run(rocketnet_with({"doctor", address, "--hello-timeout", "1m", "--secret-file", file}));
  };

  const Outcome refused = doctor(folder.write("wrong", "open-sesame-4567"));
  EXPECT_EQ(refused.status, 3);
  EXPECT_CONTAINS(refused.output, "different secrets");
  EXPECT_CONTAINS(refused.output, "-> give both ends the same --secret-file");

  const Outcome tried = doctor(folder.write("same", "open-sesame-0123\r\n"));
  const bool atomics = scheme() != "rdma" || card_has_atomics();
  EXPECT_CONTAINS(tried.output,
                  atomics ? "ok       compare-and-swap" : "warning  compare-and-swap");
  for (const char* subject :
       {"batch with fences", "SEND and reply", "WRITE with immediate", "large READ"}) {
    EXPECT_CONTAINS(tried.output, std::string("ok       ") + subject);
  }
  EXPECT_EQ(server.terminate(), 0) << server.errors();
  EXPECT_EQ(server.output(), "");
}

TEST_P(SelfTest, TheManualsExampleRuns) {
  if (scheme() == "rdma" && !card_has_atomics()) GTEST_SKIP() << "the card has no atomics";
  const TempDir folder;
  Process example(
      {built("examples/remote_counter"), fresh_address()},
      {.environment = {"ROCKET_SECRET_FILE=" + folder.write("secret", "open-sesame-0123")}});
  EXPECT_EQ(example.wait(), 0) << example.errors();
  EXPECT_EQ(example.output(), "the word was 0\nthe word was 10\nthe word was 20\n");
}

TEST(Command, TheDoctorReportsAnAbsentPeerAsJson) {
  const Outcome absent = run(rocketnet_with({"doctor", fresh_address("shm") + "\"\xff", "--json"}));
  EXPECT_EQ(absent.status, 3);
  EXPECT_TRUE(absent.output.starts_with("{\n  \"healthy\": false"));
  EXPECT_CONTAINS(absent.output, "\\\"\xEF\xBF\xBD: cannot connect");
  EXPECT_CONTAINS(absent.output, "\"remedy\": \"start `rocketnet serve");
}

TEST(Command, TheDoctorSaysWhichAlternativeItCouldNotTry) {
  Process server(rocketnet_with({"serve", "--listen", fresh_address("shm")}));
  const std::string absent = fresh_address("shm");
  const Outcome tried =
      run(rocketnet_with({"doctor", absent + "|" + server.await_line("listening on ")}));
  EXPECT_EQ(tried.status, 3);
  EXPECT_CONTAINS(tried.output, absent + ": cannot connect");
  EXPECT_CONTAINS(tried.output, "ok       large READ");
}

TEST(Command, ASecretIsMadeOnceAndForItsOwnerAlone) {
  namespace fs = std::filesystem;
  const TempDir folder;
  const std::string file = folder.path("etc/secret");
  expect_exit({"secret", file}, 0, "made");
  const std::string secret = must(load_secret(file));
  EXPECT_EQ(secret.size(), 64);
  EXPECT_EQ(fs::status(file).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  expect_exit({"secret", file}, 0, "");
  EXPECT_EQ(must(load_secret(file)), secret);
  expect_exit({"secret", folder.path("other")}, 0, "made");
  EXPECT_NE(must(load_secret(folder.path("other"))), secret);
  expect_exit({"secret", folder.write("short", "x")}, 2, "16 to 4,096");
  expect_exit({"secret", folder.path("third"), "--group", "no such group"}, 2, "no group");
}

TEST(Command, HelpAndVersionGoToStandardOutput) {
  EXPECT_EQ(run(rocketnet_with({"--version"})).output,
            "rocketnet " + std::string(version()) + "\n");
  const Outcome help = run(rocketnet_with({"serve", "--help"}));
  EXPECT_EQ(help.status, 0);
  EXPECT_CONTAINS(help.output, "--secret-file FILE");
  EXPECT_CONTAINS(help.output, "Examples:\n  rocketnet serve");
}

TEST(Command, BadUsageExitsWith2AndFailureWith3) {
  expect_exit({}, 2, "name a command");
  expect_exit({"operate"}, 2, "operate");
  expect_exit({"serve"}, 2, "--listen");
  expect_exit({"serve", "--listen"}, 2, "--listen");
  expect_exit({"doctor", "localhost:7400"}, 2, "tcp://HOST:PORT");
  expect_exit({"doctor", "--stall-after", "5"}, 2, "--stall-after: \"5\" is not a time");
  expect_exit({"doctor", "--log-level", "loud"}, 2, "is not debug");
  expect_exit({"doctor", "--x\x1b[2J"}, 2, "--x\\x1b[2J");
  for (const char* flag : {"--hello-timeout", "--stall-after", "--dead-after"}) {
    expect_exit({"doctor", flag, "0s"}, 2, "above zero");
  }
  expect_exit({"doctor", "--rdma-cards", "192.0.2.1, mlx5_0"}, 2,
              "\"mlx5_0\" is not an IP address");
  expect_exit({"doctor", "--rdma-cards", "::1,::1"}, 2, "named twice");
  expect_exit({"doctor", "--rdma-cards", "::1,::2,::3,::4,::5"}, 2, "can use 4");
  expect_exit({"doctor", "--max-buffered", "512"}, 2, "at least 16 MiB");
  expect_exit({"serve", "--listen", "tcp://0.0.0.0:0"}, 3, "needs a secret");
  expect_exit({"serve", "--listen", "tcp://0.0.0.0:0", "--insecure=No"}, 3, "needs a secret");

  Process full(rocketnet_with({"doctor"}), {.output_file = "/dev/full"});
  EXPECT_EQ(full.wait(), 3);
  EXPECT_CONTAINS(full.errors(), "No space left");
}

TEST(Command, AFlagOverridesTheFileAndAnotherCommandsKeysArePassedOver) {
  const TempDir folder;
  const std::string file =
      folder.write("rocket.toml", "listen = ['tcp://127.0.0.1:0', '" + fresh_address("shm") +
                                      "']\njson = true\nlog-level = ' INFO'\n");
  Process from_file(rocketnet_with({"serve", "--config", file}));
  EXPECT_CONTAINS(from_file.await_line("listening on ", {}, 2), "shm://");

  const std::string address = fresh_address("shm");
  Process from_flag(rocketnet_with({"serve", "--config", file, "--listen", address}));
  EXPECT_EQ(from_flag.await_line("listening on "), address);
  from_flag.signal(SIGINT);
  EXPECT_EQ(from_flag.wait(), 0);
  expect_exit({"serve", "--config", folder.write("typo.toml", "lisen = 1")}, 2, "typo.toml:1");
}

// Faults that no test host has

using internal::HostInfo;

HostInfo healthy_host() {
  const internal::PortInfo port{
      .number = 1, .active = true, .ethernet = true, .gids = {{.roce_v2 = true}}};
  return {.rdma = {.devices = {{.name = "mlx5_0", .atomics = true, .ports = {port}}}},
          .kernel_devices = {"mlx5_0"},
          .descriptors = 65536,
          .mappings = 65530};
}

std::string complaints_about(const std::function<void(HostInfo&)>& spoil) {
  HostInfo facts = healthy_host();
  spoil(facts);
  std::string text;
  for (const Finding& finding : internal::diagnose(facts)) {
    if (finding.verdict == Verdict::kOk) continue;
    text += (finding.verdict == Verdict::kProblem ? "problem: " : "warning: ") + finding.detail +
            " -> " + finding.remedy + "\n";
  }
  return text;
}

TEST(Doctor, GivesEachFaultOfAHostItsRemedy) {
  const auto port = [](HostInfo & host) -> auto& { return host.rdma.devices[0].ports[0]; };
  const Error denied(Errc::kDenied, "denied");
  EXPECT_EQ(complaints_about([](HostInfo&) {}), "");
  EXPECT_CONTAINS(complaints_about([](auto& it) { it.locked_bytes = 64 * kKiB; }),
                  "problem: limited to 64 KiB");
  EXPECT_CONTAINS(complaints_about([](auto& it) { it.locked_bytes = kGiB; }), "warning: limited");
  EXPECT_CONTAINS(complaints_about([](auto& it) { it.descriptors = 1024; }), "LimitNOFILE");
  EXPECT_CONTAINS(complaints_about([](auto& it) { it.mappings = 1000; }), "vm.max_map_count");
  EXPECT_CONTAINS(complaints_about([](auto& it) { it.rdma = {}; }), "ibverbs-providers");
  EXPECT_CONTAINS(complaints_about([&](auto& it) { it.rdma.no_connection_manager = denied; }),
                  "rdma_ucm");
  EXPECT_CONTAINS(complaints_about([&](auto& it) { it.rdma.devices[0].unusable = denied; }),
                  "uverbs");
  EXPECT_CONTAINS(complaints_about([&](auto& it) { port(it).active = false; }),
                  "problem: none is active");
  EXPECT_CONTAINS(complaints_about([&](auto& it) { port(it).gids[0].link_local = true; }),
                  "routable");
}

}  // namespace
}  // namespace rocket::test
