// `nessie status`, and the report on schemes that `nessie scheme describe` shares.

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <optional>
#include <thread>

#include "base/text.h"
#include "commands.h"
#include "metric_names.h"
#include "rocketnet/log.h"

namespace nessie::tool {
namespace {

using namespace rocketnet;
using Json = nlohmann::ordered_json;
using Cells = std::vector<std::string>;

/// Aligns the first `text_columns` to the left and the rest to the right. In a row that is shorter
/// than the first, the last cell is a remark that runs on.
std::string format_table(const std::vector<Cells>& rows, std::size_t text_columns) {
  std::vector<std::size_t> widths(rows.front().size());
  const auto aligned = [&](const Cells& row) { return row.size() - (row.size() < widths.size()); };
  for (const Cells& row : rows) {
    for (std::size_t i = 0; i < aligned(row); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string table;
  for (const Cells& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::string padding(i < aligned(row) ? widths[i] - row[i].size() : 0, ' ');
      table += (i == 0 ? "" : "  ") + (i < text_columns ? row[i] + padding : padding + row[i]);
    }
    table += '\n';
  }
  return table;
}

std::string dump(const Json& report) {
  return report.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

/// 0 in a store without etcd.
std::uint64_t epoch_of(const std::vector<NodeStatus>& nodes) {
  std::uint64_t epoch = 0;
  for (const NodeStatus& node : nodes) epoch = std::max(epoch, node.epoch);
  return epoch;
}

std::string progress_of(const NodeStatus& node) {
  std::uint64_t done = 0;
  std::uint64_t left = 0;
  for (const SchemeStatus& scheme : node.schemes) {
    done += scheme.restored_bytes;
    left += scheme.unrestored_bytes;
  }
  return left == 0 ? "" : fmt::format(" {}%", done * 100 / (done + left));
}

std::string node_table(const std::vector<NodeStatus>& nodes) {
  using rocketnet::internal::printable;
  const bool with_roles = epoch_of(nodes) != 0;
  std::vector<Cells> rows{{"node", "keys", "index full", "used", "memory", "sessions", "requests"}};
  if (with_roles) rows[0].insert(rows[0].begin() + 1, {"role", "state"});
  for (const NodeStatus& node : nodes) {
    Cells& row = rows.emplace_back(1, node.address.empty() ? "-" : printable(node.address));
    if (with_roles) {
      row.emplace_back(name_of(node.role));
      if (node.role != NodeRole::kSpare) row.back() += fmt::format(" {}", node.number);
    }
    const Result<NodeStatistics>& found = node.statistics;
    if (!found) {
      row.push_back(printable(found.error().message()));
      continue;
    }
    if (with_roles) row.push_back(fmt::format("{}{}", name_of(node.state), progress_of(node)));
    row.insert(row.end(), {std::to_string(found->keys),
                           fmt::format("{}%", (found->keys + found->table_keys) * 100 /
                                                  std::max(found->slots, 1UL)),
                           format_size(found->used_bytes), format_size(found->memory_bytes),
                           std::to_string(found->sessions), std::to_string(found->requests)});
  }
  return format_table(rows, with_roles ? 3 : 1);
}

/// Empty if no node has a part of any table.
std::string tables_table(const std::vector<NodeStatus>& nodes) {
  std::vector<Cells> rows{{"node", "keys in tables", "tree", "meganodes", "splits", "merges"}};
  for (const NodeStatus& node : nodes) {
    const Result<NodeStatistics>& found = node.statistics;
    if (!found || found->meganodes == 0) continue;
    rows.push_back({node.address.empty() ? "-" : rocketnet::internal::printable(node.address),
                    std::to_string(found->table_keys), format_size(found->tree_bytes),
                    std::to_string(found->meganodes), std::to_string(found->meganode_splits),
                    std::to_string(found->meganode_merges)});
  }
  return rows.size() > 1 ? "\n" + format_table(rows, 1) : "";
}

std::string scheme_table(const std::vector<SchemeStatus>& schemes) {
  std::vector<Cells> rows{
      {"scheme", "cost", "tolerance", "keys", "values", "redundancy", "to repair", "lost keys"}};
  for (const SchemeStatus& one : schemes) {
    rows.push_back({to_string(one.scheme) + (one.is_default ? " (default)" : ""),
                    fmt::format("{:.2f}x", one.scheme.storage_factor()),
                    fmt::format("{} of {}", one.tolerance, one.scheme.extra),
                    std::to_string(one.keys), format_size(one.value_bytes),
                    format_size(one.redundant_bytes), format_size(one.unrestored_bytes),
                    std::to_string(one.lost_keys)});
  }
  std::string table = format_table(rows, 1);
  for (const SchemeStatus& one : schemes) {
    if (one.wiped_homes == 0) continue;
    table += fmt::format(
        "{}: any keys at {} of the data nodes are gone; unknown keys there read as lost until "
        "`nessie accept-loss`\n",
        to_string(one.scheme), one.wiped_homes);
  }
  return table;
}

Json scheme_list(const std::vector<SchemeStatus>& schemes) {
  Json list = Json::array();
  for (const SchemeStatus& one : schemes) {
    Json& item = list.emplace_back();
    item["scheme"] = to_string(one.scheme);
    item["default"] = one.is_default;
    item["storage_factor"] = one.scheme.storage_factor();
    item["tolerance"] = one.tolerance;
    item["full_tolerance"] = one.scheme.extra;
    for (const auto& metric : kSchemeMetrics) item[metric.name] = one.*metric.field;
  }
  return list;
}

std::string as_tables(const std::string& store, const std::vector<NodeStatus>& nodes) {
  const std::string name = rocketnet::internal::printable(store);
  const std::string by_node = node_table(nodes) + tables_table(nodes);
  if (epoch_of(nodes) == 0) return fmt::format("{}\nstore {}\n", by_node, name);
  return fmt::format("{}\n{}\nstore {}, epoch {}\n", by_node, scheme_table(sum_schemes(nodes)),
                     name, epoch_of(nodes));
}

std::string as_json(const std::string& store, const std::vector<NodeStatus>& nodes) {
  const std::uint64_t epoch = epoch_of(nodes);
  Json report{{"store", store}};
  for (const NodeStatus& node : nodes) {
    Json& item = report["nodes"].emplace_back();
    item["address"] = node.address;
    item["up"] = node.statistics.has_value();
    if (epoch != 0) {
      item["role"] = name_of(node.role);
      item["number"] = node.number;
    }
    if (!node.statistics) {
      item["error"] = node.statistics.error().message();
      continue;
    }
    if (epoch != 0) item["state"] = name_of(node.state);
    for (const auto& metric : kNodeMetrics) item[metric.name] = (*node.statistics).*metric.field;
  }
  if (epoch != 0) {
    report["epoch"] = epoch;
    report["schemes"] = scheme_list(sum_schemes(nodes));
  }
  return dump(report);
}

/// Fails if a node is not ready, or a scheme survives fewer losses than it should. Both may pass.
Result<void> check_complete(const std::vector<NodeStatus>& nodes) {
  for (const NodeStatus& node : nodes) {
    if (!node.statistics) {
      const Error& why = node.statistics.error();
      return fail(Errc::kPeerLost,
                  node.address.empty() ? why.message() : why.within(node.address).message());
    }
    if (node.state == NodeState::kReady) continue;
    return fail(Errc::kWouldBlock, fmt::format("node {} is {}", node.address, name_of(node.state)));
  }
  for (const SchemeStatus& one : sum_schemes(nodes)) {
    if (one.tolerance == one.scheme.extra) continue;
    return fail(Errc::kWouldBlock,
                fmt::format("{} survives only {} of its {} losses", to_string(one.scheme),
                            one.tolerance, one.scheme.extra));
  }
  return {};
}

/// For nodes that are all up.
Result<void> check_nothing_lost(const std::vector<NodeStatus>& nodes) {
  std::uint64_t keys = 0;
  bool wiped = false;
  for (const NodeStatus& node : nodes) {
    keys += node.statistics->lost_keys;
    wiped = wiped || node.statistics->wiped != 0;
  }
  if (wiped) {
    return fail(Errc::kLost, "keys are lost; put back what you can, then run `nessie accept-loss`");
  }
  if (keys == 0) return {};
  return fail(Errc::kLost, fmt::format("{} of the keys are lost; put or erase them", keys));
}

struct StatusJob {
  std::string addresses;
  ClientOptions options;
  bool json = false;
  Duration wait{};

  [[nodiscard]] Result<void> run() const {
    constexpr std::chrono::milliseconds kRetryInterval(200);
    const auto deadline = deadline_after(wait);
    std::string reason;
    for (;; std::this_thread::sleep_for(kRetryInterval)) {
      // A new client each time, since the store may have been founded anew.
      Result<Client> client = Client::connect(addresses, options);
      const std::vector<NodeStatus> nodes = client ? client->status() : std::vector<NodeStatus>();
      const Result<void> complete = client ? check_complete(nodes) : fail(client.error());
      if (complete || !is_transient(complete.error()) || Clock::now() >= deadline) {
        if (client) must(cli::print((json ? as_json : as_tables)(client->store_name(), nodes)));
        return complete.and_then([&] { return check_nothing_lost(nodes); });
      }
      if (reason == complete.error().message()) continue;
      reason = complete.error().message();
      log(LogLevel::kInfo, "waiting: " + reason);
    }
  }

  static bool is_transient(const Error& error) {
    return error.code() != Errc::kInvalidArgument && error.code() != Errc::kDenied &&
           error.code() != Errc::kProtocol;
  }
};

}  // namespace

std::string describe(const std::vector<SchemeStatus>& schemes, bool json) {
  return json ? dump({{"schemes", scheme_list(schemes)}}) : scheme_table(schemes);
}

cli::Command status_command() {
  const auto job = std::make_shared<StatusJob>();
  Settings settings{
      {"json", "", "Report as JSON", into(job->json, parse_switch)},
      {"wait-ready", "TIME", "Wait this long for every node to be ready, and repair to end",
       into(job->wait, parse_duration)}};
  add_settings(settings, job->options);
  return {
      .name = "status",
      .summary = "Show what each node holds, and exit with 3 if anything is down, short or lost",
      .examples = {"nessie status shm://demo", "nessie status tcp://127.0.0.1:7500 --json",
                   "nessie status tcp://127.0.0.1:7500 --wait-ready 10m"},
      .arguments = {store_argument(job->addresses)},
      .settings = std::move(settings),
      .run = [job] { return job->run(); }};
}

}  // namespace nessie::tool
