// What tls:// adds to the contract: who is believed, and what the wire shows.

#include <sys/socket.h>

#include <array>

#include "base/ip.h"
#include "pair.h"
#include "support/certificates.h"
#include "support/credentials.h"
#include "support/logs.h"
#include "support/process.h"
#include "transport/tcp/socket.h"
#include "transport/tls/stream.h"

namespace rocket::test {
namespace {

using namespace rocketnet::internal;

class Tls : public testing::Test, public Pair {
 protected:
  void present(const TlsOptions& tls) { listen("tls://127.0.0.1:0", {{.tls = tls}}); }
  Result<Connection> call(const std::string& host, const TlsOptions& tls) {
    const std::string address = listener.address();
    return dial(host + address.substr(address.rfind(':')), {{.tls = tls}});
  }

  TempDir folder;
  LogCapture log;
};

TEST_F(Tls, AnUnknownCertificateIsRefusedByDefault) {
  present(test_certificate());
  EXPECT_ERROR(call("tls://127.0.0.1", {}), Errc::kDenied, "--tls-ca");
  const TlsOptions other = make_certificate(folder, "IP:127.0.0.1");
  EXPECT_ERROR(call("tls://127.0.0.1", other), Errc::kDenied, "not trusted");
  EXPECT_TRUE(accepted.empty());
  EXPECT_OK(call("tls://127.0.0.1", {.verify = false}));
}

TEST_F(Tls, TheCertificateMustBearTheNameThatWasTyped) {
  TlsOptions tls = make_certificate(folder, "DNS:localhost,DNS:store.example");
  present(tls);
  EXPECT_OK(call("TLS://LocalHost", tls));
  EXPECT_ERROR(call("tls://127.0.0.1", tls), Errc::kDenied, "--tls-name");
  tls.name = "store.example";
  EXPECT_OK(call("tls://127.0.0.1", tls));
  tls.name = "other.example";
  EXPECT_ERROR(call("tls://localhost", tls), Errc::kDenied, "not for \"other.example\"");
}

TEST_F(Tls, AnExpiredCertificateIsRefusedAndItsSuccessorBelieved) {
  const TlsOptions expired = make_certificate(folder, "IP:127.0.0.1", -1);
  present(expired);
  EXPECT_ERROR(call("tls://127.0.0.1", expired), Errc::kDenied, "expired");
  idle_for(20ms);  // So that the file's time differs.
  const TlsOptions renewed = make_certificate(folder, "IP:127.0.0.1");
  present(renewed);
  EXPECT_OK(call("tls://127.0.0.1", renewed));
}

TEST_F(Tls, EndsThatDisagreeOnUsingItAreTold) {
  present(test_certificate());
  EXPECT_FALSE(call("tcp://127.0.0.1", {}));
  await([&] { return log.has("does not speak TLS"); });
  listen("tcp://127.0.0.1:0");
  EXPECT_ERROR(call("tls://127.0.0.1", test_certificate()), Errc::kProtocol, "does not speak TLS");
}

TEST_F(Tls, ItDoesNotStandInForTheSecret) {
  EXPECT_ERROR(server_worker.listen("tls://0.0.0.0:0", {}, {{.tls = test_certificate()}}),
               Errc::kDenied, "needs a secret");
}

TEST_F(Tls, BadFilesAreNamed) {
  const TlsOptions& good = test_certificate();
  const auto expect_refusal = [&](const TlsOptions& tls, std::string_view part) {
    EXPECT_ERROR(server_worker.listen("tls://127.0.0.1:0", {}, {{.tls = tls}}),
                 Errc::kInvalidArgument, part);
  };
  expect_refusal({}, "needs --tls-cert");
  expect_refusal({folder.path("absent"), good.key}, "as --tls-cert: No such file");
  expect_refusal({folder.write("junk", "junk"), good.key}, "junk\" as --tls-cert");
  expect_refusal({good.certificate}, "as --tls-key");
  expect_refusal({good.certificate, make_certificate(folder, "DNS:a").key}, "own key");
  present(good);
  EXPECT_ERROR(call("tls://localhost", {.authority = folder.path("junk")}), Errc::kInvalidArgument,
               "junk\" as --tls-ca");
}

TEST_F(Tls, OneFileWithWindowsLineEndsHoldsBoth) {
  std::string both = "\xEF\xBB\xBF";
  for (const char c :
       read_file(test_certificate().certificate) + read_file(test_certificate().key)) {
    both += c == '\n' ? "\r\n" : std::string(1, c);
  }
  const std::string path = folder.write("both.pem", both);
  present({path});
  EXPECT_OK(call("tls://localhost", {.authority = path}));
}

TEST_F(Tls, ManyBusyLinksLeaveNothingUnreadInside) {
  // With more than two sockets the worker waits for epoll, which cannot see decrypted input.
  present(test_certificate());
  std::array<Peer, 4> near;
  std::array<Peer, 4> far;
  for (std::size_t i = 0; i < near.size(); ++i) join(near[i], far[i]);
  for (std::size_t bytes = 510 * kKiB; bytes < 530 * kKiB; bytes += kKiB) {
    const std::string message = random_bytes(bytes, bytes);
    must(near[0]->post(Op::send(bytes_of(message))));
    near[0]->flush();
    await([&] { return !far[0].messages.empty(); });
    ASSERT_TRUE(std::exchange(far[0].messages, {}) == std::vector{message});
  }
}

constexpr const char* kRoot = "open-sesame-0123";
constexpr const char* kOtherRoot = "open-sesame-4567";

class TlsWithSecret : public Tls {
 protected:
  static NetworkOptions holding(std::string secret, TlsOptions tls = {}) {
    return {.secret = std::move(secret), .hello_timeout = kTimeout, .tls = std::move(tls)};
  }
  void listen_with(const NetworkOptions& network) {
    listen("tls://127.0.0.1:0", {.network = network, .enforces_rights = true});
  }
  Result<Connection> call_with(const NetworkOptions& network) {
    return dial(listener.address(), {network});
  }

