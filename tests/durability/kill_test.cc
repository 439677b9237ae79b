// Real nodes, killed at random under load, while they write snapshots and while they recover.

#include <csignal>
#include <future>
#include <random>
#include <set>

#include "durability/durable_rig.h"
#include "protocol/description.h"

namespace nessie::test {
namespace {

/// Rewrites keys of its own for ever, and first checks that each has a value that it may have: that
/// of its last acknowledged write, or of one whose outcome is not known.
class LedgerWriter {
 public:
  static constexpr unsigned kKeys = 256;
  static constexpr unsigned kBatch = 32;

  LedgerWriter(const std::string& address, unsigned number)
      : client_(connect(address, number == 0 ? Mode::kClient : Mode::kAuto)), random_(number) {
    for (unsigned key = 0; key < kKeys; ++key) {
      keys_.push_back(fmt::format("{}-{}", number, key));
      allowed_.push_back({""});
    }
  }

  /// Returns what is wrong, if anything, once `stop` is set and every key has been checked again.
  std::string run(const std::atomic<bool>& stop) {
    for (unsigned first = 0, left = kKeys; left > 0; first = (first + kBatch) % kKeys) {
      if (stop) left -= kBatch;
      if (std::string problem = check(first); !problem.empty()) return problem;
      write(first);
      ++batches;
    }
    return {};
  }

  std::atomic<std::uint64_t> batches = 0;

 private:
  std::string check(unsigned first) {
    std::vector<std::string> values(kBatch);
    std::vector<Operation> gets;
    for (unsigned i = 0; i < kBatch; ++i)
      gets.push_back(Operation::get(keys_[first + i], values[i]));
    client_.run(gets);
    for (unsigned i = 0; i < kBatch; ++i) {
      const Result<nessie::Outcome>& result = gets[i].result;
      if (!result && result.error().code() != Errc::kNotFound) {
        return std::string(result.error().message());
      }
      const std::string found = result ? values[i] : "";
      if (!allowed_[first + i].contains(found)) {
        return keys_[first + i] + " has a wrong value: " + found.substr(0, found.find(' '));
      }
      allowed_[first + i] = {found};
    }
    return {};
  }

  void write(unsigned first) {
    std::vector<std::string> values(kBatch);
    std::vector<Operation> writes;
    for (unsigned i = 0; i < kBatch; ++i) {
      const bool erases = random_() % 8 == 0 && !allowed_[first + i].contains("");
      if (!erases) {
        values[i] = std::to_string(++written_) + " ";
        values[i].append(random_() % 16 == 0 ? random_() % 30'000 : 100, 'x');
      }
      const std::string& key = keys_[first + i];
      writes.push_back(erases ? Operation::erase(key) : Operation::put(key, values[i]));
    }
    client_.run(writes);
    for (unsigned i = 0; i < kBatch; ++i) {
      const Result<nessie::Outcome>& result = writes[i].result;
      if (result) allowed_[first + i].clear();
      if (result || result.error().code() == Errc::kTimeout) allowed_[first + i].insert(values[i]);
    }
  }

  Client client_;
  std::minstd_rand random_;
  std::vector<std::string> keys_;
  std::vector<std::set<std::string>> allowed_;  ///< An empty value stands for an absent key.
  std::uint64_t written_ = 0;
};

struct KillPlan {
  const char* name;
  const char* transport;
  unsigned nodes;
  Arguments flags;
};

class Kills : public testing::TestWithParam<KillPlan> {
 protected:
  [[nodiscard]] Arguments command_line(unsigned node) const {
    Arguments words{command("nessie"),  "serve",      "--listen",
                    addresses[node],    "--memory",   "64M",
                    "--no-shortcut",    "--data-dir", folder.path(std::to_string(node)),
                    "--snapshot-every", "20ms"};
    if (addresses.size() > 1)
      words.insert(words.end(), {"--peers", internal::join_list(addresses)});
    words.insert(words.end(), GetParam().flags.begin(), GetParam().flags.end());
    return words;
  }

  void pause_up_to(Duration most) {
    std::this_thread::sleep_for(Duration(random() % static_cast<std::uint64_t>(most.count())));
  }

  void kill_and_restart(unsigned node) {
    nodes[node]->kill();
    for (const std::string& path : files_below(folder.path(std::to_string(node)))) {
      if (path.find("snapshot-") != std::string::npos && path.ends_with(".tmp")) ++in_snapshots;
    }
    while (random() % 2 == 0) {
      Process doomed(command_line(node));
      pause_up_to(40ms);
      ASSERT_TRUE(doomed.running()) << doomed.errors();
      doomed.kill();
    }
    start(node);
  }

