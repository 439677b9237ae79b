// `rbmq pub`.

#include <fmt/core.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <system_error>

#include "base/parsers.h"
#include "cli/stop_signal.h"
#include "rbmq/outlet.h"
#include "rbmq/parsers.h"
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
  InputPublisher(const PubArguments& args, const rocket::cli::StopSignal& stop, Outlet& outlet)
      : args_(args), stop_(stop), outlet_(outlet) {}

  /// Publishes standard input, and returns once the broker has confirmed it all.
  Result<void> run() {
    const auto sent = forward_input();
    // Whatever went wrong with the input, what came before it is still delivered.
    const auto flushed = retry_while_blocked([this] { return outlet_.flush(kPollInterval); });
    auto outcome = !sent ? sent : !flushed ? flushed : earlier_flush_;
    if (outcome) return outcome;
    const auto confirmed = outlet_.count_confirmed(messages_, flushed.has_value());
    if (!confirmed) return outcome;
    return fail(outcome.error().code(),
                fmt::format("{}; messages confirmed, from the start of the input: {}",
                            outcome.error().message(), *confirmed));
  }

 private:
  /// Repeats `attempt` for as long as the topic is held back, or briefly after a signal.
  template <class Attempt>
  Result<void> retry_while_blocked(const Attempt& attempt) {
    auto warn_at = rocketnet::deadline_after(std::chrono::seconds(2));
    for (;;) {
      Result<void> outcome = attempt();
      if (outcome || outcome.error().code() != Errc::kTimeout) return outcome;
      if (const auto lost = outlet_.error()) return fail(*lost);
      if (!give_up_at_ && stop_.wait())
        give_up_at_ = rocketnet::deadline_after(args_.options.linger);
      if (give_up_at_ && Clock::now() >= *give_up_at_) {
        return fail(Errc::kTimeout,
                    "stopped while the topic was held back; messages are undelivered");
      }
      if (Clock::now() < warn_at) continue;
      log(LogLevel::kWarning, outlet_.why_held_back());
      warn_at = Clock::time_point::max();
    }
  }

  Result<void> publish(std::string_view message) {
    auto sent = outlet_.send(message, {});
    if (!sent && sent.error().code() == Errc::kTimeout)
      sent = retry_while_blocked([&] { return outlet_.send(message, kPollInterval); });
    if (sent) ++messages_;
    return sent;
  }

  /// Asks for confirmation. The broker batches it, and would leave the last lines in doubt if it
  /// died.
  Result<void> confirm_while_idle() {
    constexpr Duration kBriefly = std::chrono::milliseconds(10);
    if (confirmed_ == messages_) return {};
    auto flushed = outlet_.flush(kBriefly);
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
      if (const auto lost = outlet_.error()) return fail(*lost);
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
  const rocket::cli::StopSignal& stop_;
  Outlet& outlet_;
  std::string block_ = std::string(256 * rocketnet::kKiB, '\0');
  std::string pending_;
  std::uint64_t messages_ = 0;
  std::uint64_t confirmed_ = 0;
  Result<void> earlier_flush_;
  std::optional<Clock::time_point> give_up_at_;
};

Result<void> await_subscribers(const PubArguments& args, const rocket::cli::StopSignal& stop,
                               Publisher& publisher) {
  constexpr Duration kMaxRoundTrip = std::chrono::seconds(1);
  if (args.wait_subscribers == 0) return {};
  log(LogLevel::kInfo, fmt::format("waiting for subscribers: {}", args.wait_subscribers));
  while (!stop.wait()) {
    auto waited = publisher.wait_for_subscribers(args.topic, args.wait_subscribers, kMaxRoundTrip);
    if (waited || waited.error().code() != Errc::kTimeout) return waited;
  }
  return {};
}

