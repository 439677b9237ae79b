// Programs that confine themselves, or start themselves anew.

#include <sys/socket.h>
#include <sys/syscall.h>

#include <csignal>
#include <regex>
#include <set>

#include "libception/rig.h"

namespace libception::test {
namespace {

class SeccompTest : public WithReception {
 protected:
  static Arguments confined(const std::string& way, const std::string& rule) {
    return {built("tests/confined"), way, rule};
  }
  /// A prefix that runs a command under a filter which kills it for one system call.
  static Arguments forbidding(long call) {
    return confined("prctl", std::to_string(call)) + Arguments{"--"};
  }
  [[nodiscard]] Arguments launcher() const {
    return {command("libception"), "run", "--socket", socket_, "--"};
  }
  [[nodiscard]] Arguments reader() const { return {built("tests/guest"), "readv", file_}; }

  Outcome expect_it_to_read(const Arguments& words) {
    evict(file_);
    const Outcome outcome = run(words);
    EXPECT_EQ(outcome.status, 0) << testing::PrintToString(words) << outcome.errors;
    EXPECT_CONTAINS(outcome.output, "read 3145728");
    return outcome;
  }

  static constexpr long kUnusedCall = SYS_swapon;
  std::string file_ = cold_file(folder_.path("file"), 3 * kMiB);
};

TEST_F(SeccompTest, AProgramThatAddsAFilterLives) {
  const Arguments alone{"env", "LIBCEPTION_MODE=prefetch", "LIBCEPTION_SOLID_STATE=on"};
  for (const char* const way : {"prctl", "seccomp", "bare_prctl"}) {
    for (const std::string& rule : {std::to_string(SYS_socket), std::string("strict")}) {
      expect_it_to_read(with_shim(confined(way, rule) + Arguments{file_}));
      expect_it_to_read(with_shim(alone + confined(way, rule) + Arguments{file_}));
    }
  }
  // The filter does kill.
  EXPECT_EQ(run(confined("prctl", std::to_string(SYS_readv)) + Arguments{file_}).status,
            128 + SIGSYS);
}

TEST_F(SeccompTest, AFilterThatNoWrapperSawIsFoundBeforeReceptionIsCalled) {
  for (const long call : {SYS_socket, SYS_connect, SYS_sendmsg, SYS_ppoll, SYS_fstatfs}) {
    const Arguments program = confined("unseen", std::to_string(call)) + Arguments{file_};
    expect_it_to_read(with_shim(program));
    expect_it_to_read(forbidding(kUnusedCall) + launcher() + program);
  }
}

TEST_F(SeccompTest, AFilterForAllThreadsWaitsForOneThatIsInTheShim) {
  // A socket that never answers takes the place of Reception's, whose heart beats on.
  std::filesystem::remove(socket_);
  const Fd listener(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  const sockaddr_un address = must(socket_address(socket_));
  ASSERT_EQ(::bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
  ASSERT_EQ(::listen(listener.get(), 8), 0);

  Process program(with_shim(confined("all_threads", "strict") + Arguments{file_}));
  program.await_line("ready");
  program.write_input("x");
  Fd call;
  ASSERT_TRUE(eventually([&] {
    return static_cast<bool>(call = Fd(::accept(listener.get(), nullptr, nullptr))) ||
           !program.running();
  }));
  if (call) program.write_input("x");
  EXPECT_EQ(program.wait(), 0);
  EXPECT_CONTAINS(program.output(), "read 3145728");
}

TEST_F(SeccompTest, AProgramThatInheritsAFilterLives) {
  for (const long call : {SYS_socket, SYS_clone, SYS_flock, SYS_prctl, SYS_readlinkat}) {
    expect_it_to_read(forbidding(call) + with_shim(reader()));
    // Nor does the approval of the first filter cover one that is added to it.
    expect_it_to_read(forbidding(kUnusedCall) + launcher() + forbidding(call) + reader());
  }
  EXPECT_EQ(fetched(), 0U);
}

TEST_F(SeccompTest, RunTriesTheFilterAndGivesTheShimOnlyIfItIsHarmless) {
  for (const long call : {SYS_socket, SYS_close_range, SYS_fadvise64, SYS_preadv2, SYS_flock}) {
    EXPECT_CONTAINS(expect_it_to_read(forbidding(call) + launcher() + reader()).errors,
                    "running without the shim: a seccomp filter");
  }
  EXPECT_EQ(fetched(), 0U);
  EXPECT_TRUE(eventually([&] {
    EXPECT_EQ(expect_it_to_read(forbidding(kUnusedCall) + launcher() + reader()).errors, "");
    return fetched() > 0 || HasFailure();
  }));
}

TEST(Seccomp, TheProbeAndTheManualHaveEverySystemCallOfTheShims) {
  const auto calls_in = [](const std::string& text) {
    const std::regex call(R"(syscall\(\s*SYS_(\w+))");
    return std::set<std::string>(std::sregex_token_iterator(text.begin(), text.end(), call, 1), {});
  };
  std::string shim = read_file(in_source("libception/common/seccomp.h"));
  for (const auto& path : list_folder(in_source("libception/deception"))) shim += read_file(path);
  const std::string helpers = read_file(in_source("libception/common/page_cache.h"));
  const std::string probe = helpers +
                            read_file(in_source("libception/deception/seccomp_probe.cc")) +
                            read_file(in_source("libception/deception/raw_syscalls.h"));
  const std::string manual = read_file(in_source("docs/libception.md"));
  const std::set<std::string> calls = calls_in(shim + helpers);
  EXPECT_TRUE(calls.contains("sendmsg"));
  for (const std::string& call : calls) {
    EXPECT_TRUE(std::regex_search(probe, std::regex("SYS_" + call + "\\b"))) << call;
    EXPECT_NE(manual.find("`" + call + "`"), std::string::npos) << call;
  }
}

TEST_F(SeccompTest, DoctorTellsAShimThatWorksFromOneThatDoesNot) {
  const auto finding_about = [&](const Arguments& prefix) {
    Process program(prefix + Arguments{built("tests/guest"), "steps", file_});
    program.await_line("errno at start");
    const std::string findings = run({command("libception"), "doctor", "--socket", socket_}).output;
    std::smatch line;
    std::regex_search(findings, line,
                      std::regex(fmt::format(R"(.* process.* {}\b)", program.id())));
    return line.str();
  };
  EXPECT_CONTAINS(finding_about(with_shim({})), "has the shim: process");
  EXPECT_CONTAINS(finding_about(with_shim(forbidding(kUnusedCall))), "nothing under its seccomp");
  EXPECT_CONTAINS(finding_about(with_shim({"env", "LIBCEPTION_MODE=fast"})), "has the shim, which");
}

class RelaunchTest : public WithReception {
 protected:
  [[nodiscard]] std::string environment_after(const Arguments& words) const {
    const Outcome outcome = run(with_shim(Arguments{program_} + words));
    EXPECT_EQ(outcome.status, 0) << words.front();
    return outcome.output;
  }

  std::string program_ = built("tests/relaunching");
  std::string shim_ = built("lib/libdeception.so");
};

TEST_F(RelaunchTest, AProgramThatRunsItselfKeepsTheShimAndAnotherGetsWhatItIsGiven) {
  for (const std::string how :
       {"execve", "execv", "execvp", "execvpe", "execl", "execlp", "execle", "fexecve", "execveat",
        "bare_execve", "bare_execveat", "posix_spawn", "posix_spawnp", "vfork"}) {
    SCOPED_TRACE(how);
    const std::string given = how == "bare_execve" ? "" : "A=b\n";
    const std::string own = environment_after({how, program_, "A=b"});
    EXPECT_TRUE(own.starts_with(given)) << own;
    EXPECT_CONTAINS(own, "LD_PRELOAD=" + shim_ + "\n");
    EXPECT_CONTAINS(own, "LIBCEPTION_SOCKET=" + socket_ + "\n");
    if (how != "execle") {  // Its argument would be a command to `env`.
      EXPECT_EQ(environment_after({how, "/usr/bin/env", "A=b"}), given);
    }
  }
  EXPECT_CONTAINS(run(with_shim({program_, "wild", program_})).errors, "Bad address");
}

TEST_F(RelaunchTest, ItKnowsItselfByAnyName) {
  const std::string link = folder_.path("link");
  std::filesystem::create_symlink(program_, link);
  const std::string search = "PATH=" + std::filesystem::path(program_).parent_path().string();
  for (const std::string& name :
       {link, std::string("/proc/self/exe"), std::string("relaunching")}) {
    EXPECT_CONTAINS(environment_after({"execvp", name, search}), shim_);
  }
}

TEST_F(RelaunchTest, WhatTheProgramOrItsUserSetsIsKept) {
  const std::string own =
      environment_after({"execve", program_, "LD_PRELOAD=libm.so.6", "LIBCEPTION_SOCKET=/other"});
  EXPECT_CONTAINS(own, "LD_PRELOAD=libm.so.6:" + shim_ + "\n");
  EXPECT_EQ(own.find(socket_), std::string::npos) << own;
  EXPECT_EQ(environment_after({"execve", program_, "LD_PRELOAD="}), "LD_PRELOAD=\n");
  EXPECT_EQ(run(with_shim({"env", "-i", "/usr/bin/env"})).output, "");
}

TEST_F(RelaunchTest, NginxKeepsTheShimThroughBinaryUpgrades) {
  if (::geteuid() != 0) GTEST_SKIP() << "it takes root to have workers of another user";
  for (const char* const program : {"nginx", "curl", "pgrep"}) {
    if (!installed(program)) GTEST_SKIP() << program << " is not installed";
  }
  const Arguments apart{"setsid", "unshare", "--pid", "--fork", "--kill-child", "--mount-proc"};
  if (run(apart + Arguments{"true"}).status != 0) GTEST_SKIP() << "no PID namespace can be made";
  // Where the heart missed its beats, the shim was right to do nothing.
  for (int tries = 0; tries < 3 && fetched() == 0; ++tries) {
    const TempDir site;
    ::chmod(site.path().c_str(), 0755);
    const std::string file = cold_file(site.path("file"), 5 * kMiB);
    const Outcome outcome =
        run(apart + Arguments{in_source("tests/libception/upgrade-nginx"), site.path()} +
            with_shim({}));
    ASSERT_EQ(outcome.status, 0) << outcome.errors;
    EXPECT_TRUE(outcome.output == read_file(file));
  }
  EXPECT_GT(fetched(), 0U);
}

}  // namespace
}  // namespace libception::test
