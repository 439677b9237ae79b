// The codec, and the server core behind a small service on the test's own thread.

#include "resp/server.h"

#include "resp/clients.h"
#include "resp/connection.h"
#include "resp/glob.h"
#include "rocketnet/crowd.h"
#include "support/certificates.h"
#include "support/credentials.h"
#include "support/logs.h"
#include "support/results.h"

namespace rocketnet::resp {
namespace {

using namespace rocket::test;
using namespace std::chrono_literals;

constexpr const char* kSecret = "open-sesame-0123";

/// Each command's words with `|` between, and then the error, if the stream comes in such pieces.
std::string parsed(const std::string& stream, std::size_t piece_bytes, const Limits& limits = {}) {
  Parser parser;
  std::string seen;
  std::string input;
  for (std::size_t at = 0; at < stream.size(); at += piece_bytes) {
    input += stream.substr(at, piece_bytes);
    for (std::size_t used = 1; used > 0; input.erase(0, used)) {
      const auto taken = parser.parse(input, limits);
      if (!taken) return seen.append(taken.error().message());
      if ((used = *taken) == 0) break;
      for (const std::string_view word : parser.words()) seen.append(word).append("|");
      seen += ";";
    }
  }
  return seen;
}

TEST(RespParser, GivesTheSameCommandsOrErrorWhereverTheStreamIsSplit) {
  const std::pair<std::string, std::string> cases[] = {
      {encode_command({"SET", "a\r\nb", ""}) + "PING\r\n", "SET|a\r\nb||;PING|;"},
      {"\r\n*0\r\n*-1\r\n  get \t k \n", ";;;get|k|;"},
      {R"(set "a b\x41\n\"" 'it\'s\n' a"b c" "")"
       "\r\n",
       "set|a bA\n\"|it's\\n|ab c||;"},
      {"get \"open\r\n", "unbalanced quotes in request"},
      {"get 'a'b\r\n", "unbalanced quotes in request"},
      {"*1\r\n*1\r\n*1\r\n", "expected '$', got '*'"},
      {"*1\r\n\n", "expected '$', got '\\x0a'"},
      {"*x\r\n", "invalid multibulk length"},
      {"*" + std::string(40, '1'), "invalid multibulk length"},
      {"*1\r\n$-1\r\n", "invalid bulk length"},
      {"*1\r\n$1099511627776\r\n", "invalid bulk length; the limit is 536870912 bytes"},
      {"*1\r\n$1\r\nabc\r\n", "a bulk string is longer than its length says"}};
  for (const auto& [stream, expected] : cases) {
    for (std::size_t piece = 1; piece <= stream.size(); ++piece) {
      EXPECT_EQ(parsed(stream, piece), expected) << stream << " in pieces of " << piece;
    }
  }
}

TEST(RespParser, AcceptsEachLimitAndRefusesOneMore) {
  const Limits limits{.words = 3, .word_bytes = 4, .command_bytes = 33, .inline_bytes = 6};
  EXPECT_EQ(parsed(encode_command({"1234", "1234", "123"}), 1, limits), "1234|1234|123|;");
  EXPECT_CONTAINS(parsed(encode_command({"1234", "1234", "1234"}), 1, limits), "limit is 33 bytes");
  EXPECT_CONTAINS(parsed("*1\r\n$5\r\n", 1, limits), "limit is 4 bytes");
  EXPECT_CONTAINS(parsed("*4\r\n", 1, limits), "limit is 3 words");
  EXPECT_EQ(parsed("ping\r\n", 1, limits), "ping|;");
  EXPECT_CONTAINS(parsed("pings\r\n", 7, limits), "too big inline request");
}

TEST(RespGlob, MatchesAsRedisDoesAndNeverExplodes) {
  for (const char* pattern : {"*", "h?llo", "h*o", "*l*", "h[ae]llo", "h[^a]llo", "h[f-a]llo",
                              "\\hell[\\o", "**hello**"}) {
    EXPECT_TRUE(glob_matches(pattern, "hello")) << pattern;
  }
  for (const char* pattern : {"", "hell", "Hello", "hello?", "h[^e]llo", "h[]llo", "h\\*", "*x*"}) {
    EXPECT_FALSE(glob_matches(pattern, "hello")) << pattern;
  }
  std::string stars;
  for (int i = 0; i < 200; ++i) stars += "a*";
  EXPECT_FALSE(glob_matches(stars + "b", std::string(5000, 'a')));
}

/// A server whose service lets the test decide when each command ends.
class RespServer : public testing::Test {
 protected:
  enum Command { kFill, kWait, kGate, kListen };

  struct Puppet final : Handler {
    Puppet(RespServer& owner, resp::Connection& own) : test(owner), connection(own) {}
    ~Puppet() override { ++test.destroyed_; }

