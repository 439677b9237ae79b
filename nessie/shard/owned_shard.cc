#include "shard/owned_shard.h"

#include <algorithm>

namespace nessie::internal {
namespace {

/// After this the client is told to ask again, so that it knows that nothing was done.
constexpr Duration kMaxWait = std::chrono::milliseconds(500);
constexpr Duration kRetryWaitingEvery = std::chrono::milliseconds(5);
constexpr Duration kIdleAdvanceEvery = std::chrono::milliseconds(50);
constexpr std::size_t kMaxWaiting = 65536;
constexpr std::size_t kMaxWaitingBytes = 2 * kMaxValueBytes;

Error kept_waiting() {
  return {Errc::kPeerLost,
          "unavailable: the key's node is waiting for another node, for etcd, or for the value's "
          "repair"};
}

}  // namespace

OwnedShard::OwnedShard(Scheduler& scheduler, Ownership& ownership, rocketnet::Region region,
                       const NodeInfo& info, const StoreShape& store, std::uint64_t seed)
    : scheduler_(scheduler),
      ownership_(ownership),
      store_id_(store.id),
      random_(seed),
      index_(std::move(region), info, store, random_.next()) {
  scheduler.spawn(expire_for_ever());
}

OwnedShard::Progress OwnedShard::refuse(const Request& request, const Error& error) {
  request.responder.refuse(error);
  return Progress::kDone;
}

Time OwnedShard::read_clock() {
  scheduler_.time_passed();
  return scheduler_.now();
}

Result<NodeInfo> OwnedShard::join(Caller& caller, const JoinRequest& /*request*/) {
  // Nobody gets at the index before it is complete, so that a read lease covers all earlier reads.
  if (auto serving = ownership_.check_serving(read_clock()); !serving) return fail(serving.error());
  const auto region = caller.connection().expose(index_.region(), rocketnet::Access::kRead);
  if (!region) return fail(region.error());
  caller.shard = this;
  ++index_.counts.sessions;
  NodeInfo info = index_.info();
  info.region = *region;
  return info;
}

void OwnedShard::operate(Caller& /*caller*/, Responder responder, const OperateRequest& message,
                         Bytes key, Bytes value) {
  ++index_.counts.requests;
  Request request{std::move(responder), message, text_of(key), value, read_clock()};
  if (attempt(request, request.arrived) == Progress::kDone) return;
  if (waiting_.size() >= kMaxWaiting || waiting_bytes_ + value.size() > kMaxWaitingBytes) {
    refuse(request, kept_waiting());
    return;
  }
  std::vector<std::byte> storage(key.begin(), key.end());
  storage.insert(storage.end(), value.begin(), value.end());
  request.key = text_of(Bytes(storage).first(key.size()));
  request.value = Bytes(storage).subspan(key.size());
  waiting_bytes_ += storage.size();
  waiting_.push_back({std::move(request), std::move(storage)});
}

bool OwnedShard::handle(Caller& caller, const RpcMessage& message) {
  const auto scan = message.as<ScanRequest>();
  if (!scan) return false;
  const Responder responder(caller, message);
  std::string keys;
  const ScanRequest::Reply reply = index_.list_keys(*scan, keys);
  if (const Result<void> serving = ownership_.check_serving(read_clock()); !serving) {
    responder.refuse(serving.error());
  } else if (!responder.has_room_for(keys.size())) {
    responder.refuse(buffers_full());
  } else {
    responder.reply(reply, bytes_of(keys));
  }
  return true;
}

void OwnedShard::retry_waiting(Time now) {
  retry_at_ = now + kRetryWaitingEvery;
  const Duration timeout = kMaxWait + 4 * Duration(index_.info().grace_ns);
  std::erase_if(waiting_, [&](WaitingRequest& waiting) {
    if (attempt(waiting.request, read_clock()) == Progress::kWait) {
      if (now - waiting.request.arrived < timeout) return false;
      refuse(waiting.request, kept_waiting());
    }
    waiting_bytes_ -= waiting.storage.size();
    return true;
  });
}

Time OwnedShard::advance(Time now, bool unblocked) {
  unblocked = log_.commit() || unblocked;
  if (index_.has_newly_retired()) index_.start_grace_period(read_clock());
  unblocked = index_.recycle(now) || unblocked;
  if (!waiting_.empty() && (unblocked || now >= retry_at_)) retry_waiting(now);
  if (now >= shrink_at_) {
    // Until it serves, the index may have been sized for keys that have yet to come.
    const bool more = ownership_.check_serving(now) && index_.shrink();
    shrink_at_ = now + (more ? Duration() : kIdleAdvanceEvery);
  }
  return waiting_.empty() ? shrink_at_ : std::min({shrink_at_, retry_at_, index_.recycle_at()});
}

}  // namespace nessie::internal
