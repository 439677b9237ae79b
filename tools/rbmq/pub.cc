#include <fmt/core.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstring>
#include <system_error>

#include "cli/stop_signal.h"
#include "rbmq/commands.h"
#include "rocketnet/log.h"

namespace rbmq::tool {
namespace {

using rocketnet::Clock;
using rocketnet::fail;
using rocketnet::log;
using rocketnet::LogLevel;
using rocketnet::must;

class InputPublisher {
 public:
  explicit InputPublisher(const PubArguments& args)
      : args_(args),
        runtime_(args.options),
        publisher_(must(Publisher::connect(args.address, runtime_, args.client))),
        topic_(must(publisher_.topic(args.topic))) {
    publisher_.set_subscriber_lost_cb(
        [](std::string_view, const Error& why) { log(LogLevel::kWarning, why.message()); });
    publisher_.set_outage_cb(log_outage);
    publisher_.set_unconfirmed_cb([this](std::string_view, std::uint64_t count) {
      has_gap_ = true;
      log(LogLevel::kWarning, fmt::format("messages that may not have been passed on: {}", count));
    });
  }

  Result<void> run() {
    const auto sent = await_subscribers().and_then([this] { return forward_input(); });
    // Whatever went wrong with the input, what came before it is still delivered.
    const auto flushed = retry_while_blocked([this] { return publisher_.flush(kPollInterval); });
    auto outcome = !sent ? sent : !flushed ? flushed : earlier_flush_;
    if (outcome) return outcome;
    const auto confirmed = flushed ? std::optional(messages_) : count_confirmed();
    if (!confirmed || has_gap_) return outcome;
    return fail(outcome.error().code(),
                fmt::format("{}; messages confirmed, from the start of the input: {}",
                            outcome.error().message(), *confirmed));
  }

 private:
  /// Returns how many messages are confirmed. The broker's last confirmation follows its refusal,
  /// so it takes a round trip. A second shows that the count was not lost with a connection
  /// meanwhile.
  std::optional<std::uint64_t> count_confirmed() {
    const auto round_trip = [this] {
      return publisher_.wait_for_subscribers(args_.topic, 0, std::chrono::seconds(1));
    };
    if (!round_trip()) return std::nullopt;
    const std::uint64_t unconfirmed = publisher_.unconfirmed(topic_);
    if (!round_trip()) return std::nullopt;
    return messages_ - std::min(messages_, unconfirmed);
  }

  Result<void> await_subscribers() {
    constexpr Duration kMaxRoundTrip = std::chrono::seconds(1);
    if (args_.wait_subscribers == 0) return {};
    log(LogLevel::kInfo, fmt::format("waiting for subscribers: {}", args_.wait_subscribers));
    while (!stop_.wait()) {
      auto waited =
          publisher_.wait_for_subscribers(args_.topic, args_.wait_subscribers, kMaxRoundTrip);
      if (waited || waited.error().code() != Errc::kTimeout) return waited;
    }
    return {};
  }

  /// Repeats `attempt` for as long as the topic is held back, or briefly after a signal.
  template <class Attempt>
  Result<void> retry_while_blocked(const Attempt& attempt) {
    auto warn_at = rocketnet::deadline_after(std::chrono::seconds(2));
    for (;;) {
      Result<void> outcome = attempt();
      if (outcome || outcome.error().code() != Errc::kTimeout) return outcome;
      if (!give_up_at_ && stop_.wait())
        give_up_at_ = rocketnet::deadline_after(args_.options.linger);
      if (give_up_at_ && Clock::now() >= *give_up_at_) {
        return fail(Errc::kTimeout,
                    "stopped while the topic was held back; messages are undelivered");
      }
      if (Clock::now() < warn_at) continue;
      log(LogLevel::kWarning, "held back: a subscriber, or the broker, is stopped or slow");
      warn_at = Clock::time_point::max();
    }
  }

  Result<void> publish(std::string_view message) {
    auto room = publisher_.borrow(topic_, message.size(), false);
    const auto has_result = [&] {
      if (!room) room = publisher_.borrow(topic_, message.size(), false);
      return room || room.error().code() != Errc::kWouldBlock;
    };
    if (!room) {
      auto waited =
          retry_while_blocked([&] { return runtime_.wait_until(has_result, kPollInterval); });
      if (!waited) return waited;
      if (!room) return fail(room.error());
    }
    message.copy(reinterpret_cast<char*>(room->data()), message.size());
    return publisher_.commit(*room, message.size()).map([this] { ++messages_; });
  }

