#include "doctor/host.h"

#include <fmt/core.h>
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>

#include "base/text.h"

namespace rocketnet {
namespace internal {
namespace {

/// Below this, one message of the largest size cannot be pinned.
constexpr std::uint64_t kMinLockedBytes = 128 * kMiB;
constexpr std::uint64_t kRecommendedDescriptors = 16384;
constexpr std::uint64_t kDefaultMappings = 65530;

using Findings = std::vector<Finding>;

bool may_lock_any_amount() {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3, .pid = 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  return ::syscall(SYS_capget, &header, sets.data()) == 0 &&
         (sets[0].effective & CAP_TO_MASK(CAP_IPC_LOCK)) != 0;
}

void diagnose_gids(const std::string& subject, const PortInfo& port, Findings& findings) {
  for (const GidInfo& gid : port.gids) {
    const char* const kind = !port.ethernet ? "InfiniBand" : gid.roce_v2 ? "RoCE v2" : "RoCE v1";
    findings.push_back({Verdict::kOk, fmt::format("{} GID {}", subject, gid.index),
                        fmt::format("{}{}{}, {}", gid.address, gid.netdev.empty() ? "" : " on ",
                                    gid.netdev, kind)});
  }
  const auto routable = [](const GidInfo& gid) { return gid.roce_v2 && !gid.link_local; };
  if (port.ethernet && std::none_of(port.gids.begin(), port.gids.end(), routable)) {
    findings.push_back({Verdict::kWarning, subject + " GIDs",
                        "none is routable RoCE v2, so connections across a router will time out",
                        "give the port's network interface an IP address"});
  }
}

std::string describe(const DeviceInfo& device) {
  const char* const vendor = device.vendor == kMellanox   ? "Mellanox "
                             : device.vendor == kIntel    ? "Intel "
                             : device.vendor == kBroadcom ? "Broadcom "
                                                          : "";
  return fmt::format(
      "{}{:04x}:{:04x}, {}, firmware {}, {}, up to {} queue pairs", vendor, device.vendor,
      device.part, device.driver.empty() ? "in software" : "driver " + device.driver,
      printable(device.firmware),
      device.numa_node ? fmt::format("NUMA node {}", *device.numa_node) : "no NUMA node",
      device.max_queue_pairs);
}

void diagnose_device(const DeviceInfo& device, Findings& findings) {
  if (device.unusable) {
    findings.push_back({Verdict::kProblem, device.name, std::string(device.unusable->message()),
                        "let this user open /dev/infiniband/uverbs*; in Docker, add "
                        "--device /dev/infiniband"});
    return;
  }
  findings.push_back({Verdict::kOk, device.name, describe(device)});
  if (device.unsupported) {
    findings.push_back({Verdict::kWarning, device.name + " protocol",
                        std::string(device.unsupported->message()),
                        device.vendor == kIntel
                            ? "devlink dev param set pci/ADDRESS name enable_iwarp value false "
                              "cmode runtime, and then the same with enable_roce and true"
                            : "use another card, or tcp://"});
    return;
  }
  for (const Quirks::Note& quirk : device.quirks) {
    findings.push_back(
        {Verdict::kOk, device.name + " quirk", quirk.fault + ", so " + quirk.response});
  }
  if (!device.atomics) {
    findings.push_back({Verdict::kWarning, device.name + " atomics",
                        "the card has no working compare-and-swap and fetch-and-add, so a Nessie "
                        "node does its clients' writes",
                        "for programs of your own that need them, use another card or tcp://"});
  }
  for (const PortInfo& port : device.ports) {
    const std::string subject = fmt::format("{} port {}", device.name, port.number);
    if (!port.active) {
      findings.push_back({Verdict::kWarning, subject, "not active: " + port.state,
                          port.ethernet ? "check the cable, and bring its network interface up"
                                        : "check the cable, and that a subnet manager is running"});
      continue;
    }
    findings.push_back({Verdict::kOk, subject,
                        fmt::format("active, {}, MTU {}", port.ethernet ? "Ethernet" : "InfiniBand",
                                    port.mtu_bytes)});
    diagnose_gids(subject, port, findings);
  }
}

void diagnose_rdma(const HostInfo& info, Findings& findings) {
  if (info.rdma.left_out) {
    findings.push_back({Verdict::kWarning, "RDMA", "left out of this build",
                        "for rdma://, build with -DROCKET_WITH_RDMA=ON"});
    return;
  }
  const auto& release = info.rdma.library_release;
  findings.push_back({Verdict::kOk, "verbs library",
                      release ? fmt::format("rdma-core {}", *release)
                              : "of an unknown release, so the faults of all are allowed for"});
  const auto& devices = info.rdma.devices;
  for (const std::string& name : info.kernel_devices) {
    const auto same = [&](const DeviceInfo& device) { return device.name == name; };
    if (std::any_of(devices.begin(), devices.end(), same)) continue;
    findings.push_back({Verdict::kWarning, name,
                        "the kernel has this RDMA device, but the verbs library cannot use it",
                        "install ibverbs-providers and run modprobe ib_uverbs; in Docker, add "
                        "--device /dev/infiniband"});
  }
  if (devices.empty()) {
    findings.push_back({Verdict::kWarning, "RDMA devices", "none; shm:// and tcp:// need none",
                        "for rdma://, load the adapter's driver, or add Soft-RoCE with: "
                        "rdma link add rxe0 type rxe netdev INTERFACE"});
    return;
  }
  bool any_active = false;
  for (const DeviceInfo& device : devices) {
    diagnose_device(device, findings);
    any_active =
        any_active || (!device.unsupported && std::ranges::any_of(device.ports, &PortInfo::active));
  }
  if (!any_active) {
    findings.push_back({Verdict::kProblem, "RDMA ports",
                        "none is active on a card that can serve, so rdma:// cannot work",
                        "see the findings for each device and port"});
  }
  if (const auto& why = info.rdma.no_connection_manager) {
    findings.push_back({Verdict::kProblem, "RDMA connection manager", std::string(why->message()),
                        "run modprobe rdma_ucm; in Docker, add --device /dev/infiniband"});
  }
}

Finding diagnose_locked_memory(const HostInfo& info) {
  const char* const subject = "locked memory";
  if (!info.locked_bytes) return {Verdict::kOk, subject, "unlimited"};
  const std::string limit = "limited to " + format_size(*info.locked_bytes);
  if (info.rdma.devices.empty()) {
    return {Verdict::kOk, subject, limit + ", which matters only to RDMA"};
  }
  return {*info.locked_bytes < kMinLockedBytes ? Verdict::kProblem : Verdict::kWarning, subject,
          fmt::format("{}; RDMA pins every region and queue, and wants at least {}", limit,
                      format_size(kMinLockedBytes)),
          "ulimit -l unlimited, LimitMEMLOCK=infinity under systemd, or --ulimit memlock=-1 in "
          "Docker"};
}

Finding diagnose_count(const char* subject, std::uint64_t limit, std::uint64_t recommended,
                       const char* remedy) {
  if (limit >= recommended) return {Verdict::kOk, subject, fmt::format("up to {}", limit)};
  return {Verdict::kWarning, subject,
          fmt::format("up to {}, which a server with thousands of clients will exceed", limit),
          remedy};
}

}  // namespace

HostInfo query_host() {
  HostInfo info{.rdma = query_rdma()};
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator("/sys/class/infiniband", absent)) {
    info.kernel_devices.push_back(entry.path().filename());
  }
  rlimit limit{};
  if (::getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY &&
      !may_lock_any_amount()) {
    info.locked_bytes = limit.rlim_cur;
  }
  if (::getrlimit(RLIMIT_NOFILE, &limit) == 0) info.descriptors = limit.rlim_cur;
  if (std::uint64_t count = 0; std::ifstream("/proc/sys/vm/max_map_count") >> count) {
    info.mappings = count;
  }
  return info;
}

std::vector<Finding> diagnose(const HostInfo& info) {
  Findings findings;
  diagnose_rdma(info, findings);
  findings.push_back(diagnose_locked_memory(info));
  findings.push_back(diagnose_count(
      "descriptors", info.descriptors, kRecommendedDescriptors,
      "ulimit -n 65536, LimitNOFILE=65536 under systemd, or --ulimit nofile=65536 in Docker"));
  if (info.mappings) {
    findings.push_back(diagnose_count("memory mappings", *info.mappings, kDefaultMappings,
                                      "sysctl vm.max_map_count=262144"));
  }
  return findings;
}

}  // namespace internal

std::vector<Finding> examine_host() { return internal::diagnose(internal::query_host()); }

}  // namespace rocketnet
