// Whom listeners and HTTP ports admit by credential, revocation and expiry, and a change of root.

#include <filesystem>
#include <list>

#include "crowd.h"
#include "http/server.h"
#include "pair.h"
#include "rocketnet/events.h"
#include "rocketnet/metrics.h"
#include "roots.h"
#include "security/credential.h"
#include "support/certificates.h"
#include "support/credentials.h"
#include "support/http.h"
#include "support/logs.h"

namespace rocket::test {
namespace {

using rocketnet::internal::Token;

// Connections

class Credentials : public PairTest {
 protected:
  static NetworkOptions holding(const std::string& secret) {
    NetworkOptions options = network();
    options.secret = secret;
    return options;
  }

  void serve(const std::string& roots, bool enforces_rights) {
    NetworkOptions options = network();
    options.secret_file = folder.write("secret", roots);
    listen(fresh_address(), {.network = options, .enforces_rights = enforces_rights});
  }

  TempDir folder;
  LogCapture log;
};
ROCKET_TEST_ON(Credentials, "shm", "tcp", "tls", "rdma", "srdma");

TEST_P(Credentials, TellTheListenerWhoCallsUnderEitherRoot) {
  serve(two_roots(kRoot, kNextRoot), true);
  join(client, server, {holding(make_credential(kNextRoot, "ann", {"read:a*"}))});
  EXPECT_EQ(server->peer_rights().name(), "ann");
  EXPECT_TRUE(server->peer_rights().allows(Right::kRead, "ab"));
  EXPECT_FALSE(server->peer_rights().allows(Right::kWrite, "ab"));
  EXPECT_TRUE(server->peer().ends_with(" (ann)")) << server->peer();
  EXPECT_EQ(client->own_rights().terms().grants, server->peer_rights().terms().grants);
  EXPECT_OK(perform(Op::fence()));

  Peer node;
  Peer its_end;
  join(node, its_end, {holding(kNextRoot)});
  EXPECT_TRUE(its_end->peer_rights().is_root());

  Token edited = must(Token::parse(Token::Kind::kCredential, make_credential(kRoot, "ann", {})));
  edited.terms += "\nread *";
  EXPECT_ERROR(dial(listener.address(), {holding(edited.text())}), Errc::kDenied);
  EXPECT_TRUE(accepted.empty());
}

TEST_P(Credentials, AListenerThatIgnoresRightsAdmitsOnlyThoseWithThemAll) {
  serve(kRoot, false);
  const std::string narrow = make_credential(kRoot, "ann", {"read,write:*", "admin:a*"});
  EXPECT_ERROR(dial(listener.address(), {holding(narrow)}), Errc::kDenied,
               "\"ann\" lacks the right admin");
  await([&] { return log.has("\"ann\" lacks the right admin"); });
  EXPECT_TRUE(accepted.empty());
  const std::string full = make_credential(kRoot, "bob", {"all:*"});
  join(client, server, {holding(full)});
  EXPECT_FALSE(server->peer_rights().is_root());
  EXPECT_ERROR(server_worker.listen(fresh_address(), {}, {holding(full)}), Errc::kInvalidArgument,
               "a server needs the root secret, but was given the credential \"bob\"");
}

TEST_P(Credentials, RevocationEndsAnOpenConnectionAndNoOther) {
  serve(kRoot, true);
  const ConnectOptions ann{holding(make_credential(kRoot, "Ann", {"read:*"}))};
  Peer other;
  Peer its_end;
  join(client, server, ann);
  join(other, its_end, {holding(make_credential(kRoot, "anna", {"read:*"}))});
  folder.write("secret.revoked", "\xEF\xBB\xBF# Those who left\r\n\r\n  aNN  # in May\r\nzed");
  ASSERT_OK(reload());
  // A timer of the server's own worker is held up as much as the server is.
  std::optional<bool> was_in_time;
  Timer second(server_worker, [&] { was_in_time = server->error().has_value(); });
  second.start(1s);
  await([&] { return client.closed && server.closed; });
  EXPECT_NE(was_in_time, false);
  EXPECT_ERROR(client.closed, Errc::kDenied, "\"Ann\" has been revoked");
  EXPECT_CONTAINS(log.text(), "\"Ann\" has been revoked");
  EXPECT_ERROR(dial(listener.address(), ann), Errc::kDenied, "has been revoked");
  EXPECT_OK(perform(other, Op::fence()));
}

class Standing : public testing::Test, public Pair {
 protected:
  Result<Connection> call_with(const std::string& secret) {
    return dial(listener.address(), {{.secret = secret, .hello_timeout = kTimeout}});
  }

  /// Only beyond loopback does it ask for a password.
  void serve_metrics(const NetworkOptions& options) {
    metrics = must(MetricsServer::start("0.0.0.0:0", options, {}));
    url = "http://127.0.0.1" + metrics.url().substr(metrics.url().rfind(':')) + "/metrics";
  }
  HttpReply scrape(const std::string& password) {
    return fetch(url, {"--oauth2-bearer", password});
  }

