#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>

#include "client/engine.h"

namespace nessie::internal {

inline Error used_after_fork() {
  return {Errc::kInvalidArgument,
          "the client belongs to the process that called fork; call Client::connect in this one"};
}

/// The engines behind a `Client`, for any number of threads. A thread keeps to the engine that it
/// used last, so locks are uncontended; another is made only when all are in use at once. A
/// background thread polls the engines that nobody is using.
class EnginePool {
 public:
  /// An engine, for the calling thread alone until this is destroyed.
  class Handle {
   public:
    Handle(std::unique_lock<std::mutex> lock, Engine& engine)
        : lock_(std::move(lock)), engine_(engine) {
      engine.refresh_time();
    }
    Engine* operator->() const { return &engine_; }
    Engine& operator*() const { return engine_; }

   private:
    std::unique_lock<std::mutex> lock_;
    Engine& engine_;
  };

  /// Errors: as `Client::connect`.
  [[nodiscard]] static Result<std::unique_ptr<EnginePool>> connect(std::string_view addresses,
                                                                   const ClientOptions& options);
  EnginePool(std::shared_ptr<ShardMapCache> shard_map_cache, const ClientOptions& options);
  EnginePool(const EnginePool&) = delete;
  EnginePool& operator=(const EnginePool&) = delete;
  ~EnginePool();

  /// In a child of `fork`, only `shard_map` may be called, and no destructor.
  [[nodiscard]] bool inherited() const { return fork_.in_child(); }
  [[nodiscard]] const ShardMap& shard_map() const { return shard_map_cache_->first(); }

  [[nodiscard]] const ClientOptions& options() const { return options_; }

  /// As `Client::run`. A child of `fork` may call it too.
  void run(std::span<Operation> batch);

  [[nodiscard]] Handle take();
  [[nodiscard]] std::unique_ptr<Engine> make_engine(rocketnet::Worker& worker) const;
  [[nodiscard]] ClientStatistics statistics();

 private:
  static constexpr std::size_t kMaxEngines = 64;
  struct PooledEngine;

  [[nodiscard]] std::unique_ptr<PooledEngine> make_pooled(Duration wait) const;
  void grow();
  [[nodiscard]] Handle make_handle(PooledEngine& pooled, std::unique_lock<std::mutex> lock);
  void tick_idle_engines();
  /// Returns whether every engine is idle.
  bool tick_once();

  const rocketnet::internal::ForkDetector fork_;
  const std::shared_ptr<ShardMapCache> shard_map_cache_;
  const ClientOptions options_;
  const std::shared_ptr<Cache> cache_;

  std::array<std::unique_ptr<PooledEngine>, kMaxEngines> engines_;
  std::atomic<std::size_t> count_ = 0;
  std::mutex growth_mutex_;
  Time grow_after_{};

  std::atomic<bool> ticking_ = false;      ///< A locked engine may only be having its tick.
  std::atomic<bool> ticker_idle_ = false;  ///< The ticker must be told of the next operation.
  std::mutex stop_mutex_;
  std::condition_variable stop_signal_;
  bool stopping_ = false;
  std::thread ticker_;
};

}  // namespace nessie::internal
