#include "rbmq/sub_stored.h"

#include "rbmq/printer.h"
#include "rocketbufs/rbmq_consumer.h"
#include "rocketnet/log.h"

namespace rbmq::tool {
namespace {

using rocketnet::Clock;
using rocketnet::fail;
using rocketnet::must;

/// Shows the command to `rbmq pub --wait-subscribers` and `rbmq stats`.
class Announcement {
 public:
  explicit Announcement(Reading& reading) : runtime_(reading.runtime) {
    reading.subscriber.set_publisher_lost_cb([](std::string_view, const Error&) {});
    must(reading.subscriber.announce(reading.args.topic));
    rocketnet::log(rocketnet::LogLevel::kInfo, "subscribed to " + reading.args.topic);
  }

  /// Lets the subscriber answer its broker, or reconnect.
  void keep_up() {
    if (Clock::now() < due_) return;
    due_ = rocketnet::deadline_after(kPollInterval / 2);
    for (int turns = 0; turns < 16 && runtime_.poll() > 0; ++turns) {
    }
  }

 private:
  const Runtime& runtime_;
  Clock::time_point due_{};
};

class RecordPrinter {
 public:
  explicit RecordPrinter(Reading& reading)
      : args_(reading.args),
        stopping_(reading.stopping),
        consumer_(must(connect(
            args_.from.value_or(args_.to_end ? StartPosition::earliest() : StartPosition::latest()),
            args_.options))),
        ends_(args_.to_end ? must(find_ends(args_.options)) : std::optional<Offsets>()),
        announcement_(reading) {}

  Result<void> run() {
    while (!is_finished() && !stopping_) {
      if (auto read = read_some(); !read) return read;
    }
    // With a start of its own, it can be run again from wherever it stopped.
    if (is_finished() || (args_.from && !args_.to_end)) return printer_.outcome();
    const Result<void> drained = args_.to_end ? fail(Errc::kAborted, "a signal came") : drain();
    if (drained) return printer_.outcome();
    return fail(Errc::kLost, drained.error().within("stopped with records unwritten").message());
  }

 private:
  using Offsets = std::vector<Offset>;

  [[nodiscard]] Result<Consumer> connect(StartPosition from, const Options& options) const {
    return Consumer::connect(
        args_.address, args_.topic,
        {.from = from, .partitions = args_.partitions, .give_up_after = give_up_after(args_)},
        options);
  }

  [[nodiscard]] Result<Offsets> find_ends(const Options& options) const {
    return connect(StartPosition::latest(), options).map(std::mem_fn(&Consumer::positions));
  }

  [[nodiscard]] bool is_finished() const {
    if (printer_.is_done()) return true;
    if (!ends_) return false;
    Offsets positions = consumer_.positions();
    positions.resize(ends_->size());
    return std::ranges::equal(positions, *ends_, std::greater_equal<>());
  }

  Result<void> read_some() {
    constexpr std::uint64_t kRecordsPerPoll = 65536;
    const auto print = [this](const StoredRecord& record) {
      if (!ends_ ||
          (record.partition < ends_->size() && record.offset < (*ends_)[record.partition]))
        printer_.print(record.topic, record.text(), &record);
    };
    const auto polled =
        consumer_.poll(print, kPollInterval, std::min(printer_.wanted(), kRecordsPerPoll));
    printer_.flush();
    if (const std::uint64_t skipped = consumer_.skipped(); skipped > skipped_)
      printer_.count_gap(skipped - std::exchange(skipped_, skipped));
    announcement_.keep_up();
    return polled.map([](std::size_t) {});
  }

  /// Writes what is committed by now. Its publishers count on that, as on any other topic.
  Result<void> drain() {
    const auto deadline = rocketnet::deadline_after(args_.options.linger);
    Options hurried = args_.options;
    hurried.block_timeout = std::max(args_.options.linger, kPollInterval);
    hurried.retry_for = {};
    Result<void> outcome =
        find_ends(hurried).map([this](Offsets ends) { ends_ = std::move(ends); });
    while (outcome && !is_finished()) {
      if (Clock::now() >= deadline) return fail(Errc::kTimeout, "--linger has passed");
      outcome = read_some();
    }
    return outcome;
  }

  const SubArguments& args_;
  const std::atomic<bool>& stopping_;
  Consumer consumer_;
  std::optional<Offsets> ends_;  ///< By partition, where it stops.
  Announcement announcement_;
  Printer printer_{args_, [] {}, [] {}};
  std::uint64_t skipped_ = 0;
};

/// Leaves, and waits for as long as the group may be out of reach, or briefly after a signal.
Result<void> leave_group(QueueMember& member, const Reading& reading) {
  auto deadline = rocketnet::deadline_after(give_up_after(reading.args));
  Result<void> left = member.leave(kPollInterval);
  while (!left && left.error().code() == Errc::kTimeout && Clock::now() < deadline) {
    if (reading.stopping)
      deadline = std::min(deadline, rocketnet::deadline_after(reading.args.options.linger));
    left = member.flush(kPollInterval);
  }
  return left.map_error([](const Error& why) {
    return why.within("the last records were written, and may be dealt again");
  });
}

}  // namespace

Result<void> consume_records(Reading& reading) { return RecordPrinter(reading).run(); }

Result<void> work_in_group(Reading& reading) {
  const SubArguments& args = reading.args;
  QueueMember member = must(QueueMember::join(args.address, args.topic, args.subscription.group,
                                              {useful_prefetch(args),
                                               args.subscription.ack_timeout,
                                               give_up_after(args),
                                               {args.from.value_or(StartPosition::earliest())}},
                                              args.options));
  Announcement announcement(reading);
  std::vector<std::uint64_t> tickets;
  Printer printer(
      args, [&] { member.extend(); },
      [&] {
        for (const std::uint64_t ticket : tickets) member.acknowledge(ticket);
        tickets.clear();
      });
  while (!printer.is_done() && !reading.stopping) {
    const auto delivery = member.receive(tickets.empty() ? kPollInterval : Duration::zero());
    if (delivery) {
      if (printer.print(delivery->topic, delivery->text(), &*delivery))
        tickets.push_back(delivery->ticket);
      continue;
    }
    printer.flush();
    if (delivery.error().code() != Errc::kTimeout) return fail(delivery.error());
    announcement.keep_up();
  }
  printer.flush();
  const Result<void> left = leave_group(member, reading);
  const Result<void> written = printer.outcome();
  return written ? left : written;
}

}  // namespace rbmq::tool
