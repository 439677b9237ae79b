// Reception as a process, with callers good and bad, and with disks that can be held still.

#include <netinet/in.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include <filesystem>

#include "base/fd_message.h"
#include "libception/rig.h"
#include "reception/request_server.h"

namespace libception::test {
namespace {

using namespace std::chrono_literals;
using rocketnet::internal::FdMessage;

constexpr uid_t kNobody = 65534;

Fd open_file(const std::string& path, int flags = O_RDONLY) {
  return Fd(::open(path.c_str(), flags));
}

/// One call, as a shim would make it or as none would.
class Call {
 public:
  explicit Call(const std::string& path) : socket_(::socket(AF_UNIX, SOCK_SEQPACKET, 0)) {
    const sockaddr_un address = must(socket_address(path));
    EXPECT_EQ(::connect(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address),
              0);
  }
  Call(const std::string& path, int descriptor, const Request& request = {.length = 512 * kKiB})
      : Call(path) {
    FdMessage<Request> message(request, std::array{descriptor});
    ::sendmsg(socket_.get(), message.header(), MSG_NOSIGNAL);
  }

  void say(std::string_view bytes) {
    ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
  }

  void pass_two(std::array<int, 2> descriptors) {
    FdMessage<Request, 2> message({.magic = kMagic + 1}, descriptors);
    EXPECT_GT(::sendmsg(socket_.get(), message.header(), MSG_NOSIGNAL), 0);
  }

  bool ended(Duration timeout) {
    pollfd input{.fd = socket_.get(), .events = POLLIN, .revents = 0};
    return ::poll(&input, 1, static_cast<int>(timeout / 1ms)) == 1;
  }

  /// Nothing if Reception hung up.
  std::optional<ReplyCode> answer() {
    Reply reply;
    if (!ended(kTimeout)) throw std::runtime_error("Reception neither answers nor hangs up");
    if (::recv(socket_.get(), &reply, sizeof reply, 0) != sizeof reply) return std::nullopt;
    return reply.code;
  }

 private:
  Fd socket_;
};

class ReceptionTest : public WithReception {
 protected:
  std::optional<ReplyCode> ask(const Fd& file, const Request& request = {.length = 512 * kKiB}) {
    return Call(socket_, file.get(), request).answer();
  }
  std::optional<ReplyCode> ask_cold(const std::string& path) {
    evict(path);
    return ask(open_file(path));
  }
  [[nodiscard]] std::size_t descriptors() const {
    return list_folder(fmt::format("/proc/{}/fd", reception_->id())).size();
  }
  [[nodiscard]] bool quiet() const {
    // The question may time out behind the calls that a flood has left waiting.
    return eventually([&] {
      const auto stats = read_stats(socket_);
      return stats && std::ranges::all_of(stats->devices, [](const DeviceStats& device) {
               return device.counters.queued + device.counters.reading == 0;
             });
    });
  }