    CommandStatus on_command(std::size_t command, Words words) override {
      test.last_ = &connection;
      ++test.offers_;
      if (command == kWait) {
        test.waiting_.push_back(words[1]);
        return words.size() > 2 ? CommandStatus::kOverlapping : CommandStatus::kPending;
      }
      if (command == kGate && !test.gate_open_) return CommandStatus::kRetry;
      if (command == kListen) connection.set_subscriptions(1, 0);
      if (command == kFill) {
        const auto bytes = std::make_shared<std::string>(*parse_integer(words[1]), 'x');
        connection.reply_bulk(*bytes, bytes);
      } else {
        connection.reply().bulk(words.back());
      }
      return CommandStatus::kDone;
    }
    void on_drained() override { ++test.drains_; }
    void on_close() override { ++test.closes_; }

    RespServer& test;
    resp::Connection& connection;
  };

  Service service() {
    return {.name = "puppet",
            .commands = {{"fill", 2},
                         {"wait", -2, CommandSpec::kOverlaps},
                         {"gate", 2},
                         {"listen", 1, CommandSpec::kWhileSubscribed}},
            .make_handler = [this](auto& own) { return std::make_unique<Puppet>(*this, own); }};
  }

  Result<std::unique_ptr<Server>> listen(std::string_view address) {
    return Server::listen(worker_, address, service(), options_);
  }

  RawClient connect() {
    if (!server_) server_ = must(listen("127.0.0.1:0"));
    return RawClient(server_->address(), {&worker_});
  }

  bool soon(const std::function<bool()>& condition) { return eventually(condition, {&worker_}); }

  /// Answers the oldest WAIT with its own word, which must still be intact.
  void end_wait() {
    last_->reply().bulk(waiting_.front());
    waiting_.erase(waiting_.begin());
    last_->finish();
  }

