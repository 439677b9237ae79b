// A dump of a live store. It lists and reads every key, and then reads again those that
// transactions have written meanwhile. The last of those are read while the nodes hold new
// transactions back, so each transaction is in the dump whole or not at all. Entries of tables go
// by their names throughout, so it does not matter where they move meanwhile.

#include "client/dump.h"

#include <fmt/core.h>

#include <future>

#include "client/spool.h"
#include "client/table_runner.h"
#include "client/transaction_state.h"
#include "protocol/record_stream.h"
#include "protocol/transaction.h"

namespace nessie::internal {
namespace {

using rocketnet::must;

/// A dump's connection to each shard. What the shard records for the dump ends with it. Calls throw
/// `rocketnet::Exception`.
class DumpedShards {
 public:
  explicit DumpedShards(Engine& engine) : engine_(engine) {
    for (unsigned shard = 0; shard < engine.context().nodes(); ++shard) {
      shards_.push_back(must(engine.await(begin(shard))));
    }
  }

  /// Sends the request to all at once, and returns the body of each reply.
  std::vector<std::string> call(DumpRequest::Phase phase) {
    std::vector<std::string> bodies(shards_.size());
    engine_.refresh_time();
    must(engine_.await(call_all(phase, bodies)));
    return bodies;
  }

 private:
  struct Link {
    NodeConnection* connection;
    Pin pin;
  };

  Task<Result<Link>> begin(unsigned shard) {
    constexpr Duration kAskAgain = std::chrono::milliseconds(50);
    Context& context = engine_.context();
    WaitGroup group(context.scheduler, context.deadline());
    const DumpRequest request{DumpRequest::Phase::kBegin};
    for (;;) {
      const Result<NodeConnection*> reached = co_await engine_.cluster().reach(group, shard);
      Result<NoFields> begun = reached.map([](NodeConnection*) { return NoFields(); });
      if (reached) {
        Link link{*reached, (*reached)->pin()};
        begun = co_await link.connection->call(group, request);
        if (begun) co_return std::move(link);
      }
      // With etcd, a spare may be about to step in.
      if (context.has_fixed_map() || begun.error().code() != Errc::kPeerLost) {
        co_return fail(begun.error());
      }
      engine_.cluster().note_waiting();
      co_await group.sleep(kAskAgain);
      if (group.overdue() || shard >= context.nodes()) co_return fail(begun.error());
    }
  }

  Task<Result<void>> call_all(DumpRequest::Phase phase, std::vector<std::string>& bodies) {
    WaitGroup group(engine_.context().scheduler, engine_.context().deadline());
    std::vector<Sink> sinks(shards_.size());
    std::vector<PendingCall<DumpRequest>> calls(shards_.size());
    for (std::size_t shard = 0; shard < shards_.size(); ++shard) {
      sinks[shard].text = &bodies[shard];
      calls[shard].sink = &sinks[shard];
      shards_[shard].connection->post_call(group, calls[shard], DumpRequest{phase});
    }
    co_await group.wait();
    for (const PendingCall<DumpRequest>& call : calls) {
      if (!call.error) continue;
      co_return fail(
          Errc::kPeerLost,
          fmt::format("a node stopped following the dump ({}); dump again", call.error->message()));
    }
    co_return Result<void>();
  }

  Engine& engine_;
  std::vector<Link> shards_;
};

/// Its calls throw `rocketnet::Exception`.
class Dumper {
 public:
  Dumper(Client& client, Engine& engine, const DumpOptions& options)
      : client_(client),
        engine_(engine),
        options_(options),
        shards_(engine),
        stream_([this](Bytes bytes) { return paused_ ? spool_.append(bytes) : write(bytes); }) {}

  DumpProgress run() {
    std::uint64_t cursor = 0;
    do {
      ScanPage page = must(client_.scan(cursor, kPageSlots));
      cursor = page.cursor;
      copy(page.keys, false);
      engine_.idle();
    } while (cursor != 0);
    for (const std::string& table : list_tables()) copy_table(table);
    catch_up();

    paused_ = true;
    shards_.call(DumpRequest::Phase::kPause);
    while (collect() > 0 || !changed_.empty()) copy(std::exchange(changed_, {}), true);
    shards_.call(DumpRequest::Phase::kEnd);
    paused_ = false;

    must(spool_.drain([this](Bytes bytes) { return write(bytes); }));
    must(stream_.finish());
    report();
    check_for_losses();
    return progress_;
  }

