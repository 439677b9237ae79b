// Puts a dump's records into a store, as any client would.

#include <fmt/core.h>

#include <deque>

#include "client/dump.h"
#include "protocol/record_stream.h"
#include "rocketnet/log.h"

namespace nessie::internal {
namespace {

std::uint64_t count_evictions(Client& client) {
  std::uint64_t count = 0;
  for (const NodeStatus& node : client.status()) {
    count += node.statistics ? node.statistics->evicted : 0;
  }
  return count;
}

class Restorer {
 public:
  Restorer(Client& client, const RestoreOptions& options)
      : client_(client), options_(options), stream_("the dump", options.read) {}

  Result<void> run() {
    constexpr std::size_t kBatchRecords = 1024;
    constexpr std::size_t kBatchBytes = 4 * kMiB;
    for (;;) {
      const Result<std::optional<KeyRecord>> record = stream_.next();
      if (!record || !*record) {
        const Result<void> flushed = flush();
        return !record && flushed ? fail(record.error()) : flushed;
      }
      // The record that ends a batch is used where it is, so a large one is never copied.
      batch_bytes_ += (*record)->encoded_bytes();
      const bool last = batch_.size() + 1 == kBatchRecords || batch_bytes_ >= kBatchBytes;
      add(**record, !last);
      if (!last) continue;
      if (Result<void> flushed = flush(); !flushed) return flushed;
    }
  }

  [[nodiscard]] const DumpProgress& progress() const { return progress_; }

 private:
  void add(const KeyRecord& record, bool copies) {
    const auto keep = [&](std::string_view text) {
      return copies ? std::string_view(copies_.emplace_back(text)) : text;
    };
    // An expired record still has to replace an earlier one.
    if (record.erased || (record.expiry != kNever && record.expiry <= expires_in({}))) {
      batch_.push_back(Operation::erase(keep(record.key)));
      return;
    }
    batch_.push_back(Operation::put(keep(record.key), keep(text_of(record.value)), record.expiry));
    const Scheme scheme = scheme_of(record.scheme);
    if (options_.schemes == RestoredSchemes::kKeep ||
        (options_.schemes == RestoredSchemes::kAuto && scheme != Scheme())) {
      batch_.back().scheme = scheme;
    }
  }

  Result<void> flush() {
    client_.run(batch_);
    for (const Operation& operation : batch_) {
      if (!operation.result && operation.result.error().code() != Errc::kNotFound) {
        return fail(explain(operation));
      }
      ++progress_.records;
    }
    batch_.clear();
    copies_.clear();
    batch_bytes_ = 0;
    progress_.bytes = stream_.bytes_read();
    if (options_.on_progress) options_.on_progress(progress_);
    return {};
  }

  static Error explain(const Operation& failed) {
    constexpr std::size_t kQuotedKeyBytes = 64;
    const Error& why = failed.result.error();
    const std::string key = rocketnet::quote(failed.key.substr(0, kQuotedKeyBytes));
    if (why.code() != Errc::kUnsupported || !failed.scheme) return why.within("the key " + key);
    return {why.code(),
            fmt::format("the key {} has the scheme {}, which this store lacks; create it with "
                        "`nessie scheme create`, or restore with `--schemes default`",
                        key, to_string(*failed.scheme))};
  }

  Client& client_;
  const RestoreOptions& options_;
  RecordStreamReader stream_;
  std::vector<Operation> batch_;
  std::deque<std::string> copies_;
  std::size_t batch_bytes_ = 0;
  DumpProgress progress_;
};

}  // namespace

Result<DumpProgress> restore_store(Client& client, const RestoreOptions& options) {
  if (!options.read) return fail(Errc::kInvalidArgument, "a restore needs a function to read with");
  const std::uint64_t evictions = count_evictions(client);
  Restorer restorer(client, options);
  if (const Result<void> restored = restorer.run(); !restored) {
    return fail(restored.error().within(
        fmt::format("the restore stopped after {} records", restorer.progress().records)));
  }
  if (count_evictions(client) > evictions) {
    return fail(Errc::kNoMemory,
                "the store evicted keys during the restore, so some may be missing; give its nodes "
                "more --memory");
  }
  return restorer.progress();
}

}  // namespace nessie::internal
