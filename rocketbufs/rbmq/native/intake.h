#pragma once

#include <unordered_map>

#include "rbmq/native/client_link.h"

namespace rbmq::internal::native {

/// Appends one client's batches, and tells it when they are committed. It keeps no batch: one that
/// cannot be appended at once is refused, and the producer sends it again.
class Intake {
 public:
  /// `client` must outlive it.
  explicit Intake(ClientLink& client);
  Intake(const Intake&) = delete;
  Intake& operator=(const Intake&) = delete;
  ~Intake();

  /// Returns false if the connection must end, as when the client has overrun its window.
  [[nodiscard]] bool produce(const Head& head, Bytes batch);
  [[nodiscard]] bool is_used() const { return !attempts_.empty(); }

 private:
  struct Attempt {
    Attempt(Intake& intake, std::uint32_t index)
        : partition(index), on_leader([&intake, this] { intake.settle(*this); }) {}

    const std::uint32_t partition;
    std::uint32_t number = 0;
    bool is_refused = true;
    std::shared_ptr<replication::Leader> leader;
    rocketnet::internal::Queue<log::Appended> uncommitted;
    Observer on_leader;
  };

  [[nodiscard]] Outcome<void> begin(Attempt& attempt);
  [[nodiscard]] Outcome<void> append(Attempt& attempt, Bytes batch);
  void settle(Attempt& attempt);
  void end(Attempt& attempt, const Refusal& why);
  void forget_batches(Attempt& attempt);

  ClientLink& client_;
  ServiceContext& context_;
  std::unordered_map<std::uint32_t, Attempt> attempts_;  ///< The latest of each partition.
  Observer on_room_;
};

}  // namespace rbmq::internal::native
