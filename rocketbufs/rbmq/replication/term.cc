#include "rbmq/replication/term.h"

#include <fmt/core.h>

namespace rbmq::internal::replication {
namespace {

/// Followers hear of a commit with the next records, or else after this.
constexpr Duration kTellCommitAfter = std::chrono::milliseconds(100);

}  // namespace

Term::Term(Host& host, PartitionKey key, log::PartitionLog& log, Alarm& alarm, bool trusted)
    : host_(host),
      worker_(host.worker),
      key_(key),
      log_(&log),
      alarm_(alarm),
      first_end_(log.end_offset()),
      inherited_(trusted ? log.safe_offset() : first_end_),
      start_(log.start_offset()),
      deleted_before_(start_),
      committed_(std::clamp(log.committed(), start_, first_end_)),
      end_(first_end_),
      log_failed_(!log.status()) {}

void Term::update(const PartitionInfo& info, std::shared_ptr<const log::TopicConfig> config) {
  info_ = info;
  config_ = std::move(config);
  followers_.remove_if([&](const Follower& one) { return !has(info.replicas, one.peer.id()); });
  for (const BrokerId id : info.replicas) {
    if (id == host_.id) continue;
    Peer& peer = host_.peer(id);
    Follower* follower = find(peer);
    if (follower == nullptr) {
      follower = &followers_.emplace_back(peer);
      follower->known_from = host_.state.sequence();
      follower->failed = !has(info.in_sync, id) || peer.down() || !host_.state.is_alive(id);
      follower->due_at = worker_.now() + host_.lease;
    }
    follower->member = has(info.in_sync, id);
  }
}

void Term::end(Refusal why) {
  start_ = log_->start_offset();
  status_ = refuse(std::move(why));
  announce();
  followers_.clear();
  log_ = nullptr;
  ended_.notify();
}

void Term::announce() {
  if (!std::exchange(announced_, true)) host_.announce(shared_from_this());
}

void Term::notify() {
  announced_ = false;
  changed_.notify();
  starts_changed_.notify();
}

Term::Follower* Term::find(const Peer& peer) {
  for (Follower& follower : followers_) {
    if (&follower.peer == &peer) return &follower;
  }
  return nullptr;
}

// Appending and committing

/// As a rule it waits for its whole log to be committed. When full disks prevent that, it makes do
/// with what some member has, so that readers can go on.
void Term::check_ready() {
  const bool cannot_commit = is_stuck_ || log_failed_;
  if (is_ready_ ||
      (committed_ < (cannot_commit ? inherited_ : first_end_) && !host_.removes("leader's wait"))) {
    return;
  }
  is_ready_ = true;
  host_.announce_leaders();
}

Outcome<void> Term::can_commit() const {
  if (!status_) return status_;
  if (!is_stuck_ || !log_->status()) return log_->status();
  return refuse(Code::kNotEnoughReplicasAfterAppend,
                "too few of the partition's replicas take records; check their brokers and disks");
}

bool Term::may_be_deposed() const {
  return std::ranges::any_of(followers_, [this](const Follower& follower) {
    return follower.member && (!host_.reads_metadata || follower.failed ||
                               follower.stage != Follower::Stage::kStreaming);
  });
}

Outcome<log::Appended> Term::append(Bytes batch) {
  if (!status_) return refuse(status_.error());
  if (is_stuck_ || info_.in_sync.size() < config_->min_in_sync) {
    if (const Outcome<void> writable = log_->status(); !writable) return refuse(writable.error());
    return refuse(Code::kNotEnoughReplicas,
                  fmt::format("fewer than {} of the partition's replicas are in sync; start the "
                              "brokers that are down, or lower min.insync.replicas",
                              std::max<std::size_t>(majority(info_), config_->min_in_sync)));
  }
  Outcome<log::Appended> appended = log_->append(batch, info_.epoch);
  if (!appended && appended.error().code == Code::kOutOfOrderSequenceNumber && may_be_deposed()) {
    // The batches in between may be with a successor, and a producer would give up on that error.
    return refuse(Code::kNotLeaderOrFollower,
                  "the broker may no longer lead the partition; ask for its leader");
  }
  if (!appended) return appended;
  end_ = log_->end_offset();
  for (Follower& follower : followers_) {
    if (follower.stage != Follower::Stage::kStreaming) continue;
    offer(follower);
    if (follower.due_at != Time::max() || follower.match >= end_) continue;
    follower.due_offset = end_;
    follower.due_at = worker_.now() + patience();
    alarm_.set(follower.due_at);
  }
  return appended;
}

/// A member counts until this broker has read that it is one no more. A newcomer counts from before
/// it is proposed, and until the fate of that change is known.
bool Term::counts(const Follower& follower) const {
  if (follower.member) return !follower.failed || !host_.removes("shrinking first");
  return (!follower.failed || host_.state.sequence() < follower.proposed_in) &&
         !host_.removes("counting the newcomer");
}

void Term::advance_commit() {
  Offset least = log_->safe_offset();
  for (const Follower& follower : followers_) {
    if (follower.match < least && counts(follower)) least = follower.match;
  }
  if (least <= committed_) return;
  committed_ = least;
  check_ready();
  log_->set_committed(least);
  announce();
  if (!followers_.empty()) alarm_.set(worker_.now() + kTellCommitAfter);
}

void Term::on_log_changed() {
  advance_commit();
  const bool failed = !log_->status();
  if (std::exchange(log_failed_, failed) != failed) announce();
  check_ready();
  if (start_ != log_->start_offset()) {
    start_ = log_->start_offset();
    announce();
    review();
  }
  if (std::exchange(was_unfit_, is_unfit()) != is_unfit()) settle();
}

void Term::review() {
  const Time now = worker_.now();
  for (Follower& follower : followers_) review(follower, now);
  settle();
}

/// Follows each change in how the followers stand.
void Term::settle() {
  advance_commit();
  std::size_t answering = 1;
  bool waits = false;
  for (const Follower& follower : followers_) {
    if (!follower.failed) ++answering;
    waits = waits || (follower.failed && follower.member);
  }
  const bool stuck = waits && answering < fewest_in_sync(host_, info_, *config_);
  if (std::exchange(is_stuck_, stuck) != stuck || starts_changed_.observed()) announce();
  check_ready();
  if (!followers_.empty() && wanted() != info_) host_.propose(key_);
}

// The in-sync set

PartitionInfo Term::wanted() const {
  PartitionInfo next = info_;
  std::vector<BrokerId> failed;
  std::size_t complete = 1;
  for (const Follower& follower : followers_) {
    if (follower.caught_up && follower.peer.responsive()) ++complete;
    if (!follower.member && follower.caught_up) next.in_sync.push_back(follower.peer.id());
    if (follower.member && follower.failed) failed.push_back(follower.peer.id());
  }
  // A member has every committed record, so it goes only once enough others are known to have them
  // too. Dropping only some would commit nothing, and would bar them from leading.
  const std::size_t fewest = fewest_in_sync(host_, info_, *config_);
  if (complete >= fewest) std::erase_if(next.in_sync, [&](BrokerId id) { return has(failed, id); });
  finish_move(next);
  if (const Follower* const heir = choose_heir(next)) {
    next.leader = heir->peer.id();
    ++next.epoch;
    if ((host_.draining || is_unfit()) && next.in_sync.size() > fewest)
      std::erase(next.in_sync, host_.id);
  }
  return next;
}

/// The replicas that leave go once the others are all in sync, or once they are of no more use.
void Term::finish_move(PartitionInfo& next) const {
  if (next.leaving.empty() || has(next.leaving, host_.id)) return;
  std::vector<BrokerId> members = next.in_sync;
  const auto leavers = std::erase_if(members, [&](BrokerId id) { return has(next.leaving, id); });
  const std::vector<BrokerId> replicas = staying(next);
  if (members.size() < (leavers == 0 ? fewest_in_sync(host_, next, *config_) : replicas.size()))
    return;
  next.replicas = replicas;
  next.in_sync = std::move(members);
  next.leaving.clear();
}

/// Null unless this broker should stop leading, and a follower can take over.
const Term::Follower* Term::choose_heir(const PartitionInfo& next) const {
  const bool must_go = host_.draining || is_unfit();
  const bool should_go = must_go || has(next.leaving, host_.id);
  for (const BrokerId id : next.replicas) {
    if (id == host_.id && !should_go) break;
    if (id == host_.id || (!must_go && has(next.leaving, id))) continue;
    const auto found =
        std::ranges::find(followers_, id, [](const Follower& one) { return one.peer.id(); });
    if (found->caught_up && !found->peer.draining() && host_.state.is_alive(id) &&
        (should_go || worker_.now() >= found->steady_at)) {
      return &*found;
    }
    // Only the preferred leader is worth the trouble of a change.
    if (!should_go) break;
  }
  return nullptr;
}

bool Term::has_heir() const { return choose_heir(info_) != nullptr; }

std::optional<PartitionInfo> Term::wish(std::uint64_t sequence) {
  // The last change may have ended a doubt about a newcomer without touching this partition.
  advance_commit();
  PartitionInfo next = wanted();
  if (next == info_) return std::nullopt;
  for (Follower& follower : followers_) {
    if (!follower.member && has(next.in_sync, follower.peer.id())) follower.proposed_in = sequence;
  }
  return next;
}

}  // namespace rbmq::internal::replication
