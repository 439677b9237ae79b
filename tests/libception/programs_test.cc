// Real programs, with the shim and without.

#include <csignal>
#include <filesystem>
#include <sstream>

#include "common/protocol.h"
#include "libception/rig.h"
#include "support/addresses.h"

namespace libception::test {
namespace {

using namespace std::chrono_literals;

std::string name_of_case(const testing::TestParamInfo<const char*>& info) {
  std::string name = info.param;
  std::replace(name.begin(), name.end(), '-', '_');
  return name.starts_with("__") ? "libc" + name.substr(1) : name;
}

class ProgramTest : public WithReception {
 protected:
  /// Runs it from a cold cache without the shim and with it. Returns what it did.
  Outcome expect_no_difference(const Arguments& words) {
    evict(file_);
    const Outcome plain = run(words);
    evict(file_);
    const Outcome shimmed = run(with_shim(words));
    EXPECT_EQ(shimmed.status, plain.status);
    EXPECT_EQ(shimmed.errors, plain.errors);
    EXPECT_EQ(shimmed.output.substr(0, 8192), plain.output.substr(0, 8192));
    EXPECT_TRUE(shimmed.output == plain.output);
    return plain;
  }

  /// The same, and the shim must have had `bytes` fetched.
  Outcome expect_only_fetching(const Arguments& words, std::uint64_t bytes = 2 * kMiB) {
    const Outcome outcome = expect_no_difference(words);
    // Where the heart missed its beats, the shim was right to do nothing.
    EXPECT_TRUE(eventually(
        [&] {
          if (fetched() >= bytes) return true;
          expect_no_difference(words);
          return HasFailure();
        },
        {}, 10s))
        << fetched();
    return outcome;
  }

  [[nodiscard]] Arguments guest(const std::string& how) const {
    return {built("tests/guest"), how, file_};
  }

