#pragma once

#include <memory>
#include <thread>

#include "core/output_state.h"
#include "core/ring_sizer.h"
#include "core/ring_store.h"

namespace rocketbufs::internal {

inline constexpr rocketnet::Literal kNoSuchBuffer =
    "there is no such buffer; call create_buffer first";
inline constexpr rocketnet::Literal kBufferSuspended = "a buffer is suspended";

/// A buffer that the application fills. When run as a job, it runs the room and delivery callbacks.
class OutputBuffer final : public LoopJob {
 public:
  enum class State : std::uint8_t { kOpen, kSuspended, kDestroyed };

  /// Errors: kInvalidArgument, kNoMemory, kLimit.
  [[nodiscard]] static Result<std::shared_ptr<OutputBuffer>> create(
      std::shared_ptr<WorkerLoop> loop, std::shared_ptr<OutputState> output,
      std::shared_ptr<RingStore> store, bid_t bid, RingSize size, const BufferOptions& options);

  OutputBuffer(std::shared_ptr<WorkerLoop> loop, std::shared_ptr<OutputState> output,
               std::shared_ptr<RingStore> store, bid_t bid, RingSize size);

  [[nodiscard]] const std::shared_ptr<Source>& source() const { return source_; }

  /// Checks the subscribers' progress and the ring's size, and lends a segment if there is room.
  /// Errors: kWouldBlock, kTooLarge, kNoMemory, kLimit (suspended), kNotFound (destroyed).
  [[nodiscard]] buf_segment try_lend(std::size_t bytes);

  /// Keeps a destroyed buffer alive until its last delivery callback has run.
  void retire();

  // The remaining methods need `OutputState::buffers_lock` held.

  /// Whether `lend` may be called, judging by the room that `try_lend` last found.
  [[nodiscard]] bool has_known_room(std::size_t bytes) const {
    const StreamPosition head = source_->head();
    return state_ == State::kOpen && borrower_ == std::thread::id() && head.seq < known_end_.seq &&
           bytes <= known_end_.byte - head.byte;
  }

  [[nodiscard]] buf_segment lend(std::size_t bytes) {
    const std::uint64_t position = source_->head().byte;
    if (source_->overwrites()) source_->claim(position + bytes);
    borrower_ = std::this_thread::get_id();
    loan_ = {next_, bytes};
    return make_segment(bid_, position, loan_);
  }

  [[nodiscard]] bool is_on_loan(const buf_segment& segment, std::size_t bytes) const {
    return loan_.data() != nullptr && segment.data() == loan_.data() && bytes <= loan_.size() &&
           segment.position == source_->head().byte;
  }

  void end_loan() {
    borrower_ = {};
    loan_ = {};
  }

  void deliver(std::size_t bytes, void* context) {
    if (output_->stats->confirm_writes.load(std::memory_order_relaxed)) {
      contexts_.push({source_->head().seq, context});
    }
    source_->append_and_publish(bytes);
    next_ += bytes;
    if (next_ >= lap_end_) next_ -= source_->ring()->bytes;
    if (!contexts_.empty()) schedule();
  }

  void set_state(State state);

  /// Whether nothing is on loan, and `delivered` is still the count of its deliveries.
  [[nodiscard]] bool is_idle(std::uint64_t delivered) const {
    return borrower_ == std::thread::id() && source_->head().seq == delivered;
  }
  /// Returns how long successive calls have seen the count of deliveries stay at `delivered`.
  [[nodiscard]] Duration idle_time(std::uint64_t delivered, Clock::time_point now) {
    if (std::exchange(last_count_, delivered) != delivered) idle_since_ = now;
    return now - idle_since_;
  }

  /// Whether another thread has been refused because of a loan since the last call.
  [[nodiscard]] bool take_contention() { return std::exchange(has_contender_, false); }

 private:
  struct DeliveryContext {
    std::uint64_t seq = 0;
    void* value = nullptr;
  };

  void run() override;
  bool tick() override;

  [[nodiscard]] Result<bool> find_room(std::size_t bytes);
  [[nodiscard]] Result<bool> replace_ring(std::size_t bytes);
  void use_ring(SharedRing ring, bool overwrite);

  const std::shared_ptr<OutputState> output_;
  const std::shared_ptr<RingStore> store_;
  const bid_t bid_;
  const RingSize size_;
  std::shared_ptr<Source> source_;
  std::atomic<bool> room_callback_due_ = false;  ///< A loan was refused, so a room callback is due.
  State state_ = State::kOpen;
  std::optional<std::uint64_t> last_count_;
  Clock::time_point idle_since_{};

  /// The thread that has the loan. It alone may use the source's writer side and the fields below.
  std::thread::id borrower_;
  bool has_contender_ = false;
  MutableBytes loan_;
  std::byte* next_ = nullptr;
  std::byte* lap_end_ = nullptr;
  StreamPosition known_end_;
  Queue<DeliveryContext> contexts_;
  std::shared_ptr<LoopJob> self_until_reported_;

  RingSizer sizer_;
  std::uint64_t traffic_from_ = 0;
  bool outgrown_ = false;
  bool renewal_due_ = false;
};

}  // namespace rocketbufs::internal
