// Native and Redis clients move money between accounts on several nodes, while processes are
// killed. Every read of all the accounts, and every dump, must find the same sum.

#include <random>

#include "client/table_scan.h"
#include "client/transaction_steps.h"
#include "resilience/store.h"
#include "resp/clients.h"

namespace nessie::test {
namespace {

constexpr unsigned kAccounts = 16;
/// So little that accounts are often empty, and then their keys are erased.
constexpr std::int64_t kOpeningBalance = 3;
constexpr std::int64_t kTotal = kAccounts * kOpeningBalance;
constexpr unsigned kNativeTellers = 2;
constexpr unsigned kGateways = 2;
/// Other keys, so that a dump takes a while to get from one account to the next.
constexpr unsigned kFillerKeys = 3000;

std::string account(std::uint64_t number) { return fmt::format("account:{}", number % kAccounts); }
/// Counts a teller's transfers, as part of each.
std::string counter(unsigned teller) { return fmt::format("transfers:{}", teller); }

Result<std::int64_t> read_sum(Client& client) {
  std::array<std::string, kAccounts> keys;
  std::array<std::string, kAccounts> values;
  std::vector<Operation> gets;
  for (unsigned at = 0; at < kAccounts; ++at) {
    gets.push_back(Operation::get(keys[at] = account(at), values[at]));
  }
  return client.transact([&](Transaction& transaction) {
    transaction.run(gets);
    std::int64_t sum = 0;
    for (const Operation& get : gets) sum += get.result ? std::stoll(*get.text) : 0;
    return Result<std::int64_t>(sum);
  });
}

Result<void> transfer(Client& client, unsigned teller, std::uint64_t from, std::uint64_t to) {
  return client.transact([&](Transaction& transaction) {
    const std::int64_t left = must(transaction.increment(account(from), -1));
    if (left < 0) return transaction.discard_writes();
    if (left == 0) transaction.erase(account(from));
    must(transaction.increment(account(to)));
    must(transaction.increment(counter(teller)));
  });
}

/// Its arguments are the store and its own number. It ends if it finds anything wrong.
ROCKET_ROLE(teller) {
  const auto teller = static_cast<unsigned>(std::stoul(arguments.at(1)));
  ClientOptions options = client_options(teller == 0 ? Mode::kClient : Mode::kAuto);
  options.timeout = 10s;
  options.worker.wait = rocketnet::WaitPolicy::kSleep;
  Client client = must(Client::connect(arguments.at(0), options));
  std::mt19937_64 random(std::random_device{}());
  for (const auto end = Clock::now() + 2h; Clock::now() < end;) {
    const Result<std::int64_t> sum = random() % 4 == 0 ? read_sum(client) : kTotal;
    const Result<void> moved =
        sum ? transfer(client, teller, random(), random()) : rocketnet::fail(sum.error());
    const Errc code = moved ? Errc::kTimeout : moved.error().code();
    const bool expected =
        code == Errc::kTimeout || code == Errc::kPeerLost || code == Errc::kWouldBlock;
    if (sum.value_or(kTotal) != kTotal || !expected) {
      fmt::print(stderr, "the sum is {}; {}\n", sum.value_or(-1),
                 moved ? "" : moved.error().message());
      return 1;
    }
    std::this_thread::sleep_for(moved ? 200us : 10ms);
  }
  return 0;
}

/// The sum of the bulk strings in a reply. Nothing for an error.
std::optional<std::int64_t> sum_of_reply(const std::string& reply) {
  if (reply.empty() || reply.starts_with('-')) return std::nullopt;
  std::int64_t sum = 0;
  for (std::size_t at = 0; (at = reply.find('$', at)) != std::string::npos; ++at) {
    if (reply[at + 1] != '-') sum += std::stoll(reply.substr(reply.find('\n', at) + 1));
  }
  return sum;
}

/// Makes a transfer, and now and then an audit. False if the gateway has gone.
bool act_as_redis_teller(RawClient& redis, unsigned teller, std::mt19937_64& random) {
  const std::string from = account(random());
  const std::string to = account(random());
  if (redis.call({"WATCH", from}).empty()) return false;
  const std::int64_t balance = sum_of_reply(redis.call({"GET", from})).value_or(0);
  std::vector<Arguments> pipeline{{"MULTI"}};
  if (balance > 0) {
    pipeline.push_back(balance == 1 ? Arguments{"DEL", from}
                                    : Arguments{"SET", from, std::to_string(balance - 1)});
    pipeline.insert(pipeline.end(), {{"INCR", to}, {"INCR", counter(teller)}});
  }
  pipeline.push_back({"EXEC"});

  // An audit by MGET, or by a GET of each account inside MULTI.
  const bool by_mget = random() % 2 == 0;
  pipeline.push_back({by_mget ? "MGET" : "MULTI"});
  for (unsigned at = 0; at < kAccounts; ++at) {
    by_mget ? pipeline.back().push_back(account(at)) : pipeline.push_back({"GET", account(at)});
  }
  if (!by_mget) pipeline.push_back({"EXEC"});

  std::string encoded;
  std::string reply;
  for (const Arguments& words : pipeline) encoded += encode_command(words);
  redis.write(encoded);
  for (std::size_t count = 0; count < pipeline.size(); ++count) reply = redis.read();
  EXPECT_EQ(sum_of_reply(reply).value_or(kTotal), kTotal) << reply;
  return !reply.empty();
}

/// The accounts, and the processes and threads that use them.
class Bank {
 public:
  explicit Bank(std::string addresses)
      : addresses_(std::move(addresses)), client_(connect(addresses_, Mode::kAuto)) {
    const auto open_accounts = [](Transaction& transaction) {
      for (unsigned at = 0; at < kAccounts; ++at) {
        transaction.put(account(at), std::to_string(kOpeningBalance));
      }
      for (unsigned at = 0; at < scaled(kFillerKeys, 300); ++at) {
        transaction.put(std::to_string(at), "filler");
      }
    };
    EXPECT_TRUE(eventually([&] { return client_.transact(open_accounts).has_value(); }));
    for (unsigned at = 0; at < kNativeTellers; ++at) {
      commands_.push_back(role("teller", {addresses_, std::to_string(at)}));
    }
    for (unsigned at = 0; at < kGateways; ++at) {
      const std::string port = fixed_host_and_port();
      commands_.push_back({command("nessie"), "gateway", addresses_, "--resp", port, "--wait=sleep",
                           "--mode", at == 0 ? "client" : "auto"});
      redis_tellers_.emplace_back(run_redis_teller, port, kNativeTellers + at);
    }
    for (const Arguments& words : commands_) clients_.push_back(std::make_unique<Process>(words));
  }

