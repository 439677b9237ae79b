#include "transport/rdma/queue_pair.h"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <numeric>

namespace rocketnet::internal {
namespace {

constexpr std::size_t kReceiveBytes = kReceiveSlots * kSlotBytes;
constexpr int kMaxReadsInFlight = 16;

}  // namespace

Result<std::unique_ptr<QueuePair>> QueuePair::create(const CmId& id) {
  const auto device = Device::of(id.get()->verbs);
  auto buffers =
      device.and_then([](Device* d) { return d->acquire_buffers(kReceiveBytes + kStagingBytes); });
  if (!buffers) return fail(buffers.error());
  auto made = std::make_unique<QueuePair>();
  made->device_ = *device;
  made->buffers_ = std::move(*buffers);
  const ibv_device_attr& limits = made->device_->limits();
  made->reads_in_ = static_cast<std::uint8_t>(std::min(limits.max_qp_rd_atom, kMaxReadsInFlight));
  made->reads_out_ =
      static_cast<std::uint8_t>(std::min(limits.max_qp_init_rd_atom, kMaxReadsInFlight));

  ibv_port_attr port{};
  std::array<std::uint32_t, kReceiveSlots> slots{};
  std::iota(slots.begin(), slots.end(), 0);
  const auto ready =
      checked(ibv_query_port(id.get()->verbs, id.get()->port_num, &port), "cannot query the port")
          .and_then([&] { return made->create_queues(); })
          .and_then([&] { return made->move_to(IBV_QPS_INIT, id, {}); })
          .and_then([&] { return made->post_receives(slots); });
  if (!ready) return fail(ready.error());
  made->max_message_bytes_ = port.max_msg_sz;
  return made;
}

Result<void> QueuePair::create_queues() {
  channel_.reset(ibv_create_comp_channel(device_->context()));
  if (!channel_ || ::fcntl(channel_->fd, F_SETFL, O_NONBLOCK) != 0) {
    return fail(verbs_error("cannot create a completion channel"));
  }
  completions_.reset(
      ibv_create_cq(device_->context(), kSendDepth + kReceiveSlots, nullptr, channel_.get(), 0));
  if (!completions_) return fail(verbs_error("cannot create a completion queue"));

  // No call reports a device's inline limit; asking for too much simply fails.
  for (const std::uint32_t inline_bytes : {220U, 64U, 0U}) {
    ibv_qp_init_attr wanted{};
    wanted.send_cq = wanted.recv_cq = completions_.get();
    wanted.cap = {kSendDepth, kReceiveSlots, 1, 1, inline_bytes};
    wanted.qp_type = IBV_QPT_RC;
    pair_.reset(ibv_create_qp(device_->domain(), &wanted));
    if (pair_) {
      max_inline_bytes_ = inline_bytes;
      return {};
    }
  }
  return fail(verbs_error("cannot create a queue pair"));
}

rdma_conn_param QueuePair::parameters(const RdmaOptions& options) const {
  static constexpr CmHello kHello;
  rdma_conn_param parameters{};
  parameters.private_data = &kHello;
  parameters.private_data_len = sizeof kHello;
  parameters.responder_resources = reads_in_;
  parameters.initiator_depth = reads_out_;
  parameters.retry_count = std::min<std::uint8_t>(options.retries, 6);
  parameters.rnr_retry_count = 6;  // Credits should make this moot; 7 would hide it if not.
  parameters.qp_num = pair_->qp_num;
  return parameters;
}

Result<void> QueuePair::move_to(ibv_qp_state state, const CmId& id, const RdmaOptions& options) {
  ibv_qp_attr attributes{};
  attributes.qp_state = state;
  int mask = 0;
  if (rdma_init_qp_attr(id.get(), &attributes, &mask) != 0) {
    return fail(verbs_error("cannot learn the path to the peer"));
  }
  attributes.qp_access_flags = 0;
  // Each depth is the lesser of what the two ends offer.
  if (state == IBV_QPS_RTR) reads_in_ = std::min(reads_in_, attributes.max_dest_rd_atomic);
  if (state == IBV_QPS_RTS) reads_out_ = std::min(reads_out_, attributes.max_rd_atomic);
  attributes.max_dest_rd_atomic = reads_in_;
  attributes.max_rd_atomic = reads_out_;
  attributes.min_rnr_timer = 12;  // 0.64 ms. The default, 0, means 655 ms.
  attributes.retry_cnt = parameters(options).retry_count;
  attributes.timeout = options.ack_timeout;
  return checked(ibv_modify_qp(pair_.get(), &attributes, mask), "cannot set up the queue pair");
}

Result<void> QueuePair::start(const CmId& id, const RdmaOptions& options) {
  return move_to(IBV_QPS_RTR, id, options).and_then([&] {
    return move_to(IBV_QPS_RTS, id, options);
  });
}

Result<void> QueuePair::allow_remote_access() {
  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_RTS;
  attributes.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
                               (device_->probe_key() != 0 ? IBV_ACCESS_REMOTE_ATOMIC : 0);
  return checked(ibv_modify_qp(pair_.get(), &attributes, IBV_QP_STATE | IBV_QP_ACCESS_FLAGS),
                 "cannot open the queue pair to the peer");
}

Result<void> QueuePair::post_sends(ibv_send_wr& first) {
  ibv_send_wr* refused = nullptr;
  return checked(ibv_post_send(pair_.get(), &first, &refused), "the device refused an operation");
}

Result<void> QueuePair::post_receives(std::span<const std::uint32_t> slots) {
  std::array<ibv_sge, kReceiveSlots> parts;         // NOLINT(*-member-init): filled as far as used.
  std::array<ibv_recv_wr, kReceiveSlots> requests;  // NOLINT(*-member-init)
  for (std::size_t i = 0; i < slots.size(); ++i) {
    parts[i] = buffers_->sge(slot(slots[i]));
    requests[i] = {kReceiveTag | slots[i], i + 1 < slots.size() ? &requests[i + 1] : nullptr,
                   &parts[i], 1};
  }
  ibv_recv_wr* refused = nullptr;
  return checked(slots.empty() ? 0 : ibv_post_recv(pair_.get(), requests.data(), &refused),
                 "the device refused a receive");
}

std::span<ibv_wc> QueuePair::poll(std::span<ibv_wc> into) {
  const int count = ibv_poll_cq(completions_.get(), static_cast<int>(into.size()), into.data());
  return into.first(static_cast<std::size_t>(std::max(count, 0)));
}

void QueuePair::request_event() { ibv_req_notify_cq(completions_.get(), 0); }

void QueuePair::consume_events() {
  ibv_cq* queue = nullptr;
  void* context = nullptr;
  // Acknowledged at once: destroying a queue waits for every event that was taken from it.
  if (ibv_get_cq_event(channel_.get(), &queue, &context) == 0) ibv_ack_cq_events(queue, 1);
}

MutableBytes QueuePair::slot(std::uint32_t index) const {
  return buffers_->pages->extent().subspan(index * kSlotBytes, kSlotBytes);
}

MutableBytes QueuePair::staging() const {
  return buffers_->pages->extent().subspan(kReceiveBytes, kStagingBytes);
}

}  // namespace rocketnet::internal
