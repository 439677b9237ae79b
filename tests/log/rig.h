#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <string>
#include <vector>

#include "rbmq/log/log_store.h"
#include "rbmq/records/batch_builder.h"
#include "sim/disk.h"
#include "sim/timeline.h"

namespace rbmq::internal::log::test {

using namespace std::chrono_literals;

inline constexpr PartitionKey kKey{0xabc, 0};

/// A record as a test sees it.
struct Entry {
  std::optional<std::string> key{};
  std::optional<std::string> value{};
  Offset offset = 0;
  Millis time = 0;
  friend bool operator==(const Entry&, const Entry&) = default;
  friend std::ostream& operator<<(std::ostream& out, const Entry& entry);
};

[[nodiscard]] std::string batch_of(const std::vector<Entry>& entries,
                                   const ProducerStamp& stamp = {},
                                   Compression codec = Compression::kNone);
/// One record with a value of this size.
[[nodiscard]] std::string filler(std::size_t bytes, Millis time = 0,
                                 const ProducerStamp& stamp = {});
/// The batch as it lies in a log.
[[nodiscard]] std::string placed(std::string batch, Offset base, Epoch epoch);
[[nodiscard]] std::vector<Entry> entries_in(std::string_view batches);

/// The number in the environment variable, or else `fallback`.
[[nodiscard]] std::uint64_t setting(const char* variable, std::uint64_t fallback);
[[nodiscard]] double metric_of(const LogStore& store, std::string_view name);

/// A store on a simulated disk, in simulated time. Its worker runs only when the store says that it
/// is due, so a missing wake-up shows as a wait that fails.
class Rig {
 public:
  explicit Rig(std::uint64_t seed = 1, const StoreOptions& store_options = {});
  Rig(const Rig&) = delete;
  Rig& operator=(const Rig&) = delete;
  ~Rig();

  /// Ends the store as kill -9 would, if there is one, and opens another.
  [[nodiscard]] Result<void> try_restart();
  void restart();
  void lose_power_and_restart();
  void close();

  [[nodiscard]] PartitionLog& log(PartitionKey key = kKey) { return store->open_log(key, config); }
  [[nodiscard]] Millis now() const { return time_of_day(worker); }
  [[nodiscard]] bool run_until(const std::function<bool()>& done, Duration timeout = 5s);
  void run_for(Duration time);

  /// Appends to the log of `kKey`, and waits until that is safe and committed.
  Appended commit(const std::string& batch, Epoch epoch = 0);
  /// Waits until all of a log is safe, and commits it.
  void settle(PartitionLog& partition);

  /// Starts a call and waits for its callback. If that never comes it gives kRequestTimedOut.
  template <class T>
  Outcome<T> await(const std::function<Pending(std::function<void(Outcome<T>)>)>& call) {
    std::optional<Outcome<T>> result;
    const Pending pending = call([&](Outcome<T> outcome) { result = std::move(outcome); });
    EXPECT_FALSE(result.has_value()) << "a callback has run inside its call";
    if (run_until([&] { return result.has_value(); })) return *result;
    return refuse(Code::kRequestTimedOut, "the callback has not run");
  }
  Outcome<Slice> read(PartitionLog& partition, Offset from, std::size_t max_bytes = kMiB);
  /// Every batch from the start on, or from `from`.
  Outcome<std::string> read_all(PartitionLog& partition, Offset from = -1);
  [[nodiscard]] std::vector<Entry> entries(PartitionKey key = kKey);
  PartitionLog::Found find_time(Millis time, Offset limit = INT64_MAX);
  Outcome<void> truncate(PartitionLog& partition, Offset offset);
  Outcome<void> reset(PartitionLog& partition, Offset offset);
  Outcome<void> advance_start(PartitionLog& partition, Offset offset);

  /// The paths that have this in them, in order.
  [[nodiscard]] std::vector<std::string> files(std::string_view part) const;
  void flip(const std::string& path, std::size_t position, char bits = 1);

  rocket::sim::Timeline timeline;
  rocket::sim::Process process;
  Worker worker;
  rocket::sim::Disk disk;
  StoreOptions options;
  TopicConfig config;
  std::unique_ptr<LogStore> store;
  std::uint64_t turns = 0;
  std::string logged;
};

/// The code of a failure, and kNone for a success.
template <class T>
[[nodiscard]] Code code_of(const Outcome<T>& outcome) {
  return outcome ? Code::kNone : outcome.error().code;
}

}  // namespace rbmq::internal::log::test
