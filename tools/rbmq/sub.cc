#include <fmt/core.h>

#include <atomic>
#include <cstdlib>
#include <future>

#include "cli/cli.h"
#include "cli/stop_signal.h"
#include "rbmq/commands.h"
#include "rocketnet/log.h"

namespace rbmq::tool {
namespace {

using rocketnet::log;
using rocketnet::LogLevel;

/// Gathers small messages, so that each does not cost a system call.
class Printer {
 public:
  explicit Printer(const SubJob& job) : job_(job) {}

  void print(std::string_view message) {
    constexpr std::size_t kGatherBytes = 64 * rocketnet::kKiB;
    if (is_done()) return;
    ++printed_;
    if (gathered_.size() + message.size() > kGatherBytes) flush();
    if (message.size() > kGatherBytes) {
      write(message);
    } else {
      gathered_ += message;
    }
    if (!job_.raw) gathered_ += '\n';
  }

  void flush() {
    write(gathered_);
    gathered_.clear();
  }

  [[nodiscard]] bool is_done() const { return printed_ == job_.count || !outcome_; }
  [[nodiscard]] const Result<void>& outcome() const { return outcome_; }

 private:
  void write(std::string_view bytes) {
    if (outcome_ && !bytes.empty()) outcome_ = rocket::cli::print(bytes);
  }

  const SubJob& job_;
  std::string gathered_;
  std::uint64_t printed_ = 0;
  Result<void> outcome_;
};

Result<void> receive(const SubJob& job, const Runtime& runtime, const std::atomic<bool>& stopping) {
  Printer printer(job);
  auto subscriber = Subscriber::connect(job.address, runtime);
  if (!subscriber) return rocketnet::fail(subscriber.error());
  subscriber->set_publisher_lost_cb(
      [](std::string_view, const Error& why) { log(LogLevel::kWarning, why.message()); });
  auto subscribed = subscriber->subscribe(
      job.topic, [&](const Message& message) { printer.print(message.text()); });
  if (!subscribed) return subscribed;
  log(LogLevel::kInfo, "subscribed to " + job.topic);

  for (printer.flush(); !printer.is_done() && !stopping && !subscriber->error(); printer.flush()) {
    runtime.poll(std::chrono::hours(1));
  }
  const auto lost = subscriber->error();
  if (printer.is_done() || !lost) return printer.outcome();
  if (lost->code() != Errc::kClosed || job.count) return rocketnet::fail(*lost);
  log(LogLevel::kInfo, lost->message());
  return {};
}

}  // namespace

Result<void> print_messages(const SubJob& job) {
  const rocket::cli::StopSignal stop;
  Options options = job.options;
  options.threads = 0;
  const Runtime runtime(options);
  std::atomic<bool> stopping = false;

  // On a thread of its own, so that a signal is heard even while standard output is blocked.
  auto outcome = std::async(std::launch::async, [&] { return receive(job, runtime, stopping); });
  while (outcome.wait_for(kGlance) != std::future_status::ready && !stop.wait()) {
  }
  stopping = true;
  runtime.wake();
  if (outcome.wait_for(options.linger) == std::future_status::ready) return outcome.get();
  log(LogLevel::kError,
      "stopped while standard output or the broker was blocked; messages are lost");
  std::_Exit(3);
}

}  // namespace rbmq::tool