  static constexpr std::size_t kSize = 10 * kMiB + 123;
  std::string file_ = cold_file(folder_.path("file"), kSize);
};

class EntryPointTest : public ProgramTest, public testing::WithParamInterface<const char*> {};

TEST_P(EntryPointTest, IsWrappedAndUnchanged) {
  const Outcome outcome = expect_only_fetching(guest(GetParam()), 6 * kMiB);
  EXPECT_EQ(outcome.status, 0);
  EXPECT_CONTAINS(outcome.output, "errno changed 0");
}

INSTANTIATE_TEST_SUITE_P(Each, EntryPointTest,
                         testing::Values("read", "__read_chk", "pread", "pread64", "__pread_chk",
                                         "__pread64_chk", "readv", "preadv", "preadv64", "preadv2",
                                         "preadv64v2", "sendfile", "sendfile64", "splice",
                                         "copy_file_range", "mmap", "mmap64", "fread",
                                         "fread_unlocked", "__fread_chk", "__fread_unlocked_chk",
                                         "fgets", "fgets_unlocked", "__fgets_chk",
                                         "__fgets_unlocked_chk", "getline", "getdelim", "fgetc",
                                         "getc", "__uflow"),
                         name_of_case);

class ToolTest : public ProgramTest, public testing::WithParamInterface<const char*> {};

TEST_P(ToolTest, BehavesAsWithoutTheShim) {
  // Each also fails once, and some show where they left a shared offset.
  static const std::map<std::string, std::string> kScripts{
      {"cat",
       "cat file | cksum; cat file >copy; cksum copy; cat /proc/version - missing </dev/null"},
      {"cp", "cp --reflink=never file copy; cp file again; cksum copy again; cp missing copy"},
      {"dd",
       "{ dd bs=8000 skip=3 count=900 status=none | cksum; grep pos /proc/self/fdinfo/0; }"
       " <file; dd if=missing"},
      {"diff", "diff file other; echo $?; diff file missing"},
      {"tar", "tar cf - file | tar xOf - | cksum; tar cf - missing | cksum; tar tf missing"},
      {"sha256sum", "sha256sum file; cat file | sha256sum; sha256sum missing"}};
  cold_file(folder_.path("other"), kSize - 50);
  const Outcome outcome = expect_only_fetching(
      {"sh", "-c", "cd \"$1\"; " + kScripts.at(GetParam()), "sh", folder_.path()});
  EXPECT_NE(outcome.output, "");
  EXPECT_CONTAINS(outcome.errors, "missing");
}

INSTANTIATE_TEST_SUITE_P(Each, ToolTest,
                         testing::Values("cat", "cp", "dd", "diff", "tar", "sha256sum"),
                         name_of_case);

TEST_F(ProgramTest, PythonSeesNoDifferenceOnOddFiles) {
  if (!installed("python3")) GTEST_SKIP() << "python3 is not installed";
  const Outcome outcome =
      expect_only_fetching({"python3", in_source("tests/libception/odd_files.py"), folder_.path()});
  EXPECT_EQ(outcome.status, 0) << outcome.errors;
}

TEST_F(ProgramTest, DirectReadsAndFilesOpenForWritingAreLeftAlone) {
  EXPECT_EQ(
      expect_no_difference({"dd", "if=" + file_, "iflag=direct", "bs=1M", "status=none"}).status,
      0);
  EXPECT_EQ(expect_no_difference({"sh", "-c", "cksum <>\"$1\"", "sh", file_}).status, 0);
  EXPECT_EQ(fetched() + must(read_stats(socket_)).refused, 0U);
}

TEST_F(ProgramTest, MistakesEndInTheSameErrors) {
  EXPECT_CONTAINS(expect_no_difference(guest("mistakes")).output,
                  "readv(file, wild, 2) = -1, errno 14");
  EXPECT_EQ(expect_no_difference(guest("overflow")).status, 128 + SIGABRT);
}

TEST_F(ProgramTest, ForksSignalsCancellationAndReusedNumbersDoNoHarm) {
  const Outcome outcome = expect_only_fetching(guest("difficult"), kMiB);
  EXPECT_EQ(outcome.status, 0);
  EXPECT_CONTAINS(outcome.output, "cancelled 1");
}

TEST_F(ProgramTest, OtherThreadsGetTheNumbersThatTheyWouldHaveGot) {
  EXPECT_CONTAINS(expect_only_fetching(guest("numbers")).output, "surprises 0");
}

TEST_F(ProgramTest, ARecordLockOutlastsTheShimsOwnCloses) {
  EXPECT_CONTAINS(expect_only_fetching(guest("locked")).output, "still locked 1");
}

TEST_F(ProgramTest, AStoppedReceptionHoldsNoLockOfTheProgramsWheneverItWasTaken) {
  const auto calls = [&] { return total(&Counters::hits) + total(&Counters::misses); };
  const auto lock_is_released = [&](const std::string& steps) {
    const std::string script =
        "exec 9<\"$1\"; " + steps + "; exec 9<&-; flock --nonblock \"$1\" true";
    reception_->stop();
    const int status = run(with_shim({"sh", "-c", script, "sh", file_})).status;
    reception_->resume();
    return status == 0;
  };
  const std::string read = "dd of=/dev/null bs=1M count=1 <&9";
  // Until the shim has called within the half second for which the heart seems to beat.
  EXPECT_TRUE(eventually([&] {
    EXPECT_TRUE(lock_is_released(read + "; flock 9"));
    return calls() > 0;
  }));
  ASSERT_TRUE(eventually([&] { return is_serving(socket_); }));
  const std::uint64_t before = calls();
  EXPECT_TRUE(lock_is_released("flock 9; " + read));
  EXPECT_EQ(calls() - before + must(read_stats(socket_)).ignored, 0U);
}

TEST_F(ProgramTest, AFileThatCannotBeOpenedAnewIsFetchedByTheShimAndItsLockIsNotKept) {
  if (::geteuid() != 0) GTEST_SKIP() << "it takes root to be another user";
  ::chmod(file_.c_str(), 0600);
  // The shim's own file may be out of that user's reach.
  const std::string shim = folder_.path("libdeception.so");
  std::filesystem::copy_file(built("lib/libdeception.so"), shim);
  const auto read_then = [&](const std::string& last) {
    evict(file_);
    const std::string script =
        "exec 9<\"$1\"; LD_PRELOAD=$2 setpriv --reuid 65534 dd of=/dev/null bs=256K count=1 <&9;";
    return run(with_shim({"sh", "-c", script + last, "sh", file_, shim}));
  };
  start({"--window", "10M"});
  EXPECT_TRUE(eventually([&] {
    return std::stoull(read_then("sleep 0.1; fincore -nbo RES \"$1\"").output) >= 10 * kMiB;
  }));
  reception_->stop();
  EXPECT_EQ(read_then("flock 9; exec 9<&-; flock --nonblock \"$1\" true").status, 0);
  reception_->resume();
  EXPECT_EQ(fetched(), 0U);
}

/// A folder of small files, of which a program reads the first few.
class WalkTest : public ProgramTest {
 protected:
  WalkTest() {
    std::filesystem::create_directory(tree_);
    for (int number = 0; number < kFiles; ++number)
      cold_file(file_of(number), 1000 + number % 9 * 1000);
    cold_file(tree_ + "/large", 2 * kMiB);
    ::mkfifo((tree_ + "/pipe").c_str(), 0600);
  }

