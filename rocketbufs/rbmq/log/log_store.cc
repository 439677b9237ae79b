#include "rbmq/log/log_store.h"

#include <system_error>

#include "rbmq/log/disk_log.h"

namespace rbmq::internal::log {
namespace {

/// A store that is not used for this long gives back its memory and its descriptors.
constexpr Duration kIdleTime = std::chrono::seconds(5);
/// So many logs may fall due at once that other work would wait for them.
constexpr std::size_t kMaxUpkeepsInTurn = 256;

class DiskStore final : public LogStore {
 public:
  /// Throws `std::system_error`.
  DiskStore(Worker& worker, storage::Folder folder, const StoreOptions& options)
      : context_(worker, std::move(folder), options.sync_interval,
                 options.sizes.value_or(worker.environment() != nullptr ? StoreSizes::tiny()
                                                                        : StoreSizes{}),
                 {[this](Checkpoint& checkpoint) { capture(checkpoint); },
                  [this](const Checkpoint& checkpoint) { checkpointed(checkpoint); },
                  [this] { status_has_changed_ = true; }}),
        poller_(
            worker, [this] { return poll(); }, [this] { return idle_for(); }) {}

  Result<void> recover() {
    Result<RecoveredStore> found =
        recover_store(context_.medium, context_.producers,
                      {time_of_day(context_.worker), context_.flusher.defers_syncs(),
                       context_.worker.random_seed()});
    if (!found) return fail(found.error());
    context_.last_serial = found->last_serial;
    for (RecoveredLog& log : found->logs) {
      const PartitionKey key = log.state->id.key();
      logs_.emplace(key, DiskLog::restore(context_, std::move(log)));
    }
    for (const FileName& marker : found->retired_markers) context_.janitor.retire(marker);
    if (found->needs_checkpoint) context_.flusher.checkpoint_within(kIdleTime);
    return context_.flusher.start(std::move(found->journal), found->run, found->unsynced);
  }

  [[nodiscard]] std::vector<PartitionKey> keys() const override {
    std::vector<PartitionKey> all;
    all.reserve(logs_.size());
    for (const auto& [key, log] : logs_) all.push_back(key);
    return all;
  }

  PartitionLog& open_log(PartitionKey key, const TopicConfig& config) override {
    std::shared_ptr<DiskLog>& log = logs_[key];
    if (!log) log = DiskLog::create(context_, key);
    log->configure(config);
    return *log;
  }

  void remove(PartitionKey key) override {
    if (const auto log = logs_.extract(key)) log.mapped()->remove();
  }

  [[nodiscard]] bool has_room() const override {
    const bool has = context_.flusher.has_room();
    lacked_room_ |= !has;
    return has;
  }
  Signal& room() override { return room_; }
  [[nodiscard]] Result<void> status() const override { return context_.flusher.status(); }
  [[nodiscard]] bool may_have_lost_records() const override {
    return context_.flusher.run().has_lost != 0;
  }

  void forget_loss() override {
    RunRecord run = context_.flusher.run();
    if (std::exchange(run.has_lost, 0) != 0) context_.flusher.set_run(run);
  }

  Result<void> close() override {
    context_.is_closing = true;
    Result<void> closed = context_.flusher.close();
    if (closed && status() && !context_.janitor.idle())
      return fail(Errc::kWouldBlock, "old segments are being deleted");
    return closed;
  }

  void add_metrics(rocketnet::Metrics& metrics) const override {
    std::uint64_t segments = 0;
    std::uint64_t damaged = 0;
    for (const auto& [key, log] : logs_) {
      segments += log->segment_count();
      damaged += log->damage() ? 1 : 0;
    }
    const auto gauge = [&](std::string_view name, std::string_view help, std::uint64_t value) {
      metrics.gauge(name, help, static_cast<double>(value));
    };
    const auto count = [&](std::string_view name, std::string_view help, std::uint64_t value) {
      metrics.counter(name, help, static_cast<double>(value));
    };
    gauge("rbmq_log_segments", "Segment files.", segments);
    gauge("rbmq_log_damaged", "Logs with known damage.", damaged);
    gauge("rbmq_log_cache_bytes", "Memory that holds recent batches.", context_.cache.bytes());
    gauge("rbmq_log_producers", "Idempotent producers, summed over the logs.",
          context_.producers.size());
    count("rbmq_log_read_bytes_total", "Bytes that were read from files for readers.",
          context_.read_bytes);
    count("rbmq_log_duplicates_total", "Batches that a producer had sent before.",
          context_.duplicates);
    count("rbmq_log_producer_evictions_total",
          "Producers that were forgotten while they might retry.", context_.producers.evictions());
    count("rbmq_log_compactions_total", "Passes of compaction.", context_.compactions);
    context_.flusher.add_metrics(metrics);
  }

