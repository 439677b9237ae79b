#include <fmt/core.h>

#include "rbmq/replication/replica.h"
#include "rocketnet/log.h"

// A follower's side of a session.

namespace rbmq::internal::replication {

void Replica::follow(Peer& from, const Note& note, Bytes records) {
  if (note.offset < 0 || note.start < 0) return;
  if (note.kind == Note::Kind::kProbe) {
    if (note.epoch != info_.epoch || from.id() != info_.leader) return;
    session_ = {&from, note, note};
    return has_abandoned() ? refuse_session(Note::kAbandoned) : report_position();
  }
  // A new epoch has ended the session, so this is also the fence against an earlier leader.
  if (session_.leader != &from || note.session != session_.probe.session) return;
  if (rewinding_ || session_.streaming != (note.kind == Note::Kind::kProgress))
    return refuse_session();
  session_.last = note;
  if (note.kind == Note::Kind::kCut) return cut(note);
  if (note.kind == Note::Kind::kReset) return reset(note);
  if (note.kind == Note::Kind::kBegin) {
    session_.streaming = true;
    session_.trusted_from = note.offset;
    conflict_.clear();
    incomplete_ = incomplete_ || log_.end_offset() < note.committed;
    acknowledge();
  }
  if (!records.empty() && !session_.unwritable) take_records(records);
  if (session_.streaming) learn();
}

void Replica::take_records(Bytes records) {
  const Outcome<void> taken = log_.append_replicated(records);
  if (taken && !host_.removes("safe acknowledgements")) return;
  if (taken || !log_.status()) return acknowledge();
  rocketnet::log(rocketnet::LogLevel::kWarning,
                 fmt::format("broker {} sent records that {} cannot take: {}", info_.leader, name(),
                             taken.error().message));
  refuse_session();
}

void Replica::refuse_session(std::uint16_t flags) {
  if (session_.leader == nullptr) return;
  Note refusal = describe_log(Note::Kind::kRefusal);
  refusal.flags = flags;
  session_.leader->post(refusal);
  session_ = {};
}

// Making the log agree with the leader's

void Replica::report_position() {
  if (session_.leader == nullptr || rewinding_) return;
  if (log_.damage()) return mend();
  session_.leader->post(describe_log(Note::Kind::kPosition));
}

void Replica::refuse_to_lose(Offset leader_end) {
  const std::string why = fmt::format(
      "{} has committed records up to offset {} here, and its leader, broker {}, has them only up "
      "to {}; this replica keeps them, and does not follow",
      name(), known_committed(), info_.leader, leader_end);
  if (std::exchange(conflict_, why).empty()) rocketnet::log(rocketnet::LogLevel::kError, why);
  refuse_session();
}

void Replica::cut(const Note& order) {
  const Offset known = host_.removes("keeping committed records") ? 0 : known_committed();
  if (order.offset < known) return refuse_to_lose(order.offset);
  const Offset ours =
      log_.last_epoch() < 0 ? order.offset : log_.end_of_epoch(order.log_epoch).end_offset;
  const Offset offset = std::max(std::min(order.offset, ours), known);
  if (offset >= log_.end_offset()) return refuse_session();
  ++host_.truncations;
  // What the log was told is committed cannot be truncated, so then it is copied again in full.
  if (offset < log_.committed() || offset < order.start) return rewind(order.start, true);
  rewind(offset, false);
}

void Replica::reset(const Note& order) {
  if (log_.last_epoch() >= 0 && log_.end_offset() > order.start) return refuse_session();
  rewind(order.start, true);
}

/// The records after the damage are dropped too, so the leader must be able to replace them all.
void Replica::mend() {
  const Note& probe = session_.probe;
  if ((probe.flags & Note::kDamaged) != 0 || !log_.status()) return refuse_session();
  if (probe.offset < known_committed() && !host_.removes("keeping committed records"))
    return refuse_to_lose(probe.offset);
  rocketnet::log(rocketnet::LogLevel::kWarning,
                 fmt::format("copying {} from broker {}, from offset {} on", name(), info_.leader,
                             log_.damage()->offset));
  ++host_.mends;
  trusted_ = false;
  incomplete_ = true;
  const Offset offset = log_.damage()->offset;
  offset <= log_.start_offset() ? rewind(probe.start, true) : rewind(offset, false);
}

void Replica::rewind(Offset offset, bool whole) {
  if (whole) {
    trusted_ = false;
    incomplete_ = true;
  }
  advancing_ = {};
  const auto done = [this](const Outcome<void>& outcome) {
    rewinding_ = {};
    damage_noted_ = damage_noted_ && log_.damage();
    durable_start_ = log_.start_offset();
    // Damage that is left would be mended over and over.
    outcome && !log_.damage() ? report_position() : refuse_session();
    review();
  };
  rewinding_ = whole ? log_.reset(offset, done) : log_.truncate(offset, done);
}

// Streaming

/// Acts on the leader's last word about what is committed and deleted.
void Replica::learn() {
  const Offset committed = std::min(session_.last.committed, log_.safe_offset());
  if (committed > log_.committed()) log_.set_committed(committed);
  const Offset start = std::min(session_.last.start, log_.committed());
  if (start <= durable_start_ || advancing_) return;
  advancing_ = log_.advance_start(start, [this, start](const Outcome<void>& outcome) {
    advancing_ = {};
    if (!outcome) return refuse_session();
    durable_start_ = std::max(durable_start_, start);
    if (!session_.streaming) return;
    acknowledge();
    learn();
  });
}

void Replica::acknowledge() {
  Note ack = describe_log(Note::Kind::kAck);
  if (!host_.removes("safe acknowledgements")) ack.offset = log_.safe_offset();
  session_.acked = ack.offset;
  if (ack.offset >= session_.trusted_from && !log_.damage()) {
    trusted_ = true;
    incomplete_ = false;
    settle_loss();
  }
  session_.unwritable = session_.unwritable || !log_.status();
  ack.flags = static_cast<std::uint16_t>((trusted_ ? Note::kTrusted : 0) |
                                         (session_.unwritable ? Note::kUnwritable : 0));
  session_.leader->post(ack);
}

}  // namespace rbmq::internal::replication
