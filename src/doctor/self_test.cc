#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <optional>

#include "base/codec.h"
#include "doctor/self_test_protocol.h"
#include "rocketnet/address.h"
#include "rocketnet/doctor.h"

namespace rocketnet {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kSmallBytes = 64;
constexpr std::size_t kLargeBytes = internal::kSelfTestRegionBytes;
constexpr std::size_t kMaxRounds = 201;
constexpr Duration kTimePerOperation = 200ms;

const char* remedy_for(Errc code) {
  switch (code) {
    case Errc::kInvalidArgument:
      return "correct the address or setting that is named";
    case Errc::kRefused:
      return "start `rocketnet serve --listen ADDR` there, and check the address";
    case Errc::kDenied:
      return "give both ends the same --secret-file; over shm://, the same user or --shm-group; "
             "over tls://, check --tls-ca and --tls-name";
    case Errc::kProtocol:
    case Errc::kClosed:
      return "check that the peer is `rocketnet serve`, of the same version";
    case Errc::kUnsupported:
      return "over rdma://, use an IP address of an RDMA port, or add a fallback: ADDR|tcp://...";
    case Errc::kNoMemory:
      return "raise the locked-memory limit at both ends";
    default:
      return "check that the peer is a running `rocketnet serve`, and the firewalls between; on "
             "RoCE, also that the MTU is the same all the way";
  }
}

Finding problem(std::string subject, const Error& why) {
  return {Verdict::kProblem, std::move(subject), std::string(why.message()),
          remedy_for(why.code())};
}

/// The client of a `TrialServer`. Each step performs one operation, checks its effect, and returns
/// how long the operation took.
class SelfTest final : public ConnectionHandler {
 public:
  using Step = Result<Duration> (SelfTest::*)(std::size_t bytes);

  explicit SelfTest(const ConnectOptions& options) : options_(options) {
    options_.tag = internal::kSelfTestTag;
  }

  Result<void> open(std::string_view address) {
    auto region = Region::create(2 * kLargeBytes);
    if (!region) return fail(region.error());
    local_ = std::move(*region);
    auto connection = worker_.connect(address, options_);
    if (!connection) return fail(connection.error());
    connection_ = std::move(*connection);
    connection_.set_handler(this);
    return receive().and_then([&](Bytes message) -> Result<void> {
      remote_ = internal::take<RemoteRegion>(message).value_or(RemoteRegion{});
      if (message.empty() && remote_.bytes >= kLargeBytes) return {};
      return fail(Errc::kProtocol, "the peer lent no region");
    });
  }

  [[nodiscard]] const std::string& peer() const { return connection_.peer(); }
  [[nodiscard]] bool has_atomics() const { return allows(remote_.access, Access::kAtomic); }

  Result<Duration> send(std::size_t bytes) {
    const Bytes sent = fresh_pattern(bytes);
    const auto start = Clock::now();
    return exchange(Op::send(sent)).and_then([&](Bytes echo) {
      return verified(std::ranges::equal(echo, sent), Clock::now() - start);
    });
  }

  Result<Duration> write(std::size_t bytes) {
    return write_and_read_back(bytes).map([](auto times) { return times.first; });
  }

  Result<Duration> read(std::size_t bytes) {
    return write_and_read_back(bytes).map([](auto times) { return times.second; });
  }

  /// From and into memory that is in no region.
  Result<Duration> copy_both_ways(std::size_t bytes) {
    const Bytes pattern = fresh_pattern(bytes);
    heap_.assign(pattern.begin(), pattern.end());
    heap_.resize(2 * bytes);
    const MutableBytes heap(heap_);
    return perform_and_compare(std::array{Op::write(heap.first(bytes), remote_.at(0)),
                                          Op::read(heap.last(bytes), remote_.at(0))},
                               heap.last(bytes), pattern);
  }

  /// Many requests behind one doorbell, with empty ones among them.
  Result<Duration> batch(std::size_t bytes) {
    const Bytes sent = fresh_pattern(bytes);
    const MutableBytes back = local_.bytes().last(bytes);
    std::vector<Op> operations;
    for (std::size_t at = 0; at < bytes; at += kSmallBytes) {
      operations.push_back(Op::write(sent.subspan(at, kSmallBytes), remote_.at(at)));
      operations.push_back(Op::fence());
      operations.push_back(Op::read(back.subspan(at, kSmallBytes), remote_.at(at)));
    }
    return perform_and_compare(operations, back, sent);
  }

  Result<Duration> write_with_imm(std::size_t bytes) {
    const Bytes sent = fresh_pattern(bytes);
    const internal::SelfTestReceipt expected{round_, static_cast<std::uint32_t>(bytes)};
    const auto start = Clock::now();
    return exchange(Op::write_with_imm(sent, remote_.at(0), round_)).and_then([&](Bytes receipt) {
      return verified(std::ranges::equal(receipt, internal::encode(expected)),
                      Clock::now() - start);
    });
  }

  Result<Duration> compare_swap(std::size_t /*bytes*/) {
    return increment(Op::compare_swap(remote_.at(0), counter_, counter_ + 1, previous_));
  }

  Result<Duration> fetch_add(std::size_t /*bytes*/) {
    return increment(Op::fetch_add(remote_.at(0), 1, previous_));
  }

 private:
  void on_message(Bytes message) override { inbox_.emplace(message.begin(), message.end()); }

  static Result<Duration> verified(bool right, Duration took) {
    if (right) return took;
    return fail(Errc::kSystem, "the operation completed, but with the wrong bytes");
  }

