#include "cards/interposer/commands.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <iterator>
#include <sstream>
#include <vector>

#include "cards/interposer/devices.h"
#include "cards/interposer/faults.h"
#include "cards/interposer/identifiers.h"
#include "cards/interposer/profile.h"
#include "cards/interposer/tally.h"

namespace rocket::cards {
namespace {

/// About how long the kernel waits on RoCE before it sends a lost message again.
constexpr int kResendMs = 4600;

/// The words of a command. The first is its name.
class Words {
 public:
  explicit Words(const std::string& line) {
    std::istringstream stream(line);
    words_.assign(std::istream_iterator<std::string>(stream), {});
  }

  [[nodiscard]] std::size_t size() const { return words_.size(); }
  [[nodiscard]] std::string text(std::size_t at) const { return at < size() ? words_[at] : ""; }

  [[nodiscard]] int number(std::size_t at, int otherwise = 0) const {
    if (at >= size()) return otherwise;
    const char* const end = words_[at].data() + words_[at].size();
    int value = 0;
    const auto [stop, error] = std::from_chars(words_[at].data(), end, value);
    if (error != std::errc() || stop != end || value < 0) {
      throw std::invalid_argument("'" + words_[at] + "' is not a count");
    }
    return value;
  }

 private:
  std::vector<std::string> words_;
};

std::optional<rdma_cm_event_type> event_named(const std::string& name) {
  if (name == "any") return std::nullopt;
  for (int number = 0; number <= RDMA_CM_EVENT_TIMEWAIT_EXIT; ++number) {
    const auto type = static_cast<rdma_cm_event_type>(number);
    const std::string full = REAL(rdma_event_str)(type);
    if (full == name || full == "RDMA_CM_EVENT_" + name) return type;
  }
  throw std::invalid_argument("there is no event '" + name + "'; give 'any' or one like REJECTED");
}

void add_event_fault(const Words& words, std::optional<std::chrono::milliseconds> delay) {
  const EventFault fault{event_named(words.text(1)), static_cast<std::size_t>(words.number(2, 1)),
                         delay};
  if (fault.countdown == 0) throw std::invalid_argument("events are counted from 1");
  LockedIdentifiers()->event_faults.push_back(fault);
}

Rejections rejections_in(const Words& words) {
  return {.remaining = static_cast<std::size_t>(words.number(1)), .reason = words.number(2)};
}

void switch_profiles(const Words& words) {
  choose_profiles(words.text(1));
  apply_profiles();
}

void clear_faults(const Words&) {
  const LockedIdentifiers identifiers;
  identifiers->event_faults.clear();
  identifiers->rewritten_rejects = identifiers->rejected_connects = {};
  LockedObjects()->registrations_to_fail = 0;
  LockedObjects()->destroys_to_fail = 0;
}

void reset_counters(const Words&) {
  tally([](Counters& counters) {
    counters = {.registered_bytes = counters.registered_bytes,
                .receive_bytes = counters.receive_bytes};
  });
}

struct Command {
  const char* usage;  ///< Optional arguments are in brackets.
  void (*run)(const Words&);
};

constexpr Command kCommands[] = {
    {"profiles [LIST]", switch_profiles},
    {"counters", [](const Words&) {}},
    {"reset-counters", reset_counters},
    {"fail-registrations N",
     [](const Words& words) { LockedObjects()->registrations_to_fail = words.number(1); }},
    {"fail-destroys N",
     [](const Words& words) { LockedObjects()->destroys_to_fail = words.number(1); }},
    {"rewrite-rejects N REASON",
     [](const Words& words) { LockedIdentifiers()->rewritten_rejects = rejections_in(words); }},
    {"reject-connects N REASON",
     [](const Words& words) { LockedIdentifiers()->rejected_connects = rejections_in(words); }},
    {"drop-event TYPE [NTH]", [](const Words& words) { add_event_fault(words, std::nullopt); }},
    {"delay-event TYPE [NTH] [MS]",
     [](const Words& words) {
       add_event_fault(words, std::chrono::milliseconds(words.number(3, kResendMs)));
     }},
    {"clear-faults", clear_faults},
    {"change-address", [](const Words&) { change_address(); }},
    {"break-connections", [](const Words&) { break_connections(); }},
    {"fail-device DEVICE", [](const Words& words) { fail_device(words.text(1)); }},
    {"remove [DEVICE]", [](const Words& words) { remove_device(words.text(1)); }},
    {"restore [DEVICE]", [](const Words& words) { restore_device(words.text(1)); }},
};

void run_command(const std::string& line) {
  const Words words(line);
  std::string names;
  for (const Command& command : kCommands) {
    const std::string_view usage = command.usage;
    const std::string_view name = usage.substr(0, usage.find(' '));
    names.append(" ").append(name);
    if (name != words.text(0)) continue;
    const auto most = 1 + std::ranges::count(usage, ' ');
    const auto given = static_cast<std::ptrdiff_t>(words.size());
    if (given > most || given < most - std::ranges::count(usage, '[')) {
      throw std::invalid_argument(std::string("usage: ") + command.usage);
    }
    return command.run(words);
  }
  throw std::invalid_argument("there is no command '" + words.text(0) + "'; choose from" + names);
}

}  // namespace

void start() {
  static std::once_flag once;
  std::call_once(once, [] {
    try {
      if (const char* const list = std::getenv("ROCKET_CARD")) choose_profiles(list);
    } catch (const std::invalid_argument& wrong) {
      die(std::string("ROCKET_CARD: ") + wrong.what());
    }
    const char* const path = std::getenv("ROCKET_CARD_CONTROL");
    if (path != nullptr && *path != '\0') serve_commands(path);
  });
}

detail::Reply answer(const std::string& line) {
  detail::Reply reply{};
  try {
    run_command(line);
  } catch (const std::invalid_argument& wrong) {
    std::string_view(wrong.what()).copy(reply.error.data(), reply.error.size() - 1);
  }
  reply.thread = counters_of_thread;
  const std::lock_guard lock(counters_mutex);
  reply.process = counters_of_process;
  return reply;
}

extern "C" void rocket_cards_run(const char* line, detail::Reply* reply) {
  start();
  *reply = answer(line);
}

}  // namespace rocket::cards
