#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "format/layout.h"
#include "format/shard_map.h"
#include "protocol/requests.h"

// What a node tells a caller about itself and its store.

namespace nessie::internal {

/// What a caller needs to use a shard's memory: the fixed part of a `Description`.
struct NodeInfo {
  std::uint64_t incarnation = 0;
  Layout layout;
  std::int64_t grace_ns = 0;
  rocketnet::RemoteRegion region;  ///< After a join.
  std::uint32_t owner = 0;         ///< After a join: what to sign leases with.
  std::uint8_t number = 0;         ///< The shard's.
  std::uint8_t evicts = 0;
  std::uint8_t has_local_endpoint = 0;
  std::uint8_t cpu_atomics = 0;
  std::uint64_t since = 0;  ///< In a store with etcd, the epoch in which it took its role.
  std::array<View, kMaxNodes> views{};
  /// For each peer, the first incarnation that may have had keys, or 0. A later one learns from
  /// this that it has lost them.
  std::array<std::uint64_t, kMaxNodes> first_incarnations{};
};

struct Description {
  NodeInfo info;
  ShardMap shard_map;
};

[[nodiscard]] std::string encode_description(const Description& description);
/// Errors: kProtocol.
[[nodiscard]] Result<Description> decode_description(Bytes bytes);

/// Sends a `DescribeRequest` or a `JoinRequest`. `client` must outlive the task.
/// Errors: those of `RpcClient::call`; kProtocol, which is all that an older node gives.
template <class Request>
Task<Result<Description>> request_description(RpcClient& client, WaitGroup& group,
                                              Request request) {
  std::string body;
  const Result<NoFields> reply = co_await client.call(group, request, &body);
  if (reply) co_return decode_description(bytes_of(body));
  if (client.open() || reply.error().code() != Errc::kProtocol) co_return fail(reply.error());
  co_return fail(reply.error().within(
      "the peer is an older version of Nessie, which must be upgraded, or not a node"));
}

/// Errors: kInvalidArgument.
[[nodiscard]] Result<void> check_store_name(std::string_view name);

/// The `shm://` address at which a node meets the clients on its own host.
[[nodiscard]] std::string local_endpoint_address(std::uint64_t incarnation);

/// `items` with commas between.
[[nodiscard]] std::string join_list(const std::vector<std::string>& items);
using rocketnet::internal::split_list;

}  // namespace nessie::internal
