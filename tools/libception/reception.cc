// The `reception` command: Libception's daemon.

#include "libception/reception.h"

#include <set>

#include "cli/cli.h"
#include "cli/stop_signal.h"
#include "libception/control.h"
#include "rocketnet/log.h"

namespace {

using namespace rocketnet;

/// Returns the metrics' source. It calls Reception as any client would, so the threads share
/// nothing.
MetricsSource watcher_of(const std::string& socket, const std::vector<std::string>& paths) {
  return {.collect =
              [socket, folders = std::set(paths.begin(), paths.end())](Metrics& metrics) {
                for (const std::string& folder : folders) {
                  metrics.gauge("reception_path_info", "A folder given to --path", 1,
                                {{"path", folder}});
                }
                return libception::read_stats(socket).map(
                    [&](const libception::Stats& stats) { add_metrics(metrics, stats); });
              },
          .check_health = [socket] { return libception::check_health(socket); }};
}

/// Refuses an empty group, so an unset variable in `--group "$GROUP"` cannot admit every user.
Result<std::string> parse_group(std::string_view text) {
  if (!text.empty()) return std::string(text);
  return fail(Errc::kInvalidArgument, "name a group, or leave this out to serve every user");
}

}  // namespace

int main(int argc, char** argv) {
  namespace cli = rocket::cli;

  libception::SocketOptions socket_options{.socket = libception::default_socket()};
  libception::Options options;
  std::string metrics_address;
  NetworkOptions network;
  Settings settings{
      {"socket", "PATH", "Where to listen (default $LIBCEPTION_SOCKET, or /run/libception/socket)",
       into(socket_options.socket, parse_text)},
      {"group", "NAME", "Serve only this group's members (default every user)",
       into(socket_options.group, parse_group)}};
  add_settings(settings, options);
  settings.push_back(metrics_setting(metrics_address));
  add_port_settings(settings, network);

  const auto serve = [&]() -> Result<void> {
    const cli::StopSignal stop;
    Worker worker({.wait = WaitPolicy::kSleep});
    const libception::Reception reception(worker, socket_options, options);
    const MetricsServer metrics = must(MetricsServer::start(
        metrics_address, network, watcher_of(socket_options.socket, options.paths)));
    log(LogLevel::kInfo, "listening on " + socket_options.socket);
    stop.serve(worker);
    return {};
  };
  const char* const summary = "Order and widen the disk reads of programs that have the shim";
  return cli::run({"reception",
                   summary,
                   {{.summary = summary,
                     .examples = {"reception", "reception --group www-data --path /srv/video",
                                  "reception --socket /tmp/trial/socket --mode observe"},
                     .settings = std::move(settings),
                     .run = serve}}},
                  argc, argv);
}