 private:
  void capture(Checkpoint& checkpoint) {
    context_.producers.expire(time_of_day(context_.worker));
    for (const auto& [key, log] : logs_) log->add_to(checkpoint);
    context_.janitor.checkpoint_began();
  }

  void checkpointed(const Checkpoint& checkpoint) {
    for (const Checkpoint::FiledIndex& filed : checkpoint.indexes) {
      const auto log = logs_.find(filed.file->id.log.key());
      if (log != logs_.end()) log->second->index_was_filed(filed);
    }
    context_.janitor.checkpoint_ended();
    context_.was_used = true;
  }

  std::size_t poll() {
    std::size_t events = context_.readers.poll() + context_.cleaner.poll() + run_timers();
    while (has_log_for_cleaner()) {
      if (const auto log = context_.waiting_for_cleaner.front().lock()) log->start_compaction();
      context_.waiting_for_cleaner.pop_front();
    }
    const std::size_t flushed = context_.flusher.poll();
    context_.was_used |= flushed > 0;
    events += flushed + context_.janitor.poll();
    if (std::exchange(status_has_changed_, false)) {
      for (const auto& [key, log] : logs_) log->store_status_changed();
    }
    attended_.swap(context_.attention);
    for (const std::weak_ptr<DiskLog>& waiting : attended_) {
      if (const auto log = waiting.lock()) log->attend();
    }
    events += attended_.size();
    attended_.clear();
    if (lacked_room_ && context_.flusher.has_room()) {
      lacked_room_ = false;
      room_.notify();
      ++events;
    }
    return events;
  }

  std::size_t run_timers() {
    if (context_.was_used && idle_check_at_ == Time::max()) {
      context_.was_used = false;
      idle_check_at_ = context_.worker.deadline_after(kIdleTime);
    }
    if (next_timer() == Time::max()) return 0;
    const Time now = context_.worker.now();
    if (now >= idle_check_at_) {
      idle_check_at_ = Time::max();
      if (!context_.was_used) release_resources();
    }
    std::size_t count = 0;
    auto& upkeep = context_.upkeep;
    for (; count < kMaxUpkeepsInTurn && !upkeep.empty() && upkeep.begin()->first <= now; ++count)
      logs_.at(upkeep.extract(upkeep.begin()).value().second)->keep_up();
    return count;
  }

  void release_resources() {
    context_.cache.clear();
    context_.indexes.clear();
    context_.pool.free_spares();
    context_.janitor.close_files();
  }

  [[nodiscard]] bool has_log_for_cleaner() const {
    return context_.cleaner.idle() && !context_.waiting_for_cleaner.empty();
  }

  [[nodiscard]] Time next_timer() const {
    return std::min(idle_check_at_,
                    context_.upkeep.empty() ? Time::max() : context_.upkeep.begin()->first);
  }

  [[nodiscard]] Duration idle_for() const {
    if (!context_.attention.empty() || status_has_changed_ || has_log_for_cleaner() ||
        (lacked_room_ && context_.flusher.has_room()) ||
        (context_.was_used && idle_check_at_ == Time::max())) {
      return {};
    }
    const Time due = std::min({next_timer(), context_.flusher.due(), context_.janitor.due(),
                               context_.readers.due(), context_.cleaner.due()});
    if (due == Time::max()) return Duration::max();
    const Time now = context_.worker.now();
    return due > now ? due - now : Duration();
  }

  LogContext context_;
  std::map<PartitionKey, std::shared_ptr<DiskLog>> logs_;
  std::vector<std::weak_ptr<DiskLog>> attended_;
  Signal room_;
  mutable bool lacked_room_ = false;
  bool status_has_changed_ = false;
  Time idle_check_at_ = Time::max();
  rocketnet::Poller poller_;
};

}  // namespace

Result<std::unique_ptr<LogStore>> LogStore::open(Worker& worker, rocketnet::storage::Folder folder,
                                                 const StoreOptions& options) {
  std::unique_ptr<DiskStore> store;
  try {
    store = std::make_unique<DiskStore>(worker, std::move(folder), options);
  } catch (const std::system_error& error) {
    return fail(Errc::kLimit, std::string("cannot start a thread for the disk: ") + error.what());
  }
  if (Result<void> recovered = store->recover(); !recovered) return fail(recovered.error());
  return store;
}

}  // namespace rbmq::internal::log
