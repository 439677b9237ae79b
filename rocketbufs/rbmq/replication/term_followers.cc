#include "rbmq/replication/term.h"

// A leader's sessions with its followers.

namespace rbmq::internal::replication {
namespace {

/// A preferred leader that keeps failing should not keep being given the lead.
constexpr Duration kSteadyAfter = std::chrono::seconds(4);

}  // namespace

Note Term::note_for(Follower& follower, Note::Kind kind, Offset offset) const {
  follower.told_committed = committed_;
  follower.told_start = log_->start_offset();
  return {.topic = key_.topic,
          .partition = key_.index,
          .epoch = info_.epoch,
          .kind = kind,
          .session = follower.session,
          .offset = offset,
          .committed = committed_,
          .start = follower.told_start};
}

void Term::review(Follower& follower, Time now) {
  Peer& peer = follower.peer;
  if (!follower.failed && now >= follower.due_at) {
    follower.failed = true;
    follower.caught_up = false;
  }
  if (!follower.failed) alarm_.set(follower.due_at);
  if (follower.caught_up && info_.replicas.front() != host_.id && now < follower.steady_at)
    alarm_.set(follower.steady_at);
  if (follower.stage == Follower::Stage::kStreaming &&
      (follower.told_committed < committed_ || follower.told_start < log_->start_offset())) {
    peer.post(note_for(follower, Note::Kind::kProgress));
  }
  if (follower.stage != Follower::Stage::kIdle || !peer.up()) return;
  if (now < follower.retry_at) return alarm_.set(follower.retry_at);
  if (!peer.has_seen(follower.known_from)) return peer.await_seen(key_);
  follower.stage = Follower::Stage::kProbing;
  follower.session = ++host_.last_session;
  Note probe = note_for(follower, Note::Kind::kProbe, end_);
  if (log_->damage()) probe.flags = Note::kDamaged;
  peer.post(probe);
}

void Term::forget_session(Follower& follower) {
  follower.failed = true;
  follower.caught_up = false;
  follower.stage = Follower::Stage::kIdle;
  follower.session = 0;
  follower.match = -1;
  follower.start = 0;
  follower.queued = follower.unwritable = false;
  follower.reservation.reset();
  follower.reading = {};
  follower.retry_at = {};
}

void Term::close_session(Follower& follower, Duration retry_after) {
  forget_session(follower);
  follower.retry_at = worker_.now() + retry_after;
  alarm_.set(follower.retry_at);
  settle();
}

void Term::on_peer_state(const Peer& peer) {
  Follower* const follower = find(peer);
  if (follower == nullptr) return;
  if (peer.down() || follower->stage != Follower::Stage::kIdle) forget_session(*follower);
}

void Term::on_note(const Peer& from, const Note& note) {
  Follower* const follower = find(from);
  if (follower == nullptr || note.session == 0 || note.session != follower->session) return;
  const bool streams = follower->stage == Follower::Stage::kStreaming;
  if (note.kind == Note::Kind::kAck && streams) return take_ack(*follower, note);
  if (note.kind == Note::Kind::kPosition && !streams) return take_position(*follower, note);
  close_session(*follower, kRetryInterval);
}

// Finding where the logs part

/// Two logs agree up to where they both have records of one epoch. A follower that has more is told
/// where its last epoch ends here, and comes back with a shorter log.
void Term::take_position(Follower& follower, const Note& position) {
  const Offset start = log_->start_offset();
  const Offset theirs = position.offset;
  const bool is_blank = position.log_epoch < 0;
  if (is_blank && theirs == start) return begin_streaming(follower, start);
  if (theirs < start || (is_blank && position.committed <= end_))
    return follower.peer.post(note_for(follower, Note::Kind::kReset));

  log::EpochEnd ours = log_->end_of_epoch(position.log_epoch);
  if (log_->last_epoch() < 0) ours = {-1, end_};
  // Compaction may have removed every trace of an epoch, but committed records always agree.
  const bool agrees = theirs <= ours.end_offset &&
                      (ours.epoch == position.log_epoch || theirs <= position.committed);
  if (agrees || (theirs <= end_ && host_.removes("truncation by epoch")))
    return begin_streaming(follower, theirs);
  Note cut = note_for(follower, Note::Kind::kCut, ours.end_offset);
  cut.log_epoch = ours.epoch;
  follower.peer.post(cut);
}

void Term::begin_streaming(Follower& follower, Offset from) {
  follower.stage = Follower::Stage::kStreaming;
  follower.next = from;
  if (from < committed_) follower.failed = true;
  follower.due_offset = end_;
  follower.due_at = worker_.now() + patience();
  follower.peer.post(note_for(follower, Note::Kind::kBegin, std::max(committed_, first_end_)));
  offer(follower);
  if (follower.failed && follower.member) settle();
}

// Pushing

void Term::offer(Follower& follower) {
  if (follower.queued || follower.reading || follower.unwritable || follower.next >= end_) return;
  follower.queued = true;
  follower.peer.ask_to_push(key_, !follower.failed);
}

void Term::push(const Peer& to) {
  Follower* const follower = find(to);
  if (follower == nullptr || !std::exchange(follower->queued, false)) return;
  if (follower->next < log_->start_offset()) return close_session(*follower, {});
  if (auto slice = log_->try_read(follower->next, end_, Peer::kPushBytes))
    return send(*follower, Outcome<log::Slice>(std::move(*slice)));
  follower->reservation.emplace(follower->peer);
  follower->reading = log_->read(follower->next, end_, Peer::kPushBytes,
                                 [this, follower](const Outcome<log::Slice>& slice) {
                                   follower->reading = {};
                                   follower->reservation.reset();
                                   send(*follower, slice);
                                 });
}

void Term::send(Follower& follower, const Outcome<log::Slice>& slice) {
  if (!slice || slice->end_offset <= follower.next) return close_session(follower, kRetryInterval);
  follower.next = slice->end_offset;
  if (!slice->bytes.empty())
    follower.peer.send_records(note_for(follower, Note::Kind::kProgress), *slice);
  offer(follower);
}

void Term::take_ack(Follower& follower, const Note& ack) {
  follower.match = std::clamp(ack.offset, follower.match, follower.next);
  if (std::exchange(follower.start, ack.start) != ack.start && starts_changed_.observed())
    announce();
  if (follower.member && (ack.flags & Note::kTrusted) != 0)
    inherited_ = std::min(inherited_, ack.offset);
  if ((ack.flags & Note::kUnwritable) != 0) {
    follower.unwritable = follower.failed = true;
    follower.caught_up = false;
    return review();
  }
  bool has_changed = false;
  if (follower.match >= follower.due_offset) {
    // From here on commits wait for it, which they do for no more than is on its way.
    has_changed = follower.failed && follower.next >= committed_;
    if (has_changed) follower.failed = false;
    follower.due_offset = end_;
    follower.due_at = follower.match >= end_ ? Time::max() : worker_.now() + patience();
  }
  if (!follower.caught_up && !follower.failed &&
      follower.match >= std::max(committed_, first_end_) && follower.start >= deleted_before_) {
    has_changed = follower.caught_up = true;
    follower.steady_at = worker_.now() + kSteadyAfter;
  }
  if (!follower.failed) alarm_.set(follower.due_at);
  has_changed ? review() : advance_commit();
}

}  // namespace rbmq::internal::replication