  [[nodiscard]] std::string file_of(int number) const {
    return fmt::format("{}/{}", tree_, number);
  }
  [[nodiscard]] Arguments perl(const std::string& first, int files) const {
    const std::string then = "; for (1..shift) { open F, $_; sysread F, $x, 9999; close F }";
    return {"perl", "-e", "chdir shift;" + first + then, tree_, std::to_string(files)};
  }
  int cached_after(const Arguments& words) {
    for (int number = 0; number < kFiles; ++number) evict(file_of(number));
    EXPECT_EQ(run(with_shim(words)).status, 0);
    return std::stoi(
        shell("sleep 0.1; fincore -nbo RES \"$1\"/[0-9l]* | grep -c '[1-9]'", {tree_}).output);
  }

  static constexpr int kFiles = 20;
  std::string tree_ = folder_.path("tree");
};

TEST_F(WalkTest, NeighboursAreFetchedFromTheSecondMissInAListedFolder) {
  const std::string list = "opendir D, '.'";
  EXPECT_TRUE(eventually([&] { return cached_after(perl(list, 4)) == kFiles; }))
      << "but not the large one";
  EXPECT_LE(cached_after(perl(list, 1)), 1);
  EXPECT_LE(cached_after(perl("opendir D, '..'", 4)), 4);
  start({"--walks", "off"});
  EXPECT_LE(cached_after(perl(list, 4)), 4);
}

TEST_F(WalkTest, ALockOnANeighbourIsKeptAndTarSeesNoDifference) {
  Process holder(
      with_shim(perl("opendir D, '.'; open L, '+<', 19; $lock = pack 's@32', 1;"
                     "fcntl L, 6, $lock or die; END { $| = 1; print qq(read\\n); <STDIN> }",
                     4)));
  holder.await_line("read");
  EXPECT_CONTAINS(read_text("/proc/locks"), fmt::format("WRITE {} ", holder.id()));
  for (int number = 0; number < kFiles; ++number) evict(file_of(number));
  const Arguments tar{"tar", "cf", "-", "-C", tree_, "."};
  const Outcome shimmed = run(with_shim(tar));
  EXPECT_EQ(shimmed.status, 0);
  EXPECT_TRUE(shimmed.output == run(tar).output);
}

TEST_F(ProgramTest, TheHighestDescriptorWorksUnderTheHighestLimit) {
  const std::string script =
      "ulimit -n hard; n=$(($(ulimit -n) - 1)); ((n < 99999)) || n=99999; eval \"exec "
      "$n<\\\"\\$1\\\"\";"
      "read -r -N 3000000 -u $n text; echo ${#text}";
  EXPECT_EQ(expect_only_fetching({"bash", "-c", script, "bash", file_}).output, "3000000\n");
}

TEST_F(ProgramTest, AnotherLibraryMayCallBeforeTheConstructorAndKeepsItsWrapper) {
  const std::string neighbour = built("tests/libneighbour.so");
  const Outcome alone = run(Arguments{"env", "LD_PRELOAD=" + neighbour} + guest("read"));
  EXPECT_CONTAINS(alone.output, "neighbour saw 322 reads");
  const std::string shim = built("lib/libdeception.so");
  for (const std::string& list : {shim + ":" + neighbour, neighbour + ":" + shim}) {
    EXPECT_EQ(run(with_shim({"env", "LD_PRELOAD=" + list}) + guest("read")).output, alone.output);
  }
}

TEST_F(ProgramTest, TheShimNeedsLibcAlone) {
  EXPECT_EQ(shell("objdump -p \"$1\" | awk '/NEEDED/ && !/ld-linux/ {print $2}'",
                  {built("lib/libdeception.so")})
                .output,
            "libc.so.6\n");
}

TEST_F(ProgramTest, OneCallThatCopiesAWholeFileIsFollowed) {
  const SlowDisk disk;
  if (!disk.why_not().empty()) GTEST_SKIP() << disk.why_not();
  cold_file(disk.path("mnt/long"), 40 * kMiB);
  disk.set("delay=1");
  const std::string copy = "dd if=\"$1\" bs=40M count=1 status=none | wc -c";
  EXPECT_TRUE(eventually([&] {
    evict(disk.path("mnt/long"));
    const std::uint64_t before = fetched();
    EXPECT_EQ(run(with_shim({"sh", "-c", copy, "sh", disk.path("mnt/long")})).output, "41943040\n");
    return fetched() - before > 20 * kMiB;
  }));
}

TEST_F(ProgramTest, EvictionIsNoticedBehindTheRecord) {
  Process reader(with_shim(guest("again")));
  int reads = 0;
  const auto read_until_fetched = [&] {
    const std::uint64_t before = fetched();
    return eventually([&] {
      evict(file_);
      reader.write_input("x");
      reader.await_line("= 262144", {}, ++reads);
      idle_for(100ms);
      return fetched() > before;
    });
  };
  EXPECT_TRUE(read_until_fetched());
  EXPECT_TRUE(read_until_fetched()) << "although the record says that it has been";
}

/// One program that reads 8 MiB at each step, while Reception comes and goes.
class OutageTest : public ProgramTest {
 protected:
  static constexpr int kSteps = 8;

