// Nessie's parts of the soak. Each client writes keys of its own and reads everyone's, and checks
// what it reads against a ledger of the writes that were begun, acknowledged and refused.

#include <fmt/core.h>

#include "nessie/rig.h"
#include "rocketnet/address.h"
#include "soak/client.h"
#include "soak/stage.h"
#include "support/etcd_server.h"

namespace rocket::soak {
namespace store {
namespace {

using namespace std::chrono_literals;
using nessie::Errc;
using nessie::Operation;
using rocketnet::must;

constexpr unsigned kMaxClients = 8;
constexpr unsigned kKeysEach = 32;
constexpr unsigned kKeys = kMaxClients * kKeysEach;
constexpr std::size_t kMaxValue = 100'000;
const std::string kCounter = "counter";

enum class Verdict : std::uint8_t { kInDoubt, kDone, kRefused };

/// A key's writes are numbered from 1.
struct History {
  Count begun;
  Count acknowledged;
  std::array<std::atomic<Verdict>, 1024> verdicts;

  std::atomic<Verdict>& verdict(std::uint64_t write) {
    return verdicts.at(write % verdicts.size());
  }

  /// Whether a read that began after write `floor` was acknowledged may find `write`. One that is
  /// in doubt may take effect at any later time.
  bool allows(std::uint64_t write, std::uint64_t floor) {
    if (write == floor) return true;
    if (write == 0 || write > begun || write + verdicts.size() <= begun) return false;
    return write > floor ? verdict(write) != Verdict::kRefused
                         : verdict(write) == Verdict::kInDoubt;
  }
};

struct Ledger {
  std::array<History, kKeys> keys;
  Count increments_begun;
  Count increments_done;
  std::array<Count, kMaxClients> writes;
  Count reads;
  Count unavailable;
};

std::string key_name(unsigned key) { return fmt::format("key {}", key); }

/// Most keys are never erased, so that nothing can excuse their absence.
bool erases(unsigned key, std::uint64_t write) {
  return write == 0 || (key % 4 == 0 && write % 3 == 0);
}

/// Runs an operation through the library, or as a Redis command.
using Runner = std::function<nessie::Result<nessie::Outcome>(const Operation&)>;

nessie::Result<nessie::Outcome> run_by_redis(RedisLink& link, const Operation& operation) {
  using nessie::Verb;
  const std::string key(operation.key);
  const std::string reply = link.call(operation.verb == Verb::kGet     ? Arguments{"GET", key}
                                      : operation.verb == Verb::kErase ? Arguments{"DEL", key}
                                      : operation.verb == Verb::kIncrement
                                          ? Arguments{"INCR", key}
                                          : Arguments{"SET", key, std::string(operation.value)});
  if (reply.empty() || reply[0] == '-') return rocketnet::fail(Errc::kTimeout, reply);
  if (reply == "$-1\r\n") return rocketnet::fail(Errc::kNotFound, "absent");
  if (operation.text != nullptr) *operation.text = bulk_after(reply);
  return nessie::Outcome{.number = reply[0] == ':' ? std::stoll(reply.substr(1)) : 0};
}

class Checker {
 public:
  Checker(Ledger& ledger, Runner run) : ledger_(ledger), run_(std::move(run)) {}

  void write(unsigned key) {
    History& history = ledger_.keys.at(key);
    const std::uint64_t write = history.begun + 1;
    history.verdict(write) = Verdict::kInDoubt;
    history.begun = write;
    const std::string name = key_name(key);
    const std::string value = content(key, write, kMaxValue);
    nessie::Result<nessie::Outcome> result;
    if (write != 2 || !injects("loss")) {
      result = run_(erases(key, write) ? Operation::erase(name) : Operation::put(name, value));
    }
    if (answered(result)) {
      history.acknowledged = write;
      history.verdict(write) = Verdict::kDone;
      ++ledger_.writes.at(key / kKeysEach);
    } else if (result.error().code() != Errc::kTimeout) {
      history.verdict(write) = Verdict::kRefused;
    }
  }

  /// Returns what is wrong with the key's value, if anything; and none if it is unavailable.
  std::optional<std::string> read(unsigned key) {
    History& history = ledger_.keys.at(key);
    const std::uint64_t floor = history.acknowledged;
    std::string value;
    const auto result = run_(Operation::get(key_name(key), value));
    if (!answered(result)) return std::nullopt;
    ++ledger_.reads;
    if (result) {
      const std::uint64_t found = check_content(value, key, kMaxValue);
      if (history.allows(found, floor)) return "";
      return fmt::format("key {} has write {}, though {} was acknowledged", key, found, floor);
    }
    for (std::uint64_t write = 0; write <= history.begun; ++write) {
      if (erases(key, write) && history.allows(write, floor)) return "";
    }
    return fmt::format("key {} is absent, though write {} was acknowledged", key, floor);
  }

