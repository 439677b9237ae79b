#include <fmt/core.h>

#include "rbmq/native/cursor.h"
#include "rbmq/native/shared_deferred.h"
#include "rbmq/native/starts.h"
#include "rbmq/native/tail_reader.h"
#include "rbmq/native/topic_links.h"
#include "rocketnet/log.h"

namespace rbmq::internal::native {
namespace {

/// A damaged leader hands over to another replica within this. Without one, waiting cannot help.
constexpr Duration kPatienceWithDamage = std::chrono::seconds(10);
constexpr Duration kTrimAfter = std::chrono::seconds(5);

class FollowingConsumer final : public ConsumerEngine,
                                private TopicLinks::Owner,
                                private TailReader::Owner {
 public:
  FollowingConsumer(Worker& worker, ClientSetup setup, std::string topic, const Options& options)
      : worker_(worker),
        options_(options),
        topic_(topic),
        within_broker_(setup.within_broker),
        read_ahead_(usable_read_ahead(options.read_ahead_bytes)),
        queue_(topic_, [this](const RecordQueue::Chunk& chunk) { on_finished(chunk); }),
        retry_delay_(worker),
        retry_(worker, [this] { follow_leaders(); }),
        tick_(worker, [this] { on_tick(); }),
        trim_(worker, [this] { trim_if_idle(); }),
        turn_(worker, [this] { on_turn(); }),
        links_(worker, std::move(setup), std::move(topic), rocketnet::Right::kRead,
               within_broker_ ? nullptr : &link_budget_, *this) {}

  [[nodiscard]] bool ready() const override { return is_ready_; }

  [[nodiscard]] std::vector<Offset> positions() const override {
    std::vector<Offset> positions;
    positions.reserve(cursors_.size());
    for (std::uint32_t partition = 0; partition < cursors_.size(); ++partition) {
      // A partition that has just been added has no position yet, and will be read from its start.
      positions.push_back(
          cursors_[partition].is_read ? std::max<Offset>(0, queue_.position(partition)) : -1);
    }
    return positions;
  }

  std::size_t take(const std::function<bool(const StoredRecord&)>& accept) override {
    std::size_t accepted = 0;
    if (!offer(accept, accepted)) return accepted;
    if (ending_) {
      end_now(*ending_);
      return accepted;
    }
    for (Source& source : sources_) {
      if (source.tails) source.tails->read();
    }
    if (offer(accept, accepted) && is_waiting_ && has_unread_rings()) turn_.schedule();
    return accepted;
  }

  void set_waiting(bool waiting) override { is_waiting_ = waiting; }

  void seek(std::uint32_t partition, Offset offset) override { redirect(partition, offset); }

  void pause(std::uint32_t partition) override { redirect(partition, std::nullopt); }

  [[nodiscard]] bool is_behind() const override {
    return !queue_.empty() || left_rings_unread_ || has_unread_rings() ||
           std::ranges::any_of(cursors_, [](const Cursor& cursor) {
             return !cursor.is_paused && cursor.known_end > cursor.next.value;
           });
  }

  [[nodiscard]] std::uint64_t skipped() const override { return skipped_; }
  [[nodiscard]] const Result<void>& status() const override { return status_; }
  [[nodiscard]] Error hindrance() const override { return links_.hindrance(); }
  Signal& changed() override { return changed_; }

 private:
  using Peer = TopicLinks::Peer;

  /// One connection.
  struct Source {
    Peer* peer = nullptr;
    std::uint64_t number = 0;  ///< It is never used twice.
    std::size_t uncredited = 0;
    std::size_t owed = 0;  ///< The part of that which has been consumed.
    std::unique_ptr<TailReader> tails;
  };

  // Offering records

  /// Returns whether it has run out.
  bool offer(const std::function<bool(const StoredRecord&)>& accept, std::size_t& accepted) {
    if (!status_) return false;
    const Result<void> offered = queue_.offer(accept, accepted);
    if (!offered) end_now(offered.error());
    return offered && queue_.empty();
  }

  void on_finished(const RecordQueue::Chunk& chunk) {
    if (chunk.creditor == 0) return;
    const auto source = std::ranges::find(sources_, chunk.creditor, &Source::number);
    if (source == sources_.end()) return;
    source->owed += chunk.cost;
    if (source->owed >= read_ahead_ / 4) send_credit(*source);
  }

  static void send_credit(Source& source) {
    MessageLink& link = *source.peer->link();
    source.uncredited -= source.owed;
    send_message(link, Message::kCredit,
                 {.value = static_cast<std::int64_t>(std::exchange(source.owed, 0))});
    link.connection().flush();
  }

  [[nodiscard]] bool has_unread_rings() const {
    return std::ranges::any_of(
        sources_, [](const Source& source) { return source.tails && source.tails->is_behind(); });
  }

  void on_turn() {
    for (Source& source : sources_) {
      if (source.tails && source.tails->is_behind() && queue_.empty()) source.tails->read();
    }
    // Over a one-sided link it first fetches what lies before the rings, as far as it may read
    // ahead. From then on it does not need the broker to read what is committed.
    if (!is_ready_ && status_ && !cursors_.empty() && unstarted_ == 0 &&
        (unprimed_ == 0 || queue_.cost() >= read_ahead_)) {
      is_ready_ = has_news_ = true;
    }
    if (std::exchange(has_news_, false) || (status_ && !queue_.empty())) changed_.notify();
  }

  void trim_if_idle() {
    if (std::exchange(has_received_, false)) return trim_.start(kTrimAfter);
    if (!queue_.empty() || !pool_.trim()) return trim_.start(kTrimAfter);
    queue_.trim();
  }

  // Subscribing

  void on_routes() override {
    const std::size_t known = cursors_.size();
    const std::size_t partitions = links_.layout().partitions.size();
    if (known == 0) {
      if (const auto valid = check_starts(options_, topic_, partitions); !valid)
        return end_now(valid.error());
    }
    cursors_.resize(partitions, {.is_read = options_.partitions.empty()});
    for (const std::uint32_t partition : options_.partitions) cursors_[partition].is_read = true;
    for (auto partition = static_cast<std::uint32_t>(known); partition < partitions; ++partition) {
      Cursor& cursor = cursors_[partition];
      if (!cursor.is_read) continue;
      cursor.next = known == 0 ? start_of(options_, partition) : StartPosition::earliest();
      if (cursor.next.kind == StartPosition::Kind::kOffset)
        fix_position(partition, cursor.next.value);
      ++unstarted_;
      ++unprimed_;
      if (options_.paused) redirect(partition, std::nullopt);
    }
    while (!early_.empty() && early_.begin()->first < partitions) {
      const auto call = early_.extract(early_.begin());
      redirect(call.key(), call.mapped());
    }
    follow_leaders();
  }

  /// Seeks to `offset`, or pauses if there is none.
  void redirect(std::uint32_t partition, std::optional<Offset> offset) {
    if (partition >= cursors_.size()) return (void)early_.insert_or_assign(partition, offset);
    Cursor& cursor = cursors_[partition];
    if (!status_ || ending_ || !cursor.is_read) return;
    cursor.is_paused = !offset;
    cursor.ticks_past_end.reset();
    cursor.is_unreadable = false;
    fix_position(partition, offset.value_or(queue_.position(partition)));
    subscribe(partition, offset ? links_.route(partition) : nullptr);
    if (!offset) {
      set_started(cursor);
      set_primed(cursor);
    }
    turn_.schedule();
  }

  void fix_position(std::uint32_t partition, Offset offset) {
    cursors_[partition].next = StartPosition::at(offset);
    cursors_[partition].last_received = {};
    queue_.seek(partition, offset);
  }

  void follow_leaders() {
    for (std::uint32_t partition = 0; partition < cursors_.size(); ++partition) {
      const Cursor& cursor = cursors_[partition];
      if (!cursor.is_read || cursor.is_paused) continue;
      Peer* const leader = links_.route(partition);
      if (leader == nullptr || leader != cursor.peer || cursor.is_refused)
        subscribe(partition, leader);
    }
  }

  /// Ends the present attempt, and makes another if there is a `leader`.
  void subscribe(std::uint32_t partition, Peer* leader) {
    Cursor& cursor = cursors_[partition];
    leave_ring(partition);
    if (cursor.peer != nullptr && cursor.peer != leader)
      request(*cursor.peer, Message::kUnsubscribe, {partition, cursor.attempt}, {});
    if (std::exchange(cursor.peer, leader) != leader) cursor.ticks_past_end.reset();
    cursor.is_started = cursor.is_refused = false;
    if (!tick_.running()) tick_.start(kPatienceTick);
    if (leader == nullptr) return;
    request(*leader, Message::kSubscribe, {partition, ++cursor.attempt, cursor.next.value},
            {cursor.next.kind, wants_ring(cursor), static_cast<std::uint16_t>(read_ahead_ / kKiB),
             cursor.last_received.epoch, cursor.last_received.offset});
  }

  [[nodiscard]] bool wants_ring(const Cursor& cursor) const {
    return !within_broker_ && !cursor.has_bad_ring && cursor.peer->link()->connection().one_sided();
  }

  void leave_ring(std::uint32_t partition) {
    Cursor& cursor = cursors_[partition];
    if (std::exchange(cursor.is_on_ring, false)) source_of(*cursor.peer).tails->stop(partition);
  }

  void request(Peer& peer, Message type, const Head& head, const Subscription& subscription) {
    const Source& source = source_of(peer);
    if (source.tails) return source.tails->send(type, head, subscription);
    send_message(*peer.link(), type, head, rocketnet::internal::encode(subscription));
  }

  Source& source_of(Peer& peer) {
    if (peer.index() >= sources_.size()) sources_.resize(peer.index() + 1);
    Source& source = sources_[peer.index()];
    if (source.number == 0) source = {&peer, ++connections_, 0, 0, nullptr};
    return source;
  }

  // The brokers' messages

  bool on_message(Peer& peer, Message type, const Head& head, Bytes payload) override {
    Cursor& cursor = cursors_[head.partition];
    Source& source = source_of(peer);
    if (type == Message::kRecords) {
      // A read from the disk may end after the window has filled.
      if (source.uncredited > read_ahead_ + 2 * kMaxBatchBytes) return false;
      source.uncredited += cost_of_records(payload.size());
    }
    if (cursor.peer != &peer || cursor.attempt != head.attempt || cursor.is_refused) {
      if (type != Message::kRecords) return true;
      source.owed += cost_of_records(payload.size());
      send_credit(source);
      return true;
    }
    if (type == Message::kRefused) {
      on_refused(head.partition, decode_refusal(head, payload));
      return true;
    }
    if (!cursor.is_started) return type == Message::kStarted && on_started(head);
    if (cursor.is_on_ring) {
      if (type == Message::kWake) source.tails->on_wake(head);
      return type == Message::kWake;
    }
    if (type == Message::kRecords) return on_records(source, head, payload);
    if (type != Message::kCaughtUp && type != Message::kTail) return false;
    if (type == Message::kTail && head.offset != cursor.next.value) return false;
    cursor.is_unreadable = false;
    set_primed(cursor);
    if (type == Message::kCaughtUp) return true;
    TailReader::Owner& owner = *this;
    if (!source.tails) source.tails = std::make_unique<TailReader>(worker_, *peer.link(), owner);
    cursor.is_on_ring = true;
    return source.tails->start(head, payload);
  }

  bool on_started(const Head& head) {
    Cursor& cursor = cursors_[head.partition];
    if (head.offset < 0) return false;
    if (cursor.next.kind != StartPosition::Kind::kOffset) fix_position(head.partition, head.offset);
    cursor.is_started = true;
    cursor.ticks_past_end.reset();
    cursor.known_end = head.committed;
    set_started(cursor);
    if (!cursor.is_unreadable) cursor.troubled_ticks = 0;
    if (!wants_ring(cursor)) set_primed(cursor);
    turn_.schedule();
    return head.offset == cursor.next.value;
  }

  void set_started(Cursor& cursor) {
    if (!std::exchange(cursor.has_ever_started, true)) --unstarted_;
  }

  void set_primed(Cursor& cursor) {
    if (!std::exchange(cursor.is_primed, true)) --unprimed_;
    turn_.schedule();
  }

  bool on_records(const Source& source, const Head& head, Bytes payload) {
    Cursor& cursor = cursors_[head.partition];
    if (head.offset < cursor.next.value || head.value < head.offset) return false;
    BlockPool::Block block = take_block(payload.size());
    rocketnet::internal::put_bytes(block.bytes().data(), payload);
    const Bytes batches = block.bytes().first(payload.size());
    const std::optional<BatchesEnd> end = check_batches(batches, head.offset);
    if (!end || end->offset > head.value) {
      cursor.is_unreadable = true;
      source.peer->drop({Errc::kLost, "the broker sent a damaged batch"});
      return true;
    }
    if (head.offset > cursor.next.value) {
      skipped_ += static_cast<std::uint64_t>(head.offset - cursor.next.value);
      rocketnet::log(rocketnet::LogLevel::kWarning,
                     fmt::format("offsets {} to {} of partition {} of {} were deleted before they "
                                 "were read",
                                 cursor.next.value, head.offset - 1, head.partition,
                                 rocketnet::quote(topic_)));
    }
    cursor.known_end = head.committed;
    receive({head.partition, std::move(block), batches, head.value, source.number}, *end);
    return true;
  }

  void receive(RecordQueue::Chunk chunk, BatchesEnd end) {
    Cursor& cursor = cursors_[chunk.partition];
    if (end.epoch >= 0) cursor.last_received = end;
    cursor.next.value = chunk.end_offset;
    cursor.is_unreadable = false;
    queue_.push(std::move(chunk));
    retry_delay_.reset();
    turn_.schedule();
  }

  void on_refused(std::uint32_t partition, const Refusal& why) {
    Cursor& cursor = cursors_[partition];
    const bool is_unreadable = why.code == Code::kCorruptMessage || why.code == Code::kStorageError;
    if (why.code == kReadRecordsAreLost) return on_failed({Errc::kLost, to_error(why).message()});
    if (why.code == Code::kOffsetOutOfRange && links_.is_cluster()) {
      // The other brokers get time to name a later leader.
      cursor.ticks_past_end = cursor.ticks_past_end.value_or(0);
      if (*cursor.ticks_past_end >= 2) return on_failed(to_error(why));
      links_.ask_around();
    } else if (!is_retriable(why.code) && !is_unreadable &&
               why.code != Code::kUnknownTopicOrPartition) {
      // A broker may not have heard of a new partition yet, and a deletion shows in the layout.
      return on_failed(to_error(why));
    }
    links_.set_hindrance(to_error(why));
    leave_ring(partition);
    cursor.is_refused = true;
    cursor.is_started = false;
    cursor.is_unreadable = is_unreadable;
    if (is_unreadable) set_primed(cursor);
    if (!retry_.running()) retry_.start(retry_delay_.next(kLongestRetryDelay));
    if (!tick_.running()) tick_.start(kPatienceTick);
  }

  void on_lost(Peer& peer) override {
    for (Cursor& cursor : cursors_) {
      if (cursor.peer != &peer) continue;
      cursor.peer = nullptr;
      cursor.is_started = cursor.is_on_ring = false;
      if (!tick_.running()) tick_.start(kPatienceTick);
    }
    if (peer.index() < sources_.size()) sources_[peer.index()] = {};
  }

  void on_completed(Peer& peer) override {
    if (peer.index() < sources_.size() && sources_[peer.index()].tails)
      sources_[peer.index()].tails->on_completed();
  }

  // The rings

  [[nodiscard]] bool wants_more(std::size_t reading_bytes) const override {
    return queue_.cost() + reading_bytes < read_ahead_;
  }

  [[nodiscard]] bool is_waiting() const override { return is_waiting_; }

  BlockPool::Block take_block(std::size_t bytes) override {
    has_received_ = trim_.running();
    if (!has_received_) trim_.start(kTrimAfter);
    BlockPool::Block block = pool_.take(bytes, bytes);
    return block ? std::move(block) : BlockPool::Block(bytes);
  }

  void on_batches(std::uint32_t partition, BlockPool::Block block, std::size_t bytes) override {
    Cursor& cursor = cursors_[partition];
    const Bytes batches = block.bytes().first(bytes);
    if (const auto end = check_batches(batches, cursor.next.value))
      return receive({partition, std::move(block), batches, end->offset}, *end);
    cursor.has_bad_ring = true;
    on_overrun(partition);
  }

  void on_overrun(std::uint32_t partition) override {
    subscribe(partition, cursors_[partition].peer);
  }

  // Giving up

  void on_tick() {
    unsigned longest = 0;
    for (Cursor& cursor : cursors_) {
      const bool is_troubled =
          cursor.is_read && !cursor.is_paused && (!cursor.is_started || cursor.is_unreadable);
      cursor.troubled_ticks = is_troubled ? cursor.troubled_ticks + 1 : 0;
      if (cursor.ticks_past_end) ++*cursor.ticks_past_end;
      longest = std::max(longest, cursor.troubled_ticks);
      const Duration patience =
          std::min(links_.setup().give_up_after,
                   cursor.is_unreadable ? kPatienceWithDamage : Duration::max());
      // The first tick may come at any moment after the trouble began.
      if (cursor.troubled_ticks > 1 && (cursor.troubled_ticks - 1) * kPatienceTick >= patience)
        return on_failed(links_.out_of_patience());
    }
    if (longest == 0) return links_.set_hindrance({});
    if (longest > 1) links_.ask_around();
    tick_.start(kPatienceTick);
  }

  /// The records that have arrived are good, so they are offered first.
  void on_failed(const Error& why) override {
    if (queue_.empty() || !is_ready_) return end_now(why);
    disconnect();
    ending_ = why;
    turn_.schedule();
  }

  void end_now(const Error& why) {
    disconnect();
    status_ = fail(why);
    has_news_ = true;
    turn_.schedule();
  }

  void disconnect() {
    left_rings_unread_ = left_rings_unread_ || has_unread_rings();
    links_.close();
    sources_.clear();
    retry_.cancel();
    tick_.cancel();
  }

  Worker& worker_;
  const Options options_;
  const std::string topic_;
  const bool within_broker_;
  const std::size_t read_ahead_;
  Result<void> status_;
  std::optional<Error> ending_;  ///< What `status_` becomes once the queue is empty.
  bool is_ready_ = false;
  bool is_waiting_ = true;
  std::uint64_t skipped_ = 0;

  /// Blocks are rounded up to a power of two.
  BlockPool pool_{2 * kMaxReadAheadBytes};
  RecordQueue queue_;
  std::vector<Cursor> cursors_;
  /// Calls of `redirect` for partitions that it has not heard of.
  std::map<std::uint32_t, std::optional<Offset>> early_;
  bool left_rings_unread_ = false;
  std::size_t unstarted_ = 0;
  std::size_t unprimed_ = 0;
  std::vector<Source> sources_;  ///< By `Peer::index`.
  std::uint64_t connections_ = 0;

  RetryDelay retry_delay_;
  rocketnet::Timer retry_;
  rocketnet::Timer tick_;
  bool has_received_ = false;
  rocketnet::Timer trim_;
  bool has_news_ = false;
  Signal changed_;
  SharedDeferred turn_;
  rocketnet::internal::ByteBudget link_budget_{kGiB};
  TopicLinks links_;  ///< Last, so that its connections end before the memory that they use.
};

}  // namespace

std::unique_ptr<ConsumerEngine> ConsumerEngine::open(Worker& worker, ClientSetup setup,
                                                     std::string topic, const Options& options) {
  return std::make_unique<FollowingConsumer>(worker, std::move(setup), std::move(topic), options);
}

}  // namespace rbmq::internal::native
