#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "rocketbufs/rbmq_records.h"
#include "rocketbufs/runtime.h"
#include "rocketbufs/types.h"
#include "rocketnet/export.h"

// Each class here takes a `Runtime`, which holds its options, and by default gets one of its own
// with one thread. Any thread may call them. Callbacks run as `Runtime` describes, and waits that
// take no timeout end after `Options::block_timeout`.
//
// After `fork` they belong to the parent. In the child their calls fail with kInvalidArgument,
// `error` says why, and destroying them does nothing. The child connects for itself.

namespace rocketnet {
class Metrics;
}

namespace rbmq {

using rocketbufs::Options;
using rocketbufs::Runtime;

inline constexpr std::size_t kMaxMessageBytes = 64 * rocketbufs::kMiB;
/// The limit on a topic's name. It is case-sensitive, with no space, control character, `*` or `>`.
inline constexpr std::size_t kMaxTopicBytes = 255;

/// The id of one delivery to a member of a queue group, for `Subscriber::acknowledge`.
struct Receipt {
  std::uint64_t connection = 0;
  std::uint32_t subscription = 0;
  std::uint32_t ticket = 0;
};

/// A received message. It is valid until the callback returns, except for the receipt.
struct Message {
  std::string_view topic;
  Bytes bytes;
  Receipt receipt{};
  /// Whether another member of the group was sent it, and may have handled it.
  bool redelivered = false;
  /// Its key, headers, time, partition and offset. Null unless the topic is stored and the
  /// subscription is `with_records`.
  const StoredRecord* record = nullptr;

  [[nodiscard]] std::string_view text() const { return rocketnet::text_of(bytes); }
};

/// Called when the broker reports that a client on a topic has died. It may overtake messages.
using PeerLostCallback = std::function<void(std::string_view topic, const Error& why)>;

/// Called with the reason when the broker is lost and the client starts to reconnect, and with none
/// once all its topics or subscriptions are restored.
using OutageCallback = std::function<void(const std::optional<Error>& why)>;

struct ClientOptions {
  /// How long to keep trying after the broker is lost. With 0, the first loss is final.
  Duration reconnect_for = std::chrono::seconds(60);
};

/// Sends messages. Those of one publisher on one topic keep their order, and none is sent twice.
///
/// While the broker is away, each topic's ring takes messages until it is full; they are sent once
/// the broker is back. A callback that would have to wait for that fails with kDeadlock.
///
/// On a stored topic each message becomes a record with no key, and is confirmed once it is
/// committed. One that the topic refuses ends the connection: for good with kTooLarge or
/// kInvalidArgument (it is compacted), and otherwise as an outage does. `Producer` has keys, and
/// loses nothing in an outage.
///
/// It gives topics that are not in use back to the broker, and opens them again when they are.
class ROCKET_EXPORT Publisher {
 public:
  /// A handle for a topic's name, which spares each message a look-up. It is valid for the
  /// publisher that made it, which remembers the name for as long as it lives.
  enum class Topic : std::uint32_t {};

  /// Connects. Errors: those of `rocketbufs::Connection::open`; kProtocol (it is not a broker).
  [[nodiscard]] static Result<Publisher> connect(std::string_view address,
                                                 const Runtime& runtime = Runtime(),
                                                 const ClientOptions& options = {});
  Publisher(Publisher&&) noexcept = default;
  Publisher& operator=(Publisher&&) noexcept = default;
  /// Waits up to `Options::linger` for what is not yet sent. To be sure, `flush` first.
  ~Publisher() = default;

  /// Opens a topic. Errors: kInvalidArgument, kDenied, kLimit, kTimeout, or why the broker is gone.
  [[nodiscard]] Result<Topic> topic(std::string_view name);
  /// Asks whether a topic is stored. Errors: kDenied, kTimeout, kDeadlock, or why the broker is
  /// gone.
  [[nodiscard]] Result<bool> is_stored(std::string_view topic);

