#pragma once

#include "rbmq/groups/queue_protocol.h"
#include "rbmq/native/client.h"
#include "rbmq/native/redialing_link.h"

namespace rbmq::internal::groups {

/// Takes a request to a group's coordinator, and does so again whenever the connection is lost. It
/// belongs to its worker. Its owner's callbacks run in a poll, and must not destroy it.
class CoordinatorLink final : private native::RedialingLink {
 public:
  class Owner {
   public:
    virtual ~Owner() = default;
    /// Comes before `on_accepted` if the group has a dead-letter topic. An error is final.
    [[nodiscard]] virtual Result<void> check_dead_letters(std::string_view /*topic*/) const {
      return {};
    }
    /// The coordinator has granted the request, with that number.
    virtual void on_accepted(std::uint64_t value) = 0;
    /// A message that follows that. Returns false if it is malformed.
    virtual bool on_session_message(QueueMessage /*type*/, Bytes /*head*/, Bytes /*payload*/) {
      return false;
    }
    /// The connection on which it was granted has ended.
    virtual void on_lost() {}
    /// The last event.
    virtual void on_failed(const Error& why) = 0;
  };

  /// It fails if the request is not granted within `first_timeout`.
  CoordinatorLink(Worker& worker, native::ClientSetup setup, QueueRequest request,
                  Duration first_timeout, Owner& owner);

  /// Null unless the request has been granted on the present connection.
  [[nodiscard]] MessageLink* session() const { return is_accepted_ ? link() : nullptr; }
  /// Ends it for good, with no callback.
  void close();

 private:
  void on_up() override;
  void on_down(const Error& why) override;
  void on_rested() override;
  [[nodiscard]] Duration longest_rest() const override { return std::chrono::milliseconds(250); }
  void on_message(std::uint16_t type, Bytes head, Bytes payload) override;
  void on_stalled(bool stalled) override;

  [[nodiscard]] bool on_directory(Bytes payload);
  void call(BrokerId broker);
  void give_up(const Error& why);

  Worker& worker_;
  const native::ClientSetup setup_;
  QueueRequest request_;
  Owner& owner_;
  const Time first_call_deadline_;

  std::map<BrokerId, std::string> brokers_;  ///< Empty until one has answered.
  BrokerId called_ = kNoBroker;  ///< Or that of `setup_.address`, before its id is known.
  BrokerId first_broker_ = kNoBroker;
  bool has_connected_ = false;
  bool was_redirected_ = false;
  bool is_accepted_ = false;
  Error hindrance_{Errc::kTimeout, "the broker has not answered"};
  rocketnet::Timer start_;
  rocketnet::Timer deadline_;
};

}  // namespace rbmq::internal::groups
