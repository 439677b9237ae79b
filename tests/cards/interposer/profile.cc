#include "cards/interposer/profile.h"

#include <algorithm>
#include <atomic>
#include <list>
#include <mutex>
#include <sstream>
#include <stdexcept>
#include <string_view>
#include <thread>

namespace rocket::cards {
namespace {

struct Profile {
  std::string_view name;
  Card card;
};

constexpr unsigned kIntel = kOpenQueuePairs | kNoAtomics | kNoSharedReceives;

// The parts are an E810-C, a BCM57508, a ConnectX-6 and the second generation of EFA.
constexpr Profile kProfiles[] = {
    {"open-qp", {kOpenQueuePairs}},
    {"no-atomics", {kNoAtomics}},
    {"irdma-39", {kIntel | kImmediatesLookLikeWrites, 0x8086, 0x1592, 101, 39}},
    {"irdma-44", {kIntel | kImmediatesLookLikeSends, 0x8086, 0x1592, 101, 44}},
    {"bnxt-44", {kOpenQueuePairs | kWrongAddend, 0x14e4, 0x1750, 96, 44}},
    {"bnxt-48", {kOpenQueuePairs | kEmptyRequestsInherit | kCorruptInline, 0x14e4, 0x1750, 96, 48}},
    {"mlx5", {kReusedKeys | kSixteenVectors | kEce, 0x02c9, 0x101b}},
    {"iwarp", {kIwarp | kNoAtomics}},
    {"efa", {kEfa | kNoAtomics | kNoSharedReceives, 0x1d0f, 0xefa1}},
    // The faults of these two come from commands, which work under every profile.
    {"cm", {}},
    {"removal", {}},
    {"slow", {kSlow}},
    {"small-mtu", {kSmallMtu}},
};

constexpr Card kRealCard;
std::atomic<const Card*> chosen_card = &kRealCard;

const Card& profile_named(const std::string& name) {
  const auto* const found = std::find_if(std::begin(kProfiles), std::end(kProfiles),
                                         [&](const Profile& each) { return each.name == name; });
  if (found != std::end(kProfiles)) return found->card;
  std::string message = "there is no profile '" + name + "'; choose from";
  for (const Profile& profile : kProfiles) message.append(" ").append(profile.name);
  throw std::invalid_argument(message);
}

}  // namespace

const Card& card() { return *chosen_card.load(); }

void choose_profiles(const std::string& list) {
  Card sum;
  std::istringstream names(list);
  for (std::string name; std::getline(names, name, ',');) {
    if (name.empty()) continue;
    const Card& next = profile_named(name);
    const unsigned quirks = sum.quirks | next.quirks;
    if (next.vendor != 0) {
      if (sum.vendor != 0)
        throw std::invalid_argument("'" + list + "' names two vendors' profiles");
      sum = next;
    }
    sum.quirks = quirks;
  }
  // Earlier choices are kept, since another thread may still be reading one.
  static std::mutex mutex;
  static auto* const choices = new std::list<Card>;
  const std::lock_guard lock(mutex);
  chosen_card = &choices->emplace_back(sum);
}

void wait_for_firmware(std::size_t pinned_bytes) {
  if (!has(kSlow)) return;
  std::this_thread::sleep_for(std::chrono::microseconds(1000 + (pinned_bytes * 250'000 >> 30)));
}

}  // namespace rocket::cards