  /// Asks for confirmation. The broker batches it, and would leave the last lines in doubt if it
  /// died.
  Result<void> confirm_while_idle() {
    constexpr Duration kBriefly = std::chrono::milliseconds(10);
    if (confirmed_ == messages_) return {};
    auto flushed = publisher_.flush(kBriefly);
    if (!flushed && flushed.error().code() == Errc::kTimeout) return {};
    if (!flushed && flushed.error().code() == Errc::kLimit) return flushed;
    confirmed_ = messages_;
    if (!flushed) earlier_flush_ = std::move(flushed);
    return {};
  }

  /// Checks that a signal lost nothing: it came between messages, with no more input waiting.
  Result<void> check_no_input_left() {
    pollfd input{STDIN_FILENO, POLLIN, 0};
    int waiting = 0;
    // At its end, input is readable too. A device such as /dev/zero gives no count.
    const bool has_more =
        ::poll(&input, 1, 0) > 0 && (::ioctl(STDIN_FILENO, FIONREAD, &waiting) == 0
                                         ? waiting != 0
                                         : ::read(STDIN_FILENO, block_.data(), 1) != 0);
    if (!has_more && pending_.empty()) return {};
    return fail(Errc::kAborted, "stopped with input unsent");
  }

  /// Reads into `pending_`. Returns how much, which is 0 at the end and nothing after a signal.
  Result<std::optional<std::size_t>> read_more() {
    std::array<pollfd, 2> watched{{{STDIN_FILENO, POLLIN, 0}, {stop_.descriptor(), POLLIN, 0}}};
    for (;;) {
      if (const auto lost = publisher_.error()) return fail(*lost);
      ::poll(watched.data(), watched.size(),
             static_cast<int>(kPollInterval / std::chrono::milliseconds(1)));
      if (watched[1].revents != 0) return std::nullopt;
      if (watched[0].revents == 0) {
        if (auto confirmed = confirm_while_idle(); !confirmed) return fail(confirmed.error());
        continue;
      }
      const ssize_t got = ::read(STDIN_FILENO, block_.data(), block_.size());
      if (got >= 0) {
        pending_.append(block_.data(), static_cast<std::size_t>(got));
        return got;
      }
      if (errno != EINTR && errno != EAGAIN) {
        return fail(Errc::kSystem,
                    "cannot read standard input: " + std::generic_category().message(errno));
      }
    }
  }

  /// Publishes the whole messages in `pending_`, whose last `fresh` bytes are new.
  Result<void> publish_pending(std::size_t fresh) {
    const std::string_view text = pending_;
    std::size_t begin = 0;
    for (;;) {
      const std::size_t end = args_.chunk_bytes
                                  ? begin + *args_.chunk_bytes
                                  : text.find('\n', std::max(begin, text.size() - fresh));
      if (!args_.chunk_bytes && std::min(end, text.size()) - begin > kMaxMessageBytes) {
        return fail(Errc::kTooLarge,
                    fmt::format("line {} is longer than the 64 MiB that a message may be; "
                                "send such input with --chunk",
                                messages_ + 1));
      }
      if (end > text.size()) break;
      if (auto sent = publish(text.substr(begin, end - begin)); !sent) return sent;
      begin = args_.chunk_bytes ? end : end + 1;
    }
    pending_.erase(0, begin);
    return {};
  }

  Result<void> forward_input() {
    for (;;) {
      const auto got = read_more();
      if (!got) return fail(got.error());
      if (!*got) return check_no_input_left();
      if (**got == 0) return pending_.empty() ? Result<void>() : publish(pending_);
      if (auto sent = publish_pending(**got); !sent) return sent;
    }
  }

  const PubArguments& args_;
  const rocket::cli::StopSignal stop_{rocket::cli::StopSignal::Role::kClient};
  std::atomic<bool> has_gap_ = false;
  const Runtime runtime_;
  Publisher publisher_;
  const Publisher::Topic topic_;
  std::string block_ = std::string(256 * rocketnet::kKiB, '\0');
  std::string pending_;
  std::uint64_t messages_ = 0;
  std::uint64_t confirmed_ = 0;
  Result<void> earlier_flush_;
  std::optional<Clock::time_point> give_up_at_;
};

}  // namespace

Result<void> publish_input(const PubArguments& args) { return InputPublisher(args).run(); }

}  // namespace rbmq::tool
