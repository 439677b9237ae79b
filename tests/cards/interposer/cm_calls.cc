// The connection manager's calls on identifiers.

#include <algorithm>
#include <thread>

#include "cards/interposer/commands.h"
#include "cards/interposer/devices.h"
#include "cards/interposer/identifiers.h"
#include "cards/interposer/tally.h"

namespace rocket::cards {
namespace {

/// Whether this is the program's call, on an identifier that reports its events to a channel.
bool is_followed(rdma_cm_id* id) {
  return !InsideLibrary::now() && LockedIdentifiers()->known.contains(id);
}

/// Makes the real call, unless the identifier's device has been removed.
template <typename... Arguments>
int forward(int (*real)(rdma_cm_id*, Arguments...), rdma_cm_id* id,
            std::type_identity_t<Arguments>... arguments) {
  if (is_followed(id) && LockedIdentifiers()->known.at(id).removed) return minus_one_with(ENXIO);
  const InsideLibrary inside;
  return real(id, arguments...);
}

/// Finishes a call that may have bound `id` to a device.
int after_binding(rdma_cm_id* id, int result) {
  if (result != 0 || !is_followed(id)) return result;
  const LockedIdentifiers lock;
  if (id->verbs == nullptr) return 0;
  if (ibv_context* const current = current_context(id->verbs); current != id->verbs) {
    id->verbs = current;
  }
  return state_of(id->verbs->device).removed ? minus_one_with(ENODEV) : 0;
}

bool is_on_failed_device(const rdma_cm_id* id) {
  return id->verbs != nullptr && state_of(id->verbs->device).failed;
}

void note_queue_pair(rdma_cm_id* id, const rdma_conn_param* parameters) {
  if (id->qp == nullptr && parameters == nullptr) return;
  const std::uint32_t number = id->qp != nullptr ? id->qp->qp_num : parameters->qp_num;
  LockedIdentifiers()->known.at(id).qp_number = number;
  const LockedObjects objects;
  // The program may have made the pair in a context of its own.
  for (auto& [key, pair] : objects->queue_pairs) {
    if (key.first->device == id->verbs->device && key.second == number) pair.has_peer = true;
  }
}

/// Answers an attempt to connect that is not to reach the listener. Returns false for any other.
bool answer_connect(rdma_cm_id* id) {
  const LockedIdentifiers identifiers;
  if (identifiers->known.at(id).removed) return false;
  if (is_on_failed_device(id)) {
    identifiers->inject({.id = id, .event = RDMA_CM_EVENT_UNREACHABLE, .status = -ETIMEDOUT});
    return true;
  }
  if (!identifiers->rejected_connects.take()) return false;
  identifiers->inject(
      {.id = id, .event = RDMA_CM_EVENT_REJECTED, .status = identifiers->rejected_connects.reason});
  return true;
}

bool every_device_is_removed() {
  const LockedObjects objects;
  return !objects->devices.empty() &&
         std::all_of(objects->devices.begin(), objects->devices.end(),
                     [](const auto& entry) { return entry.second.removed; });
}

/// librdmacm waits for its own events in the same way.
void await_acknowledgements(const rdma_cm_id* id) {
  while (LockedIdentifiers()->has_unacknowledged(id)) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace

extern "C" {

rdma_event_channel* rdma_create_event_channel() {
  start();
  const InsideLibrary inside;
  return REAL(rdma_create_event_channel)();
}

ibv_context** rdma_get_devices(int* num_devices) {
  start();
  const InsideLibrary inside;
  ibv_context** const list = REAL(rdma_get_devices)(num_devices);
  if (list == nullptr) return nullptr;
  int kept = 0;
  for (ibv_context** next = list; *next != nullptr; ++next) {
    if (!state_of((*next)->device).removed) list[kept++] = current_context(*next);
  }
  list[kept] = nullptr;
  if (num_devices != nullptr) *num_devices = kept;
  return list;
}

void rdma_free_devices(ibv_context** list) {
  for (ibv_context** next = list; *next != nullptr; ++next) *next = original_context(*next);
  const InsideLibrary inside;
  REAL(rdma_free_devices)(list);
}

int rdma_create_id(rdma_event_channel* channel, rdma_cm_id** id, void* context,
                   rdma_port_space ps) {
  if (InsideLibrary::now()) return REAL(rdma_create_id)(channel, id, context, ps);
  start();
  if (every_device_is_removed()) return minus_one_with(ENODEV);
  const LockedIdentifiers identifiers;
  const int result = REAL(rdma_create_id)(channel, id, context, ps);
  if (result == 0 && channel != nullptr) identifiers->known[*id] = {};
  return result;
}

int rdma_destroy_id(rdma_cm_id* id) {
  if (is_followed(id)) {
    await_acknowledgements(id);
    LockedIdentifiers()->forget(id);
  }
  const InsideLibrary inside;
  return REAL(rdma_destroy_id)(id);
}

int rdma_migrate_id(rdma_cm_id* id, rdma_event_channel* channel) {
  const int result = forward(REAL(rdma_migrate_id), id, channel);
  if (result != 0 || !is_followed(id)) return result;
  await_acknowledgements(id);
  if (channel == nullptr) {
    LockedIdentifiers()->forget(id);
  } else {
    LockedIdentifiers()->follow(id);
  }
  return 0;
}

int rdma_bind_addr(rdma_cm_id* id, sockaddr* address) {
  return after_binding(id, forward(REAL(rdma_bind_addr), id, address));
}

int rdma_resolve_addr(rdma_cm_id* id, sockaddr* src_addr, sockaddr* dst_addr, int timeout_ms) {
  return forward(REAL(rdma_resolve_addr), id, src_addr, dst_addr, timeout_ms);
}

int rdma_resolve_route(rdma_cm_id* id, int timeout_ms) {
  return forward(REAL(rdma_resolve_route), id, timeout_ms);
}

int rdma_listen(rdma_cm_id* id, int backlog) {
  const int result = after_binding(id, forward(REAL(rdma_listen), id, backlog));
  if (result == 0 && is_followed(id)) LockedIdentifiers()->known.at(id).listens = true;
  return result;
}

int rdma_connect(rdma_cm_id* id, rdma_conn_param* conn_param) {
  if (is_followed(id)) {
    if (answer_connect(id)) return 0;
    note_queue_pair(id, conn_param);
  }
  return forward(REAL(rdma_connect), id, conn_param);
}

int rdma_accept(rdma_cm_id* id, rdma_conn_param* conn_param) {
  if (is_followed(id)) {
    if (is_on_failed_device(id)) return minus_one_with(ENETDOWN);
    note_queue_pair(id, conn_param);
  }
  return forward(REAL(rdma_accept), id, conn_param);
}

int rdma_reject(rdma_cm_id* id, const void* data, std::uint8_t private_data_len) {
  return forward(REAL(rdma_reject), id, data, private_data_len);
}

int rdma_establish(rdma_cm_id* id) { return forward(REAL(rdma_establish), id); }

int rdma_disconnect(rdma_cm_id* id) { return forward(REAL(rdma_disconnect), id); }

int rdma_init_qp_attr(rdma_cm_id* id, ibv_qp_attr* qp_attr, int* mask) {
  return forward(REAL(rdma_init_qp_attr), id, qp_attr, mask);
}

int rdma_set_option(rdma_cm_id* id, int level, int name, void* optval, std::size_t optlen) {
  return forward(REAL(rdma_set_option), id, level, name, optval, optlen);
}

int rdma_notify(rdma_cm_id* id, ibv_event_type event) {
  count(&Counters::notifies);
  return forward(REAL(rdma_notify), id, event);
}

int rdma_set_local_ece(rdma_cm_id* id, ibv_ece* ece) {
  count(&Counters::local_ece_sets);
  return REAL(rdma_set_local_ece)(id, ece);
}

int rdma_get_remote_ece(rdma_cm_id* id, ibv_ece* ece) {
  count(&Counters::remote_ece_gets);
  return REAL(rdma_get_remote_ece)(id, ece);
}

}  // extern "C"
}  // namespace rocket::cards
