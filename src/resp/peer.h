#pragma once

#include <memory>
#include <optional>
#include <string>

#include "resp/buffers.h"
#include "resp/hub.h"
#include "resp/stream.h"

namespace rocketnet::resp {

/// What a client has told the server about itself. RESET forgets it.
struct Profile {
  enum class Replies : std::uint8_t { kOn, kOff, kSkipNext };

  Protocol protocol = Protocol::kResp2;
  Replies replies = Replies::kOn;
  bool trusted = false;  ///< It has given the password, or there is none.
  std::string name{};
  std::string library{};
  std::string library_version{};
  std::size_t channels = 0;
  std::size_t patterns = 0;

  /// RESP2 has no way to tell a message from a reply, so it then allows few commands.
  [[nodiscard]] bool only_listens() const {
    return protocol == Protocol::kResp2 && channels + patterns > 0;
  }
};

/// The commands between MULTI and EXEC.
struct Batch {
  bool refused = false;  ///< MULTI was, so those that were sent along with it must not run.
  bool spoiled = false;  ///< One was unknown or malformed.
  std::size_t count = 0;
  internal::ByteQueue encoded{};
};

/// One connection. peer.cc moves its bytes, dispatch.cc runs its commands, and budget.cc keeps
/// its buffers within the port's bound.
class Peer final : public Connection {
 public:
  Peer(Hub& hub, std::uint64_t id, internal::Fd socket, std::string name);
  Peer(const Peer&) = delete;
  Peer& operator=(const Peer&) = delete;
  ~Peer() = default;

  [[nodiscard]] std::uint64_t id() const override { return id_; }
  [[nodiscard]] const std::string& peer() const override { return name_; }
  [[nodiscard]] Protocol protocol() const override { return profile_.protocol; }
  [[nodiscard]] Writer reply() override;
  void reply_bulk(std::string_view bytes, std::shared_ptr<const void> owner) override;
  void reply_info(Words words, std::vector<InfoSection> sections) override;
  void push(std::string_view encoded) override { push(encoded, nullptr); }
  void push(std::string_view encoded, const std::shared_ptr<const void>& owner) override;
  [[nodiscard]] std::size_t unsent_bytes() const override { return output_.size(); }
  void await_drain(std::size_t bytes) override;
  [[nodiscard]] bool backlogged() const override {
    return output_.size() >= hub_.options().backlog_bytes ||
           (output_.size() > Budget::kAllowanceBytes && hub_.budget().output_is_overrun());
  }
  void resume() override;
  void finish() override;
  void set_subscriptions(std::size_t channels, std::size_t patterns) override;
  void close() override;

  // For the hub.
  /// Returns false when nothing is left of the connection.
  [[nodiscard]] bool settle();
  void tick();
  void end_input();
  void drop_handler() { handler_.reset(); }
  /// Closes it, and logs why.
  void drop(std::string_view why);
  void grant_input();
  void grant_output();
  void forget_progress() {
    moved_bytes_ = 0;
    stalled_for_ = {};
  }
  void note_progress();
  void trim_output();
  [[nodiscard]] Duration stalled_for() const { return stalled_for_; }
  [[nodiscard]] bool holds_much_input() const { return input_charge_ > 0 && input_.size() > 0; }
  [[nodiscard]] bool is_behind() const { return socket_full_ && output_.size() > 0; }

  // For the built-in commands.
  [[nodiscard]] Hub& hub() const { return hub_; }
  [[nodiscard]] Profile& profile() { return profile_; }
  [[nodiscard]] std::optional<Batch>& batch() { return batch_; }
  /// Runs the batch's commands ahead of whatever else has been read.
  void run_batch();
  [[nodiscard]] bool in_batch() const { return batch_commands_left_ > 0; }
  [[nodiscard]] std::size_t unread_bytes() const { return input_.size(); }
  void mute(bool muted) { muted_ = muted; }
  void reset();
  /// Runs nothing more, and sends nothing more, for the time that a guess at the password costs.
  void delay();
  /// Closes once the output has left.
  void leave();
  /// A line of CLIENT LIST.
  [[nodiscard]] std::string describe() const;

 private:
  enum class Phase : std::uint8_t { kOpen, kLeaving, kClosed };
  using Entry = CommandTable::Entry;

  // peer.cc
  void on_ready(Readiness ready);
  void receive();
  void send();
  void enlist();
  void watch_socket();
  void trim();
  [[nodiscard]] bool has_work() const;
  [[nodiscard]] bool can_receive() const;
  [[nodiscard]] bool replies_pile_up() const;

  // dispatch.cc
  void run();
  [[nodiscard]] bool take_command();
  [[nodiscard]] bool dispatch();
  void choose_muting();
  [[nodiscard]] bool admits(const Entry* command, Words words);
  void refuse_unknown(Words words);
  void refuse(std::string_view text);
  void add_to_batch(Words words);

  // budget.cc
  void account();
  void give_back_memory();
  /// Empty if it must wait, or has been dropped.
  [[nodiscard]] std::span<char> room_to_receive();
  /// While the port's output is full.
  [[nodiscard]] bool waits_for_output(const Entry* command);

  Hub& hub_;
  const std::uint64_t id_;
  const std::string name_;
  std::optional<Stream> stream_;
  std::optional<Watch> watch_;
  Input input_;
  Output output_;
  Parser parser_;
  Profile profile_;
  std::optional<Batch> batch_;
  std::size_t batch_commands_left_ = 0;
  std::optional<Error> garbled_;  ///< To be reported once earlier commands are answered.

  Phase phase_ = Phase::kOpen;
  bool enlisted_ = false;
  bool running_ = false;
  bool hungry_ = true;        ///< The input holds no whole command.
  bool input_ended_ = false;  ///< Nothing more will be read.
  bool deaf_ = false;         ///< Input came that could not be taken, so it is not watched for.
  bool socket_full_ = false;
  bool trim_due_ = false;
  bool told_of_close_ = false;

  // The parser's words are a command that has not run yet while `held_`.
  bool held_ = false;
  bool offered_ = false;  ///< That command has been checked, and answered `kRetry`.
  bool paused_ = false;
  bool resumed_ = false;
  bool muted_ = false;
  int open_ = 0;        ///< Commands that await `finish`.
  bool alone_ = false;  ///< The last of those lets none overlap it.
  unsigned run_this_turn_ = 0;
  const Entry* last_command_ = nullptr;

  std::size_t input_charge_ = 0;
  std::size_t output_charge_ = 0;
  std::size_t moved_bytes_ = 0;  ///< In either direction, since the last check for stalls.
  Duration stalled_for_{};
  bool long_replies_ = false;  ///< Its output has passed the allowance since it was last idle.
  bool awaits_input_ = false;
  bool awaits_output_ = false;
  bool ran_command_ = false;  ///< Since its input was last shrunk, or allowed to grow.

  std::optional<Timer> delay_;
  bool delayed_ = false;

  std::size_t pushed_bytes_ = 0;  ///< How much of the output is not replies.
  std::optional<std::size_t> drain_mark_;
  const Clock::time_point born_;
  Clock::time_point stranger_since_;
  Clock::time_point heard_at_;
  Clock::time_point sent_at_;

  std::unique_ptr<Handler> handler_;  ///< Last, since it may use all the rest as it goes.
};

}  // namespace rocketnet::resp
