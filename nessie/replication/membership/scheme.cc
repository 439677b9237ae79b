#include "nessie/scheme.h"

#include <fmt/core.h>

#include "base/parsers.h"
#include "base/text.h"
#include "protocol/description.h"
#include "replication/membership/cluster_config.h"
#include "rocketnet/log.h"

namespace nessie {
namespace {

using internal::kMaxRoles;
using rocketnet::fail;

/// 0 unless `text` is a count of nodes.
std::uint8_t count_in(std::string_view text) {
  const std::uint64_t count = rocketnet::parse_count(text).value_or(0);
  return static_cast<std::uint8_t>(count <= kMaxRoles ? count : 0);
}

}  // namespace

Result<Scheme> parse_scheme(std::string_view text) {
  using rocketnet::internal::folded;
  const std::size_t colon = text.find(':');
  const std::string kind = folded(text.substr(0, colon));
  if (colon == std::string_view::npos) {
    if (kind == "none") return Scheme{};
  } else if (const std::string_view counts = text.substr(colon + 1); kind == "rep") {
    if (const std::uint8_t copies = count_in(counts); copies > 0) return Scheme::replicated(copies);
  } else if (const std::size_t comma = counts.find(',');
             kind == "srs" && comma != std::string_view::npos) {
    const std::uint8_t k = count_in(counts.substr(0, comma));
    const std::uint8_t m = count_in(counts.substr(comma + 1));
    if (k > 0 && m > 0) return Scheme::coded(k, m);
  }
  return fail(Errc::kInvalidArgument,
              fmt::format("{} is not a scheme; write none, rep:R or srs:K,M with counts from 1 to "
                          "{}, as in rep:3 or srs:3,2",
                          rocketnet::quote(text), kMaxRoles));
}

std::string to_string(Scheme scheme) {
  if (scheme.kind == Scheme::Kind::kNone) return "none";
  if (scheme.kind == Scheme::Kind::kReplicated) return fmt::format("rep:{}", scheme.extra + 1);
  return fmt::format("srs:{},{}", scheme.data, scheme.extra);
}

void add_settings(rocketnet::Settings& settings, ClusterOptions& options) {
  using rocketnet::into;
  using rocketnet::parse_text;
  settings.insert(
      settings.end(),
      {{"etcd", "URL,...", "Join the resilient store whose membership this etcd keeps",
        rocketnet::internal::append_urls(options.etcd), true},
       {"data-nodes", "S", "With --etcd: how many nodes are homes of keys",
        rocketnet::count_into(options.data_nodes, 1, kMaxRoles)},
       {"redundant-nodes", "D",
        "With --etcd: how many hold copies and parities; the rest are spares",
        rocketnet::count_into(options.redundant_nodes, 0, kMaxRoles - 1)},
       {"scheme", "SCHEME",
        "A new store's default scheme: none, rep:R or srs:K,M (default: survive D losses)",
        into(options.scheme, parse_scheme)},
       {"lease", "TIME", "How long a node may be silent before a spare replaces it (default 2s)",
        into(options.lease, rocketnet::parse_duration)},
       {"accept-loss", "",
        "After a failover, let keys that left no record read as absent, not lost",
        into(options.accept_loss, rocketnet::parse_switch)},
       {"store", "NAME", "Which of the stores in that etcd to join (default nessie)",
        into(options.name, parse_text)},
       {"etcd-ca", "FILE", "The authorities that vouch for an https:// etcd, in PEM",
        into(options.etcd_ca, parse_text)},
       {"etcd-cert", "FILE", "The certificate to show to etcd, in PEM",
        into(options.etcd_cert, parse_text)},
       {"etcd-key", "FILE", "Its private key, in PEM", into(options.etcd_key, parse_text)}});
}

}  // namespace nessie
