#pragma once

#include <list>
#include <map>

#include "base/byte_budget.h"
#include "rbmq/common/message_link.h"
#include "rbmq/replication/cluster_state.h"
#include "rbmq/replication/protocol.h"

namespace rbmq::internal::replication {

class Peers;

/// Another broker, and the one link to it. It lives as long as its `Peers`.
class Peer final : private MessageLink::Handler {
 public:
  /// The most that one kRecords carries, unless a single batch is longer.
  static constexpr std::size_t kPushBytes = 512 * kKiB;

  /// Keeps a part of the window for records that are being read from the disk.
  class Reservation {
   public:
    explicit Reservation(Peer& peer) : peer_(peer) { peer.reserved_ += kPushBytes; }
    Reservation(const Reservation&) = delete;
    Reservation& operator=(const Reservation&) = delete;
    ~Reservation();

   private:
    Peer& peer_;
  };

  Peer(Peers& owner, BrokerId id) : owner_(owner), id_(id) {}

  [[nodiscard]] BrokerId id() const { return id_; }
  [[nodiscard]] bool up() const { return state_ == State::kUp; }
  /// One that has only just started is neither up nor down.
  [[nodiscard]] bool down() const { return state_ == State::kDown; }
  /// It is up, and has been heard lately. A broker that is cut off sees the others go down one by
  /// one, and by then none of them is responsive.
  [[nodiscard]] bool responsive() const;
  [[nodiscard]] bool draining() const { return heard_.draining != 0; }
  [[nodiscard]] bool has_seen(std::uint64_t sequence) const {
    return up() && heard_.seen >= sequence;
  }

  /// Queues a note for the next flush. It is dropped unless the peer is up.
  void post(const Note& note);
  /// Has `Listener::push` called for this partition once the window has room. It is forgotten if
  /// the link ends. Those that commits are waiting for go before those that are catching up.
  void ask_to_push(PartitionKey key, bool awaited);
  void send_records(const Note& note, const log::Slice& slice);
  /// Has `Listener::on_seen` called for this partition once the peer has seen more.
  void await_seen(PartitionKey key) { awaiting_.insert(key); }

 private:
  friend class Peers;
  enum class State : std::uint8_t { kStarting, kUp, kDown };

  void update(const BrokerInfo* info);
  void tick();
  void dial();
  void attach(std::unique_ptr<MessageLink> link);
  void drop(State next, const Error& why);
  void set_state(State next);
  [[nodiscard]] bool has_window(std::uint64_t window) const;
  [[nodiscard]] bool push_next();
  void flush();
  void send_notes();

  void on_message(std::uint16_t type, Bytes head, Bytes payload) override;
  void on_closed(const Error& why) override { drop(State::kDown, why); }
  void on_room() override;
  [[nodiscard]] bool take_notes(Bytes head, Bytes payload);

  Peers& owner_;
  const BrokerId id_;
  State state_ = State::kDown;
  std::uint64_t incarnation_ = 0;
  std::string address_;  ///< Empty unless it has a lease.
  unsigned silent_ticks_ = 0;
  bool has_warned_ = false;

  PeerStatus heard_;
  PeerStatus told_;
  bool must_tell_ = false;
  std::uint64_t sent_ = 0;
  std::uint64_t reserved_ = 0;
  std::uint64_t received_ = 0;
  std::vector<Note> notes_;
  rocketnet::internal::Queue<PartitionKey> pushers_;
  rocketnet::internal::Queue<PartitionKey> copiers_;
  std::uint64_t copied_at_ = 0;  ///< `sent_` after the last turn of one of those.
  std::set<PartitionKey> awaiting_;
  Pending dialing_;
  std::unique_ptr<MessageLink> link_;
};

/// A broker's links to the others. Of each pair, the one with the lower id calls. A link that is
/// silent for a lease is ended.
///
/// It belongs to its worker. The listener's calls must not destroy it.
class Peers {
 public:
  class Listener {
   public:
    virtual ~Listener() = default;

    /// `records` is empty unless the note came as kRecords.
    virtual void on_note(Peer& from, const Note& note, Bytes records) = 0;
    /// It has come up, or its link has ended, or it is now taken to be down.
    virtual void on_state(Peer& peer) = 0;
    /// A peer has seen the metadata up to there, which may be more than this broker has.
    virtual void on_status(std::uint64_t seen) = 0;
    virtual void on_responsive_again() = 0;
    virtual void on_seen(PartitionKey key) = 0;
    virtual void push(Peer& to, PartitionKey key) = 0;
    /// False while no more records should come.
    [[nodiscard]] virtual bool has_room() const = 0;
  };

  struct Options {
    BrokerId id = kNoBroker;
    std::uint64_t incarnation = 0;
    Duration lease{};
    rocketnet::NetworkOptions network{};
  };

  Peers(Worker& worker, Options options, Listener& listener);

  /// Follows the brokers of `state`.
  void update(const ClusterState& state);
  /// Tells the others that this broker has acted on that change.
  void announce_seen(std::uint64_t sequence);
  void announce_draining();
  void accept(rocketnet::Connection connection);
  /// There may be something to send.
  void flush_soon() { flusher_.schedule(); }

  [[nodiscard]] Peer& at(BrokerId id) { return peers_.try_emplace(id, *this, id).first->second; }
  /// Whether all have seen that change, but for those that are down.
  [[nodiscard]] bool have_seen(std::uint64_t sequence) const;
  [[nodiscard]] bool has_any_seen(std::uint64_t sequence) const;
  [[nodiscard]] std::size_t count_up() const;
  [[nodiscard]] std::uint64_t bytes_sent() const { return bytes_sent_; }
  [[nodiscard]] std::uint64_t notes_sent() const { return notes_sent_; }

 private:
  friend class Peer;

  /// A connection until it has said who it is, and the metadata shows that broker.
  struct Caller final : MessageLink::Handler {
    explicit Caller(Peers& peers) : owner(peers) {}
    void on_message(std::uint16_t type, Bytes head, Bytes payload) override;
    void on_closed(const Error& why) override;

    Peers& owner;
    std::optional<Hello> hello;
    unsigned ticks = 0;
    std::unique_ptr<MessageLink> link;
  };

  void admit_callers();
  void tick();
  [[nodiscard]] MessageLink::Options link_options() { return {kMaxBatchBytes, &budget_}; }

  Worker& worker_;
  const Options options_;
  Listener& listener_;
  const Duration tick_;
  /// Silence is counted in ticks, so a broker that was itself held up blames nobody.
  const unsigned ticks_in_lease_;
  std::uint64_t seen_ = 0;
  bool draining_ = false;
  std::uint64_t bytes_sent_ = 0;
  std::uint64_t notes_sent_ = 0;
  rocketnet::internal::ByteBudget budget_{512 * kMiB};
  Deferred flusher_;
  rocketnet::Timer ticker_;
  std::list<Caller> callers_;
  std::map<BrokerId, Peer> peers_;
};

}  // namespace rbmq::internal::replication
