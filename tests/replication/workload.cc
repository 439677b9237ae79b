#include "replication/workload.h"

#include <fmt/core.h>

#include "rbmq/records/batch_builder.h"
#include "rbmq/records/record_reader.h"

namespace rbmq::internal::replication::test {
namespace {

constexpr std::size_t kOpenBatches = 4;
constexpr Duration kClientPatience = 1500ms;

}  // namespace

Workload::Workload(SimulatedCluster& cluster, std::string topic)
    : cluster_(cluster), topic_(std::move(topic)) {
  const std::size_t count = cluster.metadata().topics.at(topic_).partitions.size();
  while (partitions_.size() < count) {
    Partition& partition = partitions_.emplace_back();
    partition.index = static_cast<PartitionIndex>(partitions_.size() - 1);
    for (const std::int64_t id : {1, 2}) partition.producers.emplace_back().id = id;
  }
  cluster.on_tick = [this] { tick(); };
}

Workload::~Workload() { cluster_.on_tick = nullptr; }

void Workload::tick() {
  for (Partition& partition : partitions_) {
    for (Producer& producer : partition.producers) produce(partition, producer);
    read(partition);
  }
  if (!fault_.empty()) cluster_.violate(fault_);
}

/// Whether the client has a leader that can be called now. It may be one that has been deposed.
bool Workload::attach(Partition& partition, Attachment& client) {
  const auto now = cluster_.timeline.now();
  if (client.broker != nullptr && client.leader->status() &&
      now < client.heard_at + kClientPatience)
    return client.broker->serves();
  client.reading = {};
  client.broker = nullptr;
  client.leader = nullptr;
  client.on_end.stop();
  const std::size_t first = cluster_.random.below(cluster_.brokers.size());
  for (std::size_t i = 0; i < cluster_.brokers.size() && !client.leader; ++i) {
    SimulatedBroker& broker = cluster_[(first + i) % cluster_.brokers.size()];
    if (broker.serves())
      client.leader = broker.node().leader(topic_, partition.index).value_or(nullptr);
    if (client.leader) client.broker = &broker;
  }
  if (!client.leader) return false;
  client.on_end.observe(client.broker->running->ending);
  client.heard_at = now;
  for (const auto& [epoch, committed] : partition.committed_in) {
    if (epoch >= client.leader->epoch() || committed <= client.leader->committed()) continue;
    fault_ = fmt::format("epoch {} had committed up to {}, and epoch {} has only up to {}", epoch,
                         committed, client.leader->epoch(), client.leader->committed());
  }
  return true;
}

void Workload::tell(Partition& partition, Offset offset, std::string_view value) {
  const std::string& before = partition.told.emplace(offset, value).first->second;
  if (before == value) return;
  fault_ = fmt::format("offset {} of partition {} was {:.12}, and is now {:.12}", offset,
                       partition.index, before, value);
}

// Producing

Workload::Batch Workload::next_batch(Producer& producer) {
  rocket::sim::Random& random = cluster_.random;
  Batch batch;
  const ProducerStamp stamp{producer.id, 0, producer.next_sequence};
  for (auto count = 1 + random.below(3); count > 0; --count) {
    const std::size_t padding = random.below(random.chance(0.03) ? 12 * kKiB : 60);
    batch.values.push_back(fmt::format("{}:{}:", producer.id, producer.next_sequence++) +
                           std::string(padding, 'x'));
  }
  std::vector<Record> records;
  records.reserve(batch.values.size());
  for (const std::string& value : batch.values)
    records.push_back({.value = rocketnet::bytes_of(value)});
  batch.bytes = make_batch(records, 1000, stamp);
  return batch;
}

/// A leader's last word counts even if it has died since, as an answer on its way would.
void Workload::collect(Partition& partition, Producer& producer) {
  if (!producer.leader) return;
  const Offset committed = producer.leader->committed();
  Offset& most = partition.committed_in[producer.leader->epoch()];
  most = std::max(most, committed);
  for (; !producer.open.empty(); producer.open.pop_front()) {
    const Batch& batch = producer.open.front();
    if (!batch.place || batch.place->end_offset > committed) break;
    Offset offset = batch.place->base_offset;
    for (const std::string& value : batch.values) tell(partition, offset++, value);
    partition.acknowledged += batch.values.size();
    acknowledged_ += batch.values.size();
    producer.heard_at = cluster_.timeline.now();
  }
}

void Workload::produce(Partition& partition, Producer& producer) {
  collect(partition, producer);
  const std::shared_ptr<Leader> before = producer.leader;
  const bool attached = attach(partition, producer);
  if (producer.leader != before) {
    for (Batch& batch : producer.open) batch.place.reset();
  }
  if (!attached || !producer.broker->node().has_room()) return;
  if (producing && producer.open.size() < kOpenBatches && cluster_.random.chance(0.6))
    producer.open.push_back(next_batch(producer));
  for (Batch& batch : producer.open) {
    if (batch.place) continue;
    const Outcome<log::Appended> appended =
        producer.leader->append(rocketnet::bytes_of(batch.bytes));
    producer.broker->wake();
    if (!appended && !is_retriable(appended.error().code)) fault_ = appended.error().message;
    if (!appended) return;
    batch.place = *appended;
  }
}

// Reading

void Workload::take(Partition& partition, const log::Slice& slice) {
  Reader& reader = partition.reader;
  RecordReader records;
  BatchHeader header;
  Bytes rest = slice.bytes;
  while (const std::optional<Bytes> batch = take_batch(rest, header)) {
    if (!checksum_matches(*batch) || !records.open(header, *batch)) fault_ = "a batch is damaged";
    for (StoredRecord record; fault_.empty() && records.next(record);) {
      if (record.offset > reader.position) fault_ = fmt::format("{} is missing", reader.position);
      tell(partition, record.offset, record.text());
      reader.position = record.offset + 1;
    }
  }
  reader.heard_at = cluster_.timeline.now();
}

void Workload::read(Partition& partition) {
  Reader& reader = partition.reader;
  if (!attach(partition, reader) || reader.reading) return;
  // Going back to the start is what finds damage.
  if (producing && cluster_.random.chance(0.005)) reader.position = 0;
  if (reader.position >= reader.leader->committed()) return;
  if (const auto slice = reader.leader->try_read(reader.position, 64 * kKiB))
    return take(partition, *slice);
  reader.reading = reader.leader->read(reader.position, 64 * kKiB,
                                       [this, &partition](const Outcome<log::Slice>& slice) {
                                         partition.reader.reading = {};
                                         if (slice) take(partition, *slice);
                                       });
  reader.broker->wake();
}

// Waiting and checking

void Workload::await_progress(std::size_t records, Duration timeout) {
  std::map<PartitionIndex, std::size_t> goal;
  for (const Partition& partition : partitions_)
    goal[partition.index] = partition.acknowledged + records;
  const auto has_arrived = [&](const Partition& one) {
    return one.acknowledged >= goal[one.index];
  };
  cluster_.await(
      "records to be acknowledged", [&] { return std::ranges::all_of(partitions_, has_arrived); },
      timeout);
}

void Workload::settle() {
  producing = false;
  cluster_.await("all that was sent to be acknowledged", [this] {
    return std::ranges::all_of(partitions_, [](const Partition& partition) {
      return partition.producers.front().open.empty() && partition.producers.back().open.empty();
    });
  });
}

void Workload::verify() {
  settle();
  for (Partition& partition : partitions_) {
    partition.reader.reading = {};
    partition.reader.position = 0;
  }
  cluster_.await("every record to be read again", [this] {
    return std::ranges::all_of(partitions_, [](const Partition& partition) {
      return partition.reader.position >= static_cast<Offset>(partition.acknowledged);
    });
  });
  tick();
  for (const Partition& partition : partitions_) {
    check_order(partition);
    const auto leader =
        cluster_.await_leader(topic_, partition.index).node().leader(topic_, partition.index);
    if ((*leader)->end_offset() != static_cast<Offset>(partition.acknowledged))
      cluster_.violate("the log has more or fewer records than were acknowledged");
  }
}

void Workload::check_order(const Partition& partition) {
  std::map<char, std::size_t> counts;
  for (const auto& [offset, value] : partition.told) {
    const std::string expected = fmt::format("{}:{}:", value.front(), counts[value.front()]++);
    if (!value.starts_with(expected))
      cluster_.violate(fmt::format("offset {} is {:.12}, and not {}", offset, value, expected));
  }
  if (partition.told.size() != partition.acknowledged) cluster_.violate("a record is doubled");
}

}  // namespace rbmq::internal::replication::test
