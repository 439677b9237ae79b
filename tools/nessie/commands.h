#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cli/cli.h"
#include "nessie/client.h"
#include "rocketnet/metrics.h"

namespace nessie::tool {

namespace cli = rocket::cli;

// Each command owns what its settings fill.
[[nodiscard]] cli::Command serve_command();
[[nodiscard]] cli::Command gateway_command();
[[nodiscard]] cli::Command get_command();
[[nodiscard]] cli::Command put_command();
[[nodiscard]] cli::Command del_command();
[[nodiscard]] cli::Command range_command();
[[nodiscard]] cli::Command table_command();
[[nodiscard]] cli::Command dump_command();
[[nodiscard]] cli::Command restore_command();
[[nodiscard]] cli::Command move_command();
[[nodiscard]] cli::Command scheme_command();
[[nodiscard]] cli::Command accept_loss_command();
[[nodiscard]] cli::Command resize_command();
[[nodiscard]] cli::Command retire_command();
[[nodiscard]] cli::Command status_command();
[[nodiscard]] cli::Command check_command();

/// A table, or JSON.
[[nodiscard]] std::string describe(const std::vector<SchemeStatus>& schemes, bool json);
[[nodiscard]] Result<void> add_metrics(rocketnet::Metrics& metrics, const NodeStatus& node);

/// ADDR, which fills `addresses`.
[[nodiscard]] cli::Argument store_argument(std::string& addresses);

/// `--table`, which fills `name`.
[[nodiscard]] rocketnet::Setting table_setting(std::optional<std::string>& name);

/// Completes a command that is a store's client: it takes ADDR first and a client's settings last,
/// connects, and runs `action`.
[[nodiscard]] cli::Command as_client(cli::Command command,
                                     std::function<Result<void>(Client&)> action);

}  // namespace nessie::tool
