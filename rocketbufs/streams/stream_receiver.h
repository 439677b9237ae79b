#pragma once

#include <atomic>
#include <list>
#include <map>
#include <memory>
#include <set>
#include <shared_mutex>

#include "streams/stream_sender.h"

namespace rs::internal {

/// The receiving half of a node: what the nodes upstream offer, and which of it is taken.
/// Any thread may use it, except where noted.
class StreamReceiver {
 public:
  using ChunkCallback = std::function<void(const RsChunk&)>;
  using StreamCallback = std::function<void(RsId, const std::string&, bool)>;

  StreamReceiver(const rocketbufs::Runtime& runtime, const RsOptions& options,
                 BackgroundThread& agenda, StreamSender& supply);
  StreamReceiver(const StreamReceiver&) = delete;
  StreamReceiver& operator=(const StreamReceiver&) = delete;
  ~StreamReceiver() { close(); }

  /// Ends the callbacks and the connections. The agenda must have stopped.
  void close();
  void describe(RsStatus& status) const;

  Result<void> wish(std::string_view name, bool wanted);
  void on_chunk(ChunkCallback callback);
  void on_stream(StreamCallback callback);
  Result<void> consume(RsId stream, std::size_t bytes);
  /// `reader` may be null.
  [[nodiscard]] bool use(const RsChunk& chunk, const std::function<void(Bytes)>* reader) const;

  /// For the agenda's thread.
  void tick();

 private:
  struct Upstream {
    std::string address{};
    std::shared_ptr<rocketbufs::rIn> input{};
    std::map<RsId, Offer> offers{};
    std::map<RsId, bool> routes{};  ///< As it has set them, unless this end has spoken since.

    std::unique_ptr<rocketbufs::Dialer> dialer{};
    Clock::time_point called_at{};
    std::optional<Clock::time_point> next_call{};
    Duration pause{};
    std::string last_complaint{};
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
    std::optional<std::uint64_t> last_sequence{};  ///< Set once it is withdrawn.
    Clock::time_point ends_by{};

    /// Shared by those who read the ring outside a callback.
    std::shared_mutex mapping{};
    bool is_mapped = true;
  };
  using SharedSubscription = std::shared_ptr<Subscription>;

  // On RocketBufs' workers.
  void arrive(const Upstream& from, bid_t bid, const rocketbufs::buf_segment* segment,
              std::uint64_t missed);

  // On the agenda.
  void call(Upstream& upstream);
  static void call_later(Upstream& upstream);
  void join(Upstream& upstream, const Result<Connection>& connection);
  void lose(Upstream& upstream, const Error& why);
  [[nodiscard]] bool read_note(Upstream& from, Bytes message);
  void review_all();
  void review(RsId stream);
  [[nodiscard]] bool is_wanted(const Upstream& from, const Offer& offer) const;
  void begin(Upstream& from, const Offer& offer);
  void end(const SharedSubscription& subscription);
  void announce(const RsStreamInfo& info, bool began);

  [[nodiscard]] SharedSubscription find(RsId stream) const;

  BackgroundThread& agenda_;
  StreamSender& supply_;
  const std::size_t budget_;
  const std::string tag_;

  /// Held during the application's callbacks, which may set callbacks. Taken before `mutex_`.
  std::recursive_mutex calling_;
  std::shared_ptr<const ChunkCallback> on_chunk_;
  std::shared_ptr<const StreamCallback> on_stream_;
  std::atomic<bool> has_reader_ = false;
  std::atomic<std::size_t> waiting_streams_ = 0;  ///< The size of `starved_`, for other threads.

  mutable std::mutex mutex_;  ///< Guards these three, which only the agenda changes.
  std::map<RsId, SharedSubscription> subscriptions_;
  std::map<std::pair<const Upstream*, bid_t>, Subscription*> by_buffer_;
  std::size_t connected_ = 0;

  // The agenda's.
  std::map<std::string, bool, std::less<>> wishes_;
  std::set<RsId> withdrawn_;  ///< Their last chunks are awaited.
  std::set<RsId> starved_;    ///< They wait for memory.
  std::size_t ring_bytes_ = 0;
  std::uint64_t last_number_ = 0;
  std::list<Upstream> upstreams_;
};

}  // namespace rs::internal
