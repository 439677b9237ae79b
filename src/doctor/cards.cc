// Runs the self-test on each of this host's RDMA cards.

#include <fmt/core.h>

#include <algorithm>
#include <thread>

#include "base/ip.h"
#include "base/random.h"
#include "base/thread.h"
#include "rocketnet/doctor.h"
#include "transport/rdma/device_info.h"

namespace rocketnet {
namespace {

/// Nothing if no card that can serve has the address.
std::vector<Finding> examine_card_at(const std::string& host, NetworkOptions network) {
  // With the cards that it is given, the large transfers are striped over them.
  if (std::ranges::count(network.rdma.cards, host) == 0) network.rdma.cards.clear();
  Worker worker;
  TrialServer server(worker);
  const auto address = server.listen(to_string({"rdma", host, 0}), {network});
  if (!address && address.error().code() == Errc::kUnsupported) return {};
  if (!address) return {{Verdict::kProblem, "listener", std::string(address.error().message())}};
  const std::jthread serving([&worker](const std::stop_token& stop) {
    const std::stop_callback wake(stop, [&worker] { worker.wake(); });
    while (!stop.stop_requested()) worker.poll(std::chrono::seconds(1));
  });
  return examine_peer(*address, {network});
}

bool has_usable_port() {
  return std::ranges::any_of(internal::query_rdma().devices, [](const internal::DeviceInfo& card) {
    return !card.unsupported && std::ranges::any_of(card.ports, &internal::PortInfo::active);
  });
}

}  // namespace

std::vector<Finding> examine_cards(const NetworkOptions& network) {
  // Each listener is on the network while it lasts, so it has a secret that nobody else knows.
  NetworkOptions own = network;
  own.secret = fmt::format("{:016x}{:016x}", internal::entropy(), internal::entropy());
  own.secret_file.clear();
  std::vector<Finding> findings;
  if (!has_usable_port()) return findings;  // `examine_host` says why.
  for (const std::string& host : internal::interface_hosts()) {
    if (internal::is_loopback({"rdma", host, 0}) || host.starts_with("fe80:")) continue;
    const auto tried = internal::catch_errors([&] { return examine_card_at(host, own); });
    if (!tried) findings.push_back({Verdict::kProblem, host, std::string(tried.error().message())});
    for (Finding finding : tried.value_or(std::vector<Finding>())) {
      finding.subject.insert(0, host + " ");
      findings.push_back(std::move(finding));
    }
  }
  if (findings.empty()) {
    findings.push_back({Verdict::kProblem, "RDMA addresses",
                        "no active port has an IP address, so rdma:// cannot work",
                        "give one to the port's network interface; on InfiniBand, load ib_ipoib"});
  }
  return findings;
}

}  // namespace rocketnet
