#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "format/entry.h"
#include "format/layout.h"
#include "format/shard_map.h"

// What clients and nodes say to each other. A message is a `Message`, a key and a body.

namespace nessie::internal {

inline constexpr std::int64_t kProtocolVersion = 2;

enum class MessageType : std::uint8_t {
  kPart = 1,   ///< The leading bytes of the next message's body, which is too long for one send.
  kReply = 2,  ///< To the request with the same id. With `error` set, the body is its text.

  // Requests.
  kDescribe = 3,  ///< `number` is the protocol version. Answered with a `Description`.
  /// The same, and makes this the connection of the session in `version`. `value_bytes` is 1 if
  /// the caller is a node.
  kJoin = 4,
  kOperate = 5,    ///< The body is the value.
  kMakeRoom = 6,   ///< For an entry of the class in `number`. With `version` 1, only if cheap.
  kStatus = 7,     ///< Answered with a `NodeStatistics`, or in a store with etcd a report.
  kIsPresent = 8,  ///< Whether the session in `version` is connected: `number` is 1 or 0.

  // Notices to a node.
  kGoodbye = 9,   ///< The session holds no lease, and owes no cell its retirement.
  kSettled = 10,  ///< Nothing written through the session's earlier connections can be published.
  kLeaked = 11,   ///< Some entry may never be retired.

  // Notices from a node.
  kReturnLeases = 12,
  kClosing = 13,  ///< Place no more values here.

  // Requests in a store with etcd.
  /// `number` is how many nanoseconds reads stay good; `version`, the revision; and `value_bytes`,
  /// 1 if a key that is not in the index may be lost.
  kTrust = 14,
  kAmend = 15,  ///< Does the `ConfigChange` in `number` to `scheme`. kAcceptLoss needs no etcd.

  // Requests among its nodes, which resilience/log.h describes.
  kAppend = 16,
  kSeal = 17,
  kList = 18,
  kFetchCopies = 19,
  kFetchData = 20,
  kFetchParity = 21,
  kUnpin = 22,
  kProbe = 23,  ///< Also without etcd, where the reply's `number` is 1 if the node is stopping.
  kHandOver = 24,

  /// A request among nodes without etcd: the one whose position is `number` ends without keys.
  kLeavingEmpty = 25,
};

enum class ConfigChange : std::uint8_t {
  kCreate,
  kSetDefault,
  kClose,
  kRemove,
  kCatchUp,
  kAcceptLoss,
};

struct Message {
  MessageType type = MessageType::kPart;
  Verb verb = Verb::kGet;
  Condition condition = Condition::kAlways;
  std::uint8_t error = 0;  ///< An `Errc`. kWouldBlock means "read it yourself".
  std::uint32_t id = 0;
  std::uint16_t key_bytes = 0;
  SchemeCode scheme = 0;
  std::uint32_t value_bytes = 0;  ///< In a get, the longest value to send back.
  std::uint64_t version = 0;
  std::int64_t expiry_ms = 0;
  std::int64_t number = 0;  ///< In a get, 1 to be sent only a value that lies on that node.
};
static_assert(sizeof(Message) == 40);

/// The fixed part of a `Description`.
struct NodeInfo {
  std::uint64_t incarnation = 0;
  Layout layout;
  std::int64_t grace_ns = 0;
  rocketnet::RemoteRegion region;  ///< After a join.
  std::uint32_t owner = 0;         ///< After a join: what to sign leases with.
  std::uint8_t number = 0;         ///< Its position among the peers.
  std::uint8_t evicts = 0;
  std::uint8_t has_door = 0;
  std::uint8_t cpu_atomics = 0;
  std::uint64_t since = 0;  ///< In a store with etcd, the epoch in which it took its role.
  std::array<View, kMaxNodes> views{};
  /// For each peer, the first incarnation that may have had keys, or 0. A later one learns from
  /// this that it has lost them.
  std::array<std::uint64_t, kMaxNodes> first_incarnations{};
};

struct Description {
  NodeInfo facts;
  std::vector<std::string> peers;       ///< Empty in a store of one node.
  std::optional<ShardMap> shard_map{};  ///< In place of `peers`, in a store with etcd.
  std::string store{};                  ///< The store's name.
};

/// The kOperate request for `operation`, without its key and value.
inline Message request_for(const Operation& operation) {
  return {.type = MessageType::kOperate,
          .verb = operation.verb,
          .condition = operation.condition,
          .key_bytes = static_cast<std::uint16_t>(operation.key.size()),
          .scheme = operation.scheme ? code_of(*operation.scheme) : kNoSchemeGiven,
          .version = operation.version,
          .expiry_ms = operation.expiry.time_since_epoch().count(),
          .number = operation.delta};
}

inline void put_outcome(Message& reply, const Outcome& outcome) {
  reply.scheme = code_of(outcome.scheme);
  reply.value_bytes = static_cast<std::uint32_t>(outcome.bytes);
  reply.version = outcome.version;
  reply.expiry_ms = outcome.expiry.time_since_epoch().count();
  reply.number = outcome.number;
}
inline Outcome outcome_of(const Message& reply) {
  return {reply.version, reply.value_bytes, Expiry(std::chrono::milliseconds(reply.expiry_ms)),
          reply.number, scheme_of(reply.scheme)};
}

[[nodiscard]] std::string encode_description(const Description& description);
/// Errors: kProtocol.
[[nodiscard]] Result<Description> decode_description(Bytes bytes);

/// Errors: kInvalidArgument.
[[nodiscard]] Result<void> check_store_name(std::string_view name);

inline Error other_version() {
  return {Errc::kProtocol, "the node speaks another version of Nessie; upgrade the older side"};
}

/// The `shm://` address at which a node meets the clients on its own host.
[[nodiscard]] std::string door_address(std::uint64_t incarnation);

/// Seeds the hash that gives each key its home.
[[nodiscard]] std::uint64_t seed_for(const std::vector<std::string>& peers);

/// `items` with commas between.
[[nodiscard]] std::string join_list(const std::vector<std::string>& items);
/// The reverse. Drops white space and empty items.
[[nodiscard]] std::vector<std::string> split_list(std::string_view text);

}  // namespace nessie::internal
