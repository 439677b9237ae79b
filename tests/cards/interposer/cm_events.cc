// The connection manager's events, as the profiles and the faults change them.

#include "cards/interposer/devices.h"
#include "cards/interposer/identifiers.h"
#include "cards/interposer/profile.h"

namespace rocket::cards {
namespace {

/// On iWARP the kernel moves the caller's queue pair and completes the connection by itself.
void establish_as_iwarp(rdma_cm_event& event, const Identifier& state) {
  if (!state.qp_number) return;
  ibv_qp* qp = nullptr;
  if (const LockedObjects objects;
      const QueuePair* pair = objects->find(event.id->verbs, *state.qp_number)) {
    qp = pair->qp;
  }
  for (const ibv_qp_state next : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    ibv_qp_attr attributes{.qp_state = next};
    int mask = 0;
    if (qp != nullptr && REAL(rdma_init_qp_attr)(event.id, &attributes, &mask) == 0) {
      REAL(ibv_modify_qp)(qp, &attributes, mask);
    }
  }
  REAL(rdma_establish)(event.id);
  event.event = RDMA_CM_EVENT_ESTABLISHED;
}

/// Notes a new request, and gives a newly bound identifier the context that is now current.
void follow_binding(Identifiers& identifiers, rdma_cm_event& event) {
  const bool is_request = event.event == RDMA_CM_EVENT_CONNECT_REQUEST;
  if (!is_request && event.event != RDMA_CM_EVENT_ADDR_RESOLVED) return;
  Identifier& state = identifiers.known[event.id];
  if (state.removed) return;
  event.id->verbs = current_context(event.id->verbs);
  const Device device = state_of(event.id->verbs->device);
  if (is_request) {
    const auto listener = identifiers.known.find(event.listen_id);
    state.unannounced_by = event.listen_id;
    state.silenced = device.failed || device.removed || listener == identifiers.known.end() ||
                     listener->second.removed;
  } else if (device.removed || device.failed || has(kEfa)) {
    event.event = RDMA_CM_EVENT_ADDR_ERROR;
    event.status = device.failed ? -EHOSTUNREACH : -ENODEV;
  }
}

/// Counts `type` against every fault, and returns the first whose turn it is.
std::optional<EventFault> fault_for(std::vector<EventFault>& faults, rdma_cm_event_type type) {
  std::optional<EventFault> struck;
  for (EventFault& fault : faults) {
    if (fault.type.value_or(type) == type && --fault.countdown == 0 && !struck) struck = fault;
  }
  std::erase_if(faults, [](const EventFault& fault) { return fault.countdown == 0; });
  return struck;
}

/// Returns whether the program gets this real event now. If not, it is queued or lost.
bool passes(Identifiers& identifiers, rdma_cm_event& event) {
  const bool is_request = event.event == RDMA_CM_EVENT_CONNECT_REQUEST;
  if (!is_request && !identifiers.known.contains(event.id)) return true;
  follow_binding(identifiers, event);
  Identifier& state = identifiers.known.at(event.id);
  if (state.silenced) return false;

  if (event.event == RDMA_CM_EVENT_REJECTED && identifiers.rewritten_rejects.take()) {
    event.status = identifiers.rewritten_rejects.reason;
  }
  if (event.event == RDMA_CM_EVENT_CONNECT_RESPONSE && has(kIwarp)) {
    establish_as_iwarp(event, state);
  }

  const std::optional<EventFault> fault = fault_for(identifiers.event_faults, event.event);
  if (fault && !fault->delay) {
    state.silenced = is_request;  // The program never learns of this identifier.
    return false;
  }
  if (fault || identifiers.has_queued(event.id)) {
    identifiers.inject(event, fault ? *fault->delay : std::chrono::milliseconds(0));
    return false;
  }
  state.unannounced_by = nullptr;
  return true;
}

}  // namespace

extern "C" {

int rdma_get_cm_event(rdma_event_channel* channel, rdma_cm_event** event) {
  if (InsideLibrary::now()) return REAL(rdma_get_cm_event)(channel, event);
  const InsideLibrary inside;
  for (;;) {
    rdma_cm_event* next = nullptr;
    if (const int result = REAL(rdma_get_cm_event)(channel, &next); result != 0) return result;
    const LockedIdentifiers identifiers;
    if (identifiers->absorb(next)) {
      next = identifiers->take(channel);
    } else if (!passes(*identifiers, *next)) {
      REAL(rdma_ack_cm_event)(std::exchange(next, nullptr));
    }
    if (next != nullptr) {
      *event = next;
      return 0;
    }
  }
}

int rdma_ack_cm_event(rdma_cm_event* event) {
  if (!InsideLibrary::now() && LockedIdentifiers()->acknowledge(event)) return 0;
  return REAL(rdma_ack_cm_event)(event);
}

void rdma_destroy_event_channel(rdma_event_channel* channel) {
  if (!InsideLibrary::now()) LockedIdentifiers()->forget(channel);
  REAL(rdma_destroy_event_channel)(channel);
}

}  // extern "C"
}  // namespace rocket::cards
