#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "base/queue.h"
#include "core/buffer_budget.h"
#include "core/reactor.h"
#include "memory/memory.h"
#include "rocketnet/connection.h"
#include "rocketnet/options.h"
#include "rocketnet/reload.h"
#include "wire/frame_reader.h"
#include "wire/handshake.h"

namespace rocketnet::internal {

/// A link refuses further posts while it holds this many copied bytes that it could not send.
inline constexpr std::size_t kMaxBacklogBytes = 256 * kKiB;

/// The worker and the settings that a new link gets.
struct LinkSetup {
  std::shared_ptr<Reactor> reactor;
  NetworkOptions network;
  Secret secret{};
  bool tls_name_is_given = false;  ///< By the user, and not taken from the address.
};

/// The limits that a listener applies to each of its links.
struct Admission {
  /// Counts the link against the limit on unauthenticated callers, and later on connections.
  std::shared_ptr<void> slot;
  /// Called once the caller has proved the secret. Errors: kLimit.
  std::function<Result<std::shared_ptr<void>>()> take_slot;
  std::shared_ptr<GuessLimiter> guesses;
  std::shared_ptr<ThrottledLog> log;
  std::shared_ptr<BufferBudget> budget;
  bool enforces_rights = false;
};

/// The implementation of a `RegionPin`.
struct PinState {
  bool ready = false;
  std::function<void()> on_ready;
  std::shared_ptr<const void> registration{};
};

/// The implementation of a `Connection`: the handshake, liveness, tickets and events, which are the
/// same on every transport. A transport derives from it and moves the bytes. link_budget.cc keeps
/// it within its listener's `BufferBudget`.
///
/// The reactor keeps a link until the turn after it ends, so a handler may close it at any time.
class Link : public Pollable, public std::enable_shared_from_this<Link> {
 public:
  using OnOpen = std::function<void(Result<Connection>)>;

  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  ~Link() override = default;

  /// Starts the handshake. `on_open` runs once, unless the worker is destroyed first.
  void begin(Role role, std::string tag, OnOpen on_open);
  /// Puts an accepted link under its listener's limits, before anything is received.
  void admit_under(Admission admission) { admission_ = std::move(admission); }
  /// Ends the link, and gives up its slot and its buffers at once. Not from its own handler.
  void drop(const Error& why);

  // For the budget.
  void resume_reading();
  void retry_posts();
  void shrink_buffers();

  // For `Connection`.
  void set_handler(ConnectionHandler* handler);
  [[nodiscard]] Result<Ticket> post(std::span<const Op> batch);
  void flush();
  [[nodiscard]] Result<RemoteRegion> expose(const std::shared_ptr<Memory>& memory, Access access);
  [[nodiscard]] std::shared_ptr<PinState> pin(const std::shared_ptr<Memory>& memory, Access access,
                                              std::function<void()> on_ready);
  void revoke(std::uint32_t key);
  void close(const Error& why);
  [[nodiscard]] bool in_forked_child() const { return fork_.in_child(); }
  [[nodiscard]] Ticket completed() const { return completed_; }
  [[nodiscard]] const std::optional<Error>& error() const { return error_; }
  [[nodiscard]] const std::string& peer() const { return peer_; }
  [[nodiscard]] const std::string& tag() const { return handshake_->tag(); }
  /// None until the peer has proved them.
  [[nodiscard]] const Rights& peer_rights() const { return handshake_->peer_rights(); }
  [[nodiscard]] const Rights& own_rights() const { return handshake_->own_rights(); }
  [[nodiscard]] bool stalled() const { return stalled_; }
  [[nodiscard]] const Counters& counters() const { return counters_; }
  [[nodiscard]] Reactor& reactor() const { return *setup_.reactor; }
  [[nodiscard]] virtual std::string atomic_domain() const { return {}; }
  [[nodiscard]] virtual Bytes mapped(const RemoteRegion& /*region*/) { return {}; }
  [[nodiscard]] bool has_atomics() const { return has_atomics_; }
  [[nodiscard]] virtual bool one_sided() const { return true; }
  /// Only the kernel can tell us of the peer's frames.
  [[nodiscard]] virtual bool fed_by_socket() const { return false; }

