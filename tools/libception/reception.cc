// The `reception` command: Libception's daemon.

#include "libception/reception.h"

#include "cli/cli.h"
#include "cli/stop_signal.h"
#include "libception/control.h"
#include "rocketnet/log.h"

int main(int argc, char** argv) {
  namespace cli = rocket::cli;
  using namespace rocketnet;

  libception::Door door{.socket = libception::default_socket()};
  libception::Options options;
  Settings settings{
      {"socket", "PATH", "Where to listen (default $LIBCEPTION_SOCKET, or /run/libception/socket)",
       into(door.socket, parse_text)},
      {"group", "NAME", "Serve only this group's members (default every user)",
       into(door.group, parse_text)}};
  add_settings(settings, options);

  const auto serve = [&]() -> Result<void> {
    const cli::StopSignal stop;
    Worker worker({.wait = WaitPolicy::kSleep});
    const libception::Reception reception(worker, door, options);
    log(LogLevel::kInfo, "listening on " + door.socket);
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
