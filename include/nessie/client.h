#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "nessie/dump.h"
#include "nessie/operation.h"
#include "nessie/statistics.h"
#include "nessie/table.h"
#include "nessie/transaction.h"
#include "rocketnet/config.h"
#include "rocketnet/export.h"
#include "rocketnet/options.h"
#include "rocketnet/worker.h"

namespace nessie {
namespace internal {
class EnginePool;
class SessionDriver;
}  // namespace internal

/// Who runs an operation. Clients in different modes can share a store.
enum class Mode {
  kAuto,    ///< Whoever has been quicker lately; over shared memory, the client.
  kClient,  ///< The client, with one-sided operations.
  kHybrid,  ///< The client runs reads, and the key's home node runs writes.
  kServer,  ///< The key's home node.
};

/// Where a client puts the values that it writes itself.
enum class Placement {
  kLocal,  ///< On a node of this host if there is one with room, and else as kHome.
  kHome,   ///< On the key's home node if it has room, and else on any other.
};

struct ClientOptions {
  Mode mode = Mode::kAuto;
  Placement placement = Placement::kLocal;
  /// Bounds each operation, its retries included, and the first connection.
  Duration timeout = std::chrono::seconds(5);
  /// Reaches a node of this host through shared memory, whatever address it was given by.
  bool shortcut = true;
  /// For values that were read across a network. 0 turns the cache off.
  std::size_t cache_bytes = 64 * rocketnet::kMiB;
  /// Skips slots whose filter bits rule the key out. Turn it off only to measure it.
  bool filter_bits = true;
  /// Reads a large entry's key before its value. Turn it off only to measure it.
  bool multiple_reads = true;
  rocketnet::NetworkOptions network{};
  rocketnet::WorkerOptions worker{};
  /// The store's name. If given, an address that leads to another store is refused.
  std::string store{};
};

/// Appends the settings that fill `options`, which must outlive them.
ROCKET_EXPORT void add_settings(rocketnet::Settings& settings, ClientOptions& options);

/// What `Client::schemes` gives, from what `Client::status` gave.
[[nodiscard]] ROCKET_EXPORT std::vector<SchemeStatus> sum_schemes(
    std::span<const NodeStatus> nodes);

struct ScanPage {
  std::vector<std::string> keys;
  std::uint64_t cursor = 0;  ///< Where to go on. 0 after the last page.
};

/// Asynchronous operations inside the caller's event loop. It belongs to its worker's thread.
/// Operations on one key take effect in the order started.
///
/// The worker drives it: every `Worker::poll` advances it and runs its callbacks, and `Worker::arm`
/// lets another event loop wait for its events and deadlines. Keep polling while it is idle.
/// Callbacks must not poll or wait. What one throws leaves through the poll, and the next poll runs
/// the others.
class ROCKET_EXPORT Session {
 public:
  Session(Session&& other) noexcept;
  Session& operator=(Session&& other) noexcept;
  /// Abandons open operations, without callbacks. Unless `close` was called, it polls the worker
  /// for up to a second to return its leases. Never destroy it from a callback or a handler.
  ~Session();

  /// `operation` must stay where it is until `done` runs, in a later poll. `done` may start
  /// more. Errors: kWouldBlock (1,024 are open), kClosed, kInvalidArgument (after `fork`).
  [[nodiscard]] Result<void> start(Operation& operation, std::function<void(Operation&)> done);

  /// An empty transaction for the next two calls. Each of those counts as one operation, takes its
  /// turn on each of its keys, and has the errors of `start`. Until `done` runs, the transaction
  /// and the batch must stay where they are, and further calls on it fail with kInvalidArgument.
  [[nodiscard]] Transaction begin();
  /// As `Transaction::run`.
  [[nodiscard]] Result<void> start(Transaction& transaction, std::span<Operation> batch,
                                   std::function<void()> done);
  /// As `Transaction::commit`.
  [[nodiscard]] Result<void> commit(Transaction& transaction,
                                    std::function<void(Result<void>)> done);

  /// A cursor for the next call, and for no other use.
  [[nodiscard]] static Cursor range(std::string_view table, const KeyRange& keys = {},
                                    const RangeOptions& options = {});
  /// As `Cursor::next_page`. It counts as one operation and has the errors of `start`, but waits
  /// for no open write. Until `done` runs, the cursor must not be used or destroyed.
  [[nodiscard]] Result<void> start(Cursor& cursor, std::function<void(Cursor::Page)> done);

