#include "rbmq/replication/replica_set.h"

#include <fmt/core.h>

#include "rocketnet/log.h"

namespace rbmq::internal::replication {

ReplicaSet::ReplicaSet(Worker& home, const ClusterState& cluster, log::LogStore& logs,
                       const Peers::Options& options, Owner& owner)
    : Host(home, cluster, options.lease),
      logs_(logs),
      owner_(owner),
      peers_(home, options, *this),
      review_timer_(home, [this] { run_reviews(); }),
      room_observer_(logs.room(), [this] { peers_.flush_soon(); }) {
  id = options.id;
  peers_.update(state);
  reconcile_all(logs.may_have_lost_records() ? Replica::Past::kMayHaveLost
                                             : Replica::Past::kRestarted);
  for (const PartitionKey key : logs.keys()) {
    if (find(key) == nullptr) sort_out_stray(key);
  }
  ReplicaSet::on_loss_settled();
}

void ReplicaSet::on_loss_settled() {
  if (--unsettled_losses_ == 0 && logs_.may_have_lost_records()) logs_.forget_loss();
}

Replica* ReplicaSet::find(PartitionKey key) {
  const auto found = replicas_.find(key);
  return found == replicas_.end() ? nullptr : &found->second;
}

std::shared_ptr<Term> ReplicaSet::term_of(PartitionKey key) const {
  const auto found = replicas_.find(key);
  return found == replicas_.end() ? nullptr : found->second.term();
}

// Following the metadata

void ReplicaSet::update(const Touched& touched) {
  // Peers go first, so that no term counts an acknowledgement of a run that has ended. A replica
  // may still hold an earlier state then, so it only drops its sessions.
  updating_ = true;
  if (touched.brokers) peers_.update(state);
  updating_ = false;
  if (touched.everything) reconcile_all(Replica::Past::kNone);
  for (const PartitionKey key : touched.partitions) reconcile(key, Replica::Past::kNone);
  if (touched.brokers) review_all();
}

void ReplicaSet::review_all() {
  for (auto& [key, replica] : replicas_) replica.review();
}

void ReplicaSet::reconcile_all(Replica::Past past) {
  std::vector<PartitionKey> gone;
  for (const auto& [key, replica] : replicas_) {
    if (state.partition(key) == nullptr) gone.push_back(key);
  }
  for (const PartitionKey key : gone) reconcile(key, past);
  for (const auto& [name, topic] : state.metadata().topics) {
    for (PartitionIndex index = 0; index < std::ssize(topic.partitions); ++index)
      reconcile({topic.id, index}, past);
  }
}

void ReplicaSet::reconcile(PartitionKey key, Replica::Past past) {
  const PartitionInfo* const info = state.partition(key);
  Replica* replica = find(key);
  if (info != nullptr && has(info->replicas, id)) {
    const auto& config = state.topic(key.topic)->config;
    if (replica == nullptr) {
      Host& host = *this;
      if (past == Replica::Past::kMayHaveLost) ++unsettled_losses_;
      replica =
          &replicas_.try_emplace(key, host, key, logs_.open_log(key, *config), past).first->second;
    }
    return replica->update(*info, config);
  }
  if (replica == nullptr) return;
  if (info == nullptr) replica->end_term({Code::kUnknownTopicOrPartition, "the topic was deleted"});
  replica->settle_loss();
  replicas_.erase(key);
  sort_out_stray(key);
}

/// A log goes only if the metadata says that it should. Not knowing it is no reason.
void ReplicaSet::sort_out_stray(PartitionKey key) {
  const PartitionInfo* const info = state.partition(key);
  const log::TopicConfig keeps_all{.deletes = false};
  if (state.was_deleted(key.topic) ||
      (info != nullptr && logs_.open_log(key, keeps_all).last_epoch() <= info->epoch)) {
    return logs_.remove(key);
  }
  if (++strays_ > 10) return;
  rocketnet::log(rocketnet::LogLevel::kWarning,
                 fmt::format("the data directory has a log of partition {} of topic {:016x}, which "
                             "the metadata does not account for; it is kept, and not served",
                             key.index, key.topic));
}

void ReplicaSet::propose(PartitionKey key) {
  wishing_.insert(key);
  owner_.hurry();
}

void ReplicaSet::add_wishes(Draft& draft) {
  for (auto next = wishing_.begin(); next != wishing_.end() && !draft.full();) {
    Replica* const replica = find(*next);
    auto wish = replica != nullptr ? replica->wish(draft.sequence()) : std::nullopt;
    // Only a peer that has reported an absurd epoch can cause this.
    if (wish && !state.is_valid(*wish)) wish.reset();
    if (wish) draft.set_partition(*next, state.topic(next->topic)->info->placement, *wish);
    next = wish ? std::next(next) : wishing_.erase(next);
  }
}

// Time

void ReplicaSet::review_at(PartitionKey key, Time when) {
  if (reviews_.empty() || when < reviews_.top().first) review_timer_.start(when - worker.now());
  reviews_.emplace(when, key);
}

void ReplicaSet::run_reviews() {
  const Time now = worker.now();
  std::vector<PartitionKey> due;
  for (; !reviews_.empty() && reviews_.top().first <= now; reviews_.pop())
    due.push_back(reviews_.top().second);
  if (!reviews_.empty()) review_timer_.start(reviews_.top().first - now);
  for (const PartitionKey key : due) on_seen(key);
}

// Peers

void ReplicaSet::on_note(Peer& from, const Note& note, Bytes records) {
  if (Replica* const replica = find(note.key())) replica->on_note(from, note, records);
}

void ReplicaSet::on_state(Peer& changed) {
  for (auto& [key, replica] : replicas_) {
    if (!has(replica.info().replicas, changed.id())) continue;
    replica.on_peer_state(changed);
    if (!updating_) replica.review();
  }
  owner_.check_spread();
}

void ReplicaSet::on_status(std::uint64_t seen) {
  if (seen > state.sequence()) owner_.hurry();
  owner_.check_spread();
}

void ReplicaSet::on_seen(PartitionKey key) {
  if (Replica* const replica = find(key)) replica->review();
}

void ReplicaSet::push(Peer& to, PartitionKey key) {
  const Replica* const replica = find(key);
  if (replica != nullptr && replica->term()) replica->term()->push(to);
}

// Stopping, and reports

bool ReplicaSet::is_left_behind() const {
  return peers_.has_any_seen(state.sequence() + 1) ||
         (state.metadata().brokers.size() > 1 && peers_.count_up() == 0);
}

void ReplicaSet::resign() {
  for (auto& [key, replica] : replicas_) {
    const PartitionInfo& info = replica.info();
    // With fewer replicas, no other takes over from a leader that it can still hear.
    const bool may_be_replaced = info.replicas.size() > (peers_.count_up() == 0 ? 1 : 2);
    if (!replica.term() || !may_be_replaced) continue;
    replica.abandon_epoch();
    replica.review();
  }
}

void ReplicaSet::begin_draining() {
  draining = true;
  peers_.announce_draining();
  review_all();
}

bool ReplicaSet::is_handing_over() const {
  return std::ranges::any_of(replicas_, [](const auto& entry) {
    return entry.second.term() && entry.second.term()->has_heir();
  });
}

Result<void> ReplicaSet::check_health() const {
  for (const auto& [key, replica] : replicas_) {
    if (std::string trouble = replica.trouble(); !trouble.empty())
      return fail(Errc::kLost, std::move(trouble));
  }
  return {};
}

void ReplicaSet::add_metrics(rocketnet::Metrics& metrics) const {
  std::size_t led = 0;
  std::size_t short_of_replicas = 0;
  std::size_t leaderless = 0;
  std::size_t troubled = 0;
  for (const auto& [key, replica] : replicas_) {
    const PartitionInfo& info = replica.info();
    if (replica.term()) ++led;
    if (replica.term() && info.in_sync.size() < info.replicas.size()) ++short_of_replicas;
    if (!state.is_alive(info.leader)) ++leaderless;
    if (!replica.trouble().empty()) ++troubled;
  }
  const auto gauge = [&](std::string_view name, std::string_view help, std::uint64_t value) {
    metrics.gauge(name, help, static_cast<double>(value));
  };
  const auto counter = [&](std::string_view name, std::string_view help, std::uint64_t value) {
    metrics.counter(name, help, static_cast<double>(value));
  };
  gauge("rbmq_replicas", "Partitions that this broker holds a replica of", replicas_.size());
  gauge("rbmq_replicas_leading", "Those that it leads", led);
  gauge("rbmq_replicas_under_replicated", "Those that it leads with a replica out of sync",
        short_of_replicas);
  gauge("rbmq_replicas_leaderless", "Those that no running broker leads", leaderless);
  gauge("rbmq_replicas_damaged", "Those that are damaged, or that refuse to follow", troubled);
  gauge("rbmq_stray_logs", "Logs that the metadata does not account for", strays_);
  gauge("rbmq_peers_up", "Other brokers that it has a link to", peers_.count_up());
  counter("rbmq_terms_total", "Times that it has begun to lead a partition", terms_begun);
  counter("rbmq_truncations_total", "Times that it has cut a log to agree with a leader",
          truncations);
  counter("rbmq_mends_total", "Times that it has replaced damaged records", mends);
  counter("rbmq_replicated_bytes_total", "Bytes of records that it has pushed to followers",
          peers_.bytes_sent());
  counter("rbmq_replication_notes_total", "Other messages about partitions that it has sent",
          peers_.notes_sent());
}

}  // namespace rbmq::internal::replication
