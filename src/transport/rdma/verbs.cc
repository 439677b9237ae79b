#include "transport/rdma/verbs.h"

#include <fmt/core.h>
#include <link.h>
#include <sys/resource.h>

#include <array>
#include <climits>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "base/fork.h"
#include "base/system.h"
#include "base/text.h"
#include "rocketnet/log.h"
#include "rocketnet/units.h"

namespace rocketnet::internal {

bool is_destroyed(const void* object, int status) {
  if (status == 0) return true;
  const int cause = status < 0 ? errno : status;
  never_destroy({std::shared_ptr<void>(), object});  // The library has not freed it.
  if (cause == EIO) return true;                     // A card that has been removed says EIO.
  log(LogLevel::kWarning, system_error("an RDMA card keeps some memory for good", cause).message());
  return false;
}

CardProtocol protocol_of(const ibv_device& card) {
  if (card.transport_type == IBV_TRANSPORT_IB) return CardProtocol::kInfiniBandOrRoce;
  return card.transport_type == IBV_TRANSPORT_IWARP ? CardProtocol::kIwarp : CardProtocol::kOther;
}

CardIdentity identify(const ibv_device& card, const ibv_device_attr& limits) {
  return {.protocol = protocol_of(card),
          .vendor = limits.vendor_id,
          .reports_atomics = limits.atomic_cap != IBV_ATOMIC_NONE,
          .library_release = library_release()};
}

/// No call reports it, but the library's file is named for it: libibverbs.so.1.14.44.0.
std::optional<unsigned> library_release() {
  std::array<char, PATH_MAX> real_path{};
  const auto find_library = [](dl_phdr_info* library, std::size_t, void* into) -> int {
    const bool found =
        std::filesystem::path(library->dlpi_name).filename().string().starts_with("libibverbs.so");
    return found && ::realpath(library->dlpi_name, static_cast<char*>(into)) != nullptr ? 1 : 0;
  };
  if (::dl_iterate_phdr(find_library, real_path.data()) == 0) return std::nullopt;
  std::string name = std::filesystem::path(real_path.data()).filename();
  std::ranges::replace(name, '.', ',');
  const std::vector<std::string> parts = split_list(name);
  constexpr std::size_t kReleasePart = 4;
  if (parts.size() <= kReleasePart) return std::nullopt;
  const auto release = parse_count(parts[kReleasePart]);
  return release ? std::optional(static_cast<unsigned>(*release)) : std::nullopt;
}

std::optional<unsigned> numa_node_of(const ibv_device& card) {
  int node = -1;  // The kernel says the same where the card is near no node.
  std::ifstream file(std::filesystem::path(card.ibdev_path) / "device/numa_node");
  return file >> node && node >= 0 ? std::optional(static_cast<unsigned>(node)) : std::nullopt;
}

Error verbs_error(std::string_view what, int cause) {
  if (cause == EIO || cause == ENXIO) {
    return {Errc::kPeerLost, fmt::format("{}: the RDMA card has been reset or removed", what)};
  }
  rlimit limit{};
  if ((cause != ENOMEM && cause != EPERM) || ::getrlimit(RLIMIT_MEMLOCK, &limit) != 0 ||
      limit.rlim_cur == RLIM_INFINITY) {
    return system_error(what, cause);
  }
  return {Errc::kNoMemory,
          fmt::format("{}: the locked-memory limit is {}; raise it with ulimit -l unlimited, "
                      "LimitMEMLOCK=infinity under systemd, or --ulimit memlock=-1 in Docker",
                      what, format_size(limit.rlim_cur))};
}

}  // namespace rocketnet::internal