std::unique_ptr<Outlet> open_outlet(const PubArguments& args, const rocket::cli::StopSignal& stop) {
  const Runtime runtime(args.options);
  Publisher publisher = must(Publisher::connect(args.address, runtime, args.client));
  publisher.set_outage_cb(log_outage);
  publisher.set_subscriber_lost_cb(
      [](std::string_view, const Error& why) { log(LogLevel::kWarning, why.message()); });
  const Publisher::Topic topic = must(publisher.topic(args.topic));
  const bool is_stored = must(publisher.is_stored(args.topic));
  if (!is_stored && !args.stored_flag.empty()) throw rocketnet::Exception(needs_stored_topic(args));
  must(await_subscribers(args, stop, publisher));
  return is_stored ? open_producer_outlet(args)
                   : open_publisher_outlet(args, runtime, std::move(publisher), topic);
}

Result<void> publish_input(const PubArguments& args) {
  if (args.key_separator && (args.key || args.chunk_bytes)) {
    return fail(Errc::kInvalidArgument,
                "--key-separator takes each key from its line, so leave out --key and --chunk");
  }
  if (args.deletes_empty && !args.key && !args.key_separator)
    return fail(Errc::kInvalidArgument, "--delete-empty needs --key or --key-separator");
  const rocket::cli::StopSignal stop(rocket::cli::StopSignal::Role::kClient);
  return InputPublisher(args, stop, *open_outlet(args, stop)).run();
}

Result<std::size_t> parse_chunk(std::string_view text) {
  return rocketnet::parse_size(text).and_then([](std::size_t bytes) -> Result<std::size_t> {
    if (bytes > 0 && bytes <= kMaxMessageBytes) return bytes;
    return fail(Errc::kInvalidArgument, "a chunk is one message, so from 1 byte to 64 MiB");
  });
}

Result<std::pair<std::string, std::string>> parse_header(std::string_view text) {
  const std::size_t equals = text.find('=');
  if (equals == 0 || equals == std::string_view::npos)
    return fail(Errc::kInvalidArgument, "write NAME=VALUE, as in source=billing");
  return std::pair(std::string(text.substr(0, equals)), std::string(text.substr(equals + 1)));
}

}  // namespace

rocket::cli::Command pub_command(PubArguments& args) {
  using rocketnet::into;
  rocketnet::Settings settings = for_stored_topics(
      {{"key", "KEY", "The key of every record", into(args.key, rocketnet::parse_text)},
       {"key-separator", "TEXT", "Each line is a key, this text, and a value; \\t is a tab",
        into(args.key_separator, parse_separator)},
       {"delete-empty", "", "An empty value deletes its key from a compacted topic",
        into(args.deletes_empty, rocketnet::parse_switch)},
       {"header", "NAME=VALUE", "A header of every record; may be repeated",
        rocketnet::internal::appending(args.headers, parse_header), true},
       {"compression", "CODEC", "none (the default), gzip, snappy, lz4 or zstd",
        into(args.compression,
             rocketnet::internal::one_of<Compression>("none", "gzip", "snappy", "lz4", "zstd"))}},
      args);
  settings.insert(settings.begin(),
                  {{"chunk", "SIZE", "Send raw chunks of this size instead of lines",
                    into(args.chunk_bytes, parse_chunk)},
                   {"wait-subscribers", "N", "Start once the topic has this many subscribers",
                    into(args.wait_subscribers, rocketnet::parse_count)}});
  return as_client(
      {.name = "pub",
       .summary = "Publish standard input, a message a line",
       .examples = {"echo hello | rbmq pub shm://rbmq greetings",
                    "rbmq pub tcp://127.0.0.1:7400 files --chunk 1M --wait-subscribers 2 < big.iso",
                    "echo paid | rbmq pub shm://rbmq orders --key 1042"},
       .arguments = {{"TOPIC", "The topic's name", into(args.topic, rocketnet::parse_text)}},
       .settings = std::move(settings),
       .run = [&args] { return publish_input(args); }},
      args);
}

}  // namespace rbmq::tool
