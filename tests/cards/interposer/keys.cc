#include "cards/interposer/keys.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <map>
#include <mutex>
#include <vector>

namespace rocket::cards {
namespace {

// An alias is this pattern around the number of a slot. Soft-RoCE's own keys are smaller.
constexpr std::uint32_t kAliasPattern = 0xc500'005a;
constexpr std::uint32_t kAliasMask = 0xff00'00ff;
constexpr std::uint32_t kSlots = 1U << 16;

struct KeyTable {
  std::atomic<std::uint32_t> next_slot;
  /// The owner's process id above the real key, which is 0 while the alias is free.
  std::array<std::atomic<std::uint64_t>, kSlots> slots;
};

struct FreedAliases {
  std::mutex mutex;
  std::map<ibv_device*, std::vector<std::uint32_t>> stacks;
};

KeyTable& key_table() {
  static KeyTable* const table = [] {
    const std::string path = "/dev/shm/rocket-cards-keys-" + std::to_string(::getuid());
    const int fd = ::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (fd < 0 || ::ftruncate(fd, sizeof(KeyTable)) != 0) die("cannot create " + path);
    void* const mapped =
        ::mmap(nullptr, sizeof(KeyTable), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    ::close(fd);
    if (mapped == MAP_FAILED) die("cannot map " + path);
    return static_cast<KeyTable*>(mapped);
  }();
  return *table;
}

FreedAliases& freed_aliases() {
  static auto* const freed = new FreedAliases;
  return *freed;
}

bool is_alias(std::uint32_t key) { return (key & kAliasMask) == kAliasPattern; }

std::atomic<std::uint64_t>& slot_of(std::uint32_t alias) {
  return key_table().slots[(alias >> 8) % kSlots];
}

std::uint64_t our_entry(std::uint32_t real_key) {
  return static_cast<std::uint64_t>(::getpid()) << 32 | real_key;
}

std::uint32_t claim_alias() {
  for (std::uint32_t tries = 0; tries < kSlots; ++tries) {
    const std::uint32_t alias = kAliasPattern | (key_table().next_slot++ % kSlots) << 8;
    std::uint64_t entry = slot_of(alias);
    const auto owner = static_cast<pid_t>(entry >> 32);
    const bool vacant = owner == 0 || (::kill(owner, 0) != 0 && errno == ESRCH);
    if (vacant && slot_of(alias).compare_exchange_strong(entry, our_entry(0))) return alias;
  }
  die("the table of remote keys is full");
}

}  // namespace

std::uint32_t issue_alias(ibv_device* device, std::uint32_t real_key) {
  const std::lock_guard lock(freed_aliases().mutex);
  std::vector<std::uint32_t>& stack = freed_aliases().stacks[device];
  if (stack.empty()) stack.push_back(claim_alias());
  const std::uint32_t alias = stack.back();
  stack.pop_back();
  slot_of(alias) = our_entry(real_key);
  return alias;
}

void free_alias(ibv_device* device, std::uint32_t key) {
  if (!is_alias(key)) return;
  const std::lock_guard lock(freed_aliases().mutex);
  slot_of(key) = our_entry(0);
  freed_aliases().stacks[device].push_back(key);
}

std::uint32_t real_key_of(std::uint32_t key) {
  if (!is_alias(key)) return key;
  const auto real_key = static_cast<std::uint32_t>(slot_of(key));
  return real_key == 0 ? key : real_key;
}

}  // namespace rocket::cards
