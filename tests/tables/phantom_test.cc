// Processes book a room if a scan finds no booking, while they and the nodes are killed and the
// table's meganodes move. Only the check of that range keeps two from booking it at once.

#include <random>

#include "resilience/store.h"
#include "tables/table_rig.h"

namespace nessie::test {
namespace {

constexpr unsigned kGuests = 3;
/// Keys that lie among the bookings, so that their range spans meganodes.
constexpr unsigned kLandmarks = 24;
constexpr std::string_view kBookingMark = "booked";

/// A hashed key with a guest's bookings less its cancellations. No other guest writes it.
std::string balance_key(std::uint64_t guest) { return fmt::format("balance:{}", guest); }

std::vector<std::string> bookings_in(Transaction& transaction, bool reverse) {
  std::vector<std::string> bookings;
  unsigned landmarks = 0;
  for (const Result<TableEntry>& entry :
       transaction.table("rooms").prefix("room", {.reverse = reverse, .keys_only = true})) {
    must(entry).key.ends_with(kBookingMark) ? void(bookings.emplace_back(entry->key))
                                            : void(++landmarks);
  }
  if (bookings.size() > 1 || landmarks != kLandmarks) {
    throw std::runtime_error(fmt::format("{} bookings, {} landmarks", bookings.size(), landmarks));
  }
  return bookings;
}

void audit_bookings(Transaction& transaction) {
  auto left = static_cast<std::int64_t>(bookings_in(transaction, false).size());
  for (unsigned guest = 0; guest < kGuests; ++guest) {
    left -= std::stoll(must(transaction.get(balance_key(guest))));
  }
  if (left != 0) throw std::runtime_error("the balances disagree with the bookings");
}

/// ADDRESS NUMBER. It ends if a transaction that has seen something wrong passes its check.
ROCKET_ROLE(hotel_guest) {
  const auto guest = std::stoul(arguments.at(1));
  Client client = connect_to_peer(arguments.at(0), guest == 0 ? Mode::kClient : Mode::kAuto);
  std::mt19937_64 random(std::random_device{}());
  const auto visit = [&](Transaction& transaction) {
    if (random() % 8 == 0) return audit_bookings(transaction);
    const std::vector<std::string> bookings = bookings_in(transaction, random() % 2 == 0);
    const TransactionTable rooms = transaction.table("rooms");
    if (bookings.empty()) {
      rooms.put(fmt::format("room {:02} {} {}", random() % kLandmarks, guest, kBookingMark), "");
    } else {
      rooms.erase(bookings.front());
    }
    must(transaction.increment(balance_key(guest), bookings.empty() ? 1 : -1));
    must(transaction.increment(fmt::format("visits:{}", guest)));
  };
  for (const auto end = Clock::now() + 1h; Clock::now() < end;) {
    const Result<void> visited = client.transact(visit);
    const Errc code = visited ? Errc::kTimeout : visited.error().code();
    if (code != Errc::kTimeout && code != Errc::kPeerLost && code != Errc::kWouldBlock)
      must(visited);
    std::this_thread::sleep_for(1ms * scaled(1, 20) * (1 + random() % 4));
  }
  return 0;
}

class Phantoms : public TransportTest {
 protected:
  void run_guests(PeerStore& store, const std::function<void(unsigned round)>& disturb) {
    Client client = store.connect();
    ASSERT_TRUE(before_long([&] { return client.transact(furnish).has_value(); }));
    const auto start = [&](unsigned guest) {
      return std::make_unique<Process>(
          role("hotel_guest", {store.addresses().front(), std::to_string(guest)}));
    };
    for (unsigned guest = 0; guest < kGuests; ++guest) guests_.push_back(start(guest));
    const char* const chosen = std::getenv("ROCKET_TEST_SEEDS");
    const std::uint64_t rounds =
        chosen != nullptr ? must(rocketnet::parse_count(chosen)) : scaled(2, 1);
    for (unsigned round = 0; round < rounds && !HasFailure(); ++round) {
      // Keys that come and go beside the range make its meganodes split and merge.
      const Table rooms = client.table("rooms");
      const std::uint64_t moved = table_totals(client).moved_keys;
      EXPECT_TRUE(before_long([&] {
        return round % 2 == 0 ? rooms.load_all(numbered_contents(0, 100, 200)).has_value()
                              : rooms.erase_range({.to = "room"}).has_value();
      }));
      EXPECT_TRUE(round > 0 ||
                  before_long([&] { return table_totals(client).moved_keys > moved; }));
      await_visits(client);
      guests_[round % kGuests]->kill();
      disturb(round);
      guests_[round % kGuests] = start(round % kGuests);
      await_visits(client);
      check_dump(client);
    }
    guests_.clear();
    EXPECT_TRUE(before_long([&] { return client.transact(audit_bookings).has_value(); }));
  }

 private:
  static void furnish(Transaction& transaction) {
    for (unsigned at = 0; at < kLandmarks; ++at) {
      transaction.table("rooms").put(fmt::format("room {:02}", at), std::string(kKiB, ' '));
    }
    for (unsigned guest = 0; guest < kGuests; ++guest) transaction.put(balance_key(guest), "0");
  }

  void await_visits(Client& client) {
    for (unsigned guest = 0; guest < kGuests; ++guest) {
      std::optional<std::int64_t> first;
      EXPECT_TRUE(before_long([&] {
        const Result<std::string> visits = client.get(fmt::format("visits:{}", guest));
        if (visits && !first) first = std::stoll(*visits);
        return !guests_[guest]->running() ||
               (visits && std::stoll(*visits) >= *first + scaled(8, 2));
      }));
      EXPECT_TRUE(guests_[guest]->running()) << guests_[guest]->errors();
    }
  }

  static void check_dump(Client& client) {
    std::string dump;
    const auto write = [&dump](rocketnet::Bytes bytes) {
      dump += rocketnet::text_of(bytes);
      return Result<void>();
    };
    // It fails if this process is held up while it has paused the others.
    ASSERT_TRUE(before_long([&] {
      dump.clear();
      return client.dump({.write = write}).has_value();
    }));
    NodeOptions options = node_options(rocket::test::fresh_address("shm"));
    options.memory_bytes = 16 * kMiB;
    const Node scratch = must(Node::start(options));
    Client restored = connect(scratch);
    std::string_view rest = dump;
    must(restored.restore({.read = [&rest](MutableBytes into) {
      const std::size_t count = rest.copy(reinterpret_cast<char*>(into.data()), into.size());
      rest.remove_prefix(count);
      return Result<std::size_t>(count);
    }}));
    ASSERT_OK(restored.transact(audit_bookings));
  }

  std::vector<std::unique_ptr<Process>> guests_;
};

TEST_P(Phantoms, NeverPassACommitThoughClientsAndNodesAreKilled) {
  PeerStore store(scheme(), 2, true, {"--meganode-size", "8K"});
  run_guests(store, [&](unsigned round) {
    store.node(round % 2).kill();
    store.start(round % 2);
  });
}

NESSIE_LONG_TEST_ON(Phantoms, "shm", "tcp", "tls");

using PhantomsInADirectStore = Phantoms;

TEST_P(PhantomsInADirectStore, NeverPassACommit) {
  PeerStore store(scheme(), 2, false, {"--meganode-size", "8K"});
  run_guests(store, [](unsigned /*round*/) {});
}

ROCKET_TEST_ON(PhantomsInADirectStore, "shm", "tcp");

}  // namespace
}  // namespace nessie::test