  /// Queues a copy, waiting while a slow subscriber holds the topic back. A topic with no
  /// subscriber drops it, unless it is stored. Errors, after which it was not queued: kTooLarge,
  /// kTimeout, kLimit (a group is full and has no member at work; try again later), those of
  /// `topic`.
  [[nodiscard]] Result<void> publish(Topic topic, Bytes message);
  [[nodiscard]] Result<void> publish(std::string_view topic, Bytes message);
  [[nodiscard]] Result<void> publish(std::string_view topic, std::string_view message) {
    return publish(topic, rocketnet::bytes_of(message));
  }

  /// Lends room for a message to be filled in place, until `commit` sends its first `bytes` or
  /// `abandon` sends nothing. Errors: those of `publish`; kWouldBlock if not `blocking`.
  [[nodiscard]] Result<rocketbufs::buf_segment> borrow(Topic topic, std::size_t bytes,
                                                       bool blocking = true);
  [[nodiscard]] Result<void> commit(const rocketbufs::buf_segment& segment, std::size_t bytes);
  void abandon(const rocketbufs::buf_segment& segment);

  /// Returns once the broker has passed on, queued or committed every message so far.
  /// Errors: kTimeout, kDeadlock, kLimit (a full group refuses a topic, whose messages wait for as
  /// long as this publisher lives), kPeerLost (an outage since the last flush left some
  /// unconfirmed; the rest have been passed on), or why the broker is gone.
  [[nodiscard]] Result<void> flush(Duration timeout);

  /// Returns an upper bound on the topic's last messages that the broker has not yet passed on,
  /// queued or committed, apart from those that `set_unconfirmed_cb` has reported.
  [[nodiscard]] std::uint64_t unconfirmed(Topic topic) const;

  /// Waits for `count` subscribers, including wildcards, members of groups and Redis clients.
  /// Errors: kTimeout, kDeadlock (in a callback of the same runtime), those of `topic`.
  [[nodiscard]] Result<void> wait_for_subscribers(std::string_view topic, std::size_t count,
                                                  Duration timeout);

  void set_subscriber_lost_cb(PeerLostCallback callback);
  void set_outage_cb(OutageCallback callback);
  /// Called when a connection ends, for each topic with messages that were sent and may not have
  /// been passed on: they are the last `count` that were sent. On giving up, it is called again for
  /// those that were never sent.
  void set_unconfirmed_cb(
      std::function<void(std::string_view topic, std::uint64_t count)> callback);
  /// Called once, on giving up. kClosed means that the broker shut down in order.
  void set_broker_lost_cb(std::function<void(const Error&)> callback);
  /// Returns why the broker is gone, if it is gone for good.
  [[nodiscard]] std::optional<Error> error() const;

 private:
  class ROCKET_HIDDEN Impl;
  explicit Publisher(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}
  std::shared_ptr<Impl> impl_;
};

/// What the broker does when a subscriber cannot keep up.
enum class WhenSlow : std::uint8_t {
  kBlock,       ///< Hold the publishers back, for as long as it makes progress.
  kDropOldest,  ///< Drop from a full queue, and tell the subscriber how many.
  kDisconnect,  ///< End its connection with kLimit, for good, when its queue is full.
};

inline constexpr std::size_t kMaxPrefetch = 4096;

struct SubscribeOptions {
  WhenSlow when_slow = WhenSlow::kBlock;
  /// The queue group, if any. Subscriptions with the same pattern and group share one queue, and
  /// each message goes to one of them. It is named as a topic is, and needs kBlock. On a stored
  /// topic's own name it is the durable group, which starts at the oldest record.
  std::string group{};
  /// How many messages a member may hold unacknowledged.
  std::size_t prefetch = 64;
  /// Whether a member's message is acknowledged when its callback returns.
  bool auto_acknowledge = true;
  /// A member that holds messages, and calls neither `acknowledge` nor `keep_alive` for this long,
  /// loses them to the others and reconnects. It doubles each time that happens to a message, so
  /// that a long job ends in time. With 0 there is no limit.
  Duration ack_timeout = std::chrono::seconds(30);
  /// Whether the messages of stored topics come with `Message::record`. The broker then copies all
  /// of the subscription's messages, as it does for a wildcard.
  bool with_records = false;
};

/// Messages that a subscription did not get.
struct Gap {
  std::string_view pattern;
  /// How many. After an outage it is unknown, and may be none.
  std::optional<std::uint64_t> messages;
};

/// Receives messages. After an outage it subscribes again by itself.
class ROCKET_EXPORT Subscriber {
 public:
  /// Connects. Errors: as for `Publisher::connect`.
  [[nodiscard]] static Result<Subscriber> connect(std::string_view address,
                                                  const Runtime& runtime = Runtime(),
                                                  const ClientOptions& options = {});
  Subscriber(Subscriber&&) noexcept = default;
  Subscriber& operator=(Subscriber&&) noexcept = default;
  /// Waits for a callback that is running on another thread.
  ~Subscriber() = default;

