// Who may listen and who may come in. Each refusal costs one connection, and names its cause.

#include <grp.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/ip.h"
#include "memory/mapping.h"
#include "pair.h"
#include "rocketnet/events.h"
#include "support/certificates.h"
#include "support/logs.h"
#include "support/process.h"
#include "transport/shm/side_channel.h"
#include "wire/frame.h"
#include "wire/handshake.h"

namespace rocket::test {
namespace {

using namespace rocketnet::internal;

NetworkOptions with_secret(std::string secret) {
  return {.secret = std::move(secret), .hello_timeout = kTimeout, .tls = test_certificate()};
}

class Door : public PairTest {
 protected:
  void await_log(std::string_view part) {
    EXPECT_TRUE(eventually([&] { return log.has(part); }, both())) << part << " " << log.text();
  }
  void expect_service(const NetworkOptions& options = network()) {
    EXPECT_TRUE(accepted.empty());
    join(client, server, {options});
    EXPECT_OK(perform(Op::fence()));
  }

  LogCapture log;
};
ROCKET_TEST_ON_ALL(Door);

TEST_P(Door, OnlyTheRightSecretOpensIt) {
  listen(fresh_address(), {with_secret("open-sesame-0123")});
  EXPECT_ERROR(dial(listener.address(), {with_secret("Open-sesame-0123")}), Errc::kDenied,
               "different secrets");
  await_log("different secrets");
  EXPECT_ERROR(dial(listener.address()), Errc::kDenied, "only the listener has a secret");
  await_log("only the listener has a secret");
  expect_service(with_secret("open-sesame-0123"));
  EXPECT_FALSE(log.has("esame"));
}

TEST_P(Door, ACallerWithASecretRefusesAListenerWithout) {
  listen(fresh_address());
  EXPECT_ERROR(dial(listener.address(), {with_secret("open-sesame-0123")}), Errc::kDenied,
               "only the caller has a secret");
  expect_service();
}

TEST_P(Door, TheLongestTagPassesAndOneByteMoreIsRefused) {
  listen(fresh_address());
  const std::string tag = random_bytes(kMaxTagBytes);
  EXPECT_ERROR(dial(listener.address(), {network(), tag + "x"}), Errc::kInvalidArgument, "256");
  join(client, server, {network(), tag});
  EXPECT_EQ(server->tag(), tag);
}

TEST_P(Door, AFullListenerSaysSoAndTakesCallersOnceThereIsRoom) {
  listen(fresh_address(), {.network = network(), .max_connections = 1});
  Peer near;
  Peer far;
  join(near, far);
  EXPECT_ERROR(dial(listener.address()), Errc::kLimit, "limit of 1 connections");
  near->close();
  await([&] { return far.closed.has_value(); });
  expect_service();
}

TEST_P(Door, AnAddressInUseIsRefusedAndFreeOnceItsListenerIsGone) {
  open(lasting_address());
  const std::string address = listener.address();
  const auto listen_again = [&] { return client_worker.listen(address, {}, {network()}); };
  EXPECT_ERROR(listen_again(), Errc::kExists, address);
  server.connection = {};
  listener = {};
  await([&] { return client.closed.has_value(); });
  EXPECT_OK(listen_again());
}

TEST_P(Door, ACallerWaitsForAListenerThatStartsLate) {
  listen(lasting_address());
  const std::string address = listener.address();
  listener = {};
  Timer late(server_worker, [&] { listen(address); });
  late.start(50ms);
  EXPECT_OK(dial(address, {.network = network(), .retry_for = kTimeout}));
}

TEST_P(Door, AListenerThatNeverPollsCostsTheCallerItsDeadline) {
  listen(fresh_address());
  EXPECT_ERROR(client_worker.connect(listener.address(), {{.hello_timeout = 100ms}}),
               Errc::kTimeout, "in time");
  expect_service();
}

TEST_P(Door, TheFirstAlternativeThatWorksIsTakenAndLogged) {
  listen(fresh_address());
  const std::string absent = test::fresh_address("shm");
  const Connection made = must(dial(absent + " | " + listener.address() + "|" + absent));
  EXPECT_EQ(made.peer(), listener.address());
  EXPECT_CONTAINS(log.text(), "using " + listener.address() + " in place of: " + absent);
}

class Listening : public testing::Test, public Pair {};

TEST_F(Listening, BeyondLoopbackNeedsASecretOrInsecure) {
  for (const char* address : {"tcp://0.0.0.0:0", "tcp://[::]:0", "rdma://0.0.0.0:0"}) {
    EXPECT_ERROR(server_worker.listen(address, {}), Errc::kDenied, "--secret-file");
  }
  EXPECT_OK(server_worker.listen("tcp://localhost:0", {}));
}

TEST_F(Listening, FallsBackWhereNoDeviceServesTheAddress) {
  const LogCapture log;
  listen("rdma://127.0.0.1:0|tcp://127.0.0.1:0");
  // A real adapter may serve loopback.
  if (listener.address().starts_with("rdma")) GTEST_SKIP() << "a device serves 127.0.0.1";
  EXPECT_CONTAINS(log.text(), "no RDMA device");
  const std::string port = listener.address().substr(listener.address().rfind(':'));
  EXPECT_EQ(must(dial("rdma://127.0.0.1" + port + "|" + listener.address())).peer(),
            listener.address());
}

TEST_F(Listening, AFailureNamesEveryAlternative) {
  const std::string first = test::fresh_address("shm");
  const std::string second = test::fresh_address("shm");
  const auto refused = dial(first + "|" + second, {.retry_for = 20ms});
  EXPECT_ERROR(refused, Errc::kRefused, first);
  EXPECT_ERROR(refused, Errc::kRefused, second);
  EXPECT_ERROR(dial("http://h:1"), Errc::kInvalidArgument, "tcp://HOST:PORT");
}

// Strangers, played by bare sockets

std::string frame(FrameType type, Bytes head, Bytes tail = {}) {
  ByteQueue out;
  append_frame(out, type, head, tail);
  return std::string(text_of(out.bytes()));
}

std::string hello(std::uint16_t version = kWireVersion) {
  return frame(FrameType::kControl, encode(Control::kHello), encode(HelloBody{version, 0, {}}));
}

/// All that a caller without a secret has to say.
std::string whole_handshake() {
  return hello() + frame(FrameType::kControl, encode(Control::kProof), encode(Nonce{})) +
         frame(FrameType::kControl, encode(Control::kReady));
}

class Stranger : public Door {
 protected:
  Fd knock() {
    const Endpoint endpoint = must(parse_address(listener.address())).front();
    SocketAddress address;
    if (scheme() == "tcp") {
      address = to_socket_address(endpoint);
    } else {
      const std::string name = '\0' + ("rocketnet/" + endpoint.host);
      address.storage.ss_family = AF_UNIX;
      name.copy(reinterpret_cast<sockaddr_un*>(address.get())->sun_path, name.size());
      address.length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + name.size());
    }
    Fd socket(
        ::socket(address.storage.ss_family, scheme() == "tcp" ? SOCK_STREAM : SOCK_SEQPACKET, 0));
    EXPECT_EQ(::connect(socket.get(), address.get(), address.length), 0);
    return socket;
  }

