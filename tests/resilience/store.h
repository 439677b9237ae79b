#pragma once

#include <future>

#include "nessie/rig.h"
#include "replication/membership/cluster_config.h"
#include "support/etcd_server.h"
#include "support/http.h"

// A resilient store of real processes, and work to keep it busy. Everything throws on failure.

/// On tcp and shm. The tests spend their time waiting for leases, so a sanitizer gets only tcp.
#ifdef __SANITIZE_ADDRESS__
#define RESILIENCE_TEST_ON_BOTH(Suite) ROCKET_TEST_ON(Suite, "tcp")
#else
#define RESILIENCE_TEST_ON_BOTH(Suite) ROCKET_TEST_ON(Suite, "tcp", "shm")
#endif

namespace nessie::test {

inline constexpr Scheme kRep3 = Scheme::replicated(3);
inline constexpr Scheme kSrs32 = Scheme::coded(3, 2);

struct Shape {
  unsigned data = 3;
  unsigned redundant = 2;
  unsigned spares = 2;
  std::vector<Scheme> schemes{kSrs32, kRep3};  ///< The first is the default, if any.
  std::chrono::seconds lease{2};
  Arguments flags{"--memory", "64M", "--keys", "20000"};
  bool durable = false;  ///< Each node has a data directory.
};

/// Roles are numbered as in the cluster config: the data nodes, then the redundant ones.
class Store {
 public:
  /// Starts etcd and the nodes, on `transport`, and returns once all are ready.
  Store(const std::string& transport, Shape shape);
  /// Starts only etcd. `add` the nodes, then `open`.
  Store(Shape shape, const std::string& etcd_host);
  /// Prints the nodes' logs if the test has failed.
  ~Store();

  /// Starts a node, which takes the next role, through `launcher` if that is given.
  Process& add(const std::string& address, const Arguments& launcher = {},
               const Arguments& flags = {});
  /// In place of `add`, for a node that something else starts with `serve_command`.
  void expect(const std::string& address) { members_.push_back({address, {}, nullptr}); }
  /// All but `--listen` and `--metrics`.
  [[nodiscard]] Arguments serve_command() const;
  void open();

  [[nodiscard]] EtcdServer& etcd() { return etcd_; }
  [[nodiscard]] const Shape& shape() const { return shape_; }
  /// Those of all the nodes, with commas between.
  [[nodiscard]] std::string addresses() const;
  /// A patient client of the store's own.
  [[nodiscard]] Client& client() { return *client_; }
  [[nodiscard]] Client connect(Mode mode, rocketnet::Duration timeout = kTimeout) const;
  [[nodiscard]] internal::ClusterConfig config() const;
  [[nodiscard]] Process& holder(unsigned role);
  [[nodiscard]] std::string data_dir(unsigned role) const;
  [[nodiscard]] Process& node_at(const std::string& address);
  /// The nodes' resident memory, without their regions and files.
  [[nodiscard]] std::size_t heap_bytes() const;
  /// An absent key whose home is that data node. No other client may be writing meanwhile.
  [[nodiscard]] std::string key_at(unsigned role);

  /// kill -9, of all at once.
  void kill(const std::vector<unsigned>& roles);
  /// Starts the dead nodes again with the same command lines.
  void restart_dead();
  /// Until another than the holder in `before` has the role.
  void await_successor(unsigned role, const internal::ClusterConfig& before) const;
  /// Until every node is ready, the spares are there, and every scheme has its full tolerance.
  void await_whole();

 private:
  struct Member {
    std::string address;
    Arguments command_line;
    std::unique_ptr<Process> process;
  };

  Shape shape_;
  TempDir data_dirs_;
  EtcdServer etcd_;
  std::vector<Member> members_;
  std::string past_logs_;
  std::optional<Client> client_;
};

[[nodiscard]] rocket::test::Outcome nessie_command(Arguments words);
[[nodiscard]] testing::AssertionResult ends_with(const rocket::test::Outcome& outcome, int status,
                                                 std::string_view text = {});
/// One of the pages that a server has at its `--metrics`.
[[nodiscard]] HttpReply page(Process& server, const std::string& path);

/// Keys that are written once, with values of many lengths, to be found again after failures.
class Cargo {
 public:
  /// The values are `bytes` long, or with 0 from empty to several of a code's chunks.
  Cargo(std::string name, unsigned keys, std::size_t bytes = 0, unsigned edition = 0);

  /// Puts them all at once, and returns the results.
  std::vector<Operation> try_write(Client& client, Scheme scheme) const;
  void write(Client& client, Scheme scheme) const;
  [[nodiscard]] std::vector<Result<std::string>> read(Client& client) const;
  [[nodiscard]] testing::AssertionResult intact(Client& client) const;

  [[nodiscard]] const std::vector<std::string>& keys() const { return keys_; }
  [[nodiscard]] std::string_view value(std::size_t number) const { return values_[number]; }

 private:
  std::shared_ptr<const std::string> pool_;
  std::vector<std::string> keys_;
  std::vector<std::string_view> values_;
};

/// A client in each mode, each with several random operations in flight, under all the store's
/// schemes but `none`, and moving keys between them.
class Load {
 public:
  explicit Load(Store& store);
  ~Load() { stopping_ = true; }

  /// Until every client has had some more writes acknowledged.
  void await_progress() const;
  /// Stops, reads every key, and checks that the history is linearizable and nothing was lost.
  [[nodiscard]] testing::AssertionResult finish();

 private:
  std::vector<Event> run_player(unsigned number);

  Store& store_;
  std::atomic<bool> stopping_ = false;
  std::atomic<unsigned> losses_ = 0;
  std::array<std::atomic<unsigned>, kModes.size()> acknowledged_{};
  std::vector<std::future<std::vector<Event>>> players_;
};

}  // namespace nessie::test
