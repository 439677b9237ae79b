#pragma once

#include <unordered_map>

#include "rbmq/native/client_link.h"

namespace rbmq::internal::native {

/// Serves one client's subscriptions. It pushes each partition's committed batches against credit,
/// until a client that can read a ring has caught up with the partition's.
class Feeds {
 public:
  /// `client` must outlive it.
  explicit Feeds(ClientLink& client);
  Feeds(const Feeds&) = delete;
  Feeds& operator=(const Feeds&) = delete;
  ~Feeds();

  /// Takes a consumer's message, and returns false if it breaks the protocol.
  [[nodiscard]] bool on_message(Message type, const Head& head, Bytes payload);
  /// Pushes what the client has credit and room for.
  void push();
  [[nodiscard]] bool is_used() const { return !feeds_.empty(); }

 private:
  struct Feed {
    enum class State : std::uint8_t { kEnded, kFindingStart, kPushing, kOnRing };

    Feed(Feeds& feeds, std::uint32_t index);

    const std::uint32_t partition;
    std::uint32_t attempt = 0;
    State state = State::kEnded;
    bool wants_ring = false;
    bool has_caught_up = false;
    bool is_queued = false;  ///< In `due_` or `cold_`, or being read.
    std::shared_ptr<replication::Leader> leader;
    Offset next = 0;
    Pending search;
    /// These three last from one attempt to the next, since a reader that was overrun comes back.
    std::shared_ptr<Tail> tail;
    rocketnet::RegionPin pin;
    std::optional<rocketnet::RemoteRegion> exposed;
    Observer on_leader;
    Observer on_growth;
  };

  [[nodiscard]] bool subscribe(const Head& head, Bytes payload);
  void find_start(Feed& feed, StartPosition from);
  void start(Feed& feed, Offset offset);
  void on_leader_changed(Feed& feed);
  void make_due(Feed& feed);
  void stop(Feed& feed);
  void end(Feed& feed, const Refusal& why);

  [[nodiscard]] bool serve(Feed& feed);
  [[nodiscard]] std::size_t slice_bytes() const;
  void read(Feed& feed);
  void send(Feed& feed, const log::Slice& slice);

  [[nodiscard]] bool move_to_ring(Feed& feed);
  void find_tail(Feed& feed);
  void release_tail(Feed& feed);
  void wake(Feed& feed);

  ClientLink& client_;
  ServiceContext& context_;
  std::unordered_map<std::uint32_t, Feed> feeds_;
  rocketnet::internal::Queue<Feed*> due_;
  rocketnet::internal::Queue<Feed*> cold_;  ///< Those that wait for their turn at the disk.
  Pending read_;
  std::size_t read_ahead_ = kMaxReadAheadBytes;
  std::size_t uncredited_ = 0;
  std::size_t tails_ = 0;
  bool awaits_memory_ = false;
  Observer on_memory_;
};

}  // namespace rbmq::internal::native