  /// As `Worker::poll`, but returns how many of this session's operations ended.
  std::size_t poll(Duration timeout = {});

  [[nodiscard]] std::size_t open() const;

  /// Starts to end the session, without waiting: later polls finish the open operations and return
  /// the leases. Destroy it once it is `closed`; any sooner, and the nodes must clean up after it.
  void close();
  [[nodiscard]] bool closed() const;

 private:
  friend class Client;
  explicit Session(std::unique_ptr<internal::SessionDriver> driver);
  [[nodiscard]] Result<void> check_room(const Transaction* transaction) const;
  std::unique_ptr<internal::SessionDriver> driver_;
};

/// A connection to a store. Every operation on a key is linearizable; `Operation` lists the errors.
///
/// Make one and share it: any number of threads may call it at once, and each that does gets
/// connections of its own. It reconnects by itself. In a child of `fork`, its calls and those of
/// its sessions fail with kInvalidArgument and destroying it is harmless; connect again there.
class ROCKET_EXPORT Client {
 public:
  /// `addresses` is any one node, or several with commas between.
  /// A client that is given `tls://` addresses, and none without encryption, reaches no node in
  /// the clear. Errors: those of `Worker::connect`; kDenied (a node has no `tls://` address);
  /// kProtocol (the addresses lead to different stores, or the nodes disagree on their peers).
  [[nodiscard]] static Result<Client> connect(std::string_view addresses,
                                              const ClientOptions& options = {});
  Client(Client&& other) noexcept;
  Client& operator=(Client&& other) noexcept;
  ~Client();

  /// Runs any operation and waits for it.
  [[nodiscard]] Result<Outcome> run(Operation operation);
  /// Runs all of `batch` together and fills each `result`. Those on one key keep their order.
  void run(std::span<Operation> batch);

  [[nodiscard]] Result<std::string> get(std::string_view key);
  [[nodiscard]] Result<Outcome> get(std::string_view key, MutableBytes into);
  [[nodiscard]] Result<Version> put(std::string_view key, std::string_view value,
                                    Expiry expiry = kNever);
  [[nodiscard]] Result<Version> put_if_absent(std::string_view key, std::string_view value,
                                              Expiry expiry = kNever);
  [[nodiscard]] Result<Version> put_if_version(std::string_view key, std::string_view value,
                                               Version expected, Expiry expiry = kNever);
  [[nodiscard]] Result<void> erase(std::string_view key);
  [[nodiscard]] Result<std::int64_t> increment(std::string_view key, std::int64_t delta = 1,
                                               Expiry expiry = kKeepExpiry);
  [[nodiscard]] Result<void> move(std::string_view key, Scheme scheme);

  /// The ordered table of this name, whether or not it exists yet. It asks no node.
  [[nodiscard]] Table table(std::string_view name);
  /// The names of the tables, in order. Errors: as a get's.
  [[nodiscard]] Result<std::vector<std::string>> tables();
  /// Erases a table's keys, as `Table::erase_range` does, and then the table. Errors: an erasure's;
  /// kNotFound; kWouldBlock (others kept putting keys into it).
  [[nodiscard]] Result<void> drop_table(std::string_view name);

  /// Calls `body` with a `Transaction&` and commits, again and again while that conflicts. So the
  /// body should change nothing else. It returns nothing or any `Result`, which is returned here.
  /// If it gives an error or throws, nothing is written, and that is passed on only once its reads
  /// have proved consistent. Errors: those of `Transaction::commit`, but never for one conflict.
  template <class Body>
  [[nodiscard]] auto transact(Body&& body);
  /// An empty transaction, for a caller who retries for itself.
  [[nodiscard]] Transaction begin();

