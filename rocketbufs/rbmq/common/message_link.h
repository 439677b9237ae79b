#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "base/byte_budget.h"
#include "base/queue.h"
#include "rbmq/common/callbacks.h"
#include "rbmq/common/types.h"
#include "rocketnet/events.h"

namespace rbmq::internal {

/// Carries ordered messages of any size over a RocketNet connection, for stored topics.
///
/// A message has a type, a short head and a payload. A receiver that is sent long payloads offers a
/// ring, into which the sender then writes them with one-sided operations. Whatever does not fit in
/// the ring goes as an ordinary send, so nothing ever waits for credit. A receiver cannot refuse a
/// message, so each protocol needs a window of its own.
///
/// It belongs to its worker's thread. Its handler may destroy it.
class MessageLink final : private rocketnet::ConnectionHandler {
 public:
  static constexpr std::size_t kMaxHeadBytes = 4 * kKiB;

  class Handler {
   public:
    virtual ~Handler() = default;

    /// Both spans are valid until this returns. `head` is a private copy. Over `shm://` the peer
    /// can still write to `payload`, so copy it before checking it.
    virtual void on_message(std::uint16_t type, Bytes head, Bytes payload) = 0;
    /// The last event, unless this end closed first.
    virtual void on_closed(const Error& why) = 0;
    /// `unsent_bytes` has fallen to 0, or `ask_for_room` is worth calling again.
    virtual void on_room() {}
    /// As `rocketnet::ConnectionHandler`'s, for operations posted on `connection`.
    virtual void on_completed(rocketnet::Ticket /*ticket*/) {}
    virtual void on_stalled(bool /*stalled*/) {}
  };

  struct Options {
    /// A longer payload from the peer ends the connection.
    std::size_t max_payload_bytes = kMiB;
    /// For this end's ring and for payloads that have come in part. It must outlive the link. With
    /// none, no ring is offered.
    rocketnet::internal::ByteBudget* budget = nullptr;
  };

  using Dialed = Result<std::unique_ptr<MessageLink>>;

  /// Connects to a broker, and calls `done` in a later poll, once the service of `connect.tag` has
  /// taken the connection. Errors: those of `Worker::connect`; kUnsupported (the broker has no data
  /// directory); kProtocol (it is not a broker).
  [[nodiscard]] static Pending dial(Worker& worker, std::string address,
                                    rocketnet::ConnectOptions connect, const Options& options,
                                    std::function<void(Dialed)> done);
  /// Takes a caller's connection, and tells the caller so.
  [[nodiscard]] static std::unique_ptr<MessageLink> accept(Worker& worker,
                                                           rocketnet::Connection connection,
                                                           const Options& options);

  MessageLink(const MessageLink&) = delete;
  MessageLink& operator=(const MessageLink&) = delete;
  /// Closes the connection. What is unsent is lost.
  ~MessageLink() override;

  /// Must be called before the worker polls again. `handler` must outlive the link.
  void set_handler(Handler& handler) { handler_ = &handler; }

  /// Sends a message, or queues it while the connection is full. After the end it does nothing.
  /// With an `owner`, which must keep `payload` unchanged, a long payload is not copied.
  void send(std::uint16_t type, Bytes head, Bytes payload = {},
            const std::shared_ptr<const void>& owner = nullptr);
  /// What `send` has queued. Its caller bounds that.
  [[nodiscard]] std::size_t unsent_bytes() const { return unsent_bytes_; }
  /// Whether a payload of this size would neither be queued nor find the peer's ring full, which
  /// costs it two copies. If it would, `on_room` follows.
  [[nodiscard]] bool ask_for_room(std::size_t payload_bytes);

  /// Ends the connection, and tells the peer why. The handler hears no more.
  void close(const Error& why);
  /// For one-sided operations beside the messages. Do not send on it.
  [[nodiscard]] rocketnet::Connection& connection() { return connection_; }
  [[nodiscard]] const std::string& peer() const { return connection_.peer(); }

 private:
  class Dialing;
  enum class Kind : std::uint16_t;
  struct Frame;
  struct Unsent {
    std::string frame;
    Bytes payload;
    std::shared_ptr<const void> owner;
  };
  struct Lent {
    rocketnet::Ticket ticket = 0;
    std::shared_ptr<const void> owner;
  };

  MessageLink(Worker& worker, rocketnet::Connection connection, const Options& options);

  [[nodiscard]] Bytes encode_frame(const Frame& frame, Bytes head);
  void send_frame(const Frame& frame, Bytes head = {}, Bytes payload = {},
                  const std::shared_ptr<const void>& owner = nullptr);
  [[nodiscard]] bool write_to_ring(std::uint16_t type, Bytes head, Bytes payload,
                                   const std::shared_ptr<const void>& owner);
  void release_ring_if_idle();

  void on_message(Bytes message) override;
  void on_completed(rocketnet::Ticket ticket) override;
  void on_stalled(bool stalled) override;
  void on_closed(const Error& why) override;
  [[nodiscard]] Result<void> receive(const Frame& frame, Bytes head, Bytes payload);
  [[nodiscard]] Result<void> receive_from_ring(const Frame& frame, Bytes head);
  [[nodiscard]] Result<void> add_part(Bytes part);
  void offer_ring();

  const Options options_;
  Handler* handler_ = nullptr;
  std::function<void()> on_welcome_;
  /// Expires with the link, which tells code that has called the handler to touch nothing more.
  const std::shared_ptr<void> alive_ = std::make_shared<bool>();

  std::string frame_;
  rocketnet::internal::Queue<Unsent> unsent_;
  std::size_t unsent_bytes_ = 0;
  rocketnet::internal::Queue<Lent> lent_;
  std::optional<rocketnet::RemoteRegion> peer_ring_;
  std::uint64_t written_ = 0;
  std::uint64_t credited_ = 0;
  bool awaits_credit_ = false;
  std::uint64_t written_at_last_check_ = 0;
  rocketnet::Timer idle_check_;

  rocketnet::internal::ByteQueue parts_;
  rocketnet::internal::ByteBudget::Charge parts_charge_;
  rocketnet::Region ring_;
  rocketnet::RemoteRegion exposed_ring_;
  rocketnet::internal::ByteBudget::Charge ring_charge_;
  std::uint64_t consumed_ = 0;
  std::uint64_t reported_ = 0;
  unsigned long_payloads_ = 0;

  rocketnet::Connection connection_;  ///< Last, so that it ends before the memory that it uses.
};

}  // namespace rbmq::internal