  LogCapture log_;
  Worker worker_;
  ServerOptions options_;
  resp::Connection* last_ = nullptr;
  std::vector<std::string_view> waiting_;
  bool gate_open_ = false;
  int offers_ = 0;
  int drains_ = 0;
  int closes_ = 0;
  int destroyed_ = 0;
  std::unique_ptr<Server> server_;
};

TEST_F(RespServer, AnswersWhatCurrentClientsOpenWith) {
  RawClient client = connect();
  EXPECT_EQ(client.call({"CLIENT", "GETNAME"}), "$-1\r\n");
  EXPECT_TRUE(client.call({"HELLO"}).starts_with("*14\r\n$6\r\nserver\r\n$6\r\npuppet\r\n"));
  EXPECT_TRUE(client.call({"HELLO", "4"}).starts_with("-NOPROTO"));
  EXPECT_TRUE(client.call({"hello", "3"}).starts_with("%7\r\n"));
  EXPECT_EQ(client.call({"CLIENT", "GETNAME"}), "_\r\n");
  EXPECT_EQ(client.call({"CLIENT", "SETINFO", "LIB-NAME", "mine"}), "+OK\r\n");
  EXPECT_EQ(client.call({"CLIENT", "SETNAME", "me"}), "+OK\r\n");
  EXPECT_TRUE(client.call({"CLIENT", "SETNAME", "a\r\nid=9"}).starts_with("-ERR"));
  EXPECT_TRUE(client.call({"CLIENT", "MAINT_NOTIFICATIONS", "ON"}).starts_with("-ERR unknown sub"));
  EXPECT_CONTAINS(client.call({"CLIENT", "LIST"}), " name=me ");
  EXPECT_CONTAINS(client.call({"CLIENT", "INFO"}), " resp=3 lib-name=mine ");
  EXPECT_EQ(client.call({"no\r\n+OK", "a\nb"}),
            "-ERR unknown command 'no  +OK', with args beginning with: 'a b' \r\n");
  EXPECT_TRUE(client.call({"COMMAND", "DOCS"}).starts_with("-ERR"));
  EXPECT_TRUE(client.call({"COMMAND"}).starts_with("*18\r\n*10\r\n$4\r\nfill\r\n:2\r\n"));
  EXPECT_EQ(client.call({"CONFIG", "GET", "SAVE"}), "%1\r\n" + bulk("save") + bulk(""));
  EXPECT_CONTAINS(client.call({"INFO"}), "\r\nloading:0\r\n");
  EXPECT_EQ(client.call({"INFO", "cluster"}), "=34\r\ntxt:# Cluster\r\ncluster_enabled:0\r\n\r\n");
  EXPECT_EQ(client.call({"SELECT", "0"}), "+OK\r\n");
  EXPECT_EQ(client.call({"SELECT", "1"}), "-ERR DB index is out of range\r\n");
  EXPECT_EQ(client.call({"RESET"}), "+RESET\r\n");
  EXPECT_EQ(client.call({"CONFIG", "GET", "append*"}), "*2\r\n" + bulk("appendonly") + bulk("no"));
  for (const char c : std::string("PING\r\n")) {
    client.write({&c, 1});
    idle_for(1ms, {&worker_});
  }
  EXPECT_EQ(client.read(), "+PONG\r\n");
  client.write("QUIT\r\nPING\r\n");
  EXPECT_EQ(client.read(), "+OK\r\n");
  EXPECT_EQ(client.read(), "");
}

TEST_F(RespServer, NothingRunsWithoutThePassword) {
  options_.network.secret = kSecret;
  RawClient client = connect();
  for (const Arguments& words : {Arguments{"FILL", "1"},
                                 {"PING"},
                                 {"INFO"},
                                 {"HELLO", "3"},
                                 {"MULTI"},
                                 {"CLIENT", "LIST"}}) {
    EXPECT_TRUE(client.call(words).starts_with("-NOAUTH")) << words[0];
  }
  for (const Arguments& words :
       {Arguments{"AUTH", "sesam"},
        {"AUTH", ""},
        {"AUTH", "root", password_of(kSecret)},
        {"HELLO", "3", "AUTH", "default", password_of("Open-sesame-0123")}}) {
    EXPECT_TRUE(client.call(words).starts_with("-WRONGPASS")) << words.back();
  }
  EXPECT_EQ(offers_, 0);
  EXPECT_EQ(server_->statistics().wrong_passwords, 4);
  EXPECT_EQ(client.call({"AUTH", password_of(kSecret)}), "+OK\r\n");
  EXPECT_EQ(client.call({"FILL", "1"}), bulk("x"));
  client.call({"RESET"});
  EXPECT_TRUE(client.call({"FILL", "1"}).starts_with("-NOAUTH"));
  client.write("*2\r\n$4\r\nAUTH\r\n$100000\r\n");
  EXPECT_CONTAINS(client.read(), "the password has not been given");
  EXPECT_EQ(client.read(), "");

  RawClient eager = connect();
  const std::string large(100'000, 'v');
  eager.write(encode_command({"HELLO", "3", "AUTH", "default", password_of(kSecret)}) +
              encode_command({"ECHO", large}));
  EXPECT_TRUE(eager.read().starts_with("%7"));
  EXPECT_TRUE(eager.read() == bulk(large));
}

TEST_F(RespServer, TakesNeitherTheSecretNorACredentialAndGivesTheStep) {
  options_.network.secret = kSecret;
  RawClient client = connect();
  for (const std::string& key : {std::string(kSecret), make_credential(kSecret, "a", {"all:*"})}) {
    EXPECT_CONTAINS(client.call({"AUTH", key}), "rocketnet password --secret-file");
    EXPECT_FALSE(log_.has(key));
  }
  EXPECT_TRUE(client.call({"PING"}).starts_with("-NOAUTH"));
}

TEST_F(RespServer, AServiceThatIgnoresRightsGetsOnlyClientsThatHaveThemAll) {
  options_.network.secret = kSecret;
  RawClient client = connect();
  const std::string narrow = password_of(make_credential(kSecret, "ann", {"read,write:*"}));
  EXPECT_CONTAINS(client.call({"AUTH", narrow}), "\"ann\" lacks the right admin");
  EXPECT_TRUE(client.call({"FILL", "1"}).starts_with("-NOAUTH"));
  const std::string full = password_of(make_credential(kSecret, "bob", {"all:*"}));
  EXPECT_CONTAINS(client.call({"AUTH", "ann", full}), "wrong user");
  EXPECT_EQ(client.call({"AUTH", "bob", full}), "+OK\r\n");
  EXPECT_CONTAINS(client.call({"CLIENT", "INFO"}), " user=bob ");

  options_.network.secret = make_credential(kSecret, "bob", {"all:*"});
  EXPECT_ERROR(listen("127.0.0.1:0"), Errc::kInvalidArgument, "a server needs the root secret");
}

TEST_F(RespServer, OtherClientsAndTheServicesFiguresNeedRights) {
  options_.network.secret = kSecret;
  options_.enforces_rights = true;
  Service telling = service();
  telling.info = [] { return std::vector<InfoSection>{{"Topics", {{"first", "takeover"}}}}; };
  server_ = must(Server::listen(worker_, "127.0.0.1:0", telling, options_));
  struct Case {
    const char* allowed;
    bool sees;
    bool kills;
  };
  for (const Case& one : {Case{"all:a*", false, false}, Case{"write:*", false, false},
                          Case{"read:@*", false, false}, Case{"read:@stats", true, false},
                          Case{"read:*", true, false}, Case{"admin:*", true, true}}) {
    SCOPED_TRACE(one.allowed);
    RawClient client = connect();
    const std::string password = password_of(make_credential(kSecret, "ann", {one.allowed}));
    ASSERT_EQ(client.call({"AUTH", password}), "+OK\r\n");
    const std::string info = client.call({"INFO"});
    EXPECT_CONTAINS(info, "loading:0");
    EXPECT_EQ(info.find("takeover") != std::string::npos, one.sees);
    EXPECT_EQ(client.call({"CLIENT", "LIST"}).starts_with("-NOPERM"), !one.sees);
    EXPECT_EQ(client.call({"CLIENT", "KILL", "ID", "99"}).starts_with("-NOPERM"), !one.kills);
  }
}

TEST_F(RespServer, ASubscriberCannotTakeAnotherNameToEscapeRevocation) {
  options_.network.secret = kSecret;
  options_.enforces_rights = true;
  const auto log_in = [&](RawClient& client, const char* name, const char* allowed) {
    return client.call({"AUTH", password_of(make_credential(kSecret, name, {allowed}, 1h))});
  };
  RawClient client = connect();
  EXPECT_EQ(log_in(client, "ann", "read:a"), "+OK\r\n");
  EXPECT_EQ(log_in(client, "bob", "read:b"), "+OK\r\n");
  client.call({"HELLO", "3"});
  client.call({"LISTEN"});
  EXPECT_CONTAINS(log_in(client, "ann", "read:b"), "open a new one");
  EXPECT_CONTAINS(log_in(client, "bob", "read:a"), "open a new one");
  EXPECT_EQ(log_in(client, "bob", "read:b"), "+OK\r\n");  // As when a credential is renewed.
}

TEST_F(RespServer, RevocationAndExpiryCloseOnlyTheirOwnConnections) {
  const TempDir folder;
  options_.network.secret_file = folder.write("secret", kSecret);
  const std::string revoked = password_of(make_credential(kSecret, "ann", {"all:*"}));
  RawClient first = connect();
  RawClient lasting = connect();
  RawClient brief = connect();
  ASSERT_EQ(first.call({"AUTH", revoked}), "+OK\r\n");
  ASSERT_EQ(lasting.call({"AUTH", password_of(make_credential(kSecret, "bob", {"all:*"}, 1h))}),
            "+OK\r\n");
  std::string expiring;
  ASSERT_TRUE(eventually([&] {  // A process that is held up may miss so short a life.
    expiring = password_of(make_credential(kSecret, "cat", {"all:*"}, 200ms));
    return brief.call({"AUTH", expiring}) == "+OK\r\n";
  }));
  EXPECT_EQ(brief.read(), "");
  EXPECT_CONTAINS(log_.text(), "(cat): the credential \"cat\" expired");

  folder.write("secret.revoked", "ann\n");
  ASSERT_OK(reload());
  worker_.poll();  // It needs no tick.
  EXPECT_CONTAINS(log_.text(), "(ann): the credential \"ann\" has been revoked");
  EXPECT_EQ(first.read(), "");
  EXPECT_EQ(lasting.call({"PING"}), "+PONG\r\n");
  EXPECT_CONTAINS(connect().call({"AUTH", revoked}), "has been revoked");
  EXPECT_CONTAINS(connect().call({"AUTH", expiring}), "expired at");
}

TEST_F(RespServer, RefusesAnOpenPortBeyondLoopbackAndClientsBeyondItsLimit) {
  EXPECT_ERROR(listen("0.0.0.0:0"), Errc::kDenied, "--secret-file");
  EXPECT_ERROR(listen("6379"), Errc::kInvalidArgument, "HOST:PORT");
  options_.max_connections = 1;
  RawClient first = connect();
  EXPECT_EQ(connect().read(), "-ERR max number of clients reached\r\n");
  options_.max_connections = 0;
  EXPECT_ERROR(listen("127.0.0.1:0"), Errc::kInvalidArgument, "at least 1");
}

TEST_F(RespServer, ClientsThatGiveNoPasswordKeepNobodyOutAndAreDroppedInTime) {
  options_.max_connections = 2;
  options_.network.secret = kSecret;
  RawClient oldest = connect();
  RawClient silent = connect();
  RawClient member = connect();
  EXPECT_EQ(member.call({"AUTH", password_of(kSecret)}), "+OK\r\n");
  const Crowd crowd = connect_crowd(server_->address(), 10, "", {&worker_});
  EXPECT_TRUE(soon([&] { return count_closed(crowd) == 9; }));
  EXPECT_EQ(member.call({"PING"}), "+PONG\r\n");

  server_.reset();
  options_.stuck_for = 1ms;
  EXPECT_EQ(connect().read(), "");
  EXPECT_TRUE(log_.has("did not give the password"));
}

TEST_F(RespServer, GuessesAreSlowedEvenInAPipelineAndLogged) {
  options_.network.secret = kSecret;
  RawClient member = connect();
  EXPECT_EQ(member.call({"AUTH", password_of(kSecret)}), "+OK\r\n");
  RawClient guesser = connect();
  const auto start = Clock::now();
  guesser.write("AUTH guess\r\nHELLO 3 AUTH default guess\r\n");
  EXPECT_EQ(member.call({"PING"}), "+PONG\r\n");
  for (int i = 1; i <= 2; ++i) {
    EXPECT_TRUE(guesser.read().starts_with("-WRONGPASS"));
    EXPECT_GE(Clock::now() - start, i * 250ms);
  }
  EXPECT_CONTAINS(log_.text(), "wrong password");
  EXPECT_FALSE(log_.has("guess"));

  // Many at once are logged as few, and make the right password wait too.
  const Crowd crowd = connect_crowd(server_->address(), 100, "AUTH guess\r\n", {&worker_});
  ASSERT_TRUE(soon([&] { return server_->statistics().wrong_passwords == 102; }));
  EXPECT_LT(std::ranges::count(log_.text(), '\n'), 15 + (Clock::now() - start) / 1s);
  const auto later = Clock::now();
  EXPECT_EQ(guesser.call({"AUTH", password_of(kSecret)}), "+OK\r\n");
  EXPECT_GE(Clock::now() - later, 250ms);
}

/// A port with the least memory for its buffers.
class CrowdedRespServer : public RespServer {
 protected:
  static constexpr std::size_t kBudget = 16 * kMiB;
  /// For each connection besides. docs/limits.md allows more, for the sake of TLS and RDMA.
  static constexpr std::size_t kEach = 300 * kKiB;

  void SetUp() override { options_.network.max_buffered_bytes = kBudget; }
};

TEST_F(CrowdedRespServer, AThousandUnfinishedCommandsStayWithinTheBound) {
  CROWD_NEEDS_DESCRIPTORS();
  RawClient bystander = connect();
  const std::string bytes = encode_command({"ECHO", std::string(kMiB, 'e')}).substr(0, 400 * kKiB);
  const std::size_t before = heap_bytes();
  const Crowd crowd = connect_crowd(server_->address(), 1000, bytes, {&worker_});
  EXPECT_EQ(bystander.call({"FILL", "1"}), bulk("x"));
  idle_for(20ms, {&worker_});
  EXPECT_LT(heap_bytes(), before + kBudget + 2 * kMiB + crowd.size() * kEach);
}

TEST_F(CrowdedRespServer, LargeCommandsAndRepliesTakeTurnsAndNoneIsLost) {
  options_.network.stall_after = kTimeout;
  const std::string word = random_bytes(3 * kMiB);
  const std::string command = encode_command({"GATE", word, "too many"}) + "FILL 200000\r\n";
  std::vector<RawClient> clients;
  while (clients.size() < 12) clients.push_back(connect());
  std::vector<std::size_t> written(clients.size());
  ASSERT_TRUE(soon([&] {
    for (std::size_t i = 0; i < clients.size(); ++i) {
      written[i] +=
          clients[i].try_write(std::string_view(command).substr(written[i]).substr(0, 99'999));
    }
    return std::ranges::count(written, command.size()) == std::ssize(clients);
  }));
  for (RawClient& client : clients) {
    EXPECT_TRUE(client.read().starts_with("-ERR wrong number"));
    EXPECT_EQ(client.read().size(), 200'011);
  }
}

TEST_F(CrowdedRespServer, OneThatStallsInALargeCommandGivesWayToOneThatWaits) {
  options_.network.stall_after = 100ms;
  const std::string word(12 * kMiB, 'e');
  const std::string command = encode_command({"GATE", word, "too many"});
  RawClient stalled = connect();
  stalled.write(std::string_view(command).substr(0, command.size() - 1));
  ASSERT_TRUE(soon([&] { return server_->statistics().received_bytes == command.size() - 1; }));
  RawClient client = connect();
  client.write(command);
  EXPECT_TRUE(client.read().starts_with("-ERR wrong number"));
  ASSERT_TRUE(log_.has("--max-buffered"));
  EXPECT_EQ(stalled.read(), "");
}

TEST_F(CrowdedRespServer, RepliesThatNobodyReadsAreBoundedInSum) {
  RawClient bystander = connect();
  const std::size_t before = heap_bytes();
  const Crowd crowd = connect_crowd(server_->address(), 3, "FILL 20000000\r\n", {&worker_});
  std::size_t most = 0;
  ASSERT_TRUE(soon([&] {
    most = std::max(most, heap_bytes());
    return offers_ == 3;
  }));
  EXPECT_LT(most, before + kBudget + 20'000'000);
  EXPECT_EQ(bystander.call({"FILL", "1"}), bulk("x"));
}

TEST_F(CrowdedRespServer, AClientWithShortRepliesDoesNotQueueBehindThoseThatStall) {
  RawClient bystander = connect();
  std::string commands;
  for (int i = 0; i < 40; ++i) commands += "FILL 500000\r\n";
  const Crowd crowd = connect_crowd(server_->address(), 48, "", {&worker_});
  for (const internal::Fd& socket : crowd) {
    ::send(socket.get(), commands.data(), commands.size(), 0);
  }
  ASSERT_TRUE(soon([&] { return closes_ > 0; }));
  const int before = closes_;
  for (int i = 0; i < 20; ++i) EXPECT_EQ(bystander.call({"FILL", "1"}), bulk("x"));
  EXPECT_LT(closes_ - before, 24);  // It did not wait for round after round of them to be closed.
}

TEST_F(CrowdedRespServer, PushesAreBoundedInSumAndOneThatIsSharedCountsOnce) {
  std::vector<RawClient> clients;
  std::vector<resp::Connection*> listeners;
  for (int i = 0; i < 4; ++i) {
    clients.emplace_back(connect()).call({"LISTEN"});
    listeners.push_back(last_);
  }
  const auto message = std::make_shared<std::string>(bulk(std::string(7 * kMiB, 'p')));
  for (resp::Connection* listener : listeners) listener->push(*message, message);
  idle_for(5ms, {&worker_});
  EXPECT_EQ(closes_, 0);
  for (resp::Connection* listener : listeners) listener->push(*message);
  idle_for(5ms, {&worker_});
  EXPECT_GE(closes_, 3);
}

TEST_F(RespServer, EndlessInputAndHttpEndOnlyTheirOwnConnection) {
  RawClient bystander = connect();
  std::string nested;
  for (int i = 0; i < 100'000; ++i) nested += "*1\r\n";
  for (const std::string& input :
       {std::string("*1\r\n$1099511627776\r\n"), nested, std::string(kMiB, 'a')}) {
    RawClient client = connect();
    client.write("PING\r\n" + input);
    EXPECT_EQ(client.read(), "+PONG\r\n");
    EXPECT_TRUE(client.read().starts_with("-ERR Protocol error: "));
    EXPECT_EQ(client.read(), "");
  }
  RawClient browser = connect();
  browser.write("POST / HTTP/1.1\r\nHost: x\r\n\r\nFILL 1\r\n");
  EXPECT_EQ(browser.read(), "");
  EXPECT_EQ(offers_, 0);
  EXPECT_EQ(bystander.call({"PING"}), "+PONG\r\n");
}

TEST_F(RespServer, APipelineThatIsWrittenBeforeAnyReplyIsReadDoesNotDeadlock) {
  RawClient client = connect();
  const std::string word = random_bytes(10'000);
  std::string pipeline;
  for (int i = 0; i < 2500; ++i) pipeline += encode_command({"ECHO", word});
  client.write(pipeline);
  client.close_output();
  for (int i = 0; i < 2500; ++i) ASSERT_TRUE(client.read() == bulk(word)) << i;
  EXPECT_EQ(client.read(), "");
}

TEST_F(RespServer, AClientThatNeverReadsHoldsBoundedMemoryAndIsDropped) {
  options_.backlog_bytes = kMiB;
  options_.stuck_for = 1ms;
  RawClient client = connect();
  std::string commands;
  for (int i = 0; i < 10'000; ++i) commands += "FILL 100000\r\n";
  std::size_t most_unsent = 0;
  std::size_t at = 0;
  EXPECT_TRUE(soon([&] {
    at = (at + client.try_write(std::string_view(commands).substr(at))) % commands.size();
    if (closes_ == 0 && last_ != nullptr)
      most_unsent = std::max(most_unsent, last_->unsent_bytes());
    return closes_ == 1;
  }));
  EXPECT_LT(most_unsent, kMiB + 100'100);
  EXPECT_LT(server_->statistics().received_bytes, 2 * kMiB);
  EXPECT_TRUE(log_.has("does not read its replies"));
}

TEST_F(RespServer, RepliesKeepTheirOrderAroundCommandsThatTakeTime) {
  RawClient client = connect();
  client.write("WAIT a over\r\nWAIT b\r\nWAIT c over\r\nbogus\r\nGATE \"d d\"\r\nPING\r\n");
  ASSERT_TRUE(soon([&] { return waiting_.size() == 2; }));
  client.write("ECHO " + std::string(30'000, 'e') + "\r\n");
  idle_for(5ms, {&worker_});
  EXPECT_EQ(offers_, 2);
  for (int i = 0; i < 3; ++i) end_wait();
  EXPECT_EQ(client.read(), bulk("a"));
  EXPECT_EQ(client.read(), bulk("b"));
  EXPECT_EQ(client.read(), bulk("c"));
  EXPECT_TRUE(client.read().starts_with("-ERR unknown command"));
  idle_for(5ms, {&worker_});
  EXPECT_EQ(offers_, 4);
  gate_open_ = true;
  last_->resume();
  EXPECT_EQ(client.read(), bulk("d d"));
  EXPECT_EQ(client.read(), "+PONG\r\n");
  EXPECT_EQ(client.read().size(), 30'010);
}

TEST_F(RespServer, AHandlerOutlivesItsClientUntilItsCommandEnds) {
  RawClient client = connect();
  client.write("WAIT word\r\n");
  ASSERT_TRUE(soon([&] { return !waiting_.empty(); }));
  EXPECT_EQ(connect().call({"CLIENT", "KILL", "ID", "1"}), ":1\r\n");
  EXPECT_EQ(client.read(), "");
  ASSERT_TRUE(soon([&] { return closes_ == 2; }));
  EXPECT_EQ(destroyed_, 1);
  EXPECT_EQ(waiting_.front(), "word");
  end_wait();
  EXPECT_TRUE(soon([&] { return destroyed_ == 2 && server_->connections().empty(); }));
}

TEST_F(RespServer, PushesPassMutingAndReportTheirDrain) {
  RawClient client = connect();
  client.write("CLIENT REPLY SKIP\r\nFILL 1\r\nFILL 2\r\nCLIENT REPLY OFF\r\nFILL 3\r\nLISTEN\r\n");
  EXPECT_EQ(client.read(), bulk("xx"));
  const auto message = std::make_shared<std::string>(bulk(random_bytes(kMiB)));
  for (int i = 0; i < 32; ++i) {
    last_->push(*message, message);
    last_->push(":1\r\n");
  }
  last_->await_drain(0);
  idle_for(5ms, {&worker_});
  EXPECT_EQ(drains_, 0);
  for (int i = 0; i < 32; ++i) {
    ASSERT_TRUE(client.read() == *message);
    ASSERT_EQ(client.read(), ":1\r\n");
  }
  EXPECT_EQ(drains_, 1);
  EXPECT_EQ(message.use_count(), 1);

  EXPECT_EQ(client.call({"RESET"}), "+RESET\r\n");
  client.call({"LISTEN"});
  EXPECT_TRUE(client.call({"FILL", "1"}).starts_with("-ERR Can't execute 'fill'"));
  EXPECT_EQ(client.call({"PING"}), "*2\r\n" + bulk("pong") + bulk(""));
}

TEST_F(RespServer, MultiIsRefusedAlongWithWhatWasSentBehindIt) {
  RawClient client = connect();
  client.write("MULTI\r\nFILL 1\r\nEXEC\r\nFILL 2\r\n");
  EXPECT_CONTAINS(client.read(), "pipeline(transaction=False)");
  EXPECT_TRUE(client.read().starts_with("-ERR not run"));
  EXPECT_TRUE(client.read().starts_with("-EXECABORT"));
  EXPECT_EQ(client.read(), bulk("xx"));
  EXPECT_TRUE(client.call({"MULTI"}).starts_with("-ERR"));
  EXPECT_EQ(client.call({"FILL", "1"}), bulk("x"));
}

TEST_F(RespServer, TlsCarriesLargeWordsAndTurnsPlainClientsAway) {
  RESP_NEEDS("redis-cli");
  options_.network.tls = test_certificate();
  server_ = must(listen("tls://127.0.0.1:0"));
  const std::string word(3 * kMiB, 'w');
  EXPECT_TRUE(run(redis_cli(server_->address(), {"-x", "ECHO"}), word, {&worker_}).output ==
              word + "\n");
  EXPECT_EQ(RawClient(server_->address(), {&worker_}).call({"PING"}), "");
  EXPECT_TRUE(log_.has("does not speak TLS"));
}

TEST_F(RespServer, DrainingAnswersWhatWasReadAndThenCloses) {
  RawClient client = connect();
  client.write("WAIT a\r\nPING\r\n");
  ASSERT_TRUE(soon([&] { return !waiting_.empty(); }));
  server_->drain();
  idle_for(2ms, {&worker_});
  end_wait();
  EXPECT_EQ(client.read(), bulk("a"));
  EXPECT_EQ(client.read(), "+PONG\r\n");
  EXPECT_EQ(client.read(), "");
}

/// A port with two workers. The test polls both, so it decides when the second one is stuck.
class SharedRespServer : public RespServer {
 protected:
  void start() {
    options_.workers = 2;
    const auto listener = must(internal::StreamListener::open("127.0.0.1:0", options_));
    server_ = std::make_unique<Server>(worker_, listener, service(), options_);
    second_ = std::make_unique<Server>(second_worker_, listener, service(), options_);
  }

  /// Returns once the port has accepted or refused it, so that clients are dealt in order.
  RawClient join() {
    const auto seen = [&] {
      return server_->statistics().accepted + server_->statistics().refused;
    };
    const std::uint64_t before = seen();
    RawClient client(server_->address(), both_);
    EXPECT_TRUE(eventually([&] { return seen() > before; }, both_));
    return client;
  }

  Worker second_worker_;
  const Workers both_{&worker_, &second_worker_};
  std::unique_ptr<Server> second_;
};

TEST_F(SharedRespServer, DealsToTheWorkerWithFewestAndLimitsAndCountsTheSum) {
  options_.max_connections = 3;
  start();
  RawClient first = join();
  RawClient second = join();
  RawClient third = join();
  EXPECT_EQ(join().read(), "-ERR max number of clients reached\r\n");
  EXPECT_EQ(server_->connections().size(), 2);
  EXPECT_EQ(first.call({"PING"}), "+PONG\r\n");
  EXPECT_CONTAINS(second.call({"INFO"}), "connected_clients:3");
  EXPECT_CONTAINS(third.call({"INFO"}), "total_commands_processed:3");

  EXPECT_EQ(second.call({"QUIT"}), "+OK\r\n");
  ASSERT_TRUE(eventually([&] { return second_->connections().empty(); }, both_));
  RawClient fourth = join();
  EXPECT_EQ(fourth.call({"CLIENT", "ID"}), ":4\r\n");
  EXPECT_EQ(second_->connections().size(), 1);
}

TEST_F(SharedRespServer, AClientWithoutThePasswordLosesItsPlaceOnAnyWorker) {
  options_.max_connections = 2;
  options_.network.secret = kSecret;
  start();
  RawClient member = join();
  EXPECT_EQ(member.call({"AUTH", password_of(kSecret)}), "+OK\r\n");
  RawClient silent = join();
  RawClient newcomer = join();
  EXPECT_EQ(silent.read(), "");
  EXPECT_EQ(newcomer.call({"AUTH", password_of(kSecret)}), "+OK\r\n");
  EXPECT_EQ(join().read(), "-ERR max number of clients reached\r\n");
}

TEST_F(SharedRespServer, ListsAndKillsTheClientsOfEveryWorker) {
  start();
  RawClient first = join();
  RawClient second = join();
  EXPECT_EQ(second.call({"CLIENT", "SETNAME", "far"}), "+OK\r\n");
  first.write("CLIENT LIST\r\nCLIENT KILL ID 1\r\nCLIENT KILL ID 2\r\nPING\r\n");
  const std::string list = first.read();
  EXPECT_CONTAINS(list, "id=1 ");
  EXPECT_CONTAINS(list, "name=far ");
  EXPECT_EQ(first.read(), ":0\r\n");
  EXPECT_EQ(first.read(), ":1\r\n");
  EXPECT_EQ(first.read(), "+PONG\r\n");
  EXPECT_EQ(second.read(), "");
}

TEST_F(SharedRespServer, AListFailsWhileAWorkerIsStuckAndItsLateAnswerIsIgnored) {
  start();
  RawClient client = connect();  // It polls only the first worker.
  EXPECT_CONTAINS(client.call({"CLIENT", "LIST"}), "-ERR one of the port's threads");
  idle_for(5ms, both_);
  EXPECT_EQ(client.call({"PING"}), "+PONG\r\n");
}

TEST_F(SharedRespServer, OnlyOneCommandOfAllWorkersExceedsTheBudgetAndOneThatStallsGivesWay) {
  options_.network.max_buffered_bytes = 16 * kMiB;
  options_.network.stall_after = 500ms;
  start();
  // It fits in the input's half of the whole budget, but not in one worker's part of that.
  const std::string command = encode_command({"GATE", std::string(6 * kMiB, 'e'), "too many"});
  RawClient stalled = join();
  RawClient client = join();
  stalled.write(std::string_view(command).substr(0, command.size() - 1));
  ASSERT_TRUE(eventually([&] { return server_->statistics().received_bytes == command.size() - 1; },
                         both_));
  client.write(command);
  EXPECT_TRUE(client.read().starts_with("-ERR wrong number"));
  ASSERT_TRUE(log_.has("--max-buffered"));
  EXPECT_EQ(stalled.read(), "");
}

TEST_F(SharedRespServer, AClientThatIsDealtToADrainedWorkerIsClosed) {
  start();
  RawClient first = join();
  second_->drain();
  EXPECT_EQ(join().read(), "");
  EXPECT_EQ(first.call({"PING"}), "+PONG\r\n");
}

}  // namespace
}  // namespace rocketnet::resp