  /// Lets values be given `scheme`; if they can be already, does nothing.
  /// Errors, of the next three too: kUnsupported (the store has no etcd), kPeerLost, kTimeout.
  /// Of this one: kInvalidArgument (the store has too few nodes for it), kLimit.
  [[nodiscard]] Result<void> create_scheme(Scheme scheme);
  /// Errors: kNotFound, kExists (keys still have it), kInvalidArgument (`none`, or the default).
  [[nodiscard]] Result<void> drop_scheme(Scheme scheme);
  /// Errors: kNotFound.
  [[nodiscard]] Result<void> set_default_scheme(Scheme scheme);
  /// Each scheme, summed over the nodes that answer.
  [[nodiscard]] Result<std::vector<SchemeStatus>> schemes();
  /// A data node that has lost keys along with every record of them answers kLost for all keys that
  /// it does not know. This lets them read as absent again. Errors: kPeerLost, kTimeout.
  [[nodiscard]] Result<void> accept_loss();

  /// Starts to change the number of data nodes of a store with etcd, which serves meanwhile. It
  /// takes spares, and leaves the nodes that it drops as spares. The present number cancels a
  /// change. Errors: kInvalidArgument (too few nodes for that, or for a scheme), kUnsupported.
  [[nodiscard]] Result<void> resize(unsigned data_nodes);
  /// Starts to take the node at `address` out of the store for good. A spare gets its role; without
  /// one, the store has one data node less. Errors: as `resize`; kNotFound; kExists (a change is
  /// under way).
  [[nodiscard]] Result<void> retire(std::string_view address);
  /// Errors: kPeerLost, kUnsupported.
  [[nodiscard]] Result<ResizeStatus> resize_status();
  /// Waits until no such change is under way, and passes the status to `on_progress` five times a
  /// second. Errors: kTimeout (the change goes on); kNoMemory (it was given up); kUnsupported.
  [[nodiscard]] Result<ResizeStatus> await_resize(
      Duration timeout, const std::function<void(const ResizeStatus&)>& on_progress = {});

  /// The keys in the next `slots` slots (at most 65,536) of the index; start with cursor 0.
  /// A key that is there throughout is listed once, unless an insert moves it meanwhile.
  [[nodiscard]] Result<ScanPage> scan(std::uint64_t cursor, std::size_t slots = 1024);

  /// Writes every key that is there throughout, while the store serves. Each transaction is in the
  /// dump whole or not at all, for which the nodes hold new ones back briefly at the end. After an
  /// error the dump lacks its end, unless that is kLost: then it has every key but those lost.
  /// Errors: kLost, those of a get and of `write`; kPeerLost if a node fails or is replaced
  /// meanwhile.
  [[nodiscard]] Result<DumpProgress> dump(const DumpOptions& options);
  /// Puts a dump's keys, with new versions, and leaves the store's other keys alone. It is not
  /// atomic: after an error, the records before it have been put. Errors: kLost (the dump is
  /// damaged or cut short), kUnsupported (a later format, or a scheme that the store lacks),
  /// kNoMemory (also if the store evicted keys), those of a put and of `read`.
  [[nodiscard]] Result<DumpProgress> restore(const RestoreOptions& options);

  /// A handle for asynchronous use that shares this client's cache. `worker` must outlive it.
  [[nodiscard]] Session session(rocketnet::Worker& worker);

  /// Asks every node. With etcd, those are the holder of each role in order, then the spares.
  [[nodiscard]] std::vector<NodeStatus> status();
  /// Succeeds if every key's home answers. It is cheap, whatever they hold. Errors: as a get's.
  [[nodiscard]] Result<void> ping();
  /// What the nodes were given as `--store`.
  [[nodiscard]] const std::string& store_name() const;
  /// Leaves sessions out.
  [[nodiscard]] ClientStatistics statistics();

 private:
  explicit Client(std::unique_ptr<internal::EnginePool> engines);
  /// `body` returns whether its writes are to be made.
  [[nodiscard]] Result<void> retry(const std::function<bool(Transaction&)>& body);
  std::unique_ptr<internal::EnginePool> engines_;
};

template <class Body>
auto Client::transact(Body&& body) {
  using Returned = std::invoke_result_t<Body&, Transaction&>;
  if constexpr (std::is_void_v<Returned>) {
    return retry([&](Transaction& transaction) {
      body(transaction);
      return true;
    });
  } else {
    std::optional<Returned> returned;
    const Result<void> ended = retry(
        [&](Transaction& transaction) { return returned.emplace(body(transaction)).has_value(); });
    return ended ? std::move(*returned) : Returned(rocketnet::fail(ended.error()));
  }
}

}  // namespace nessie