 private:
  static constexpr std::size_t kPageSlots = 16384;
  static constexpr std::size_t kKeysAtOnce = 256;
  /// A longer value is read by itself.
  static constexpr std::size_t kMaxBatchedBytes = 128 * kKiB;
  static constexpr std::size_t kFewKeys = 1024;
  /// Well within the time after which a shard resumes by itself.
  static constexpr Duration kKeepPausedEvery = std::chrono::milliseconds(250);

  /// The nodes' probes are answered while the reader of the dump keeps this waiting.
  Result<void> write(Bytes bytes) {
    std::future<Result<void>> written = std::async(std::launch::async, options_.write, bytes);
    while (written.wait_for(std::chrono::milliseconds(20)) != std::future_status::ready) {
      engine_.idle();
    }
    return written.get();
  }

  /// Notes kLost, and throws any other error. Returns whether there was none.
  template <class T>
  bool survived(const Result<T>& result) {
    if (!result && result.error().code() != Errc::kLost) throw rocketnet::Exception(result.error());
    lost_keys_ += result ? 0 : 1;
    return result.has_value();
  }

  TableRunner& tables() {
    engine_.refresh_time();
    return table_runner_.tables();
  }

  std::vector<std::string> list_tables() {
    std::vector<std::string> names;
    survived(engine_.await(tables().list(names)));
    return names;
  }

  void copy_table(const std::string& name) {
    TableRunner& runner = tables();
    const Result<TableRef> table =
        engine_.await(runner.refresh(name, engine_.context().deadline()));
    if (!survived(table) || *table == nullptr) return;
    const Outcome& record = (*table)->entry;
    must(stream_.add({table_record_key(name), {}, record.version, kNever, code_of(record.scheme)}));
    ++progress_.records;
    for (std::optional<std::string> from = ""; from;) {
      from = copy_page(name, *from);
      report();
      engine_.idle();
    }
  }

  /// Gives where to go on, unless the table has ended.
  std::optional<std::string> copy_page(const std::string& name, const std::string& from) {
    const PageQuery query{.table = name, .bounds = {from}, .skips_lost = true};
    TableRunner& runner = tables();
    page_.table = nullptr;
    const bool read =
        survived(engine_.await(runner.read_page(query, page_, engine_.context().deadline())));
    if (page_.table == nullptr) return std::nullopt;
    if (!read) return std::optional<std::string>(page_.table->record.high_of(page_.position));

    const SchemeCode scheme = code_of(page_.table->entry.scheme);
    std::string key;
    for (const TableEntry& entry : page_.entries) {
      NamedKey{name, entry.key}.encode_into(key);
      must(stream_.add({key, bytes_of(entry.value), entry.version, entry.expiry, scheme}));
    }
    progress_.records += page_.entries.size();
    lost_keys_ += page_.lost;
    return page_.more ? std::optional(page_.boundary) : std::nullopt;
  }

  /// Adds some of the keys that transactions have written to `changed_`, and returns how many.
  std::size_t collect() {
    const std::size_t before = changed_.size();
    for (const std::string& body : shards_.call(DumpRequest::Phase::kCollect)) {
      for (Bytes rest = bytes_of(body); !rest.empty();) {
        const auto length = take<std::uint16_t>(rest);
        if (!length || *length > rest.size()) throw rocketnet::Exception(other_version());
        changed_.emplace_back(text_of(rest.first(*length)));
        collected_bytes_ += sizeof(std::string) + *length;
        rest = rest.subspan(*length);
      }
    }
    collected_at_ = Clock::now();
    return changed_.size() - before;
  }

