#include <fmt/core.h>

#include <bit>
#include <list>

#include "rbmq/native/block_pool.h"
#include "rbmq/native/shared_deferred.h"
#include "rbmq/native/topic_links.h"
#include "rbmq/records/batch_builder.h"

namespace rbmq::internal::native {
namespace {

/// A window of these keeps the broker's disk busy while it syncs.
constexpr std::size_t kFullBatchBytes = kMiB;
/// A batch that is not full leaves only while fewer are in flight. So a light load waits for
/// nothing, and a heavy one gathers records for as long as the broker takes.
constexpr std::size_t kEarlyBatches = 3;
constexpr unsigned kIdleTicksBeforeTrim = 10;

class BatchingProducer final : public ProducerEngine, private TopicLinks::Owner {
 public:
  BatchingProducer(Worker& worker, ClientSetup setup, std::string topic, const Options& options)
      : worker_(worker),
        options_(options),
        producer_id_(static_cast<std::int64_t>(worker.random_seed() >> 1)),
        pool_(options.buffer_bytes),
        retry_delay_(worker),
        retry_(worker, [this] { resume(); }),
        tick_(worker, [this] { on_tick(); }),
        turn_(worker, [this] { on_turn(); }),
        links_(worker, std::move(setup), std::move(topic), rocketnet::Right::kWrite, nullptr,
               *this) {}

  [[nodiscard]] bool ready() const override { return !lanes_.empty(); }

  Result<std::uint64_t> send(const Record& record) override {
    return send(record, time_of_day(worker_));
  }

  Result<std::uint64_t> send(const Record& record, Millis now) override {
    if (!takes_records_ || (needs_keys_ && !record.key)) [[unlikely]] {
      return fail(why_not_taken());
    }
    current_ = choose(record);
    Batch* const batch = lanes_[current_].open.get();
    if (batch == nullptr || !batch->writer.add(record, now)) [[unlikely]] {
      if (auto added = add_to_new_batch(record, now); !added) return fail(added.error());
    }
    return commit();
  }

  Result<MutableBytes> borrow(const Record& rest, std::size_t value_bytes, Millis now) override {
    if (!takes_records_ || (needs_keys_ && !rest.key)) return fail(why_not_taken());
    if (value_bytes > kMaxBatchBytes) return fail(too_large(value_bytes));
    Record record = rest;
    record.value = Bytes(static_cast<const std::byte*>(nullptr), value_bytes);
    current_ = choose(record);
    if (!add_to_open_batch(record, now)) {
      if (auto added = add_to_new_batch(record, now); !added) return fail(added.error());
    }
    return lanes_[current_].open->writer.last_value();
  }

  std::uint64_t commit() override {
    ++taken_;
    if (options_.on_committed) {
      std::vector<Run>& runs = lanes_[current_].open->runs;
      if (runs.empty() || runs.back().first + runs.back().count != taken_)
        runs.push_back({taken_, 0});
      ++runs.back().count;
    }
    return taken_;
  }

  void abandon() override {
    std::shared_ptr<Batch>& batch = lanes_[current_].open;
    if (batch->writer.count() > 1) {
      batch->writer = before_last_record_;
      return;
    }
    forget(*batch);
    batch.reset();
  }

  void transmit() override {
    std::swap(due_, being_served_);
    for (const std::uint32_t partition : being_served_) {
      if (status_) serve(partition);
    }
    being_served_.clear();
    for (Peer* const peer : unflushed_) {
      if (peer->link() != nullptr) peer->link()->connection().flush();
    }
    unflushed_.clear();
  }

  [[nodiscard]] std::uint64_t taken() const override { return taken_; }
  [[nodiscard]] std::uint64_t committed() const override {
    return first_numbers_.empty() ? taken_ : first_numbers_.front() - 1;
  }
  [[nodiscard]] const Result<void>& status() const override { return status_; }
  [[nodiscard]] Error hindrance() const override { return links_.hindrance(); }
  Signal& changed() override { return changed_; }

 private:
  using Peer = TopicLinks::Peer;

  /// Records of one batch with consecutive numbers.
  struct Run {
    std::uint64_t first = 0;
    std::uint64_t count = 0;
  };

  struct Batch {
    BlockPool::Block block;
    BatchWriter writer;
    Bytes sealed;
    std::list<std::uint64_t>::iterator first_number;
    std::vector<Run> runs;
  };

