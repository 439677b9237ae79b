#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "rocketbufs/rbmq_records.h"
#include "rocketbufs/runtime.h"

namespace rbmq {

struct ConsumerOptions {
  /// Where it starts. It reads a partition that is added later from its first record.
  StartPosition from = StartPosition::latest();
  /// By partition, in place of `from`, as `Consumer::positions` gave them. Those with -1 start at
  /// `from`. Those beyond the last count as added later.
  std::vector<Offset> offsets{};
  /// If there are any, it reads only these.
  std::vector<std::uint32_t> partitions{};
  /// It fails for good once a partition has been out of reach for this long.
  Duration give_up_after = std::chrono::seconds(60);
};

/// Reads the committed records of one stored topic, each once and in its partition's order, through
/// restarts and failovers of the brokers. The brokers keep no position for it.
///
/// It has no thread, and works only inside its calls. One thread at a time may use it, except for
/// `wake`. After `fork` it belongs to the parent. In the child its calls fail with
/// kInvalidArgument, and destroying it does nothing.
class ROCKET_EXPORT Consumer {
 public:
  /// Connects to any broker of the cluster, and returns once its start in each partition is fixed.
  /// Errors: those of `rocketnet::Worker::connect`; kDenied (it may not read the topic), kNotFound
  /// (no such topic or partition, or an offset is past the end), kUnsupported (the broker has no
  /// data directory), kInvalidArgument, kTimeout (after `Options::block_timeout`).
  [[nodiscard]] static Result<Consumer> connect(std::string_view address, std::string_view topic,
                                                const ConsumerOptions& consumer = {},
                                                const rocketbufs::Options& options = {});
  Consumer(Consumer&&) noexcept = default;
  Consumer& operator=(Consumer&&) noexcept = default;
  ~Consumer() = default;

  /// Passes up to `max_records` to `callback`, and returns how many. If there are none, it waits up
  /// to `timeout` for the first, and then returns 0. A record is valid until the callback returns.
  /// If that throws, the exception leaves through this call, and the record comes again.
  /// Errors: kDeadlock (inside the callback). For good: kNotFound (the topic was deleted, or an
  /// offset is past the end), kLost (a batch is damaged), or why a partition is out of reach.
  [[nodiscard]] Result<std::size_t> poll(const std::function<void(const StoredRecord&)>& callback,
                                         Duration timeout, std::size_t max_records = SIZE_MAX);
  /// Makes the present or the next `poll` return without waiting. Any thread may call it.
  void wake();

  /// Goes on from `offset` in that partition. Errors: kInvalidArgument (it does not read that
  /// partition, or `offset` is negative), kDeadlock (inside the callback).
  [[nodiscard]] Result<void> seek(std::uint32_t partition, Offset offset);
  /// By partition, the offset from which it will go on, or -1 for one that it does not read.
  [[nodiscard]] std::vector<Offset> positions() const;
  /// How many offsets it has had to skip, because retention removed them before they were read.
  /// Each such gap is logged too.
  [[nodiscard]] std::uint64_t skipped() const;

 private:
  class ROCKET_HIDDEN Impl;
  explicit Consumer(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}
  std::shared_ptr<Impl> impl_;
};

}  // namespace rbmq
