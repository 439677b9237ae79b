// What users type, and the regions that they ask for.

#include "pair.h"
#include "rocketnet/address.h"
#include "rocketnet/config.h"
#include "support/logs.h"

namespace rocket::test {
namespace {

TEST(Sizes, ReadAsPeopleTypeThem) {
  for (const char* text :
       {"4194304", "4m", "4M", "4MB", "4MiB", " 4 mib\r\n", "4096k", "4Mi", "4.0m"}) {
    EXPECT_EQ(must(parse_size(text)), 4 * kMiB) << text;
  }
  EXPECT_EQ(must(parse_size("1.5gb")), 3 * kGiB / 2);
  EXPECT_EQ(must(parse_size("0")), 0U);
  for (const char* text :
       {"", "m", "-1", "1.5", "4x", "4 m b", "1e3", "nan", "inf", "1,024", "0x10", "99999999t"}) {
    EXPECT_ERROR(parse_size(text), Errc::kInvalidArgument, quote(text));
  }
}

TEST(Sizes, PrintInTheLargestUnitThatFits) {
  EXPECT_EQ(format_size(1023), "1023 B");
  EXPECT_EQ(format_size(64 * kMiB), "64 MiB");
  EXPECT_EQ(format_size(3 * kGiB / 2), "1.5 GiB");
  EXPECT_EQ(format_size(UINT64_MAX), "16 EiB");
}

TEST(Times, NeedAUnitUnlessZero) {
  for (const char* text : {"90s", "90 S", "1.5m", "1.5 min", "90000ms", "90000000us", "0.025h"}) {
    EXPECT_EQ(must(parse_duration(text)), 90s) << text;
  }
  EXPECT_EQ(must(parse_duration("0")), 0s);
  EXPECT_EQ(must(parse_duration("365d")), 8760h);
  for (const char* text : {"", "5", "s", "-1s", "1 week", "99999999h"}) {
    EXPECT_ERROR(parse_duration(text), Errc::kInvalidArgument, "with a unit");
  }
  EXPECT_EQ(deadline_after(Duration::max()), Clock::time_point::max());
}

TEST(CountsAndSwitches, AreWholeWordsInAnyCase) {
  EXPECT_EQ(must(parse_count(" 18446744073709551615\r")), UINT64_MAX);
  for (const char* text : {"", "-1", "1.0", "1k", "18446744073709551616"}) {
    EXPECT_ERROR(parse_count(text), Errc::kInvalidArgument);
  }
  EXPECT_TRUE(must(parse_switch(" Yes")));
  EXPECT_FALSE(must(parse_switch("OFF")));
  EXPECT_ERROR(parse_switch("maybe"), Errc::kInvalidArgument, "true or false");
}

TEST(Addresses, SplitIntoAlternativesAndPrintBack) {
  const auto endpoints = must(parse_address(" RDMA://h:1 | tcp://[::1]:65535/|shm://Name\r\n"));
  EXPECT_EQ(endpoints,
            (std::vector<Endpoint>{{"rdma", "h", 1}, {"tcp", "::1", 65535}, {"shm", "Name"}}));
  EXPECT_EQ(to_string(endpoints.at(1)), "tcp://[::1]:65535");
  EXPECT_EQ(to_string(endpoints.at(2)), "shm://Name");
  EXPECT_OK(parse_address("shm://" + std::string(80, 'n')));
}

TEST(Addresses, EachMistakeHasItsOwnMessage) {
  const std::vector<std::pair<std::string, const char*>> mistakes{
      {"", "shm://NAME"},
      {"tcp", "shm://NAME"},
      {"h:1", "shm://NAME"},
      {"shm://a|", "shm://NAME"},
      {"tcp://h", ":PORT"},
      {"tcp://h:65536", ":PORT"},
      {"tcp://:1", "needs a host"},
      {"tcp://::1:1", "brackets"},
      {"shm://", "1 to 80"},
      {"shm://a\nb", "control"},
      {"shm://" + std::string(81, 'n'), "1 to 80"}};
  for (const auto& [text, cause] : mistakes) {
    EXPECT_ERROR(parse_address(text), Errc::kInvalidArgument, cause) << text;
  }
}

class Config : public testing::Test {
 protected:
  Result<void> load(std::string_view text) {
    Settings settings{{"listen", "ADDR", "",
                       [this](std::string_view value) {
                         addresses.emplace_back(value);
                         return Result<void>();
                       },
                       true}};
    add_settings(settings, network);
    add_settings(settings, worker);
    return load_config(folder.write("rocket.toml", text), settings);
  }

