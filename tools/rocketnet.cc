// The `rocketnet` command: checks a host or the path between two, and makes secrets.

#include "cli/cli.h"
#include "cli/findings.h"
#include "cli/secret_file.h"
#include "cli/stop_signal.h"
#include "rocketnet/address.h"
#include "rocketnet/doctor.h"
#include "rocketnet/log.h"

namespace {

namespace cli = rocket::cli;
using namespace rocketnet;

struct Doctor {
  std::string address;
  bool json = false;
  ConnectOptions options;

  cli::Command command() {
    const auto checked = [](std::string_view text) {
      return parse_address(text).map([&](const auto&) { return std::string(text); });
    };
    Settings settings{{"json", "", "Report as JSON", into(json, parse_switch)}};
    add_settings(settings, options.network);
    return {.name = "doctor",
            .summary = "Check this host's RDMA cards and limits, and try them or a peer",
            .examples = {"rocketnet doctor", "rocketnet doctor shm://trial --json",
                         "rocketnet doctor rdma://192.0.2.1:7400 --secret-file secret"},
            .arguments = {{"ADDR", "A `rocketnet serve` to try every operation against",
                           into(address, checked), cli::Argument::Count::kOptional}},
            .settings = std::move(settings),
            .run = [this] { return run(); }};
  }

  [[nodiscard]] Result<void> run() const {
    std::vector<Finding> findings = examine_host();
    const std::vector<Finding> tried =
        address.empty() ? examine_cards(options.network) : examine_peer(address, options);
    findings.insert(findings.end(), tried.begin(), tried.end());
    return cli::print_findings(findings, json);
  }
};

struct Serve {
  std::vector<std::string> addresses;
  ListenOptions options;
  WorkerOptions worker_options;

  cli::Command command() {
    Settings settings{{"listen", "ADDR", "Where to listen; give it once or more",
                       cli::append_to(addresses), true}};
    add_settings(settings, options.network);
    add_settings(settings, worker_options);
    return {.name = "serve",
            .summary = "Be the peer that `rocketnet doctor ADDR` tries",
            .examples = {"rocketnet serve --listen shm://trial --listen tcp://127.0.0.1:7400",
                         "rocketnet serve --listen rdma://0.0.0.0:7400 --secret-file secret"},
            .settings = std::move(settings),
            .run = [this] { return run(); }};
  }

  [[nodiscard]] Result<void> run() const {
    if (addresses.empty()) {
      return fail(Errc::kInvalidArgument, "say where to listen, as in --listen shm://trial");
    }
    const cli::StopSignal stop;
    Worker worker(worker_options);
    TrialServer server(worker);
    for (const std::string& address : addresses) {
      log(LogLevel::kInfo, "listening on " + must(server.listen(address, options)));
    }
    stop.serve(worker);
    return {};
  }
};

struct MakeSecret {
  std::string path;
  std::string group;

  cli::Command command() {
    return {.name = "secret",
            .summary = "Make a file with a random secret, unless it has one already",
            .examples = {"rocketnet secret secret",
                         "rocketnet secret /etc/rocket/secret --group rocket"},
            .arguments = {{"FILE", "Where to keep it", into(path, parse_text)}},
            .settings = {{"group", "GROUP", "Let this group read a new file too",
                          into(group, parse_text)}},
            .run = [this] { return cli::ensure_secret_file(path, group); }};
  }
};

}  // namespace

int main(int argc, char** argv) {
  Doctor doctor;
  Serve serve;
  MakeSecret secret;
  return cli::run({"rocketnet",
                   "Check hosts and networks for the Rocket suite",
                   {doctor.command(), serve.command(), secret.command()}},
                  argc, argv);
}
