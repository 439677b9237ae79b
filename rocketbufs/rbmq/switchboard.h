#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <unordered_map>

#include "rbmq/topics.h"
#include "rocketbufs/rocketbufs.h"

namespace rbmq::internal {

/// Connects a broker's clients to their topics. Messages never pass through its code: each
/// publisher's buffers are spliced into the one rOut that has the subscribers.
/// Any thread may use it.
class Switchboard {
 public:
  Switchboard(const Runtime& runtime, std::size_t max_topics);
  Switchboard(const Switchboard&) = delete;
  Switchboard& operator=(const Switchboard&) = delete;
  ~Switchboard();

  /// In a listener's callback.
  void admit(rocketbufs::Connection& connection);

  void close_publishers(const Error& why);
  void close_subscribers(const Error& why);
  [[nodiscard]] Result<void> flush(Duration timeout) { return out_.flush(timeout); }
  [[nodiscard]] Broker::Statistics statistics() const;

 private:
  struct PublisherState {
    struct Wait {
      bid_t topic;
      std::size_t subscribers;
    };
    std::unordered_map<bid_t, bid_t> topics{};  ///< From its number to ours.
    std::map<std::uint32_t, Wait> waits{};      ///< By request.
    rocketbufs::rIn in;
  };
  struct SubscriberState {
    rocketbufs::Connection connection;
    std::set<bid_t> topics{};
  };

  void add_publisher(const rocketbufs::Connection& connection);
  void on_publisher_note(ClientId id, Bytes bytes);
  [[nodiscard]] Result<void> open_topic(ClientId id, PublisherState& publisher, const Note& note);
  [[nodiscard]] static Result<void> add_wait(PublisherState& publisher, const Note& note);
  void end_waits(PublisherState& publisher);
  void on_publisher_lost(ClientId id, const Error& why);

  void on_subscriber_note(rocketbufs::Connection& connection, Bytes bytes);
  void on_subscription(bid_t bid);
  void leave(ClientId id, bid_t bid);
  void on_subscriber_lost(const rocketbufs::Connection& connection, const Error& why);

  static void tell(PublisherState& publisher, const Note& note);
  void tell(const SubscriberState& subscriber, const Note& note);

  const Runtime runtime_;
  mutable std::mutex mutex_;
  Topics topics_;
  std::unordered_map<ClientId, PublisherState> publishers_;
  std::unordered_map<ClientId, SubscriberState> subscribers_;
  bool stopping_ = false;
  rocketbufs::rOut out_;  ///< Last, so that its callbacks stop first.
};

}  // namespace rbmq::internal
