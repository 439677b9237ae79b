#pragma once

#include <atomic>
#include <list>
#include <map>
#include <memory>
#include <set>
#include <shared_mutex>

#include "core/backoff.h"
#include "streams/stream_sender.h"

namespace rs::internal {

/// The receiving half of a node. It tracks the streams that upstream nodes offer, and subscribes to
/// those that are wanted. Any thread may use it, except where noted.
class StreamReceiver {
 public:
  using ChunkCallback = std::function<void(const RsChunk&)>;
  using StreamCallback = std::function<void(RsId, const std::string&, bool)>;

  StreamReceiver(const rocketbufs::Runtime& runtime, const RsOptions& options,
                 BackgroundThread& background, StreamSender& sender);
  StreamReceiver(const StreamReceiver&) = delete;
  StreamReceiver& operator=(const StreamReceiver&) = delete;
  ~StreamReceiver() { close(); }

  /// Ends the callbacks and the connections. The background thread must have stopped.
  void close();
  void add_status(RsStatus& status) const;

  Result<void> set_wanted(std::string_view name, bool wanted);
  void on_chunk(ChunkCallback callback);
  void on_stream(StreamCallback callback);
  Result<void> consume(RsId stream, std::size_t bytes);
  /// Validates a chunk, and passes its bytes to `reader` unless that is null.
  [[nodiscard]] bool use(const RsChunk& chunk, const std::function<void(Bytes)>* reader) const;

  /// Redials and expires. Call it on the background thread.
  void tick();

 private:
  struct Upstream {
    std::string address{};
    std::shared_ptr<rocketbufs::rIn> input{};
    std::map<RsId, StreamOffer> offers{};
    std::map<RsId, bool> routes{};  ///< The routes that it set, less those overridden here since.

    std::unique_ptr<rocketbufs::Dialer> dialer{};
    Clock::time_point dialed_at{};
    std::optional<Clock::time_point> next_dial{};
    rocketbufs::internal::Backoff backoff{};
    std::string last_error{};
  };

  struct Subscription {
    Upstream* from = nullptr;
    std::shared_ptr<rocketbufs::rIn> input{};
    bid_t bid = 0;
    std::uint64_t number = 0;  ///< Tells its chunks from those of an earlier one to the stream.

    // Guarded by `mutex_`.
    RsStreamInfo info{};
    std::uint64_t next_sequence = 0;
    std::uint64_t held_bytes = 0;
    std::optional<std::uint64_t> last_sequence{};  ///< Set once the stream is withdrawn.
    Clock::time_point ends_by{};

    /// Keeps the ring mapped for those who read it outside a callback.
    std::shared_mutex mapping{};
    bool is_mapped = true;
  };
  using SharedSubscription = std::shared_ptr<Subscription>;

  // This runs on RocketBufs' workers.
  void on_delivery(const Upstream& from, bid_t bid, const rocketbufs::buf_segment* segment,
                   std::uint64_t missed);

  // These run on the background thread.
  void dial(Upstream& upstream);
  static void schedule_redial(Upstream& upstream);
  void on_connected(Upstream& upstream, const Result<Connection>& connection);
  void on_upstream_lost(Upstream& upstream, const Error& why);
  [[nodiscard]] bool on_control_message(Upstream& from, Bytes bytes);
  void reconcile_all();
  void reconcile(RsId stream);
  [[nodiscard]] bool is_wanted(const Upstream& from, const StreamOffer& offer) const;
  void subscribe(Upstream& from, const StreamOffer& offer);
  void unsubscribe(const SharedSubscription& subscription);
  void run_stream_callback(const RsStreamInfo& info, bool began);

  [[nodiscard]] Result<void> check_own_rights(std::string_view name) const;
  [[nodiscard]] SharedSubscription find(RsId stream) const;

  BackgroundThread& background_;
  StreamSender& sender_;
  const std::size_t budget_;
  const std::string tag_;
  const rocketnet::NetworkOptions network_;

  /// Held during the application's callbacks, which may set callbacks. Taken before `mutex_`.
  std::recursive_mutex callback_mutex_;
  std::shared_ptr<const ChunkCallback> on_chunk_;
  std::shared_ptr<const StreamCallback> on_stream_;
  std::atomic<bool> has_reader_ = false;
  /// The size of `awaiting_memory_`, for other threads.
  std::atomic<std::size_t> waiting_streams_ = 0;

  mutable std::mutex mutex_;  ///< Guards these four, which only the background thread changes.
  std::map<RsId, SharedSubscription> subscriptions_;
  std::map<std::pair<const Upstream*, bid_t>, Subscription*> by_buffer_;
  std::size_t connected_ = 0;
  std::map<const Upstream*, Error> denials_;  ///< Of those whose last call was denied.

  // Only the background thread uses the rest.
  std::map<std::string, bool, std::less<>> wanted_names_;
  std::set<RsId> withdrawn_;  ///< Streams whose last chunks are awaited.
  std::set<RsId> awaiting_memory_;
  std::size_t ring_bytes_ = 0;
  std::uint64_t last_number_ = 0;
  std::list<Upstream> upstreams_;
};

}  // namespace rs::internal
