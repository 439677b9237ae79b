// Completion queues: their vectors, Intel's opcodes, and the delay of `slow`.

#include <array>
#include <thread>

#include "cards/interposer/data_path.h"
#include "cards/interposer/profile.h"
#include "cards/interposer/tally.h"

namespace rocket::cards {
namespace {

constexpr std::chrono::microseconds kCompletionDelay{200};

/// Moves everything that the device has completed to the back of the held completions.
int hold_completions(Objects& objects, ibv_cq* cq) {
  const auto real = objects.contexts.at(cq->context).real_ops.poll_cq;
  std::array<ibv_wc, 16> batch;
  for (;;) {
    const int polled = real(cq, batch.size(), batch.data());
    if (polled <= 0) return polled;
    const auto due = Clock::now() + kCompletionDelay;
    for (int i = 0; i < polled; ++i) objects.held[cq].push_back({batch[i], due});
  }
}

/// After arming a queue or taking its event, a program polls and then may sleep. The completions
/// that exist by then will cause no further event, so that poll must not miss them.
void await_held(Objects& objects, ibv_cq* cq) {
  if (!has(kSlow)) return;
  hold_completions(objects, cq);
  for (HeldCompletion& held : objects.held[cq]) held.awaited = true;
}

Clock::time_point last_awaited(Objects& objects, ibv_cq* cq) {
  Clock::time_point due;
  for (const HeldCompletion& held : objects.held[cq]) {
    if (!held.awaited) break;
    due = held.due;
  }
  return due;
}

int take_completions(Objects& objects, ibv_cq* cq, int capacity, ibv_wc* completions) {
  std::deque<HeldCompletion>& held = objects.held[cq];
  if (has(kSlow)) {
    if (const int result = hold_completions(objects, cq); result < 0) return result;
  } else if (held.empty()) {
    return objects.contexts.at(cq->context).real_ops.poll_cq(cq, capacity, completions);
  }
  int taken = 0;
  while (taken < capacity && !held.empty() && held.front().due <= Clock::now()) {
    const HeldCompletion next = held.front();
    held.pop_front();
    completions[taken++] = next.completion;
    // Soft-RoCE finishes a chain within the call that posts it. A wire finishes it bit by bit.
    if (has(kSlow) && !next.awaited && (next.completion.opcode & IBV_WC_RECV) == 0) break;
  }
  return taken;
}

void confuse_opcode(ibv_wc& completion) {
  if (completion.status != IBV_WC_SUCCESS || (completion.opcode & IBV_WC_RECV) == 0 ||
      (completion.wc_flags & IBV_WC_WITH_IMM) == 0) {
    return;
  }
  if (has(kImmediatesLookLikeWrites)) completion.opcode = IBV_WC_RECV_RDMA_WITH_IMM;
  if (has(kImmediatesLookLikeSends)) completion.opcode = IBV_WC_RECV;
}

void retire_send(Objects& objects, ibv_context* context, const ibv_wc& completion) {
  QueuePair* const pair = objects.find(context, completion.qp_num);
  if (pair == nullptr || pair->signalled_outstanding == 0) return;
  if (--pair->signalled_outstanding == 0 && !pair->ends_unsignalled &&
      completion.status == IBV_WC_SUCCESS) {
    count(&Counters::send_queue_drains);
  }
}

}  // namespace

int poll_cq(ibv_cq* cq, int capacity, ibv_wc* completions) {
  count(&Counters::polls);
  if (has(kSlow)) {
    const Clock::time_point due = last_awaited(*LockedObjects(), cq);
    std::this_thread::sleep_until(due);
  }
  const LockedObjects objects;
  if (objects->contexts.at(cq->context).removed) return -error_number(EIO);
  const int taken = take_completions(*objects, cq, capacity, completions);
  for (int i = 0; i < taken; ++i) {
    ibv_wc& completion = completions[i];
    if (!retire_receive(*objects, cq->context, completion)) {
      retire_send(*objects, cq->context, completion);
    }
    confuse_opcode(completion);
  }
  return taken;
}

int req_notify_cq(ibv_cq* cq, int solicited_only) {
  if (is_removed(cq->context)) return error_number(EIO);
  const auto real = LockedObjects()->contexts.at(cq->context).real_ops.req_notify_cq;
  const int result = real(cq, solicited_only);
  await_held(*LockedObjects(), cq);
  return result;
}

extern "C" {

int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context) {
  if (is_removed(channel->context)) {
    while (is_readable(channel->fd) && REAL(ibv_get_cq_event)(channel, cq, cq_context) == 0) {
      REAL(ibv_ack_cq_events)(*cq, 1);
    }
    return minus_one_with(EIO);
  }
  const int result = REAL(ibv_get_cq_event)(channel, cq, cq_context);
  if (result == 0) await_held(*LockedObjects(), *cq);
  return result;
}

ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  if (is_removed(context)) return null_with(EIO);
  return REAL(ibv_create_comp_channel)(context);
}

ibv_cq* ibv_create_cq(ibv_context* context, int cqe, void* cq_context, ibv_comp_channel* channel,
                      int vector) {
  count(&Counters::other_slow_calls);
  if (is_removed(context)) return null_with(EIO);
  if (vector < 0 || vector >= context->num_comp_vectors) return null_with(EINVAL);
  tally([&](Counters& counters) { counters.vectors |= std::uint64_t{1} << vector % 64; });
  const int real_vectors = LockedObjects()->contexts.at(context).real_vectors;
  return REAL(ibv_create_cq)(context, cqe, cq_context, channel, vector % real_vectors);
}

int ibv_resize_cq(ibv_cq* cq, int cqe) {
  count(&Counters::other_slow_calls);
  if (is_removed(cq->context)) return error_number(EIO);
  return REAL(ibv_resize_cq)(cq, cqe);
}

int ibv_destroy_cq(ibv_cq* cq) {
  count(&Counters::other_slow_calls);
  ibv_context* const context = cq->context;
  auto record = LockedObjects()->held.extract(cq);
  ibv_comp_channel* const channel = cq->channel;
  const int result = REAL(ibv_destroy_cq)(cq);
  // The library counts a queue off its channel only if the kernel has said that it is destroyed.
  if (channel != nullptr && is_removed(context)) {
    ++channel->refcnt;
    LockedObjects()->stuck_channels.push_back(channel);
  }
  if (result != 0) LockedObjects()->held.insert(std::move(record));
  return after_release(context, result);
}

}  // extern "C"
}  // namespace rocket::cards