  /// Returns once it is in force: `callback` gets every message published from then on. `pattern`
  /// is a topic's name, in which `*` may stand for one dot-separated part and a last `>` for one or
  /// more. A message that several patterns match goes to each.
  /// Errors: kInvalidArgument, kDenied, kExists, kLimit, kTimeout, kDeadlock (in a callback of the
  /// same runtime), or why the broker is gone.
  [[nodiscard]] Result<void> subscribe(std::string_view pattern,
                                       std::function<void(const Message&)> callback,
                                       const SubscribeOptions& options = {});
  /// Counts as a subscriber of `topic`, until `unsubscribe`, but gets no message. It shows
  /// `Publisher::wait_for_subscribers` a program that reads a stored topic with a `Consumer`.
  /// Errors: those of `subscribe`.
  [[nodiscard]] Result<void> announce(std::string_view topic);
  /// As `Publisher::is_stored`.
  [[nodiscard]] Result<bool> is_stored(std::string_view topic);
  /// Ends a subscription, whose callback is not called again. What is unacknowledged goes to
  /// another member. Errors: kNotFound.
  [[nodiscard]] Result<void> unsubscribe(std::string_view pattern);

  /// Finishes a group's message, in any order. Doing so twice, or after unsubscribing, has no
  /// effect. Errors: kInvalidArgument (not a group's), kPeerLost (its connection has ended).
  [[nodiscard]] Result<void> acknowledge(const Receipt& receipt);

  /// Tells the broker that this subscriber is at work, which restarts its `stall_timeout` and
  /// `ack_timeout`. A callback that takes longer than those calls it every few seconds.
  /// Errors: kPeerLost (there is no connection).
  [[nodiscard]] Result<void> keep_alive();

  /// Leaves its groups, and ends its other subscriptions once their callbacks have had every
  /// message that the broker has accepted for them. The subscriber then gives up, with kClosed.
  /// Errors, after which some may be missing: kTimeout, kDeadlock, or why the broker is gone.
  [[nodiscard]] Result<void> drain(Duration timeout);

  /// Called before the message that follows the gap. Without a callback, gaps are logged.
  void set_gap_cb(std::function<void(const Gap&)> callback);
  /// Called with the subscription's pattern when one of its publishers dies.
  void set_publisher_lost_cb(PeerLostCallback callback);
  void set_outage_cb(OutageCallback callback);
  /// Called once, on giving up, after the last message. kClosed means that the broker shut down in
  /// order.
  void set_broker_lost_cb(std::function<void(const Error&)> callback);
  /// Returns why the broker is gone for good, once the last message has been handled.
  [[nodiscard]] std::optional<Error> error() const;

