#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <string>

#include "sim/random.h"
#include "soak/footprint.h"
#include "support/process.h"

namespace rocket::soak {

using rocketnet::Clock;
using rocketnet::Duration;
using test::Arguments;

enum class Fate : std::uint8_t {
  kSpared,  ///< Lives through the whole run, and so must not grow.
  kKilled,  ///< Is killed again and again, and started anew each time.
};

/// The processes of one part of the soak. It reports what goes wrong as failures of the running
/// test: a process that ends unasked is one, which is how clients tell of a broken promise.
/// It belongs to one thread.
class Stage {
 public:
  Stage(std::string name, std::uint64_t seed, Duration length);

  /// Starts a process, and waits for it to log "listening on" or "ready".
  void add_server(const std::string& name, const Arguments& command_line, Fate fate);
  void add_client(const std::string& name, const Arguments& command_line, Fate fate);

  /// Servers are killed only while `allowance` is above 0, and at most that many together.
  void limit_server_kills(std::function<unsigned()> allowance);

  /// Kills and restarts until the time is up. Then all are running, and the spared are judged.
  void play();
  /// Fails unless `condition` comes to hold.
  void await(const std::string& what, const std::function<bool()>& condition);
  void kill_clients();

  /// A file name for this stage's use.
  [[nodiscard]] std::string path(std::string_view name) const { return folder_.path(name); }
  /// Adds a line to the summary.
  void note(const std::string& line);
  [[nodiscard]] const std::string& summary() const { return summary_; }

 private:
  struct Actor {
    std::string name;
    Arguments command_line;
    Fate fate;
    bool is_server;
    std::unique_ptr<test::Process> process{};
    Clock::time_point restart_at{};
    unsigned kills = 0;
    std::vector<Footprint> footprints{};
  };

  Duration up_to(Duration most);
  void strike();
  void kill(Actor& actor);
  void tick();
  void judge();

  const std::string name_;
  const Duration length_;
  sim::Random random_;
  test::TempDir folder_;
  std::deque<Actor> actors_;
  std::vector<Actor*> due_;  ///< Those not yet killed in this round.
  std::function<unsigned()> allowance_ = [] { return 1U; };
  unsigned failures_ = 0;
  std::string summary_;
};

// The parts.
void soak_nessie(Stage& stage);
void soak_resilient_nessie(Stage& stage);
void soak_rbmq(Stage& stage, Fate broker);
void soak_streams(Stage& stage);
void soak_libception(Stage& stage, Fate reception);

}  // namespace rocket::soak