  // For the reactor, which also polls a link each turn while it is one of very few sockets.
  [[nodiscard]] bool cool() final;
  /// Sends what is queued and reports what has changed. The reactor calls it after `mark_dirty`.
  std::size_t flush_and_notify();
  void tick();
  void abandon();
  [[nodiscard]] bool idle() const final { return silent_ > Duration::zero(); }
  [[nodiscard]] bool finished() const { return finished_; }
  [[nodiscard]] std::uint64_t serial() const { return serial_; }

 protected:
  Link(LinkSetup setup, std::string peer) : setup_(std::move(setup)), peer_(std::move(peer)) {}

  // A transport implements these. None is called after `shut`.
  [[nodiscard]] virtual std::size_t backlog_bytes() const = 0;
  /// Queues `batch`, which is valid. Its first operation has ticket `first`.
  virtual void enqueue(std::span<const Op> batch, Ticket first) = 0;
  virtual void enqueue_control(Bytes head, Bytes tail) = 0;
  /// Sends as much of the queue as will go without waiting.
  virtual void transmit() = 0;
  /// Transmits a queue that ends in a goodbye. It may use room that was reserved for this.
  virtual void transmit_last() { transmit(); }
  [[nodiscard]] virtual Result<std::uint32_t> grant(const std::shared_ptr<Memory>& memory,
                                                    Access access) = 0;
  virtual void withdraw(std::uint32_t key) = 0;
  /// Does the slow part of `grant` ahead. If that takes until later, it then calls `report_pin`.
  virtual void start_pin(const std::shared_ptr<Memory>& /*memory*/, Access /*access*/,
                         const std::shared_ptr<PinState>& state) {
    state->ready = true;
  }
  /// Stops all use of posted and exposed memory, and gives up descriptors.
  virtual void shut() = 0;
  /// Handles a frame of one of the transport's own types. Returns false to end `receive`.
  virtual bool on_frame(const FrameHeader& header, Bytes body);
  /// Runs once the peer has proved the secret.
  virtual void on_trusted() {}
  /// Ends the link, now or soon, because the peer has said goodbye.
  virtual void on_goodbye(const Error& why) { lose(why); }
  /// Arranges for a descriptor to announce the next arrival. False if one is already here.
  [[nodiscard]] virtual bool arm() { return true; }
  /// Each tick: looks for a dead peer, and gives back memory if the link is `idle`.
  virtual void on_tick() {}
  /// The memory that is allocated for what has yet to be sent.
  [[nodiscard]] virtual std::size_t queue_memory() const { return backlog_bytes(); }
  /// Gives back as much of that as it can.
  virtual void shrink_queue() {}
  /// Runs when `paused` has changed.
  virtual void on_paused() {}
  /// Lets go of what a forked child can close without its parent noticing.
  virtual void close_in_child() {}

  // A transport calls these.
  /// As `Handshake::bind_to`. It must come before `established`.
  void bind_to_channel(std::string binding) { binding_ = std::move(binding); }
  /// Reports that frames can now be sent.
  void established();
  /// Takes the next bytes of the peer's stream. Returns those after a frame that `on_frame` stopped
  /// at, and nothing once the link has ended.
  Bytes receive(Bytes stream);
  void deliver_write(std::uint32_t imm, std::size_t bytes);
  void complete_through(Ticket ticket) {
    if (ticket <= completed_ || ended()) return;
    completed_ = ticket;
    mark_dirty();
  }
  /// Ends the link, and tells the peer why.
  void abort(const Error& why);
  /// Ends the link without telling the peer, which cannot be reached.
  void lose(const Error& why);
  /// Ends the link because the peer went without a goodbye.
  void lose_peer() { lose(hang_up_error()); }
  [[nodiscard]] Error hang_up_error() const;
  /// Runs `answer`, to a caller's `proof` of the secret: now, or later if guesses must be slowed.
  void answer_proof(const Result<void>& proof, std::function<void()> answer);
  void report_pin(PinState& state);
  /// Has the listener hear nothing of a link that is about to end before it has opened.
  void end_unreported() { on_open_ = nullptr; }
  void disable_atomics() { has_atomics_ = false; }
  /// Aborts the link because of a malformed frame. Returns false.
  bool reject_frame();
  /// Puts the link on the reactor's hot list, which is polled each turn.
  void heat();
  void mark_dirty() {
    if (!dirty_) join_dirty();
  }
  void mark_heard() { heard_ = true; }
  void count_doorbell() { ++counters_.doorbells; }
  [[nodiscard]] bool ended() const { return error_.has_value(); }
  /// A frame waits for memory, so the transport must take in nothing more.
  [[nodiscard]] bool paused() const { return paused_; }
  [[nodiscard]] bool trusted() const { return handshake_ && handshake_->trusted(); }
  [[nodiscard]] bool is_open() const { return open_ && !ended(); }
  [[nodiscard]] Ticket posted() const { return posted_; }
  [[nodiscard]] const LinkSetup& setup() const { return setup_; }
  [[nodiscard]] const NetworkOptions& network() const { return setup_.network; }

