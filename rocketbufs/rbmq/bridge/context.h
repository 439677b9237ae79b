#pragma once

#include "rbmq/bridge.h"
#include "rbmq/bridge/task_runner.h"

namespace rbmq::internal::bridge {

/// What feeds and members share. It belongs to the first worker.
struct Context {
  Worker& worker;
  TaskRunner& tasks;
  Router& router;
  const native::ClientSetup self;  ///< Its engines never give up.
  const Bridge::Hooks hooks;
  /// How long a client's request may wait for a stored topic.
  const Duration request_timeout;
  std::atomic<std::size_t>& members_with_records;
  bool feeds_are_paused = false;
  bool members_are_stopped = false;
  rocketnet::internal::ByteQueue details{};  ///< Those of the record in hand.
};

/// The pause before an engine that has failed is opened again.
inline constexpr Duration kReopenPause = std::chrono::seconds(1);
/// The records that one feed or member passes on before the others get a turn.
inline constexpr std::size_t kRecordsPerTurn = 2048;

/// A record as a queue takes it, valid until the next call. Empty if no subscriber could hold it.
[[nodiscard]] inline std::optional<QueuedMessage> to_message(Context& context,
                                                             const StoredRecord& record,
                                                             std::string_view topic,
                                                             bool with_details) {
  QueuedMessage message{{}, topic, record.value.value_or(Bytes())};
  if (with_details) message.details = write_details(record, context.details);
  if (message.bytes.size() <= kMaxMessageBytes && message.details.size() <= kMaxDetailBytes)
    return message;
  context.details = {};
  return std::nullopt;
}

/// Something that moves records in turns, each of which is a task. It belongs to the first worker,
/// and is owned by a `shared_ptr`.
class Pump : public std::enable_shared_from_this<Pump> {
 public:
  explicit Pump(Context& context) : context_(context) {}
  Pump(const Pump&) = delete;
  Pump& operator=(const Pump&) = delete;
  virtual ~Pump() {
    if (waiter_) waiter_->cancel();
  }

  /// Asks for a turn.
  void schedule() {
    if (std::exchange(is_due_, true)) return;
    context_.tasks.post([weak = weak_from_this()] {
      const auto pump = weak.lock();
      if (!pump) return;
      pump->is_due_ = false;
      pump->take_turn();
    });
  }
  [[nodiscard]] bool is_held_back() const { return is_held_back_; }

 protected:
  virtual void take_turn() = 0;

  /// For a queue that has no room. Waking it clears `is_held_back_`, and brings a turn.
  [[nodiscard]] const std::shared_ptr<Waiter>& waiter() {
    if (waiter_) return waiter_;
    return waiter_ = std::make_shared<Waiter>([&tasks = context_.tasks, weak = weak_from_this()] {
             tasks.post([weak] {
               const auto pump = weak.lock();
               if (!pump) return;
               pump->is_held_back_ = false;
               pump->take_turn();
             });
           });
  }

  Context& context_;
  bool is_held_back_ = false;

 private:
  std::shared_ptr<Waiter> waiter_;
  bool is_due_ = false;
};

}  // namespace rbmq::internal::bridge
