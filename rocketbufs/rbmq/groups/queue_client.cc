#include "rbmq/groups/queue_client.h"

#include "rbmq/groups/coordinator_link.h"
#include "rbmq/native/shared_deferred.h"

namespace rbmq::internal::groups {
namespace {

class GroupMember final : public MemberEngine, private CoordinatorLink::Owner {
 public:
  GroupMember(Worker& worker, const native::ClientSetup& setup, std::string topic,
              const Options& options)
      : topic_(topic),
        check_dead_letters_(options.check_dead_letters),
        turn_(worker, [this] { run_turn(); }),
        trim_(worker, [this] { inbox_.trim(); }),
        link_(worker, setup,
              {QueueRequest::Kind::kJoin, std::move(topic), options.group, options.settings, 0,
               options.prefetch, options.ack_timeout, worker.random_seed()},
              std::max<Duration>(setup.give_up_after, std::chrono::seconds(30)), *this) {}

  ~GroupMember() override { transmit(); }

  [[nodiscard]] bool ready() const override { return is_ready_; }

  std::size_t take(const std::function<bool(const Delivery&)>& accept) override {
    std::size_t accepted = 0;
    while (offer_next(accept)) ++accepted;
    return accepted;
  }

  bool take_one(const std::function<void(const Delivery&)>& use) override {
    return offer_next([&](const Delivery& delivery) {
      use(delivery);
      return true;
    });
  }

  void acknowledge(Ticket ticket) override { settle(ticket, Action::kAcknowledge); }
  void hand_back(Ticket ticket, Duration delay) override {
    settle(ticket, Action::kHandBack, delay);
  }
  void release(Ticket ticket) override { settle(ticket, Action::kRelease); }

  void extend() override {
    wake();
    extends_ = true;
    turn_.schedule();
  }

  void stop_taking() override {
    has_stopped_ = true;
    if (!is_offering_) return_inbox();
    turn_.schedule();
  }

  void leave() override {
    if (std::exchange(has_left_, true)) return;
    stop_taking();
    tickets_.clear();
    open_tickets_ = 0;
    unconfirmed_.push_back({.action = Action::kLeave});
    transmit();
  }

  [[nodiscard]] bool settled() const override { return unconfirmed_.empty(); }
  [[nodiscard]] std::uint64_t settlements() const override {
    return committed_ + unconfirmed_.size();
  }
  [[nodiscard]] std::uint64_t committed() const override { return committed_; }
  [[nodiscard]] const Result<void>& status() const override { return status_; }
  Signal& changed() override { return changed_; }

 private:
  using Action = Settlement::Action;

  struct OpenTicket {
    Ticket ticket = 0;
    Settlement named{};
    bool is_open = true;
    bool has_timed_out = false;
  };

  /// After a timeout it takes nothing until its user shows a sign of life, or a member that hangs
  /// would keep one lot of records after another from the others.
  void wake() {
    if (std::exchange(is_dormant_, false)) turn_.schedule();
  }

  template <class Accept>
  bool offer_next(const Accept& accept) {
    wake();
    if (!redeliveries_.empty()) skip_finished();
    if (inbox_.empty()) return false;
    const RecordHead head = inbox_.head_at(0);
    StoredRecord record;
    record.topic = topic_;
    inbox_.read_front(record);
    const Settlement named{head.offset, 0, head.partition, head.failures};
    tickets_.push_back({++last_ticket_, named});
    ++open_tickets_;
    is_offering_ = true;
    const bool is_accepted = accept(Delivery{record, last_ticket_, head.earlier_deliveries});
    is_offering_ = false;
    is_accepted ? inbox_.pop(1, head.bytes) : (void)close_ticket(last_ticket_);
    if (is_accepted && head.earlier_deliveries > 0) redeliveries_.erase(head.place());
    if (is_accepted && sole_ == head.place()) report_begun(named);
    if (has_stopped_) return_inbox();
    return is_accepted;
  }

  /// A record may have come back to this member before its late acknowledgement was heard.
  void skip_finished() {
    while (!inbox_.empty()) {
      const RecordHead head = inbox_.head_at(0);
      const auto found = redeliveries_.find(head.place());
      if (found == redeliveries_.end() || !found->second) return;
      redeliveries_.erase(found);
      inbox_.pop(1, head.bytes);
    }
  }

