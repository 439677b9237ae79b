#pragma once

#include <deque>
#include <unordered_map>
#include <vector>

#include "rbmq/native/block_pool.h"
#include "rbmq/native/protocol.h"

namespace rbmq::internal::native {

/// Follows the tails that one broker has exposed to a consumer, by one-sided reads. It belongs to
/// the link's worker. It must outlast the link, and is not used once that has ended.
class TailReader {
 public:
  /// Its calls may `stop` and `send`, but must not destroy the reader or its link.
  class Owner {
   public:
    virtual ~Owner() = default;

    /// Whether it wants more, beyond the `reading_bytes` that are on their way.
    [[nodiscard]] virtual bool wants_more(std::size_t reading_bytes) const = 0;
    /// Whether it must hear of new batches without calling `read`.
    [[nodiscard]] virtual bool is_waiting() const = 0;
    [[nodiscard]] virtual BlockPool::Block take_block(std::size_t bytes) = 0;
    /// The first `bytes` of `block` are a copy of the ring's next batches.
    virtual void on_batches(std::uint32_t partition, BlockPool::Block block, std::size_t bytes) = 0;
    /// The ring no longer has the next batch.
    virtual void on_overrun(std::uint32_t partition) = 0;
  };

  TailReader(Worker& worker, MessageLink& link, Owner& owner);

  /// Starts on the ring of a kTail. Returns false if that is malformed.
  [[nodiscard]] bool start(const Head& head, Bytes payload);
  void stop(std::uint32_t partition) { tails_.erase(partition); }
  /// Sends a kSubscribe or kUnsubscribe, once the reads before it are done. It could overtake them,
  /// and make the broker revoke their ring.
  void send(Message type, const Head& head, const Subscription& subscription);

  /// Looks for new batches in each ring.
  void read();
  /// Whether it has left batches unread because the owner wanted no more.
  [[nodiscard]] bool is_behind() const { return is_behind_; }

  void on_wake(const Head& head);
  void on_completed();

 private:
  struct Tail {
    std::uint32_t partition = 0;
    std::uint32_t attempt = 0;
    rocketnet::RemoteRegion region{};
    std::uint64_t position = 0;
    bool is_reading = false;
    bool is_listed = false;  ///< In `idle_`.
    bool awaits_wake = false;
    bool has_grown = false;  ///< Since it last caught up.
    Time polls_until{};
  };

  /// What is to be done once the operations up to `ticket` are complete.
  struct Step {
    enum class Kind : std::uint8_t { kWord, kBatches, kFloor, kRequest };

    Kind kind = Kind::kWord;
    Head head{};
    rocketnet::Ticket ticket = 0;
    BlockPool::Block block{};
    std::size_t bytes = 0;
    // Reads land in these two.
    std::uint64_t word = 0;
    std::uint64_t floor = 0;
    Message request{};
    Subscription subscription{};
  };

  [[nodiscard]] Tail* find(const Head& head);
  [[nodiscard]] Step& add_step(Step::Kind kind, const Tail& tail);
  void post(Tail& tail, std::span<const rocketnet::Op> reads);
  void finish(Step step);
  void advance(Tail& tail, TailWord word);
  void on_caught_up(Tail& tail, std::uint64_t readers);
  void set_idle(Tail& tail);
  void read_after(Duration delay);

  Worker& worker_;
  MessageLink& link_;
  Owner& owner_;
  std::unordered_map<std::uint32_t, Tail> tails_;
  std::vector<std::uint32_t> idle_;
  std::vector<std::uint32_t> being_read_;
  std::deque<Step> steps_;  ///< Its elements never move.
  std::size_t reading_bytes_ = 0;
  bool is_behind_ = false;
  Duration read_delay_{};
  rocketnet::Timer next_read_;
};

}  // namespace rbmq::internal::native
