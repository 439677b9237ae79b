#include <fmt/core.h>

#include <limits>
#include <unordered_map>

#include "base/queue.h"
#include "rbmq/client.h"
#include "rbmq/names.h"
#include "rocketbufs/rout.h"

namespace rbmq {

using internal::Verb;
using rocketbufs::bid_t;
using rocketbufs::buf_segment;
using rocketnet::fail;

class Publisher::Impl final : public internal::Client {
 public:
  using UnconfirmedCallback = std::function<void(std::string_view, std::uint64_t)>;

  Impl(const Runtime& runtime, std::string_view address, const ClientOptions& options)
      : Client(runtime, address, internal::kPublisherTag, options), out(runtime) {
    out.set_control_msg_cb([this](rocketbufs::control_msg note) { on_message(note); });
    out.set_unconsumed_cb([this](auto& /*broker*/, bid_t bid, std::uint64_t count) {
      const auto call = (std::lock_guard(mutex_), note_unconfirmed(bid, count));
      call();
    });
    out.set_peer_lost_cb([this](auto& /*broker*/, const Error& why) { on_lost(why); });
  }
  ~Impl() { stop(); }

  Result<bid_t> open(std::string_view name) {
    Lock lock(mutex_);
    if (const auto known = bids_.find(name); known != bids_.end()) return known->second;
    if (auto valid = internal::check_topic(name); !valid) return fail(valid.error());
    const bid_t bid = ++last_bid_;
    const auto topic = std::make_shared<Standing>();
    topic->request = {.verb = Verb::kOpen, .bid = bid, .text = std::string(name)};
    // Messages wait in the buffer for the broker's subscription, so a callback need not.
    topic->awaited = !runtime_.in_callback();
    const auto opened =
        out.create_buffer(bid, internal::kRingSize, {.keep_for_next_subscriber = true})
            .and_then([&] { return establish(lock, topic); });
    if (!opened) {
      withdraw(topic);
      (void)out.destroy_buffer(bid);
      return fail(opened.error());
    }
    const auto [entry, is_first] = bids_.emplace(name, bid);  // Another thread may have won.
    if (is_first) names_.emplace(bid, entry->first);
    if (!is_first) withdraw(topic);
    return entry->second;
  }

  [[nodiscard]] buf_segment borrow(Topic topic, std::size_t bytes, bool blocking) {
    buf_segment segment = out.get_output_segment(static_cast<bid_t>(topic), bytes, blocking);
    // Giving up empties the buffers, and so also ends a wait for room.
    if (is_lost()) [[unlikely]] {
      out.abandon(std::exchange(segment, {}));
    }
    return segment;
  }

  [[nodiscard]] Result<void> commit(const buf_segment& segment, std::size_t bytes) {
    auto delivered = out.deliver(segment, bytes);
    // What was unsent on giving up has been counted, and this may have come too late for that.
    if (is_lost()) [[unlikely]] {
      return fail(*error());
    }
    return delivered;
  }

  /// Why `borrow` failed, in a publisher's terms.
  [[nodiscard]] Error explain(const buf_segment& failed, std::size_t bytes) {
    if (const auto lost = error()) return *lost;
    if (failed.code == Errc::kTooLarge) {
      return {failed.code,
              fmt::format("a message of {} bytes exceeds the limit of 64 MiB; split it", bytes)};
    }
    if (failed.code == Errc::kNotFound) {
      return {failed.code, "the topic is not this publisher's; get one from its own topic()"};
    }
    if (failed.code != Errc::kTimeout && failed.code != Errc::kDeadlock) return failed.error();
    const std::lock_guard lock(mutex_);
    if (is_away())
      return {failed.code, "the topic's buffer is full, and the broker is not back yet"};
    if (failed.code == Errc::kDeadlock) return failed.error();
    return {
        failed.code,
        "the topic stayed held back; one of its subscribers, or the broker, is stopped or slow"};
  }

  Result<void> flush(Duration timeout) {
    const auto deadline = rocketnet::deadline_after(timeout);
    for (;;) {
      if (is_lost()) return fail(*error());
      const auto flushed = out.flush(deadline - rocketnet::Clock::now());
      const Errc code = flushed ? Errc{} : flushed.error().code();
      Lock lock(mutex_);
      if (code == Errc::kDeadlock && !is_lost()) return flushed;
      if (code == Errc::kTimeout && !is_lost()) {
        return fail(
            code,
            is_away()
                ? "the broker is not back yet, and messages wait for it"
                : "the broker has not passed everything on; it or a subscriber is stopped or slow");
      }
      // What an ending leaves unconfirmed is known once its callbacks have run.
      const auto has_noticed = [this] { return !connection_ || !connection_->error(); };
      if (auto waited = wait(lock, has_noticed, deadline - rocketnet::Clock::now()); !waited)
        return waited;
      if (is_lost()) return fail(*error());
      // The loss that it reports is counted below, once the rest are through.
      if (!flushed) continue;
      if (unconfirmed_ == 0) return {};
      return fail(Errc::kPeerLost,
                  fmt::format("the broker was lost with messages unconfirmed, which may not "
                              "have been passed on: {}",
                              std::exchange(unconfirmed_, 0)));
    }
  }

