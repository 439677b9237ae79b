#pragma once

#include <functional>
#include <memory>

#include "rbmq/groups/durable_group.h"
#include "rbmq/groups/queue_protocol.h"

namespace rbmq::internal::groups {

/// The dead-letter topic of a group that names none.
[[nodiscard]] std::string default_dead_letter_topic(std::string_view topic);

/// Copies a group's failed records to its dead-letter topic, which it creates if need be.
class DeadLetterWriter {
 public:
  /// `on_ended` hears once of each record, inside `run`: that its copy is committed, or that it
  /// may not be. `task` is scheduled whenever `run` is worth calling.
  DeadLetterWriter(QueueContext& context, const DurableGroup& group, SharedDeferred& task,
                   std::function<void(Place, bool is_stored)> on_ended);

  [[nodiscard]] bool is_idle() const { return unsent_.empty() && sent_.empty(); }
  [[nodiscard]] std::size_t unsent_bytes() const { return unsent_.bytes().size(); }
  void add(const StoredRecord& record, const Attempts& attempts) { unsent_.push(record, attempts); }
  void run();

 private:
  struct Sent {
    std::uint64_t number = 0;
    Place place{};
  };

  void open();
  [[nodiscard]] Result<std::uint64_t> send_front();
  void give_up(Place place, std::string_view why);
  void give_up_all(std::string_view why);

  QueueContext& context_;
  const DurableGroup& group_;
  SharedDeferred& task_;
  const std::function<void(Place, bool)> on_ended_;
  RecordQueue unsent_;
  rocketnet::internal::Queue<Sent> sent_;
  std::vector<Header> headers_;
  Pending creating_;
  std::optional<std::string> creation_problem_;
  std::unique_ptr<native::ProducerEngine> producer_;
  Observer observer_;
  bool has_warned_ = false;
};

}  // namespace rbmq::internal::groups