  TempDir folder;
  const NetworkOptions network{.hello_timeout = kTimeout,
                               .secret_file = folder.write("secret", kRoot)};
  LogCapture log;
  MetricsServer metrics;
  std::string url;
};

TEST_F(Standing, ExpiryEndsAnOpenConnection) {
  listen(fresh_address("shm"), {network});
  std::string credential;
  Result<Connection> made;
  do {  // A process that is held up may miss so short a life.
    credential = make_credential(kRoot, "ann", {"all:*"}, 200ms);
    made = call_with(credential);
  } while (!made && made.error().message().find("expired") != std::string::npos);
  client.take(must(std::move(made)));
  await([&] { return client.closed.has_value(); });
  EXPECT_GE(std::chrono::system_clock::now(), client->own_rights().terms().expires.value());
  EXPECT_ERROR(client.closed, Errc::kDenied, "\"ann\" expired at 2");
  EXPECT_ERROR(call_with(credential), Errc::kDenied, "expired");
}

TEST_F(Standing, ABadFileChangesNothingButTheOtherFileStillCounts) {
  const std::string ann = make_credential(kRoot, "ann", {"all:*"});
  const std::string bob = make_credential(kRoot, "bob", {"all:*"});
  folder.write("secret.revoked", "ann\nbob, cat\n");
  EXPECT_ERROR(server_worker.listen(fresh_address("shm"), {}, {network}), Errc::kInvalidArgument,
               "line 2 of");
  EXPECT_OK(Secret::of(network));  // A client has no use for the list.
  EXPECT_ERROR(server_worker.listen(fresh_address("shm"), {},
                                    {{.secret = kRoot, .revoked_file = folder.path("absent")}}),
               Errc::kInvalidArgument, "cannot read the revoked names");

  std::filesystem::remove(folder.path("secret.revoked"));
  std::filesystem::create_symlink("absent", folder.path("secret.revoked"));
  EXPECT_ERROR(must(Secret::of(network)).require_root(), Errc::kInvalidArgument, "cannot read");
  std::filesystem::remove(folder.path("secret.revoked"));

  folder.write("secret.revoked", "ann\n");
  listen(fresh_address("shm"), {network});
  folder.write("secret.revoked", "not a name\n");
  EXPECT_ERROR(reload(), Errc::kInvalidArgument, "line 1 of");
  EXPECT_ERROR(call_with(ann), Errc::kDenied, "revoked");

  folder.write("secret", ann);
  folder.write("secret.revoked", "bob\n");
  EXPECT_ERROR(reload(), Errc::kInvalidArgument, "a server needs the root secret");
  EXPECT_OK(call_with(ann));
  EXPECT_ERROR(call_with(bob), Errc::kDenied, "revoked");
}

TEST_F(Standing, MetricsNeedTheRightToStatistics) {
  serve_metrics(network);
  for (const char* const allowed : {"read:@stats", "read:*", "admin:*"}) {
    EXPECT_EQ(scrape(password_of(make_credential(kRoot, "ann", {allowed}))).status, 200) << allowed;
  }
  for (const char* const allowed : {"all:a*", "write:*", "read:@*"}) {
    const HttpReply reply = scrape(password_of(make_credential(kRoot, "ann", {allowed})));
    EXPECT_EQ(reply.status, 403) << allowed;
    EXPECT_CONTAINS(reply.body, "lacks the right read on \"@stats\"");
  }
  const std::string own = make_credential(kRoot, "edge", {"read:cam"});
  EXPECT_CONTAINS(scrape(own).body, "rocketnet password --secret-file");
  // A program that holds a credential knows only that one's password.
  serve_metrics({.secret = own});
  EXPECT_EQ(scrape(password_of(own)).status, 200);
  EXPECT_EQ(scrape(password_of(kRoot)).status, 401);
}

TEST_F(Standing, AnUploadThatNeverEndsIsCutOff) {
  struct Endless final : http::BodySink {
    std::optional<http::Reply> take(Bytes /*piece*/) override { return std::nullopt; }
    http::Reply finish() override { return {}; }
  };
  std::atomic<int> uploads = 0;
  const auto on_request = [&](const http::Request& request) -> http::HandlerResult {
    if (!request.rights()) return http::text_reply(MHD_HTTP_UNAUTHORIZED, "no");
    ++uploads;
    return std::make_unique<Endless>();
  };
  const internal::HttpServer port = must(internal::start_http(
      must(internal::open_port("127.0.0.1:0", network)), {},
      MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 16, {.on_request = on_request}, {}));
  const auto upload = [&](const char* name, std::chrono::milliseconds life) {
    return connect_crowd(
        port.url, 1,
        "PUT / HTTP/1.1\r\nHost: h\r\nContent-Length: 9\r\nAuthorization: Bearer " +
            password_of(make_credential(kRoot, name, {"write:*"}, life)) + "\r\n\r\nsome");
  };
  const Crowd revoked = upload("ann", 1h);
  const Crowd lasting = upload("bob", 1h);
  ASSERT_TRUE(eventually([&] { return uploads == 2; }));
  Crowd brief;
  do {  // A process that is held up may miss so short a life.
    brief = upload("cat", 200ms);
  } while (!eventually([&] { return uploads > 2; }, {}, 3s) && log.has("expired"));
  EXPECT_TRUE(eventually([&] { return count_closed(brief) == 1; }));
  EXPECT_EQ(count_closed(revoked), 0);
  folder.write("secret.revoked", "ann\n");
  ASSERT_OK(reload());
  EXPECT_TRUE(eventually([&] { return count_closed(revoked) == 1; }));
  EXPECT_CONTAINS(log.text(), "\"ann\" has been revoked");
  EXPECT_EQ(count_closed(lasting), 0);
}

// A change of root

/// Calls over one lasting connection and over ever new ones, on a thread of its own.
class SteadyCaller {
 public:
  SteadyCaller(const std::string& address, const NetworkOptions& network)
      : secret_(must(Secret::of(network))),
        thread_([this, address, network](const std::stop_token& stop) {
          Worker worker;
          Result<Connection> lasting = worker.connect(address, {network});
          while (!stop.stop_requested()) {
            Result<Connection> fresh = worker.connect(address, {network});
            for (Result<Connection>* const one : {&lasting, &fresh}) {
              ASSERT_OK(*one);
              ASSERT_OK((*one)->wait(must((*one)->post(Op::fence())), kTimeout));
            }
            ++rounds_;
          }
        }) {}

