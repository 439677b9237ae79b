#pragma once

#include <map>
#include <mutex>
#include <vector>

#include "streams/background_thread.h"
#include "streams/notes.h"

namespace rs::internal {

/// The sending half of a node: the streams that it offers, and the nodes that it offers them to.
/// Any thread may use it, except where noted.
class StreamSender {
 public:
  /// Throws `rocketnet::Exception` if it cannot listen.
  StreamSender(const rocketbufs::Runtime& runtime, const std::vector<std::string>& listen,
               BackgroundThread& agenda);

  /// Ends the application's callbacks.
  void close();

  [[nodiscard]] const std::vector<std::string>& addresses() const { return addresses_; }
  void describe(RsStatus& status) const;
  [[nodiscard]] bool has_created(RsId stream) const;

  [[nodiscard]] Result<RsId> create(std::string_view name, std::size_t ring_bytes);
  Result<void> destroy(RsId stream);
  Result<void> route(std::string_view node, RsId stream, bool on);

  [[nodiscard]] Result<RsChunk> allocate(RsId stream, std::size_t size);
  Result<void> disseminate(const RsChunk& chunk, std::size_t size, void* context);
  void abandon(const RsChunk& chunk);
  void on_sent(std::function<void(void*)> callback);

  // For the agenda's thread.

  /// Passes on a stream that `input` has subscribed to.
  void relay(Offer offer, rocketbufs::rIn& input);
  void end_relay(RsId stream, std::uint64_t chunks);
  void tick();

 private:
  struct Stream {
    bid_t bid = 0;
    bool is_relayed = false;
    RsStreamInfo info{};
  };
  struct Listing {
    Offer offer{};
    std::map<std::string, bool> routes{};  ///< By node.
  };
  struct Follower {
    Connection connection;
    std::string node{};
    std::size_t unanswered = 0;
    Clock::time_point waiting_since{};
  };

  [[nodiscard]] Result<bid_t> enter(RsStreamInfo info, bool is_relayed);
  std::optional<Stream> remove(RsId stream, bool is_relayed);
  void admit(const Connection& connection);
  void list(const Offer& offer);
  void unlist(RsId stream, std::uint64_t chunks);
  void tell(Follower& follower, const Note& note, std::string_view name = {});
  void tell_route(Follower& follower, const Listing& listing);

  BackgroundThread& agenda_;
  const std::size_t budget_;

  std::recursive_mutex calling_;  ///< Held during the application's callback.
  bool is_closed_ = false;

  mutable std::mutex mutex_;  ///< Guards these four.
  std::map<RsId, Stream> streams_;
  std::size_t created_bytes_ = 0;
  bid_t last_bid_ = 0;
  std::size_t follower_count_ = 0;

  // The agenda's.
  std::map<RsId, Listing> listings_;
  std::map<std::uint64_t, Follower> followers_;

  rocketbufs::rOut out_;
  std::vector<rocketbufs::Listener> listeners_;
  std::vector<std::string> addresses_;
};

}  // namespace rs::internal