 private:
  class ROCKET_HIDDEN Impl;
  explicit Subscriber(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}
  std::shared_ptr<Impl> impl_;
};

struct BrokerOptions {
  /// The addresses to listen on.
  std::vector<std::string> addresses{};
  /// The limit on topics with a publisher or a plain subscriber. There may be as many queues again.
  std::size_t max_topics = 100'000;
  /// The Redis port, if any: HOST:PORT or tls://HOST:PORT. It needs a runtime with threads.
  std::string resp_address{};
  /// The size of the queue of a group, of a subscription that does not block, or of a Redis client.
  std::size_t queue_bytes = 8 * rocketbufs::kMiB;
  /// The memory for all queues together. Their sending rings may use as much again.
  std::size_t queue_budget = 256 * rocketbufs::kMiB;
  /// How long publishers wait for a full group that has lost its last member. Then they are
  /// refused. A group keeps its messages regardless, until it is deleted.
  Duration group_grace = std::chrono::seconds(10);
  /// A native client that holds others back and makes no progress for this long is disconnected.
  /// It reconnects, and reports a gap. With 0 there is no limit.
  Duration stall_timeout = std::chrono::seconds(20);
  /// The same for a Redis subscriber.
  Duration resp_stall_timeout = std::chrono::seconds(2);
  /// The memory for the records of all topics, subscriptions and groups together.
  std::size_t routing_budget = 1024 * rocketbufs::kMiB;

  /// The folder of the stored topics, made if it is missing. Without one, no topic can be stored.
  std::string data_dir{};
  /// Without this, a record is committed once it is on the disk of every in-sync replica. With it,
  /// that happens once their kernels have it, and a sync follows within this time.
  std::optional<Duration> sync_interval{};
  /// The port for Kafka's clients, if any: HOST:PORT or tls://HOST:PORT. It needs `data_dir`.
  std::string kafka_address{};
  /// The HOST:PORT that they are told to use, if it is not that one.
  std::string kafka_advertised{};
  /// Whether one of their producers creates a topic by naming it.
  bool kafka_creates_topics = true;
  /// The URLs of etcd's members. The brokers that share them and `cluster_name` are one cluster,
  /// and replicate its stored topics. Empty for a broker that is alone.
  std::vector<std::string> etcd{};
  std::string cluster_name = "rbmq";
  /// The address that the other brokers and their clients are to use. By default it is the first of
  /// `addresses` that is on a network.
  std::string self{};
  /// How long a broker may be silent before the others go on without it. From 2 s to 1 h.
  Duration lease = std::chrono::seconds(2);
  /// PEM files, for an `https://` etcd: the only authorities to trust, and what to show.
  std::string etcd_ca{};
  std::string etcd_cert{};
  std::string etcd_key{};
};

/// Splices each publisher's messages to the plain subscribers of their topic, and copies them for
/// the rest. With a data directory it also keeps stored topics, on the first worker of its runtime.
class ROCKET_EXPORT Broker {
 public:
  struct Statistics {
    std::size_t publishers = 0;
    std::size_t subscribers = 0;
    std::size_t topics = 0;
    std::size_t ring_bytes = 0;
    std::uint64_t messages_sent = 0;
    std::uint64_t bytes_sent = 0;
    std::uint64_t bytes_spliced = 0;     ///< Bytes sent from the ring in which they arrived.
    std::size_t queued_bytes = 0;        ///< Includes unacknowledged messages.
    std::size_t full_subscriptions = 0;  ///< Native subscriptions for which messages wait.
    std::uint64_t messages_dropped = 0;
    std::uint64_t messages_redelivered = 0;
    std::uint64_t slow_disconnects = 0;
    std::size_t redis_clients = 0;
    std::uint64_t redis_published = 0;
    std::uint64_t redis_sent = 0;
    std::size_t refusing_groups = 0;  ///< Groups that are full, with no member at work.
    std::size_t routing_bytes = 0;    ///< In use of `routing_budget`.
  };

