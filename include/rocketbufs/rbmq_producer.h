#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "rocketbufs/rbmq_records.h"
#include "rocketbufs/runtime.h"

namespace rbmq {

/// Records with consecutive numbers that were committed at consecutive offsets of one partition.
struct CommittedRecords {
  std::uint64_t first_number = 0;  ///< As `Producer::send` returned it.
  std::uint64_t count = 0;
  std::uint32_t partition = 0;
  Offset first_offset = 0;
};

struct ProducerOptions {
  /// The memory for records that are not committed yet. One larger record may exceed it.
  std::size_t buffer_bytes = 8 * rocketbufs::kMiB;
  Compression compression = Compression::kNone;
  /// Records with no key all go to one partition, so that they keep their order.
  bool keeps_order = false;
  /// It fails for good once records have waited this long and none of them has been committed.
  Duration give_up_after = std::chrono::seconds(60);
  /// Hears of each record once, in the order of its partition. It runs inside a call or on the
  /// producer's thread, one at a time, and must not throw or destroy the producer. Its own calls to
  /// the producer fail with kDeadlock, except `committed` and `error`.
  std::function<void(const CommittedRecords&)> on_committed{};
};

/// Appends records to one stored topic. Each is stored once, and in its partition's order, through
/// restarts and failovers of the brokers.
///
/// The calling thread does the work: a record that follows a pause leaves before `send` returns,
/// and those of a burst are batched. A thread of the producer's own steps in when no call has been
/// made for a millisecond, so nothing stays unsent. Any thread may call it.
///
/// With `Options::threads` 0 there is no such thread and no lock. Then one thread at a time uses
/// it, and calls `poll` or `flush` after its last `send`.
///
/// After `fork` it belongs to the parent. In the child its calls fail with kInvalidArgument, and
/// destroying it does nothing.
class ROCKET_EXPORT Producer {
 public:
  /// Connects to any broker of the cluster, and finds the topic.
  /// Errors: those of `rocketnet::Worker::connect`; kDenied (it may not write the topic), kNotFound
  /// (no such topic), kUnsupported (the broker has no data directory), kInvalidArgument, kTimeout.
  [[nodiscard]] static Result<Producer> connect(std::string_view address, std::string_view topic,
                                                const ProducerOptions& producer = {},
                                                const rocketbufs::Options& options = {});
  Producer(Producer&&) noexcept = default;
  Producer& operator=(Producer&&) noexcept = default;
  /// Waits up to `Options::linger` for what is not yet committed, and logs an error that counts
  /// what is left. To be sure, `flush` first.
  ~Producer() = default;

  /// Copies a record into a batch, and returns its number, which counts from 1. While the buffer is
  /// full it waits, for up to `Options::block_timeout`. Errors, after which it was not taken:
  /// kTooLarge (see the topic's `max.message.bytes`), kInvalidArgument (the topic is compacted and
  /// it has no key), kTimeout, and `error`.
  [[nodiscard]] Result<std::uint64_t> send(const Record& record);
  [[nodiscard]] Result<std::uint64_t> send(std::string_view value) {
    return send(Record{.value = rocketnet::bytes_of(value)});
  }
  [[nodiscard]] Result<std::uint64_t> send(std::string_view key, std::string_view value) {
    return send(Record{.key = rocketnet::bytes_of(key), .value = rocketnet::bytes_of(value)});
  }
  /// The same, but it fails with kWouldBlock where `send` would wait.
  [[nodiscard]] Result<std::uint64_t> try_send(const Record& record);

  /// Lends room in a batch for a value of exactly `value_bytes`, to be filled in place. `rest` has
  /// the key, the headers and the time. Until `commit` sends the record or `abandon` drops it, the
  /// same thread must make no other call, and those of other threads wait.
  /// Errors: those of `send`.
  [[nodiscard]] Result<MutableBytes> borrow(std::size_t value_bytes, const Record& rest = {});
  /// Returns the record's number. Errors: kInvalidArgument (nothing is borrowed).
  [[nodiscard]] Result<std::uint64_t> commit();
  void abandon();

  /// Returns once every record so far is committed. Errors: kTimeout (it goes on trying), `error`.
  [[nodiscard]] Result<void> flush(Duration timeout);
  /// Sends what waits and takes acknowledgements, waiting up to `timeout` for one. Errors: `error`.
  [[nodiscard]] Result<void> poll(Duration timeout = {});

  /// Every record up to this number is committed.
  [[nodiscard]] std::uint64_t committed() const;
  /// Why it has failed for good, if it has: kNotFound (the topic was deleted), or what kept a batch
  /// from being committed. The records after `committed` may then be stored or not.
  [[nodiscard]] std::optional<Error> error() const;

 private:
  class ROCKET_HIDDEN Impl;
  explicit Producer(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}
  std::shared_ptr<Impl> impl_;
};

}  // namespace rbmq