  void begin() {
    cold_file(file_, kSteps * 8 * kMiB);
    reader_ = std::make_unique<Process>(with_shim(guest("steps")));
    reader_->await_line("errno at start");
  }
  void step() {
    reader_->write_input("x");
    reader_->await_line(", sum ", {}, ++steps_);
  }
  /// It may take a step, and the time in which a heart would be missed, to find Reception again.
  void expect_it_to_be_used() {
    const std::uint64_t before = fetched();
    for (int tries = 0; tries < 3 && fetched() == before; ++tries) {
      idle_for(1ms * (kHeartbeatTimeoutMs + kHeartbeatMs));
      step();
    }
    EXPECT_GT(fetched(), before);
  }
  void expect_a_correct_end() {
    reader_->close_input();
    EXPECT_EQ(reader_->wait(), 0);
    EXPECT_EQ(reader_->output(), run(guest("steps"), std::string(steps_, 'x')).output);
  }

  std::unique_ptr<Process> reader_;
  int steps_ = 0;
};

TEST_F(OutageTest, ReceptionMayStartLaterAndBeKilledAndRestarted) {
  EXPECT_EQ(reception_->terminate(), 0);
  begin();
  step();
  start();
  expect_it_to_be_used();
  reception_->kill();
  step();
  start();
  expect_it_to_be_used();
  expect_a_correct_end();
}

TEST_F(OutageTest, AStoppedReceptionIsWaitedForOnceAtMost) {
  start({"--max-wait", "10m"});
  begin();
  const auto calls = [&] { return total(&Counters::hits) + total(&Counters::misses); };
  const std::uint64_t before = calls();
  reception_->stop();
  step();
  step();
  EXPECT_EQ(run(with_shim(guest("read"))).status, 0);
  reception_->resume();
  evict(file_);
  EXPECT_LE(calls() - before, 1U) << "each wait leaves a call for it to find";
  expect_it_to_be_used();
  expect_a_correct_end();
}

/// The distribution's server, whose workers are www-data while the files are root's.
class ServerTest : public ProgramTest, public testing::WithParamInterface<const char*> {
 protected:
  void TearDown() override {
    if (server_) server_->terminate();
    ProgramTest::TearDown();
  }