  /// Waits for a round that began after this call.
  void await_round() const {
    const int before = rounds_;
    ASSERT_TRUE(eventually([&] { return rounds_ > before + 1 || testing::Test::HasFailure(); }));
  }

 private:
  Secret secret_;  ///< While it is held, the file is read only by `reload`.
  std::atomic<int> rounds_ = 0;
  std::jthread thread_;
};

/// Follows docs/credentials.md, one host at a time.
TEST(ChangeOfRoot, AndOfCertificatesUnderLoadFailsNoCall) {
  const std::array<TempDir, 4> folders;
  const TlsOptions before = make_certificate(folders[2], "IP:127.0.0.1", 1, "before");
  const TlsOptions after = make_certificate(folders[3], "IP:127.0.0.1", 1, "after");
  const std::string trusted =
      folders[2].write("trusted", read_file(before.certificate) + read_file(after.certificate));
  const auto identity = [](const TlsOptions& tls) {
    return read_file(tls.certificate) + read_file(tls.key);
  };
  const auto holding = [&](const TempDir& host, const std::string& secret) {
    return NetworkOptions{.hello_timeout = kTimeout,
                          .tls = {.authority = trusted},
                          .secret_file = host.write("secret", secret)};
  };
  const NetworkOptions client = holding(folders[2], make_credential(kRoot, "ann", {"all:*"}));
  const std::array nodes{holding(folders[0], kRoot), holding(folders[1], kRoot)};

  WorkerThread serving;
  std::list<Connection> accepted;
  std::array<Listener, 2> listeners;
  serving.run([&](Worker& worker) {
    const auto accept = [&](Connection made) {
      accepted.remove_if([](const Connection& old) { return old.error().has_value(); });
      accepted.push_back(std::move(made));
    };
    for (const std::size_t node : {0U, 1U}) {
      ListenOptions options{nodes[node]};
      options.network.tls.certificate = folders[node].write("identity", identity(before));
      listeners[node] = must(worker.listen("tls://127.0.0.1:0", accept, options));
    }
  });
  std::list<SteadyCaller> callers;
  for (const std::size_t node : {0U, 1U}) {
    callers.emplace_back(listeners[node].address(), nodes[1 - node]);
    callers.emplace_back(listeners[node].address(), client);
  }
  const auto change = [&](const TempDir& host, const char* file, const std::string& text) {
    host.write(file, text);
    EXPECT_OK(reload());
    for (const SteadyCaller& caller : callers) caller.await_round();
  };
  const auto change_nodes = [&](const char* file, const std::string& text) {
    for (const std::size_t node : {0U, 1U}) change(folders[node], file, text);
  };
  change_nodes("secret", two_roots(kRoot, kNextRoot));
  change_nodes("secret", two_roots(kNextRoot, kRoot));
  change(folders[2], "secret", make_credential(kNextRoot, "ann", {"all:*"}));
  change_nodes("identity", identity(after));
  change_nodes("secret", kNextRoot);
  callers.clear();

  Worker worker;
  const auto call = [&](const std::string& secret) {
    return worker.connect(
        listeners[0].address(),
        {{.secret = secret, .hello_timeout = kTimeout, .tls = {.authority = after.certificate}}});
  };
  EXPECT_OK(call(kNextRoot));
  EXPECT_ERROR(call(make_credential(kRoot, "ann", {"all:*"})), Errc::kDenied);
  serving.stop();
}

}  // namespace
}  // namespace rocket::test