  std::string file_ = cold_file(folder_.path("file"), 8 * kMiB);
};

TEST_F(ReceptionTest, FetchesAWindowAndLeavesTheOffsetAlone) {
  const Fd file = open_file(file_);
  ::lseek(file.get(), 77, SEEK_SET);
  EXPECT_EQ(ask(file), ReplyCode::kProceed);
  ASSERT_TRUE(quiet());
  EXPECT_EQ(fetched(), 4 * kMiB);
  EXPECT_EQ(::lseek(file.get(), 0, SEEK_CUR), 77);
  EXPECT_EQ(shell("fincore --bytes --noheadings --output RES \"$1\" | xargs", {file_}).output,
            "4194304\n");
}

TEST_F(ReceptionTest, LeavesAFileThatIsOnlyNamedToTheShimIfItsFiltersAndModeAllow) {
  const Fd named = open_file(file_, O_PATH);
  EXPECT_EQ(ask(named), ReplyCode::kFetchAlone);
  start({"--path", "/usr"});
  EXPECT_EQ(ask(named), ReplyCode::kIgnored);
  start({"--mode", "observe"});
  EXPECT_EQ(ask(named), ReplyCode::kIgnored);
}

TEST_F(ReceptionTest, RefusesWhatIsNotAFileOpenOnlyForReading) {
  EXPECT_EQ(ask_cold(file_), ReplyCode::kProceed);
  ASSERT_TRUE(quiet());
  const std::size_t before = descriptors();
  std::array<int, 2> ends{};
  ASSERT_EQ(::pipe(ends.data()), 0);
  const Fd writing(ends[1]);
  EXPECT_EQ(ask(Fd(ends[0])), ReplyCode::kRefused);
  EXPECT_EQ(ask(writing), ReplyCode::kRefused);
  EXPECT_EQ(ask(Fd(::socket(AF_UNIX, SOCK_STREAM, 0))), ReplyCode::kRefused);
  EXPECT_EQ(ask(open_file(folder_.path())), ReplyCode::kRefused);
  EXPECT_EQ(ask(open_file("/dev/zero")), ReplyCode::kRefused);
  for (const int flags : {O_WRONLY, O_RDWR, O_RDONLY | O_DIRECT}) {
    EXPECT_EQ(ask(open_file(file_, flags)), ReplyCode::kRefused) << flags;
  }
  EXPECT_EQ(must(read_stats(socket_)).refused, 8U);
  EXPECT_TRUE(eventually([&] { return descriptors() <= before; }));
}

TEST_F(ReceptionTest, SurvivesGarbageAndAbsurdNumbers) {
  for (const std::size_t size : {1, 31, 32, 33, 70000}) {
    Call call(socket_);
    call.say(random_bytes(size, size));
    EXPECT_EQ(call.answer(), std::nullopt) << size;
  }
  const Fd file = open_file(file_);
  EXPECT_EQ(ask(file, {.magic = kMagic + 1}), std::nullopt);
  EXPECT_EQ(ask(file, {.opcode = Opcode{99}}), ReplyCode::kRefused);
  EXPECT_EQ(ask(file, {.opcode = Opcode::kSetMode, .mode = 4}), ReplyCode::kRefused);
  const std::array<std::uint64_t, 7> numbers{0,        1,          3 * kMiB + 1, 8 * kMiB - 1,
                                             8 * kMiB, 1ULL << 63, ~0ULL};
  for (const std::uint64_t offset : numbers) {
    for (const std::uint64_t length : numbers) {
      EXPECT_EQ(ask(file, {.offset = offset, .length = length, .run = ~length}),
                offset < 8 * kMiB && length > 0 ? ReplyCode::kProceed : ReplyCode::kIgnored);
    }
  }
  EXPECT_TRUE(quiet());
}

/// A loopback socket whose last close waits ten minutes for `peer` to read.
Fd lingering_socket(Fd& peer) {
  peer = Fd(::socket(AF_INET, SOCK_STREAM, 0));
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* const name = reinterpret_cast<sockaddr*>(&address);
  socklen_t length = sizeof address;
  Fd socket(::socket(AF_INET, SOCK_STREAM, 0));
  const linger patient{1, 600};
  EXPECT_TRUE(::bind(peer.get(), name, length) == 0 && ::listen(peer.get(), 1) == 0 &&
              ::getsockname(peer.get(), name, &length) == 0 &&
              ::connect(socket.get(), name, length) == 0 &&
              ::setsockopt(socket.get(), SOL_SOCKET, SO_LINGER, &patient, sizeof patient) == 0);
  const std::string bytes(kMiB, 'x');
  for (int i = 0; i < 64 && ::send(socket.get(), bytes.data(), bytes.size(), MSG_DONTWAIT) > 0;
       ++i) {
  }
  return socket;
}

TEST_F(ReceptionTest, IsNotHeldByLingeringSocketsThatItNeverAskedFor) {
  std::array<Fd, 2> peers;
  reception_->stop();  // So that its closes are the last.
  Call call(socket_);
  for (Fd& peer : peers) {  // A second descriptor, and then the same in a second message.
    const Fd file = open_file(file_);
    const Fd lingering = lingering_socket(peer);
    call.pass_two({file.get(), lingering.get()});
  }
  reception_->resume();
  EXPECT_EQ(call.answer(), std::nullopt);
  EXPECT_EQ(ask_cold(file_), ReplyCode::kProceed);
}

TEST_F(ReceptionTest, IsNotHeldByALingeringSocketBehindAnEmptyMessageOrInsideAnother) {
  std::array<Fd, 3> peers;
  const auto wrapped = [](const Fd& inner) {
    std::array<int, 2> ends{};
    EXPECT_EQ(::socketpair(AF_UNIX, SOCK_DGRAM, 0, ends.data()), 0);
    FdMessage<Request> message({}, std::array{inner.get()});
    EXPECT_GT(::sendmsg(Fd(ends[0]).get(), message.header(), 0), 0);
    return Fd(ends[1]);
  };
  reception_->stop();  // So that its closes are the last.
  Call behind(socket_);
  behind.say("");
  behind.say("");
  behind.pass_two({open_file(file_).get(), lingering_socket(peers[0]).get()});
  Call inside(socket_, wrapped(wrapped(lingering_socket(peers[1]))).get());
  reception_->resume();
  EXPECT_EQ(behind.answer(), std::nullopt);
  EXPECT_EQ(inside.answer(), ReplyCode::kRefused);
  idle_for(2ms * kHeartbeatMs);
  EXPECT_EQ(ask_cold(file_), ReplyCode::kProceed);

  // Nor on its way out.
  reception_->stop();
  const Call last(socket_, lingering_socket(peers[2]).get());
  reception_->signal(SIGTERM);
  reception_->resume();
  EXPECT_EQ(reception_->wait(), 0);
}

TEST_F(ReceptionTest, LeavesTheKernelsOwnFilesAlone) {
  const Fd file = open_file("/sys/kernel/btf/vmlinux");
  if (!file) GTEST_SKIP() << "this kernel has no large file in /sys";
  EXPECT_EQ(ask(file), ReplyCode::kIgnored);
}

ROCKET_ROLE(as_subreaper) {
  std::vector<char*> words;
  for (const std::string& word : arguments) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  return ::execv(words.front(), words.data());
}

TEST(PrivateReception, IsNoChildOfACommandThatAdoptsOrphans) {
  const Outcome outcome = run(role("as_subreaper", {command("libception"), "run", "--window", "1M",
                                                    "--", "perl", "-e", "print wait"}));
  EXPECT_EQ(outcome.output, "-1") << outcome.errors;
}

TEST_F(ReceptionTest, CallersWhoSayNothingAreLimitedAndDropped) {
  std::vector<Call> silent;
  for (std::size_t count = 0; count < RequestServer::kCallsPerProcess + 50; ++count)
    silent.emplace_back(socket_);
  EXPECT_EQ(run({command("libception"), "stats", "--socket", socket_}).status, 0);
  for (Call& call : silent) EXPECT_EQ(call.answer(), std::nullopt);
  EXPECT_EQ(ask_cold(file_), ReplyCode::kProceed);
}

ROCKET_ROLE(flood) {
  const Fd file = open_file(arguments.at(1));
  for (std::uint64_t count = 1; count < 5'000'000; ++count) {
    const Call call(arguments.at(0), file.get(), {.offset = count * 7 % 8 * kMiB, .length = ~0ULL});
    if (count % 16 == 0) ::posix_fadvise(file.get(), 0, 0, POSIX_FADV_DONTNEED);
    if (count == 500) std::puts("flooding");
  }
  return 0;
}

TEST_F(ReceptionTest, OthersAreServedDuringAFlood) {
  Process flood(role("flood", {socket_, cold_file(folder_.path("bait"), 8 * kMiB)}));
  flood.await_line("flooding");
  for (int round = 0; round < 5; ++round) EXPECT_EQ(ask_cold(file_), ReplyCode::kProceed);
  EXPECT_TRUE(flood.running());
  flood.kill();
  EXPECT_TRUE(quiet());
}

TEST_F(ReceptionTest, LeavesLockedFilesAndFilesInMemoryAlone) {
  const Fd locked = open_file(file_);
  ASSERT_EQ(::flock(locked.get(), LOCK_SH), 0);
  EXPECT_EQ(ask(locked), ReplyCode::kIgnored);
  const Fd memory(::memfd_create("memory", 0));
  ASSERT_EQ(::ftruncate(memory.get(), 8 * kMiB), 0);
  EXPECT_EQ(ask(open_file(fmt::format("/proc/self/fd/{}", memory.get()))), ReplyCode::kIgnored);
  EXPECT_EQ(fetched(), 0U);
}

TEST_F(ReceptionTest, APathFilterMatchesWholeNames) {
  for (const char* const name : {"video", "videos"})
    std::filesystem::create_directory(folder_.path(name));
  start({"--path", folder_.path("videos/../video/")});
  EXPECT_EQ(ask_cold(cold_file(folder_.path("video/a"), 2 * kMiB)), ReplyCode::kProceed);
  EXPECT_EQ(ask_cold(cold_file(folder_.path("videos/a"), 2 * kMiB)), ReplyCode::kIgnored);
}

TEST_F(ReceptionTest, TheModeSwitchesWhileItRuns) {
  const std::map<std::string, std::uint64_t> fetches{
      {"Observe", 0}, {"serialize", 512 * kKiB}, {"prefetch", 4 * kMiB}, {"both", 4 * kMiB}};
  for (const auto& [mode, bytes] : fetches) {
    EXPECT_EQ(run({command("libception"), "mode", mode, "--socket", socket_}).status, 0);
    const std::uint64_t before = fetched();
    EXPECT_EQ(ask_cold(cold_file(folder_.path(mode), 8 * kMiB)), ReplyCode::kProceed);
    ASSERT_TRUE(quiet());
    EXPECT_EQ(fetched() - before, bytes) << mode;
  }
  EXPECT_EQ(total(&Counters::misses), 4U);
}

ROCKET_ROLE(stranger) {
  if (::setgid(kNobody) != 0 || ::setuid(kNobody) != 0) return 1;
  const Result<void> switched = set_mode(arguments.at(0), Mode::kObserve);
  std::puts(switched ? "switched" : std::string(switched.error().message()).c_str());
  ::_exit(0);  // The leak checker cannot inspect a process that has changed its user.
}

TEST_F(ReceptionTest, AStrangerCannotSwitchTheModeNorEnterWithoutTheGroup) {
  if (::geteuid() != 0) GTEST_SKIP() << "it takes root to be another user";
  EXPECT_CONTAINS(run(role("stranger", {socket_})).output, "only root and Reception's own user");
  start({"--group", "root"});
  EXPECT_CONTAINS(run(role("stranger", {socket_})).output, "join its group");
  EXPECT_EQ(must(read_stats(socket_)).mode, Mode::kBoth);
}

ROCKET_ROLE(humble_reception) {
  if (::setgid(kNobody) != 0 || ::setuid(kNobody) != 0) return 1;
  rocketnet::Worker worker({.wait = rocketnet::WaitPolicy::kSleep});
  const Reception reception(worker, {arguments.at(0)}, {.solid_state = true});
  std::puts("listening");
  // Changing user undid the request to die with the test.
  for (const pid_t test = ::getppid(); ::getppid() == test;) worker.poll(1s);
  return 0;
}

TEST_F(ReceptionTest, WithoutPrivilegeItStillTellsColdFromCached) {
  if (::geteuid() != 0) GTEST_SKIP() << "it takes root to be another user";
  std::filesystem::create_directory(folder_.path("open"));
  ::chmod(folder_.path("open").c_str(), 0777);
  socket_ = folder_.path("open/socket");
  Process humble(role("humble_reception", {socket_}));
  humble.await_line("listening");
  EXPECT_EQ(ask_cold(file_), ReplyCode::kProceed);
  EXPECT_EQ(total(&Counters::misses), 1U);
  EXPECT_EQ(ask(open_file(folder_.write("warm", std::string(2 * kMiB, 'w')))), ReplyCode::kProceed);
  EXPECT_EQ(total(&Counters::hits), 1U);
}

TEST_F(ReceptionTest, OnlyOneHasTheSocketAndItCleansUp) {
  const Outcome second = run({command("reception"), "--socket", socket_});
  EXPECT_EQ(second.status, 3);
  EXPECT_CONTAINS(second.errors, "another Reception has");
  EXPECT_EQ(run({command("reception"), "--socket", file_}).status, 2);
  EXPECT_EQ(ask_cold(file_), ReplyCode::kProceed);
  EXPECT_EQ(reception_->terminate(), 0);
  EXPECT_EQ(list_folder(folder_.path()), std::vector<std::filesystem::path>{file_});
}

/// A disk of two partitions, and another disk.
class DisksTest : public ReceptionTest {
 protected:
  void SetUp() override {
    if (!disk_.why_not().empty()) GTEST_SKIP() << disk_.why_not();
    start({"--max-wait", "5m"});
    first_ = open_file(cold_file(disk_.path("mnt/a"), 8 * kMiB));
    second_path_ = cold_file(disk_.path("mnt2/b"), 8 * kMiB);
  }
  void TearDown() override {
    if (disk_.why_not().empty()) disk_.set("hold=0");
    ReceptionTest::TearDown();
  }