  /// One partition's batches.
  struct Lane {
    std::shared_ptr<Batch> open;
    rocketnet::internal::Queue<std::shared_ptr<Batch>> sealed;
    std::size_t in_flight = 0;  ///< The first of `sealed`, which this attempt has sent.
    Peer* peer = nullptr;       ///< That of this attempt, if one is under way.
    std::uint32_t attempt = 0;
    std::int32_t sequence = 0;  ///< Of the first record that is not sealed.
    bool is_listed = false;     ///< In `due_` or in `awaiting_room_`.
    bool is_refused = false;
    /// After a refusal it sends one batch alone, since the rest would probably be sent in vain.
    bool is_probing = false;
  };

  // Taking records

  [[nodiscard]] Error why_not_taken() const {
    if (!status_) return status_.error();
    if (!ready()) return {Errc::kWouldBlock, "the topic has not been found yet"};
    return {Errc::kInvalidArgument, "the topic is compacted, so each record needs a key"};
  }

  [[nodiscard]] Error too_large(std::size_t bytes) const {
    return {Errc::kTooLarge,
            fmt::format("a record of {} bytes does not fit in the topic's limit of {}, which "
                        "includes about 70 for its batch; raise its max.message.bytes",
                        bytes, links_.layout().max_batch_bytes)};
  }

  [[nodiscard]] std::uint32_t choose(const Record& record) const {
    if (!record.key || lanes_.size() == 1) return sticky_;
    return partition_of(*record.key, static_cast<std::uint32_t>(lanes_.size()));
  }

  /// Records with no key fill one batch at a time. They avoid partitions that are held up.
  void move_sticky() {
    constexpr unsigned kMaxTries = 8;
    for (unsigned i = 0; i < kMaxTries; ++i) {
      sticky_ = static_cast<std::uint32_t>((sticky_ + 1) % lanes_.size());
      const Lane& lane = lanes_[sticky_];
      if (lane.sealed.size() == lane.in_flight && !lane.is_refused &&
          links_.layout().partitions[sticky_].leader != kNoBroker) {
        return;
      }
    }
  }

  [[nodiscard]] bool add_to_open_batch(const Record& record, Millis now) {
    Batch* const batch = lanes_[current_].open.get();
    if (batch == nullptr) return false;
    before_last_record_ = batch->writer;
    return batch->writer.add(record, now);
  }

  /// For a record that the batch of `current_` has no room for. It may move `current_`.
  [[gnu::noinline]] Result<void> add_to_new_batch(const Record& record, Millis now) {
    constexpr std::size_t kMostOverestimated = 32;
    const std::size_t limit = links_.layout().max_batch_bytes;
    const std::size_t bound = max_record_bytes(record);
    const auto refuse_size = [&] {
      return fail(too_large(record.key.value_or(Bytes()).size() + record.text().size()));
    };
    if (kBatchHeaderBytes + bound > limit + kMostOverestimated) return refuse_size();
    seal(current_);
    if (!record.key) {
      current_ = sticky_;
      if (add_to_open_batch(record, now)) return {};
      seal(current_);
      sticky_ = current_;
    }
    BlockPool::Block block = take_block(std::min(kBatchHeaderBytes + bound, limit), record);
    if (!block) {
      is_short_of_memory_ = true;
      return fail(Errc::kWouldBlock, "the producer's buffer is full");
    }
    BatchWriter writer(block.bytes().first(std::min(block.bytes().size(), limit)));
    if (!writer.add(record, now)) return refuse_size();
    has_oversized_ = has_oversized_ || block.is_on_heap();
    lanes_[current_].open = std::make_shared<Batch>(Batch{
        std::move(block), writer, {}, first_numbers_.insert(first_numbers_.end(), taken_ + 1), {}});
    make_due(current_);
    if (!tick_.running()) tick_.start(kPatienceTick);
    return {};
  }

  [[nodiscard]] BlockPool::Block take_block(std::size_t needed, const Record& record) {
    if (needed > pool_.largest_block())
      return has_oversized_ ? BlockPool::Block() : BlockPool::Block(needed);
    // Keyed records keep a batch open in every partition, and all of those must fit.
    const std::size_t shares = std::max<std::size_t>(8, record.key ? 4 * lanes_.size() : 0);
    const std::size_t wanted = std::min(
        {kFullBatchBytes, links_.layout().max_batch_bytes, options_.buffer_bytes / shares});
    return pool_.take(needed, std::bit_floor(wanted));
  }

  void seal(std::uint32_t partition) {
    Lane& lane = lanes_[partition];
    if (!lane.open) return;
    Batch& batch = *lane.open;
    batch.sealed =
        batch.writer.finish({producer_id_, 0, lane.sequence}, options_.compression, scratch_);
    batch.block.shrink(batch.sealed.size());
    lane.sequence = sequence_after(lane.sequence, batch.writer.count());
    lane.sealed.push(std::exchange(lane.open, nullptr));
    if (partition == sticky_ && !options_.keeps_order) move_sticky();
    make_due(partition);
  }

