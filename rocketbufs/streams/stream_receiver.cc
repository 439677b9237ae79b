#include "streams/stream_receiver.h"

#include <fmt/core.h>

#include "rocketnet/address.h"

namespace rs::internal {
namespace {

constexpr std::string_view kAnyName = "*";
/// How long a withdrawn stream's last chunks are awaited, from the latest that came.
constexpr std::chrono::seconds kLastChunksWithin{5};

}  // namespace

StreamReceiver::StreamReceiver(const rocketbufs::Runtime& runtime, const RsOptions& options,
                               BackgroundThread& agenda, StreamSender& supply)
    : agenda_(agenda),
      supply_(supply),
      budget_(runtime.options().memory_budget),
      tag_(std::string(kTagPrefix) + options.node) {
  if (!options.node.empty()) rocketnet::must(check_name(options.node));
  for (const std::string& name : options.inbound) rocketnet::must(wish(name, true));
  for (const std::string& address : options.upstream) {
    (void)rocketnet::must(rocketnet::parse_address(address));
  }
  for (const std::string& address : options.upstream) {
    Upstream& upstream = upstreams_.emplace_back();
    upstream.address = address;
    upstream.dialer = std::make_unique<rocketbufs::Dialer>(
        runtime, [this, &upstream](const Result<Connection>& connection) {
          agenda_.post([this, &upstream, connection] { join(upstream, connection); });
        });
    call(upstream);
  }
}

void StreamReceiver::close() {
  on_chunk(nullptr);
  on_stream(nullptr);
  while (!subscriptions_.empty()) end(SharedSubscription(subscriptions_.begin()->second));
  upstreams_.clear();
}

// The application's calls

void StreamReceiver::describe(RsStatus& status) const {
  const std::lock_guard lock(mutex_);
  status.upstream_nodes = connected_;
  status.waiting_streams = waiting_streams_;
  for (const auto& [id, subscription] : subscriptions_)
    status.received.push_back(subscription->info);
}

Result<void> StreamReceiver::wish(std::string_view name, bool wanted) {
  if (auto valid = check_name(name); !valid) return valid;
  agenda_.post([this, pattern = std::string(name), wanted] {
    if (pattern == kAnyName) wishes_.clear();
    wishes_[pattern] = wanted;
    for (Upstream& upstream : upstreams_) {
      for (const auto& [id, offer] : upstream.offers) {
        if (pattern == kAnyName || pattern == offer.name) upstream.routes.erase(id);
      }
    }
    review_all();
  });
  return {};
}

void StreamReceiver::on_chunk(ChunkCallback callback) {
  const std::lock_guard lock(calling_);
  has_reader_ = callback != nullptr;
  on_chunk_ = callback ? std::make_shared<const ChunkCallback>(std::move(callback)) : nullptr;
  agenda_.post([this] { review_all(); });
}

void StreamReceiver::on_stream(StreamCallback callback) {
  const std::lock_guard lock(calling_);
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

void StreamReceiver::arrive(const Upstream& from, bid_t bid, const rocketbufs::buf_segment* segment,
                            std::uint64_t missed) {
  const std::lock_guard calling(calling_);
  std::unique_lock lock(mutex_);
  const auto found = by_buffer_.find({&from, bid});
  if (found == by_buffer_.end()) return;
  Subscription& subscription = *found->second;
  RsStreamInfo& info = subscription.info;
  const std::uint64_t sequence = subscription.next_sequence;
  subscription.next_sequence += segment != nullptr ? 1 : missed;
  if (subscription.last_sequence) {
    subscription.ends_by = Clock::now() + kLastChunksWithin;
    agenda_.post([this, id = info.id] { review(id); });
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

void StreamReceiver::call(Upstream& upstream) {
  upstream.next_call.reset();
  upstream.called_at = Clock::now();
  upstream.dialer->dial(upstream.address, tag_);
}

/// Backs away from a node that refuses, and from one that answers and then hangs up at once.
void StreamReceiver::call_later(Upstream& upstream) {
  constexpr Duration kShortestPause = std::chrono::milliseconds(100);
  constexpr Duration kMaxPause = std::chrono::seconds(1);
  const auto now = Clock::now();
  if (now - upstream.called_at > kMaxPause) upstream.pause = {};
  upstream.pause = std::clamp(2 * upstream.pause, kShortestPause, kMaxPause);
  upstream.next_call = now + upstream.pause;
}

void StreamReceiver::join(Upstream& upstream, const Result<Connection>& connection) {
  const std::string complaint(connection ? "" : connection.error().message());
  if (std::exchange(upstream.last_complaint, complaint) != complaint && !connection) {
    log(LogLevel::kWarning, complaint + "; trying again until it answers");
  }
  if (!connection) return call_later(upstream);
  log(LogLevel::kInfo, "following " + upstream.address);
  upstream.input = std::make_shared<rocketbufs::rIn>(*connection);
  rocketbufs::rIn& input = *upstream.input;
  input.set_data_arrived_cb([this, &upstream](bid_t bid, const rocketbufs::buf_segment& segment) {
    arrive(upstream, bid, &segment, 0);
  });
  input.set_gap_cb([this, &upstream](bid_t bid, std::uint64_t missed) {
    arrive(upstream, bid, nullptr, missed);
  });
  input.set_control_msg_cb([this, &upstream, &input](rocketbufs::control_msg note) {
    if (agenda_.is_swamped() || note.iov_len > sizeof(Note) + kMaxNameBytes) {
      return input.connection().close(Error(Errc::kLimit, "too many notes, or too long a one"));
    }
    agenda_.post([this, &upstream, copy = std::string(note.text())] {
      if (read_note(upstream, rocketnet::bytes_of(copy))) return;
      upstream.input->connection().close(Error(Errc::kProtocol, "a malformed note"));
    });
    (void)input.send_control_msg(Bytes());
  });
  input.set_peer_lost_cb([this, &upstream](const Error& why) {
    agenda_.post([this, &upstream, why] { lose(upstream, why); });
  });
  const std::lock_guard lock(mutex_);
  ++connected_;
}

void StreamReceiver::lose(Upstream& upstream, const Error& why) {
  log(LogLevel::kWarning, why.within("lost " + upstream.address).message());
  upstream.offers.clear();
  upstream.routes.clear();
  for (const auto& [id, subscription] : std::map(subscriptions_)) {
    if (subscription->from == &upstream) end(subscription);
  }
  upstream.input.reset();
  if (const std::lock_guard lock(mutex_); connected_ > 0) --connected_;
  review_all();
  call_later(upstream);
}

bool StreamReceiver::read_note(Upstream& from, Bytes message) {
  const auto note = take<Note>(message);
  if (!note || std::max(from.offers.size(), from.routes.size()) > 2 * kMaxStreams) return false;
  if (note->verb == Verb::kOffer) {
    const Offer offer{*note, std::string(rocketnet::text_of(message))};
    if (!check_name(offer.name) || !from.offers.emplace(note->stream, offer).second) return false;
  } else if (note->verb == Verb::kRouteOn || note->verb == Verb::kRouteOff) {
    from.routes[note->stream] = note->verb == Verb::kRouteOn;
  } else if (note->verb == Verb::kWithdraw) {
    from.offers.erase(note->stream);
    from.routes.erase(note->stream);
    starved_.erase(note->stream);
    const auto subscription = find(note->stream);
    if (subscription && subscription->from == &from && withdrawn_.insert(note->stream).second) {
      const std::lock_guard lock(mutex_);
      subscription->last_sequence = note->amount;
      subscription->ends_by = Clock::now() + kLastChunksWithin;
    }
  } else {
    return false;
  }
  review(note->stream);
  return true;
}

// Subscriptions

void StreamReceiver::tick() {
  for (Upstream& upstream : upstreams_) {
    if (upstream.next_call && Clock::now() >= *upstream.next_call) call(upstream);
  }
  for (const RsId stream : std::set(withdrawn_)) review(stream);
  for (const RsId stream : std::set(starved_)) review(stream);
  waiting_streams_ = starved_.size();
}

void StreamReceiver::review_all() {
  for (const Upstream& upstream : upstreams_) {
    for (const auto& [id, offer] : upstream.offers) review(id);
  }
}

bool StreamReceiver::is_wanted(const Upstream& from, const Offer& offer) const {
  if (!has_reader_ && supply_.addresses().empty()) return false;
  if (const auto route = from.routes.find(offer.note.stream); route != from.routes.end()) {
    return route->second;
  }
  auto found = wishes_.find(offer.name);
  if (found == wishes_.end()) found = wishes_.find(kAnyName);
  return found != wishes_.end() && found->second;
}

/// Brings the subscription into line with the offers and routes. Of several offers it takes one.
void StreamReceiver::review(RsId stream) {
  if (const auto subscription = find(stream)) {
    const auto is_over = [&] {
      const Upstream& from = *subscription->from;
      if (!withdrawn_.contains(stream)) return !is_wanted(from, from.offers.at(stream));
      const std::lock_guard lock(mutex_);
      return subscription->next_sequence >= subscription->last_sequence ||
             Clock::now() >= subscription->ends_by;
    };
    if (!is_over()) return;
    end(subscription);
  }
  for (Upstream& upstream : upstreams_) {
    const auto offer = upstream.offers.find(stream);
    if (offer != upstream.offers.end() && is_wanted(upstream, offer->second) &&
        !supply_.has_created(stream)) {
      return begin(upstream, offer->second);
    }
  }
  starved_.erase(stream);
}

void StreamReceiver::begin(Upstream& from, const Offer& offer) {
  const Note& note = offer.note;
  if (note.amount > budget_ - ring_bytes_) {
    if (!starved_.insert(note.stream).second) return;
    waiting_streams_ = starved_.size();
    return log(LogLevel::kWarning,
               fmt::format("stream {} waits for {} of memory; raise memory-budget",
                           quote(offer.name), format_size(note.amount)));
  }
  starved_.erase(note.stream);
  const auto subscription = std::make_shared<Subscription>();
  subscription->from = &from;
  subscription->input = from.input;
  subscription->bid = note.bid;
  subscription->number = ++last_number_;
  subscription->info = {note.stream, offer.name, note.amount};
  {
    const std::lock_guard lock(mutex_);
    if (!by_buffer_.emplace(std::pair(&from, note.bid), subscription.get()).second) {
      return from.input->connection().close(Error(Errc::kProtocol, "two streams share a buffer"));
    }
    subscriptions_.emplace(note.stream, subscription);
  }
  ring_bytes_ += note.amount;
  announce(subscription->info, true);
  if (const auto asked = from.input->subscribe(note.bid, note.amount); !asked) {
    return from.input->connection().close(asked.error());
  }
  supply_.relay(offer, *from.input);
}

void StreamReceiver::end(const SharedSubscription& subscription) {
  const RsId stream = subscription->info.id;
  {
    const std::lock_guard calling(calling_);  // A callback may be reading the ring.
    const std::lock_guard lock(mutex_);
    by_buffer_.erase({subscription->from, subscription->bid});
  }
  announce(subscription->info, false);
  {
    const std::lock_guard lock(mutex_);
    subscriptions_.erase(stream);
  }
  {
    const std::lock_guard lock(subscription->mapping);
    subscription->is_mapped = false;
  }
  (void)std::exchange(subscription->input, nullptr)->unsubscribe(subscription->bid);
  supply_.end_relay(stream, subscription->next_sequence);
  ring_bytes_ -= subscription->info.ring_bytes;
  withdrawn_.erase(stream);
}

void StreamReceiver::announce(const RsStreamInfo& info, bool began) {
  const std::lock_guard calling(calling_);
  try {
    if (const auto callback = on_stream_) (*callback)(info.id, info.name, began);
  } catch (const std::exception& thrown) {
    log(LogLevel::kError, fmt::format("the stream callback threw: {}", thrown.what()));
  }
}

}  // namespace rs::internal