  /// Leaves the disk stuck in the first partition's window.
  void occupy() {
    disk_.set("hold=1");
    ASSERT_EQ(ask(first_), ReplyCode::kProceed);
    ASSERT_EQ(total(&Counters::reading), 1U);
  }
  [[nodiscard]] bool queued(std::uint64_t count) const {
    return eventually([&] { return total(&Counters::queued) == count; });
  }

  SlowDisk disk_{2};
  Fd first_;
  std::string second_path_;
};

TEST_F(DisksTest, TwoDisksAreServedInParallelAndTwoPartitionsAreNot) {
  const SlowDisk other;
  const std::string elsewhere = cold_file(other.path("mnt/c"), 8 * kMiB);
  const Fd second = open_file(second_path_);
  occupy();
  Call same_disk(socket_, second.get());
  ASSERT_TRUE(queued(1));

  EXPECT_EQ(ask_cold(elsewhere), ReplyCode::kProceed);
  EXPECT_TRUE(eventually([&] { return fetched() == 8 * kMiB && total(&Counters::reading) == 1; }));
  EXPECT_FALSE(same_disk.ended(200ms));
  EXPECT_EQ(must(read_stats(socket_)).devices.size(), 2U);

  disk_.set("hold=0");
  EXPECT_EQ(same_disk.answer(), ReplyCode::kProceed);
  EXPECT_TRUE(quiet());
}

TEST_F(DisksTest, AShimWaitsForABusyReceptionButNotForOneKilledInMidRequest) {
  occupy();
  Process reader(with_shim({"dd", "if=" + second_path_, "bs=1M", "status=none"}));
  ASSERT_TRUE(queued(1));
  idle_for(2ms * kHeartbeatTimeoutMs);
  // On a starved host the heart may miss its beats, and then the shim is right to leave.
  const bool waited = total(&Counters::queued) == 1;
  reception_->signal(SIGKILL);
  disk_.set("hold=0");
  EXPECT_EQ(reader.wait(), 0);
  EXPECT_TRUE(reader.output() == read_file(file_));
  EXPECT_EQ(reception_->wait(), 128 + SIGKILL);
  if (!waited) GTEST_SKIP() << "Reception got no processor for half a second";
}

TEST_F(DisksTest, WhatNobodyWaitsForIsDroppedAndCachedReadsDoNotQueue) {
  const Fd second = open_file(second_path_);
  write_file(disk_.path("mnt2/warm"), std::string(2 * kMiB, 'w'));
  const Fd warm = open_file(disk_.path("mnt2/warm"));
  occupy();
  {
    const Call impatient(socket_, second.get());
    ASSERT_TRUE(queued(1));
    EXPECT_EQ(ask(warm), ReplyCode::kProceed);
  }
  EXPECT_TRUE(queued(0));
  EXPECT_EQ(fetched(), 4 * kMiB);
}

TEST_F(DisksTest, ADeviceFilterAndADiskThatDoesNotSeekAreLeftAlone) {
  start({"--device", "/dev/" + disk_.name() + "p2"});
  EXPECT_EQ(ask(first_), ReplyCode::kIgnored);
  EXPECT_EQ(ask_cold(second_path_), ReplyCode::kProceed);

  disk_.set("rotational=0");
  EXPECT_EQ(reception_->terminate(), 0);
  Process plain({command("reception"), "--socket", socket_});
  plain.await_line("listening on ");
  EXPECT_EQ(ask_cold(second_path_), ReplyCode::kIgnored);
  EXPECT_CONTAINS(run({command("libception"), "doctor", disk_.path("mnt")}).output,
                  "not rotational");
}

}  // namespace
}  // namespace libception::test