  /// Makes the pause short. If transactions keep ahead of it, the pause does the rest.
  void catch_up() {
    constexpr std::size_t kMaxBacklogBytes = 16 * kMiB;
    constexpr unsigned kMaxRounds = 64;
    std::size_t last_count = SIZE_MAX;
    for (unsigned round = 0; round < kMaxRounds; ++round) {
      bool more = true;
      for (collected_bytes_ = 0; more && collected_bytes_ < kMaxBacklogBytes;) {
        more = collect() > kFewKeys / 8;
      }
      const std::size_t count = changed_.size();
      copy(std::exchange(changed_, {}), true);
      if (more) continue;
      if (count <= kFewKeys || count > last_count / 4 * 3) return;
      last_count = count;
    }
  }

  void await_reads() {
    while (engine_.open() > 0) {
      engine_.poll(kKeepPausedEvery);
      if (paused_ && Clock::now() - collected_at_ >= kKeepPausedEvery) collect();
    }
  }

  /// With `erasures`, a key that is absent gets a record too.
  void copy(std::span<const std::string> keys, bool erasures) {
    RunOptions batched{.by_node = false};
    batched.value_limit = kMaxBatchedBytes;
    while (!keys.empty()) {
      const std::size_t count = std::min(keys.size(), kKeysAtOnce);
      engine_.refresh_time();
      for (std::size_t at = 0; at < count; ++at) {
        gets_[at] = on_named_key(Operation::get(keys[at], values_[at]));
        engine_.start(gets_[at], {}, &batched);
      }
      await_reads();
      for (std::size_t at = 0; at < count; ++at) add_record(keys[at], gets_[at], erasures);
      keys = keys.subspan(count);
      report();
    }
  }

  void add_record(std::string_view key, Operation& get, bool erasures) {
    std::string large;
    if (!get.result && get.result.error().code() == Errc::kTooLarge) {
      get.text = &large;
      engine_.refresh_time();
      engine_.start(get);
      await_reads();
    }
    const Errc code = get.result ? Errc() : get.result.error().code();
    lost_keys_ += code == Errc::kLost ? 1 : 0;
    if (get.result) {
      must(stream_.add({key, bytes_of(*get.text), get.result->version, get.result->expiry,
                        code_of(get.result->scheme)}));
    } else if (code != Errc::kNotFound && code != Errc::kLost) {
      throw rocketnet::Exception(get.result.error());
    } else if (erasures) {
      must(stream_.add(KeyRecord::erasure(key)));
    } else {
      return;
    }
    ++progress_.records;
  }

  void report() {
    progress_.bytes = stream_.bytes_written();
    if (options_.on_progress && !paused_) options_.on_progress(progress_);
  }

  /// A scan does not list the keys that a node has lost every record of.
  void check_for_losses() const {
    bool lost = lost_keys_ > 0;
    for (const NodeStatus& node : client_.status()) {
      if (node.role != NodeRole::kData) continue;
      const NodeStatistics counts = must(node.statistics);
      lost = lost || counts.lost_keys + counts.wiped > 0;
      for (const SchemeStatus& scheme : node.schemes) {
        lost = lost || scheme.lost_keys + scheme.wiped_homes > 0;
      }
    }
    if (!lost) return;
    throw rocketnet::Exception(
        {Errc::kLost,
         "the store has lost keys, and the dump has only the others; see `nessie status`, and run "
         "`nessie accept-loss` to let them count as absent"});
  }

  Client& client_;
  Engine& engine_;
  const DumpOptions& options_;
  DumpedShards shards_;
  bool paused_ = false;  ///< Then no reader may keep the dump waiting.
  Spool spool_{16 * kMiB};
  RecordStreamWriter stream_;

  std::vector<std::string> changed_;
  std::size_t collected_bytes_ = 0;
  Time collected_at_{};
  std::vector<Operation> gets_ = std::vector<Operation>(kKeysAtOnce);
  std::vector<std::string> values_ = std::vector<std::string>(kKeysAtOnce);
  OperationRunner table_runner_{engine_.cluster()};
  TablePage page_;
  DumpProgress progress_;
  std::uint64_t lost_keys_ = 0;
};

}  // namespace

Result<DumpProgress> dump_store(Client& client, Engine& engine, const DumpOptions& options) {
  if (!options.write) return fail(Errc::kInvalidArgument, "a dump needs a function to write with");
  engine.refresh_time();
  return rocketnet::internal::catch_errors([&] { return Dumper(client, engine, options).run(); });
}

}  // namespace nessie::internal
