#pragma once

#include <algorithm>
#include <deque>
#include <list>
#include <map>

#include "rbmq/records/record_reader.h"
#include "rbmq/replication/node.h"

namespace rbmq::internal::native {

/// A lone broker's node with one topic, "t", in memory. A test makes it misbehave as a real one
/// does only by chance.
class MemoryNode final : public replication::Node {
 public:
  /// It outlasts the terms of its leaders.
  struct Log {
    struct Batch {
      BatchHeader header;
      std::shared_ptr<const std::string> bytes;
    };

    [[nodiscard]] Offset end() const {
      return batches.empty() ? 0 : batches.back().header.end_offset();
    }

    std::vector<Batch> batches;
    Offset start = 0;
    Offset committed = 0;
  };

  class Term final : public replication::Leader {
   public:
    Term(MemoryNode& node, Log& log, Epoch epoch) : node_(node), log_(log), epoch_(epoch) {}

    [[nodiscard]] const Outcome<void>& status() const override { return status_; }
    [[nodiscard]] Outcome<void> can_commit() const override { return status_; }
    Signal& changed() override { return changed_; }
    [[nodiscard]] Epoch epoch() const override { return epoch_; }
    [[nodiscard]] Offset start_offset() const override { return log_.start; }
    [[nodiscard]] Offset committed() const override {
      return status_ ? log_.committed : last_committed_;
    }
    [[nodiscard]] Offset end_offset() const override { return log_.end(); }
    [[nodiscard]] std::uint64_t size_bytes() const override { return 0; }
    [[nodiscard]] const log::TopicConfig& config() const override { return config_; }

    Outcome<log::Appended> append(Bytes batch) override {
      if (!status_) return refuse(status_.error());
      if (node_.before_append) {
        if (auto allowed = node_.before_append(); !allowed) return refuse(allowed.error());
      }
      const auto copy = std::make_shared<std::string>(rocketnet::text_of(batch));
      const MutableBytes bytes = std::as_writable_bytes(std::span(*copy));
      Outcome<BatchHeader> header = RecordReader().check_produced(bytes, kMaxBatchBytes, false);
      if (!header) return refuse(header.error());
      // As in a real log, a producer that it does not know may start at any sequence.
      std::size_t seen = 0;
      bool follows = true;
      for (auto old = log_.batches.rbegin(); old != log_.batches.rend() && seen < 5; ++old) {
        const BatchHeader& known = old->header;
        if (header->producer_id < 0 || known.producer_id != header->producer_id) continue;
        if (known.base_sequence == header->base_sequence)
          return log::Appended{known.base_offset, known.end_offset()};
        if (seen++ == 0)
          follows =
              sequence_after(known.base_sequence, known.record_count) == header->base_sequence;
      }
      if (!follows) return refuse(Code::kOutOfOrderSequenceNumber, "out of order");
      header->base_offset = log_.end();
      header->leader_epoch = epoch_;
      place_batch(bytes, header->base_offset, epoch_);
      log_.batches.push_back({*header, copy});
      if (node_.commits) node_.later([&node = node_] { node.commit(); });
      return log::Appended{header->base_offset, header->end_offset()};
    }

    std::optional<log::Slice> try_read(Offset from, std::size_t max_bytes) override {
      return node_.is_cold ? std::nullopt : std::optional(slice(from, max_bytes));
    }

    Pending read(Offset from, std::size_t max_bytes,
                 std::function<void(Outcome<log::Slice>)> done) override {
      Outcome<log::Slice> read = slice(from, max_bytes);
      if (from >= node_.damaged_from) read = refuse(Code::kCorruptMessage, "a file is damaged");
      return node_.answer(std::move(done), std::move(read));
    }

    Pending find_time(Millis time, std::function<void(log::PartitionLog::Found)> done) override {
      std::optional<log::TimedOffset> found;
      for (const Log::Batch& batch : log_.batches) {
        if (!found && batch.header.max_time >= time && batch.header.base_offset < committed())
          found = log::TimedOffset{batch.header.base_offset};
      }
      return node_.answer(std::move(done), log::PartitionLog::Found(found));
    }

    [[nodiscard]] log::EpochEnd end_of_epoch(Epoch epoch) const override {
      for (const Log::Batch& batch : log_.batches) {
        if (batch.header.leader_epoch > epoch) return {epoch, batch.header.base_offset};
      }
      return {epoch, log_.end()};
    }
    Pending delete_before(Offset /*offset*/,
                          std::function<void(Outcome<Offset>)> /*done*/) override {
      return {};
    }

    void end() {
      last_committed_ = log_.committed;
      status_ = refuse(Code::kNotLeaderOrFollower, "the term has ended");
      changed_.notify();
    }

