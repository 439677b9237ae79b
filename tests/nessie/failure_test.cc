// Real processes, stopped and killed.

#include <fcntl.h>
#include <sys/mman.h>

#include <csignal>

#include "nessie/rig.h"
#include "support/logs.h"

namespace nessie::test {
namespace {

constexpr unsigned kPlayedKeys = 200;
constexpr Lengths kPlayedLengths{0, 700, 9000};

/// A player's history, in a file that outlives it.
class HistoryFile {
 public:
  static constexpr std::size_t kEvents = 20'000;

  explicit HistoryFile(const std::string& path) {
    const rocketnet::internal::Fd file(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
    if (::ftruncate(file.get(), kBytes) != 0) throw std::runtime_error("cannot make " + path);
    events_ = static_cast<Event*>(
        ::mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0));
  }
  HistoryFile(const HistoryFile&) = delete;
  HistoryFile& operator=(const HistoryFile&) = delete;
  ~HistoryFile() { ::munmap(events_, kBytes); }

  [[nodiscard]] Event* at(std::size_t position) const { return events_ + position; }
  void append_to(std::vector<Event>& history) const {
    for (std::size_t i = 0; i < kEvents && events_[i].begin != 0; ++i)
      history.push_back(events_[i]);
  }

 private:
  static constexpr std::size_t kBytes = kEvents * sizeof(Event);
  Event* events_;
};

std::atomic<const Event*> current_event;
std::atomic<int> fate;

void meet_fate_if_busy(int /*alarm*/) {
  const Event& event = *current_event.load();
  if (event.begin != 0 && event.end == 0 && fate != 0) (void)std::raise(fate.exchange(0));
}

/// ADDRESS HISTORY NUMBER MOVES SIGNAL: starts when its input ends. From half way on, the first
/// tick of a timer that finds it within an operation raises the signal there, unless that is 0.
ROCKET_ROLE(nessie_player) {
  const auto number = static_cast<unsigned>(std::stoul(arguments.at(2)));
  const std::size_t moves = std::stoul(arguments.at(3));
  fate = std::stoi(arguments.at(4));
  ClientOptions options = client_options(fate != 0 ? Mode::kClient : kModes.at(number % 4));
  if (fate == SIGSTOP) options.timeout = 1s * scaled(2, 5);
  // The client's threads inherit the mask. On one of them, the handler could outlast the history.
  sigset_t alarm;
  ::sigemptyset(&alarm);
  ::sigaddset(&alarm, SIGALRM);
  ::pthread_sigmask(SIG_BLOCK, &alarm, nullptr);
  Client client = must(Client::connect(arguments.at(0), options));
  ::pthread_sigmask(SIG_UNBLOCK, &alarm, nullptr);
  const HistoryFile history_file(arguments.at(1));
  Player player(1, number, kPlayedKeys, kPlayedLengths);
  Move move;
  std::puts("ready");
  while (std::getchar() != EOF) continue;
  for (std::size_t i = 0; i < moves || (fate != 0 && i < HistoryFile::kEvents); ++i) {
    current_event = history_file.at(i);
    if (i == moves / 2 && fate != 0) {
      (void)std::signal(SIGALRM, meet_fate_if_busy);
      const useconds_t tick = scaled(150, 3000) + number;
      ::ualarm(tick, tick);
    }
    player.choose(move);
    play(client, player, move, history_file.at(i));
  }
  ::ualarm(0, 0);
  return 0;
}

class NessieFailure : public TransportTest {
 protected:
  /// Two nodes whose indexes are too small for the players' keys, with next to no grace period.
  void start_cramped_store() {
    for (const std::string& peer : peers_)
      nodes_.push_back(serve(
          peer, peers_, {"--keys", "1", "--ways", "2", "--grace", "20us", "--stall-after", "1s"}));
  }

