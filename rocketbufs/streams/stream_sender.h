#pragma once

#include <map>
#include <mutex>
#include <vector>

#include "server/background_thread.h"
#include "streams/protocol.h"

namespace rs::internal {

using rocketnet::internal::BackgroundThread;

/// The sending half of a node: the streams that it offers, and the downstream nodes that it offers
/// them to. Any thread may use it, except where noted.
class StreamSender {
 public:
  /// Throws `rocketnet::Exception` if it cannot listen.
  StreamSender(const rocketbufs::Runtime& runtime, const std::vector<std::string>& listen,
               BackgroundThread& background);

  /// Ends the application's callbacks.
  void close();

  [[nodiscard]] const std::vector<std::string>& addresses() const { return addresses_; }
  void add_status(RsStatus& status) const;
  [[nodiscard]] bool has_created(RsId stream) const;

  [[nodiscard]] Result<RsId> create(std::string_view name, std::size_t ring_bytes);
  Result<void> destroy(RsId stream);
  Result<void> route(std::string_view node, RsId stream, bool on);

  [[nodiscard]] Result<RsChunk> allocate(RsId stream, std::size_t size);
  Result<void> disseminate(const RsChunk& chunk, std::size_t size, void* context);
  void abandon(const RsChunk& chunk);
  void on_sent(std::function<void(void*)> callback);

  // These three are for the background thread.

  /// Relays a stream that `input` has subscribed to.
  void relay(StreamOffer offer, rocketbufs::rIn& input);
  void end_relay(RsId stream, std::uint64_t chunks);
  void tick();

 private:
  struct Stream {
    bid_t bid = 0;
    bool is_relayed = false;
    RsStreamInfo info{};
  };
  struct OfferedStream {
    StreamOffer offer{};
    std::map<std::string, bool> routes{};  ///< By node name.
  };
  struct Downstream {
    Connection connection;
    std::string node{};
    std::size_t unacknowledged = 0;
    Clock::time_point waiting_since{};

    /// It is told nothing of any other stream.
    [[nodiscard]] bool may_read(const StreamOffer& offer) const {
      return connection.peer_rights().allows(rocketnet::Right::kRead, offer.name);
    }
  };

  [[nodiscard]] Result<bid_t> add_stream(RsStreamInfo info, bool is_relayed);
  std::optional<Stream> remove(RsId stream, bool is_relayed);
  void accept_downstream(const Connection& connection);
  void check_subscription(const Connection& from, bid_t bid) const;
  void send_offer(Downstream& downstream, const StreamOffer& offer);
  void offer_stream(const StreamOffer& offer);
  void withdraw_stream(RsId stream, std::uint64_t chunks);
  void send_control(Downstream& downstream, const ControlMessage& message,
                    std::string_view name = {});
  void send_route(Downstream& downstream, const OfferedStream& offered);

  BackgroundThread& background_;
  const std::size_t budget_;

  std::recursive_mutex callback_mutex_;  ///< Held during the application's callback.
  bool is_closed_ = false;

  mutable std::mutex mutex_;  ///< Guards these four.
  std::map<RsId, Stream> streams_;
  std::size_t created_bytes_ = 0;
  bid_t last_bid_ = 0;
  std::size_t downstream_count_ = 0;

  // Only the background thread uses these two.
  std::map<RsId, OfferedStream> offered_streams_;
  std::map<std::uint64_t, Downstream> downstreams_;

  rocketbufs::rOut out_;
  std::vector<rocketbufs::Listener> listeners_;
  std::vector<std::string> addresses_;
};

}  // namespace rs::internal