  /// In each round it kills a client, and calls `disturb`, while a dump may be under way. Then it
  /// takes a dump that must succeed.
  void run(unsigned rounds, const std::function<void(unsigned round)>& disturb) {
    if (const char* const chosen = std::getenv("ROCKET_TEST_SEEDS")) {
      rounds = static_cast<unsigned>(must(rocketnet::parse_count(chosen)));
    }
    for (unsigned round = 0; round < rounds && !testing::Test::HasFailure(); ++round) {
      ASSERT_TRUE(all_tellers_advance()) << "round " << round;
      Process disturbed({command("nessie"), "dump", addresses_});
      std::this_thread::sleep_for(1ms * (std::random_device{}() % 100));
      const std::size_t victim = round % clients_.size();
      clients_[victim]->kill();
      disturb(round);
      clients_[victim] = std::make_unique<Process>(commands_[victim]);
      if (disturbed.wait() == 0) check_dump(disturbed.output());

      ASSERT_TRUE(all_tellers_advance()) << "round " << round;
      const rocket::test::Outcome dumped = nessie_command({"dump", addresses_});
      ASSERT_EQ(dumped.status, 0) << dumped.errors;
      check_dump(dumped.output);
    }
    redis_tellers_.clear();
    clients_.clear();
    EXPECT_EQ(must(read_sum(client_)), kTotal);
  }

 private:
  static void run_redis_teller(const std::stop_token& stop, const std::string& port,
                               unsigned teller) {
    std::mt19937_64 random(std::random_device{}());
    while (!stop.stop_requested()) {
      try {
        RawClient redis(port);
        while (!stop.stop_requested() && act_as_redis_teller(redis, teller, random)) {
          std::this_thread::sleep_for(200us);
        }
      } catch (const rocketnet::Exception&) {
        // The gateway has yet to listen again.
      }
      std::this_thread::sleep_for(10ms);
    }
  }

  testing::AssertionResult all_tellers_advance() {
    for (unsigned teller = 0; teller < clients_.size(); ++teller) {
      std::optional<std::int64_t> first;
      const bool advanced = eventually([&] {
        std::this_thread::sleep_for(5ms);
        const Result<std::string> text = client_.get(counter(teller));
        if (text && !first) first = std::stoll(*text);
        return !clients_[teller]->running() || (text && std::stoll(*text) >= *first + 3);
      });
      if (advanced && clients_[teller]->running()) continue;
      return testing::AssertionFailure()
             << "teller " << teller << (advanced ? " ended" : " is stuck") << ":\n"
             << clients_[teller]->errors();
    }
    return testing::AssertionSuccess();
  }

