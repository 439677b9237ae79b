#include <fmt/core.h>

#include <atomic>
#include <cstdlib>
#include <future>

#include "cli/stop_signal.h"
#include "rbmq/commands.h"
#include "rbmq/stdout_writer.h"
#include "rocketnet/log.h"

namespace rbmq::tool {
namespace {

using rocketnet::log;
using rocketnet::LogLevel;

/// Writes messages to standard output, gathering small ones to save system calls.
class Printer {
 public:
  Printer(const SubArguments& args, Subscriber& subscriber)
      : args_(args),
        subscriber_(subscriber),
        output_([&subscriber] { (void)subscriber.keep_alive(); }) {}

  void print(const Message& arrived) {
    constexpr std::size_t kGatherBytes = 64 * rocketnet::kKiB;
    if (is_done()) return;
    ++printed_;
    const std::string_view message = arrived.text();
    if (args_.with_topic) gathered_.append(arrived.topic).push_back(' ');
    if (gathered_.size() + message.size() > kGatherBytes) flush();
    if (message.size() > kGatherBytes) {
      write(message);
    } else {
      gathered_ += message;
    }
    if (!args_.raw) gathered_ += '\n';
    if (!args_.subscription.group.empty()) receipts_.push_back(arrived.receipt);
  }

  /// Writes what is gathered, and only then acknowledges a group's messages.
  void flush() {
    write(gathered_);
    gathered_.clear();
    for (const Receipt& receipt : receipts_) {
      if (outcome_) (void)subscriber_.acknowledge(receipt);  // An outage is reported by itself.
    }
    receipts_.clear();
  }

  void on_gap(const Gap& gap) {
    if (is_done()) return;
    if (gaps_++ == 0) first_gap_after_ = printed_;
    dropped_ += gap.messages.value_or(0);
    outages_ += gap.messages ? 0 : 1;
    log(LogLevel::kWarning,
        gap.messages ? fmt::format("too slow for {}; after message {}, messages dropped: {}",
                                   gap.pattern, printed_, *gap.messages)
                     : fmt::format("after message {}, messages on {} may have been missed while it "
                                   "was disconnected",
                                   printed_, gap.pattern));
  }

  /// Returns the command's result. Errors: why it could not write, or kLost.
  [[nodiscard]] Result<void> outcome() const {
    if (!outcome_ || gaps_ == 0) return outcome_;
    return rocketnet::fail(Errc::kLost,
                           fmt::format("the output is incomplete, first after message {}; messages "
                                       "dropped: {}; gaps of unknown size: {}",
                                       first_gap_after_, dropped_, outages_));
  }

  [[nodiscard]] bool is_done() const { return printed_ == args_.count || !outcome_; }

 private:
  void write(std::string_view bytes) {
    if (outcome_ && !bytes.empty()) outcome_ = output_.write(bytes);
  }

  const SubArguments& args_;
  Subscriber& subscriber_;
  StdoutWriter output_;
  std::string gathered_;
  std::vector<Receipt> receipts_;
  std::uint64_t printed_ = 0;
  std::uint64_t gaps_ = 0;
  std::uint64_t first_gap_after_ = 0;
  std::uint64_t dropped_ = 0;
  std::uint64_t outages_ = 0;
  Result<void> outcome_;
};

Result<void> receive(const SubArguments& args, const Runtime& runtime,
                     const std::atomic<bool>& stopping) {
  std::optional<Printer> printer;  // It outlives the subscriber's callbacks.
  auto subscriber = Subscriber::connect(args.address, runtime, args.client);
  if (!subscriber) return rocketnet::fail(subscriber.error());
  subscriber->set_publisher_lost_cb(
      [](std::string_view, const Error& why) { log(LogLevel::kWarning, why.message()); });
  subscriber->set_outage_cb(log_outage);
  printer.emplace(args, *subscriber);
  subscriber->set_gap_cb([&](const Gap& gap) { printer->on_gap(gap); });
  SubscribeOptions options = args.subscription;
  options.auto_acknowledge = false;
  // A prefetch beyond what it will print would only keep messages from the other members.
  options.prefetch =
      std::clamp<std::uint64_t>(args.count.value_or(kMaxPrefetch), 1, options.prefetch);
  auto subscribed = subscriber->subscribe(
      args.topic, [&](const Message& message) { printer->print(message); }, options);
  if (!subscribed) return subscribed;
  log(LogLevel::kInfo, "subscribed to " + args.topic);

  for (printer->flush(); !printer->is_done() && !stopping && !subscriber->error();
       printer->flush()) {
    runtime.poll(std::chrono::hours(1));
  }
  if (printer->is_done()) return printer->outcome();
  if (const auto lost = subscriber->error()) {
    if (lost->code() != Errc::kClosed || args.count) return rocketnet::fail(*lost);
    log(LogLevel::kInfo, lost->message());
    return printer->outcome();
  }
  // What is on its way has been confirmed to its publishers, so a signal must not drop it.
  const auto drained = subscriber->drain(args.options.linger);
  printer->flush();
  if (drained || printer->is_done()) return printer->outcome();
  return rocketnet::fail(Errc::kLost,
                         drained.error().within("stopped with messages unwritten").message());
}

}  // namespace

Result<void> print_messages(const SubArguments& args) {
  const rocket::cli::StopSignal stop(rocket::cli::StopSignal::Role::kClient);
  Options options = args.options;
  options.threads = 0;
  const Runtime runtime(options);
  std::atomic<bool> stopping = false;

  // Receiving has its own thread, so that a signal is heard even while standard output is blocked.
  auto outcome = std::async(std::launch::async, [&] { return receive(args, runtime, stopping); });
  while (outcome.wait_for(kPollInterval) != std::future_status::ready && !stop.wait()) {
  }
  stopping = true;
  runtime.wake();
  if (outcome.wait_for(options.linger + std::chrono::seconds(1)) == std::future_status::ready)
    return outcome.get();
  log(LogLevel::kError,
      "stopped while standard output or the broker was blocked; messages are lost");
  std::_Exit(3);
}

}  // namespace rbmq::tool
