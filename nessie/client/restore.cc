// Puts a dump's records into a store, as any client would.

#include <fmt/core.h>

#include <deque>
#include <set>

#include "client/dump.h"
#include "client/table_scan.h"
#include "client/transaction_state.h"
#include "protocol/record_stream.h"
#include "rocketnet/log.h"
#include "rocketnet/reload.h"

namespace nessie::internal {
namespace {

std::uint64_t count_evictions(Client& client) {
  std::uint64_t count = 0;
  for (const NodeStatus& node : client.status()) {
    count += node.statistics ? node.statistics->evicted : 0;
  }
  return count;
}

// The engine may remember a table that has been dropped since.
Task<Result<TableRef>> open_afresh(Context& context, TableRunner& runner, std::string_view name,
                                   std::optional<Scheme> scheme) {
  Result<TableRef> table = co_await runner.refresh(name, context.deadline());
  if (table && *table == nullptr) table = co_await runner.create(name, scheme, context.deadline());
  co_return table;
}

// An expired record still has to replace an earlier one.
bool leaves_no_key(const KeyRecord& record) {
  return record.erased || (record.expiry != kNever && record.expiry <= expires_in({}));
}

/// Whether this client may count the store's evictions. Errors: kDenied, if it may not and the
/// store evicts, since keys could then go missing unnoticed; and those of a ping.
Result<bool> may_count_evictions(Client& client, EnginePool& engines) {
  if (engines.inherited()) return true;  // The first write reports that.
  const auto secret = rocketnet::Secret::of(engines.options().network);
  if (!secret || secret->rights().allows_statistics()) return true;
  if (const Result<void> reached = client.ping(); !reached) return fail(reached.error());
  const auto engine = engines.take();
  for (unsigned shard = 0; shard < engine->context().nodes(); ++shard) {
    const NodeConnection* const link = engine->cluster().link(shard);
    if (link == nullptr || link->info().evicts == 0) continue;
    return fail(secret->rights()
                    .deny(rocketnet::Right::kRead, rocketnet::kStatisticsName)
                    .within("a restore into a store that evicts must count its evictions"));
  }
  return false;
}

class Restorer {
 public:
  Restorer(Client& client, EnginePool& engines, const RestoreOptions& options)
      : client_(client), engines_(engines), options_(options), stream_("the dump", options.read) {}

  Result<void> run() {
    Result<void> done = read_next();
    while (done && next_) {
      const bool is_table = table_key_kind(next_->key) == TableKeyKind::kTable;
      done = is_table ? restore_table(*next_)
                      : add_to_batch(*next_).and_then([this] { return read_next(); });
    }
    const Result<void> flushed = flush();
    return flushed ? done : flushed;
  }

  [[nodiscard]] const DumpProgress& progress() const { return progress_; }

 private:
  Result<void> read_next() {
    const Result<std::optional<KeyRecord>> record = stream_.next();
    next_ = record.value_or(std::nullopt);
    return record.map([](const std::optional<KeyRecord>&) {});
  }

  /// The scheme that a key or a new table is to get, unless that is the store's default.
  [[nodiscard]] std::optional<Scheme> scheme_for(const KeyRecord& record) const {
    const Scheme scheme = scheme_of(record.scheme);
    const bool kept = options_.schemes == RestoredSchemes::kKeep ||
                      (options_.schemes == RestoredSchemes::kAuto && scheme != Scheme());
    return kept ? std::optional(scheme) : std::nullopt;
  }

  /// The same for a put into a table that exists. Naming a scheme has any other refused.
  [[nodiscard]] std::optional<Scheme> scheme_for_entry(const KeyRecord& record) const {
    return options_.schemes == RestoredSchemes::kKeep ? scheme_for(record) : std::nullopt;
  }

  /// Creates the table, with the scheme that `record` calls for, unless it exists.
  Result<void> ensure_table(std::string_view name, const KeyRecord& record) {
    if (!is_table_name(name)) return fail(bad_table_name());
    if (tables_.contains(name)) return {};
    const std::optional<Scheme> scheme = scheme_for(record);
    const Result<TableRef> table =
        await_table_task(engines_, [&](Context& context, TableRunner& runner) {
          return open_afresh(context, runner, name, scheme);
        });
    if (!table) return fail(explain(table.error(), "the table " + rocketnet::quote(name), scheme));
    tables_.emplace(name);
    const Scheme actual = (*table)->entry.scheme;
    if (scheme && actual.extra < scheme->extra) {
      rocketnet::log(rocketnet::LogLevel::kWarning,
                     fmt::format("the table {} exists with the scheme {}, which protects less than "
                                 "the dump's {}; to get that, drop it and restore again",
                                 rocketnet::quote(name), to_string(actual), to_string(*scheme)));
    }
    return {};
  }

