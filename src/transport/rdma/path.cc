#include "transport/rdma/path.h"

#include <fmt/core.h>

#include <thread>

#include "transport/rdma/setup_thread.h"

namespace rocketnet::internal {
namespace {

/// Limits the time that one worker spends on the goodbyes of peers that cannot be reached.
struct GoodbyeWaits {
  Clock::time_point brief_until{};
};

Error queue_pair_error() {
  return {Errc::kPeerLost, "the queue pair failed; the peer may have used a wrong key or bound"};
}

Path::Fault failure_of(ibv_wc_status status) {
  switch (status) {
    case IBV_WC_REM_ACCESS_ERR:
    case IBV_WC_REM_INV_REQ_ERR:
      return {Error(Errc::kRemoteAccess,
                    "the peer's device refused an operation: its key is unknown or revoked, "
                    "lacks that right, or it is out of the region's bounds"),
              Path::Cause::kMistake};
    case IBV_WC_WR_FLUSH_ERR:
      return {queue_pair_error()};
    default:
      return {Error(Errc::kPeerLost, fmt::format("the peer died or cannot be reached ({})",
                                                 ibv_wc_status_str(status)))};
  }
}

}  // namespace

Path::Path(Setup setup, CmId id) : setup_(std::move(setup)), id_(std::move(id)) {
  cm_watch_.emplace(setup_.reactor->loop(), id_->descriptor(), [this](Readiness) {
    const auto self = shared_from_this();  // A handler may close the connection.
    const auto event = id_->next_event();
    if (const auto handled = event ? on_cm_event(*event) : Result<void>(); !handled) {
      mark_failed(handled.error());
    }
  });
}

void Path::in_background(std::function<Result<void>()> work, std::function<Result<void>()> next) {
  SetupThread::for_queues().run(
      std::move(work), setup_.reactor,
      [weak = weak_from_this(), next = std::move(next)](const Result<void>& worked) {
        const auto self = weak.lock();
        if (!self || self->failure_ || self->stopping_) return;
        if (const auto done = worked.and_then(next); !done) self->mark_failed(done.error());
      });
}

void Path::allow_remote_access(std::function<void()> done) {
  in_background(
      [pair = pair_, atomics = has_atomics()] { return pair->allow_remote_access(atomics); },
      [done = std::move(done)] {
        done();
        return Result<void>();
      });
}

// Completions

void Path::record(const ibv_wc& completion) {
  if (closed_) return;
  const auto number = static_cast<std::uint32_t>(completion.wr_id);
  const bool is_receive = (number & kReceiveTag) != 0;
  if (completion.status == IBV_WC_SUCCESS) {
    return is_receive ? receives_->record(completion) : sends_->record_success(number);
  }
  // Only the first failure says anything: the rest are the queue being flushed.
  if (failure_ && completion.status == IBV_WC_WR_FLUSH_ERR) return;
  Fault failure = failure_of(completion.status);
  if (!is_receive && completion.status != IBV_WC_WR_FLUSH_ERR) sends_->record_success(number - 1);
  // A flushed receive, or the peer's hanging up, may have overtaken the news of our mistake.
  if (failure.cause == Cause::kMistake) failure_.reset();
  mark_failed(std::move(failure.why), failure.cause);
}

void Path::dispatch() {
  if (closed_) return;
  // The caller's confirmation may be lost or late, and its first message says as much.
  if (!was_ready_ && !is_caller_ && !stopping_ && receives_->has_arrival()) {
    rdma_notify(id_->get(), IBV_EVENT_COMM_EST);
    become_ready();
  }
  setup_.owner->serve(*this);
}

void Path::collect() {
  if (shared_ != nullptr && !closed_) shared_->collect();
}

/// The peer's card acknowledges sends without its CPU.
void Path::await_sends(bool peer_is_stalled) {
  using namespace std::chrono_literals;
  Clock::time_point& brief_until = setup_.reactor->shared_state<GoodbyeWaits>().brief_until;
  const bool brief = peer_is_stalled || Clock::now() < brief_until;
  const auto deadline = deadline_after(brief ? 100us : 20ms);
  while (works() && sends_->in_flight()) {
    if (Clock::now() >= deadline) {
      if (!brief) brief_until = deadline_after(10s);
      return;
    }
    std::this_thread::yield();
    collect();
    std::ignore = sends_->retire();
  }
}

void Path::probe_liveness() {
  if (!works() || sends_->in_flight()) return;
  sends_->add_liveness_probe();
  sends_->post();
  if (sends_->failure()) mark_failed(*sends_->failure());
}

// Failing and closing

void Path::on_device_failure(const DeviceFailure& failure) {
  using Scope = DeviceFailure::Scope;
  if (failure.scope == Scope::kQueuePair) {
    if (receives_ && failure.number == pair_->number()) mark_failed(queue_pair_error());
  } else if (failure.scope == Scope::kPort) {
    if (failure.number == port_)
      mark_failed({Errc::kPeerLost, "the RDMA card's port has gone down"});
  } else {
    mark_failed(verbs_error("the connection has failed", EIO));
  }
}

void Path::mark_failed(Error why, Cause cause) {
  if (failure_ || closed_) return;
  failure_ = {std::move(why), cause};
  setup_.owner->note_failure();
}

void Path::stop(std::function<void()> done) {
  stopping_ = true;
  SetupThread::for_queues().run(
      [pair = pair_] {
        if (pair) pair->stop();
        return true;
      },
      setup_.reactor,
      [weak = weak_from_this(), done = std::move(done)](bool) {
        const auto self = weak.lock();
        if (!self || self->closed_) return;
        self->collect();
        done();
      });
}

void Path::close(bool stop_now) {
  if (std::exchange(closed_, true)) return;
  stopping_ = true;
  cm_watch_.reset();
  answer_timer_.reset();
  if (pair_ && stop_now) pair_->stop();
  if (receives_) rdma_disconnect(id_->get());
  auto id = std::make_shared<CmId>(std::move(*id_));
  id_.reset();
  if (shared_ == nullptr) {
    SetupThread::for_identifiers().release(std::move(id));
  } else {
    // The identifier goes last, by when its disconnect has left and need not be cancelled.
    shared_->remove(member_id_, [pair = pair_, id = std::move(id)]() mutable {
      const bool destroyed = pair->destroy();
      SetupThread::for_identifiers().release(std::move(id));
      return destroyed;
    });
  }
  setup_.reactor.reset();
}

void Path::release_buffers() {
  if (!receives_) return;
  sends_->release();
  receives_->release();
}

}  // namespace rocketnet::internal
