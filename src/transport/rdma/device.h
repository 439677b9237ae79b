#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "rocketnet/events.h"
#include "transport/rdma/verbs.h"

namespace rocketnet::internal {

/// A failure that a card has reported, which ends some or all of its connections.
struct DeviceFailure {
  enum class Scope { kDevice, kPort, kCompletionQueue, kQueuePair };

  Scope scope = Scope::kDevice;
  std::uint32_t number = 0;  ///< Of the port or the queue pair.
  const ibv_cq* completion_queue = nullptr;
};

/// One RDMA card. Thread-safe, and never destroyed.
/// A card that comes back after a reset is a new `Device`.
class Device {
 public:
  /// Runs on the setup thread. Returns false once it wants no more.
  using OnFailure = std::function<bool(const DeviceFailure&)>;

  /// Slow. The setup threads must have been started.
  [[nodiscard]] static Result<Device*> open(const std::string& name);

  [[nodiscard]] ibv_context* context() const { return context_.get(); }
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const ibv_device_attr& limits() const { return limits_; }
  [[nodiscard]] const Quirks& quirks() const { return quirks_; }
  [[nodiscard]] std::optional<unsigned> numa_node() const { return numa_node_; }

  /// Deals out the interrupt vectors in turn, so that no one core takes every wake-up.
  [[nodiscard]] int next_vector();

  /// Only on the setup thread for queues.
  void subscribe(OnFailure on_failure) { subscribers_.push_back(std::move(on_failure)); }

 private:
  explicit Device(std::string name) : name_(std::move(name)) {}
  [[nodiscard]] Result<void> initialize();
  [[nodiscard]] bool answers() const;
  void read_event();
  void report(const DeviceFailure& failure);

  const std::string name_;
  // The connection manager has a context too, but closes it when the card is removed, whatever
  // still points into it.
  VerbsPtr<ibv_context, ibv_close_device> context_;
  ibv_device_attr limits_{};
  Quirks quirks_;
  std::optional<unsigned> numa_node_;
  std::atomic<unsigned> vectors_dealt_{0};
  std::atomic<bool> removed_{false};

  // These belong to the setup thread.
  std::optional<Watch> event_watch_;
  std::vector<OnFailure> subscribers_;
};

}  // namespace rocketnet::internal
