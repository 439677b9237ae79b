#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "rocketbufs/runtime.h"
#include "rocketbufs/types.h"

// Each class here takes a `Runtime`, which holds its options, and by default gets one of its own
// with one thread. Any thread may call them. Callbacks run as `Runtime` describes, and waits that
// take no timeout end after `Options::block_timeout`.

namespace rbmq {

using rocketbufs::Bytes;
using rocketbufs::Duration;
using rocketbufs::Errc;
using rocketbufs::Error;
using rocketbufs::MutableBytes;
using rocketbufs::Options;
using rocketbufs::Result;
using rocketbufs::Runtime;

inline constexpr std::size_t kMaxMessageBytes = 64 * rocketbufs::kMiB;
/// A topic's name has no white space, control characters, `*` or `>`. Letter case matters.
inline constexpr std::size_t kMaxTopicBytes = 255;

/// Valid until the callback returns.
struct Message {
  std::string_view topic;
  Bytes bytes;

  [[nodiscard]] std::string_view text() const { return rocketnet::text_of(bytes); }
};

/// The broker's word that a client at the other end of a topic died. It may overtake messages.
using PeerLostCallback = std::function<void(std::string_view topic, const Error& why)>;

/// Sends messages. Those of one publisher on one topic keep their order.
class Publisher {
 public:
  /// Stands for a name, to spare each message a look-up. Good for the publisher that made it.
  enum class Topic : std::uint32_t {};

  /// Errors: those of `rocketbufs::Connection::open`; kProtocol if the peer is not a broker.
  [[nodiscard]] static Result<Publisher> connect(std::string_view address,
                                                 const Runtime& runtime = Runtime());
  Publisher(Publisher&&) noexcept;
  Publisher& operator=(Publisher&&) noexcept;
  /// Waits up to `Options::linger` for what is not yet sent. To be sure, `flush` first.
  ~Publisher();

  /// Errors: kInvalidArgument, kLimit, kTimeout, or why the broker is gone.
  [[nodiscard]] Result<Topic> topic(std::string_view name);

  /// Queues a copy, waiting while a slow subscriber holds the topic back. A topic with no
  /// subscriber drops it. Errors: kTooLarge, kTimeout (it was not queued), those of `topic`.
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

  /// Returns once the broker has passed on every message so far.
  /// Errors: kTimeout, kDeadlock, or why the broker is gone.
  [[nodiscard]] Result<void> flush(Duration timeout);

  /// Errors: kTimeout, kDeadlock (in a callback of the same runtime), those of `topic`.
  [[nodiscard]] Result<void> wait_for_subscribers(std::string_view topic, std::size_t count,
                                                  Duration timeout);

  void set_subscriber_lost_cb(PeerLostCallback callback);
  /// Called once, when the connection ends. kClosed means that the broker shut down in order.
  void set_broker_lost_cb(std::function<void(const Error&)> callback);
  /// Why the broker is gone, if it is.
  [[nodiscard]] std::optional<Error> error() const;

 private:
  class Impl;
  explicit Publisher(std::unique_ptr<Impl> impl);
  std::unique_ptr<Impl> impl_;
};

/// Receives messages. While its callback is slow, the publishers of its topics wait.
class Subscriber {
 public:
  /// Errors: as for `Publisher::connect`.
  [[nodiscard]] static Result<Subscriber> connect(std::string_view address,
                                                  const Runtime& runtime = Runtime());
  Subscriber(Subscriber&&) noexcept;
  Subscriber& operator=(Subscriber&&) noexcept;
  /// Waits for a callback that is running on another thread.
  ~Subscriber();

  /// Returns once it is in force: `callback` gets every message published from then on.
  /// Errors: kInvalidArgument, kExists, kLimit, kTimeout, kDeadlock (in a callback of the same
  /// runtime), or why the broker is gone.
  [[nodiscard]] Result<void> subscribe(std::string_view topic,
                                       std::function<void(const Message&)> callback);
  /// The callback is not called again. Errors: kNotFound.
  Result<void> unsubscribe(std::string_view topic);

  void set_publisher_lost_cb(PeerLostCallback callback);
  /// Called once, after the last message. kClosed means that the broker shut down in order.
  void set_broker_lost_cb(std::function<void(const Error&)> callback);
  /// Why the broker is gone, once the last message has been handled.
  [[nodiscard]] std::optional<Error> error() const;

 private:
  class Impl;
  explicit Subscriber(std::unique_ptr<Impl> impl);
  std::unique_ptr<Impl> impl_;
};

struct BrokerOptions {
  /// Every one is listened on.
  std::vector<std::string> addresses{};
  /// Those that have a publisher or a subscriber.
  std::size_t max_topics = 100'000;
};

/// Splices each publisher's messages to the subscribers of their topic. It keeps nothing on disk.
class Broker {
 public:
  struct Statistics {
    std::size_t publishers = 0;
    std::size_t subscribers = 0;
    std::size_t topics = 0;
    std::size_t ring_bytes = 0;
    std::uint64_t messages_sent = 0;
    std::uint64_t bytes_sent = 0;
    std::uint64_t bytes_spliced = 0;  ///< Those sent from the ring in which they arrived.
  };

  /// Errors: kInvalidArgument, and those of `rocketbufs::Listener::open`.
  [[nodiscard]] static Result<Broker> start(const BrokerOptions& options,
                                            const Runtime& runtime = Runtime());
  Broker(Broker&&) noexcept;
  Broker& operator=(Broker&&) noexcept;
  /// Closes every connection, after waiting up to `Options::linger` for what is not yet sent.
  ~Broker();

  /// Stops taking connections and messages, waits until subscribers have handled those it holds,
  /// and closes every connection. Errors: kTimeout (some messages were not handled).
  [[nodiscard]] Result<void> drain(Duration timeout);

  /// In the order given, with real ports in place of 0.
  [[nodiscard]] const std::vector<std::string>& addresses() const;
  [[nodiscard]] Statistics statistics() const;

 private:
  class Impl;
  explicit Broker(std::unique_ptr<Impl> impl);
  std::unique_ptr<Impl> impl_;
};

}  // namespace rbmq