  /// The figures of a topic, a pattern, or a group on either.
  struct Entry {
    std::string name;
    std::string group{};
    std::uint64_t publishers = 0;  ///< Native publishers of exactly this name.
    std::uint64_t subscribers = 0;
    std::uint64_t queued = 0;  ///< These three count messages.
    std::uint64_t unacknowledged = 0;
    std::uint64_t dropped = 0;
  };

  struct Report {
    Statistics totals;
    /// At most 1,000 entries: those with the most messages waiting, and then by name.
    std::vector<Entry> entries{};
    std::size_t entries_left_out = 0;
    /// False for a credential that may not see statistics. `totals` are then zeros, and `entries`
    /// are only those on which it has a right.
    bool has_totals = true;
  };

  /// Fetches the report of the broker at `address`.
  /// Errors: those of `Publisher::connect`; kTimeout.
  [[nodiscard]] static Result<Report> query(std::string_view address,
                                            const Runtime& runtime = Runtime());

  /// Makes a group at the broker at `address`, so that it keeps messages before its first member
  /// comes. It may exist already. On a stored topic's own name it is durable, and starts at the
  /// oldest record. Errors: kInvalidArgument, kDenied, kLimit, and those of `query`.
  [[nodiscard]] static Result<void> create_group(std::string_view address, std::string_view pattern,
                                                 std::string_view group,
                                                 const Runtime& runtime = Runtime());
  /// Ends a group, and returns how many messages it held. Errors: kDenied, kNotFound, kExists (it
  /// has a member, or it holds messages and `discard` is false), and those of `query`.
  [[nodiscard]] static Result<std::uint64_t> delete_group(std::string_view address,
                                                          std::string_view pattern,
                                                          std::string_view group, bool discard,
                                                          const Runtime& runtime = Runtime());

  /// Starts a broker, and returns once it has recovered its data directory and joined its cluster.
  /// Errors: kInvalidArgument, kRefused (no etcd), and those of `rocketbufs::Listener::open`. For
  /// the data directory: kExists (in use), kLost (damaged), kUnsupported (of a later format),
  /// kDenied, kLimit (the disk is full), kSystem.
  [[nodiscard]] static Result<Broker> start(const BrokerOptions& options,
                                            const Runtime& runtime = Runtime());
  Broker(Broker&&) noexcept = default;
  Broker& operator=(Broker&&) noexcept = default;
  /// Closes every connection, after waiting up to `Options::linger` for what is not yet sent.
  ~Broker() = default;

  /// Stops taking connections and messages, waits until subscribers have handled those it holds,
  /// and closes every connection. Errors: kTimeout (some messages were not handled), kDeadlock (the
  /// same, since a callback of the broker's runtime cannot wait for them), kLost (a group with no
  /// member held some).
  [[nodiscard]] Result<void> drain(Duration timeout);

  /// Returns the bound addresses in the order given, with real ports in place of 0.
  [[nodiscard]] const std::vector<std::string>& addresses() const;
  /// Returns the Redis port's address, or an empty string if there is none.
  [[nodiscard]] std::string resp_address() const;
  /// The same for Kafka's port.
  [[nodiscard]] const std::string& kafka_address() const;
  [[nodiscard]] Statistics statistics() const;
  [[nodiscard]] Report report() const;
  /// Adds the Redis port's own counts of connections, commands and refusals.
  void add_resp_metrics(rocketnet::Metrics& metrics) const;
  /// Adds the figures of stored topics, their groups and Kafka's port. Errors: kTimeout.
  [[nodiscard]] Result<void> add_stored_metrics(rocketnet::Metrics& metrics) const;
  /// Succeeds if it takes connections, topics and messages, and every worker answers in time.
  /// Errors: kClosed (it is draining), kTimeout, kLimit, kNoMemory, and those of its disk and etcd.
  [[nodiscard]] Result<void> check_health(Duration timeout) const;

 private:
  class ROCKET_HIDDEN Impl;
  explicit Broker(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}
  std::shared_ptr<Impl> impl_;
};

}  // namespace rbmq
