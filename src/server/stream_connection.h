#pragma once

#include <memory>
#include <optional>
#include <string>

#include "server/stream_buffers.h"
#include "server/stream_server.h"
#include "server/stream_socket.h"

namespace rocketnet::internal {

/// One client of a `StreamServer`, which owns it. This class moves the bytes, applies back pressure
/// and closes; a subclass parses and runs the protocol's requests. What is written leaves at the
/// server's next flush. It belongs to the worker's thread.
class StreamConnection {
 public:
  StreamConnection(const StreamConnection&) = delete;
  StreamConnection& operator=(const StreamConnection&) = delete;
  virtual ~StreamConnection() = default;

  [[nodiscard]] std::uint64_t id() const { return id_; }
  /// The client's HOST:PORT.
  [[nodiscard]] const std::string& peer() const { return peer_; }
  [[nodiscard]] std::size_t unread_bytes() const { return input_.size(); }
  [[nodiscard]] std::size_t unsent_bytes() const { return output_.size(); }

  /// Sends bytes that answer no request, at any time. They are copied if they are few or have no
  /// `owner`. The caller must bound them, by `unsent_bytes`.
  void push(std::string_view encoded, const std::shared_ptr<const void>& owner = nullptr);
  /// Asks for one `on_drained`, once `unsent_bytes` is at most `bytes`.
  void await_drain(std::size_t bytes);
  /// Whether so much is unsent that a long reply should wait for a drain before it goes on.
  [[nodiscard]] bool backlogged() const {
    return output_.size() >= server_.options_.backlog_bytes ||
           (output_.size() > StreamBudget::kAllowanceBytes && budget().output_is_overrun());
  }

  /// Offers a request that could not begin again, at the next flush.
  void resume();
  /// Ends one open request, even after a close. The next request may run before this returns.
  void finish();

  /// Whether the client has given the password, or the port has none.
  [[nodiscard]] bool authenticated() const { return authenticated_; }
  /// None until it is `authenticated`. Without a secret, the root's.
  [[nodiscard]] const Rights& rights() const { return rights_; }
  /// As `Rights::deny`, with the client's address in the log.
  [[nodiscard]] Error deny(Right right, std::string_view name) const {
    return rights_.deny(right, name, peer_);
  }
  /// Checks a password, and delays the connection as `GuessLimiter` asks. `user`, if the protocol
  /// checks one, must be the password's own or "default". A failure changes no rights.
  /// Errors: kDenied, which has been logged, with a message for the client.
  [[nodiscard]] Result<void> authenticate(std::string_view password,
                                          std::optional<std::string_view> user = std::nullopt);

  /// Takes no more requests, and closes once the output has left.
  void close_after_output();
  /// Discards what is unsent, and closes at the next flush. Later output is discarded too.
  void close();
  /// Closes, and logs why.
  void drop(std::string_view why);

 protected:
  StreamConnection(StreamServer& server, std::uint64_t id, Fd socket, std::string peer);

  // A protocol implements these.

  /// Parses and runs requests for as long as `may_run` and `may_parse` allow.
  virtual void run_requests() = 0;
  /// The least size that the incomplete request at the front of the input is known to have.
  [[nodiscard]] virtual std::size_t expected_request_bytes() const = 0;
  /// The memory that the protocol holds for requests, which counts as input.
  [[nodiscard]] virtual std::size_t protocol_bytes() const = 0;
  /// Gives back what it can of that memory. No request is open or held.
  virtual void trim_protocol() = 0;
  virtual void on_drained() = 0;
  /// Runs at every flush once the connection takes no more requests.
  virtual void on_closing() = 0;
  /// Runs when a client that has given a password gives one with another name or other rights.
  /// Returns whether all that it began under the old ones has ended, so that it may change.
  [[nodiscard]] virtual bool leave_identity() { return false; }

  // Taking requests. Those that are held or open borrow from the input, so nothing is read
  // meanwhile.

  [[nodiscard]] bool is_open() const { return phase_ == Phase::kOpen; }
  [[nodiscard]] bool may_run() const { return is_open() && !paused_ && !delayed_; }
  /// Whether the input may hold another request, and it is time to take it.
  [[nodiscard]] bool may_parse() {
    needs_input_ |= input_.size() == 0;
    return !needs_input_ && requests_this_turn_ < kMaxRequestsPerTurn && !replies_pile_up();
  }
  [[nodiscard]] InputBuffer& input() { return input_; }
  /// Takes a request of `bytes` off the input. 0 means that it has not all arrived.
  void consume_request(std::size_t bytes) {
    input_.consume(bytes);
    needs_input_ = bytes == 0;
    requests_this_turn_ += needs_input_ ? 0 : 1;
  }
  /// Whether a request has been parsed and has yet to begin.
  [[nodiscard]] bool holds_request() const { return holds_request_; }
  void set_holds_request(bool holds) { holds_request_ = holds; }

