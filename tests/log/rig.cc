#include "log/rig.h"

#include <cstdlib>

#include "rbmq/records/record_reader.h"
#include "rocketnet/log.h"

namespace rbmq::internal::log::test {

using rocketnet::bytes_of;
using rocketnet::text_of;

std::ostream& operator<<(std::ostream& out, const Entry& entry) {
  return out << entry.offset << ':' << entry.key.value_or("(none)") << '='
             << entry.value.value_or("(none)").substr(0, 20) << '@' << entry.time;
}

std::string batch_of(const std::vector<Entry>& entries, const ProducerStamp& stamp,
                     Compression codec) {
  std::vector<Record> records;
  for (const Entry& entry : entries) {
    Record& record = records.emplace_back();
    if (entry.key) record.key = bytes_of(*entry.key);
    if (entry.value) record.value = bytes_of(*entry.value);
    record.time = Timestamp(std::chrono::milliseconds(entry.time));
  }
  return make_batch(records, 0, stamp, codec);
}

std::string filler(std::size_t bytes, Millis time, const ProducerStamp& stamp) {
  return batch_of({{"key", std::string(bytes, 'v'), 0, time}}, stamp);
}

std::string placed(std::string batch, Offset base, Epoch epoch) {
  place_batch(std::as_writable_bytes(std::span(batch)), base, epoch);
  return batch;
}

std::vector<Entry> entries_in(std::string_view batches) {
  std::vector<Entry> entries;
  RecordReader reader;
  BatchHeader header;
  Bytes rest = bytes_of(batches);
  while (const auto batch = take_batch(rest, header)) {
    EXPECT_TRUE(checksum_matches(*batch));
    EXPECT_TRUE(reader.open(header, *batch));
    for (StoredRecord record; reader.next(record);) {
      Entry& entry = entries.emplace_back();
      if (record.key) entry.key = text_of(*record.key);
      if (record.value) entry.value = text_of(*record.value);
      entry.offset = record.offset;
      entry.time = record.time->time_since_epoch().count();
    }
    EXPECT_TRUE(reader.is_complete());
  }
  EXPECT_TRUE(rest.empty());
  return entries;
}

std::uint64_t setting(const char* variable, std::uint64_t fallback) {
  const char* const text = std::getenv(variable);
  return text != nullptr ? std::stoull(text) : fallback;
}

double metric_of(const LogStore& store, std::string_view name) {
  rocketnet::Metrics metrics;
  store.add_metrics(metrics);
  const std::string text = metrics.text();
  const std::size_t at = text.find("\n" + std::string(name) + " ");
  if (at == std::string::npos) throw std::invalid_argument(std::string(name));
  return std::stod(text.substr(at + name.size() + 2));
}

Rig::Rig(std::uint64_t seed, const StoreOptions& store_options)
    : timeline(seed),
      process(timeline),
      worker(process.worker_options()),
      disk(seed),
      options(store_options) {
  rocketnet::set_log_sink(
      [this](rocketnet::LogLevel, std::string_view line) { logged.append(line).append("\n"); });
  process.start(worker, [this] {
    ++turns;
    worker.poll(24h);
  });
  restart();
}

Rig::~Rig() {
  process.stop();
  rocketnet::set_log_sink({});
}

Result<void> Rig::try_restart() {
  store.reset();
  return rocketnet::storage::Folder::create(disk, "/logs")
      .and_then([&](const auto& folder) { return LogStore::open(worker, folder, options); })
      .map([&](std::unique_ptr<LogStore> opened) { store = std::move(opened); });
}

void Rig::restart() { rocketnet::must(try_restart()); }

void Rig::lose_power_and_restart() {
  store.reset();
  disk.power_failure();
  restart();
}

void Rig::close() {
  Result<void> closed = store->close();
  EXPECT_TRUE(run_until([&] {
    closed = store->close();
    return closed || closed.error().code() != Errc::kWouldBlock;
  }));
  rocketnet::must(closed);
  store.reset();
}

bool Rig::run_until(const std::function<bool()>& done, Duration timeout) {
  process.wake_by(process.now());
  return timeline.run_until(done, timeout);
}

void Rig::run_for(Duration time) {
  std::ignore = run_until([] { return false; }, time);
}

Appended Rig::commit(const std::string& batch, Epoch epoch) {
  PartitionLog& partition = log();
  const Outcome<Appended> appended = partition.append(bytes_of(batch), epoch);
  if (!appended) throw std::runtime_error(appended.error().message);
  settle(partition);
  return *appended;
}

void Rig::settle(PartitionLog& partition) {
  EXPECT_TRUE(run_until([&] { return partition.safe_offset() == partition.end_offset(); }));
  partition.set_committed(partition.safe_offset());
}

Outcome<Slice> Rig::read(PartitionLog& partition, Offset from, std::size_t max_bytes) {
  return await<Slice>(
      [&](auto done) { return partition.read(from, partition.end_offset(), max_bytes, done); });
}

Outcome<std::string> Rig::read_all(PartitionLog& partition, Offset from) {
  std::string all;
  for (from = std::max(from, partition.start_offset()); from < partition.end_offset();) {
    const Outcome<Slice> slice = read(partition, from);
    if (!slice) return refuse(slice.error());
    if (slice->end_offset <= from) return refuse(Code::kUnknownServerError, "a read has not moved");
    all.append(text_of(slice->bytes));
    from = slice->end_offset;
  }
  return all;
}

std::vector<Entry> Rig::entries(PartitionKey key) {
  const Outcome<std::string> all = read_all(log(key));
  if (!all) throw std::runtime_error(all.error().message);
  return entries_in(*all);
}

PartitionLog::Found Rig::find_time(Millis time, Offset limit) {
  return await<std::optional<TimedOffset>>(
      [&](auto done) { return log().find_time(time, limit, done); });
}

Outcome<void> Rig::truncate(PartitionLog& partition, Offset offset) {
  return await<void>([&](auto done) { return partition.truncate(offset, done); });
}

Outcome<void> Rig::reset(PartitionLog& partition, Offset offset) {
  return await<void>([&](auto done) { return partition.reset(offset, done); });
}

Outcome<void> Rig::advance_start(PartitionLog& partition, Offset offset) {
  return await<void>([&](auto done) { return partition.advance_start(offset, done); });
}

std::vector<std::string> Rig::files(std::string_view part) const {
  std::vector<std::string> paths = disk.files();
  std::erase_if(paths, [&](const std::string& path) { return path.find(part) == path.npos; });
  return paths;
}

void Rig::flip(const std::string& path, std::size_t position, char bits) {
  std::string bytes = disk.contents(path);
  bytes.at(position) = static_cast<char>(bytes.at(position) ^ bits);
  disk.set_contents(path, bytes);
}

}  // namespace rbmq::internal::log::test
