// A node's statistics, for `nessie serve --metrics`.

#include "commands.h"
#include "metric_names.h"

namespace nessie::tool {
namespace {

using rocketnet::Metrics;

template <class Holder>
void add_metric(Metrics& metrics, const std::string& prefix, const NamedMetric<Holder>& metric,
                const Holder& holder, Metrics::Labels labels = {}) {
  const auto value = static_cast<double>(holder.*metric.field);
  if (metric.is_counter) {
    metrics.counter(prefix + metric.name + "_total", metric.help, value, labels);
  } else {
    metrics.gauge(prefix + metric.name, metric.help, value, labels);
  }
}

}  // namespace

Result<void> add_metrics(Metrics& metrics, const NodeStatus& node) {
  if (!node.statistics) return rocketnet::fail(node.statistics.error());
  for (const auto& metric : kNodeMetrics) add_metric(metrics, "nessie_", metric, *node.statistics);
  if (node.epoch == 0) return {};

  metrics.gauge("nessie_epoch", "Rises whenever one of the store's roles changes hands",
                static_cast<double>(node.epoch));
  for (const std::string_view role : kRoleNames) {
    metrics.gauge("nessie_role", "1 for the node's role", role == name_of(node.role) ? 1 : 0,
                  {{"role", role}});
  }
  for (const std::string_view state : kStateNames) {
    metrics.gauge("nessie_state", "1 for the node's state", state == name_of(node.state) ? 1 : 0,
                  {{"state", state}});
  }
  for (const SchemeStatus& scheme : node.schemes) {
    const std::string name = to_string(scheme.scheme);
    for (const auto& metric : kSchemeMetrics) {
      add_metric(metrics, "nessie_scheme_", metric, scheme, {{"scheme", name}});
    }
    if (node.role != NodeRole::kData) continue;
    metrics.gauge("nessie_scheme_tolerance", "Further lost nodes that this node's values survive",
                  scheme.tolerance, {{"scheme", name}});
  }
  return {};
}

}  // namespace nessie::tool
