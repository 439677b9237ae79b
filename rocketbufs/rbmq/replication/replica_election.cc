#include <tuple>

#include "rbmq/replication/replica.h"

// How a replica comes to lead. Any member may try at any time without harm, since the change must
// be made on the latest metadata. Time only decides when it is worth trying.

namespace rbmq::internal::replication {
namespace {

/// Each candidate leaves this long to each one before it.
constexpr Duration kCandidateStagger = std::chrono::milliseconds(150);

/// One that cannot write stands last, so that there is at least a leader to read from.
constexpr Duration kUnwritableStagger = std::chrono::seconds(2);

bool is_sound(const Note& log) { return log.flags == 0; }

}  // namespace

bool Replica::is_within_reach(BrokerId id) const {
  return id == host_.id || (host_.state.is_alive(id) && !host_.peer(id).down());
}

bool Replica::leader_is_gone() const {
  if (info_.leader == kNoBroker || has_abandoned()) return true;
  if (info_.leader == host_.id) return false;
  const bool alive = host_.state.is_alive(info_.leader);
  const Peer& leader = host_.peer(info_.leader);
  if (!alive && !leader.up()) return true;
  if (alive && (!leader.down() || host_.worker.now() < patient_until_)) return false;
  // It may be this broker that is cut off, and then it would do no better.
  const auto others = std::ranges::count_if(info_.replicas, [this](BrokerId id) {
    return id == host_.id ||
           (id != info_.leader && host_.state.is_alive(id) && host_.peer(id).responsive());
  });
  return static_cast<std::size_t>(others) >= majority(info_);
}

/// Whether an operator has said that no member is coming back.
bool Replica::members_are_given_up() const {
  return std::ranges::all_of(info_.in_sync, [this](BrokerId id) {
    return host_.state.broker(id)->given_up && !host_.state.is_alive(id);
  });
}

/// Those whose logs this one must be compared with.
std::vector<BrokerId> Replica::witnesses() const {
  std::vector<BrokerId> ids = has(info_.in_sync, host_.id) ? info_.in_sync : info_.replicas;
  std::erase_if(ids, [this](BrokerId id) {
    const BrokerInfo& broker = *host_.state.broker(id);
    return id == host_.id || ((broker.given_up || broker.replaced) && !broker.alive);
  });
  return ids;
}

const Note* Replica::answer_of(BrokerId id) const {
  const auto found = std::ranges::find(answers_, id, &Answer::from);
  return found == answers_.end() ? nullptr : &found->note;
}

void Replica::ask_witnesses() {
  const Time now = host_.worker.now();
  if (now < ask_again_at_) return alarm_.set(ask_again_at_);
  for (const BrokerId id : witnesses()) {
    Peer& peer = host_.peer(id);
    if (answer_of(id) != nullptr || !peer.up()) continue;
    if (!peer.has_seen(epoch_known_from_)) {
      peer.await_seen(key_);
      continue;
    }
    abandon_epoch();
    peer.post(describe_log(Note::Kind::kAsk));
    ask_again_at_ = now + kRetryInterval;
    alarm_.set(ask_again_at_);
  }
}

/// The leader may still count on what the asker's last run acknowledged. So if this replica went on
/// following, records could be committed that neither its answer nor the asker's log shows.
void Replica::answer(Peer& from) {
  if (rewinding_) return;
  abandon_epoch();
  from.post(describe_log(Note::Kind::kAnswer));
  review();
}

/// Of any two members, one has all that is committed unless both have lost records.
bool Replica::has_best_log() const {
  const Note own = describe_log(Note::Kind::kAnswer);
  std::vector<Note> logs{own};
  bool all_answered = true;
  for (const BrokerId id : witnesses()) {
    const Note* const theirs = answer_of(id);
    if (theirs == nullptr && is_within_reach(id)) return false;
    if (theirs != nullptr) logs.push_back(*theirs);
    all_answered = all_answered && theirs != nullptr;
  }
  const Offset committed = std::ranges::max(logs, {}, &Note::committed).committed;
  const auto rank = [committed](const Note& other) {
    const bool intact = (other.flags & Note::kDamaged) == 0;
    return std::tuple(intact && other.offset >= committed, other.log_epoch, other.offset, intact);
  };
  const bool enough = logs.size() >= 2 && std::get<0>(rank(own)) &&
                      std::ranges::any_of(logs, is_sound) && has(info_.in_sync, host_.id);
  return (all_answered || enough) &&
         std::ranges::all_of(logs, [&](const Note& other) { return rank(own) >= rank(other); });
}

bool Replica::may_stand() const {
  if (host_.draining || rewinding_) return false;
  if (has(info_.in_sync, host_.id)) return trusted_ || has_best_log();
  return host_.removes("only members lead") || (members_are_given_up() && has_best_log());
}

Time Replica::stands_at() const {
  if (vacant_since_ == Time::max()) return vacant_since_;
  Time when = vacant_since_;
  if (!log_.status() && info_.in_sync.size() > 1) when += kUnwritableStagger;
  for (const BrokerId id : info_.replicas) {
    if (id == host_.id) break;
    if (id != info_.leader && has(info_.in_sync, id) && is_within_reach(id))
      when += kCandidateStagger;
  }
  return when;
}

void Replica::consider_standing() {
  const Time now = host_.worker.now();
  if (!leader_is_gone()) {
    vacant_since_ = Time::max();
    if (now < patient_until_) alarm_.set(patient_until_);
    return;
  }
  vacant_since_ = std::min(vacant_since_, now);
  if (host_.draining) return;
  if (has(info_.in_sync, host_.id) ? !trusted_ : members_are_given_up()) ask_witnesses();
  if (!may_stand()) return;
  now < stands_at() ? alarm_.set(stands_at()) : host_.propose(key_);
}

PartitionInfo Replica::candidacy() {
  PartitionInfo next = info_;
  next.leader = host_.id;
  // A log is ahead of the metadata only if etcd has been restored from a backup.
  Epoch latest = std::max(info_.epoch, log_.last_epoch());
  bool all_may_have_lost = may_have_lost_;
  for (const Answer& other : answers_) {
    latest = std::max(latest, other.note.log_epoch);
    all_may_have_lost = all_may_have_lost && !is_sound(other.note);
  }
  next.epoch = std::min(latest, INT32_MAX - 1) + 1;
  const bool is_member = has(info_.in_sync, host_.id);
  if (!is_member || !trusted_) won_ = next.epoch;
  if (!is_member || (!trusted_ && all_may_have_lost)) next.lossy_epoch = next.epoch;
  if (!is_member) next.in_sync = {host_.id};
  return next;
}

}  // namespace rbmq::internal::replication