  /// Calls `listener` through a relay, and keeps what passes. With a certificate the relay ends TLS
  /// on both sides, and so passes on the plain frames.
  Result<Connection> call_through_relay(const NetworkOptions& network, const TlsOptions* relays) {
    Endpoint front{"tls", "127.0.0.1", 0};
    const Fd door = must(listen_socket(front));
    std::optional<Result<Connection>> made;
    client_worker.connect(to_string(front), {network},
                          [&](Result<Connection> it) { made = std::move(it); });
    std::array<Fd, 2> sockets;
    await([&] {
      return !!(sockets[0] = Fd(::accept4(door.get(), nullptr, nullptr, SOCK_NONBLOCK)));
    });
    sockets[1] = must(connect_socket(must(parse_address(listener.address())).front()));
    std::array<std::optional<TlsStream>, 2> streams;
    if (relays != nullptr) {
      streams[0].emplace(must(listener_context(*relays)), sockets[0].get());
      streams[1].emplace(must(caller_context({.verify = false})), sockets[1].get()).call("x");
    }
    std::array<std::string, 2> waiting;
    const auto pass_on = [&](std::size_t from, std::size_t to) {
      std::string bytes(64 * kKiB, '\0');
      const iovec in{bytes.data(), bytes.size()};
      const ssize_t got =
          streams[from] ? streams[from]->read({&in, 1}) : ::readv(sockets[from].get(), &in, 1);
      bytes.resize(std::max<ssize_t>(got, 0));
      relayed += bytes;
      waiting[to] += bytes;
      if (waiting[to].empty() || (streams[to] && !streams[to]->secured())) return;
      const iovec out{waiting[to].data(), waiting[to].size()};
      const ssize_t sent = streams[to]
                               ? streams[to]->write({&out, 1})
                               : ::send(sockets[to].get(), out.iov_base, out.iov_len, MSG_NOSIGNAL);
      waiting[to].erase(0, std::max<ssize_t>(sent, 0));
    };
    await([&] {
      pass_on(0, 1);
      pass_on(1, 0);
      return made.has_value();
    });
    return std::move(*made);
  }

