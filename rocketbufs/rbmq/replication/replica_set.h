#pragma once

#include <queue>

#include "rbmq/replication/replica.h"
#include "rocketnet/metrics.h"

namespace rbmq::internal::replication {

/// All the replicas of one broker that has joined, with its links to the others. It makes them
/// follow the metadata, and spends time only on those that have something to do.
///
/// It belongs to its worker. All that it is given must outlive it.
class ReplicaSet final : private Host, private Peers::Listener {
 public:
  class Owner {
   public:
    virtual ~Owner() = default;

    /// The metadata should be read, or `add_wishes` called, soon.
    virtual void hurry() = 0;
    /// `has_spread` may have changed.
    virtual void check_spread() = 0;
    /// A term has begun, ended or become ready. Others are not to be told inside this call.
    virtual void on_leaders_changed() = 0;
    /// `Term::notify` is to be called in a later poll.
    virtual void on_term_changed(std::shared_ptr<Term> term) = 0;
  };

  /// Takes up the replicas that `cluster` gives this broker, and removes the logs that it shows to
  /// have been deleted or moved.
  ReplicaSet(Worker& home, const ClusterState& cluster, log::LogStore& logs,
             const Peers::Options& options, Owner& owner);
  /// Ends every term.
  ~ReplicaSet() override { replicas_.clear(); }

  void update(const Touched& touched);
  void note_read(bool succeeded) { reads_metadata = succeeded; }
  /// The broker's users have been told of the latest metadata.
  void announce_seen() { peers_.announce_seen(state.sequence()); }
  void add_wishes(Draft& draft);
  [[nodiscard]] bool has_spread(std::uint64_t sequence) const { return peers_.have_seen(sequence); }
  void accept(rocketnet::Connection connection) { peers_.accept(std::move(connection)); }

  /// Null unless it leads.
  [[nodiscard]] std::shared_ptr<Term> term_of(PartitionKey key) const;
  /// Whether a peer has seen later metadata, or there are peers and none can be heard.
  [[nodiscard]] bool is_left_behind() const;
  /// Ends the terms that another broker may have taken over.
  void resign();
  /// From now on it hands over what it leads, and stands for nothing.
  void begin_draining();
  [[nodiscard]] bool is_handing_over() const;

  /// These two walk the replicas.
  [[nodiscard]] Result<void> check_health() const;
  void add_metrics(rocketnet::Metrics& metrics) const;

 private:
  using Review = std::pair<Time, PartitionKey>;

  Peer& peer(BrokerId broker) override { return peers_.at(broker); }
  void review_at(PartitionKey key, Time when) override;
  void propose(PartitionKey key) override;
  void announce(std::shared_ptr<Term> term) override { owner_.on_term_changed(std::move(term)); }
  void announce_leaders() override { owner_.on_leaders_changed(); }
  void on_loss_settled() override;

  void on_note(Peer& from, const Note& note, Bytes records) override;
  void on_state(Peer& changed) override;
  void on_status(std::uint64_t seen) override;
  void on_responsive_again() override { review_all(); }
  void on_seen(PartitionKey key) override;
  void push(Peer& to, PartitionKey key) override;
  [[nodiscard]] bool has_room() const override { return logs_.has_room(); }

  [[nodiscard]] Replica* find(PartitionKey key);
  void reconcile(PartitionKey key, Replica::Past past);
  void reconcile_all(Replica::Past past);
  void sort_out_stray(PartitionKey key);
  void run_reviews();
  void review_all();

  log::LogStore& logs_;
  Owner& owner_;
  Peers peers_;
  bool updating_ = false;  ///< Some replicas have yet to see the latest metadata.
  std::size_t strays_ = 0;
  std::size_t unsettled_losses_ = 1;  ///< One stands for the constructor.
  std::set<PartitionKey> wishing_;
  std::priority_queue<Review, std::vector<Review>, std::greater<>> reviews_;
  rocketnet::Timer review_timer_;
  Observer room_observer_;
  std::unordered_map<PartitionKey, Replica, HashPartitionKey> replicas_;
};

}  // namespace rbmq::internal::replication
