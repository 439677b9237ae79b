#include "cards/interposer/devices.h"

#include <algorithm>

#include "cards/interposer/commands.h"
#include "cards/interposer/data_path.h"
#include "cards/interposer/profile.h"

namespace rocket::cards {
namespace {

void describe(ibv_device& device, const Device& known) {
  device.node_type = known.real_node_type;
  device.transport_type = known.real_transport_type;
  if (has(kIwarp)) {
    device.node_type = IBV_NODE_RNIC;
    device.transport_type = IBV_TRANSPORT_IWARP;
  } else if (has(kEfa)) {
    device.node_type = IBV_NODE_UNSPECIFIED;
    device.transport_type = IBV_TRANSPORT_UNSPECIFIED;
  }
}

void describe(ibv_context& context, const Context& known) {
  context.num_comp_vectors = has(kSixteenVectors) ? 16 : known.real_vectors;
}

void describe(ibv_device_attr& limits) {
  if (card().vendor != 0) {
    limits.vendor_id = card().vendor;
    limits.vendor_part_id = card().part;
  }
  if (has(kNoAtomics)) limits.atomic_cap = IBV_ATOMIC_NONE;
  if (has(kNoSharedReceives)) limits.max_srq = limits.max_srq_wr = limits.max_srq_sge = 0;
}

int query_port(ibv_context* context, std::uint8_t port, ibv_port_attr* state, std::size_t size) {
  if (is_removed(context)) return error_number(EIO);
  const auto real = LockedObjects()->contexts.at(context).real_query_port;
  const int result = real(context, port, state, size);
  if (result != 0 || InsideLibrary::now()) return result;
  if (has(kSmallMtu)) state->active_mtu = IBV_MTU_512;
  if (has(kEfa)) state->link_layer = IBV_LINK_LAYER_UNSPECIFIED;
  if (state_of(context->device).failed) {
    constexpr std::uint8_t kDisabled = 3;
    state->state = IBV_PORT_DOWN;
    state->phys_state = kDisabled;
  }
  return 0;
}

int query_device_ex(ibv_context* context, const ibv_query_device_ex_input* input,
                    ibv_device_attr_ex* limits, std::size_t size) {
  if (is_removed(context)) return error_number(EIO);
  const auto real = LockedObjects()->contexts.at(context).real_query_device_ex;
  const int result = real(context, input, limits, size);
  if (result == 0) describe(limits->orig_attr);
  return result;
}

/// Replaces the pointers through which the inline functions of verbs.h reach the provider.
ibv_context* open_context(Objects& objects, ibv_device* device) {
  ibv_context* const context = REAL(ibv_open_device)(device);
  if (context == nullptr) return nullptr;
  verbs_context* const extended = verbs_get_ctx(context);
  Context& known = objects.contexts[context];
  known.real_ops = context->ops;
  known.real_query_port = std::exchange(extended->query_port, query_port);
  known.real_query_device_ex = std::exchange(extended->query_device_ex, query_device_ex);
  known.real_vectors = context->num_comp_vectors;
  known.removed = objects.devices.at(device).removed;
  context->ops.post_send = post_send;
  context->ops.post_recv = post_recv;
  context->ops.post_srq_recv = post_srq_recv;
  context->ops.poll_cq = poll_cq;
  context->ops.req_notify_cq = req_notify_cq;
  describe(*context, known);
  return context;
}

}  // namespace

void apply_profiles() {
  const LockedObjects objects;
  for (const auto& [device, known] : objects->devices) describe(*device, known);
  for (const auto& [context, known] : objects->contexts) describe(*context, known);
}

ibv_context* current_context(ibv_context* context) {
  const LockedObjects objects;
  if (objects->devices.at(context->device).removed) return context;
  while (objects->contexts.at(context).removed) {
    ibv_context*& successor = objects->contexts.at(context).successor;
    if (successor == nullptr) successor = open_context(*objects, context->device);
    if (successor == nullptr) die("cannot open a restored device again");
    context = successor;
  }
  return context;
}

ibv_context* original_context(ibv_context* context) {
  const LockedObjects objects;
  for (;;) {
    const auto earlier =
        std::find_if(objects->contexts.begin(), objects->contexts.end(),
                     [&](const auto& entry) { return entry.second.successor == context; });
    if (earlier == objects->contexts.end()) return context;
    context = earlier->first;
  }
}

extern "C" {

ibv_device** ibv_get_device_list(int* num_devices) {
  start();
  ibv_device** const list = REAL(ibv_get_device_list)(num_devices);
  if (list == nullptr) return nullptr;
  const LockedObjects objects;
  int kept = 0;
  for (ibv_device** next = list; *next != nullptr; ++next) {
    ibv_device* const device = *next;
    const auto [entry, is_new] =
        objects->devices.try_emplace(device, Device{device->node_type, device->transport_type});
    if (is_new) describe(*device, entry->second);
    if (!entry->second.removed || InsideLibrary::now()) list[kept++] = device;
  }
  list[kept] = nullptr;
  if (num_devices != nullptr) *num_devices = kept;
  return list;
}

ibv_context* ibv_open_device(ibv_device* device) {
  const LockedObjects objects;
  if (objects->devices.at(device).removed && !InsideLibrary::now()) return null_with(ENODEV);
  return open_context(*objects, device);
}

int ibv_close_device(ibv_context* context) {
  LockedObjects()->contexts.erase(context);
  return REAL(ibv_close_device)(context);
}

int ibv_query_device(ibv_context* context, ibv_device_attr* device_attr) {
  if (is_removed(context)) return error_number(EIO);
  const int result = REAL(ibv_query_device)(context, device_attr);
  if (result == 0) describe(*device_attr);
  return result;
}

int ibv_query_gid(ibv_context* context, std::uint8_t port, int index, ibv_gid* gid) {
  if (is_removed(context)) return minus_one_with(EIO);
  return REAL(ibv_query_gid)(context, port, index, gid);
}

int _ibv_query_gid_ex(ibv_context* context, std::uint32_t port, std::uint32_t index,
                      ibv_gid_entry* entry, std::uint32_t flags, std::size_t size) {
  if (is_removed(context)) return error_number(EIO);
  return REAL(_ibv_query_gid_ex)(context, port, index, entry, flags, size);
}

}  // extern "C"
}  // namespace rocket::cards
