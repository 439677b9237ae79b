#include "rbmq/replication/peers.h"

#include <fmt/core.h>

#include "rbmq/common/service.h"
#include "rocketnet/log.h"

namespace rbmq::internal::replication {
namespace {

/// The records that a peer has not made room after. They fit in the link's ring.
constexpr std::uint64_t kWindowBytes = 3 * kMiB;
constexpr Duration kLongestTick = std::chrono::milliseconds(250);
constexpr std::size_t kMaxCallers = 256;
constexpr std::size_t kNotesInMessage = 1024;

}  // namespace

Peer::Reservation::~Reservation() {
  peer_.reserved_ -= kPushBytes;
  peer_.owner_.flush_soon();
}

// The link

void Peer::update(const BrokerInfo* info) {
  const bool alive = info != nullptr && info->alive;
  const bool was_alive = !address_.empty();
  address_ = alive ? info->endpoints.address : std::string();
  const std::uint64_t incarnation = info != nullptr ? info->incarnation : 0;
  if (std::exchange(incarnation_, incarnation) != incarnation) {
    // What its last run has acknowledged must count no more.
    drop(alive ? State::kStarting : State::kDown, {Errc::kClosed, "it has restarted, or has left"});
  } else if (!alive && state_ == State::kStarting) {
    set_state(State::kDown);
  }
  if (alive && !was_alive) silent_ticks_ = 0;
  dial();
}

bool Peer::responsive() const { return up() && silent_ticks_ <= owner_.ticks_in_lease_ / 2; }

void Peer::tick() {
  if (++silent_ticks_ > owner_.ticks_in_lease_ && (link_ || !down()))
    drop(State::kDown, {Errc::kTimeout, "it has been silent for a lease"});
  must_tell_ = up();
  dial();
}

void Peer::dial() {
  const Peers::Options& options = owner_.options_;
  if (link_ || dialing_ || address_.empty() || id_ < options.id) return;
  const auto on_dialed = [this](MessageLink::Dialed link) {
    dialing_ = {};
    if (!link) {
      if (link.error().code() == Errc::kRefused || std::exchange(has_warned_, true)) return;
      return rocketnet::log(rocketnet::LogLevel::kWarning,
                            fmt::format("cannot reach broker {}: {}", id_, link.error().message()));
    }
    attach(std::move(*link));
    const Hello hello{owner_.options_.id, id_, owner_.options_.incarnation, incarnation_};
    link_->send(static_cast<std::uint16_t>(PeerMessage::kHello),
                rocketnet::internal::encode(hello));
  };
  dialing_ = MessageLink::dial(owner_.worker_, address_,
                               {options.network, std::string(kReplicaTag), Duration::zero()},
                               owner_.link_options(), on_dialed);
}

void Peer::attach(std::unique_ptr<MessageLink> link) {
  link_ = std::move(link);
  link_->set_handler(*this);
  silent_ticks_ = 0;
}

void Peer::drop(State next, const Error& why) {
  if (up()) {
    rocketnet::log(rocketnet::LogLevel::kInfo,
                   fmt::format("lost broker {}: {}", id_, why.message()));
  }
  if (link_) link_->close(why);
  link_.reset();
  dialing_ = {};
  heard_ = told_ = {};
  sent_ = received_ = copied_at_ = 0;
  silent_ticks_ = 0;
  notes_.clear();
  pushers_ = {};
  copiers_ = {};
  awaiting_.clear();
  set_state(next);
}

void Peer::set_state(State next) {
  if (next == State::kUp) has_warned_ = false;
  if (std::exchange(state_, next) != next) owner_.listener_.on_state(*this);
}

// Sending

void Peer::post(const Note& note) {
  if (!up()) return;
  notes_.push_back(note);
  owner_.flush_soon();
}

void Peer::ask_to_push(PartitionKey key, bool awaited) {
  (awaited ? pushers_ : copiers_).push(key);
  if (has_window(kWindowBytes)) owner_.flush_soon();
}

bool Peer::has_window(std::uint64_t window) const {
  return up() && sent_ - heard_.credited + reserved_ < window && link_->unsent_bytes() == 0;
}

/// Copying leaves half of the window free, and still gets a third of a link that producers fill.
bool Peer::push_next() {
  if (!has_window(kWindowBytes)) return false;
  const bool is_owed = sent_ - copied_at_ >= 2 * kPushBytes;
  if (!copiers_.empty() && (is_owed || (pushers_.empty() && has_window(kWindowBytes / 2)))) {
    owner_.listener_.push(*this, copiers_.pop());
    copied_at_ = sent_;
    return true;
  }
  if (pushers_.empty()) return false;
  owner_.listener_.push(*this, pushers_.pop());
  return true;
}

void Peer::on_room() { owner_.flush_soon(); }

void Peer::send_records(const Note& note, const log::Slice& slice) {
  // An earlier note may have begun this session.
  if (!notes_.empty()) send_notes();
  sent_ += slice.bytes.size();
  owner_.bytes_sent_ += slice.bytes.size();
  link_->send(static_cast<std::uint16_t>(PeerMessage::kRecords), rocketnet::internal::encode(note),
              slice.bytes, slice.owner);
}

void Peer::flush() {
  if (!up()) return;
  while (push_next()) {
  }
  const bool owes_credit =
      received_ - told_.credited >= kWindowBytes / 4 && owner_.listener_.has_room();
  if (must_tell_ || owes_credit || !notes_.empty() || told_.seen != owner_.seen_) send_notes();
}

void Peer::send_notes() {
  must_tell_ = false;
  told_ = {owner_.seen_, owner_.listener_.has_room() ? received_ : told_.credited,
           owner_.draining_ ? 1U : 0U};
  std::span<const Note> rest = notes_;
  do {
    const auto some = rest.first(std::min(rest.size(), kNotesInMessage));
    link_->send(static_cast<std::uint16_t>(PeerMessage::kNotes), rocketnet::internal::encode(told_),
                std::as_bytes(some));
    rest = rest.subspan(some.size());
  } while (!rest.empty());
  owner_.notes_sent_ += notes_.size();
  notes_.clear();
}

// Receiving

void Peer::on_message(std::uint16_t type, Bytes head, Bytes payload) {
  const bool was_quiet = up() && !responsive();
  silent_ticks_ = 0;
  if (was_quiet) owner_.listener_.on_responsive_again();
  Note note;
  if (type == static_cast<std::uint16_t>(PeerMessage::kNotes) && take_notes(head, payload)) return;
  if (type != static_cast<std::uint16_t>(PeerMessage::kRecords) || !up() ||
      !rocketnet::internal::take_into(head, note) || note.kind != Note::Kind::kProgress) {
    return drop(State::kDown, {Errc::kProtocol, "a message between brokers was malformed"});
  }
  received_ += payload.size();
  if (received_ - told_.credited >= kWindowBytes / 4) owner_.flush_soon();
  owner_.listener_.on_note(*this, note, payload);
}

bool Peer::take_notes(Bytes head, Bytes payload) {
  const auto status = rocketnet::internal::take<PeerStatus>(head);
  if (!status || status->credited > sent_ || payload.size() % sizeof(Note) != 0) return false;
  const PeerStatus before = std::exchange(heard_, *status);
  if (!up()) {
    must_tell_ = true;
    set_state(State::kUp);
  }
  if (must_tell_ || !pushers_.empty() || !copiers_.empty()) owner_.flush_soon();
  if (heard_.seen != before.seen) {
    for (const PartitionKey key : std::exchange(awaiting_, {})) owner_.listener_.on_seen(key);
    owner_.listener_.on_status(heard_.seen);
  }
  for (Note note; rocketnet::internal::take_into(payload, note);)
    owner_.listener_.on_note(*this, note, {});
  return true;
}

// All of them

Peers::Peers(Worker& worker, Options options, Listener& listener)
    : worker_(worker),
      options_(std::move(options)),
      listener_(listener),
      tick_(std::min(options_.lease / 8, kLongestTick)),
      ticks_in_lease_(static_cast<unsigned>(options_.lease / tick_)),
      flusher_(worker,
               [this] {
                 for (auto& [id, peer] : peers_) peer.flush();
               }),
      ticker_(worker, [this] { tick(); }) {}

void Peers::update(const ClusterState& state) {
  for (const auto& [id, broker] : state.metadata().brokers) {
    if (id != options_.id) (void)at(id);
  }
  const bool is_retired = state.broker(options_.id) == nullptr;
  for (auto& [id, peer] : peers_) peer.update(is_retired ? nullptr : state.broker(id));
  if (!peers_.empty() && !ticker_.running()) ticker_.start(tick_);
}

void Peers::announce_seen(std::uint64_t sequence) {
  if (std::exchange(seen_, sequence) == sequence) return;
  admit_callers();
  flush_soon();
}

void Peers::announce_draining() {
  draining_ = true;
  for (auto& [id, peer] : peers_) peer.must_tell_ = true;
  flush_soon();
}

void Peers::tick() {
  for (auto& [id, peer] : peers_) peer.tick();
  callers_.remove_if([this](Caller& caller) { return ++caller.ticks > ticks_in_lease_; });
  flush_soon();
  ticker_.start(tick_);
}

bool Peers::have_seen(std::uint64_t sequence) const {
  return std::ranges::all_of(peers_, [sequence](const auto& entry) {
    return entry.second.down() || entry.second.address_.empty() || entry.second.has_seen(sequence);
  });
}

bool Peers::has_any_seen(std::uint64_t sequence) const {
  return std::ranges::any_of(
      peers_, [sequence](const auto& entry) { return entry.second.has_seen(sequence); });
}

std::size_t Peers::count_up() const {
  return std::ranges::count_if(peers_, [](const auto& entry) { return entry.second.up(); });
}

void Peers::accept(rocketnet::Connection connection) {
  if (callers_.size() == kMaxCallers) callers_.pop_front();
  Caller& caller = callers_.emplace_back(*this);
  caller.link = MessageLink::accept(worker_, std::move(connection), link_options());
  caller.link->set_handler(caller);
}

void Peers::Caller::on_message(std::uint16_t type, Bytes head, Bytes /*payload*/) {
  const bool is_first = !hello && type == static_cast<std::uint16_t>(PeerMessage::kHello);
  hello = rocketnet::internal::take<Hello>(head);
  if (!is_first || !hello || hello->to != owner.options_.id ||
      hello->to_incarnation != owner.options_.incarnation) {
    const Error why(Errc::kRefused, "another broker has this address now");
    link->close(why);
    return on_closed(why);
  }
  // The metadata may not show the caller yet.
  owner.listener_.on_status(UINT64_MAX);
  owner.admit_callers();
}

void Peers::Caller::on_closed(const Error& /*why*/) {
  owner.callers_.remove_if([self = this](const Caller& caller) { return &caller == self; });
}

void Peers::admit_callers() {
  callers_.remove_if([this](Caller& caller) {
    const auto found = caller.hello ? peers_.find(caller.hello->from) : peers_.end();
    if (found == peers_.end() || found->second.incarnation_ == 0 ||
        found->second.incarnation_ != caller.hello->from_incarnation) {
      return false;
    }
    Peer& peer = found->second;
    if (peer.link_) peer.drop(Peer::State::kStarting, {Errc::kClosed, "it has called again"});
    peer.attach(std::move(caller.link));
    // The caller answers this, and then both are up.
    peer.send_notes();
    return true;
  });
}

}  // namespace rbmq::internal::replication
