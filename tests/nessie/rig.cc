#include "nessie/rig.h"

#include "protocol/description.h"

namespace nessie::test {

unsigned scaled([[maybe_unused]] unsigned full, unsigned reduced) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  return reduced;
#else
  return rdma_host().empty() ? full : reduced;
#endif
}

bool clients_can_write(const std::string& scheme) { return scheme != "rdma" || card_has_atomics(); }

NodeOptions node_options(const std::string& address, const std::vector<std::string>& peers) {
  return {.listen = {address},
          .peers = peers,
          .memory_bytes = 8 * kMiB,
          .shortcut = false,
          .network = network_options()};
}

ClientOptions client_options(Mode mode) {
  return {.mode = mode, .timeout = kTimeout, .network = network_options()};
}

Client connect(const std::string& address, Mode mode) {
  return must(Client::connect(address, client_options(mode)));
}

std::unique_ptr<Process> serve(const std::string& address, const std::vector<std::string>& peers,
                               const Arguments& flags) {
  Arguments words{command("nessie"), "serve", "--listen", address, "--no-shortcut"};
  if (std::ranges::count(flags, "--memory") == 0) words.insert(words.end(), {"--memory", "8M"});
  if (!peers.empty()) words.insert(words.end(), {"--peers", internal::join_list(peers)});
  for (const Arguments& more : {network_flags(), flags})
    words.insert(words.end(), more.begin(), more.end());
  auto node = std::make_unique<Process>(words);
  node->await_line("listening on ");
  return node;
}

NodeStatistics totals(Client& client) {
  using S = NodeStatistics;
  S sum;
  for (const NodeStatus& node : client.status()) {
    const S part = must(node.statistics);
    for (const auto count : {&S::keys, &S::slots, &S::memory_bytes, &S::entries, &S::used_bytes,
                             &S::leased_bytes, &S::sessions, &S::requests, &S::swept, &S::compacted,
                             &S::expired, &S::evicted, &S::lost}) {
      sum.*count += part.*count;
    }
  }
  return sum;
}

std::string key_at(unsigned home, const std::vector<std::string>& peers, unsigned variant) {
  for (unsigned attempt = 0;; ++attempt) {
    std::string key = fmt::format("key {} of node {}, try {}", variant, home, attempt);
    const auto hash =
        internal::hash_bytes(rocketnet::bytes_of(key),
                             internal::ShardMap::of_peers(ClusterOptions().name, peers).store_id);
    if (internal::scale(hash, peers.size()) == home) return key;
  }
}

void expect_expiries_kept(Client& client, const std::string& key) {
  const auto expiry = [&] { return must(client.run(Operation::inspect(key))).expiry; };
  const Expiry later = expires_in(1h);
  must(client.put(key, "1", kKeepExpiry));
  EXPECT_EQ(expiry(), kNever);
  EXPECT_EQ(must(client.increment(key, 1, later)), 2);
  EXPECT_EQ(expiry(), later);
  const Version version = must(client.put(key, "3", kKeepExpiry));
  must(client.put_if_version(key, "4", version, kKeepExpiry));
  EXPECT_EQ(must(client.increment(key)), 5);
  EXPECT_EQ(expiry(), later);
  must(client.increment(key, 1, kNever));
  EXPECT_EQ(expiry(), kNever);
  // An expiry that has passed is not inherited.
  must(client.put(key, "old", expires_in(-1ms)));
  must(client.put(key, "new", kKeepExpiry));
  EXPECT_EQ(must(client.get(key)), "new");
}

void play(Client& client, Player& player, Move& move, Event* log) {
  Event unused;
  Event& logged = log != nullptr ? *log : unused;
  logged = move.event;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  logged.begin = move.event.begin = Clock::now().time_since_epoch().count();
  client.run({&move.operation, 1});
  logged.end = move.event.end = Clock::now().time_since_epoch().count();
  player.record(move);
  logged.value = move.event.value;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  logged.answer = move.event.answer;
}

}  // namespace nessie::test
