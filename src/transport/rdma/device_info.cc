#include "transport/rdma/device_info.h"

#include <arpa/inet.h>
#include <infiniband/verbs.h>
#include <net/if.h>
#include <rdma/rdma_cma.h>

#include <array>
#include <cstring>
#include <filesystem>
#include <memory>
#include <span>

#include "base/system.h"
#include "transport/rdma/verbs.h"

namespace rocketnet::internal {
namespace {

GidInfo describe(const ibv_gid_entry& entry) {
  in6_addr address{};
  std::memcpy(&address, entry.gid.raw, sizeof address);
  std::array<char, INET6_ADDRSTRLEN> text{};
  if (IN6_IS_ADDR_V4MAPPED(&address)) {
    ::inet_ntop(AF_INET, std::span(entry.gid.raw).last(4).data(), text.data(), text.size());
  } else {
    ::inet_ntop(AF_INET6, &address, text.data(), text.size());
  }
  std::array<char, IF_NAMESIZE> netdev{};
  ::if_indextoname(entry.ndev_ifindex, netdev.data());
  return {.index = entry.gid_index,
          .address = text.data(),
          .netdev = netdev.data(),
          .roce_v2 = entry.gid_type == IBV_GID_TYPE_ROCE_V2,
          .link_local = IN6_IS_ADDR_LINKLOCAL(&address)};
}

PortInfo query_port(ibv_context* context, std::uint8_t number) {
  ibv_port_attr attributes{};
  if (ibv_query_port(context, number, &attributes) != 0) {
    return {.number = number, .state = "unknown"};
  }
  PortInfo port{.number = number,
                .state = ibv_port_state_str(attributes.state),
                .active = attributes.state == IBV_PORT_ACTIVE,
                .ethernet = attributes.link_layer == IBV_LINK_LAYER_ETHERNET,
                .mtu_bytes = 128U << attributes.active_mtu};
  for (int index = 0; index < attributes.gid_tbl_len; ++index) {
    ibv_gid_entry entry{};
    if (ibv_query_gid_ex(context, number, index, &entry, 0) == 0) {
      port.gids.push_back(describe(entry));
    }
  }
  return port;
}

DeviceInfo query_device(ibv_device* device) {
  DeviceInfo info{.name = ibv_get_device_name(device)};
  const VerbsPtr<ibv_context, ibv_close_device> context(ibv_open_device(device));
  ibv_device_attr limits{};
  if (const int cause = context ? ibv_query_device(context.get(), &limits) : errno;
      !context || cause != 0) {
    info.unusable = system_error("cannot open the device", cause);
    return info;
  }
  if (const auto usable = check_protocol(protocol_of(*device)); !usable) {
    info.unsupported = usable.error();
  }
  info.vendor = limits.vendor_id;
  info.part = limits.vendor_part_id;
  std::error_code absent;  // A software device has no driver of this kind.
  info.driver = std::filesystem::read_symlink(
                    std::filesystem::path(device->ibdev_path) / "device/driver", absent)
                    .filename();
  info.firmware = limits.fw_ver;
  info.numa_node = numa_node_of(*device);
  Quirks quirks = quirks_of(identify(*device, limits));
  info.atomics = quirks.atomics;
  info.quirks = std::move(quirks.notes);
  info.max_queue_pairs = limits.max_qp;
  for (int number = 1; number <= limits.phys_port_cnt; ++number) {
    info.ports.push_back(query_port(context.get(), static_cast<std::uint8_t>(number)));
  }
  return info;
}

}  // namespace

RdmaInfo query_rdma() {
  RdmaInfo info{.library_release = library_release()};
  const CardList cards;
  for (ibv_device* device : cards.all()) info.devices.push_back(query_device(device));
  if (info.devices.empty()) return info;
  const std::unique_ptr<rdma_event_channel, void (*)(rdma_event_channel*)> channel(
      rdma_create_event_channel(), rdma_destroy_event_channel);
  if (!channel) info.no_connection_manager = system_error("cannot open /dev/infiniband/rdma_cm");
  return info;
}

}  // namespace rocketnet::internal
