#include "shard/owned_shard.h"

#include <algorithm>

#include "rocketnet/log.h"

namespace nessie::internal {
namespace {

/// After this the client is told to ask again, so that it knows that nothing was done.
constexpr Duration kMaxWait = std::chrono::milliseconds(500);
constexpr Duration kRetryWaitingEvery = std::chrono::milliseconds(5);
constexpr Duration kIdleAdvanceEvery = std::chrono::milliseconds(50);
constexpr std::size_t kMaxWaiting = 65536;
constexpr std::size_t kMaxWaitingBytes = 2 * kMaxValueBytes;

}  // namespace

Error OwnedShard::kept_waiting() {
  return {Errc::kPeerLost,
          "unavailable: the key's node is waiting for another node, for etcd, for its disk, for a "
          "transaction, or for the value's repair"};
}

OwnedShard::OwnedShard(Scheduler& scheduler, Ownership& ownership, rocketnet::Region region,
                       const NodeInfo& info, const StoreShape& store, std::uint64_t seed)
    : scheduler_(scheduler),
      ownership_(ownership),
      random_(seed),
      index_(std::move(region), info, store, random_.next()),
      transactions_(
          scheduler, participant_, {store.id, store.shards, info.number},
          [this]() -> Cluster& { return peers(); }, random_.next()),
      reclaimer_(scheduler, index_, owner_for_reclaimer(), store.id, info.incarnation),
      meganodes_({scheduler, ownership, index_, participant_, transactions_}, store, ~seed) {
  scheduler.spawn(expire_for_ever());
}

// Open calls point into the tasks of the transactions.
OwnedShard::~OwnedShard() {
  if (peers_) peers_->abort();
}

void OwnedShard::set_peers(rocketnet::Worker& worker, const NodeOptions& options,
                           std::function<std::shared_ptr<ShardMapCache>()> shard_map) {
  connect_to_peers_ = [&worker, &options, shard_map = std::move(shard_map)] {
    const ClientOptions own{.shortcut = options.shortcut, .network = options.network};
    return std::make_unique<Engine>(worker, shard_map(), own, nullptr);
  };
  meganodes_.configure(worker, options);
}

Cluster& OwnedShard::peers() {
  if (!peers_) peers_ = connect_to_peers_();
  return peers_->cluster();
}

OwnedParticipant::Room OwnedShard::room_for_transactions() {
  return {.make_cell =
              [this](unsigned class_number, Time since) {
                const Request request{{}, {}, {}, {}, since};
                return make_room(request, class_number) == Progress::kWait;
              },
          .make_slot =
              [this](std::uint64_t hash) {
                Request request{};
                return make_slot(request, hash) == Progress::kWait;
              },
          .note_use = [this](std::string_view key) { reclaimer_.note_use(key); },
          .admit = [this](const Part& part) { return meganodes_.admit(part); }};
}

Task<> OwnedShard::recover_transactions() {
  std::vector<std::string> records = co_await participant_.read_inherited_records();
  const Result<void> recovered = co_await transactions_.recover(std::move(records));
  if (recovered) co_return index_.inherited_records().clear();
  rocketnet::log(rocketnet::LogLevel::kError,
                 recovered.error().within("the shard cannot serve").message());
}

Time OwnedShard::advance_transactions(Time now) {
  if (!recovery_ && !index_.inherited_records().empty() && ownership_.check_serving(now)) {
    recovery_ = recover_transactions();
  }
  transactions_.advance();
  const Time next = transactions_.has_arrivals() ? now : Time::max();
  if (!peers_) return next;
  peers_->refresh_time();
  peers_->advance();
  return std::min(next, now + peers_->time_to_next_deadline());
}

void OwnedShard::leave(Caller& caller) {
  --index_.counts.sessions;
  transactions_.leave(caller);
}

OwnedShard::Progress OwnedShard::refuse(const Request& request, const Error& error) {
  if (request.refusal != nullptr) *request.refusal = error;
  request.responder.refuse(error);
  return Progress::kDone;
}

Time OwnedShard::read_clock() {
  scheduler_.time_passed();
  return scheduler_.now();
}

Result<NodeInfo> OwnedShard::join(Caller& caller, const JoinRequest& /*request*/) {
  // Nobody gets at the index before it is complete, so that a read lease covers all earlier reads.
  if (auto serving = participant_.check_serving(read_clock()); !serving)
    return fail(serving.error());
  const auto region = caller.lend(loan());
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
  if (message.as<UsedNotice>()) {
    reclaimer_.note_uses(message.body);
    caller.post(RpcMessage::of(UsedAckNotice{}));
    return true;
  }
  const auto scan = message.as<ScanRequest>();
  if (!scan) {
    return handle_table_request(caller, message) || transactions_.handle(caller, message) ||
           meganodes_.handle(caller, message);
  }
  const Responder responder(caller, message);
  std::string keys;
  const ScanRequest::Reply reply = index_.list_keys(*scan, keys);
  keep_readable(keys, caller.rights);
  if (const Result<void> serving = participant_.check_serving(read_clock()); !serving) {
    responder.refuse(serving.error());
  } else if (!responder.has_room_for(keys.size())) {
    responder.refuse(buffers_full());
  } else {
    responder.reply(reply, bytes_of(keys));
  }
  return true;
}

Duration OwnedShard::longest_wait() const {
  return kMaxWait + 4 * Duration(index_.info().grace_ns);
}

void OwnedShard::retry_waiting(Time now) {
  retry_at_ = now + kRetryWaitingEvery;
  const Duration timeout = longest_wait();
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
  meganodes_.advance(now);
  const Time peers_due = advance_transactions(now);
  unblocked = log_.commit() || unblocked;
  if (index_.has_newly_retired()) index_.start_grace_period(read_clock());
  unblocked = index_.recycle(now) || unblocked;
  if (unblocked) participant_.wake();
  unblocked = participant_.has_released() || unblocked;
  unblocked = meganodes_.has_released() || unblocked;
  if (!waiting_.empty() && (unblocked || now >= retry_at_)) retry_waiting(now);
  if (unblocked && table_requests_ > 0) scheduler_.notify(&table_requests_);
  if (now >= shrink_at_) {
    // Until it serves, the index may have been sized for keys that have yet to come.
    const bool more = ownership_.check_serving(now) && index_.shrink();
    shrink_at_ = now + (more ? Duration() : kIdleAdvanceEvery);
  }
  if (scheduler_.has_ready()) return now;
  const Time next = std::min({shrink_at_, peers_due, meganodes_.due(now)});
  return waiting_.empty() ? next : std::min({next, retry_at_, index_.recycle_at()});
}

}  // namespace nessie::internal
