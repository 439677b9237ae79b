#pragma once

#include <functional>
#include <memory>
#include <string>

#include "common/measure.h"

// The commands that every stored log is measured by, on a topic with one partition. A system
// supplies its clients, which throw on failure.

namespace rocket::bench::log {

struct Run {
  std::string address;
  std::string topic = "bench";
  std::size_t size = 100;
};

/// What a producer is tuned for.
enum class Goal : std::uint8_t { kThroughput, kLatency };

class Producer {
 public:
  virtual ~Producer() = default;

  /// Copies a record, and waits only for room. For `kLatency` the record leaves at once.
  virtual void send(Bytes value) = 0;
  /// Returns once every record is acknowledged.
  virtual void flush() = 0;
  /// Returns once this record is acknowledged, by whichever broker leads by then.
  virtual void send_through_failures(Bytes value) {
    send(value);
    flush();
  }
};

class Consumer {
 public:
  using Take = std::function<void(Bytes value)>;

  virtual ~Consumer() = default;

  /// Waits up to `timeout` for records, and returns whether there were any.
  virtual bool poll(const Take& take, std::chrono::milliseconds timeout) = 0;
};

struct System {
  std::string program;
  std::string summary;
  std::string example_address;
  rocketnet::Settings settings;
  std::function<std::unique_ptr<Producer>(const Run&, Goal)> producer;
  /// The first record has the offset 0.
  std::function<std::unique_ptr<Consumer>(const Run&, std::uint64_t offset)> consumer;
};

/// The whole of a `main`.
[[nodiscard]] int run_program(const System& system, int argc, const char* const* argv);

}  // namespace rocket::bench::log