  std::optional<Settlement> close_ticket(Ticket ticket) {
    if (tickets_.empty()) return {};
    const std::size_t guess = tickets_.size() - 1 - (tickets_.back().ticket - ticket);
    const auto found = guess < tickets_.size() && tickets_[guess].ticket == ticket
                           ? tickets_.begin() + static_cast<std::ptrdiff_t>(guess)
                           : std::ranges::lower_bound(tickets_, ticket, {}, &OpenTicket::ticket);
    if (found == tickets_.end() || found->ticket != ticket || !std::exchange(found->is_open, false))
      return {};
    const Settlement named = found->named;
    if (4 * --open_tickets_ < tickets_.size())
      std::erase_if(tickets_, [](const OpenTicket& each) { return !each.is_open; });
    return named;
  }

  void settle(Ticket ticket, Action action, Duration delay = {}) {
    std::optional<Settlement> settlement = close_ticket(ticket);
    if (!settlement) return;
    settlement->action = action;
    settlement->delay_ms = std::chrono::ceil<std::chrono::milliseconds>(
                               std::min<Duration>(delay, std::chrono::years(100)))
                               .count();
    unconfirmed_.push_back(*settlement);
    wake();
    turn_.schedule();
  }

  void return_inbox() {
    while (!inbox_.empty()) {
      const RecordHead head = inbox_.head_at(0);
      unconfirmed_.push_back({head.offset, 0, head.partition, head.failures, Action::kReturn});
      inbox_.pop(1, head.bytes);
    }
    redeliveries_.clear();
  }

  /// It leaves at once, since the record may be about to crash this process.
  void report_begun(const Settlement& named) {
    sole_.reset();
    if (MessageLink* const link = link_.session()) {
      send(*link, QueueMessage::kBegin, rocketnet::internal::encode(named));
      link->connection().flush();
    }
  }

  /// Only the last message of several says that it is taking, so that all come before any record.
  static void send_update(MessageLink& link, std::span<const Settlement> settlements,
                          UpdateHead last) {
    do {
      const auto some = settlements.first(std::min(settlements.size(), kMaxSettlementsAtOnce));
      settlements = settlements.subspan(some.size());
      send(link, QueueMessage::kUpdate,
           rocketnet::internal::encode(settlements.empty() ? last : UpdateHead()),
           std::as_bytes(some));
    } while (!settlements.empty());
  }

  void transmit() {
    MessageLink* const link = link_.session();
    const bool is_taking = !has_stopped_ && !is_dormant_;
    if (link == nullptr || (sent_ == unconfirmed_.size() && !extends_ && is_taking == was_taking_))
      return;
    send_update(*link, std::span(unconfirmed_).subspan(sent_), {is_taking, extends_});
    link->connection().flush();
    sent_ = unconfirmed_.size();
    was_taking_ = is_taking;
    extends_ = false;
  }

  void run_turn() {
    transmit();
    // What it gave back went to the others when the connection ended, so that needs no new one.
    const auto is_moot = [](const Settlement& each) { return each.action >= Action::kRelease; };
    if (has_left_ &&
        (settled() || (link_.session() == nullptr && std::ranges::all_of(unconfirmed_, is_moot)))) {
      link_.close();
      has_news_ |= !settled();
      committed_ += std::exchange(unconfirmed_, {}).size();
    }
    if (std::exchange(has_news_, false)) changed_.notify();
  }

  void announce() {
    has_news_ = true;
    turn_.schedule();
  }

  void drop_inbox() {
    inbox_ = {};
    redeliveries_.clear();
    sole_.reset();
  }

  [[nodiscard]] Result<void> check_dead_letters(std::string_view topic) const override {
    return check_dead_letters_ ? check_dead_letters_(topic) : Result<void>();
  }

  void on_accepted(std::uint64_t /*group*/) override {
    std::vector<Settlement> claims;
    for (const OpenTicket& each : tickets_) {
      if (each.is_open && !each.has_timed_out)
        claims.emplace_back(each.named).action = Action::kClaim;
    }
    if (!claims.empty()) send_update(*link_.session(), claims, {});
    confirmed_here_ = claims.size();
    sent_ = 0;
    was_taking_ = false;
    is_ready_ = true;
    announce();
  }

  bool on_session_message(QueueMessage type, Bytes head, Bytes payload) override {
    using rocketnet::internal::take_into;
    announce();
    if (std::uint8_t is_sole = 0; type == QueueMessage::kRecords && take_into(head, is_sole))
      return on_records(is_sole != 0, payload);
    if (std::uint64_t count = 0; type == QueueMessage::kCommitted && take_into(head, count))
      return on_committed(count);
    if (type != QueueMessage::kTimedOut) return false;
    drop_inbox();
    for (OpenTicket& each : tickets_) each.has_timed_out = true;
    is_dormant_ = true;
    was_taking_ = false;
    return true;
  }

