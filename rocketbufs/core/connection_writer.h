#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "core/messages.h"
#include "core/worker_loop.h"
#include "rocketnet/connection.h"

namespace rocketbufs::internal {

/// The unit of charges to the control budget, so that a short queue touches nothing shared.
inline constexpr std::size_t kControlStepBytes = 64 * kKiB;
inline constexpr const char* kClosedWithUnsentData =
    "the sender closed before there was room for all its data; it should flush first";

/// The outgoing half of a connection, shared by its subscriptions. It queues messages when the send
/// queue is full, reports write completions, and closes without losing what it accepted.
///
/// It belongs to its loop, except where noted. When run as a job, it flushes.
class ConnectionWriter final : public LoopJob {
 public:
  /// Receives the completions of the writes that it posted.
  class WriteObserver {
   public:
    virtual ~WriteObserver() = default;
    /// Called once for each `post`, in order, even if the connection has ended.
    virtual void on_written() = 0;
  };

  /// `on_end` runs once, from the job, after the connection has ended.
  ConnectionWriter(std::shared_ptr<WorkerLoop> loop, rocketnet::Connection connection,
                   std::function<void()> on_end);

  void send(MessageType type, bid_t bid, Bytes body = {});

  /// Whether `post` will accept a batch. If not, `waiter` is scheduled when it may.
  [[nodiscard]] bool has_room(LoopJob& waiter);
  /// Posts a write and its messages, after `has_room`. If the send queue is full, they wait here.
  void post(std::span<const rocketnet::Op> batch, std::shared_ptr<WriteObserver> observer);
  /// Flushes now if the transport is one-sided, so that the peer reads while we write more.
  void flush_early();

  /// Flushes now, for a callback that will not return soon.
  void flush_now();

  /// Charges the control budget for received messages that the application has not yet read.
  void add_unread(std::size_t bytes);
  void remove_unread(std::size_t bytes);

  /// Readies a region for `expose`, off this loop. If that takes time, `waiter` is then scheduled.
  [[nodiscard]] rocketnet::RegionPin pin(const rocketnet::Region& region, LoopJob& waiter);
  /// Exposes a region for remote writes and returns its key. It counts users, as rings share slabs.
  [[nodiscard]] Result<std::uint32_t> expose(const rocketnet::Region& region);
  void revoke(const rocketnet::Region& region);

  /// Closes gracefully. Sending continues until `is_ready`, which each run calls, returns true; the
  /// connection ends once the peer has what was sent, or after `Options::linger`.
  void close(const Error& why, std::function<bool()> is_ready);
  /// Ends the connection at once.
  void abort(const Error& why);

  /// Whether it still accepts messages and writes.
  [[nodiscard]] bool is_open() const { return open_; }
  /// Returns why the connection is closing or has ended. Any thread may call it.
  [[nodiscard]] std::optional<Error> error() const;

  /// Sets, and calls, the `SourceReader::try_unblock` of a peer in this process. Any thread may
  /// call these two.
  void set_local_peer(std::function<bool(bid_t)> try_unblock);
  [[nodiscard]] bool try_unblock_peer(bid_t bid) const;

 private:
  struct PostedWrite {
    rocketnet::Ticket ticket = 0;
    std::shared_ptr<WriteObserver> observer{};
  };
  struct ExposedRegion {
    rocketnet::RemoteRegion remote;
    std::size_t users;
  };
  /// The write of a batch that the connection refused. Its messages are copied to the outbox.
  struct DeferredWrite {
    rocketnet::Op write;
    std::shared_ptr<WriteObserver> observer;
  };

  void run() override;
  bool tick() override;
  void update_charge();
  bool try_post(std::span<const rocketnet::Op> batch);
  void queue_message(Bytes head, Bytes tail);
  void drain_backlog();
  void reap_completions();
  void record_error(const Error& why);
  void end();

  rocketnet::Connection connection_;
  std::function<void()> on_end_;
  rocketnet::Ticket last_ticket_ = 0;
  Queue<PostedWrite> posted_;
  std::optional<DeferredWrite> deferred_;
  ByteQueue outbox_;  ///< Unsent messages, each after its length.
  Queue<std::shared_ptr<LoopJob>> waiters_;
  std::unordered_map<const std::byte*, ExposedRegion> exposures_;
  std::size_t unread_bytes_ = 0;
  ByteBudget::Charge control_charge_{loop().control_budget()};
  Duration backlogged_for_{};
  bool open_ = true;
  std::function<bool()> is_ready_to_close_;
  std::optional<rocketnet::Ticket> last_fence_;
  std::optional<rocketnet::Timer> linger_;

  mutable std::mutex mutex_;  ///< Guards the rest.
  std::optional<Error> error_;
  std::function<bool(bid_t)> try_unblock_peer_;
};

}  // namespace rocketbufs::internal
