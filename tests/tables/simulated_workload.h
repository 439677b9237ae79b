#pragma once

#include <memory>
#include <string>
#include <vector>

#include "client/session_driver.h"
#include "nessie/simulated_store.h"

// Clients of the simulator that use a table, and the check of what they were told.

namespace nessie::test {

/// What the runs of a test have done, to show that they reached what the test is about.
struct TableTally {
  std::uint64_t answered = 0;
  std::uint64_t unanswered = 0;
  std::uint64_t scans = 0;
  std::uint64_t splits = 0;
  std::uint64_t merges = 0;
  std::uint64_t moved_keys = 0;
  std::uint64_t spread_tables = 0;  ///< Runs in which several nodes had entries at once.
  std::uint64_t faults_in_transactions = 0;

  /// Adds the counts of a node that is about to end.
  void add(const SimulatedNode& node);
};

/// One table of a run, with all that its clients have asked and been told. A scan counts as a get
/// of each key in its range, and the erasure of a range as a put of "absent" to each, at any moment
/// of the call.
class TableHistory {
 public:
  static constexpr std::string_view kName = "simulated";

  /// The seed picks the keys, and the sizes of values, tree nodes and meganodes.
  TableHistory(std::uint64_t its_seed, TableTally& its_tally);

  /// Makes the nodes and the meganodes tiny.
  void adjust(NodeOptions& options, internal::TestHooks& hooks) const;
  /// Checks the history.
  [[nodiscard]] testing::AssertionResult judge();

  const std::uint64_t seed;
  TableTally& tally;
  std::vector<std::string> keys;  ///< In order.
  Lengths lengths{};
  std::vector<Event> events;
  std::int64_t clock = 0;
  std::string problem;  ///< The first answer that is wrong whatever the order.
  unsigned players = 0;

  /// Clients fill the table and empty it again, from one end, so that its meganodes change.
  struct Wave {
    bool fills = true;
    bool rises = true;
    unsigned done = 0;
  };
  Wave wave;

 private:
  std::size_t node_bytes_;
  std::size_t meganode_bytes_;
};

/// Makes random calls on the table, one at a time and in bursts, with an engine of its own on the
/// client's worker. Destroying it leaves its open call without an answer.
class TableWorkload final : private internal::MultiKeyWork {
 public:
  /// `max_pause` lies between two bursts.
  TableWorkload(BackgroundClient& client, const std::string& addresses, ClientOptions options,
                internal::InjectedFault fault, TableHistory& history, Duration max_pause);
  ~TableWorkload() override;

  /// Starts the next burst now.
  void hurry();
  /// Lets the open call end, and starts no more.
  void finish();
  /// After that: scans the whole table in each direction, which must succeed in the end.
  void scan_all();

 private:
  enum class Call : std::uint8_t { kScan, kEraseRange, kLoad };

  void start_next();
  void start_wave_step();
  void start_operation();
  void start_call(Call call, unsigned first, unsigned end, bool reverse);
  void go_on();
  [[nodiscard]] std::size_t open_event(Event event);
  void note_failure(const Error& error);

  void list_keys(std::vector<KeyUse>& /*uses*/) override {}
  internal::Task<> run(internal::Engine& engine, internal::OperationRunner& runner) override;
  void finish(internal::Engine& /*engine*/) override { go_on(); }
  internal::Task<> scan(internal::OperationRunner& runner);
  void record_scan(const std::vector<std::pair<std::string, std::string>>& found,
                   std::int64_t begin);
  internal::Task<> write_range(internal::OperationRunner& runner);

  BackgroundClient& client_;
  TableHistory& history_;
  const Duration max_pause_;
  rocket::sim::Random random_;
  Player player_;
  Move move_;
  Call call_ = Call::kScan;
  unsigned first_ = 0;  ///< With the next two, the keys of the call.
  unsigned end_ = 0;
  bool reverse_ = false;
  bool scanned_ = false;  ///< The last scan succeeded.
  bool finished_ = false;
  std::unique_ptr<internal::SessionDriver> driver_;
  rocketnet::Timer pause_;
};

}  // namespace nessie::test
