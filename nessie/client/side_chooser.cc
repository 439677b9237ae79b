#include "client/side_chooser.h"

#include <algorithm>
#include <bit>

namespace nessie::internal {

SideChooser::SideChooser(bool one_sided, bool several_nodes) : one_sided_(one_sided) {
  for (std::size_t i = 0; i < selectors_.size(); ++i) {
    const std::size_t most_bytes = kKiB << 2 * (i % kSizes);
    const bool scans = static_cast<Work>(i / kSizes) == Work::kTableScan;
    // With several nodes, a value is often nearer to the client than its key's home is.
    const bool small = scans || most_bytes <= (several_nodes ? kLargeBytes / 4 : kLargeBytes);
    selectors_[i] = Selector(small && !one_sided ? Side::kNode : Side::kClient, one_sided);
  }
}

Choice SideChooser::choose(Work work, std::size_t bytes, Time now, std::uint64_t received) {
  // A stopped node takes only a dozen messages, and reads would then wait behind the next.
  constexpr unsigned kMaxOpenRequests = 4;
  node_is_silent_ = node_is_silent_ && received == received_;
  // A write that has been sent cannot be taken back, and made here instead.
  if (one_sided_ && work == Work::kWrite) return {};

  const std::size_t size =
      std::min<std::size_t>((std::bit_width(bytes / kKiB) + 1) / 2, kSizes - 1);
  const auto number = static_cast<std::uint8_t>(static_cast<std::size_t>(work) * kSizes + size);
  Selector& selector = selectors_[number];
  const Side side = selector.choose(now);
  if (side == Side::kClient || !one_sided_) return {side, number, now};
  if (node_is_silent_ || open_requests_ == kMaxOpenRequests) return {};
  ++open_requests_;
  return {side, number, now, now + selector.patience()};
}

void SideChooser::end_request(bool answered, std::uint64_t received) {
  --open_requests_;
  if (answered) return;
  node_is_silent_ = true;
  received_ = received;
}

}  // namespace nessie::internal
