#include "rocketbufs/rin.h"

#include <algorithm>

#include "core/internal_access.h"

namespace rocketbufs {

using internal::InboundSubscription;
using internal::InputCallbacks;
using internal::InternalAccess;
using rocketnet::fail;

namespace {
constexpr rocketnet::Literal kNotSubscribed =
    "the buffer is not subscribed to; call subscribe first";
}

struct rIn::Impl {
  explicit Impl(const Connection& opened)
      : connection(opened), receiver(InternalAccess::handle(opened).session->receiver) {}
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;

  ~Impl() {
    receiver->input()->callbacks.close();
    receiver->loop().dispatch([to = receiver, all = std::move(inbounds)] {
      for (const auto& [bid, inbound] : all) to->unsubscribe(inbound);
    });
  }

  [[nodiscard]] std::shared_ptr<InboundSubscription> find(bid_t bid) {
    const std::lock_guard held(lock);
    const auto found = inbounds.find(bid);
    return found == inbounds.end() ? nullptr : found->second;
  }

  Result<void> set_action(bid_t bid, InboundSubscription::CallbackAction action) const {
    InboundSubscription* const own =
        InboundSubscription::in_callback_of(receiver->input().get(), bid);
    if (own == nullptr) {
      return fail(Errc::kInvalidArgument, "only the buffer's own arrival callback may do this");
    }
    own->set_action(action);
    return {};
  }

  template <class Member>
  void set(Member InputCallbacks::*member, Member callback) {
    InternalAccess::handle(connection).pool->throw_if_inherited();
    receiver->input()->callbacks.set(member, std::move(callback));
    // Setters on two threads must not leave the flag stale. `latest` is dropped after the lock.
    std::unique_lock held(lock);
    const auto latest = receiver->input()->callbacks.get();
    receiver->input()->has_data_callback = latest->data != nullptr;
    held.unlock();
    receiver->loop().dispatch([to = receiver] { to->on_callback_set(); });
  }

  const internal::ForkDetector origin;
  const Connection connection;
  const std::shared_ptr<internal::Receiver> receiver;
  /// The application's view of the subscriptions, which runs ahead of the loop's.
  internal::SpinLock lock;
  std::unordered_map<bid_t, std::shared_ptr<InboundSubscription>> inbounds;
};

Result<std::shared_ptr<InboundSubscription>> InternalAccess::inbound(const rIn& input, bid_t bid) {
  if (auto inbound = input.impl_->find(bid)) return inbound;
  return fail(Errc::kNotFound, kNotSubscribed);
}

rIn::rIn(const Connection& connection) {
  InternalAccess::handle(connection).pool->throw_if_inherited();
  if (InternalAccess::handle(connection).session->has_input.exchange(true)) {
    throw rocketnet::Exception(Error(Errc::kExists, "a connection takes only one rIn"));
  }
  impl_ = internal::make_fork_safe<Impl>(connection);
}

Result<void> rIn::subscribe(bid_t bid, RingSize size) {
  if (auto valid = internal::check_ring_size(size); !valid) return valid;
  if (auto ended = impl_->connection.error()) return fail(*ended);
  const auto& receiver = impl_->receiver;
  auto inbound = InboundSubscription::create(
      InternalAccess::handle(impl_->connection).session->writer, receiver->input(), bid, size);
  {
    const std::lock_guard held(impl_->lock);
    if (impl_->inbounds.size() == kMaxSubscriptions) {
      return fail(Errc::kLimit, "a connection has at most 131,072 subscriptions; open another");
    }
    if (!impl_->inbounds.emplace(bid, inbound).second) {
      return fail(Errc::kExists, "the buffer is already subscribed to; unsubscribe first");
    }
  }
  receiver->loop().dispatch([receiver, inbound] { receiver->subscribe(inbound); });
  return {};
}

Result<void> rIn::unsubscribe(bid_t bid) {
  if (impl_->origin.in_child()) return internal::fail_inherited();
  auto entry = (std::lock_guard(impl_->lock), impl_->inbounds.extract(bid));
  if (!entry) return fail(Errc::kNotFound, kNotSubscribed);
  entry.mapped()->cancel();
  impl_->receiver->loop().dispatch(
      [receiver = impl_->receiver, inbound = entry.mapped()] { receiver->unsubscribe(inbound); });
  return {};
}

Result<void> rIn::defer(bid_t bid) {
  return impl_->set_action(bid, InboundSubscription::CallbackAction::kDeferred);
}

Result<void> rIn::pass_over(bid_t bid) {
  return impl_->set_action(bid, InboundSubscription::CallbackAction::kPassOver);
}

void rIn::resume(bid_t bid) {
  if (impl_->origin.in_child()) return;
  impl_->receiver->loop().dispatch([receiver = impl_->receiver, bid] { receiver->resume(bid); });
}

buf_segment rIn::get_buf_ref(bid_t bid) {
  if (impl_->origin.in_child())
    return internal::failed_segment(Errc::kInvalidArgument, internal::kInherited);
  const std::lock_guard held(impl_->lock);
  const auto found = impl_->inbounds.find(bid);
  if (found == impl_->inbounds.end())
    return internal::failed_segment(Errc::kNotFound, kNotSubscribed);
  return found->second->unconsumed();
}

Result<void> rIn::data_consumed(bid_t bid, std::size_t bytes) {
  if (InboundSubscription* const own =
          InboundSubscription::in_callback_of(impl_->receiver->input().get(), bid)) {
    return own->consume(bytes, true);
  }
  if (impl_->origin.in_child()) return internal::fail_inherited();
  const std::lock_guard held(impl_->lock);
  const auto found = impl_->inbounds.find(bid);
  if (found == impl_->inbounds.end()) return fail(Errc::kNotFound, kNotSubscribed);
  return found->second->consume(bytes, false);
}

bool rIn::is_intact(const buf_segment& segment) const {
  if (const InboundSubscription* const own =
          InboundSubscription::in_callback_of(impl_->receiver->input().get(), segment.bid)) {
    return own->source()->is_intact(segment.position);
  }
  const auto inbound = segment && !impl_->origin.in_child() ? impl_->find(segment.bid) : nullptr;
  return inbound && inbound->source()->is_intact(segment.position);
}

std::vector<bid_t> rIn::buffers() const {
  if (impl_->origin.in_child()) return {};
  std::vector<bid_t> bids;
  {
    const std::lock_guard held(impl_->lock);
    for (const auto& [bid, inbound] : impl_->inbounds) bids.push_back(bid);
  }
  std::ranges::sort(bids);
  return bids;
}

std::size_t rIn::ring_bytes() const { return impl_->receiver->input()->granted_bytes; }

Result<void> rIn::send_control_msg(control_msg message, bool blocking) {
  return internal::send_control(*InternalAccess::handle(impl_->connection).pool,
                                impl_->receiver->control_channel(), message.bytes(), blocking);
}

void rIn::set_data_arrived_cb(std::function<void(bid_t, const buf_segment&)> callback) {
  impl_->set(&InputCallbacks::data, std::move(callback));
}

void rIn::set_gap_cb(std::function<void(bid_t, std::uint64_t)> callback) {
  impl_->set(&InputCallbacks::gap, std::move(callback));
}

void rIn::set_control_msg_cb(std::function<void(control_msg)> callback) {
  impl_->set(&InputCallbacks::control, std::move(callback));
}

void rIn::set_peer_lost_cb(std::function<void(const Error&)> callback) {
  impl_->set(&InputCallbacks::lost, std::move(callback));
}

const Connection& rIn::connection() const { return impl_->connection; }

}  // namespace rocketbufs