  static void check_dump(const std::string& dump) {
    NodeOptions options = node_options(fresh_address("shm"));
    options.keys = kFillerKeys;
    const Node scratch = must(Node::start(options));
    const auto restored = rocket::test::run(
        {command("nessie"), "restore", scratch.addresses().front(), "--schemes", "default"}, dump);
    ASSERT_EQ(restored.status, 0) << restored.errors;
    Client client = connect(scratch);
    EXPECT_EQ(must(read_sum(client)), kTotal) << "in a dump";
    EXPECT_GT(totals(client).keys, scaled(kFillerKeys, 300));
  }

  const std::string addresses_;
  Client client_;
  std::vector<Arguments> commands_;
  std::vector<std::unique_ptr<Process>> clients_;  ///< By teller: itself, or its gateway.
  std::vector<std::jthread> redis_tellers_;
};

TEST(Transfers, KeepTheirSumWhereClientsWriteForThemselves) {
  const auto peers = fixed_addresses("shm", 3);
  std::vector<std::unique_ptr<Process>> nodes;
  for (const std::string& peer : peers) {
    nodes.push_back(serve(peer, peers, {"--memory", "32M", "--keys", "4000", "--wait=sleep"}));
  }
  // A node of such a store cannot die without its keys, so it is only held up.
  Bank(peers[0]).run(scaled(3, 1), [&](unsigned round) {
    nodes[round % nodes.size()]->stop();
    std::this_thread::sleep_for(50ms);
    nodes[round % nodes.size()]->resume();
  });
}

TEST(Transfers, KeepTheirSumWhileNodesWithDataDirectoriesAreKilled) {
  const TempDir folder;
  const auto peers = fixed_addresses("tcp", 3);
  const auto start = [&](unsigned node) {
    return serve(peers[node], peers,
                 {"--memory", "32M", "--keys", "4000", "--wait=sleep", "--data-dir",
                  folder.path(std::to_string(node))});
  };
  std::array nodes{start(0), start(1), start(2)};
  // The first node coordinates most of the transactions, and the last none across nodes.
  Bank(peers[1]).run(scaled(3, 1), [&](unsigned round) {
    const std::vector<unsigned> victims[] = {{0}, {1}, {0, 1, 2}, {2}, {0}};
    for (const unsigned node : victims[round % 5]) nodes[node]->kill();
    for (const unsigned node : victims[round % 5]) nodes[node] = start(node);
  });
}

TEST(Transfers, KeepTheirSumWhileSparesReplaceKilledNodes) {
  ROCKET_NEEDS_ETCD();
  Store store("tcp", {.data = 3, .redundant = 1, .spares = 1, .schemes = {Scheme::replicated(2)}});
  Bank(store.addresses()).run(1, [&](unsigned round) {
    const unsigned role = std::array{0U, 1U, 0U, 2U, 3U}[round % 5];
    const internal::ClusterConfig before = store.config();
    store.kill({role});
    store.await_successor(role, before);
    store.restart_dead();
    store.await_whole();
  });
}

TEST(Transfers, KeepTheirSumWhenAllNodesWithEtcdAreKilledAtOnce) {
  ROCKET_NEEDS_ETCD();
  Store store(
      "tcp",
      {.data = 2, .redundant = 1, .spares = 0, .schemes = {Scheme::coded(2, 1)}, .durable = true});
  Bank(store.addresses()).run(1, [&](unsigned /*round*/) {
    store.kill({0, 1, 2});
    store.restart_dead();
    store.await_whole();
  });
}

TEST(Transfers, KeepTheirSumWhileTheStoreIsResized) {
  ROCKET_NEEDS_ETCD();
  Store store("tcp", {.data = 2, .redundant = 1, .spares = 1, .schemes = {Scheme::replicated(2)}});
  Bank(store.addresses()).run(1, [&](unsigned round) {
    must(store.client().resize(round % 2 == 0 ? 3 : 2));
    must(store.client().await_resize(kTimeout));
  });
}

TEST(TransactionsWithEtcd, KeepEachKeysSchemeAndConflictWithAMove) {
  ROCKET_NEEDS_ETCD();
  constexpr Scheme kRep2 = Scheme::replicated(2);
  Store store("tcp", {.data = 2, .redundant = 1, .spares = 0, .schemes = {kRep2}});
  Client& client = store.client();
  const auto scheme_of = [&](const char* key) {
    return to_string(must(client.run(Operation::inspect(key))).scheme);
  };
  for (const char* const key : {"moved", "stays", "to move"}) {
    must(client.run(Operation::put(key, "0").with_scheme({})));
  }
  int runs = 0;
  ASSERT_OK(client.transact([&](Transaction& transaction) {
    for (const char* const key : {"moved", "stays", "new"}) must(transaction.increment(key));
    must(transaction.run(Operation::move("to move", kRep2)));
    if (++runs == 1) must(client.move("moved", kRep2));
  }));
  EXPECT_EQ(runs, 2);
  for (const char* const key : {"moved", "new", "to move"}) EXPECT_EQ(scheme_of(key), "rep:2");
  EXPECT_EQ(scheme_of("stays"), "none");

  const std::string dump = nessie_command({"dump", store.addresses()}).output;
  for (const auto& [rule, scheme] : {std::pair("auto", "rep:2"), std::pair("keep", "none")}) {
    EXPECT_EQ(
        run({command("nessie"), "restore", store.addresses(), "--schemes", rule}, dump).status, 0);
    EXPECT_EQ(scheme_of("stays"), scheme);
  }
}

TEST(TransactionsWithEtcd, GiveATablesKeysItsSchemeAsDoesARestore) {
  ROCKET_NEEDS_ETCD();
  constexpr Scheme kRep2 = Scheme::replicated(2);
  Store store("tcp", {.data = 1, .redundant = 1, .spares = 0, .schemes = {kRep2}});
  Client& client = store.client();
  const auto put = [&](const char* table, const char* key, std::optional<Scheme> scheme) {
    Operation operation = Operation::put(key, "v").in_table(table);
    operation.scheme = scheme;
    return client.transact([&](Transaction& transaction) { transaction.run({&operation, 1}); });
  };
  const auto scheme_of = [&](const char* table) {
    return must(client.table(table).run(Operation::inspect("z"))).scheme;
  };
  must(put("plain", "a", Scheme()).and_then([&] { return put("plain", "z", {}); }));
  EXPECT_ERROR(put("plain", "b", kRep2), Errc::kInvalidArgument, "scheme of its first put");
  EXPECT_EQ(scheme_of("plain"), Scheme());
  const std::string dump = nessie_command({"dump", store.addresses()}).output;
  const auto restore = [&](const char* rule) {
    return run({command("nessie"), "restore", store.addresses(), "--schemes", rule}, dump).status;
  };
  must(client.drop_table("plain"));
  EXPECT_EQ(restore("auto"), 0);
  EXPECT_EQ(scheme_of("plain"), kRep2);
  EXPECT_EQ(restore("keep"), 2);
  // This client still has the record of the table that another drops.
  must(store.connect(Mode::kAuto).drop_table("plain"));
  const auto read = [rest = std::string_view(dump)](MutableBytes into) mutable {
    const std::size_t count = rest.copy(reinterpret_cast<char*>(into.data()), into.size());
    rest.remove_prefix(count);
    return Result<std::size_t>(count);
  };
  must(client.restore({.read = read, .schemes = RestoredSchemes::kKeep}));
  EXPECT_EQ(scheme_of("plain"), Scheme());
}

TEST(TransactionsWithEtcd, KeepALostEntryLostAsItMoves) {
  ROCKET_NEEDS_ETCD();
  using enum internal::StepHead::Action;
  Store store("tcp", {.data = 1, .redundant = 1, .spares = 1, .schemes = {Scheme::replicated(2)}});
  Client& client = store.client();
  must(client.table("plain").put("z", "v"));

  // The steps with which a meganode takes in an entry whose value is lost.
  const auto engines = must(internal::EnginePool::connect(store.addresses(), client_options()));
  const internal::MeganodeId id =
      must(await_table_task(*engines, [](internal::Context& context,
                                         internal::TableRunner& tables) {
        return tables.refresh("plain", context.deadline());
      }))->id_of(0);
  const auto send = [&](const std::string& steps) {
    const auto engine = engines->take();
    return engine->await(send_steps(engine->cluster(), steps));
  };
  const std::int64_t never = kNever.time_since_epoch().count();
  std::string steps;
  internal::TransactionStep{
      {0, 7, never, 0, 0, internal::kNoSchemeGiven, kMoveInLost}, internal::entry_key(id, "m"), {}}
      .append_to(steps);
  EXPECT_ERROR(send(steps), Errc::kInvalidArgument);
  internal::TransactionStep{{0, 8, never, 0, 0, internal::kNoSchemeGiven, kPut},
                            internal::meganode_record_key(id),
                            internal::MeganodeRecord{"plain", "", std::nullopt}.encode()}
      .append_to(steps);
  ASSERT_OK(send(steps));
  const internal::ClusterConfig before = store.config();
  store.kill({0});
  store.await_successor(0, before);
  EXPECT_ERROR(client.table("plain").get("m"), Errc::kLost);
  internal::RangeDigest digest;
  digest.add(7);
  steps.clear();
  append_range_check(steps, id, "b", "y", digest);
  ASSERT_OK(send(steps));
  EXPECT_ERROR(client.transact([](Transaction& transaction) {
    for (const Result<TableEntry>& entry : transaction.table("plain").range()) (void)entry;
  }),
               Errc::kLost);
  const rocket::test::Outcome partial = nessie_command({"dump", store.addresses()});
  EXPECT_CONTAINS(partial.errors, "lost keys");
  EXPECT_CONTAINS(partial.output, "plainz");
}

}  // namespace
}  // namespace nessie::test
