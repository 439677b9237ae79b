#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "resp/server.h"
#include "server/stream_connection.h"

namespace rocketnet::resp {

/// A client's protocol version, names and subscription counts. RESET clears them.
struct ClientState {
  enum class Replies : std::uint8_t { kOn, kOff, kSkipNext };

  Protocol protocol = Protocol::kResp2;
  Replies replies = Replies::kOn;
  std::string name{};
  std::string library{};
  std::string library_version{};
  std::size_t channels = 0;
  std::size_t patterns = 0;

  /// RESP2 has no way to tell a message from a reply, so it allows a subscriber few commands.
  [[nodiscard]] bool in_subscriber_mode() const {
    return protocol == Protocol::kResp2 && channels + patterns > 0;
  }
};

/// The commands between MULTI and EXEC.
struct Batch {
  /// Calls `visit` with each that is the service's: its place in `Service::commands`, and its
  /// words. Their bytes last as long as the batch, and the span only for the call.
  void for_each(const std::function<void(std::size_t, Words)>& visit) const;

  bool refused = false;     ///< MULTI was refused, so the commands sent with it must not run.
  bool has_errors = false;  ///< A command was unknown or malformed.
  std::vector<const CommandTable::Entry*> commands{};
  internal::ByteQueue encoded{};
};

/// Answers an EXEC that has no batch to run, or a faulty one, and then returns false.
[[nodiscard]] bool check_exec(Connection& connection);

/// One Redis client: parses its commands, checks them and runs them in order. It outlives its
/// `Handler`, and of its public calls only `finish` and `reset` run that.
class Connection final : public internal::StreamConnection {
 public:
  using Visit = std::function<std::optional<std::string>(Connection&)>;
  using Answer = void (*)(Writer, const std::vector<std::string>&);

  Connection(Server& server, std::uint64_t id, internal::Fd socket, std::string peer);

  [[nodiscard]] Protocol protocol() const { return client_.protocol; }
  /// A writer for the reply to a command, which CLIENT REPLY may mute. Do not keep it.
  [[nodiscard]] Writer reply();
  /// Replies with a bulk string that is sent from where it is. `owner` is held until then.
  void reply_bulk(std::string_view bytes, const std::shared_ptr<const void>& owner);
  /// Answers INFO, for a service that takes that command over to gather `sections` first. Those
  /// are shown only to a client whose rights allow statistics.
  void reply_info(Words words, std::vector<InfoSection> sections);
  /// With any, RESP2 allows only `kWhileSubscribed` commands, and PING answers with an array.
  void set_subscriptions(std::size_t channels, std::size_t patterns);

  /// Answers NOPERM with what `deny` says, and fails the transaction if one is being queued.
  void reply_denied(Right right, std::string_view name);

  using StreamConnection::expect_reply;

  // For a service's EXEC.
  [[nodiscard]] std::optional<Batch>& batch() { return batch_; }
  /// Begins EXEC's reply, and has the batch's commands run ahead of whatever else has been read.
  void run_batch();
  /// Drops the batch, if there is one, and tells the handler.
  void end_batch();
  /// The most that may be kept for a transaction: of its commands, of its replies, and the like.
  [[nodiscard]] std::size_t max_held_bytes() const { return redis_.options().backlog_bytes; }
  /// Whether that limit and the port's budget allow so many now.
  [[nodiscard]] bool can_hold(std::size_t bytes) const;

  // For the server and its built-in commands.
  [[nodiscard]] const Server& server() const { return redis_; }
  [[nodiscard]] ClientState& client() { return client_; }
  [[nodiscard]] bool in_batch() const { return batch_commands_left_ > 0; }
  void unmute() { muted_ = false; }
  void reset();
  /// Its line of CLIENT LIST.
  [[nodiscard]] std::string describe() const;
  /// Runs `visit` on every client of the port, each on its own thread, and then `answer` here with
  /// the texts that it gave. The command stays open meanwhile, and fails if a thread is stuck.
  void visit_clients(const Visit& visit, Answer answer);
  void destroy_handler() { handler_.reset(); }

 private:
  using Command = CommandTable::Entry;
  struct OpenVisit;

  void run_requests() override;
  [[nodiscard]] std::size_t expected_request_bytes() const override {
    return parser_.expected_bytes();
  }
  [[nodiscard]] std::size_t protocol_bytes() const override;
  void trim_protocol() override { parser_.trim(); }
  void on_drained() override;
  void on_closing() override;
  [[nodiscard]] bool leave_identity() override;

  /// Returns false if there is no command to run now.
  [[nodiscard]] bool parse_command();
  /// Returns false if the held command has to wait.
  [[nodiscard]] bool dispatch();
  void update_muting();
  /// Returns false if the command must not run now, in which case it has been answered.
  [[nodiscard]] bool check_command(const Command* command, Words words);
  void refuse_unknown(Words words);
  void refuse_arity(std::string_view name);
  void refuse(std::string_view text);
  void add_to_batch(const Command& command, Words words);
  void end_visit();

  Server& redis_;
  Parser parser_;  ///< Its words are the held command.
  ClientState client_;
  std::optional<Batch> batch_;
  std::size_t batch_commands_left_ = 0;
  std::optional<Error> parse_error_;  ///< To be reported once earlier commands are answered.
  const Command* last_command_ = nullptr;
  std::shared_ptr<OpenVisit> visit_;  ///< Other threads hold it only weakly, and never lock it.

  bool running_ = false;
  bool retrying_ = false;   ///< The held command has been checked, and was answered `kRetry`.
  bool exclusive_ = false;  ///< The last open command lets no other overlap it.
  bool muted_ = false;
  bool close_reported_ = false;

  std::unique_ptr<Handler> handler_;  ///< Last, since its destructor may use all the rest.
};

}  // namespace rocketnet::resp