  void set_unconfirmed_cb(UnconfirmedCallback callback) {
    replace(on_unconfirmed_, std::move(callback));
  }

 private:
  std::shared_ptr<void> attach() override {
    rocketnet::must(out.add_conn(*connection_));
    return nullptr;
  }

  Result<void> send(rocketbufs::control_msg note) override {
    return out.send_control_msg(*connection_, note);
  }

  std::optional<std::string> name_of(bid_t bid) const override {
    const auto found = names_.find(bid);
    return found == names_.end() ? std::nullopt : std::optional<std::string>(found->second);
  }

  /// Subscribers that lost the broker at the same moment pause about as long as we do. If we were
  /// back before them, what we have kept would be dropped for want of a subscriber.
  Duration settling_time(const internal::Backoff& backoff) const override {
    return std::min(2 * backoff.ceiling(), internal::Backoff::kLongest) +
           std::chrono::milliseconds(250);
  }

  void on_given_up(Calls& calls) override {
    for (const auto& [bid, name] : names_) {
      const std::uint64_t unsent = out.stop_keeping(bid).value_or(0);
      if (unsent > 0) calls.push_back(note_unconfirmed(bid, unsent));
    }
  }

  [[nodiscard]] bool is_away() const { return outage() || !connection_ || connection_->error(); }

  /// Returns the call that tells the application.
  std::function<void()> note_unconfirmed(bid_t bid, std::uint64_t count) {
    unconfirmed_ += count;
    return [callback = on_unconfirmed_, name = name_of(bid), count] {
      if (callback && name) callback(*name, count);
    };
  }

  bid_t last_bid_ = 0;
  internal::NameMap<bid_t> bids_;
  std::unordered_map<bid_t, std::string_view> names_;
  std::uint64_t unconfirmed_ = 0;  ///< Since the last flush.
  UnconfirmedCallback on_unconfirmed_;

 public:
  rocketbufs::rOut out;  ///< Last, so that its callbacks stop first.
};

Result<Publisher> Publisher::connect(std::string_view address, const Runtime& runtime,
                                     const ClientOptions& options) {
  auto impl = std::make_unique<Impl>(runtime, address, options);
  return impl->connect().map([&] { return Publisher(std::move(impl)); });
}

Publisher::Publisher(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Publisher::Publisher(Publisher&&) noexcept = default;
Publisher& Publisher::operator=(Publisher&&) noexcept = default;
Publisher::~Publisher() = default;

Result<Publisher::Topic> Publisher::topic(std::string_view name) {
  return impl_->open(name).map([](bid_t bid) { return static_cast<Topic>(bid); });
}

Result<void> Publisher::publish(Topic topic, Bytes message) {
  const buf_segment segment = impl_->borrow(topic, message.size(), true);
  if (!segment) return fail(impl_->explain(segment, message.size()));
  rocketnet::internal::put_bytes(segment.data(), message);
  return impl_->commit(segment, message.size());
}

Result<void> Publisher::publish(std::string_view topic, Bytes message) {
  return this->topic(topic).and_then([&](Topic opened) { return publish(opened, message); });
}

Result<buf_segment> Publisher::borrow(Topic topic, std::size_t bytes, bool blocking) {
  const buf_segment segment = impl_->borrow(topic, bytes, blocking);
  if (!segment) return fail(impl_->explain(segment, bytes));
  return segment;
}

Result<void> Publisher::commit(const buf_segment& segment, std::size_t bytes) {
  return impl_->commit(segment, bytes);
}

void Publisher::abandon(const buf_segment& segment) { impl_->out.abandon(segment); }

Result<void> Publisher::flush(Duration timeout) { return impl_->flush(timeout); }

Result<void> Publisher::wait_for_subscribers(std::string_view topic, std::size_t count,
                                             Duration timeout) {
  const auto wanted = static_cast<std::uint32_t>(
      std::min<std::size_t>(count, std::numeric_limits<std::uint32_t>::max()));
  const auto answer = impl_->open(topic).and_then([&](bid_t bid) {
    return impl_->ask({.verb = Verb::kAwait, .bid = bid, .value = wanted}, timeout);
  });
  if (answer) return {};
  if (answer.error().code() != Errc::kTimeout) return fail(answer.error());
  return fail(Errc::kTimeout, fmt::format("the topic did not have {} subscribers in time", count));
}

void Publisher::set_subscriber_lost_cb(PeerLostCallback callback) {
  impl_->set_peer_lost_cb(std::move(callback));
}

void Publisher::set_outage_cb(OutageCallback callback) {
  impl_->set_outage_cb(std::move(callback));
}

void Publisher::set_unconfirmed_cb(std::function<void(std::string_view, std::uint64_t)> callback) {
  impl_->set_unconfirmed_cb(std::move(callback));
}

void Publisher::set_broker_lost_cb(std::function<void(const Error&)> callback) {
  impl_->set_broker_lost_cb(std::move(callback));
}

std::optional<Error> Publisher::error() const { return impl_->error(); }

}  // namespace rbmq
