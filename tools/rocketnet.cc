// The `rocketnet` command: checks a host or the path between two, and makes secrets and
// credentials.

#include <fmt/core.h>

#include "cli/cli.h"
#include "cli/findings.h"
#include "cli/secret_file.h"
#include "cli/stop_signal.h"
#include "rocketnet/address.h"
#include "rocketnet/doctor.h"
#include "rocketnet/log.h"
#include "rocketnet/reload.h"
#include "security/credential.h"
#include "security/keyring.h"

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

Setting secret_setting(NetworkOptions& network, const char* help) {
  return {"secret-file", "FILE", fmt::format("{} (default: $ROCKET_SECRET_FILE)", help),
          into(network.secret_file, parse_text)};
}

/// Throws `Exception` if there is none.
Secret needed_secret(const NetworkOptions& network) {
  Secret secret = must(Secret::of(network));
  if (!secret.empty()) return secret;
  throw Exception(Error(Errc::kInvalidArgument,
                        "name the secret's file, with --secret-file or ROCKET_SECRET_FILE"));
}

struct MakeCredential {
  NetworkOptions network;
  Terms terms;

  cli::Command command() {
    const auto name = [](std::string_view text) {
      return internal::check_name(text).map([&] { return std::string(text); });
    };
    const auto allow = [this](std::string_view text) {
      return parse_grants(text).map([this](const std::vector<Grant>& grants) {
        terms.grants.insert(terms.grants.end(), grants.begin(), grants.end());
      });
    };
    const auto expiry = [](std::string_view text) {
      return internal::parse_expiry(
          text, std::chrono::ceil<std::chrono::seconds>(std::chrono::system_clock::now()));
    };
    return {.name = "grant",
            .summary = "Print a credential, which a client uses in place of the secret",
            .examples = {"rocketnet grant --secret-file secret --name web --allow 'read:users:*'",
                         ("rocketnet grant --secret-file secret --name ops --allow 'all:*' "
                          "--expires 12h")},
            .settings = {secret_setting(network, "The servers' root secret"),
                         {"name", "NAME", "Whom it is for, as logged and as revoked",
                          into(terms.name, name)},
                         {"allow", "RIGHT:PATTERN",
                          "read, write, admin or all, on a name or a prefix with a last *; give it "
                          "once or more",
                          allow, true},
                         {"expires", "TIME",
                          "A span such as 90d, or UTC as in 2030-01-31T12:00:00Z (default: never)",
                          into(terms.expires, expiry)}},
            .run = [this] { return run(); }};
  }

  [[nodiscard]] Result<void> run() const {
    if (terms.name.empty()) {
      return fail(Errc::kInvalidArgument, "say whom it is for, as in --name billing");
    }
    const Secret secret = needed_secret(network);
    const std::string credential = must(secret.grant(terms));
    if (terms.grants.empty()) {
      log(LogLevel::kWarning, "with no --allow this has no rights; --allow 'all:*' gives them all");
    }
    if (const auto standing = secret.keys()->check_standing(Rights(terms)); !standing) {
      log(LogLevel::kWarning, standing.error().within("servers will refuse it").message());
    }
    return cli::print(credential + "\n");
  }
};

struct MakePassword {
  NetworkOptions network;
  bool user = false;

  cli::Command command() {
    return {.name = "password",
            .summary = "Print a secret's or credential's password, for Redis, Kafka and HTTP ports",
            .examples = {"rocketnet password --secret-file web.credential",
                         "rocketnet password --secret-file web.credential --user"},
            .settings = {secret_setting(network, "A credential, or the root secret"),
                         {"user", "", "Print the user name that Kafka's SCRAM needs with it",
                          into(user, parse_switch)}},
            .run = [this] {
              const std::string password = needed_secret(network).password();
              return cli::print(fmt::format("{}\n", user ? internal::user_of(password) : password));
            }};
  }
};

struct Inspect {
  NetworkOptions network;

  cli::Command command() {
    return {.name = "inspect",
            .summary = "Say what a secret's or credential's file holds, and show no key",
            .examples = {"rocketnet inspect --secret-file web.credential"},
            .settings = {secret_setting(network, "A credential, or the root secret")},
            .run = [this] { return run(); }};
  }

  [[nodiscard]] Result<void> run() const {
    const Secret secret = needed_secret(network);
    if (secret.rights().is_root()) {
      must(secret.require_root());
      std::string text = fmt::format("roots {}\n", secret.keys()->roots().size());
      for (const std::string& name : secret.keys()->revoked()) text += "revoked " + name + "\n";
      return cli::print(text);
    }
    const Terms terms = secret.rights().terms();
    std::string text = fmt::format("name {}\nexpires {}\n", terms.name,
                                   terms.expires ? internal::format_time(*terms.expires) : "never");
    for (const Grant& grant : terms.grants) {
      text += fmt::format("allow {}:{}\n", to_string(grant.right), grant.pattern);
    }
    return cli::print(text);
  }
};

}  // namespace

int main(int argc, char** argv) {
  Doctor doctor;
  Serve serve;
  MakeSecret secret;
  MakeCredential grant;
  MakePassword password;
  Inspect inspect;
  return cli::run({"rocketnet",
                   "Check hosts and networks, and make keys, for the Rocket suite",
                   {doctor.command(), serve.command(), secret.command(), grant.command(),
                    password.command(), inspect.command()}},
                  argc, argv);
}
