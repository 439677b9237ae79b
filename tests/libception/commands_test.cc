// `libception` and `reception` as an operator meets them.

#include <sys/socket.h>

#include <csignal>
#include <filesystem>

#include "common/protocol.h"
#include "libception/rig.h"
#include "support/http.h"

namespace libception::test {
namespace {

namespace fs = std::filesystem;

/// With no Reception where it would look, whatever runs on this host.
Arguments libception(const Arguments& words) {
  return Arguments{"env", "LIBCEPTION_SOCKET=/nonexistent/socket", command("libception")} + words;
}

Arguments launched(const Arguments& words) { return libception({"run", "--"}) + words; }

bool goes_away(const std::string& socket) {
  return eventually([&] { return !fs::exists(fs::path(socket).parent_path()); });
}

TEST(Run, IsInvisibleToTheCommand) {
  const Arguments before{"sh", "-c", "trap '' USR1; ulimit -S -n 321; exec \"$@\" 7</dev/null",
                         "sh"};
  const std::vector<Arguments> looks{
      {"grep", "-E", "^(Sig(Blk|Ign)|ShdPnd|Threads|Umask)", "/proc/self/status"},
      {"grep", "open files", "/proc/self/limits"},
      {"ls", "/proc/self/fd"},
      {"cat", "/proc/thread-self/children"},
      {"printf", "<%s>", "--help", "[a,b]", "", "--", "a b"},
      {"sh", "-c", "exit 42"},
      {"sh", "-c", "kill -TERM $$"}};
  for (const Arguments& look : looks) {
    const Outcome plain = run(before + look);
    const Outcome outcome = run(before + launched(look));
    EXPECT_EQ(outcome.output, plain.output);
    EXPECT_EQ(outcome.errors, plain.errors);
    EXPECT_EQ(outcome.status, plain.status);
  }
  EXPECT_EQ(run(launched({"/nonexistent"})).status, 127);
  EXPECT_EQ(run(launched({"/"})).status, 126);
}

TEST(Run, LeavesNothingBehindEvenIfTheCommandIsKilled) {
  Process program(launched({"sh", "-c", "echo \"$$ at $LIBCEPTION_SOCKET\"; read line"}));
  const std::string socket = program.await_line(fmt::format("{} at ", program.id()));
  EXPECT_OK(read_stats(socket));
  program.kill();
  EXPECT_TRUE(goes_away(socket));
}

TEST(Run, APrivateReceptionOutlastsAHangUp) {
  Process program(launched({"sh", "-c", "echo \"at $LIBCEPTION_SOCKET\"; read line"}));
  const std::string socket = program.await_line("at ");
  const Fd call(::socket(AF_UNIX, SOCK_SEQPACKET, 0));
  const sockaddr_un address = must(socket_address(socket));
  ASSERT_EQ(::connect(call.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
  ucred peer{};
  socklen_t length = sizeof peer;
  ASSERT_EQ(::getsockopt(call.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length), 0);
  ASSERT_GT(peer.pid, 1);
  ::kill(peer.pid, SIGHUP);
  idle_for(std::chrono::milliseconds(100));
  EXPECT_OK(read_stats(socket));
}

/// `daemon` is left in the background, and must last until the pipe "$1", or 3, is closed.
void expect_a_private_reception_to_last_for(const std::string& daemon) {
  const TempDir folder;
  const std::string pipe = folder.path("pipe");
  ASSERT_EQ(::mkfifo(pipe.c_str(), 0600), 0);
  Fd release(::open(pipe.c_str(), O_RDWR | O_CLOEXEC));
  Process program(launched(
      {"sh", "-c", "exec 3<\"$1\"; " + daemon + " & echo \"at $LIBCEPTION_SOCKET\"", "sh", pipe}));
  const std::string socket = program.await_line("at ");
  EXPECT_EQ(program.wait(), 0);
  idle_for(std::chrono::milliseconds(500));
  EXPECT_OK(read_stats(socket));
  release.reset();
  EXPECT_TRUE(goes_away(socket));
}

TEST(Run, APrivateReceptionLastsAsLongAsADaemonThatUsesIt) {
  expect_a_private_reception_to_last_for("read line <&3");
}

TEST(Run, APrivateReceptionWaitsForADaemonThatIsStillBeingLoaded) {
  // The loader waits to read the pipe, before it has come to the shim.
  expect_a_private_reception_to_last_for("LD_PRELOAD=\"$1:$LD_PRELOAD\" sleep 0");
}

TEST(Run, AddsToWhatIsPreloaded) {
  const Arguments others{"env", "ASAN_OPTIONS=verify_asan_link_order=0", "LD_PRELOAD=libm.so.6"};
  EXPECT_EQ(run(others + launched({"printenv", "LD_PRELOAD"})).output,
            "libm.so.6:" + fs::canonical(built("lib/libdeception.so")).string() + "\n");
}

class CommandTest : public WithReception {
 protected:
  /// How much of a cold file is cached after its first 256 KiB were read.
  std::uint64_t cached_after(const Arguments& prefix, const std::string& first = ":") {
    const std::string file = cold_file(file_, 48 * kMiB);
    const std::string script = "exec <\"$1\"; " + first + "; dd of=/dev/null bs=256K count=1";
    EXPECT_EQ(run(prefix + Arguments{"sh", "-c", script, "sh", file}).status, 0);
    return std::stoull(
        shell("sleep 0.2; fincore --bytes --noheadings --output RES \"$1\"", {file}).output);
  }

  std::string file_ = folder_.path("file");
};

TEST_F(CommandTest, RunUsesTheRunningReceptionAndStatsShowsIt) {
  const Arguments tool{"env", "LIBCEPTION_SOCKET=" + socket_, command("libception")};
  EXPECT_TRUE(eventually([&] {
    return cached_after(tool + Arguments{"run", "--"}) >= 4 * kMiB && fetched() > 0;
  }));
  EXPECT_CONTAINS(run(tool + Arguments{"stats", "--json"}).output,
                  fmt::format("\"fetched_bytes\":{},", fetched()));
  Process live(tool + Arguments{"stats", "--every", "10ms"});
  live.await_line("wait p50/p99", {}, 3);
  EXPECT_EQ(live.terminate(), 0);
  EXPECT_CONTAINS(live.output(), rocketnet::format_size(fetched()));
}

TEST_F(CommandTest, TheShimPrefetchesAloneWithoutADaemon) {
  const Arguments alone =
      libception({"run", "--mode", "prefetch", "--window", "40 MiB", "--solid-state", "--"});
  EXPECT_EQ(run(alone + Arguments{"printenv", "LIBCEPTION_SOCKET"}).output,
            "/nonexistent/socket\n");
  EXPECT_TRUE(eventually([&] { return cached_after(alone) == 40 * kMiB; }));
  const Arguments by_hand = with_shim({"env", "LIBCEPTION_MODE= Prefetch\r",
                                       "LIBCEPTION_WINDOW=36mb", "LIBCEPTION_SOLID_STATE=On "});
  EXPECT_TRUE(eventually([&] { return cached_after(by_hand) == 36 * kMiB; }));
  EXPECT_EQ(fetched(), 0U);
}

TEST_F(CommandTest, AloneItLeavesLockedFilesAndDisksThatDoNotRotateAloneToo) {
  const SlowDisk disk(2);
  if (!disk.why_not().empty()) GTEST_SKIP() << disk.why_not();
  file_ = disk.path("mnt2/file");
  const Arguments alone = libception({"run", "--mode", "prefetch", "--"});
  EXPECT_TRUE(eventually([&] { return cached_after(alone) == kUsualWindow; }));
  EXPECT_LT(cached_after(alone, "flock 0"), kMiB);
  disk.set("rotational=0");
  EXPECT_LT(cached_after(alone), kMiB);
}

TEST_F(CommandTest, RunDoesNotWaitForAStoppedReception) {
  reception_->stop();
  idle_for(std::chrono::milliseconds(kHeartbeatTimeoutMs + kHeartbeatMs));
  // Ours takes the place of its socket, to show whether anybody calls.
  const Fd listener(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0));
  const sockaddr_un address = must(socket_address(socket_));
  fs::remove(socket_);
  EXPECT_EQ(::bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
  EXPECT_EQ(::listen(listener.get(), 1), 0);
  const Outcome outcome = run({"env", "LIBCEPTION_SOCKET=" + socket_, command("libception"), "run",
                               "--", "printenv", "LIBCEPTION_SOCKET"});
  reception_->resume();
  EXPECT_CONTAINS(outcome.output, "/libception-");
  EXPECT_FALSE(Fd(::accept(listener.get(), nullptr, nullptr)));
}

TEST_F(CommandTest, AReceptionThatHasTheShimItselfDoesNotCallItself) {
  start({"--max-wait", "10m"}, with_shim({"env", "ASAN_OPTIONS=verify_asan_link_order=0"}));
  EXPECT_TRUE(
      eventually([&] { return cached_after(with_shim({})) >= kUsualWindow && fetched() > 0; }));
  EXPECT_TRUE(
      eventually([&] { return total(&Counters::queued) + total(&Counters::reading) == 0; }));
  EXPECT_EQ(total(&Counters::hits) + total(&Counters::small_reads), 0U);
}

TEST_F(CommandTest, ServesItsFiguresAndSaysWhenShimsCannotReachIt) {
  const std::string odd = folder_.path("a\"} 7\nb");
  fs::create_directory(odd);
  file_ = odd + "/file";
  start({"--metrics", "127.0.0.1:0", "--path", odd});
  const std::string figures = reception_->await_line("metrics at ");
  const std::string health = figures.substr(0, figures.rfind('/')) + "/health";
  EXPECT_TRUE(eventually([&] { return cached_after(with_shim({})) > 0 && fetched() > 0; }));
  const std::string text = fetch(figures).body;
  EXPECT_CONTAINS(text, fmt::format("\nreception_fetched_bytes_total{{device=\"{}\"}} {}\n",
                                    must(read_stats(socket_)).devices.at(0).name, fetched()));
  EXPECT_CONTAINS(text, R"(/a\"} 7\nb"} 1)");
  EXPECT_TRUE(eventually([&] { return fetch(health).status == 200; }));

  fs::remove(socket_ + kStatusSuffix);
  EXPECT_CONTAINS(fetch(health).body, "no heartbeat");
  EXPECT_EQ(run(libception({"doctor", "--socket", socket_})).status, 3);
  fs::remove(socket_);
  EXPECT_EQ(fetch(health).status, 503);
  EXPECT_EQ(fetch(figures).status, 503);
}

TEST(Metrics, ADevicesNameStaysTextAndTimesAreInSeconds) {
  rocketnet::Metrics metrics;
  add_metrics(metrics, {.devices = {{"sd\"a\xff", {.wait_p99_us = 1'500'000}}}});
  EXPECT_CONTAINS(metrics.text(), R"(reception_wait_p99_seconds{device="sd\"a\\xff"} 1.5)");
}

TEST_F(CommandTest, SaysWhenReceptionIsAbsentOrStopped) {
  const Outcome absent = run(libception({"stats"}));
  EXPECT_EQ(absent.status, 1);
  EXPECT_CONTAINS(absent.errors, "no Reception is running");
  reception_->stop();
  const Outcome stopped =
      run(libception({"doctor", folder_.path(), "--socket", socket_, "--json"}));
  reception_->resume();
  EXPECT_EQ(stopped.status, 3);
  EXPECT_CONTAINS(stopped.output, "it may have been stopped");
  EXPECT_CONTAINS(stopped.output, "readahead");
}

TEST(Settings, BadValuesNameTheirCause) {
  const std::map<std::string, std::string> mistakes{
      {"--mode=fast", "not both, serialize"},
      {"--window=1k", "256 KiB to 256 MiB"},
      {"--small-share=0%", "1 to 100"},
      {"--path=/nonexistent", "a folder that exists"},
      {"--device=sdzz9", "not a block device"},
      {"--socket=" + std::string(200, 'x'), "1 to 107 bytes"}};
  for (const auto& [flag, cause] : mistakes) {
    for (const Arguments& words :
         {Arguments{command("reception"), flag}, libception({"run", flag, "--", "true"})}) {
      const Outcome outcome = run(words);
      EXPECT_EQ(outcome.status, 2) << flag;
      EXPECT_CONTAINS(outcome.errors, cause);
    }
  }
}

TEST(Settings, ThoseThatCannotWorkAreRefusedAtStart) {
  const TempDir folder;
  const Arguments reception{"timeout", "5", command("reception"), "--socket", folder.path("s")};
  std::map<Arguments, std::string> mistakes{{{"--window=64M", "--memory=8M"}, "does not fit"},
                                            {{"--memory=1000000G"}, "that this host"}};
  for (const fs::path& disk : list_folder("/sys/block")) {
    if (read_text(disk / "queue/rotational") != "0" || !list_folder(disk / "slaves").empty() ||
        disk.filename().string().starts_with("loop")) {  // Other tests change those.
      continue;
    }
    mistakes[{"--device", disk.filename()}] = "add --solid-state";
    break;
  }
  for (const auto& [flags, cause] : mistakes) {
    for (const Arguments& words :
         {reception + flags, libception({"run"}) + flags + Arguments{"--", "true"}}) {
      const Outcome outcome = run(words);
      EXPECT_EQ(outcome.status, 2) << flags.front();
      EXPECT_CONTAINS(outcome.errors, cause);
    }
  }
  EXPECT_CONTAINS(run(reception + Arguments{"--group", ""}).errors, "name a group");
}

TEST(Settings, AMistakeInAFileNamesItsLineAndKey) {
  const TempDir folder;
  const std::map<std::string, std::string> mistakes{
      {"window", "\"1k\""}, {"windw", "\"4m\""}, {"path", "[\"/\", \"/nonexistent\"]"}};
  for (const auto& [key, value] : mistakes) {
    const std::string file = folder.write(
        "reception.toml", fmt::format("Mode = \"Both\"\r\n\r\n{} = {}\r\n", key, value));
    const Outcome outcome =
        run({command("reception"), "--socket", folder.path("socket"), "--config", file});
    EXPECT_EQ(outcome.status, 2);
    EXPECT_CONTAINS(outcome.errors, "reception.toml:3");
    EXPECT_CONTAINS(outcome.errors, key);
  }
}

TEST(Settings, EachIsInTheHelpAndTheManual) {
  Options options;
  rocketnet::Settings settings;
  add_settings(settings, options);
  const std::string help = run({command("reception"), "--help"}).output;
  const std::string manual = read_file(in_source("docs/libception.md"));
  for (const rocketnet::Setting& setting : settings) {
    EXPECT_CONTAINS(help, "--" + setting.name);
    EXPECT_NE(manual.find("| `--" + setting.name), std::string::npos) << setting.name;
  }
}

TEST(Systemd, AcceptsTheInstalledUnitAndTheDropInOnBothServers) {
  if (!installed("systemd-analyze")) GTEST_SKIP() << "systemd-analyze is not installed";
  const TempDir prefix;
  for (const char* const part : {"src", "libception", "tools/libception"}) {
    ASSERT_EQ(run({"cmake", "--install", built(part), "--prefix", prefix.path()}).status, 0);
  }
  EXPECT_CONTAINS(
      run({prefix.path("bin/libception"), "run", "--", "cat", "/proc/self/maps"}).output,
      prefix.path("lib"));
  const std::string drop_in = read_file(prefix.path("share/libception/libception.conf"));
  const std::size_t shim = drop_in.rfind('=') + 1;
  EXPECT_TRUE(fs::exists(drop_in.substr(shim, drop_in.size() - shim - 1))) << drop_in;

  const std::string units = prefix.path("lib/systemd/system/");
  EXPECT_CONTAINS(read_file(units + "reception.service"), "AF_UNIX AF_INET AF_INET6\n");
  Arguments verify{"systemd-analyze", "verify", "--man=no", units + "reception.service"};
  for (const std::string name : {"nginx.service", "apache2.service"}) {
    // The distribution's own, if it is installed.
    const std::string real = read_text("/lib/systemd/system/" + name);
    write_file(units + name, real.empty() ? "[Service]\nExecStart=/bin/true\n" : real + "\n");
    fs::create_directory(units + name + ".d");
    write_file(units + name + ".d/libception.conf", drop_in);
    verify.push_back(units + name);
  }
  const Outcome verdict = run(verify);
  EXPECT_EQ(verdict.status, 0);
  EXPECT_EQ(verdict.errors.find(prefix.path()), std::string::npos) << verdict.errors;

  write_file(units + "apache2.service.d/libception.conf", drop_in + "Misspelt=1\n");
  EXPECT_CONTAINS(run(verify).errors, "Misspelt");
}

}  // namespace
}  // namespace libception::test
