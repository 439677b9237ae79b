#include "streams/stream_sender.h"

#include <fmt/core.h>

#include "base/random.h"
#include "core/internal_access.h"

namespace rs::internal {
namespace {

using rocketbufs::internal::InternalAccess;
using rocketnet::Right;

/// The limit on unacknowledged messages. They fit in the control window, so sending never waits.
constexpr std::size_t kMaxUnacknowledged = 3 * kMaxStreams;
/// The time after which a silent node is dropped, since it pins the rings of ended streams.
constexpr std::chrono::seconds kAckTimeout{30};

constexpr rocketnet::Literal kNoSuchStream =
    "there is no such stream here; call create_stream first";

}  // namespace

StreamSender::StreamSender(const rocketbufs::Runtime& runtime,
                           const std::vector<std::string>& listen, BackgroundThread& background)
    : background_(background), budget_(runtime.options().memory_budget), out_(runtime) {
  out_.set_control_msg_cb([this](Connection& from, rocketbufs::control_msg) {
    if (background_.is_overloaded())
      return from.close(Error(Errc::kLimit, "too many control messages at once"));
    background_.post([this, id = from.id()] {
      const auto found = downstreams_.find(id);
      if (found == downstreams_.end() || found->second.unacknowledged == 0) return;
      --found->second.unacknowledged;
      found->second.waiting_since = Clock::now();
    });
  });
  out_.set_peer_lost_cb([this](Connection& lost, const Error& why) {
    log(LogLevel::kInfo, fmt::format("node {} has left: {}", lost.peer(), why.message()));
    background_.post([this, id = lost.id()] {
      downstreams_.erase(id);
      const std::lock_guard lock(mutex_);
      downstream_count_ = downstreams_.size();
    });
  });
  out_.set_subscription_cb([this](Connection& from, bid_t bid, bool subscribed) {
    if (subscribed) check_subscription(from, bid);
  });
  for (const std::string& address : listen) {
    auto& listener = listeners_.emplace_back(
        rocketnet::must(InternalAccess::listen_with_rights(address, runtime)));
    addresses_.push_back(listener.address());
    listener.set_conn_cb(
        [this](Connection& caller) { background_.post([=, this] { accept_downstream(caller); }); });
  }
}

void StreamSender::close() {
  const std::lock_guard lock(callback_mutex_);
  is_closed_ = true;
}

void StreamSender::add_status(RsStatus& status) const {
  const std::lock_guard lock(mutex_);
  status.downstream_nodes = downstream_count_;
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

Result<bid_t> StreamSender::add_stream(RsStreamInfo info, bool is_relayed) {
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
  const RsId id = rocketnet::internal::entropy() | 1;  // No id is 0.
  const auto bid = add_stream({id, std::string(name), ring_bytes}, false);
  if (!bid) return fail(bid.error());
  const auto made = out_.create_buffer(
      *bid, ring_bytes, {.overwrite = true, .keep_for_first_subscriber = false, .replay = true});
  if (!made) {
    remove(id, false);
    return fail(made.error());
  }
  const StreamOffer offer{{.bid = *bid, .stream = id, .amount = ring_bytes}, std::string(name)};
  background_.post([this, offer] { offer_stream(offer); });
  return id;
}

Result<void> StreamSender::destroy(RsId stream) {
  const auto removed = remove(stream, false);
  if (!removed) return fail(Errc::kNotFound, kNoSuchStream);
  background_.post(
      [this, stream, chunks = removed->info.chunks] { withdraw_stream(stream, chunks); });
  return out_.destroy_buffer(removed->bid);
}

void StreamSender::relay(StreamOffer offer, rocketbufs::rIn& input) {
  ControlMessage& message = offer.message;
  if (listeners_.empty() || ++message.hops > kMaxHops) return;
  const auto spliced = add_stream({message.stream, offer.name}, true).and_then([&](bid_t bid) {
    return out_.splice(input, std::exchange(message.bid, bid),
                       {.as = bid, .keep_for_first_subscriber = false, .replay = true});
  });
  if (spliced) return offer_stream(offer);
  log(LogLevel::kWarning, spliced.error().within("cannot relay " + quote(offer.name)).message());
}

void StreamSender::end_relay(RsId stream, std::uint64_t chunks) {
  if (remove(stream, true)) withdraw_stream(stream, chunks);
}

Result<void> StreamSender::route(std::string_view node, RsId stream, bool on) {
  if (auto valid = check_name(node); !valid) return valid;
  if (const std::lock_guard lock(mutex_); !streams_.contains(stream)) {
    return fail(Errc::kNotFound, kNoSuchStream);
  }
  background_.post([this, name = std::string(node), stream, on] {
    const auto offered = offered_streams_.find(stream);
    if (offered == offered_streams_.end()) return;
    offered->second.routes[name] = on;
    for (auto& [id, downstream] : downstreams_) {
      if (downstream.node == name) send_route(downstream, offered->second);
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
    const std::lock_guard lock(callback_mutex_);
    if (!is_closed_) callback(context);
  });
}

// The nodes downstream

void StreamSender::accept_downstream(const Connection& connection) {
  ROCKET_CHECK(background_.is_current());
  if (!connection.tag().starts_with(kTagPrefix)) {
    return connection.close(Error(
        Errc::kProtocol,
        "this is a RocketStreams node, of version 2; check the address, or upgrade the caller"));
  }
  if (const rocketnet::Rights& rights = connection.peer_rights();
      !rights.allows_any_with(Right::kRead, ""))
    return connection.close(rights.deny(Right::kRead, kAnyStream, connection.peer()));
  if (!out_.add_conn(connection)) return;
  log(LogLevel::kInfo, fmt::format("node {} has joined", connection.peer()));
  Downstream joined{connection, connection.tag().substr(kTagPrefix.size())};
  Downstream& downstream = downstreams_.emplace(connection.id(), std::move(joined)).first->second;
  for (const auto& [id, offered] : offered_streams_) {
    send_route(downstream, offered);  // This goes first, so that a dropped stream never starts.
    send_offer(downstream, offered.offer);
  }
  const std::lock_guard lock(mutex_);
  downstream_count_ = downstreams_.size();
}

/// Such a subscription gets nothing in any case. This ends the connection, and has that logged.
void StreamSender::check_subscription(const Connection& from, bid_t bid) const {
  const rocketnet::Rights& rights = from.peer_rights();
  if (rights.allows_everything(Right::kRead)) return;
  const auto is_denied = [&](const auto& entry) {
    return entry.second.bid == bid && !rights.allows(Right::kRead, entry.second.info.name);
  };
  if (const std::lock_guard lock(mutex_); std::ranges::none_of(streams_, is_denied)) return;
  // The peer has only guessed a number, and must not learn the name.
  from.close(rights.deny(Right::kRead, "*", from.peer()));
}

void StreamSender::send_offer(Downstream& downstream, const StreamOffer& offer) {
  if (!downstream.may_read(offer)) return;
  InternalAccess::set_permitted(downstream.connection, offer.message.bid, true);
  send_control(downstream, offer.message, offer.name);
}

void StreamSender::offer_stream(const StreamOffer& offer) {
  ROCKET_CHECK(background_.is_current());
  offered_streams_[offer.message.stream].offer = offer;
  for (auto& [id, downstream] : downstreams_) send_offer(downstream, offer);
}

void StreamSender::withdraw_stream(RsId stream, std::uint64_t chunks) {
  const auto withdrawn = offered_streams_.extract(stream);
  if (!withdrawn) return;
  const StreamOffer& offer = withdrawn.mapped().offer;
  for (auto& [id, downstream] : downstreams_) {
    if (!downstream.may_read(offer)) continue;
    InternalAccess::set_permitted(downstream.connection, offer.message.bid, false);
    send_control(downstream, {.opcode = Opcode::kWithdraw, .stream = stream, .amount = chunks});
  }
}

void StreamSender::send_route(Downstream& downstream, const OfferedStream& offered) {
  const auto route = offered.routes.find(downstream.node);
  if (route == offered.routes.end() || !downstream.may_read(offered.offer)) return;
  send_control(downstream, {.opcode = route->second ? Opcode::kRouteOn : Opcode::kRouteOff,
                            .stream = offered.offer.message.stream});
}

void StreamSender::send_control(Downstream& downstream, const ControlMessage& message,
                                std::string_view name) {
  if (downstream.unacknowledged >= kMaxUnacknowledged) {
    return downstream.connection.close(
        Error(Errc::kLimit, "the node has left too many control messages unread"));
  }
  if (downstream.unacknowledged++ == 0) downstream.waiting_since = Clock::now();
  // Sending fails only if the connection has ended, which the peer-lost callback handles.
  (void)out_.send_control_msg(downstream.connection,
                              std::string(rocketnet::text_of(encode(message))).append(name));
}

void StreamSender::tick() {
  ROCKET_CHECK(background_.is_current());
  for (const auto& [id, downstream] : downstreams_) {
    if (downstream.unacknowledged > 0 && Clock::now() - downstream.waiting_since > kAckTimeout) {
      downstream.connection.close(Error(Errc::kTimeout, "the node has answered nothing for 30 s"));
    }
  }
}

}  // namespace rs::internal