  std::string relayed;
};

TEST_F(TlsWithSecret, TheSecretAloneCarriesLargeTransfers) {
  listen_with(holding(kRoot));
  join(client, server, {holding(kRoot)});
  const std::string data = random_bytes(3 * kMiB + 5);
  const RemoteRegion remote = lend(data.size());
  ASSERT_OK(perform(Op::write(bytes_of(data), remote.at(0))));
  std::string copy(data.size(), '-');
  ASSERT_OK(perform(Op::read(writable(copy), remote.at(0))));
  EXPECT_TRUE(copy == data);
}

TEST_F(TlsWithSecret, EitherRootAndTheirCredentialsOpenItAndTheWireShowsNoTerms) {
  listen_with(holding(std::string(kRoot) + "\n" + kOtherRoot));
  for (const char* root : {kRoot, kOtherRoot}) {
    EXPECT_OK(call_with(holding(root)));
    const std::string credential = make_credential(root, "payroll", {"read:salaries"});
    EXPECT_EQ(must(call_through_relay(holding(credential), nullptr)).own_rights().name(),
              "payroll");
  }
  EXPECT_GT(relayed.size(), 1000U);
  EXPECT_EQ(relayed.find("payroll"), std::string::npos);
  EXPECT_EQ(relayed.find("salaries"), std::string::npos);
}

TEST_F(TlsWithSecret, AWrongSecretIsRefusedLateAndLogged) {
  listen_with(holding(kRoot));
  const auto start = Clock::now();
  EXPECT_ERROR(call_with(holding(kOtherRoot)), Errc::kDenied, "different secrets");
  EXPECT_GE(Clock::now() - start, 240ms);
  EXPECT_TRUE(log.has("different secrets"));
  EXPECT_ERROR(call_with(holding("")), Errc::kDenied, "--secret-file");
  await([&] { return log.has("wants a certificate"); });
  EXPECT_TRUE(accepted.empty());
  EXPECT_OK(call_with(holding(kRoot)));
}

TEST_F(TlsWithSecret, NeitherKindOfListenerStandsInForTheOther) {
  listen_with(holding(kRoot));
  EXPECT_ERROR(call_with(holding(kRoot, test_certificate())), Errc::kDenied, "no --tls-ca");
  listen_with(holding(kRoot, test_certificate()));
  EXPECT_ERROR(call_with(holding(kRoot)), Errc::kDenied, "not trusted");
  EXPECT_OK(call_with(holding(kRoot, {.verify = false})));
  EXPECT_OK(call_with(holding(kRoot, test_certificate())));
}

TEST_F(TlsWithSecret, ARelayWhoseCertificateIsBelievedCannotPassOnTheProofs) {
  const TlsOptions relays = make_certificate(folder, "DNS:relay.example");
  listen_with(holding("", test_certificate()));
  EXPECT_OK(call_through_relay(holding("", {.verify = false}), &relays));  // The relay works.
  listen_with(holding(kRoot, test_certificate()));
  EXPECT_ERROR(call_through_relay(holding(kRoot, {.verify = false}), &relays), Errc::kDenied);
}

/// Two streams, with the test carrying their bytes across.
class Tapped : public testing::Test {
 protected:
  struct End {
    End() {
      std::array<int, 2> ends{};
      EXPECT_EQ(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()), 0);
      socket = Fd(ends[0]);
      tap = Fd(ends[1]);
    }
    [[nodiscard]] std::string sent() const {
      std::string bytes(kMiB, '\0');
      bytes.resize(std::max<ssize_t>(0, ::read(tap.get(), bytes.data(), bytes.size())));
      return bytes;
    }
    std::string receive(std::string_view wire) {
      EXPECT_EQ(::write(tap.get(), wire.data(), wire.size()), std::ssize(wire));
      std::string plain(kMiB, '\0');
      const iovec into{plain.data(), plain.size()};
      plain.resize(std::max<ssize_t>(0, stream->read({&into, 1})));
      return plain;
    }
    ssize_t write(std::string_view plain) {
      const iovec from{const_cast<char*>(plain.data()), plain.size()};
      return stream->write({&from, 1});
    }

    Fd socket;
    Fd tap;
    std::unique_ptr<TlsStream> stream;
  };

  void SetUp() override {
    caller.stream =
        std::make_unique<TlsStream>(must(caller_context(test_certificate())), caller.socket.get());
    caller.stream->call("localhost");
    listener.stream = std::make_unique<TlsStream>(must(listener_context(test_certificate())),
                                                  listener.socket.get());
    for (int flight = 0; flight < 2; ++flight) {
      caller.receive(listener.sent());
      listener.receive(caller.sent());
    }
    ASSERT_TRUE(caller.stream->secured() && listener.stream->secured());
  }

  End caller;
  End listener;
};

TEST_F(Tapped, TheWireHidesTheTextAndAChangeToItIsNoticed) {
  caller.write("pay ten to the baker");
  std::string wire = caller.sent();
  EXPECT_EQ(wire.find("baker"), std::string::npos);
  EXPECT_EQ(listener.receive(wire), "pay ten to the baker");
  caller.write("pay ten to the baker");
  wire = caller.sent();
  wire.at(10) ^= 1;
  EXPECT_EQ(listener.receive(wire), "");
  EXPECT_ERROR(listener.stream->failure(), Errc::kProtocol, "TLS failed");
}

TEST_F(Tapped, WhatCountsAsWrittenHasLeftTheProcess) {
  const std::string text = random_bytes(3 * kMiB + 1);
  std::string received;
  for (std::size_t written = 0; written < text.size();) {
    written += std::max<ssize_t>(0, caller.write(std::string_view(text).substr(written)));
    const std::string wire = caller.sent();
    for (std::size_t at = 0; at < wire.size(); at += 50'000) {
      received += listener.receive(wire.substr(at, 50'000));
    }
    ASSERT_GE(received.size(), written);
  }
  EXPECT_TRUE(received == text);
}

}  // namespace
}  // namespace rocket::test
