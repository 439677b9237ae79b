#pragma once

#include <cstdint>
#include <vector>

#include "base/queue.h"
#include "transport/rdma/queue_pair.h"

namespace rocketnet::internal {

/// Set in the low half of a receive's id. A send has its number there.
inline constexpr std::uint32_t kReceiveTag = 1U << 31;

/// One path's receives. The peer may send only as many notifications as it has been given credits
/// for, and each credit stands for a posted slot, so a sender never finds the receiver unready.
///
/// A busy path borrows slots from its worker, and gives them back as it uses them once it is not.
class ReceiveQueue {
 public:
  /// A SEND, or the immediate of a WRITE.
  struct Arrival {
    bool is_write = false;
    std::uint32_t imm = 0;
    std::uint32_t bytes = 0;
  };

  /// Takes the path's own slots, which must be available. `post` posts them.
  ReceiveQueue(CompletionQueue& shared, QueuePair& pair, CompletionQueue::MemberId id);

  void record(const ibv_wc& completion);
  [[nodiscard]] bool has_arrival() const { return !arrivals_.empty(); }
  /// Takes the oldest. `data` is a SEND's bytes, and is valid until `post`.
  [[nodiscard]] Arrival take(Bytes& data);
  /// How many have been taken, modulo 2^32.
  [[nodiscard]] std::uint32_t taken() const { return taken_; }

  /// The peer has had to wait for credit.
  void note_demand() { in_demand_ = true; }
  /// Posts the slots that are free again, and more if the peer needs them.
  [[nodiscard]] Result<void> post();
  void tick();

  /// Whether the peer must be given its credits even if nothing else is to be sent.
  [[nodiscard]] bool credits_are_due() const { return 2 * owed_ >= slots_; }
  [[nodiscard]] std::uint8_t take_credits() {
    return static_cast<std::uint8_t>(std::exchange(owed_, 0));
  }

  /// Gives every slot back. The queue pair must have been destroyed.
  void release();

 private:
  void resize();
  void set_busy(bool busy);

  CompletionQueue& shared_;
  RegisteredPool& pool_;
  QueuePair& pair_;
  const std::uint64_t request_id_;
  Queue<Buffer> posted_;  ///< In the order of their arrivals.
  std::vector<Buffer> unposted_;
  Queue<Arrival> arrivals_;
  std::uint32_t slots_ = kOwnSlots;
  std::uint32_t taken_ = 0;
  /// The peer starts with credits for the path's own slots.
  std::uint32_t owed_ = 0;
  bool first_post_ = true;
  bool in_demand_ = false;
  bool busy_ = false;
  bool busy_since_tick_ = false;
};

}  // namespace rocketnet::internal
