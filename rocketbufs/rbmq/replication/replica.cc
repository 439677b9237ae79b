#include "rbmq/replication/replica.h"

#include <fmt/core.h>

#include "rocketnet/log.h"

namespace rbmq::internal::replication {
namespace {

Refusal deposed() {
  return {Code::kNotLeaderOrFollower,
          "the broker no longer leads the partition; ask for its leader"};
}

}  // namespace

Replica::Replica(Host& host, PartitionKey key, log::PartitionLog& log, Past past)
    : host_(host),
      key_(key),
      log_(log),
      alarm_(host, key),
      trusted_(past == Past::kNone || host.removes("comparison of logs")),
      may_have_lost_(past == Past::kMayHaveLost),
      durable_start_(log.start_offset()),
      log_observer_(log.changed(), [this] { on_log_changed(); }) {}

Replica::~Replica() { end_term(deposed()); }

void Replica::settle_loss() {
  if (std::exchange(may_have_lost_, false)) host_.on_loss_settled();
}

std::string Replica::name() const {
  const ClusterState::Topic* const topic = host_.state.topic(key_.topic);
  return fmt::format("partition {} of {}", key_.index,
                     rocketnet::quote(topic != nullptr ? *topic->name : "a deleted topic"));
}

std::string Replica::trouble() const {
  if (!log_.damage()) return conflict_;
  return fmt::format("{} is damaged from offset {}: {}", name(), log_.damage()->offset,
                     log_.damage()->message);
}

Offset Replica::known_committed() const {
  if (log_.last_epoch() < info_.lossy_epoch) return 0;
  return std::max(log_.committed(), log_.start_offset());
}

Note Replica::describe_log(Note::Kind kind) const {
  return {.topic = key_.topic,
          .partition = key_.index,
          .epoch = info_.epoch,
          .kind = kind,
          .flags = static_cast<std::uint16_t>((log_.damage() ? Note::kDamaged : 0) |
                                              (may_have_lost_ ? Note::kMayHaveLost : 0) |
                                              (incomplete_ ? Note::kIncomplete : 0)),
          .log_epoch = log_.last_epoch(),
          .session = session_.probe.session,
          .offset = log_.end_offset(),
          .committed = known_committed(),
          .start = durable_start_};
}

void Replica::update(const PartitionInfo& info,
                     const std::shared_ptr<const log::TopicConfig>& config) {
  if (config_ && config_ != config) log_.configure(*config);
  config_ = config;
  if (info.epoch != info_.epoch || info.leader != info_.leader) {
    end_term(deposed());
    session_ = {};
    epoch_known_from_ = host_.state.sequence();
    // Two members that cannot reach each other must not take the lead from each other at once.
    const bool out_of_reach =
        info.leader != kNoBroker && info.leader != host_.id && host_.peer(info.leader).down();
    patient_until_ = out_of_reach ? host_.worker.now() + host_.lease : Time();
    vacant_since_ = Time::max();
    ask_again_at_ = {};
    answers_.clear();
  }
  info_ = info;
  if (term_) term_->update(info_, config_);
  if (log_.damage() && !damage_noted_) on_log_changed();
  review();
}

void Replica::review() {
  alarm_.clear_if_due(host_.worker.now());
  if (!term_ && info_.leader == host_.id && !has_abandoned() && !rewinding_) begin_term();
  term_ ? term_->review() : consider_standing();
}

void Replica::begin_term() {
  // It may have found damage since a leader named it. With `--sync TIME`, one that is alone may be
  // about to give offsets out again, which a new epoch tells its readers.
  const bool may_lead =
      trusted_ || won_ == info_.epoch || (info_.in_sync.size() == 1 && !may_have_lost_);
  if (!may_lead || log_.last_epoch() > info_.epoch) return abandon_epoch();
  const bool was_trusted = std::exchange(trusted_, !log_.damage());
  incomplete_ = false;
  settle_loss();
  conflict_.clear();
  session_ = {};
  term_ = std::make_shared<Term>(host_, key_, log_, alarm_, was_trusted);
  term_->update(info_, config_);
  ++host_.terms_begun;
  host_.announce_leaders();
}

void Replica::end_term(Refusal why) {
  if (!term_) return;
  std::exchange(term_, nullptr)->end(std::move(why));
  if (!advancing_) durable_start_ = log_.start_offset();
  host_.announce_leaders();
}

void Replica::abandon_epoch() {
  abandoned_ = info_.epoch;
  end_term(deposed());
  refuse_session(Note::kAbandoned);
}

void Replica::on_log_changed() {
  const bool damaged = log_.damage().has_value();
  if (!std::exchange(damage_noted_, damaged) && damaged) {
    trusted_ = false;
    rocketnet::log(rocketnet::LogLevel::kError, trouble());
  }
  if (term_) return term_->on_log_changed();
  if (!session_.streaming) return;
  // Once there is room again, only a new session can tell where to go on.
  const bool writable = log_.status().has_value();
  if (damaged || (session_.unwritable && writable)) return refuse_session();
  learn();
  if (session_.acked < log_.safe_offset() || (!writable && !session_.unwritable)) acknowledge();
}

void Replica::on_peer_state(const Peer& peer) {
  if (term_) return term_->on_peer_state(peer);
  if (session_.leader == &peer) session_ = {};
  if (peer.up()) {
    ask_again_at_ = {};
    if (peer.id() == info_.leader) patient_until_ = {};
  } else {
    // The others must not go on deferring to one that cannot stand, or that comes back with less.
    std::erase_if(answers_, [&](const Answer& old) { return old.from == peer.id(); });
  }
}

void Replica::on_note(Peer& from, const Note& note, Bytes records) {
  using Kind = Note::Kind;
  if (note.kind >= Kind::kProbe && note.kind <= Kind::kProgress) return follow(from, note, records);
  if (note.epoch != info_.epoch) return;
  if (note.kind == Kind::kAsk) return answer(from);
  if (note.kind == Kind::kAnswer) {
    std::erase_if(answers_, [&](const Answer& old) { return old.from == from.id(); });
    answers_.push_back({from.id(), note});
    return review();
  }
  if (!term_) return;
  if (note.kind != Kind::kRefusal || (note.flags & Note::kAbandoned) == 0)
    return term_->on_note(from, note);
  abandon_epoch();
  review();
}

std::optional<PartitionInfo> Replica::wish(std::uint64_t sequence) {
  if (term_) return term_->wish(sequence);
  if (!leader_is_gone() || !may_stand() || host_.worker.now() < stands_at()) return std::nullopt;
  return candidacy();
}

}  // namespace rbmq::internal::replication
