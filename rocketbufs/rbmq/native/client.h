#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "rbmq/common/callbacks.h"
#include "rbmq/common/outcome.h"
#include "rocketbufs/rbmq_producer.h"

// The native clients of stored topics, without threads or waits. The public classes wrap them, and
// a broker uses them to reach the partitions that any broker leads.
//
// Each belongs to its worker, which drives it and must outlive it. Each finds the leaders, and
// follows them through failovers. Signals are notified in a poll, never inside a call.

namespace rbmq::internal::native {

struct ClientSetup {
  /// Of any broker of the cluster. That broker is always reached by this address.
  std::string address;
  rocketnet::NetworkOptions network{};
  /// It fails for good after this long without the progress that it needs.
  Duration give_up_after = std::chrono::seconds(60);
  /// If this is set, it fails as soon as its first call does, unless that is refused within this
  /// time. So a wrong address is reported at once.
  std::optional<Duration> first_call_for{};
  /// `address` is the broker in which the client runs. That one never stops unnoticed, and rings
  /// would save it no work.
  bool within_broker = false;
};

/// Batches records for one topic, and sends each again until it is committed, once and in order.
class ProducerEngine {
 public:
  struct Options {
    std::size_t buffer_bytes = 8 * kMiB;
    Compression compression = Compression::kNone;
    /// Records with no key all go to one partition, so that they keep their order.
    bool keeps_order = false;
    /// With `keeps_order`, that partition is this modulo their number, and not a random one.
    std::optional<std::uint64_t> order_seed{};
    /// It runs in a poll, and must not destroy the engine.
    std::function<void(const CommittedRecords&)> on_committed{};
  };

  [[nodiscard]] static std::unique_ptr<ProducerEngine> open(Worker& worker, ClientSetup setup,
                                                            std::string topic,
                                                            const Options& options);
  ProducerEngine() = default;
  ProducerEngine(const ProducerEngine&) = delete;
  ProducerEngine& operator=(const ProducerEngine&) = delete;
  virtual ~ProducerEngine() = default;

  /// Whether the topic is known.
  [[nodiscard]] virtual bool ready() const = 0;
  /// Copies a record, and returns its number, which counts from 1. Errors, after which it was not
  /// taken: kWouldBlock (the buffer is full, or the topic is not known yet), kTooLarge,
  /// kInvalidArgument (the topic is compacted and it has no key), and those of `status`.
  [[nodiscard]] virtual Result<std::uint64_t> send(const Record& record) = 0;
  /// The same, for a caller that knows the time of day.
  [[nodiscard]] virtual Result<std::uint64_t> send(const Record& record, Millis now) = 0;
  /// Adds a record whose value is yet to be filled in. The next call must be `commit` or `abandon`,
  /// and the worker must not poll before it. Errors: those of `send`.
  [[nodiscard]] virtual Result<MutableBytes> borrow(const Record& rest, std::size_t value_bytes,
                                                    Millis now) = 0;
  virtual std::uint64_t commit() = 0;
  virtual void abandon() = 0;
  /// Sends now what the next poll would send.
  virtual void transmit() = 0;

  /// The number of the last record that it has taken.
  [[nodiscard]] virtual std::uint64_t taken() const = 0;
  /// Every record up to this number is committed.
  [[nodiscard]] virtual std::uint64_t committed() const = 0;
  /// A failure is final. The records after `committed` may then be stored or not.
  [[nodiscard]] virtual const Result<void>& status() const = 0;
  /// What has held it up most recently, for a message.
  [[nodiscard]] virtual Error hindrance() const = 0;
  /// Notified when `ready`, `committed` or `status` has changed, or `send` is worth trying again.
  [[nodiscard]] virtual Signal& changed() = 0;
};

/// Reads the committed records of one topic, in the order of each partition.
class ConsumerEngine {
 public:
  struct Options {
    /// Where it starts. It reads a partition that is added later from its first record.
    StartPosition from{};
    /// By partition, in place of `from`. Those with -1 start at `from`. Those beyond the last count
    /// as added later.
    std::vector<Offset> offsets{};
    /// If there are any, it reads only these.
    std::vector<std::uint32_t> partitions{};
    /// Every partition starts as after `pause`, even one that is added later.
    bool paused = false;
    /// From 16 KiB to 4 MiB, for each broker. One batch may exceed it.
    std::size_t read_ahead_bytes = 4 * kMiB;
  };

  [[nodiscard]] static std::unique_ptr<ConsumerEngine> open(Worker& worker, ClientSetup setup,
                                                            std::string topic,
                                                            const Options& options);
  ConsumerEngine() = default;
  ConsumerEngine(const ConsumerEngine&) = delete;
  ConsumerEngine& operator=(const ConsumerEngine&) = delete;
  virtual ~ConsumerEngine() = default;

  /// Whether every partition's start has been fixed, so that it will see all that is committed from
  /// now on.
  [[nodiscard]] virtual bool ready() const = 0;
  /// Once it is ready: by partition, the offset from which `take` will go on, or -1 for one that it
  /// does not read.
  [[nodiscard]] virtual std::vector<Offset> positions() const = 0;
  /// Offers the records that have arrived, until `accept` returns false or none is left, and
  /// returns how many were accepted. One that was not is offered again. It reads only a bounded way
  /// ahead. `accept` must not destroy the engine.
  virtual std::size_t take(const std::function<bool(const StoredRecord&)>& accept) = 0;
  /// Whether the caller waits for `changed` once `take` has run out, as it does by default. One
  /// that calls `take` again and again turns this off, and so spares the broker its notifications.
  virtual void set_waiting(bool waiting) = 0;
  /// Makes `take` go on from `offset` in that partition, if it reads that one.
  virtual void seek(std::uint32_t partition, Offset offset) = 0;
  /// Reads no more of that partition, and drops what it has read ahead, until `seek`.
  virtual void pause(std::uint32_t partition) = 0;
  /// Whether it knows of committed records that `take` has not handed over. It outlasts a failure.
  [[nodiscard]] virtual bool is_behind() const = 0;
  /// How many offsets it has had to skip, because retention removed them before they were read.
  [[nodiscard]] virtual std::uint64_t skipped() const = 0;
  /// A failure is final. Once it is ready, it fails only when `take` has offered all that arrived.
  [[nodiscard]] virtual const Result<void>& status() const = 0;
  /// What has held it up most recently, for a message.
  [[nodiscard]] virtual Error hindrance() const = 0;
  /// Notified when `ready` or `status` has changed, or `take` has more to offer.
  [[nodiscard]] virtual Signal& changed() = 0;
};

}  // namespace rbmq::internal::native
