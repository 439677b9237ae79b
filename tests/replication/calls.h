#pragma once

#include <gtest/gtest.h>

#include "rbmq/records/batch_builder.h"
#include "rbmq/records/record_reader.h"
#include "replication/simulated_cluster.h"

// Single calls to the leader of a topic's first partition, for tests that need no `Workload`.

namespace rbmq::internal::replication::test {

template <class T>
Code code_of(const Outcome<T>& outcome) {
  return outcome ? Code::kNone : outcome.error().code;
}

inline std::shared_ptr<Leader> term_of(SimulatedCluster& cluster, const std::string& topic) {
  return *cluster.await_leader(topic).node().leader(topic, 0);
}

inline std::string batch_of(const std::string& key, const std::string& value) {
  const Record record{rocketnet::bytes_of(key), rocketnet::bytes_of(value)};
  return make_batch({&record, 1}, 1000);
}

/// Appends a batch, and waits for its commit.
inline void commit(SimulatedCluster& cluster, const std::string& topic, const std::string& batch) {
  const std::shared_ptr<Leader> term = term_of(cluster, topic);
  const Outcome<log::Appended> appended = term->append(rocketnet::bytes_of(batch));
  if (!appended) cluster.violate(appended.error().message);
  cluster.leader_of(topic)->wake();
  cluster.await("a commit", [&] { return term->committed() >= appended->end_offset; });
}

/// Every record that the leader has, as KEY=VALUE.
inline Outcome<std::vector<std::string>> read_all(SimulatedCluster& cluster,
                                                  const std::string& topic) {
  const std::shared_ptr<Leader> term = term_of(cluster, topic);
  SimulatedBroker& broker = *cluster.leader_of(topic);
  std::vector<std::string> found;
  for (Offset next = term->start_offset(); next < term->committed();) {
    const Outcome<log::Slice> slice =
        cluster.call<log::Slice>(broker, [&](auto done) { return term->read(next, kMiB, done); });
    if (!slice) return refuse(slice.error());
    RecordReader reader;
    BatchHeader header;
    Bytes rest = slice->bytes;
    while (const std::optional<Bytes> batch = take_batch(rest, header)) {
      if (!reader.open(header, *batch)) cluster.violate("a batch is malformed");
      for (StoredRecord record; reader.next(record);) {
        if (record.offset < next) continue;
        found.push_back(std::string(rocketnet::text_of(record.key.value_or(Bytes()))) + "=" +
                        std::string(record.text()));
      }
    }
    next = slice->end_offset;
  }
  return found;
}

/// The segment files on a broker's disk.
inline std::vector<std::string> segments_of(const SimulatedBroker& broker) {
  std::vector<std::string> files = broker.disk.files();
  std::erase_if(files, [](const std::string& path) {
    return !path.starts_with("/data/logs/") || !path.ends_with(".log") ||
           path.find("journal") != std::string::npos;
  });
  return files;
}

}  // namespace rbmq::internal::replication::test
