#include "core/connection_writer.h"

namespace rocketbufs::internal {
namespace {

using rocketnet::Op;

/// Control messages and credit bound what an honest peer can leave here, well below this.
constexpr std::size_t kMaxOutboxBytes = 32 * kMiB;

constexpr rocketnet::Literal kControlBacklog =
    "too many control messages wait on this connection and others; one end is stopped or slow";

}  // namespace

ConnectionWriter::ConnectionWriter(std::shared_ptr<WorkerLoop> loop,
                                   rocketnet::Connection connection, std::function<void()> on_end)
    : LoopJob(std::move(loop), Kind::kTransfer),
      connection_(std::move(connection)),
      on_end_(std::move(on_end)) {}

// Sending

bool ConnectionWriter::try_post(std::span<const Op> batch) {
  const auto ticket = connection_.post(batch);
  if (ticket) {
    ROCKET_DCHECK(*ticket >= last_ticket_);
    last_ticket_ = *ticket;
    schedule();
  }
  // Any failure but a full queue ends the connection, and the session's handler is told of that.
  return ticket.has_value();
}

void ConnectionWriter::send(MessageType type, bid_t bid, Bytes body) {
  ROCKET_DCHECK(loop().on_loop_thread());
  if (!open_) return;
  const MessageHeader header{type, bid};
  const Op op = Op::send(encode(header), body);
  if (deferred_ || !outbox_.empty() || !try_post({&op, 1})) queue_message(encode(header), body);
}

void ConnectionWriter::queue_message(Bytes head, Bytes tail) {
  if (!connection_) return;
  if (outbox_.size() > kMaxOutboxBytes) {
    return abort(Error(Errc::kLimit, "the peer keeps asking, and does not read the answers"));
  }
  outbox_.append(encode(static_cast<std::uint32_t>(head.size() + tail.size())));
  outbox_.append(head);
  outbox_.append(tail);
  update_charge();
}

bool ConnectionWriter::has_room(LoopJob& waiter) {
  if (!open_) return false;
  if (!deferred_ && outbox_.empty()) return true;
  if (waiters_.empty() || waiters_.back().get() != &waiter)
    waiters_.push(waiter.shared_from_this());
  return false;
}

void ConnectionWriter::post(std::span<const Op> batch, std::shared_ptr<WriteObserver> observer) {
  ROCKET_DCHECK(loop().on_loop_thread());
  if (try_post(batch)) return posted_.push({last_ticket_, std::move(observer)});
  ROCKET_DCHECK(!deferred_);
  deferred_ = {batch.front(), std::move(observer)};
  for (const Op& op : batch.subspan(1)) queue_message({op.local, op.bytes}, op.suffix);
}

void ConnectionWriter::drain_backlog() {
  if (deferred_) {
    if (!try_post({&deferred_->write, 1})) return;
    posted_.push({last_ticket_, std::move(deferred_->observer)});
    deferred_.reset();
  }
  while (!outbox_.empty()) {
    Bytes rest = outbox_.bytes();
    const auto length = take<std::uint32_t>(rest).value();
    const Op op = Op::send(rest.first(length));
    if (!try_post({&op, 1})) return;
    outbox_.consume(sizeof length + length);
    outbox_.trim();
    update_charge();
  }
  while (!waiters_.empty()) waiters_.pop()->schedule();
  if (const Op fence = Op::fence(); !open_ && !last_fence_ && try_post({&fence, 1})) {
    last_fence_ = last_ticket_;
  }
}

void ConnectionWriter::flush_early() {
  if (connection_ && connection_.one_sided()) connection_.flush();
}

void ConnectionWriter::flush_now() {
  ROCKET_DCHECK(loop().on_loop_thread());
  if (connection_) connection_.flush();
}

void ConnectionWriter::reap_completions() {
  while (connection_ && !posted_.empty() && posted_.front().ticket <= connection_.completed()) {
    posted_.pop().observer->on_written();
  }
}

void ConnectionWriter::run() {
  if (!connection_) return end();
  if (open_ && is_ready_to_close_ && is_ready_to_close_()) open_ = false;
  drain_backlog();
  connection_.flush();
  reap_completions();
  if (connection_ && last_fence_ && connection_.completed() >= *last_fence_) abort(error().value());
}

// The control budget

void ConnectionWriter::add_unread(std::size_t bytes) {
  unread_bytes_ += bytes;
  update_charge();
}

void ConnectionWriter::remove_unread(std::size_t bytes) {
  ROCKET_DCHECK(bytes <= unread_bytes_);
  unread_bytes_ -= bytes;
  update_charge();
}

void ConnectionWriter::update_charge() {
  const std::size_t bytes = connection_ ? outbox_.allocated_bytes() + unread_bytes_ : 0;
  const std::size_t charged = bytes - bytes % kControlStepBytes;
  if (charged == 0) backlogged_for_ = {};
  if (charged > control_charge_.bytes()) loop().start_ticking(*this);
  if (!control_charge_.try_resize(charged)) abort({Errc::kLimit, kControlBacklog});
}

/// Drops connections that stay backlogged, so that the budget has room for the others' bursts.
bool ConnectionWriter::tick() {
  constexpr Duration kMaxBacklogTime = std::chrono::seconds(5);
  if (control_charge_.bytes() == 0) return false;
  const ByteBudget& budget = loop().control_budget();
  backlogged_for_ += kTickPeriod;
  if (backlogged_for_ >= kMaxBacklogTime && budget.used() > budget.limit() / 2)
    abort({Errc::kLimit, kControlBacklog});
  return true;
}

// Regions

rocketnet::RegionPin ConnectionWriter::pin(const rocketnet::Region& region, LoopJob& waiter) {
  ROCKET_DCHECK(loop().on_loop_thread());
  if (!open_) return {};
  return connection_.pin(region, rocketnet::Access::kWrite, [job = waiter.weak_from_this()] {
    if (const auto alive = job.lock()) alive->schedule();
  });
}

Result<std::uint32_t> ConnectionWriter::expose(const rocketnet::Region& region) {
  ROCKET_DCHECK(loop().on_loop_thread());
  if (!open_) return fail(error().value());
  auto found = exposures_.find(region.data());
  if (found == exposures_.end()) {
    const auto remote = connection_.expose(region, rocketnet::Access::kWrite);
    if (!remote) return fail(remote.error());
    found = exposures_.emplace(region.data(), ExposedRegion{*remote, 0}).first;
  }
  ++found->second.users;
  return found->second.remote.key;
}

void ConnectionWriter::revoke(const rocketnet::Region& region) {
  ROCKET_DCHECK(loop().on_loop_thread());
  const auto found = exposures_.find(region.data());
  if (found == exposures_.end() || --found->second.users > 0) return;
  // While closing, the peer may still be writing. The end of the connection revokes everything.
  if (open_) connection_.revoke(found->second.remote);
  exposures_.erase(found);
}

// A peer in this process

void ConnectionWriter::set_local_peer(std::function<bool(bid_t)> try_unblock) {
  const std::lock_guard lock(mutex_);
  try_unblock_peer_ = std::move(try_unblock);
}

bool ConnectionWriter::try_unblock_peer(bid_t bid) const {
  const auto try_unblock = (std::lock_guard(mutex_), try_unblock_peer_);
  return !try_unblock || try_unblock(bid);
}

// Ending

std::optional<Error> ConnectionWriter::error() const {
  const std::lock_guard lock(mutex_);
  return error_;
}

void ConnectionWriter::record_error(const Error& why) {
  schedule();
  const std::lock_guard lock(mutex_);
  // A failure during an orderly close replaces its kClosed.
  if (!error_ || (open_ && why.code() != Errc::kClosed)) error_ = why;
}

void ConnectionWriter::close(const Error& why, std::function<bool()> is_ready) {
  ROCKET_DCHECK(loop().on_loop_thread());
  if (error()) return;
  record_error(why);
  is_ready_to_close_ = std::move(is_ready);
  linger_.emplace(loop().worker(), [this, why] {
    abort(open_ ? Error(Errc::kTimeout, kClosedWithUnsentData) : why);
  });
  linger_->start(loop().options().linger);
}

void ConnectionWriter::abort(const Error& why) {
  ROCKET_DCHECK(loop().on_loop_thread());
  if (!connection_) return;
  record_error(why);
  open_ = false;
  std::exchange(connection_, {}).close(why);
  update_charge();
}

void ConnectionWriter::end() {
  if (!on_end_) return;
  linger_.reset();
  is_ready_to_close_ = nullptr;
  std::exchange(on_end_, nullptr)();
  while (!posted_.empty()) posted_.pop().observer->on_written();
  if (deferred_) std::exchange(deferred_, std::nullopt)->observer->on_written();
  waiters_ = {};
  outbox_ = {};
  exposures_.clear();
}

}  // namespace rocketbufs::internal
