#include "server/stream_server.h"

#include "core/socket_acceptor.h"
#include "server/stream_connection.h"
#include "transport/tcp/socket.h"

namespace rocketnet::internal {
namespace {

constexpr Duration kServerTick = std::chrono::seconds(1);

}  // namespace

StreamServer::StreamServer(Worker& worker, std::shared_ptr<StreamListener> listener,
                           const StreamOptions& options, ProtocolInfo protocol)
    : worker_(worker),
      options_(options),
      protocol_(protocol),
      listener_(std::move(listener)),
      budget_(options.network.max_buffered_bytes.value_or(kDefaultMaxBufferedBytes) /
              options.workers),
      ticker_(worker, [this] { tick(); }),
      stall_check_(worker, [this] { close_stalled(); }),
      expiry_timer_(worker, [this] { review_standing(); }),
      on_reload_([this] {
        review_is_due_ = true;
        (void)submit(&StreamServer::review_standing);  // If the queue is full, the tick does it.
        return Result<void>();
      }) {
  if (Fd socket = listener_->add(*this)) {
    acceptor_ = std::make_unique<SocketAcceptor>(
        worker, std::move(socket), port().endpoint,
        [this](Fd accepted) { listener_->admit(std::move(accepted)); });
  }
}

StreamServer::~StreamServer() { listener_->remove(*this); }

void StreamServer::adopt(std::uint64_t id, Fd socket, std::string peer) {
  tune_socket(socket, options_.network.dead_after);
  coarse_now_ = worker_.now();
  const auto added =
      connections_.emplace(id, make_connection(id, std::move(socket), std::move(peer)));
  if (draining_) added.first->second->end_input();
  if (!ticker_.running()) ticker_.start(kServerTick);
}

Result<void> StreamServer::submit(std::function<void(StreamServer&)> task) {
  return worker_.submit([weak = std::weak_ptr(self_), task = std::move(task)] {
    if (const auto self = weak.lock()) task(**self);
  });
}

StreamConnection* StreamServer::find(std::uint64_t id) const {
  const auto found = connections_.find(id);
  return found == connections_.end() ? nullptr : found->second.get();
}

void StreamServer::schedule_flush(StreamConnection& connection) {
  scheduled_.push_back(&connection);
  if (scheduled_.size() > 1 || options_.flushed_by_owner) return;
  // If the worker's queue is full, the next tick flushes.
  (void)submit(&StreamServer::flush);
}

void StreamServer::flush() {
  if (scheduled_.empty()) return;
  flushing_.swap(scheduled_);
  for (StreamConnection* const connection : flushing_) {
    if (connection->flush()) continue;
    --load_;
    connections_.erase(connection->id());
  }
  flushing_.clear();
  wake_waiters();
  if (!scheduled_.empty() && options_.flushed_by_owner) worker_.wake();
}

void StreamServer::drain() {
  draining_ = true;
  acceptor_.reset();
  for (const auto& [id, connection] : connections_) connection->end_input();
  worker_.wake();
}

void StreamServer::watch_expiry(const Rights& rights) {
  const auto& expires = rights.terms().expires;
  if (!expires || (next_expiry_ && *next_expiry_ <= *expires)) return;
  next_expiry_ = expires;
  expiry_timer_.start(std::clamp<Duration>(*expires - std::chrono::system_clock::now(), {},
                                           std::chrono::hours(24)));
}

void StreamServer::review_standing() {
  review_is_due_ = false;
  next_expiry_.reset();
  expiry_timer_.cancel();
  const auto keys = port().secret.keys();
  for (const auto& [id, connection] : connections_) connection->check_standing(*keys);
}

void StreamServer::tick() {
  coarse_now_ = worker_.now();
  for (const auto& [id, connection] : connections_) connection->tick();
  // The timer does not follow a change of the system's clock.
  if (review_is_due_ || (next_expiry_ && std::chrono::system_clock::now() >= *next_expiry_)) {
    review_standing();
  }
  discarded_ = {};
  budget_.largest_reply /= 2;
  review_budget();
  if (!options_.flushed_by_owner) flush();
  if (!connections_.empty()) ticker_.start(kServerTick);
}

}  // namespace rocketnet::internal