 private:
  [[nodiscard]] Result<Ticket> post_any(std::span<const Op> batch);

  [[nodiscard]] Access usable_access(const Memory& memory, Access access) const;
  void join_dirty();
  void on_control(Bytes body);
  void advance_handshake(Control kind, Bytes body);
  /// Returns whether the answer to the caller's proof must wait.
  [[nodiscard]] bool must_delay_answer(const Result<void>& proof);
  void answer_handshake(const Result<Handshake::Message>& answer, bool newly_trusted);
  /// Decides on a caller that has just proved who it is.
  [[nodiscard]] Result<void> admit_caller();
  /// Ends the link if the caller's credential has expired or been revoked.
  void check_standing();
  void deliver_message(Bytes message);
  void hold_event(FrameType type, Bytes body);
  std::size_t replay_held();
  std::size_t report_end();
  void check_silence();
  template <class Event>
  void notify(Event event);

  // link_budget.cc, for a link that has a budget.
  void reserve_for_frame();
  void release_frame();
  void update_charge();
  /// Updates the charge, and may end this link or others. No handler may be running.
  void enforce_budget();
  /// Whether `batch` is too large to post while the budget is tight.
  [[nodiscard]] bool must_wait_for_memory(std::span<const Op> batch, std::size_t backlog);
  void check_buffers();
  void leave_budget();

  ForkDetector fork_;
  LinkSetup setup_;
  std::string peer_;
  Role role_ = Role::kListener;
  std::optional<Handshake> handshake_;
  std::string binding_;  ///< Until the handshake takes it.
  OnOpen on_open_;
  Admission admission_;
  std::unique_ptr<Timer> held_answer_;  ///< Runs while the answer to a proof is held back.
  FrameReader reader_;
  ConnectionHandler* handler_ = nullptr;
  ByteQueue held_;  ///< Events that came before a handler, as frames.

  Ticket posted_ = 0;
  Ticket completed_ = 0;
  Ticket reported_ = 0;
  /// Room in the backlog for messages that need no further check. It is 0 unless the link is dirty
  /// and has no error.
  std::size_t known_room_ = 0;
  Counters counters_;
  std::optional<Error> error_;

  // Counted in ticks, not read from the clock, so that our own stop is not held against the peer.
  Duration age_{};
  Duration silent_{};
  Duration reserved_for_{};  ///< The age of the reservation.
  Duration blocked_for_{};   ///< How long it has been charged while nothing left.

  std::optional<std::uint64_t> reserved_frame_;  ///< The frame that has, or awaits, a reservation.
  std::size_t reserved_bytes_ = 0;
  std::size_t charged_ = 0;
  std::size_t backlog_at_tick_ = 0;
  Ticket completed_at_tick_ = 0;

  const std::uint64_t serial_ = reactor().next_serial();

  bool has_atomics_ = true;
  bool established_ = false;
  bool open_ = false;
  bool end_is_due_ = false;  ///< The handler has yet to hear of the end.
  bool finished_ = false;
  bool dirty_ = false;
  bool hot_ = false;
  bool refused_ = false;          ///< A post was refused, and its maker waits for `on_completed`.
  bool short_of_memory_ = false;  ///< A post was refused until the budget has room.
  bool paused_ = false;
  bool heard_ = false;
  bool probed_ = false;
  bool stalled_ = false;
  bool stall_reported_ = false;
};

}  // namespace rocketnet::internal