  /// Whether the server's output is so full that a request must ask `wait_for_output` first.
  [[nodiscard]] bool output_is_full() const { return budget().output_is_full(long_replies_); }
  /// Returns true if the held request must wait. `run_requests` is called when it may go on.
  [[nodiscard]] bool wait_for_output(bool reply_is_short);
  /// Records that the held request is about to run for the first time.
  void note_request() { ran_request_ = true; }
  /// Runs no request until `resume` or `finish`.
  void pause() { paused_ = true; }
  /// Records a request that has begun, and will end with `finish`.
  void open_request() {
    ++open_requests_;
    ++budget().open_requests;
  }
  /// Tells the budget that the reply to an open request may be this long.
  void expect_reply(std::size_t bytes) {
    budget().largest_reply = std::max(budget().largest_reply, bytes);
  }
  [[nodiscard]] int open_requests() const { return open_requests_; }
  [[nodiscard]] bool input_budget_is_full() const { return budget().input.left() == 0; }
  /// Counts malformed input, and closes once the output has left.
  void note_protocol_error();
  /// The same, and logs why, for a protocol that cannot tell the client.
  void note_protocol_error(std::string_view why);
  /// Makes the client give the password again.
  void reset_authentication();

  // A request that no longer borrows from the input need not be open, and so lets more be read.

  /// While replies to such requests are owed, each flush begins with `run_requests`, and the end of
  /// the input does not close the connection.
  void set_owes_replies(bool owes) { owes_replies_ = owes; }
  /// Whether the client has stopped sending, or the server is draining.
  [[nodiscard]] bool input_has_ended() const { return input_ended_; }
  /// Counts `bytes` as output, in place of the last figure, for a reply that is being gathered.
  void reserve_output(std::size_t bytes);
  /// How much more the server's long replies may hold.
  [[nodiscard]] std::size_t output_room() const {
    const std::size_t room = budget().room_for_long_replies();
    return room - std::min(room, budget().output_held());
  }
  [[nodiscard]] bool output_is_short() const { return budget().output_is_short(); }

  // Replying.

  /// Where to encode a reply that is not to be sent. All connections share it.
  [[nodiscard]] ByteQueue& discard_buffer() {
    server_.discarded_.consume(server_.discarded_.size());
    return server_.discarded_;
  }
  /// Where to encode a reply, while `is_open`.
  [[nodiscard]] ByteQueue& reply_buffer() {
    schedule_flush();
    return output_.copied();
  }
  /// Adds `bytes` to the reply without copying them, and holds `owner` until they have left.
  void reply_borrowed(std::string_view bytes, const std::shared_ptr<const void>& owner,
                      FilePlace file = {});

  [[nodiscard]] Clock::time_point accepted_at() const { return accepted_at_; }
  [[nodiscard]] Clock::time_point received_at() const { return received_at_; }

 private:
  friend class StreamServer;
  enum class Phase : std::uint8_t { kOpen, kClosing, kClosed };

  /// A long pipeline lets the other connections in after this many.
  static constexpr unsigned kMaxRequestsPerTurn = 1024;

  [[nodiscard]] StreamBudget& budget() const { return server_.budget_; }
  /// Whether no request borrows from the input, and more is needed.
  [[nodiscard]] bool awaits_request() const { return needs_input_ && open_requests_ == 0; }
  void schedule_flush() {
    if (!std::exchange(flush_scheduled_, true)) server_.schedule_flush(*this);
  }

  void on_ready(Readiness ready);
  [[nodiscard]] bool can_receive() const;
  void receive();
  void end_input();
  void delay();
  /// Closes if the client's credential has expired or been revoked.
  void check_standing(const Keyring& keys);
  void log_drop(std::string_view why);
  [[nodiscard]] bool replies_pile_up() const;
  void send();
  /// Returns false when nothing is left of the connection.
  [[nodiscard]] bool flush();
  [[nodiscard]] bool has_work() const;
  void watch_socket();
  void trim();
  void tick();

  // stream_budget.cc
  void update_charges();
  void release_memory();
  void trim_output();
  /// Empty if the connection must wait, or has been dropped.
  [[nodiscard]] std::span<char> room_to_receive();
  void note_progress();

  StreamServer& server_;
  const std::uint64_t id_;
  const std::string peer_;
  Rights rights_;
  std::optional<StreamSocket> socket_;
  std::optional<Watch> watch_;
  InputBuffer input_;
  OutputBuffer output_;

  Phase phase_ = Phase::kOpen;
  bool authenticated_;
  bool flush_scheduled_ = false;
  bool needs_input_ = true;     ///< The input holds no whole request.
  bool input_ended_ = false;    ///< Nothing more will be read.
  bool input_blocked_ = false;  ///< Input came that could not be taken, so it is not watched for.
  bool socket_full_ = false;
  bool trim_due_ = false;

  bool holds_request_ = false;
  bool owes_replies_ = false;
  bool paused_ = false;
  bool resumed_ = false;
  int open_requests_ = 0;
  unsigned requests_this_turn_ = 0;

  ByteBudget::Charge input_charge_;
  ByteBudget::Charge output_charge_;
  std::size_t reserved_bytes_ = 0;
  std::size_t moved_bytes_ = 0;  ///< In either direction, since the last check for stalls.
  Duration stalled_for_{};
  bool long_replies_ = false;  ///< Its output has passed the allowance since it was last idle.
  bool awaits_input_budget_ = false;
  bool awaits_output_budget_ = false;
  bool ran_request_ = false;  ///< Since its input was last shrunk, or allowed to grow.

  std::optional<Timer> delay_;
  bool delayed_ = false;  ///< It runs and sends nothing, for the time that a password guess costs.

  std::size_t pushed_bytes_ = 0;  ///< How much of the output is not replies.
  std::optional<std::size_t> drain_mark_;
  const Clock::time_point accepted_at_;
  Clock::time_point unauthenticated_since_;
  Clock::time_point received_at_;
  Clock::time_point sent_at_;
};

}  // namespace rocketnet::internal