  void forget(const Batch& batch) {
    first_numbers_.erase(batch.first_number);
    if (batch.block.is_on_heap()) has_oversized_ = false;
  }

  // Sending

  void make_due(std::uint32_t partition) {
    if (std::exchange(lanes_[partition].is_listed, true)) return;
    due_.push_back(partition);
    turn_.schedule();
  }

  /// The lane stays listed meanwhile, so that sealing its batch does not make it due again.
  void serve(std::uint32_t partition) {
    Lane& lane = lanes_[partition];
    if (!lane.is_refused && lane.peer == nullptr && (lane.open || !lane.sealed.empty())) {
      lane.peer = links_.route(partition);
      lane.attempt += lane.peer != nullptr ? 1 : 0;
    }
    while (!lane.is_refused && lane.peer != nullptr &&
           lane.in_flight < (lane.is_probing ? 1 : kBatchesInFlight)) {
      const bool has_sealed = lane.in_flight < lane.sealed.size();
      if (!has_sealed && (!lane.open || lane.in_flight >= kEarlyBatches)) break;
      MessageLink& link = *lane.peer->link();
      const std::size_t bytes =
          has_sealed ? lane.sealed[lane.in_flight]->sealed.size() : lane.open->writer.bytes();
      if (!link.ask_for_room(bytes)) return awaiting_room_.push_back(partition);
      if (!has_sealed) seal(partition);
      const std::shared_ptr<Batch>& batch = lane.sealed[lane.in_flight++];
      send_message(link, Message::kProduce, {partition, lane.attempt}, batch->sealed, batch);
      // A connection that holds much refuses a one-sided write, and the next batch would be copied.
      if (batch->sealed.size() >= kFullBatchBytes / 8) {
        link.connection().flush();
      } else if (std::ranges::find(unflushed_, lane.peer) == unflushed_.end()) {
        unflushed_.push_back(lane.peer);
      }
    }
    lane.is_listed = false;
  }

  /// The next attempt starts again from the oldest batch, and the log drops those that it has.
  void end_attempt(std::uint32_t partition) {
    Lane& lane = lanes_[partition];
    lane.peer = nullptr;
    lane.in_flight = 0;
    lane.is_refused = false;
    if (lane.open || !lane.sealed.empty()) make_due(partition);
  }

  void resume() {
    for (const std::uint32_t partition : std::exchange(refused_, {})) {
      if (lanes_[partition].is_refused) end_attempt(partition);
    }
  }

  void retry_awaiting_room() {
    due_.insert(due_.end(), awaiting_room_.begin(), awaiting_room_.end());
    awaiting_room_.clear();
    turn_.schedule();
  }

  void on_turn() {
    transmit();
    if (!std::exchange(has_news_, false)) return;
    is_short_of_memory_ = false;
    changed_.notify();
  }

  void announce() {
    has_news_ = true;
    turn_.schedule();
  }

  // The brokers

  void on_routes() override {
    const Layout& layout = links_.layout();
    if (layout.is_internal)
      return on_failed({Errc::kInvalidArgument, "only the brokers write to an internal topic"});
    if (lanes_.empty()) {
      sticky_ = static_cast<std::uint32_t>(options_.order_seed.value_or(worker_.random_seed()) %
                                           layout.partitions.size());
      takes_records_ = true;
      announce();
    }
    needs_keys_ = layout.needs_keys;
    lanes_.resize(layout.partitions.size());
    for (std::uint32_t partition = 0; partition < lanes_.size(); ++partition) {
      Lane& lane = lanes_[partition];
      Peer* const former = lane.peer;
      if (former != nullptr && former == links_.route(partition)) continue;
      // A former leader that has stopped reading would keep these blocks for ever.
      bool is_held = false;
      for (std::size_t i = 0; i < lane.in_flight; ++i) is_held |= lane.sealed[i].use_count() > 1;
      end_attempt(partition);
      if (is_held) former->drop({Errc::kClosed, "the partition has another leader"});
    }
    retry_awaiting_room();
    resume();
  }

  bool on_message(Peer& peer, Message type, const Head& head, Bytes payload) override {
    if (type == Message::kRoom) {
      resume();
      return true;
    }
    if (type != Message::kCommitted && type != Message::kRefused) return false;
    Lane& lane = lanes_[head.partition];
    if (lane.peer != &peer || lane.attempt != head.attempt) return true;
    if (type == Message::kRefused) {
      on_refused(head.partition, decode_refusal(head, payload));
      return true;
    }
    if (lane.in_flight == 0 || head.offset < 0 || head.offset > INT64_MAX / 2) return false;
    on_committed(head.partition, head.offset);
    return true;
  }

