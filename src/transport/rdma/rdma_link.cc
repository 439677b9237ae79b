#include "transport/rdma/rdma_link.h"

#include <arpa/inet.h>
#include <fmt/core.h>

#include <thread>

#include "memory/key_table.h"
#include "rocketnet/log.h"

namespace rocketnet::internal {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kCompletionsPerTurn = 32;

Error cm_failure(const CmEvent& event) {
  constexpr int kRejectedByProgram = 28;
  if (event.type == RDMA_CM_EVENT_ADDR_ERROR && event.status == -ENODEV) return no_device_error();
  if (event.type != RDMA_CM_EVENT_REJECTED) {
    return {Errc::kPeerLost, fmt::format("cannot reach the peer ({}, status {}); run rocketnet "
                                         "doctor on both hosts",
                                         rdma_event_str(event.type), event.status)};
  }
  if (event.status != kRejectedByProgram) return system_error("cannot connect", ECONNREFUSED);
  return {Errc::kProtocol, "the listener rejected the connection; its log says why"};
}

}  // namespace

RdmaLink::RdmaLink(LinkSetup setup, std::string peer, CmId id)
    : Link(std::move(setup), std::move(peer)), id_(std::move(id)) {
  cm_watch_.emplace(reactor().loop(), id_->descriptor(), [this](Readiness) {
    const auto event = id_->next_event();
    if (const auto handled = event ? on_cm_event(*event) : Result<void>(); !handled) {
      pair_works_ = false;
      lose(handled.error());
    }
  });
}

// Connecting

Result<void> RdmaLink::on_cm_event(const CmEvent& event) {
  rdma_cm_id* const id = id_->get();
  switch (event.type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
      return checked(rdma_resolve_route(id, kResolveTimeoutMs), "cannot find a route");
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
      return create_pair().and_then([&] {
        rdma_conn_param parameters = pair_->parameters(network().rdma);
        return checked(rdma_connect(id, &parameters), "cannot connect");
      });
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
      if (event.hello != CmHello{}) {
        return fail(Errc::kProtocol, "the listener is not RocketNet, or is another version");
      }
      return pair_->start(*id_, network().rdma)
          .and_then([&] { return checked(rdma_establish(id), "cannot connect"); })
          .map([this] {
            pair_works_ = true;
            established();
          });
    case RDMA_CM_EVENT_DISCONNECTED:
      pair_works_ = false;
      while (take_completions() > 0) {  // The peer's last frames, and perhaps its goodbye.
      }
      lose_peer();
      return {};
    case RDMA_CM_EVENT_ESTABLISHED:
    case RDMA_CM_EVENT_TIMEWAIT_EXIT:
    case RDMA_CM_EVENT_ADDR_CHANGE:
      return {};
    default:
      return fail(cm_failure(event));
  }
}

Result<void> RdmaLink::accept() {
  return create_pair()
      .and_then([this] { return pair_->start(*id_, network().rdma); })
      .and_then([this] {
        rdma_conn_param parameters = pair_->parameters(network().rdma);
        return checked(rdma_accept(id_->get(), &parameters), "cannot accept");
      })
      .map([this] {
        pair_works_ = true;
        established();
      });
}

Result<void> RdmaLink::create_pair() {
  return QueuePair::create(*id_).map([this](std::unique_ptr<QueuePair> pair) {
    pair_ = std::move(pair);
    engine_ = std::make_unique<SendEngine>(*pair_);
    device_name_ = pair_->device().name();
    log(LogLevel::kDebug, fmt::format("{} is reached through {} port {}", peer(), device_name_,
                                      id_->get()->port_num));
    pair_->request_event();
    completion_watch_.emplace(reactor().loop(), pair_->descriptor(), [this](Readiness) {
      pair_->consume_events();
      event_requested_ = false;
      heat();
    });
  });
}

void RdmaLink::on_trusted() {
  if (const auto allowed = pair_->allow_remote_access(); !allowed) return abort(allowed.error());
  engine_->add_frame(FrameType::kProbeKey, encode(pair_->device().probe_key()));
}

// Sending

void RdmaLink::enqueue(std::span<const Op> batch, Ticket first) {
  for (const Op& op : batch) engine_->add(op, first++);
}

void RdmaLink::enqueue_control(Bytes head, Bytes tail) {
  engine_->add_frame(FrameType::kControl, head, tail);
}

void RdmaLink::transmit() {
  while (pair_works_ && engine_->wants_to_post()) {
    const auto posted = engine_->post();
    if (!posted) {
      pair_works_ = false;
      return lose(posted.error());
    }
    if (!*posted) return;
    count_doorbell();
    heat();
  }
}

// Completions

std::size_t RdmaLink::poll() { return paused() ? 0 : take_completions(); }

