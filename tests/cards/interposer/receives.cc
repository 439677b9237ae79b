// Posting receive buffers, and shared receive queues.

#include "cards/interposer/data_path.h"
#include "cards/interposer/profile.h"
#include "cards/interposer/tally.h"

namespace rocket::cards {
namespace {

void record_receives(Receives& receives, const ibv_recv_wr* first, const ibv_recv_wr* end) {
  std::int64_t total = 0;
  for (const ibv_recv_wr* request = first; request != end; request = request->next) {
    std::int64_t bytes = 0;
    for (int i = 0; i < request->num_sge; ++i) bytes += request->sg_list[i].length;
    receives.emplace(request->wr_id, bytes);
    total += bytes;
  }
  adjust(&Counters::receive_bytes, total);
}

bool retire_one(Receives& receives, std::uint64_t id) {
  const auto oldest = receives.lower_bound(id);
  if (oldest == receives.end() || oldest->first != id) return false;
  adjust(&Counters::receive_bytes, -oldest->second);
  receives.erase(oldest);
  return true;
}

}  // namespace

int post_recv(ibv_qp* qp, ibv_recv_wr* first, ibv_recv_wr** refused) {
  const LockedObjects objects;
  const Context& context = objects->contexts.at(qp->context);
  *refused = first;
  if (context.removed) return error_number(EIO);
  const int result = context.real_ops.post_recv(qp, first, refused);
  if (result == 0) *refused = nullptr;
  if (QueuePair* const pair = objects->find(qp->context, qp->qp_num)) {
    record_receives(pair->receives, first, *refused);
  }
  return result;
}

int post_srq_recv(ibv_srq* srq, ibv_recv_wr* first, ibv_recv_wr** refused) {
  const LockedObjects objects;
  const Context& context = objects->contexts.at(srq->context);
  *refused = first;
  if (context.removed) return error_number(EIO);
  const int result = context.real_ops.post_srq_recv(srq, first, refused);
  if (result == 0) *refused = nullptr;
  record_receives(objects->shared_receives[srq], first, *refused);
  return result;
}

bool retire_receive(Objects& objects, ibv_context* context, const ibv_wc& completion) {
  // A failed completion has no opcode, so only its `wr_id` can tell what it was.
  if (completion.status == IBV_WC_SUCCESS && (completion.opcode & IBV_WC_RECV) == 0) return false;
  QueuePair* const pair = objects.find(context, completion.qp_num);
  if (pair != nullptr && pair->qp->srq == nullptr) {
    return retire_one(pair->receives, completion.wr_id);
  }
  // A shared buffer's completion may be polled after its queue pair was destroyed.
  for (auto& [srq, receives] : objects.shared_receives) {
    const bool candidate = pair != nullptr ? srq == pair->qp->srq : srq->context == context;
    if (candidate && retire_one(receives, completion.wr_id)) return true;
  }
  return false;
}

void retire_all(Receives& receives) {
  for (const auto& [id, bytes] : receives) adjust(&Counters::receive_bytes, -bytes);
  receives.clear();
}

extern "C" {

ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* srq_init_attr) {
  count(&Counters::other_slow_calls);
  if (is_removed(pd->context)) return null_with(EIO);
  if (has(kNoSharedReceives)) return null_with(EOPNOTSUPP);
  return REAL(ibv_create_srq)(pd, srq_init_attr);
}

int ibv_modify_srq(ibv_srq* srq, ibv_srq_attr* srq_attr, int mask) {
  count(&Counters::other_slow_calls);
  if (is_removed(srq->context)) return error_number(EIO);
  return REAL(ibv_modify_srq)(srq, srq_attr, mask);
}

int ibv_query_srq(ibv_srq* srq, ibv_srq_attr* srq_attr) {
  if (is_removed(srq->context)) return error_number(EIO);
  return REAL(ibv_query_srq)(srq, srq_attr);
}

int ibv_destroy_srq(ibv_srq* srq) {
  count(&Counters::other_slow_calls);
  ibv_context* const context = srq->context;
  auto record = LockedObjects()->shared_receives.extract(srq);
  if (const int result = REAL(ibv_destroy_srq)(srq); result != 0) {
    LockedObjects()->shared_receives.insert(std::move(record));
    return result;
  }
  if (record) retire_all(record.mapped());
  return after_release(context, 0);
}

}  // extern "C"
}  // namespace rocket::cards