  /// Starts a player for each of `signals`, all at once.
  std::vector<std::unique_ptr<Process>> start_players(const std::vector<int>& signals) {
    const unsigned moves = scheme() == "shm" ? scaled(6000, 600) : scaled(400, 100);
    std::vector<std::unique_ptr<Process>> players;
    for (const int signal : signals) {
      const std::string number = std::to_string(players_++);
      players.push_back(std::make_unique<Process>(
          role("nessie_player", {peers_[0], folder_.path(number), number, std::to_string(moves),
                                 std::to_string(signal)})));
    }
    for (const auto& player : players) player->await_line("ready");
    for (const auto& player : players) player->close_input();
    return players;
  }

  /// Every key can still be read and written, as the history says, and nothing else holds memory.
  void expect_no_harm() {
    std::vector<Event> history;
    for (unsigned number = 0; number < players_; ++number)
      HistoryFile(folder_.path(std::to_string(number))).append_to(history);
    Client client = connect(peers_[1]);
    Player auditor(1, players_, kPlayedKeys, kPlayedLengths);
    Move move;
    std::uint64_t present = 0;
    for (unsigned key = 0; key < kPlayedKeys; ++key) {
      Player::choose_get(move, key);
      play(client, auditor, move);
      history.push_back(move.event);
      if (move.event.answer == Answer::kNotFound) continue;
      ++present;
      EXPECT_OK(client.run(Operation::expire(move.key, kNever)));
    }
    EXPECT_TRUE(linearizable(history));
    EXPECT_GT(present, 0);
    NodeStatistics found;
    EXPECT_TRUE(eventually([&] {
      found = totals(client);
      return found.entries == present && found.leased_bytes == 0;
    })) << present
        << " keys, " << found.entries << " entries, " << found.leased_bytes << " leased";
    fmt::print("{} operations, {} unanswered; {} entries swept\n", history.size(),
               std::ranges::count(history, Answer::kUnknown, &Event::answer), found.swept);
  }