  bool on_committed(std::uint64_t count) {
    const std::size_t more = count - std::min(count, confirmed_here_);
    if (more > sent_) return false;
    for (std::size_t i = 0; i < more && !redeliveries_.empty(); ++i) {
      const auto found = redeliveries_.find(unconfirmed_[i].place());
      if (found != redeliveries_.end())
        found->second |= unconfirmed_[i].action == Action::kAcknowledge;
    }
    unconfirmed_.erase(unconfirmed_.begin(),
                       unconfirmed_.begin() + static_cast<std::ptrdiff_t>(more));
    sent_ -= more;
    confirmed_here_ += more;
    committed_ += more;
    return true;
  }

  bool on_records(bool is_sole, Bytes records) {
    const std::size_t before = inbox_.bytes().size();
    if (records.empty() || before > kMaxRecordsBytes || !inbox_.push_received(records))
      return false;
    if (is_sole) sole_ = inbox_.head_at(before).place();
    for (std::size_t at = before; at < inbox_.bytes().size();) {
      const RecordHead head = inbox_.head_at(at);
      if (head.earlier_deliveries > 0) redeliveries_.emplace(head.place(), false);
      at += head.bytes;
    }
    if (has_stopped_) return_inbox();
    if (!trim_.running()) trim_.start(std::chrono::seconds(5));
    return true;
  }

  void on_lost() override {
    drop_inbox();
    turn_.schedule();
  }

  void on_failed(const Error& why) override {
    drop_inbox();
    status_ = fail(why);
    announce();
  }

  const std::string topic_;
  const std::function<Result<void>(std::string_view)> check_dead_letters_;
  Result<void> status_;
  bool is_ready_ = false;
  bool is_offering_ = false;
  bool is_dormant_ = false;
  bool has_stopped_ = false;
  bool has_left_ = false;
  bool has_news_ = false;
  bool extends_ = false;
  bool was_taking_ = false;  ///< As the coordinator last heard.

  RecordQueue inbox_;
  /// Those of the inbox, and whether this member has finished each since.
  std::map<Place, bool> redeliveries_;
  std::optional<Place> sole_;        ///< It was dealt while the member held nothing else.
  std::vector<OpenTicket> tickets_;  ///< In order. Closed ones are removed in bulk.
  std::size_t open_tickets_ = 0;
  Ticket last_ticket_ = 0;

  std::vector<Settlement> unconfirmed_;
  std::size_t sent_ = 0;  ///< So many of those have been sent on this connection.
  /// In this connection's count, which starts with the claims.
  std::uint64_t confirmed_here_ = 0;
  std::uint64_t committed_ = 0;

  Signal changed_;
  native::SharedDeferred turn_;
  rocketnet::Timer trim_;
  CoordinatorLink link_;
};

/// A request that has one answer.
class GroupCall final : private CoordinatorLink::Owner {
 public:
  GroupCall(Worker& worker, const native::ClientSetup& setup, QueueRequest request,
            std::function<void(Result<std::uint64_t>)> done)
      : finish_(worker, [this, done = std::move(done)] { done(std::move(*outcome_)); }),
        link_(worker, setup, std::move(request), setup.give_up_after, *this) {}

 private:
  void on_accepted(std::uint64_t value) override {
    link_.close();
    outcome_ = value;
    finish_.schedule();
  }

  void on_failed(const Error& why) override {
    outcome_ = fail(why);
    finish_.schedule();
  }

  std::optional<Result<std::uint64_t>> outcome_;
  native::SharedDeferred finish_;
  CoordinatorLink link_;
};

}  // namespace

std::unique_ptr<MemberEngine> MemberEngine::open(Worker& worker, native::ClientSetup setup,
                                                 std::string topic, const Options& options) {
  return std::make_unique<GroupMember>(worker, setup, std::move(topic), options);
}

Pending create_group(Worker& worker, native::ClientSetup setup, std::string topic,
                     std::string group, const GroupSettings& settings,
                     std::function<void(Result<void>)> done) {
  return std::make_shared<GroupCall>(
      worker, setup,
      QueueRequest{QueueRequest::Kind::kCreate, std::move(topic), std::move(group), settings},
      [done = std::move(done)](const Result<std::uint64_t>& id) {
        done(id.map([](std::uint64_t) {}));
      });
}

Pending delete_group(Worker& worker, native::ClientSetup setup, std::string topic,
                     std::string group, bool discard,
                     std::function<void(Result<std::uint64_t>)> done) {
  using Kind = QueueRequest::Kind;
  return std::make_shared<GroupCall>(
      worker, setup,
      QueueRequest{discard ? Kind::kDiscard : Kind::kDelete, std::move(topic), std::move(group)},
      std::move(done));
}

}  // namespace rbmq::internal::groups
