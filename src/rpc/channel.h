#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "async/pin.h"
#include "async/scheduler.h"
#include "base/queue.h"
#include "rocketnet/connection.h"
#include "rpc/budget.h"
#include "rpc/message.h"

namespace rocketnet::internal {

/// One end of an RPC connection: it frames messages, splits and joins long bodies, and bounds the
/// memory of both. A server derives from it; a caller uses `RpcClient`. It belongs to the worker's
/// thread, and must not be destroyed from its own callbacks or while it is pinned.
///
/// Messages and one-sided operations leave in the order given, in one of two ways:
/// - `queue` borrows the memory, and all that is queued leaves as one batch at the next `flush`.
/// - `post` copies. It sends at once if it can, and otherwise by itself when there is room.
class RpcChannel : protected ConnectionHandler {
 public:
  RpcChannel(Connection connection, const RpcProtocol& protocol);
  RpcChannel(const RpcChannel&) = delete;
  RpcChannel& operator=(const RpcChannel&) = delete;
  ~RpcChannel() override { free_parts(); }

  /// Adds a one-sided operation to `group`. Its memory must last until the group's wait ends.
  /// Inlined, `op` is built in place: copying it just after its fields were stored would stall.
  [[gnu::always_inline]] void queue(WaitGroup& group, const Op& op) {
    outbox_.emplace_back() = op;
    ++last_ticket_;
    add_waiter(group);
  }
  /// Adds the sending of `message` to `group`. Only its body is borrowed.
  void queue(WaitGroup& group, const RpcMessage& message);

  /// The head and key may have 1 KiB. Closes the channel with kLimit if the peer has left too
  /// much unread.
  void post(const RpcMessage& message);
  /// Posts a notice that has only fields. This never closes the channel.
  template <class Notice>
  void notify(const Notice& notice) {
    post_part(RpcMessage::of(notice));
  }

  /// Posts what is queued, and ends the waits that are over.
  void flush() {
    if (busy()) make_progress();
  }
  [[nodiscard]] bool busy() const { return !outbox_.empty() || !waiters_.empty(); }

  /// How many sends from `post` the connection has yet to take.
  [[nodiscard]] std::size_t backlog() const { return backlog_.size(); }

  /// Closes the channel if a group has waited past its deadline: only that frees its memory.
  void enforce_deadlines(Time now);

  /// Fails every wait, now and in future.
  void close(const Error& why);
  [[nodiscard]] bool open() const { return !error_.has_value(); }
  [[nodiscard]] const std::optional<Error>& error() const { return error_; }

  /// Makes the channel's memory count towards `budgets`, which must outlive it.
  void share(CallerBudgets& budgets);
  /// Adds to `requests()` if there is room, or if dropping others' stalled messages makes some.
  [[nodiscard]] bool admit_request(std::size_t bytes) {
    if (!requests_.has_room(bytes) && !make_room(bytes)) [[unlikely]] {
      return false;
    }
    requests_.add(bytes);
    return true;
  }
  [[nodiscard]] Account& requests() { return requests_; }
  [[nodiscard]] Account& replies() { return replies_; }

  /// Asks the owner to keep the channel, even once it has closed.
  [[nodiscard]] Pin pin() { return Pin(users_); }
  [[nodiscard]] bool pinned() const { return users_ > 0; }

  [[nodiscard]] Connection& connection() { return connection_; }
  [[nodiscard]] std::uint64_t bytes_received() const { return bytes_received_; }

 protected:
  /// The memory of `message` is valid until this returns.
  virtual void on_receive(const RpcMessage& message) = 0;
  /// Called in place of `on_receive` for a long message whose body there was no memory for. By
  /// default a request is refused, and anything else closes the channel.
  virtual void on_dropped(const RpcMessage& message, const Error& why);
  /// Called once, whichever end closes.
  virtual void on_close() {}

  void on_message(Bytes bytes) override;

 private:
  struct Waiter {
    WaitGroup* group = nullptr;
    Ticket ticket = 0;
  };

  [[gnu::always_inline]] void add_waiter(WaitGroup& group) {
    if (waiters_.empty() || waiters_.back().group != &group) {
      group.begin();
      waiters_.emplace_back().group = &group;
    }
    waiters_.back().ticket = last_ticket_;
  }
  void post_part(const RpcMessage& part);
  void stage(const RpcMessage& part, Bytes copied_body, Bytes borrowed_body);
  void make_progress();
  void post_outbox();
  [[nodiscard]] std::size_t bind_sends(std::span<Op>& batch, std::size_t offset) const;
  void release_staged(std::size_t bytes);
  void end_waits(Ticket completed);

  void append_part(Bytes body);
  void drop_parts(Error why);
  void free_parts();
  void recycle(std::vector<std::byte> parts);
  [[nodiscard]] bool make_room(std::size_t bytes);

  void on_completed(Ticket ticket) override;
  void on_closed(const Error& why) override { close(why); }

  Connection connection_;
  RpcProtocol protocol_;
  std::optional<Error> error_;
  unsigned users_ = 0;
  std::uint64_t bytes_received_ = 0;

  /// What the connection has yet to take. A send's own bytes are in `staged_`, in the same order.
  std::vector<Op> outbox_;
  ByteQueue staged_;
  Ticket last_ticket_ = 0;  ///< What the end of the outbox will get.
  Queue<Ticket> backlog_;   ///< The sends in the outbox that came from `post`.
  std::vector<Waiter> waiters_;

  CallerBudgets* budgets_ = nullptr;
  Account requests_;
  Account replies_;
  std::vector<std::byte> parts_;
  std::optional<Error> dropped_;  ///< Why the rest of the message that is arriving is ignored.
};

}  // namespace rocketnet::internal