  TempDir folder;
  NetworkOptions network;
  WorkerOptions worker;
  std::vector<std::string> addresses;
};

TEST_F(Config, AFileSavedOnWindowsReadsLikeAnyOther) {
  const std::string secret = folder.write("secret", "\xEF\xBB\xBFopen-sesame-0123 \r\n\r\n");
  ASSERT_OK(
      load("\xEF\xBB\xBF# Ours\r\n\r\nStall_After = '2 S'\r\ninsecure = true\r\nwait = 'Busy'\r\n"
           "rdma-retries = 3\r\nlisten = ['a', 'b']\r\nsecret-file = '" +
           secret + "'"));
  EXPECT_EQ(network.stall_after, 2s);
  EXPECT_TRUE(network.insecure);
  EXPECT_EQ(network.rdma.retries, 3);
  EXPECT_EQ(network.secret, "open-sesame-0123");
  EXPECT_EQ(worker.wait, WaitPolicy::kBusy);
  EXPECT_EQ(addresses, (std::vector<std::string>{"a", "b"}));
}

TEST_F(Config, AMistakeNamesItsFileLineAndKey) {
  constexpr Errc kBad = Errc::kInvalidArgument;
  EXPECT_ERROR(load("\nspin = 5"), kBad, "rocket.toml:2: \"spin\": \"5\" is not a time");
  EXPECT_ERROR(load("\nspin = 0.5"), kBad, "rocket.toml:2: \"spin\": \"0.5\" is not a time");
  EXPECT_ERROR(load("stall = '1s'"), kBad, "the settings are listen, secret-file");
  EXPECT_ERROR(load("\n\nwait = busy"), kBad, "rocket.toml:3");
  EXPECT_ERROR(load("wait = ['busy']"), kBad, "expected one");
  EXPECT_ERROR(load("rdma-retries = 7"), kBad, "from 0 to 6");
  EXPECT_ERROR(load("stall-after = '1s'\nStall_After = '2s'"), kBad, "twice");
  EXPECT_ERROR(load_config(folder.path("absent"), {}), kBad, "absent");
  EXPECT_ERROR(load_config(folder.path(), {}), kBad, "is a folder");
}

TEST_F(Config, ASecretFileMustBeReadableAndOfASaneSize) {
  constexpr Errc kBad = Errc::kInvalidArgument;
  EXPECT_OK(load_secret(folder.write("longest", std::string(4096, 's'))));
  EXPECT_ERROR(load_secret(folder.write("long", std::string(4097, 's'))), kBad, "16 to 4,096");
  EXPECT_ERROR(load_secret(folder.write("blank", " \n")), kBad, "16 to 4,096");
  EXPECT_ERROR(load_secret(folder.path("absent")), kBad, "No such file");
  EXPECT_ERROR(load_secret(folder.path()), kBad, "directory");
}

TEST(Log, AUsersTextStaysOnePieceOfOneLine) {
  const LogCapture capture;
  log(LogLevel::kDebug, "dropped");
  log(LogLevel::kInfo, "{} \x1b[2J\n" + quote("a\"b"));
  EXPECT_EQ(capture.text(), "{} \\x1b[2J\\x0a\"a\\\"b\"\n");
}

TEST(Errors, BorrowALiteralAndCopyAnyOtherText) {
  static constexpr char kLiteral[] = "first";
  EXPECT_EQ(Error(Errc::kSystem, kLiteral).message().data(), kLiteral);

  char buffer[] = "first";
  const char* const pointer = buffer;
  const Error errors[] = {Error(Errc::kSystem, buffer), Error(Errc::kSystem, pointer),
                          fail(Errc::kSystem, buffer).value(),
                          fail(Errc::kSystem, pointer).value()};
  buffer[0] = 'w';
  for (const Error& error : errors) EXPECT_EQ(error.message(), "first");
}

TEST(Regions, AreZeroedWholePagesThatCopiesShare) {
  Region region = must(Region::create(1));
  const auto page = static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(region.data()) % page, 0U);
  EXPECT_TRUE(text_of(region.bytes()) == std::string(page, '\0'));
  fill(region, "shared");
  const Region copy = std::exchange(region, {});
  EXPECT_EQ(text_at(copy, 0, 6), "shared");
}

TEST(Regions, WhatTheHostCannotGiveIsAnErrorAndNotASignal) {
  EXPECT_ERROR(Region::create(0), Errc::kInvalidArgument);
  EXPECT_ERROR(Region::create(SIZE_MAX), Errc::kNoMemory, "exceeds this host's");
  EXPECT_ERROR(Region::create(1, {.numa_node = 5000}), Errc::kInvalidArgument, "NUMA node 5000");
  if (const auto huge = Region::create(1, {.huge_pages = true})) {
    EXPECT_EQ(huge->size(), 2 * kMiB);
    fill(*huge, "touched");
  } else {
    EXPECT_ERROR(huge, Errc::kNoMemory, "vm.nr_hugepages");
  }
}

}  // namespace
}  // namespace rocket::test