  const std::vector<std::string> peers_ = fixed_addresses(scheme(), 2);
  std::vector<std::unique_ptr<Process>> nodes_;
  TempDir folder_;
  unsigned players_ = 0;
};

TEST_P(NessieFailure, KilledClientsLoseNothingBlockNothingAndLeakNothing) {
  start_cramped_store();
  for (unsigned round = 0; round < scaled(10, 2); ++round) {
    const auto players = start_players({SIGKILL, SIGKILL, 0});
    EXPECT_EQ(players[0]->wait(), 128 + SIGKILL) << players[0]->errors();
    EXPECT_EQ(players[1]->wait(), 128 + SIGKILL) << players[1]->errors();
    EXPECT_EQ(players[2]->wait(), 0) << players[2]->errors();
  }
  expect_no_harm();
}

TEST_P(NessieFailure, ClientsStoppedPastTheirDeadlinesHarmNothingWhenTheyWake) {
  start_cramped_store();
  const auto sleepers = start_players({SIGSTOP, SIGSTOP, SIGSTOP});
  for (const auto& sleeper : sleepers) {
    const std::string path = fmt::format("/proc/{}/stat", sleeper->id());
    ASSERT_TRUE(eventually([&] { return read_file(path).find(") T ") != std::string::npos; }));
  }
  const auto waking = Clock::now() + (scheme() == "rdma" ? 10s : 1s * scaled(3, 1));
  for (const auto& player : start_players({0, 0})) EXPECT_EQ(player->wait(), 0) << player->errors();
  std::this_thread::sleep_until(waking);
  const auto others = start_players({0});
  for (const auto& sleeper : sleepers) sleeper->resume();
  for (const auto& sleeper : sleepers) EXPECT_EQ(sleeper->wait(), 0) << sleeper->errors();
  EXPECT_EQ(others[0]->wait(), 0);
  expect_no_harm();
}

TEST_P(NessieFailure, ADeadNodesKeysAreUnavailableUntilItIsBackAndThenLost) {
  for (const std::string& peer : peers_) nodes_.push_back(serve(peer, peers_));
  const std::string safe = key_at(0, peers_);
  const std::string doomed = key_at(1, peers_);
  std::vector<Client> clients;
  for (const Mode mode : kModes) clients.push_back(connect(peers_[0], mode));
  ClientOptions homing = client_options();
  homing.placement = Placement::kHome;
  must(must(Client::connect(peers_[0], homing)).put(doomed, "lost"));
  for (Client& client : clients) EXPECT_EQ(must(client.get(doomed)), "lost");

  nodes_[1]->kill();
  for (Client& client : clients) {
    EXPECT_ERROR(client.get(doomed), Errc::kPeerLost, "unavailable");
    EXPECT_ERROR(client.put(doomed, "no"), Errc::kPeerLost, peers_[1]);
    must(client.put(safe, "safe"));
    EXPECT_EQ(must(client.get(safe)), "safe");
  }
  EXPECT_ERROR(clients[0].status().at(1).statistics, Errc::kPeerLost);

  nodes_[1] = serve(peers_[1], peers_);
  for (Client& client : clients) {
    EXPECT_TRUE(eventually([&] { return failed_with(client.get(doomed), Errc::kLost); }));
  }
  must(clients[0].put(doomed, "new"));
  for (Client& client : clients) EXPECT_EQ(must(client.get(doomed)), "new");
}

TEST_P(NessieFailure, APointerIntoARestartedNodeIsNeverFollowed) {
  // The first node has room for no value of this size, so they all go to the second.
  constexpr std::size_t kBytes = kMiB;
  NodeOptions small = node_options(peers_[0], peers_);
  small.memory_bytes = kMiB;
  const LogCapture quiet;
  const Node home = must(Node::start(small));
  auto holder = serve(peers_[1], peers_);
  Client client = connect(home);
  const std::string old_key = key_at(0, peers_);
  ASSERT_TRUE(eventually([&] { return client.put(old_key, random_bytes(kBytes)).has_value(); }));

  holder->kill();
  const auto gone = client.get(old_key);
  EXPECT_TRUE(failed_with(gone, Errc::kPeerLost) || failed_with(gone, Errc::kLost));
  holder = serve(peers_[1], peers_);
  // These take the very cell that the old pointer names.
  for (unsigned i = 1; i < 4; ++i) {
    ASSERT_TRUE(eventually(
        [&] { return client.put(key_at(0, peers_, i), random_bytes(kBytes, i + 1)).has_value(); }));
  }
  EXPECT_ERROR(client.get(old_key), Errc::kLost);
  EXPECT_OK(client.put(old_key, "written again"));
  EXPECT_TRUE(must(client.get(key_at(0, peers_, 1))) == random_bytes(kBytes, 2));
}

TEST_P(NessieFailure, ARequestToAStoppedNodeEndsAtItsDeadline) {
  const auto node = serve(peers_[0]);
  ClientOptions options = client_options(Mode::kServer);
  options.timeout = 1s * scaled(1, 3);
  Client client = must(Client::connect(peers_[0], options));
  node->stop();
  EXPECT_ERROR(client.put("key", "value"), Errc::kTimeout, "may or may not");
  node->resume();
  EXPECT_TRUE(eventually([&] { return client.put("key", "later").has_value(); }));
}

NESSIE_LONG_TEST_ON(NessieFailure, "shm", "tcp");

class NessieOneSided : public TransportTest {};

TEST_P(NessieOneSided, AClientGoesOnWhileItsNodeIsStopped) {
  if (!clients_can_write(scheme())) GTEST_SKIP() << "the card has no atomics";
  const std::string address = fixed_addresses(scheme(), 1).front();
  const auto node = serve(address, {}, {"--keys", "100"});
  Client client = connect(address);
  node->stop();
  // Several times the node's memory, so that leasing and recycling too must do without it.
  const std::string pool = random_bytes(64 * kKiB);
  for (unsigned i = 0; i < 1500; ++i) {
    const std::string key = std::to_string(i % 150);
    const std::string_view value = std::string_view(pool).substr(i, i % 2 == 0 ? 100 : 30'000);
    must(client.put(key, value));
    ASSERT_TRUE(must(client.get(key)) == value);
    if (i % 7 != 0) continue;
    must(client.erase(key));
    ASSERT_ERROR(client.get(key), Errc::kNotFound);
  }
  node->resume();
  EXPECT_EQ(totals(client).requests, 0);
}

NESSIE_LONG_TEST_ON(NessieOneSided, "shm");

}  // namespace
}  // namespace nessie::test
