#include "streams/stream_receiver.h"

#include <fmt/core.h>

#include "rocketnet/address.h"
#include "rocketnet/reload.h"

namespace rs::internal {
namespace {

constexpr std::string_view kAnyName = "*";
/// How long a withdrawn stream's last chunks are awaited, from the latest that came.
constexpr std::chrono::seconds kLastChunksWithin{5};

}  // namespace

StreamReceiver::StreamReceiver(const rocketbufs::Runtime& runtime, const RsOptions& options,
                               BackgroundThread& background, StreamSender& sender)
    : background_(background),
      sender_(sender),
      budget_(runtime.options().memory_budget),
      tag_(std::string(kTagPrefix) + options.node),
      network_(runtime.options().network) {
  if (!options.node.empty()) rocketnet::must(check_name(options.node));
  for (const std::string& name : options.inbound) rocketnet::must(set_wanted(name, true));
  for (const std::string& address : options.upstream) {
    (void)rocketnet::must(rocketnet::parse_address(address));
  }
  for (const std::string& address : options.upstream) {
    Upstream& upstream = upstreams_.emplace_back();
    upstream.address = address;
    upstream.dialer = std::make_unique<rocketbufs::Dialer>(
        runtime, [this, &upstream](const Result<Connection>& connection) {
          background_.post([this, &upstream, connection] { on_connected(upstream, connection); });
        });
    dial(upstream);
  }
}

void StreamReceiver::close() {
  on_chunk(nullptr);
  on_stream(nullptr);
  while (!subscriptions_.empty()) unsubscribe(SharedSubscription(subscriptions_.begin()->second));
  upstreams_.clear();
}

// The application's calls

void StreamReceiver::add_status(RsStatus& status) const {
  const std::lock_guard lock(mutex_);
  status.upstream_nodes = connected_;
  status.waiting_streams = waiting_streams_;
  if (!denials_.empty()) status.denial = denials_.begin()->second;
  for (const auto& [id, subscription] : subscriptions_)
    status.received.push_back(subscription->info);
}

/// A node upstream does not offer what this one may not read, so nothing else would say why.
Result<void> StreamReceiver::check_own_rights(std::string_view name) const {
  using rocketnet::Right;
  const auto secret = rocketnet::Secret::of(network_);
  if (!secret) return {};  // Each call upstream reports that.
  const rocketnet::Rights rights = secret->rights();
  if (name != kAnyName) return rights.check(Right::kRead, name);
  if (rights.allows_any_with(Right::kRead, "")) return {};
  return fail(rights.deny(Right::kRead, kAnyStream));
}

Result<void> StreamReceiver::set_wanted(std::string_view name, bool wanted) {
  if (auto valid = check_name(name); !valid) return valid;
  if (auto allowed = wanted ? check_own_rights(name) : Result<void>(); !allowed) return allowed;
  background_.post([this, pattern = std::string(name), wanted] {
    if (pattern == kAnyName) wanted_names_.clear();
    wanted_names_[pattern] = wanted;
    for (Upstream& upstream : upstreams_) {
      for (const auto& [id, offer] : upstream.offers) {
        if (pattern == kAnyName || pattern == offer.name) upstream.routes.erase(id);
      }
    }
    reconcile_all();
  });
  return {};
}

void StreamReceiver::on_chunk(ChunkCallback callback) {
  const std::lock_guard lock(callback_mutex_);
  has_reader_ = callback != nullptr;
  on_chunk_ = callback ? std::make_shared<const ChunkCallback>(std::move(callback)) : nullptr;
  background_.post([this] { reconcile_all(); });
}

void StreamReceiver::on_stream(StreamCallback callback) {
  const std::lock_guard lock(callback_mutex_);
  on_stream_ = callback ? std::make_shared<const StreamCallback>(std::move(callback)) : nullptr;
}

StreamReceiver::SharedSubscription StreamReceiver::find(RsId stream) const {
  const std::lock_guard lock(mutex_);
  const auto found = subscriptions_.find(stream);
  return found == subscriptions_.end() ? nullptr : found->second;
}

Result<void> StreamReceiver::consume(RsId stream, std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  const auto found = subscriptions_.find(stream);
  if (found == subscriptions_.end())
    return fail(Errc::kNotFound, "the stream is not being received");
  if (bytes > found->second->held_bytes) {
    return fail(Errc::kInvalidArgument, "data_consumed was given more bytes than have arrived");
  }
  found->second->held_bytes -= bytes;
  return {};
}

bool StreamReceiver::use(const RsChunk& chunk, const std::function<void(Bytes)>* reader) const {
  const auto subscription = find(chunk.stream);
  if (!subscription || subscription->number != chunk.ring) return false;
  const std::shared_lock lock(subscription->mapping);
  const auto segment = segment_of(chunk, subscription->bid);
  if (!subscription->is_mapped || !subscription->input->is_intact(segment)) return false;
  if (reader == nullptr) return true;
  (*reader)(segment.bytes());
  return subscription->input->is_intact(segment);
}

// Arrival

void StreamReceiver::on_delivery(const Upstream& from, bid_t bid,
                                 const rocketbufs::buf_segment* segment, std::uint64_t missed) {
  const std::lock_guard callback_lock(callback_mutex_);
  std::unique_lock lock(mutex_);
  const auto found = by_buffer_.find({&from, bid});
  if (found == by_buffer_.end()) return;
  Subscription& subscription = *found->second;
  RsStreamInfo& info = subscription.info;
  const std::uint64_t sequence = subscription.next_sequence;
  subscription.next_sequence += segment != nullptr ? 1 : missed;
  if (subscription.last_sequence) {
    subscription.ends_by = Clock::now() + kLastChunksWithin;
    background_.post([this, id = info.id] { reconcile(id); });
  }
  if (info.chunks > 0) info.missed += missed;
  if (segment == nullptr) return;

  info.chunks += 1;
  info.bytes += segment->size();
  subscription.held_bytes += segment->size();
  if (subscription.held_bytes > info.ring_bytes) ++info.overruns;
  const RsChunk chunk{info.id,  segment->data(),     segment->size(),
                      sequence, subscription.number, segment->position};
  lock.unlock();
  if (const auto callback = on_chunk_) (*callback)(chunk);
}

// The nodes upstream

void StreamReceiver::dial(Upstream& upstream) {
  upstream.next_dial.reset();
  upstream.dialed_at = Clock::now();
  upstream.dialer->dial(upstream.address, tag_);
}

/// Backs off from a node that refuses, and from one that accepts and then hangs up at once.
void StreamReceiver::schedule_redial(Upstream& upstream) {
  const auto now = Clock::now();
  if (now - upstream.dialed_at > rocketbufs::internal::Backoff::kMax) upstream.backoff = {};
  upstream.next_dial = now + upstream.backoff.next();
}

void StreamReceiver::on_connected(Upstream& upstream, const Result<Connection>& connection) {
  ROCKET_CHECK(background_.is_current());
  const std::string error_text(connection ? "" : connection.error().message());
  if (std::exchange(upstream.last_error, error_text) != error_text && !connection) {
    log(LogLevel::kWarning, error_text + "; trying again until it answers");
  }
  {
    const std::lock_guard lock(mutex_);
    denials_.erase(&upstream);
    if (!connection && connection.error().code() == Errc::kDenied)
      denials_.emplace(&upstream, connection.error());
  }
  if (!connection) return schedule_redial(upstream);
  log(LogLevel::kInfo, "following " + upstream.address);
  upstream.input = std::make_shared<rocketbufs::rIn>(*connection);
  rocketbufs::rIn& input = *upstream.input;
  input.set_data_arrived_cb([this, &upstream](bid_t bid, const rocketbufs::buf_segment& segment) {
    on_delivery(upstream, bid, &segment, 0);
  });
  input.set_gap_cb([this, &upstream](bid_t bid, std::uint64_t missed) {
    on_delivery(upstream, bid, nullptr, missed);
  });
  input.set_control_msg_cb([this, &upstream, &input](rocketbufs::control_msg encoded) {
    if (background_.is_overloaded() || encoded.iov_len > sizeof(ControlMessage) + kMaxNameBytes) {
      return input.connection().close(
          Error(Errc::kLimit, "too many control messages, or too long a one"));
    }
    background_.post([this, &upstream, copy = std::string(encoded.text())] {
      if (on_control_message(upstream, rocketnet::bytes_of(copy))) return;
      upstream.input->connection().close(Error(Errc::kProtocol, "a malformed control message"));
    });
    (void)input.send_control_msg(Bytes());
  });
  input.set_peer_lost_cb([this, &upstream](const Error& why) {
    background_.post([this, &upstream, why] { on_upstream_lost(upstream, why); });
  });
  const std::lock_guard lock(mutex_);
  ++connected_;
}

void StreamReceiver::on_upstream_lost(Upstream& upstream, const Error& why) {
  ROCKET_CHECK(background_.is_current());
  log(LogLevel::kWarning, why.within("lost " + upstream.address).message());
  upstream.offers.clear();
  upstream.routes.clear();
  for (const auto& [id, subscription] : std::map(subscriptions_)) {
    if (subscription->from == &upstream) unsubscribe(subscription);
  }
  upstream.input.reset();
  if (const std::lock_guard lock(mutex_); connected_ > 0) --connected_;
  reconcile_all();
  schedule_redial(upstream);
}

bool StreamReceiver::on_control_message(Upstream& from, Bytes bytes) {
  ROCKET_CHECK(background_.is_current());
  const auto message = take<ControlMessage>(bytes);
  if (!message || std::max(from.offers.size(), from.routes.size()) > 2 * kMaxStreams) return false;
  if (message->opcode == Opcode::kOffer) {
    const StreamOffer offer{*message, std::string(rocketnet::text_of(bytes))};
    if (!check_name(offer.name) || !from.offers.emplace(message->stream, offer).second)
      return false;
  } else if (message->opcode == Opcode::kRouteOn || message->opcode == Opcode::kRouteOff) {
    from.routes[message->stream] = message->opcode == Opcode::kRouteOn;
  } else if (message->opcode == Opcode::kWithdraw) {
    from.offers.erase(message->stream);
    from.routes.erase(message->stream);
    awaiting_memory_.erase(message->stream);
    const auto subscription = find(message->stream);
    if (subscription && subscription->from == &from && withdrawn_.insert(message->stream).second) {
      const std::lock_guard lock(mutex_);
      subscription->last_sequence = message->amount;
      subscription->ends_by = Clock::now() + kLastChunksWithin;
    }
  } else {
    return false;
  }
  reconcile(message->stream);
  return true;
}

// Subscriptions

void StreamReceiver::tick() {
  for (Upstream& upstream : upstreams_) {
    if (upstream.next_dial && Clock::now() >= *upstream.next_dial) dial(upstream);
  }
  for (const RsId stream : std::set(withdrawn_)) reconcile(stream);
  for (const RsId stream : std::set(awaiting_memory_)) reconcile(stream);
  waiting_streams_ = awaiting_memory_.size();
}

void StreamReceiver::reconcile_all() {
  for (const Upstream& upstream : upstreams_) {
    for (const auto& [id, offer] : upstream.offers) reconcile(id);
  }
}

bool StreamReceiver::is_wanted(const Upstream& from, const StreamOffer& offer) const {
  if (!has_reader_ && sender_.addresses().empty()) return false;
  if (const auto route = from.routes.find(offer.message.stream); route != from.routes.end()) {
    return route->second;
  }
  auto found = wanted_names_.find(offer.name);
  if (found == wanted_names_.end()) found = wanted_names_.find(kAnyName);
  return found != wanted_names_.end() && found->second;
}

/// Subscribes or unsubscribes to match the offers and routes. Of several offers it takes one.
void StreamReceiver::reconcile(RsId stream) {
  ROCKET_CHECK(background_.is_current());
  if (const auto subscription = find(stream)) {
    const auto is_over = [&] {
      const Upstream& from = *subscription->from;
      if (!withdrawn_.contains(stream)) return !is_wanted(from, from.offers.at(stream));
      const std::lock_guard lock(mutex_);
      return subscription->next_sequence >= subscription->last_sequence ||
             Clock::now() >= subscription->ends_by;
    };
    if (!is_over()) return;
    unsubscribe(subscription);
  }
  for (Upstream& upstream : upstreams_) {
    const auto offer = upstream.offers.find(stream);
    if (offer != upstream.offers.end() && is_wanted(upstream, offer->second) &&
        !sender_.has_created(stream)) {
      return subscribe(upstream, offer->second);
    }
  }
  awaiting_memory_.erase(stream);
}

void StreamReceiver::subscribe(Upstream& from, const StreamOffer& offer) {
  const ControlMessage& message = offer.message;
  if (message.amount > budget_ - ring_bytes_) {
    if (!awaiting_memory_.insert(message.stream).second) return;
    waiting_streams_ = awaiting_memory_.size();
    return log(LogLevel::kWarning,
               fmt::format("stream {} waits for {} of memory; raise memory-budget",
                           quote(offer.name), format_size(message.amount)));
  }
  awaiting_memory_.erase(message.stream);
  const auto subscription = std::make_shared<Subscription>();
  subscription->from = &from;
  subscription->input = from.input;
  subscription->bid = message.bid;
  subscription->number = ++last_number_;
  subscription->info = {message.stream, offer.name, message.amount};
  {
    const std::lock_guard lock(mutex_);
    if (!by_buffer_.emplace(std::pair(&from, message.bid), subscription.get()).second) {
      return from.input->connection().close(Error(Errc::kProtocol, "two streams share a buffer"));
    }
    subscriptions_.emplace(message.stream, subscription);
  }
  ring_bytes_ += message.amount;
  run_stream_callback(subscription->info, true);
  if (const auto asked = from.input->subscribe(message.bid, message.amount); !asked) {
    return from.input->connection().close(asked.error());
  }
  sender_.relay(offer, *from.input);
}

void StreamReceiver::unsubscribe(const SharedSubscription& subscription) {
  const RsId stream = subscription->info.id;
  {
    const std::lock_guard callback_lock(callback_mutex_);  // A callback may be reading the ring.
    const std::lock_guard lock(mutex_);
    by_buffer_.erase({subscription->from, subscription->bid});
  }
  run_stream_callback(subscription->info, false);
  {
    const std::lock_guard lock(mutex_);
    subscriptions_.erase(stream);
  }
  {
    const std::lock_guard lock(subscription->mapping);
    subscription->is_mapped = false;
  }
  (void)std::exchange(subscription->input, nullptr)->unsubscribe(subscription->bid);
  sender_.end_relay(stream, subscription->next_sequence);
  ring_bytes_ -= subscription->info.ring_bytes;
  withdrawn_.erase(stream);
}

void StreamReceiver::run_stream_callback(const RsStreamInfo& info, bool began) {
  const std::lock_guard callback_lock(callback_mutex_);
  try {
    if (const auto callback = on_stream_) (*callback)(info.id, info.name, began);
  } catch (const std::exception& thrown) {
    log(LogLevel::kError, fmt::format("the stream callback threw: {}", thrown.what()));
  }
}

}  // namespace rs::internal