  void count() {
    const std::uint64_t least = ledger_.increments_done + 1;
    ++ledger_.increments_begun;
    const auto result = run_(Operation::increment(kCounter, 1));
    if (!answered(result)) return;
    ++ledger_.increments_done;
    const auto sum = static_cast<std::uint64_t>(must(result).number);
    if (const std::uint64_t most = ledger_.increments_begun; sum < least || sum > most) {
      broken(fmt::format("the counter is {}, and should be from {} to {}", sum, least, most));
    }
  }

 private:
  /// The store is never near full, so it has no reason to refuse but a node that is away.
  bool answered(const nessie::Result<nessie::Outcome>& result) {
    if (result || result.error().code() == Errc::kNotFound) return true;
    if (result.error().code() != Errc::kTimeout && result.error().code() != Errc::kPeerLost) {
      broken(std::string(result.error().message()));
    }
    ++ledger_.unavailable;
    return false;
  }

  Ledger& ledger_;
  Runner run_;
};

nessie::Client connect(const std::string& address, nessie::Mode mode) {
  const nessie::ClientOptions options{.mode = mode,
                                      .shortcut = false,
                                      .cache_bytes = rocketnet::kMiB / 2,
                                      .network = client_network()};
  return persist([&] { return nessie::Client::connect(address, options); });
}

/// LEDGER NUMBER ADDRESS [SCHEME]. An address with no "://" is a Redis port.
ROCKET_ROLE(store_client) {
  const unsigned number = std::stoi(arguments.at(1));
  const std::string& address = arguments.at(2);
  RedisLink link(address);
  std::optional<nessie::Client> client;
  if (address.find("://") != std::string::npos) {
    client = connect(address, nessie::test::kModes.at(number % nessie::test::kModes.size()));
  }
  Checker checker(open_ledger<Ledger>(arguments.at(0)), [&](Operation operation) {
    if (!client) return run_by_redis(link, operation);
    if (arguments.size() > 3 && operation.verb == nessie::Verb::kPut) {
      operation = operation.with_scheme(must(nessie::parse_scheme(arguments[3])));
    }
    return client->run(operation);
  });
  announce_ready();
  for (sim::Random random(::getpid());; pace(150ms)) {
    checker.write(number * kKeysEach + static_cast<unsigned>(random.below(kKeysEach)));
    checker.count();
    for (int i = 0; i < 3; ++i) {
      const std::string wrong =
          checker.read(static_cast<unsigned>(random.below(kKeys))).value_or("");
      if (!wrong.empty()) broken(wrong);
    }
  }
}

/// A store's clients, and what is checked once the killing has ended.
class Audience {
 public:
  explicit Audience(Stage& stage)
      : stage_(stage), ledger_(open_ledger<Ledger>(stage.path("ledger"))) {}

  void add(const std::string& name, Fate fate, Arguments words) {
    words.insert(words.begin(), {stage_.path("ledger"), std::to_string(clients_++)});
    stage_.add_client(name, test::role("store_client", words), fate);
  }

  void audit(nessie::Client& client) {
    for (unsigned number = 0; number < clients_; ++number) {
      const Count& writes = ledger_.writes.at(number);
      stage_.await(fmt::format("client {} to write again", number),
                   [&, before = writes.load()] { return writes > before; });
    }
    stage_.kill_clients();
    Checker checker(ledger_, [&](const Operation& operation) { return client.run(operation); });
    std::uint64_t writes = 0;
    for (const Count& each : ledger_.writes) writes += each;
    for (unsigned key = 0; key < kKeys; ++key) {
      std::optional<std::string> wrong;
      stage_.await("an answer for " + key_name(key),
                   [&] { return (wrong = checker.read(key)).has_value(); });
      EXPECT_EQ(wrong, "");
    }
    stage_.note(fmt::format("{} writes, {} increments and {} reads checked; {} unavailable", writes,
                            ledger_.increments_done.load(), ledger_.reads.load(),
                            ledger_.unavailable.load()));

    stage_.await("the memory of killed clients and erased keys to come back", [&] {
      for (unsigned key = 0; key < kKeys; ++key) (void)client.erase(key_name(key));
      (void)client.erase(kCounter);
      return nessie::test::totals(client).entries == 0;
    });
  }

