#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "core/worker_loop.h"
#include "rbmq/appenders.h"
#include "rbmq/common/service.h"
#include "rbmq/queue_group.h"
#include "rbmq/router.h"

namespace rbmq::internal {
namespace replication {
class Node;
}

/// The stored topics whose records a subscription needs.
struct Interest {
  enum class Kind : std::uint8_t { kWildcard, kGlob, kName };

  Kind kind = Kind::kName;
  std::string pattern;
  /// A group that reads them for itself. Other subscriptions get theirs through the router.
  std::shared_ptr<SubscriptionQueue> group{};
};

/// A subscriber's place in the durable group of the same name as its own, whenever the topic is
/// stored. Any thread may use it.
class DurableMember {
 public:
  virtual ~DurableMember() = default;

  virtual void acknowledge(std::uint32_t ticket) = 0;
  virtual void keep_alive() = 0;
  /// The last call, which must be made. `done` runs once the acknowledgements are committed, or
  /// have taken too long. Unless it `is_orderly`, it counts as a crash.
  virtual void leave(bool is_orderly, std::function<void(const Result<void>&)> done) = 0;
};

/// Connects publishers, subscribers and Redis clients to stored topics, of which it is a client.
///
/// Any thread may call it, with any lock held. Its callbacks run on the runtime's first worker with
/// none held, never inside the call that caused them, and never after `stop`.
class Bridge {
 public:
  struct Hooks {
    /// The router has begun to show a topic as stored.
    std::function<void(const std::string& topic)> on_stored;
    /// A topic's plain subscribers have missed records.
    std::function<void(const std::string& topic, const Error& why)> on_gap;
  };
  using Done = std::function<void(const Result<void>&)>;
  using Counted = std::function<void(const Result<std::uint64_t>&)>;
  /// While a copy lives, the matching stored topics that are created later are read, and after
  /// `when_ready` so are the others.
  using Watch = std::shared_ptr<const Interest>;

  /// `router` must outlive it, and it must outlive its watches and members.
  [[nodiscard]] static std::unique_ptr<Bridge> make(const Runtime& runtime, Router& router);
  Bridge() = default;
  Bridge(const Bridge&) = delete;
  Bridge& operator=(const Bridge&) = delete;
  virtual ~Bridge() = default;

  /// The first call, on the first worker. The service must live until `stop` has returned.
  [[nodiscard]] virtual std::unique_ptr<Service> start(replication::Node& node,
                                                       const native::ClientSetup& self,
                                                       Hooks hooks) = 0;
  /// Waits for a callback that is running on another thread.
  virtual void stop() = 0;

  /// The appenders of one of the runtime's workers. Only that worker may call it.
  [[nodiscard]] virtual AppenderTable& appenders(rocketbufs::internal::WorkerLoop& loop) = 0;
  /// Whether any of those has records that are not yet committed.
  [[nodiscard]] virtual bool is_committing() const = 0;
  /// Makes appenders for some other worker.
  [[nodiscard]] virtual std::unique_ptr<AppenderTable> make_appenders(Worker& worker) const = 0;

  /// Errors: kLimit.
  [[nodiscard]] virtual Result<Watch> watch(Interest interest) = 0;
  /// Calls `done` once every record that is committed from then on will be read for `watch`.
  /// Errors: kTimeout, kLimit, or why a topic cannot be read.
  virtual void when_ready(Watch watch, Done done) = 0;
  /// Calls `done` once the queues have been given all that is committed now, for these watches.
  virtual void catch_up(std::vector<Watch> watches, Done done) = 0;
  /// The same for every subscriber, after which nothing is read until the next such call.
  virtual void catch_up_and_pause(Done done) = 0;

  /// Adds a member of `group`, whose pattern is a topic's name. `joined` runs once it is in the
  /// durable group, or soon if the topic is not stored.
  [[nodiscard]] virtual std::unique_ptr<DurableMember> join(std::shared_ptr<QueueGroup> group,
                                                            SubscriptionQueue::Recipient recipient,
                                                            const SubscribeOptions& options,
                                                            Done joined) = 0;
  /// From now on no member is sent a durable group's records.
  virtual void stop_members() = 0;
  [[nodiscard]] virtual bool members_hold_records() const = 0;

  /// These two are for durable groups. The count is of the records that were discarded.
  virtual void create_group(const QueueRequest& request, Counted done) = 0;
  virtual void delete_group(const QueueRequest& request, bool discard, Counted done) = 0;
};

}  // namespace rbmq::internal
