#include "tables/table_rig.h"

#include "memory/measured_node.h"

namespace nessie::test {
namespace {

constexpr unsigned kTableLoadKeys = 40;
constexpr Lengths kTableLoadLengths{0, 60, 700};

/// The errors that a node which is down may cause. Any other is a fault.
bool is_outage(const Error& error) {
  return error.code() == Errc::kPeerLost || error.code() == Errc::kTimeout;
}

void check_answer(const Result<Outcome>& result) {
  if (result || is_outage(result.error())) return;
  const Errc code = result.error().code();
  if (code != Errc::kNotFound && code != Errc::kExists) must(result);
}

}  // namespace

Contents numbered_contents(std::uint64_t first, std::uint64_t end, std::size_t bytes) {
  Contents contents;
  for (; first < end; ++first) {
    const std::string key = numbered_key(first);
    contents.emplace_hint(contents.end(), key, key)->second.resize(bytes, 'v');
  }
  return contents;
}

testing::AssertionResult has_exactly(const Table& table, const Contents& expected) {
  auto next = expected.begin();
  for (const Result<TableEntry>& entry : table.range()) {
    if (!entry) return testing::AssertionFailure() << entry.error().message();
    if (next == expected.end() || next->first != entry->key || next->second != entry->value) {
      return testing::AssertionFailure()
             << "entry " << std::distance(expected.begin(), next) << " is not as expected: "
             << testing::PrintToString(std::string(entry->key.substr(0, 64)));
    }
    ++next;
  }
  if (next == expected.end()) return testing::AssertionSuccess();
  return testing::AssertionFailure() << std::distance(next, expected.end()) << " keys are missing";
}

NodeStatistics table_totals(Client& client) {
  std::vector<NodeStatus> nodes;
  std::ignore = before_long([&] {
    nodes = client.status();
    return std::ranges::all_of(nodes, [](const auto& node) { return node.statistics.has_value(); });
  });
  NodeStatistics sum;
  for (const NodeStatus& node : nodes) internal::add_statistics(sum, must(node.statistics));
  return sum;
}

std::size_t nodes_with_entries(Client& client) {
  return static_cast<std::size_t>(std::ranges::count_if(
      client.status(),
      [](const NodeStatus& node) { return node.statistics && node.statistics->table_keys > 0; }));
}

bool before_long(const std::function<bool()>& condition) {
  return eventually([&] { return condition() || (std::this_thread::sleep_for(10ms), false); });
}

Client connect_to_peer(const std::string& address, Mode mode) {
  ClientOptions options = client_options(mode);
  options.network.tls.name = "localhost";
  return must(Client::connect(address, options));
}

PeerStore::PeerStore(const std::string& scheme, unsigned nodes, bool durable, Arguments flags)
    : addresses_(fixed_addresses(scheme, nodes)),
      durable_(durable),
      flags_(std::move(flags)),
      nodes_(nodes) {
  for (unsigned number = 0; number < nodes; ++number) start(number);
}

PeerStore::~PeerStore() {
  if (!testing::Test::HasFailure() && std::uncaught_exceptions() == 0) return;
  for (const auto& node : nodes_) {
    fmt::print("--- a node{}\n{}", node->running() ? "" : " (ended)", node->errors());
  }
}

void PeerStore::start(unsigned number) {
  Arguments flags = flags_;
  flags.insert(flags.end(), {"--wait=sleep", "--tls-name=localhost"});
  if (durable_) flags.insert(flags.end(), {"--data-dir", data_dirs_.path(std::to_string(number))});
  if (durable_ && std::ranges::count(flags, "--sync") == 0) flags.emplace_back("--sync=1s");
  nodes_.at(number) = serve(addresses_.at(number),
                            addresses_.size() > 1 ? addresses_ : std::vector<std::string>(), flags);
}

TableLoad::TableLoad(Connect connect, std::string table, std::optional<Scheme> scheme)
    : connect_(std::move(connect)), table_(std::move(table)) {
  for (unsigned number = 0; number < 3 * kTableLoadKeys; ++number) {
    anchors_.emplace(fmt::format("key {}/anchor {}", number % kTableLoadKeys, number),
                     random_bytes(number, number));
  }
  Client client = connect_(Mode::kAuto);
  must(client.table(table_).load_all(anchors_, scheme));
  for (unsigned number = 0; number < kModes.size(); ++number) {
    threads_.push_back(
        std::async(std::launch::async, [this, number] { return run_player(number); }));
  }
  threads_.push_back(std::async(std::launch::async, [this] { return run_scanner(); }));
}

Contents TableLoad::ballast() {
  Contents contents;
  for (unsigned number = 0; number < 10 * kTableLoadKeys; ++number) {
    contents.emplace(fmt::format("key {}/ballast {}", number % kTableLoadKeys, number),
                     std::string(1000, 'b'));
  }
  return contents;
}

std::vector<Event> TableLoad::run_player(unsigned number) {
  Client client = connect_(kModes[number]);
  Player player(1, number, kTableLoadKeys, kTableLoadLengths);
  std::vector<Event> history;
  // The pause leaves the nodes, and other tests, their share of two cores.
  for (Move move; !stopping_; std::this_thread::sleep_for(500us * scaled(1, 10))) {
    player.choose(move);
    move.operation = move.operation.in_table(table_);
    play(client, player, move);
    check_answer(move.operation.result);
    history.push_back(move.event);
    if (move.operation.result && move.operation.verb == Verb::kPut) ++acknowledged_[number];
  }
  return history;
}

std::vector<Event> TableLoad::run_scanner() {
  std::array clients{connect_(Mode::kClient), connect_(Mode::kServer), connect_(Mode::kAuto)};
  std::vector<Event> history;
  for (unsigned turn = 0; !stopping_; ++turn) {
    scan_once(clients.at(turn % clients.size()), turn % 2 == 1, history);
    std::this_thread::sleep_for(3ms * scaled(1, 10));
  }
  return history;
}

// To the history, a scan is a get of each of the players' keys that lasts as long as the scan does.
void TableLoad::scan_once(Client& client, bool reverse, std::vector<Event>& history) {
  Contents seen;
  const std::int64_t begin = Clock::now().time_since_epoch().count();
  for (const Result<TableEntry>& entry : client.table(table_).range({}, {.reverse = reverse})) {
    if (!entry && is_outage(entry.error())) return;
    const std::string key(must(entry).key);
    if (!seen.empty() && (reverse ? key >= seen.begin()->first : key <= seen.rbegin()->first)) {
      throw std::runtime_error("a scan gave this key twice, or out of order: " + key);
    }
    seen.emplace(key, entry->value);
  }
  const std::int64_t end = Clock::now().time_since_epoch().count();
  if (!std::ranges::includes(seen, anchors_)) throw std::runtime_error("a scan missed an anchor");

  Player reader(1, kModes.size(), kTableLoadKeys, kTableLoadLengths);
  Move move;
  for (unsigned key = 0; key < kTableLoadKeys; ++key) {
    Player::choose_get(move, key);
    const auto found = seen.find(move.key);
    if (found != seen.end()) move.value = found->second;
    move.operation.result =
        found != seen.end() ? Result<Outcome>() : rocketnet::fail(Errc::kNotFound, "no such key");
    reader.record(move);
    move.event.begin = begin;
    move.event.end = end;
    history.push_back(move.event);
  }
  ++scans_;
}

void TableLoad::await_progress() const {
  const auto await_rise = [this](const std::atomic<unsigned>& count, unsigned rise) {
    const unsigned goal = count + rise;
    // A thread ends early only at a fault, which `finish` reports.
    const auto has_ended = [](const auto& thread) {
      return thread.wait_for(0s) == std::future_status::ready;
    };
    if (!before_long([&] { return count >= goal || std::ranges::any_of(threads_, has_ended); })) {
      throw std::runtime_error("gave up waiting for the load to make progress");
    }
  };
  for (const std::atomic<unsigned>& count : acknowledged_) await_rise(count, scaled(10, 3));
  await_rise(scans_, 6);
}

testing::AssertionResult TableLoad::finish() {
  stopping_ = true;
  std::vector<Event> history;
  for (auto& thread : threads_) std::ranges::copy(thread.get(), std::back_inserter(history));
  Client client = connect_(Mode::kClient);
  const unsigned before = scans_;
  scan_once(client, false, history);
  if (scans_ == before) return testing::AssertionFailure() << "the last scan failed";
  return linearizable(history);
}

}  // namespace nessie::test
