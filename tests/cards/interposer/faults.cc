#include "cards/interposer/faults.h"

#include <set>
#include <stdexcept>

#include "cards/interposer/identifiers.h"
#include "cards/interposer/objects.h"

namespace rocket::cards {
namespace {

std::set<ibv_device*> devices_named(const std::string& name) {
  // A fault may come before the program has listed the devices.
  if (ibv_device** const list = ibv_get_device_list(nullptr)) REAL(ibv_free_device_list)(list);
  std::set<ibv_device*> found;
  const LockedObjects objects;
  for (const auto& [device, state] : objects->devices) {
    if (name.empty() || name == device->name) found.insert(device);
  }
  if (found.empty()) throw std::invalid_argument("there is no device '" + name + "'");
  return found;
}

void announce(Objects& objects, const ibv_device* device, ibv_event_type type) {
  for (auto& [context, state] : objects.contexts) {
    if (context->device != device || state.removed) continue;
    state.injected.add(context, state.real_ops, {.element = {.port_num = 1}, .event_type = type});
  }
}

void move_to_error(Objects& objects, ibv_qp* qp) {
  if (qp->state == IBV_QPS_RESET || qp->state == IBV_QPS_ERR) return;
  ibv_qp_attr error{.qp_state = IBV_QPS_ERR};
  REAL(ibv_modify_qp)(qp, &error, IBV_QP_STATE);
  // Shared receives are not flushed, so a card says this instead. Linux 6.1's Soft-RoCE does not.
  Context& context = objects.contexts.at(qp->context);
  if (qp->srq == nullptr || context.removed) return;
  context.injected.add(qp->context, context.real_ops,
                       {.element = {.qp = qp}, .event_type = IBV_EVENT_QP_LAST_WQE_REACHED});
}

void stop_queue_pairs(Objects& objects, const ibv_device* device) {
  for (const auto& [key, pair] : objects.queue_pairs) {
    if (pair.qp->context->device == device) move_to_error(objects, pair.qp);
  }
}

void remove_contexts(ibv_device* device) {
  const LockedObjects objects;
  objects->devices.at(device).removed = true;
  announce(*objects, device, IBV_EVENT_DEVICE_FATAL);
  for (auto& [context, state] : objects->contexts) {
    if (context->device == device) state.removed = true;
  }
  stop_queue_pairs(*objects, device);
}

/// As in the kernel, a listener on the wildcard address belongs to no device and is told nothing.
void remove_identifiers(Identifiers& identifiers, const ibv_device* device) {
  for (auto& [id, state] : identifiers.known) {
    if (id->verbs == nullptr || id->verbs->device != device || state.removed) continue;
    const bool will_be_known = state.unannounced_by == nullptr || identifiers.has_queued(id);
    state.removed = state.silenced = true;
    if (state.qp_number) REAL(rdma_disconnect)(id);
    if (will_be_known) identifiers.inject({.id = id, .event = RDMA_CM_EVENT_DEVICE_REMOVAL});
  }
}

}  // namespace

void break_connections() {
  const LockedObjects objects;
  for (const auto& [key, pair] : objects->queue_pairs) {
    if (pair.has_peer && pair.qp->state != IBV_QPS_INIT) move_to_error(*objects, pair.qp);
  }
}

void change_address() {
  const LockedIdentifiers identifiers;
  for (const auto& [id, state] : identifiers->known) {
    if (!state.listens || state.removed) continue;
    identifiers->inject({.id = id, .event = RDMA_CM_EVENT_ADDR_CHANGE});
  }
}

void fail_device(const std::string& name) {
  for (ibv_device* const device : devices_named(name)) {
    const LockedObjects objects;
    if (std::exchange(objects->devices.at(device).failed, true)) continue;
    announce(*objects, device, IBV_EVENT_PORT_ERR);
    stop_queue_pairs(*objects, device);
  }
}

void remove_device(const std::string& name) {
  const std::set<ibv_device*> devices = devices_named(name);
  const LockedIdentifiers identifiers;
  for (ibv_device* const device : devices) {
    remove_contexts(device);
    remove_identifiers(*identifiers, device);
  }
}

void restore_device(const std::string& name) {
  for (ibv_device* const device : devices_named(name)) {
    const LockedObjects objects;
    Device& state = objects->devices.at(device);
    if (state.failed) announce(*objects, device, IBV_EVENT_PORT_ACTIVE);
    state.failed = state.removed = false;
  }
}

}  // namespace rocket::cards
