#pragma once

#include <functional>
#include <future>
#include <map>

#include "nessie/rig.h"
#include "support/files.h"

// Stores of real processes that keep tables, and work for them. Everything throws on failure.

namespace nessie::test {

using Contents = std::map<std::string, std::string>;

/// Keys of 16 bytes from number `first` up to `end`, each with a value that starts with its key.
[[nodiscard]] Contents numbered_contents(std::uint64_t first, std::uint64_t end, std::size_t bytes);
/// Whether a scan gives exactly `expected`, in order.
[[nodiscard]] testing::AssertionResult has_exactly(const Table& table, const Contents& expected);
/// As `totals`, with the tables' figures. It waits for a node that has just restarted.
[[nodiscard]] NodeStatistics table_totals(Client& client);
/// How many nodes have some key of a table.
[[nodiscard]] std::size_t nodes_with_entries(Client& client);
/// As `eventually`, for a condition that is too dear to ask without a pause.
[[nodiscard]] bool before_long(const std::function<bool()>& condition);

/// As `connect`, for a node whose host is not the one in the test certificate.
[[nodiscard]] Client connect_to_peer(const std::string& address, Mode mode);

/// Processes of `nessie serve` that list each other as peers.
class PeerStore {
 public:
  /// With `durable` each has a data directory, which only a power failure could set back.
  PeerStore(const std::string& scheme, unsigned nodes, bool durable, Arguments flags);
  /// Prints the nodes' logs if the test has failed.
  ~PeerStore();

  [[nodiscard]] Client connect(Mode mode = Mode::kAuto) const {
    return connect_to_peer(addresses_.front(), mode);
  }
  [[nodiscard]] const std::vector<std::string>& addresses() const { return addresses_; }
  [[nodiscard]] Process& node(unsigned number) { return *nodes_.at(number); }
  /// In place of one that has ended.
  void start(unsigned number);

 private:
  const std::vector<std::string> addresses_;
  const bool durable_;
  const Arguments flags_;
  TempDir data_dirs_;
  std::vector<std::unique_ptr<Process>> nodes_;
};

/// Threads that run random operations on a table in each mode, and one that scans it. Among their
/// keys lie *anchors*, which nobody changes.
class TableLoad {
 public:
  using Connect = std::function<Client(Mode)>;

  /// Makes the table.
  TableLoad(Connect connect, std::string table, std::optional<Scheme> scheme = {});
  ~TableLoad() { stopping_ = true; }

  /// Keys that lie among the others, to make the table grow and shrink.
  [[nodiscard]] static Contents ballast();
  /// Until each thread has had some more writes acknowledged, or has ended some more scans.
  void await_progress() const;
  /// Stops, and checks that every scan gave each anchor once and in order, that nothing was lost,
  /// and that the history is linearizable, with what the scans saw and a last read of every key.
  [[nodiscard]] testing::AssertionResult finish();

 private:
  std::vector<Event> run_player(unsigned number);
  std::vector<Event> run_scanner();
  void scan_once(Client& client, bool reverse, std::vector<Event>& history);

  const Connect connect_;
  const std::string table_;
  Contents anchors_;
  std::atomic<bool> stopping_ = false;
  std::array<std::atomic<unsigned>, kModes.size()> acknowledged_{};
  std::atomic<unsigned> scans_ = 0;
  std::vector<std::future<std::vector<Event>>> threads_;
};

}  // namespace nessie::test
