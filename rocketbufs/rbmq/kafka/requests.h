#pragma once

#include <algorithm>
#include <set>

#include "rbmq/kafka/admin_messages.h"
#include "rbmq/kafka/call.h"
#include "rbmq/kafka/group_messages.h"

// The requests that are served, and their handlers. `Call` says what a handler must do.

namespace rbmq::internal::kafka {

struct Route {
  static constexpr unsigned kBeforePassword = 1;
  /// It is read in place, and may begin while others of its kind are open.
  static constexpr unsigned kOverlaps = 2;
  /// Its response may be much longer than the request.
  static constexpr unsigned kLongReply = 4;

  [[nodiscard]] bool has(unsigned flag) const { return (flags & flag) != 0; }

  Api api;
  unsigned flags = 0;
  bool (*start)(Call&, Bytes frame) = nullptr;
};

[[nodiscard]] std::span<const Route> routes();
/// Null if no such request is served.
[[nodiscard]] const Route* find_route(std::int16_t key);
[[nodiscard]] List<ApiVersions::Entry> served_apis(Arena& arena);

/// The operations of Kafka's access control, as the bits by which a client is told what it may do.
namespace operations {
inline constexpr std::int32_t kRead = 1 << 3;
inline constexpr std::int32_t kWrite = 1 << 4;
inline constexpr std::int32_t kCreate = 1 << 5;
inline constexpr std::int32_t kDelete = 1 << 6;
inline constexpr std::int32_t kAlter = 1 << 7;
inline constexpr std::int32_t kDescribe = 1 << 8;
inline constexpr std::int32_t kClusterAction = 1 << 9;
inline constexpr std::int32_t kDescribeConfigs = 1 << 10;
inline constexpr std::int32_t kAlterConfigs = 1 << 11;
inline constexpr std::int32_t kIdempotentWrite = 1 << 12;
}  // namespace operations

/// Keeps the first of the items that have the same key. A short request could otherwise ask for a
/// long answer many times over.
template <class T, class KeyOf>
[[nodiscard]] List<T> without_repeats(List<T> items, KeyOf key_of) {
  std::set<std::invoke_result_t<KeyOf, const T&>> seen;
  std::size_t kept = 0;
  for (const T& item : items) {
    if (seen.insert(key_of(item)).second) items[kept++] = item;
  }
  items.truncate(kept);
  return items;
}

/// What a client that asks for a transaction is told. Clients take this code as final.
[[nodiscard]] inline Refusal no_transactions() {
  return {Code::kTransactionalIdAuthorizationFailed,
          "RBMQ has no transactions; unset transactional.id"};
}

// produce.cc
void serve(Call& call, const InitProducerId::Request& request, InitProducerId::Response& response);
void serve(Call& call, const Produce::Request& request, Produce::Response& response);

// fetch.cc
void serve(Call& call, const Fetch::Request& request, Fetch::Response& response);

// offset_requests.cc
void serve(Call& call, const ListOffsets::Request& request, ListOffsets::Response& response);
void serve(Call& call, const OffsetForLeaderEpoch::Request& request,
           OffsetForLeaderEpoch::Response& response);
void serve(Call& call, const DeleteRecords::Request& request, DeleteRecords::Response& response);

// metadata_requests.cc
void serve(Call& call, const Metadata::Request& request, Metadata::Response& response);
void serve(Call& call, const DescribeCluster::Request& request,
           DescribeCluster::Response& response);

// topic_requests.cc
void serve(Call& call, const CreateTopics::Request& request, CreateTopics::Response& response);
void serve(Call& call, const DeleteTopics::Request& request, DeleteTopics::Response& response);
void serve(Call& call, const CreatePartitions::Request& request,
           CreatePartitions::Response& response);

// config_requests.cc
void serve(Call& call, const DescribeConfigs::Request& request,
           DescribeConfigs::Response& response);
void serve(Call& call, const AlterConfigs::Request& request, AlterConfigs::Response& response);
void serve(Call& call, const IncrementalAlterConfigs::Request& request,
           AlterConfigs::Response& response);

// group_requests.cc
void serve(Call& call, const FindCoordinator::Request& request,
           FindCoordinator::Response& response);
void serve(Call& call, const JoinGroup::Request& request, JoinGroup::Response& response);
void serve(Call& call, const SyncGroup::Request& request, SyncGroup::Response& response);
void serve(Call& call, const Heartbeat::Request& request, Heartbeat::Response& response);
void serve(Call& call, const LeaveGroup::Request& request, LeaveGroup::Response& response);
void serve(Call& call, const ListGroups::Request& request, ListGroups::Response& response);
void serve(Call& call, const DescribeGroups::Request& request, DescribeGroups::Response& response);
void serve(Call& call, const DeleteGroups::Request& request, DeleteGroups::Response& response);

// commit_requests.cc
void serve(Call& call, const OffsetCommit::Request& request, OffsetCommit::Response& response);
void serve(Call& call, const OffsetFetch::Request& request, OffsetFetch::Response& response);
void serve(Call& call, const OffsetDelete::Request& request, OffsetDelete::Response& response);

}  // namespace rbmq::internal::kafka
