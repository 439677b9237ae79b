#pragma once

#include <functional>

#include "format/shard_map.h"
#include "nessie/rig.h"

/// Runs the `TEST_P`s of a `PolicyTest` under both write policies.
#define NESSIE_TEST_BOTH_POLICIES(Suite)                                \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::Values("direct", "owned"), \
                           [](const auto& policy) { return policy.param; })

namespace nessie::test {

class PolicyTest : public testing::TestWithParam<std::string> {};

/// A node in a process of its own, whose memory can be measured. It throws on failure.
class MeasuredNode {
 public:
  struct Options {
    std::size_t memory_bytes = 0;
    bool evict = false;
    std::string host_root{};  ///< Where it finds proc/meminfo.
    std::string scheme = "shm";
  };

  MeasuredNode(const std::string& policy, const Options& options);

  [[nodiscard]] Client connect(Mode mode = Mode::kAuto) const {
    return test::connect(address_, mode);
  }
  [[nodiscard]] Process& process() { return process_; }
  /// The pages of its regions, whoever has them mapped.
  [[nodiscard]] std::size_t region_bytes() const;
  /// Those and its private pages, but for a sanitizer's, which are never given back.
  [[nodiscard]] std::size_t footprint() const;

 private:
  Process process_;
  std::string address_;
};

/// Key number `number`, in 16 bytes.
[[nodiscard]] std::string numbered_key(std::uint64_t number);

/// Puts the keys from `first` up to `end` in batches, with values that start with their keys.
/// Returns the first that is refused, or `end`.
std::uint64_t put_keys(Client& client, std::uint64_t first, std::uint64_t end, std::size_t bytes);
/// Erases those before `end` that are `chosen`.
void erase_keys(Client& client, std::uint64_t end,
                const std::function<bool(std::uint64_t)>& chosen);
/// How many of every `step`th key from `first` up to `end` are there. Throws at a wrong value.
std::uint64_t count_keys(Client& client, std::uint64_t first, std::uint64_t end,
                         std::uint64_t step = 1);

}  // namespace nessie::test
