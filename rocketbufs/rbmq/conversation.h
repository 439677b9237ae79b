#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <mutex>
#include <optional>

#include "rbmq/protocol.h"
#include "rocketbufs/connection.h"

namespace rbmq::internal {

/// A client's side of its talk with the broker: questions, answers and bad news.
/// Any thread may use it.
class Conversation {
 public:
  using Send = std::function<Result<void>(rocketbufs::control_msg)>;
  /// The name of the topic that a buffer stands for, if it still does.
  using Namer = std::function<std::optional<std::string>(bid_t)>;

  Conversation(Runtime runtime, rocketbufs::Connection connection, Send send, Namer namer);

  /// Errors: kProtocol, or why the connection ended.
  [[nodiscard]] Result<void> await_welcome() const;

  /// Errors: the broker's refusal, kTimeout, kDeadlock, or why the broker is gone.
  [[nodiscard]] Result<Note> ask(Note question, Duration timeout);
  [[nodiscard]] Result<Note> ask(Note question) {
    return ask(std::move(question), runtime_.options().block_timeout);
  }
  /// A refusal, with nobody waiting for it, ends the connection.
  [[nodiscard]] Result<void> tell(const Note& note) const;

  // For the callbacks of the client's rIn or rOut.
  void on_message(rocketbufs::control_msg message);
  void on_lost(const Error& why);

  void set_peer_lost_cb(PeerLostCallback callback);
  void set_broker_lost_cb(std::function<void(const Error&)> callback);

  [[nodiscard]] bool is_lost() const { return is_lost_.load(std::memory_order_acquire); }
  [[nodiscard]] std::optional<Error> error() const { return is_lost() ? lost_ : std::nullopt; }
  /// Says whose end `why` is, and what to do about it.
  [[nodiscard]] Error explain(const Error& why) const;
  [[nodiscard]] const Runtime& runtime() const { return runtime_; }
  [[nodiscard]] const rocketbufs::Connection& connection() const { return connection_; }

 private:
  const Runtime runtime_;
  const rocketbufs::Connection connection_;
  const Send send_;
  const Namer namer_;

  std::atomic<bool> welcomed_ = false;
  std::atomic<bool> is_lost_ = false;
  std::optional<Error> lost_;  ///< Set once, before `is_lost_`.

  std::mutex mutex_;
  std::uint32_t last_request_ = 0;
  std::map<std::uint32_t, std::optional<Note>> answers_;
  PeerLostCallback on_peer_lost_;
  std::function<void(const Error&)> on_broker_lost_;
};

}  // namespace rbmq::internal