   private:
    [[nodiscard]] log::Slice slice(Offset from, std::size_t max_bytes) const {
      const auto bytes = std::make_shared<std::string>();
      auto batch = std::ranges::partition_point(
          log_.batches, [&](const Log::Batch& one) { return one.header.end_offset() <= from; });
      for (; batch != log_.batches.end() && batch->header.end_offset() <= committed(); ++batch) {
        if (bytes->empty() && batch->bytes->size() >= max_bytes)
          return {rocketnet::bytes_of(*batch->bytes), batch->bytes, batch->header.end_offset()};
        if (!bytes->empty() && (bytes->size() + batch->bytes->size() > max_bytes ||
                                batch->header.base_offset >= node_.damaged_from)) {
          break;
        }
        bytes->append(*batch->bytes);
        from = batch->header.end_offset();
      }
      return {rocketnet::bytes_of(*bytes), bytes, from};
    }

    MemoryNode& node_;
    Log& log_;
    const Epoch epoch_;
    const log::TopicConfig config_;
    Outcome<void> status_;
    Offset last_committed_ = 0;
    Signal changed_;
  };

  MemoryNode(Worker& worker, std::size_t partitions)
      : turn_(worker, [this] {
          for (const auto& task : std::exchange(tasks_, {})) task();
        }) {
    metadata_.cluster_id = "memory";
    metadata_.brokers[1].alive = true;
    metadata_.topics["t"].id = 7;
    add_partitions(partitions);
  }

  // What a test does

  [[nodiscard]] replication::Metadata& edit_metadata() {
    later([this] { changed_.notify(); });
    return metadata_;
  }

  void add_partitions(std::size_t count) {
    for (; count > 0; --count) {
      edit_metadata().topics["t"].partitions.push_back({.leader = 1});
      terms_.push_back(std::make_shared<Term>(*this, logs.emplace_back(), 0));
    }
  }

  void commit() {
    for (std::size_t i = 0; i < logs.size(); ++i) {
      if (std::exchange(logs[i].committed, logs[i].end()) != logs[i].end())
        terms_[i]->changed().notify();
    }
  }

  /// Starts a new term of each partition, with or without what is not committed.
  void change_terms(bool truncates) {
    for (std::size_t i = 0; i < logs.size(); ++i) {
      while (truncates && logs[i].end() > logs[i].committed) logs[i].batches.pop_back();
      const Epoch epoch = terms_[i]->epoch() + 1;
      std::exchange(terms_[i], std::make_shared<Term>(*this, logs[i], epoch))->end();
      if (metadata_.topics.contains("t")) edit_metadata().topics["t"].partitions[i].epoch = epoch;
    }
  }

  void set_room(bool has_room) {
    has_room_ = has_room;
    if (has_room) room_.notify();
  }

  std::deque<Log> logs;
  bool commits = true;
  bool is_cold = false;  ///< Nothing is in memory.
  Offset damaged_from = INT64_MAX;
  std::function<Outcome<void>()> before_append;

  // The interface

  void accept(rocketnet::Connection /*connection*/) override {}
  [[nodiscard]] const Result<void>& joined() const override { return joined_; }
  [[nodiscard]] BrokerId id() const override { return 1; }
  [[nodiscard]] const replication::Metadata& metadata() const override { return metadata_; }
  Signal& changed() override { return changed_; }
  [[nodiscard]] Result<void> check_health() const override { return {}; }
  Outcome<std::shared_ptr<replication::Leader>> leader(std::string_view /*topic*/,
                                                       PartitionIndex partition) override {
    return terms_.at(static_cast<std::size_t>(partition));
  }
  [[nodiscard]] bool has_room() const override { return has_room_; }
  Signal& room() override { return room_; }

  Pending create_topic(replication::TopicRequest /*request*/, Done /*done*/) override { return {}; }
  Pending delete_topic(std::string /*name*/, Done /*done*/) override { return {}; }
  Pending add_partitions(replication::TopicRequest /*request*/, Done /*done*/) override {
    return {};
  }
  Pending change_config(std::string /*name*/, std::function<Outcome<void>(ConfigMap&)> /*edit*/,
                        bool /*validate_only*/, Done /*done*/) override {
    return {};
  }
  Pending retire(BrokerId /*broker*/, Done /*done*/) override { return {}; }

 private:
  void later(std::function<void()> task) {
    tasks_.push_back(std::move(task));
    turn_.schedule();
  }

  template <class T>
  Pending answer(std::function<void(T)> done, T value) {
    Completion<T> completion;
    Pending pending = completion.bind(std::move(done));
    later([completion, value]() mutable { completion(value); });
    return pending;
  }

  replication::Metadata metadata_;
  const Result<void> joined_{};
  std::vector<std::shared_ptr<Term>> terms_;
  bool has_room_ = true;
  Signal changed_;
  Signal room_;
  std::vector<std::function<void()>> tasks_;
  Deferred turn_;
};

}  // namespace rbmq::internal::native
