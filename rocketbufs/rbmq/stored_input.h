#pragma once

#include <memory>
#include <optional>

#include "core/internal_access.h"
#include "rbmq/bridge.h"

namespace rbmq::internal {

/// One publisher's messages on one stored topic. Each stays unconsumed in the publisher's ring
/// until it is committed, which is how the publisher learns of that, and what holds it back.
///
/// It belongs to the connection's worker, but any thread may drop it.
class StoredInput final : public rocketbufs::internal::LoopJob {
 public:
  /// `bid` of `in` must not be spliced. `waiter` is woken when a call that failed with kWouldBlock
  /// is worth repeating.
  [[nodiscard]] static std::shared_ptr<StoredInput> open(const rocketbufs::rIn& in, bid_t bid,
                                                         const std::string& topic, Bridge& bridge,
                                                         std::shared_ptr<Waiter> waiter);
  StoredInput(std::shared_ptr<rocketbufs::internal::InboundSubscription> inbound,
              rocketbufs::Connection connection, std::string topic, Bridge& bridge,
              std::shared_ptr<Waiter> waiter);

  // These two are for the arrival callback. After any error but kWouldBlock, the caller must close
  // the connection and unsubscribe, so that neither this message nor a later one is confirmed.

  [[nodiscard]] Result<void> append(TopicId id, Bytes message);
  /// Succeeds once every earlier message is committed.
  [[nodiscard]] Result<void> finish();

 private:
  /// Messages that follow one another among the appender's.
  struct Run {
    std::uint64_t first = 0;
    std::uint64_t end = 0;
  };

  void run() override;
  [[nodiscard]] Result<void> wait();
  [[nodiscard]] Result<void> refuse(Error why);
  void detach();

  std::shared_ptr<rocketbufs::internal::InboundSubscription> inbound_;
  std::optional<rocketbufs::Connection> connection_;
  const std::string topic_;
  AppenderTable& table_;
  const std::shared_ptr<Waiter> waiter_;
  std::shared_ptr<Appender> appender_;
  Observer on_change_{[this] { schedule(); }};
  rocketnet::internal::Queue<Run> in_flight_;
  bool is_waiting_ = false;
  std::optional<Error> failure_;
};

}  // namespace rbmq::internal
