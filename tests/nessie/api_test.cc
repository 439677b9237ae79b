// The client library, used in the ways that are easiest to get wrong.

#include <poll.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "nessie/rig.h"
#include "support/logs.h"

namespace nessie::test {
namespace {

class NessieApi : public TransportTest {};

TEST_P(NessieApi, AnExceptionFromACallbackLeavesPollAndLosesNoOperation) {
  const Node node = must(Node::start(node_options(fresh_address())));
  Client client = connect(node);
  must(client.put("key", "value"));
  rocketnet::Worker worker;
  Session session = client.session(worker);
  std::vector<Operation> reads(3, Operation::inspect("key"));
  std::size_t called = 0;
  for (Operation& read : reads) {
    must(session.start(read, [&](Operation&) {
      if (++called == 2) throw std::logic_error("from a callback");
    }));
  }
  std::size_t thrown = 0;
  while (called < reads.size()) {
    try {
      session.poll(10ms);
    } catch (const std::logic_error&) {
      ++thrown;
    }
  }
  EXPECT_EQ(thrown, 1);
  ASSERT_EQ(session.open(), 0);
  must(session.start(reads[0], [&](Operation&) { ++called; }));
  while (session.open() > 0) session.poll(10ms);
  EXPECT_EQ(called, 4);
}

TEST(NessieOperation, HasNotSucceededBeforeItHasRun) {
  EXPECT_ERROR(Operation::put("key", "value").result, Errc::kInvalidArgument, "not been run");
}

TEST_P(NessieApi, AFieldThatAnOperationCannotHonourIsRefused) {
  const Node node = must(Node::start(node_options(fresh_address())));
  std::string text;
  std::array<std::byte, 8> buffer{};
  const auto with = [](Operation operation, auto field, auto value) {
    operation.*field = value;
    return operation;
  };
  const Operation get = Operation::get("key", text);
  const Operation put = Operation::put("key", "2");
  const Operation erase = Operation::erase("key");
  const std::vector<std::pair<Operation, std::string>> cases{
      {get.if_absent(), "condition"},
      {get.if_version(1), "condition"},
      {Operation::inspect("key").if_version(1), "condition"},
      {with(get, &Operation::expiry, expires_in(1h)), "expiry"},
      {with(erase, &Operation::expiry, expires_in(1h)), "expiry"},
      {with(get, &Operation::buffer, MutableBytes(buffer)), "destination"},
      {with(put, &Operation::text, &text), "destination"},
      {with(put, &Operation::delta, 1), "delta"},
      {with(put, &Operation::version, Version{1}), "if_version"},
      {with(erase, &Operation::value, "1"), "value"},
      {erase.with_scheme(Scheme()), "scheme"}};
  for (const Mode mode : {Mode::kClient, Mode::kServer}) {
    Client client = connect(node, mode);
    must(client.put("key", "1"));
    for (const auto& [operation, field] : cases) {
      EXPECT_ERROR(client.run(operation), Errc::kInvalidArgument, field) << field;
    }
    EXPECT_EQ(client.get("key").value_or("absent"), "1");
  }
}

TEST_P(NessieApi, AnIncrementTakesAnExpiry) {
  const Node node = must(Node::start(node_options(fresh_address())));
  for (const Mode mode : kModes) {
    Operation add = Operation::increment("count", 1);
    add.expiry = expires_in(1h * (1 + static_cast<int>(mode)));
    EXPECT_EQ(must(connect(node, mode).run(add)).expiry, add.expiry);
  }
}

TEST_P(NessieApi, AWriteCanKeepTheExpiry) {
  const Node node = must(Node::start(node_options(fresh_address())));
  for (const Mode mode : kModes) {
    Client client = connect(node, mode);
    expect_expiries_kept(client, fmt::format("in mode {}", static_cast<int>(mode)));
  }
}

/// One round of another event loop.
void wait_in_another_loop(rocketnet::Worker& worker, std::chrono::milliseconds timeout) {
  if (!worker.arm()) return;
  pollfd ready{.fd = worker.descriptor(), .events = POLLIN, .revents = 0};
  ::poll(&ready, 1, static_cast<int>(timeout.count()));
}

TEST_P(NessieApi, TheWorkerDrivesItsSessions) {
  const Node node = must(Node::start(node_options(fresh_address())));
  for (const Mode mode : kModes) {
    Client client = connect(node, mode);
    rocketnet::Worker worker;
    Session writer = client.session(worker);
    Session reader = client.session(worker);
    const std::string written = std::to_string(static_cast<int>(mode));
    std::string read;
    Operation put = Operation::put("key", written);
    Operation get = Operation::get("key", read);
    bool done = false;
    ASSERT_OK(writer.start(
        put, [&](Operation&) { must(reader.start(get, [&](Operation&) { done = true; })); }));
    ASSERT_OK(worker.poll_until([&] { return done; }, kTimeout));
    EXPECT_EQ(read, written);
    writer.close();
    EXPECT_OK(worker.poll_until([&] { return writer.closed(); }, kTimeout));
  }
}

TEST_P(NessieApi, StartingAnOperationWakesAnotherEventLoop) {
  const Node node = must(Node::start(node_options(fresh_address())));
  Client client = connect(node);
  rocketnet::Worker worker;
  Session session = client.session(worker);
  while (!worker.arm()) continue;
  Operation put = Operation::put("key", "value");
  ASSERT_OK(session.start(put, {}));
  pollfd ready{.fd = worker.descriptor(), .events = POLLIN, .revents = 0};
  EXPECT_EQ(::poll(&ready, 1, 0), 1);
  const auto deadline = Clock::now() + kTimeout;
  while (session.open() > 0 && Clock::now() < deadline) wait_in_another_loop(worker, 1s);
  EXPECT_OK(put.result);
}

TEST_P(NessieApi, ATimeoutIsOnTimeInAnotherEventLoop) {
  const std::string address = fixed_addresses(scheme(), 1).front();
  const auto node = serve(address);
  ClientOptions options = client_options(Mode::kServer);
  options.timeout = 50ms;
  std::optional<Client> client;
  ASSERT_TRUE(eventually([&] {
    return Client::connect(address, options)
        .map([&](Client made) { client = std::move(made); })
        .has_value();
  }));
  rocketnet::Worker worker;
  Session session = client->session(worker);
  Operation put = Operation::put("key", "value");
  const auto run = [&] {
    const auto started = Clock::now();
    must(session.start(put, {}));
    for (session.poll(); session.open() > 0; session.poll()) wait_in_another_loop(worker, 5s);
    return Clock::now() - started;
  };
  ASSERT_TRUE(eventually([&] { return run() >= 0s && put.result; }));
  node->stop();
  // The worker's own timer fires every 500 ms. The median allows for a busy machine.
  std::array<Duration, 5> taken{};
  for (Duration& time : taken) {
    time = run();
    EXPECT_ERROR(put.result, Errc::kTimeout);
  }
  node->resume();
  std::ranges::sort(taken);
  EXPECT_GE(taken[0], 50ms);
  EXPECT_LT(taken[2], 250ms);
}

TEST_P(NessieApi, ASessionClosesWithoutWaiting) {
  const Node node = must(Node::start(node_options(fresh_address())));
  Client client = connect(node);
  rocketnet::Worker worker;
  Session session = client.session(worker);
  Operation put = Operation::put("key", "value");
  must(session.start(put, {}));
  session.close();
  EXPECT_FALSE(session.closed());
  EXPECT_ERROR(session.start(put, {}), Errc::kClosed);
  while (!session.closed()) session.poll(10ms);
  EXPECT_OK(put.result);
  EXPECT_TRUE(eventually([&] { return totals(client).leased_bytes == 0; }));
  EXPECT_OK(client.ping());
}

/// ADDRESS: forks, and has the child use the parent's client and session, and destroy them.
ROCKET_ROLE(nessie_forker) {
  std::optional client = connect(arguments.at(0));
  rocketnet::Worker worker;
  std::optional session = client->session(worker);
  must(client->put("before", "parent"));
  const pid_t child = ::fork();
  if (child == 0) {
    ::alarm(20);
    Operation put = Operation::put("inherited", "child");
    const bool refused =
        failed_with(client->run(put), Errc::kInvalidArgument, "Client::connect") &&
        failed_with(client->scan(0), Errc::kInvalidArgument, "fork") &&
        failed_with(client->status().at(0).statistics, Errc::kInvalidArgument, "fork") &&
        failed_with(session->start(put, {}), Errc::kInvalidArgument, "fork");
    session.reset();
    client.reset();
#ifndef __SANITIZE_THREAD__  // It cannot follow a thread that a child starts.
    must(connect(arguments.at(0)).put("own", "child"));
#endif
    ::_exit(refused ? 0 : 1);
  }
  int status = 0;
  if (::waitpid(child, &status, 0) != child || status != 0) return 1;
  must(client->put("after", "parent"));
  return must(client->get("before")) == "parent" ? 0 : 2;
}

TEST_P(NessieApi, AChildOfForkIsToldToConnectAndTheParentIsUnharmed) {
  const Node node = must(Node::start(node_options(fresh_address())));
  const auto outcome = run(role("nessie_forker", {node.addresses().front()}));
  ASSERT_EQ(outcome.status, 0) << outcome.errors;
  Client client = connect(node);
  EXPECT_EQ(must(client.get("after")), "parent");
  EXPECT_EQ(must(client.get("own")), "child");
  EXPECT_ERROR(client.get("inherited"), Errc::kNotFound);
}

ROCKET_TEST_ON(NessieApi, "shm", "tcp");

/// Lets this process map only `bytes` more than it has.
void limit_growth(std::size_t bytes) {
  const std::size_t pages = std::stoul(read_file("/proc/self/statm"));
  const rlimit limit{pages * ::getpagesize() + bytes, RLIM_INFINITY};
  if (::setrlimit(RLIMIT_AS, &limit) != 0) throw std::runtime_error("cannot limit the memory");
}

/// ADDRESS MODE: prints what becomes of operations on a value that it has no memory for.
ROCKET_ROLE(nessie_short_of_memory) {
  Client client = connect(arguments.at(0), kModes.at(std::stoul(arguments.at(1))));
  limit_growth(8 * kMiB);
  const bool refused = failed_with(client.get("large"), Errc::kNoMemory, "allocate");
  const auto rewritten = client.run(Operation::expire("large", kNever));
  const bool honest = rewritten || failed_with(rewritten, Errc::kNoMemory, "allocate");
  return refused && honest && client.get("small") == "value" ? 0 : 1;
}

TEST(NessieShortage, AValueThatCannotBeAllocatedIsAnError) {
  if (scaled(0, 1) == 1) GTEST_SKIP() << "a sanitizer does not let an allocation fail";
  NodeOptions options = node_options(fresh_address("tcp"));
  options.memory_bytes = 256 * kMiB;
  const Node node = must(Node::start(options));
  Client client = connect(node);
  const std::string large(70 * kMiB, 'v');  // More than any arena of malloc has in reserve.
  must(client.put("large", large));
  must(client.put("small", "value"));
  for (const char* mode : {"0", "2"}) {
    const auto outcome = run(role("nessie_short_of_memory", {node.addresses().front(), mode}));
    EXPECT_EQ(outcome.status, 0) << mode << ": " << outcome.errors;
  }
  EXPECT_TRUE(must(client.get("large")) == large);
}

/// ADDRESS: connects where a thread's stack cannot be mapped.
ROCKET_ROLE(nessie_short_of_threads) {
  pthread_attr_t huge;
  ::pthread_attr_init(&huge);
  ::pthread_attr_setstacksize(&huge, std::size_t{1} << 50);
  ::pthread_setattr_default_np(&huge);
  return failed_with(Client::connect(arguments.at(0), client_options()), Errc::kLimit, "thread")
             ? 0
             : 1;
}

TEST(NessieShortage, ConnectReturnsAnErrorIfAThreadCannotStart) {
  if (scaled(0, 1) == 1) GTEST_SKIP() << "a sanitizer chooses the stacks itself";
  const Node node = must(Node::start(node_options(fresh_address("tcp"))));
  const auto outcome = run(role("nessie_short_of_threads", {node.addresses().front()}));
  EXPECT_EQ(outcome.status, 0) << outcome.errors;
}

TEST(NessieConnect, TheTimeoutCoversTheFirstConnection) {
  const std::string address = fixed_addresses("tcp", 1).front();
  const auto node = serve(address);
  node->stop();
  ClientOptions options = client_options();
  options.timeout = 100ms;
  options.network.hello_timeout = 20s;
  const auto begun = Clock::now();
  EXPECT_ERROR(Client::connect(address, options), Errc::kTimeout);
  EXPECT_LT(Clock::now() - begun, options.network.hello_timeout);
}

TEST(NessieConnect, AddressesOfDifferentStoresAreRefused) {
  NodeOptions options = node_options(fresh_address("tcp"));
  const Node other = must(Node::start(options));
  options.listen.push_back(fresh_address("shm"));
  const Node node = must(Node::start(options));
  const std::string& address = node.addresses().front();
  EXPECT_OK(Client::connect(address + "," + node.addresses().back(), client_options()));
  // A node that is slow to answer is passed over, as one that is down must be.
  EXPECT_TRUE(eventually(
      [&] {
        return failed_with(
            Client::connect(other.addresses().front() + "," + address, client_options()),
            Errc::kProtocol, "different stores");
      },
      {}, 10s));
}

TEST(NessieConnect, AClientKeepsToTheStoreOfOneName) {
  NodeOptions options = node_options(fresh_address("shm"));
  options.cluster.name = "orders";
  std::optional node = must(Node::start(options));
  const std::string address = node->addresses().front();
  ClientOptions named = client_options();
  named.store = "carts";
  EXPECT_ERROR(Client::connect(address, named), Errc::kProtocol, "the store \"orders\"");
  named.store = "orders";
  EXPECT_OK(Client::connect(address, named));
  Client client = connect(address);
  EXPECT_EQ(client.store_name(), "orders");

  node.reset();
  options.cluster.name = "carts";
  node = must(Node::start(options));
  EXPECT_TRUE(eventually(
      [&] { return failed_with(client.get("key"), Errc::kProtocol, "the store \"carts\""); }));
}

TEST(NessieConnect, AClientThatWasGivenTlsFollowsNoAddressWithoutIt) {
  const LogCapture quiet;
  const auto clear = fixed_addresses("tcp", 2);
  const auto encrypted = fixed_addresses("tls", 2);
  const auto connect_with = [&](const std::vector<std::string>& peers) {
    std::vector<Node> nodes;
    for (unsigned number = 0; number < 2; ++number) {
      NodeOptions options = node_options(clear[number], peers);
      options.listen.push_back(encrypted[number]);
      nodes.push_back(must(Node::start(options)));
    }
    ClientOptions options = client_options();
    options.network.tls.name = "localhost";
    return Client::connect(encrypted[0], options).and_then([&](Client client) {
      return client.put(key_at(1, peers), "secret");
    });
  };
  EXPECT_ERROR(connect_with(clear), Errc::kDenied, clear[1]);
  EXPECT_OK(connect_with({clear[0] + "|" + encrypted[0], clear[1] + "|" + encrypted[1]}));
}

}  // namespace
}  // namespace nessie::test