  void start(unsigned node) {
    nodes[node] = std::make_unique<Process>(command_line(node));
    nodes[node]->await_line("listening on ");
  }

  TempDir folder;
  std::vector<std::string> addresses = fixed_addresses(GetParam().transport, GetParam().nodes);
  std::vector<std::unique_ptr<Process>> nodes{addresses.size()};
  std::mt19937_64 random{std::random_device()()};
  unsigned in_snapshots = 0;
};

TEST_P(Kills, LoseNoAcknowledgedWriteAndBringNoOther) {
  for (unsigned node = 0; node < nodes.size(); ++node) start(node);
  std::array<LedgerWriter, 2> writers{{{addresses.front(), 0}, {addresses.back(), 1}}};
  std::atomic<bool> stop = false;
  std::vector<std::future<std::string>> problems;
  for (LedgerWriter& writer : writers) {
    problems.push_back(std::async(std::launch::async, [&] { return writer.run(stop); }));
  }
  const auto has_ended = [](const auto& problem) {
    return problem.wait_for(0s) == std::future_status::ready;
  };
  const std::uint64_t kills = count_from("ROCKET_TEST_KILLS", scaled(3, 1));
  try {
    for (std::uint64_t kill = 0; kill < kills && std::ranges::none_of(problems, has_ended);
         ++kill) {
      const std::uint64_t goal = writers[kill % 2].batches + 10;
      EXPECT_TRUE(eventually([&] {
        return writers[kill % 2].batches >= goal || std::ranges::any_of(problems, has_ended);
      }));
      pause_up_to(30ms);
      kill_and_restart(static_cast<unsigned>(random() % nodes.size()));
    }
  } catch (const std::exception& error) {
    ADD_FAILURE() << error.what();
  }
  stop = true;
  for (auto& problem : problems) EXPECT_EQ(problem.get(), "");
  EXPECT_GE(in_snapshots, kills / 50);
  for (unsigned node = 0; node < nodes.size(); ++node) {
    EXPECT_EQ(nodes[node]->terminate(), 0) << nodes[node]->errors();
    EXPECT_EQ(run({command("nessie"), "check", folder.path(std::to_string(node))}).status, 0);
  }
}

INSTANTIATE_TEST_SUITE_P(Durable, Kills,
                         testing::Values(KillPlan{"Always", "shm", 1, {}},
                                         KillPlan{"EverySecond", "tcp", 1, {"--sync", "1s"}},
                                         KillPlan{"PeersAndThreads", "shm", 2, {"--threads", "2"}}),
                         [](const auto& plan) { return plan.param.name; });

TEST(SnapshotMode, KeepsTheLastSnapshotAfterAKillAndEverythingAfterASignalToStop) {
  const TempDir folder;
  const std::string address = fixed_addresses("shm", 1)[0];
  Arguments flags{"--data-dir", folder.path(), "--sync", "snapshot", "--log-level", "debug"};
  auto node = serve(address, {}, flags);
  Client client = connect(address);
  Contents contents;
  put_keys(client, contents, "stopped", 50);
  EXPECT_EQ(node->terminate(), 0) << node->errors();

  node = serve(address, {}, flags);
  ASSERT_OK(client.put("unsaved", "lost"));
  node->kill();

  flags.insert(flags.end(), {"--snapshot-every", "10ms"});
  node = serve(address, {}, flags);
  put_keys(client, contents, "saved", 1);
  node->await_line("wrote ");
  node->kill();
  node = serve(address, {}, flags);
  EXPECT_TRUE(holds(client, contents));
}

TEST(LastRecord, ThatIsDamagedAfterAKillIsNotTakenForATornWrite) {
  const TempDir folder;
  const std::string address = fixed_addresses("shm", 1)[0];
  auto node = serve(address, {}, {"--data-dir", folder.path()});
  ASSERT_OK(connect(address).put("key", "acknowledged"));
  node->kill();
  const std::string path = folder.path("shard-1-of-1/log-0000000001");
  std::string bytes = read_file(path);
  bytes.at(bytes.find("acknowledged")) = 'A';
  write_file(path, bytes);
  EXPECT_ERROR(Node::start(durable_options(address, folder.path())), Errc::kLost, "at offset 56");
}

}  // namespace
}  // namespace nessie::test
