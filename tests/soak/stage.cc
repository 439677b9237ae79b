#include "soak/stage.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <thread>

namespace rocket::soak {
namespace {

using namespace std::chrono_literals;

constexpr Duration kTick = 50ms;
constexpr Duration kMaxCalm = 3s;
constexpr Duration kMaxAbsence = 1s;
constexpr int kFootprints = 60;
constexpr unsigned kMaxFailures = 5;

std::string last_words(test::Process& process) {
  constexpr std::size_t kShown = 1500;
  const std::string all = process.errors();
  return all.substr(all.size() - std::min(all.size(), kShown));
}

}  // namespace

Stage::Stage(std::string name, std::uint64_t seed, Duration length)
    : name_(std::move(name)), length_(length), random_(seed) {}

void Stage::add_server(const std::string& name, const Arguments& command_line, Fate fate) {
  actors_.push_back(
      {name, command_line, fate, true, std::make_unique<test::Process>(command_line)});
  actors_.back().process->await_line("listening on ");
}

void Stage::add_client(const std::string& name, const Arguments& command_line, Fate fate) {
  actors_.push_back(
      {name, command_line, fate, false, std::make_unique<test::Process>(command_line)});
  actors_.back().process->await_line("ready");
}

void Stage::limit_server_kills(std::function<unsigned()> allowance) {
  allowance_ = std::move(allowance);
}

void Stage::play() {
  const auto began = Clock::now();
  auto strike_at = began + up_to(kMaxCalm);
  auto measure_at = began;
  for (auto now = began; now < began + length_ && failures_ < kMaxFailures; now = Clock::now()) {
    tick();
    if (now >= measure_at) {
      for (Actor& actor : actors_) {
        if (actor.fate != Fate::kSpared || !actor.process) continue;
        actor.footprints.push_back(footprint_of(actor.process->id()));
      }
      measure_at = now + length_ / kFootprints;
    }
    if (now >= strike_at) {
      strike();
      strike_at = now + up_to(kMaxCalm);
    }
    std::this_thread::sleep_for(kTick);
  }
  for (Actor& actor : actors_) actor.restart_at = {};
  tick();
  judge();
}

Duration Stage::up_to(Duration most) {
  return Duration(random_.below(static_cast<std::uint64_t>(most.count())));
}

/// Victims are drawn in rounds, so that even a short run gets to most of them. Clients go round
/// again while the servers must wait.
void Stage::strike() {
  const bool are_all_servers = std::ranges::all_of(due_, &Actor::is_server);
  const unsigned allowed = allowance_();
  if (due_.empty() || (are_all_servers && allowed == 0)) {
    const bool servers_too = due_.empty();
    for (Actor& actor : actors_) {
      if (actor.fate == Fate::kKilled && (servers_too || !actor.is_server)) due_.push_back(&actor);
    }
  }
  const auto draw = [&](const auto& eligible) -> Actor* {
    std::vector<Actor*> pool;
    std::ranges::copy_if(due_, std::back_inserter(pool), eligible);
    if (pool.empty()) return nullptr;
    Actor* const victim = pool[random_.below(pool.size())];
    std::erase(due_, victim);
    kill(*victim);
    return victim;
  };
  const Actor* const first = draw([&](const Actor* one) { return !one->is_server || allowed > 0; });
  if (first != nullptr && first->is_server && allowed > 1 && random_.chance(0.5)) {
    draw([](const Actor* one) { return one->is_server; });
  }
}

void Stage::kill(Actor& actor) {
  if (!actor.process || !actor.process->running()) return;
  actor.process.reset();
  actor.restart_at = Clock::now() + up_to(kMaxAbsence);
  ++actor.kills;
}

void Stage::tick() {
  for (Actor& actor : actors_) {
    if (actor.process && !actor.process->running()) {
      ADD_FAILURE() << name_ << ": " << actor.name << " ended with status " << actor.process->wait()
                    << ":\n"
                    << last_words(*actor.process);
      ++failures_;
      actor.process.reset();
      actor.footprints.clear();
    }
    if (!actor.process && Clock::now() >= actor.restart_at && failures_ < kMaxFailures) {
      actor.process = std::make_unique<test::Process>(actor.command_line);
    }
  }
}

void Stage::judge() {
  for (const Actor& actor : actors_) {
    if (actor.fate == Fate::kKilled) {
      note(fmt::format("{:<24}killed {} times", actor.name, actor.kills));
    } else if (const auto growth = Growth::of(actor.footprints)) {
      note(fmt::format("{:<24}{}", actor.name, growth->text()));
      EXPECT_EQ(growth->excess(), "")
          << name_ << ": " << actor.name << " leaks: " << growth->text();
    } else {
      ADD_FAILURE() << name_ << ": " << actor.name << " did not live long enough to be judged";
    }
  }
}

void Stage::await(const std::string& what, const std::function<bool()>& condition) {
  for (const auto deadline = Clock::now() + test::kTimeout; failures_ < kMaxFailures;) {
    tick();
    if (condition()) return;
    if (Clock::now() > deadline) break;
    std::this_thread::sleep_for(kTick);
  }
  std::string logs;
  for (const Actor& actor : actors_) {
    if (actor.process) logs += fmt::format("--- {}\n{}", actor.name, last_words(*actor.process));
  }
  throw std::runtime_error(fmt::format("gave up waiting for {}\n{}", what, logs));
}

void Stage::kill_clients() {
  tick();
  for (Actor& actor : actors_) {
    if (actor.is_server) continue;
    actor.process.reset();
    actor.restart_at = Clock::time_point::max();
  }
}

void Stage::note(const std::string& line) { summary_ += "  " + line + "\n"; }

}  // namespace rocket::soak
