#include "streams/stream_sender.h"

#include <fmt/core.h>

#include <random>

namespace rs::internal {
namespace {

/// Fewer than fill RocketBufs' window for control messages, so that sending one never waits.
constexpr std::size_t kMaxUnanswered = 3 * kMaxStreams;
/// A node that has stopped holds on to the rings of ended streams, so it is dropped in the end.
constexpr std::chrono::seconds kAnswerWithin{30};

constexpr rocketnet::Literal kNoSuchStream =
    "there is no such stream here; call create_stream first";

RsId fresh_id() {
  std::random_device source;
  return std::uniform_int_distribution<RsId>(1)(source);
}

}  // namespace

StreamSender::StreamSender(const rocketbufs::Runtime& runtime,
                           const std::vector<std::string>& listen, BackgroundThread& agenda)
    : agenda_(agenda), budget_(runtime.options().memory_budget), out_(runtime) {
  out_.set_control_msg_cb([this](Connection& from, rocketbufs::control_msg) {
    if (agenda_.is_swamped()) return from.close(Error(Errc::kLimit, "too many notes at once"));
    agenda_.post([this, id = from.id()] {
      const auto found = followers_.find(id);
      if (found == followers_.end() || found->second.unanswered == 0) return;
      --found->second.unanswered;
      found->second.waiting_since = Clock::now();
    });
  });
  out_.set_peer_lost_cb([this](Connection& lost, const Error& why) {
    log(LogLevel::kInfo, fmt::format("node {} has left: {}", lost.peer(), why.message()));
    agenda_.post([this, id = lost.id()] {
      followers_.erase(id);
      const std::lock_guard lock(mutex_);
      follower_count_ = followers_.size();
    });
  });
  for (const std::string& address : listen) {
    auto& listener = listeners_.emplace_back(address, runtime);
    addresses_.push_back(listener.address());
    listener.set_conn_cb(
        [this](Connection& caller) { agenda_.post([=, this] { admit(caller); }); });
  }
}

void StreamSender::close() {
  const std::lock_guard lock(calling_);
  is_closed_ = true;
}

void StreamSender::describe(RsStatus& status) const {
  const std::lock_guard lock(mutex_);
  status.downstream_nodes = follower_count_;
  for (const auto& [id, stream] : streams_) {
    if (!stream.is_relayed) status.created.push_back(stream.info);
  }
}

bool StreamSender::has_created(RsId stream) const {
  const std::lock_guard lock(mutex_);
  const auto found = streams_.find(stream);
  return found != streams_.end() && !found->second.is_relayed;
}

// Streams

Result<bid_t> StreamSender::enter(RsStreamInfo info, bool is_relayed) {
  const std::lock_guard lock(mutex_);
  if (streams_.size() >= kMaxStreams) {
    return fail(Errc::kLimit, "a node offers at most 4,096 streams; spread them over more nodes");
  }
  if (!is_relayed && info.ring_bytes > budget_ - created_bytes_) {
    return fail(Errc::kNoMemory,
                fmt::format("a ring of {} does not fit in the memory budget of {}; raise "
                            "memory-budget",
                            format_size(info.ring_bytes), format_size(budget_)));
  }
  if (!is_relayed) created_bytes_ += info.ring_bytes;
  const RsId id = info.id;
  streams_.emplace(id, Stream{++last_bid_, is_relayed, std::move(info)});
  return last_bid_;
}

std::optional<StreamSender::Stream> StreamSender::remove(RsId stream, bool is_relayed) {
  const std::lock_guard lock(mutex_);
  const auto found = streams_.find(stream);
  if (found == streams_.end() || found->second.is_relayed != is_relayed) return std::nullopt;
  if (!is_relayed) created_bytes_ -= found->second.info.ring_bytes;
  return std::move(streams_.extract(found).mapped());
}

Result<RsId> StreamSender::create(std::string_view name, std::size_t ring_bytes) {
  if (auto valid = check_name(name); !valid) return fail(valid.error());
  const RsId id = fresh_id();
  const auto bid = enter({id, std::string(name), ring_bytes}, false);
  if (!bid) return fail(bid.error());
  const auto made = out_.create_buffer(
      *bid, ring_bytes, {.overwrite = true, .keep_for_first_subscriber = false, .replay = true});
  if (!made) {
    remove(id, false);
    return fail(made.error());
  }
  const Offer offer{{.bid = *bid, .stream = id, .amount = ring_bytes}, std::string(name)};
  agenda_.post([this, offer] { list(offer); });
  return id;
}

Result<void> StreamSender::destroy(RsId stream) {
  const auto removed = remove(stream, false);
  if (!removed) return fail(Errc::kNotFound, kNoSuchStream);
  agenda_.post([this, stream, chunks = removed->info.chunks] { unlist(stream, chunks); });
  return out_.destroy_buffer(removed->bid);
}

void StreamSender::relay(Offer offer, rocketbufs::rIn& input) {
  Note& note = offer.note;
  if (listeners_.empty() || ++note.hops > kMaxHops) return;
  const auto spliced = enter({note.stream, offer.name}, true).and_then([&](bid_t bid) {
    return out_.splice(input, std::exchange(note.bid, bid),
                       {.as = bid, .keep_for_first_subscriber = false, .replay = true});
  });
  if (spliced) return list(offer);
  log(LogLevel::kWarning, spliced.error().within("cannot relay " + quote(offer.name)).message());
}

void StreamSender::end_relay(RsId stream, std::uint64_t chunks) {
  if (remove(stream, true)) unlist(stream, chunks);
}

Result<void> StreamSender::route(std::string_view node, RsId stream, bool on) {
  if (auto valid = check_name(node); !valid) return valid;
  if (const std::lock_guard lock(mutex_); !streams_.contains(stream)) {
    return fail(Errc::kNotFound, kNoSuchStream);
  }
  agenda_.post([this, name = std::string(node), stream, on] {
    const auto listing = listings_.find(stream);
    if (listing == listings_.end()) return;
    listing->second.routes[name] = on;
    for (auto& [id, follower] : followers_) {
      if (follower.node == name) tell_route(follower, listing->second);
    }
  });
  return {};
}

// Chunks

Result<RsChunk> StreamSender::allocate(RsId stream, std::size_t size) {
  const std::lock_guard lock(mutex_);
  const auto found = streams_.find(stream);
  if (found == streams_.end() || found->second.is_relayed) {
    return fail(Errc::kNotFound, kNoSuchStream);
  }
  const auto segment = out_.get_output_segment(found->second.bid, size, rocketbufs::NON_BLOCK);
  if (!segment) return fail(segment.error());
  return RsChunk{stream,      segment.data(),  size, found->second.info.chunks,
                 segment.bid, segment.position};
}

Result<void> StreamSender::disseminate(const RsChunk& chunk, std::size_t size, void* context) {
  const std::lock_guard lock(mutex_);
  const auto found = streams_.find(chunk.stream);
  if (found == streams_.end()) return fail(Errc::kNotFound, kNoSuchStream);
  return out_.deliver(segment_of(chunk, found->second.bid), size, context).map([&] {
    found->second.info.chunks += 1;
    found->second.info.bytes += size;
  });
}

void StreamSender::abandon(const RsChunk& chunk) {
  out_.abandon(segment_of(chunk, static_cast<bid_t>(chunk.ring)));
}

void StreamSender::on_sent(std::function<void(void*)> callback) {
  if (!callback) return out_.set_data_delivered_cb(nullptr);
  out_.set_data_delivered_cb([this, callback = std::move(callback)](void* context) {
    const std::lock_guard lock(calling_);
    if (!is_closed_) callback(context);
  });
}

// The nodes downstream

void StreamSender::admit(const Connection& connection) {
  if (!connection.tag().starts_with(kTagPrefix)) {
    return connection.close(Error(
        Errc::kProtocol,
        "this is a RocketStreams node, of version 2; check the address, or upgrade the caller"));
  }
  if (!out_.add_conn(connection)) return;
  log(LogLevel::kInfo, fmt::format("node {} has joined", connection.peer()));
  Follower joined{connection, connection.tag().substr(kTagPrefix.size())};
  Follower& follower = followers_.emplace(connection.id(), std::move(joined)).first->second;
  for (const auto& [id, listing] : listings_) {
    tell_route(follower, listing);  // First, so that a stream that is dropped never starts.
    tell(follower, listing.offer.note, listing.offer.name);
  }
  const std::lock_guard lock(mutex_);
  follower_count_ = followers_.size();
}

void StreamSender::list(const Offer& offer) {
  listings_[offer.note.stream].offer = offer;
  for (auto& [id, follower] : followers_) tell(follower, offer.note, offer.name);
}

void StreamSender::unlist(RsId stream, std::uint64_t chunks) {
  if (listings_.erase(stream) == 0) return;
  for (auto& [id, follower] : followers_) {
    tell(follower, {.verb = Verb::kWithdraw, .stream = stream, .amount = chunks});
  }
}

void StreamSender::tell_route(Follower& follower, const Listing& listing) {
  const auto route = listing.routes.find(follower.node);
  if (route == listing.routes.end()) return;
  tell(follower, {.verb = route->second ? Verb::kRouteOn : Verb::kRouteOff,
                  .stream = listing.offer.note.stream});
}

void StreamSender::tell(Follower& follower, const Note& note, std::string_view name) {
  if (follower.unanswered >= kMaxUnanswered) {
    return follower.connection.close(
        Error(Errc::kLimit, "the node has left too many notes unread"));
  }
  if (follower.unanswered++ == 0) follower.waiting_since = Clock::now();
  // It fails only if the connection has ended, which the callback for that hears of.
  (void)out_.send_control_msg(follower.connection,
                              std::string(rocketnet::text_of(encode(note))).append(name));
}

void StreamSender::tick() {
  for (const auto& [id, follower] : followers_) {
    if (follower.unanswered > 0 && Clock::now() - follower.waiting_since > kAnswerWithin) {
      follower.connection.close(Error(Errc::kTimeout, "the node has answered nothing for 30 s"));
    }
  }
}

}  // namespace rs::internal