std::size_t RdmaLink::take_completions() {
  if (!pair_) return 0;
  std::array<ibv_wc, kCompletionsPerTurn> storage;  // NOLINT(*-member-init): the device fills it.
  std::array<std::uint32_t, kCompletionsPerTurn> slots;  // NOLINT(*-member-init)
  std::uint32_t freed = 0;
  const auto completions = pair_->poll(storage);
  for (const ibv_wc& completion : completions) {
    if (completion.status != IBV_WC_SUCCESS) {
      on_failure(completion);
    } else if ((completion.wr_id & kReceiveTag) != 0) {
      on_receive(completion);
      slots[freed++] = static_cast<std::uint32_t>(completion.wr_id);
    } else {
      engine_->retire(completion.wr_id);
      complete_through(engine_->completed());
    }
    if (ended()) return 1;
  }
  if (completions.empty()) return 0;
  if (const auto posted = pair_->post_receives(std::span(slots).first(freed)); !posted) {
    abort(posted.error());
    return 1;
  }
  engine_->owe_credits(freed);
  mark_dirty();
  return completions.size();
}

void RdmaLink::on_receive(const ibv_wc& completion) {
  const std::uint32_t imm =
      (completion.wc_flags & IBV_WC_WITH_IMM) != 0 ? ntohl(completion.imm_data) : 0;
  if (completion.opcode == IBV_WC_RECV_RDMA_WITH_IMM) {
    return deliver_write(imm, std::size_t{std::exchange(write_prefix_, 0)} + completion.byte_len);
  }
  if (!engine_->add_credits(imm)) {
    reject_frame();
    return;
  }
  // A handler that closes the link hands the slot back to the pool while still reading its message.
  const Bytes slot = pair_->slot(static_cast<std::uint32_t>(completion.wr_id));
  const MutableBytes copy =
      reactor().scratch().first(std::min<std::size_t>(completion.byte_len, slot.size()));
  put_bytes(copy.data(), slot.first(copy.size()));
  receive(copy);
}

bool RdmaLink::on_frame(const FrameHeader& header, Bytes body) {
  const auto value = take<std::uint32_t>(body);
  if (value && header.type == FrameType::kWritePrefix) {
    write_prefix_ = *value;
  } else if (value && header.type == FrameType::kProbeKey) {
    engine_->set_probe_key(*value);
  } else {
    return reject_frame();
  }
  return true;
}

/// Only the first failure says anything: the rest are the queue being flushed.
void RdmaLink::on_failure(const ibv_wc& completion) {
  pair_works_ = false;
  if ((completion.wr_id & kReceiveTag) == 0 && completion.status != IBV_WC_WR_FLUSH_ERR) {
    engine_->retire(completion.wr_id - 1);
    complete_through(engine_->completed());
  }
  switch (completion.status) {
    case IBV_WC_REM_ACCESS_ERR:
    case IBV_WC_REM_INV_REQ_ERR:
      return lose(Error(Errc::kRemoteAccess,
                        "the peer's device refused an operation: its key is unknown or revoked, "
                        "lacks that right, or it is out of the region's bounds"));
    case IBV_WC_WR_FLUSH_ERR:
      return lose(Error(Errc::kPeerLost,
                        "the queue pair failed; the peer may have used a wrong key or bound"));
    default:
      return lose(Error(Errc::kPeerLost, fmt::format("the peer died or cannot be reached ({})",
                                                     ibv_wc_status_str(completion.status))));
  }
}

/// A completion that came before the request raises no event, so the queue must be polled once
/// more.
bool RdmaLink::arm() {
  if (!pair_ || std::exchange(event_requested_, true)) return true;
  pair_->request_event();
  return false;
}

void RdmaLink::on_tick() {
  if (!idle()) return;
  engine_->trim();
  // An idle queue pair has no keepalive. A stopped peer's device still answers this; a dead one's
  // does not.
  if (stalled() && !engine_->in_flight()) {
    engine_->probe_liveness();
    mark_dirty();
  }
}

// Regions and closing

Result<std::uint32_t> RdmaLink::grant(const std::shared_ptr<Memory>& memory, Access access) {
  if (exposed_.size() >= kMaxExposedRegions) return fail(too_many_regions());
  return pair_->device().expose(*memory, access).map([this](SharedRegistration registration) {
    const std::uint32_t key = registration->mr->rkey;
    return exposed_.emplace(key, std::move(registration))->first;
  });
}

void RdmaLink::withdraw(std::uint32_t key) {
  if (const auto found = exposed_.find(key); found != exposed_.end()) exposed_.erase(found);
}

/// Destroying a queue pair drops its sends. The peer's device acknowledges them without its CPU,
/// so this wait is microseconds unless the peer is dead.
void RdmaLink::transmit_last() {
  engine_->release_reserve();
  transmit();
  const auto deadline = deadline_after(50ms);
  std::array<ibv_wc, kCompletionsPerTurn> storage{};
  while (pair_works_ && engine_->in_flight() && Clock::now() < deadline) {
    for (const ibv_wc& completion : pair_->poll(storage)) {
      if (completion.status != IBV_WC_SUCCESS) return;
      if ((completion.wr_id & kReceiveTag) == 0) engine_->retire(completion.wr_id);
    }
    std::this_thread::yield();
  }
}

void RdmaLink::shut() {
  pair_works_ = false;
  completion_watch_.reset();
  cm_watch_.reset();
  if (pair_) rdma_disconnect(id_->get());
  pair_.reset();
  engine_.reset();
  exposed_.clear();
  id_.reset();
}

}  // namespace rocketnet::internal