  void say(const Fd& socket, std::string_view bytes) {
    await([&] {
      const ssize_t sent = ::send(socket.get(), bytes.data(), bytes.size(), MSG_DONTWAIT);
      if (sent > 0) bytes.remove_prefix(sent);
      return bytes.empty() || (sent < 0 && !would_block(errno));
    });
  }

  /// Returns all that the listener said before it hung up.
  std::string await_hang_up(const Fd& socket) {
    std::string heard;
    await([&] {
      std::array<char, 4096> buffer{};
      const ssize_t got = ::recv(socket.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
      heard.append(buffer.data(), std::max<ssize_t>(got, 0));
      return got == 0 || (got < 0 && !would_block(errno));
    });
    return heard;
  }

  std::string expect_refusal(std::string_view bytes, std::string_view cause) {
    const std::size_t before = log.text().size();
    const Fd socket = knock();
    if (!bytes.empty()) say(socket, bytes);
    std::string heard = await_hang_up(socket);
    EXPECT_CONTAINS(log.text().substr(before), cause);
    return heard;
  }
};
ROCKET_TEST_ON(Stranger, "shm", "tcp");

TEST_P(Stranger, GarbageAndOtherVersionsAreRefusedByName) {
  listen(fresh_address());
  expect_refusal("GET / HTTP/1.1\r\n\r\n", "not RocketNet");
  expect_refusal(random_bytes(sizeof(SideMessage)), "not RocketNet");
  const SideMessage open{.kind = SideMessageKind::kOpen, .version = 99};
  expect_refusal(scheme() == "tcp" ? hello(99) : std::string(text_of(encode(open))), "version 99");
  expect_service();
}

TEST_P(Stranger, OneThatNeverFinishesItsHelloIsDroppedAtTheDeadline) {
  listen(fresh_address(), {{.hello_timeout = 100ms}});
  expect_refusal(scheme() == "tcp" ? hello().substr(0, 20) : "", "in time");
}

TEST_P(Stranger, OneThatIsSilentOrHangsUpHoldsNobodyElseUp) {
  listen(fresh_address());
  const Fd silent = knock();
  knock();
  await_log("hung up before finishing its hello");
  expect_service();
}

TEST_P(Stranger, RunningOutOfDescriptorsIsLoggedAndPasses) {
  listen(fresh_address());
  const Fd waiting = knock();
  rlimit usual{};
  ::getrlimit(RLIMIT_NOFILE, &usual);
  const rlimit none{0, usual.rlim_max};
  ASSERT_EQ(::setrlimit(RLIMIT_NOFILE, &none), 0);
  await_log("ulimit -n");
  EXPECT_ERROR(Region::create(1), Errc::kLimit, "ulimit -n");
  ::setrlimit(RLIMIT_NOFILE, &usual);
  expect_service();
}

using TcpStranger = Stranger;
ROCKET_TEST_ON(TcpStranger, "tcp");

TEST_P(TcpStranger, GetsNothingDoneBeforeItsHelloAndIsToldWhy) {
  listen(fresh_address());
  const std::string read = frame(FrameType::kRead, encode(TransferBody{0, 8, 0x10000, 0}));
  EXPECT_CONTAINS(expect_refusal(hello() + read, "before finishing its hello"), "before finishing");
  expect_refusal(text_of(encode(FrameHeader{.body_bytes = kMaxControlBytes + 1})), "size limit");
  expect_refusal(frame(FrameType::kControl, encode(Control::kReady)), "malformed");
  expect_refusal(hello().substr(0, 4) + std::string(4, '\0'), "malformed");
  expect_service();
}

TEST_P(TcpStranger, AMalformedFrameEndsItsConnection) {
  listen(fresh_address());
  const FrameHeader huge{.type = FrameType::kMessage, .body_bytes = kMaxSendBytes + 1};
  for (const std::string& bad :
       {frame(FrameType::kData, bytes_of("unasked")), frame(FrameType::kAck, encode(1U)),
        frame(FrameType::kWrite, bytes_of("short")), frame(FrameType{200}, {}),
        frame(FrameType::kRead, encode(TransferBody{0, UINT64_MAX, 0, 0})),
        std::string(text_of(encode(huge)))}) {
    const Fd socket = knock();
    say(socket, whole_handshake() + bad);
    await_hang_up(socket);
    ASSERT_EQ(accepted.size(), 1U);
    EXPECT_ERROR(accepted.front().error(), Errc::kProtocol, "frame");
    accepted.clear();
  }
  expect_service();
}

TEST_P(TcpStranger, AMessageSplitAtEveryByteArrivesAndOneCutShortDoesNot) {
  listen(fresh_address());
  Fd socket = knock();
  const std::string message = frame(FrameType::kMessage, bytes_of("whole"));
  for (const char& byte : whole_handshake() + message + message.substr(0, message.size() - 1)) {
    say(socket, {&byte, 1});
    server_worker.poll();
  }
  await([&] { return !accepted.empty(); });
  server.take(std::move(accepted.front()));
  ::shutdown(socket.get(), SHUT_WR);
  await([&] { return server.closed.has_value(); });
  EXPECT_EQ(server.messages, std::vector<std::string>{"whole"});
  EXPECT_ERROR(server.closed, Errc::kPeerLost);
}

TEST_P(TcpStranger, OneThatAsksAndNeverReadsCostsBoundedMemory) {
  listen(fresh_address());
  const Fd socket = knock();
  say(socket, whole_handshake());
  await([&] { return !accepted.empty(); });
  server.take(std::move(accepted.front()));
  const std::string read =
      frame(FrameType::kRead, encode(TransferBody{0, 1024, lend(1024).key, 0}));
  std::string reads;
  for (int i = 0; i < 100'000; ++i) reads += read;
  say(socket, reads);
  await([&] { return server.closed.has_value(); });
  EXPECT_ERROR(server.closed, Errc::kProtocol, "does not read");
}

TEST(PeersMemory, IsRefusedIfShorterThanClaimedOrTooLargeToMirror) {
  const auto map = [](std::size_t file_bytes, std::size_t claimed_bytes) {
    return Mapping::create(must(create_memory_file("test", file_bytes)),
                           {.bytes = claimed_bytes, .mirrored = true});
  };
  EXPECT_OK(map(page_bytes(), page_bytes()));
  EXPECT_ERROR(map(page_bytes(), 2 * page_bytes()), Errc::kProtocol, "wrong size");
  const std::size_t largest_file = (SIZE_MAX / 2 + 1) - page_bytes();
  EXPECT_ERROR(map(largest_file, largest_file), Errc::kProtocol, "wrong size");
}

// Other users

constexpr uid_t kNobody = 65534;

ROCKET_ROLE(nobody) {
  const auto group = static_cast<gid_t>(std::stoul(arguments.at(1)));
  if (::setgroups(1, &group) != 0 || ::setgid(kNobody) != 0 || ::setuid(kNobody) != 0) return 77;
  Worker worker;
  const auto made = worker.connect(arguments.at(0), {network_options()});
  std::puts(made ? "connected" : std::string(made.error().message()).c_str());
  std::_Exit(0);  // The leak checker cannot trace a process that has changed its user.
}

TEST_F(Listening, AnotherUserNeedsTheSharedMemoryGroup) {
  const LogCapture log;
  const auto call_in_group = [&](const char* group) {
    return run(role("nobody", {listener.address(), group}), {}, both());
  };
  listen(test::fresh_address("shm"));
  const Outcome refused = call_in_group("0");
  if (refused.status == 77) GTEST_SKIP() << "changing user needs root";
  EXPECT_CONTAINS(refused.output, "another user");
  EXPECT_CONTAINS(log.text(), "another user (65534)");

  listen(test::fresh_address("shm"), {{.shm_group = "root", .hello_timeout = kTimeout}});
  EXPECT_CONTAINS(call_in_group("65533").output, "--shm-group");
  EXPECT_EQ(call_in_group("0").output, "connected\n");
  EXPECT_ERROR(server_worker.listen("shm://unused", {}, {{.shm_group = "no such group"}}),
               Errc::kInvalidArgument, "no group");
}

}  // namespace
}  // namespace rocket::test
