#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "protocol/message.h"
#include "rocketnet/connection.h"
#include "runtime/budget.h"

namespace nessie::internal {

/// A connection that fibers share. What they queue between two calls of `flush` leaves as one
/// batch. It also splits and joins messages that are too long for one send.
class Channel : private rocketnet::ConnectionHandler {
 public:
  explicit Channel(rocketnet::Connection connection);
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel() override { free_parts(); }

  /// Makes it a node's end of a client's connection, whose memory counts towards `budgets`.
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

  /// Adds `op` to the fiber's round. Its memory must last until the fiber has settled.
  /// Inlined, `op` is built in place: copying it just after its fields were stored would stall.
  [[gnu::always_inline]] void queue(WaitGroup& fiber, const Op& op) {
    outbox_.emplace_back() = op;
    ++queued_;
    if (waiters_.empty() || waiters_.back().fiber != &fiber) {
      fiber.begin();
      waiters_.emplace_back().fiber = &fiber;
    }
    waiters_.back().ticket = queued_;
  }

  /// `head` is a `Message` and then its key, if it has one.
  void send(WaitGroup& fiber, Bytes head, Bytes body);
  /// Sends a message that has nothing but its type.
  void notify(MessageType type);

  /// Posts what is queued, and ends the waits that are over.
  void flush() {
    if (busy()) exchange();
  }
  [[nodiscard]] bool busy() const { return !outbox_.empty() || !waiters_.empty(); }

  /// Closes the channel if a fiber has waited past its deadline: only that frees its memory.
  void enforce_deadlines(Time now);

  /// Fails every wait, now and in future.
  void close(const Error& why);
  [[nodiscard]] bool open() const { return !error_.has_value(); }
  [[nodiscard]] const std::optional<Error>& error() const { return error_; }

  [[nodiscard]] rocketnet::Connection& connection() { return connection_; }

 protected:
  static constexpr std::size_t kPartBytes = 256 * kKiB;

  /// `key` and `body` are valid until it returns.
  virtual void on_receive(const Message& message, Bytes key, Bytes body) = 0;
  /// In place of `on_receive`, for a long message whose body there was no memory for.
  virtual void on_dropped(const Message& /*message*/, const Error& why) { close(why); }
  virtual void on_close() {}

 private:
  struct Waiter {
    WaitGroup* fiber = nullptr;
    rocketnet::Ticket ticket = 0;
  };

  void exchange();
  void post_outbox();
  void end_waits(rocketnet::Ticket completed);
  void on_message(Bytes bytes) override;
  void append_part(Bytes body);
  void drop_parts(Error why);
  void free_parts();
  void recycle(std::vector<std::byte> parts);
  [[nodiscard]] bool make_room(std::size_t bytes);
  void on_closed(const Error& why) override { close(why); }

  rocketnet::Connection connection_;
  std::optional<Error> error_;
  std::vector<Op> outbox_;
  rocketnet::Ticket queued_ = 0;
  std::vector<Waiter> waiters_;
  CallerBudgets* budgets_ = nullptr;
  Account requests_;
  Account replies_;
  std::vector<std::byte> parts_;
  std::optional<Error> dropped_;  ///< Why the rest of the message that is arriving is ignored.
};

}  // namespace nessie::internal
