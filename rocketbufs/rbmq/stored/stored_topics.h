#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "core/internal_access.h"
#include "rbmq/stored/stored_services.h"

namespace rbmq::internal {

/// Checks the options that concern stored topics. Errors: kInvalidArgument.
[[nodiscard]] Result<void> check_stored_options(const BrokerOptions& options);

/// Runs a broker's `StoredServices` on the first worker of its runtime, and lets other threads call
/// them. In a broker with no data directory, it only tells their callers so. Any thread may use it.
class StoredTopics {
 public:
  StoredTopics(const Runtime& runtime, const BrokerOptions& options);
  StoredTopics(const StoredTopics&) = delete;
  StoredTopics& operator=(const StoredTopics&) = delete;
  /// Closes the logs in order, if that takes no longer than `Options::linger`.
  ~StoredTopics();

  /// For the broker's listeners. It may outlive this object.
  [[nodiscard]] rocketbufs::internal::Diversion diversion() const;
  /// Returns once the services run. Errors: those of `StoredServices::open` and `try_start`.
  [[nodiscard]] Result<void> start(const std::vector<std::string>& addresses,
                                   const ServiceFactory& make_bridge);
  /// Waits until `deadline` for the services' clients, and then a while longer for the disk.
  /// Errors: kTimeout, kDeadlock, and those of the disk.
  [[nodiscard]] Result<void> drain(Time deadline);

  [[nodiscard]] const std::string& kafka_address() const { return kafka_address_; }
  [[nodiscard]] Result<void> check_health(Duration timeout) const;
  /// Errors: kTimeout.
  [[nodiscard]] Result<void> add_metrics(rocketnet::Metrics& metrics) const;

 private:
  /// Only the first worker touches what it points to.
  using Slot = std::shared_ptr<std::unique_ptr<StoredServices>>;
  using Step = std::function<Result<void>(StoredServices&)>;

  [[nodiscard]] rocketbufs::internal::WorkerLoop& loop() const { return *pool_->loops().front(); }
  /// Runs `step` on the first worker. It may run after a timeout, so it must not borrow.
  [[nodiscard]] Result<void> run(Step step, Duration timeout) const;
  /// Runs `step` again and again while it fails with kWouldBlock, which becomes kTimeout in the
  /// end.
  [[nodiscard]] Result<void> repeat(const Step& step, Time deadline) const;

  const std::shared_ptr<rocketbufs::internal::LoopPool> pool_;
  const BrokerOptions options_;
  const Slot services_ = std::make_shared<std::unique_ptr<StoredServices>>();
  std::string kafka_address_;
  std::atomic<bool> running_ = false;
  mutable std::mutex metrics_mutex_;  ///< The services take one such call at a time.
};

}  // namespace rbmq::internal
