#include <fmt/core.h>

#include <limits>
#include <unordered_map>

#include "base/queue.h"
#include "rbmq/conversation.h"
#include "rocketbufs/rout.h"

namespace rbmq {

using internal::Verb;
using rocketbufs::bid_t;
using rocketbufs::buf_segment;
using rocketnet::fail;

class Publisher::Impl {
 public:
  Impl(const Runtime& runtime, const rocketbufs::Connection& connection)
      : talk(
            runtime, connection,
            [this](auto note) { return out.send_control_msg(talk.connection(), note); },
            [this](bid_t bid) { return name_of(bid); }),
        out(runtime) {
    out.set_control_msg_cb([this](rocketbufs::control_msg note) { talk.on_message(note); });
    out.set_peer_lost_cb([this](auto& /*broker*/, const Error& why) { talk.on_lost(why); });
    rocketnet::must(out.add_conn(connection));
  }

  Result<bid_t> open(std::string_view name) {
    if (const auto known = find(name)) return *known;
    if (auto valid = internal::check_topic(name); !valid) return fail(valid.error());
    const bid_t bid = ++last_bid_;
    // Messages wait in the buffer for the broker's subscription, so a callback need not.
    const internal::Note note{.verb = Verb::kOpen, .bid = bid, .text = std::string(name)};
    const auto opened = out.create_buffer(bid, internal::kRingSize).and_then([&] {
      return talk.runtime().in_callback() ? talk.tell(note) : talk.ask(note).map([](auto&&) {});
    });
    if (!opened) {
      out.destroy_buffer(bid);
      return fail(opened.error());
    }
    const std::lock_guard lock(mutex_);
    const auto [entry, is_first] = bids_.emplace(name, bid);  // Another thread may have won.
    if (is_first) names_.emplace(bid, entry->first);
    return entry->second;
  }

  [[nodiscard]] buf_segment borrow(Topic topic, std::size_t bytes, bool blocking) {
    if (talk.is_lost()) [[unlikely]] {
      return {};
    }
    return out.get_output_segment(static_cast<bid_t>(topic), bytes, blocking);
  }

  /// Why `borrow` failed, in a publisher's terms.
  [[nodiscard]] Error explain(const buf_segment& failed, std::size_t bytes) const {
    if (const auto lost = talk.error()) return *lost;
    if (failed.code == Errc::kTooLarge) {
      return {failed.code,
              fmt::format("a message of {} bytes exceeds the limit of 64 MiB; split it", bytes)};
    }
    if (failed.code == Errc::kTimeout) {
      return {failed.code,
              "the topic stayed held back; one of its subscribers, or the broker, is "
              "stopped or slow"};
    }
    return failed.error();
  }

 private:
  std::optional<bid_t> find(std::string_view name) {
    const std::lock_guard lock(mutex_);
    const auto found = bids_.find(name);
    return found == bids_.end() ? std::nullopt : std::optional(found->second);
  }

  std::optional<std::string> name_of(bid_t bid) {
    const std::lock_guard lock(mutex_);
    const auto found = names_.find(bid);
    return found == names_.end() ? std::nullopt : std::optional<std::string>(found->second);
  }

  std::atomic<bid_t> last_bid_ = 0;
  std::mutex mutex_;
  std::unordered_map<std::string, bid_t, internal::NameHash, std::equal_to<>> bids_;
  std::unordered_map<bid_t, std::string_view> names_;

 public:
  internal::Conversation talk;
  rocketbufs::rOut out;  ///< Last, so that its callbacks stop first.
};

Result<Publisher> Publisher::connect(std::string_view address, const Runtime& runtime) {
  const auto connection = rocketbufs::Connection::open(address, runtime, internal::kPublisherTag);
  if (!connection) return fail(connection.error());
  auto impl = std::make_unique<Impl>(runtime, *connection);
  return impl->talk.await_welcome().map([&] { return Publisher(std::move(impl)); });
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
  return impl_->out.deliver(segment, message.size());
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
  return impl_->out.deliver(segment, bytes);
}

void Publisher::abandon(const buf_segment& segment) { impl_->out.abandon(segment); }

Result<void> Publisher::flush(Duration timeout) {
  const auto ended = [this] { return impl_->talk.connection().error(); };
  // With the broker gone, what is buffered is dropped or waits for ever.
  auto flushed = ended() ? Result<void>() : impl_->out.flush(timeout);
  if (const auto why = ended()) return fail(impl_->talk.explain(*why));
  if (flushed || flushed.error().code() != Errc::kTimeout) return flushed;
  return fail(Errc::kTimeout,
              "the broker has not passed everything on; it or a subscriber is stopped or slow");
}

Result<void> Publisher::wait_for_subscribers(std::string_view topic, std::size_t count,
                                             Duration timeout) {
  const auto wanted = static_cast<std::uint32_t>(
      std::min<std::size_t>(count, std::numeric_limits<std::uint32_t>::max()));
  const auto answer = impl_->open(topic).and_then([&](bid_t bid) {
    return impl_->talk.ask({.verb = Verb::kAwait, .bid = bid, .value = wanted}, timeout);
  });
  if (answer) return {};
  if (answer.error().code() != Errc::kTimeout) return fail(answer.error());
  return fail(Errc::kTimeout, fmt::format("the topic did not have {} subscribers in time", count));
}

void Publisher::set_subscriber_lost_cb(PeerLostCallback callback) {
  impl_->talk.set_peer_lost_cb(std::move(callback));
}

void Publisher::set_broker_lost_cb(std::function<void(const Error&)> callback) {
  impl_->talk.set_broker_lost_cb(std::move(callback));
}

std::optional<Error> Publisher::error() const { return impl_->talk.error(); }

}  // namespace rbmq
