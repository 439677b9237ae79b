// Creating, moving and destroying queue pairs.

#include <algorithm>
#include <thread>

#include "cards/interposer/data_path.h"
#include "cards/interposer/devices.h"
#include "cards/interposer/profile.h"
#include "cards/interposer/tally.h"

namespace rocket::cards {
namespace {

constexpr ibv_ece kMellanoxEce{.vendor_id = 0x15b3, .options = 0x1000'0003};

void limit_inline(ibv_qp_cap& capacity) {
  if (card().inline_bytes == 0) return;
  capacity.max_inline_data = std::min(capacity.max_inline_data, card().inline_bytes);
}

void record_traffic_class(ibv_qp* qp) {
  ibv_qp_attr state{};
  ibv_qp_init_attr shape{};
  if (REAL(ibv_query_qp)(qp, &state, IBV_QP_AV, &shape) != 0) return;
  tally([&](Counters& counters) { counters.traffic_class = state.ah_attr.grh.traffic_class; });
}

/// Returns false while an injected event is unacknowledged, for which libibverbs would wait too.
bool try_to_forget(ibv_qp* qp) {
  const LockedObjects objects;
  QueuePair* const pair = objects->find(qp->context, qp->qp_num);
  if (pair == nullptr) return true;
  if (pair->unacknowledged_injections > 0) return false;
  retire_all(pair->receives);
  objects->contexts.at(qp->context).injected.forget(qp);
  objects->queue_pairs.erase({qp->context, qp->qp_num});
  return true;
}

}  // namespace

extern "C" {

ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
  count(&Counters::qp_creates);
  wait_for_firmware();
  if (is_removed(pd->context)) return null_with(EIO);
  if (has(kEfa) && qp_init_attr->qp_type != IBV_QPT_UD) return null_with(EOPNOTSUPP);
  if (card().inline_bytes != 0 && qp_init_attr->cap.max_inline_data > card().inline_bytes) {
    return null_with(EINVAL);
  }
  ibv_qp* const qp = REAL(ibv_create_qp)(pd, qp_init_attr);
  if (qp == nullptr) return nullptr;
  limit_inline(qp_init_attr->cap);
  LockedObjects()->queue_pairs[{qp->context, qp->qp_num}] = {qp, qp_init_attr->sq_sig_all != 0};
  return qp;
}

int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int mask) {
  count(&Counters::qp_modifies);
  wait_for_firmware();
  if (is_removed(qp->context)) return error_number(EIO);
  const auto enters = [&](ibv_qp_state state) {
    return (mask & IBV_QP_STATE) != 0 && attr->qp_state == state;
  };
  if ((enters(IBV_QPS_RTR) || enters(IBV_QPS_RTS)) && state_of(qp->context->device).failed) {
    return error_number(ENETDOWN);
  }
  // The move to INIT always carries access flags, so the queue pair is open from then on.
  ibv_qp_attr given = *attr;
  if (has(kOpenQueuePairs)) {
    given.qp_access_flags |= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
  }
  const int result = REAL(ibv_modify_qp)(qp, &given, mask);
  if (result != 0) return result;
  if (enters(IBV_QPS_RTR)) record_traffic_class(qp);
  if (enters(IBV_QPS_RESET)) {
    const LockedObjects objects;
    if (QueuePair* const pair = objects->find(qp->context, qp->qp_num)) {
      retire_all(pair->receives);
      pair->signalled_outstanding = 0;
      pair->has_peer = false;
    }
  }
  return 0;
}

int ibv_query_qp(ibv_qp* qp, ibv_qp_attr* attr, int mask, ibv_qp_init_attr* init_attr) {
  if (is_removed(qp->context)) return error_number(EIO);
  const int result = REAL(ibv_query_qp)(qp, attr, mask, init_attr);
  if (result != 0) return result;
  limit_inline(attr->cap);
  limit_inline(init_attr->cap);
  return 0;
}

int ibv_destroy_qp(ibv_qp* qp) {
  if (LockedObjects()->destroy_must_fail()) return error_number(ETIMEDOUT);
  count(&Counters::qp_destroys);
  wait_for_firmware();
  ibv_context* const context = qp->context;
  while (!try_to_forget(qp)) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  return after_release(context, REAL(ibv_destroy_qp)(qp));
}

int ibv_query_ece(ibv_qp* qp, ibv_ece* ece) {
  count(&Counters::ece_queries);
  if (is_removed(qp->context)) return error_number(EIO);
  if (!has(kEce)) return REAL(ibv_query_ece)(qp, ece);
  *ece = kMellanoxEce;
  return 0;
}

int ibv_set_ece(ibv_qp* qp, ibv_ece* ece) {
  count(&Counters::ece_sets);
  if (is_removed(qp->context)) return error_number(EIO);
  if (!has(kEce) || ece->vendor_id == 0) return REAL(ibv_set_ece)(qp, ece);
  if (ece->vendor_id != kMellanoxEce.vendor_id) return error_number(EINVAL);
  ece->options &= kMellanoxEce.options;
  return 0;
}

}  // extern "C"
}  // namespace rocket::cards