 private:
  Stage& stage_;
  Ledger& ledger_;
  unsigned clients_ = 0;
};

/// A node on tcp:// also offers TLS, since the nodes and clients that use only TLS insist on it.
std::string node_address(const std::string& scheme) {
  return scheme == "tcp" ? new_address("tcp") + "|" + new_address("tls") : new_address(scheme);
}

Arguments serve(const std::string& address, Arguments flags) {
  flags.insert(flags.begin(), {"serve", "--self", address, "--memory", "32M", "--no-shortcut"});
  for (const rocketnet::Endpoint& endpoint : must(rocketnet::parse_address(address))) {
    flags.insert(flags.end(), {"--listen", to_string(endpoint)});
  }
  return suite_command("nessie", flags);
}

/// Returns its Redis port.
std::string add_gateway(Stage& stage, const std::string& name, const std::string& store,
                        Fate fate) {
  std::string port = new_address("");
  stage.add_server(name,
                   suite_command("nessie", {"gateway", store, "--resp", port, "--no-shortcut",
                                            "--cache", "512k"}),
                   fate);
  return port;
}

/// How many nodes can be lost now. The spares count only once all are back.
unsigned tolerance(nessie::Client& client, std::size_t nodes) {
  const std::vector<nessie::NodeStatus> status = client.status();
  const auto is_ready = [](const nessie::NodeStatus& node) {
    return node.statistics && node.state == nessie::NodeState::kReady;
  };
  if (status.size() != nodes || !std::ranges::all_of(status, is_ready)) return 0;
  unsigned least = 2;
  for (const nessie::SchemeStatus& scheme : nessie::sum_schemes(status)) {
    if (scheme.scheme != nessie::Scheme{}) least = std::min(least, scheme.tolerance);
  }
  return least;
}

}  // namespace
}  // namespace store

void soak_nessie(Stage& stage) {
  const Arguments nodes{store::node_address("shm"), store::node_address("tcp"),
                        store::node_address("tls")};
  const std::string peers = fmt::format("{},{},{}", nodes[0], nodes[1], nodes[2]);
  const std::string own_port = new_address("");
  stage.add_server("shm node", store::serve(nodes[0], {"--peers", peers, "--resp", own_port}),
                   Fate::kSpared);
  stage.add_server("tcp node", store::serve(nodes[1], {"--peers", peers}), Fate::kSpared);
  stage.add_server("tls node", store::serve(nodes[2], {"--peers", peers}), Fate::kSpared);

  store::Audience audience(stage);
  audience.add("client-mode client", Fate::kKilled, {nodes[0]});
  audience.add("hybrid client", Fate::kKilled, {nodes[1]});
  audience.add("server-mode client", Fate::kKilled, {nodes[2]});
  audience.add("lasting client", Fate::kSpared, {peers});
  audience.add("node's Redis client", Fate::kKilled, {own_port});
  audience.add("Redis client", Fate::kKilled,
               {store::add_gateway(stage, "lasting gateway", peers, Fate::kSpared)});
  audience.add("lasting Redis client", Fate::kSpared,
               {store::add_gateway(stage, "gateway", peers, Fate::kKilled)});
  stage.play();
  nessie::Client client = store::connect(peers, nessie::Mode::kAuto);
  audience.audit(client);
}

void soak_resilient_nessie(Stage& stage) {
  constexpr std::size_t kNodes = 7;
  const rocket::test::EtcdServer etcd;
  std::string seeds;
  for (std::size_t node = 0; node < kNodes; ++node) {
    const std::string scheme = std::array{"shm", "tcp", "tls"}.at(node % 3);
    const std::string address = store::node_address(scheme);
    const bool lasts = node == 0 || node == 4;  // The first to come hold data, the next parities.
    stage.add_server(fmt::format("{} node {}", scheme, node),
                     store::serve(address, {"--etcd", etcd.url(), "--data-nodes", "3",
                                            "--redundant-nodes", "2", "--scheme", "srs:3,2"}),
                     lasts ? Fate::kSpared : Fate::kKilled);
    seeds += address + ",";
  }
  nessie::Client client = store::connect(seeds, nessie::Mode::kAuto);
  const auto is_whole = [&] { return store::tolerance(client, kNodes) == 2; };
  stage.await("the store to form", is_whole);
  rocketnet::must(client.create_scheme(nessie::Scheme::replicated(3)));

  store::Audience audience(stage);
  audience.add("srs:3,2 client", Fate::kKilled, {seeds, "srs:3,2"});
  audience.add("rep:3 client", Fate::kKilled, {seeds, "rep:3"});
  audience.add("lasting srs:3,2 client", Fate::kSpared, {seeds, "srs:3,2"});
  audience.add("lasting rep:3 client", Fate::kSpared, {seeds, "rep:3"});
  audience.add("Redis client", Fate::kKilled,
               {store::add_gateway(stage, "lasting gateway", seeds, Fate::kSpared)});
  // Writes wait while a node is away, so the store is given time to take some between losses.
  stage.limit_server_kills([&, rest_until = Clock::time_point()]() mutable {
    if (Clock::now() < rest_until) return 0U;
    const unsigned tolerance = store::tolerance(client, kNodes);
    if (tolerance == 0) rest_until = Clock::now() + std::chrono::seconds(6);
    return tolerance;
  });
  stage.play();
  stage.await("the store to be whole again", is_whole);
  audience.audit(client);
}

}  // namespace rocket::soak