  void on_committed(std::uint32_t partition, Offset offset) {
    Lane& lane = lanes_[partition];
    const std::shared_ptr<Batch> batch = lane.sealed.pop();
    --lane.in_flight;
    forget(*batch);
    if (!lane.is_refused) {
      lane.is_probing = false;
      retry_delay_.reset();
    }
    if (lane.open || lane.in_flight < lane.sealed.size()) make_due(partition);
    if (first_numbers_.empty()) links_.set_hindrance({});
    announce();
    for (const Run& run : batch->runs) {
      options_.on_committed({run.first, run.count, partition, offset});
      offset += static_cast<Offset>(run.count);
    }
  }

  void on_refused(std::uint32_t partition, const Refusal& why) {
    // A broker may not have heard of a new partition yet, and a deletion shows in the layout.
    if (!is_retriable(why.code) && why.code != Code::kUnknownTopicOrPartition)
      return on_failed(to_error(why));
    links_.set_hindrance(to_error(why));
    Lane& lane = lanes_[partition];
    lane.is_probing = true;
    if (!std::exchange(lane.is_refused, true)) refused_.push_back(partition);
    if (why.code != kDiskIsBehind && !retry_.running())
      retry_.start(retry_delay_.next(kLongestRetryDelay));
  }

  void on_lost(Peer& peer) override {
    for (std::uint32_t partition = 0; partition < lanes_.size(); ++partition) {
      if (lanes_[partition].peer == &peer) end_attempt(partition);
    }
    retry_awaiting_room();
    announce();
  }

  void on_room(Peer& /*peer*/) override { retry_awaiting_room(); }

  /// A link may let go of a block only after its batch is committed.
  void on_completed(Peer& /*peer*/) override {
    if (is_short_of_memory_) announce();
  }

  void on_failed(const Error& why) override {
    if (!status_) return;
    status_ = fail(why);
    takes_records_ = false;
    links_.close();
    tick_.cancel();
    retry_.cancel();
    // `first_numbers_` stays, so that `committed` does.
    for (Lane& lane : lanes_) lane = {};
    pool_.trim();
    announce();
  }

  void on_tick() {
    const bool is_idle = first_numbers_.empty();
    const bool was_idle = std::exchange(idle_at_tick_, is_idle);
    const bool moved = std::exchange(committed_at_tick_, committed()) != committed();
    quiet_ticks_ = moved || is_idle != was_idle ? 0 : quiet_ticks_ + 1;
    if (is_idle && quiet_ticks_ >= kIdleTicksBeforeTrim && pool_.trim()) {
      scratch_ = {};
      return;
    }
    if (!is_idle && quiet_ticks_ > 0) {
      if (quiet_ticks_ * kPatienceTick >= links_.setup().give_up_after)
        return on_failed(links_.out_of_patience());
      links_.ask_around();
      resume();
    }
    tick_.start(kPatienceTick);
  }

  Worker& worker_;
  const Options options_;
  const std::int64_t producer_id_;
  Result<void> status_;
  bool takes_records_ = false;
  bool needs_keys_ = false;

  BlockPool pool_;
  bool has_oversized_ = false;  ///< A batch that is too large for the pool is on the heap.
  bool is_short_of_memory_ = false;
  ByteQueue scratch_;
  std::vector<Lane> lanes_;
  std::uint32_t sticky_ = 0;   ///< The partition for records with no key.
  std::uint32_t current_ = 0;  ///< That of the last record.
  BatchWriter before_last_record_;
  std::uint64_t taken_ = 0;
  std::list<std::uint64_t> first_numbers_;  ///< Of each batch that is not committed, in order.

  std::vector<std::uint32_t> due_;
  std::vector<std::uint32_t> being_served_;
  std::vector<std::uint32_t> awaiting_room_;
  std::vector<std::uint32_t> refused_;
  std::vector<Peer*> unflushed_;
  RetryDelay retry_delay_;
  rocketnet::Timer retry_;

  std::uint64_t committed_at_tick_ = 0;
  bool idle_at_tick_ = true;
  unsigned quiet_ticks_ = 0;
  rocketnet::Timer tick_;

  bool has_news_ = false;
  Signal changed_;
  SharedDeferred turn_;
  TopicLinks links_;  ///< Last, so that its connections end before the memory that they use.
};

}  // namespace

std::unique_ptr<ProducerEngine> ProducerEngine::open(Worker& worker, ClientSetup setup,
                                                     std::string topic, const Options& options) {
  return std::make_unique<BatchingProducer>(worker, std::move(setup), std::move(topic), options);
}

}  // namespace rbmq::internal::native
