#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "core/loop.h"
#include "core/messages.h"
#include "rocketnet/connection.h"

namespace rocketbufs::internal {

inline constexpr const char* kCutShort =
    "the sender closed before there was room for all its data; it should flush first";

/// The outgoing half of a connection, which its subscriptions share: messages that never fail for
/// lack of room, writes that report back, and an ending that loses nothing.
///
/// It belongs to its loop, except where noted. As a job, it flushes.
class ConnectionWriter final : public Job {
 public:
  /// Has posted writes.
  class Writer {
   public:
    virtual ~Writer() = default;
    /// Called once for each `post`, in order, even if the connection has ended.
    virtual void on_written() = 0;
  };

  /// `on_end` runs once, as a job.
  ConnectionWriter(std::shared_ptr<Loop> loop, rocketnet::Connection connection,
                   std::function<void()> on_end);

  void send(Say say, bid_t bid, Bytes body = {});

  /// Whether `post` will take a batch. If not, `waiter` is scheduled when it may.
  [[nodiscard]] bool has_room(Job& waiter);
  /// After `has_room`. If the connection is full after all, the batch waits here.
  void post(std::span<const rocketnet::Op> batch, std::shared_ptr<Writer> writer);
  /// Where writes land by themselves, tells the peer of them now, so that it reads meanwhile.
  void flush_early();

  /// For a callback that will not return soon.
  void flush_now();

  /// Counts memory that the peer's messages take until the application gets to them.
  void add_unread(std::size_t bytes);
  void remove_unread(std::size_t bytes);

  /// Regions are counted, since many rings may share one.
  [[nodiscard]] Result<std::uint32_t> expose(const rocketnet::Region& region);
  void revoke(const rocketnet::Region& region);

  /// Goes on until `is_ready`, which is asked in each of its runs. It then takes no more, and ends
  /// once the peer has what it took. After `Options::linger` it ends regardless.
  void close(const Error& why, std::function<bool()> is_ready);
  /// Ends at once.
  void abort(const Error& why);

  /// False once it takes no more.
  [[nodiscard]] bool is_open() const { return open_; }
  /// Why it is closing or has ended. Any thread may call it.
  [[nodiscard]] std::optional<Error> error() const;

  /// If the peer is in this process: `Reader::hasten` for its subscription to a buffer.
  /// Any thread may call these two.
  void set_local_peer(std::function<bool(bid_t)> hasten);
  [[nodiscard]] bool hasten_peer(bid_t bid) const;

 private:
  struct Posted {
    rocketnet::Ticket ticket = 0;
    std::shared_ptr<Writer> writer{};
  };
  struct Exposure {
    rocketnet::RemoteRegion remote;
    std::size_t users;
  };
  /// A batch that the connection refused. Its messages are copied to the outbox.
  struct Deferred {
    rocketnet::Op write;
    std::shared_ptr<Writer> writer;
  };

  void run() override;
  bool sweep() override;
  void update_charge();
  bool try_post(std::span<const rocketnet::Op> batch);
  void queue_message(Bytes head, Bytes tail);
  void drain_backlog();
  void reap();
  void note_error(const Error& why);
  void end();

  rocketnet::Connection connection_;
  std::function<void()> on_end_;
  rocketnet::Ticket last_ticket_ = 0;
  Queue<Posted> posted_;
  std::optional<Deferred> deferred_;
  ByteQueue outbox_;  ///< Each message follows its length.
  Queue<std::shared_ptr<Job>> waiters_;
  std::unordered_map<const std::byte*, Exposure> exposures_;
  std::size_t unread_bytes_ = 0;
  std::size_t charged_steps_ = 0;  ///< Of the `ControlBudget`.
  Duration hoarded_for_{};
  bool open_ = true;
  std::function<bool()> is_ready_to_close_;
  std::optional<rocketnet::Ticket> last_fence_;
  std::optional<rocketnet::Timer> linger_;

  mutable std::mutex mutex_;  ///< Guards the rest.
  std::optional<Error> error_;
  std::function<bool(bid_t)> hasten_peer_;
};

}  // namespace rocketbufs::internal
