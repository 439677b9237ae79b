// `nessie resize` and `nessie retire`.

#include <fmt/core.h>

#include "commands.h"
#include "rocketnet/log.h"

namespace nessie::tool {
namespace {

using namespace rocketnet;

/// Logs the progress at most once a second, until the change has ended.
Result<ResizeStatus> follow_resize(Client& client) {
  std::string last_line;
  Clock::time_point next_line_at{};
  return client.await_resize(Duration::max(), [&](const ResizeStatus& status) {
    const std::string line =
        status.waiting_for.empty()
            ? fmt::format("copied {} of {} keys", status.copied_keys, status.keys)
            : "waiting: " + status.waiting_for;
    if (line == last_line || Clock::now() < next_line_at) return;
    log(LogLevel::kInfo, line);
    last_line = line;
    next_line_at = Clock::now() + std::chrono::seconds(1);
  });
}

std::string data_nodes_text(unsigned count) {
  return fmt::format("the store has {} data node{}\n", count, count == 1 ? "" : "s");
}

Result<void> resize_store(Client& client, unsigned data_nodes) {
  if (data_nodes == 0) return fail(Errc::kInvalidArgument, "say how many, as in --data-nodes 5");
  must(client.resize(data_nodes));
  const ResizeStatus status = must(follow_resize(client));
  if (status.data_nodes == data_nodes) return cli::print(data_nodes_text(data_nodes));
  return fail(Errc::kExists, "another `nessie resize` has replaced this one");
}

Result<void> retire_node(Client& client, const std::string& address) {
  must(client.retire(address));
  const ResizeStatus status = must(follow_resize(client));
  for (const NodeStatus& node : client.status()) {
    if (node.address != address || node.role == NodeRole::kSpare) continue;
    return fail(Errc::kExists, "the node still has a role, since the change was cancelled");
  }
  return cli::print("the node is retired, and may be stopped; " +
                    data_nodes_text(status.data_nodes));
}

}  // namespace

cli::Command resize_command() {
  const auto data_nodes = std::make_shared<unsigned>();
  return as_client({.name = "resize",
                    .summary = "Change how many data nodes a store with etcd has, while it serves",
                    .examples = {"nessie resize tcp://127.0.0.1:7500 --data-nodes 5"},
                    .settings = {{"data-nodes", "S",
                                  "How many it is to have. The present number cancels a change",
                                  count_into(*data_nodes, 1, 64)}}},
                   [data_nodes](Client& client) { return resize_store(client, *data_nodes); });
}

cli::Command retire_command() {
  const auto node = std::make_shared<std::string>();
  return as_client({.name = "retire",
                    .summary = "Take a node out of a store with etcd, while the store serves",
                    .examples = {"nessie retire tcp://127.0.0.1:7500 tcp://127.0.0.1:7503"},
                    .arguments = {{"NODE", "Its address, as `nessie status` shows it",
                                   into(*node, parse_text)}}},
                   [node](Client& client) { return retire_node(client, *node); });
}

}  // namespace nessie::tool
