#include "transport/rdma/queue_pair.h"

#include <fmt/core.h>

#include <algorithm>

namespace rocketnet::internal {
namespace {

constexpr int kMaxReadsInFlight = 16;

unsigned bytes_of_mtu(ibv_mtu mtu) { return 128U << mtu; }

}  // namespace

Result<void> QueuePair::create(StateChange to_init) {
  const std::lock_guard lock(mutex_);
  if (in_domain_->failure) return fail(*in_domain_->failure);
  if (const int cause = ibv_query_port(device().context(), to_init.attributes.port_num, &port_);
      cause != 0) {
    return fail(verbs_error("cannot query the port", cause));
  }
  // No call reports a card's inline limit; asking for too much simply fails.
  for (const std::uint32_t inline_bytes : {220U, 96U, 64U, 0U}) {
    if (inline_bytes > 0 && !device().quirks().inline_data) continue;
    ibv_qp_init_attr wanted{};
    wanted.send_cq = wanted.recv_cq = shared_->completions.get();
    wanted.cap = {kMaxRequests, kMaxSlots, 1, 1, inline_bytes};
    wanted.qp_type = IBV_QPT_RC;
    pair_.reset(ibv_create_qp(domain().handle().get(), &wanted));
    max_inline_bytes_ = inline_bytes;
    if (pair_) break;
  }
  if (!pair_) return fail(verbs_error("cannot create a queue pair"));
  number_ = pair_->qp_num;
  const ibv_device_attr& limits = device().limits();
  reads_in_ = static_cast<std::uint8_t>(std::min(limits.max_qp_rd_atom, kMaxReadsInFlight));
  reads_out_ = static_cast<std::uint8_t>(std::min(limits.max_qp_init_rd_atom, kMaxReadsInFlight));
  query_vendor_options();
  to_init.attributes.qp_access_flags = 0;
  return modify(to_init, "cannot set up the queue pair");
}

Result<void> QueuePair::start(Connected connected) {
  const std::lock_guard lock(mutex_);
  ibv_qp_attr& receive = connected.to_receive.attributes;
  if (receive.path_mtu > port_.active_mtu) {
    return fail(Errc::kUnsupported,
                fmt::format("the path's MTU is {}, but that of {} is only {}; give both hosts' "
                            "interfaces the same MTU",
                            bytes_of_mtu(receive.path_mtu), device().name(),
                            bytes_of_mtu(port_.active_mtu)));
  }
  // Each depth is the lesser of what the two ends offer.
  receive.max_dest_rd_atomic = reads_in_ = std::min(reads_in_, receive.max_dest_rd_atomic);
  receive.min_rnr_timer = 12;  // 0.64 ms. The default, 0, means 655 ms.
  receive.qp_access_flags = 0;
  if (connected.traffic_class) receive.ah_attr.grh.traffic_class = *connected.traffic_class;

  ibv_qp_attr& send = connected.to_send.attributes;
  send.max_rd_atomic = reads_out_ = std::min(reads_out_, send.max_rd_atomic);
  send.retry_cnt = connected.retries;
  send.timeout = connected.ack_timeout;
  send.qp_access_flags = 0;

  // Both ends do without the vendor's options unless both have the same vendor's.
  if (vendor_options_ && connected.peer_options &&
      connected.peer_options->vendor_id == vendor_options_->vendor_id) {
    ibv_set_ece(pair_.get(), &*connected.peer_options);
  } else if (vendor_options_) {
    vendor_options_->options = 0;
    ibv_set_ece(pair_.get(), &*vendor_options_);
  }
  return modify(connected.to_receive, "cannot set up the queue pair")
      .and_then([&] { return modify(connected.to_send, "cannot set up the queue pair"); })
      .map([this] { query_vendor_options(); });
}

Result<void> QueuePair::allow_remote_access(bool atomics) {
  const std::lock_guard lock(mutex_);
  StateChange change{.mask = IBV_QP_STATE | IBV_QP_ACCESS_FLAGS};
  change.attributes.qp_state = IBV_QPS_RTS;
  change.attributes.qp_access_flags =
      IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | (atomics ? IBV_ACCESS_REMOTE_ATOMIC : 0);
  return modify(change, "cannot open the queue pair to the peer");
}

void QueuePair::stop() {
  const std::lock_guard lock(mutex_);
  if (std::exchange(stopped_, true) || !pair_) return;
  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_ERR;
  // This fails only if the card has gone, which stops the pair too.
  ibv_modify_qp(pair_.get(), &attributes, IBV_QP_STATE);
}

bool QueuePair::destroy() {
  const std::lock_guard lock(mutex_);
  stopped_ = true;
  ibv_qp* const pair = pair_.release();
  const bool destroyed = pair == nullptr || is_destroyed(pair, ibv_destroy_qp(pair));
  shared_.reset();
  in_domain_.reset();
  return destroyed;
}

Result<void> QueuePair::modify(StateChange change, const char* what) {
  if (stopped_) return fail(Errc::kClosed, "the connection was closed");
  return checked(ibv_modify_qp(pair_.get(), &change.attributes, change.mask), what);
}

void QueuePair::query_vendor_options() {
  if (ibv_ece options{}; ibv_query_ece(pair_.get(), &options) == 0) vendor_options_ = options;
}

Result<void> QueuePair::post_sends(ibv_send_wr& first) {
  ibv_send_wr* refused = nullptr;
  return checked(ibv_post_send(pair_.get(), &first, &refused), "the card refused an operation");
}

Result<void> QueuePair::post_receives(ibv_recv_wr& first) {
  ibv_recv_wr* refused = nullptr;
  return checked(ibv_post_recv(pair_.get(), &first, &refused), "the card refused a receive");
}

}  // namespace rocketnet::internal
