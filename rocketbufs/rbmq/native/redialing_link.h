#pragma once

#include <memory>
#include <string>

#include "base/random.h"
#include "rbmq/common/message_link.h"

namespace rbmq::internal::native {

/// Exponential backoff. Each delay is random, from half its ceiling to all of it, so that clients
/// which lost a broker together do not return together.
class RetryDelay {
 public:
  explicit RetryDelay(Worker& worker) : random_(worker.random_seed()) {}

  [[nodiscard]] Duration next(Duration most);
  void reset() { ceiling_ = kFirst; }

 private:
  static constexpr Duration kFirst = std::chrono::milliseconds(10);

  rocketnet::internal::Random random_;
  Duration ceiling_ = kFirst;
};

/// A client's link to one of a broker's services. After each failure it rests for a growing time,
/// and then tells its subclass that it may dial again. It belongs to its worker, and its callbacks
/// must not destroy it.
class RedialingLink : public MessageLink::Handler {
 public:
  RedialingLink(Worker& worker, const rocketnet::NetworkOptions& network, std::string_view tag,
                const MessageLink::Options& options);

  /// Null unless it is connected.
  [[nodiscard]] MessageLink* link() const { return link_.get(); }
  [[nodiscard]] bool is_dialing() const { return dialing_ != nullptr; }
  [[nodiscard]] bool is_resting() const { return rest_.running(); }

  /// Does nothing while it is connected, dialing or resting.
  void dial(const std::string& address);
  /// Ends the connection as if it had failed, and so calls `on_down`.
  void drop(const Error& why);
  /// Ends the connection, the call or the rest, with no callback.
  void reset();

 protected:
  virtual void on_up() = 0;
  /// A call or the connection has failed, and it has begun to rest.
  virtual void on_down(const Error& why) = 0;
  virtual void on_rested() = 0;
  [[nodiscard]] virtual Duration longest_rest() const { return std::chrono::milliseconds(500); }

 private:
  void on_closed(const Error& why) final { drop(why); }

  Worker& worker_;
  const rocketnet::ConnectOptions connect_;
  const MessageLink::Options options_;
  RetryDelay delay_;
  Time up_since_{};
  rocketnet::Timer rest_;
  Pending dialing_;
  std::unique_ptr<MessageLink> link_;
};

}  // namespace rbmq::internal::native
