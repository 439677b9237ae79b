#include "rbmq/native/starts.h"

#include <fmt/core.h>

#include "rocketnet/log.h"

namespace rbmq::internal::native {

Result<void> check_starts(const ConsumerEngine::Options& options, std::string_view topic,
                          std::size_t partitions) {
  std::size_t needed = 0;
  for (const std::uint32_t partition : options.partitions)
    needed = std::max(needed, std::size_t{partition} + 1);
  bool has_negative = options.from.kind == StartPosition::Kind::kOffset && options.from.value < 0;
  for (std::size_t partition = 0; partition < options.offsets.size(); ++partition) {
    if (options.offsets[partition] >= 0) needed = std::max(needed, partition + 1);
    has_negative = has_negative || options.offsets[partition] < -1;
  }
  if (has_negative) return fail(Errc::kInvalidArgument, "an offset cannot be negative");
  if (needed <= partitions) return {};
  return fail(Errc::kNotFound, fmt::format("the topic {} has no partition {}; it has {}",
                                           rocketnet::quote(topic), needed - 1, partitions));
}

StartPosition start_of(const ConsumerEngine::Options& options, std::uint32_t partition) {
  if (options.offsets.empty()) return options.from;
  if (partition >= options.offsets.size()) return StartPosition::earliest();
  const Offset offset = options.offsets[partition];
  return offset >= 0 ? StartPosition::at(offset) : options.from;
}

}  // namespace rbmq::internal::native
