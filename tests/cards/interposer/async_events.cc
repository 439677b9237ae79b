#include "cards/interposer/async_events.h"

#include "cards/interposer/objects.h"

namespace rocket::cards {

void InjectedAsyncEvents::add(ibv_context* context, const ibv_context_ops& real_ops,
                              const ibv_async_event& event) {
  const auto require = [](bool done) {
    if (!done) die("cannot provoke an asynchronous event: errno " + std::to_string(errno));
  };
  Owned<ibv_pd> domain(REAL(ibv_alloc_pd)(context), REAL(ibv_dealloc_pd));
  Owned<ibv_cq> cq(REAL(ibv_create_cq)(context, 1, nullptr, nullptr, 0), REAL(ibv_destroy_cq));
  require(domain && cq);
  const auto receives = static_cast<std::uint32_t>(cq->cqe) + 1;
  ibv_qp_init_attr shape{
      .send_cq = cq.get(),
      .recv_cq = cq.get(),
      .cap = {.max_send_wr = 1, .max_recv_wr = receives, .max_send_sge = 1, .max_recv_sge = 1},
      .qp_type = IBV_QPT_RC};
  Owned<ibv_qp> qp(REAL(ibv_create_qp)(domain.get(), &shape), REAL(ibv_destroy_qp));
  require(qp != nullptr);

  ibv_qp_attr state{.qp_state = IBV_QPS_INIT, .port_num = 1};
  const int initial = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
  require(REAL(ibv_modify_qp)(qp.get(), &state, initial) == 0);
  for (std::uint32_t i = 0; i < receives; ++i) {
    ibv_recv_wr receive{};
    ibv_recv_wr* refused = nullptr;
    require(real_ops.post_recv(qp.get(), &receive, &refused) == 0);
  }
  state.qp_state = IBV_QPS_ERR;
  require(REAL(ibv_modify_qp)(qp.get(), &state, IBV_QP_STATE) == 0);

  events_.push_back(event);
  overflows_.push_back({std::move(domain), std::move(cq), std::move(qp)});
}

bool InjectedAsyncEvents::absorb(ibv_async_event& event) {
  if (event.event_type != IBV_EVENT_CQ_ERR) return false;
  for (auto overflow = overflows_.begin(); overflow != overflows_.end(); ++overflow) {
    if (overflow->completions.get() != event.element.cq) continue;
    REAL(ibv_ack_async_event)(&event);
    overflows_.erase(overflow);
    return true;
  }
  return false;
}

bool InjectedAsyncEvents::take(ibv_async_event& event) {
  if (events_.empty()) return false;
  event = events_.front();
  events_.pop_front();
  return true;
}

void InjectedAsyncEvents::forget(const ibv_qp* qp) {
  std::erase_if(events_, [&](const ibv_async_event& event) {
    return event.event_type == IBV_EVENT_QP_LAST_WQE_REACHED && event.element.qp == qp;
  });
}

extern "C" int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  for (;;) {
    if (is_removed(context) && !is_readable(context->async_fd)) return minus_one_with(EIO);
    if (const int result = REAL(ibv_get_async_event)(context, event); result != 0) return result;
    const LockedObjects objects;
    InjectedAsyncEvents& injected = objects->contexts.at(context).injected;
    if (!injected.absorb(*event)) return 0;
    if (!injected.take(*event)) continue;
    if (event->event_type == IBV_EVENT_QP_LAST_WQE_REACHED) {
      ++objects->find(context, event->element.qp->qp_num)->unacknowledged_injections;
    }
    return 0;
  }
}

extern "C" void ibv_ack_async_event(ibv_async_event* event) {
  // Destroying a queue pair waits until libibverbs has counted exactly the kernel's events.
  if (event->event_type == IBV_EVENT_QP_LAST_WQE_REACHED) {
    const LockedObjects objects;
    QueuePair* const pair = objects->find(event->element.qp->context, event->element.qp->qp_num);
    if (pair != nullptr && pair->unacknowledged_injections > 0) {
      --pair->unacknowledged_injections;
      return;
    }
  }
  REAL(ibv_ack_async_event)(event);
}

}  // namespace rocket::cards
