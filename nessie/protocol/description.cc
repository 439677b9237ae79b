#include "protocol/description.h"

#include <algorithm>
#include <cctype>

#include "base/text.h"
#include "rocketnet/log.h"

namespace nessie::internal {
namespace {

bool plausible(const Description& description) {
  const NodeInfo& info = description.info;
  const Layout& layout = info.layout;
  return layout.index.plausible() && layout.blocks > 2 &&
         std::uint64_t{layout.blocks} + layout.spare_blocks <= 1U << kBlockBits &&
         info.grace_ns >= 0 && Duration(info.grace_ns) <= std::chrono::hours(1) &&
         (description.shard_map.write_policy == WritePolicy::kOwned ||
          info.number < description.shard_map.shards);
}

}  // namespace

std::string encode_description(const Description& description) {
  return std::string(text_of(encode(description.info))) + encode_shard_map(description.shard_map);
}

Result<Description> decode_description(Bytes bytes) {
  const auto info = take<NodeInfo>(bytes);
  if (std::optional<ShardMap> shard_map = decode_shard_map(bytes); info && shard_map) {
    Description description{*info, std::move(*shard_map)};
    if (plausible(description)) return description;
  }
  return fail(Errc::kProtocol, "the peer is not a Nessie node; check the address");
}

Result<void> check_store_name(std::string_view name) {
  const auto plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.';
  };
  if (!name.empty() && name.size() <= kMaxStoreNameBytes && std::ranges::all_of(name, plain)) {
    return {};
  }
  return fail(Errc::kInvalidArgument, "--store takes 1 to " + std::to_string(kMaxStoreNameBytes) +
                                          " letters, digits, '-', '_' and '.', not " +
                                          rocketnet::quote(name));
}

std::string local_endpoint_address(std::uint64_t incarnation) {
  return "shm://nessie-" + std::to_string(incarnation);
}

std::string join_list(const std::vector<std::string>& items) {
  std::string text;
  for (const std::string& item : items) text.append(text.empty() ? "" : ",").append(item);
  return text;
}

}  // namespace nessie::internal