  Bytes fresh_pattern(std::size_t bytes) {
    const MutableBytes pattern = local_.bytes().first(bytes);
    std::uint32_t state = ++round_;
    for (std::byte& byte : pattern) {
      state = state * 1664525 + 1013904223;
      byte = static_cast<std::byte>(state >> 24);
    }
    return pattern;
  }

  Result<Duration> perform(const Op& op) { return perform({&op, 1}); }

  Result<Duration> perform_and_compare(std::span<const Op> operations, Bytes got, Bytes expected) {
    return perform(operations).and_then([&](Duration took) {
      return verified(std::ranges::equal(got, expected), took);
    });
  }

  Result<Duration> perform(std::span<const Op> operations) {
    const auto start = Clock::now();
    return connection_.post(operations)
        .and_then([&](Ticket ticket) { return connection_.wait(ticket, timeout()); })
        .map([&]() -> Duration { return Clock::now() - start; });
  }

  Result<Bytes> receive() {
    const auto waited = worker_.poll_until(
        [&] { return inbox_.has_value() || connection_.error().has_value(); }, timeout());
    if (inbox_) return Bytes(*inbox_);
    return fail(waited ? connection_.error().value() : waited.error());
  }

  Result<Bytes> exchange(const Op& op) {
    inbox_.reset();
    return perform(op).and_then([&](Duration) { return receive(); });
  }

  Result<std::pair<Duration, Duration>> write_and_read_back(std::size_t bytes) {
    const Bytes sent = fresh_pattern(bytes);
    const MutableBytes back = local_.bytes().last(bytes);
    const auto wrote = perform(Op::write(sent, remote_.at(0)));
    if (!wrote) return fail(wrote.error());
    return perform(Op::read(back, remote_.at(0)))
        .and_then([&](Duration took) { return verified(std::ranges::equal(back, sent), took); })
        .map([&](Duration took) { return std::pair(*wrote, took); });
  }

  /// `op` adds one to the remote word, which starts at zero.
  Result<Duration> increment(const Op& op) {
    previous_ = ~counter_;
    return perform(op).and_then(
        [&](Duration took) { return verified(previous_ == counter_++, took); });
  }

  [[nodiscard]] Duration timeout() const { return options_.network.hello_timeout; }

  ConnectOptions options_;
  Worker worker_;
  Region local_;
  std::vector<std::byte> heap_;
  RemoteRegion remote_;
  std::optional<std::vector<std::byte>> inbox_;
  std::uint32_t round_ = 0;
  std::uint64_t counter_ = 0;
  std::uint64_t previous_ = 0;
  Connection connection_;  // Last, so that it ends before the memory that it may be using.
};

struct Measurement {
  const char* subject;
  SelfTest::Step step;
  std::size_t bytes;
  bool atomic = false;
};

// Atomics come first, while the remote word is still zero.
constexpr std::array kMeasurements{
    Measurement{"compare-and-swap", &SelfTest::compare_swap, sizeof(std::uint64_t), true},
    Measurement{"fetch-and-add", &SelfTest::fetch_add, sizeof(std::uint64_t), true},
    Measurement{"SEND and reply", &SelfTest::send, kSmallBytes},
    Measurement{"WRITE", &SelfTest::write, kSmallBytes},
    Measurement{"READ", &SelfTest::read, kSmallBytes},
    Measurement{"WRITE with immediate", &SelfTest::write_with_imm, kSmallBytes},
    Measurement{"batch with fences", &SelfTest::batch, 16 * kSmallBytes},
    Measurement{"large SEND and reply", &SelfTest::send, kLargeBytes / 4},
    Measurement{"WRITE and READ by copy", &SelfTest::copy_both_ways, kLargeBytes},
    Measurement{"large WRITE", &SelfTest::write, kLargeBytes},
    Measurement{"large READ", &SelfTest::read, kLargeBytes}};

Finding measure(SelfTest& test, const Measurement& measurement) {
  if (measurement.atomic && !test.has_atomics()) {
    return {Verdict::kWarning, measurement.subject, "the card at one end has no atomics",
            "for programs of your own that need them, use another card or tcp://"};
  }
  std::vector<Duration> times;
  const auto deadline = deadline_after(kTimePerOperation);
  do {
    const auto took = (test.*measurement.step)(measurement.bytes);
    if (!took) return problem(measurement.subject, took.error());
    times.push_back(*took);
  } while (times.size() < kMaxRounds && Clock::now() < deadline);
  std::sort(times.begin(), times.end());
  const std::chrono::duration<double, std::micro> median = times[times.size() / 2];
  return {Verdict::kOk, measurement.subject,
          fmt::format("{} in {:.2f} us (median of {})", format_size(measurement.bytes),
                      median.count(), times.size())};
}

std::vector<Finding> examine_endpoint(std::string_view address, const ConnectOptions& options) {
  SelfTest test(options);
  if (const auto opened = test.open(address); !opened) {
    return {problem("connection", opened.error())};
  }
  std::vector<Finding> findings{{Verdict::kOk, "connection", "to " + test.peer()}};
  for (const Measurement& measurement : kMeasurements) {
    findings.push_back(measure(test, measurement));
    if (findings.back().verdict == Verdict::kProblem) break;  // It may still own its memory.
  }
  return findings;
}

}  // namespace

/// Each alternative is tried alone. A fallback that works must not hide a first choice that fails.
std::vector<Finding> examine_peer(std::string_view address, const ConnectOptions& options) {
  const auto alternatives = parse_address(address);
  if (!alternatives) return {problem("connection", alternatives.error())};
  std::vector<Finding> findings;
  for (const Endpoint& endpoint : *alternatives) {
    const std::vector<Finding> more = examine_endpoint(to_string(endpoint), options);
    findings.insert(findings.end(), more.begin(), more.end());
  }
  return findings;
}

}  // namespace rocketnet