  [[nodiscard]] std::vector<pid_t> workers() const {
    std::istringstream ids(
        shell("pgrep -u www-data -P $1", {std::to_string(server_->id())}).output);
    return {std::istream_iterator<pid_t>(ids), {}};
  }

  /// In ranges that are aligned and not, since Apache maps only the first kind, and then whole.
  void expect_it_to_serve_through_reception(const std::string& name) {
    const std::string path = cold_file(folder_.path(name), 5 * kMiB + 77);
    const std::string script =
        "for range in 0-1048575 1048576-1500000 1500001- 0-; do"
        " curl -sSf --noproxy '*' --retry 20 --retry-delay 1 --retry-all-errors -r $range -o "
        "\"$2\" \"$1\""
        " && cat \"$2\"; done";
    std::string served;
    const std::uint64_t before = fetched();
    EXPECT_TRUE(eventually([&] {
      evict(path);
      served =
          shell(script, {fmt::format("http://{}/{}", address_, name), folder_.path("part")}).output;
      return fetched() >= before + 4 * kMiB;
    })) << name
        << server_->errors();
    EXPECT_TRUE(served == read_file(path) + read_file(path)) << name;
  }

  std::string address_ = fixed_host_and_port();
  std::unique_ptr<Process> server_;
};

TEST_P(ServerTest, ServesTheSameBytesThroughReloadsAndDeaths) {
  const bool nginx = std::string_view(GetParam()).starts_with("nginx");
  if (::geteuid() != 0) GTEST_SKIP() << "it takes root to have workers of another user";
  for (const char* const program : {nginx ? "nginx" : "apache2", "curl", "pgrep"}) {
    if (!installed(program)) GTEST_SKIP() << program << " is not installed";
  }
  start({"--group", "www-data"});
  server_ =
      std::make_unique<Process>(with_shim({in_source("tools/libception/web-server"), GetParam(),
                                           folder_.path(), address_, folder_.path()}));
  ASSERT_TRUE(eventually([&] { return workers().size() >= 2; })) << server_->errors();
  expect_it_to_serve_through_reception("at-first");

  const std::string findings = run({command("libception"), "doctor", "--socket", socket_}).output;
  const std::size_t listed = findings.find(fmt::format(" {}", workers().front()));
  ASSERT_NE(listed, std::string::npos) << findings;
  EXPECT_EQ(findings.substr(findings.rfind('\n', listed) + 1, 2), "ok") << findings;

  // For nginx a reload; for Apache a graceful restart, and then a hard one.
  for (const int signal : nginx ? std::vector{SIGHUP} : std::vector{SIGUSR1, SIGHUP}) {
    const pid_t old = workers().front();
    server_->signal(signal);
    ASSERT_TRUE(eventually([&] {
      const std::vector<pid_t> now = workers();
      return now.size() >= 2 && std::find(now.begin(), now.end(), old) == now.end();
    }));
    expect_it_to_serve_through_reception(fmt::format("after-signal-{}", signal));
  }
  ::kill(workers().back(), SIGKILL);
  expect_it_to_serve_through_reception("after-a-death");
}

INSTANTIATE_TEST_SUITE_P(Each, ServerTest,
                         testing::Values("nginx", "nginx-read", "nginx-threads", "apache",
                                         "apache-sendfile", "apache-prefork",
                                         "apache-prefork-sendfile"),
                         name_of_case);

}  // namespace
}  // namespace libception::test
