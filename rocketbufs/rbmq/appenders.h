#pragma once

#include <atomic>
#include <memory>
#include <unordered_map>

#include "rbmq/native/client.h"
#include "rocketnet/events.h"

// How publishers' messages reach stored topics. Each thread that has publishers makes its own
// batches, and sends them to the leaders as any producer does. Both classes belong to one worker.

namespace rbmq::internal {

/// Counts the appenders that have records in flight. Any thread may read it.
using BusyCount = std::shared_ptr<std::atomic<std::size_t>>;

/// Appends the messages of all a worker's publishers to one stored topic, in order.
class Appender {
 public:
  Appender(Worker& worker, const native::ClientSetup& setup, TopicId id, std::string_view topic,
           BusyCount busy);
  Appender(const Appender&) = delete;
  Appender& operator=(const Appender&) = delete;
  ~Appender() { set_busy(false); }

  /// As `ProducerEngine::send`.
  [[nodiscard]] Result<std::uint64_t> send(Bytes message) {
    auto number = engine_->send({.value = message});
    if (number) last_number_ = *number;
    if (number && !is_busy_) set_busy(true);
    return number;
  }
  [[nodiscard]] std::uint64_t committed() const { return engine_->committed(); }
  [[nodiscard]] const Result<void>& status() const { return engine_->status(); }
  [[nodiscard]] Signal& changed() { return engine_->changed(); }
  [[nodiscard]] TopicId id() const { return id_; }
  /// What a publisher is told of an error from `send` or `status`.
  [[nodiscard]] Error explain(const Error& error) const;

 private:
  friend class AppenderTable;
  void set_busy(bool busy);

  const TopicId id_;
  const std::string topic_;
  const BusyCount busy_;
  const std::unique_ptr<native::ProducerEngine> engine_;
  Observer on_change_;
  std::uint64_t last_number_ = 0;
  bool is_busy_ = false;
  bool was_used_ = true;  ///< Since the table last looked for idle appenders.
};

/// A worker's appenders. It closes those that are idle.
class AppenderTable {
 public:
  /// Each costs a connection to every broker that leads a part of its topic.
  static constexpr std::size_t kMaxAppenders = 1024;

  AppenderTable(Worker& worker, native::ClientSetup setup, BusyCount busy);

  /// Returns a topic's appender, in place of one that has failed. Hold it only while it has records
  /// of yours. Returns null if too many are in use, and then notifies `room`.
  [[nodiscard]] std::shared_ptr<Appender> open(TopicId id, std::string_view topic);
  [[nodiscard]] Signal& room() { return room_; }

 private:
  void close_idle();

  Worker& worker_;
  const native::ClientSetup setup_;
  const BusyCount busy_;
  std::unordered_map<TopicId, std::shared_ptr<Appender>> appenders_;
  Signal room_;
  rocketnet::Timer idle_check_{worker_, [this] { close_idle(); }};
  rocketnet::Timer retry_{worker_, [this] { room_.notify(); }};
};

}  // namespace rbmq::internal