  /// Takes a table's record, and loads the entries that follow it for as long as their keys rise.
  Result<void> restore_table(const KeyRecord& record) {
    const std::string name(record.key.substr(kTableKindBytes));
    const std::optional<Scheme> scheme = scheme_for_entry(record);
    Result<void> done = flush();
    if (done) done = ensure_table(name, record);
    if (!done) return done;
    ++progress_.records;
    const Table table = client_.table(name);
    last_key_.clear();
    // Each load ends after a while, so that progress is that of what has been put.
    for (bool more = true; more;) {
      const std::uint64_t until = stream_.bytes_read() + 4 * kBatchBytes;
      const auto source = [&](TableEntry& entry) -> Result<bool> {
        if (stream_.bytes_read() >= until) return false;
        Result<bool> given = next_entry(name, entry);
        more = given.value_or(false);
        return given;
      };
      const Result<std::uint64_t> loaded = table.load(source, scheme);
      if (!loaded)
        return fail(explain(loaded.error(), "the table " + rocketnet::quote(name), scheme));
      progress_.records += *loaded;
      if (done = flush(); !done) return done;
    }
    return {};
  }

  /// Gives false, with the record in `next_`, once that is not the table's next.
  Result<bool> next_entry(std::string_view table, TableEntry& entry) {
    for (;;) {
      if (const Result<void> read = read_next(); !read) return fail(read.error());
      if (!next_ || table_key_kind(next_->key) != TableKeyKind::kNamed ||
          NamedKey::of(next_->key).table != table || next_->key <= last_key_) {
        return false;
      }
      last_key_ = next_->key;
      if (!leaves_no_key(*next_)) {
        entry = {NamedKey::of(next_->key).key, text_of(next_->value), next_->expiry};
        return true;
      }
      if (const Result<void> added = add_to_batch(*next_); !added) return fail(added.error());
    }
  }

  Result<void> add_to_batch(const KeyRecord& record) {
    constexpr std::size_t kBatchRecords = 1024;
    // The record that ends a batch is used where it is, so a large one is never copied.
    batch_bytes_ += record.encoded_bytes();
    const bool last = batch_.size() + 1 == kBatchRecords || batch_bytes_ >= kBatchBytes;
    const auto keep = [&](std::string_view text) {
      return last ? text : std::string_view(copies_.emplace_back(text));
    };
    if (leaves_no_key(record)) {
      batch_.push_back(on_named_key(Operation::erase(keep(record.key))));
      return last ? flush() : Result<void>();
    }
    Operation put =
        on_named_key(Operation::put(keep(record.key), keep(text_of(record.value)), record.expiry));
    put.scheme = put.table ? scheme_for_entry(record) : scheme_for(record);
    // A transaction may have created it during the dump.
    if (Result<void> made = put.table ? ensure_table(*put.table, record) : Result<void>(); !made) {
      return made;
    }
    batch_.push_back(std::move(put));
    return last ? flush() : Result<void>();
  }

  Result<void> flush() {
    client_.run(batch_);
    Result<void> done;
    for (const Operation& operation : batch_) {
      if (!operation.result && operation.result.error().code() != Errc::kNotFound) {
        done = fail(explain(operation.result.error(), describe(operation), operation.scheme));
        break;
      }
      ++progress_.records;
    }
    batch_.clear();
    copies_.clear();
    batch_bytes_ = 0;
    progress_.bytes = stream_.bytes_read();
    if (done && options_.on_progress) options_.on_progress(progress_);
    return done;
  }

  static std::string describe(const Operation& failed) {
    constexpr std::size_t kQuotedKeyBytes = 64;
    const std::string key = "the key " + rocketnet::quote(failed.key.substr(0, kQuotedKeyBytes));
    return failed.table ? key + " of the table " + rocketnet::quote(*failed.table) : key;
  }

  static Error explain(const Error& why, const std::string& what, std::optional<Scheme> scheme) {
    if (why.code() != Errc::kUnsupported || !scheme) return why.within(what);
    return {why.code(), fmt::format("{} has the scheme {}, which this store lacks; create it with "
                                    "`nessie scheme create`, or restore with `--schemes default`",
                                    what, to_string(*scheme))};
  }

  static constexpr std::size_t kBatchBytes = 4 * kMiB;

  Client& client_;
  EnginePool& engines_;
  const RestoreOptions& options_;
  RecordStreamReader stream_;
  std::optional<KeyRecord> next_;              ///< It has been read, and has yet to be restored.
  std::string last_key_;                       ///< Of the entries that are being loaded.
  std::set<std::string, std::less<>> tables_;  ///< Those that have been found to exist.
  std::vector<Operation> batch_;
  std::deque<std::string> copies_;
  std::size_t batch_bytes_ = 0;
  DumpProgress progress_;
};

}  // namespace

Result<DumpProgress> restore_store(Client& client, EnginePool& engines,
                                   const RestoreOptions& options) {
  if (!options.read) return fail(Errc::kInvalidArgument, "a restore needs a function to read with");
  const Result<bool> counts = may_count_evictions(client, engines);
  if (!counts) return fail(counts.error());
  const std::uint64_t evictions = *counts ? count_evictions(client) : 0;
  Restorer restorer(client, engines, options);
  if (const Result<void> restored = restorer.run(); !restored) {
    return fail(restored.error().within(
        fmt::format("the restore stopped after {} records", restorer.progress().records)));
  }
  if (*counts && count_evictions(client) > evictions) {
    return fail(Errc::kNoMemory,
                "the store evicted keys during the restore, so some may be missing; give its nodes "
                "more --memory");
  }
  return restorer.progress();
}

}  // namespace nessie::internal
